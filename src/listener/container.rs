//! A running container, as an application holds it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::backlog::Backlog;
use super::gauge::Gauge;
use super::lock;
use super::partition::{Partition, gone};
use super::shared::Shared;
use super::supervisor::Ended;
use crate::consumer::Offset;
use crate::error::{Error, ErrorKind};
use crate::stats::ContainerStats;
use crate::{TopicPartition, threads};

/// A running [`Listener`](super::Listener). Clones control the same container.
///
/// # Drop
/// Dropping the last clone does what [`stop`](Self::stop) does, with `close.timeout.ms`, or waits for
/// a stop that is under way. That can block an executor.
#[derive(Clone)]
#[must_use = "a container that is dropped stops"]
pub struct Container(Arc<LastHandle>);

struct LastHandle {
    shared: Arc<Shared>,
    ended: Ended,
}

impl Container {
    pub(super) fn new(shared: Arc<Shared>, ended: Ended) -> Self {
        Self(Arc::new(LastHandle { shared, ended }))
    }

    /// Runs until `signal` is ready, such as `tokio::signal::ctrl_c()`, and then stops, with
    /// `timeout` for the handlers.
    ///
    /// # Errors
    /// As [`stop`](Self::stop). It returns early with an error that stops the container.
    pub async fn run_until(&self, signal: impl Future, timeout: Duration) -> Result<(), Error> {
        tokio::select! {
            result = self.stopped() => result,
            _ = signal => self.stop(timeout).await,
        }
    }

    /// Starts no further handler, waits up to `timeout` for those that run, and cancels the rest.
    /// The revoke hook, and then the acknowledgements that are held, get up to `close.timeout.ms`
    /// of what is left. Then it commits what is finished and leaves the group, within
    /// `close.timeout.ms`.
    ///
    /// It starts with this call, and goes on even if the future is dropped. A later call can
    /// shorten the wait, but not lengthen it.
    ///
    /// # Errors
    /// The error that had stopped it, if one had. Otherwise [`ErrorKind::TimedOut`] if handlers
    /// were cancelled, or the last commit's error. It has stopped either way.
    pub fn stop(
        &self,
        timeout: Duration,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.0.shared.stop_within(timeout);
        self.stopped()
    }

    /// [`stop`](Self::stop) for plain threads.
    ///
    /// # Errors
    /// As [`stop`](Self::stop).
    pub fn stop_blocking(&self, timeout: Duration) -> Result<(), Error> {
        threads::block_on(self.stop(timeout))
    }

    /// Waits until the container has stopped, on request or because of an error.
    ///
    /// # Errors
    /// As [`stop`](Self::stop).
    pub fn stopped(&self) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        result(self.0.ended.clone())
    }

    /// [`stopped`](Self::stopped) for plain threads.
    ///
    /// # Errors
    /// As [`stop`](Self::stop).
    pub fn stopped_blocking(&self) -> Result<(), Error> {
        threads::block_on(self.stopped())
    }

    /// Starts no further handler until [`resume`](Self::resume), not even for partitions that come
    /// later. It stays in its group.
    pub fn pause(&self) {
        self.0.shared.set_paused(true);
    }

    /// Undoes [`pause`](Self::pause). Partitions that were paused one by one stay so.
    pub fn resume(&self) {
        self.0.shared.set_paused(false);
    }

    /// Holds one partition until it is resumed, or assigned anew.
    ///
    /// # Errors
    /// If the partition is not assigned.
    pub fn pause_partition(&self, source: &TopicPartition) -> Result<(), Error> {
        self.partition(source)?
            .set_paused(&self.0.shared.consumer, true)
    }

    /// Undoes [`pause_partition`](Self::pause_partition), or a handler's [`pause`](super::Context::pause).
    ///
    /// # Errors
    /// If the partition is not assigned.
    pub fn resume_partition(&self, source: &TopicPartition) -> Result<(), Error> {
        self.partition(source)?
            .set_paused(&self.0.shared.consumer, false)
    }

    /// Has a partition go on at `offset`, once its running handler has returned.
    ///
    /// # Errors
    /// If the partition is not assigned, or the offset is negative.
    pub fn seek(&self, source: &TopicPartition, offset: Offset) -> Result<(), Error> {
        self.partition(source)?
            .seek(&self.0.shared.consumer, offset)
    }

    /// The partitions that it has now, in order.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        lock(&self.0.shared.state)
            .partitions
            .keys()
            .cloned()
            .collect()
    }

    /// A snapshot of the container and its consumer. It sends nothing and does not wait.
    pub fn stats(&self) -> ContainerStats {
        let shared = &self.0.shared;
        let (counts, gauges) = (&shared.counts, || shared.gauges.iter());
        let mut retrying = shared.partitions();
        retrying.retain(|partition| partition.inspect(Backlog::has_resting));
        let paused = lock(&shared.state).is_paused;
        ContainerStats {
            healthy: self.health().is_ok(),
            paused,
            workers: gauges().count() as u64,
            busy_workers: gauges().filter(|gauge| gauge.is_busy()).count() as u64,
            stalled_workers: gauges().filter_map(Gauge::stall).count() as u64,
            retrying_partitions: retrying.len() as u64,
            handled_records: counts.handled.load(Relaxed),
            batches: counts.batches.load(Relaxed),
            failures: counts.failures.load(Relaxed),
            recovered_records: counts.recovered.load(Relaxed),
            consumer: shared.consumer.stats(),
        }
    }

    /// Passes while the container runs, neither a handler nor its own thread has stalled, and its
    /// consumer is [healthy](crate::Consumer::health). It sends nothing and does not wait.
    ///
    /// # Errors
    /// With the reason why it does not pass.
    pub fn health(&self) -> Result<(), Error> {
        let shared = &self.0.shared;
        let state = lock(&shared.state);
        if shared.deadline().is_some() {
            let stopped = || Error::new(ErrorKind::Closed, "the container has been stopped");
            return Err(state.failure.clone().unwrap_or_else(stopped));
        }
        drop(state);
        if let Some((source, offset)) = shared.gauges.iter().find_map(Gauge::stall) {
            let limit = shared.options.stalled_after;
            let message = format_args!("a handler has not returned for {limit:?}");
            return Err(Error::new(ErrorKind::Stalled, message).at(&source, offset, None));
        }
        let limit = shared.settings.client.request_timeout;
        (shared.pulse).check(limit, "container", "an event callback or a spawned task")?;
        shared.consumer.health()
    }

    fn partition(&self, source: &TopicPartition) -> Result<Arc<Partition>, Error> {
        let found = lock(&self.0.shared.state).partitions.get(source).cloned();
        found.ok_or_else(|| gone(source))
    }
}

async fn result(mut ended: Ended) -> Result<(), Error> {
    let result = ended
        .wait_for(Option::is_some)
        .await
        .ok()
        .and_then(|result| result.clone());
    result.unwrap_or_else(|| {
        Err(Error::new(
            ErrorKind::Internal,
            "the container's thread has died",
        ))
    })
}

impl Drop for LastHandle {
    fn drop(&mut self) {
        self.shared.stop(self.shared.settings.close_timeout, None);
        // Waiting on one of the container's own threads would be waiting for itself.
        if !threads::works_for(&*self.shared) {
            // The result has been logged.
            drop(threads::wait(result(self.ended.clone())));
        }
    }
}

impl fmt::Debug for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Container")
            .field("group", &self.0.shared.settings.group_id)
            .finish_non_exhaustive()
    }
}
