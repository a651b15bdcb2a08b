//! Chooses each record's partition.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::hash;
use crate::config::{BuiltinPartitioner, ProducerSettings};
use crate::error::{BoxError, Error, ErrorKind};
use crate::producer::accumulator::{Budget, Topic};

/// The application's own choice of partitions. A closure of the same shape as
/// [`partition`](Self::partition) is one. See
/// [`ProducerConfig::partitioner`](crate::ProducerConfig::partitioner).
pub trait Partitioner: Send + Sync + 'static {
    /// Returns the partition, or `None` to leave this record to the built-in partitioner.
    ///
    /// It is not asked about a record that names its partition, and may be asked again about one
    /// that waits for memory. It runs on the caller's thread, except for records sent before
    /// their topic's metadata arrived: those are placed on the Sender's, so it must not block.
    ///
    /// # Errors
    /// An error or a panic fails this record alone.
    fn partition(&self, record: &Placement<'_>) -> Result<Option<i32>, BoxError>;
}

impl<F> Partitioner for F
where
    F: Fn(&Placement<'_>) -> Result<Option<i32>, BoxError> + Send + Sync + 'static,
{
    fn partition(&self, record: &Placement<'_>) -> Result<Option<i32>, BoxError> {
        self(record)
    }
}

/// What a [`Partitioner`] knows of a record and its topic.
#[derive(Clone, Copy)]
pub struct Placement<'a> {
    pub(crate) topic: &'a Topic,
    pub(crate) budget: &'a Budget,
    pub(crate) count: u32,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
}

impl Placement<'_> {
    /// The topic.
    pub fn topic(&self) -> &str {
        &self.topic.name
    }

    /// The serialized key.
    pub fn key(&self) -> Option<&[u8]> {
        self.key
    }

    /// The serialized value.
    pub fn value(&self) -> Option<&[u8]> {
        self.value
    }

    /// How many partitions the topic has: at least one.
    pub fn partition_count(&self) -> i32 {
        self.count as i32
    }

    /// Whether `partition` has a leader that is taking records.
    pub fn is_available(&self, partition: i32) -> bool {
        u32::try_from(partition)
            .is_ok_and(|partition| partition < self.count && self.drains(partition))
    }

    fn drains(&self, partition: u32) -> bool {
        !self
            .budget
            .is_stuck(self.topic.lane(Some(partition)).account())
    }

    /// The first available partition from `start` on, or `start` if there is none nearby.
    fn available_from(&self, start: u32) -> u32 {
        (0..self.count.min(64))
            .map(|step| (start + step) % self.count)
            .find(|next| self.drains(*next))
            .unwrap_or(start)
    }
}

pub(crate) struct Partitioning {
    builtin: BuiltinPartitioner,
    custom: Option<Arc<dyn Partitioner>>,
    adaptive: bool,
    sticky_bytes: usize,
}

/// Where one thread's keyless records for one topic are going (KIP-794). Each thread has its
/// own, so that threads don't contend for a chunk.
pub(crate) struct Sticky {
    partition: u32,
    /// The bytes to go before a switch.
    left: usize,
    rng: fastrand::Rng,
}

impl Sticky {
    pub(crate) fn new(rng: fastrand::Rng) -> Self {
        Self {
            partition: 0,
            left: 0,
            rng,
        }
    }

    /// Makes the next record choose afresh.
    pub(crate) fn release(&mut self) {
        self.left = 0;
    }
}

impl Partitioning {
    pub(crate) fn new(settings: &ProducerSettings, custom: Option<Arc<dyn Partitioner>>) -> Self {
        Self {
            builtin: settings.partitioner,
            custom,
            adaptive: settings.adaptive_partitioning,
            sticky_bytes: settings.sticky_bytes,
        }
    }

