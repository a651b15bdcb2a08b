//! A transactional producer's requests to its coordinators, and what their answers mean.

use std::ops::RangeInclusive;
use std::time::Instant;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, FindCoordinatorRequest,
    InitProducerIdRequest, ProducerId, TransactionalId, TxnOffsetCommitRequest,
};
use kafka_protocol::protocol::Request as Message;

use super::transactions::Transactions;
use super::{Effect, Request};
use crate::cluster::offsets::topic_name;
use crate::cluster::{Cluster, Coordinator, Reply, Route, Unanswered};
use crate::error::{Error, ErrorKind};
use crate::producer::sender::Token;
use crate::protocol::ResponseError;
use crate::protocol::batch::Identity;
use crate::protocol::group::by_topic;

/// The first InitProducerId version that names the epoch we hold (KIP-360).
const RENEWABLE: i16 = 3;

/// Why a request did not succeed.
enum Setback {
    Unanswered(Unanswered),
    Refused(ResponseError),
}

impl From<Unanswered> for Setback {
    fn from(unanswered: Unanswered) -> Self {
        Self::Unanswered(unanswered)
    }
}

fn check(code: i16) -> Result<(), Setback> {
    ResponseError::try_from_code(code).map_or(Ok(()), |code| Err(Setback::Refused(code)))
}

/// The verdict on a request with one code for each of `expected` partitions: a final refusal
/// counts before one that may pass.
fn check_all(codes: impl Iterator<Item = i16>, expected: usize) -> Result<(), Setback> {
    let codes: Vec<_> = codes.map(ResponseError::try_from_code).collect();
    let worst = codes.iter().flatten().max_by_key(|code| {
        (
            **code != ResponseError::OperationNotAttempted,
            !may_pass(**code),
        )
    });
    let omitted = (codes.len() < expected).then_some(ResponseError::NetworkException);
    worst
        .copied()
        .or(omitted)
        .map_or(Ok(()), |code| Err(Setback::Refused(code)))
}

fn may_pass(code: ResponseError) -> bool {
    code.is_retriable()
        || matches!(
            code,
            ResponseError::ConcurrentTransactions | ResponseError::OperationNotAttempted
        )
}

fn means_fenced(code: ResponseError) -> bool {
    matches!(
        code,
        ResponseError::ProducerFenced | ResponseError::InvalidProducerEpoch
    )
}

impl Transactions {
    pub(super) fn step(&mut self, cluster: &mut Cluster<Token>, settled: bool, now: Instant) {
        if self.pace.is_free(now)
            && let Err(error) = self.advance(cluster, settled, now)
        {
            // The broker lacks a version that we need.
            match &self.open {
                Some(open) if !open.offsets.is_empty() => self.doom(&error),
                _ => self.die(error),
            }
        }
        self.expire(settled, cluster.error(), now);
    }

