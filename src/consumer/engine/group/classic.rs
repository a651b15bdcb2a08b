//! The classic protocol: all members join, one of them assigns, and all sync.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    GroupId, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest,
    SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::exchange::Kind;
use super::{Ask, Member, Notice, Standing};
use crate::TopicPartition;
use crate::cluster::Metadata;
use crate::consumer::engine::clock::{Clock, millis};
use crate::consumer::{Assignor, GroupMember, assignor};
use crate::error::{Error, ErrorKind};
use crate::protocol::ResponseError;
use crate::protocol::group::{Subscription, decode_assignment, encode_assignment};
use crate::topic::check_name;

const PROTOCOL_TYPE: StrBytes = StrBytes::from_static_str("consumer");

pub(super) struct Classic {
    assignors: Vec<Arc<dyn Assignor>>,
    is_cooperative: bool,
    pub must_join: bool,
    phase: Phase,
    /// The assignor that the group chose.
    protocol: StrBytes,
    /// The last assignment and its generation, which sticky assignors build on.
    last: (Vec<TopicPartition>, i32),
    /// As the leader: every member's topics, with the partition counts that it assigned by.
    led: BTreeMap<Arc<str>, i32>,
    is_newly_elected: bool,
    /// Only the leader knows.
    pub member_count: Option<usize>,
}

enum Phase {
    Unjoined,
    /// It assigns once it has fresh metadata, unless the group keeps the assignment it has.
    Elected {
        members: Option<Vec<GroupMember>>,
        has_metadata: bool,
    },
    Joined(Vec<SyncGroupRequestAssignment>),
    Stable,
}

impl Classic {
    pub(super) fn new(assignors: Vec<Arc<dyn Assignor>>) -> Self {
        Self {
            is_cooperative: assignors.iter().all(|assignor| assignor.is_cooperative()),
            assignors,
            must_join: true,
            phase: Phase::Unjoined,
            protocol: StrBytes::new(),
            last: (Vec::new(), -1),
            led: BTreeMap::new(),
            is_newly_elected: false,
            member_count: None,
        }
    }

    pub(super) fn is_due_to_join(&self) -> bool {
        match self.phase {
            Phase::Unjoined => true,
            Phase::Stable => self.must_join,
            Phase::Elected { .. } | Phase::Joined(_) => false,
        }
    }

    pub(super) fn reset(&mut self) {
        *self = Self::new(std::mem::take(&mut self.assignors));
    }
}

impl Member {
    /// Whether it has just become the leader, and so needs fresh metadata.
    pub(in crate::consumer::engine) fn take_election(&mut self) -> bool {
        std::mem::take(&mut self.classic.is_newly_elected)
    }

