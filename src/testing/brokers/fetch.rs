//! The requests that read a partition: Fetch, ListOffsets and OffsetForLeaderEpoch.

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{AbortedTransaction, PartitionData};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::offset_for_leader_epoch_response::EpochEndOffset;
use kafka_protocol::messages::*;

use super::topic::Partition;
use super::{Batch, Brokers, Call, Millis, Release, Wait};
use crate::testing::code::require;
use crate::testing::{ErrorCode, replies};

/// The first version of Fetch that names topics by id (KIP-516).
const BY_TOPIC_ID: i16 = 13;
/// The first version of ListOffsets that returns a leader epoch (KIP-320). Kafka 2.1 leaves it unset.
const WITH_EPOCHS: i16 = 4;
/// Kafka's default for a broker's `fetch.max.bytes`.
const MAX_FETCH_LEN: i32 = 55 << 20;
const READ_COMMITTED: i8 = 1;

const LATEST: Millis = -1;
const EARLIEST: Millis = -2;
const MAX_TIMESTAMP: Millis = -3;
const EARLIEST_LOCAL: Millis = -4;

/// What a fetch takes from one partition.
struct Portion<'a> {
    partition: &'a Partition,
    batches: usize,
    len: usize,
    end_offset: i64,
}

impl Brokers {
    /// Declines to open a fetch session, as a broker does whose cache of them is full.
    pub(super) fn fetch(
        &self,
        request: &FetchRequest,
        wait: Option<&Wait>,
        call: Call,
    ) -> Result<FetchResponse, Wait> {
        if request.session_epoch > 0 {
            let error = ErrorCode::FETCH_SESSION_ID_NOT_FOUND;
            return Ok(FetchResponse::default().with_error_code(error.0));
        }
        let (mut portions, mut taken) = (Vec::new(), 0);
        for topic in &request.topics {
            for asked in &topic.partitions {
                let portion = self.portion(request, topic, asked, taken, call);
                taken += portion.as_ref().map_or(0, |portion| portion.len);
                portions.push(portion);
            }
        }
        let until = wait.map_or(call.now + Millis::from(request.max_wait_ms), |wait| {
            wait.until
        });
        let is_short = (taken as i64) < request.min_bytes.into() && !portions.is_empty();
        if is_short && call.now < until && portions.iter().all(Result::is_ok) {
            return Err(Wait::until(until));
        }
        let mut portions = portions.into_iter();
        Ok(replies::fetch(request, |_, asked| {
            let portion = portions.next().expect("one for each partition")?;
            Ok(portion.read(asked.fetch_offset, request.isolation_level))
        }))
    }

    pub(super) fn list_offsets(
        &self,
        request: &ListOffsetsRequest,
        call: Call,
    ) -> ListOffsetsResponse {
        replies::list_offsets(request, |name, asked| {
            let partition = self.led(
                name,
                asked.partition_index,
                asked.current_leader_epoch,
                call,
            )?;
            let end = partition.readable_end(request.isolation_level);
            let (offset, timestamp, epoch) =
                partition.find(asked.timestamp, end).unwrap_or((-1, -1, -1));
            Ok(ListOffsetsPartitionResponse::default()
                .with_offset(offset)
                .with_timestamp(timestamp)
                .with_leader_epoch(
                    if call.version >= WITH_EPOCHS && call.release > Release::V2_1 {
                        epoch
                    } else {
                        -1
                    },
                ))
        })
    }

    pub(super) fn epoch_ends(
        &self,
        request: &OffsetForLeaderEpochRequest,
        call: Call,
    ) -> OffsetForLeaderEpochResponse {
        replies::epoch_ends(request, |name, asked| {
            let partition = self.led(name, asked.partition, asked.current_leader_epoch, call)?;
            if !(0..=partition.leader_epoch).contains(&asked.leader_epoch) {
                return Ok(EpochEndOffset::default());
            }
            let log = &partition.log;
            let later = log
                .from(0)
                .find(|batch| batch.header.leader_epoch > asked.leader_epoch);
            Ok(EpochEndOffset::default()
                .with_leader_epoch(asked.leader_epoch)
                .with_end_offset(later.map_or(log.end_offset, |batch| batch.base_offset)))
        })
    }

