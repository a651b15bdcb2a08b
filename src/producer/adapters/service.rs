//! The producer as a `tower::Service`.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::oneshot;
use tower_service::Service;

use super::room::Room;
use super::{Refused, admit_later, admit_now};
use crate::error::{Error, ErrorKind};
use crate::producer::{Delivery, Producer, Record, SendError, Written};

/// A `tower::Service` from a [`Record`] to its outcome, from [`Producer::service`].
///
/// `poll_ready` never fails. It is pending while `buffer.memory` is all but used up, and while the
/// last call's record waits for memory. It wakes when memory is freed. The calls of one clone keep
/// their order, whichever of their futures is polled first.
///
/// ```
/// # async fn example(producer: kafjet::Producer) -> Result<(), kafjet::SendError> {
/// use kafjet::Record;
/// use tower::ServiceExt;
///
/// let written = producer.service().oneshot(Record::to("orders").value("paid")).await?;
/// # Ok(())
/// # }
/// ```
#[must_use]
pub struct ProducerService {
    /// The last call's wait for memory. Its future drives that too.
    waiting: Option<Shared<BoxFuture<'static, ()>>>,
    room: Room,
    producer: Producer,
}

/// The outcome of a call to a [`ProducerService`].
///
/// # Cancel safety
/// Dropping it discards the result, and a queued record is still sent. One that waits for memory
/// goes on waiting for as long as the service is polled. If the record fails, or is never queued,
/// the producer's next [`flush`](Producer::flush) fails.
#[must_use]
pub struct ResponseFuture(State);

enum State {
    Queued(Delivery),
    Later(BoxFuture<'static, Result<Written, SendError>>),
}

impl Producer {
    /// A `tower::Service` that sends through a clone of this producer, and so not in a transaction.
    pub fn service(&self) -> ProducerService {
        ProducerService {
            waiting: None,
            room: Room::default(),
            producer: self.clone(),
        }
    }
}

impl ProducerService {
    #[cold]
    fn call_later(&mut self, error: SendError) -> State {
        let (admitted, admission) = oneshot::channel();
        let waiting = admit_later(&self.producer, error).map(|result| drop(admitted.send(result)));
        let waiting = waiting.boxed().shared();
        self.waiting.get_or_insert_with(|| waiting.clone());
        State::Later(Box::pin(async move {
            waiting.await;
            let admitted = admission.await.expect("the wait ends with its result");
            admitted.map_err(Refused::hand_over)?.await
        }))
    }
}

impl Service<Record<'_>> for ProducerService {
    type Response = Written;
    type Error = SendError;
    type Future = ResponseFuture;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), SendError>> {
        if let Some(waiting) = &mut self.waiting {
            ready!(waiting.poll_unpin(cx));
            self.waiting = None;
        }
        self.room.poll(&self.producer.shared, cx).map(Ok)
    }

    #[inline]
    fn call(&mut self, record: Record<'_>) -> ResponseFuture {
        self.waiting.take_if(|waiting| waiting.peek().is_some());
        let sent = if self.waiting.is_none() {
            admit_now(&self.producer, record)
        } else {
            let error = Error::new(ErrorKind::Misuse, "call came before poll_ready was ready");
            Err(self.producer.shared.refuse(error, record))
        };
        ResponseFuture(sent.map_or_else(|error| self.call_later(error), State::Queued))
    }
}

impl Future for ResponseFuture {
    type Output = Result<Written, SendError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            State::Queued(delivery) => delivery.poll_unpin(cx),
            State::Later(outcome) => outcome.poll_unpin(cx),
        }
    }
}

impl Clone for ProducerService {
    fn clone(&self) -> Self {
        self.producer.service()
    }
}

impl fmt::Debug for ProducerService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ProducerService")
            .field(&self.producer)
            .finish()
    }
}

impl fmt::Debug for ResponseFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
