//! A transactional producer's requests to its coordinators.

use std::ops::RangeInclusive;
use std::time::Instant;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, FindCoordinatorRequest,
    InitProducerIdRequest, ProducerId, TransactionalId,
};
use kafka_protocol::protocol::Request as Message;

use super::Request;
use super::transactions::Transactions;
use crate::cluster::offsets::topic_name;
use crate::cluster::{Cluster, Coordinator, Route};
use crate::error::{Error, ErrorKind};
use crate::producer::sender::Token;
use crate::protocol::batch::Identity;
use crate::protocol::group::by_topic;

/// The first InitProducerId version that names the epoch we hold (KIP-360).
const RENEWABLE: i16 = 3;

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
}
