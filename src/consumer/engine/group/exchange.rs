//! A member's requests, one at a time: when the next is due, and what an answer's code means.

use std::time::Instant;

use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, GroupId, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest,
    SyncGroupRequest,
};
use kafka_protocol::protocol::{Request, StrBytes};

use super::{Member, Notice, Standing};
use crate::cluster::{Channel, Reply};
use crate::config::GroupProtocol;
use crate::consumer::engine::REST;
use crate::consumer::engine::clock::Clock;
use crate::error::{Error, ErrorKind};
use crate::protocol::ResponseError;

/// After this many answers in a row that send it back to join, a member backs off.
const PROMPT_JOINS: u32 = 3;

#[derive(Debug)]
pub(in crate::consumer::engine) enum Ask {
    Join(JoinGroupRequest),
    Sync(SyncGroupRequest),
    Heartbeat(HeartbeatRequest),
    Leave(LeaveGroupRequest),
    /// The one request of KIP-848.
    Beat(ConsumerGroupHeartbeatRequest),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::consumer::engine) struct Ticket(u64, Kind);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Join,
    Sync,
    Heartbeat,
    Beat,
    Goodbye,
}

impl Member {
    /// The connection that it has a request for, if any.
    pub(in crate::consumer::engine) fn wants_to_send(
        &mut self,
        clock: &mut Clock,
    ) -> Option<Channel> {
        let is_blocked = self
            .asking
            .is_some_and(|Ticket(_, kind)| matches!(kind, Kind::Join | Kind::Sync));
        // A join, even one that was given up, may be holding the other connection.
        if self.is_ready_to_go() && (is_blocked || self.asking.is_none()) {
            clock.has_come(*self.unheard_since.get_or_insert(clock.now) + self.goodbye_timeout());
            return clock.is_past(self.retry_at).then_some(Channel::Data);
        }
        if self.standing == Standing::Out || self.asking.is_some() || !clock.is_past(self.retry_at)
        {
            return None;
        }
        let is_due = match self.settings.protocol {
            GroupProtocol::Classic => self.has_classic_request(clock),
            GroupProtocol::Consumer => clock.is_past(self.beat_at),
        };
        if is_due {
            clock.has_come(
                *self.unheard_since.get_or_insert(clock.now) + self.settings.session_timeout,
            );
        }
        is_due.then_some(Channel::Coordinator)
    }

    pub(super) fn is_ready_to_go(&self) -> bool {
        self.is_leaving()
            && self.is_settled()
            && !matches!(self.asking, Some(Ticket(_, Kind::Goodbye)))
    }

    /// The request that [`wants_to_send`](Self::wants_to_send) announced.
    pub(in crate::consumer::engine) fn request(
        &mut self,
        group: GroupId,
        now: Instant,
    ) -> Option<(Ticket, Ask)> {
        let (kind, ask) = match (self.settings.protocol, self.is_ready_to_go()) {
            (GroupProtocol::Classic, true) => (
                Kind::Goodbye,
                Ask::Leave(
                    LeaveGroupRequest::default()
                        .with_group_id(group)
                        .with_member_id(self.id.clone()),
                ),
            ),
            (GroupProtocol::Classic, false) => self.classic_request(group, now)?,
            (GroupProtocol::Consumer, true) => (Kind::Goodbye, Ask::Beat(self.last_beat(group))),
            (GroupProtocol::Consumer, false) => (Kind::Beat, Ask::Beat(self.beat(group, now))),
        };
        self.requests += 1;
        Some((*self.asking.insert(Ticket(self.requests, kind)), ask))
    }

    /// Fails if the coordinator did not answer as one.
    pub(in crate::consumer::engine) fn on_reply(
        &mut self,
        ticket: Ticket,
        reply: Reply,
        now: Instant,
    ) -> Result<(), Error> {
        if self.asking.take_if(|asking| *asking == ticket).is_none() {
            return Ok(());
        }
        let result = match ticket.1 {
            Kind::Goodbye => self.on_goodbye(reply),
            Kind::Join => {
                decode::<JoinGroupRequest>(reply).and_then(|response| self.on_join(response))
            }
            Kind::Sync => self.on_sync(decode::<SyncGroupRequest>(reply)),
            Kind::Heartbeat => decode::<HeartbeatRequest>(reply)
                .and_then(|response| self.on_code(response.error_code, None).map(drop)),
            Kind::Beat => decode::<ConsumerGroupHeartbeatRequest>(reply)
                .and_then(|response| self.on_beat(response, now)),
        };
        if result.is_ok() {
            self.pace_joins(ticket.1, now);
        }
        self.conclude(result, now)
    }

