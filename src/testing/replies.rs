//! The shapes of responses to consumers and admin clients. Each takes a function that answers one
//! item of the request, so that the brokers' answers and their refusals are laid out alike.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::*;
use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::ErrorCode;
use super::brokers::Committed;
use super::code::code_of;
use super::message::text;
use crate::protocol::group::by_topic;

type Result<T> = std::result::Result<T, ErrorCode>;
/// What a group has committed, by topic and partition.
type Found = Vec<((TopicName, i32), Result<Committed>)>;

/// The first version of OffsetFetch that has an error code for the whole group.
const GROUP_ERRORS: i16 = 2;
/// The first version of OffsetFetch that asks for several groups (KIP-709).
const MANY_GROUPS: i16 = 8;

/// The item that `result` holds, or a blank one with its error code.
macro_rules! or_failed {
    ($result:expr, $blank:expr) => {
        $result.unwrap_or_else(|error| $blank.with_error_code(error.0))
    };
}

pub(super) fn fetch(
    request: &FetchRequest,
    mut answer: impl FnMut(&FetchTopic, &FetchPartition) -> Result<PartitionData>,
) -> FetchResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            or_failed!(
                answer(topic, asked),
                PartitionData::default().with_high_watermark(-1)
            )
            .with_partition_index(asked.partition)
        });
        FetchableTopicResponse::default()
            .with_topic(topic.topic.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    FetchResponse::default().with_responses(topics.collect())
}

pub(super) fn list_offsets(
    request: &ListOffsetsRequest,
    answer: impl Fn(&str, &ListOffsetsPartition) -> Result<ListOffsetsPartitionResponse>,
) -> ListOffsetsResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            or_failed!(
                answer(&topic.name, asked),
                ListOffsetsPartitionResponse::default()
            )
            .with_partition_index(asked.partition_index)
        });
        ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

pub(super) fn epoch_ends(
    request: &OffsetForLeaderEpochRequest,
    answer: impl Fn(&str, &OffsetForLeaderPartition) -> Result<EpochEndOffset>,
) -> OffsetForLeaderEpochResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            or_failed!(answer(&topic.topic, asked), EpochEndOffset::default())
                .with_partition(asked.partition)
        });
        OffsetForLeaderTopicResult::default()
            .with_topic(topic.topic.clone())
            .with_partitions(partitions.collect())
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

pub(super) fn offset_commit(
    request: &OffsetCommitRequest,
    mut answer: impl FnMut(&OffsetCommitRequestTopic, &OffsetCommitRequestPartition) -> Result<()>,
) -> OffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code_of(&answer(topic, asked)))
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

/// The partitions that an OffsetFetch names, or `None` for all.
pub(super) fn asked_offsets(group: &OffsetFetchRequestGroup) -> Option<Vec<(TopicName, i32)>> {
    let asked = group.topics.as_ref()?.iter().flat_map(|topic| {
        let indexes = topic.partition_indexes.iter();
        indexes.map(|&index| (topic.name.clone(), index))
    });
    Some(asked.collect())
}

pub(super) fn failed_offsets(group: &OffsetFetchRequestGroup, error: ErrorCode) -> Found {
    let asked = asked_offsets(group).into_iter().flatten();
    asked.map(|place| (place, Err(error))).collect()
}