    fn advance(
        &mut self,
        cluster: &mut Cluster<Token>,
        settled: bool,
        now: Instant,
    ) -> Result<(), Error> {
        if let Some(open) = self.open.as_ref().filter(|open| {
            open.commit.is_some() && settled && open.offsets.is_empty() && !open.started
        }) {
            // The coordinator knows nothing of it, and would refuse to end it.
            debug_assert!(!open.maybe_committed);
            self.conclude();
        }
        let is_awaited = !self.begins.is_empty() || self.must_renew();
        let wants_coordinator = self.open.as_ref().map_or(is_awaited, |open| {
            !open.to_add.is_empty()
                || !open.offsets.is_empty()
                || (open.commit.is_some() && settled)
        });
        if !wants_coordinator {
            return Ok(());
        }
        let Some(route) = self.coordinator.route.clone() else {
            let request = self.coordinator.request();
            return self.find(cluster, Request::FindCoordinator, request, now);
        };
        let Some(open) = &mut self.open else {
            return self.prepare(cluster, &route, now);
        };
        let (
            id,
            Identity {
                id: producer,
                epoch,
            },
        ) = (TransactionalId(self.coordinator.key.clone()), self.identity);

        if open.disowned {
            self.init(cluster, &route, now)
        } else if !open.to_add.is_empty() {
            let topics = by_topic(
                open.to_add
                    .values()
                    .map(|(topic, index)| (&**topic, *index)),
            );
            let topic = |(name, partitions): (&str, _)| {
                AddPartitionsToTxnTopic::default()
                    .with_name(topic_name(name))
                    .with_partitions(partitions)
            };
            let request = AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(id)
                .with_v3_and_below_producer_id(ProducerId(producer))
                .with_v3_and_below_producer_epoch(epoch)
                .with_v3_and_below_topics(topics.map(topic).collect());
            let slots = open.to_add.keys().copied().collect();
            self.send(
                cluster,
                &route,
                0..=3,
                Request::AddPartitions(slots),
                request,
                now,
            )
        } else if let Some(offsets) = open.offsets.front() {
            if !offsets.added {
                let request = AddOffsetsToTxnRequest::default()
                    .with_transactional_id(id)
                    .with_producer_id(ProducerId(producer))
                    .with_producer_epoch(epoch)
                    .with_group_id(offsets.group_id());
                return self.send(cluster, &route, 0..=4, Request::AddOffsets, request, now);
            }
            self.group
                .take_if(|group| group.key.as_str() != offsets.group.group_id);
            let group = self.group.get_or_insert_with(|| offsets.coordinator());
            let Some(route) = group.route.clone() else {
                let request = group.request();
                return self.find(cluster, Request::FindGroupCoordinator, request, now);
            };
            let request = offsets
                .request()
                .with_transactional_id(id)
                .with_producer_id(ProducerId(producer))
                .with_producer_epoch(epoch);
            let versions = offsets.versions(self.implicit);
            self.send(
                cluster,
                &route,
                versions,
                Request::CommitOffsets,
                request,
                now,
            )
        } else {
            let request = EndTxnRequest::default()
                .with_transactional_id(id)
                .with_producer_id(ProducerId(producer))
                .with_producer_epoch(epoch)
                .with_committed(!open.is_aborting());
            self.send(
                cluster,
                &route,
                if self.implicit { 5..=5 } else { 0..=4 },
                Request::End,
                request,
                now,
            )
        }
    }

    /// Gets a usable epoch, and begins. The protocol is chosen anew for each transaction.
    fn prepare(
        &mut self,
        cluster: &mut Cluster<Token>,
        route: &Route,
        now: Instant,
    ) -> Result<(), Error> {
        let Some(versions) = cluster.ready(route, now) else {
            return Ok(());
        };
        self.can_renew = versions
            .pick::<InitProducerIdRequest>(RENEWABLE..=5)
            .is_ok();
        let implicit =
            versions.transaction_version() >= 2 && versions.pick::<EndTxnRequest>(5..=5).is_ok();
        self.stale |= std::mem::replace(&mut self.implicit, implicit) != implicit;
        if self.stale && (self.can_renew || self.identity == Identity::NONE) {
            return self.init(cluster, route, now);
        }
        if let Some(cause) = &self.stray {
            let message = "a broker before 2.5 could take an unanswered request for the next transaction's, so create a new producer";
            return Err(cause.causing(ErrorKind::Unsupported, message));
        }
        self.begin();
        Ok(())
    }

