//! The application's handlers, and the loops that call them.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;

use super::Context;
use super::context::{Subject, Turn};
use crate::BoxError;
use crate::consumer::deserializer::Deserializer;
use crate::consumer::{RecordRef, Records};

/// What a container calls: an async function or closure, for a record or a batch, raw or typed.
///
/// Workers share it, so it may borrow what it has captured. Its future need not be `Send`. An error
/// or a panic goes to the [`ErrorPolicy`](super::ErrorPolicy).
#[derive(Clone)]
pub struct Handler(Arc<dyn Run>);

/// A handler's loop. It is boxed once for a batch, and keeps the turn's progress up to date.
trait Run: Send + Sync {
    fn run<'a>(&'a self, records: &'a Records, turn: &'a Turn<'a>) -> Running<'a>;
}

type Running<'a> = LocalBoxFuture<'a, Result<(), BoxError>>;

struct EachRecord<F>(F);
struct EachBatch<F>(F);
struct EachTypedBatch<D, T, F>(D, F, PhantomData<fn(T)>);

/// What [`failed_at`] makes.
#[derive(Debug)]
pub(super) struct FailedAt {
    pub index: usize,
    pub error: BoxError,
}

impl std::fmt::Display for FailedAt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "record {} of the batch: {}", self.index, self.error)
    }
}

impl std::error::Error for FailedAt {
    /// It starts where the message ends.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}

/// The error with which a batch handler says which record failed. Those before `index` count as
/// handled and acknowledged, the policy applies to that one alone, and those after it come again.
/// Any other error is about the whole batch.
pub fn failed_at(index: usize, error: impl Into<BoxError>) -> BoxError {
    let error = error.into();
    Box::new(FailedAt { index, error })
}

impl Handler {
    /// Calls `handler` with each record.
    pub fn record<F>(handler: F) -> Self
    where
        F: AsyncFn(RecordRef<'_>, Context<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
    {
        Self(Arc::new(EachRecord(handler)))
    }

    /// Calls `handler` with up to `max.poll.records` records of one partition, in order.
    pub fn batch<F>(handler: F) -> Self
    where
        F: AsyncFn(&Records, Context<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
    {
        Self(Arc::new(EachBatch(handler)))
    }

    /// As [`record`](Self::record), with the value as a `T` first, or `None` for a tombstone. A
    /// value that `deserializer` can't read goes to the error policy instead.
    pub fn typed<T, D, F>(deserializer: D, handler: F) -> Self
    where
        D: for<'a> Deserializer<'a, T> + 'static,
        F: AsyncFn(Option<T>, RecordRef<'_>, Context<'_>) -> Result<(), BoxError>,
        F: Send + Sync + 'static,
    {
        Self::record(async move |record, context| {
            handler(record.value_with(&deserializer)?, record, context).await
        })
    }

    /// As [`batch`](Self::batch), with the values first, as in [`typed`](Self::typed). A batch ends
    /// before a value that can't be read.
    pub fn typed_batch<T: 'static, D, F>(deserializer: D, handler: F) -> Self
    where
        D: for<'a> Deserializer<'a, T> + 'static,
        F: AsyncFn(Vec<Option<T>>, &Records, Context<'_>) -> Result<(), BoxError>,
        F: Send + Sync + 'static,
    {
        Self(Arc::new(EachTypedBatch(deserializer, handler, PhantomData)))
    }

    pub(super) fn run<'a>(&'a self, records: &'a Records, turn: &'a Turn<'a>) -> Running<'a> {
        self.0.run(records, turn)
    }
}

impl<F> Run for EachRecord<F>
where
    F: AsyncFn(RecordRef<'_>, Context<'_>) -> Result<(), BoxError> + Send + Sync,
{
    fn run<'a>(&'a self, records: &'a Records, turn: &'a Turn<'a>) -> Running<'a> {
        let Turn {
            gauge,
            progress,
            interruptions,
            ..
        } = *turn;
        let (partition, is_stepwise) = (&**turn.partition, turn.is_stepwise());
        progress.called.set(1);
        Box::pin(async move {
            for batch in records.batches() {
                for record in batch {
                    if partition.interruptions() != interruptions {
                        return Ok(());
                    }
                    gauge.reach(record.offset());
                    let subject = Subject::Record(record);
                    self.0(record, Context { turn, subject }).await?;
                    progress.done.set(progress.done.get() + 1);
                    if is_stepwise && !turn.step(record).await {
                        return Ok(());
                    }
                }
            }
            Ok(())
        })
    }
}

impl<F> Run for EachBatch<F>
where
    F: AsyncFn(&Records, Context<'_>) -> Result<(), BoxError> + Send + Sync,
{
    fn run<'a>(&'a self, records: &'a Records, turn: &'a Turn<'a>) -> Running<'a> {
        Box::pin(call_with_batch(records, turn, &self.0))
    }
}

impl<D, T, F> Run for EachTypedBatch<D, T, F>
where
    D: for<'a> Deserializer<'a, T>,
    F: AsyncFn(Vec<Option<T>>, &Records, Context<'_>) -> Result<(), BoxError> + Send + Sync,
{
    fn run<'a>(&'a self, records: &'a Records, turn: &'a Turn<'a>) -> Running<'a> {
        Box::pin(async move {
            let mut values = Vec::with_capacity(records.len());
            for record in records {
                match record.value_with(&self.0) {
                    Ok(value) => values.push(value),
                    Err(error) if values.is_empty() => return Err(failed_at(0, error)),
                    Err(_) => break,
                }
            }
            let mut readable = records.clone();
            readable.split_off(values.len());
            let call = async |records: &Records, context: Context<'_>| {
                self.1(values, records, context).await
            };
            call_with_batch(&readable, turn, call).await
        })
    }
}

async fn call_with_batch(
    records: &Records,
    turn: &Turn<'_>,
    call: impl AsyncFnOnce(&Records, Context<'_>) -> Result<(), BoxError>,
) -> Result<(), BoxError> {
    let subject = Subject::Batch(records);
    turn.progress.called.set(records.len());
    call(records, Context { turn, subject }).await?;
    turn.progress.done.set(records.len());
    Ok(())
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handler").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_failed_record_names_its_cause_once() {
        let error = super::failed_at(3, "no route");
        assert_eq!(error.to_string(), "record 3 of the batch: no route");
        assert!(error.source().is_none());
    }
}
