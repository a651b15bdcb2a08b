//! A record that failed: why, whether it may be in the log, and the record itself.

use std::error::Error as StdError;
use std::fmt;
use std::sync::{Arc, OnceLock};

use super::Record;
use super::accumulator::{Receipt, Records, Ticket, Verdict};
use super::chain::Progress;
use super::ledger::Entry;
use crate::error::{Error, ErrorKind};

/// Whether a failed record is in the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// It is not, and never will be. Sending it again makes no duplicate.
    NotWritten,
    /// A broker may have it. Sending it again may make a duplicate.
    MaybeWritten,
}

/// A record's failure. The record can be [had back](Self::into_record), to spill or send again.
pub struct SendError(Box<Details>);

struct Details {
    error: Error,
    outcome: Outcome,
    record: Returned,
}

enum Returned {
    Refused(Record<'static>),
    /// It is still in its batch, and is decoded only if it is asked for.
    InBatch(Ticket),
}

/// The verdict on a batch that failed.
pub(crate) struct Failure {
    pub error: Error,
    pub outcome: Outcome,
    pub entry: Option<Entry>,
    pub remains: Option<Remains>,
}

/// What it takes to give a failed batch's records back.
pub(crate) struct Remains {
    pub records: Arc<Records>,
    pub partition: Option<i32>,
    pub progress: Progress,
    pub decoded: OnceLock<Vec<Record<'static>>>,
}

impl SendError {
    /// The `tracing` target of the events that say that records failed. An application that reports
    /// each failure itself can turn it off.
    pub const LOG_TARGET: &str = "kafjet::producer::failures";

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.error.kind()
    }

    /// The failure, without the record.
    pub fn error(&self) -> &Error {
        &self.0.error
    }

    /// Whether the record may be in the log all the same.
    pub fn outcome(&self) -> Outcome {
        self.0.outcome
    }

    /// The record, as the interceptors left it. Sending it again through the same producer does
    /// not rerun those that it has passed.
    ///
    /// It is `None` only if the Sender thread died, which gives [`ErrorKind::Internal`].
    pub fn into_record(self) -> Option<Record<'static>> {
        match self.0.record {
            Returned::Refused(record) => Some(record),
            Returned::InBatch(ticket) => match ticket.receipt.verdict()? {
                Verdict::Failed(failure) => failure.remains.as_ref()?.record(&ticket),
                _ => None,
            },
        }
    }

    #[cold]
    pub(super) fn refused(error: Error, record: Record<'_>) -> Self {
        Self(Box::new(Details {
            error,
            outcome: Outcome::NotWritten,
            record: Returned::Refused(record.into_owned()),
        }))
    }

    #[cold]
    pub(super) fn failed(error: Error, outcome: Outcome, ticket: Ticket) -> Self {
        Self(Box::new(Details {
            error,
            outcome,
            record: Returned::InBatch(ticket),
        }))
    }
}

impl Failure {
    pub(crate) fn abandoned() -> Self {
        Self {
            error: sender_died(),
            outcome: Outcome::MaybeWritten,
            entry: None,
            remains: None,
        }
    }
}

/// If the batch of `receipt` failed: the application has been given the error of this many `records`.
pub(super) fn mark_seen(receipt: &Receipt, records: u32) {
    if let Some(Verdict::Failed(failure)) = receipt.verdict() {
        failure.entry.iter().for_each(|entry| entry.seen(records));
    }
}

pub(crate) fn sender_died() -> Error {
    Error::new(ErrorKind::Internal, "the producer's Sender thread has died")
}

impl Remains {
    pub(super) fn of_one(record: Record<'static>) -> Self {
        Self {
            records: Arc::default(),
            partition: None,
            progress: record.progress,
            decoded: vec![record].into(),
        }
    }

    fn record(&self, ticket: &Ticket) -> Option<Record<'static>> {
        let decoded = self.decoded.get_or_init(|| {
            let mut records = Vec::new();
            // These bytes are our own, so they decode.
            let _ = self.records.visit(|stored| {
                let mut record =
                    Record::restore(&ticket.receipt.topic, stored.body, stored.tag.token)
                        .timestamp(stored.timestamp);
                let asked = stored.tag.partition.map(u32::cast_signed);
                record.partition = asked.or(self.partition.filter(|_| self.records.pinned));
                record.progress = self.progress;
                records.push(record);
            });
            records
        });
        decoded.get(ticket.index() as usize).cloned()
    }
}

impl From<SendError> for Error {
    fn from(error: SendError) -> Self {
        error.0.error
    }
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = match self.outcome() {
            Outcome::NotWritten => "the record was not written",
            Outcome::MaybeWritten => "the record may have been written",
        };
        write!(f, "{outcome}: {}", self.error())
    }
}

impl fmt::Debug for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl StdError for SendError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.error().source()
    }
}
