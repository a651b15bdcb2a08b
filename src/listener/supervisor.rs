//! The thread that starts the workers, keeps time for them, commits, and stops everything.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::backlog::Backlog;
use super::partition::Partition;
use super::rebalance::{await_promises, drain};
use super::shared::Shared;
use super::transactions::Transactions;
use super::worker::Worker;
use super::{Event, lock};
use crate::consumer::PartitionStreams;
use crate::error::{Error, ErrorKind};
use crate::{Producer, threads};

const MAX_THREADS: usize = 64;

/// Has the result once the container has stopped.
pub(super) type Ended = watch::Receiver<Option<Result<(), Error>>>;

/// `others` brings the errors that belong to no partition.
///
/// # Panics
/// If the system can't start a thread.
pub(super) fn spawn(
    shared: Arc<Shared>,
    others: PartitionStreams,
    producers: Vec<Transactions>,
) -> Ended {
    let (end, ended) = watch::channel(None);
    let theirs = Handle::try_current().ok();
    let work = move |shared: &Arc<Shared>| {
        threads::run_watched(shared.pulse.clone(), async {
            let closing: Vec<_> = producers.iter().map(|each| each.producer.clone()).collect();
            start_workers(shared, producers, theirs.unwrap_or_else(Handle::current));
            let result = tokio::select! {
                result = stop_when_told(shared, &closing) => result,
                never = shared.commits.run() => never,
                never = watch_consumer(shared, others) => never,
                never = watch_workers(shared) => never,
            };
            shared.emit(Event::Stopped(result.clone()));
            end.send_replace(Some(result));
        });
    };
    threads::spawn("kafjet-listener", shared, work).expect("the system can start a thread");
    ended
}

fn start_workers(shared: &Arc<Shared>, producers: Vec<Transactions>, runtime: Handle) {
    let count = shared.options.concurrency;
    let mut producers = producers.into_iter();
    let mut teams: Vec<_> = (0..count.min(MAX_THREADS)).map(|_| Vec::new()).collect();
    for number in 0..count {
        teams[number % MAX_THREADS].push(Worker {
            shared: shared.clone(),
            number,
            transactions: producers.next(),
            timers: Handle::current(),
            shares_thread: count > MAX_THREADS,
        });
    }
    for team in teams {
        let runtime = runtime.clone();
        let work = move |shared: &Arc<Shared>| {
            let run = || Ok(runtime.block_on(join_all(team.iter().map(Worker::run))));
            if let Err(error) = Error::guard(ErrorKind::Internal, run) {
                shared.fail(error);
            }
        };
        if let Err(error) = threads::spawn("kafjet-worker", shared.clone(), work) {
            let message = format_args!("a worker's thread can't be started: {error}");
            return shared.fail(Error::new(ErrorKind::Internal, message));
        }
    }
}

async fn stop_when_told(shared: &Shared, producers: &[Producer]) -> Result<(), Error> {
    shared.stop_ordered().await;
    let partitions = shared.partitions();
    let timeout = shared.settings.close_timeout;
    let is_in_time = drain(&partitions, shared.out_of_time(), timeout / 5).await;
    shared.queue.close();
    // Each failure of theirs has aborted a transaction, and has been reported then.
    join_all(producers.iter().map(|producer| producer.close(timeout))).await;
    let closed = close_consumer(shared, &partitions).await;
    lock(&shared.state).partitions.clear();
    match lock(&shared.state).failure.clone() {
        Some(error) => Err(error),
        None if is_in_time => closed,
        None => Err(Error::new(
            ErrorKind::TimedOut,
            "handlers outlasted the timeout for stopping and were cancelled; their records will come again",
        )),
    }
}

/// A member gives up its partitions as in a rebalance: the application's hook may be what uses the
/// acknowledgements, so it runs before they are awaited.
async fn close_consumer(shared: &Shared, partitions: &[Arc<Partition>]) -> Result<(), Error> {
    let (consumer, timeout) = (&shared.consumer, shared.settings.close_timeout);
    if !consumer.has_revocation_ahead() {
        await_promises(shared, partitions, timeout).await;
        return consumer.close(timeout).await;
    }
    let left = shared
        .deadline()
        .map(|time| Instant::from(time) - Instant::now());
    let revoked = shared.revoked.notified();
    // Hooks get half of the time for closing. What they leave unused is taken back.
    let mut closed = consumer.close(timeout + 2 * timeout.min(left.unwrap_or_default()));
    tokio::select! {
        result = &mut closed => return result,
        () = revoked => drop(consumer.close(timeout)),
    }
    closed.await
}

async fn watch_consumer(shared: &Shared, mut others: PartitionStreams) -> ! {
    // The streams are not needed: the hooks make their own, in order with the revocations.
    while let Some(next) = others.next().await {
        let Err(error) = next else { continue };
        // A connection's error comes here only if retrying can't mend it.
        let is_refusal = match error.kind() {
            ErrorKind::Connection => shared.consumer.health().is_err(),
            kind => kind == ErrorKind::Unauthorized,
        };
        match is_refusal || shared.consumer.is_closed() {
            true => shared.fail(error),
            false => shared.emit(Event::Failed(error)),
        }
    }
    // A hook may have closed it.
    shared.stop(Duration::ZERO, None);
    std::future::pending().await
}

async fn watch_workers(shared: &Shared) -> ! {
    let options = &shared.options;
    let period = (options.idle_after.min(options.stalled_after) / 8).max(Duration::from_millis(5));
    let (mut batches, mut active_at, mut told_at) = (0, Instant::now(), Instant::now());
    loop {
        sleep(period).await;
        let now = Instant::now();
        let stalls = shared
            .gauges
            .iter()
            .filter_map(|gauge| gauge.sample(now.into(), options.stalled_after));
        stalls.for_each(|event| shared.emit(event));
        let before = std::mem::replace(&mut batches, shared.counts.batches.load(Relaxed));
        let has_work = shared
            .partitions()
            .iter()
            .any(|partition| !partition.inspect(Backlog::is_empty));
        if batches != before || has_work {
            (active_at, told_at) = (now, now);
        } else if now - told_at >= options.idle_after {
            told_at = now;
            shared.emit(Event::Idle(now - active_at));
        }
    }
}
