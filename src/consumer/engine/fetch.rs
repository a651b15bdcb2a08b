//! Decides what to fetch from whom, within the memory bound.
//!
//! Each [fetcher](super::fetcher) has one fetch in flight, and gets the next as soon as that is
//! answered, before any record is decoded. A fetch reserves what it asks for. A lane is left out
//! while it has its share queued, so that one unread partition does not fill the memory.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::messages::FetchRequest;

use super::clock::millis;
use super::fetcher::FetcherId;
use super::session::{FIRST_WITH_IDS, Wanted};
use super::{Engine, Token};
use crate::TopicPartition;
use crate::config::ConsumerSettings;
use crate::consumer::lane::Lane;
use crate::consumer::stock::Stock;
use crate::protocol::batch::PREFIX_LEN;

/// The shortest that a broker is told to wait, for the sake of a lane that may soon want records.
const SHORTEST_WAIT: Duration = Duration::from_millis(5);
/// Under pressure, a stream that has not been read for this long loses its prefetch.
const NEGLECT: Duration = Duration::from_millis(500);

/// A second fetcher must leave every fetch this large. Smaller ones cost a broker more, and show
/// less of a [doubtful transaction](crate::consumer::aborted).
const SMALLEST_HALF: usize = 2 << 20;

struct Plan {
    /// Each with when it was last served.
    wanted: Vec<(u64, TopicPartition, Wanted)>,
    wait: Duration,
}

impl Engine {
    pub(super) fn step_fetches(&mut self, stock: &mut Stock) {
        (stock.alarm.fetched, stock.alarm.queued) = (None, None);
        if stock.closed.is_some() {
            return;
        }
        let (settings, limit) = (&self.shared.settings, stock.memory.fetched);
        let share = (limit / (2 * stock.lanes.len()).max(1))
            .min((settings.partition_fetch_bytes as usize).saturating_mul(4))
            .max(1);
        let most = settings.fetch_max_bytes as usize;
        let mut plans: Vec<_> = self.plan(stock, share).into_iter().collect();
        // Brokers that have nothing to send hold their reservations for long: half at most.
        let in_flight = self.fetchers.values().filter(|it| it.reserved.is_some());
        let sources = plans.len() + in_flight.count();
        plans.sort_by_key(|(id, _)| self.fetchers.get(id).map(|fetcher| fetcher.turn));
        for (id, plan) in plans {
            // Small fetches stay in the caches. Only large ones keep up with the readers from afar.
            let is_far = self.fetchers.get(&id).is_some_and(|fetcher| fetcher.is_far);
            let parts = if is_far { 3 } else { 8 };
            let size = most.min(limit / (2 * sources).max(parts)).max(1);
            if plan.wanted.is_empty() {
                stock.alarm.queued = Some(share);
            } else if self.make_room(stock, limit - size) {
                self.send_fetch(stock, id, plan, size);
            } else {
                stock.alarm.fetched = Some(limit - size);
            }
        }
    }

