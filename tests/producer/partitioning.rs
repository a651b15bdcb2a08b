//! Which partition each record goes to.

use std::collections::BTreeSet;

use kafjet::testing::{Api, Fault, Rule};
use kafjet::{BoxError, ErrorKind, Outcome, Placement, Producer, Record, Written};

use crate::support::*;

/// A prime, so that every bit of a hash counts.
const PARTITIONS: u32 = 251;

fn place<'a>(producer: &Producer, records: impl IntoIterator<Item = Record<'a>>) -> Vec<i32> {
    let written = wait(producer.try_send_all(records).unwrap()).unwrap();
    written.iter().map(Written::partition).collect()
}

/// Checks each key's partition, both before and after the topic's metadata has come.
fn check_hashes(partitioners: &[&str], hashes: &[(&str, u32)]) {
    let rig = Rig::new(1, PARTITIONS as usize);
    let expected: Vec<_> = hashes
        .iter()
        .map(|(_, hash)| (hash % PARTITIONS) as i32)
        .collect();
    for name in partitioners {
        let producer = start(rig.config().with("partitioner.class", name));
        for _ in 0..2 {
            assert_eq!(
                place(
                    &producer,
                    hashes.iter().map(|(key, _)| record("").key(*key))
                ),
                expected,
                "{name}"
            );
        }
    }
}

#[test]
fn keys_go_where_javas_murmur2_puts_them() {
    let hashes = [
        ("", 275_646_681),
        ("21", -973_932_308),
        ("abc", 479_470_107),
        ("foobar", -790_332_482),
        ("a-little-bit-long-string", -985_981_536),
        ("a-little-bit-longer-string", -1_486_304_829),
    ];
    let hashes = hashes.map(|(key, hash): (_, i32)| (key, (hash & i32::MAX) as u32));
    check_hashes(
        &["murmur2_random", "murmur2", "murmur2_round_robin"],
        &hashes,
    );
}

#[test]
fn keys_go_where_librdkafkas_crc32_and_fnv1a_put_them() {
    check_hashes(
        &["consistent_random", "consistent"],
        &[("123456789", 0xcbf4_3926), ("abc", 0x3524_41c2)],
    );
    let hashes = [
        ("", 0x811c_9dc5),
        ("a", 0xe40c_292c),
        ("abc", 0x1a47_e90b),
        ("foobar", 0xbf9c_f968),
    ];
    check_hashes(
        &["fnv1a_random", "fnv1a"],
        &hashes.map(|(key, hash): (_, u32)| (key, hash.cast_signed().unsigned_abs())),
    );
}

#[test]
fn a_key_keeps_its_partition_while_that_has_no_leader() {
    let rig = Rig::new(1, 3);
    let home = 479_470_107 % 3;
    rig.cluster.set_leader(TOPIC, home, None);
    let producer = informed(rig.config());
    let keyed = producer.try_send(record("keyed").key("abc")).unwrap();
    let keyless = numbered(200, 1000);
    assert!(!place(&producer, keyless.iter().map(|value| record(value))).contains(&home));
    rig.cluster.set_leader(TOPIC, home, 1);
    assert_eq!(wait(keyed).unwrap().partition(), home);
}

#[test]
fn keyless_records_switch_partition_by_bytes() {
    let rig = Rig::new(1, 4);
    for (config, key) in [
        (rig.config(), None),
        (
            rig.config().with("partitioner.ignore.keys", true),
            Some("k"),
        ),
    ] {
        let producer = informed(config.batch_size(1000));
        let value = "x".repeat(100);
        let placed = place(&producer, (0..2000).map(|_| record(&value).key(key)));
        let mut runs = placed.chunk_by(|a, b| a == b);
        runs.next_back();
        assert!(runs.all(|run| run.len() >= 9));
        assert_eq!(placed.into_iter().collect::<BTreeSet<_>>().len(), 4);
    }
}

#[test]
fn without_a_sticky_linger_a_few_keyless_records_reach_every_partition() {
    let rig = Rig::new(1, 4);
    let producer = informed(rig.config().with("sticky.partitioning.linger.ms", 0));
    let placed = place(&producer, (0..200).map(|_| record("x")));
    assert_eq!(placed.into_iter().collect::<BTreeSet<_>>().len(), 4);
}

#[test]
fn keyless_records_favour_the_shorter_queue() {
    let rig = Rig::new(2, 2);
    let producer = informed(rig.config().batch_size(1).unbatched());
    write(&producer, 0, "first");
    let slow = rig
        .proxy
        .add(Rule::on(Api::Produce, Fault::HoldRequest).broker(1));
    send_each(&producer, 0, &numbered(20, 1));
    slow.wait_for_fired(1);
    write(&producer, 1, "by now the queue is known");
    // A group is placed in one go, so every choice sees the same queues.
    let group = producer
        .try_send_all((0..600).map(|_| record("x")))
        .unwrap();
    slow.release();
    let to_slow = wait(group)
        .unwrap()
        .iter()
        .filter(|written| written.partition() == 0)
        .count();
    assert!(to_slow < 225, "{to_slow} of 600");
}

#[test]
fn round_robin_takes_turns_for_keyless_records_or_for_all() {
    let rig = Rig::new(1, 3);
    for (name, key) in [
        ("murmur2_round_robin", None),
        ("round_robin", None),
        ("round_robin", Some("k")),
    ] {
        let producer = start(rig.config().with("partitioner.class", name));
        for _ in 0..2 {
            assert_eq!(
                place(&producer, (0..6).map(|_| record("").key(key))),
                [0, 1, 2, 0, 1, 2],
                "{name}"
            );
        }
    }
}

#[test]
fn an_own_partitioner_decides_unless_the_record_does_and_fails_only_that_record() {
    let rig = Rig::new(1, 3);
    let own = |record: &Placement<'_>| -> Result<Option<i32>, BoxError> {
        match record.value().unwrap() {
            b"last" => Ok(Some(record.partition_count() - 1)),
            b"range" => Ok(Some(3)),
            b"error" => Err("no rule".into()),
            b"panic" => panic!("no rule"),
            _ => Ok(None),
        }
    };
    let producer = start(rig.config().partitioner(own));
    let held = rig.always(Api::Metadata, Fault::HoldReply);
    let bad = [
        ("range", "has 3 partitions"),
        ("error", "no rule"),
        ("panic", "no rule"),
    ];
    let parked = bad.map(|(value, _)| producer.try_send(record(value)).unwrap());
    let neighbour = producer.try_send(record("last")).unwrap();
    held.release();
    assert_eq!(wait(neighbour).unwrap().partition(), 2);
    for (parked, (value, words)) in parked.into_iter().zip(bad) {
        let back = take_back(
            wait(parked).unwrap_err(),
            ErrorKind::Partitioner,
            Outcome::NotWritten,
            words,
        );
        assert_eq!(back.value_bytes(), Some(value.as_bytes()));
        check(
            producer.try_send(back).unwrap_err(),
            ErrorKind::Partitioner,
            Outcome::NotWritten,
            words,
        );
    }
    let records = [
        record("last"),
        record("panic").partition(1),
        record("built in").key("abc"),
    ];
    assert_eq!(place(&producer, records), [2, 1, 479_470_107 % 3]);
}
