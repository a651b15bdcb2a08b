//! A container that reads, commits, retries and shuts down around your handler. Start with
//! [`Listener`]. [`Template`] is a typed way to send.
//!
//! The container is one consumer. Its workers take turns at the partitions: a worker reads a batch
//! itself, and runs the handler over it in a loop that is compiled for that handler. Everything
//! else is paid once for a batch.

mod backlog;
mod builder;
mod commits;
mod container;
mod context;
mod dead_letters;
mod event;
mod gauge;
mod handler;
mod partition;
mod policy;
mod queue;
mod rebalance;
mod shared;
mod supervisor;
mod template;
mod transactions;
mod worker;

use std::sync::{Mutex, MutexGuard};

pub use self::builder::{Listener, Order};
pub use self::commits::AckMode;
pub use self::container::Container;
pub use self::context::{Acknowledgement, Context};
pub use self::dead_letters::DeadLetters;
pub use self::event::Event;
pub use self::handler::{Handler, failed_at};
pub use self::policy::ErrorPolicy;
pub use self::template::Template;

use crate::poison::IgnorePoison;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().ignore_poison()
}
