use std::sync::{Arc, OnceLock, mpsc};
use std::task::Wake;

use futures_util::FutureExt;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartition, OffsetFetchResponseTopic,
};

use super::*;
use crate::consumer::shared::Shared;
use crate::consumer::{GroupProtocol, OffsetReset};
use crate::protocol::group::encode_assignment;
use crate::{ErrorKind, PartitionOffset, TopicPartition};

pub(super) fn group() -> ConsumerConfig {
    config()
        .group_id("g")
        .auto_commit_interval(Duration::from_secs(3600))
}

pub(super) fn stored(offset: i64, code: i16) -> OffsetFetchResponse {
    let partition = OffsetFetchResponsePartition::default()
        .with_committed_offset(offset)
        .with_error_code(code);
    let topic = OffsetFetchResponseTopic::default()
        .with_name(topic_name("t"))
        .with_partitions(vec![partition]);
    OffsetFetchResponse::default().with_topics(vec![topic])
}

pub(super) fn commit_result(code: i16) -> OffsetCommitResponse {
    let partition = OffsetCommitResponsePartition::default().with_error_code(code);
    let topic = OffsetCommitResponseTopic::default()
        .with_name(topic_name("t"))
        .with_topic_id(TOPIC_ID)
        .with_partitions(vec![partition]);
    OffsetCommitResponse::default().with_topics(vec![topic])
}

pub(super) fn offset_in(request: &OffsetCommitRequest) -> i64 {
    request.topics[0].partitions[0].committed_offset
}

pub(super) fn beat(epoch: i32, partitions: Option<Vec<i32>>) -> ConsumerGroupHeartbeatResponse {
    let topics = partitions.map(|partitions| {
        vec![
            TopicPartitions::default()
                .with_topic_id(TOPIC_ID)
                .with_partitions(partitions),
        ]
    });
    let assignment = topics.map(|topics| Assignment::default().with_topic_partitions(topics));
    ConsumerGroupHeartbeatResponse::default()
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(1000)
        .with_assignment(assignment)
}

impl Sim {
    /// Starts partition 0 at its committed offset 0, and polls two records.
    pub(super) fn read_two(&mut self) {
        self.serve::<OffsetFetchRequest>(stored(0, 0));
        self.serve::<FetchRequest>(fetched([data(0, &[batch(0, 1)])]));
        assert_eq!(self.poll().unwrap(), [0, 1]);
    }

    fn take_last_fetch(&mut self) -> Asked<FetchRequest> {
        std::iter::from_fn(|| self.take()).last().unwrap()
    }

    /// A classic follower that has read from partition 0.
    pub(super) fn follower(config: ConsumerConfig) -> Self {
        let mut sim = Self::new(config, 1);
        sim.consumer.subscribe(["t"]).unwrap();
        sim.follow(1, &[partition(0)]);
        sim.read_two();
        sim
    }

    /// Takes it through a classic rebalance that another member leads.
    pub(super) fn follow(&mut self, generation: i32, assigned: &[TopicPartition]) {
        let joined = JoinGroupResponse::default()
            .with_member_id("me".into())
            .with_leader("other".into())
            .with_generation_id(generation);
        self.serve::<JoinGroupRequest>(joined);
        self.serve::<SyncGroupRequest>(
            SyncGroupResponse::default().with_assignment(encode_assignment(assigned)),
        );
    }

    /// Answers the next heartbeat with `code`.
    pub(super) fn rebuff(&mut self, code: ResponseError) {
        self.serve::<HeartbeatRequest>(HeartbeatResponse::default().with_error_code(code.code()));
    }
}

#[test]
fn a_pattern_among_topics_is_refused_with_advice() {
    let error = Sim::new(group(), 1).consumer.subscribe(["^t"]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidTopic);
    assert!(error.to_string().contains("subscribe_pattern"), "{error}");
}

