//! Snapshots and health.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use kafjet::consumer::OffsetReset;
use kafjet::listener::{Event, Handler, Listener};
use kafjet::stats::{BrokerState, BrokerStats, OTHER};
use kafjet::testing::{Api, ErrorCode, Fault};
use kafjet::{
    BoxError, Compression, ConnectCause, Consumer, ConsumerConfig, Error, ErrorKind, Producer,
    Record, TopicPartition,
};

use crate::kafka::{Kafka, unique_name};
use crate::support::*;

fn broker(producer: &Producer, id: i32) -> BrokerStats {
    let mut brokers = producer.stats().cluster.brokers.into_iter();
    brokers.find(|broker| broker.id == Some(id)).unwrap()
}

#[test]
fn records_count_as_queued_from_their_send_to_their_outcome() {
    let rig = Rig::new(1, 2);
    let producer = informed(rig.config().lingering().compression(Compression::Lz4));
    let lingering = send_each(&producer, 0, &numbered(100, 100));
    let stats = producer.stats();
    assert_eq!((stats.queued_records, stats.written_records), (100, 0));
    assert!((10_000..stats.buffer_memory).contains(&stats.queued_bytes));

    let held = rig.once(Api::Produce, Fault::HoldReply);
    let flush = pending(producer.flush());
    held.wait_for_fired(1);
    let sent = broker(&producer, 1);
    assert_eq!(
        (producer.stats().queued_records, sent.state),
        (100, BrokerState::Up)
    );
    assert!(sent.in_flight >= 1);
    std::thread::sleep(Duration::from_millis(20));
    held.release();
    wait(flush).unwrap();
    offsets(lingering);

    let (stats, answered) = (producer.stats(), broker(&producer, 1));
    assert_eq!((stats.queued_records, stats.written_records), (0, 100));
    let (topic, batches) = (&stats.topics[TOPIC], rig.cluster.batches(TOPIC, 0));
    assert_eq!(
        (
            batches.len(),
            topic.batch_records.count,
            topic.batch_records.p50
        ),
        (1, 1, 100)
    );
    assert!(
        topic.batch_bytes.sum < 5000 && topic.uncompressed_bytes > 10_000,
        "{topic:?}"
    );
    assert!(answered.round_trip_micros.max >= 20_000, "{answered:?}");
    assert_eq!(answered.queue_time_micros.count, 1);
    assert!(answered.sent_bytes > topic.batch_bytes.sum && answered.received_bytes > 0);
}

#[test]
fn every_way_to_send_counts_the_records_that_it_refuses() {
    let rig = Rig::new(1, 1);
    let config = rig.config().buffer_memory(64 << 10);
    let producer = informed(config.with("max.block.ms", 1));
    let (huge, large) = ("x".repeat(128 << 10), "x".repeat(32 << 10));
    let broken = |_: &str, _: &u8, _: &mut Vec<u8>| Err::<(), BoxError>("no".into());
    producer.try_send(record(&huge)).unwrap_err();
    producer.send_blocking(record(&huge)).unwrap_err();
    wait(producer.send(record("").key_with(&broken, &0))).unwrap_err();
    let group = [record("fit"), Record::to("no spaces")];
    producer.try_send_all(group).unwrap_err();

    rig.once(Api::Produce, Fault::HoldReply);
    let accepted = fill(&producer, TOPIC, 0).len() as u64;
    producer.send_blocking(record(&large)).unwrap_err();
    wait(producer.send_all([record(&large), record("")])).unwrap_err();

    let stats = producer.stats();
    let refusals = [
        ("full", 4),
        ("invalid_topic", 2),
        ("serializer", 1),
        ("too_large", 2),
    ];
    assert_eq!(stats.refusals, refusals.into());
    assert_eq!((stats.refused_records, stats.failed_records), (9, 0));
    until(|| producer.stats().queued_records == accepted);
}