    /// A partition below `record.count`, for a record of about `len` bytes.
    #[inline(always)]
    pub(crate) fn choose(
        &self,
        record: &Placement<'_>,
        len: usize,
        sticky: &mut Sticky,
    ) -> Result<u32, Error> {
        let chosen = self
            .custom
            .as_ref()
            .map(|custom| ask(&**custom, record))
            .transpose()?
            .flatten();
        Ok(chosen.unwrap_or_else(|| self.builtin(record, len, sticky)))
    }

    #[inline(always)]
    pub(crate) fn is_custom(&self) -> bool {
        self.custom.is_some()
    }

    #[inline(always)]
    pub(crate) fn builtin(&self, record: &Placement<'_>, len: usize, sticky: &mut Sticky) -> u32 {
        match (self.builtin, record.key) {
            (BuiltinPartitioner::Murmur2, Some(key)) => hash::murmur2(key) % record.count,
            (BuiltinPartitioner::Murmur2, None) => self.stick(record, len, sticky),
            _ => self.other_builtin(&{ *record }, len, sticky),
        }
    }

    #[inline(never)]
    fn other_builtin(&self, record: &Placement<'_>, len: usize, sticky: &mut Sticky) -> u32 {
        use BuiltinPartitioner::*;
        let key = record.key.unwrap_or_default();
        let hash = match (self.builtin, record.key) {
            (RoundRobin, _) | (KeylessRoundRobin, None) => return next_in_turn(record),
            (Sticky, _) | (Murmur2 | Fnv1a | Crc32, None) | (Crc32, Some([])) => {
                return self.stick(record, len, sticky);
            }
            (Murmur2 | Murmur2Always | KeylessRoundRobin, _) => hash::murmur2(key),
            (Crc32 | Crc32Always, _) => hash::crc32(key),
            (Fnv1a | Fnv1aAlways, _) => hash::fnv1a(key),
        };
        hash % record.count
    }

    #[inline(always)]
    fn stick(&self, record: &Placement<'_>, len: usize, sticky: &mut Sticky) -> u32 {
        if sticky.left == 0 || sticky.partition >= record.count {
            self.switch(&{ *record }, sticky);
        }
        sticky.left = sticky.left.saturating_sub(len);
        sticky.partition
    }

    /// Draws two available partitions and takes the one with the shorter queue.
    #[inline(never)]
    fn switch(&self, record: &Placement<'_>, sticky: &mut Sticky) {
        let mut draw = || {
            let start = std::iter::repeat_with(|| sticky.rng.u32(..record.count))
                .take(4)
                .find(|next| record.drains(*next));
            start.unwrap_or_else(|| record.available_from(sticky.rng.u32(..record.count)))
        };
        let (first, second) = (draw(), draw());
        let backlog = |partition| record.topic.lane(Some(partition)).backlog.load(Relaxed);
        sticky.partition = if self.adaptive && backlog(second) < backlog(first) {
            second
        } else {
            first
        };
        sticky.left = self.sticky_bytes;
    }
}

fn ask(partitioner: &dyn Partitioner, record: &Placement<'_>) -> Result<Option<u32>, Error> {
    let check = |partition: i32| {
        u32::try_from(partition)
            .ok()
            .filter(|partition| *partition < record.count)
            .ok_or_else(|| {
                let (topic, count) = (record.topic(), record.count);
                Error::new(
                    ErrorKind::Partitioner,
                    format_args!(
                        "the partitioner chose {partition}, and {topic} has {count} partitions"
                    ),
                )
            })
    };
    Error::guard(ErrorKind::Partitioner, || partitioner.partition(record))?
        .map(check)
        .transpose()
}

/// Takes turns until one falls on an available partition, so that those share the load evenly.
fn next_in_turn(record: &Placement<'_>) -> u32 {
    let turn = || record.topic.turn.fetch_add(1, Relaxed) % record.count;
    let first = turn();
    let later = std::iter::repeat_with(turn).take(record.count.min(64) as usize);
    [first]
        .into_iter()
        .chain(later)
        .find(|next| record.drains(*next))
        .unwrap_or(first)
}
