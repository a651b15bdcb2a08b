//! Tells a new group, which starts at the end, from one that has read before.
//!
//! A partition without an offset in a group that has others was added later, and all its records
//! are owed. A member looks before it joins, so that it does not take the first commits of those
//! that start with it for the group's past.
//!
//! A broker deletes a group along with its last expired offset, so it can't say that there was one.
//! Only a consumer that has been running since knows.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::committed::{Asker, Offsets};
use super::{Engine, REST};
use crate::TopicPartition;
use crate::config::OffsetReset;
use crate::consumer::stock::{Mode, Stock};

#[derive(Default)]
pub(super) struct History {
    /// The topics that the group had offsets for, once that is known.
    topics: Option<BTreeSet<Arc<str>>>,
    /// The topics that this consumer has ever known the group to have offsets for.
    ever: BTreeSet<Arc<str>>,
    has_warned: bool,
    is_asking: bool,
    retry_at: Option<Instant>,
    failures: u32,
}

impl History {
    pub(super) fn forget(&mut self) {
        self.topics = None;
    }

    pub(super) fn note_commit(&mut self, topic: &str) {
        if !self.ever.contains(topic) {
            self.ever.insert(topic.into());
        }
    }

    /// The member has lost its partitions. The group's offsets may expire before it is back.
    pub(super) fn note_absence(&mut self) {
        if let Some(topics) = &mut self.topics {
            topics.clone_from(&self.ever);
        }
    }
}

impl Engine {
    /// Whether it must look before it joins, or starts a partition from the group's offset.
    pub(super) fn lacks_history(&self) -> bool {
        self.history.topics.is_none() && self.coordinator.is_some() && self.may_start_at_end()
    }

    pub(super) fn step_history(&mut self, stock: &mut Stock) {
        if stock.mode == Mode::Idle {
            self.history.forget();
        } else if self.topics.subscription.is_some() {
            self.ask_history(stock);
        }
    }

    pub(super) fn ask_history(&mut self, stock: &mut Stock) {
        if self.lacks_history()
            && !self.history.is_asking
            && self.clock.is_past(self.history.retry_at)
        {
            self.history.is_asking = self.ask_committed(stock, None, Asker::History);
        }
    }

    pub(super) fn on_history(&mut self, stock: &mut Stock, offsets: &Offsets) {
        self.history.is_asking = false;
        match offsets.topics() {
            Ok(topics) => {
                let history = &mut self.history;
                history.ever.extend(topics);
                (history.topics, history.failures) = (Some(history.ever.clone()), 0);
                self.pass_subscription();
            }
            Err(setback) if setback.passes => {
                self.history.failures = self.history.failures.saturating_add(1);
                self.history.retry_at = self.retry_time(self.history.failures);
            }
            Err(setback) => {
                self.history.retry_at = Some(self.clock.now + REST);
                stock.report(setback.error);
            }
        }
    }

    /// Whether `partition` starts at its end if the group has no offset for it.
    pub(super) fn starts_at_end(&self, partition: &TopicPartition) -> bool {
        let has_read = |read: &BTreeSet<Arc<str>>| {
            match (self.shared.settings.offset_reset, &self.topics.subscribed) {
                // The topic may have been created while the group was down.
                (None, Some(subscribed)) => !read.is_disjoint(subscribed),
                // Whoever assigns by hand and asks for the end shares no start with others.
                (Some(_), None) => false,
                _ => read.contains(&partition.topic),
            }
        };
        self.may_start_at_end()
            && !self.topics.is_new(partition)
            && !self.history.topics.as_ref().is_some_and(has_read)
    }

    /// This is the only sign that a group's offsets have expired.
    pub(super) fn warn_of_new_group(&mut self) {
        if let Some(group) = &self.shared.settings.group_id
            && !std::mem::replace(&mut self.history.has_warned, true)
        {
            tracing::warn!(
                group,
                "the group is new, or its offsets have expired, so it starts at the end; with auto.offset.reset=earliest it would read what is there"
            );
        }
    }

    fn may_start_at_end(&self) -> bool {
        matches!(
            self.shared.settings.offset_reset,
            None | Some(OffsetReset::Latest)
        )
    }
}
