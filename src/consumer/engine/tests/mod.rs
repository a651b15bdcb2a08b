//! Tests of the engine, on the [scripted brokers](super::sim).

mod fetchers;
mod fetching;
mod groups;
mod membership;
mod starting;

use std::task::Waker;
use std::time::Duration;

use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::*;

use super::sim::*;
use super::topic_name;
use crate::consumer::Offset;
use crate::protocol::ResponseError;
use crate::protocol::batch::{BatchHeader, Identity};
use crate::{Compression, ConsumerConfig};

fn fetched(partitions: impl IntoIterator<Item = PartitionData>) -> FetchResponse {
    let topic = FetchableTopicResponse::default()
        .with_topic_id(TOPIC_ID)
        .with_partitions(partitions.into_iter().collect());
    FetchResponse::default()
        .with_session_id(5)
        .with_responses(vec![topic])
}

fn data(number: i32, batches: &[Vec<u8>]) -> PartitionData {
    PartitionData::default()
        .with_partition_index(number)
        .with_high_watermark(1000)
        .with_records(Some(batches.concat().into()))
}

fn refusal(code: ResponseError) -> FetchResponse {
    fetched([PartitionData::default().with_error_code(code.code())])
}

fn batch(first: i64, last: i64) -> Vec<u8> {
    encode(header(first, last), first..=last, b"key")
}

/// The partitions and offsets that `request` names.
fn named(request: &FetchRequest) -> Vec<(i32, i64)> {
    let partitions = request.topics.iter().flat_map(|topic| &topic.partitions);
    partitions
        .map(|partition| (partition.partition, partition.fetch_offset))
        .collect()
}
