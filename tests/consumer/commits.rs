//! What is committed, and when.

use std::sync::mpsc;
use std::time::Duration;

use kafjet::consumer::{Offset, OffsetReset};
use kafjet::testing::{Api, Cluster, Fault, Proxy, Release, Rule};
use kafjet::{
    Consumer, ErrorKind, PartitionOffset, Producer, ProducerConfig, Record, TopicPartition,
};

use crate::kafka::unique_name;
use crate::support::*;

#[test]
fn only_the_finished_prefix_of_a_stream_is_committed() {
    let (topic, group) = (filled_topic(1, 10), new_group());
    let consumer = subscribed(member_config(&group), &topic);
    let mut stream = consumer.stream();
    let records: Vec<_> = (0..5)
        .map(|_| stream.next_blocking().unwrap().unwrap())
        .collect();
    [3, 0, 2]
        .into_iter()
        .for_each(|index| records[index].done());
    consumer.commit().wait().unwrap();
    assert_eq!(committed(&group), [1]);
    records[1].done();
    consumer.close(PATIENCE).wait().unwrap();
    assert_eq!(committed(&group), [4]);
    assert!(stream.next_blocking().is_none());
}

#[test]
fn a_commit_does_not_reach_a_topic_that_was_recreated_unnoticed() {
    let (topic, group) = (filled_topic(1, 3), new_group());
    let proxy = Proxy::start(kafka().bootstrap()).unwrap();
    let config = member_config(&group).bootstrap_servers(proxy.bootstrap_servers());
    let config = config.auto_commit(false);
    let mut consumer = assigned(config, &topic, 1);
    read(&mut consumer, 3);
    consumer.commit().wait().unwrap();
    let late = proxy.add(Rule::on(Api::OffsetCommit, Fault::HoldRequest));
    drop(consumer.commit());
    late.wait_for_fired(1);
    consumer.close(Duration::ZERO).wait().unwrap_err();
    kafka().delete_topic(&topic);
    kafka().create_topic(&topic, 1, None, &[]);
    until(|| committed(&group).is_empty());
    late.release();
    late.wait_for_answered(1);
    assert_eq!(committed(&group), [0; 0]);
}

#[tokio::test]
async fn a_transactions_offset_of_a_deleted_topic_skips_none_of_its_successor() {
    let (topic, group) = (filled_topic(1, 3), new_group());
    let mut consumer = assigned(member_config(&group).auto_commit(false), &topic, 1);
    let next = read(&mut consumer, 3)[2].next_offset();
    let member = consumer.group_metadata().unwrap();
    consumer.commit().await.unwrap();
    consumer.close(PATIENCE).await.unwrap();
    kafka().delete_topic(&topic);
    kafka().create_topic(&topic, 1, None, &[]);
    write(&topic, [0], 5);
    until(|| committed(&group).is_empty());

    let config = ProducerConfig::new(kafka().bootstrap()).transactional_id(unique_name("late"));
    let producer = Producer::new(config).unwrap();
    let transaction = producer.begin_transaction().await.unwrap();
    transaction.send_offsets([next], &member).await.unwrap();
    transaction.commit().await.unwrap();
    until(|| committed(&group) == [3]);
    let mut successor = subscribed(member_config(&group), &topic);
    assert_eq!(read(&mut successor, 1)[0].offset(), 0);
}

