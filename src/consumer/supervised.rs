//! What the listener container needs of a consumer, beyond what applications do.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::hooks::{CommitHook, RebalanceHook};
use super::marks::Marks;
use super::order::{Order, Purpose};
use super::stock::Mode;
use super::{Batch, Consumer, ConsumerConfig, Pending, RecordRef, Records};
use crate::TopicPartition;

/// The application's hooks, for the container to call from its own.
pub(crate) struct TakenHooks {
    pub assigned: Option<RebalanceHook>,
    pub revoked: Option<RebalanceHook>,
    pub lost: Option<RebalanceHook>,
    pub commit: Option<CommitHook>,
}

/// Marks records as done, and holds none of their bytes.
pub(crate) struct Receipt(Vec<(Arc<Marks>, Range<u32>)>);

impl ConsumerConfig {
    pub(crate) fn take_hooks(&mut self) -> TakenHooks {
        TakenHooks {
            assigned: self.hooks.assigned.take(),
            revoked: self.hooks.revoked.take(),
            lost: self.hooks.lost.take(),
            commit: self.hooks.commit.take(),
        }
    }
}

impl Consumer {
    /// Whether it has partitions from its group, so that closing calls the revoke hook.
    pub(crate) fn has_revocation_ahead(&self) -> bool {
        let stock = self.shared.lock();
        stock.mode == Mode::Subscribed && !stock.lanes.is_empty()
    }

    /// Commits the finished prefixes that have moved, and that of `also` in any case: an earlier
    /// commit of it may still fail.
    pub(crate) fn commit_moved(&self, also: Option<&TopicPartition>) -> Pending<()> {
        self.ask(self.need_group(), |answer, stock| {
            let commit = stock.commit_finished(Purpose::Awaited(answer), |lane, offset| {
                let is_new = lane.offered != Some(offset);
                Some(&lane.source) == also || is_new && (lane.leaving || !lane.in_transit)
            });
            Order::Commit(commit)
        })
    }
}

impl Records {
    /// Keeps the first `count` records, and returns the others.
    pub(crate) fn split_off(&mut self, mut count: usize) -> Self {
        let mut rest = Self::default();
        for (index, batch) in self.batches.iter_mut().enumerate() {
            if count >= batch.len() {
                count -= batch.len();
                continue;
            }
            let (mut tail, cut) = (batch.clone(), batch.range.start + count as u32);
            (batch.range.end, tail.range.start) = (cut, cut);
            rest.batches.push(tail);
            rest.batches.extend(self.batches.drain(index + 1..));
            self.batches.pop_if(|head| head.range.is_empty());
            break;
        }
        rest
    }

    pub(crate) fn append(&mut self, mut later: Self) {
        self.batches.append(&mut later.batches);
    }

    /// Sorts the records into the groups that `group` names, each in order.
    pub(crate) fn scatter(&self, group: impl Fn(RecordRef<'_>) -> u32) -> BTreeMap<u32, Self> {
        let mut groups = BTreeMap::<_, Self>::new();
        for record in self {
            let batches = &mut groups.entry(group(record)).or_default().batches;
            match batches.last_mut() {
                Some(last)
                    if last.range.end == record.index && Arc::ptr_eq(&last.block, record.block) =>
                {
                    last.range.end += 1;
                }
                _ => batches.push(Batch {
                    block: record.block.clone(),
                    range: record.index..record.index + 1,
                }),
            }
        }
        groups
    }

    pub(crate) fn receipt(&self) -> Receipt {
        let marks = |batch: &Batch| (batch.block.marks.clone(), batch.range.clone());
        Receipt(self.batches.iter().map(marks).collect())
    }
}

impl RecordRef<'_> {
    pub(crate) fn receipt(self) -> Receipt {
        Receipt(vec![(self.block.marks.clone(), self.index..self.index + 1)])
    }
}

impl Receipt {
    pub(crate) fn done(&self) {
        for (marks, range) in &self.0 {
            marks.mark(range.clone());
        }
    }
}
