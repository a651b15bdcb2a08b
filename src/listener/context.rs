//! What a handler can do besides returning.

use std::cell::Cell;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::gauge::Gauge;
use super::partition::{Partition, gone};
use super::policy::Attempts;
use super::shared::Shared;
use super::{AckMode, Order};
use crate::consumer::{Offset, Receipt, RecordRef, Records};
use crate::error::{Error, ErrorKind};
use crate::{TopicPartition, Transaction};

/// A handler's way to acknowledge, seek, pause and send.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub(super) turn: &'a Turn<'a>,
    pub(super) subject: Subject<'a>,
}

/// Acknowledges a record or a batch later, from any task and in any order. It holds none of their
/// bytes.
///
/// # Drop
/// If it is dropped unused, no commit passes its records, and they come again after a restart, a
/// rebalance or a seek.
#[must_use = "no commit can pass its records until it is used"]
pub struct Acknowledgement {
    receipt: Receipt,
    is_used: bool,
    partition: Arc<Partition>,
    shared: Weak<Shared>,
}

#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    Record(RecordRef<'a>),
    Batch(&'a Records),
}

/// One worker's go at one batch.
pub(super) struct Turn<'a> {
    pub shared: &'a Arc<Shared>,
    pub partition: &'a Arc<Partition>,
    pub gauge: &'a Gauge,
    /// The partition's count when the batch was taken.
    pub interruptions: u64,
    pub attempts: &'a Attempts,
    /// With the time at which to commit it.
    pub transaction: Option<(&'a Transaction, Instant)>,
    pub progress: &'a Progress,
}

/// How far a turn has come. It outlives the handler's future, which may panic or be cancelled.
#[derive(Default)]
pub(super) struct Progress {
    /// The records that the handler has returned from.
    pub done: Cell<usize>,
    /// The records of the call that is under way.
    pub called: Cell<usize>,
    /// How many of the first records are acknowledged, and are yet to be marked.
    pub acknowledged: Cell<usize>,
    /// A record has been acknowledged and marked since the last step.
    pub has_marked: Cell<bool>,
    /// Where the partition goes on once the transaction has committed.
    pub seek: Cell<Option<Offset>>,
}

impl<'a> Context<'a> {
    /// The topic and the partition.
    pub fn source(&self) -> &'a TopicPartition {
        &self.turn.partition.source
    }

    /// 1 for the first call with this record, or with this batch's first record, and one more for
    /// each retry. It starts again after a rebalance or a seek.
    pub fn attempt(&self) -> u32 {
        let first = match self.subject {
            Subject::Record(record) => Some(record),
            Subject::Batch(records) => records.iter().next(),
        };
        let failed = first.and_then(|first| self.turn.attempts.get(&first.offset()));
        failed.map_or(1, |failed| failed.saturating_add(1))
    }

    /// Acknowledges this call's record, or its whole batch.
    ///
    /// # Errors
    /// If the [`AckMode`] is not a manual one.
    #[inline]
    pub fn acknowledge(&self) -> Result<(), Error> {
        self.need_manual()?;
        let (shared, progress) = (self.turn.shared, self.turn.progress);
        let is_immediate = shared.options.ack_mode == AckMode::ManualImmediate;
        let done = progress.done.get();
        if !is_immediate && progress.acknowledged.get() >= done {
            progress.acknowledged.set(done + progress.called.get());
            return Ok(());
        }
        match self.subject {
            Subject::Record(record) => record.done(),
            Subject::Batch(records) => records.done(),
        }
        if is_immediate {
            progress.has_marked.set(true);
            shared.commits.request();
        }
        Ok(())
    }

    /// A way to [`acknowledge`](Self::acknowledge) after the handler has returned.
    ///
    /// # Errors
    /// If the [`AckMode`] is not a manual one.
    pub fn acknowledgement(&self) -> Result<Acknowledgement, Error> {
        self.need_manual()?;
        self.turn.partition.promise();
        Ok(Acknowledgement {
            receipt: match self.subject {
                Subject::Record(record) => record.receipt(),
                Subject::Batch(records) => records.receipt(),
            },
            is_used: false,
            partition: self.turn.partition.clone(),
            shared: Arc::downgrade(self.turn.shared),
        })
    }

    /// Has this partition go on at `offset` after this call. In a transaction, it does so only if
    /// that commits.
    ///
    /// # Errors
    /// If the partition has been taken away, the offset is negative, or the order is [`Order::Key`].
    pub fn seek(&self, offset: Offset) -> Result<(), Error> {
        let turn = self.turn;
        if turn.shared.options.order == Order::Key {
            let advice = "with Order::Key, a handler's seek would skip earlier records of other keys; return an error to have a record retried, or use Container::seek";
            return Err(Error::new(ErrorKind::Misuse, advice));
        }
        if turn.transaction.is_none() {
            return turn.partition.seek(&turn.shared.consumer, offset);
        }
        // A seek drops the batch, which an abort would need again.
        offset.check().and(turn.partition.check_assigned())?;
        turn.progress.seek.set(Some(offset));
        Ok(())
    }

    /// Holds this partition after this call, until [`Container::resume_partition`](super::Container::resume_partition).
    ///
    /// # Errors
    /// If the partition has been taken away.
    pub fn pause(&self) -> Result<(), Error> {
        self.turn
            .partition
            .set_paused(&self.turn.shared.consumer, true)
    }

    /// The transaction that will commit this call's offsets. Send its results through it; there is
    /// no need to await their deliveries.
    ///
    /// # Errors
    /// If the listener is not [`exactly_once`](super::Listener::exactly_once).
    pub fn transaction(&self) -> Result<&'a Transaction, Error> {
        let open = self.turn.transaction.map(|(transaction, _)| transaction);
        let advice = "there is a transaction only with Listener::exactly_once";
        open.ok_or_else(|| Error::new(ErrorKind::Misuse, advice))
    }

    #[inline]
    fn need_manual(&self) -> Result<(), Error> {
        if self.turn.shared.options.ack_mode.is_manual() {
            return Ok(());
        }
        let advice = "a handler acknowledges only in AckMode::Manual or ManualImmediate";
        Err(Error::new(ErrorKind::Misuse, advice))
    }
}