    /// Always presents the epoch that we hold, if any: without it we would fence a successor. Even
    /// so, Kafka aborts an open transaction before it looks at the epoch. So this follows at once
    /// on an EndTxn that showed the id to be ours, and never on one that said otherwise.
    fn init(
        &mut self,
        cluster: &mut Cluster<Token>,
        route: &Route,
        now: Instant,
    ) -> Result<(), Error> {
        let timeout = self.shared.settings.transaction_timeout.as_millis();
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(TransactionalId(self.coordinator.key.clone())))
            .with_transaction_timeout_ms(i32::try_from(timeout).unwrap_or(i32::MAX))
            .with_producer_id(ProducerId(self.identity.id))
            .with_producer_epoch(self.identity.epoch);
        let oldest = if self.identity == Identity::NONE {
            0
        } else {
            RENEWABLE
        };
        self.send(
            cluster,
            route,
            oldest..=5,
            Request::InitProducerId,
            request,
            now,
        )
    }

    fn find(
        &mut self,
        cluster: &mut Cluster<Token>,
        what: Request,
        request: FindCoordinatorRequest,
        now: Instant,
    ) -> Result<(), Error> {
        let Some(route) = cluster.least_loaded(now) else {
            return Ok(());
        };
        self.send(cluster, &route, Coordinator::VERSIONS, what, request, now)
    }

    fn send<R: Message>(
        &mut self,
        cluster: &mut Cluster<Token>,
        route: &Route,
        versions: RangeInclusive<i16>,
        what: Request,
        request: R,
        now: Instant,
    ) -> Result<(), Error> {
        let starts = matches!(
            what,
            Request::AddPartitions(_) | Request::AddOffsets | Request::CommitOffsets
        );
        self.pace.in_flight =
            cluster.send(route, versions, Token::Session(what), now, |_| request)?;
        self.open
            .iter_mut()
            .for_each(|open| open.started |= starts && self.pace.in_flight);
        Ok(())
    }

    pub(super) fn on_reply(&mut self, request: Request, reply: Reply, now: Instant) {
        self.pace.in_flight = false;
        match self.apply(&request, reply) {
            Ok(()) => self.pace.succeed(),
            Err(Setback::Unanswered(unanswered)) => {
                if unanswered.maybe_received {
                    self.on_uncertainty(&request);
                    if matches!(request, Request::End | Request::CommitOffsets) {
                        self.stray = Some(unanswered.error.clone());
                    }
                }
                self.pace.back_off(unanswered.error, now);
            }
            Err(Setback::Refused(code)) => self.on_refusal(&request, code, now),
        }
    }

    fn apply(&mut self, request: &Request, reply: Reply) -> Result<(), Setback> {
        let response = reply?;
        match request {
            Request::FindCoordinator => self
                .coordinator
                .found(&response.decode::<FindCoordinatorRequest>()?)
                .map_err(Setback::Refused)?,
            Request::FindGroupCoordinator => {
                let response = response.decode::<FindCoordinatorRequest>()?;
                self.group
                    .iter_mut()
                    .try_for_each(|group| group.found(&response))
                    .map_err(Setback::Refused)?;
            }
            Request::InitProducerId => {
                let response = response.decode::<InitProducerIdRequest>()?;
                check(response.error_code)?;
                self.renew(response.producer_id, response.producer_epoch)?;
                self.conclude();
            }
            Request::AddPartitions(slots) => {
                let response = response.decode::<AddPartitionsToTxnRequest>()?;
                let results = response
                    .results_by_topic_v3_and_below
                    .iter()
                    .flat_map(|topic| &topic.results_by_partition);
                check_all(
                    results.map(|result| result.partition_error_code),
                    slots.len(),
                )?;
                if let Some(open) = &mut self.open {
                    open.added.extend(slots);
                    open.to_add.retain(|slot, _| !open.added.contains(slot));
                }
                self.pace.effects.push_back(Effect::Admitted(slots.clone()));
            }
            Request::AddOffsets => {
                check(response.decode::<AddOffsetsToTxnRequest>()?.error_code)?;
                self.open
                    .iter_mut()
                    .filter_map(|open| open.offsets.front_mut())
                    .for_each(|offsets| offsets.added = true);
            }
            Request::CommitOffsets => {
                let response = response.decode::<TxnOffsetCommitRequest>()?;
                let Some(open) = self.open.as_mut().filter(|open| !open.offsets.is_empty()) else {
                    return Ok(());
                };
                let codes = response
                    .topics
                    .iter()
                    .flat_map(|topic| &topic.partitions)
                    .map(|partition| partition.error_code);
                check_all(codes, open.offsets[0].distinct())?;
                open.offsets
                    .pop_front()
                    .into_iter()
                    .for_each(|offsets| offsets.answer.send(Ok(())));
            }
            Request::End => {
                let response = response.decode::<EndTxnRequest>()?;
                check(response.error_code)?;
                self.stale |= std::mem::take(&mut self.outgrown);
                if self.implicit {
                    self.renew(response.producer_id, response.producer_epoch)?;
                }
                self.conclude();
            }
        }
        Ok(())
    }

    fn renew(&mut self, id: ProducerId, epoch: i16) -> Result<(), Setback> {
        if id.0 < 0 || epoch < 0 {
            return Err(Setback::Refused(ResponseError::NetworkException));
        }
        (self.identity, self.stale, self.stray) = (Identity { id: id.0, epoch }, false, None);
        Ok(())
    }

    /// `request` may have taken effect, or may yet.
    fn on_uncertainty(&mut self, request: &Request) {
        if !matches!(
            request,
            Request::FindCoordinator | Request::FindGroupCoordinator
        ) {
            self.taint();
        }
        if let (Request::End, Some(open)) = (request, &mut self.open) {
            open.maybe_committed |= !open.is_aborting();
        }
    }

    fn on_refusal(&mut self, request: &Request, code: ResponseError, now: Instant) {
        use ResponseError::*;
        let what = match request {
            Request::FindCoordinator | Request::FindGroupCoordinator => "finding the coordinator",
            Request::InitProducerId => "getting a producer epoch",
            Request::AddPartitions(_) => "adding partitions to the transaction",
            Request::AddOffsets | Request::CommitOffsets => "adding offsets to the transaction",
            Request::End => "ending the transaction",
        };
        let error = Error::broker(code, what, None);
        let is_vague = matches!(code, UnknownServerError | Unknown(_));
        if may_pass(code)
            || (is_vague
                && matches!(
                    request,
                    Request::End | Request::InitProducerId | Request::FindCoordinator
                ))
        {
            if !matches!(code, ConcurrentTransactions | CoordinatorLoadInProgress) {
                self.on_uncertainty(request);
            }
            if matches!(
                code,
                NotCoordinator | CoordinatorNotAvailable | RequestTimedOut
            ) {
                match (request, &mut self.group) {
                    (Request::CommitOffsets | Request::FindGroupCoordinator, Some(group)) => {
                        group.route = None
                    }
                    _ => self.coordinator.route = None,
                }
            }
            return self.pace.back_off(error, now);
        }

        let fenced = || {
            error.causing(
                ErrorKind::Fenced,
                "another producer has this transactional.id, or the transaction timed out",
            )
        };
        let fatal = if means_fenced(code) {
            fenced()
        } else {
            error.clone()
        };
        match (request, self.open.as_mut()) {
            // Nothing has been done in this id's name yet, so a later begin may ask again.
            (Request::FindCoordinator | Request::InitProducerId, None)
                if self.identity == Identity::NONE =>
            {
                self.refuse_begins(&error)
            }
            (Request::FindCoordinator | Request::InitProducerId, _) => self.die(fatal),
            (Request::End, Some(open)) if open.maybe_committed || means_fenced(code) => {
                self.die(fatal)
            }
            (Request::End, Some(open)) if code == TransactionAbortable && !open.is_aborting() => {
                self.doom(&error)
            }
            (Request::End, Some(open)) if self.can_renew => {
                open.disowned = true;
                self.doom(&error);
            }
            // Every request to add to it was refused or lost, so there was nothing to abort.
            (Request::End, Some(open)) if code == InvalidTxnState && open.is_aborting() => {
                self.conclude()
            }
            (Request::End, _) => self.die(fatal),
            _ => self.doom(&error),
        }
    }
}
