//! The Sender: takes batches from the accumulator and sees each to its outcome.
//!
//! [`Sender`] is a state machine without I/O. It is given link events and the time, and gives
//! link commands and its next deadline. The [driver] runs it on a thread with real connections.

mod batch;
mod callbacks;
mod close;
mod collect;
mod compress;
mod counting;
mod drain;
mod driver;
mod flush;
mod parking;
mod queue;
mod response;
mod session;
mod settle;
#[cfg(test)]
mod simulation;
mod state;
mod topics;
mod upkeep;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel;
use foldhash::HashMap;
use slab::Slab;

#[cfg(feature = "internals")]
pub(super) use self::batch::{Batch, Origin};
pub(super) use self::close::CALLBACK_GRACE;
use self::close::Closing;
use self::compress::Compressor;
use self::drain::Shipment;
pub(super) use self::driver::spawn;
pub(super) use self::session::TransactionOrder;
use self::session::{Request, Session};
use self::settle::Settler;
use self::state::{Broker, Partition, Take, TopicState};
use self::upkeep::Timers;
use super::accumulator::{Activity, LaneId};
use super::shared::Shared;
use crate::PartitionInfo;
use crate::answer::Answer;
use crate::cluster::{Cluster, News, Route};
use crate::config::kinds::FOREVER;
use crate::error::Error;
use crate::net::links::{Command, Event, LinkId};

/// What a handle asks of the Sender.
pub(crate) enum Order {
    Flush {
        answer: Answer<()>,
        after_callbacks: bool,
    },
    Close {
        timeout: Duration,
        after_callbacks: bool,
        done: Box<dyn FnOnce(Result<(), Error>) + Send>,
    },
    Partitions {
        topic: String,
        timeout: Duration,
        answer: Answer<Vec<PartitionInfo>>,
    },
    Transaction(TransactionOrder),
}

pub(crate) struct Inbox {
    pub activity: channel::Receiver<Activity>,
    pub orders: channel::Receiver<Order>,
}

/// What a request in flight is for.
enum Token {
    Produce(Shipment),
    Session(Request),
}

pub(crate) struct Sender {
    shared: Arc<Shared>,
    inbox: Inbox,
    cluster: Cluster<Token>,
    session: Session,
    settler: Settler,
    compressor: Compressor,
    topics: BTreeMap<u64, TopicState>,
    topic_ids: HashMap<Arc<str>, u64>,
    partitions: Slab<Partition>,
    brokers: BTreeMap<i32, Broker>,
    /// The routes whose last answer to a batch asked for a pause.
    throttling: Vec<Route>,
    /// Lanes with a batch that waits for a caller to finish writing.
    unfinished: Vec<LaneId>,
    /// Partitions that have been given parked records. They are scheduled later, because that
    /// can take from a lane, which must not come between two parked batches.
    placed: Vec<usize>,
    /// Partitions that back off, by when they may try again.
    backoffs: BinaryHeap<Reverse<(Instant, usize)>>,
    timers: Timers,
    /// Until then, reaching `batch.size` is no reason to send.
    paced_until: Option<Instant>,
    /// The last request had many records.
    flooded: bool,
    closing: Option<Closing>,
    rng: fastrand::Rng,
    /// The time of this step, and a time before which nothing new in the lanes can have come.
    now: Instant,
    earliest: Instant,
}

impl Sender {
    pub(crate) fn new(
        shared: Arc<Shared>,
        inbox: Inbox,
        mut rng: fastrand::Rng,
        now: Instant,
    ) -> Self {
        let settings = &shared.settings;
        Self {
            inbox,
            cluster: Cluster::new(settings.client.clone(), settings.max_in_flight, rng.fork())
                .counting_in(shared.cluster_tally.clone()),
            session: Session::new(&shared, rng.fork()),
            settler: Settler::new(shared.clone()),
            compressor: Compressor::new(shared.clone()),
            topics: BTreeMap::new(),
            topic_ids: HashMap::default(),
            partitions: Slab::new(),
            brokers: BTreeMap::new(),
            throttling: Vec::new(),
            unfinished: Vec::new(),
            placed: Vec::new(),
            backoffs: BinaryHeap::new(),
            timers: Timers::default(),
            paced_until: None,
            flooded: false,
            closing: None,
            rng,
            now,
            earliest: now,
            shared,
        }
    }

