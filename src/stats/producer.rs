//! A producer's records and batches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use foldhash::HashMap;

use super::{ClusterStats, Distribution, MAX_NAMES, OTHER, Sampler, Tally};
use crate::ErrorKind;

/// What a producer holds now, and has done since it started.
///
/// Records that an interceptor filters are in none of these counts.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ProducerStats {
    /// Whether [`Producer::health`](crate::Producer::health) passes.
    pub healthy: bool,
    /// Accepted records that have no outcome yet, sent or not.
    pub queued_records: u64,
    /// The bytes of `buffer.memory` that are in use.
    pub queued_bytes: u64,
    /// `buffer.memory`.
    pub buffer_memory: u64,
    /// Records that were written.
    pub written_records: u64,
    /// Accepted records that failed.
    pub failed_records: u64,
    /// The same, by [`ErrorKind::name`].
    pub failures: BTreeMap<&'static str, u64>,
    /// Records that a send handed back, such as for want of memory. One that is offered again
    /// counts each time. A wait for memory that ends well is no refusal.
    pub refused_records: u64,
    /// The same, by [`ErrorKind::name`].
    pub refusals: BTreeMap<&'static str, u64>,
    /// The first 256 topics to which a batch was sent. All others count as [`OTHER`], so names
    /// that don't exist take no place.
    pub topics: BTreeMap<String, TopicStats>,
    /// The brokers.
    pub cluster: ClusterStats,
}

/// What a producer has sent to one topic. A batch counts once, however often it is retried.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct TopicStats {
    /// Records that were written.
    pub written_records: u64,
    /// Accepted records that failed.
    pub failed_records: u64,
    /// The records in a batch.
    pub batch_records: Distribution,
    /// The bytes of a batch's records, after compression.
    pub batch_bytes: Distribution,
    /// What the sum of `batch_bytes` was before compression.
    pub uncompressed_bytes: u64,
}

/// What a Sender has counted.
#[derive(Clone, Default)]
pub(crate) struct ProducerTally {
    /// Records that have left their lanes, settled or not.
    pub taken: u64,
    failures: BTreeMap<&'static str, u64>,
    topics: HashMap<Arc<str>, TopicTally>,
    other: Option<TopicTally>,
}

#[derive(Clone, Default)]
struct TopicTally {
    written: u64,
    failed: u64,
    uncompressed: u64,
    records: Sampler,
    bytes: Sampler,
}

/// Refused records by kind. It has no lock, since a flood of them must not hold up the Sender.
pub(crate) struct Refusals(Box<[AtomicU64]>);

impl Refusals {
    pub(crate) fn new() -> Self {
        Self(ErrorKind::ALL.iter().map(|_| AtomicU64::new(0)).collect())
    }

    pub(crate) fn count(&self, kind: ErrorKind) {
        self.0[kind as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn snapshot(&self) -> BTreeMap<&'static str, u64> {
        (ErrorKind::ALL.iter().zip(&self.0))
            .map(|(kind, count)| (kind.name(), count.load(Relaxed)))
            .filter(|(_, count)| *count > 0)
            .collect()
    }
}

impl ProducerTally {
    /// A batch goes out for the first time. Its lengths are after compression and before.
    pub(crate) fn sent(
        &mut self,
        topic: &Arc<str>,
        records: u32,
        (len, plain_len): (usize, usize),
        now: Instant,
    ) {
        if self.topics.len() < MAX_NAMES && !self.topics.contains_key(topic) {
            self.topics.insert(topic.clone(), TopicTally::default());
        }
        let topic = self.topic(topic);
        topic.records.record(records.into(), now);
        topic.bytes.record(len as u64, now);
        topic.uncompressed += plain_len as u64;
    }

    pub(crate) fn written(&mut self, topic: &str, records: u32) {
        self.topic(topic).written += u64::from(records);
    }

    pub(crate) fn failed(&mut self, topic: &str, records: u32, kind: ErrorKind) {
        self.topic(topic).failed += u64::from(records);
        *self.failures.entry(kind.name()).or_default() += u64::from(records);
    }

    fn topic(&mut self, name: &str) -> &mut TopicTally {
        (self.topics.get_mut(name)).unwrap_or_else(|| self.other.get_or_insert_default())
    }
}

impl Tally<ProducerTally> {
    /// The part of a snapshot that the Sender knows.
    pub(crate) fn snapshot(&self, now: Instant) -> ProducerStats {
        let tally = self.lock().clone();
        let named = tally.topics.iter().map(|(name, topic)| (&**name, topic));
        let topics: BTreeMap<_, _> = named
            .chain(tally.other.iter().map(|other| (OTHER, other)))
            .map(|(name, topic)| (name.to_owned(), topic.summary(now)))
            .collect();
        let written_records = topics.values().map(|topic| topic.written_records).sum();
        let failed_records = tally.failures.values().sum();
        ProducerStats {
            queued_records: tally.taken - written_records - failed_records,
            written_records,
            failed_records,
            failures: tally.failures,
            topics,
            ..ProducerStats::default()
        }
    }
}

impl TopicTally {
    fn summary(&self, now: Instant) -> TopicStats {
        TopicStats {
            written_records: self.written,
            failed_records: self.failed,
            batch_records: self.records.summary(now),
            batch_bytes: self.bytes.summary(now),
            uncompressed_bytes: self.uncompressed,
        }
    }
}
