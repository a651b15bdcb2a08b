//! Sends commits in order, one request at a time. Those that wait are merged into the next
//! request, and so are those that must be retried, so a retry never undoes a later commit.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use uuid::Uuid;

use super::coordinator::has_moved;
use super::topics::Topics;
use super::{Engine, Token, topic_name};
use crate::TopicPartition;
use crate::cluster::{Channel, Reply};
use crate::config::GroupProtocol;
use crate::consumer::order::{Commit, Purpose};
use crate::consumer::stock::{Stock, not_assigned};
use crate::deque::TakeFront;
use crate::error::{Error, ErrorKind, survive};
use crate::logging::rate_limited;
use crate::protocol::ResponseError;
use crate::protocol::group::by_topic;

/// Brokers forget the offsets of a reader that is no member after some days, so offsets that have
/// not moved are committed again this often.
const RENEWAL: Duration = Duration::from_secs(3600);
/// The first version that names topics by id (KIP-848), so that a recreated one refuses the commit.
const BY_TOPIC_ID: i16 = 10;

pub(super) struct Commits {
    queue: VecDeque<Entry>,
    /// The ids that the queue's topics had when their offsets were taken in.
    topic_ids: HashMap<String, Uuid>,
    /// The request in flight has the commits below this number.
    sent_below: Option<u64>,
    /// The deleted topics that it leaves out. Their offsets could land on a successor of the same
    /// name, whose first records the group would then skip.
    withheld: HashSet<String>,
    /// How many commits have been taken in.
    pub count: u64,
    retry_at: Option<Instant>,
    failures: u32,
    cause: Option<Error>,
    last_automatic: Instant,
    last_renewal: Instant,
}

struct Entry {
    commit: Commit,
    number: u64,
    deadline: Instant,
}

impl Commits {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            queue: VecDeque::new(),
            topic_ids: HashMap::default(),
            sent_below: None,
            withheld: HashSet::default(),
            count: 0,
            retry_at: None,
            failures: 0,
            cause: None,
            last_automatic: now,
            last_renewal: now,
        }
    }

    pub(super) fn push(&mut self, commit: Commit, topics: &Topics, deadline: Instant) {
        if self.queue.is_empty() {
            self.topic_ids.clear();
        }
        for (offset, _) in &commit.offsets {
            let id = topics.id(&offset.topic);
            (self.topic_ids).extend(id.map(|id| (offset.topic.clone(), id)));
        }
        self.queue.push_back(Entry {
            commit,
            number: self.count,
            deadline,
        });
        self.count += 1;
    }

    /// The partitions whose offsets are about to change.
    pub(super) fn partitions(&self) -> HashSet<TopicPartition> {
        let offsets = self.queue.iter().flat_map(|entry| &entry.commit.offsets);
        offsets.map(|(offset, _)| offset.source()).collect()
    }

    /// Takes `topic` out of the commits that wait.
    pub(super) fn forget(&mut self, topic: &str) {
        for entry in &mut self.queue {
            (entry.commit.offsets).retain(|(offset, _)| offset.topic != topic);
        }
    }

    /// Whether the first `count` commits all have their result.
    pub(super) fn has_settled(&self, count: u64) -> bool {
        self.queue.front().is_none_or(|entry| entry.number >= count)
    }
}

impl Engine {
    pub(super) fn step_commits(&mut self, stock: &mut Stock) {
        self.commit_automatically(stock);
        while let Some(entry) = self
            .commits
            .queue
            .take_front_if(|entry| self.clock.has_come(entry.deadline))
        {
            let cause = self.commits.cause.clone().or_else(|| self.obstacle());
            let message = "a commit was not confirmed within default.api.timeout.ms";
            self.settle(
                stock,
                entry.commit,
                Err(Error::after(ErrorKind::TimedOut, message, cause.as_ref())),
            );
        }
        if self.commits.sent_below.is_some()
            || self.commits.queue.is_empty()
            || !self.clock.is_past(self.commits.retry_at)
        {
            return;
        }
        self.settle_where(stock, |stock, commit| {
            let gone = commit
                .offsets
                .iter()
                .find(|(_, lane)| lane.is_some_and(|id| !stock.lanes.contains_key(&id)));
            match gone {
                Some((offset, _)) => Some(Err(not_assigned(&offset.source()))),
                None => commit.offsets.is_empty().then_some(Ok(())),
            }
        });
        if !self.commits.queue.is_empty() {
            self.send_commits(stock);
        }
    }