#[test]
fn a_commit_that_is_retried_never_undoes_a_later_one() {
    let mut sim = Sim::new(group(), 1);
    let commit = |sim: &Sim, offset| {
        sim.consumer
            .commit_offsets([PartitionOffset::new("t", 0, offset)])
    };
    let first = commit(&sim, 10);
    let lost = sim.expect::<OffsetCommitRequest>();
    let second = commit(&sim, 20);
    assert!(
        sim.within::<OffsetCommitRequest>(Duration::from_secs(5))
            .is_none()
    );
    sim.hang_up(lost);
    for code in [
        ResponseError::RequestTimedOut.code(),
        ResponseError::NotCoordinator.code(),
        0,
    ] {
        assert_eq!(
            offset_in(&sim.serve::<OffsetCommitRequest>(commit_result(code))),
            20
        );
    }
    assert!(
        [first, second]
            .into_iter()
            .all(|pending| pending.now_or_never().unwrap().is_ok())
    );

    let refused = commit(&sim, 30);
    sim.serve::<OffsetCommitRequest>(commit_result(
        ResponseError::GroupAuthorizationFailed.code(),
    ));
    assert_eq!(
        refused.now_or_never().unwrap().unwrap_err().kind(),
        ErrorKind::Unauthorized
    );

    let unanswered = commit(&sim, 40);
    assert!(
        sim.within::<FetchRequest>(Duration::from_secs(60))
            .is_none()
    );
    assert_eq!(
        unanswered.now_or_never().unwrap().unwrap_err().kind(),
        ErrorKind::TimedOut
    );
}

#[test]
fn passing_failures_to_read_the_committed_offset_cause_no_reset() {
    let mut sim = Sim::assigned(
        group().offset_reset(OffsetReset::Latest),
        1,
        Offset::Committed,
    );
    let lost = sim.expect::<OffsetFetchRequest>();
    assert!(lost.request.require_stable);
    sim.hang_up(lost);
    let loading = OffsetFetchResponse::default()
        .with_error_code(ResponseError::CoordinatorLoadInProgress.code());
    for response in [
        loading,
        OffsetFetchResponse::default(),
        stored(-1, ResponseError::UnstableOffsetCommit.code()),
        stored(42, 0),
    ] {
        sim.serve::<OffsetFetchRequest>(response);
    }
    assert_eq!(
        named(&sim.serve::<FetchRequest>(refusal(ResponseError::OffsetNotAvailable))),
        [(0, 42)]
    );
    sim.serve::<FetchRequest>(fetched([data(0, &[batch(42, 42)])]));
    assert_eq!(sim.poll().unwrap(), [42]);
}

#[test]
fn heartbeats_have_their_own_connection_and_lost_partitions_are_not_committed() {
    let mut sim = Sim::follower(group());
    let pending = sim.consumer.commit();
    let (commit, fetch, heartbeat) = (
        sim.expect::<OffsetCommitRequest>(),
        sim.expect::<FetchRequest>(),
        sim.expect::<HeartbeatRequest>(),
    );
    assert!(heartbeat.link != commit.link && heartbeat.link != fetch.link);
    sim.answer(
        heartbeat,
        HeartbeatResponse::default().with_error_code(ResponseError::UnknownMemberId.code()),
    );
    assert_eq!(sim.consumer.assignment(), []);
    assert!(
        sim.expect::<JoinGroupRequest>()
            .request
            .member_id
            .is_empty()
    );
    sim.answer(commit, commit_result(ResponseError::RequestTimedOut.code()));
    assert!(
        sim.within::<OffsetCommitRequest>(Duration::from_secs(10))
            .is_none()
    );
    assert_eq!(
        pending.now_or_never().unwrap().unwrap_err().kind(),
        ErrorKind::NotAssigned
    );
}

#[test]
fn a_commit_fails_if_the_last_polls_partition_has_been_lost() {
    for is_regained in [false, true] {
        let mut sim = Sim::follower(group().auto_commit(false));
        sim.rebuff(ResponseError::UnknownMemberId);
        if is_regained {
            sim.follow(3, &[partition(0)]);
        }
        let (late, next) = (sim.consumer.commit(), sim.consumer.commit());
        sim.run();
        let error = late.now_or_never().unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotAssigned);
        next.now_or_never().unwrap().unwrap();
    }
}

#[test]
fn a_revocation_that_a_commit_wakes_finds_that_commit_ordered() {
    /// Notes whether the engine could have had the lock at the moment of the first ring.
    struct Probe(Arc<Shared>, OnceLock<bool>);

    impl Wake for Probe {
        fn wake(self: Arc<Self>) {
            let (shared, (found, finding)) = (self.0.clone(), mpsc::channel());
            std::thread::spawn(move || found.send(shared.lock().orders.is_empty()));
            let is_early = finding.recv_timeout(Duration::from_millis(50));
            self.1.get_or_init(|| is_early == Ok(true));
        }
    }

    let mut sim = Sim::follower(group().auto_commit(false));
    sim.rebuff(ResponseError::RebalanceInProgress);
    sim.follow(2, &[]);
    let probe = Arc::new(Probe(sim.consumer.shared.clone(), OnceLock::new()));
    assert!(probe.0.bell.park(&probe.clone().into()));
    drop(sim.consumer.commit());
    assert_eq!(probe.1.get(), Some(&false));
    assert_eq!(offset_in(&sim.expect::<OffsetCommitRequest>().request), 2);
}

