//! The producer: a [chain] on the caller's thread feeds the [accumulator], which the [sender] drains.

mod accumulator;
#[cfg(any(feature = "sink", feature = "tower"))]
pub mod adapters;
mod admission;
mod chain;
mod clock;
mod config;
mod delivery;
mod failure;
mod group;
mod group_delivery;
mod handle;
mod hooks;
#[cfg(feature = "internals")]
pub mod internals;
mod ledger;
mod local;
#[cfg(all(test, kafjet_loom))]
mod models;
mod payload;
mod quick;
mod record;
mod scratch;
mod sender;
mod sending;
mod shared;
mod shutdown;
mod stats;
mod transaction;

pub use self::chain::interceptor::{Action, Interceptor, Outgoing};
pub use self::chain::partitioner::{Partitioner, Placement};
pub use self::chain::serializer;
pub use self::config::ProducerConfig;
pub use self::delivery::{Delivery, Written};
pub use self::failure::{Outcome, SendError};
pub use self::group_delivery::{GroupDelivery, GroupError};
pub use self::handle::Producer;
pub use self::payload::Payload;
pub use self::record::Record;
pub use self::transaction::Transaction;
