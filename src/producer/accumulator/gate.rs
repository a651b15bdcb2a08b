//! The callers that wait for memory, served in order.
//!
//! Those short of memory as a whole stand in the main line. Those held by their destination's
//! share stand in a line for that lane, where they block nobody else. While nobody waits, a send
//! only reads one flag here.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

use std::time::Instant;

use foldhash::HashMap;

use super::budget::{Account, Budget};
use super::sync::{AtomicBool, AtomicU64, AtomicUsize, Mutex, MutexGuard};
use crate::poison::IgnorePoison;

/// A waiter's place in the order of arrival.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn(u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Line {
    Main,
    /// With no partition, it is the topic's parking lane.
    Lane {
        topic: u64,
        partition: Option<u32>,
    },
}

/// What a refused caller waits for, and where.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Need {
    pub line: Line,
    pub bytes: usize,
    pub account: Account,
}

#[derive(Default)]
pub(crate) struct Gate {
    occupied: AtomicBool,
    /// What all waiters need, or `usize::MAX` if one is held by a share, and a bit for each of
    /// their callers. With these, most newcomers can pass without the lock.
    wanted: AtomicUsize,
    callers: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next_turn: u64,
    waiters: BTreeMap<Turn, Waiter>,
    lines: HashMap<Line, Members>,
    /// How many waiters there are for each [`Caller::bit`].
    callers: BTreeMap<u64, usize>,
}

#[derive(Default)]
struct Members {
    turns: BTreeSet<Turn>,
    /// What they need in all, and how many of them each caller has.
    bytes: usize,
    callers: HashMap<Caller, usize>,
}

struct Waiter {
    need: Need,
    caller: Caller,
    deadline: Instant,
    /// `None` once woken, until it is polled again.
    waker: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Caller {
    Task(tokio::task::Id),
    /// By the address of one of its locals, which is quicker to get than its id.
    Thread(usize),
}

impl Need {
    fn is_met(&self, budget: &Budget) -> bool {
        match self.line {
            Line::Main => self.bytes <= budget.free(),
            Line::Lane { .. } => {
                budget.within_share(self.bytes, self.account)
                    && !budget.waits_for_the_stuck(self.bytes)
            }
        }
    }
}

impl Caller {
    fn current() -> Self {
        thread_local!(static MARK: u8 = const { 0 });
        tokio::task::try_id().map_or_else(
            || Self::Thread(MARK.with(|mark| std::ptr::from_ref(mark).addr())),
            Self::Task,
        )
    }

    fn bit(self) -> u64 {
        1 << (foldhash::quality::FixedState::default().hash_one(self) % 64)
    }
}

impl Gate {
    #[inline(always)]
    pub(crate) fn is_occupied(&self) -> bool {
        self.occupied.load(SeqCst)
    }

    /// Whether a newcomer that needs `bytes` is certain to have nobody ahead of it. Waiters that
    /// have been woken can take milliseconds to get a core, and all sends come here meanwhile.
    #[inline(never)]
    pub(crate) fn lets_pass(&self, bytes: usize, budget: &Budget) -> bool {
        self.wanted.load(SeqCst).saturating_add(bytes) <= budget.free().min(usize::MAX - 1)
            && self.callers.load(SeqCst) & Caller::current().bit() == 0
    }

    /// The line in which someone is ahead of `turn`, or of a newcomer, bound for `lane`.
    ///
    /// A newcomer passes a line if there is memory for all of it as well, and none of it is the
    /// newcomer's own. Otherwise busy threads would keep rejoining a line that never ends.
    pub(super) fn line_ahead(
        &self,
        turn: Option<Turn>,
        lane: Line,
        bytes: usize,
        budget: &Budget,
    ) -> Option<Line> {
        let state = self.lock();
        let is_ahead = |line: &Line| match (state.head(*line), turn) {
            (None, _) => false,
            (Some(head), Some(turn)) => head < turn,
            (Some(head), None) => {
                let members = &state.lines[line];
                let all = Need {
                    bytes: members.bytes + bytes,
                    ..state.waiters[&head].need
                };
                all.bytes > budget.free()
                    || !all.is_met(budget)
                    || members.callers.contains_key(&Caller::current())
            }
        };
        let parking = match lane {
            Line::Lane { topic, .. } => Line::Lane {
                topic,
                partition: None,
            },
            Line::Main => lane,
        };
        [parking, lane, Line::Main].into_iter().find(is_ahead)
    }

    /// Joins the end of a line. Also says whether this is the only waiter.
    pub(crate) fn join(&self, need: Need, deadline: Instant) -> (Turn, bool) {
        self.change(|state, _| {
            let turn = Turn(state.next_turn);
            state.next_turn += 1;
            state.insert(
                turn,
                Waiter {
                    need,
                    caller: Caller::current(),
                    deadline,
                    waker: None,
                },
            );
            (turn, state.waiters.len() == 1)
        })
    }

