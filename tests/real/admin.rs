//! The admin client, checked against the Java client's view.

use std::time::{Duration, Instant};

use kafjet::admin::{Admin, AdminConfig, GroupDescription, NewTopic};
use kafjet::consumer::GroupProtocol;
use kafjet::testing::{Api, Cluster, ErrorCode, Fault, Proxy, Rule, TopicConfig};
use kafjet::{Consumer, ConsumerConfig, ErrorKind, PartitionOffset, Record, TopicPartition};
use pollster::block_on;

use crate::kafka::{Message, unique_name};
use crate::target::Target;

scenarios![
    a_topic_is_created_grown_and_deleted,
    a_change_whose_answer_is_lost_is_not_taken_for_a_refusal,
    a_groups_members_offsets_and_lag_are_described,
];

fn admin_at(bootstrap: &str) -> Admin {
    Admin::new(AdminConfig::new(bootstrap)).unwrap()
}

fn small(name: &str) -> NewTopic {
    NewTopic::new(name).partitions(2).replication(1)
}

fn a_topic_is_created_grown_and_deleted(target: Target) {
    let (admin, name) = (admin_at(target.bootstrap()), unique_name("admin"));
    let missing = || admin.describe_topic(&name).wait().unwrap_err().kind();
    assert_eq!(missing(), ErrorKind::UnknownTopic);
    let refused = admin.create_topic(small(&name).replication(99)).wait();
    assert!(
        refused
            .unwrap_err()
            .to_string()
            .contains("eplication factor")
    );
    let refused = admin.create_topic(small(&name).config("retention.sm", "1"));
    assert!(
        refused
            .wait()
            .unwrap_err()
            .to_string()
            .contains("retention.sm")
    );

    let new = small(&name).config("max.message.bytes", "1000");
    let created = block_on(admin.create_topic(new)).unwrap();
    assert_eq!(created.partitions.len(), 2);
    let again = admin.create_topic(small(&name)).wait();
    assert_eq!(again.unwrap_err().kind(), ErrorKind::TopicExists);
    let ensured = admin.ensure_topic(small(&name).partitions(7)).wait();
    assert_eq!(ensured.unwrap(), created);
    let (producer, large) = (target.producer(&[]), Record::to(&name).value(vec![0; 2000]));
    let sent = producer.send_blocking(large).unwrap().wait();
    assert_eq!(sent.unwrap_err().kind(), ErrorKind::TooLarge);
    drop(producer);

    let grown = admin.add_partitions(&name, 5).wait().unwrap();
    let ours = grown.partitions.iter().cloned();
    let ours = ours.map(|one| (one.partition, one.leader, one.replicas, one.in_sync));
    let javas = target.describe(&name).into_iter();
    let javas = javas.map(|one| (one.partition, one.leader, one.replicas, one.in_sync));
    assert_eq!(ours.collect::<Vec<_>>(), javas.collect::<Vec<_>>());
    assert_eq!(grown.partitions.len(), 5);
    assert!(admin.list_topics().wait().unwrap().contains(&grown));
    let again = admin.add_partitions(&name, 5).wait().unwrap_err();
    assert!(again.to_string().contains("InvalidPartitions"), "{again}");

    admin.delete_topic(&name).wait().unwrap();
    assert_eq!(missing(), ErrorKind::UnknownTopic);
    let again = admin.delete_topic(&name).wait();
    assert_eq!(again.unwrap_err().kind(), ErrorKind::UnknownTopic);
}

fn a_change_whose_answer_is_lost_is_not_taken_for_a_refusal(target: Target) {
    let proxy = Proxy::start(target.bootstrap()).unwrap();
    let admin = admin_at(&proxy.bootstrap_servers());
    let lose = |api| proxy.add(Rule::on(api, Fault::DisconnectAfterForwarding));
    let (name, other) = (unique_name("admin"), unique_name("admin"));

    let lost = lose(Api::CreateTopics);
    let ensured = admin.ensure_topic(small(&name)).wait();
    assert_eq!((ensured.unwrap().partitions.len(), lost.fired()), (2, 1));
    let lost = lose(Api::CreatePartitions);
    let grown = admin.add_partitions(&name, 3).wait();
    assert_eq!((grown.unwrap().partitions.len(), lost.fired()), (3, 1));
    let lost = lose(Api::DeleteTopics);
    admin.delete_topic(&name).wait().unwrap();
    assert_eq!(lost.fired(), 1);
    let _lost = lose(Api::CreateTopics);
    let error = admin.create_topic(small(&other)).wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TopicExists);
    assert!(error.to_string().contains("may have created it"), "{error}");
}

