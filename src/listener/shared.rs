//! What a container's handles, workers and hooks have in common.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio::time::timeout_at;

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
    /// Once it is stopping: when handlers are cancelled. It is written under the state's lock.
    deadline: watch::Sender<Option<Instant>>,
    /// A hook that gives up partitions has ended.
    pub revoked: Notify,
    /// Of the thread that commits, and watches the workers.
    pub pulse: Arc<Pulse>,
}

#[derive(Default)]
pub(super) struct State {
    pub partitions: BTreeMap<TopicPartition, Arc<Partition>>,
    pub is_paused: bool,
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
            deadline: watch::Sender::default(),
            revoked: Notify::new(),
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
            let (Some(handler), Some(stream), None) = (handler, stream, self.deadline()) else {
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
        state.failure = state.failure.take().or(failure);
        for partition in state.partitions.values() {
            partition.interrupt(|backlog| backlog.advance(phase));
        }
        let deadline = self.deadline().unwrap_or_else(|| after(patience));
        self.deadline.send_replace(Some(deadline));
    }

    /// Begins to stop, or leaves a stop that is under way no more than `patience`.
    pub(super) fn stop_within(&self, patience: Duration) {
        self.stop(patience, None);
        let _state = lock(&self.state);
        let deadline = self.deadline().min(Some(after(patience)));
        self.deadline.send_replace(deadline);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        *self.deadline.borrow()
    }

    pub(super) async fn stop_ordered(&self) {
        drop(self.deadline.subscribe().wait_for(Option::is_some).await);
    }

    /// Waits until it is stopping, and the handlers' time is up.
    pub(super) async fn out_of_time(&self) {
        self.stop_ordered().await;
        let mut changes = self.deadline.subscribe();
        while let Some(deadline) = self.deadline()
            && timeout_at(deadline.into(), changes.changed()).await.is_ok()
        {}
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

fn after(patience: Duration) -> Instant {
    Instant::now() + patience.min(FOREVER)
}
