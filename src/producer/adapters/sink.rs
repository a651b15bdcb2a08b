//! The producer as a `futures::Sink`.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::{FutureExt, Sink};

use super::{Admission, Refused, admit_later, admit_now};
use crate::error::{Error, ErrorKind};
use crate::producer::{Delivery, Producer, Record, SendError};

/// Fewer deliveries than this are not worth a sweep.
const LEAST_SWEEP: usize = 1024;

/// A `futures::Sink` of [`Record`]s, from [`Producer::sink`].
///
/// Each record that fails gives one error, from a later call, and the error has the record. The
/// sink can be used on after an error. Flushing waits for the outcome of this sink's records.
/// Closing also ends their linger, and leaves the producer open.
///
/// It keeps 16 bytes for each record that awaits its outcome. `SinkExt::send` flushes, which costs
/// a round trip and `linger.ms`, so use `feed`, `send_all` or `forward`.
///
/// ```
/// # async fn example(producer: kafjet::Producer) -> Result<(), kafjet::SendError> {
/// use futures_util::{StreamExt, stream};
/// use kafjet::Record;
///
/// let lines = stream::iter(["one", "two"]);
/// lines.map(|line| Ok(Record::to("logs").value(line))).forward(producer.sink()).await
/// # }
/// ```
///
/// # Drop
/// Queued records are still sent. A record that waits for memory is not. That, and any failure that
/// the sink has not reported, fails the producer's next [`flush`](Producer::flush).
#[must_use]
pub struct ProducerSink {
    waiting: Option<Admission>,
    /// Failures that a sweep has found, and then the rest in the order of their sends.
    deliveries: VecDeque<Delivery>,
    sweep_at: usize,
    /// Nothing has been sent since a close last ended the linger.
    is_hurried: bool,
    producer: Producer,
}

impl Producer {
    /// A `futures::Sink` that sends through a clone of this producer, and so not in a transaction.
    pub fn sink(&self) -> ProducerSink {
        ProducerSink {
            waiting: None,
            deliveries: VecDeque::new(),
            sweep_at: LEAST_SWEEP,
            is_hurried: true,
            producer: self.clone(),
        }
    }
}

impl ProducerSink {
    #[inline]
    fn poll_queued(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), SendError>> {
        if let Some(waiting) = &mut self.waiting {
            let admitted = ready!(waiting.poll_unpin(cx));
            self.waiting = None;
            self.deliveries
                .push_back(admitted.map_err(Refused::hand_over)?);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_settled(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), SendError>> {
        while let Some(oldest) = self.deliveries.front_mut() {
            let result = ready!(oldest.poll_unpin(cx));
            self.deliveries.pop_front();
            result?;
        }
        Poll::Ready(Ok(()))
    }

    /// Drops what is written and brings failures forward, so that nothing piles up behind one
    /// slow partition.
    #[cold]
    fn sweep(&mut self) {
        let (mut failed, mut open) = (VecDeque::new(), VecDeque::new());
        for mut delivery in self.deliveries.drain(..) {
            match delivery.has_succeeded() {
                Some(true) => {}
                Some(false) => failed.push_back(delivery),
                None => open.push_back(delivery),
            }
        }
        self.deliveries.append(&mut failed);
        self.deliveries.append(&mut open);
        self.sweep_at = LEAST_SWEEP.max(2 * self.deliveries.len());
    }
}

impl Sink<Record<'_>> for ProducerSink {
    type Error = SendError;

    #[inline]
    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), SendError>> {
        if self.deliveries.len() >= self.sweep_at {
            self.sweep();
        }
        while let Some(result) = self.deliveries.front_mut().and_then(Delivery::try_result) {
            self.deliveries.pop_front();
            result?;
        }
        self.poll_queued(cx)
    }

    #[inline]
    fn start_send(mut self: Pin<&mut Self>, record: Record<'_>) -> Result<(), SendError> {
        if self.waiting.is_some() {
            let error = Error::new(
                ErrorKind::Misuse,
                "start_send came before poll_ready was ready",
            );
            return Err(self.producer.shared.refuse(error, record));
        }
        self.is_hurried = false;
        match admit_now(&self.producer, record) {
            Ok(delivery) => self.deliveries.push_back(delivery),
            Err(error) if error.kind() == ErrorKind::Full => {
                self.waiting = Some(admit_later(&self.producer, error));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), SendError>> {
        ready!(self.poll_queued(cx))?;
        self.poll_settled(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), SendError>> {
        ready!(self.poll_queued(cx))?;
        if !std::mem::replace(&mut self.is_hurried, true) {
            // One poll starts it. Its result would cover other handles' records too.
            let _ = self.producer.flush().now_or_never();
        }
        self.poll_settled(cx)
    }
}

impl fmt::Debug for ProducerSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ProducerSink").field(&self.producer).finish()
    }
}
