//! Runs the Sender on its own thread, with real connections and the real clock.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::{Inbox, Sender};
use crate::net::Connector;
use crate::net::driver::{self, Machine};
use crate::net::links::{Command, Event, LinkId, Links};
use crate::producer::shared::Shared;
use crate::threads;

/// # Panics
/// If the system can't start a thread.
pub(crate) fn spawn(shared: Arc<Shared>, inbox: Inbox, connector: Connector) {
    let work = move |shared: &Arc<Shared>| {
        // Made first, so that if anything below fails, dropping it tells every caller.
        let sender = Sender::new(shared.clone(), inbox, fastrand::Rng::new(), Instant::now());
        let work = driver::run(sender, Links::new(connector));
        threads::run_watched(shared.pulse.clone(), work);
    };
    threads::spawn("kafjet-sender", shared, work).expect("the system can start a thread");
}

impl Machine for Sender {
    fn handle(&mut self, link: LinkId, event: Event, now: Instant) {
        Sender::handle(self, link, event, now);
    }

    fn step(&mut self, now: Instant, napped: bool) {
        Sender::step(self, now, napped);
    }

    fn next_command(&mut self) -> Option<(LinkId, Command)> {
        Sender::next_command(self)
    }

    fn next_deadline(&self) -> Option<Instant> {
        Sender::next_deadline(self)
    }

    fn is_finished(&self) -> bool {
        Sender::is_finished(self)
    }

    fn longest_nap(&self) -> Duration {
        self.shared.settings.linger
    }

    /// A transaction is a chain of round trips, and each wake-up adds to it.
    fn is_eager(&self) -> bool {
        self.shared.settings.linger.is_zero() || self.shared.settings.transactional_id.is_some()
    }

    fn has_work(&self) -> bool {
        self.shared.accumulator.doorbell.has_rung()
    }

    fn park(&self, waker: &Waker, napping: bool) -> bool {
        self.shared.accumulator.doorbell.park(waker, napping)
    }
}