pub(super) fn offset_fetch(
    request: &OffsetFetchRequest,
    version: i16,
    answer: impl Fn(&OffsetFetchRequestGroup) -> Result<Found>,
) -> OffsetFetchResponse {
    // The old and the new layout have the same fields, in different types.
    macro_rules! fill {
        ($outer:expr, $topic:ident, $partition:ident, $group:expr) => {{
            let found = match answer($group) {
                Err(error) if version < GROUP_ERRORS => Ok(failed_offsets($group, error)),
                found => found,
            };
            let outer = $outer.with_error_code(code_of(&found));
            let found = found.into_iter().flatten().map(|((name, index), result)| {
                let partition = $partition::default().with_error_code(code_of(&result));
                let committed = result.unwrap_or(Committed::NONE);
                let partition = partition
                    .with_partition_index(index)
                    .with_committed_offset(committed.offset)
                    .with_committed_leader_epoch(committed.leader_epoch)
                    .with_metadata(Some(text(&committed.metadata)));
                (name, partition)
            });
            let topics = by_topic(found)
                .map(|(name, found)| $topic::default().with_name(name).with_partitions(found));
            outer.with_topics(topics.collect())
        }};
    }
    let response = OffsetFetchResponse::default();
    if version >= MANY_GROUPS {
        let groups = request.groups.iter().map(|group| {
            let outer = OffsetFetchResponseGroup::default().with_group_id(group.group_id.clone());
            fill!(
                outer,
                OffsetFetchResponseTopics,
                OffsetFetchResponsePartitions,
                group
            )
        });
        return response.with_groups(groups.collect());
    }
    let topics = request.topics.clone().map(|topics| {
        let topics = topics.into_iter().map(|topic| {
            OffsetFetchRequestTopics::default()
                .with_name(topic.name)
                .with_partition_indexes(topic.partition_indexes)
        });
        topics.collect()
    });
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(request.group_id.clone())
        .with_topics(topics);
    fill!(
        response,
        OffsetFetchResponseTopic,
        OffsetFetchResponsePartition,
        &group
    )
}

pub(super) fn failed_join(member_id: &StrBytes, error: ErrorCode) -> JoinGroupResponse {
    JoinGroupResponse::default()
        .with_member_id(member_id.clone())
        .with_error_code(error.0)
}

pub(super) fn describe_groups(
    request: &DescribeGroupsRequest,
    answer: impl Fn(&str) -> Result<describe_groups_response::DescribedGroup>,
) -> DescribeGroupsResponse {
    let groups = request.groups.iter().map(|id| {
        or_failed!(
            answer(id),
            describe_groups_response::DescribedGroup::default()
        )
        .with_group_id(id.clone())
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

pub(super) fn describe_consumers(
    request: &ConsumerGroupDescribeRequest,
    answer: impl Fn(&str) -> Result<consumer_group_describe_response::DescribedGroup>,
) -> ConsumerGroupDescribeResponse {
    let groups = request.group_ids.iter().map(|id| {
        or_failed!(
            answer(id),
            consumer_group_describe_response::DescribedGroup::default()
        )
        .with_group_id(id.clone())
    });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}

pub(super) fn create_topics(
    request: &CreateTopicsRequest,
    mut answer: impl FnMut(&CreatableTopic) -> Result<CreatableTopicResult>,
) -> CreateTopicsResponse {
    let topics = request.topics.iter().map(|topic| {
        or_failed!(answer(topic), CreatableTopicResult::default())
            .with_name(topic.name.clone())
            .with_error_message(None)
    });
    CreateTopicsResponse::default().with_topics(topics.collect())
}

pub(super) fn delete_topics(
    request: &DeleteTopicsRequest,
    mut answer: impl FnMut(&DeleteTopicState) -> Result<()>,
) -> DeleteTopicsResponse {
    let named = request.topic_names.iter().cloned();
    let named = named.map(|name| DeleteTopicState::default().with_name(Some(name)));
    let topics = named.chain(request.topics.iter().cloned()).map(|topic| {
        DeletableTopicResult::default()
            .with_error_code(code_of(&answer(&topic)))
            .with_topic_id(topic.topic_id)
            .with_name(topic.name)
    });
    DeleteTopicsResponse::default().with_responses(topics.collect())
}

pub(super) fn create_partitions(
    request: &CreatePartitionsRequest,
    mut answer: impl FnMut(&CreatePartitionsTopic) -> Result<()>,
) -> CreatePartitionsResponse {
    let topics = request.topics.iter().map(|topic| {
        CreatePartitionsTopicResult::default()
            .with_name(topic.name.clone())
            .with_error_code(code_of(&answer(topic)))
    });
    CreatePartitionsResponse::default().with_results(topics.collect())
}
