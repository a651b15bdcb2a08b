//! Runs the engine against scripted brokers, on a clock that jumps to the next deadline. It is for
//! kafjet's own tests and fuzz targets, and is not stable.

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::task::Waker;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponseTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use uuid::Uuid;

use super::{Engine, topic_name};
use crate::consumer::Offset;
use crate::consumer::shared::Shared;
use crate::net::driver::Machine;
use crate::net::links::{Command, Event, LinkId};
use crate::net::{ConnectCause, ConnectError};
use crate::protocol::batch::{BatchHeader, Identity};
use crate::protocol::varint;
use crate::protocol::versions::Versions;
use crate::{Compression, Consumer, ConsumerConfig, Error, TopicPartition};

pub const TOPIC_ID: Uuid = Uuid::from_u128(7);

/// Brokers 1 and 2, whose ports are their ids, with a topic "t". They answer Metadata,
/// FindCoordinator and the question for all of a group's offsets by themselves.
pub struct Sim {
    engine: Engine,
    pub consumer: Consumer,
    pub now: Instant,
    pub partitions: i32,
    /// Of every partition: the id and the epoch.
    pub leader: (i32, i32),
    pub topic_id: Uuid,
    pub topic_error: i16,
    /// More topics like "t", whose ids follow its own.
    pub others: Vec<&'static str>,
    pub coordinator: i32,
    /// The topics that the group has offsets for.
    pub history: Vec<&'static str>,
    /// Why new connections fail.
    pub refusal: Option<ConnectCause>,
    ports: BTreeMap<LinkId, u16>,
    unanswered: Vec<(LinkId, Bytes)>,
}

pub struct Asked<R> {
    pub request: R,
    pub broker: u16,
    pub(super) link: LinkId,
    header: RequestHeader,
}

pub fn config() -> ConsumerConfig {
    ConsumerConfig::new("broker:1")
}

pub fn partition(number: i32) -> TopicPartition {
    TopicPartition::new("t", number)
}

impl Sim {
    pub fn new(config: ConsumerConfig, partitions: i32) -> Self {
        let (settings, hooks) = config.resolve().unwrap();
        let (shared, now) = (Shared::new(settings, hooks), Instant::now());
        Self {
            engine: Engine::new(shared.clone(), fastrand::Rng::with_seed(1), now),
            consumer: Consumer::guest(shared),
            now,
            partitions,
            leader: (1, 0),
            topic_id: TOPIC_ID,
            topic_error: 0,
            others: Vec::new(),
            coordinator: 2,
            history: Vec::new(),
            refusal: None,
            ports: BTreeMap::new(),
            unanswered: Vec::new(),
        }
    }

    pub fn assigned(config: ConsumerConfig, partitions: i32, offset: Offset) -> Self {
        let sim = Self::new(config, partitions);
        sim.consumer
            .assign((0..partitions).map(|number| (partition(number), offset)))
            .unwrap();
        sim
    }

    /// Steps until the engine would sleep.
    pub fn run(&mut self) {
        for _ in 0..10_000 {
            self.engine.step(self.now, false);
            let mut is_busy = !self.engine.park(Waker::noop(), false);
            while let Some((link, command)) = self.engine.next_command() {
                self.obey(link, command);
                is_busy = true;
            }
            if self.engine.is_finished()
                || !is_busy
                    && self
                        .engine
                        .next_deadline()
                        .is_none_or(|time| self.now < time)
            {
                return;
            }
        }
        panic!("the engine spins");
    }

    /// Has metadata arrive, which the engine takes in only with its next step.
    #[cfg(test)]
    pub(super) fn announce(&mut self) {
        self.now += Duration::from_secs(1);
        self.engine.cluster.doubt_everything();
        self.engine.advance(self.now);
        while let Some((link, command)) = self.engine.next_command() {
            self.obey(link, command);
        }
    }

