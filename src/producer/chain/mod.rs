//! What a record goes through on the caller's thread: interceptors, serializers, partitioner.

mod hash;
pub(super) mod interceptor;
pub(super) mod partitioner;
pub mod serializer;
pub(super) mod typed;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use self::interceptor::{Action, Interceptor, Outgoing};
use self::partitioner::Partitioning;
use super::hooks::{DeliveryCallback, Hooks};
use super::{Record, SendError, Written};
use crate::config::ProducerSettings;
use crate::error::{Error, ErrorKind, survive};

pub(crate) struct Chain {
    id: u32,
    interceptors: Vec<Arc<dyn Interceptor>>,
    callback: Option<Arc<DeliveryCallback>>,
    pub partitioning: Partitioning,
    /// Something wants to hear each record's outcome.
    pub observes: bool,
}

/// How many of a chain's interceptors a record has passed. They are not run on it again.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Progress {
    chain: u32,
    passed: u32,
}

impl Chain {
    pub(crate) fn new(settings: &ProducerSettings, hooks: Hooks) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            observes: !hooks.interceptors.is_empty() || hooks.callback.is_some(),
            partitioning: Partitioning::new(settings, hooks.partitioner),
            interceptors: hooks.interceptors,
            callback: hooks.callback,
        }
    }

    /// The progress of a record that was accepted.
    pub(crate) fn end(&self) -> Progress {
        Progress {
            chain: self.id,
            passed: self.interceptors.len() as u32,
        }
    }

    /// Runs the interceptors and the serializers.
    #[inline(always)]
    pub(crate) fn prepare(&self, record: &mut Record<'_>) -> Result<Action, Error> {
        if self.interceptors.is_empty() && record.key.has_bytes() && record.value.has_bytes() {
            return Ok(Action::Send);
        }
        self.run(record)
    }

    #[inline(never)]
    fn run(&self, record: &mut Record<'_>) -> Result<Action, Error> {
        if record.progress.chain != self.id {
            record.progress = Progress {
                chain: self.id,
                passed: 0,
            };
        }
        for interceptor in &self.interceptors[record.progress.passed as usize..] {
            if Error::guard(ErrorKind::Interceptor, || {
                interceptor.on_send(&mut Outgoing(record))
            })? == Action::Filter
            {
                return Ok(Action::Filter);
            }
            record.progress.passed += 1;
        }
        record.serialize()?;
        Ok(Action::Send)
    }

    /// Tells the interceptors and the producer's callback. Returns true if a callback has taken
    /// the result without panicking.
    pub(crate) fn acknowledge(
        &self,
        token: Option<u64>,
        result: Result<Written, SendError>,
    ) -> bool {
        for interceptor in &self.interceptors {
            survive("an interceptor's on_acknowledgement", || {
                interceptor.on_acknowledgement(token, result.as_ref())
            });
        }
        self.callback.as_ref().is_some_and(|callback| {
            survive("the delivery callback", || {
                callback(token, result);
                Ok(())
            })
        })
    }

    pub(crate) fn close(&self) {
        for interceptor in &self.interceptors {
            survive("an interceptor's on_close", || interceptor.on_close());
        }
    }

    #[inline(always)]
    pub(crate) fn has_interceptors(&self) -> bool {
        !self.interceptors.is_empty()
    }
}
