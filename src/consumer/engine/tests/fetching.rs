use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Wake};

use kafka_protocol::messages::fetch_response::AbortedTransaction;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};

use super::*;
use crate::ErrorKind;
use crate::consumer::OffsetReset;

#[test]
fn a_fetch_may_start_inside_a_batch_hold_an_emptied_one_and_end_in_a_cut_one() {
    let mut sim = Sim::assigned(config(), 1, Offset::At(3));
    let (gaps, emptied) = (
        encode(header(5, 9), [6, 8], b""),
        encode(header(10, 19), [], b""),
    );
    sim.serve::<FetchRequest>(fetched([data(
        0,
        &[batch(0, 4), gaps, emptied, batch(20, 29)[..70].to_vec()],
    )]));
    // The next fetch is out before anyone has read.
    assert_eq!(named(&sim.expect::<FetchRequest>().request), [(0, 20)]);
    assert_eq!(sim.poll().unwrap(), [3, 4, 6, 8]);
    sim.poll().unwrap();
    assert_eq!(sim.consumer.finished_offsets()[0].offset, 20);
}

#[test]
fn aborted_transactions_are_hidden_in_whatever_order_they_are_listed() {
    let within = |id, first, last| BatchHeader {
        transactional: true,
        producer: Identity { id, epoch: 0 },
        ..header(first, last)
    };
    let records = |id, first| encode(within(id, first, first + 1), [first, first + 1], b"key");
    let marker = |id, at, kind| {
        encode(
            BatchHeader {
                control: true,
                ..within(id, at, at)
            },
            [at],
            &[0, 0, 0, kind],
        )
    };
    let batches = [
        records(1, 0),
        records(2, 2),
        marker(1, 4, 0),
        records(1, 5),
        marker(2, 7, 0),
        marker(1, 8, 1),
        records(1, 9),
        marker(1, 11, 0),
    ];
    let aborted = [(1, 9), (2, 2), (1, 0)].map(|(id, first)| {
        AbortedTransaction::default()
            .with_producer_id(id.into())
            .with_first_offset(first)
    });
    let mut sim = Sim::assigned(config(), 1, Offset::At(0));
    sim.serve::<FetchRequest>(fetched([
        data(0, &batches).with_aborted_transactions(Some(aborted.into()))
    ]));
    assert_eq!(sim.poll().unwrap(), [5, 6]);
    sim.poll().unwrap();
    assert_eq!(sim.consumer.finished_offsets()[0].offset, 12);
}

#[test]
fn a_bad_batch_stops_only_its_partition_and_only_a_skip_passes_it() {
    let altered = |at: usize, byte: u8| {
        let mut bad = batch(2, 4);
        bad[at] = byte;
        bad
    };
    let miscounted = encode(
        BatchHeader {
            count: 1,
            ..header(2, 4)
        },
        2..=4,
        b"key",
    );
    for (bad, kind, resume_at) in [
        (altered(70, 0xee), ErrorKind::Corrupt, 5),
        // The flag of a control batch, and the last offset.
        (altered(22, 0x20), ErrorKind::Corrupt, 5),
        (altered(25, 0x40), ErrorKind::Corrupt, 5),
        (miscounted, ErrorKind::Corrupt, 5),
        (altered(16, 1), ErrorKind::Unsupported, 3),
    ] {
        let mut sim = Sim::assigned(config(), 2, Offset::At(0));
        sim.serve::<FetchRequest>(fetched([
            data(0, &[batch(0, 1), bad, batch(5, 6)]),
            data(1, &[batch(0, 0)]),
        ]));
        assert_eq!(sim.poll().unwrap(), [0, 1]);
        let error = sim.poll().unwrap_err();
        let place = error.place().unwrap();
        assert_eq!(
            (error.kind(), &place.source, place.offset, place.resume_at),
            (kind, &partition(0), 2, Some(resume_at))
        );
        assert_eq!(
            (sim.poll().unwrap(), sim.poll().unwrap()),
            (vec![0], vec![])
        );
        assert_eq!(sim.consumer.finished_offsets()[0].offset, 2);
        sim.consumer.skip(&error).unwrap();
        sim.serve::<FetchRequest>(fetched([]));
        assert_eq!(
            named(&sim.expect::<FetchRequest>().request),
            [(0, resume_at)]
        );
    }
}