    fn obey(&mut self, link: LinkId, command: Command) {
        match command {
            Command::Open(_) if self.refusal.is_some() => self.reset(link),
            Command::Open(address) => {
                self.ports.insert(link, address.port);
                let apis = (0..100)
                    .map(|key| ApiVersion::default().with_api_key(key).with_max_version(99));
                let versions =
                    Versions::new(&ApiVersionsResponse::default().with_api_keys(apis.collect()));
                self.engine.handle(link, Event::Opened(versions), self.now);
            }
            Command::Send { frame, .. } => {
                let bytes: Bytes = frame
                    .slices()
                    .iter()
                    .flat_map(|slice| slice.iter().copied())
                    .skip(4)
                    .collect();
                self.unanswered.push((link, bytes));
                self.engine.handle(link, Event::Written, self.now);
            }
            Command::Close => self.unanswered.retain(|(other, _)| *other != link),
        }
        if let Some(asked) = self.take::<MetadataRequest>() {
            self.reply(asked, self.metadata(), |_| {});
        }
        if let Some(asked) = self.take::<FindCoordinatorRequest>() {
            self.reply(
                asked,
                FindCoordinatorResponse::default()
                    .with_host("broker".into())
                    .with_port(self.coordinator),
                |_| {},
            );
        }
        if let Some(asked) = self.take_if::<OffsetFetchRequest>(|request| request.topics.is_none())
        {
            let topics = self.history.iter().map(|name| {
                OffsetFetchResponseTopic::default()
                    .with_name(topic_name(name))
                    .with_partitions(vec![Default::default()])
            });
            let response = OffsetFetchResponse::default().with_topics(topics.collect());
            self.reply(asked, response, |_| {});
        }
    }

    fn metadata(&self) -> MetadataResponse {
        let brokers = [1, 2].map(|id| {
            MetadataResponseBroker::default()
                .with_node_id(id.into())
                .with_host("broker".into())
                .with_port(id)
        });
        let partitions = (0..self.partitions).map(|number| {
            MetadataResponsePartition::default()
                .with_partition_index(number)
                .with_leader_id(self.leader.0.into())
                .with_leader_epoch(self.leader.1)
        });
        let names = ["t"].iter().chain(&self.others);
        let topics = (self.topic_id.as_u128()..).zip(names).map(|(id, name)| {
            MetadataResponseTopic::default()
                .with_error_code(self.topic_error)
                .with_name(Some(topic_name(name)))
                .with_topic_id(Uuid::from_u128(id))
                .with_partitions(partitions.clone().collect())
        });
        MetadataResponse::default()
            .with_brokers(brokers.into())
            .with_topics(topics.collect())
    }

    pub fn take<R: Request>(&mut self) -> Option<Asked<R>> {
        self.take_if(|_| true)
    }

    fn take_if<R: Request>(&mut self, is_wanted: impl Fn(&R) -> bool) -> Option<Asked<R>> {
        let read = |(index, (link, bytes)): (usize, &(LinkId, Bytes))| {
            let (mut bytes, version) = (bytes.clone(), (&bytes[2..]).get_i16());
            let header = RequestHeader::decode(&mut bytes, R::header_version(version)).unwrap();
            let asked = Asked {
                request: R::decode(&mut bytes, version).unwrap(),
                broker: self.ports[link],
                link: *link,
                header,
            };
            is_wanted(&asked.request).then_some((index, asked))
        };
        let (index, asked) = (self.unanswered.iter().enumerate())
            .filter(|(_, (_, bytes))| (&bytes[..]).get_i16() == R::KEY)
            .find_map(read)?;
        self.unanswered.remove(index);
        Some(asked)
    }

    /// Lets `time` pass, in which only the brokers' own answers come.
    pub fn wait(&mut self, time: Duration) {
        self.within::<ApiVersionsRequest>(time);
    }

    /// Lets up to `time` pass, until there is an `R`.
    pub fn within<R: Request>(&mut self, time: Duration) -> Option<Asked<R>> {
        let limit = self.now + time;
        loop {
            self.run();
            if let Some(asked) = self.take() {
                return Some(asked);
            }
            if self.now == limit || self.engine.is_finished() {
                return None;
            }
            self.now = self
                .engine
                .next_deadline()
                .map_or(limit, |time| time.min(limit));
        }
    }

    #[track_caller]
    pub fn expect<R: Request>(&mut self) -> Asked<R> {
        self.within(Duration::from_secs(20))
            .expect("the request is sent")
    }

    fn reply<R: Request>(
        &mut self,
        asked: Asked<R>,
        response: R::Response,
        edit: impl FnOnce(&mut Vec<u8>),
    ) {
        let (version, mut frame) = (asked.header.request_api_version, Vec::new());
        let header = ResponseHeader::default().with_correlation_id(asked.header.correlation_id);
        header
            .encode(&mut frame, R::Response::header_version(version))
            .unwrap();
        response.encode(&mut frame, version).unwrap();
        edit(&mut frame);
        self.engine
            .handle(asked.link, Event::Received(frame.into()), self.now);
    }

