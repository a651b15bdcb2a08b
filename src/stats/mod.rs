//! Snapshots of what a client is doing: [`Producer::stats`](crate::Producer::stats) and
//! [`Consumer::stats`](crate::Consumer::stats).
//!
//! Counting is always on, and is done for each batch, request or refused send. A snapshot
//! changes nothing, so any number of readers can take them. Counters run from the client's start.
//! With the feature `serde`, snapshots are `Serialize`.

mod cluster;
mod consumer;
mod container;
mod distribution;
#[cfg(feature = "metrics")]
mod metrics;
mod producer;

pub use self::cluster::{BrokerState, BrokerStats, ClusterStats};
pub(crate) use self::cluster::{BrokerTally, ClusterTally};
pub use self::consumer::{ConsumerStats, PartitionStats};
pub use self::container::ContainerStats;
pub use self::distribution::Distribution;
pub(crate) use self::distribution::Sampler;
#[cfg(feature = "metrics")]
pub use self::metrics::Metrics;
pub use self::producer::{ProducerStats, TopicStats};
pub(crate) use self::producer::{ProducerTally, Refusals};

use std::sync::{Mutex, MutexGuard};

use crate::poison::IgnorePoison;

/// The most topics, and the most brokers, that are counted apart.
const MAX_NAMES: usize = 256;

/// The name under which topics or brokers are counted together, once 256 have been counted apart.
/// It is not a legal name for either.
pub const OTHER: &str = "(other)";

/// Counts that a client's thread writes and any thread reads. The lock is held only to add or to
/// copy, never across I/O or the application's code, so neither side can hold the other up.
#[derive(Default)]
pub(crate) struct Tally<T>(Mutex<T>);

impl<T> Tally<T> {
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().ignore_poison()
    }
}
