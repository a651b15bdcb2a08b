//! What a container's handles, workers and hooks have in common.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use super::backlog::{Backlog, Phase};
use super::builder::Options;
use super::commits::Commits;
use super::gauge::Gauge;
use super::partition::Partition;
use super::queue::Queue;
use super::{Event, lock};
use crate::config::ConsumerSettings;
use crate::config::kinds::FOREVER;
use crate::consumer::PartitionStream;
use crate::error::survive;
use crate::threads::Pulse;
use crate::{Consumer, Error, TopicPartition};

pub(super) struct Shared {
    pub consumer: Consumer,
    pub settings: ConsumerSettings,
    pub options: Options,
    pub commits: Commits,
    pub queue: Arc<Queue>,
    pub gauges: Vec<Gauge>,
    pub counts: Counts,
    /// It is taken before any partition's lock.
    pub state: Mutex<State>,
    pub stop_ordered: Notify,
    /// Of the thread that commits, and watches the workers.
    pub pulse: Arc<Pulse>,
}

#[derive(Default)]
pub(super) struct State {
    pub partitions: BTreeMap<TopicPartition, Arc<Partition>>,
    pub is_paused: bool,
    /// Once it is stopping: how long handlers may still take.
    pub patience: Option<Duration>,
    /// The error that stops it.
    pub failure: Option<Error>,
}

/// Each is added to once for a batch or an event.
#[derive(Default)]
pub(super) struct Counts {
    pub handled: AtomicU64,
    pub batches: AtomicU64,
    pub failures: AtomicU64,
    pub recovered: AtomicU64,
}

impl Shared {
    pub(super) fn new(
        consumer: Consumer,
        settings: ConsumerSettings,
        options: Options,
        commits: bool,
    ) -> Self {
        let committer = commits.then(|| consumer.clone());
        Self {
            commits: Commits::new(committer, options.ack_mode, options.awaits_commits),
            queue: Arc::new(Queue::new()),
            gauges: (0..options.concurrency).map(|_| Gauge::default()).collect(),
            counts: Counts::default(),
            state: Mutex::new(State {
                is_paused: options.starts_paused,
                ..State::default()
            }),
            stop_ordered: Notify::new(),
            pulse: Arc::new(Pulse::new()),
            consumer,
            settings,
            options,
        }
    }

    /// Puts partitions that the consumer has been given to work.
    pub(super) fn adopt(&self, sources: &[TopicPartition]) {
        let options = &self.options;
        for source in sources {
            let handler = options
                .routes
                .get(&*source.topic)
                .or(options.handler.as_ref());
            let stream = PartitionStream::of(&self.consumer, source);
            let mut state = lock(&self.state);
            let (Some(handler), Some(stream), None) = (handler, stream, state.patience) else {
                continue;
            };
            let batch_len = self.settings.max_poll_records as usize;
            let backlog = Backlog::new(options.order, options.concurrency, batch_len);
            let partition = Partition::new(stream, handler.clone(), backlog, self.queue.clone());
            partition.update(|backlog| backlog.held = state.is_paused);
            if let Some(earlier) = state.partitions.insert(source.clone(), partition) {
                earlier.interrupt(|backlog| backlog.advance(Phase::Cancelled));
            }
        }
    }

    pub(super) fn partitions(&self) -> Vec<Arc<Partition>> {
        lock(&self.state).partitions.values().cloned().collect()
    }

    pub(super) fn set_paused(&self, paused: bool) {
        let mut state = lock(&self.state);
        state.is_paused = paused;
        for partition in state.partitions.values() {
            partition.interrupt(|backlog| backlog.held = paused);
        }
    }

    /// Begins to stop. The first order and the first failure count.
    pub(super) fn stop(&self, patience: Duration, failure: Option<Error>) {
        let phase = failure.as_ref().map_or(Phase::Draining, |_| Phase::Closed);
        let mut state = lock(&self.state);
        state.patience.get_or_insert(patience.min(FOREVER));
        state.failure = state.failure.take().or(failure);
        for partition in state.partitions.values() {
            partition.interrupt(|backlog| backlog.advance(phase));
        }
        self.stop_ordered.notify_one();
    }

    pub(super) fn fail(&self, error: Error) {
        self.stop(self.settings.close_timeout, Some(error));
    }

    pub(super) fn emit(&self, event: Event) {
        let counts = &self.counts;
        match event {
            Event::Failed(_) => counts.failures.fetch_add(1, Relaxed),
            Event::Recovered { count, .. } => counts.recovered.fetch_add(count as u64, Relaxed),
            _ => 0,
        };
        event.log();
        if let Some(callback) = &self.options.on_event {
            survive("an event callback", || {
                callback(&event);
                Ok(())
            });
        }
    }
}
