//! What a consumer's handles and its threads have in common.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use super::bell::Bell;
use super::decode::Decoder;
use super::hooks::Hooks;
use super::order::Order;
use super::stock::Stock;
use crate::GroupMetadata;
use crate::config::ConsumerSettings;
use crate::error::{Error, ErrorKind};
use crate::poison::IgnorePoison;
use crate::stats::{ClusterTally, Tally};
use crate::threads::Pulse;

pub(super) struct Shared {
    pub settings: ConsumerSettings,
    pub hooks: Hooks,
    pub decoder: Decoder,
    pub bell: Arc<Bell>,
    pub cluster_tally: Arc<Tally<ClusterTally>>,
    pub pulse: Arc<Pulse>,
    stock: Mutex<Stock>,
}

/// The stock, locked. Whoever was to be woken is woken once the lock is free.
pub(super) struct Locked<'a> {
    stock: Option<MutexGuard<'a, Stock>>,
    bell: &'a Bell,
}

impl Shared {
    pub(super) fn new(settings: ConsumerSettings, hooks: Hooks) -> Arc<Self> {
        let bell = Arc::<Bell>::default();
        let group = settings.group_id.as_ref().map(GroupMetadata::new);
        Arc::new(Self {
            decoder: Decoder::new(&settings, hooks.interceptors.clone(), bell.clone()),
            stock: Mutex::new(Stock::new(settings.memory, group)),
            bell,
            cluster_tally: Arc::default(),
            pulse: Arc::new(Pulse::new()),
            hooks,
            settings,
        })
    }

    pub(super) fn lock(&self) -> Locked<'_> {
        let stock = self.stock.lock().ignore_poison();
        Locked {
            stock: Some(stock),
            bell: &self.bell,
        }
    }

    /// Gives the engine the order that `make` draws up under the lock.
    pub(super) fn order(&self, make: impl FnOnce(&mut Stock) -> Order) {
        let mut stock = self.lock();
        let order = make(&mut stock);
        let late = stock.order(order);
        drop(stock);
        if let Some(order) = late {
            order.refuse(self.why_closed());
        }
    }

    pub(super) fn why_closed(&self) -> Error {
        self.lock().closed.clone().unwrap_or_else(closed)
    }
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the consumer is closed")
}

impl Deref for Locked<'_> {
    type Target = Stock;

    fn deref(&self) -> &Stock {
        self.stock
            .as_ref()
            .expect("the lock is held until the drop")
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Stock {
        self.stock
            .as_mut()
            .expect("the lock is held until the drop")
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let stock = &mut **self;
        let mut ring = std::mem::take(&mut stock.ring);
        ring |= stock
            .alarm
            .fetched
            .take_if(|most| stock.fetched.used() <= *most)
            .is_some();
        if stock.alarm.decoded && stock.decoded.used() <= stock.memory.decoded / 2 {
            (stock.alarm.decoded, ring) = (false, true);
        }
        let wakes = std::mem::take(&mut stock.wakes);
        self.stock = None;
        wakes.into_iter().for_each(Waker::wake);
        if ring {
            self.bell.ring();
        }
    }
}
