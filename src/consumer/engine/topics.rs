//! Which topics matter, and what their metadata means for the subscription and the lanes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use uuid::Uuid;

use super::Engine;
use crate::TopicPartition;
use crate::cluster::Leader;
use crate::consumer::Offset;
use crate::consumer::lane::Lane;
use crate::consumer::lineage::Lineage;
use crate::consumer::order::Subscription;
use crate::consumer::stock::{Mode, Stock};
use crate::error::{Error, ErrorKind};
use crate::protocol::ResponseError;

#[derive(Default)]
pub(super) struct Topics {
    tracked: BTreeMap<Arc<str>, Topic>,
    pub subscription: Option<Subscription>,
    /// The subscribed topics. For a pattern, `None` until the cluster has listed its topics.
    pub subscribed: Option<BTreeSet<Arc<str>>>,
    /// The set of topics that matter may have changed.
    is_stale: bool,
    /// The serial of the newest metadata.
    pub answered: u64,
    /// The group's leader assigns once there is metadata from after this serial.
    leader_asked: Option<u64>,
}

#[derive(Default)]
struct Topic {
    /// How many of its partitions were there when this consumer first looked.
    first_count: Option<usize>,
    id: Uuid,
    /// Since when it, or one of its assigned partitions, can't be found, and whether that was reported.
    missing: Option<(Instant, bool)>,
}

impl Topics {
    pub(super) fn reconsider(&mut self) {
        self.is_stale = true;
    }

    pub(super) fn id(&self, topic: &str) -> Option<Uuid> {
        Some(self.tracked.get(topic)?.id).filter(|id| !id.is_nil())
    }

    /// Whether `partition` came to be while this consumer ran.
    pub(super) fn is_new(&self, partition: &TopicPartition) -> bool {
        let first_count = self
            .tracked
            .get(&partition.topic)
            .and_then(|topic| topic.first_count);
        first_count.is_some_and(|count| partition.partition as usize >= count)
    }
}

impl Engine {
    pub(super) fn subscribe(&mut self, stock: &mut Stock, subscription: Subscription) {
        self.confirm_unsubscribing();
        stock.mode = Mode::Subscribed;
        self.cluster
            .list_all_topics(matches!(subscription, Subscription::Pattern(_)));
        self.topics.subscribed = match &subscription {
            Subscription::Topics(topics) => Some(topics.clone()),
            Subscription::Pattern(_) => None,
        };
        self.topics.subscription = Some(subscription);
        self.topics.reconsider();
        self.history.forget();
        self.liveness.revive(self.clock.now);
        self.pass_subscription();
    }

    pub(super) fn pass_subscription(&mut self) {
        let must_wait = self.liveness.is_stalled || self.lacks_history();
        if let (Some(member), Some(topics), false) =
            (&mut self.member, &self.topics.subscribed, must_wait)
        {
            member.subscribe(topics);
        }
    }

    pub(super) fn step_topics(&mut self, stock: &mut Stock) {
        let was_reassigned = std::mem::take(&mut stock.reassigned);
        let is_elected = self
            .member
            .as_mut()
            .is_some_and(|member| member.take_election());
        if !(std::mem::take(&mut self.topics.is_stale) | was_reassigned | is_elected) {
            return;
        }
        let led = self.member.iter().flat_map(|member| member.led_topics());
        let wanted: BTreeSet<_> = (stock.ids.keys().map(|partition| &partition.topic))
            .chain(self.topics.subscribed.iter().flatten())
            .chain(self.queries.topics())
            .chain(led)
            .cloned()
            .collect();
        self.cluster.retain_topics(|topic| wanted.contains(topic));
        self.topics
            .tracked
            .retain(|topic, _| wanted.contains(topic));
        for topic in wanted {
            self.topics.tracked.entry(topic.clone()).or_default();
            if is_elected || self.cluster.metadata.topic(&topic).is_none() {
                self.cluster.track(&topic);
            }
        }
        if is_elected {
            self.cluster.doubt_everything();
            self.topics.leader_asked = Some(self.cluster.questions_asked());
        }
        if was_reassigned {
            self.follow_leaders(stock);
        }
    }

    pub(super) fn on_metadata(&mut self, stock: &mut Stock, serial: u64) {
        // The commits that have been ordered are about the topics as they were before this.
        self.read_orders(stock);
        self.topics.answered = self.topics.answered.max(serial);
        self.match_pattern();
        for (name, topic) in &mut self.topics.tracked {
            let Some(known) = self.cluster.metadata.topic(name) else {
                continue;
            };
            let is_unborn = known.error == Some(ResponseError::LeaderNotAvailable);
            let before = std::mem::replace(&mut topic.id, known.id);
            if is_recreated(before, known.id) {
                topic.first_count = Some(0);
                self.commits.forget(name);
            } else if known.error == Some(ResponseError::UnknownTopicOrPartition) {
                topic.first_count = Some(0);
            } else if is_unborn || !known.leaders.is_empty() {
                topic.first_count.get_or_insert(known.leaders.len());
            }
            // No failing fetch may be there to ask again.
            if known.error.is_some() {
                self.cluster.doubt(name);
            }
        }
        self.follow_leaders(stock);
        self.report_missing(stock);
        let is_fresh = self
            .topics
            .leader_asked
            .take_if(|asked| *asked < serial)
            .is_some();
        if let Some(member) = &mut self.member {
            member.on_metadata(&self.cluster.metadata, is_fresh);
        }
    }