    /// Stores the waker ahead of an attempt. Returns false if the wait has expired.
    pub(crate) fn listen(&self, turn: Turn, waker: &Waker) -> bool {
        let waker = Some(waker.clone());
        let old = self
            .lock()
            .waiters
            .get_mut(&turn)
            .map(|waiter| std::mem::replace(&mut waiter.waker, waker));
        old.is_some()
    }

    /// Keeps the waiter's turn, with another need and maybe in another line. Says whether it
    /// could go on at once.
    pub(crate) fn update(&self, turn: Turn, need: Need, budget: &Budget) -> bool {
        self.change(|state, woken| {
            let Some(waiter) = state.remove(turn) else {
                return true;
            };
            let old = waiter.need.line;
            state.insert(turn, Waiter { need, ..waiter });
            if old != need.line {
                state.wake_after(old, woken);
            }
            state.head(need.line) == Some(turn) && need.is_met(budget)
        })
    }

    pub(crate) fn leave(&self, turn: Turn) {
        let _waiter = self.change(|state, woken| {
            state
                .remove(turn)
                .inspect(|waiter| state.wake_after(waiter.need.line, woken))
        });
    }

    /// Ends the waits that are overdue, and returns the next deadline. All wait equally long.
    pub(crate) fn expire(&self, now: Instant) -> Option<Instant> {
        if !self.is_occupied() {
            return None;
        }
        self.change(|state, woken| {
            loop {
                let (&turn, waiter) = state.waiters.first_key_value()?;
                if now < waiter.deadline {
                    return Some(waiter.deadline);
                }
                let waiter = state.remove(turn)?;
                woken.extend(waiter.waker);
                state.wake_after(waiter.need.line, woken);
            }
        })
    }

    pub(super) fn wake_those_that_fit(&self, budget: &Budget) {
        if self.is_occupied() {
            self.wake_heads_if(|need| need.is_met(budget));
        }
    }

    /// Has the first of each line try again, after a change other than freed memory. It always
    /// takes the lock, so a caller that is joining either is woken or sees the change.
    pub(crate) fn wake_heads(&self) {
        self.wake_heads_if(|_| true);
    }

    fn wake_heads_if(&self, fits: impl Fn(&Need) -> bool) {
        self.change(|state, woken| {
            for head in state.lines.values().filter_map(|line| line.turns.first()) {
                let waiter = state
                    .waiters
                    .get_mut(head)
                    .filter(|waiter| waiter.waker.is_some() && fits(&waiter.need));
                woken.extend(waiter.and_then(|waiter| waiter.waker.take()));
            }
        });
    }

    /// Wakers are foreign code, so they run after the lock is released.
    fn change<T>(&self, change: impl FnOnce(&mut State, &mut Vec<Waker>) -> T) -> T {
        let mut woken = Vec::new();
        let mut state = self.lock();
        let result = change(&mut state, &mut woken);
        let wanted = match (state.lines.len(), state.lines.get(&Line::Main)) {
            (0, _) => 0,
            (1, Some(main)) => main.bytes,
            _ => usize::MAX,
        };
        self.wanted.store(wanted, SeqCst);
        self.callers.store(state.callers.keys().sum(), SeqCst);
        // SeqCst: see `Budget::used`.
        self.occupied.store(!state.waiters.is_empty(), SeqCst);
        drop(state);
        woken.into_iter().for_each(super::wake);
        result
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().ignore_poison()
    }
}

impl State {
    fn head(&self, line: Line) -> Option<Turn> {
        self.lines.get(&line)?.turns.first().copied()
    }

    fn insert(&mut self, turn: Turn, waiter: Waiter) {
        let line = self.lines.entry(waiter.need.line).or_default();
        line.turns.insert(turn);
        line.bytes += waiter.need.bytes;
        *self.callers.entry(waiter.caller.bit()).or_default() += 1;
        *line.callers.entry(waiter.caller).or_default() += 1;
        self.waiters.insert(turn, waiter);
    }

    fn remove(&mut self, turn: Turn) -> Option<Waiter> {
        let waiter = self.waiters.remove(&turn)?;
        let sharing = self.callers.get_mut(&waiter.caller.bit())?;
        *sharing -= 1;
        if *sharing == 0 {
            self.callers.remove(&waiter.caller.bit());
        }
        let line = self.lines.get_mut(&waiter.need.line)?;
        line.turns.remove(&turn);
        line.bytes -= waiter.need.bytes;
        let count = line.callers.get_mut(&waiter.caller)?;
        *count -= 1;
        if *count == 0 {
            line.callers.remove(&waiter.caller);
        }
        if line.turns.is_empty() {
            self.lines.remove(&waiter.need.line);
        }
        Some(waiter)
    }

    /// Someone has left `line`, so its first may go on.
    fn wake_after(&mut self, line: Line, woken: &mut Vec<Waker>) {
        woken.extend(
            self.head(line)
                .and_then(|head| self.waiters.get_mut(&head)?.waker.take()),
        );
    }
}