#[test]
fn no_change_to_a_response_panics_or_hands_out_a_record_twice() {
    let mut rng = fastrand::Rng::with_seed(1);
    let codecs = Compression::ALL
        .into_iter()
        .filter(|codec| codec.codec(None).is_ok());
    let batches = (0..).zip(codecs).map(|(at, compression)| {
        encode(
            BatchHeader {
                compression,
                ..header(3 * at, 3 * at + 2)
            },
            3 * at..3 * at + 3,
            b"key key key",
        )
    });
    let sound = batches.collect::<Vec<_>>().concat();
    for _ in 0..500 {
        let mut bytes = sound.clone();
        (0..rng.u8(1..4)).for_each(|_| bytes[rng.usize(..sound.len())] = rng.u8(..));
        let mut sim = Sim::assigned(config().check_crcs(false), 1, Offset::At(0));
        sim.serve::<FetchRequest>(fetched([data(0, &[bytes])]));
        let offsets: Vec<_> = (0..3)
            .flat_map(|_| sim.poll().unwrap_or_default())
            .collect();
        assert!(offsets.is_sorted_by(|a, b| a < b), "{offsets:?}");
    }
}

#[test]
fn a_session_names_only_changes_and_starts_over_when_in_doubt() {
    let mut sim = Sim::assigned(config(), 3, Offset::At(0));
    let summary =
        |request: FetchRequest| (request.session_id, request.session_epoch, named(&request));
    assert_eq!(
        summary(sim.serve::<FetchRequest>(fetched([data(0, &[batch(0, 4)])]))),
        (0, 0, vec![(0, 0), (1, 0), (2, 0)])
    );
    sim.consumer.pause(&partition(2)).unwrap();
    assert_eq!(
        summary(sim.serve::<FetchRequest>(fetched([]))),
        (5, 1, vec![(0, 5)])
    );
    let evicted =
        FetchResponse::default().with_error_code(ResponseError::FetchSessionIdNotFound.code());
    assert_eq!(
        sim.serve::<FetchRequest>(evicted).forgotten_topics_data[0].partitions,
        [2]
    );
    // The partition that was served goes last.
    assert_eq!(
        summary(sim.expect::<FetchRequest>().request),
        (5, 0, vec![(1, 0), (0, 5)])
    );
}

#[test]
fn an_answer_from_before_a_seek_is_dropped() {
    let mut sim = Sim::assigned(config(), 1, Offset::At(0));
    let stale = sim.expect::<FetchRequest>();
    sim.consumer.seek(&partition(0), Offset::At(50)).unwrap();
    sim.answer(stale, fetched([data(0, &[batch(0, 4)])]));
    assert!(sim.poll().unwrap().is_empty());
    assert_eq!(named(&sim.expect::<FetchRequest>().request), [(0, 50)]);
}

#[test]
#[cfg(feature = "lz4")]
fn prefetch_and_decompression_stay_within_the_bound_and_every_partition_has_its_turn() {
    const MEMORY: usize = 1 << 20;
    let mut sim = Sim::assigned(
        config().buffer_memory(MEMORY).max_poll_records(2),
        500,
        Offset::At(0),
    );
    let dense = encode(
        BatchHeader {
            compression: Compression::Lz4,
            ..header(0, 1)
        },
        0..2,
        &[7; 25_000],
    );
    let plain = encode(header(0, 1), 0..2, &[7; 5000]);
    let (mut unserved, mut read) = (0..500, 0);
    while read < 1000 {
        while let Some(asked) = sim
            .within::<FetchRequest>(Duration::ZERO)
            .filter(|_| !unserved.is_empty())
        {
            let served = unserved
                .by_ref()
                .take(asked.request.max_bytes as usize / plain.len());
            let response = fetched(
                served.map(|number| data(number, &[[&dense, &plain][number as usize % 2].clone()])),
            );
            sim.answer(asked, response);
        }
        assert!(read > 0 || !unserved.is_empty(), "all was fetched ahead");
        let stock = sim.consumer.shared.lock();
        assert!(stock.fetched.used() + stock.decoded.used() <= MEMORY * 3 / 4);
        drop(stock);
        assert_eq!(sim.poll().unwrap(), [0, 1]);
        read += 2;
    }
}