    fn commit_automatically(&mut self, stock: &mut Stock) {
        let (settings, commits, now) = (&self.shared.settings, &mut self.commits, self.clock.now);
        if !settings.auto_commit || stock.lanes.is_empty() || self.closing.is_some() {
            commits.last_automatic = now;
            return;
        }
        if !self
            .clock
            .has_come(commits.last_automatic + settings.auto_commit_interval)
        {
            return;
        }
        commits.last_automatic = now;
        self.clock.has_come(now + settings.auto_commit_interval);
        if commits
            .queue
            .iter()
            .any(|entry| matches!(entry.commit.purpose, Purpose::Automatic))
        {
            return;
        }
        if commits.last_renewal + RENEWAL <= now {
            commits.last_renewal = now;
            stock
                .lanes
                .values_mut()
                .for_each(|lane| lane.offered = None);
        }
        stock.warn_of_unmarked();
        stock.commit_progress(|lane| !lane.in_transit);
        self.read_orders(stock);
    }

    fn send_commits(&mut self, stock: &mut Stock) {
        let Some((route, group)) = self.coordinator(stock, Channel::Data) else {
            return;
        };
        let Some(member) = &self.member else { return };
        let offsets = self
            .commits
            .queue
            .iter()
            .flat_map(|entry| &entry.commit.offsets);
        let latest: BTreeMap<_, _> = offsets
            .map(|(offset, _)| ((&*offset.topic, offset.partition), offset))
            .collect();
        let partitions = latest.into_iter().map(|((topic, partition), offset)| {
            let id = self.commits.topic_ids.get(topic);
            let offset = (offset.clone()).stamped(id.and_then(|id| self.lineage(topic, *id)));
            let partition = OffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(offset.offset)
                .with_committed_leader_epoch(offset.leader_epoch.unwrap_or(-1))
                .with_committed_metadata(Some(offset.metadata.into()));
            (topic, partition)
        });
        let (deleted, topics): (Vec<_>, Vec<_>) =
            by_topic(partitions).partition(|(topic, _)| self.is_deleted(topic));
        self.commits.withheld = deleted.into_iter().map(|(name, _)| name.into()).collect();
        let topics = topics.into_iter().map(|(topic, partitions)| {
            let id = self.commits.topic_ids.get(topic).copied();
            OffsetCommitRequestTopic::default()
                .with_name(topic_name(topic))
                .with_topic_id(id.unwrap_or_default())
                .with_partitions(partitions)
        });
        let identity = member.metadata();
        let oldest = match self.shared.settings.protocol {
            _ if identity.generation < 0 => 5,
            GroupProtocol::Consumer => 9,
            GroupProtocol::Classic if identity.instance_id.is_some() => 7,
            GroupProtocol::Classic => 5,
        };
        let request = OffsetCommitRequest::default()
            .with_group_id(group)
            .with_generation_id_or_member_epoch(identity.generation)
            .with_member_id(identity.member_id.into())
            .with_group_instance_id(identity.instance_id.map(Into::into))
            .with_topics(topics.collect());
        let lacks_id = request.topics.iter().any(|topic| topic.topic_id.is_nil());
        let (versions, now) = (oldest..=BY_TOPIC_ID - i16::from(lacks_id), self.clock.now);
        match (self.cluster).send(&route, versions, Token::Commit, now, |_| request) {
            Ok(sent) => self.commits.sent_below = sent.then_some(self.commits.count),
            Err(error) => self.fail_commits(stock, &error),
        }
    }

