//! Decides each batch's fate from the answer to its Produce request, or from the lack of one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use uuid::Uuid;

use super::Sender;
use super::drain::Shipment;
use super::session::backoff_for;
use crate::Acks;
use crate::cluster::{Reply, Unanswered};
use crate::error::{Error, ErrorKind};
use crate::producer::accumulator::Stored;
use crate::protocol::ResponseError;

/// How often a lone record that a broker calls corrupt is sent. Old brokers say that of an
/// invalid record, too.
const CORRUPT_ATTEMPTS: u32 = 3;

/// What to do about a failed attempt, once it is the batch's own trouble.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Remedy {
    Retry,
    /// Retry, with fresh metadata.
    Reroute,
    Resequence,
    /// Make the batch smaller, and the topic's later ones too.
    Shrink,
    /// Fail the records that are to blame, and send the rest.
    Repair,
    Fail,
}

/// The remedy, and whether the broker may have appended the batch before it gave this answer.
fn diagnose(code: ResponseError) -> (Remedy, bool) {
    use ResponseError::*;
    match code {
        MessageTooLarge | RecordListTooLarge => (Remedy::Shrink, false),
        InvalidRecord | InvalidTimestamp | CorruptMessage => (Remedy::Repair, false),
        OutOfOrderSequenceNumber | UnknownProducerId | InvalidProducerEpoch => {
            (Remedy::Resequence, false)
        }
        UnknownTopicOrPartition
        | UnknownTopicId
        | InconsistentTopicId
        | LeaderNotAvailable
        | FencedLeaderEpoch
        | UnknownLeaderEpoch => (Remedy::Reroute, false),
        // A leader that steps down says this of batches that it has appended and is replicating.
        NotLeaderOrFollower | KafkaStorageError | ReplicaNotAvailable | NetworkException => {
            (Remedy::Reroute, true)
        }
        NotEnoughReplicas
        | ConcurrentTransactions
        | ThrottlingQuotaExceeded
        | CoordinatorLoadInProgress
        | CoordinatorNotAvailable
        | NotCoordinator => (Remedy::Retry, false),
        TopicAuthorizationFailed
        | ClusterAuthorizationFailed
        | TransactionalIdAuthorizationFailed
        | InvalidTopicException
        | InvalidRequiredAcks
        | UnsupportedVersion
        | UnsupportedForMessageFormat
        | UnsupportedCompressionType
        | PolicyViolation
        | InvalidTxnState
        | InvalidProducerIdMapping
        | ProducerFenced
        | TransactionAbortable => (Remedy::Fail, false),
        other if other.is_retriable() => (Remedy::Retry, true),
        _ => (Remedy::Fail, true),
    }
}

impl Sender {
    pub(super) fn on_produce_reply(&mut self, shipment: Shipment, reply: Reply) {
        let Shipment {
            route,
            by_id,
            items,
        } = shipment;
        let response = match reply {
            Ok(_) if self.shared.settings.acks == Acks::None => Ok(None),
            reply => reply
                .and_then(|response| response.decode::<ProduceRequest>())
                .map(Some),
        };
        let mut answers: HashMap<(Uuid, &str, i32), &PartitionProduceResponse> = HashMap::default();
        if let Ok(Some(response)) = &response {
            self.cluster
                .throttle(&route, response.throttle_time_ms, self.now);
            self.throttling.retain(|other| *other != route);
            if response.throttle_time_ms > 0 {
                self.throttling.push(route.clone());
            }
            for node in &response.node_endpoints {
                self.cluster
                    .metadata
                    .add_broker(node.node_id.0, &node.host, node.port);
            }
            answers.reserve(items.len());
            for topic in &response.responses {
                answers.extend(
                    topic.partition_responses.iter().map(|answer| {
                        ((topic.topic_id, topic.name.as_str(), answer.index), answer)
                    }),
                );
            }
        }

        for item in items {
            let partition = &mut self.partitions[item.slot];
            if let Some(place) = partition.queue.land(item.batch) {
                let topic = partition.topic.clone();
                let key = if by_id {
                    (item.uuid, "", partition.index)
                } else {
                    (Uuid::nil(), &*topic.name, partition.index)
                };
                match (&response, answers.get(&key)) {
                    (Ok(None), _) => self.on_written(item.slot, place, -1, -1),
                    (Ok(_), Some(answer)) => self.on_answer(item.slot, place, answer),
                    (Ok(_), None) => {
                        let error = Error::new(
                            ErrorKind::Protocol,
                            format_args!(
                                "{} left {}-{} out of its answer",
                                route.address, topic.name, key.2
                            ),
                        );
                        self.on_unanswered(
                            item.slot,
                            place,
                            &Unanswered {
                                error,
                                maybe_received: true,
                            },
                        );
                    }
                    (Err(unanswered), _) => self.on_unanswered(item.slot, place, unanswered),
                }
            }
            // An answer about the topic before it was recreated says nothing about this one.
            if self.partitions[item.slot].uuid != item.uuid {
                self.partitions[item.slot].queue.distrust();
            }
            self.schedule(item.slot);
        }
    }