#[test]
fn a_late_commit_by_name_skips_none_of_the_successor_and_a_mirrored_offset_holds() {
    let fill = |cluster: &Cluster, count| cluster.append((0..count).map(|_| Record::to("t")));
    let cluster = Cluster::start(1).unwrap();
    cluster.mimic(Release::V4_0);
    fill(&cluster, 3);
    let member = |servers: String| member_config("g").bootstrap_servers(servers);
    let proxy = cluster.proxy().unwrap();
    let config = member(proxy.bootstrap_servers()).auto_commit(false);
    let mut consumer = assigned(config, "t", 1);
    let next = read(&mut consumer, 3)[2].next_offset();
    consumer.commit().wait().unwrap();
    let stored = consumer.committed([TopicPartition::new("t", 0)]).wait();
    assert_eq!(stored.unwrap()[0].metadata, "");
    let late = proxy.add(Rule::on(Api::OffsetCommit, Fault::HoldRequest));
    drop(consumer.commit());
    late.wait_for_fired(1);
    consumer.close(Duration::ZERO).wait().unwrap_err();
    cluster.recreate_topic("t");
    fill(&cluster, 5);
    late.release();
    cluster.wait_for_committed_offset("g", "t", 0, 3);
    let mut successor = subscribed(member(cluster.bootstrap_servers()), "t");
    assert_eq!(read(&mut successor, 1)[0].offset(), 0);

    let mirror = Cluster::start(1).unwrap();
    mirror.set_cluster_id("mirror");
    // Its topic gets another id than the one that was read.
    fill(&mirror, 1);
    mirror.recreate_topic("t");
    fill(&mirror, 5);
    let mut moved = Consumer::new(member(mirror.bootstrap_servers())).unwrap();
    moved.commit_offsets([next]).wait().unwrap();
    moved.subscribe(["t"]).unwrap();
    assert_eq!(read(&mut moved, 1)[0].offset(), 3);
}

#[test]
fn without_the_automatic_offset_store_a_poll_finishes_nothing() {
    let (topic, group) = (filled_topic(1, 10), new_group());
    let config = member_config(&group).max_poll_records(1);
    let mut consumer = subscribed(config.poll_marks_done(false), &topic);
    read(&mut consumer, 3)[0].done();
    consumer.commit().wait().unwrap();
    assert_eq!(committed(&group), [1]);
}

#[test]
fn an_assigned_partition_saves_where_a_reset_put_it_even_without_automatic_commits() {
    let (topic, group) = (filled_topic(1, 10), new_group());
    let consumer = Consumer::new(config().group_id(&group).auto_commit(false)).unwrap();
    let partition = TopicPartition::new(&*topic, 0);
    consumer.assign([(partition, Offset::Committed)]).unwrap();
    until(|| committed(&group) == [10]);
}

#[test]
fn the_next_poll_finishes_a_batch_and_dropping_does_not() {
    let (topic, group) = (filled_topic(1, 10), new_group());
    let (commits, seen) = mpsc::channel();
    let config = member_config(&group)
        .max_poll_records(1)
        .close_timeout(PATIENCE);
    let watched = config
        .clone()
        .auto_commit_interval(MOMENT)
        .on_commit(move |offsets, result| {
            result.unwrap();
            commits.send(offsets[0].offset).unwrap();
        });
    let mut consumer = subscribed(watched, &topic);
    assert_eq!(offsets(&read(&mut consumer, 3)), [0, 1, 2]);
    until(|| seen.recv_timeout(PATIENCE).unwrap() == 2);
    drop(consumer);
    assert_eq!(committed(&group), [2]);
    assert_eq!(offsets(&read(&mut subscribed(config, &topic), 2)), [2, 3]);
    assert_eq!(committed(&group), [3]);
}

#[test]
fn a_new_group_starts_at_the_end_and_commits_that_before_its_first_record() {
    let (topic, group) = (filled_topic(1, 10), new_group());
    let mut consumer = subscribed(config().group_id(&group).auto_commit(false), &topic);
    until(|| {
        consumer.poll_blocking(MOMENT).unwrap().is_empty() && !consumer.assignment().is_empty()
    });
    assert_eq!(
        consumer
            .position(&TopicPartition::new(&*topic, 0))
            .wait()
            .unwrap(),
        10
    );
    write(&topic, [0], 1);
    assert_eq!(offsets(&read(&mut consumer, 1)), [10]);
    assert_eq!(committed(&group), [10]);
}

