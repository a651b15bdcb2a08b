//! Groups' committed offsets: OffsetCommit and OffsetFetch.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::*;

use super::groups::Committer;
use super::{Brokers, Call};
use crate::testing::code::require;
use crate::testing::message::text;
use crate::testing::{ErrorCode, replies};

/// Kafka's default for `offset.metadata.max.bytes`.
const MAX_METADATA_LEN: usize = 4096;
/// The first version of OffsetCommit that names topics by id (KIP-848).
const BY_TOPIC_ID: i16 = 10;

/// A group, a topic and a partition.
pub(super) type Key = (String, String, i32);
pub(super) type Offsets = BTreeMap<Key, Committed>;

#[derive(Debug, Clone)]
pub(crate) struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: String,
}

impl Committed {
    pub(crate) const NONE: Self = Self {
        offset: -1,
        leader_epoch: -1,
        metadata: String::new(),
    };

    pub(crate) fn new(offset: i64, leader_epoch: i32, metadata: Option<&str>) -> Self {
        Self {
            offset,
            leader_epoch,
            metadata: metadata.unwrap_or_default().to_owned(),
        }
    }
}

impl Brokers {
    /// Stores an offset whoever the group's members are.
    pub(crate) fn store_offset(
        &mut self,
        group: &str,
        topic: &str,
        partition: i32,
        committed: Committed,
    ) {
        self.groups.create(group);
        let key = (group.to_owned(), topic.to_owned(), partition);
        self.coordinator.offsets.insert(key, committed);
    }

    pub(super) fn offset_commit(
        &mut self,
        request: &OffsetCommitRequest,
        call: Call,
    ) -> OffsetCommitResponse {
        let committer = Committer {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_ref(),
            generation: request.generation_id_or_member_epoch,
            transactional: false,
        };
        let by_id = call.version >= BY_TOPIC_ID;
        let places = request.topics.iter().flat_map(|topic| {
            let indexes = topic.partitions.iter().map(|one| one.partition_index);
            let name = self.topics.named(by_id, &topic.name, topic.topic_id);
            let topics = &self.topics;
            indexes.filter_map(move |index| topics.place(name.ok()?, index))
        });
        let admitted = (self.coordinator.check_broker(call)).and_then(|()| {
            self.groups
                .admit_commit(&request.group_id, committer, places, call)
        });
        replies::offset_commit(request, |topic, asked| {
            let name = &(self.topics.named(by_id, &topic.name, topic.topic_id)?).to_owned();
            self.topics
                .check(name, asked.partition_index)
                .and(admitted)?;
            let metadata = asked.committed_metadata.as_deref();
            let committed = Committed::new(
                asked.committed_offset,
                asked.committed_leader_epoch,
                metadata,
            );
            require(
                committed.metadata.len() <= MAX_METADATA_LEN,
                ErrorCode::OFFSET_METADATA_TOO_LARGE,
            )?;
            self.store_offset(&request.group_id, name, asked.partition_index, committed);
            Ok(())
        })
    }

    pub(super) fn offset_fetch(
        &self,
        request: &OffsetFetchRequest,
        call: Call,
    ) -> OffsetFetchResponse {
        let offsets = &self.coordinator.offsets;
        let pending: BTreeSet<_> = self.coordinator.pending_offsets().collect();
        replies::offset_fetch(request, call.version, |asked| {
            self.coordinator.check_broker(call)?;
            let group = asked.group_id.as_str();
            if let Some(member_id) = &asked.member_id {
                self.groups
                    .admit_offset_fetch(group, member_id, asked.member_epoch)?;
            }
            let places = replies::asked_offsets(asked).unwrap_or_else(|| {
                let all = offsets.keys().filter(|key| key.0 == group);
                all.map(|key| (TopicName(text(&key.1)), key.2)).collect()
            });
            let look_up = |name: &str, index| {
                require(
                    !self.topics.is_denied(name),
                    ErrorCode::TOPIC_AUTHORIZATION_FAILED,
                )?;
                let key = (group.to_owned(), name.to_owned(), index);
                let unstable = request.require_stable && pending.contains(&key);
                require(!unstable, ErrorCode::UNSTABLE_OFFSET_COMMIT)?;
                Ok(offsets.get(&key).cloned().unwrap_or(Committed::NONE))
            };
            let found = places.into_iter().map(|place| {
                let committed = look_up(&place.0, place.1);
                (place, committed)
            });
            Ok(found.collect())
        })
    }
}
