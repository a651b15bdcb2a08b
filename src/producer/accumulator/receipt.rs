//! A batch's outcome, shared by all its records' deliveries. There is no channel per record.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use foldhash::fast::FixedState;

use super::counted::Counted;
use super::sync::{Mutex, MutexGuard};
use super::wake;
use crate::poison::IgnorePoison;
use crate::producer::failure::Failure;

pub(crate) struct Receipt {
    pub topic: Arc<str>,
    /// What its tickets' timestamps are relative to.
    base_timestamp: i64,
    verdict: OnceLock<Verdict>,
    watchers: Mutex<Watchers>,
}

pub(crate) enum Verdict {
    Written {
        partition: i32,
        base_offset: Option<i64>,
        append_time: Option<i64>,
    },
    Filtered,
    Failed(Box<Failure>),
    /// The records have gone into other batches. For each: which of them, and its index there.
    Moved {
        batches: Box<[Counted<Receipt>]>,
        places: Box<[(u32, u32)]>,
    },
}

/// One record's claim on its outcome. It is two words, which travel in registers.
#[derive(Clone)]
pub(crate) struct Ticket {
    pub receipt: Counted<Receipt>,
    pub seat: Seat,
}

/// A record's place in its batch: `| timestamp delta 44 | index 20 |`.
#[derive(Clone, Copy)]
pub(crate) struct Seat(i64);

impl Seat {
    const INDEX_BITS: u32 = 20;
    /// The most records in a batch.
    pub(crate) const COUNT: u32 = 1 << Self::INDEX_BITS;

    /// Whether a batch can take a timestamp this far from its first: within 278 years.
    #[inline(always)]
    pub(crate) fn reaches(timestamp_delta: i64) -> bool {
        (timestamp_delta << Self::INDEX_BITS) >> Self::INDEX_BITS == timestamp_delta
    }

    #[inline(always)]
    pub(super) fn new(index: u32, timestamp_delta: i64) -> Self {
        Self(timestamp_delta << Self::INDEX_BITS | i64::from(index))
    }
}

/// The Sender's duty to give a verdict. If it is dropped, the records fail.
pub(crate) struct Promise(Counted<Receipt>);

type Call = Box<dyn FnOnce(Ticket) + Send>;

/// What to call with a record's ticket once that has its verdict.
pub(crate) struct Callback {
    seat: Seat,
    call: Call,
}

#[derive(Default)]
struct Watchers {
    /// By the record's index, so that polling again replaces a waker.
    wakers: HashMap<u32, Waker, FixedState>,
    callbacks: Vec<Callback>,
}

impl Receipt {
    pub(crate) fn new(topic: Arc<str>, base_timestamp: i64) -> Self {
        Self {
            topic,
            base_timestamp,
            verdict: OnceLock::new(),
            watchers: Mutex::default(),
        }
    }

    /// A receipt for filtered records.
    pub(super) fn filtered(topic: Arc<str>, base_timestamp: i64) -> Counted<Self> {
        Counted::new(Self {
            verdict: Verdict::Filtered.into(),
            ..Self::new(topic, base_timestamp)
        })
    }

    #[inline(always)]
    pub(crate) fn verdict(&self) -> Option<&Verdict> {
        self.verdict.get()
    }

    fn watchers(&self) -> MutexGuard<'_, Watchers> {
        self.watchers.lock().ignore_poison()
    }
}

impl Ticket {
    /// For record `index` of the receipt's batch.
    pub(crate) fn new(receipt: &Counted<Receipt>, index: u32, timestamp: i64) -> Self {
        Self {
            receipt: receipt.clone(),
            seat: Seat::new(index, timestamp - receipt.base_timestamp),
        }
    }

    #[inline]
    pub(crate) fn index(&self) -> u32 {
        self.seat.0 as u32 % Seat::COUNT
    }

    pub(crate) fn timestamp(&self) -> i64 {
        self.receipt.base_timestamp + (self.seat.0 >> Seat::INDEX_BITS)
    }

    /// Follows the record to the batch that has it now, and says whether that has its verdict.
    #[inline]
    pub(crate) fn is_settled(&mut self) -> bool {
        loop {
            match self.receipt.verdict() {
                Some(Verdict::Moved { batches, places }) => {
                    let (batch, index) = places[self.index() as usize];
                    *self = Self::new(&batches[batch as usize], index, self.timestamp());
                }
                verdict => return verdict.is_some(),
            }
        }
    }

    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<()> {
        while !self.is_settled() {
            let mut watchers = self.receipt.watchers();
            if self.receipt.verdict().is_none() {
                watchers
                    .wakers
                    .entry(self.index())
                    .and_modify(|kept| kept.clone_from(waker))
                    .or_insert_with(|| waker.clone());
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }

    /// Has `call` run once there is a verdict. If there is one already, hands both back.
    pub(crate) fn subscribe(mut self, call: Call) -> Option<(Self, Call)> {
        while !self.is_settled() {
            let mut watchers = self.receipt.watchers();
            if self.receipt.verdict().is_none() {
                watchers.callbacks.push(Callback {
                    seat: self.seat,
                    call,
                });
                return None;
            }
        }
        Some((self, call))
    }
}

impl Promise {
    pub(crate) fn new(receipt: Counted<Receipt>) -> Self {
        Self(receipt)
    }

    pub(crate) fn receipt(&self) -> &Counted<Receipt> {
        &self.0
    }

    pub(crate) fn has_callbacks(&self) -> bool {
        !self.0.watchers().callbacks.is_empty()
    }

    /// Gives the verdict, wakes the deliveries, and returns the callbacks to [run](Callback::run).
    pub(crate) fn keep(&self, verdict: Verdict) -> Vec<Callback> {
        // A watcher checks for the verdict under the lock, so none is added after the take.
        let _ = self.0.verdict.set(verdict);
        let Watchers { wakers, callbacks } = std::mem::take(&mut *self.0.watchers());
        wakers.into_values().for_each(wake);
        callbacks
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        if self.0.verdict().is_none() {
            for callback in self.keep(Verdict::Failed(Box::new(Failure::abandoned()))) {
                callback.run(&self.0);
            }
        }
    }
}

impl Callback {
    /// Calls back, or, if the record has moved to a batch that is still open, waits on that.
    pub(crate) fn run(self, receipt: &Counted<Receipt>) {
        let ticket = Ticket {
            receipt: receipt.clone(),
            seat: self.seat,
        };
        if let Some((ticket, call)) = ticket.subscribe(self.call) {
            call(ticket);
        }
    }
}
