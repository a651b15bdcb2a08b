//! A connection that fetches, with its session. A broker has one, and a second under load.
//!
//! The next fetch needs the offsets at which the last one ended, so a connection alone leaves its
//! broker idle for a round trip after each answer. Two, each with half the lanes, fill each other's gaps.

use std::time::{Duration, Instant};

use super::Engine;
use super::session::Session;
use crate::cluster::{Channel, Metadata, Route};
use crate::consumer::meter::Charge;

/// Answers of this size are worth a second connection.
const LARGE: usize = 512 << 10;
/// How long a broker goes without one, after it has failed that connection or applied a quota.
const RESPITE: Duration = Duration::from_secs(30);
/// From this round trip on, fetches are larger while the readers keep running out.
const FAR: Duration = Duration::from_millis(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FetcherId {
    pub node: i32,
    pub is_second: bool,
}

#[derive(Default)]
pub(super) struct Fetcher {
    pub session: Session,
    /// The memory of the fetch in flight.
    pub reserved: Option<Charge>,
    pub retry_at: Option<Instant>,
    pub failures: u32,
    /// The broker has been told to close the session.
    pub is_closing: bool,
    /// The number of its last fetch, and when that was sent.
    pub turn: u64,
    pub sent_at: Option<Instant>,
    /// The last answer came from afar, and found the readers with nothing left.
    pub is_far: bool,
    /// The length of the last answer.
    pub last_len: usize,
    /// It is a broker's first, and leaves every other lane to the second.
    is_halved: bool,
    /// It is a broker's first, and gets no second before this.
    alone_until: Option<Instant>,
}

impl FetcherId {
    pub(super) fn route(self, metadata: &Metadata) -> Option<Route> {
        Some(Route {
            address: metadata.route(self.node)?.address.clone(),
            channel: match self.is_second {
                true => Channel::SecondFetch,
                false => Channel::Fetch,
            },
        })
    }
}

impl Fetcher {
    /// Whether the last answer, which came `now`, was large and took longer than copying it does.
    pub(super) fn was_slow(&self, now: Instant) -> bool {
        let copying = Duration::from_nanos(self.last_len as u64 * 2 / 5);
        self.last_len >= 1 << 20 && self.sent_at.is_some_and(|sent| sent + copying + FAR < now)
    }
}

impl Engine {
    /// Says whether the lanes of `node` are shared by two fetchers.
    ///
    /// Failures aside, that changes only between the first one's fetches, so no lane is handed
    /// to a fetch that the broker sits on without it. A lane may be in both for a moment: the later
    /// answer is dropped.
    pub(super) fn halves(&mut self, node: i32) -> bool {
        let [first, second] = [false, true].map(|is_second| FetcherId { node, is_second });
        let is_large = |id| self.fetchers.get(id).is_some_and(|it| it.last_len >= LARGE);
        let is_loaded = is_large(&first) || is_large(&second);
        let Some(fetcher) = self.fetchers.get_mut(&first) else {
            return false;
        };
        if fetcher.reserved.is_none() {
            fetcher.is_halved = is_loaded
                && fetcher
                    .alone_until
                    .is_none_or(|until| until <= self.clock.now)
                && (second.route(&self.cluster.metadata))
                    .is_some_and(|route| self.cluster.ready(&route, self.clock.now).is_some());
        }
        fetcher.is_halved
    }

    /// Leaves all lanes of `node` to its first fetcher for a while.
    pub(super) fn stop_halving(&mut self, node: i32) {
        let is_second = false;
        if let Some(first) = self.fetchers.get_mut(&FetcherId { node, is_second }) {
            (first.is_halved, first.alone_until) = (false, Some(self.clock.now + RESPITE));
        }
    }

    /// A broker may refuse one more connection. If it is down, the others will show that.
    pub(super) fn on_second_down(&mut self, route: &Route) {
        let is_there = |id: &&FetcherId| {
            id.route(&self.cluster.metadata)
                .is_some_and(|it| it.address == route.address)
        };
        if let Some(id) = self.fetchers.keys().find(is_there) {
            self.stop_halving(id.node);
        }
    }
}