    /// Takes in a link's event. A [`step`](Self::step) must follow.
    pub(crate) fn handle(&mut self, link: LinkId, event: Event, now: Instant) {
        self.cluster.handle(link, event, now);
    }

    /// Does all that can be done at `now`. If the Sender `napped`, lanes may have been given
    /// records up to `linger.ms` ago without waking it.
    pub(crate) fn step(&mut self, now: Instant, napped: bool) {
        let unheard = if napped {
            self.shared.settings.linger
        } else {
            Duration::ZERO
        };
        self.earliest = now
            .checked_sub(unheard)
            .map_or(self.now, |time| time.max(self.now));
        self.now = now;
        self.shared.accumulator.doorbell.answer();

        self.cluster.expire(now);
        self.read_news();
        self.read_activity();
        while let Ok(order) = self.inbox.orders.try_recv() {
            // What a caller appended before it gave the order is in its topic's lanes by now.
            self.read_activity();
            self.obey(order);
        }
        self.collect_unfinished();
        self.keep_up();
        if !self.has_stopped() {
            self.cluster.refresh(now);
            self.step_session();
            self.drain();
            self.step_session();
        }
        self.settler.answer_flushes();
        self.step_closing();
    }

    pub(crate) fn next_command(&mut self) -> Option<(LinkId, Command)> {
        self.cluster.next_command()
    }

    /// When to step again if nothing happens.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let closing = self.closing.as_ref().map(Closing::deadline);
        if self.has_stopped() {
            return closing;
        }
        // A broker that is due already waits for its connection, which will make an event.
        let lingers = self
            .brokers
            .values()
            .filter_map(|broker| broker.due)
            .filter(|due| self.now < *due)
            .min();
        let backoff = self.backoffs.peek().map(|Reverse((time, _))| *time);
        let (cluster, session) = (
            self.cluster.next_deadline(self.now),
            self.session.next_deadline(self.now),
        );
        [
            closing,
            self.paced_until,
            lingers,
            backoff,
            cluster,
            session,
            self.timers.next(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn read_news(&mut self) {
        while let Some(news) = self.cluster.next_news(self.now) {
            match news {
                News::Reply(Token::Produce(shipment), reply) => {
                    self.on_produce_reply(shipment, reply)
                }
                News::Reply(Token::Session(request), reply) => {
                    self.session.on_reply(request, reply, self.now)
                }
                News::Metadata { serial, topics } => self.on_metadata(serial, &topics),
                News::Down {
                    route,
                    error,
                    refused,
                } => self.on_down(&route, &error, refused),
                News::Refused(error) => self.on_refused(&error),
                News::Fatal(error) => self.halt(error),
            }
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Close {
                timeout,
                after_callbacks,
                done,
            } => self.close(timeout, after_callbacks, done),
            // Dropping the order answers it with the reason for the stop.
            _ if self.has_stopped() => {}
            Order::Flush {
                answer,
                after_callbacks,
            } => {
                self.collect_everything(Take::All);
                self.settler.flush(answer, after_callbacks);
            }
            Order::Partitions {
                topic,
                timeout,
                answer,
            } => self.probe(&topic, timeout, answer),
            Order::Transaction(order) => {
                let ends = matches!(order, TransactionOrder::End { .. });
                if self.session.obey(order, self.now) && ends {
                    self.collect_everything(Take::All);
                }
            }
        }
    }

    fn step_session(&mut self) {
        loop {
            self.session
                .step(&mut self.cluster, self.settler.is_idle(), self.now);
            match self.session.next_effect() {
                Some(session::Effect::Reconsider) => self.schedule_everything(),
                Some(session::Effect::Admitted(slots)) => {
                    slots.into_iter().for_each(|slot| self.schedule(slot))
                }
                Some(session::Effect::Refused(error)) => self.fail_everything(&error, false),
                Some(session::Effect::Fatal(error)) => return self.halt(error),
                None => return,
            }
        }
    }
}

/// `now + timeout`, for a timeout that an application chose.
fn deadline_after(now: Instant, timeout: Duration) -> Instant {
    now + timeout.min(FOREVER)
}
