//! The topics in use, and their lanes.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use crossbeam::utils::CachePadded;
use foldhash::HashMap;

use super::counted::Counted;
use super::lane::{Lane, LaneId};
use super::receipt::{Receipt, Seat, Ticket};
use super::sync::{self, RwLock, RwLockWriteGuard};
use crate::error::{Error, ErrorKind};
use crate::poison::IgnorePoison;

/// The most topics in use at once. One is forgotten after `metadata.max.idle.ms` without records.
const MAX_TOPICS: usize = 100_000;

pub(crate) struct Topic {
    pub id: u64,
    pub name: Arc<str>,
    /// Takes the records whose partition is not known yet, for the Sender to place.
    pub parking: Lane,
    /// Only ever grows, so it may be longer than `count`.
    lanes: boxcar::Vec<Arc<Lane>>,
    /// How many partitions there are, or 0 until that is known.
    count: sync::AtomicU32,
    /// The most bytes of records in a batch. It shrinks if the brokers refuse that many.
    pub batch_limit: AtomicUsize,
    /// What batches grow to for now, if that is less.
    pub batch_aim: AtomicUsize,
    /// For round-robin partitioning.
    pub turn: CachePadded<AtomicU32>,
    filtered: Counted<Receipt>,
}

/// A thread looks here once per topic, and then remembers it.
#[derive(Default)]
pub(crate) struct Topics {
    state: RwLock<State>,
    /// Changes when a topic is forgotten.
    generation: AtomicU64,
}

#[derive(Default)]
struct State {
    by_name: HashMap<Arc<str>, Arc<Topic>>,
    next_id: u64,
    closed: Option<Error>,
}

impl Topic {
    pub(crate) fn new(id: u64, name: Arc<str>, batch_limit: usize) -> Self {
        Self {
            id,
            parking: Lane::new(LaneId::Parking(id)),
            lanes: boxcar::Vec::new(),
            count: sync::AtomicU32::new(0),
            batch_limit: AtomicUsize::new(batch_limit),
            batch_aim: AtomicUsize::new(usize::MAX),
            turn: CachePadded::default(),
            filtered: Receipt::filtered(name.clone(), 0),
            name,
        }
    }

    #[inline(always)]
    pub(crate) fn partition_count(&self) -> u32 {
        // Acquire: sees the lanes that were added before `set_partition_count`.
        self.count.load(Acquire)
    }

    pub(crate) fn add_lane(&self, lane: Arc<Lane>) {
        self.lanes.push(lane);
    }

    pub(crate) fn set_partition_count(&self, count: u32) {
        self.count.store(count, Release);
    }

    /// The lane of a partition that has been counted, or the parking lane.
    #[inline]
    pub(crate) fn lane(&self, partition: Option<u32>) -> &Lane {
        partition.map_or(&self.parking, |partition| &self.lanes[partition as usize])
    }

    pub(crate) fn all_lanes(&self) -> impl Iterator<Item = &Lane> {
        [&self.parking]
            .into_iter()
            .chain(self.lanes.iter().map(|(_, lane)| &**lane))
    }

    pub(crate) fn filtered_ticket(&self, timestamp: i64) -> Ticket {
        if Seat::reaches(timestamp) {
            return Ticket::new(&self.filtered, 0, timestamp);
        }
        Ticket::new(
            &Receipt::filtered(self.name.clone(), timestamp),
            0,
            timestamp,
        )
    }
}

impl Topics {
    /// Finds or adds a topic. `announce` is called with a new one before anyone can use it.
    pub(super) fn get(
        &self,
        name: &str,
        batch_limit: usize,
        announce: impl FnOnce(Arc<Topic>),
    ) -> Result<Arc<Topic>, Error> {
        let known = |state: &State| {
            state
                .closed
                .clone()
                .map(Err)
                .or_else(|| state.by_name.get(name).cloned().map(Ok))
        };
        if let Some(result) = known(&self.state.read().ignore_poison()) {
            return result;
        }
        crate::topic::check_name(name)?;
        let mut state = self.write();
        if let Some(result) = known(&state) {
            return result;
        }
        if state.by_name.len() >= MAX_TOPICS {
            return Err(Error::new(
                ErrorKind::Full,
                format_args!("a producer can use {MAX_TOPICS} topics at once"),
            ));
        }
        state.next_id += 1;
        let topic = Arc::new(Topic::new(state.next_id, name.into(), batch_limit));
        state.by_name.insert(topic.name.clone(), topic.clone());
        announce(topic.clone());
        Ok(topic)
    }

    /// Forgets `topic` unless it has records. A caller that finds its lanes closed looks it up
    /// again, and so waits for the lock until this has gone one way or the other.
    pub(crate) fn forget(&self, topic: &Topic) -> bool {
        let mut state = self.write();
        let closed = topic
            .all_lanes()
            .take_while(|lane| lane.close_if_empty())
            .count();
        if closed < topic.all_lanes().count() {
            topic.all_lanes().take(closed).for_each(Lane::reopen);
            return false;
        }
        state.by_name.remove(&topic.name);
        self.generation.fetch_add(1, Relaxed);
        true
    }

    pub(crate) fn all(&self) -> Vec<Arc<Topic>> {
        let state = self.state.read().ignore_poison();
        state.by_name.values().cloned().collect()
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    /// Refuses every later look-up with `error`, or with an earlier call's. Returns all topics.
    pub(crate) fn close(&self, error: Error) -> Vec<Arc<Topic>> {
        let mut state = self.write();
        state.closed.get_or_insert(error);
        state.by_name.values().cloned().collect()
    }

    pub(crate) fn closed(&self) -> Option<Error> {
        self.state.read().ignore_poison().closed.clone()
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().ignore_poison()
    }
}
