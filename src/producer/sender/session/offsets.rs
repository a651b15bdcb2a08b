//! A consumer's offsets on their way into a transaction.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Instant;

use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{GroupId, TxnOffsetCommitRequest};

use crate::answer::Answer;
use crate::cluster::Coordinator;
use crate::cluster::offsets::topic_name;
use crate::protocol::group::by_topic;
use crate::{GroupMetadata, PartitionOffset};

pub(super) struct Offsets {
    pub offsets: Vec<PartitionOffset>,
    pub group: GroupMetadata,
    /// The transaction's coordinator knows of the group, or need not be told.
    pub added: bool,
    pub deadline: Instant,
    pub answer: Answer<()>,
}

impl Offsets {
    pub(super) fn group_id(&self) -> GroupId {
        GroupId(self.group.group_id.clone().into())
    }

    pub(super) fn coordinator(&self) -> Coordinator {
        Coordinator::of_group(self.group_id().0)
    }

    /// How many partitions the offsets are for.
    pub(super) fn distinct(&self) -> usize {
        self.offsets
            .iter()
            .map(|offset| (&offset.topic, offset.partition))
            .collect::<BTreeSet<_>>()
            .len()
    }

    /// Version 3 names the member, and 5 adds the group to the transaction by itself.
    pub(super) fn versions(&self, implicit: bool) -> RangeInclusive<i16> {
        let is_member = self.group.generation >= 0
            || !self.group.member_id.is_empty()
            || self.group.instance_id.is_some();
        match (implicit, is_member) {
            (true, _) => 5..=5,
            (false, true) => 3..=4,
            (false, false) => 2..=4,
        }
    }

    /// The request, but for who sends it.
    pub(super) fn request(&self) -> TxnOffsetCommitRequest {
        let partitions = self.offsets.iter().map(|offset| {
            let partition = TxnOffsetCommitRequestPartition::default()
                .with_partition_index(offset.partition)
                .with_committed_offset(offset.offset)
                .with_committed_leader_epoch(offset.leader_epoch.unwrap_or(-1))
                .with_committed_metadata(Some(offset.metadata.clone().into()));
            (&*offset.topic, partition)
        });
        let topic = |(name, partitions): (&str, _)| {
            TxnOffsetCommitRequestTopic::default()
                .with_name(topic_name(name))
                .with_partitions(partitions)
        };
        TxnOffsetCommitRequest::default()
            .with_group_id(self.group_id())
            .with_generation_id_or_member_epoch(self.group.generation)
            .with_member_id(self.group.member_id.clone().into())
            .with_group_instance_id(self.group.instance_id.clone().map(Into::into))
            .with_topics(by_topic(partitions).map(topic).collect())
    }
}
