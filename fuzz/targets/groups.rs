//! A member against a coordinator, a leader and fellow members that say anything: subscriptions,
//! user data and assignments, through every assignor and both protocols. It does not panic or
//! spin, what it assigns as the leader is sound, and it closes in time.
#![no_main]

use std::collections::BTreeSet;
use std::time::Duration;

use arbitrary::Arbitrary;
use bytes::{Buf, Bytes};
use kafjet::ErrorKind;
use kafjet::consumer::GroupProtocol;
use kafjet::consumer::sim::{Sim, TOPIC_ID, config};
use kafjet_fuzz::{Edit, pick};
use kafka_protocol::messages::consumer_group_heartbeat_response as beat;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartition, OffsetFetchResponseTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, Request};

/// The last does not exist.
const TOPICS: [&str; 4] = ["t", "u", "v", "absent"];
const PARTITIONS: i32 = 5;
const ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

type Place = (&'static str, i32);

#[derive(Arbitrary, Debug)]
struct Input {
    /// `None` leaves it to the broker.
    assignor: Option<u8>,
    is_static: bool,
    operations: Vec<Operation>,
}

#[derive(Arbitrary, Debug)]
enum Operation {
    /// Answers whatever waits.
    Answer(Answer, Mishap),
    Subscribe(u8),
    Unsubscribe,
    Poll,
    Commit,
    Wait(u8),
    MoveCoordinator(bool),
}

#[derive(Arbitrary, Debug)]
struct Answer {
    generation: i8,
    /// With any, this member leads.
    members: Vec<Fellow>,
    assigned: Places,
    edits: Vec<Edit>,
}

#[derive(Arbitrary, Debug)]
enum Mishap {
    Nothing,
    StillNothing,
    Refusal(u8),
    HangUp,
    Bend(Edit),
}

#[derive(Arbitrary, Debug)]
struct Fellow {
    version: u8,
    is_static: bool,
    /// A bit for each topic.
    topics: u8,
    owned: Places,
    generation: i8,
    edits: Vec<Edit>,
}

#[derive(Arbitrary, Debug)]
struct Places(Vec<(u8, i8)>);

struct World {
    sim: Sim,
    assignor: &'static str,
    /// Each fellow's topics and partitions, if none of their bytes were bent.
    fellows: Option<Vec<(Vec<&'static str>, Vec<Place>)>>,
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let assignor = pick(&ASSIGNORS, input.assignor.unwrap_or(0));
    let config = match input.assignor {
        Some(_) => config().assignment_strategy(assignor),
        None => config().group_protocol(GroupProtocol::Consumer),
    };
    let config =
        config
            .group_id("g")
            .group_instance_id(if input.is_static { "static" } else { "" });
    let mut world = World {
        sim: Sim::new(config, PARTITIONS),
        assignor,
        fellows: None,
    };
    world.sim.others = TOPICS[1..3].into();
    world.perform(Operation::Subscribe(3));
    for operation in input.operations.into_iter().take(32) {
        world.perform(operation);
    }
    drop(world.sim.consumer.close(CLOSE_TIMEOUT));
    world.sim.wait(CLOSE_TIMEOUT);
    assert!(world.sim.is_finished());
});

fn topics(bits: u8) -> impl Iterator<Item = &'static str> {
    (0..)
        .zip(TOPICS)
        .filter_map(move |(bit, topic)| (bits >> bit & 1 == 1).then_some(topic))
}

/// With its version in front, as members exchange it.
fn versioned(message: &impl Encodable, version: i16, edits: &[Edit]) -> Bytes {
    let mut bytes = version.to_be_bytes().to_vec();
    message.encode(&mut bytes, version).unwrap();
    edits.iter().for_each(|edit| edit.apply(&mut bytes));
    bytes.into()
}

impl Places {
    fn iter(&self) -> impl Iterator<Item = Place> {
        let places = self.0.iter().take(24);
        places.map(|(topic, number)| (pick(&TOPICS, *topic), i32::from(number % 7)))
    }