    fn match_pattern(&mut self) {
        let (Some(Subscription::Pattern(pattern)), Some(listing)) =
            (&self.topics.subscription, &self.cluster.metadata.listing)
        else {
            return;
        };
        let matches = listing.iter().filter(|(name, is_internal)| {
            !(*is_internal && self.shared.settings.exclude_internal) && pattern.is_match(name)
        });
        let matches: BTreeSet<_> = matches.map(|(name, _)| name.clone()).collect();
        if let Some(before) = &self.topics.subscribed {
            for name in matches.difference(before) {
                self.topics
                    .tracked
                    .entry(name.clone())
                    .or_default()
                    .first_count = Some(0);
            }
        }
        self.topics.subscribed = Some(matches);
        self.topics.reconsider();
        self.pass_subscription();
    }

    /// Copies into each lane what fetching needs of the metadata.
    pub(super) fn follow_leaders(&mut self, stock: &mut Stock) {
        for lane in stock.lanes.values_mut() {
            let leader = self.leader(&lane.source);
            if leader != lane.upstream.leader {
                (
                    lane.upstream.leader,
                    lane.upstream.replica,
                    lane.upstream.retry_at,
                ) = (leader, None, None);
            }
            if leader.is_none() {
                self.cluster.doubt(&lane.source.topic);
            }
            let id = self
                .cluster
                .metadata
                .topic(&lane.source.topic)
                .map(|topic| topic.id)
                .unwrap_or_default();
            let before = std::mem::replace(&mut lane.upstream.topic_id, id);
            lane.progress.lineage = self.lineage(&lane.source.topic, id);
            if is_recreated(before, id) {
                start_successor(lane);
            }
        }
    }

    pub(super) fn lineage(&self, topic: &str, id: Uuid) -> Option<Lineage> {
        Lineage::new(self.cluster.metadata.cluster_id.as_ref()?, topic, id)
    }

    /// A topic may be about to be created, so its absence is an error only once it has lasted.
    fn report_missing(&mut self, stock: &mut Stock) {
        let mut faults = BTreeMap::new();
        for topic in self.topics.subscribed.iter().flatten() {
            faults.extend(
                self.check_topic(topic)
                    .err()
                    .map(|error| (topic.clone(), error)),
            );
        }
        for source in stock
            .lanes
            .values()
            .filter(|lane| lane.upstream.leader.is_none() || lane.upstream.failures > 0)
            .map(|lane| &lane.source)
        {
            let checked = self.check_source(source);
            faults.extend(checked.err().map(|error| (source.topic.clone(), error)));
        }
        for (name, topic) in &mut self.topics.tracked {
            let Some(error) = faults.remove(name) else {
                topic.missing = None;
                continue;
            };
            self.cluster.doubt(name);
            let (since, is_reported) = topic.missing.get_or_insert_with(|| {
                tracing::warn!(%error, "waiting for a topic");
                (self.clock.now, false)
            });
            let may_pass = matches!(
                error.kind(),
                ErrorKind::UnknownTopic | ErrorKind::UnknownPartition
            );
            if !*is_reported
                && (!may_pass || *since + self.shared.settings.api_timeout <= self.clock.now)
            {
                *is_reported = true;
                stock.report(error);
            }
        }
    }

    /// As [`check_topic`](Self::check_topic), and fails if the topic has no such partition.
    pub(super) fn check_source(&self, source: &TopicPartition) -> Result<(), Error> {
        self.check_topic(&source.topic)?;
        match self.leaders(&source.topic).len() {
            count @ 1.. if source.partition as usize >= count => Err(Error::new(
                ErrorKind::UnknownPartition,
                format_args!("there is no {source}: the topic has {count} partitions"),
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn leaders(&self, topic: &str) -> &[Leader] {
        self.cluster
            .metadata
            .topic(topic)
            .map_or(&[], |topic| &topic.leaders)
    }

    /// The id and the epoch of a leader that can be reached.
    pub(super) fn leader(&self, source: &TopicPartition) -> Option<(i32, i32)> {
        let leader = self.leaders(&source.topic).get(source.partition as usize)?;
        Some((
            leader
                .node
                .filter(|node| self.cluster.metadata.route(*node).is_some())?,
            leader.epoch,
        ))
    }

    /// Whether the cluster last said that there is no such topic.
    pub(super) fn is_deleted(&self, topic: &str) -> bool {
        let known = self.cluster.metadata.topic(topic);
        known.is_some_and(|known| {
            known.error == Some(ResponseError::UnknownTopicOrPartition) && !known.leaders.is_empty()
        })
    }
}

pub(super) fn start_successor(lane: &mut Lane) {
    tracing::warn!(partition = %lane.source, "the topic was deleted and created again, so it is read from its beginning");
    lane.seek(Offset::Beginning, true);
    lane.progress.clear();
    (lane.end, lane.offered, lane.upstream.origin) = (None, None, None);
}

fn is_recreated(before: Uuid, id: Uuid) -> bool {
    id != before && !id.is_nil() && !before.is_nil()
}
