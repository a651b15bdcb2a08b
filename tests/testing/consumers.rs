//! What a test of consumers can do with the embedded cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use kafjet::testing::{Api, Cluster, ErrorCode, TopicConfig};
use kafjet::{Consumer, ConsumerConfig, ConsumerRecord, ErrorKind, Record, TopicPartition};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::client::{Client, text};
use crate::cluster::start;
use crate::requests::*;

const PATIENCE: Duration = Duration::from_secs(60);
const PROTOCOLS: [&str; 2] = ["classic", "consumer"];

/// A member of the group `g` that reads the topic `t` from its beginning.
fn member(bootstrap: String, protocol: &str) -> Consumer {
    let mut settings = vec![
        ("bootstrap.servers", &*bootstrap),
        ("group.id", "g"),
        ("group.protocol", protocol),
        ("auto.offset.reset", "earliest"),
    ];
    if protocol == "classic" {
        settings.push(("heartbeat.interval.ms", "50"));
    }
    let consumer = Consumer::new(ConsumerConfig::from_properties(settings).unwrap()).unwrap();
    consumer.subscribe(["t"]).unwrap();
    consumer
}

fn read(consumer: &mut Consumer, count: usize) -> Vec<ConsumerRecord> {
    let mut records = Vec::new();
    while records.len() < count {
        let polled = consumer.poll_blocking(PATIENCE).unwrap();
        assert!(!polled.is_empty(), "only {} records came", records.len());
        records.extend(polled.iter().map(|record| record.into_owned()));
    }
    records
}

/// Polls `consumers` until their group's members have this many partitions each, in some order.
fn settle(cluster: &Cluster, consumers: &mut [Consumer], shares: &[usize]) {
    let settled = (0..6000).any(|_| {
        for consumer in &mut *consumers {
            consumer.poll_blocking(Duration::from_millis(5)).unwrap();
        }
        let mut sizes: Vec<_> = cluster.members("g").values().map(Vec::len).collect();
        sizes.sort_unstable();
        sizes == shares
    });
    assert!(settled, "{:?}", cluster.members("g"));
    let all: BTreeSet<_> = cluster.members("g").into_values().flatten().collect();
    assert_eq!(all.len(), shares.iter().sum::<usize>());
}

#[test]
fn a_group_reads_appended_records_from_its_offset_and_commits() {
    for protocol in PROTOCOLS {
        let cluster = Cluster::start(3).unwrap();
        let proxy = cluster.proxy().unwrap();
        let record = |value| {
            Record::to("t")
                .key("k")
                .value(value)
                .header("h", "1")
                .timestamp(7)
        };
        cluster.append([record("skipped"), record("first")]);
        cluster.set_committed_offset("g", "t", 0, 1);
        let mut consumer = member(proxy.bootstrap_servers(), protocol);
        let first = read(&mut consumer, 1).remove(0);
        assert_eq!((first.offset(), first.timestamp()), (1, 7));
        let fields = [first.key(), first.value(), first.header("h")];
        assert_eq!(fields.map(Option::unwrap), [&b"k"[..], b"first", b"1"]);

        cluster.stop_broker(1);
        cluster.append((0..2000).map(|_| record("more")));
        assert_eq!(read(&mut consumer, 2000)[1999].offset(), 2001);
        assert_eq!(cluster.batches("t", 0).len(), 4);
        drop(consumer.commit());
        cluster.wait_for_committed_offset("g", "t", 0, 2002);
        assert_eq!(
            cluster.committed_offsets("g"),
            [(TopicPartition::new("t", 0), 2002)].into()
        );
    }
}

#[test]
fn members_share_partitions_as_they_come_and_go() {
    for protocol in PROTOCOLS {
        let cluster = Cluster::start(1).unwrap();
        cluster.create_topic("t", TopicConfig::new(7));
        let mut consumers = Vec::new();
        for shares in [&[7][..], &[3, 4], &[2, 2, 3]] {
            consumers.push(member(cluster.bootstrap_servers(), protocol));
            settle(&cluster, &mut consumers, shares);
        }
        consumers.remove(0).close(PATIENCE).wait().unwrap();
        settle(&cluster, &mut consumers, &[3, 4]);

        let expired = cluster.members("g").into_keys().next().unwrap();
        cluster.stall_broker(1);
        cluster.expire_member("g", &expired);
        assert!(!cluster.members("g").contains_key(&expired));
        cluster.resume_broker(1);
        settle(&cluster, &mut consumers, &[3, 4]);
    }
}

#[test]
fn a_corrupt_batch_fails_its_check_and_deleted_records_are_not_served() {
    let (cluster, _) = start();
    for value in ["deleted", "corrupt", "sound"] {
        cluster.append([Record::to("t").value(value)]);
    }
    cluster.delete_records("t", 0, 1);
    cluster.corrupt_batch("t", 0, 1);
    let mut consumer = member(cluster.bootstrap_servers(), "classic");
    let error = consumer.poll_blocking(PATIENCE).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Corrupt);
    consumer.skip(&error).unwrap();
    assert_eq!(read(&mut consumer, 1)[0].value(), Some(&b"sound"[..]));
}