    fn assignment(&self) -> ConsumerProtocolAssignment {
        let topics = self.iter().map(|(topic, number)| {
            consumer_protocol_assignment::TopicPartition::default()
                .with_topic(TopicName(topic.into()))
                .with_partitions(vec![number])
        });
        ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect())
    }
}

impl Fellow {
    fn subscription(&self, assignor: &str) -> Bytes {
        let generation = i32::from(self.generation);
        let mut user_data = Vec::new();
        if assignor == "sticky" {
            // The same list as in an assignment, which then ends with its null user data.
            self.owned
                .assignment()
                .with_user_data(None)
                .encode(&mut user_data, 0)
                .unwrap();
            user_data.truncate(user_data.len() - 4);
        }
        user_data.extend(generation.to_be_bytes());
        let owned = self.owned.iter().map(|(topic, number)| {
            consumer_protocol_subscription::TopicPartition::default()
                .with_topic(TopicName(topic.into()))
                .with_partitions(vec![number])
        });
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(topics(self.topics).map(Into::into).collect())
            .with_user_data(Some(user_data.into()))
            .with_owned_partitions(owned.collect())
            .with_generation_id(generation);
        versioned(&subscription, (self.version % 4).into(), &self.edits)
    }
}

impl World {
    fn perform(&mut self, operation: Operation) {
        if self.sim.is_finished() {
            return;
        }
        let consumer = &mut self.sim.consumer;
        match operation {
            Operation::Answer(answer, mishap) => self.answer(&answer, &mishap),
            Operation::Subscribe(bits) => drop(consumer.subscribe(topics(bits))),
            Operation::Unsubscribe => drop(consumer.unsubscribe()),
            Operation::Commit => drop(consumer.commit()),
            Operation::Poll => {
                let error = consumer.poll_blocking(Duration::ZERO).err();
                // No bytes from others may make a built-in assignor fail.
                let kind = error.map(|error| error.kind());
                assert!(!matches!(
                    kind,
                    Some(ErrorKind::Internal | ErrorKind::Assignor)
                ));
            }
            Operation::Wait(time) => self.sim.wait(Duration::from_millis(time.into()) * 200),
            Operation::MoveCoordinator(to) => self.sim.coordinator = 1 + i32::from(to),
        }
        self.sim.run();
    }

