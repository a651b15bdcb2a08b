//! An accepted record's outcome, to await or to be called back with.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::SendError;
use super::accumulator::{Counted, Receipt, Seat, Ticket, Verdict};
use super::failure::mark_seen;
use crate::error::survive;
use crate::threads::block_on;

/// The outcome of one accepted record, which comes within `delivery.timeout.ms`.
///
/// # Cancel safety
/// Dropping a `Delivery` discards the result; the record is still sent. If it then fails, the
/// next [`flush`](crate::Producer::flush) or [`close`](crate::Producer::close) fails too.
pub struct Delivery {
    /// A [`Ticket`]'s two words, which the compiler keeps in registers if they lie side by side
    /// like this. The receipt is `None` once the outcome has been given.
    receipt: Option<Counted<Receipt>>,
    seat: Seat,
}

/// A record that was written, or that an interceptor filtered.
pub struct Written(Ticket);

impl Delivery {
    #[inline(always)]
    pub(super) fn new(ticket: Ticket) -> Self {
        Self {
            receipt: Some(ticket.receipt),
            seat: ticket.seat,
        }
    }

    /// Blocks this thread until there is an outcome.
    ///
    /// # Errors
    /// If the record was not written, or may not have been.
    #[inline]
    pub fn wait(mut self) -> Result<Written, SendError> {
        match self.try_result() {
            Some(result) => result,
            None => block_on(self),
        }
    }

    /// The outcome, if there is one yet. It is given once.
    #[inline(always)]
    pub fn try_result(&mut self) -> Option<Result<Written, SendError>> {
        if let Some(written) = self.take_written() {
            return Some(Ok(written));
        }
        self.with_ticket(Ticket::is_settled)?
            .then(|| self.take().map(seen))?
    }

    /// Calls `callback` with the outcome: on the producer's callback thread, or here and now if
    /// there is one already. A panic in it is logged, and a failure then counts as unseen.
    pub fn on_complete(
        mut self,
        callback: impl FnOnce(Result<Written, SendError>) + Send + 'static,
    ) {
        let call = Box::new(|ticket: Ticket| {
            let receipt = ticket.receipt.clone();
            let has_returned = survive("a delivery callback", || {
                callback(result_of(ticket));
                Ok(())
            });
            if has_returned {
                mark_seen(&receipt, 1);
            }
        });
        if let Some((ticket, call)) = self.take().and_then(|ticket| ticket.subscribe(call)) {
            call(ticket);
        }
    }

    /// The usual outcome, in a few instructions.
    #[inline(always)]
    fn take_written(&mut self) -> Option<Written> {
        let receipt = self
            .receipt
            .take_if(|receipt| matches!(receipt.verdict(), Some(Verdict::Written { .. })))?;
        Some(Written(Ticket {
            receipt,
            seat: self.seat,
        }))
    }

    #[inline(never)]
    fn poll_slowly(&mut self, cx: &mut Context<'_>) -> Poll<Result<Written, SendError>> {
        ready!(self.poll_settled(cx));
        Poll::Ready(seen(
            self.take().expect("a Delivery gives its outcome once"),
        ))
    }

    /// Whether the outcome is a success, once there is one, without taking it.
    #[cfg(feature = "sink")]
    pub(super) fn has_succeeded(&mut self) -> Option<bool> {
        self.with_ticket(|ticket| {
            let is_settled = ticket.is_settled();
            is_settled.then(|| !matches!(ticket.receipt.verdict(), Some(Verdict::Failed(_))))
        })?
    }

    /// Is ready once there is an outcome, without taking it.
    #[inline]
    pub(super) fn poll_settled(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self.receipt.as_ref().map(|receipt| receipt.verdict()) {
            None | Some(Some(Verdict::Written { .. })) => Poll::Ready(()),
            _ => self
                .with_ticket(|ticket| ticket.poll(cx.waker()))
                .unwrap_or(Poll::Ready(())),
        }
    }

    #[inline]
    fn take(&mut self) -> Option<Ticket> {
        Some(Ticket {
            receipt: self.receipt.take()?,
            seat: self.seat,
        })
    }

    fn with_ticket<T>(&mut self, work: impl FnOnce(&mut Ticket) -> T) -> Option<T> {
        let mut ticket = self.take()?;
        let result = work(&mut ticket);
        *self = Self::new(ticket);
        Some(result)
    }
}

impl Future for Delivery {
    type Output = Result<Written, SendError>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.take_written() {
            Some(written) => Poll::Ready(Ok(written)),
            None => self.poll_slowly(cx),
        }
    }
}

/// A settled ticket's result, which the application is about to get.
fn seen(ticket: Ticket) -> Result<Written, SendError> {
    if let Some(Verdict::Failed(_)) = ticket.receipt.verdict() {
        mark_seen(&ticket.receipt, 1);
        return result_of(ticket);
    }
    Ok(Written(ticket))
}

/// A settled ticket's result.
#[inline]
pub(super) fn result_of(ticket: Ticket) -> Result<Written, SendError> {
    match ticket.receipt.verdict() {
        Some(Verdict::Failed(failure)) => Err(SendError::failed(
            failure.error.clone(),
            failure.outcome,
            ticket,
        )),
        _ => Ok(Written(ticket)),
    }
}

impl Written {
    /// The topic.
    pub fn topic(&self) -> &str {
        &self.0.receipt.topic
    }

    /// The partition, or -1 if the record was filtered.
    #[inline]
    pub fn partition(&self) -> i32 {
        match self.0.receipt.verdict() {
            Some(Verdict::Written { partition, .. }) => *partition,
            _ => -1,
        }
    }

    /// The offset. There is none with `acks=0`, for a filtered record, or when a broker
    /// recognised a retry but no longer knew where the first copy went.
    #[inline]
    pub fn offset(&self) -> Option<i64> {
        match self.0.receipt.verdict()? {
            Verdict::Written { base_offset, .. } => {
                (*base_offset)?.checked_add(self.0.index().into())
            }
            _ => None,
        }
    }

    /// Milliseconds since 1970: the broker's time if the topic uses log-append time, and
    /// otherwise the record's own.
    pub fn timestamp(&self) -> i64 {
        match self.0.receipt.verdict() {
            Some(Verdict::Written {
                append_time: Some(time),
                ..
            }) => *time,
            _ => self.0.timestamp(),
        }
    }

    /// Whether an interceptor filtered the record, so that nothing was sent.
    pub fn is_filtered(&self) -> bool {
        matches!(self.0.receipt.verdict(), Some(Verdict::Filtered))
    }
}

impl fmt::Debug for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Written")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("offset", &self.offset())
            .field("timestamp", &self.timestamp())
            .finish()
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").finish_non_exhaustive()
    }
}
