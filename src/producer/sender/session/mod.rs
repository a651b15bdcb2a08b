//! The producer's standing with the cluster: its id and epoch, and its transactions.

mod idempotence;
mod offsets;
mod replies;
mod requests;
mod transactions;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::idempotence::Idempotence;
use self::transactions::Transactions;
use super::Token;
use super::state::Partition;
use crate::answer::Answer;
use crate::cluster::{Cluster, Reply, Route};
use crate::config::Backoff;
use crate::error::Error;
use crate::producer::shared::Shared;
use crate::protocol::ResponseError;
use crate::protocol::batch::Identity;
use crate::protocol::produce::BY_TOPIC_ID;
use crate::{GroupMetadata, PartitionOffset};

/// For waiting on the markers of the transaction before, which take a few milliseconds.
const BRIEF: Backoff = Backoff {
    first: Duration::from_millis(2),
    max: Duration::from_millis(200),
};

pub(super) fn backoff_for(error: &Error, usual: Backoff) -> Backoff {
    let is_brief = error.broker_code() == Some(ResponseError::ConcurrentTransactions.code());
    if is_brief { BRIEF } else { usual }
}

pub(crate) enum TransactionOrder {
    Begin {
        id: u64,
        answer: Answer<()>,
    },
    Offsets {
        offsets: Vec<PartitionOffset>,
        group: GroupMetadata,
        answer: Answer<()>,
    },
    End {
        id: u64,
        commit: bool,
        answer: Option<Answer<()>>,
    },
    LastCommit(Answer<()>),
}

/// Which of the session's requests is in flight. There is one at a time.
pub(super) enum Request {
    FindCoordinator,
    FindGroupCoordinator,
    InitProducerId,
    AddPartitions(Vec<usize>),
    AddOffsets,
    CommitOffsets,
    End,
}

/// What the Sender must do after a change in the session.
pub(super) enum Effect {
    /// What may be sent has changed for every partition.
    Reconsider,
    /// These partitions may be sent to now.
    Admitted(Vec<usize>),
    /// What is queued can't be sent.
    Refused(Error),
    Fatal(Error),
}

pub(super) enum Session {
    Plain,
    Idempotent(Idempotence),
    Transactional(Box<Transactions>),
}

/// Spaces out the session's requests, and holds its effects.
struct Pace {
    backoff: Backoff,
    rng: fastrand::Rng,
    in_flight: bool,
    failures: u32,
    not_before: Option<Instant>,
    /// Why the last request failed, until one succeeds.
    error: Option<Error>,
    effects: VecDeque<Effect>,
}

impl Pace {
    fn is_free(&self, now: Instant) -> bool {
        !self.in_flight && self.not_before.is_none_or(|time| time <= now)
    }

    fn succeed(&mut self) {
        (self.failures, self.not_before, self.error) = (0, None, None);
    }

    fn back_off(&mut self, error: Error, now: Instant) {
        let backoff = backoff_for(&error, self.backoff);
        self.failures = self.failures.saturating_add(1);
        self.not_before = Some(now + backoff.after(self.failures, &mut self.rng));
        self.error = Some(error);
    }
}

impl Session {
    pub(super) fn new(shared: &Arc<Shared>, rng: fastrand::Rng) -> Self {
        let backoff = shared.settings.client.retry_backoff;
        let pace = Pace {
            backoff,
            rng,
            in_flight: false,
            failures: 0,
            not_before: None,
            error: None,
            effects: VecDeque::new(),
        };
        match &shared.settings.transactional_id {
            Some(id) => Self::Transactional(Box::new(Transactions::new(shared.clone(), id, pace))),
            None if shared.settings.idempotent => Self::Idempotent(Idempotence::new(pace)),
            None => Self::Plain,
        }
    }

    fn pace(&self) -> Option<&Pace> {
        match self {
            Self::Plain => None,
            Self::Idempotent(session) => Some(&session.pace),
            Self::Transactional(session) => Some(&session.pace),
        }
    }

    fn transactions(&mut self) -> Option<&mut Transactions> {
        match self {
            Self::Transactional(session) => Some(session),
            _ => None,
        }
    }

    /// Sends the next request, if one is due. `settled` says that no batch is unsettled.
    pub(super) fn step(&mut self, cluster: &mut Cluster<Token>, settled: bool, now: Instant) {
        match self {
            Self::Plain => {}
            Self::Idempotent(session) => session.step(cluster, now),
            Self::Transactional(session) => session.step(cluster, settled, now),
        }
    }

    pub(super) fn on_reply(&mut self, request: Request, reply: Reply, now: Instant) {
        match self {
            Self::Plain => {}
            Self::Idempotent(session) => session.on_reply(reply, now),
            Self::Transactional(session) => session.on_reply(request, reply, now),
        }
    }

