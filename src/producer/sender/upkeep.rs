//! What the Sender does by the clock: backoffs, expiry, health checks, and giving memory back.
//!
//! An idle producer has no timer but those for its metadata, connections and topics.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::Sender;
use super::state::{Partition, Take};
use crate::config::ProducerSettings;
use crate::deque::TakeFront;
use crate::error::{Error, ErrorKind};

/// How often health is checked while there is work.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// How long a freed buffer is kept for the next burst, at least.
const POOL_INTERVAL: Duration = Duration::from_secs(2);
/// Batches that expire within this of each other do so in one sweep over the partitions.
const SWEEP_SLACK: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Timers {
    sweep: Option<Instant>,
    check: Option<Instant>,
    pool: Option<Instant>,
    topics: Option<Instant>,
    waiters: Option<Instant>,
}

impl Timers {
    /// There are records from `since` on.
    pub(super) fn expect(&mut self, since: Instant, settings: &ProducerSettings) {
        self.sweep_by(since + open_limit(settings));
        self.check.get_or_insert(since + CHECK_INTERVAL);
    }

    pub(super) fn sweep_by(&mut self, time: Instant) {
        self.sweep = Some(self.sweep.map_or(time, |earlier| earlier.min(time)));
    }

    pub(super) fn watch_topics(&mut self, now: Instant, settings: &ProducerSettings) {
        self.topics.get_or_insert(now + settings.metadata_max_idle);
    }

    pub(super) fn next(&self) -> Option<Instant> {
        [self.sweep, self.check, self.pool, self.topics, self.waiters]
            .into_iter()
            .flatten()
            .min()
    }
}

/// A batch expires by its first record. So that a late one still gets most of its time, a batch
/// that can't be sent stops growing at this age.
fn open_limit(settings: &ProducerSettings) -> Duration {
    (settings.delivery_timeout / 16)
        .max(settings.linger)
        .min(settings.delivery_timeout)
}

impl Sender {
    pub(super) fn keep_up(&mut self) {
        let now = self.now;
        while let Some(&Reverse((time, slot))) = self.backoffs.peek()
            && time <= now
        {
            self.backoffs.pop();
            self.schedule(slot);
        }
        let is_due = |timer: &mut Option<Instant>| timer.take_if(|time| *time <= now).is_some();
        if is_due(&mut self.timers.sweep) {
            self.sweep();
        }
        if is_due(&mut self.timers.check) {
            self.check();
        }
        if is_due(&mut self.timers.topics) {
            self.forget_idle_topics();
        }
        let accumulator = &self.shared.accumulator;
        accumulator.pool.trim(accumulator.budget.free());
        if is_due(&mut self.timers.pool) {
            accumulator.pool.release_unused();
        }
        if accumulator.pool.held() > 0 || !self.settler.is_idle() {
            self.timers.pool.get_or_insert(now + POOL_INTERVAL);
        }
        self.timers.waiters = accumulator.budget.gate.expire(now);
    }

    /// Fails what has had its time, and notes when the next will have.
    fn sweep(&mut self) {
        let (timeout, open_limit) = (
            self.shared.settings.delivery_timeout,
            open_limit(&self.shared.settings),
        );
        let soon = self.now + SWEEP_SLACK.min(timeout / 32);
        let is_old = |since: Option<Instant>| since.is_some_and(|since| since + open_limit <= soon);

        for id in self.topics.keys().copied().collect::<Vec<_>>() {
            if is_old(self.topics[&id].parking.open_since) {
                self.collect_parking(id, Take::All);
            }
            self.expire_parked(id, soon);
        }
        for slot in 0..self.partitions.capacity() {
            let Some(partition) = self
                .partitions
                .get(slot)
                .filter(|partition| !partition.is_idle())
            else {
                continue;
            };
            if is_old(partition.intake.open_since) {
                self.collect(slot, Take::All);
            }
            let mut error = None;
            while let Some(batch) = self.partitions[slot].queue.get(0) {
                if soon < batch.origin.since + timeout {
                    self.timers.sweep_by(batch.origin.since + timeout);
                    break;
                }
                let error = error.get_or_insert_with(|| self.expired(&self.partitions[slot]));
                self.fail_batch(slot, 0, error);
            }
            self.partitions[slot]
                .intake
                .open_since
                .into_iter()
                .for_each(|since| self.timers.sweep_by(since + open_limit));
            self.schedule(slot);
        }
    }

