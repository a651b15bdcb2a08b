//! Gives each batch its one verdict, and tells whoever waits for it.

use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::batch::{Batch, Origin};
use super::callbacks::Callbacks;
use super::flush::Eras;
use crate::answer::Answer;
use crate::error::{Error, ErrorKind};
use crate::logging::rate_limited;
use crate::producer::Outcome;
use crate::producer::accumulator::{
    Builder, Counted, Finished, Promise, Receipt, Sealed, Stored, Ticket, Verdict,
};
use crate::producer::delivery::result_of;
use crate::producer::failure::{Failure, Remains, mark_seen};
use crate::producer::shared::Shared;

pub(super) struct Settler {
    shared: Arc<Shared>,
    /// Each flush comes with whether it waits for callbacks.
    eras: Eras<(Answer<()>, bool)>,
    pub callbacks: Callbacks,
    next_id: u64,
    failed_records: u64,
}

/// A batch that has left its lane, in which callers may still be writing.
pub(super) struct Taken {
    pub sealed: Sealed,
    origin: Origin,
}

impl Settler {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            callbacks: Callbacks::new(shared.clone()),
            shared,
            eras: Eras::new(),
            next_id: 0,
            failed_records: 0,
        }
    }

    /// Whether every batch that has left its lane is settled.
    pub(super) fn is_idle(&self) -> bool {
        self.eras.is_empty()
    }

    pub(super) fn take(&mut self, sealed: Sealed, since: std::time::Instant) -> Taken {
        let era = self.eras.current();
        self.eras.enter(era);
        Taken {
            sealed,
            origin: Origin { since, era },
        }
    }

    pub(super) fn finish(&mut self, taken: Taken) -> Box<Batch> {
        self.next_id += 1;
        let finished = taken.sealed.finish(&self.shared.accumulator.budget);
        self.shared.tally.lock().taken += u64::from(finished.records.count);
        Batch::new(self.next_id, finished, taken.origin)
    }

    /// `answer` is given once every batch taken so far is settled.
    pub(super) fn flush(&mut self, answer: Answer<()>, after_callbacks: bool) {
        self.eras.end((answer, after_callbacks));
    }

    pub(super) fn answer_flushes(&mut self) {
        while let Some((answer, after_callbacks)) = self.eras.next_done() {
            let give = move || answer.send(Ok(()));
            if after_callbacks {
                self.callbacks.then(give)
            } else {
                give()
            }
        }
    }

    pub(super) fn written(
        &mut self,
        batch: Batch,
        partition: i32,
        base_offset: Option<i64>,
        append_time: Option<i64>,
    ) {
        let topic = &batch.promise.receipt().topic;
        self.shared.tally.lock().written(topic, batch.records.count);
        self.settle(
            batch,
            Verdict::Written {
                partition,
                base_offset,
                append_time,
            },
        );
    }

    pub(super) fn failed(&mut self, batch: Batch, partition: Option<i32>, error: &Error) {
        let records = batch.records.count;
        let outcome = if batch.maybe_written {
            Outcome::MaybeWritten
        } else {
            Outcome::NotWritten
        };
        self.failed_records += u64::from(records);
        let (topic, total) = (&*batch.promise.receipt().topic, self.failed_records);
        let kind = error.kind();
        self.shared.tally.lock().failed(topic, records, kind);
        if kind != ErrorKind::Aborted {
            rate_limited!(target: crate::SendError::LOG_TARGET, topic, partition, records, total, ?outcome, cause = kind.name(), %error, "records failed");
        }
        let failure = Failure {
            error: error.clone(),
            outcome,
            entry: Some(self.shared.ledger.enter(error.clone(), records)),
            remains: Some(Remains {
                records: batch.records.clone(),
                partition,
                progress: self.shared.chain.end(),
                decoded: OnceLock::new(),
            }),
        };
        self.settle(batch, Verdict::Failed(Box::new(failure)));
    }

    fn settle(&mut self, batch: Batch, verdict: Verdict) {
        let Batch {
            records,
            charge,
            promise,
            origin,
            ..
        } = batch;
        self.eras.leave(origin.era);
        // Memory goes back before the verdict, so that whoever hears that can use it. Callbacks
        // keep it, which bounds what can pile up behind a slow one.
        let held =
            (self.shared.chain.observes || promise.has_callbacks()).then_some((records, charge));
        let callbacks = promise.keep(verdict);
        if callbacks.is_empty() && !self.shared.chain.observes {
            return;
        }
        let shared = self.shared.clone();
        self.callbacks.run(move || {
            let receipt = promise.receipt();
            if let Some((records, _)) = held.as_ref().filter(|_| shared.chain.observes) {
                let mut taken = 0;
                for (index, &timestamp) in (0..).zip(records.timestamps()) {
                    let result = result_of(Ticket::new(receipt, index, timestamp));
                    taken += u32::from(shared.chain.acknowledge(records.tag(index).token, result));
                }
                if taken == records.count {
                    mark_seen(receipt, taken);
                }
            }
            callbacks
                .into_iter()
                .for_each(|callback| callback.run(receipt));
            drop(held);
        });
    }

    /// Encodes the records of `batch` anew, into batches of at most `limit` bytes for each
    /// destination that `choose` names. Their deliveries follow them. Order is kept, both in a
    /// new batch and among those of one destination.
    pub(super) fn rebuild<D: Copy + Eq + Hash>(
        &mut self,
        mut batch: Batch,
        limit: usize,
        mut choose: impl FnMut(&Stored<'_>) -> D,
    ) -> Vec<(D, Box<Batch>)> {
        Arc::get_mut(&mut batch.records)
            .into_iter()
            .for_each(|records| records.share_values());
        let mut builders: Vec<(D, Builder<'_>)> = Vec::new();
        let mut open: HashMap<D, usize> = HashMap::default();
        let mut places = Vec::with_capacity(batch.records.count as usize);
        let visited = batch.records.visit(|record| {
            let destination = choose(&record);
            let place = open.entry(destination).or_insert(usize::MAX);
            if builders
                .get(*place)
                .is_none_or(|(_, builder)| !builder.takes(&record, limit))
            {
                *place = builders.len();
                builders.push((destination, Builder::new(&self.shared.accumulator)));
            }
            let builder = &mut builders[*place].1;
            places.push((*place as u32, builder.count()));
            builder.push(&record);
        });
        visited.expect("our own records decode");

        let mut part = |builder: Builder<'_>| {
            let records = builder.finish(batch.records.pinned);
            let promise = Promise::new(Counted::new(Receipt::new(
                batch.promise.receipt().topic.clone(),
                records.base_timestamp,
            )));
            self.eras.enter(batch.origin.era);
            self.next_id += 1;
            let mut part = Batch::new(
                self.next_id,
                Finished {
                    charge: batch.charge.sibling(records.footprint()),
                    records,
                    promise,
                },
                batch.origin,
            );
            part.maybe_written = batch.maybe_written;
            part
        };
        let parts: Vec<_> = builders
            .into_iter()
            .map(|(destination, builder)| (destination, part(builder)))
            .collect();
        let batches = parts
            .iter()
            .map(|(_, part)| part.promise.receipt().clone())
            .collect();
        // No part has a verdict yet, so these only move on to wait there.
        for callback in batch.promise.keep(Verdict::Moved {
            batches,
            places: places.into(),
        }) {
            callback.run(batch.promise.receipt());
        }
        self.eras.leave(batch.origin.era);
        parts
    }
}