    fn on_written(&mut self, slot: usize, place: usize, offset: i64, append_time: i64) {
        let partition = &mut self.partitions[slot];
        let batch = partition.queue.acknowledge(place, self.now);
        if place == 0 {
            partition.error = None;
        }
        let known = |value: i64| (value >= 0).then_some(value);
        self.settler
            .written(*batch, partition.index, known(offset), known(append_time));
    }

    fn on_unanswered(&mut self, slot: usize, place: usize, unanswered: &Unanswered) {
        if unanswered.maybe_received {
            self.session.on_doubt();
        }
        if self.partitions[slot]
            .queue
            .stumble(place, unanswered.maybe_received)
        {
            self.retry(slot, place, &unanswered.error, unanswered.maybe_received);
        }
    }

    fn on_answer(&mut self, slot: usize, place: usize, answer: &PartitionProduceResponse) {
        let code = match ResponseError::try_from_code(answer.error_code) {
            None => {
                return self.on_written(slot, place, answer.base_offset, answer.log_append_time_ms);
            }
            Some(ResponseError::DuplicateSequenceNumber) if self.shared.settings.idempotent => {
                return self.on_written(slot, place, -1, -1);
            }
            Some(code) => code,
        };
        let (remedy, maybe_written) = diagnose(code);
        self.cluster.count_refusal(self.partitions[slot].sent_to);
        let partition = &mut self.partitions[slot];
        let (topic, index) = (partition.topic.clone(), partition.index);
        let what = format!("{}-{index}", topic.name);
        let mut error = Error::broker(code, &what, answer.error_message.as_deref());
        let decides = partition.queue.stumble(place, maybe_written);
        let batch = partition.queue.get(place).expect("it has just landed");
        let (count, len, attempts) = (batch.records.count, batch.records.plain_len, batch.attempts);
        let is_in_doubt = batch.maybe_written;
        let is_stamped = batch.stamp.is_some();
        let may_split = partition.queue.may_split(place);
        match remedy {
            Remedy::Shrink | Remedy::Repair if is_in_doubt => {
                partition.refusal = Some(error.clone())
            }
            // A first part's sequence is refused only because the whole was.
            Remedy::Resequence if decides && partition.queue.is_probing() => {
                error = partition.refusal.take().unwrap_or(error)
            }
            _ => {}
        }

        match remedy {
            _ if !decides => {}
            Remedy::Retry | Remedy::Reroute => self.retry(slot, place, &error, true),
            Remedy::Resequence
                if is_stamped
                    && self.session.may_resequence(code)
                    && partition.queue.resequence(place) =>
            {
                self.retry(slot, place, &error, false);
            }
            Remedy::Resequence if self.session.must_restart(code) && partition.queue.restart() => {
                self.retry(slot, place, &error, false);
            }
            // It needs other sequences in any case, and with them it is no longer in doubt.
            Remedy::Shrink | Remedy::Repair
                if is_in_doubt
                    && partition.queue.is_behind_gap(place)
                    && partition.queue.resequence(place) =>
            {
                self.retry(slot, place, &error, false);
            }
            Remedy::Shrink if may_split && count > 1 => {
                topic.batch_limit.fetch_min(len / 2, Relaxed);
                self.split(
                    slot,
                    place,
                    topic.batch_limit.load(Relaxed),
                    &BTreeMap::new(),
                );
            }
            Remedy::Repair if may_split => {
                let blamed = answer.record_errors.iter().filter_map(|blame| {
                    let index = u32::try_from(blame.batch_index)
                        .ok()
                        .filter(|index| *index < count)?;
                    Some((
                        index,
                        Error::broker(code, &what, blame.batch_index_error_message.as_deref()),
                    ))
                });
                let blamed: BTreeMap<u32, Error> = blamed.collect();
                match (blamed.is_empty(), count) {
                    _ if is_in_doubt && blamed.len() == count as usize => {
                        self.fail_batch(slot, place, &error)
                    }
                    (false, _) => self.split(slot, place, usize::MAX, &blamed),
                    // Brokers before 2.4 don't say which record it was, so halving finds it.
                    (true, 2..) => self.split(slot, place, len / 2, &blamed),
                    _ if code == ResponseError::CorruptMessage
                        && attempts + 1 < CORRUPT_ATTEMPTS =>
                    {
                        self.retry(slot, place, &error, true)
                    }
                    _ => self.fail_batch(slot, place, &error),
                }
            }
            _ => self.fail_batch(slot, place, &error),
        }

        if remedy == Remedy::Reroute {
            let leader = &answer.current_leader;
            if self.cluster.metadata.hint(
                &topic.name,
                index as usize,
                leader.leader_id.0,
                leader.leader_epoch,
            ) {
                self.update_leader(slot);
                self.update_health();
            }
            self.cluster.doubt(&topic.name);
        }
    }

