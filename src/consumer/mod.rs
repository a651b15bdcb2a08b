//! Reading records, alone or in a group. Start with [`Consumer`].
//!
//! An engine on a thread of its own fetches ahead, keeps the membership and commits. It shares one
//! lock with the readers, which they take once for a poll or a block of records.

mod aborted;
mod assignor;
mod bell;
mod block;
mod chunk;
mod config;
mod control;
mod decode;
pub mod deserializer;
mod engine;
mod handle;
mod hooks;
mod interceptor;
mod lane;
mod lineage;
mod marks;
mod meter;
#[cfg(all(test, kafjet_loom))]
mod models;
mod offsets;
mod order;
mod progress;
mod reading;
mod record;
mod records;
mod shared;
mod stats;
mod stock;
mod streams;
mod supervised;

pub use self::assignor::{Assignor, GroupMember};
pub use self::config::ConsumerConfig;
pub use self::control::Offset;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub use self::engine::sim;
pub use self::handle::Consumer;
pub use self::hooks::Rebalance;
pub use self::interceptor::{Incoming, Interceptor};
pub use self::order::Pending;
pub use self::record::{ConsumerRecord, RecordRef};
pub use self::records::{Batch, IntoIter, Iter, Records};
pub use self::streams::{PartitionStream, PartitionStreams, RecordStream};
pub(crate) use self::supervised::{Receipt, TakenHooks};
pub use crate::config::{GroupProtocol, Isolation, OffsetReset};
