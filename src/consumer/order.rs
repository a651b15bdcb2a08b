//! What a handle asks of the engine, and how the answer comes back.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use regex_lite::Regex;

use super::Offset;
use super::lane::LaneId;
use super::shared::closed;
pub(super) use crate::answer::Answer;
use crate::answer::Awaited;
use crate::error::{Error, survive};
use crate::{PartitionInfo, PartitionOffset, TopicPartition};

pub(super) type Callback = Box<dyn FnOnce(Result<(), Error>) + Send>;

pub(super) enum Order {
    Subscribe(Subscription),
    Unsubscribe(Answer<()>),
    Commit(Commit),
    /// A commit of a poll's records, whose partition has gone since. It fails.
    LateCommit(Commit),
    Committed(Vec<TopicPartition>, Answer<Vec<PartitionOffset>>),
    Offsets(Vec<(TopicPartition, Offset)>, Answer<Vec<PartitionOffset>>),
    Position(TopicPartition, Answer<i64>),
    Partitions(Arc<str>, Answer<Vec<PartitionInfo>>),
    Close(Duration, Callback),
    /// The rebalance hook of this number has returned, or has been cancelled.
    HookEnded(u64),
}

pub(super) enum Subscription {
    Topics(BTreeSet<Arc<str>>),
    Pattern(Regex),
}

pub(super) struct Commit {
    /// Each with the assignment that must still hold when it is sent.
    pub offsets: Vec<(PartitionOffset, Option<LaneId>)>,
    pub purpose: Purpose,
}

pub(super) enum Purpose {
    Awaited(Answer<()>),
    Background(Callback),
    Automatic,
    /// These lanes hand out nothing until their starting positions are committed.
    Reset(Vec<LaneId>),
}

/// The answer to a call that needs the cluster. Await it, or [`wait`](Self::wait) for it.
///
/// The call is under way already, and ends within `default.api.timeout.ms`.
///
/// # Cancel safety
/// Dropping it discards the answer and nothing else. A commit that then fails is logged.
#[derive(Debug)]
#[must_use = "the call goes ahead, but only this tells how it ended"]
pub struct Pending<T>(Awaited<T>);

impl Order {
    pub(super) fn refuse(self, error: Error) {
        match self {
            Self::Subscribe(_) | Self::HookEnded(_) => {}
            Self::Close(_, done) => done(Ok(())),
            Self::Commit(commit) | Self::LateCommit(commit) => match commit.purpose {
                Purpose::Awaited(answer) => answer.send(Err(error)),
                Purpose::Background(callback) => {
                    survive("a commit callback", || {
                        callback(Err(error));
                        Ok(())
                    });
                }
                Purpose::Automatic | Purpose::Reset(_) => {}
            },
            Self::Unsubscribe(answer) => answer.send(Err(error)),
            Self::Committed(_, answer) | Self::Offsets(_, answer) => answer.send(Err(error)),
            Self::Position(_, answer) => answer.send(Err(error)),
            Self::Partitions(_, answer) => answer.send(Err(error)),
        }
    }
}

impl<T> Pending<T> {
    /// Blocks this thread until there is an answer.
    ///
    /// # Errors
    /// As the call that returned this says.
    pub fn wait(self) -> Result<T, Error> {
        crate::threads::wait(self)
    }

    pub(super) fn new() -> (Answer<T>, Self) {
        let (answer, receiver) = Answer::new();
        (answer, Self(receiver))
    }

    pub(super) fn failed(error: Error) -> Self {
        let (answer, pending) = Self::new();
        answer.send(Err(error));
        pending
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0)
            .poll(cx)
            .map(|answer| answer.unwrap_or_else(|_| Err(closed())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_can_block_on_more_answers_than_tokio_has_budget_for() {
        for _ in 0..1000 {
            assert!(Pending::<()>::failed(closed()).wait().is_err());
        }
    }
}