fn a_groups_members_offsets_and_lag_are_described(target: Target) {
    let (admin, topic) = (admin_at(target.bootstrap()), target.new_topic("admin", 3));
    let record = |partition| Message {
        partition: Some(partition),
        ..Message::value("v")
    };
    target.write(&topic, &[0, 0, 0, 1].map(record), &[]);
    let mut protocols = vec![("classic", GroupProtocol::Classic)];
    protocols.extend((target.release >= (4, 0)).then_some(("consumer", GroupProtocol::Consumer)));
    for (protocol_name, protocol) in protocols {
        let group = unique_name("group");
        let missing = admin.group_lag(&group).wait().unwrap_err();
        assert_eq!(missing.kind(), ErrorKind::UnknownGroup, "{missing}");
        assert_eq!(admin.group_offsets(&group).wait().unwrap(), []);

        let config = ConsumerConfig::new(target.bootstrap()).group_id(&group);
        let offsets = [(0, 1), (1, 1)].map(|(number, at)| PartitionOffset::new(&topic, number, at));
        let committer = Consumer::new(config).unwrap();
        committer.commit_offsets(offsets.clone()).wait().unwrap();
        assert_eq!(admin.group_offsets(&group).wait().unwrap(), offsets);

        let settings = [
            ("group.id", &*group),
            ("group.protocol", protocol_name),
            ("client.id", "java-member"),
            ("enable.auto.commit", "false"),
        ];
        let mut java = target.join(&topic, &settings);
        let is_stable = |group: &GroupDescription| {
            group.state == "Stable" && group.members.iter().any(|one| one.assignment.len() == 3)
        };
        let deadline = Instant::now() + Duration::from_secs(60);
        let described = loop {
            let has_all = java.poll().assigned.len() == 3;
            match admin.describe_group(&group).wait().unwrap() {
                described if has_all && is_stable(&described) => break described,
                described => assert!(Instant::now() < deadline, "{described:?}"),
            }
        };
        assert!(described.protocol == protocol && described.assignor.is_some());
        let [member] = &described.members[..] else {
            panic!("{described:?}")
        };
        let all = [0, 1, 2].map(|number| TopicPartition::new(&*topic, number));
        assert_eq!(member.assignment, all);
        assert_eq!(member.client_id, "java-member");

        let lags = admin.group_lag(&group).wait().unwrap();
        let owner = Some(member.id.clone());
        assert!(lags.iter().all(|lag| lag.member == owner), "{lags:?}");
        let figures = lags.iter().map(|lag| (lag.committed, lag.end, lag.lag()));
        let expected = [
            (Some(1), Some(3), Some(2)),
            (Some(1), Some(1), Some(0)),
            (None, Some(0), None),
        ];
        assert_eq!(figures.collect::<Vec<_>>(), expected);
        let groups = admin.list_groups().wait().unwrap();
        let listed = groups.iter().find(|listed| listed.id == group).unwrap();
        assert_eq!(listed.protocol_type, "consumer");
        java.leave();
    }
}

#[test]
fn services_that_start_together_get_one_topic() {
    let (target, name) = (Target::shared(), unique_name("admin"));
    let ensure = |_| admin_at(target.bootstrap()).ensure_topic(NewTopic::new(&name));
    let topics = block_on(futures_util::future::try_join_all((0..4).map(ensure))).unwrap();
    assert_eq!(topics[0].partitions.len(), target.describe(&name).len());
    assert!(topics.iter().all(|topic| *topic == topics[0]));
}

#[test]
fn one_brokers_denial_does_not_make_a_topic_unknown() {
    let cluster = Cluster::start(2).unwrap();
    cluster.create_topic("t", TopicConfig::new(3));
    let proxy = cluster.proxy().unwrap();
    let admin = admin_at(&proxy.bootstrap_servers());
    admin.describe_topic("t").wait().unwrap();
    let unknown = Fault::Error(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    let denial = proxy.add(Rule::on(Api::Metadata, unknown));
    let topic = admin.describe_topic("t").wait().unwrap();
    assert_eq!((topic.partitions.len(), denial.fired()), (3, 1));
}

#[test]
fn the_cluster_is_described() {
    let target = Target::shared();
    let cluster = admin_at(target.bootstrap()).describe_cluster().wait();
    let cluster = cluster.unwrap();
    assert!(cluster.id.is_some() && cluster.controller.is_some());
    let brokers = cluster.brokers.iter();
    let addresses = brokers.map(|broker| format!("{}:{}", broker.host, broker.port));
    assert_eq!(addresses.collect::<Vec<_>>().join(","), target.bootstrap());
}

#[test]
fn a_call_ends_at_its_deadline_and_the_client_outlives_an_outage() {
    let cluster = Cluster::start(1).unwrap();
    let admin = admin_at(&cluster.bootstrap_servers());
    admin.describe_cluster().wait().unwrap();
    let hasty = admin.with_timeout(Duration::from_millis(100));
    cluster.stall_broker(1);
    let silent = hasty.list_topics().wait().unwrap_err();
    assert_eq!(silent.kind(), ErrorKind::TimedOut);

    cluster.resume_broker(1);
    cluster.stop_broker(1);
    // On a busy machine, a call can time out before the connection has failed.
    let mut failures = (0..100).map(|_| hasty.list_topics().wait().unwrap_err());
    let down = failures.find(|error| error.connect_cause().is_some());
    assert_eq!(down.unwrap().kind(), ErrorKind::TimedOut);
    let illegal = admin.delete_topic("a b").wait().unwrap_err();
    assert_eq!(illegal.kind(), ErrorKind::InvalidTopic);
    let nameless = admin.describe_group("").wait().unwrap_err();
    assert_eq!(nameless.kind(), ErrorKind::Misuse);
    let wordy = small("wordy").config("retention.ms", "1".repeat(32 << 10));
    let wordy = admin.create_topic(wordy).wait().unwrap_err();
    assert_eq!(wordy.kind(), ErrorKind::Misuse);

    cluster.start_broker(1);
    assert_eq!(admin.list_topics().wait().unwrap(), []);
    cluster.set_cluster_id("another");
    cluster.stop_broker(1);
    cluster.start_broker(1);
    let changed = admin.list_topics().wait().unwrap_err();
    assert_eq!(changed.kind(), ErrorKind::ClusterChanged);
}