#[test]
fn a_fetch_that_waits_hears_of_a_new_leader_and_of_a_queued_error() {
    let (cluster, mut client) = start();
    let mut ended_by = |change: &dyn Fn()| {
        client.send(12, &fetch("t", &[(0, 0)]).with_max_wait_ms(600_000));
        cluster.traffic().wait_for_in_flight(1);
        change();
        let response = client.receive::<FetchRequest>(12).1;
        ErrorCode(response.responses[0].partitions[0].error_code)
    };
    let queued = ErrorCode::KAFKA_STORAGE_ERROR;
    assert_eq!(
        ended_by(&|| cluster.fail_next(Api::Fetch, [queued])),
        queued
    );
    assert_eq!(
        ended_by(&|| cluster.set_leader("t", 0, 2)),
        ErrorCode::NOT_LEADER_OR_FOLLOWER
    );
}

#[test]
fn an_epoch_ends_where_the_next_leader_began() {
    let (cluster, mut client) = start();
    for _ in 0..2 {
        cluster.append([Record::to("t")]);
        cluster.set_leader("t", 0, 1);
    }
    let end = |epoch| client.call(4, &epoch_end("t", epoch)).topics[0].partitions[0].end_offset;
    assert_eq!([0, 1, 2, 3].map(end), [1, 2, 2, -1]);
}

#[test]
fn a_member_that_does_not_join_in_time_is_left_out() {
    let (_cluster, mut client) = start();
    let request = join("g", "", &["x"]).with_rebalance_timeout_ms(50);
    let late = client.call(3, &request);
    let next = client.call(3, &request);
    assert_eq!((&next.leader, next.members.len()), (&next.member_id, 1));
    let code = client
        .call(2, &heartbeat("g", (1, &late.member_id)))
        .error_code;
    assert_eq!(code, ErrorCode::UNKNOWN_MEMBER_ID.0);
}

#[test]
fn every_advertised_version_is_answered_and_takes_a_queued_error() {
    fn sweep<R: Request>(cluster: &Cluster, api: Api, request: impl Fn(i16) -> R)
    where
        R::Response: std::fmt::Debug,
    {
        let mut client = Client::connect(cluster.address(1));
        let apis = client.call(2, &ApiVersionsRequest::default()).api_keys;
        let range = apis.iter().find(|api| api.api_key == R::KEY).unwrap();
        for version in range.min_version..=range.max_version {
            cluster.fail_next(api, [ErrorCode(12345)]);
            for refused in [true, false] {
                let response = format!("{:?}", client.call(version, &request(version)));
                assert_eq!(
                    response.contains("error_code: 12345"),
                    refused,
                    "{api:?} {version}: {response}"
                );
            }
        }
    }
    let (cluster, mut client) = start();
    cluster.append([Record::to("t")]);
    let (c, topic_id) = (&cluster, client.metadata(12, "t").topics[0].topic_id);
    let groups = || ["g0", "new", "absent"].map(|id| GroupId(text(id))).to_vec();
    sweep(c, Api::Fetch, |_| {
        let mut request = fetch("t", &[(0, 0)]);
        request.topics[0].topic_id = topic_id;
        request
    });
    sweep(c, Api::ListOffsets, |_| list_offsets("t", 0));
    sweep(c, Api::OffsetForLeaderEpoch, |_| epoch_end("t", 0));
    sweep(c, Api::OffsetCommit, |_| commit("g", OUTSIDER, "t", 0));
    sweep(c, Api::OffsetFetch, |version| match version {
        ..8 => committed("g", Some("t")),
        _ => OffsetFetchRequest::default().with_groups(vec![
            OffsetFetchRequestGroup::default()
                .with_group_id(text("g").into())
                .with_topics(None),
        ]),
    });
    sweep(c, Api::JoinGroup, |version| {
        join(&format!("g{version}"), "", &["x"])
            .with_group_instance_id((version >= 5).then(|| text("i")))
    });
    let id = cluster.members("g0").into_keys().next().unwrap();
    sweep(c, Api::SyncGroup, |_| sync("g0", (1, &id), &[]));
    sweep(c, Api::Heartbeat, |_| heartbeat("g0", (1, &id)));
    sweep(c, Api::LeaveGroup, |_| leave("g0", ""));
    sweep(c, Api::ConsumerGroupHeartbeat, |_| {
        beat("new", (0, "m"), "t")
    });
    sweep(c, Api::ConsumerGroupDescribe, |_| {
        ConsumerGroupDescribeRequest::default().with_group_ids(groups())
    });
    sweep(c, Api::DescribeGroups, |_| {
        DescribeGroupsRequest::default().with_groups([groups(), vec![text("g9").into()]].concat())
    });
    sweep(c, Api::ListGroups, |_| ListGroupsRequest::default());
    sweep(c, Api::CreateTopics, |version| {
        create_topic(&format!("t{version}"), 2, 3)
    });
    sweep(c, Api::CreatePartitions, |version| {
        grow_topic("t", 2 + i32::from(version))
    });
    sweep(c, Api::DeleteTopics, |version| {
        delete_topic(&format!("t{version}"), version)
    });
    sweep(c, Api::DescribeCluster, |_| {
        DescribeClusterRequest::default()
    });
    assert_eq!(
        ["t", "t6", "t7"].map(|topic| cluster.partitions(topic)),
        [Some(5), None, Some(2)]
    );
}

#[test]
#[should_panic(expected = "a UUID has 16 bytes")]
fn a_record_whose_serializer_fails_is_not_appended_as_a_tombstone() {
    let record = Record::to("t").value_with(&kafjet::serializer::Uuid, "short");
    Cluster::start(1).unwrap().append([record]);
}