#[test]
fn a_member_that_hears_nothing_for_a_session_stops_reading() {
    let mut sim = Sim::follower(group());
    assert!(
        sim.within::<LeaveGroupRequest>(Duration::from_secs(44))
            .is_none()
    );
    assert_eq!(sim.consumer.assignment(), [partition(0)]);
    assert!(
        sim.within::<LeaveGroupRequest>(Duration::from_secs(5))
            .is_none()
    );
    assert_eq!(sim.consumer.assignment(), []);
}

#[test]
fn closing_commits_then_leaves_unless_the_member_is_static() {
    for (config, leaves) in [
        (group(), true),
        (group().group_instance_id("static"), false),
    ] {
        let mut sim = Sim::follower(config);
        sim.poll().unwrap();
        let closed = sim.consumer.close(Duration::from_secs(1));
        assert!(sim.within::<LeaveGroupRequest>(Duration::ZERO).is_none());
        assert_eq!(
            offset_in(&sim.serve::<OffsetCommitRequest>(commit_result(0))),
            2
        );
        if leaves {
            sim.serve::<LeaveGroupRequest>(LeaveGroupResponse::default());
        }
        let last = sim.take_last_fetch();
        assert_eq!(
            (last.request.session_id, last.request.session_epoch),
            (5, -1)
        );
        assert!(!sim.is_finished());
        sim.answer(last, FetchResponse::default());
        assert!(sim.is_finished() && sim.take::<LeaveGroupRequest>().is_none());
        drop(sim);
        closed.wait().unwrap();
    }
}

