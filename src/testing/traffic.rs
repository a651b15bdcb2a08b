//! Counts of connections and requests, and the waits on them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use super::Api;
use super::message::Request;
use crate::poison::IgnorePoison;

const PATIENCE: Duration = Duration::from_secs(60);

/// A value whose changes a thread can wait for.
#[derive(Debug, Default)]
pub(super) struct Watched<T> {
    value: Mutex<T>,
    changed: Condvar,
}

impl<T> Watched<T> {
    pub(super) fn new(value: T) -> Self {
        Self {
            value: Mutex::new(value),
            changed: Condvar::new(),
        }
    }

    pub(super) fn get(&self) -> MutexGuard<'_, T> {
        self.value.lock().ignore_poison()
    }

    pub(super) fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.get());
        self.changed.notify_all();
        result
    }

    #[track_caller]
    pub(super) fn wait_for(&self, wanted: usize, what: &str, count: impl Fn(&T) -> usize) {
        let waited = self
            .changed
            .wait_timeout_while(self.get(), PATIENCE, |value| count(value) < wanted);
        let seen = count(&waited.ignore_poison().0);
        assert!(
            seen >= wanted,
            "waited {PATIENCE:?} for {wanted} {what}, and saw {seen}"
        );
    }
}

/// What has reached a [`Cluster`](super::Cluster) or a [`Proxy`](super::Proxy).
///
/// A request counts once it has been read. It is in flight from then until its reply is written
/// or its connection closes; with `acks=0` it never is.
#[derive(Debug, Default)]
pub struct Traffic(Watched<Counts>);

#[derive(Debug, Default)]
struct Counts {
    requests: BTreeMap<(Api, Option<i32>), usize>,
    versions: BTreeSet<(Api, i16)>,
    connections: usize,
    /// The requests in flight on each open connection.
    open: BTreeMap<usize, usize>,
    max_in_flight: usize,
}

impl Counts {
    fn requests(&self, api: Api) -> usize {
        let brokers = self.requests.range((api, None)..=(api, Some(i32::MAX)));
        brokers.map(|(_, count)| count).sum()
    }

    fn in_flight(&self) -> usize {
        self.open.values().sum()
    }
}

impl Traffic {
    /// The requests of `api` so far.
    pub fn requests(&self, api: Api) -> usize {
        self.0.get().requests(api)
    }

    /// The requests of `api` to one broker so far.
    pub fn requests_to(&self, api: Api, broker: i32) -> usize {
        let counts = self.0.get();
        counts.requests.get(&(api, Some(broker))).map_or(0, |n| *n)
    }

    /// The versions of `api` that have been used, oldest first.
    pub fn versions(&self, api: Api) -> Vec<i16> {
        let counts = self.0.get();
        let used = counts.versions.iter().filter(|used| used.0 == api);
        used.map(|used| used.1).collect()
    }

    /// The connections accepted so far.
    pub fn connections(&self) -> usize {
        self.0.get().connections
    }

    /// The connections that are open now.
    pub fn open_connections(&self) -> usize {
        self.0.get().open.len()
    }

    /// The requests in flight now, on all connections together.
    pub fn in_flight(&self) -> usize {
        self.0.get().in_flight()
    }

    /// The most requests that have been in flight at once on one connection.
    pub fn max_in_flight(&self) -> usize {
        self.0.get().max_in_flight
    }

    /// Blocks until there have been `count` requests of `api` in all.
    #[track_caller]
    pub fn wait_for_requests(&self, api: Api, count: usize) {
        let what = format!("{api:?} requests");
        self.0.wait_for(count, &what, |counts| counts.requests(api));
    }

    /// Blocks until at least `count` requests are in flight.
    #[track_caller]
    pub fn wait_for_in_flight(&self, count: usize) {
        self.0
            .wait_for(count, "requests in flight", Counts::in_flight);
    }

    /// Blocks until `count` connections in all have been closed, by either side.
    #[track_caller]
    pub fn wait_for_closed_connections(&self, count: usize) {
        let closed = |counts: &Counts| counts.connections - counts.open.len();
        self.0.wait_for(count, "closed connections", closed);
    }
}

/// One connection's part in the counts.
pub(super) struct Meter {
    traffic: Arc<Traffic>,
    id: usize,
}

impl Meter {
    pub(super) fn open(traffic: Arc<Traffic>) -> Self {
        let id = traffic.0.update(|counts| {
            counts.connections += 1;
            counts.open.insert(counts.connections, 0);
            counts.connections
        });
        Self { traffic, id }
    }

    pub(super) fn request(&self, request: &Request, broker: Option<i32>) {
        self.traffic.0.update(|counts| {
            *counts.requests.entry((request.api, broker)).or_default() += 1;
            counts.versions.insert((request.api, request.version));
            if let Some(in_flight) = counts.open.get_mut(&self.id) {
                *in_flight += usize::from(request.expects_reply());
                counts.max_in_flight = counts.max_in_flight.max(*in_flight);
            }
        });
    }

    /// Comes before the write, so that the request that the reply makes room for never overlaps.
    pub(super) fn reply(&self) {
        if let Some(in_flight) = self.traffic.0.get().open.get_mut(&self.id) {
            *in_flight -= 1;
        }
    }

    pub(super) fn close(&self) {
        self.traffic.0.update(|counts| counts.open.remove(&self.id));
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.close();
    }
}
