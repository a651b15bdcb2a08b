//! The real Sender and the embedded brokers, with no sockets, threads or clock between them.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::ApiVersionsRequest;

use super::{Producer, ProducerConfig};
use crate::net::ConnectError;
use crate::net::links::{Command, Event, LinkId};
use crate::producer::sender::Sender;
use crate::producer::shared::Shared;
use crate::protocol::frame::{Envelope, Frame, decode_response};
use crate::protocol::versions::Versions;
use crate::testing::brokers::{Answer, Brokers};
use crate::testing::message::Request;
use crate::testing::{ErrorCode, Release, TopicConfig};
use crate::{ConfigError, ConnectCause};

const BROKERS: u16 = 3;
/// A Sender that asks for this many steps in a row without an event or a wait is spinning.
const MAX_IDLE_STEPS: usize = 1000;

/// A producer whose every reply passes through the caller's hands.
pub struct Offline {
    // Dropped first, so that the producer does not wait for it.
    sender: Option<Sender>,
    /// Its futures get on only in [`Self::step`].
    pub producer: Producer,
    brokers: Brokers,
    links: BTreeMap<LinkId, Link>,
    start: Instant,
    now: Instant,
}

struct Link {
    broker: i32,
    is_open: bool,
    requests: VecDeque<Request>,
}

impl Offline {
    /// Any address leads to one of three brokers of `release`.
    ///
    /// # Errors
    /// If `config` is invalid.
    pub fn new(config: ProducerConfig, release: Release) -> Result<Self, ConfigError> {
        fastrand::seed(0);
        let (shared, inbox) = Shared::new(config.settings()?, config.hooks);
        let address = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let mut brokers = Brokers::new((0..BROKERS).map(address));
        let nodes = brokers.nodes.values_mut();
        nodes.for_each(|node| node.release = release);
        brokers.auto_create = Some(TopicConfig::new(3));
        let now = Instant::now();
        Ok(Self {
            sender: Some(Sender::new(
                shared.clone(),
                inbox,
                fastrand::Rng::new(),
                now,
            )),
            producer: Producer::with(shared),
            brokers,
            links: BTreeMap::new(),
            start: now,
            now,
        })
    }

    /// Lets the Sender do all that it can just now.
    ///
    /// # Panics
    /// If it never comes to rest.
    pub fn step(&mut self) {
        for _ in 0..MAX_IDLE_STEPS {
            let Some(sender) = &mut self.sender else {
                return;
            };
            sender.step(self.now, false);
            while let Some((id, command)) = sender.next_command() {
                match command {
                    Command::Open(address) => {
                        let link = Link {
                            broker: i32::from(address.port % BROKERS) + 1,
                            is_open: false,
                            requests: [versions_request(self.brokers.node(1).release)].into(),
                        };
                        self.links.insert(id, link);
                    }
                    Command::Send { frame, .. } => {
                        if let Some(link) = self.links.get_mut(&id) {
                            link.requests.push_back(parse(&frame));
                        }
                    }
                    Command::Close => drop(self.links.remove(&id)),
                }
            }
            if sender.is_finished() {
                self.sender = None;
            } else if sender.next_deadline().is_none_or(|time| self.now < time) {
                return;
            }
        }
        panic!("the Sender spins");
    }

    /// Lets `time` pass, in which no broker answers.
    pub fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.step();
            let deadline = self.sender.as_ref().and_then(Sender::next_deadline);
            self.now = deadline.map_or(end, |deadline| deadline.min(end));
        }
        self.step();
    }

    /// Has the `nth` connection that waits serve a request, or `refuse` it. The reply, without
    /// its length, goes through `edit`. Returns false if none waits.
    pub fn serve(
        &mut self,
        nth: usize,
        refuse: Option<ErrorCode>,
        edit: impl FnOnce(&mut Vec<u8>),
    ) -> bool {
        let links = self.links.iter_mut();
        let mut waiting: Vec<_> = links
            .filter(|(_, link)| !link.requests.is_empty())
            .collect();
        let (Some(sender), Some(nth)) = (&mut self.sender, nth.checked_rem(waiting.len())) else {
            return false;
        };
        let (&id, link) = waiting.swap_remove(nth);
        let request = link.requests.pop_front().expect("it waits");
        let errors = self.brokers.queued_errors.entry(request.api).or_default();
        errors.extend(refuse);
        let millis = (self.now - self.start).as_millis() as i64;
        if link.is_open {
            sender.handle(id, Event::Written, self.now);
        }
        match self.brokers.handle(link.broker, &request, millis) {
            Answer::Reply { frame, .. } => {
                let mut frame = frame[4..].to_vec();
                edit(&mut frame);
                let event = if std::mem::replace(&mut link.is_open, true) {
                    Event::Received(frame.into())
                } else {
                    match decode_response::<ApiVersionsRequest>(frame.into(), request.version) {
                        Ok(response) => Event::Opened(Versions::new(&response)),
                        Err(error) => Event::Closed(error.into()),
                    }
                };
                self.report(id, event);
            }
            Answer::Nothing | Answer::Later(_) => self.step(),
            Answer::Disconnect => self.report(id, reset()),
        }
        true
    }

    /// Cuts the `nth` connection.
    pub fn disconnect(&mut self, nth: usize) {
        if let Some(&id) = self.links.keys().cycle().nth(nth) {
            self.report(id, reset());
        }
    }

    fn report(&mut self, id: LinkId, event: Event) {
        if matches!(event, Event::Closed(_)) {
            self.links.remove(&id);
        }
        if let Some(sender) = &mut self.sender {
            sender.handle(id, event, self.now);
        }
        self.step();
    }
}

fn reset() -> Event {
    Event::Closed(ConnectError::new(ConnectCause::Reset, "the broker hung up"))
}

/// What opens a connection.
fn versions_request(release: Release) -> Request {
    let envelope = Envelope {
        version: if release == Release::V2_1 { 2 } else { 3 },
        correlation_id: 0,
        client_id: &"kafjet".into(),
    };
    parse(&Frame::encode(envelope, &ApiVersionsRequest::default()).expect("it is valid"))
}

fn parse(frame: &Frame) -> Request {
    let mut bytes = Vec::new();
    let slices = frame.slices();
    slices
        .iter()
        .for_each(|slice| bytes.extend_from_slice(slice));
    Request::parse(&Bytes::from(bytes).slice(4..)).expect("a request has a header")
}