#[test]
fn closing_meets_its_deadline_when_brokers_are_silent() {
    let mut sim = Sim::follower(group());
    let (commit, closed) = (
        sim.consumer.commit(),
        sim.consumer.close(Duration::from_secs(1)),
    );
    assert!(
        sim.within::<LeaveGroupRequest>(Duration::from_secs(1))
            .is_none()
    );
    assert!(sim.is_finished());
    let consumer = sim.consumer.clone();
    drop(sim);
    assert_eq!(closed.wait().unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(commit.wait().unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(
        consumer.commit().wait().unwrap_err().kind(),
        ErrorKind::Closed
    );
}

#[test]
fn a_broker_assigned_member_repeats_its_state_and_acknowledges_only_after_revoking() {
    let state = |request: ConsumerGroupHeartbeatRequest| {
        assert_eq!(request.subscribed_topic_names.unwrap(), [topic_name("t")]);
        (
            request.member_epoch,
            request
                .topic_partitions
                .unwrap()
                .into_iter()
                .flat_map(|topic| topic.partitions)
                .collect::<Vec<_>>(),
        )
    };
    let mut sim = Sim::new(
        group()
            .group_protocol(GroupProtocol::Consumer)
            .group_instance_id("static"),
        1,
    );
    sim.consumer.subscribe(["t"]).unwrap();
    assert_eq!(state(sim.serve(beat(1, Some(vec![0])))), (0, vec![]));
    sim.read_two();
    let lost = sim.expect::<ConsumerGroupHeartbeatRequest>();
    sim.hang_up(lost);
    assert_eq!(state(sim.serve(beat(1, None))), (1, vec![0]));
    assert_eq!(sim.consumer.assignment(), [partition(0)]);

    sim.serve::<ConsumerGroupHeartbeatRequest>(beat(1, Some(vec![])));
    assert_eq!(
        state(sim.serve(beat(1, None))),
        (1, vec![0]),
        "the polled records are not finished"
    );
    sim.poll().unwrap();
    let commit = sim.expect::<OffsetCommitRequest>();
    assert_eq!(offset_in(&commit.request), 2);
    assert_eq!(
        state(sim.serve(beat(1, None))),
        (1, vec![0]),
        "the commit is not confirmed"
    );
    sim.answer(commit, commit_result(0));
    assert_eq!(state(sim.serve(beat(2, None))), (1, vec![]));

    drop(sim.consumer.close(Duration::from_secs(1)));
    assert_eq!(
        sim.expect::<ConsumerGroupHeartbeatRequest>()
            .request
            .member_epoch,
        -2
    );
}

#[test]
fn the_groups_offset_is_read_only_after_earlier_commits_of_it() {
    let mut sim = Sim::assigned(group(), 1, Offset::Committed);
    sim.read_two();
    drop(sim.consumer.commit());
    sim.consumer.rewind();
    let asked = sim.consumer.committed([partition(0)]);
    let commit = sim.expect::<OffsetCommitRequest>();
    assert!(
        sim.within::<OffsetFetchRequest>(Duration::from_secs(5))
            .is_none()
    );
    sim.answer(commit, commit_result(0));
    (0..2).for_each(|_| drop(sim.serve::<OffsetFetchRequest>(stored(2, 0))));
    assert_eq!(asked.now_or_never().unwrap().unwrap()[0].offset, 2);
}

#[test]
fn offsets_of_a_deleted_topic_never_reach_its_successor() {
    let mut sim = Sim::follower(group());
    sim.topic_error = ResponseError::UnknownTopicOrPartition.code();
    sim.serve::<FetchRequest>(refusal(ResponseError::UnknownTopicId));
    sim.wait(Duration::from_secs(1));
    let pending = sim.consumer.commit();
    assert!(
        sim.serve::<OffsetCommitRequest>(Default::default())
            .topics
            .is_empty()
    );
    assert_eq!(
        pending.now_or_never().unwrap().unwrap_err().kind(),
        ErrorKind::UnknownTopic
    );

    // Nor does one that waits to be retried when the successor appears.
    let mut sim = Sim::follower(group());
    drop(sim.consumer.commit());
    let lost = sim.expect::<OffsetCommitRequest>();
    sim.topic_id = uuid::Uuid::from_u128(8);
    sim.serve::<FetchRequest>(refusal(ResponseError::UnknownTopicId));
    sim.wait(Duration::from_secs(1));
    sim.hang_up(lost);
    assert!(
        sim.within::<OffsetCommitRequest>(Duration::from_secs(5))
            .is_none()
    );
}

#[test]
fn a_commit_names_the_topic_that_was_read_and_its_refusal_reveals_the_successor() {
    let mut sim = Sim::follower(group());
    sim.topic_id = uuid::Uuid::from_u128(8);
    let pending = sim.consumer.commit();
    let refusal = commit_result(ResponseError::UnknownTopicId.code());
    let request = sim.serve::<OffsetCommitRequest>(refusal);
    assert_eq!(request.topics[0].topic_id, TOPIC_ID);
    let error = pending.now_or_never().unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownTopic);
    let beginning = sim.within::<ListOffsetsRequest>(Duration::from_secs(1));
    assert!(beginning.is_some());
}

#[test]
fn the_last_commit_of_a_topic_that_is_no_longer_read_has_its_id_too() {
    let mut sim = Sim::assigned(group(), 1, Offset::Committed);
    sim.read_two();
    drop(sim.consumer.unsubscribe());
    let request = sim.expect::<OffsetCommitRequest>().request;
    assert_eq!(request.topics[0].topic_id, TOPIC_ID);
}

#[test]
fn a_commit_that_is_ordered_as_the_successor_appears_does_not_reach_it() {
    let mut sim = Sim::follower(group());
    sim.topic_id = uuid::Uuid::from_u128(8);
    sim.announce();
    drop(sim.consumer.commit());
    let commit = sim.within::<OffsetCommitRequest>(Duration::from_secs(5));
    assert!(commit.is_none());
}

#[test]
fn a_transaction_cannot_commit_what_was_read_before_its_partition_was_lost() {
    let mut sim = Sim::follower(group().auto_commit(false));
    sim.rebuff(ResponseError::UnknownMemberId);
    let identity = |sim: &Sim| {
        let group = sim.consumer.group_metadata().unwrap();
        // Without a generation and an id, a coordinator would not check at all.
        assert!(group.generation > 0 && !group.member_id.is_empty());
        group.member_id
    };
    assert_ne!(identity(&sim), "me");
    sim.follow(3, &[partition(0)]);
    assert_ne!(identity(&sim), "me");
    sim.poll().unwrap();
    assert_eq!(identity(&sim), "me");
}
