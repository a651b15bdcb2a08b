//! A member of a group, as a state machine: what to ask the coordinator, and what to own.
//!
//! Either protocol only sets a target. The member moves towards it one [`Change`] at a time,
//! giving up before taking, and the protocol goes on once each has been carried out.

mod classic;
mod exchange;
mod incremental;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::protocol::StrBytes;

use self::classic::Classic;
pub(super) use self::exchange::{Ask, Ticket};
use self::incremental::Incremental;
use super::clock::Clock;
use crate::cluster::Metadata;
use crate::config::{ConsumerSettings, GroupProtocol};
use crate::consumer::Assignor;
use crate::error::Error;
use crate::{GroupMetadata, TopicPartition};

pub(super) struct Member {
    settings: ConsumerSettings,
    id: StrBytes,
    /// The generation or the member's epoch, or -1 while it has none.
    generation: i32,
    standing: Standing,
    topics: BTreeSet<Arc<str>>,
    /// From the start of an assignment to the end of a revocation.
    owned: BTreeSet<TopicPartition>,
    target: BTreeSet<TopicPartition>,
    /// The change that is being carried out, as the partitions that it gives up.
    changing: Option<Vec<TopicPartition>>,
    lost: Vec<TopicPartition>,
    classic: Classic,
    incremental: Incremental,
    /// The only request whose answer counts.
    asking: Option<Ticket>,
    requests: u64,
    /// When the next heartbeat is due. `None` is at once.
    beat_at: Option<Instant>,
    retry_at: Option<Instant>,
    failures: u32,
    /// How often it has been sent back to join since it last had a heartbeat answered.
    rebuffs: u32,
    /// How many heartbeats of KIP-848 it has sent under this id.
    beats: u32,
    /// Since when it has had something to tell the coordinator, and no answer.
    unheard_since: Option<Instant>,
    /// It has been assigned nothing, which is yet to be logged, or has been.
    idleness: Option<bool>,
    pub notices: VecDeque<Notice>,
    rng: fastrand::Rng,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Standing {
    Out,
    In,
    /// It gives up its partitions, and then says goodbye.
    Leaving,
    /// The same, and then it joins again.
    Returning,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Change {
    Assign(Vec<TopicPartition>),
    Revoke(Vec<TopicPartition>),
}

#[derive(Debug)]
pub(super) enum Notice {
    /// The application should know. The member keeps trying.
    Trouble(Error),
    Fatal(Error),
    NeedsMetadata,
}

impl Member {
    pub(super) fn new(
        settings: ConsumerSettings,
        assignors: Vec<Arc<dyn Assignor>>,
        rng: fastrand::Rng,
    ) -> Self {
        Self {
            settings,
            id: StrBytes::new(),
            generation: -1,
            standing: Standing::Out,
            topics: BTreeSet::new(),
            owned: BTreeSet::new(),
            target: BTreeSet::new(),
            changing: None,
            lost: Vec::new(),
            classic: Classic::new(assignors),
            incremental: Incremental::default(),
            asking: None,
            requests: 0,
            beat_at: None,
            retry_at: None,
            failures: 0,
            rebuffs: 0,
            beats: 0,
            unheard_since: None,
            idleness: None,
            notices: VecDeque::new(),
            rng,
        }
    }

    pub(super) fn subscribe(&mut self, topics: &BTreeSet<Arc<str>>) {
        if self.topics != *topics {
            self.topics = topics.clone();
            (self.classic.must_join, self.beat_at) = (true, None);
        }
        self.standing = match self.standing {
            // A pattern that matches nothing yet is no reason to join.
            Standing::Out if topics.is_empty() => Standing::Out,
            Standing::Out | Standing::In => Standing::In,
            Standing::Leaving | Standing::Returning => Standing::Returning,
        };
    }

    /// Gives up the partitions in good order, and leaves.
    pub(super) fn leave(&mut self) {
        if self.standing != Standing::Out {
            self.standing = Standing::Leaving;
            self.target.clear();
            self.retry_at = None;
            self.leave_silently_if_possible();
        }
    }

    /// Lets go of the partitions at once, and leaves.
    pub(super) fn drop_out(&mut self) {
        self.lose_partitions();
        self.leave();
    }

    /// Stops for good, without a word to the coordinator.
    pub(super) fn give_up(&mut self, error: Error) {
        self.standing = Standing::Leaving;
        self.lose_partitions();
        self.depart();
        self.notices.push_back(Notice::Fatal(error));
    }

    pub(super) fn is_out(&self) -> bool {
        self.standing == Standing::Out
    }

    pub(super) fn asking(&self) -> Option<Ticket> {
        self.asking
    }

    /// Something suggests that the group has moved on, so the next heartbeat should not wait.
    pub(super) fn hurry(&mut self) {
        self.beat_at = None;
    }

    pub(super) fn metadata(&self) -> GroupMetadata {
        let mut metadata = GroupMetadata::new(self.settings.group_id.clone().unwrap_or_default());
        (metadata.generation, metadata.member_id) = (self.generation, self.id.to_string());
        metadata.instance_id = self
            .settings
            .instance_id
            .clone()
            .filter(|_| !self.id.is_empty());
        metadata
    }

    pub(super) fn is_described_by(&self, metadata: &GroupMetadata) -> bool {
        (metadata.generation, metadata.member_id.as_str()) == (self.generation, self.id.as_str())
    }

    /// Partitions that are gone already. Any change under way has ended with them.
    pub(super) fn take_lost(&mut self) -> Vec<TopicPartition> {
        std::mem::take(&mut self.lost)
    }

    /// The next change. [`settle`](Self::settle) must follow before there is another.
    pub(super) fn next_change(&mut self) -> Option<Change> {
        self.prepare_to_join();
        if self.changing.is_some() || self.owned == self.target {
            return None;
        }
        let surplus: Vec<_> = self.owned.difference(&self.target).cloned().collect();
        self.changing = Some(surplus.clone());
        if !surplus.is_empty() {
            return Some(Change::Revoke(surplus));
        }
        let missing: Vec<_> = self.target.difference(&self.owned).cloned().collect();
        self.owned.extend(missing.iter().cloned());
        Some(Change::Assign(missing))
    }

    pub(super) fn settle(&mut self) {
        for partition in self.changing.take().into_iter().flatten() {
            self.owned.remove(&partition);
        }
        if self.settings.protocol == GroupProtocol::Consumer {
            self.hurry();
        }
        self.leave_silently_if_possible();
    }

    /// Does what needs no coordinator. It may run the application's assignor.
    pub(super) fn step(&mut self, metadata: &Metadata, clock: &mut Clock) {
        match self.settings.protocol {
            GroupProtocol::Classic => self.step_classic(metadata),
            GroupProtocol::Consumer => self.resolve_assignment(metadata),
        }
        if self.idleness == Some(false) {
            self.explain_idleness(metadata);
        }
        let Some(since) = self.unheard_since else {
            return;
        };
        if self.is_leaving() && self.is_settled() {
            // If no goodbye arrives, the session runs out instead.
            if clock.has_come(since + self.goodbye_timeout()) {
                self.depart();
            }
        } else if !self.owned.is_empty() && clock.has_come(since + self.settings.session_timeout) {
            tracing::warn!("the coordinator has not answered for session.timeout.ms");
            self.start_over();
            self.leave_silently_if_possible();
        }
    }

    fn set_target(&mut self, target: BTreeSet<TopicPartition>) {
        if self.standing == Standing::In {
            self.idleness = target.is_empty().then_some(self.idleness.unwrap_or(false));
            self.target = target;
        }
    }

    fn explain_idleness(&mut self, metadata: &Metadata) {
        self.idleness = Some(true);
        let counts = self
            .topics
            .iter()
            .filter_map(|topic| metadata.topic(topic))
            .map(|topic| topic.leaders.len());
        let (topics, partitions, members) = (
            self.topics.len(),
            counts.sum::<usize>(),
            self.classic.member_count,
        );
        let why = match partitions {
            0 => "none of its topics is known to exist",
            _ => {
                "other members have them all, or have yet to give some up; members beyond the number of partitions stay idle"
            }
        };
        tracing::warn!(
            topics,
            partitions,
            members,
            "this member has no partitions: {why}"
        );
    }

    fn is_settled(&self) -> bool {
        self.changing.is_none() && self.owned == self.target
    }

    fn is_leaving(&self) -> bool {
        matches!(self.standing, Standing::Leaving | Standing::Returning)
    }

    fn goodbye_timeout(&self) -> Duration {
        (self.settings.session_timeout).min(self.settings.api_timeout)
    }

    /// A static classic member keeps its place (KIP-345), and one that never joined has none.
    fn leave_silently_if_possible(&mut self) {
        let keeps_place =
            self.settings.protocol == GroupProtocol::Classic && self.settings.instance_id.is_some();
        if self.is_ready_to_go() && (keeps_place || self.id.is_empty()) {
            self.depart();
        }
    }

    fn depart(&mut self) {
        self.start_over();
        (self.id, self.beats) = (StrBytes::new(), 0);
        self.standing = if self.standing == Standing::Returning {
            Standing::In
        } else {
            Standing::Out
        };
    }

    /// The coordinator does not count it as a member with partitions any more.
    fn start_over(&mut self) {
        self.lose_partitions();
        self.classic.reset();
        self.incremental = Incremental::default();
        (
            self.generation,
            self.asking,
            self.beat_at,
            self.unheard_since,
        ) = (-1, None, None, None);
    }

    fn lose_partitions(&mut self) {
        self.lost.extend(std::mem::take(&mut self.owned));
        self.target.clear();
        self.changing = None;
    }

    fn instance_id(&self) -> Option<StrBytes> {
        self.settings.instance_id.clone().map(Into::into)
    }
}
