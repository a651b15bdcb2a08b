//! Every way of reading, and of choosing where to read.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::Duration;

use kafjet::consumer::{Incoming, Interceptor, Offset, OffsetReset, deserializer};
use kafjet::{
    BoxError, Compression, Consumer, ErrorKind, Producer, ProducerConfig, Record, TopicPartition,
};
use tokio::io::AsyncReadExt;

use crate::kafka::{Message, unique_name};
use crate::support::*;

#[track_caller]
fn assert_complete(mut read: Vec<(i32, i64)>, partitions: i32, each: i64) {
    // A stable sort keeps each partition's order.
    read.sort_by_key(|(partition, _)| *partition);
    assert!(read == all_places(partitions, each));
}

#[tokio::test]
async fn every_way_of_reading_gives_each_partition_in_order() {
    let topic = filled_topic(6, 5000);
    let mut consumer = assigned(config().max_poll_records(77), &topic, 6);
    let mut polled = Vec::new();
    while polled.len() < 30_000 {
        // Most of these polls are cancelled.
        if let Ok(records) = tokio::time::timeout(Duration::ZERO, consumer.poll()).await {
            let records = records.unwrap();
            assert!((1..=77).contains(&records.len()));
            for record in &records {
                assert_eq!(
                    record.value().unwrap(),
                    record.offset().to_string().as_bytes()
                );
                polled.push((record.partition(), record.offset()));
            }
        }
    }
    assert_complete(polled, 6, 5000);

    let consumer = assigned(config(), &topic, 6);
    let mut streamed = Vec::new();
    while streamed.len() < 30_000 {
        // A stream that is dropped takes no record with it.
        let mut stream = consumer.stream();
        for _ in 0..100 {
            streamed.push(stream.next().await.unwrap().unwrap());
        }
    }
    assert_complete(places(&streamed), 6, 5000);

    let mut streams = assigned(config(), &topic, 6).partition_streams();
    let readers: Vec<_> = (0..6)
        .map(|_| {
            let mut stream = streams.next_blocking().unwrap().unwrap();
            std::thread::spawn(move || {
                let mut records = Vec::new();
                while records.len() < 5000 {
                    match stream.source().partition % 2 {
                        0 => records.push(stream.next_blocking().unwrap().unwrap()),
                        _ => records.extend(stream.next_records_blocking().unwrap().unwrap()),
                    }
                }
                places(&records)
            })
        })
        .collect();
    assert_complete(
        readers
            .into_iter()
            .flat_map(|reader| reader.join().unwrap())
            .collect(),
        6,
        5000,
    );
}

#[test]
fn a_seek_leads_to_every_kind_of_offset() {
    let topic = kafka().new_topic("seek", 1);
    let partition = TopicPartition::new(&*topic, 0);
    let start = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let messages: Vec<_> = (0..100)
        .map(|number| Message {
            timestamp: Some(start + 10 * number),
            ..Message::value("v")
        })
        .collect();
    kafka().write(&topic, &messages, &[("compression.type", "lz4")]);
    kafka().delete_records(&topic, 0, 10);
    let mut consumer = assigned(config().max_poll_records(3), &topic, 1);
    for (target, expected) in [
        (Offset::At(57), 57),
        (Offset::Beginning, 10),
        (Offset::End, 100),
        (Offset::BeforeEnd(5), 95),
        (Offset::BeforeEnd(u64::MAX), 10),
        (Offset::Time(start + 415), 42),
        (Offset::Time(start + 5000), 100),
    ] {
        consumer.seek(&partition, target).unwrap();
        assert_eq!(
            consumer.position(&partition).wait().unwrap(),
            expected,
            "{target:?}"
        );
        assert_eq!(
            consumer
                .find_offsets([(partition.clone(), target)])
                .wait()
                .unwrap()[0]
                .offset,
            expected
        );
        if expected < 100 {
            assert_eq!(
                offsets(&read(&mut consumer, 3)),
                [expected, expected + 1, expected + 2]
            );
            assert_eq!(consumer.lag(&partition), Some(97 - expected as u64));
        }
    }
    assert_eq!(consumer.partitions_for(&topic).wait().unwrap().len(), 1);
    let absent = TopicPartition::new(&*topic, 1);
    assert_eq!(
        consumer.seek(&absent, Offset::End).unwrap_err().kind(),
        ErrorKind::NotAssigned
    );
    assert_eq!(
        consumer
            .find_offsets([(absent, Offset::End)])
            .wait()
            .unwrap_err()
            .kind(),
        ErrorKind::UnknownPartition
    );
}

