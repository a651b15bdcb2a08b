//! Closing a producer, by call or by dropping its last handle.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::answer::Answer;

use super::sender::{CALLBACK_GRACE, Order};
use super::shared::Shared;
use crate::error::{Error, ErrorKind};

/// Closes the producer when it is dropped.
pub(super) struct LastHandle {
    shared: Arc<Shared>,
    /// The application knows of the failures before this number in the ledger.
    told: AtomicU64,
}

pub(super) async fn close(shared: &Shared, timeout: Duration) -> Result<(), Error> {
    let (answer, closed) = Answer::new();
    let after_callbacks = !shared.is_own_thread();
    shared.tell(Order::Close {
        timeout,
        after_callbacks,
        done: Box::new(|result| answer.send(result)),
    });
    closed.await.unwrap_or_else(|_| match shared.why_closed() {
        died if died.kind() == ErrorKind::Internal => Err(died),
        _ => Ok(()),
    })
}

impl LastHandle {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            told: AtomicU64::new(0),
        }
    }

    pub(super) fn was_told(&self, cursor: u64) {
        if cursor > 0 {
            self.told.fetch_max(cursor, Relaxed);
        }
    }
}

impl Drop for LastHandle {
    fn drop(&mut self) {
        let (timeout, ledger, told) = (
            self.shared.settings.close_timeout,
            self.shared.ledger.clone(),
            *self.told.get_mut(),
        );
        let report = move |closed: Result<(), Error>| {
            if let Some(error) = closed.err().or_else(|| Some(ledger.unseen(told)?.0)) {
                report_loss(&error);
            }
        };
        // Waiting on one of the producer's own threads would be waiting for itself.
        if self.shared.is_own_thread() {
            return self.shared.tell(Order::Close {
                timeout,
                after_callbacks: true,
                done: Box::new(report),
            });
        }
        let (answer, closed) = mpsc::channel();
        self.shared.tell(Order::Close {
            timeout,
            after_callbacks: true,
            done: Box::new(move |result| drop(answer.send(result))),
        });
        report(match closed.recv_timeout(timeout + 10 * CALLBACK_GRACE) {
            Err(mpsc::RecvTimeoutError::Timeout) => Err(Error::new(
                ErrorKind::TimedOut,
                "the Sender did not stop within close.timeout.ms",
            )),
            answer => answer.unwrap_or(Ok(())),
        });
    }
}

fn report_loss(error: &Error) {
    if tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!(%error, "a producer was dropped with records that were not delivered");
    } else {
        // Unlike `eprintln!`, this does not panic if stderr is closed.
        use std::io::Write;
        let _ = writeln!(
            std::io::stderr(),
            "kafjet: a producer was dropped with records that were not delivered: {error}"
        );
    }
}
