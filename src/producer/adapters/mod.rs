//! The producer as a `futures::Sink` (feature `sink`) and as a `tower::Service` (feature `tower`).
//!
//! Each queues a record in the call that takes it, as [`Producer::try_send`] does, so records may
//! borrow. One that finds no memory is copied and waits its turn, for up to `max.block.ms`, and
//! `poll_ready` is pending meanwhile. So an adapter's records keep their order.

#[cfg(feature = "tower")]
mod room;
#[cfg(feature = "tower")]
mod service;
#[cfg(feature = "sink")]
mod sink;

#[cfg(feature = "tower")]
pub use self::service::{ProducerService, ResponseFuture};
#[cfg(feature = "sink")]
pub use self::sink::ProducerSink;

use futures_util::future::BoxFuture;

use super::{Delivery, Producer, Record, SendError};
use crate::error::{Error, ErrorKind};
use crate::logging::rate_limited;

type Admission = BoxFuture<'static, Result<Delivery, Refused>>;

/// A record that an adapter has taken, and the producer has not. If this is dropped before the
/// record is queued or its error is handed over, flushes fail as for any unseen failure.
struct Debt {
    producer: Producer,
    /// What the record would be lost with. `None` once it is paid.
    loss: Option<Error>,
    /// It waits for memory, so the statistics don't have it as refused.
    is_waiting: bool,
}

/// A refusal that has yet to reach the application.
struct Refused(SendError, Debt);

/// [`Producer::try_send`], but `Full` does not count as a refusal, since the record is to wait.
#[inline(always)]
fn admit_now(producer: &Producer, record: Record<'_>) -> Result<Delivery, SendError> {
    producer.send_now(record, |record, refusal| {
        Err(match producer.shared.error_for(refusal) {
            error if error.kind() == ErrorKind::Full => SendError::refused(error, record),
            error => producer.shared.refuse(error, record),
        })
    })
}

/// Goes on with a record that [`admit_now`] refused: waits for memory if that is all it lacks.
#[cold]
fn admit_later(producer: &Producer, error: SendError) -> Admission {
    let mut debt = Debt {
        producer: producer.clone(),
        loss: Some(error.error().clone()),
        is_waiting: error.kind() == ErrorKind::Full,
    };
    Box::pin(async move {
        if !debt.is_waiting {
            return Err(Refused(error, debt));
        }
        let record = error.into_record().expect("a refused record comes back");
        let sent = debt.producer.send(record).await;
        debt.is_waiting = false;
        debt.loss = sent.as_ref().err().map(|error| error.error().clone());
        sent.map_err(|error| Refused(error, debt))
    })
}

impl Refused {
    fn hand_over(mut self) -> SendError {
        self.1.loss = None;
        self.0
    }
}

impl Drop for Debt {
    fn drop(&mut self) {
        if self.is_waiting {
            self.producer.shared.refusals.count(ErrorKind::Full);
        }
        if let Some(cause) = self.loss.take() {
            let error = cause.causing(
                cause.kind(),
                "an adapter was dropped with a record that was not queued",
            );
            rate_limited!(cause = error.kind().name(), %error, "a record failed");
            drop(self.producer.shared.ledger.enter(error, 1));
        }
    }
}