#[test]
fn a_paused_partition_stops_at_once_and_goes_on_where_it_was() {
    let consumer = assigned(config(), &filled_topic(2, 100), 2);
    let mut stream = consumer.stream();
    let mut next = || stream.next_blocking().unwrap().unwrap();
    let first = next();
    consumer.pause(first.source()).unwrap();
    assert_eq!(consumer.paused(), [first.source().clone()]);
    assert!((0..100).all(|_| next().partition() != first.partition()));
    consumer.resume(first.source()).unwrap();
    assert!((1..100).all(|offset| next().offset() == offset));
}

#[test]
fn an_offset_out_of_range_is_an_error_unless_a_reset_is_set() {
    let topic = filled_topic(2, 20);
    kafka().delete_records(&topic, 0, 15);
    let start = |config| {
        let consumer = Consumer::new(config).unwrap();
        consumer
            .assign([0, 1].map(|number| (TopicPartition::new(&*topic, number), Offset::At(3))))
            .unwrap();
        consumer
    };
    let mut consumer = start(config());
    let (mut records, mut errors) = (Vec::new(), Vec::new());
    until(|| {
        errors.extend(
            consumer
                .poll_blocking(MOMENT)
                .map(|polled| records.extend(polled))
                .err(),
        );
        errors.len() >= 2 && records.len() >= 17
    });
    assert!(records.iter().all(|record| record.partition() == 1));
    let place = errors[1].place().unwrap();
    assert_eq!(
        (errors[1].kind(), place.source.partition, place.offset),
        (ErrorKind::OutOfRange, 0, 3)
    );

    let records = read(&mut start(config().offset_reset(OffsetReset::Earliest)), 22);
    assert_eq!(places(&records).into_iter().min(), Some((0, 15)));
}

/// Batches of about 400 KB that compress to almost nothing, or not at all.
fn write_large(topic: &str, partitions: i32, each: i64, compression: Compression) {
    let producer =
        Producer::new(ProducerConfig::new(kafka().bootstrap()).compression(compression)).unwrap();
    let value = bytes::Bytes::from(vec![7; 400_000]);
    for _ in 0..each {
        for partition in 0..partitions {
            drop(
                producer
                    .send_blocking(Record::to(topic).partition(partition).value(value.clone()))
                    .unwrap(),
            );
        }
        pollster::block_on(producer.flush()).unwrap();
    }
}

#[test]
fn batches_above_every_limit_get_through_and_unread_streams_starve_nobody() {
    let topic = unique_name("large");
    kafka().create_topic(&topic, 4, Some(1), &[]);
    write_large(&topic, 4, 2, Compression::None);
    write_large(&topic, 4, 2, Compression::Zstd);
    let small = || {
        config()
            .buffer_memory(100_000)
            .fetch_max_bytes(1000)
            .max_partition_fetch_bytes(1000)
    };
    assert_complete(places(&read(&mut assigned(small(), &topic, 4), 16)), 4, 4);

    let mut streams = assigned(small(), &topic, 4).partition_streams();
    let mut streams: Vec<_> = (0..4)
        .map(|_| streams.next_blocking().unwrap().unwrap())
        .collect();
    for stream in streams.iter_mut().rev() {
        assert!((0..4).all(|offset| stream.next_blocking().unwrap().unwrap().offset() == offset));
    }
}

#[test]
fn a_backlog_comes_in_order_over_two_connections_to_one_broker() {
    let topic = unique_name("backlog");
    kafka().create_topic(&topic, 6, Some(1), &[]);
    write_large(&topic, 6, 10, Compression::None);
    // Counts the connections that have brought more than a record, which only a fetch does.
    let loaded = Arc::new(AtomicUsize::new(0));
    let counter = loaded.clone();
    let config = config().dialer(move |host, port| {
        let loaded = counter.clone();
        async move {
            let (mut from, to) = tokio::net::TcpStream::connect((host, port))
                .await?
                .into_split();
            let (near, mut far) = tokio::io::duplex(1 << 20);
            tokio::spawn(async move {
                let len = tokio::io::copy(&mut (&mut from).take(400_000), &mut far).await?;
                loaded.fetch_add(usize::from(len == 400_000), Relaxed);
                tokio::io::copy(&mut from, &mut far).await
            });
            Ok(tokio::io::join(near, to))
        }
    });
    let mut consumer = assigned(config, &topic, 6);
    let partitions = consumer.partitions_for(&topic).wait().unwrap();
    let leaders: BTreeSet<_> = partitions.iter().map(|info| info.leader).collect();
    // On a busy machine, a pass may end before a second connection is open.
    until(|| {
        assert_complete(places(&read(&mut consumer, 60)), 6, 10);
        for partition in consumer.assignment() {
            consumer.seek(&partition, Offset::Beginning).unwrap();
        }
        loaded.load(Relaxed) > leaders.len()
    });
}

