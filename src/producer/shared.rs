//! What a producer's handles and its Sender have in common.

use std::cell::{RefCell, RefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam::channel;
use thread_local::ThreadLocal;

use super::accumulator::{Accumulator, Urgency};
use super::chain::Chain;
use super::failure::sender_died;
use super::hooks::Hooks;
use super::ledger::Ledger;
use super::local::Local;
use super::sender::{Inbox, Order};
use crate::answer::{Answer, Awaited};
use crate::config::ProducerSettings;
use crate::error::{Error, ErrorKind};
use crate::stats::{ClusterTally, ProducerTally, Refusals, Tally};
use crate::threads::{Pulse, works_for};

pub(crate) struct Shared {
    pub accumulator: Accumulator,
    pub chain: Chain,
    pub ledger: Arc<Ledger>,
    pub tally: Box<Tally<ProducerTally>>,
    pub cluster_tally: Arc<Tally<ClusterTally>>,
    pub refusals: Refusals,
    pub pulse: Arc<Pulse>,
    pub settings: ProducerSettings,
    /// Made once, because `try_send` may be refused millions of times a second.
    pub full: Error,
    /// The transaction whose commit was last asked for.
    pub committing: AtomicU64,
    /// The last commit's transaction and result, once the Sender has ended.
    pub last_commit: OnceLock<(u64, Result<(), Error>)>,
    locals: ThreadLocal<RefCell<Local>>,
    orders: channel::Sender<Order>,
}

impl Shared {
    pub(crate) fn new(settings: ProducerSettings, hooks: Hooks) -> (Arc<Self>, Inbox) {
        let (accumulator, activity) = Accumulator::new(&settings);
        let (orders, order_receiver) = channel::unbounded();
        let full = format_args!(
            "buffer.memory ({} bytes), or this destination's share of it, is used up",
            settings.buffer_memory
        );
        let shared = Self {
            accumulator,
            chain: Chain::new(&settings, hooks),
            ledger: Arc::default(),
            tally: Box::default(),
            cluster_tally: Arc::default(),
            refusals: Refusals::new(),
            pulse: Arc::new(Pulse::new()),
            full: Error::new(ErrorKind::Full, full),
            committing: AtomicU64::new(0),
            last_commit: OnceLock::new(),
            locals: ThreadLocal::new(),
            orders,
            settings,
        };
        (
            Arc::new(shared),
            Inbox {
                activity,
                orders: order_receiver,
            },
        )
    }

    /// Runs `work` with this thread's state, or with a fresh one if a partitioner is sending or
    /// the thread is ending.
    #[inline(always)]
    pub(super) fn with_local<T>(&self, work: impl FnOnce(&mut Local) -> T) -> T {
        let (mut own, mut spare);
        let cell = self.locals.get().or_else(|| self.new_local());
        let local = match cell.and_then(|cell| cell.try_borrow_mut().ok()) {
            Some(borrowed) => {
                own = borrowed;
                &mut *own
            }
            None => {
                spare = Box::new(Local::new(fastrand::Rng::new()));
                &mut *spare
            }
        };
        local.keep_current(&self.accumulator);
        work(local)
    }

    /// A thread-local's destructor may send after `ThreadLocal` has given up the thread's id.
    /// Asking for another panics, and there that would abort the process.
    #[cold]
    fn new_local(&self) -> Option<&RefCell<Local>> {
        // It is destroyed with that id. Only if another crate had asked for the id before, and
        // this is the thread's first send, does it come to the panic.
        thread_local!(static RUNNING: Box<()> = Box::default());
        let fresh = || RefCell::new(Local::new(fastrand::Rng::new()));
        let create = || RUNNING.try_with(|_| self.locals.get_or(fresh)).ok();
        catch_unwind(AssertUnwindSafe(create)).ok()?
    }

    /// This thread's state, if it has any that is not in use.
    #[inline(always)]
    pub(super) fn local_if_free(&self) -> Option<RefMut<'_, Local>> {
        self.locals.get()?.try_borrow_mut().ok()
    }

    /// Whether waiting for the producer on this thread could be waiting for itself.
    pub(super) fn is_own_thread(&self) -> bool {
        works_for(self)
    }

    pub(crate) fn tell(&self, order: Order) {
        // A Sender that has ended drops the order, and with it the means to answer.
        let _ = self.orders.send(order);
        self.accumulator.doorbell.ring(Urgency::Now);
    }

    pub(super) async fn ask<T>(
        self: &Arc<Self>,
        order: impl FnOnce(Answer<T>) -> Order,
    ) -> Result<T, Error> {
        let (answer, receiver) = Answer::new();
        self.tell(order(answer));
        self.clone().receive(receiver).await
    }

    pub(super) async fn receive<T>(self: Arc<Self>, answer: Awaited<T>) -> Result<T, Error> {
        answer.await.unwrap_or_else(|_| Err(self.why_closed()))
    }

    pub(crate) fn why_closed(&self) -> Error {
        self.accumulator.topics.closed().unwrap_or_else(sender_died)
    }

    /// How long a call that needs a broker's answer waits. `max.block.ms` alone would not do,
    /// since services set it to 0 so that sends never wait.
    pub(crate) fn patience(&self) -> Duration {
        self.settings
            .max_block
            .max(self.settings.client.request_timeout)
    }
}
