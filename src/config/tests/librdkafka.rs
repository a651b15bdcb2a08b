//! librdkafka's names, units and meanings.

use super::{assert_refused, resolve, resolve_in};
use crate::config::BuiltinPartitioner;
use crate::config::kinds::FOREVER;
use crate::{Acks, Dialect, ProducerConfig};

#[test]
fn keys_keep_their_units_and_special_values() {
    let pairs = "metadata.broker.list=b:1 topic.request.required.acks=1 queue.buffering.max.ms=0.5
        queue.buffering.max.kbytes=2147483647 batch.num.messages=7 message.max.bytes=2000000
        message.timeout.ms=0 socket.send.buffer.bytes=0 connections.max.idle.ms=0
        max.in.flight=1000000 topic.metadata.refresh.interval.ms=-1 socket.keepalive.enable=0";
    let settings = resolve_in(Dialect::Librdkafka, pairs).unwrap();
    let client = &settings.client;
    assert_eq!(
        (client.bootstrap[0].to_string(), settings.acks),
        ("b:1".into(), Acks::Leader)
    );
    assert_eq!(
        (settings.linger.as_micros(), settings.batch_max_records),
        (500, 7)
    );
    let sizes = [
        settings.buffer_memory,
        settings.max_request_size,
        settings.max_in_flight,
    ];
    assert_eq!(sizes, [2_147_483_647 * 1024, 2_000_000, 1_000_000]);
    assert_eq!(
        [settings.delivery_timeout, client.metadata_max_age],
        [FOREVER; 2]
    );
    assert_eq!(
        (client.socket.send_buffer, client.connections_max_idle),
        (None, None)
    );
    assert!(!client.socket.keepalive);
}

#[test]
fn the_keys_that_services_pass_through_are_taken_with_librdkafkas_defaults() {
    let pairs = "metadata.broker.list=b request.required.acks=-1 compression.codec=none
        compression.level=-1 partitioner=consistent_random queue.buffering.max.ms=5
        queue.buffering.max.kbytes=1048576 queue.buffering.max.messages=100000 batch.size=1000000
        batch.num.messages=10000 message.max.bytes=1000000 receive.message.max.bytes=100000000
        message.timeout.ms=300000 message.send.max.retries=2147483647 socket.timeout.ms=60000
        socket.keepalive.enable=false socket.send.buffer.bytes=0 socket.receive.buffer.bytes=0
        topic.metadata.refresh.interval.ms=300000 sticky.partitioning.linger.ms=10
        allow.auto.create.topics=true broker.address.family=any statistics.interval.ms=0
        log.connection.close=true max.in.flight=1000000 sasl.mechanisms=GSSAPI sasl.username=
        sasl.password= ssl.ca.location= ssl.ca.pem= ssl.certificate.location= ssl.certificate.pem=
        ssl.key.location= ssl.key.pem= ssl.key.password= ssl.endpoint.identification.algorithm=https
        enable.ssl.certificate.verification=true";
    let pairs = pairs
        .split_whitespace()
        .flat_map(|pair| pair.split_once('='));
    let config = ProducerConfig::from_librdkafka(pairs).unwrap();
    assert_eq!(config.settings().unwrap().sticky_bytes, 1_000_000);
    assert_eq!(
        config.unused_keys().collect::<Vec<_>>().join(" "),
        "log.connection.close queue.buffering.max.messages receive.message.max.bytes \
         statistics.interval.ms"
    );
}

#[test]
fn the_dialect_decides_where_meanings_differ() {
    for (dialect, partitioner, cap) in [
        (Dialect::Librdkafka, BuiltinPartitioner::Crc32, 5000),
        (Dialect::Mixed, BuiltinPartitioner::Murmur2, 1_000_000),
    ] {
        let settings = resolve_in(
            dialect,
            "batch.size=5000 queue.buffering.max.ms=1 max.block.ms=1",
        )
        .unwrap();
        assert_eq!(
            (settings.partitioner, settings.batch_max_size),
            (partitioner, cap)
        );
    }
    let error = resolve("queue.buffering.max.ms=1").unwrap_err();
    assert!(
        error
            .to_string()
            .contains("librdkafka's key; use `linger.ms`"),
        "{error}"
    );
}

#[test]
fn a_value_that_only_librdkafka_has_keeps_its_meaning_among_javas_keys() {
    let pairs = "connections.max.idle.ms=0 delivery.timeout.ms=0";
    let settings = resolve_in(Dialect::Mixed, pairs).unwrap();
    assert_eq!(settings.client.connections_max_idle, None);
    assert_eq!(settings.delivery_timeout, FOREVER);
    assert_refused(Dialect::Mixed, &[("batch.size=16k", "batch.size")]);
}

#[test]
fn a_short_message_timeout_shortens_the_request_timeout() {
    for (timeout, expected) in [(3000, 2995), (4, 2), (300_000, 30_000)] {
        let settings =
            resolve_in(Dialect::Mixed, &format!("message.timeout.ms={timeout}")).unwrap();
        let times = [settings.delivery_timeout, settings.client.request_timeout];
        assert_eq!(times.map(|time| time.as_millis()), [timeout, expected]);
    }
}

#[test]
fn the_socket_timeout_outranks_the_request_timeout_in_either_order() {
    let pairs = [
        ("socket.timeout.ms", "9000"),
        ("request.timeout.ms", "1000"),
    ];
    for pairs in [pairs, [pairs[1], pairs[0]]] {
        let config = ProducerConfig::from_librdkafka(pairs)
            .unwrap()
            .bootstrap_servers("b");
        assert_eq!(
            config.settings().unwrap().client.request_timeout.as_secs(),
            9
        );
        assert!(config.unused_keys().eq(["request.timeout.ms"]));
    }
}

#[test]
fn errors_name_keys_as_they_were_given() {
    assert_refused(
        Dialect::Librdkafka,
        &[
            (
                "queue.buffering.max.kbytes=lots",
                "queue.buffering.max.kbytes",
            ),
            (
                "enable.idempotence=true max.in.flight=6",
                "enable.idempotence max.in.flight",
            ),
            (
                "message.timeout.ms=10 queue.buffering.max.ms=10",
                "message.timeout.ms queue.buffering.max.ms",
            ),
            (
                "ssl.ca.location=ca.pem",
                "ssl.ca.location security.protocol",
            ),
            ("ssl.crl.location=crl.pem", "ssl.crl.location"),
        ],
    );
}
