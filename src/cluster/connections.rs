//! All of a client's connections: opening them, backing off, and giving up on them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::protocol::{Request, StrBytes};

use super::connection::{Connection, Pending, Reply, State, Unanswered};
use super::throttle;
use crate::config::{Address, ClientSettings};
use crate::error::Error;
use crate::net::links::{Command, Event, LinkId};
use crate::net::{ConnectCause, ConnectError};
use crate::protocol::WireError;
use crate::protocol::frame::{Envelope, Frame};
use crate::protocol::versions::Versions;
use crate::stats::{ClusterTally, Tally};

/// One connection: a broker answers in order, so coordination gets its own.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Route {
    pub address: Address,
    pub channel: Channel,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Channel {
    Data,
    Coordinator,
    /// A broker may sit on a fetch until there are records.
    Fetch,
    SecondFetch,
}

pub(super) enum Report<T> {
    Opened(Route),
    Reply(T, Reply),
    /// `refused` means that the set-up failed in a way that trying again won't mend.
    Down {
        route: Route,
        error: Error,
        refused: bool,
    },
}

/// Each request carries a `T`, which comes back with exactly one [`Reply`].
pub(super) struct Connections<T> {
    settings: ClientSettings,
    client_id: StrBytes,
    max_in_flight: usize,
    routes: BTreeMap<Route, Connection<T>>,
    links: BTreeMap<LinkId, Route>,
    next_link: u64,
    pub(super) rng: fastrand::Rng,
    pub(super) commands: VecDeque<(LinkId, Command)>,
    pub(super) reports: VecDeque<Report<T>>,
    pub(super) tally: Arc<Tally<ClusterTally>>,
}

impl<T> Connections<T> {
    pub(super) fn new(settings: ClientSettings, max_in_flight: usize, rng: fastrand::Rng) -> Self {
        Self {
            client_id: settings.client_id.clone().into(),
            settings,
            max_in_flight,
            routes: BTreeMap::new(),
            links: BTreeMap::new(),
            next_link: 0,
            rng,
            commands: VecDeque::new(),
            reports: VecDeque::new(),
            tally: Arc::default(),
        }
    }

    pub(super) fn get(&self, route: &Route) -> Option<&Connection<T>> {
        self.routes.get(route)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Route, &Connection<T>)> {
        self.routes.iter()
    }

    /// The broker's versions, if `route` can take a request now. Opens it if it is down.
    pub(super) fn ready(&mut self, route: &Route, now: Instant) -> Option<&Versions> {
        if !self.routes.contains_key(route) {
            let tally = self.tally.lock().broker(&route.address);
            self.routes
                .insert(route.clone(), Connection::new(tally, now));
        }
        let connection = self.routes.get_mut(route)?;
        if connection.is_held(now) || connection.in_flight() >= self.max_in_flight {
            return None;
        }
        if connection.link().is_none() {
            let link = LinkId(self.next_link);
            self.next_link += 1;
            let timeout = self.settings.setup_timeout;
            let deadline = now + timeout.after(connection.failures + 1, &mut self.rng);
            connection.open(link, deadline, now);
            self.links.insert(link, route.clone());
            self.commands
                .push_back((link, Command::Open(route.address.clone())));
        }
        connection.versions()
    }

    /// Sends `request` on a `route` that is [ready](Self::ready), and heeds its answer's throttle.
    pub(super) fn ask<R: Request>(
        &mut self,
        route: &Route,
        version: i16,
        token: T,
        now: Instant,
        request: &R,
    ) {
        let encode = |envelope: Envelope<'_>| Frame::encode(envelope, request);
        self.send(
            route,
            (version, true, Some(throttle::read::<R>)),
            token,
            now,
            encode,
        );
    }

