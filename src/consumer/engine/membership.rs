//! Connects the [member](super::group) to its coordinator and to the application.

use std::time::{Duration, Instant};

use super::coordinator::has_moved;
use super::group::{Ask, Notice, Ticket};
use super::{Engine, Token};
use crate::cluster::Reply;
use crate::consumer::order::Answer;
use crate::consumer::stock::{Mode, Stock};
use crate::error::{Error, ErrorKind};
use crate::protocol::ResponseError;

/// Whether the application still reads. Readers tell no time, so the engine samples what they did.
pub(super) struct Liveness {
    activity: u64,
    active_at: Instant,
    sampled_at: Instant,
    /// The member has left for want of reads, and joins again with the next.
    pub is_stalled: bool,
}

impl Liveness {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            activity: 0,
            active_at: now,
            sampled_at: now,
            is_stalled: false,
        }
    }

    pub(super) fn revive(&mut self, now: Instant) {
        (self.active_at, self.is_stalled) = (now, false);
    }
}

impl Engine {
    pub(super) fn unsubscribe(&mut self, answer: Answer<()>) {
        self.leave();
        self.unsubscribing.push(answer);
    }

    pub(super) fn confirm_unsubscribing(&mut self) {
        for answer in self.unsubscribing.drain(..) {
            answer.send(Ok(()));
        }
    }

    pub(super) fn leave(&mut self) {
        (self.topics.subscription, self.topics.subscribed) = (None, None);
        self.topics.reconsider();
        self.cluster.list_all_topics(false);
        self.member.iter_mut().for_each(|member| member.leave());
    }

    pub(super) fn step_membership(&mut self, stock: &mut Stock) {
        self.check_liveness(stock);
        while let Some(notice) = self
            .member
            .as_mut()
            .and_then(|member| member.notices.pop_front())
        {
            match notice {
                Notice::Trouble(error) => stock.report(error),
                Notice::Fatal(error) => self.halt(stock, error, self.shared.settings.close_timeout),
                Notice::NeedsMetadata => self.cluster.doubt_everything(),
            }
        }
        self.step_handover(stock);
        let Some(member) = &self.member else {
            return self.confirm_unsubscribing();
        };
        // The generation comes with the assignment, under one lock.
        if stock
            .group
            .as_ref()
            .is_some_and(|group| !member.is_described_by(group))
        {
            stock.group = Some(member.metadata());
        }
        if member.is_out() && !self.unsubscribing.is_empty() {
            if stock.mode == Mode::Subscribed {
                stock.mode = Mode::Idle;
            }
            self.confirm_unsubscribing();
        }
    }

    fn check_liveness(&mut self, stock: &mut Stock) {
        let (settings, liveness, now) = (&self.shared.settings, &mut self.liveness, self.clock.now);
        if !settings.leave_when_stalled || self.topics.subscription.is_none() {
            return;
        }
        let period = (settings.max_poll_interval / 8).min(Duration::from_secs(1));
        if !self.clock.has_come(liveness.sampled_at + period) {
            return;
        }
        liveness.sampled_at = now;
        self.clock.has_come(now + period);

        let lanes = || stock.lanes.values();
        let is_waiting = match stock.unstreamed {
            Some(_) if !stock.lanes.is_empty() => lanes().any(|lane| lane.waker.is_some()),
            _ => !stock.waiting.is_empty(),
        };
        let activity = lanes().fold(stock.reads, |sum, lane| sum.wrapping_add(lane.activity()));
        let has_changed = std::mem::replace(&mut liveness.activity, activity) != activity;
        if has_changed
            || is_waiting
            || self.handover.is_some()
                && !liveness.is_stalled
                && stock.lanes.values().all(|lane| !lane.leaving)
        {
            let was_stalled = liveness.is_stalled;
            liveness.revive(now);
            if was_stalled {
                self.pass_subscription();
            }
        } else if !liveness.is_stalled && liveness.active_at + settings.max_poll_interval <= now {
            let message = format_args!(
                "nothing was read for max.poll.interval.ms ({:?}), so this member left its group, and others repeat its uncommitted records; it joins again with this read",
                settings.max_poll_interval
            );
            (liveness.is_stalled, liveness.activity) = (true, stock.reads);
            stock.report(Error::new(ErrorKind::Stalled, message));
            self.member.iter_mut().for_each(|member| member.drop_out());
        }
    }

    pub(super) fn send_group_request(&mut self, stock: &mut Stock) {
        let Some(channel) = self
            .member
            .as_mut()
            .and_then(|member| member.wants_to_send(&mut self.clock))
        else {
            return;
        };
        let Some((route, group)) = self.coordinator(stock, channel) else {
            return;
        };
        let Some(member) = &mut self.member else {
            return;
        };
        let (cluster, now) = (&mut self.cluster, self.clock.now);
        let Some((ticket, ask)) = member.request(group, now) else {
            return;
        };
        // Older versions have no place for an instance id.
        let is_static = self.shared.settings.instance_id.is_some();
        let from = |plain, with_instance| if is_static { with_instance } else { plain };
        let (token, blocks) = (
            Token::Group(ticket),
            matches!(ask, Ask::Join(_) | Ask::Sync(_)),
        );
        let sent = match ask {
            Ask::Join(request) => cluster.send(&route, from(2, 5)..=9, token, now, |_| request),
            Ask::Sync(request) => cluster.send(&route, from(1, 3)..=5, token, now, |_| request),
            Ask::Heartbeat(request) => {
                cluster.send(&route, from(1, 3)..=4, token, now, |_| request)
            }
            Ask::Leave(request) => cluster.send(&route, 1..=2, token, now, |_| request),
            Ask::Beat(request) => cluster
                .send(&route, 0..=1, token, now, |_| request)
                .map_err(|error| {
                    Error::new(
                        error.kind(),
                        "group.protocol=consumer needs Apache Kafka 4.0 or later",
                    )
                }),
        };
        match sent {
            // The coordinator answers once every member has joined, or has run out of time.
            Ok(_) if blocks => cluster.allow(&route, self.shared.settings.max_poll_interval),
            Ok(_) => {}
            Err(error) => {
                member.give_up(error);
                stock.ring = true;
            }
        }
        self.await_coordinator(route.address);
    }

    pub(super) fn on_group_reply(&mut self, ticket: Ticket, reply: Reply) {
        let Some(member) = &mut self.member else {
            return;
        };
        match member.on_reply(ticket, reply, self.clock.now) {
            Err(error)
                if error
                    .broker_code()
                    .and_then(ResponseError::try_from_code)
                    .is_some_and(has_moved) =>
            {
                self.doubt_coordinator(&error)
            }
            Err(error) => tracing::debug!(%error, "a group request failed"),
            Ok(()) => self.trust_coordinator(),
        }
    }
}
