//! Takes jobs from the queue: reads a batch, has it handled, and sees to what comes of it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::Handle;

use super::Event;
use super::backlog::{Phase, Task};
use super::context::{Progress, Turn};
use super::partition::{Partition, Read};
use super::policy::{Failure, Fault, LastResort, Trouble};
use super::queue::Job;
use super::shared::Shared;
use super::transactions::Transactions;
use crate::consumer::Records;
use crate::error::ErrorKind;

pub(super) struct Worker {
    pub shared: Arc<Shared>,
    pub number: usize,
    pub transactions: Option<Transactions>,
    /// The supervisor's runtime, which no handler holds up.
    pub timers: Handle,
    pub shares_thread: bool,
}

impl Worker {
    pub(super) async fn run(&self) {
        self.take_over().await;
        let (queue, mut next) = (&self.shared.queue, None);
        loop {
            if next.is_none() {
                next = queue.pop().await;
            }
            let Some((partition, task)) = next else {
                return;
            };
            next = match task {
                Task::Read => self.read(&partition),
                Task::Handle(strand) => {
                    let next = self.handle(&partition, strand).await;
                    next.and_then(|job| queue.swap(job))
                }
            };
            if self.shares_thread {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Like the consumer, it waits for a cluster that is down.
    async fn take_over(&self) {
        while let Some(transactions) = &self.transactions
            && let Err(error) = transactions.take_over().await
        {
            match error.kind() {
                _ if self.shared.deadline().is_some() => return,
                ErrorKind::TimedOut => self.shared.emit(Event::Failed(error)),
                _ => return self.shared.fail(error),
            }
        }
    }

    fn read(&self, partition: &Arc<Partition>) -> Option<Job> {
        let (shared, policy) = (&self.shared, &self.shared.options.policy);
        let (read, next) = partition.read();
        match read {
            Read::Records => {}
            Read::Nothing => shared.commits.after_last_read(),
            // The consumer tries again by itself. There are no bytes to write as a dead letter.
            Read::Failed(error, failures) => {
                shared.emit(Event::Failed(error.clone()));
                let skips = matches!(policy.last_resort, LastResort::Skip);
                if failures > policy.retries && !(skips && shared.consumer.skip(&error).is_ok()) {
                    shared.fail(error);
                }
            }
        }
        next
    }

    async fn handle(&self, partition: &Arc<Partition>, strand: u32) -> Option<Job> {
        let (shared, gauge) = (&self.shared, &self.shared.gauges[self.number]);
        let (mut piece, interruptions) = partition.begin(strand)?;
        let (records, trouble) = (&mut piece.records, &mut piece.trouble);
        let (count, is_last_resort) = plan(records, trouble);
        let later = records.split_off(count);
        let given_up = trouble.failure.as_ref().filter(|_| is_last_resort);

        let progress = Progress::default();
        let turn = Turn {
            shared,
            partition,
            gauge,
            interruptions,
            attempts: &trouble.attempts,
            transaction: None,
            progress: &progress,
        };
        let first = records.iter().next().map_or(0, |record| record.offset());
        gauge.begin(&partition.source, first);
        let ending = unless_cancelled(partition, self.attempt(records, given_up, turn)).await;
        gauge.end();

        let done = progress.done.get();
        let mut rest = records.split_off(done);
        rest.append(later);
        let is_named = matches!(&ending, Some(Err(Fault::Records(failure))) if failure.is_named);
        if shared.options.ack_mode.is_manual() && !is_last_resort && !is_named {
            records.split_off(progress.acknowledged.get());
        }
        records.done();
        *records = rest;
        shared.counts.batches.fetch_add(1, Relaxed);
        match given_up {
            Some(failure) if done > 0 => shared.emit(Event::Recovered {
                error: failure.error.clone(),
                count: done,
            }),
            _ => drop(shared.counts.handled.fetch_add(done as u64, Relaxed)),
        }

        let wait = self.conclude(ending.unwrap_or(Ok(())), records, trouble);
        if done > 0 {
            let commit = shared.commits.after_batch(&partition.source, done as u64);
            unless_cancelled(partition, commit).await;
        }
        let ticket = piece.ticket;
        let next = partition.update_and_take(|backlog| backlog.end(piece, wait.is_some()));
        if let Some(wait) = wait {
            let partition = partition.clone();
            self.timers.spawn(async move {
                tokio::time::sleep(wait).await;
                partition.update(|backlog| backlog.wake(ticket));
            });
        }
        next
    }

    /// Afterwards, the turn's progress has the records that are finished for good.
    async fn attempt(
        &self,
        records: &Records,
        given_up: Option<&Failure>,
        turn: Turn<'_>,
    ) -> Result<(), Fault> {
        let Some(transactions) = &self.transactions else {
            return self.process(records, given_up, &turn).await;
        };
        // Whatever fails drops the transaction, which aborts it. No record is then finished, so
        // the partition goes on where its last commit left off.
        let (transaction, due) = transactions.begin().await?;
        let tentative = Progress::default();
        let inner = Turn {
            transaction: Some((&transaction, due)),
            progress: &tentative,
            ..turn
        };
        self.process(records, given_up, &inner).await?;
        if let Some(last) = records.iter().take(tentative.done.get()).last() {
            transactions
                .commit(transaction, turn.partition, last.next_offset())
                .await?;
            turn.progress.done.set(tentative.done.get());
        }
        if let Some(offset) = tentative.seek.get() {
            // It fails only if the partition has gone meanwhile.
            drop(turn.partition.seek(&self.shared.consumer, offset));
        }
        Ok(())
    }

    async fn process(
        &self,
        records: &Records,
        given_up: Option<&Failure>,
        turn: &Turn<'_>,
    ) -> Result<(), Fault> {
        let (policy, progress) = (&self.shared.options.policy, turn.progress);
        let Some(Failure { error, .. }) = given_up else {
            let calls = AssertUnwindSafe(turn.partition.handler.run(records, turn));
            let judged = policy.judge(calls.catch_unwind().await, records, progress, turn.attempts);
            if let Err(Fault::Records(failure)) = &judged {
                progress.done.set(count_before(records, failure.offset));
            }
            return judged;
        };
        match &policy.last_resort {
            LastResort::Stop => return Err(Fault::Fatal(error.clone())),
            LastResort::Skip => {}
            LastResort::DeadLetters(dead_letters) => {
                let group = self.shared.settings.group_id.as_deref();
                let transaction = turn.transaction.map(|(transaction, _)| &**transaction);
                let written = dead_letters.write(records, error, group, transaction).await;
                written.map_err(|cause| {
                    let message = format_args!("no dead letter was written for \"{error}\"");
                    cause.causing(cause.kind(), message)
                })?;
            }
        }
        progress.done.set(records.len());
        Ok(())
    }

    /// Notes how a turn has ended, and says how long the records that are `left` must wait.
    fn conclude(
        &self,
        ending: Result<(), Fault>,
        left: &Records,
        trouble: &mut Trouble,
    ) -> Option<Duration> {
        let (shared, policy) = (&self.shared, &self.shared.options.policy);
        let next = left
            .iter()
            .next()
            .map_or(i64::MAX, |record| record.offset());
        trouble.attempts.retain(|offset, _| *offset >= next);
        match ending {
            Ok(()) => {
                trouble.failure.take_if(|failure| failure.offset < next);
                trouble.setbacks = 0;
                None
            }
            Err(Fault::Records(failure)) => {
                shared.emit(Event::Failed(failure.error.clone()));
                trouble.attempts.insert(failure.offset, failure.attempts);
                let failure = trouble.failure.insert(failure);
                (!failure.is_final).then(|| policy.wait_after(failure.attempts))
            }
            Err(Fault::Setback(error)) if policy.outlasts(trouble.setbacks.saturating_add(1)) => {
                shared.emit(Event::Failed(error));
                trouble.setbacks = trouble.setbacks.saturating_add(1);
                Some(policy.wait_after(trouble.setbacks))
            }
            Err(Fault::Setback(error) | Fault::Fatal(error)) => {
                shared.fail(error);
                None
            }
        }
    }
}

/// How many of `records` the next turn takes, and whether it is for the last resort.
fn plan(records: &Records, trouble: &Trouble) -> (usize, bool) {
    let Some(failure) = &trouble.failure else {
        return (usize::MAX, false);
    };
    match count_before(records, failure.offset) {
        0 if failure.is_final => (failure.count, true),
        0 => (usize::MAX, false),
        // These were aborted along with the one that failed, and get a transaction without it.
        innocent => (innocent, false),
    }
}

fn count_before(records: &Records, offset: i64) -> usize {
    records
        .iter()
        .take_while(|record| record.offset() != offset)
        .count()
}

async fn unless_cancelled<T>(partition: &Partition, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        result = work => Some(result),
        () = partition.until(|backlog| backlog.phase() == Phase::Cancelled) => None,
    }
}
