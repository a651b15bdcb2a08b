//! The outcomes of a group's records, as one future.

use std::error::Error as StdError;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::{Delivery, Record, SendError, Written};
use crate::error::{Error, ErrorKind};
use crate::threads::block_on;

/// The outcomes of a group's records, in the group's order.
///
/// # Cancel safety
/// As for [`Delivery`]: dropping it discards the results, and the records are still sent.
#[derive(Debug)]
pub struct GroupDelivery {
    deliveries: Vec<Delivery>,
    /// How many, from the front, have their outcome.
    settled: usize,
}

/// A group in which at least one record failed. If it was refused, all did.
pub struct GroupError {
    pub(super) cause: Error,
    pub(super) results: Vec<Result<Written, SendError>>,
}

impl GroupDelivery {
    pub(super) fn new(deliveries: Vec<Delivery>) -> Self {
        Self {
            deliveries,
            settled: 0,
        }
    }

    /// Blocks this thread until every record has its outcome.
    ///
    /// # Errors
    /// If any record failed.
    pub fn wait(self) -> Result<Vec<Written>, GroupError> {
        block_on(self)
    }

    /// Each record's own delivery.
    pub fn into_deliveries(self) -> Vec<Delivery> {
        self.deliveries
    }
}

impl Future for GroupDelivery {
    type Output = Result<Vec<Written>, GroupError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self {
            deliveries,
            settled,
        } = &mut *self;
        // No outcome is taken before all are there: an error counts as seen once it is taken.
        for delivery in &mut deliveries[*settled..] {
            ready!(delivery.poll_settled(cx));
            *settled += 1;
        }
        let mut written = Vec::with_capacity(deliveries.len());
        let mut results = deliveries.iter_mut().filter_map(Delivery::try_result);
        while let Some(result) = results.next() {
            match result {
                Ok(record) => written.push(record),
                Err(error) => {
                    let cause = error.error().clone();
                    let results = written
                        .into_iter()
                        .map(Ok)
                        .chain([Err(error)])
                        .chain(results)
                        .collect();
                    return Poll::Ready(Err(GroupError { cause, results }));
                }
            }
        }
        Poll::Ready(Ok(written))
    }
}

impl GroupError {
    /// The kind of the first failure.
    pub fn kind(&self) -> ErrorKind {
        self.cause.kind()
    }

    /// The first failure.
    pub fn error(&self) -> &Error {
        &self.cause
    }

    /// Each record's outcome, in the group's order.
    pub fn results(&self) -> &[Result<Written, SendError>] {
        &self.results
    }

    /// Each record's outcome, in the group's order.
    pub fn into_results(self) -> Vec<Result<Written, SendError>> {
        self.results
    }

    /// The records that failed, in the group's order.
    pub fn into_records(self) -> Vec<Record<'static>> {
        self.results
            .into_iter()
            .filter_map(|result| result.err()?.into_record())
            .collect()
    }
}

impl From<GroupError> for Error {
    fn from(error: GroupError) -> Self {
        error.cause
    }
}

impl fmt::Display for GroupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failed = self.results.iter().filter(|result| result.is_err()).count();
        write!(
            f,
            "{failed} of {} records failed: {}",
            self.results.len(),
            self.cause
        )
    }
}

impl fmt::Debug for GroupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl StdError for GroupError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.cause.source()
    }
}
