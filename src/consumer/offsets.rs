//! Commits, and questions about offsets.

use super::control::misuse;
use super::order::{Answer, Commit, Order, Pending, Purpose};
use super::stock::Stock;
use super::{Consumer, Offset};
use crate::{Error, GroupMetadata, PartitionOffset, TopicPartition};

/// # Commits and offsets
///
/// Commits reach the broker in the order of the calls, one request at a time, so a retry never
/// undoes a later commit.
impl Consumer {
    /// Marks what this handle's last poll returned as done, and commits each partition up to its
    /// first unfinished record.
    ///
    /// # Errors
    /// If `group.id` is not set, a partition has been lost since the poll or is lost meanwhile, the
    /// coordinator refuses, or time runs out.
    pub fn commit(&self) -> Pending<()> {
        self.ask(self.need_group(), |answer, stock| {
            self.commit_all(Purpose::Awaited(answer), stock)
        })
    }

    /// As [`commit`](Self::commit), with the result given to `callback` on the hook thread.
    pub fn commit_then(&self, callback: impl FnOnce(Result<(), Error>) + Send + 'static) {
        self.commit_in_background(self.need_group(), callback, |purpose, stock| {
            self.commit_all(purpose, stock)
        });
    }

    /// Commits `offsets`, whatever has been read or finished. If commits are automatic, the next
    /// one that has progress to report replaces them.
    ///
    /// # Errors
    /// As [`commit`](Self::commit). A member may commit only for partitions that it has.
    pub fn commit_offsets(
        &self,
        offsets: impl IntoIterator<Item = PartitionOffset>,
    ) -> Pending<()> {
        let offsets: Vec<_> = offsets.into_iter().collect();
        self.ask(self.check_commit(&offsets), |answer, stock| {
            Order::Commit(Commit {
                offsets: stock.bind(offsets),
                purpose: Purpose::Awaited(answer),
            })
        })
    }

    /// As [`commit_offsets`](Self::commit_offsets), with the result given to `callback` on the
    /// hook thread.
    pub fn commit_offsets_then(
        &self,
        offsets: impl IntoIterator<Item = PartitionOffset>,
        callback: impl FnOnce(Result<(), Error>) + Send + 'static,
    ) {
        let offsets: Vec<_> = offsets.into_iter().collect();
        self.commit_in_background(self.check_commit(&offsets), callback, |purpose, stock| {
            Order::Commit(Commit {
                offsets: stock.bind(offsets),
                purpose,
            })
        });
    }

    /// How far each partition is finished: what an automatic commit would send now.
    pub fn finished_offsets(&self) -> Vec<PartitionOffset> {
        let mut stock = self.shared.lock();
        let lanes = stock.lanes.values_mut();
        lanes
            .filter_map(|lane| {
                let offset = lane.finished()?.offset_of(&lane.source);
                Some(offset.stamped(lane.progress.lineage))
            })
            .collect()
    }

    /// The member's place in its group, for [`Transaction::send_offsets`](crate::Transaction::send_offsets).
    /// Take it anew for each transaction.
    ///
    /// # Errors
    /// If `group.id` is not set, or commits are automatic: those would commit what an aborted
    /// transaction had read.
    pub fn group_metadata(&self) -> Result<GroupMetadata, Error> {
        if self.shared.settings.auto_commit {
            return Err(misuse(
                "offsets can't go into transactions while commits are automatic; set enable.auto.commit=false",
            ));
        }
        let identity = self.shared.lock().transactional_identity();
        identity.ok_or_else(no_group)
    }