#[test]
fn retries_errors_and_timeouts_count_against_their_broker() {
    let rig = Rig::new(2, 2);
    let producer = informed(rig.config());
    write(&producer, 1, "a");
    rig.once(Api::Produce, Fault::Error(ErrorCode::NOT_ENOUGH_REPLICAS));
    write(&producer, 1, "b");
    rig.once(
        Api::Produce,
        Fault::Error(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
    );
    failure(&producer, record("c").partition(1));
    let counts = |id| {
        let broker = broker(&producer, id);
        (broker.retries, broker.errors, broker.timeouts)
    };
    assert_eq!([counts(1), counts(2)], [(0, 0, 0), (1, 2, 0)]);
    let stats = producer.stats();
    assert_eq!((stats.written_records, stats.failed_records), (2, 1));
    assert_eq!(stats.failures, [("unauthorized", 1)].into());
    assert_eq!(stats.topics[TOPIC].batch_records.count, 3);

    let producer = informed(rig.config().with("request.timeout.ms", 1000));
    rig.once(Api::Produce, Fault::Silence);
    write(&producer, 0, "d");
    let silent = broker(&producer, 1);
    assert!(
        silent.timeouts.min(silent.errors).min(silent.retries) >= 1,
        "{silent:?}"
    );
    assert!(producer.stats().cluster.connection_failures["timeout"] >= 1);
}

#[test]
fn a_producer_is_healthy_while_any_broker_is_up() {
    let rig = Rig::new(2, 2);
    rig.cluster.stall_broker(1);
    rig.cluster.stall_broker(2);
    let producer = start(rig.direct());
    assert_eq!(
        producer.health().unwrap_err().to_string(),
        "no broker has answered yet"
    );
    rig.cluster.resume_broker(1);
    rig.cluster.resume_broker(2);
    write(&producer, 0, "a");
    write(&producer, 1, "b");
    producer.health().unwrap();

    rig.cluster.stop_broker(1);
    let first = rig.cluster.address(1).to_string();
    until(|| {
        let stats = producer.stats();
        assert!(stats.healthy);
        let mut brokers = stats.cluster.brokers.iter();
        let first = brokers.find(|broker| broker.address == first).unwrap();
        first.state == BrokerState::Down && first.last_error.is_some()
    });
    rig.cluster.stop_broker(2);
    let cause = || producer.health().err()?.connect_cause();
    until(|| cause() == Some(ConnectCause::Refused));
    rig.cluster.start_broker(1);
    until(|| producer.stats().healthy);

    producer.close_blocking(PATIENCE).unwrap();
    assert_eq!(producer.health().unwrap_err().kind(), ErrorKind::Closed);
    let is_shut = |broker: &BrokerStats| broker.state != BrokerState::Up && broker.in_flight == 0;
    until(|| producer.stats().cluster.brokers.iter().all(is_shut));
}

#[test]
fn topics_past_the_limit_and_unknown_ones_count_together() {
    let rig = Rig::new(1, 1);
    let producer = rig.producer();
    rig.cluster.deny_topic(TOPIC, true);
    failure(&producer, record("a"));
    for topic in 0..300 {
        producer
            .send_blocking(Record::to(format!("topic-{topic}")))
            .unwrap();
    }
    producer.flush_blocking().unwrap();
    let stats = producer.stats();
    assert_eq!((stats.topics.len(), stats.written_records), (257, 300));
    let other = &stats.topics[OTHER];
    assert_eq!((other.written_records, other.failed_records), (44, 1));
}

#[test]
fn statistics_are_read_while_the_sender_is_stuck() {
    let rig = Rig::new(1, 1);
    let (is_stuck, stuck) = mpsc::channel();
    let (release, block) = barrier();
    // The Sender places the records that came before their topic's metadata.
    let config = rig
        .config()
        .unbatched()
        .partitioner(move |_: &kafjet::Placement<'_>| {
            let _ = is_stuck.send(());
            block();
            Ok(Some(0))
        });
    let producer = informed(config);
    let metadata = rig.once(Api::Metadata, Fault::HoldReply);
    producer.send_blocking(Record::to("new")).unwrap();
    metadata.release();
    stuck.recv_timeout(PATIENCE).unwrap();
    send_each(&producer, 0, &numbered(50, 1000));
    let stats = producer.stats();
    assert_eq!((stats.queued_records, stats.healthy), (51, true));
    drop(release);
    producer.flush_blocking().unwrap();
    let stats = producer.stats();
    assert_eq!((stats.queued_records, stats.written_records), (0, 51));
}

/// Closed at first. The function blocks until the sender is dropped.
fn barrier() -> (mpsc::Sender<()>, impl Fn() + Clone) {
    let (release, released) = mpsc::channel();
    let released = Arc::new(Mutex::new(released));
    (release, move || _ = released.lock().unwrap().recv())
}