    /// Backs off, or gives up. An attempt that is not `counted` was not this batch's own fault.
    fn retry(&mut self, slot: usize, place: usize, error: &Error, counted: bool) {
        let settings = &self.shared.settings;
        let partition = &mut self.partitions[slot];
        let Some(batch) = partition.queue.get(place) else {
            return;
        };
        batch.attempts = batch.attempts.saturating_add(u32::from(counted));
        if batch.attempts > settings.retries {
            return self.fail_batch(slot, place, error);
        }
        tracing::debug!(topic = &*partition.topic.name, partition = partition.index, broker = partition.sent_to, %error, "retrying");
        let backoff = backoff_for(error, settings.client.retry_backoff);
        let time = self.now + backoff.after(batch.attempts, &mut self.rng);
        (partition.retry_at, partition.error) = (Some(time), Some(error.clone()));
        self.backoffs.push(Reverse((time, slot)));
    }

    /// Replaces a batch by batches of at most `limit` bytes, without the
    /// `blamed` records, which fail. That spends no retries.
    pub(super) fn split(
        &mut self,
        slot: usize,
        place: usize,
        limit: usize,
        blamed: &BTreeMap<u32, Error>,
    ) {
        let partition = &mut self.partitions[slot];
        partition.queue.replace(place, |batch| {
            let blame =
                |record: &Stored<'_>| blamed.contains_key(&record.index).then_some(record.index);
            let mut kept = Vec::new();
            for (blame, part) in self.settler.rebuild(*batch, limit, blame) {
                match blame {
                    Some(index) => {
                        self.session.on_failure(&blamed[&index], false);
                        self.settler
                            .failed(*part, Some(partition.index), &blamed[&index]);
                    }
                    None => kept.push(part),
                }
            }
            kept
        });
    }
}