    pub(super) fn on_commit(&mut self, stock: &mut Stock, reply: Reply) {
        use ResponseError::*;
        let sent_below = self.commits.sent_below.take().unwrap_or(0);
        let response = match reply.and_then(|reply| reply.decode::<OffsetCommitRequest>()) {
            Ok(response) => response,
            Err(failure) => return self.retry_commits(failure.error),
        };
        let mut codes = HashMap::default();
        for topic in &response.topics {
            for partition in &topic.partitions {
                let code = ResponseError::try_from_code(partition.error_code);
                // Each version has one of the two, and leaves the other empty.
                let place = (
                    topic.name.as_str(),
                    topic.topic_id,
                    partition.partition_index,
                );
                codes.insert(place, code);
            }
        }
        // The generation moves on under a member that keeps its partitions. One that has lost them
        // hears so from its heartbeat, and its commits are then refused here.
        let passes = |code: &ResponseError| {
            matches!(
                code,
                RebalanceInProgress | IllegalGeneration | StaleMemberEpoch
            ) || code.is_retriable() && !matches!(code, UnknownTopicOrPartition | UnknownTopicId)
        };
        if let Some(code) = codes.values().flatten().copied().find(passes) {
            let error = Error::broker(code, "commit", None);
            if has_moved(code) {
                self.doubt_coordinator(&error);
            } else if let Some(member) = &mut self.member {
                member.hurry();
            }
            return self.retry_commits(error);
        }
        if codes.values().any(|code| *code == Some(UnknownTopicId)) {
            self.cluster.doubt_everything();
        }
        self.trust_coordinator();
        (self.commits.failures, self.commits.cause) = (0, None);
        while let Some(Entry { commit, .. }) = self
            .commits
            .queue
            .take_front_if(|entry| entry.number < sent_below)
        {
            let result = commit.offsets.iter().try_for_each(|(offset, _)| {
                let what = || format!("committing {}", offset.source());
                let by_name = codes.get(&(&*offset.topic, Uuid::nil(), offset.partition));
                let id = self.commits.topic_ids.get(&offset.topic);
                match by_name.or_else(|| codes.get(&("", *id?, offset.partition))) {
                    Some(None) => Ok(()),
                    Some(Some(code @ (UnknownMemberId | FencedMemberEpoch))) => {
                        self.member.iter_mut().for_each(|member| member.hurry());
                        Err(Error::broker(*code, what(), None).causing(
                            ErrorKind::NotAssigned,
                            "the group has members, and this consumer is not one of them",
                        ))
                    }
                    Some(Some(code)) => Err(Error::broker(*code, what(), None)),
                    None if self.commits.withheld.contains(&*offset.topic) => {
                        Err(Error::broker(UnknownTopicOrPartition, what(), None))
                    }
                    None => Err(Error::new(
                        ErrorKind::Protocol,
                        format_args!("{}: the broker left it out of its answer", what()),
                    )),
                }
            });
            self.settle(stock, commit, result);
        }
    }

    fn retry_commits(&mut self, cause: Error) {
        self.commits.failures = self.commits.failures.saturating_add(1);
        if self.commits.failures == 1 {
            tracing::info!(%cause, "a commit will be retried");
        }
        (self.commits.retry_at, self.commits.cause) =
            (self.retry_time(self.commits.failures), Some(cause));
    }

    pub(super) fn fail_commits(&mut self, stock: &mut Stock, error: &Error) {
        self.settle_where(stock, |_, _| Some(Err(error.clone())));
    }

    pub(super) fn fail_late_commit(&mut self, stock: &mut Stock, commit: Commit) {
        let message = "a partition was taken away before the last poll's records were committed, so they will be read again";
        let lost = || Error::new(ErrorKind::NotAssigned, message);
        let error = stock.closed.clone().unwrap_or_else(lost);
        self.settle(stock, commit, Err(error));
    }

    fn settle_where(
        &mut self,
        stock: &mut Stock,
        result: impl Fn(&Stock, &Commit) -> Option<Result<(), Error>>,
    ) {
        for entry in std::mem::take(&mut self.commits.queue) {
            match result(stock, &entry.commit) {
                Some(result) => self.settle(stock, entry.commit, result),
                None => self.commits.queue.push_back(entry),
            }
        }
    }

    fn settle(&mut self, stock: &mut Stock, commit: Commit, result: Result<(), Error>) {
        // What waits for this may have had its turn in this step already.
        stock.ring = true;
        let offsets: Vec<_> = commit
            .offsets
            .into_iter()
            .map(|(offset, _)| offset)
            .collect();
        for offset in &offsets {
            if result.is_ok() {
                self.history.note_commit(&offset.topic);
            } else if let Ok(lane) = stock.lane(&offset.source()) {
                lane.offered = None;
            }
        }
        stock.counts.commits += u64::from(result.is_ok() && !offsets.is_empty());
        stock.counts.failed_commits += u64::from(result.is_err());
        let hooks = &self.shared.hooks;
        if !offsets.is_empty() && (hooks.commit.is_some() || !hooks.interceptors.is_empty()) {
            let (shared, result) = (self.shared.clone(), result.clone());
            self.hooks.run_callback(move || {
                for interceptor in shared.hooks.interceptors.iter().filter(|_| result.is_ok()) {
                    survive("an interceptor's on_commit", || {
                        interceptor.on_commit(&offsets)
                    });
                }
                if let Some(callback) = &shared.hooks.commit {
                    callback(&offsets, result.as_ref().copied());
                }
            });
        }
        let unheard = match commit.purpose {
            Purpose::Awaited(answer) if answer.is_closed() => result.err(),
            Purpose::Awaited(answer) => return answer.send(result),
            Purpose::Background(callback) => return self.hooks.run_callback(|| callback(result)),
            Purpose::Reset(lanes) => return self.on_reset_saved(stock, &lanes, result),
            Purpose::Automatic => result.err(),
        };
        if let Some(error) = unheard {
            rate_limited!(%error, "a commit failed");
            if let Some(closing) = &mut self.closing {
                closing.error = Some(error);
            } else if error.kind() == ErrorKind::Unauthorized {
                stock.report(error);
            }
        }
    }
}
