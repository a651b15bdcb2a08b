//! Checked settings, as the rest of the client reads them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Dialer;
use super::security::{SaslSettings, TlsSettings};
use crate::protocol::codec::Compression;

/// A broker's host and port.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Address {
    pub host: Arc<str>,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// A wait that doubles with each failure, from `first` up to `max`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub max: Duration,
}

impl Backoff {
    /// The wait after `failures` failures in a row, moved by up to a fifth either way.
    pub(crate) fn after(self, failures: u32, rng: &mut fastrand::Rng) -> Duration {
        let doubled = self
            .first
            .saturating_mul(1 << failures.saturating_sub(1).min(30));
        doubled.min(self.max).mul_f64(0.8 + 0.4 * rng.f64())
    }
}

/// What every client needs to reach a cluster.
#[derive(Debug, Clone)]
pub(crate) struct ClientSettings {
    pub bootstrap: Vec<Address>,
    pub client_id: String,
    pub request_timeout: Duration,
    pub retry_backoff: Backoff,
    pub reconnect_backoff: Backoff,
    /// The time allowed to set up a connection, which grows with each failure.
    pub setup_timeout: Backoff,
    pub connections_max_idle: Option<Duration>,
    pub metadata_max_age: Duration,
    /// Go back to `bootstrap` after this long without metadata. `None` never goes back.
    pub rebootstrap_after: Option<Duration>,
    pub allow_auto_create_topics: bool,
    pub socket: SocketSettings,
    pub dialer: Option<Dialer>,
    #[cfg_attr(not(feature = "tls"), allow(dead_code))]
    pub tls: Option<TlsSettings>,
    pub sasl: Option<SaslSettings>,
}

/// How TCP connections are made.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SocketSettings {
    pub send_buffer: Option<u32>,
    pub receive_buffer: Option<u32>,
    pub keepalive: bool,
    pub family: Family,
}

/// Which of a host's addresses are tried.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    Any,
    V4,
    V6,
}

/// How many replicas must hold a record before it counts as written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Acks {
    /// `0`: none. A record counts as written once the socket has taken it.
    None = 0,
    /// `1`: the partition's leader.
    Leader = 1,
    /// `all`: every replica that is in sync.
    #[default]
    All = -1,
}

/// The partitioners that come with kafjet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BuiltinPartitioner {
    /// Java's default: murmur2 for keys, sticky without.
    Murmur2,
    /// Sticky, whatever the key: `partitioner.ignore.keys`, and librdkafka's `random`.
    Sticky,
    /// murmur2 for keys, round-robin without.
    KeylessRoundRobin,
    /// Java's `RoundRobinPartitioner`, which ignores keys.
    RoundRobin,
    /// librdkafka's `consistent_random`: CRC32, and sticky for no key or an empty one.
    Crc32,
    /// librdkafka's `fnv1a_random`: FNV-1a, and sticky for no key.
    Fnv1a,
    /// librdkafka's `consistent`, which hashes no key as an empty one. So do the next two.
    Crc32Always,
    /// librdkafka's `murmur2`.
    Murmur2Always,
    /// librdkafka's `fnv1a`.
    Fnv1aAlways,
}

/// What a producer runs on.
#[derive(Debug, Clone)]
pub(crate) struct ProducerSettings {
    pub client: ClientSettings,
    pub acks: Acks,
    pub idempotent: bool,
    pub transactional_id: Option<String>,
    pub transaction_timeout: Duration,
    pub retries: u32,
    pub delivery_timeout: Duration,
    pub max_in_flight: usize,
    pub max_request_size: usize,
    pub batch_size: usize,
    /// At least `batch_size`, and at most `max_request_size`.
    pub batch_max_size: usize,
    /// The most records in one batch.
    pub batch_max_records: u32,
    pub linger: Duration,
    pub buffer_memory: usize,
    /// Copy owned values however large they are.
    pub always_copy: bool,
    pub max_block: Duration,
    pub close_timeout: Duration,
    pub compression: Compression,
    pub compression_level: Option<i32>,
    /// The most threads that compress beside the Sender. With 0 it does all of it.
    pub compression_threads: usize,
    pub partitioner: BuiltinPartitioner,
    /// The registered partitioner that goes before it: the key that names it, and the name.
    pub named_partitioner: Option<(&'static str, String)>,
    pub named_interceptors: Vec<String>,
    /// Sticky partitioning moves on after this many bytes.
    pub sticky_bytes: usize,
    /// Sticky partitioning favours partitions with short queues.
    pub adaptive_partitioning: bool,
    /// A topic that nothing was sent to for this long is forgotten.
    pub metadata_max_idle: Duration,
}