    fn expire_parked(&mut self, id: u64, soon: Instant) {
        let settings = &self.shared.settings;
        let Some(state) = self.topics.get_mut(&id) else {
            return;
        };
        let name = &state.topic.name;
        let missing = |waited: &str| {
            let said = self
                .cluster
                .metadata
                .topic(name)
                .and_then(|topic| topic.error);
            let cause = self
                .cluster
                .error()
                .cloned()
                .or(said.map(|code| Error::broker(code, format_args!("topic {name}"), None)));
            timed_out(
                format_args!("no metadata for {name} within {waited}"),
                cause.as_ref(),
            )
        };
        while let Some((batch, _)) = state
            .parked
            .take_front_if(|(batch, _)| batch.origin.since + settings.delivery_timeout <= soon)
        {
            let error = missing("delivery.timeout.ms");
            self.session.on_failure(&error, false);
            self.settler.failed(*batch, None, &error);
        }
        for probe in state
            .probes
            .extract_if(.., |probe| probe.deadline <= self.now)
        {
            probe.answer.send(Err(missing("the timeout")));
        }
        let parked = state
            .parked
            .front()
            .map(|(batch, _)| batch.origin.since + settings.delivery_timeout);
        let open = state
            .parking
            .open_since
            .map(|since| since + open_limit(settings));
        state
            .probes
            .iter()
            .map(|probe| probe.deadline)
            .chain(parked)
            .chain(open)
            .for_each(|time| self.timers.sweep_by(time));
    }

    fn expired(&self, partition: &Partition) -> Error {
        let (topic, index) = (&partition.topic.name, partition.index);
        timed_out(
            format_args!("{topic}-{index} was not acknowledged within delivery.timeout.ms"),
            self.last_cause(partition).as_ref(),
        )
    }

    /// The best explanation of why the partition is not getting on.
    pub(super) fn last_cause(&self, partition: &Partition) -> Option<Error> {
        let route = partition
            .leader
            .and_then(|node| self.cluster.metadata.route(node));
        let known = route
            .and_then(|route| self.cluster.route_error(route))
            .or(partition.error.as_ref())
            .or(self.cluster.error());
        let guess = || match route {
            Some(route) if self.throttling.contains(route) => Some(format!(
                "{} throttles this client for exceeding a quota",
                route.address
            )),
            Some(route) => (self.cluster.in_flight(route) > 0)
                .then(|| format!("{} has not answered", route.address)),
            None => Some("the partition has no leader".to_owned()),
        };
        known
            .or(self.session.error())
            .cloned()
            .or_else(|| Some(Error::new(ErrorKind::TimedOut, guess()?)))
    }

    fn check(&mut self) {
        // Keyless records avoid a sick broker, so nothing else may find that it is well again.
        let leaders = self.brokers.iter().filter(|(_, broker)| broker.leads > 0);
        let routes = leaders.filter_map(|(node, _)| self.cluster.metadata.route(*node));
        let sick: Vec<_> = routes
            .filter(|route| self.cluster.is_sick(route, self.now))
            .cloned()
            .collect();
        for route in &sick {
            self.cluster.ready(route, self.now);
            self.cluster.doubt_everything();
        }
        self.update_health();

        if !self.settler.is_idle() || self.brokers.values().any(|broker| !broker.line.is_empty()) {
            self.timers.check = Some(self.now + CHECK_INTERVAL);
        }
    }

    fn forget_idle_topics(&mut self) {
        for id in self.topics.keys().copied().collect::<Vec<_>>() {
            let Some(state) = self.topics.get_mut(&id) else {
                continue;
            };
            let unmark =
                |used: bool, slot: &usize| used | std::mem::take(&mut self.partitions[*slot].used);
            let is_idle = !state
                .slots
                .iter()
                .fold(std::mem::take(&mut state.used), unmark)
                && state.parked.is_empty()
                && state.parking.is_empty()
                && state.probes.is_empty()
                && state
                    .slots
                    .iter()
                    .all(|slot| self.partitions[*slot].is_idle());
            if !is_idle
                || !(state.slots.iter()).all(|slot| {
                    self.session
                        .may_forget(self.partitions[*slot].queue.identity())
                })
                || self.closing.is_some()
                || !self.shared.accumulator.topics.forget(&state.topic)
            {
                continue;
            }
            self.cluster.forget(&state.topic.name);
            self.topic_ids.remove(&state.topic.name);
            for slot in self
                .topics
                .remove(&id)
                .into_iter()
                .flat_map(|state| state.slots)
            {
                self.set_leader(slot, None);
                self.session
                    .forget(self.partitions.remove(slot).queue.identity());
            }
        }
        self.update_health();
        if !self.topics.is_empty() {
            self.timers.watch_topics(self.now, &self.shared.settings);
        }
    }
}

/// A timeout, or an unknown topic if that is all that stood in the way.
fn timed_out(message: std::fmt::Arguments<'_>, cause: Option<&Error>) -> Error {
    let kind = cause
        .map(Error::kind)
        .filter(|kind| *kind == ErrorKind::UnknownTopic);
    Error::after(kind.unwrap_or(ErrorKind::TimedOut), message, cause)
}
