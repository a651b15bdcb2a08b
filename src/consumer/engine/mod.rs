//! The engine: keeps the lanes stocked, the member in its group, and the offsets committed.
//!
//! [`Engine`] is a state machine without I/O. Each step takes in the replies, and then sends
//! whatever the state calls for, so nothing is lost if a request can't go out yet.

mod clock;
mod close;
mod commits;
mod committed;
mod coordinator;
mod farewell;
mod fetch;
mod fetched;
mod fetcher;
mod group;
mod handover;
mod history;
mod lookups;
mod membership;
mod positions;
mod queries;
mod session;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod sim;
#[cfg(test)]
mod tests;
mod topics;
mod truncation;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use self::clock::Clock;
use self::close::Closing;
use self::commits::Commits;
use self::coordinator::Search;
use self::fetcher::{Fetcher, FetcherId};
use self::group::Member;
use self::handover::Handover;
use self::history::History;
use self::membership::Liveness;
use self::queries::Queries;
use self::topics::Topics;
use super::hooks::HookThread;
use super::order::{Answer, Order};
use super::shared::Shared;
use super::stock::Stock;
use crate::cluster::offsets::topic_name;
use crate::cluster::{Channel, Cluster, News, Reply};
use crate::net::Connector;
use crate::net::driver::{self, Machine};
use crate::net::links::{Command, Event, LinkId, Links};
use crate::threads;

/// The wait before trying again what has failed in a way that the application was told of.
const REST: Duration = Duration::from_secs(1);
/// Requests that may await an answer on one connection.
const MAX_IN_FLIGHT: usize = 16;

/// What a request in flight is for.
enum Token {
    FindCoordinator,
    Group(group::Ticket),
    Commit,
    Committed(committed::Asker),
    Lookup(Vec<lookups::Lookup>),
    Truncation(Vec<truncation::Check>),
    Fetch(FetcherId),
    SessionClosed(FetcherId),
}

struct Engine {
    shared: Arc<Shared>,
    cluster: Cluster<Token>,
    topics: Topics,
    fetchers: BTreeMap<FetcherId, Fetcher>,
    /// Counts fetches, to take turns by.
    fetches: u64,
    coordinator: Option<Search>,
    history: History,
    member: Option<Member>,
    liveness: Liveness,
    handover: Option<Handover>,
    unsubscribing: Vec<Answer<()>>,
    commits: Commits,
    queries: Queries,
    hooks: HookThread,
    closing: Option<Closing>,
    is_finished: bool,
    /// A link has had an event since the last step.
    has_events: bool,
    /// There may be more to decode ahead.
    is_decoding: bool,
    clock: Clock,
    rng: fastrand::Rng,
}

/// # Panics
/// If the system can't start a thread.
pub(super) fn spawn(shared: Arc<Shared>, connector: Connector) {
    let work = move |shared: &Arc<Shared>| {
        // Made first, so that if anything below fails, dropping it tells every caller.
        let engine = Engine::new(shared.clone(), fastrand::Rng::new(), Instant::now());
        let links = Links::new(connector).with_pool(shared.decoder.pool.clone());
        threads::run_watched(shared.pulse.clone(), driver::run(engine, links));
    };
    threads::spawn("kafjet-consumer", shared, work).expect("the system can start a thread");
}

impl Engine {
    fn new(shared: Arc<Shared>, mut rng: fastrand::Rng, now: Instant) -> Self {
        let settings = &shared.settings;
        let group = settings.group_id.as_ref();
        Self {
            cluster: Cluster::new(settings.client.clone(), MAX_IN_FLIGHT, rng.fork())
                .counting_in(shared.cluster_tally.clone()),
            topics: Topics::default(),
            fetchers: BTreeMap::new(),
            fetches: 0,
            coordinator: group.map(|id| Search::new(id)),
            history: History::default(),
            member: group
                .map(|_| Member::new(settings.clone(), shared.hooks.assignors.clone(), rng.fork())),
            liveness: Liveness::new(now),
            handover: None,
            unsubscribing: Vec::new(),
            commits: Commits::new(now),
            queries: Queries::default(),
            hooks: HookThread::new(shared.clone()),
            closing: None,
            is_finished: false,
            has_events: true,
            is_decoding: false,
            clock: Clock::at(now),
            rng,
            shared,
        }
    }

