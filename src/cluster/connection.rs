//! One connection: its state, its requests in flight, and what it adds to its broker's statistics.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::protocol::Request;

use super::throttle;
use crate::config::Address;
use crate::deque::TakeFront;
use crate::error::Error;
use crate::net::links::LinkId;
use crate::net::{ConnectCause, ConnectError};
use crate::protocol::frame::{self, Frame};
use crate::protocol::versions::Versions;
use crate::stats::{BrokerTally, Tally};

/// A broker's throttle is honoured up to here, so that a wild one can't stop the client for good.
const MAX_THROTTLE: Duration = Duration::from_secs(300);
/// The bytes before a frame that hold its length.
const PREFIX: u64 = 4;

/// A broker's answer, not yet decoded.
pub(crate) struct Response {
    frame: Bytes,
    version: i16,
}

/// A request that got no answer.
#[derive(Clone)]
pub(crate) struct Unanswered {
    pub error: Error,
    /// The broker may have the whole request, and may act on it at any later time.
    pub maybe_received: bool,
}

pub(crate) type Reply = Result<Response, Unanswered>;

pub(super) struct Connection<T> {
    state: State,
    pub failures: u32,
    /// Why it last failed, until it answers again.
    pub error: Option<Error>,
    /// Nothing is opened or sent before this time, by backoff or by the broker's throttle.
    pub hold_until: Option<Instant>,
    last_used: Instant,
    correlation_id: i32,
    unwritten: VecDeque<Pending<T>>,
    awaiting: VecDeque<Pending<T>>,
    /// Some brokers answer `acks=0` requests.
    expects_strays: bool,
    tally: Arc<Tally<BrokerTally>>,
}

pub(super) enum State {
    Down,
    Opening { link: LinkId, deadline: Instant },
    Up { link: LinkId, versions: Versions },
}

pub(super) struct Pending<T> {
    pub token: T,
    pub correlation_id: i32,
    pub version: i16,
    pub expects_reply: bool,
    pub read_throttle: Option<throttle::Reader>,
    pub sent: Instant,
    /// How long the broker is meant to sit on it.
    pub wait: Duration,
    pub deadline: Instant,
}

/// A request's token with its response, and the throttle in that.
pub(super) struct Answer<T> {
    pub token: T,
    pub response: Response,
    pub throttle_millis: i32,
}

impl Response {
    pub(crate) fn len(&self) -> usize {
        self.frame.len()
    }

    pub(crate) fn decode<R: Request>(self) -> Result<R::Response, Unanswered> {
        frame::decode_response::<R>(self.frame, self.version).map_err(|error| Unanswered {
            error: error.into(),
            maybe_received: true,
        })
    }
}

impl<T> Connection<T> {
    pub(super) fn new(tally: Arc<Tally<BrokerTally>>, now: Instant) -> Self {
        Self {
            state: State::Down,
            failures: 0,
            error: None,
            hold_until: None,
            last_used: now,
            correlation_id: 0,
            unwritten: VecDeque::new(),
            awaiting: VecDeque::new(),
            expects_strays: false,
            tally,
        }
    }

    pub(super) fn link(&self) -> Option<LinkId> {
        match self.state {
            State::Down => None,
            State::Opening { link, .. } | State::Up { link, .. } => Some(link),
        }
    }

    pub(super) fn versions(&self) -> Option<&Versions> {
        match &self.state {
            State::Up { versions, .. } => Some(versions),
            _ => None,
        }
    }

    /// Whether it is open, and has not failed since its last answer.
    pub(super) fn works(&self) -> bool {
        self.versions().is_some() && self.error.is_none()
    }

    pub(super) fn in_flight(&self) -> usize {
        self.unwritten.len() + self.awaiting.len()
    }

    pub(super) fn is_held(&self, now: Instant) -> bool {
        self.hold_until.is_some_and(|until| now < until)
    }

    /// Since when it has waited for the broker, to open or to answer.
    pub(super) fn waiting_since(&self) -> Option<Instant> {
        match self.state {
            State::Opening { .. } => Some(self.last_used),
            _ => self.oldest().map(|pending| pending.sent + pending.wait),
        }
    }

    pub(super) fn deadline(&self, max_idle: Option<Duration>) -> Option<Instant> {
        match (&self.state, self.oldest()) {
            (State::Down, _) => None,
            (State::Opening { deadline, .. }, _) | (_, Some(Pending { deadline, .. })) => {
                Some(*deadline)
            }
            (_, None) => max_idle.map(|idle| self.last_used + idle),
        }
    }

    pub(super) fn open(&mut self, link: LinkId, deadline: Instant, now: Instant) {
        self.last_used = now;
        self.enter(State::Opening { link, deadline });
    }

    /// Its idle time starts now: a slow set-up would otherwise use all of it.
    pub(super) fn opened(&mut self, link: LinkId, versions: Versions, now: Instant) {
        self.last_used = now;
        self.enter(State::Up { link, versions });
    }

