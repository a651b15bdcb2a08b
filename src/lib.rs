//! A native client for Apache Kafka.
//!
//! Start at [`Producer`] to send records, and at [`Consumer`] or [`listener`] to read them. Each runs
//! on threads of its own, so it works from any executor, or from none. The manual is in the package's
//! `docs/`.

pub mod admin;
mod answer;
mod cluster;
mod config;
pub mod consumer;
mod deque;
mod error;
pub mod listener;
mod logging;
mod net;
mod pages;
mod poison;
mod prefetch;
mod producer;
mod protocol;
pub mod stats;
#[cfg(feature = "testing")]
pub mod testing;
mod threads;
mod topic;

pub use config::{Acks, ConfigError, Dialect, OAuthToken, SecurityProtocol};
pub use consumer::{Consumer, ConsumerConfig, ConsumerRecord};
pub use error::{BoxError, Error, ErrorKind, Place};
pub use net::ConnectCause;
#[cfg(any(feature = "sink", feature = "tower"))]
pub use producer::adapters;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub use producer::internals;
pub use producer::{
    Action, Delivery, GroupDelivery, GroupError, Interceptor, Outcome, Outgoing, Partitioner,
    Payload, Placement, Producer, ProducerConfig, Record, SendError, Transaction, Written,
    serializer,
};
pub use protocol::codec::Compression;
pub use topic::{GroupMetadata, PartitionInfo, PartitionOffset, TopicPartition};

/// The manual's samples, as doctests.
#[cfg(all(doctest, feature = "json"))]
#[doc = include_str!("../docs/producer.md")]
struct ProducerManual;

#[cfg(doctest)]
#[doc = include_str!("../docs/admin.md")]
struct AdminManual;

#[cfg(doctest)]
#[doc = include_str!("../docs/consumer.md")]
struct ConsumerManual;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(all(doctest, feature = "testing"))]
#[doc = include_str!("../docs/testing.md")]
struct TestingManual;

#[cfg(all(doctest, feature = "json"))]
#[doc = include_str!("../docs/listener.md")]
struct ListenerManual;

#[cfg(all(doctest, feature = "metrics", feature = "sink", feature = "tower"))]
#[doc = include_str!("../docs/operations.md")]
struct OperationsManual;

#[cfg(doctest)]
#[doc = include_str!("../docs/migration.md")]
struct MigrationManual;