    fn advance(&mut self, now: Instant) {
        let shared = self.shared.clone();
        self.clock = Clock::at(now);
        self.cluster.expire(now);
        while let Some(news) = self.cluster.next_news(now) {
            match news {
                // These two do their heavy work without the lock.
                News::Reply(Token::Fetch(id), reply) => self.on_fetch(&shared, id, reply),
                News::Reply(Token::Group(ticket), reply) => self.on_group_reply(ticket, reply),
                news => self.on_news(&mut shared.lock(), news),
            }
        }
        if let Some(member) = &mut self.member {
            member.step(&self.cluster.metadata, &mut self.clock);
        }

        let stock = &mut *shared.lock();
        self.read_orders(stock);
        self.step_membership(stock);
        stock.is_stalled = self.liveness.is_stalled;
        if !self.is_out_of_time() {
            self.step_topics(stock);
            self.cluster.refresh(now);
            self.step_history(stock);
            self.watch_coordinator(stock);
            self.send_group_request(stock);
            self.step_positions(stock);
            self.step_commits(stock);
            self.step_queries(stock);
            self.step_fetches(stock);
        }
        self.step_closing(stock);
    }

    fn on_news(&mut self, stock: &mut Stock, news: News<Token>) {
        match news {
            News::Reply(token, reply) => self.on_reply(stock, token, reply),
            News::Metadata { serial, .. } => self.on_metadata(stock, serial),
            News::Down { route, .. } if route.channel == Channel::SecondFetch => {
                self.on_second_down(&route)
            }
            News::Down {
                route,
                error,
                refused,
            } => {
                self.on_down(&route, &error);
                if refused {
                    stock.report(error);
                }
            }
            News::Refused(error) => {
                self.queries.fail_all(&error);
                stock.report(error);
            }
            News::Fatal(error) => self.halt(stock, error, Duration::ZERO),
        }
    }

    fn on_reply(&mut self, stock: &mut Stock, token: Token, reply: Reply) {
        match token {
            Token::FindCoordinator => self.on_coordinator(stock, reply),
            Token::Commit => self.on_commit(stock, reply),
            Token::Committed(asker) => self.on_committed(stock, asker, reply),
            Token::Lookup(lookups) => self.on_lookup(stock, lookups, reply),
            Token::Truncation(checks) => self.on_truncation_check(stock, checks, reply),
            Token::SessionClosed(id) => self.on_session_closed(id),
            Token::Fetch(_) | Token::Group(_) => unreachable!("they are handled without the lock"),
        }
    }

    fn read_orders(&mut self, stock: &mut Stock) {
        let deadline = self.clock.now + self.shared.settings.api_timeout;
        while let Some(order) = stock.orders.pop_front() {
            match order {
                Order::Commit(commit) => self.commits.push(commit, &self.topics, deadline),
                Order::LateCommit(commit) => self.fail_late_commit(stock, commit),
                Order::Close(timeout, done) => self.close(stock, timeout, Some(done)),
                Order::HookEnded(number) => self.on_hook_ended(number),
                Order::Subscribe(_) if self.closing.is_some() => {}
                Order::Subscribe(subscription) => self.subscribe(stock, subscription),
                Order::Unsubscribe(answer) => self.unsubscribe(answer),
                Order::Committed(partitions, answer) => {
                    let commits = self.commits.count;
                    self.queries
                        .ask_committed(partitions, commits, answer, deadline)
                }
                Order::Offsets(places, answer) => {
                    self.queries.ask_offsets(places, answer, deadline);
                    self.topics.reconsider();
                }
                Order::Position(partition, answer) => {
                    self.queries.ask_position(partition, answer, deadline)
                }
                Order::Partitions(topic, answer) => self.ask_partitions(topic, answer, deadline),
            }
        }
    }

    /// When to try again after `failures` failures in a row.
    fn retry_time(&mut self, failures: u32) -> Option<Instant> {
        Some(
            self.clock.now
                + self
                    .shared
                    .settings
                    .client
                    .retry_backoff
                    .after(failures, &mut self.rng),
        )
    }
}

impl Machine for Engine {
    fn handle(&mut self, link: LinkId, event: Event, now: Instant) {
        // That a request has been written changes nothing that a step would act on.
        self.has_events |= !matches!(event, Event::Written);
        self.cluster.handle(link, event, now);
    }

    fn step(&mut self, now: Instant, _: bool) {
        let is_due = [self.clock.next, self.cluster.next_deadline(self.clock.now)]
            .into_iter()
            .flatten()
            .any(|time| time <= now);
        if self.shared.bell.answer() | std::mem::take(&mut self.has_events) | is_due {
            self.advance(now);
            // Requests go out before any decoding.
            self.is_decoding = true;
        } else {
            self.is_decoding = self.shared.decode_ahead();
        }
    }

    fn next_command(&mut self) -> Option<(LinkId, Command)> {
        self.cluster.next_command()
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.clock
            .next
            .into_iter()
            .chain(self.cluster.next_deadline(self.clock.now))
            .min()
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn park(&self, waker: &Waker, _: bool) -> bool {
        !self.is_decoding && self.shared.bell.park(waker)
    }
}
