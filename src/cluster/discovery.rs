//! Keeps the metadata current: whom to ask, what to make of the answer, and when to start over.

use std::time::Instant;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use super::connection::Connection;
use super::offsets::topic_name;
use super::refresh::{PATIENCE, Question};
use super::{Channel, Cluster, News, Purpose, Reply, Route};
use crate::error::{Error, ErrorKind};
use crate::protocol::ResponseError;

impl<T> Cluster<T> {
    /// Asks for metadata if it is due. Comes before the owner's requests, which could crowd it out.
    pub(crate) fn refresh(&mut self, now: Instant) {
        if self.refresh.expires.take_if(|time| *time <= now).is_some()
            || self.suspicion().is_some_and(|time| time <= now)
        {
            self.doubt_everything();
        }
        if !self.refresh.is_due(now) {
            return;
        }
        if let (Some(since), Some(limit)) =
            (self.refresh.starved_since, self.settings.rebootstrap_after)
            && since + limit <= now
        {
            self.rebootstrap(now);
        }
        if let Some(route) = self.least_loaded(now) {
            let question = self.refresh.ask(&self.settings, now);
            self.ask(&route, Purpose::Metadata(question), now);
        }
    }

    /// From when a broker's silence is reason to ask another whether it is still in the cluster,
    /// which gives up a frozen broker well before a request would time out.
    pub(super) fn suspicion(&self) -> Option<Instant> {
        if !self.refresh.is_at_rest() {
            return None;
        }
        let has_other = |route: &Route| {
            let mut brokers = self.metadata.brokers.values();
            brokers.any(|broker| broker.address != route.address)
        };
        // An idle consumer always has a fetch waiting, and needs no timer for that.
        let watched = self.connections.iter().filter(|(route, connection)| {
            !matches!(route.channel, Channel::Fetch | Channel::SecondFetch)
                && connection.hold_until.is_none()
        });
        watched
            .filter_map(|(route, connection)| {
                connection.waiting_since().filter(|_| has_other(route))
            })
            .min()
            .map(|since| since + PATIENCE)
    }

    /// The ready connection with the fewest requests. If there is none, opens one.
    pub(crate) fn least_loaded(&mut self, now: Instant) -> Option<Route> {
        let mut candidates = self.candidates(now);
        self.connections.rng.shuffle(&mut candidates);
        let rank = |route: &Route| match self.connections.get(route) {
            Some(connection) if connection.is_held(now) || is_slow(connection, now) => None,
            Some(connection) if connection.versions().is_some() => {
                Some((0, connection.in_flight()))
            }
            Some(connection) if connection.waiting_since().is_some() => Some((1, 0)),
            Some(connection) => Some((2, usize::from(connection.error.is_some()))),
            None => Some((2, 0)),
        };
        // A slow broker is still better than none.
        let (_, best) = candidates
            .into_iter()
            .map(|route| (rank(&route).unwrap_or((3, 0)), route))
            .min_by_key(|(rank, _)| *rank)?;
        self.ready(&best, now).is_some().then_some(best)
    }

    /// The known brokers, and the seeds too once none of those works (KIP-899).
    fn candidates(&self, now: Instant) -> Vec<Route> {
        let mut routes: Vec<Route> = self.metadata.brokers.values().cloned().collect();
        if routes.is_empty()
            || (self.settings.rebootstrap_after.is_some()
                && routes.iter().all(|route| self.is_sick(route, now)))
        {
            routes.extend(self.seeds());
        }
        routes
    }

    /// Whether `route` has failed and not answered since, or is keeping us waiting.
    pub(crate) fn is_sick(&self, route: &Route, now: Instant) -> bool {
        self.connections
            .get(route)
            .is_some_and(|connection| connection.error.is_some() || is_slow(connection, now))
    }

    fn seeds(&self) -> impl Iterator<Item = Route> {
        self.settings.bootstrap.iter().map(|address| Route {
            address: address.clone(),
            channel: Channel::Data,
        })
    }

    fn ask(&mut self, route: &Route, purpose: Purpose<T>, now: Instant) {
        let lists_all = matches!(&purpose, Purpose::Metadata(question) if question.lists_all);
        let topics = match &purpose {
            Purpose::Metadata(question) => Some(&question.topics),
            _ => None,
        };
        let topics = topics
            .into_iter()
            .flatten()
            .filter(|name| self.metadata.topics.contains_key(*name));
        let topics =
            topics.map(|name| MetadataRequestTopic::default().with_name(Some(topic_name(name))));
        let request = MetadataRequest::default()
            .with_topics((!lists_all).then(|| topics.collect()))
            .with_allow_auto_topic_creation(self.settings.allow_auto_create_topics);
        match self
            .versions(route)
            .map(|versions| versions.pick::<MetadataRequest>(7..=13))
        {
            Some(Ok(version)) => self.connections.ask(route, version, purpose, now, &request),
            Some(Err(unsupported)) => self.news.push_back(News::Refused(unsupported.into())),
            None => {}
        }
    }

