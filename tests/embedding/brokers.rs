//! Brokers that throttle or freeze, and what the log says of them.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use kafjet::stats::{BrokerState, BrokerStats};
use kafjet::testing::{Api, ErrorCode, Fault};
use kafjet::{Producer, Transaction};
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::support::*;

fn holding(producer: &Producer, value: &str) -> Transaction {
    let transaction = wait(producer.begin_transaction()).unwrap();
    write(&transaction, 0, value);
    transaction
}

#[test]
fn a_throttle_in_any_answer_holds_the_next_request() {
    let throttle = Duration::from_millis(300);
    for api in [Api::Metadata, Api::InitProducerId] {
        let (rig, began) = (Rig::new(1, 1), Instant::now());
        rig.once(api, Fault::Throttle(throttle));
        let producer = rig.producer();
        write(&producer, 0, "a");
        assert!(began.elapsed() >= throttle, "{api:?}");
        assert_eq!(producer.stats().cluster.brokers[0].throttled_millis, 300);
    }
}

/// A transactional producer whose coordinator is broker 2, and a switch that freezes that broker:
/// its connections then stay open and silent, whatever the cluster does. No timeout helps.
fn with_freezer(rig: &Rig) -> (Producer, watch::Sender<bool>) {
    rig.cluster.set_coordinator(2);
    let (freeze, frozen) = watch::channel(false);
    let second = rig.cluster.address(2).port();
    let dial = move |host: String, port| {
        let mut frozen = frozen.clone();
        async move {
            let (ours, mut theirs) = tokio::io::duplex(1 << 16);
            tokio::spawn(async move {
                let relay = async {
                    let mut broker = TcpStream::connect((host, port)).await?;
                    tokio::io::copy_bidirectional(&mut theirs, &mut broker).await
                };
                tokio::select! {
                    biased;
                    _ = frozen.wait_for(|frozen| *frozen && port == second).map(drop) => std::future::pending().await,
                    _ = relay => {}
                }
            });
            Ok(ours)
        }
    };
    let config = quick(rig.cluster.address(1).to_string())
        .transactional_id("id")
        .with("request.timeout.ms", 100_000)
        .with("socket.connection.setup.timeout.ms", 100_000);
    (start(config.dialer(dial)), freeze)
}

fn second_broker(rig: &Rig, producer: &Producer) -> BrokerStats {
    let address = rig.cluster.address(2).to_string();
    let mut brokers = producer.stats().cluster.brokers.into_iter();
    brokers
        .find(|broker| broker.address == address)
        .unwrap_or_default()
}

#[test]
fn a_commit_leaves_a_frozen_coordinator_once_the_cluster_has_given_it_up() {
    let rig = Rig::new(2, 1);
    let (producer, freeze) = with_freezer(&rig);
    let transaction = holding(&producer, "a");
    freeze.send_replace(true);
    let commit = pending(transaction.commit());
    until(|| second_broker(&rig, &producer).in_flight > 0);
    rig.cluster.stop_broker(2);
    rig.cluster.set_coordinator(1);
    wait(commit).unwrap();
    assert_eq!(rig.committed(0), ["a"]);
}

#[test]
fn a_frozen_coordinator_is_given_up_while_its_connection_opens() {
    let rig = Rig::new(2, 1);
    let (producer, freeze) = with_freezer(&rig);
    freeze.send_replace(true);
    let begin = pending(producer.begin_transaction());
    until(|| second_broker(&rig, &producer).state == BrokerState::Connecting);
    rig.cluster.stop_broker(2);
    rig.cluster.set_coordinator(1);
    drop(wait(begin).unwrap());
}

#[test]
fn a_coordinator_that_times_out_keeps_no_connection_for_the_next_request() {
    let rig = Rig::new(2, 2);
    rig.cluster.set_coordinator(2);
    let producer = start((rig.direct().transactional_id("id")).with("request.timeout.ms", 1000));
    let transaction = holding(&producer, "a");
    write(&transaction, 1, "b");
    rig.cluster.stall_broker(2);
    rig.cluster.set_coordinator(1);
    wait(transaction.commit()).unwrap();
    until(|| second_broker(&rig, &producer).state == BrokerState::Down);
    assert_eq!(rig.committed(1), ["b"]);
}

#[test]
fn a_limit_of_librdkafkas_that_has_no_effect_is_warned_of() {
    let (rig, (events, note)) = (Rig::new(1, 1), Notes::new());
    let _second = tracing::Dispatch::new(OnEvent(drop));
    let _logging = tracing::subscriber::set_default(OnEvent(note));
    for key in ["queue.buffering.max.messages", "receive.message.max.bytes"] {
        start(rig.config().with(key, 5000));
        let warning = format!("`{key}` has no effect");
        assert!(events.get().iter().any(|event| event.contains(&warning)));
    }
}

#[test]
fn the_log_names_the_broker_the_topic_and_the_cause() {
    let (events, note) = Notes::new();
    // With one subscriber in the process, other tests' threads would cache that nobody listens.
    let _second = tracing::Dispatch::new(OnEvent(drop));
    let _logging = tracing::subscriber::set_default(OnEvent(note));
    let has = |words: &[&str]| {
        let says = |event: &String| words.iter().all(|word| event.contains(word));
        events.get().iter().any(says)
    };
    let rig = Rig::new(1, 1);
    let producer = informed(rig.direct());
    let broker = format!("broker={}", rig.cluster.address(1));

    rig.cluster.stop_broker(1);
    until(|| has(&["connection lost", &broker, "cause=\"reset\""]));
    until(|| has(&["connection failed", &broker, "cause=\"refused\""]));
    rig.cluster.start_broker(1);
    rig.cluster
        .fail_next(Api::Produce, [ErrorCode::NOT_ENOUGH_REPLICAS]);
    write(&producer, 0, "a");
    assert!(has(&["connection restored", &broker]));
    assert!(has(&[
        "retrying",
        "topic=\"t\" partition=0 broker=1",
        "NotEnoughReplicas"
    ]));

    // These events are rate-limited across the process.
    rig.cluster
        .fail_partition(TOPIC, 0, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    until(|| {
        failure(&producer, record("b"));
        has(&[
            "records failed",
            "topic=\"t\" partition=0",
            "cause=\"unauthorized\"",
        ])
    });
}

#[cfg(feature = "tls")]
#[test]
fn trouble_with_tokens_and_certificates_is_logged_where_the_client_logs() {
    use kafjet::{OAuthToken, SecurityProtocol};

    let rig = Rig::new(1, 1);
    let tokenless = (rig
        .config()
        .security_protocol(SecurityProtocol::SaslPlaintext))
    .token_provider(|| async { Err::<OAuthToken, _>("no route") });
    let ca = tempfile::NamedTempFile::new().unwrap();
    let issued = rcgen::generate_simple_self_signed(["broker".to_owned()]).unwrap();
    std::fs::write(&ca, issued.cert.pem()).unwrap();
    // Its peer hangs up, so it keeps connecting.
    let rotating = (rig.config().security_protocol(SecurityProtocol::Ssl))
        .ca_file(&ca)
        .dialer(|_, _| async { Ok(tokio::io::duplex(1).0) });

    let (events, note) = Notes::new();
    let _producers =
        tracing::subscriber::with_default(OnEvent(note), || [tokenless, rotating].map(start));
    drop(ca);
    for words in ["message=cannot get an OAuth token", "keeping the TLS"] {
        until(|| events.get().iter().any(|event| event.contains(words)));
    }
}
