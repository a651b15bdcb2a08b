//! Produce requests.

use std::collections::BTreeSet;

use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{NodeEndpoint, PartitionProduceResponse};
use kafka_protocol::messages::{BrokerId, ProduceRequest, ProduceResponse};

use super::transaction::Member;
use super::validate::{self, Rejection};
use super::{Brokers, Call, Release};
use crate::protocol::produce::BY_TOPIC_ID;
use crate::testing::message::text;
use crate::testing::{ErrorCode, refusal};

/// The first version that says which records were refused (KIP-467).
const RECORD_ERRORS: i16 = 8;
/// The first version that names the new leader (KIP-951).
const LEADER_HINTS: i16 = 10;
/// The first version that knows `TRANSACTION_ABORTABLE`.
const ABORTABLE: i16 = 11;
/// The first version that adds its partitions to the transaction (KIP-890).
const ADDS_PARTITIONS: i16 = 12;

impl Brokers {
    pub(super) fn produce(&mut self, request: &ProduceRequest, call: Call) -> ProduceResponse {
        let mut hinted = BTreeSet::new();
        let response = refusal::produce(request, |topic, data| {
            let by_id = call.version >= BY_TOPIC_ID;
            let name = match self.topics.named(by_id, &topic.name, topic.topic_id) {
                Ok(name) => name.to_owned(),
                Err(error) => return refusal::failed_partition(error),
            };
            let rejection = match self.append(request, &name, data, call) {
                Ok(response) => return response,
                Err(rejection) => rejection,
            };
            let mut response = refusal::failed_partition(rejection.error);
            if call.version >= RECORD_ERRORS {
                response.record_errors = rejection.records;
            }
            if call.version >= LEADER_HINTS && rejection.error == ErrorCode::NOT_LEADER_OR_FOLLOWER
            {
                let partition = self.topics.partition(&name, data.index);
                let leader = partition.leader.filter(|id| self.nodes[id].up);
                response.current_leader.leader_id = BrokerId(leader.unwrap_or(-1));
                response.current_leader.leader_epoch = partition.leader_epoch;
                hinted.extend(leader);
            }
            response
        });
        let endpoints = hinted.into_iter().map(|id| {
            let address = self.nodes[&id].address;
            NodeEndpoint::default()
                .with_node_id(BrokerId(id))
                .with_host(text(&address.ip().to_string()))
                .with_port(address.port().into())
        });
        response.with_node_endpoints(endpoints.collect())
    }

    fn append(
        &mut self,
        request: &ProduceRequest,
        name: &str,
        data: &PartitionProduceData,
        call: Call,
    ) -> Result<PartitionProduceResponse, Rejection> {
        self.topics.check(name, data.index)?;
        let bytes = data.records.clone().unwrap_or_default();
        let (header, payload) = validate::framing(&bytes, call)?;
        let transactional_id = request.transactional_id.as_ref();
        if header.transactional && transactional_id.is_none() {
            return Err(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED.into());
        }
        if !(-1..=1).contains(&request.acks) {
            return Err(ErrorCode::INVALID_REQUIRED_ACKS.into());
        }
        let config = self.topics.topic(name).config;
        let partition = self.topics.partition(name, data.index);
        if partition.leader != Some(call.broker) {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into());
        }
        if let Some(id) = transactional_id
            && header.transactional
            && call.release > Release::V2_1
            && !partition.producers.in_transaction(header.producer)
        {
            partition.producers.check_epoch(header.producer)?;
            let adds = call.version >= ADDS_PARTITIONS;
            partition.producers.note_opening(&header, adds);
            let member = Member::Partition(name.to_owned(), data.index);
            self.coordinator
                .admit(id, header.producer, member, adds, call.now)
                .map_err(|error| admission_error(error, call.version))?;
        }
        if let Some(failure) = partition.failure {
            return Err(failure.into());
        }
        validate::contents(&bytes, &header, &payload, &config, call)?;

        let mut offset = partition.log.end_offset;
        let mut append_time = config.log_append_time.then_some(call.now);
        if let Some(original) = partition.producers.duplicate(&header) {
            (offset, append_time) = (original.offset, original.append_time);
            // Kafka fills this field for a duplicate whatever the topic's timestamp type.
            append_time.get_or_insert(header.max_timestamp);
        } else {
            if header.producer.id >= 0 {
                partition.producers.check(&header, call.release)?;
                partition.producers.record(&header, offset, append_time);
            }
            partition.append(header, payload, &config, call.now);
        }
        Ok(PartitionProduceResponse::default()
            .with_base_offset(offset)
            .with_log_append_time_ms(append_time.unwrap_or(-1))
            .with_log_start_offset(partition.log.start_offset))
    }
}

/// The coordinator's refusal, in a code that a producer of this version knows.
fn admission_error(error: ErrorCode, version: i16) -> ErrorCode {
    match error {
        ErrorCode::CONCURRENT_TRANSACTIONS if version < ADDS_PARTITIONS => {
            ErrorCode::NOT_ENOUGH_REPLICAS
        }
        ErrorCode::TRANSACTION_ABORTABLE if version < ABORTABLE => ErrorCode::INVALID_TXN_STATE,
        other => other,
    }
}
