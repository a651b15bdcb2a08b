//! What a test of consumers does to the embedded cluster.

use std::collections::BTreeMap;

use super::Cluster;
use crate::protocol::record::{Body, Headers};
use crate::testing::brokers::{Brokers, Committed, Draft};
use crate::testing::server::now;
use crate::{Record, TopicPartition};

/// Java's default for `batch.size`.
const BATCH_SIZE: usize = 16 << 10;

/// Putting records in.
impl Cluster {
    /// Appends records without a producer. Each goes to the partition that it names, or else to
    /// partition 0, whatever its key. Neighbours in one partition share batches of about 16 KiB.
    ///
    /// A topic is created on first use, as for a producer. Its limits are not checked. Panics
    /// if a record's serializer fails.
    pub fn append<'a>(&self, records: impl IntoIterator<Item = Record<'a>>) {
        let place = |record: &Record<'_>| {
            (
                record.topic().to_owned(),
                record.partition_choice().unwrap_or(0),
            )
        };
        let time = now();
        let mut records = records.into_iter().peekable();
        while let Some(first) = records.peek() {
            let here = place(first);
            let mut draft = Draft::new(first.timestamp_millis().unwrap_or(time));
            while draft.records.len() < BATCH_SIZE
                && let Some(mut record) = records.next_if(|record| place(record) == here)
            {
                record.serialize().expect("a record to append");
                let mut bytes = Vec::new();
                let headers = record.headers();
                let count = headers
                    .map(|(name, value)| Headers::push(&mut bytes, name.as_bytes(), value))
                    .count();
                let body = Body {
                    key: record.key_bytes(),
                    value: record.value_bytes(),
                    headers: Headers {
                        count: count as u32,
                        bytes: &bytes,
                    },
                };
                draft.push(record.timestamp_millis().unwrap_or(time), body);
            }
            let ((topic, partition), mut state) = (here, self.state());
            state.auto_create(&topic);
            let config = state.topics.topic(&topic).config;
            let partition = state.topics.partition(&topic, partition);
            partition.append(draft.header, draft.records.into(), &config, time);
        }
    }

    /// Moves the start of a partition up to the offset `before`, as retention would.
    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        self.state()
            .topics
            .partition(topic, partition)
            .log
            .delete_before(before);
    }

    /// Has the batch that holds `offset` fail its CRC check when fetched. A second call mends it.
    pub fn corrupt_batch(&self, topic: &str, partition: i32, offset: i64) {
        self.state()
            .topics
            .partition(topic, partition)
            .log
            .corrupt(offset);
    }
}

/// Groups. One that doesn't exist has no offsets and no members.
impl Cluster {
    /// A group's committed offset. One that is sent in a transaction counts once that commits.
    pub fn committed_offset(&self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        committed(&self.state(), group, topic, partition)
    }

    /// All of a group's committed offsets.
    pub fn committed_offsets(&self, group: &str) -> BTreeMap<TopicPartition, i64> {
        let state = self.state();
        let own = state
            .coordinator
            .offsets
            .iter()
            .filter(|(key, _)| key.0 == group);
        own.map(|(key, committed)| (TopicPartition::new(&*key.1, key.2), committed.offset))
            .collect()
    }

    /// Commits an offset for a group, whoever its members are.
    pub fn set_committed_offset(&self, group: &str, topic: &str, partition: i32, offset: i64) {
        let committed = Committed::new(offset, -1, None);
        self.brokers.update(|state| {
            state.topics.partition(topic, partition);
            state.store_offset(group, topic, partition, committed);
        });
    }

    /// Blocks until a group's committed offset is at least `offset`, which is above 0.
    #[track_caller]
    pub fn wait_for_committed_offset(&self, group: &str, topic: &str, partition: i32, offset: i64) {
        assert!(offset > 0, "an offset to wait for must be above 0");
        let what = format!("as the offset of group {group:?} in {topic}-{partition}");
        self.brokers.wait_for(offset as usize, &what, |state| {
            committed(state, group, topic, partition).map_or(0, |offset| offset.max(0) as usize)
        });
    }

    /// A group's members by their ids, each with the partitions that it holds. While a classic
    /// group rebalances, its members have none.
    pub fn members(&self, group: &str) -> BTreeMap<String, Vec<TopicPartition>> {
        self.state().assignments(group)
    }

    /// Drops a member from its group, as the end of its session would. Panics if it is not in it.
    pub fn expire_member(&self, group: &str, member_id: &str) {
        self.state().expire_member(group, member_id, now());
    }
}

fn committed(state: &Brokers, group: &str, topic: &str, partition: i32) -> Option<i64> {
    let key = (group.to_owned(), topic.to_owned(), partition);
    Some(state.coordinator.offsets.get(&key)?.offset)
}
