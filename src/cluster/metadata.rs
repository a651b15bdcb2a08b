//! What is known of the cluster's brokers and of the topics in use.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{Channel, Route};
use crate::config::Address;
use crate::protocol::ResponseError;

/// News that is older than what we know is ignored this many times in a row, and then believed.
const MAX_DOUBTS: u8 = 8;
/// The same for a loss of partitions under one topic id, which Kafka rules out. Believing it would
/// fail records and move keys, so this lasts for minutes at the default backoff.
const MAX_DOUBTS_OF_SHRINKING: u8 = u8::MAX;
/// A response may leave out this many partitions. More would let a few bytes claim much memory.
const MAX_OMITTED: usize = 1024;

#[derive(Default)]
pub(crate) struct Metadata {
    pub cluster_id: Option<StrBytes>,
    pub(super) brokers: BTreeMap<i32, Route>,
    pub(super) topics: BTreeMap<Arc<str>, TopicMetadata>,
    /// Every topic of the cluster, and whether it is internal, if those were asked for.
    pub listing: Option<Vec<(Arc<str>, bool)>>,
}

#[derive(Default)]
pub(crate) struct TopicMetadata {
    /// Nil from brokers that have no topic ids.
    pub id: Uuid,
    /// Empty until the topic has been seen. An error never empties it: a restarting broker may
    /// briefly deny a topic that exists.
    pub leaders: Vec<Leader>,
    /// What the last response said, if it did not describe the topic.
    pub error: Option<ResponseError>,
    doubts: u8,
}

#[derive(Clone, Copy)]
pub(crate) struct Leader {
    pub node: Option<i32>,
    pub epoch: i32,
    doubts: u8,
}

impl Metadata {
    pub(crate) fn topic(&self, name: &str) -> Option<&TopicMetadata> {
        self.topics.get(name)
    }

    pub(crate) fn route(&self, node: i32) -> Option<&Route> {
        self.brokers.get(&node)
    }

    pub(crate) fn add_broker(&mut self, node: i32, host: &str, port: i32) {
        if let Ok(port) = u16::try_from(port) {
            self.brokers.insert(
                node,
                Route {
                    address: Address {
                        host: host.into(),
                        port,
                    },
                    channel: Channel::Data,
                },
            );
        }
    }

    /// Takes a leader that came with a refusal (KIP-951), and says whether it was news.
    pub(crate) fn hint(&mut self, topic: &str, partition: usize, node: i32, epoch: i32) -> bool {
        let leader = self
            .topics
            .get_mut(topic)
            .and_then(|topic| topic.leaders.get_mut(partition));
        let Some(leader) =
            leader.filter(|leader| epoch > leader.epoch && self.brokers.contains_key(&node))
        else {
            return false;
        };
        *leader = Leader {
            node: Some(node),
            epoch,
            doubts: 0,
        };
        true
    }
}

impl TopicMetadata {
    /// Takes in a response, and says whether the topic should be asked about again.
    pub(super) fn update(&mut self, response: &MetadataResponseTopic) -> bool {
        let empty = response
            .partitions
            .is_empty()
            .then_some(ResponseError::LeaderNotAvailable);
        self.error = ResponseError::try_from_code(response.error_code).or(empty);
        if self.error.is_some() {
            return false;
        }
        if !response.topic_id.is_nil() && !self.id.is_nil() && response.topic_id != self.id {
            self.leaders.clear();
        }
        self.id = response.topic_id;

        let limit = self
            .leaders
            .len()
            .max(response.partitions.len() + MAX_OMITTED);
        let partitions = response.partitions.iter().filter_map(|partition| {
            let index = usize::try_from(partition.partition_index)
                .ok()
                .filter(|index| *index < limit)?;
            Some((index, partition))
        });
        let count = partitions
            .clone()
            .map(|(index, _)| index + 1)
            .max()
            .unwrap_or(0);
        let patience = if self.id.is_nil() {
            MAX_DOUBTS
        } else {
            MAX_DOUBTS_OF_SHRINKING
        };
        if believe(count >= self.leaders.len(), &mut self.doubts, patience) {
            self.leaders.resize(
                count,
                Leader {
                    node: None,
                    epoch: -1,
                    doubts: 0,
                },
            );
        }
        let mut doubted = self.doubts > 0 || self.leaders.is_empty();
        for (index, partition) in partitions {
            let leader = &mut self.leaders[index];
            if believe(
                partition.leader_epoch >= leader.epoch || partition.leader_epoch < 0,
                &mut leader.doubts,
                MAX_DOUBTS,
            ) {
                leader.node = Some(partition.leader_id.0).filter(|node| *node >= 0);
                leader.epoch = partition.leader_epoch;
            }
            doubted |= leader.doubts > 0;
        }
        doubted
    }
}

fn believe(plausible: bool, doubts: &mut u8, patience: u8) -> bool {
    *doubts = if plausible || *doubts >= patience {
        0
    } else {
        *doubts + 1
    };
    *doubts == 0
}