#[test]
fn partitions_that_are_read_out_or_paused_midway_keep_no_response_beyond_the_bound() {
    const MEMORY: usize = 1 << 20;
    const VALUE_LEN: usize = 50_000;
    let config = config().buffer_memory(MEMORY).max_poll_records(1);
    let mut sim = Sim::assigned(config, 100, Offset::At(0));
    let mut blocks = Vec::new();
    for number in 0..100 {
        let records = encode(header(0, 1), 0..2, &[7; VALUE_LEN]);
        sim.serve::<FetchRequest>(fetched([data(number, &[records])]));
        let polled = sim.consumer.poll_blocking(Duration::ZERO).unwrap();
        blocks.push(Arc::downgrade(&polled.batches[0].block));
        if number % 2 == 0 {
            sim.consumer.pause(polled.batches[0].source()).unwrap();
        } else {
            assert_eq!(sim.poll().unwrap(), [1]);
        }
    }
    let kept = blocks.iter().filter(|block| block.strong_count() > 0);
    assert!(kept.count() * 2 * VALUE_LEN <= MEMORY);
    sim.consumer.resume(&partition(0)).unwrap();
    sim.serve::<FetchRequest>(fetched([]));
    let request = sim.serve::<FetchRequest>(fetched([data(0, &[batch(0, 1)])]));
    assert!(named(&request).contains(&(0, 1)));
    assert_eq!(sim.poll().unwrap(), [1]);
}

/// Hands out offsets 0 to 4 of ten that are fetched, and then meets a leader whose log ends at `end`.
fn truncate(config: ConsumerConfig, end: i64, checks: usize) -> Sim {
    let mut sim = Sim::assigned(config.max_poll_records(5), 1, Offset::At(0));
    sim.serve::<FetchRequest>(fetched([data(0, &[batch(0, 9)])]));
    assert_eq!(sim.poll().unwrap(), [0, 1, 2, 3, 4]);
    (sim.leader, sim.now) = ((2, 1), sim.now + Duration::from_secs(1));
    sim.serve::<FetchRequest>(refusal(ResponseError::FencedLeaderEpoch));
    for _ in 0..checks {
        let answer = EpochEndOffset::default()
            .with_leader_epoch(0)
            .with_end_offset(end);
        let topic = OffsetForLeaderTopicResult::default()
            .with_topic(topic_name("t"))
            .with_partitions(vec![answer]);
        let request = sim.serve::<OffsetForLeaderEpochRequest>(
            OffsetForLeaderEpochResponse::default().with_topics(vec![topic]),
        );
        let asked = &request.topics[0].partitions[0];
        assert_eq!((asked.leader_epoch, asked.current_leader_epoch), (0, 1));
    }
    sim
}

#[test]
fn truncation_drops_prefetch_and_is_reported_once_it_reaches_what_was_read() {
    let next = |sim: &mut Sim| {
        let asked = sim.expect::<FetchRequest>();
        (asked.broker, named(&asked.request))
    };
    assert_eq!(next(&mut truncate(config(), 10, 1)), (2, vec![(0, 10)]));

    let mut sim = truncate(config(), 7, 2);
    assert!(sim.poll().unwrap().is_empty());
    assert_eq!(next(&mut sim), (2, vec![(0, 5)]));

    let mut sim = truncate(config(), 3, 2);
    let error = sim.poll().unwrap_err();
    assert_eq!(
        (error.kind(), error.place().unwrap().offset),
        (ErrorKind::Truncated, 5)
    );
    sim.consumer.skip(&error).unwrap();
    assert_eq!(next(&mut sim), (2, vec![(0, 3)]));

    assert_eq!(
        next(&mut truncate(
            config().offset_reset(OffsetReset::Latest),
            3,
            2
        )),
        (2, vec![(0, 3)])
    );
}

#[test]
fn a_nearer_replica_is_used_and_its_lag_resets_nothing() {
    let mut sim = Sim::assigned(
        config().rack("east").offset_reset(OffsetReset::Latest),
        1,
        Offset::At(4),
    );
    let request =
        sim.serve::<FetchRequest>(fetched(
            [data(0, &[]).with_preferred_read_replica(2.into())],
        ));
    assert_eq!(request.rack_id.as_str(), "east");
    let asked = sim.expect::<FetchRequest>();
    assert_eq!(asked.broker, 2);
    sim.answer(asked, refusal(ResponseError::OffsetOutOfRange));
    let asked = sim.expect::<FetchRequest>();
    assert_eq!(asked.broker, 1);
    sim.answer(asked, fetched([data(0, &[batch(4, 4)])]));
    assert_eq!(sim.poll().unwrap(), [4]);
}