    pub fn answer<R: Request>(&mut self, asked: Asked<R>, response: R::Response) {
        self.answer_edited(asked, response, |_| {});
    }

    /// The answer, without its length, goes through `edit`.
    pub fn answer_edited<R: Request>(
        &mut self,
        asked: Asked<R>,
        response: R::Response,
        edit: impl FnOnce(&mut Vec<u8>),
    ) {
        self.reply(asked, response, edit);
        self.run();
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.engine.next_deadline()
    }

    #[cfg(test)]
    pub(super) fn pool(&self) -> crate::net::Pool {
        self.engine.shared.decoder.pool.clone()
    }

    pub fn is_finished(&self) -> bool {
        self.engine.is_finished()
    }

    /// Answers the next `R`, and returns it.
    #[track_caller]
    pub fn serve<R: Request + Clone>(&mut self, response: R::Response) -> R {
        let asked = self.expect::<R>();
        let request = asked.request.clone();
        self.answer(asked, response);
        request
    }

    pub fn hang_up<R>(&mut self, asked: Asked<R>) {
        self.reset(asked.link);
        self.run();
    }

    fn reset(&mut self, link: LinkId) {
        let error = ConnectError::new(self.refusal.unwrap_or(ConnectCause::Reset), "closed");
        self.engine.handle(link, Event::Closed(error), self.now);
    }

    /// The offsets that one poll returns at once.
    pub fn poll(&mut self) -> Result<Vec<i64>, Error> {
        let records = self.consumer.poll_blocking(Duration::ZERO);
        self.run();
        Ok(records?.iter().map(|record| record.offset()).collect())
    }
}

/// What a batch holds.
#[derive(Clone, Copy)]
pub enum Kind {
    Plain,
    /// Records in a transaction of this producer.
    Transactional(i64),
    /// The end of that transaction, and whether it commits.
    Marker(i64, bool),
}

/// A batch from `first` to `last`, with a record at each of `offsets`.
pub fn batch_of(
    kind: Kind,
    (first, last): (i64, i64),
    offsets: &[i64],
    compression: Compression,
) -> Vec<u8> {
    let (id, commits) = match kind {
        Kind::Plain => (None, None),
        Kind::Transactional(id) => (Some(id), None),
        Kind::Marker(id, commits) => (Some(id), Some(commits)),
    };
    let header = BatchHeader {
        compression,
        transactional: id.is_some(),
        control: commits.is_some(),
        producer: id.map_or(Identity::NONE, |id| Identity { id, epoch: 0 }),
        ..header(first, last)
    };
    let key = [0, 0, 0, u8::from(commits == Some(true))];
    encode(header, offsets.iter().copied(), &key)
}

/// The header of a batch from `first` to `last`.
pub(super) fn header(first: i64, last: i64) -> BatchHeader {
    BatchHeader {
        base_offset: first,
        leader_epoch: 0,
        compression: Compression::None,
        log_append_time: false,
        transactional: false,
        control: false,
        last_offset_delta: (last - first) as i32,
        base_timestamp: 0,
        max_timestamp: 0,
        producer: Identity::NONE,
        base_sequence: -1,
        count: 0,
    }
}

/// A batch with a record at each of `offsets`, all with this `key` and a null value.
pub(super) fn encode(
    mut header: BatchHeader,
    offsets: impl IntoIterator<Item = i64>,
    key: &[u8],
) -> Vec<u8> {
    let (mut plain, mut packed) = (Vec::new(), Vec::new());
    for offset in offsets {
        let mut record = vec![0, 0];
        varint::push(&mut record, varint::zigzag(offset - header.base_offset));
        varint::push(&mut record, varint::zigzag(key.len() as i64));
        record.extend([key, &[1, 0]].concat());
        varint::push(&mut plain, varint::zigzag(record.len() as i64));
        plain.extend(record);
        header.count += 1;
    }
    let mut codec = header.compression.codec(None).unwrap();
    codec
        .compress(&[IoSlice::new(&plain)], plain.len(), &mut packed)
        .unwrap();
    [&header.encode([&packed[..]].into_iter())[..], &packed].concat()
}