    pub(in crate::consumer::engine) fn led_topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.classic.led.keys()
    }

    /// The metadata `is_fresh` if it was asked for after the election.
    pub(in crate::consumer::engine) fn on_metadata(&mut self, metadata: &Metadata, is_fresh: bool) {
        let classic = &mut self.classic;
        match &mut classic.phase {
            Phase::Elected { has_metadata, .. } => *has_metadata |= is_fresh,
            _ => {
                classic.must_join |= classic
                    .led
                    .iter()
                    .any(|(topic, count)| partition_count(metadata, topic) != *count)
            }
        }
    }

    pub(super) fn step_classic(&mut self, metadata: &Metadata) {
        if let Phase::Elected {
            members,
            has_metadata: true,
        } = &mut self.classic.phase
        {
            let members = members.take();
            self.classic
                .led
                .iter_mut()
                .for_each(|(topic, count)| *count = partition_count(metadata, topic));
            match members.map_or(Ok(Vec::new()), |members| self.assign(&members)) {
                Ok(assignments) => self.classic.phase = Phase::Joined(assignments),
                Err(error) => self.resign(error),
            }
        }
    }

    /// Under an eager assignor, a member gives up everything before it joins.
    pub(super) fn prepare_to_join(&mut self) {
        if self.classic.must_join
            && !self.classic.is_cooperative
            && self.settings.protocol == crate::config::GroupProtocol::Classic
        {
            self.target.clear();
        }
    }

    pub(super) fn has_classic_request(&self, clock: &mut Clock) -> bool {
        match self.classic.phase {
            Phase::Unjoined => self.may_join(),
            Phase::Elected { .. } => false,
            Phase::Joined(_) => true,
            Phase::Stable => {
                self.classic.must_join && self.may_join() || clock.is_past(self.beat_at)
            }
        }
    }

    pub(super) fn classic_request(&mut self, group: GroupId, now: Instant) -> Option<(Kind, Ask)> {
        self.beat_at = Some(now + self.settings.heartbeat_interval);
        let joins = self.classic.must_join && self.may_join();
        if matches!(self.classic.phase, Phase::Stable) && !joins {
            let request = HeartbeatRequest::default()
                .with_group_id(group)
                .with_generation_id(self.generation)
                .with_member_id(self.id.clone())
                .with_group_instance_id(self.instance_id());
            return Some((Kind::Heartbeat, Ask::Heartbeat(request)));
        }
        // The coordinator keeps a member for as long as it holds one of these requests.
        self.unheard_since = None;
        if let Phase::Joined(assignments) =
            std::mem::replace(&mut self.classic.phase, Phase::Unjoined)
        {
            let request = SyncGroupRequest::default()
                .with_group_id(group)
                .with_generation_id(self.generation)
                .with_member_id(self.id.clone())
                .with_group_instance_id(self.instance_id())
                .with_protocol_type(Some(PROTOCOL_TYPE))
                .with_protocol_name(Some(self.classic.protocol.clone()))
                .with_assignments(assignments);
            return Some((Kind::Sync, Ask::Sync(request)));
        }
        self.classic.must_join = false;
        let protocols = self.protocols().map_err(|error| self.resign(error)).ok()?;
        let request = JoinGroupRequest::default()
            .with_group_id(group)
            .with_session_timeout_ms(millis(self.settings.session_timeout))
            .with_rebalance_timeout_ms(millis(self.settings.max_poll_interval))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id())
            .with_protocol_type(PROTOCOL_TYPE)
            .with_protocols(protocols);
        Some((Kind::Join, Ask::Join(request)))
    }

    pub(super) fn on_join(&mut self, response: JoinGroupResponse) -> Result<(), Error> {
        // KIP-394: the first answer only gives it an id.
        if response.error_code == ResponseError::MemberIdRequired.code() {
            self.id = response.member_id;
            return Ok(());
        }
        if !self.on_code(response.error_code, None)? {
            return Ok(());
        }
        let is_leader = response.leader == response.member_id;
        (self.id, self.generation) = (response.member_id, response.generation_id);
        let mut members: Vec<_> = response.members.iter().map(introduce).collect();
        members.sort_by(|a, b| {
            (a.instance_id.is_none(), &a.instance_id, &a.id).cmp(&(
                b.instance_id.is_none(),
                &b.instance_id,
                &b.id,
            ))
        });

        let classic = &mut self.classic;
        classic.protocol = response.protocol_name.unwrap_or_default();
        classic.led = members
            .iter()
            .flat_map(|member| &member.topics)
            .map(|topic| (topic.clone(), 0))
            .collect();
        (classic.is_newly_elected, classic.member_count) =
            (is_leader, is_leader.then_some(members.len()));
        classic.phase = match is_leader {
            true => Phase::Elected {
                members: (!response.skip_assignment).then_some(members),
                has_metadata: false,
            },
            false => Phase::Joined(Vec::new()),
        };
        Ok(())
    }

    /// After any failure it joins again.
    pub(super) fn on_sync(
        &mut self,
        response: Result<SyncGroupResponse, Error>,
    ) -> Result<(), Error> {
        let response = response?;
        if !self.on_code(response.error_code, None)? {
            return Ok(());
        }
        let assigned = decode_assignment(&response.assignment).map_err(|error| {
            let error = Error::from(error).causing(
                ErrorKind::Protocol,
                "the group's leader sent an assignment that can't be read",
            );
            self.notices.push_back(Notice::Trouble(error.clone()));
            error
        })?;
        let wanted = |partition: &&TopicPartition| {
            self.topics.contains(&partition.topic) && partition.partition >= 0
        };
        let target: BTreeSet<_> = assigned.iter().filter(wanted).cloned().collect();
        // What it gives up is assigned in a second round (KIP-429). A static member that is back
        // with other topics gets its old assignment until it asks for a new one.
        self.classic.must_join |= !self.owned.is_subset(&target)
            || assigned
                .iter()
                .any(|partition| !self.topics.contains(&partition.topic));
        (self.classic.phase, self.classic.last) = (Phase::Stable, (assigned, self.generation));
        self.set_target(target);
        Ok(())
    }

    fn may_join(&self) -> bool {
        self.standing == Standing::In
            && self.is_settled()
            && (self.classic.is_cooperative || self.owned.is_empty())
    }

    fn protocols(&self) -> Result<Vec<JoinGroupRequestProtocol>, Error> {
        let (last, last_generation) = &self.classic.last;
        let offer = |assignor: &Arc<dyn Assignor>| {
            let subscription = Subscription {
                topics: self.topics.iter().cloned().collect(),
                user_data: Error::guard(ErrorKind::Assignor, || {
                    Ok(assignor.user_data(last, *last_generation))
                })?,
                owned: self.owned.iter().cloned().collect(),
                generation: self.generation,
                rack: self.settings.rack.clone(),
            };
            Ok(JoinGroupRequestProtocol::default()
                .with_name(assignor.name().to_owned().into())
                .with_metadata(subscription.encode()))
        };
        self.classic.assignors.iter().map(offer).collect()
    }

    fn assign(&self, members: &[GroupMember]) -> Result<Vec<SyncGroupRequestAssignment>, Error> {
        let Classic {
            assignors,
            protocol,
            led,
            ..
        } = &self.classic;
        let assignor = assignors
            .iter()
            .find(|assignor| assignor.name() == protocol.as_str());
        let unknown = || {
            Error::new(
                ErrorKind::Protocol,
                format_args!(
                    "the coordinator chose the assignor {protocol:?}, which was not offered"
                ),
            )
        };
        let topics = led
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(topic, count)| (topic.clone(), *count))
            .collect();
        let shares = assignor::run(&**assignor.ok_or_else(unknown)?, members, &topics)?;
        let assignments = members.iter().zip(shares).map(|(member, share)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.id.clone().into())
                .with_assignment(encode_assignment(&share))
        });
        Ok(assignments.collect())
    }

    /// Leaves, so that another member leads, and stops the consumer.
    fn resign(&mut self, error: Error) {
        self.classic.phase = Phase::Unjoined;
        self.leave();
        self.notices.push_back(Notice::Fatal(error));
    }
}

/// One member's bad bytes must not stop the whole group, so it counts as subscribing to nothing.
fn introduce(member: &JoinGroupResponseMember) -> GroupMember {
    let subscription = Subscription::decode(&member.metadata).unwrap_or_else(|error| {
        tracing::warn!(member = %member.member_id, %error, "a member's subscription can't be read, so it is assigned nothing");
        Subscription::default()
    });
    GroupMember {
        id: member.member_id.to_string(),
        instance_id: member.group_instance_id.as_deref().map(Into::into),
        rack: subscription.rack,
        topics: subscription
            .topics
            .into_iter()
            .filter(|topic| check_name(topic).is_ok())
            .collect(),
        owned: subscription.owned,
        generation: subscription.generation,
        user_data: subscription.user_data,
    }
}

fn partition_count(metadata: &Metadata, topic: &str) -> i32 {
    metadata
        .topic(topic)
        .map_or(0, |topic| topic.leaders.len() as i32)
}
