//! Topics, their settings, and who leads their partitions.

use std::collections::BTreeMap;

use bytes::Bytes;
use uuid::Uuid;

use super::Millis;
use super::log::Log;
use super::producers::Producers;
use crate::protocol::batch::{BatchHeader, Identity};
use crate::testing::ErrorCode;

/// A topic's settings. Those that are not set have Kafka's defaults.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct TopicConfig {
    pub(crate) partitions: usize,
    pub(super) max_message_bytes: usize,
    pub(super) segment_bytes: usize,
    pub(super) retention_bytes: usize,
    pub(super) compacted: bool,
    pub(super) log_append_time: bool,
}

impl TopicConfig {
    /// A topic with this many partitions.
    pub fn new(partitions: usize) -> Self {
        assert!(partitions > 0, "a topic needs a partition");
        Self {
            partitions,
            max_message_bytes: 1_048_588,
            segment_bytes: 1 << 30,
            retention_bytes: usize::MAX,
            compacted: false,
            log_append_time: false,
        }
    }

    /// `max.message.bytes`: a larger batch gets `MESSAGE_TOO_LARGE`.
    pub fn max_message_bytes(mut self, bytes: usize) -> Self {
        self.max_message_bytes = bytes;
        self
    }

    /// `segment.bytes`: a larger batch gets `RECORD_LIST_TOO_LARGE`.
    pub fn segment_bytes(mut self, bytes: usize) -> Self {
        self.segment_bytes = bytes;
        self
    }

    /// `retention.bytes`: each partition drops its oldest batches to stay within this size.
    pub fn retention_bytes(mut self, bytes: usize) -> Self {
        self.retention_bytes = bytes;
        self
    }

    /// `cleanup.policy=compact`: a record without a key is refused. No record is ever removed.
    pub fn compacted(mut self) -> Self {
        self.compacted = true;
        self
    }

    /// `message.timestamp.type=LogAppendTime`: the broker's clock replaces records' timestamps.
    pub fn log_append_time(mut self) -> Self {
        self.log_append_time = true;
        self
    }
}

#[derive(Default)]
pub(crate) struct Topics {
    pub by_name: BTreeMap<String, Topic>,
    created: u64,
}

pub(crate) struct Topic {
    pub id: Uuid,
    pub config: TopicConfig,
    pub partitions: Vec<Partition>,
    /// Metadata shows no more partitions than this, and no topic at 0.
    pub visible: usize,
    /// The client's access is denied.
    pub denied: bool,
}

#[derive(Default)]
pub(crate) struct Partition {
    pub leader: Option<i32>,
    pub leader_epoch: i32,
    pub log: Log,
    pub producers: Producers,
    /// What the leader answers in place of appending.
    pub failure: Option<ErrorCode>,
}

impl Topics {
    pub(super) fn create(&mut self, name: &str, config: TopicConfig, live: &[i32]) {
        assert!(is_legal(name), "{name:?} is not a legal topic name");
        assert!(!self.by_name.contains_key(name), "topic {name:?} exists");
        self.created += 1;
        let mut topic = Topic {
            id: Uuid::from_u64_pair(u64::from_be_bytes(*b"embedded"), self.created),
            config,
            partitions: Vec::new(),
            visible: usize::MAX,
            denied: false,
        };
        topic.grow(config.partitions, live);
        self.by_name.insert(name.to_owned(), topic);
    }

    pub(crate) fn delete(&mut self, name: &str) -> Topic {
        self.by_name.remove(name).unwrap_or_else(|| missing(name))
    }

    pub(crate) fn topic(&mut self, name: &str) -> &mut Topic {
        self.by_name.get_mut(name).unwrap_or_else(|| missing(name))
    }

    pub(crate) fn partition(&mut self, name: &str, index: i32) -> &mut Partition {
        let partition = self.topic(name).partition(index);
        partition.unwrap_or_else(|| panic!("topic {name:?} has no partition {index}"))
    }

    pub(crate) fn partitions(&mut self) -> impl Iterator<Item = &mut Partition> {
        let topics = self.by_name.values_mut();
        topics.flat_map(|topic| &mut topic.partitions)
    }

    pub(super) fn name_of(&self, id: Uuid) -> Result<&str, ErrorCode> {
        let found = self.by_name.iter().find(|(_, topic)| topic.id == id);
        found
            .map(|(name, _)| &**name)
            .ok_or(ErrorCode::UNKNOWN_TOPIC_ID)
    }

    /// The topic that a request means, whose version has either a `name` or an `id`.
    pub(super) fn named<'a>(
        &'a self,
        by_id: bool,
        name: &'a str,
        id: Uuid,
    ) -> Result<&'a str, ErrorCode> {
        if by_id { self.name_of(id) } else { Ok(name) }
    }

    pub(super) fn is_denied(&self, name: &str) -> bool {
        self.by_name.get(name).is_some_and(|topic| topic.denied)
    }

    /// A partition by its topic's id.
    pub(super) fn place(&self, name: &str, index: i32) -> Option<(Uuid, i32)> {
        Some((self.by_name.get(name)?.id, index))
    }

    /// Whether a client may name this partition.
    pub(super) fn check(&self, name: &str, index: i32) -> Result<(), ErrorCode> {
        match self.by_name.get(name) {
            Some(topic) if topic.denied => Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
            Some(topic) if (0..topic.partitions.len() as i32).contains(&index) => Ok(()),
            _ => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        }
    }
}

impl Topic {
    /// Adds partitions up to `count`, led by the `live` brokers in turn.
    pub(super) fn grow(&mut self, count: usize, live: &[i32]) {
        assert!(count >= self.partitions.len(), "a topic can't shrink");
        self.config.partitions = count;
        for index in self.partitions.len()..count {
            let turn = index.checked_rem(live.len());
            self.partitions.push(Partition {
                leader: Some(turn.map_or(1, |turn| live[turn])),
                ..Partition::default()
            });
        }
    }

    pub(super) fn partition(&mut self, index: i32) -> Option<&mut Partition> {
        self.partitions.get_mut(usize::try_from(index).ok()?)
    }
}

impl Partition {
    pub(crate) fn elect(&mut self, leader: Option<i32>) {
        self.leader = leader;
        self.leader_epoch += 1;
    }

    /// Appends a batch that has passed every check.
    pub(crate) fn append(
        &mut self,
        mut header: BatchHeader,
        payload: Bytes,
        config: &TopicConfig,
        now: Millis,
    ) {
        header.leader_epoch = self.leader_epoch;
        header.log_append_time = config.log_append_time;
        if config.log_append_time {
            header.max_timestamp = now;
        }
        self.log.append(header, payload);
        self.log.retain(config.retention_bytes);
    }

    /// Writes the marker that ends the transaction of `producer`.
    pub(super) fn end_transaction(&mut self, producer: Identity, commit: bool, now: Millis) {
        if let Some(first_offset) = self.producers.end_transaction(producer) {
            self.log.settle(producer.id, first_offset, commit);
        }
        self.log.mark(producer, commit, self.leader_epoch, now);
    }

    /// Where the oldest open transaction begins, or else the end.
    pub(super) fn stable_offset(&self) -> i64 {
        let open = self.producers.oldest_transaction();
        open.map_or(self.log.end_offset, |open| open.max(self.log.start_offset))
    }
}

pub(super) fn is_legal(name: &str) -> bool {
    crate::topic::check_name(name).is_ok()
}

fn missing(name: &str) -> ! {
    panic!("there is no topic {name:?}")
}