#[test]
fn without_an_offset_or_a_reset_a_partition_waits_for_a_seek() {
    let topic = filled_topic(1, 10);
    let mut consumer = subscribed(
        member_config(&new_group()).offset_reset(OffsetReset::Error),
        &topic,
    );
    let (_, error) = read_to_error(&mut consumer);
    assert_eq!(error.kind(), ErrorKind::NoOffset);
    consumer
        .seek(&error.place().unwrap().source, Offset::At(8))
        .unwrap();
    assert_eq!(offsets(&read(&mut consumer, 2)), [8, 9]);
}

#[test]
fn given_offsets_are_committed_in_order_with_their_metadata() {
    let (topic, group) = (filled_topic(2, 1), new_group());
    let consumer = Consumer::new(member_config(&group)).unwrap();
    let (results, seen) = mpsc::channel();
    for number in 0..200 {
        let (mut offset, results) = (PartitionOffset::new(&topic, 1, number), results.clone());
        offset.metadata = format!("n°{number}");
        consumer.commit_offsets_then([offset], move |result| {
            results.send((number, result.is_ok())).unwrap()
        });
    }
    assert!((0..200).all(|number| seen.recv_timeout(PATIENCE).unwrap() == (number, true)));
    let stored = consumer
        .committed([0, 1].map(|number| TopicPartition::new(&*topic, number)))
        .wait()
        .unwrap();
    assert_eq!(
        (stored.len(), stored[0].offset, &*stored[0].metadata),
        (1, 199, "n°199")
    );
    assert_eq!(kafka().committed(&group)[0].metadata, "n°199");

    consumer.subscribe([filled_topic(1, 1)]).unwrap();
    let foreign = consumer
        .commit_offsets([PartitionOffset::new(&topic, 0, 1)])
        .wait();
    assert_eq!(foreign.unwrap_err().kind(), ErrorKind::NotAssigned);
}

#[tokio::test]
async fn an_aborted_transaction_is_read_again_and_a_committed_one_is_not() {
    let (topic, group) = (filled_topic(1, 10), new_group());
    let automatic = Consumer::new(member_config(&group)).unwrap();
    assert_eq!(
        automatic.group_metadata().unwrap_err().kind(),
        ErrorKind::Misuse
    );

    let mut consumer = subscribed(
        member_config(&group).auto_commit(false).max_poll_records(1),
        &topic,
    );
    let config = ProducerConfig::new(kafka().bootstrap()).transactional_id(unique_name("pipeline"));
    let producer = Producer::new(config.transaction_timeout(Duration::from_secs(60))).unwrap();
    for (expected, commits) in [(0, true), (1, false), (1, true), (2, false)] {
        let records = consumer.poll().await.unwrap();
        assert_eq!(records.iter().next().unwrap().offset(), expected);
        let transaction = producer.begin_transaction().await.unwrap();
        transaction
            .send_offsets(records.next_offsets(), &consumer.group_metadata().unwrap())
            .await
            .unwrap();
        if commits {
            transaction.commit().await.unwrap();
        } else {
            transaction.abort().await.unwrap();
            consumer.rewind();
        }
    }
    assert_eq!(committed(&group), [2]);
}

#[tokio::test]
async fn a_transaction_cannot_commit_records_of_a_partition_that_was_lost() {
    for protocol in PROTOCOLS {
        let (topic, group) = (filled_topic(1, 1), new_group());
        let config = member_config(&group)
            .group_protocol(protocol)
            .auto_commit(false);
        let mut consumer = subscribed(config.max_poll_interval(Duration::from_secs(1)), &topic);
        let config = ProducerConfig::new(kafka().bootstrap()).transactional_id(unique_name("late"));
        let producer = Producer::new(config).unwrap();
        let records = consumer.poll().await.unwrap();
        until(|| {
            std::thread::sleep(MOMENT);
            consumer.assignment().is_empty()
        });
        let transaction = producer.begin_transaction().await.unwrap();
        let member = consumer.group_metadata().unwrap();
        let sent = transaction
            .send_offsets(records.next_offsets(), &member)
            .await;
        assert!(sent.is_err());
        assert_eq!(
            transaction.commit().await.unwrap_err().kind(),
            ErrorKind::AbortRequired
        );
        assert_eq!(committed(&group), [0]);
    }
}
