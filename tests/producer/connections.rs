//! Dialling, deadlines, versions and throttling.

use std::io;
use std::time::{Duration, Instant};

use kafjet::Outcome::NotWritten;
use kafjet::testing::{Api, ErrorCode, Fault, Release, Rule};
use kafjet::{Acks, ConnectCause, ErrorKind};
use tokio::net::TcpStream;

use crate::support::*;

#[test]
fn a_name_leads_to_whichever_of_its_addresses_listens() {
    let rig = Rig::new(1, 1);
    let producer = start(quick(format!(
        "localhost:{}",
        rig.cluster.address(1).port()
    )));
    assert_eq!(write(&producer, 0, "x").offset(), Some(0));
}

#[test]
fn a_seed_that_never_resolves_does_not_hold_up_the_others() {
    let rig = Rig::new(1, 1);
    let (dialled, note) = Notes::new();
    let first = std::sync::Once::new();
    let seeds = format!(
        "localhost:{},{}",
        rig.cluster.address(1).port(),
        rig.cluster.address(1)
    );
    let config = quick(seeds)
        .with("socket.connection.setup.timeout.ms", NEVER.as_millis())
        .with("socket.connection.setup.timeout.max.ms", NEVER.as_millis());
    let producer = start(config.dialer(move |host: String, port| {
        let mut stalls = false;
        first.call_once(|| stalls = true);
        note(host);
        async move {
            if stalls {
                std::future::pending::<()>().await;
            }
            TcpStream::connect(("127.0.0.1", port)).await
        }
    }));
    wait(producer.partitions(TOPIC, PATIENCE)).unwrap();
    assert_ne!(dialled.get()[0], dialled.get()[1]);
}

#[test]
fn an_unreachable_advertised_address_is_named_and_others_keep_flowing() {
    let rig = Rig::new(2, 2);
    let unreachable = rig.cluster.address(2);
    let producer = informed(
        rig.direct()
            .impatient()
            .dialer(move |host, port| async move {
                if port == unreachable.port() {
                    return Err(io::ErrorKind::HostUnreachable.into());
                }
                TcpStream::connect((host, port)).await
            }),
    );
    let stuck = send(&producer, 1, "x");
    write(&producer, 0, "flows");
    check(
        wait(stuck).unwrap_err(),
        ErrorKind::TimedOut,
        NotWritten,
        &unreachable.to_string(),
    );
}

#[test]
fn a_silent_connection_is_replaced_at_any_stage() {
    for api in [
        Api::ApiVersions,
        Api::Metadata,
        Api::InitProducerId,
        Api::Produce,
    ] {
        let rig = Rig::new(1, 1);
        let silence = rig.once(api, Fault::Silence);
        let producer = start(
            rig.config()
                .with("request.timeout.ms", 200)
                .with("socket.connection.setup.timeout.ms", 200),
        );
        write(&producer, 0, "x");
        assert_eq!((silence.fired(), rig.log(0).len()), (1, 1), "{api:?}");
    }
}

#[test]
fn a_silent_broker_holds_up_neither_other_partitions_nor_metadata() {
    let rig = Rig::new(2, 2);
    let producer = start(rig.config().request_timeout(NEVER));
    (0..2).for_each(|partition| drop(write(&producer, partition, "first")));
    rig.cluster.stall_broker(1);
    let mut stuck = send(&producer, 0, "stuck");
    write(&producer, 1, "flows");
    wait(producer.partitions("new", PATIENCE)).unwrap();
    assert!(stuck.try_result().is_none());
    rig.cluster.resume_broker(1);
    assert_eq!(offsets(vec![stuck]), [1]);
}

#[test]
fn an_idle_connection_is_closed_and_opened_again_on_demand() {
    let rig = Rig::new(1, 1);
    let producer = start(rig.config().with("connections.max.idle.ms", 100));
    write(&producer, 0, "a");
    until(|| rig.proxy.traffic().open_connections() == 0);
    assert_eq!(write(&producer, 0, "b").offset(), Some(1));
}

#[test]
fn a_slow_set_up_does_not_count_as_idle_time() {
    let rig = Rig::new(1, 1);
    let slow = Fault::DelayReply(Duration::from_millis(100));
    rig.always(Api::ApiVersions, slow);
    let producer = start(rig.config().with("connections.max.idle.ms", 50));
    assert_eq!(write(&producer, 0, "a").offset(), Some(0));
}

#[test]
fn going_back_to_the_seeds_leaves_a_connection_the_time_to_be_set_up() {
    let rig = Rig::new(1, 1);
    let trigger = "metadata.recovery.rebootstrap.trigger.ms";
    let producer = start(rig.config().with(trigger, 0));
    assert_eq!(write(&producer, 0, "a").offset(), Some(0));
}

#[test]
fn versions_are_negotiated_for_each_connection() {
    let rig = Rig::new(1, 1);
    let producer = rig.producer();
    for release in [Release::Latest, Release::V2_1, Release::V3_9, Release::V4_0] {
        rig.cluster.stop_broker(1);
        rig.cluster.mimic(release);
        rig.cluster.start_broker(1);
        write(&producer, 0, "x");
    }
    assert_eq!(rig.log(0).len(), 4);
    assert_eq!(
        rig.cluster.traffic().versions(Api::Produce),
        [7, 11, 12, 13]
    );
    assert_eq!(rig.cluster.traffic().versions(Api::ApiVersions), [0, 4]);
}

