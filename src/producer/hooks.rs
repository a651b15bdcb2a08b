//! The application's own code in a producer.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::{Interceptor, Partitioner, ProducerConfig, SendError, Written};
use crate::config::keys::producer::{INTERCEPTORS, PARTITIONERS};
use crate::config::kinds::Kind;
use crate::config::{ConfigError, ProducerSettings};

pub(crate) type DeliveryCallback = dyn Fn(Option<u64>, Result<Written, SendError>) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub interceptors: Vec<Arc<dyn Interceptor>>,
    pub partitioner: Option<Arc<dyn Partitioner>>,
    pub callback: Option<Arc<DeliveryCallback>>,
    pub named_interceptors: BTreeMap<String, Arc<dyn Interceptor>>,
    named_partitioners: BTreeMap<String, Arc<dyn Partitioner>>,
}

impl Hooks {
    /// Puts to use the registered hooks that the settings name.
    pub(super) fn resolve(mut self, settings: &ProducerSettings) -> Result<Self, ConfigError> {
        let named = settings.named_interceptors.iter().map(|name| {
            let found = self.named_interceptors.get(name).cloned();
            found.ok_or_else(|| {
                let reason = format!("{name:?} was not given to `register_interceptor`");
                ConfigError::invalid(INTERCEPTORS.name, reason)
            })
        });
        self.interceptors
            .splice(..0, named.collect::<Result<Vec<_>, _>>()?);
        if let Some((key, name)) = &settings.named_partitioner {
            let Some(found) = self.named_partitioners.get(name) else {
                let reason = format!(
                    "expected a name given to `register_partitioner`, or {}; got {name:?}",
                    PARTITIONERS.expected()
                );
                return Err(ConfigError::invalid(key, reason));
            };
            if self.partitioner.replace(found.clone()).is_some() {
                let reason = "a producer has one partitioner of the application's";
                return Err(ConfigError::conflict(key, "partitioner", reason));
            }
        }
        Ok(self)
    }
}

impl ProducerConfig {
    /// Adds an interceptor. They run in the order in which they were added.
    #[must_use]
    pub fn interceptor(mut self, interceptor: impl Interceptor) -> Self {
        self.hooks.interceptors.push(Arc::new(interceptor));
        self
    }

    /// Chooses partitions with the application's own code.
    #[must_use]
    pub fn partitioner(mut self, partitioner: impl Partitioner) -> Self {
        self.hooks.partitioner = Some(Arc::new(partitioner));
        self
    }

    /// Gives a partitioner a name for `partitioner.class`. A built-in name keeps its meaning.
    #[must_use]
    pub fn register_partitioner(
        mut self,
        name: impl Into<String>,
        partitioner: impl Partitioner,
    ) -> Self {
        self.hooks
            .named_partitioners
            .insert(name.into(), Arc::new(partitioner));
        self
    }

    /// Calls `callback` with the [token](crate::Record::token) and the outcome of every accepted
    /// record. A failure that it has been given does not fail a later flush.
    ///
    /// Callbacks run on a thread of their own, one at a time. For a filtered record, and for those
    /// of a group that a close overtakes, they run at once on the caller's. A batch's memory is
    /// held until its callbacks return, so slow ones slow the senders down. A callback may send
    /// and flush, but a send from it does not wait for memory.
    #[must_use]
    pub fn on_delivery(
        mut self,
        callback: impl Fn(Option<u64>, Result<Written, SendError>) + Send + Sync + 'static,
    ) -> Self {
        self.hooks.callback = Some(Arc::new(callback));
        self
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks")
            .field("interceptors", &self.interceptors.len())
            .field("partitioner", &self.partitioner.is_some())
            .field("callback", &self.callback.is_some())
            .finish()
    }
}