    /// A partition that this broker leads, in the `epoch` that the client believes in, if in any.
    fn led(&self, name: &str, index: i32, epoch: i32, call: Call) -> Result<&Partition, ErrorCode> {
        self.topics.check(name, index)?;
        let partition = &self.topics.by_name[name].partitions[index as usize];
        if epoch >= 0 {
            require(
                epoch >= partition.leader_epoch,
                ErrorCode::FENCED_LEADER_EPOCH,
            )?;
            require(
                epoch == partition.leader_epoch,
                ErrorCode::UNKNOWN_LEADER_EPOCH,
            )?;
        }
        require(
            partition.leader == Some(call.broker),
            ErrorCode::NOT_LEADER_OR_FOLLOWER,
        )?;
        Ok(partition)
    }

    /// The whole batches that fit after the bytes already `taken`. A response's first batch
    /// always does (KIP-74).
    fn portion(
        &self,
        request: &FetchRequest,
        topic: &FetchTopic,
        asked: &FetchPartition,
        taken: usize,
        call: Call,
    ) -> Result<Portion<'_>, ErrorCode> {
        let by_id = call.version >= BY_TOPIC_ID;
        let name = self.topics.named(by_id, &topic.topic, topic.topic_id)?;
        let partition = self.led(name, asked.partition, asked.current_leader_epoch, call)?;
        let (log, offset) = (&partition.log, asked.fetch_offset);
        require(
            (log.start_offset..=log.end_offset).contains(&offset),
            ErrorCode::OFFSET_OUT_OF_RANGE,
        )?;
        let room = (request.max_bytes.clamp(0, MAX_FETCH_LEN) as usize).saturating_sub(taken);
        let room = room.min(asked.partition_max_bytes.max(0) as usize);
        let end = partition.readable_end(request.isolation_level);
        let mut portion = Portion {
            partition,
            batches: 0,
            len: 0,
            end_offset: offset,
        };
        for batch in log.from(offset).take_while(|batch| batch.base_offset < end) {
            if portion.len + batch.size() > room && taken + portion.len > 0 {
                break;
            }
            portion.batches += 1;
            portion.len += batch.size();
            portion.end_offset = batch.end_offset();
        }
        Ok(portion)
    }
}

impl Portion<'_> {
    fn read(&self, offset: i64, isolation: i8) -> PartitionData {
        let log = &self.partition.log;
        let mut records = Vec::with_capacity(self.len);
        log.from(offset)
            .take(self.batches)
            .for_each(|batch| batch.write(&mut records));
        let aborted = log.aborted(offset, self.end_offset).map(|one| {
            AbortedTransaction::default()
                .with_producer_id(one.producer_id.into())
                .with_first_offset(one.first_offset)
        });
        PartitionData::default()
            .with_high_watermark(log.end_offset)
            .with_last_stable_offset(self.partition.stable_offset())
            .with_log_start_offset(log.start_offset)
            .with_aborted_transactions((isolation == READ_COMMITTED).then(|| aborted.collect()))
            .with_records(Some(records.into()))
    }
}

impl Partition {
    fn readable_end(&self, isolation: i8) -> i64 {
        match isolation {
            READ_COMMITTED => self.stable_offset(),
            _ => self.log.end_offset,
        }
    }

    /// The offset, timestamp and leader epoch that ListOffsets gives for `wanted`.
    fn find(&self, wanted: Millis, end: i64) -> Option<(i64, Millis, i32)> {
        let start = self.log.start_offset;
        let mut batches = self.log.from(start);
        let newest = |batch: &Batch| batch.header.max_timestamp;
        let time = match wanted {
            LATEST => return Some((end, -1, self.leader_epoch)),
            EARLIEST | EARLIEST_LOCAL => {
                let first = batches.next().map(|batch| batch.header.leader_epoch);
                return Some((start, -1, first.unwrap_or(self.leader_epoch)));
            }
            MAX_TIMESTAMP => batches.clone().map(newest).max()?,
            ..0 => return None,
            time => time,
        };
        batches
            .filter(|batch| newest(batch) >= time)
            .find_map(|batch| {
                let mut records = batch.records().into_iter();
                let found = records
                    .find(|one| one.timestamp >= time && (start..end).contains(&one.offset))?;
                Some((found.offset, found.timestamp, batch.header.leader_epoch))
            })
    }
}