    /// A goodbye that no coordinator heard would keep the group waiting for a whole session.
    fn on_goodbye(&mut self, reply: Reply) -> Result<(), Error> {
        let code = match self.settings.protocol {
            GroupProtocol::Classic => decode::<LeaveGroupRequest>(reply)?.error_code,
            GroupProtocol::Consumer => decode::<ConsumerGroupHeartbeatRequest>(reply)?.error_code,
        };
        if let Some(code) = ResponseError::try_from_code(code).filter(|code| code.is_retriable()) {
            return Err(Error::broker(code, "leaving the group", None));
        }
        self.depart();
        Ok(())
    }

    fn pace_joins(&mut self, answered: Kind, now: Instant) {
        let must_join = match answered {
            Kind::Join | Kind::Sync => self.classic.is_due_to_join(),
            Kind::Beat => self.generation <= 0,
            Kind::Heartbeat | Kind::Goodbye => false,
        };
        if must_join {
            self.rebuffs = self.rebuffs.saturating_add(1);
            let excess = self.rebuffs.saturating_sub(PROMPT_JOINS);
            let backoff = &self.settings.client.retry_backoff;
            self.retry_at = (excess > 0).then(|| now + backoff.after(excess, &mut self.rng));
        } else if answered != Kind::Join {
            self.rebuffs = 0;
        }
    }

    fn conclude(&mut self, result: Result<(), Error>, now: Instant) -> Result<(), Error> {
        self.leave_silently_if_possible();
        let Err(error) = &result else {
            (self.failures, self.unheard_since) = (0, None);
            return result;
        };
        self.failures = self.failures.saturating_add(1);
        let mut wait = self
            .settings
            .client
            .retry_backoff
            .after(self.failures, &mut self.rng);
        if error
            .broker_code()
            .and_then(ResponseError::try_from_code)
            .is_some_and(|code| !code.is_retriable())
            && self.standing == Standing::In
        {
            self.notices.push_back(Notice::Trouble(error.clone()));
            wait = REST;
        }
        (self.retry_at, self.beat_at) = (Some(now + wait), None);
        result
    }

    /// Acts on a response's error code, and says whether there was none.
    pub(super) fn on_code(&mut self, code: i16, said: Option<&str>) -> Result<bool, Error> {
        use ResponseError::*;
        let Some(code) = ResponseError::try_from_code(code) else {
            return Ok(true);
        };
        let error = Error::broker(
            code,
            format_args!(
                "group {:?}",
                self.settings.group_id.as_deref().unwrap_or_default()
            ),
            said,
        );
        match code {
            RebalanceInProgress => self.classic.must_join = true,
            UnknownMemberId | IllegalGeneration | FencedMemberEpoch => {
                tracing::info!(%error, "joining the group anew");
                if code == UnknownMemberId && self.settings.protocol == GroupProtocol::Classic {
                    self.id = StrBytes::new();
                }
                self.start_over();
            }
            // The group was emptied and deleted, or went back to the classic protocol.
            GroupIdNotFound if self.generation > 0 => self.start_over(),
            // The holder may be this member, whose join went unanswered or which has started over.
            // A goodbye under its own id releases nobody else.
            UnreleasedInstanceId if self.beats > 1 => {
                if self.standing == Standing::In {
                    self.standing = Standing::Returning;
                    self.lose_partitions();
                }
            }
            FencedInstanceId | UnreleasedInstanceId => self.give_up(error.causing(ErrorKind::Fenced, "another consumer has this group.instance.id")),
            InconsistentGroupProtocol => self.give_up(error.causing(error.kind(), "the group's members share no assignor with this one's partition.assignment.strategy")),
            InvalidSessionTimeout => self.give_up(error.causing(error.kind(), "session.timeout.ms is outside the broker's limits")),
            UnsupportedAssignor | UnsupportedVersion | InvalidGroupId | InvalidRequest => self.give_up(error),
            _ => return Err(error),
        }
        Ok(false)
    }
}

fn decode<R: Request>(reply: Reply) -> Result<R::Response, Error> {
    reply
        .and_then(|reply| reply.decode::<R>())
        .map_err(|failure| failure.error)
}
