//! A fetch session: the broker remembers the partitions, and a request names only changes (KIP-227).

use std::sync::Arc;

use foldhash::HashMap;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::FetchableTopicResponse;
use uuid::Uuid;

use super::topic_name;
use crate::TopicPartition;
use crate::consumer::lane::Stamp;
use crate::consumer::marks::Point;
use crate::protocol::group::by_topic;

/// From this version on, topics go by id.
pub(super) const FIRST_WITH_IDS: i16 = 13;

#[derive(Default)]
pub(super) struct Session {
    id: i32,
    /// With 0, the next request is a full one, which replaces the session.
    epoch: i32,
    /// All that the last request was for, whether it named them or not.
    pub partitions: HashMap<TopicPartition, Wanted>,
    /// The topics by id, if the last request went by ids.
    names: Option<HashMap<Uuid, Arc<str>>>,
}

#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub stamp: Stamp,
    pub topic_id: Uuid,
    pub from: Point,
    /// The length of the batch there, if it is known.
    pub first_len: Option<usize>,
    pub leader_epoch: i32,
    /// Where the broker last said that it ends. It says so again only when that changes.
    pub end: Option<i64>,
}

impl Session {
    /// A request for `wanted`. A broker fills its response in their order.
    pub(super) fn request(
        &mut self,
        version: i16,
        wanted: Vec<(TopicPartition, Wanted)>,
        partition_bytes: impl Fn(&Wanted) -> i32,
    ) -> FetchRequest {
        let by_id = version >= FIRST_WITH_IDS;
        let is_recreated = |(source, wanted): &(TopicPartition, Wanted)| {
            self.partitions
                .get(source)
                .is_some_and(|known| known.topic_id != wanted.topic_id)
        };
        if by_id != self.names.is_some() || wanted.iter().any(is_recreated) {
            self.epoch = 0;
        }
        let mut before = std::mem::take(&mut self.partitions);
        self.partitions.reserve(wanted.len());
        if self.epoch == 0 {
            before.clear();
            self.names = by_id.then(HashMap::default);
        }

        let mut topics: Vec<FetchTopic> = Vec::new();
        for (source, mut wanted) in wanted {
            let known = before.remove(&source);
            wanted.end = known.and_then(|known| known.end);
            if known.is_none_or(|known| {
                (known.from.offset, known.leader_epoch) != (wanted.from.offset, wanted.leader_epoch)
            }) {
                if topics
                    .last()
                    .is_none_or(|topic| topic.topic.as_str() != &*source.topic)
                {
                    topics.push(
                        FetchTopic::default()
                            .with_topic(topic_name(&source.topic))
                            .with_topic_id(wanted.topic_id),
                    );
                    self.names.iter_mut().for_each(|names| {
                        drop(names.insert(wanted.topic_id, source.topic.clone()))
                    });
                }
                let partition = FetchPartition::default()
                    .with_partition(source.partition)
                    .with_current_leader_epoch(wanted.leader_epoch)
                    .with_fetch_offset(wanted.from.offset)
                    .with_partition_max_bytes(partition_bytes(&wanted));
                topics
                    .last_mut()
                    .expect("there is a topic")
                    .partitions
                    .push(partition);
            }
            self.partitions.insert(source, wanted);
        }
        let forgotten = by_topic(
            before
                .iter()
                .map(|(source, known)| ((&*source.topic, known.topic_id), source.partition)),
        );
        let forgotten = forgotten.map(|((topic, id), partitions)| {
            ForgottenTopic::default()
                .with_topic(topic_name(topic))
                .with_topic_id(id)
                .with_partitions(partitions)
        });
        FetchRequest::default()
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_topics(topics)
            .with_forgotten_topics_data(forgotten.collect())
    }

    /// The broker has answered under session `id`, which is 0 if it keeps none.
    pub(super) fn advance(&mut self, id: i32) {
        (self.id, self.epoch) = (
            id,
            if id == 0 {
                0
            } else {
                self.epoch.checked_add(1).unwrap_or(1)
            },
        );
    }

    /// Whether the answer to the last request would bring a new id.
    pub(super) fn is_opening(&self) -> bool {
        self.epoch == 0
    }

    /// The request that ends it, if the broker keeps one.
    pub(super) fn last_request(&self) -> Option<FetchRequest> {
        let request = FetchRequest::default().with_session_epoch(-1);
        (self.id != 0).then(|| request.with_session_id(self.id))
    }

    /// What the broker remembers is in doubt.
    pub(super) fn restart(&mut self) {
        self.epoch = 0;
    }

    pub(super) fn name(&self, topic: &FetchableTopicResponse) -> Option<Arc<str>> {
        match &self.names {
            Some(names) => names.get(&topic.topic_id).cloned(),
            None => Some(topic.topic.as_str().into()),
        }
    }
}
