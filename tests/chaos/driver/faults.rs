//! The faults, and the proof that each hit requests in flight.

use std::thread;
use std::time::Duration;

use kafjet::testing::{Api, Fault, Rule};

use super::{PARTITIONS, Stage, witness};

/// How often a fault is repeated if it hits nothing.
const ATTEMPTS: usize = 4;

#[derive(Clone, Debug)]
pub enum Strike {
    /// SIGKILL, and a restart once records flow without the broker.
    Kill(i32),
    /// One step of a rolling restart.
    Restart(i32),
    /// SIGSTOP, and SIGCONT once records flow without the broker.
    Pause(i32),
    /// SIGSTOP of two brokers for this long, so that nothing can be acknowledged.
    PauseMajority(Duration),
    /// Every partition gets another leader, and the brokers get equal shares.
    Elect,
    CutConnections,
    /// The proxy breaks at least this many requests.
    Break(Api, Fault, usize),
}

impl Stage<'_> {
    /// Returns once the cluster is whole again, with the number of requests or batches hit.
    pub fn strike(&self, strike: &Strike) -> usize {
        for _ in 0..ATTEMPTS {
            self.await_delivery();
            let hits = self.attempt(strike);
            if hits > 0 {
                return hits;
            }
            println!("        {strike:?} hit nothing, and does not count");
            self.elect();
        }
        panic!("{strike:?} never hit a request in flight");
    }

    fn attempt(&self, strike: &Strike) -> usize {
        let (kafka, topic) = (self.kafka, &self.topic);
        let before = witness::retries(topic);
        let retries = || witness::retries(topic) - before;
        self.proxy.traffic().wait_for_in_flight(1);
        let hits = match *strike {
            Strike::Kill(broker) => {
                kafka.kill(broker);
                self.await_delivery();
                let hits = retries();
                kafka.restart(broker);
                hits
            }
            Strike::Restart(broker) => {
                kafka.restart(broker);
                retries()
            }
            Strike::Pause(broker) => {
                kafka.pause(broker);
                self.await_delivery();
                kafka.resume(broker);
                retries()
            }
            Strike::PauseMajority(time) => {
                (1..=2).for_each(|broker| kafka.pause(broker));
                thread::sleep(time);
                (1..=2).for_each(|broker| kafka.resume(broker));
                retries()
            }
            Strike::Elect => {
                self.elect();
                self.await_delivery();
                retries()
            }
            Strike::CutConnections => {
                // Under the first transaction protocol, most requests in flight carry no records.
                let held = self
                    .proxy
                    .add(Rule::on(Api::Produce, Fault::HoldReply).times(1));
                held.wait_for_fired(1);
                self.proxy.cut_connections();
                held.release();
                self.await_delivery();
                retries()
            }
            Strike::Break(api, ref fault, times) => {
                // A fault in a reply is spent in vain if its connection closes first, so there is
                // no limit. Late requests are held for as long as their rule stands.
                let limit = if *fault == Fault::DeliverLate {
                    times
                } else {
                    usize::MAX
                };
                let rule = self.proxy.add(Rule::on(api, fault.clone()).times(limit));
                rule.wait_for_fired(times);
                if limit == times {
                    self.await_delivery();
                }
                rule.release();
                rule.fired()
            }
        };
        kafka.await_in_sync(topic);
        hits
    }

    fn elect(&self) {
        let first = self.kafka.leader(&self.topic, 0);
        for partition in 0..PARTITIONS {
            let leader = (first + partition) % 3 + 1;
            self.kafka.move_leader(&self.topic, partition, leader);
        }
    }
}