    /// The group's offsets for those of `partitions` that have one. It waits for transactions
    /// that are about to change them.
    ///
    /// # Errors
    /// If `group.id` is not set, the coordinator refuses, or time runs out.
    pub fn committed(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Pending<Vec<PartitionOffset>> {
        let partitions: Vec<_> = partitions.into_iter().collect();
        let checked = self
            .need_group()
            .and_then(|()| partitions.iter().try_for_each(TopicPartition::check));
        self.ask(checked, |answer, _| Order::Committed(partitions, answer))
    }

    /// Where a seek to each of `places` would lead, in their order. They need not be assigned.
    ///
    /// # Errors
    /// If a partition does not exist, a broker refuses, or time runs out. For
    /// [`Offset::Committed`] there is [`committed`](Self::committed).
    pub fn find_offsets(
        &self,
        places: impl IntoIterator<Item = (TopicPartition, Offset)>,
    ) -> Pending<Vec<PartitionOffset>> {
        let places: Vec<_> = places.into_iter().collect();
        let checked = places
            .iter()
            .try_for_each(|(partition, offset)| match offset {
                Offset::Committed => Err(misuse("ask `committed` for committed offsets")),
                _ => partition.check().and(offset.check()),
            });
        self.ask(checked, |answer, _| Order::Offsets(places, answer))
    }

    /// The offset of the next record to be handed out, once that is known.
    ///
    /// # Errors
    /// If the partition is not assigned, or time runs out.
    pub fn position(&self, partition: &TopicPartition) -> Pending<i64> {
        self.ask(Ok(()), |answer, _| {
            Order::Position(partition.clone(), answer)
        })
    }

    /// How many offsets lie between the position and the end, as of the last fetch. `None` if
    /// either is not known yet, or the partition is not assigned.
    pub fn lag(&self, partition: &TopicPartition) -> Option<u64> {
        let mut stock = self.shared.lock();
        let lane = stock.lane(partition).ok()?;
        Some(u64::try_from(lane.end? - lane.position()?.offset).unwrap_or(0))
    }

    pub(super) fn need_group(&self) -> Result<(), Error> {
        self.shared
            .settings
            .group_id
            .as_ref()
            .map(drop)
            .ok_or_else(no_group)
    }

    pub(super) fn ask<T>(
        &self,
        checked: Result<(), Error>,
        order: impl FnOnce(Answer<T>, &mut Stock) -> Order,
    ) -> Pending<T> {
        if let Err(error) = checked {
            return Pending::failed(error);
        }
        let (answer, pending) = Pending::new();
        self.shared.order(|stock| order(answer, stock));
        pending
    }

    /// It marks under the lock. A revocation that waits for these records would otherwise let their
    /// partition go before the commit is ordered.
    fn commit_all(&self, purpose: Purpose, stock: &mut Stock) -> Order {
        let is_late = self.finish_poll() && stock.has_orphans();
        stock.warn_of_unmarked();
        let commit = stock.commit_finished(purpose, |_, _| true);
        match is_late {
            true => Order::LateCommit(commit),
            false => Order::Commit(commit),
        }
    }

    fn commit_in_background(
        &self,
        checked: Result<(), Error>,
        callback: impl FnOnce(Result<(), Error>) + Send + 'static,
        commit: impl FnOnce(Purpose, &mut Stock) -> Order,
    ) {
        let purpose = Purpose::Background(Box::new(callback));
        match checked {
            Ok(()) => self.shared.order(|stock| commit(purpose, stock)),
            Err(error) => Order::Commit(Commit {
                offsets: Vec::new(),
                purpose,
            })
            .refuse(error),
        }
    }

    fn check_commit(&self, offsets: &[PartitionOffset]) -> Result<(), Error> {
        self.need_group()?;
        offsets.iter().try_for_each(|offset| {
            if offset.metadata.len() > i16::MAX as usize {
                return Err(misuse("an offset's metadata must be under 32 KiB"));
            }
            offset
                .source()
                .check()
                .and(Offset::At(offset.offset).check())
        })
    }
}

impl Stock {
    /// Whether a partition has gone with records unfinished since the last read.
    pub(super) fn has_orphans(&self) -> bool {
        self.orphaned_at == Some(self.reads)
    }

    /// Names at most one partition, and none twice.
    pub(super) fn warn_of_unmarked(&mut self) {
        let mut lanes = self.lanes.values_mut();
        let stuck = lanes.find_map(|lane| lane.progress.has_got_stuck().then_some(&lane.source));
        if let Some(partition) = stuck {
            tracing::warn!(%partition, "a record was dropped without being marked done(), so no commit can pass it; mark every record of a stream, or turn enable.auto.commit off and use commit_offsets");
        }
    }
}

fn no_group() -> Error {
    misuse("this needs a group, and group.id is not set")
}