    /// Sends what `build` makes on a `route` that is [ready](Self::ready). Without
    /// `expects_reply`, an empty response is reported once the request is written.
    pub(super) fn send(
        &mut self,
        route: &Route,
        (version, expects_reply, read_throttle): (i16, bool, Option<throttle::Reader>),
        token: T,
        now: Instant,
        build: impl FnOnce(Envelope<'_>) -> Result<Frame, WireError>,
    ) {
        let connection = self.routes.get_mut(route).expect("the route is ready");
        let link = connection.link().expect("the route is ready");
        let correlation_id = connection.next_correlation_id();
        match build(Envelope {
            version,
            correlation_id,
            client_id: &self.client_id,
        }) {
            Ok(frame) => {
                let pending = Pending {
                    token,
                    correlation_id,
                    version,
                    expects_reply,
                    read_throttle,
                    sent: now,
                    wait: Duration::ZERO,
                    deadline: now + self.settings.request_timeout,
                };
                connection.push(pending, &frame);
                let command = Command::Send {
                    frame,
                    expects_reply,
                };
                self.commands.push_back((link, command));
            }
            Err(error) => {
                let unsent = Unanswered {
                    error: error.into(),
                    maybe_received: false,
                };
                self.reports.push_back(Report::Reply(token, Err(unsent)));
            }
        }
    }

    pub(super) fn handle(&mut self, link: LinkId, event: Event, now: Instant) {
        let Some(route) = self.links.get(&link) else {
            return;
        };
        let Some(connection) = self.routes.get_mut(route) else {
            return;
        };
        let (address, failures) = (&route.address, connection.failures);
        let outcome = match event {
            Event::Opened(versions) => {
                connection.opened(link, versions, now);
                return self.reports.push_back(Report::Opened(route.clone()));
            }
            Event::Written => Ok(connection.on_written(now)),
            Event::Received(frame) => connection.on_received(frame, now),
            Event::Closed(error) => Err(error),
        };
        match outcome {
            Ok(None) => {}
            Ok(Some(answer)) => {
                if failures > 0 {
                    tracing::info!(broker = %address, failures, "connection restored");
                }
                let timeout = self.settings.request_timeout;
                connection.throttle(address, answer.throttle_millis, timeout, now);
                self.reports
                    .push_back(Report::Reply(answer.token, Ok(answer.response)));
            }
            Err(error) => self.fail(&route.clone(), error, now),
        }
    }

    /// Gives the last request on `route` more time, because its broker is meant to wait.
    pub(super) fn allow(&mut self, route: &Route, wait: Duration) {
        if let Some(connection) = self.routes.get_mut(route) {
            connection.allow(wait);
        }
    }

    pub(super) fn throttle(&mut self, route: &Route, millis: i32, now: Instant) {
        if let Some(connection) = self.routes.get_mut(route) {
            connection.throttle(&route.address, millis, self.settings.request_timeout, now);
        }
    }

    /// Acts on deadlines that have passed.
    pub(super) fn expire(&mut self, now: Instant) {
        let mut due = Vec::new();
        for (route, connection) in &mut self.routes {
            connection.hold_until.take_if(|until| *until <= now);
            if connection
                .deadline(self.settings.connections_max_idle)
                .is_some_and(|deadline| deadline <= now)
            {
                due.push((
                    route.clone(),
                    connection.versions().is_some(),
                    connection.in_flight(),
                ));
            }
        }
        for (route, is_up, in_flight) in due {
            let detail = match (is_up, in_flight) {
                (true, 0) => {
                    self.close(&route);
                    continue;
                }
                (true, _) => "no answer within request.timeout.ms",
                (false, _) => "not set up within socket.connection.setup.timeout.ms",
            };
            self.fail(
                &route,
                ConnectError::new(ConnectCause::Timeout, detail),
                now,
            );
            self.close_idle(&route.address);
        }
    }

    /// An idle connection to a frozen broker looks well, and would take the next request and
    /// another whole timeout. A new one shows within its set-up whether the broker answers.
    fn close_idle(&mut self, address: &Address) {
        let idle = self.routes.iter().filter(|(route, connection)| {
            route.address == *address && connection.waiting_since().is_none()
        });
        for route in idle.map(|(route, _)| route.clone()).collect::<Vec<_>>() {
            self.close(&route);
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let idle = self.settings.connections_max_idle;
        self.routes
            .values()
            .flat_map(|connection| [connection.hold_until, connection.deadline(idle)])
            .flatten()
            .min()
    }

    /// Gives up and forgets the connections that `unwanted` picks. One that is waited for, even if
    /// only to open, is reported as down: its owner would open it again for ever.
    pub(super) fn abandon(
        &mut self,
        why: &str,
        now: Instant,
        unwanted: impl Fn(&Route, &Connection<T>) -> bool,
    ) {
        let routes = self
            .routes
            .iter()
            .filter(|(route, connection)| unwanted(route, connection));
        for (route, is_awaited) in routes
            .map(|(route, connection)| (route.clone(), connection.waiting_since().is_some()))
            .collect::<Vec<_>>()
        {
            if is_awaited {
                self.fail(&route, ConnectError::new(ConnectCause::Reset, why), now);
            }
            self.close(&route);
            self.routes.remove(&route);
        }
    }

    /// Drops a connection whose broker gave an answer that can't be used.
    pub(super) fn distrust(&mut self, route: &Route, error: &Error, now: Instant) {
        self.fail(route, ConnectError::new(ConnectCause::Protocol, error), now);
    }

    /// Whether any connection has been opened and has ended.
    pub(super) fn any_ended(&self) -> bool {
        self.next_link > self.links.len() as u64
    }

    fn fail(&mut self, route: &Route, error: ConnectError, now: Instant) {
        let Some(connection) = self.routes.get_mut(route) else {
            return;
        };
        let (was_up, cause) = (connection.versions().is_some(), error.cause());
        let refused = !was_up && !error.is_retriable();
        let error = Error::connection(&route.address, error);
        // A broker that stays down is logged once for each cause.
        if connection.error.as_ref().and_then(Error::connect_cause) != Some(cause) {
            let what = if was_up { "lost" } else { "failed" };
            tracing::warn!(broker = %route.address, cause = cause.name(), %error, "connection {what}");
        }
        *(self.tally.lock().connection_failures.entry(cause.name())).or_default() += 1;
        let lost = connection.fail(&error);
        self.reports
            .extend(lost.map(|(token, unanswered)| Report::Reply(token, Err(unanswered))));
        let backoff = self.settings.reconnect_backoff;
        connection.hold_until = Some(now + backoff.after(connection.failures, &mut self.rng));
        self.reports.push_back(Report::Down {
            route: route.clone(),
            error,
            refused,
        });
        self.close(route);
    }

    fn close(&mut self, route: &Route) {
        if let Some(connection) = self.routes.get_mut(route)
            && let Some(link) = connection.link()
        {
            connection.enter(State::Down);
            self.links.remove(&link);
            self.commands.push_back((link, Command::Close));
        }
    }
}
