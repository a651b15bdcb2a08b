//! Where a partition without a committed offset starts.

use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};

use super::groups::{commit_result, group, offset_in, stored};
use super::*;
use crate::consumer::OffsetReset;

const BEGINNING: i64 = -2;
const END: i64 = -1;

impl Sim {
    /// Says that partition 0 has no offset, and answers the lookup with 50. Returns its timestamp.
    fn start(&mut self) -> i64 {
        self.serve::<OffsetFetchRequest>(stored(-1, 0));
        let found = ListOffsetsPartitionResponse::default()
            .with_offset(50)
            .with_leader_epoch(0);
        let topic = ListOffsetsTopicResponse::default()
            .with_name(topic_name("t"))
            .with_partitions(vec![found]);
        let response = ListOffsetsResponse::default().with_topics(vec![topic]);
        self.serve::<ListOffsetsRequest>(response).topics[0].partitions[0].timestamp
    }
}

#[test]
fn only_a_group_that_has_never_read_starts_at_the_end() {
    let latest = || group().offset_reset(OffsetReset::Latest);
    for (config, history, expected) in [
        (group(), vec![], END),
        (group(), vec!["unrelated"], END),
        (group(), vec!["t"], BEGINNING),
        (group(), vec!["u"], BEGINNING),
        (latest(), vec!["t"], BEGINNING),
        (latest(), vec!["u"], END),
    ] {
        for is_pattern in [false, true] {
            let mut sim = Sim::new(config.clone(), 1);
            (sim.others, sim.history) = (vec!["u"], history.clone());
            match is_pattern {
                true => sim.consumer.subscribe_pattern("t|u").unwrap(),
                false => sim.consumer.subscribe(["t", "u"]).unwrap(),
            }
            sim.follow(1, &[partition(0)]);
            assert_eq!(sim.start(), expected, "{history:?}");
        }
    }
    for (config, expected) in [(group(), BEGINNING), (latest(), END)] {
        let mut sim = Sim::assigned(config, 1, Offset::Committed);
        sim.history = vec!["t"];
        assert_eq!(sim.start(), expected);
    }
}

#[test]
fn the_commits_of_members_that_start_with_it_do_not_make_the_group_old() {
    let mut sim = Sim::new(group(), 2);
    sim.consumer.subscribe(["t"]).unwrap();
    sim.run();
    sim.history = vec!["t"];
    sim.follow(1, &[partition(0)]);
    assert_eq!(sim.start(), END);
}

#[test]
fn a_group_whose_offsets_expire_while_its_consumer_is_away_is_not_taken_for_new() {
    let started = |sim: &mut Sim| {
        assert_eq!(sim.start(), END);
        sim.serve::<OffsetCommitRequest>(commit_result(0));
    };
    let mut member = Sim::new(group(), 1);
    member.consumer.subscribe(["t"]).unwrap();
    member.follow(1, &[partition(0)]);
    started(&mut member);
    member.rebuff(ResponseError::UnknownMemberId);
    member.follow(1, &[partition(0)]);
    assert_eq!(member.start(), BEGINNING);

    let mut alone = Sim::assigned(group(), 1, Offset::Committed);
    started(&mut alone);
    drop(alone.consumer.unsubscribe());
    alone.run();
    let again = [(partition(0), Offset::Committed)];
    alone.consumer.assign(again).unwrap();
    assert_eq!(alone.start(), BEGINNING);
}

#[test]
fn a_new_groups_start_is_committed_before_its_partition_is_passed_on() {
    let mut sim = Sim::new(group().auto_commit(false), 1);
    sim.consumer.subscribe(["t"]).unwrap();
    sim.follow(1, &[partition(0)]);
    let slow = sim.expect::<OffsetFetchRequest>();
    sim.rebuff(ResponseError::RebalanceInProgress);
    sim.follow(2, &[]);
    sim.answer(slow, stored(-1, 0));
    assert_eq!(sim.start(), END);
    assert!(sim.take::<JoinGroupRequest>().is_none());
    assert_eq!(
        offset_in(&sim.serve::<OffsetCommitRequest>(commit_result(0))),
        50
    );
    assert!(sim.take::<JoinGroupRequest>().is_some());
}

#[test]
fn a_rewind_without_a_committed_offset_goes_back_to_where_reading_began() {
    let mut sim = Sim::assigned(group().auto_commit(false), 1, Offset::Committed);
    assert_eq!(sim.start(), END);
    sim.serve::<OffsetCommitRequest>(commit_result(0));
    sim.serve::<FetchRequest>(fetched([data(0, &[batch(50, 51)])]));
    assert_eq!(sim.poll().unwrap(), [50, 51]);
    sim.consumer.rewind();
    sim.serve::<OffsetFetchRequest>(stored(-1, 0));
    sim.serve::<FetchRequest>(fetched([]));
    assert_eq!(named(&sim.expect::<FetchRequest>().request), [(0, 50)]);
}

#[test]
fn a_recreated_topic_starts_at_its_beginning_for_a_member_that_gets_it_later() {
    let mut sim = Sim::new(group().metadata_max_age(Duration::from_secs(1)), 1);
    sim.consumer.subscribe(["t"]).unwrap();
    sim.follow(1, &[]);
    sim.topic_id = uuid::Uuid::from_u128(8);
    sim.rebuff(ResponseError::RebalanceInProgress);
    sim.follow(2, &[partition(0)]);
    assert_eq!(sim.start(), BEGINNING);
}

#[test]
fn a_start_at_the_end_is_checked_for_truncation_before_anything_is_read() {
    let mut sim = Sim::assigned(group().auto_commit(false), 1, Offset::Committed);
    sim.start();
    sim.leader = (2, 1);
    sim.serve::<FetchRequest>(refusal(ResponseError::NotLeaderOrFollower));
    assert_eq!(sim.expect::<OffsetForLeaderEpochRequest>().broker, 2);
}

#[test]
fn the_wait_for_the_position_of_a_missing_partition_names_its_cause() {
    let mut sim = Sim::new(config(), 1);
    sim.consumer.assign([(partition(9), Offset::End)]).unwrap();
    let position = sim.consumer.position(&partition(9));
    sim.wait(Duration::from_secs(61));
    let error = position.wait().unwrap_err().to_string();
    assert!(error.contains("there is no t-9"), "{error}");
}
