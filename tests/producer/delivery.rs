//! Order and outcomes when brokers refuse, move, or fall silent.

use kafjet::Outcome::{MaybeWritten, NotWritten};
use kafjet::testing::{Api, ErrorCode, Fault, Release, Rule, TopicConfig};
use kafjet::{Compression, ErrorKind, Record};

use crate::support::*;

const FIVE: [&str; 5] = ["1", "2", "3", "4", "5"];

#[test]
fn order_holds_when_any_of_five_batches_in_flight_meets_a_fault() {
    let faults = [
        Fault::Error(ErrorCode::NOT_ENOUGH_REPLICAS),
        Fault::Error(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        Fault::ErrorAfterForwarding(ErrorCode::REQUEST_TIMED_OUT),
        Fault::ErrorAfterForwarding(ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND),
        Fault::DisconnectAfterForwarding,
        Fault::CutReply(9),
        Fault::DropRequest,
        Fault::DropReply,
    ];
    for fault in faults {
        for place in 0..4 {
            let rig = Rig::new(1, 1);
            let producer = start(rig.config().unbatched());
            write(&producer, 0, "0");
            // Whichever request the fault spares first is held, until all five are in flight.
            let struck = rig
                .proxy
                .add(Rule::on(Api::Produce, fault.clone()).skip(place));
            rig.cluster.stall_broker(1);
            let deliveries = send_each(&producer, 0, &FIVE);
            until(|| rig.requests(Api::Produce) >= 6 || struck.fired() > 0);
            rig.cluster.resume_broker(1);
            assert_eq!(offsets(deliveries), [1, 2, 3, 4, 5], "{fault:?} at {place}");
            assert_eq!(rig.log(0), ["0", "1", "2", "3", "4", "5"]);
            assert_eq!(struck.fired(), 1);
        }
    }
}

#[test]
fn order_holds_when_the_leader_moves_under_five_batches_in_flight() {
    for release in [Release::V2_1, Release::Latest] {
        let rig = Rig::new(2, 1);
        rig.cluster.mimic(release);
        let producer = start(rig.config().unbatched());
        write(&producer, 0, "0");
        let (held, mut deliveries) = rig.pipeline(&producer, &FIVE);
        rig.cluster.set_leader(TOPIC, 0, 2);
        deliveries.push(send(&producer, 0, "6"));
        held.release();
        assert_eq!(offsets(deliveries), [1, 2, 3, 4, 5, 6]);
        assert_eq!(rig.log(0), numbered(7, 1));
    }
}

#[test]
fn without_idempotence_a_partition_has_one_batch_in_flight() {
    let rig = Rig::new(1, 1);
    let producer = start(rig.config().idempotence(false).unbatched());
    write(&producer, 0, "0");
    rig.proxy
        .add(Rule::on(Api::Produce, Fault::Error(ErrorCode::NOT_ENOUGH_REPLICAS)).times(3));
    assert_eq!(offsets(send_each(&producer, 0, &FIVE)), [1, 2, 3, 4, 5]);
    assert_eq!(rig.proxy.traffic().max_in_flight(), 1);
}

#[test]
fn records_sent_before_and_after_the_metadata_keep_their_order() {
    let rig = Rig::new(1, 2);
    let held = rig.always(Api::Metadata, Fault::HoldReply);
    let producer = rig.producer();
    let values = numbered(20_000, 1);
    for (n, value) in values.iter().enumerate() {
        if n == 1000 {
            held.release();
        }
        let record = if n % 2 == 0 {
            record(value).key("abc")
        } else {
            record(value).partition(479_470_107 % 2)
        };
        producer.send_blocking(record).unwrap();
    }
    wait(producer.flush()).unwrap();
    assert!(rig.log(479_470_107 % 2) == values);
}

#[test]
fn parked_records_of_every_size_are_placed_whole_whether_copied_or_not() {
    let rig = Rig::new(1, 1);
    let held = rig.always(Api::Metadata, Fault::HoldReply);
    let producer = rig.producer();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut value = |n: usize| format!("{n},").repeat(1 + (rng.usize(..30_000) >> rng.u32(..12)));
    let values: Vec<_> = (0..300).map(&mut value).collect();
    for (n, value) in values.iter().enumerate() {
        let record = match n % 2 {
            0 => record(value),
            _ => record("").value(value.clone()),
        };
        producer.try_send(record).unwrap();
    }
    held.release();
    wait(producer.flush()).unwrap();
    assert!(rig.log(0) == values);
    assert_eq!(producer.buffered_bytes(), 0);
}

#[test]
fn a_definite_error_after_a_lost_reply_means_maybe_written() {
    for code in [
        ErrorCode::TOPIC_AUTHORIZATION_FAILED,
        ErrorCode::MESSAGE_TOO_LARGE,
        ErrorCode::INVALID_RECORD,
        ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
    ] {
        let rig = Rig::new(1, 1);
        let producer = informed(rig.config().lingering());
        rig.once(Api::Produce, Fault::DisconnectAfterForwarding);
        rig.once(Api::Produce, Fault::Error(code));
        let deliveries = send_each(&producer, 0, &["a", "b"]);
        assert!(wait(producer.flush()).is_err());
        for delivery in deliveries {
            let error = wait(delivery).unwrap_err();
            assert_eq!(
                (error.outcome(), error.error().broker_code()),
                (MaybeWritten, Some(code.0))
            );
        }
        send_each(&producer, 0, &["c", "d"]);
        wait(producer.flush()).unwrap();
        assert_eq!(rig.log(0), ["a", "b", "c", "d"]);
    }
}

#[test]
fn a_timeout_says_whether_the_record_may_be_written_and_names_the_last_cause() {
    let rig = Rig::new(3, 3);
    let producer = informed(rig.config().impatient());
    write(&producer, 1, "first");
    rig.cluster
        .fail_partition(TOPIC, 0, ErrorCode::NOT_ENOUGH_REPLICAS);
    rig.proxy
        .add(Rule::on(Api::Produce, Fault::HoldReply).broker(2).always());
    rig.cluster.set_leader(TOPIC, 2, None);
    wait(producer.partitions(TOPIC, PATIENCE)).unwrap();
    let [refused, unanswered, leaderless] =
        [0, 1, 2].map(|partition| send(&producer, partition, "x"));
    check(
        wait(refused).unwrap_err(),
        ErrorKind::TimedOut,
        NotWritten,
        "NotEnoughReplicas",
    );
    check(
        wait(unanswered).unwrap_err(),
        ErrorKind::TimedOut,
        MaybeWritten,
        "answer",
    );
    check(
        wait(leaderless).unwrap_err(),
        ErrorKind::TimedOut,
        NotWritten,
        "no leader",
    );
    assert_eq!(
        [0, 1, 2].map(|partition| rig.log(partition).len()),
        [0, 2, 0]
    );
    assert_eq!(producer.buffered_bytes(), 0);
}

#[test]
fn retries_limits_the_attempts() {
    let rig = Rig::new(1, 1);
    let producer = start(rig.config().retries(2));
    rig.cluster
        .fail_partition(TOPIC, 0, ErrorCode::NOT_ENOUGH_REPLICAS);
    check(
        failure(&producer, record("x")),
        ErrorKind::Broker,
        NotWritten,
        "NotEnoughReplicas",
    );
    assert_eq!(rig.requests(Api::Produce), 3);
}

#[test]
fn a_failed_record_comes_back_whole() {
    let rig = Rig::new(1, 2);
    rig.cluster
        .fail_partition(TOPIC, 1, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    for (compression, len) in [
        (Compression::None, 10),
        (Compression::None, 5000),
        (Compression::Lz4, 5000),
    ] {
        let producer = start(rig.config().compression(compression).on_delivery(|_, _| {}));
        // The first round is sent before the topic's metadata has come.
        for _ in 0..2 {
            let values = numbered(3, len);
            let build = |value: &String| {
                Record::to(TOPIC)
                    .key("")
                    .value(value.clone())
                    .header("h", None::<&str>)
                    .partition(1)
                    .timestamp(9)
                    .token(4)
            };
            let returned = wait(producer.try_send_all(values.iter().map(build)).unwrap())
                .unwrap_err()
                .into_records();
            assert_eq!(returned.len(), 3);
            for (back, value) in returned.iter().zip(&values) {
                assert_eq!(
                    (back.topic(), back.key_bytes(), back.value_bytes()),
                    (TOPIC, Some(&b""[..]), Some(value.as_bytes()))
                );
                assert_eq!(back.headers().collect::<Vec<_>>(), [("h", None)]);
                assert_eq!(
                    (
                        back.partition_choice(),
                        back.timestamp_millis(),
                        back.delivery_token()
                    ),
                    (Some(1), Some(9), Some(4))
                );
            }
        }
    }
}

#[test]
fn a_batch_that_is_too_large_is_split_and_only_a_lone_oversized_record_fails() {
    let topics = [
        TopicConfig::new(1).max_message_bytes(20_000),
        TopicConfig::new(1).segment_bytes(20_000),
    ];
    for (topic, compression) in topics
        .into_iter()
        .zip([Compression::None, Compression::Lz4])
    {
        let rig = Rig::with(1, topic);
        let producer = start(rig.config().retries(1).compression(compression));
        write(&producer, 0, "first");
        let mut rng = fastrand::Rng::with_seed(1);
        let mut noise = |len| (0..len).map(|_| rng.alphanumeric()).collect::<String>();
        let mut values: Vec<_> = (0..3000).map(|_| noise(200)).collect();
        values[1700] = noise(30_000);
        let mut deliveries = send_each(&producer, 0, &values);
        let back = take_back(
            wait(deliveries.remove(1700)).unwrap_err(),
            ErrorKind::TooLarge,
            NotWritten,
            "t-0",
        );
        assert!(back.value_bytes() == Some(values.remove(1700).as_bytes()));
        assert_eq!(offsets(deliveries), (1..3000).collect::<Vec<_>>());
        assert!(rig.log(0)[1..] == values);

        // The size is remembered, and the oversized record has not taught a needlessly small one.
        let before = (rig.requests(Api::Produce), rig.stamps(0).len());
        offsets(
            producer
                .try_send_all(values.iter().map(|value| record(value)))
                .unwrap()
                .into_deliveries(),
        );
        let requests = rig.requests(Api::Produce) - before.0;
        assert_eq!(requests, rig.stamps(0).len() - before.1);
        assert!(requests < 150, "{requests}");
    }
}

#[test]
fn a_keyless_record_for_a_compacted_topic_fails_alone() {
    for release in [Release::V2_1, Release::Latest] {
        let rig = Rig::with(1, TopicConfig::new(1).compacted());
        rig.cluster.mimic(release);
        let producer = informed(rig.config().with("batch.num.messages", 10));
        wait(producer.try_send(record("first").key("k")).unwrap()).unwrap();
        let mut values = numbered(50, 1);
        let records = values
            .iter()
            .map(|value| record(value).key((value != "13").then_some("k")));
        let mut deliveries = producer.try_send_all(records).unwrap().into_deliveries();
        let back = take_back(
            wait(deliveries.remove(13)).unwrap_err(),
            ErrorKind::InvalidRecord,
            NotWritten,
            "t-0",
        );
        assert_eq!(back.value_bytes(), Some(values.remove(13).as_bytes()));
        assert_eq!(offsets(deliveries), (1..50).collect::<Vec<_>>());
        assert_eq!(rig.log(0)[1..], values);
    }
}