impl Acknowledgement {
    /// Acknowledges, and has the container commit in the background. Once the partition has been
    /// taken away or moved by a seek, this does nothing.
    pub fn acknowledge(mut self) {
        self.receipt.done();
        self.is_used = true;
        if let Some(shared) = self.shared.upgrade() {
            shared.commits.request();
        }
    }

    /// Acknowledges at once, and waits for a commit of the partition. That covers these records
    /// only if all before them are acknowledged.
    ///
    /// # Errors
    /// If the commit fails, or the partition has been taken away.
    pub fn commit(self) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        let (shared, partition) = (self.shared.upgrade(), self.partition.clone());
        self.acknowledge();
        let commit = partition.membership().and_then(|_| {
            let shared = shared.ok_or_else(|| gone(&partition.source))?;
            Ok(shared.consumer.commit_moved(Some(&partition.source)))
        });
        async { commit?.await }
    }
}

impl Drop for Acknowledgement {
    fn drop(&mut self) {
        if !self.is_used {
            let source = &self.partition.source;
            crate::logging::rate_limited!(%source, "an acknowledgement was dropped unused, so no commit can pass its records");
        }
        self.partition.release_promise();
    }
}

impl Turn<'_> {
    /// Whether [`step`](Self::step) has anything to do.
    pub(super) fn is_stepwise(&self) -> bool {
        let options = &self.shared.options;
        self.transaction.is_some()
            || options.ack_mode == AckMode::Record
            || options.ack_mode == AckMode::ManualImmediate && options.awaits_commits
    }

    /// Does what is due after one record, and says whether to go on to the next.
    pub(super) async fn step(&self, record: RecordRef<'_>) -> bool {
        let is_each = self.shared.options.ack_mode == AckMode::Record;
        if let Some((_, due)) = self.transaction {
            return !is_each && self.progress.seek.get().is_none() && Instant::now() < due;
        }
        if is_each {
            record.done();
        }
        if is_each || self.progress.has_marked.take() {
            self.shared.commits.commit(&self.partition.source).await;
        }
        true
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({})", self.source())
    }
}

impl fmt::Debug for Acknowledgement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Acknowledgement({})", self.partition.source)
    }
}