#[test]
fn a_producer_is_unhealthy_while_its_thread_is_blocked_and_not_while_it_is_idle() {
    let rig = Rig::new(1, 1);
    let (release, block) = barrier();
    let config = || rig.config().with("request.timeout.ms", 1000);
    let idle = informed(config());
    let dialer = |in_task: bool| {
        let block = block.clone();
        config().dialer(move |host, port| {
            let block = block.clone();
            match in_task {
                true => drop(tokio::spawn(async move { block() })),
                false => block(),
            }
            tokio::net::TcpStream::connect((host, port))
        })
    };
    let (dialling, tunnelling) = (start(dialer(false)), start(dialer(true)));
    let placing = start(config().partitioner(move |_: &kafjet::Placement<'_>| {
        block();
        Ok(None)
    }));
    let metadata = rig.always(Api::Metadata, Fault::HoldReply);
    placing.send_blocking(record("parked")).unwrap();
    metadata.release();

    let blocked = [dialling, tunnelling, placing];
    for producer in &blocked {
        until(|| {
            producer
                .health()
                .is_err_and(|error| error.kind() == ErrorKind::Stalled)
        });
        assert!(!producer.stats().healthy);
    }
    let idle = idle.health().map_err(|error| error.kind());
    assert_ne!(idle, Err(ErrorKind::Stalled));
    drop(release);
    until(|| blocked.iter().all(|producer| producer.health().is_ok()));
}

#[test]
fn a_consumer_or_a_container_is_unhealthy_while_its_thread_is_blocked() {
    let rig = Rig::new(1, 1);
    let (release, block) = barrier();
    let config = || {
        let config = ConsumerConfig::new(rig.cluster.address(1).to_string());
        config.request_timeout(Duration::from_secs(1))
    };
    let idle = Consumer::new(config()).unwrap();
    let in_callback = block.clone();
    let container = Listener::new(config().group_id("g"))
        .topics([TOPIC])
        .handler(Handler::record(async |_, _| Ok(())))
        .idle_after(Duration::from_millis(1))
        .on_event(move |event| {
            if let Event::Idle(_) = event {
                in_callback();
            }
        });
    let container = container.start().unwrap();
    let dialling = config().dialer(move |host, port| {
        block();
        tokio::net::TcpStream::connect((host, port))
    });
    let dialling = Consumer::new(dialling).unwrap();

    let kinds =
        || [&dialling.health(), &container.health()].map(|it| it.as_ref().err().map(Error::kind));
    until(|| kinds() == [Some(ErrorKind::Stalled); 2]);
    let idle = idle.health().map_err(|error| error.kind());
    assert_ne!(idle, Err(ErrorKind::Stalled));
    drop(release);
    until(|| kinds() == [None; 2]);
}

#[test]
fn a_snapshot_serializes() {
    let rig = Rig::new(1, 1);
    let producer = rig.producer();
    write(&producer, 0, "a");
    let json = serde_json::to_value(producer.stats()).unwrap();
    assert_eq!(json["topics"][TOPIC]["batch_records"]["p99"], 1);
    assert_eq!(json["cluster"]["brokers"][0]["state"], "up");
}

#[test]
fn a_consumers_snapshot_follows_its_fetches_reads_and_commits_on_real_kafka() {
    let kafka = Kafka::shared();
    let topic = kafka.new_topic("stats", 1);
    let producer = start(quick(kafka.bootstrap()));
    let records = (0..10).map(|_| Record::to(&topic).value("value"));
    wait(async { producer.send_all(records).await?.await }).unwrap();

    let config = ConsumerConfig::new(kafka.bootstrap())
        .group_id(unique_name("stats"))
        .offset_reset(OffsetReset::Earliest)
        .set("enable.auto.commit", "false")
        .and_then(|config| config.set("max.poll.records", "4"));
    let mut consumer = Consumer::new(config.unwrap()).unwrap();
    consumer.subscribe([&topic]).unwrap();
    assert_eq!(wait(consumer.poll()).unwrap().len(), 4);
    until(|| consumer.stats().fetched_records == 10);
    let stats = consumer.stats();
    let partition = &stats.partitions[0];
    assert_eq!(
        (
            &partition.topic,
            partition.done,
            partition.position,
            partition.end
        ),
        (&topic, Some(0), Some(4), Some(10))
    );
    assert_eq!(
        (stats.healthy, stats.lag, stats.assignment_changes),
        (true, 6, 1)
    );
    assert!(stats.fetched_bytes > 50 && stats.cluster.brokers.len() >= 3);

    wait(consumer.commit()).unwrap();
    consumer.pause(&TopicPartition::new(&*topic, 0)).unwrap();
    let json = serde_json::to_value(consumer.stats()).unwrap();
    assert_eq!(json["commits"], stats.commits + 1);
    assert_eq!(json["partitions"][0]["done"], 4);
    assert_eq!(json["partitions"][0]["paused"], true);
    wait(consumer.close(PATIENCE)).unwrap();
    assert_eq!(consumer.health().unwrap_err().kind(), ErrorKind::Closed);
}
