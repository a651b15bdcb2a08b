//! Defaults, single values, and keys against each other.

use std::time::{Duration, Instant};

use super::{assert_refused, resolve};
use crate::config::keys::producer::PARTITIONERS;
use crate::{Acks, ConfigError, Dialect, ProducerConfig};

#[test]
fn the_defaults_are_kafka_4s() {
    let settings = resolve("").unwrap();
    assert!(settings.idempotent && settings.acks == Acks::All && settings.max_in_flight == 5);
    let sizes = [
        settings.batch_size,
        settings.batch_max_size,
        settings.max_request_size,
        settings.buffer_memory,
    ];
    assert_eq!(sizes, [16_384, 1_000_000, 1_048_576, 33_554_432]);
    let times = [
        settings.linger,
        settings.client.request_timeout,
        settings.max_block,
        settings.delivery_timeout,
    ];
    assert_eq!(
        times.map(|time| time.as_millis()),
        [5, 30_000, 60_000, 120_000]
    );
    assert!(settings.client.tls.is_none() && settings.client.sasl.is_none());
}

#[test]
fn bad_and_contradictory_settings_name_their_keys() {
    assert_refused(
        Dialect::Java,
        &[
            ("acks=2", "acks"),
            ("linger.ms=-1", "linger.ms"),
            ("linger.ms=NaN", "linger.ms"),
            ("batch.size=16k", "batch.size"),
            ("connections.max.idle.ms=0", "connections.max.idle.ms"),
            ("transactional.id=", "transactional.id"),
            ("enable.idempotence=true acks=1", "enable.idempotence acks"),
            (
                "enable.idempotence=true retries=0",
                "enable.idempotence retries",
            ),
            (
                "enable.idempotence=true max.in.flight.requests.per.connection=6",
                "enable.idempotence max.in.flight.requests.per.connection",
            ),
            (
                "transactional.id=t enable.idempotence=false",
                "transactional.id enable.idempotence",
            ),
            ("transactional.id=t acks=0", "transactional.id acks"),
            (
                "delivery.timeout.ms=30004",
                "delivery.timeout.ms request.timeout.ms",
            ),
            (
                "batch.size=2000 batch.max.size=1000",
                "batch.size batch.max.size",
            ),
            (
                "transaction.two.phase.commit.enable=true",
                "transaction.two.phase.commit.enable",
            ),
        ],
    );
}

#[test]
fn a_codec_is_refused_unless_it_is_compiled_in() {
    let expected = if cfg!(feature = "zstd") {
        ""
    } else {
        "compression.type"
    };
    let refused = resolve("compression.type=ZSTD").err();
    assert_eq!(
        refused
            .map(|error| error.keys().concat())
            .unwrap_or_default(),
        expected
    );
}

#[test]
fn a_wrong_key_points_to_the_right_one() {
    for (pair, expected) in [
        (
            "lingre.ms=1",
            "unknown setting `lingre.ms`; did you mean `linger.ms`?",
        ),
        (
            "BATCH_SIZE=1",
            "unknown setting `BATCH_SIZE`; did you mean `batch.size`?",
        ),
        ("flavour=1", "unknown setting `flavour`"),
        (
            "block.on.buffer.full=true",
            "`block.on.buffer.full` is obsolete: use `max.block.ms`",
        ),
        (
            "zookeeper.connect=z",
            "`zookeeper.connect` is obsolete: use `bootstrap.servers`",
        ),
    ] {
        assert_eq!(resolve(pair).unwrap_err().to_string(), expected);
    }
}

#[test]
fn what_is_not_set_gives_way_to_what_is() {
    assert!(!resolve("acks=1").unwrap().idempotent);
    assert_eq!(
        resolve("request.timeout.ms=200000")
            .unwrap()
            .delivery_timeout
            .as_millis(),
        200_005
    );
    assert_eq!(
        resolve("retry.backoff.ms=5000")
            .unwrap()
            .client
            .retry_backoff
            .max
            .as_secs(),
        5
    );
    for (pairs, expected) in [
        ("batch.max.size=100", [100, 100]),
        ("batch.size=1040000", [1_040_000, 1_040_000]),
        ("max.request.size=5000", [5000, 5000]),
    ] {
        let settings = resolve(pairs).unwrap();
        assert_eq!([settings.batch_size, settings.batch_max_size], expected);
    }
}

#[test]
fn typed_setters_meet_the_same_checks() {
    let config = ProducerConfig::new("broker")
        .linger(Duration::from_micros(250))
        .max_block(Duration::MAX);
    let settings = config.clone().acks(Acks::Leader).settings().unwrap();
    assert_eq!(
        (settings.linger.as_micros(), settings.acks),
        (250, Acks::Leader)
    );
    assert!(Instant::now().checked_add(settings.max_block).is_some());
    assert!(matches!(
        config.max_in_flight(0).settings(),
        Err(ConfigError::Invalid { .. })
    ));
}

#[test]
fn addresses_are_read_as_people_write_them() {
    let read = |text| {
        ProducerConfig::new(text)
            .settings()
            .map(|settings| settings.client.bootstrap)
    };
    let addresses = read("PLAINTEXT://a:1, b_2.example ,[::1]:3,[::2],").unwrap();
    let addresses: Vec<_> = addresses.iter().map(ToString::to_string).collect();
    assert_eq!(
        addresses,
        ["a:1", "b_2.example:9092", "[::1]:3", "[::2]:9092"]
    );
    for bad in [
        "", ",", ":9092", "a:", "a:0", "a:70000", "a:1;b:2", "a/b:1", "\"a:1\"",
    ] {
        assert_eq!(
            read(bad).unwrap_err().keys(),
            ["bootstrap.servers"],
            "{bad}"
        );
    }
}

#[test]
fn each_built_in_partitioner_has_a_name() {
    for (name, partitioner) in PARTITIONERS.0 {
        assert_eq!(
            resolve(&format!("partitioner.class={name}"))
                .unwrap()
                .partitioner,
            *partitioner
        );
    }
}