    pub(super) fn enter(&mut self, state: State) {
        let mut tally = self.tally.lock();
        for (state, change) in [(&state, 1), (&self.state, -1)] {
            let count = match state {
                State::Down => continue,
                State::Opening { .. } => &mut tally.opening,
                State::Up { .. } => &mut tally.open,
            };
            *count = count.saturating_add_signed(change);
        }
        self.state = state;
    }

    pub(super) fn next_correlation_id(&mut self) -> i32 {
        self.correlation_id = self.correlation_id.wrapping_add(1) & i32::MAX;
        self.correlation_id
    }

    pub(super) fn push(&mut self, pending: Pending<T>, frame: &Frame) {
        self.last_used = pending.sent;
        self.expects_strays |= !pending.expects_reply;
        self.unwritten.push_back(pending);
        let counts = &mut self.tally.lock().counts;
        counts.requests += 1;
        counts.in_flight += 1;
        counts.sent_bytes += PREFIX + u64::from(frame.body_len());
    }

    /// Gives the last request more time, because its broker is meant to wait.
    pub(super) fn allow(&mut self, wait: Duration) {
        if let Some(pending) = self.unwritten.back_mut() {
            pending.wait += wait;
            pending.deadline += wait;
        }
    }

    /// Holds it for as long as its broker asked (KIP-219). The broker reads nothing meanwhile, so
    /// that time does not count against requests in flight.
    pub(super) fn throttle(
        &mut self,
        address: &Address,
        millis: i32,
        timeout: Duration,
        now: Instant,
    ) {
        let Ok(millis @ 1..) = u64::try_from(millis) else {
            return;
        };
        tracing::debug!(broker = %address, millis, "throttled");
        let until = now + Duration::from_millis(millis).min(MAX_THROTTLE);
        let held = self
            .hold_until
            .replace(until)
            .map_or(now, |held| held.max(now));
        let added = until.saturating_duration_since(held).as_millis();
        self.tally.lock().counts.throttled_millis += added as u64;
        for pending in self.awaiting.iter_mut().chain(&mut self.unwritten) {
            pending.deadline = until + pending.wait + timeout;
        }
    }

    pub(super) fn on_written(&mut self, now: Instant) -> Option<Answer<T>> {
        let pending = self.unwritten.pop_front()?;
        if !pending.expects_reply {
            return Some(self.answer(pending, Bytes::new(), now));
        }
        self.awaiting.push_back(pending);
        None
    }

    pub(super) fn on_received(
        &mut self,
        frame: Bytes,
        now: Instant,
    ) -> Result<Option<Answer<T>>, ConnectError> {
        let id = frame::correlation_id(&frame);
        match self
            .awaiting
            .take_front_if(|pending| Some(pending.correlation_id) == id)
        {
            Some(pending) => Ok(Some(self.answer(pending, frame, now))),
            None if self.expects_strays => Ok(None),
            None => Err(ConnectError::new(
                ConnectCause::Protocol,
                "a response's correlation id matches no request",
            )),
        }
    }

    /// Notes the failure, and gives up the requests in flight.
    pub(super) fn fail(&mut self, error: &Error) -> impl Iterator<Item = (T, Unanswered)> {
        self.failures = self.failures.saturating_add(1);
        self.error = Some(error.clone());
        let (mut tally, lost) = (self.tally.lock(), self.in_flight() as u64);
        tally.error = Some(error.clone());
        tally.counts.in_flight -= lost;
        tally.counts.errors += lost;
        tally.counts.disconnects += 1;
        tally.counts.timeouts += u64::from(error.connect_cause() == Some(ConnectCause::Timeout));

        let written = self.awaiting.drain(..).map(|pending| (pending, true));
        let unwritten = self.unwritten.drain(..).map(|pending| (pending, false));
        written.chain(unwritten).map(|(pending, maybe_received)| {
            let error = error.clone();
            (
                pending.token,
                Unanswered {
                    error,
                    maybe_received,
                },
            )
        })
    }

    fn oldest(&self) -> Option<&Pending<T>> {
        self.awaiting.front().or(self.unwritten.front())
    }

    fn answer(&mut self, pending: Pending<T>, frame: Bytes, now: Instant) -> Answer<T> {
        (self.failures, self.error) = (0, None);
        let version = pending.version;
        let throttle_millis = pending
            .read_throttle
            .map_or(0, |read| read(&frame, version));
        let mut tally = self.tally.lock();
        tally.error = None;
        tally.counts.in_flight -= 1;
        if pending.expects_reply {
            tally.counts.received_bytes += PREFIX + frame.len() as u64;
            if pending.wait.is_zero() {
                tally.round_trip.record_micros(pending.sent, now);
            }
        }
        Answer {
            token: pending.token,
            response: Response { frame, version },
            throttle_millis,
        }
    }
}

/// So that a client that has ended shows nothing open and nothing in flight.
impl<T> Drop for Connection<T> {
    fn drop(&mut self) {
        self.enter(State::Down);
        self.tally.lock().counts.in_flight -= self.in_flight() as u64;
    }
}