#[test]
fn topics_without_ids_are_named() {
    let rig = Rig::new(1, 1);
    rig.cluster.zero_topic_ids();
    write(&rig.producer(), 0, "x");
    assert_eq!(rig.cluster.traffic().versions(Api::Produce), [12]);
}

#[test]
fn a_broker_that_is_too_old_gets_an_error_that_names_the_minimum() {
    let rig = Rig::new(1, 1);
    rig.cluster.limit_version(Api::Produce, 6);
    let error = failure(&rig.producer(), record("x"));
    assert_eq!(
        error.error().connect_cause(),
        Some(ConnectCause::BrokerTooOld)
    );
    check(error, ErrorKind::Connection, NotWritten, "2.1");
}

#[test]
fn a_record_that_runs_out_of_time_under_a_throttle_names_the_quota() {
    let rig = Rig::new(1, 1);
    let producer = informed(rig.config());
    rig.once(Api::Produce, Fault::Throttle(NEVER));
    write(&producer, 0, "a");
    let held = send(&producer, 0, "b");
    wait(producer.close(Duration::ZERO)).unwrap_err();
    check(
        wait(held).unwrap_err(),
        ErrorKind::Closed,
        NotWritten,
        "quota",
    );
}

#[test]
fn a_throttle_holds_sends_that_long_and_is_no_timeout() {
    let rig = Rig::new(1, 1);
    let throttle = Duration::from_millis(1200);
    let producer = informed(rig.config().with("request.timeout.ms", 1000));
    rig.once(Api::Produce, Fault::Throttle(throttle));
    let began = Instant::now();
    write(&producer, 0, "a");
    write(&producer, 0, "b");
    assert!(began.elapsed() >= throttle);
    assert_eq!(
        (
            rig.requests(Api::Produce),
            rig.proxy.traffic().connections()
        ),
        (2, 1)
    );
}

#[test]
fn reconnecting_backs_off_and_sending_resumes_unaided() {
    let rig = Rig::new(1, 1);
    rig.cluster.stop_broker(1);
    let (attempts, note) = Notes::new();
    let config = rig
        .direct()
        .with("reconnect.backoff.ms", 20)
        .with("reconnect.backoff.max.ms", 160);
    let producer = start(config.dialer(move |host, port| {
        note(Instant::now());
        TcpStream::connect((host, port))
    }));
    let queued = send(&producer, 0, "x");
    let attempts = attempts.wait_for(6);
    for (pair, backoff) in attempts.windows(2).zip([20, 40, 80, 160, 160]) {
        assert!(
            pair[1] - pair[0] >= Duration::from_millis(backoff / 2),
            "{attempts:?}"
        );
    }
    rig.cluster.start_broker(1);
    assert_eq!(offsets(vec![queued]), [0]);
}

#[test]
fn a_rolling_restart_under_load_loses_and_repeats_nothing() {
    let rig = Rig::new(3, 3);
    let producer = start(rig.direct());
    let values = numbered(1800, 1);
    for (step, part) in (0..).zip(values.chunks(300)) {
        (0..3).for_each(|partition| drop(send_each(&producer, partition, part)));
        write(&producer, 0, "mark");
        (if step % 2 == 0 {
            kafjet::testing::Cluster::stop_broker
        } else {
            kafjet::testing::Cluster::start_broker
        })(&rig.cluster, step / 2 + 1);
    }
    wait(producer.flush()).unwrap();
    for partition in 0..3 {
        assert!(
            rig.log(partition)
                .iter()
                .filter(|value| *value != "mark")
                .eq(&values)
        );
    }
}

#[test]
fn with_acks_0_a_closed_connection_refreshes_the_metadata() {
    let rig = Rig::new(2, 1);
    let producer = informed(rig.config().acks(Acks::None));
    rig.cluster.set_leader(TOPIC, 0, 2);
    until(|| {
        assert_eq!(write(&producer, 0, "x").offset(), None);
        !rig.log(0).is_empty()
    });
    let refused = rig.proxy.add(Rule::on(
        Api::Produce,
        Fault::Error(ErrorCode::NOT_ENOUGH_REPLICAS),
    ));
    until(|| {
        write(&producer, 0, "y");
        refused.fired() == 1 && rig.log(0).contains(&"y".into())
    });
}

#[test]
fn with_acks_0_a_stray_reply_is_discarded() {
    let rig = Rig::new(1, 1);
    let producer = informed(rig.config().acks(Acks::None));
    write(&producer, 0, "a");
    // A Metadata request's reply stands in for one that nobody asked for.
    let stray = rig.once(
        Api::Metadata,
        Fault::ReplaceFrame(vec![0, 0, 0, 4, 0, 0, 0, 0].into()),
    );
    let _asking = pending(producer.partitions(TOPIC, PATIENCE));
    stray.wait_for_fired(1);
    write(&producer, 0, "b");
    until(|| rig.log(0) == ["a", "b"]);
    assert_eq!(rig.proxy.traffic().connections(), 1);
}
