//! Waits until the buffer has room, without a record and without holding anyone up.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;

use crate::producer::accumulator::{Account, Budget, Line, Need, Turn, Urgency};
use crate::producer::shared::Shared;

/// The buffer counts as full with less free than this, or than a sixteenth of it.
const ENOUGH: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Room(Option<Arc<Watch>>);

/// A place in the line for memory, which is given up as soon as its turn comes. A layer that sheds
/// load may never poll again, and the line must not wait for that.
struct Watch {
    budget: Weak<Budget>,
    turn: Turn,
    has_left: AtomicBool,
    task: AtomicWaker,
}

impl Room {
    #[inline]
    pub(super) fn poll(&mut self, shared: &Shared, cx: &mut Context<'_>) -> Poll<()> {
        let budget = &shared.accumulator.budget;
        let bytes = ENOUGH.min(budget.limit() / 16);
        while budget.free() < bytes {
            match &self.0 {
                Some(watch) if watch.is_waiting(cx) => return Poll::Pending,
                _ => self.0 = Some(Watch::join(shared, bytes)),
            }
        }
        if let Some(watch) = self.0.take() {
            watch.leave();
        }
        Poll::Ready(())
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.0.iter().for_each(|watch| watch.leave());
    }
}

impl Watch {
    /// The caller must look at the budget again: memory may have come just before.
    #[cold]
    fn join(shared: &Shared, bytes: usize) -> Arc<Self> {
        let budget = &shared.accumulator.budget;
        let need = Need {
            line: Line::Main,
            bytes,
            account: Account::UNKNOWN,
        };
        // All in the line must wait equally long. With no `max.block.ms`, only watches stand in it.
        let patience = Some(shared.settings.max_block).filter(|time| !time.is_zero());
        let deadline = Instant::now() + patience.unwrap_or(Duration::from_secs(60));
        let (turn, is_first) = budget.gate.join(need, deadline);
        let watch = Arc::new(Self {
            budget: Arc::downgrade(budget),
            turn,
            has_left: AtomicBool::new(false),
            task: AtomicWaker::new(),
        });
        if !budget.gate.listen(turn, &Waker::from(watch.clone())) {
            watch.leave();
        }
        if is_first {
            // Lingering batches go at once while anyone waits.
            shared.accumulator.doorbell.ring(Urgency::Now);
        }
        watch
    }

    fn is_waiting(&self, cx: &mut Context<'_>) -> bool {
        self.task.register(cx.waker());
        // SeqCst: `wake` sets this before it looks for the task.
        !self.has_left.load(SeqCst)
    }

    fn leave(&self) {
        self.has_left.store(true, SeqCst);
        if let Some(budget) = self.budget.upgrade() {
            budget.gate.leave(self.turn);
        }
    }
}

impl Wake for Watch {
    /// Leaving wakes the next watch, which leaves in turn. A list keeps that from nesting as deep
    /// as the line is long.
    fn wake(self: Arc<Self>) {
        thread_local! {
            /// It is `None` between calls. With no destructor, it serves a thread that is ending too.
            static WOKEN: RefCell<ManuallyDrop<Option<Vec<Arc<Watch>>>>> =
                const { RefCell::new(ManuallyDrop::new(None)) };
        }
        let is_nested = WOKEN.with_borrow_mut(|woken| {
            let is_nested = woken.is_some();
            woken.get_or_insert_default().push(self);
            is_nested
        });
        if is_nested {
            return;
        }
        let next = |woken: &mut ManuallyDrop<Option<Vec<_>>>| {
            woken.take_if(|woken| woken.is_empty());
            woken.as_mut()?.pop()
        };
        let mut gone: Vec<Arc<Self>> = Vec::new();
        while let Some(watch) = WOKEN.with_borrow_mut(next) {
            watch.leave();
            gone.push(watch);
        }
        gone.iter().for_each(|watch| watch.task.wake());
    }
}
