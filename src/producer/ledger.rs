//! The failures that the application has not seen, which make `flush` and `close` fail.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::error::Error;
use crate::poison::IgnorePoison;

#[derive(Default)]
pub(crate) struct Ledger(Mutex<State>);

#[derive(Default)]
struct State {
    /// The number of the next failed batch. A handle's cursor is such a number.
    next: u64,
    /// Failures that a delivery may yet see, each with its count of unseen records.
    open: BTreeMap<u64, (Error, u32)>,
    /// The newest failure that none ever will. It stands for all such, which bounds the memory.
    missed: Option<(u64, Error)>,
    /// The newest commit that failed unseen, with its transaction, and the one that stands for
    /// all before it.
    commit: Option<(u64, (u64, Error))>,
    missed_commit: Option<(u64, Error)>,
}

/// One failed batch's line in the ledger.
pub(crate) struct Entry {
    ledger: Arc<Ledger>,
    number: u64,
}

impl Ledger {
    pub(crate) fn enter(self: &Arc<Self>, error: Error, records: u32) -> Entry {
        let mut state = self.lock();
        let number = state.next;
        state.next += 1;
        state.open.insert(number, (error, records));
        Entry {
            ledger: self.clone(),
            number,
        }
    }

    /// Notes a failed commit, which [`Self::forgive`] does not forget.
    pub(crate) fn enter_commit(&self, transaction: u64, error: Error) {
        let mut state = self.lock();
        let line = (state.next, error);
        if let Some((_, older)) = state.commit.replace((transaction, line)) {
            state.missed_commit = Some(older);
        }
        state.next += 1;
    }

    /// The application has been given the result of this transaction's commit.
    pub(crate) fn commit_seen(&self, transaction: u64) {
        self.lock()
            .commit
            .take_if(|(failed, _)| *failed == transaction);
    }

    /// The newest unseen failure from `cursor` on, and the cursor that is past it.
    pub(crate) fn unseen(&self, cursor: u64) -> Option<(Error, u64)> {
        let state = self.lock();
        let open = state
            .open
            .last_key_value()
            .map(|(number, (error, _))| (number, error));
        let missed = state
            .missed
            .iter()
            .chain(&state.missed_commit)
            .chain(state.commit.iter().map(|(_, line)| line))
            .map(|(number, error)| (number, error));
        let (number, error) = open
            .into_iter()
            .chain(missed)
            .max_by_key(|(number, _)| **number)?;
        (*number >= cursor).then(|| (error.clone(), number + 1))
    }

    /// Forgets every record's failure: the end of their transaction has told the application.
    pub(crate) fn forgive(&self) {
        let mut state = self.lock();
        state.open.clear();
        state.missed = None;
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().ignore_poison()
    }
}

impl Entry {
    /// The application has been given the error of this many more records.
    pub(crate) fn seen(&self, records: u32) {
        let mut state = self.ledger.lock();
        if let Some((_, unseen)) = state.open.get_mut(&self.number) {
            *unseen = unseen.saturating_sub(records);
            if *unseen == 0 {
                state.open.remove(&self.number);
            }
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut state = self.ledger.lock();
        if let Some((error, _)) = state.open.remove(&self.number)
            && state
                .missed
                .as_ref()
                .is_none_or(|(newest, _)| *newest < self.number)
        {
            state.missed = Some((self.number, error));
        }
    }
}