    pub(super) fn next_effect(&mut self) -> Option<Effect> {
        match self {
            Self::Plain => None,
            Self::Idempotent(session) => session.pace.effects.pop_front(),
            Self::Transactional(session) => session.pace.effects.pop_front(),
        }
    }

    pub(super) fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let waiters = if let Self::Transactional(session) = self {
            session.next_deadline()
        } else {
            None
        };
        self.pace()?
            .not_before
            .filter(|time| now < *time)
            .into_iter()
            .chain(waiters)
            .min()
    }

    /// Why its last request failed, until one succeeds.
    pub(super) fn error(&self) -> Option<&Error> {
        self.pace()?.error.as_ref()
    }

    /// Says whether the partition may be sent to, and gives its queue the id and epoch to use.
    /// If not, an [`Effect`] will follow when that changes.
    pub(super) fn admits(&mut self, slot: usize, partition: &mut Partition) -> bool {
        match self {
            Self::Plain => true,
            Self::Idempotent(session) => session.admits(&mut partition.queue),
            Self::Transactional(session) => session.admits(slot, partition),
        }
    }

    /// The error with which every batch must fail that is not in flight.
    pub(super) fn refusal(&self) -> Option<Error> {
        if let Self::Transactional(session) = self {
            session.refusal()
        } else {
            None
        }
    }

    pub(super) fn newest_produce_version(&self) -> i16 {
        if let Self::Transactional(session) = self {
            session.newest_produce_version()
        } else {
            BY_TOPIC_ID
        }
    }

    /// Whether a batch that is refused with `code` may get other sequences. A transaction's
    /// epoch is the coordinator's to change.
    pub(super) fn may_resequence(&self, code: ResponseError) -> bool {
        code == ResponseError::OutOfOrderSequenceNumber || !matches!(self, Self::Transactional(_))
    }

    /// Whether `code` asks for sequence 0 in the same epoch. A broker before 2.5 forgets a producer
    /// along with its last record, and can't give a transactional one a new epoch.
    pub(super) fn must_restart(&self, code: ResponseError) -> bool {
        code == ResponseError::UnknownProducerId
            && matches!(self, Self::Transactional(session) if !session.can_renew)
    }

    /// A batch has failed. If it `was_sent`, its sequences are in doubt.
    pub(super) fn on_failure(&mut self, error: &Error, was_sent: bool) {
        self.transactions()
            .into_iter()
            .for_each(|session| session.on_failure(error, was_sent));
    }

    /// A Produce request got no answer, and may reach its broker at any later time.
    pub(super) fn on_doubt(&mut self) {
        self.transactions()
            .into_iter()
            .for_each(Transactions::taint);
    }

    pub(super) fn on_down(&mut self, route: &Route, error: &Error, refused: bool, now: Instant) {
        self.transactions()
            .into_iter()
            .for_each(|session| session.on_down(route, error, refused, now));
    }

    pub(super) fn on_refused(&mut self, error: &Error) {
        self.transactions()
            .into_iter()
            .for_each(|session| session.refuse_begins(error));
    }

    /// Says whether the order concerned the transaction that is open.
    pub(super) fn obey(&mut self, order: TransactionOrder, now: Instant) -> bool {
        match (self.transactions(), order) {
            (Some(session), order) => session.obey(order, now),
            (None, TransactionOrder::LastCommit(answer)) => {
                answer.send(Err(transactions::no_commit()));
                false
            }
            (None, _) => false,
        }
    }

    /// Whether the sequences of an idle partition that wrote as `identity` may be forgotten now.
    pub(super) fn may_forget(&mut self, identity: Identity) -> bool {
        if let Self::Transactional(session) = self {
            session.may_forget(identity)
        } else {
            true
        }
    }

    /// A partition that wrote as `identity` is forgotten. If it comes back it starts at
    /// sequence 0, so that must be in a later epoch.
    pub(super) fn forget(&mut self, identity: Identity) {
        if let Self::Idempotent(session) = self {
            session.move_past(identity);
        }
    }

    /// The producer is closing.
    pub(super) fn close(&mut self, now: Instant) {
        self.transactions()
            .into_iter()
            .for_each(|session| session.close(now));
    }

    /// Whether no transaction needs the Sender any more.
    pub(super) fn is_at_rest(&self) -> bool {
        if let Self::Transactional(session) = self {
            session.is_at_rest()
        } else {
            true
        }
    }

    /// The Sender stops because of `error`. Fails if that cuts a commit short.
    pub(super) fn stop(&mut self, error: &Error) -> Result<(), Error> {
        self.transactions()
            .map_or(Ok(()), |session| session.stop(error))
    }
}
