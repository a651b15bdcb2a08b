//! Takes partitions in and gives them up, around the application's own hooks.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep_until, timeout};

use super::backlog::{Backlog, Phase};
use super::partition::Partition;
use super::shared::Shared;
use super::{Event, lock};
use crate::consumer::{Rebalance, TakenHooks};
use crate::{ConsumerConfig, TopicPartition};

/// How long a cancelled handler is given to be dropped. Only one that blocks its thread needs it.
const GRACE: Duration = Duration::from_secs(1);

/// The hooks are made before the container that they serve.
pub(super) type Link = Arc<OnceLock<Weak<Shared>>>;

#[derive(Clone, Copy)]
enum Change {
    Assigned,
    Revoked,
    Lost,
}

pub(super) fn install_hooks(mut config: ConsumerConfig) -> (ConsumerConfig, Link) {
    let (link, theirs) = (Link::default(), Arc::new(config.take_hooks()));
    let hook = |change| {
        let (link, theirs) = (link.clone(), theirs.clone());
        move |rebalance| follow(link.clone(), theirs.clone(), change, rebalance)
    };
    let (container, commit) = (link.clone(), theirs.commit.clone());
    let config = config
        .on_assigned(hook(Change::Assigned))
        .on_revoked(hook(Change::Revoked))
        .on_lost(hook(Change::Lost))
        .on_commit(move |offsets, result| {
            if let (Err(error), Some(shared)) = (result, container.get().and_then(Weak::upgrade)) {
                shared.emit(Event::CommitFailed(error.clone()));
            }
            commit.iter().for_each(|callback| callback(offsets, result));
        });
    (config, link)
}

/// The consumer commits what is finished once this has returned.
async fn follow(link: Link, theirs: Arc<TakenHooks>, change: Change, rebalance: Rebalance) {
    let Some(shared) = link.get().and_then(Weak::upgrade) else {
        return;
    };
    let now = Instant::now();
    let time = Instant::from(rebalance.deadline).saturating_duration_since(now);
    let grace = GRACE.min(time / 20);
    let (hook, patience) = match change {
        Change::Assigned => (&theirs.assigned, None),
        Change::Revoked => (&theirs.revoked, Some(time - time / 8)),
        Change::Lost => (&theirs.lost, Some(Duration::ZERO)),
    };
    let mut leaving = Vec::new();
    if let Some(patience) = patience {
        leaving = find(&shared, &rebalance.partitions);
        let _departure = Departure(&shared, &leaving);
        // A stop has waited for its handlers already.
        let mut running = leaving.clone();
        running.retain(|partition| partition.check_assigned().is_ok());
        drain(&running, sleep_until(now + patience), grace).await;
    } else {
        shared.adopt(&rebalance.partitions);
    }
    if let Some(hook) = hook {
        hook.call(rebalance).await;
    }
    if let Some(patience) = patience {
        await_promises(&shared, &leaving, patience.saturating_sub(now.elapsed())).await;
        shared.revoked.notify_waiters();
    }
}

fn find(shared: &Shared, sources: &[TopicPartition]) -> Vec<Arc<Partition>> {
    let state = lock(&shared.state);
    let found = sources
        .iter()
        .filter_map(|source| state.partitions.get(source));
    found.cloned().collect()
}

/// Lets go of partitions even if the consumer cancels the hook at its deadline.
struct Departure<'a>(&'a Shared, &'a [Arc<Partition>]);

impl Drop for Departure<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        for partition in self.1 {
            partition.interrupt(|backlog| backlog.advance(Phase::Cancelled));
            state.partitions.remove(&partition.source);
        }
    }
}

/// Waits for the running handlers until `deadline`, and then cancels them. Says whether all
/// finished in time.
pub(super) async fn drain(
    partitions: &[Arc<Partition>],
    deadline: impl Future<Output = ()>,
    grace: Duration,
) -> bool {
    let advance = |phase| {
        for partition in partitions {
            partition.interrupt(|backlog| backlog.advance(phase));
        }
    };
    let ended = || {
        join_all(
            partitions
                .iter()
                .map(|partition| partition.until(Backlog::has_ended)),
        )
    };
    advance(Phase::Draining);
    let is_in_time = tokio::select! {
        biased;
        _ = ended() => true,
        () = deadline => false,
    };
    advance(Phase::Cancelled);
    if timeout(grace, ended()).await.is_err() {
        tracing::warn!(
            "a handler blocks its thread, so it can't be cancelled; its records will be repeated"
        );
    }
    is_in_time
}

/// Waits a little for the acknowledgements that the application holds.
pub(super) async fn await_promises(
    shared: &Shared,
    partitions: &[Arc<Partition>],
    patience: Duration,
) {
    let kept = partitions.iter().map(|partition| partition.promises_kept());
    tokio::select! {
        _ = timeout(patience.min(shared.settings.close_timeout), join_all(kept)) => {}
        () = shared.out_of_time() => {}
    }
}
