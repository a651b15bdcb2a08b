//! One assignment of a partition, as the workers, the hooks and the application share it.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Wake, Waker};

use tokio::sync::Notify;

use super::backlog::{Backlog, Phase, Piece};
use super::queue::{Job, Queue};
use super::{Handler, lock};
use crate::consumer::{Offset, PartitionStream};
use crate::error::{Error, ErrorKind};
use crate::{Consumer, GroupMetadata, TopicPartition};

pub(super) struct Partition {
    pub source: TopicPartition,
    pub handler: Handler,
    /// Held from a read until its records are in the backlog, so that a seek can't come between.
    stream: Mutex<PartitionStream>,
    /// The consumer's wakers take this, so the consumer is never called under it.
    backlog: Mutex<Backlog>,
    /// Counts pauses, seeks and closings. It is written under the backlog's lock, and is only a
    /// hint for a handler's loop to come back for that lock.
    interruptions: AtomicU64,
    /// Reads that have failed in a row.
    failures: AtomicU32,
    /// Acknowledgements that the application holds.
    promises: AtomicUsize,
    /// The phase, the running handlers or the promises have changed.
    changed: Notify,
    queue: Arc<Queue>,
}

/// What a read came to.
pub(super) enum Read {
    Records,
    Nothing,
    /// With how many have failed in a row.
    Failed(Error, u32),
}

impl Partition {
    pub(super) fn new(
        stream: PartitionStream,
        handler: Handler,
        backlog: Backlog,
        queue: Arc<Queue>,
    ) -> Arc<Self> {
        Arc::new(Self {
            source: stream.source().clone(),
            handler,
            stream: Mutex::new(stream),
            backlog: Mutex::new(backlog),
            interruptions: AtomicU64::new(0),
            failures: AtomicU32::new(0),
            promises: AtomicUsize::new(0),
            changed: Notify::new(),
            queue,
        })
    }

    /// Changes the backlog, and queues the tasks that come of it.
    pub(super) fn update(self: &Arc<Self>, change: impl FnOnce(&mut Backlog)) {
        if let Some(job) = self.update_and_take(change) {
            self.queue.push(job);
        }
    }

    /// As [`update`](Self::update), but the first task is the caller's.
    #[must_use]
    pub(super) fn update_and_take(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Backlog),
    ) -> Option<Job> {
        let mut backlog = lock(&self.backlog);
        change(&mut backlog);
        backlog.advance(Phase::Open);
        let first = backlog.next_task();
        while let Some(task) = backlog.next_task() {
            self.queue.push((self.clone(), task));
        }
        let is_ending = backlog.phase() > Phase::Open;
        drop(backlog);
        if is_ending {
            self.changed.notify_waiters();
        }
        first.map(|task| (self.clone(), task))
    }

    /// As [`update`](Self::update), and running handlers stop after their present call.
    pub(super) fn interrupt(self: &Arc<Self>, change: impl FnOnce(&mut Backlog)) {
        self.update(|backlog| {
            change(backlog);
            self.interruptions.fetch_add(1, Relaxed);
        });
    }

    #[inline]
    pub(super) fn interruptions(&self) -> u64 {
        self.interruptions.load(Relaxed)
    }

    pub(super) fn inspect<T>(&self, look: impl FnOnce(&Backlog) -> T) -> T {
        look(&lock(&self.backlog))
    }

    /// Does a task to read.
    pub(super) fn read(self: &Arc<Self>) -> (Read, Option<Job>) {
        let mut stream = lock(&self.stream);
        if !lock(&self.backlog).begin_read() {
            return (Read::Nothing, None);
        }
        let (read, records) = match stream.poll_records(&Waker::from(self.clone())) {
            Poll::Ready(Some(Ok(records))) => {
                self.failures.store(0, Relaxed);
                (Read::Records, Some(records))
            }
            Poll::Ready(Some(Err(error))) => {
                let failures = self.failures.fetch_add(1, Relaxed).saturating_add(1);
                (Read::Failed(error, failures), Some(Default::default()))
            }
            Poll::Ready(None) | Poll::Pending => (Read::Nothing, None),
        };
        (
            read,
            self.update_and_take(|backlog| backlog.end_read(records)),
        )
    }

    /// Begins a task to handle. The piece comes with the count of interruptions so far.
    pub(super) fn begin(self: &Arc<Self>, strand: u32) -> Option<(Piece, u64)> {
        let mut begun = None;
        self.update(|backlog| {
            begun = backlog
                .begin(strand)
                .map(|piece| (piece, self.interruptions()));
        });
        begun
    }

    pub(super) fn seek(self: &Arc<Self>, consumer: &Consumer, offset: Offset) -> Result<(), Error> {
        let _no_reads = lock(&self.stream);
        self.check_assigned()?;
        consumer.seek(&self.source, offset)?;
        self.interrupt(Backlog::forget);
        Ok(())
    }

    pub(super) fn set_paused(
        self: &Arc<Self>,
        consumer: &Consumer,
        paused: bool,
    ) -> Result<(), Error> {
        let _one_at_a_time = lock(&self.stream);
        self.check_assigned()?;
        self.interrupt(|backlog| backlog.paused = paused);
        match paused {
            true => consumer.pause(&self.source),
            false => consumer.resume(&self.source),
        }
    }

    /// The member's place in its group, while it has this partition.
    pub(super) fn membership(&self) -> Result<GroupMetadata, Error> {
        lock(&self.stream)
            .membership()
            .ok_or_else(|| gone(&self.source))
    }

    pub(super) fn promise(&self) {
        self.promises.fetch_add(1, Relaxed);
    }

    pub(super) fn release_promise(&self) {
        // AcqRel: publishes the record's mark to the Acquire load in `promises_kept`.
        if self.promises.fetch_sub(1, AcqRel) == 1 {
            self.changed.notify_waiters();
        }
    }

    pub(super) async fn promises_kept(&self) {
        self.until(|_| self.promises.load(Acquire) == 0).await;
    }

    pub(super) async fn until(&self, holds: impl Fn(&Backlog) -> bool) {
        loop {
            // It hears `notify_waiters` from the moment that it is made.
            let changed = self.changed.notified();
            if self.inspect(&holds) {
                return;
            }
            changed.await;
        }
    }

    /// A handler that outlives its assignment must not move the next one.
    pub(super) fn check_assigned(&self) -> Result<(), Error> {
        match self.inspect(Backlog::phase) {
            Phase::Cancelled => Err(gone(&self.source)),
            _ => Ok(()),
        }
    }
}

impl Wake for Partition {
    fn wake(self: Arc<Self>) {
        self.update(|backlog| backlog.wants_read = true);
    }
}

pub(super) fn gone(source: &TopicPartition) -> Error {
    Error::new(
        ErrorKind::NotAssigned,
        format_args!("{source} is not assigned to this container"),
    )
}