    pub(super) fn on_metadata(&mut self, question: Question, reply: Reply, now: Instant) {
        self.refresh
            .settle(&question, &self.settings, &mut self.connections.rng, now);
        let response = match self.check(reply, now) {
            Ok(response) => response,
            Err(error) => {
                self.error = Some(error);
                return self.refresh.want(question.topics, false);
            }
        };
        (self.error, self.refresh.starved_since) = (None, None);
        self.metadata.brokers.clear();
        for broker in &response.brokers {
            self.metadata
                .add_broker(broker.node_id.0, &broker.host, broker.port);
        }
        let listed = self.metadata.brokers.iter();
        (self.connections.tally.lock()).list(listed.map(|(id, route)| (*id, &route.address)));
        // A broker that the cluster has given up is not worth the whole request timeout.
        let brokers = &self.metadata.brokers;
        self.connections.abandon(
            "the broker has left the cluster",
            now,
            |route, connection| {
                let is_unused =
                    connection.waiting_since().is_none() && route.channel == Channel::Data;
                (is_unused || is_slow(connection, now))
                    && brokers
                        .values()
                        .all(|broker| broker.address != route.address)
            },
        );

        if question.lists_all && self.refresh.lists_all {
            let topics = response.topics.iter();
            let listing = topics.filter_map(|topic| {
                Some((topic.name.as_ref()?.as_str().into(), topic.is_internal))
            });
            self.metadata.listing = Some(listing.collect());
        }
        let mut unsettled = question.topics.clone();
        for topic in &response.topics {
            let Some(name) = &topic.name else { continue };
            if !self
                .metadata
                .topics
                .get_mut(name.as_str())
                .is_some_and(|known| known.update(topic))
            {
                unsettled.remove(name.as_str());
            }
        }
        unsettled.retain(|name| self.metadata.topics.contains_key(name));
        if !unsettled.is_empty() {
            self.refresh.want(unsettled, false);
        }
        self.news.push_back(News::Metadata {
            serial: question.serial,
            topics: question.topics,
        });
    }

    /// Decodes a Metadata response that is usable, and that is about our cluster.
    fn check(&mut self, reply: Reply, now: Instant) -> Result<MetadataResponse, Error> {
        let response = reply
            .and_then(|reply| reply.decode::<MetadataRequest>())
            .map_err(|failure| failure.error)?;
        if let Some(code) = ResponseError::try_from_code(response.error_code) {
            if code == ResponseError::RebootstrapRequired
                && self.settings.rebootstrap_after.is_some()
            {
                self.rebootstrap(now);
            }
            return Err(Error::broker(code, "metadata", None));
        }
        if let Some(id) = &response.cluster_id {
            let known = self
                .metadata
                .cluster_id
                .get_or_insert_with(|| id.to_string().into());
            if known != id {
                let message = format_args!(
                    "the brokers now belong to cluster {id:?} and not {known:?}; create a new client to use it"
                );
                let error = Error::new(ErrorKind::ClusterChanged, message);
                self.news.push_back(News::Fatal(error.clone()));
                return Err(error);
            }
        }
        if response.brokers.is_empty() {
            return Err(Error::broker(
                ResponseError::BrokerNotAvailable,
                "metadata",
                None,
            ));
        }
        Ok(response)
    }

    /// Once connections have come and gone, an address may lead to another cluster. Nothing is
    /// sent on a new connection until its broker has named ours.
    pub(super) fn confirm(&mut self, route: Route, now: Instant) {
        if self.metadata.cluster_id.is_some()
            && self.connections.any_ended()
            && self.versions(&route).is_some()
        {
            self.unconfirmed.insert(route.clone());
            self.ask(&route.clone(), Purpose::Confirm(route), now);
        }
    }

    pub(super) fn on_confirmation(&mut self, route: Route, reply: Reply, now: Instant) {
        let answered = reply.is_ok();
        match self.check(reply, now) {
            Err(error) if answered => self.connections.distrust(&route, &error, now),
            _ => {}
        }
        self.unconfirmed.remove(&route);
    }

    pub(super) fn on_down(&mut self, route: Route, error: Error, refused: bool) {
        self.doubt_everything();
        let all_failed = match self.metadata.brokers.len() {
            0 => self.seeds().all(|seed| self.route_error(&seed).is_some()),
            _ => self
                .metadata
                .brokers
                .values()
                .all(|broker| self.route_error(broker).is_some()),
        };
        if all_failed || self.metadata.brokers.is_empty() {
            self.error = Some(error.clone());
        }
        if all_failed && refused {
            self.news.push_back(News::Refused(error.clone()));
        }
        self.news.push_back(News::Down {
            route,
            error,
            refused,
        });
    }

    /// Asks about every topic again, after a backoff.
    pub(crate) fn doubt_everything(&mut self) {
        self.refresh
            .want(self.metadata.topics.keys().cloned(), false);
    }

    /// Drops every connection and starts again from the seeds (KIP-1102).
    fn rebootstrap(&mut self, now: Instant) {
        let error = self.error.as_ref().map(tracing::field::display);
        tracing::info!(error, "going back to bootstrap.servers");
        self.refresh.starved_since = None;
        self.metadata.brokers.clear();
        self.connections
            .abandon("going back to bootstrap.servers", now, |_, _| true);
        self.doubt_everything();
    }
}

fn is_slow<T>(connection: &Connection<T>, now: Instant) -> bool {
    connection
        .waiting_since()
        .is_some_and(|since| since + PATIENCE <= now)
}