    fn answer(&mut self, answer: &Answer, mishap: &Mishap) {
        let code = match mishap {
            Mishap::Refusal(code) => i16::from(code % 128) - 1,
            _ => 0,
        };
        let (generation, assignor) = (i32::from(answer.generation), self.assignor);
        let fellows = &answer.members[..answer.members.len().min(6)];
        self.serve(mishap, |request: &OffsetCommitRequest| {
            let topics = request.topics.iter().map(|topic| {
                let partitions = (0..7).map(|number| {
                    OffsetCommitResponsePartition::default()
                        .with_partition_index(number)
                        .with_error_code(code)
                });
                OffsetCommitResponseTopic::default()
                    .with_name(topic.name.clone())
                    .with_topic_id(topic.topic_id)
                    .with_partitions(partitions.collect())
            });
            OffsetCommitResponse::default().with_topics(topics.collect())
        });
        self.serve(mishap, |_: &OffsetFetchRequest| {
            let topics = TOPICS.map(|topic| {
                let partitions = (0..7).map(|number| {
                    OffsetFetchResponsePartition::default()
                        .with_partition_index(number)
                        .with_committed_offset(generation.into())
                });
                OffsetFetchResponseTopic::default()
                    .with_name(TopicName(topic.into()))
                    .with_partitions(partitions.collect())
            });
            OffsetFetchResponse::default()
                .with_error_code(code)
                .with_topics(topics.into())
        });
        self.serve(mishap, |_: &HeartbeatRequest| {
            HeartbeatResponse::default().with_error_code(code)
        });
        self.serve(mishap, |_: &LeaveGroupRequest| {
            LeaveGroupResponse::default().with_error_code(code)
        });
        self.serve(mishap, |_: &ConsumerGroupHeartbeatRequest| {
            let topics = answer.assigned.0.iter().take(24).map(|(topic, number)| {
                let id = TOPIC_ID.as_u128() + u128::from(topic % 4);
                beat::TopicPartitions::default()
                    .with_topic_id(uuid::Uuid::from_u128(id))
                    .with_partitions(vec![i32::from(number % 7)])
            });
            let assignment = beat::Assignment::default().with_topic_partitions(topics.collect());
            ConsumerGroupHeartbeatResponse::default()
                .with_error_code(code)
                .with_member_epoch(generation)
                .with_heartbeat_interval_ms(1000)
                .with_assignment(fellows.is_empty().then_some(assignment))
        });
        if let Some(request) = self.serve(mishap, |_: &SyncGroupRequest| {
            let assignment = versioned(&answer.assigned.assignment(), 3, &answer.edits);
            SyncGroupResponse::default()
                .with_error_code(code)
                .with_assignment(assignment)
        }) {
            self.check(&request);
        }
        let joined = self.serve(mishap, |_: &JoinGroupRequest| {
            let members = (0..).zip(fellows).map(|(number, fellow): (u8, _)| {
                JoinGroupResponseMember::default()
                    .with_member_id(number.to_string().into())
                    .with_group_instance_id(
                        fellow.is_static.then(|| (9 - number).to_string().into()),
                    )
                    .with_metadata(fellow.subscription(assignor))
            });
            JoinGroupResponse::default()
                .with_error_code(code)
                .with_generation_id(generation)
                .with_member_id("0".into())
                .with_leader(if fellows.is_empty() { "other" } else { "0" }.into())
                .with_protocol_name(Some(assignor.into()))
                .with_members(members.collect())
        });
        if joined.is_some() {
            let is_plain = !matches!(mishap, Mishap::Bend(_))
                && fellows.iter().all(|one| one.edits.is_empty());
            let plain = fellows.iter().map(|one| {
                let owned = one.owned.iter().filter(|_| one.version % 4 > 0);
                (topics(one.topics).collect(), owned.collect())
            });
            self.fellows = is_plain.then(|| plain.collect());
        }
    }

    fn serve<R: Request + Clone>(
        &mut self,
        mishap: &Mishap,
        respond: impl FnOnce(&R) -> R::Response,
    ) -> Option<R> {
        let asked = self.sim.take::<R>()?;
        let (request, response) = (asked.request.clone(), respond(&asked.request));
        match mishap {
            Mishap::HangUp => self.sim.hang_up(asked),
            Mishap::Bend(edit) => self
                .sim
                .answer_edited(asked, response, |frame| edit.apply(frame)),
            _ => self.sim.answer(asked, response),
        }
        Some(request)
    }

    /// Each partition goes to one subscriber, unless it has yet to be given up by another.
    fn check(&self, request: &SyncGroupRequest) {
        let mut given = BTreeSet::new();
        for share in &request.assignments {
            let mut bytes = share.assignment.clone();
            let version = bytes.get_i16();
            let assignment = ConsumerProtocolAssignment::decode(&mut bytes, version).unwrap();
            for topic in assignment.assigned_partitions {
                let name = *TOPICS[..3]
                    .iter()
                    .find(|name| **name == topic.topic.as_str())
                    .unwrap();
                for number in topic.partitions {
                    assert!((0..PARTITIONS).contains(&number) && given.insert((name, number)));
                    if let Some(fellows) = &self.fellows {
                        let (topics, owned) = &fellows[share.member_id.parse::<usize>().unwrap()];
                        assert!(topics.contains(&name));
                        assert!(owned.contains(&(name, number)) || !self.is_held((name, number)));
                    }
                }
            }
        }
        for topic in self.fellows.iter().flatten().flat_map(|(topics, _)| topics) {
            for place in (0..PARTITIONS).map(|number| (*topic, number)) {
                assert!(*topic == TOPICS[3] || given.contains(&place) || self.is_held(place));
            }
        }
    }

    fn is_held(&self, place: Place) -> bool {
        let mut fellows = self.fellows.iter().flatten();
        self.assignor == "cooperative-sticky" && fellows.any(|(_, owned)| owned.contains(&place))
    }
}