#[test]
fn a_waiting_reader_is_woken_by_records_and_by_a_dying_engine() {
    struct Flag(AtomicBool);
    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }
    let mut sim = Sim::assigned(config(), 1, Offset::At(0));
    let (flag, mut stream) = (
        Arc::new(Flag(AtomicBool::new(false))),
        sim.consumer.stream(),
    );
    let waker = Waker::from(flag.clone());
    let mut next = || {
        std::pin::pin!(stream.next())
            .poll(&mut Context::from_waker(&waker))
            .map(|item| {
                item.map(|record| {
                    record
                        .map(|record| record.offset())
                        .map_err(|error| error.kind())
                })
            })
    };
    assert!(next().is_pending());
    sim.serve::<FetchRequest>(fetched([data(0, &[batch(0, 0)])]));
    assert!(flag.0.swap(false, SeqCst));
    assert_eq!(next(), Some(Ok(0)).into());
    assert!(next().is_pending());
    // While a fetch is out, an idle consumer needs no step before that times out.
    assert!(sim.next_deadline().unwrap() >= sim.now + Duration::from_secs(30));

    let pending = sim.consumer.partitions_for("t");
    drop(sim);
    assert!(flag.0.load(SeqCst));
    assert_eq!(
        (next(), next()),
        (Some(Err(ErrorKind::Internal)).into(), None.into())
    );
    assert_eq!(pending.wait().unwrap_err().kind(), ErrorKind::Internal);
}

#[test]
fn long_records_are_decoded_before_a_reader_comes_and_short_ones_are_not() {
    for (key, is_decoded) in [(&[0; 100][..], false), (&[0; 1000], true)] {
        let mut sim = Sim::assigned(config(), 1, Offset::At(0));
        sim.serve::<FetchRequest>(fetched([data(0, &[encode(header(0, 2), 0..3, key)])]));
        assert_eq!(sim.consumer.shared.lock().decoded.used() > 0, is_decoded);
        assert_eq!(sim.poll().unwrap(), [0, 1, 2]);
    }
}

#[test]
fn a_fetch_after_a_cut_batch_asks_for_whole_ones_of_its_length() {
    let sized = |at, len| encode(header(at, at), [at], &vec![0; len]);
    let portion = |sim: &mut Sim| {
        let request = sim.expect::<FetchRequest>().request;
        request.topics[0].partitions[0].partition_max_bytes as usize
    };
    let after = |config: ConsumerConfig, first: Vec<u8>, cut: &[u8]| {
        let config = config.set("max.partition.fetch.bytes", "10000").unwrap();
        let mut sim = Sim::assigned(config, 1, Offset::At(0));
        sim.serve::<FetchRequest>(fetched([data(0, &[first, cut.to_vec()])]));
        portion(&mut sim)
    };
    for (len, count) in [(6000, 1), (3000, 3)] {
        let next = sized(1, len);
        assert_eq!(
            after(config(), batch(0, 0), &next[..12]),
            count * next.len() + 12
        );
    }

    let (cut, too_long) = (&sized(1, 6000)[..100], &sized(1, 10_000)[..100]);
    let patient = config().set("fetch.min.bytes", "8000").unwrap();
    let transactional = BatchHeader {
        transactional: true,
        ..header(0, 0)
    };
    for unfitted in [
        after(config(), batch(0, 0), &cut[..11]),
        after(config(), batch(0, 0), too_long),
        after(patient, batch(0, 0), cut),
        after(config(), encode(transactional, [0], b""), cut),
    ] {
        assert_eq!(unfitted, 10_000);
    }

    let mut sim = Sim::assigned(config(), 1, Offset::At(0));
    sim.serve::<FetchRequest>(fetched([data(0, &[batch(0, 0), cut.to_vec()])]));
    sim.consumer.seek(&partition(0), Offset::At(7)).unwrap();
    sim.serve::<FetchRequest>(fetched([]));
    assert_eq!(portion(&mut sim), 1 << 20);
}

#[test]
fn a_consumer_that_has_caught_up_keeps_few_spare_buffers() {
    let config = config().set("buffer.memory", "10485760").unwrap();
    let mut sim = Sim::assigned(config, 1, Offset::At(0));
    let pool = sim.pool();
    drop([(); 5].map(|()| pool.lend(Vec::with_capacity(1 << 20))));
    let long = encode(header(0, 0), [0], &vec![0; 100_000]);
    sim.serve::<FetchRequest>(fetched([data(0, &[long])]));
    assert_eq!(pool.spare(), 5 << 20);
    sim.serve::<FetchRequest>(fetched([]));
    assert_eq!(pool.spare(), 2 << 20);
}