#[test]
fn a_batch_that_decompresses_past_the_limit_stops_its_partition_until_it_is_skipped() {
    let topic = filled_topic(1, 5);
    write_large(&topic, 1, 1, Compression::Gzip);
    write(&topic, [0], 2);
    let mut consumer = assigned(config().max_decompressed_bytes(100_000), &topic, 1);
    let (before, error) = read_to_error(&mut consumer);
    assert_eq!(
        (offsets(&before), error.kind()),
        (vec![0, 1, 2, 3, 4], ErrorKind::TooLarge)
    );
    assert!(
        error
            .to_string()
            .starts_with(&format!("{topic}-0 at offset 5:")),
        "{error}"
    );
    let (between, again) = read_to_error(&mut consumer);
    assert_eq!((between.len(), again.place()), (0, error.place()));
    consumer.skip(&error).unwrap();
    assert_eq!(offsets(&read(&mut consumer, 2)), [6, 7]);
}

#[test]
fn an_undecodable_record_keeps_its_place_and_its_bytes() {
    let topic = filled_topic(1, 3);
    let record = read(&mut assigned(config(), &topic, 1), 3).remove(2);
    assert_eq!(
        record.value_with::<&str>(&deserializer::Utf8).unwrap(),
        Some("2")
    );
    assert_eq!(
        record.key_with::<i64>(&deserializer::BigEndian).unwrap(),
        None
    );
    let error = record
        .value_with::<i64>(&deserializer::BigEndian)
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        format!("{topic}-0 at offset 2: the deserializer failed: an i64 has 8 bytes, not 1")
    );
    assert_eq!(record.value_bytes().unwrap(), "2");
}

#[test]
fn interceptors_change_and_filter_and_one_that_fails_is_skipped() {
    struct Edit;
    impl Interceptor for Edit {
        fn on_consume(&self, record: &mut Incoming<'_>) -> Result<(), BoxError> {
            match record.offset() {
                1 => {
                    record.set_key(Some(b"key".to_vec()));
                    record.add_header("seen", Some(b"yes"));
                }
                2 | 4 => record.discard(),
                _ => {}
            }
            Ok(())
        }
    }
    struct Broken;
    impl Interceptor for Broken {
        fn on_consume(&self, record: &mut Incoming<'_>) -> Result<(), BoxError> {
            record.set_value(None);
            assert!(record.offset() != 0, "a planned panic");
            Err("a planned error".into())
        }
    }
    let (topic, group) = (filled_topic(1, 5), new_group());
    let mut consumer = subscribed(
        member_config(&group).interceptor(Edit).interceptor(Broken),
        &topic,
    );
    let records = read(&mut consumer, 3);
    assert_eq!(offsets(&records), [0, 1, 3]);
    assert_eq!(records[0].value(), Some(&b"0"[..]));
    assert_eq!(
        (
            records[1].key(),
            records[1].value(),
            records[1].header("seen")
        ),
        (Some(&b"key"[..]), Some(&b"1"[..]), Some(&b"yes"[..]))
    );
    until(|| {
        consumer.poll_blocking(MOMENT).unwrap().is_empty()
            && consumer.lag(records[0].source()) == Some(0)
    });
    consumer.commit().wait().unwrap();
    assert_eq!(committed(&group), [5]);
}

#[test]
fn reading_follows_a_partition_to_its_new_leader() {
    let topic = filled_topic(1, 10);
    let mut consumer = assigned(config(), &topic, 1);
    let mut records = read(&mut consumer, 10);
    for _ in 0..2 {
        kafka().await_in_sync(&topic);
        kafka().move_leader(&topic, 0, kafka().leader(&topic, 0) % 3 + 1);
        write(&topic, [0], 10);
        records.extend(read(&mut consumer, 10));
    }
    assert_complete(places(&records), 1, 30);
    assert!(records[0].leader_epoch() < records[29].leader_epoch());
}

#[test]
fn a_thread_local_may_poll_as_its_thread_ends() {
    struct Drain(Consumer, mpsc::Sender<Vec<i64>>);

    impl Drop for Drain {
        fn drop(&mut self) {
            let partition = self.0.assignment().remove(0);
            self.0.seek(&partition, Offset::Beginning).unwrap();
            self.1.send(offsets(&read(&mut self.0, 3))).unwrap();
        }
    }

    thread_local!(static DRAIN: Cell<Option<Drain>> = const { Cell::new(None) });
    let mut consumer = assigned(config(), &filled_topic(1, 3), 1);
    let (drained, draining) = mpsc::channel();
    std::thread::spawn(move || {
        DRAIN.set(Some(Drain(consumer.clone(), drained)));
        read(&mut consumer, 3);
    });
    assert_eq!(draining.recv().unwrap(), [0, 1, 2]);
}