    /// The lanes that have a leader, by the fetcher that serves them.
    fn deal<'a>(&mut self, stock: &'a mut Stock) -> Vec<(FetcherId, &'a mut Lane)> {
        let mut by_node = BTreeMap::<i32, Vec<_>>::new();
        for lane in stock.lanes.values_mut() {
            let upstream = &mut lane.upstream;
            let Some((leader, _)) = upstream.leader else {
                continue;
            };
            upstream.replica.take_if(|(node, until)| {
                *until <= self.clock.now || self.cluster.metadata.route(*node).is_none()
            });
            let node = upstream.replica.map_or(leader, |(node, _)| node);
            by_node.entry(node).or_default().push(lane);
        }
        let has_room = stock.memory.fetched / 2 >= 2 * by_node.len() * SMALLEST_HALF;
        let mut dealt = Vec::new();
        for (node, lanes) in by_node {
            let halves = has_room && lanes.len() > 1 && self.halves(node);
            let ids = [false, halves].map(|is_second| FetcherId { node, is_second });
            dealt.extend(ids.into_iter().cycle().zip(lanes));
        }
        dealt
    }

    /// What each fetcher without a fetch in flight could ask for.
    fn plan(&mut self, stock: &mut Stock, share: usize) -> BTreeMap<FetcherId, Plan> {
        let (mut plans, now) = (BTreeMap::new(), self.clock.now);
        for (id, lane) in self.deal(stock) {
            let is_busy = self
                .fetchers
                .get(&id)
                .is_some_and(|it| it.reserved.is_some());
            let rests = lane.paused || lane.leaving || lane.failed || lane.dormant;
            let upstream = &lane.upstream;
            let Some((_, leader_epoch)) = upstream.leader.filter(|_| !is_busy && !rests) else {
                continue;
            };
            let plan = plans.entry(id).or_insert_with(|| Plan {
                wanted: Vec::new(),
                wait: self.shared.settings.fetch_max_wait,
            });
            let is_placed = lane.seeking.is_none() && upstream.validated == Some(leader_epoch);
            // The broker must not sit on this fetch for long, while a lane that is left out runs dry.
            if !is_placed || lane.in_transit || upstream.retry_at.is_some() {
                plan.wait = plan
                    .wait
                    .min(SHORTEST_WAIT * (4 << upstream.failures.min(5)));
            } else if lane.queued >= share {
                plan.wait = plan.wait.min(unread_for(lane, now).max(SHORTEST_WAIT));
            } else {
                let wanted = Wanted {
                    stamp: lane.stamp,
                    topic_id: upstream.topic_id,
                    from: lane.fetch_at,
                    first_len: upstream.next_len,
                    leader_epoch,
                    end: None,
                };
                plan.wanted
                    .push((upstream.served, lane.source.clone(), wanted));
            }
        }
        plans
    }

    /// Says whether at most `most` bytes are in use, if need be after dropping prefetch that
    /// nobody is about to read. A response is freed only when every lane is done with it.
    fn make_room(&mut self, stock: &mut Stock, most: usize) -> bool {
        if stock.fetched.used() <= most {
            return true;
        }
        let now = self.clock.now;
        let is_starving = stock.unstreamed.is_some()
            && stock
                .lanes
                .values()
                .any(|lane| lane.waker.is_some() && lane.is_readable());
        let mut idle = Vec::new();
        for lane in stock.lanes.values_mut().filter(|lane| lane.holds_fetched()) {
            let unread_since = now - unread_for(lane, now);
            if lane.paused
                || is_starving
                    && lane.waker.is_none()
                    && self.clock.has_come(unread_since + NEGLECT)
            {
                idle.push((!lane.paused, unread_since, lane));
            }
        }
        idle.sort_by_key(|(is_running, unread_since, _)| (*is_running, *unread_since));
        for (is_running, _, lane) in idle {
            if stock.fetched.used() > most {
                lane.evict();
                lane.dormant = is_running;
            }
        }
        stock.fetched.used() <= most
    }

    fn send_fetch(&mut self, stock: &mut Stock, id: FetcherId, mut plan: Plan, size: usize) {
        let (settings, now) = (&self.shared.settings, self.clock.now);
        let fetcher = self.fetchers.entry(id).or_default();
        let Some(route) = id.route(&self.cluster.metadata) else {
            return;
        };
        if !self.clock.is_past(fetcher.retry_at) {
            return;
        }
        let has_ids = plan
            .wanted
            .iter()
            .all(|(.., wanted)| !wanted.topic_id.is_nil());
        let versions = 10..=if has_ids { 17 } else { FIRST_WITH_IDS - 1 };
        plan.wanted.sort_by_key(|(served, ..)| *served);
        let build = |version| -> FetchRequest {
            let wanted = plan
                .wanted
                .drain(..)
                .map(|(_, source, wanted)| (source, wanted))
                .collect();
            (fetcher.session.request(version, wanted, |wanted| {
                portion(settings, size, wanted.first_len)
            }))
            .with_max_wait_ms(millis(plan.wait))
            .with_min_bytes(settings.fetch_min_bytes.min(size as i32))
            .with_max_bytes(size as i32)
            .with_isolation_level(settings.isolation as i8)
            .with_rack_id(settings.rack.clone().unwrap_or_default().into())
        };
        match self
            .cluster
            .send(&route, versions, Token::Fetch(id), now, build)
        {
            Ok(true) => {
                self.cluster.allow(&route, plan.wait);
                self.fetches += 1;
                fetcher.sent_at = Some(now);
                (fetcher.reserved, fetcher.turn) = (Some(stock.fetched.charge(size)), self.fetches);
            }
            // A replica that can't be reached is not worth waiting for.
            Ok(false) if self.cluster.route_error(&route).is_some() => {
                for (.., wanted) in plan.wanted {
                    stock.ring |= stock
                        .stamped(wanted.stamp)
                        .is_some_and(|lane| lane.upstream.replica.take().is_some());
                }
            }
            Ok(false) => {}
            Err(error) => {
                for (_, source, wanted) in plan.wanted {
                    stock.fail(
                        wanted.stamp.lane,
                        error.at(&source, wanted.from.offset, None),
                    );
                }
            }
        }
    }
}

/// How much to ask of one partition in a fetch of `size`, given the length of its first batch.
///
/// A broker fills the portion to the byte, and the batch that it cuts is sent again: up to half of
/// the traffic. Neighbours tend to be alike, so this ends where the prefix of one would.
fn portion(settings: &ConsumerSettings, size: usize, first_len: Option<usize>) -> i32 {
    let most = settings.partition_fetch_bytes;
    let room = size.min(most as usize).saturating_sub(PREFIX_LEN);
    let fitted = first_len
        .filter(|len| *len <= room)
        .map(|len| (room - room % len + PREFIX_LEN) as i32);
    // With less than its minimum to send, a broker would sit out every wait.
    fitted
        .filter(|fitted| *fitted >= settings.fetch_min_bytes)
        .unwrap_or(most)
}

/// How long it is since a reader was seen to have come to `lane`.
fn unread_for(lane: &mut Lane, now: Instant) -> Duration {
    let read_at = &mut lane.upstream.read_at;
    read_at.take_if(|(reads, _)| *reads != lane.reads);
    now - read_at.get_or_insert((lane.reads, now)).1
}
