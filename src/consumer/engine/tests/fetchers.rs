use std::collections::BTreeMap;

use super::*;
use crate::ConnectCause;

/// A batch of one record, which makes an answer large.
fn large(offset: i64) -> Vec<u8> {
    encode(header(offset, offset), [offset], &[7; 512 << 10])
}

/// Four partitions, and the two fetches that follow a large answer.
fn loaded() -> (Sim, Asked<FetchRequest>, Asked<FetchRequest>) {
    let mut sim = Sim::assigned(config().partition_eof(true), 4, Offset::At(0));
    sim.serve::<FetchRequest>(fetched([data(0, &[large(0)])]));
    // The second connection is still opening.
    sim.serve::<FetchRequest>(fetched([data(0, &[large(1)])]));
    assert_eq!(sim.poll().unwrap(), [0, 1]);
    // The one that has waited longest goes first.
    let (second, first) = (sim.expect(), sim.expect());
    (sim, first, second)
}

#[test]
fn a_loaded_broker_gets_a_second_fetch_for_half_its_partitions_until_it_is_quiet() {
    let (mut sim, first, second) = loaded();
    assert_ne!(first.link, second.link);
    let mut forgotten = first.request.forgotten_topics_data[0].partitions.clone();
    forgotten.sort();
    assert_eq!(forgotten, [1, 3]);
    assert_eq!(named(&second.request), [(1, 0), (3, 0)]);

    sim.answer(first, fetched([]));
    let merged = sim.expect::<FetchRequest>();
    assert_eq!(named(&merged.request), [(1, 0), (3, 0)]);
    // Both have asked for partition 1.
    sim.answer(second, fetched([data(1, &[batch(0, 1)])]));
    sim.answer(merged, fetched([data(1, &[batch(0, 2)])]));
    assert_eq!(sim.poll().unwrap(), [0, 1]);
    assert_eq!(named(&sim.expect::<FetchRequest>().request), [(1, 2)]);
    assert!(sim.within::<FetchRequest>(Duration::from_secs(5)).is_none());
}

#[test]
fn one_connection_serves_all_partitions_while_the_broker_refuses_a_second() {
    let (mut sim, first, second) = loaded();
    sim.refusal = Some(ConnectCause::Reset);
    sim.hang_up(second);
    sim.wait(Duration::from_secs(2));
    sim.answer(first, fetched([data(0, &[large(2)])]));
    let mut asked = named(&sim.expect::<FetchRequest>().request);
    asked.sort();
    assert_eq!(asked, [(0, 3), (1, 0), (3, 0)]);
    assert_eq!(sim.poll().unwrap(), [2]);
}

#[test]
fn closing_ends_both_sessions() {
    let (mut sim, _first, second) = loaded();
    sim.answer(second, fetched([]).with_session_id(6));
    assert_eq!(closed_sessions(sim), [5, 6]);
}

fn closed_sessions(mut sim: Sim) -> Vec<i32> {
    let _closed = sim.consumer.close(Duration::from_secs(10));
    let requests = std::iter::from_fn(|| sim.within::<FetchRequest>(Duration::ZERO));
    let last = requests.filter(|asked| asked.request.session_epoch == -1);
    last.map(|asked| asked.request.session_id).collect()
}

#[test]
fn records_come_once_and_in_order_however_two_fetches_cross() {
    const PARTITIONS: usize = 5;
    let mut crossings = 0;
    for seed in 0..10 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut sim = Sim::assigned(config(), PARTITIONS as i32, Offset::At(0));
        let (mut sessions, mut waiting) = (BTreeMap::new(), Vec::new());
        let mut next = [0; PARTITIONS];
        for round in 0..100 {
            sim.wait(Duration::from_millis(200));
            waiting.extend(std::iter::from_fn(|| sim.take::<FetchRequest>()));
            if waiting.is_empty() {
                waiting.push(sim.expect());
            }
            crossings += waiting.len() - 1;
            let asked = waiting.swap_remove(rng.usize(..waiting.len()));
            let session: &mut BTreeMap<_, _> = sessions.entry(asked.link).or_default();
            session.retain(|number, _| {
                let mut forgotten = asked.request.forgotten_topics_data.iter();
                asked.request.session_epoch > 0
                    && !forgotten.any(|topic| topic.partitions.contains(number))
            });
            session.extend(named(&asked.request));
            let some = rng.usize(..PARTITIONS);
            match rng.u8(..20) {
                0 => sim.hang_up(asked),
                1 => {
                    next[some] /= 2;
                    let offset = Offset::At(next[some]);
                    sim.consumer.seek(&partition(some as i32), offset).unwrap();
                    waiting.push(asked);
                }
                _ => {
                    let parts = session.iter().map(|(&number, &at)| match rng.u8(..8) {
                        0 => data(number, &[large(at)]),
                        more => data(number, &[batch(at, at + i64::from(more))]),
                    });
                    sim.answer(asked, fetched(parts));
                }
            }
            for record in &sim.consumer.poll_blocking(Duration::ZERO).unwrap() {
                let next = &mut next[record.partition() as usize];
                assert_eq!(record.offset(), *next, "seed {seed}, round {round}");
                *next += 1;
            }
        }
        assert!(next.iter().all(|next| *next > 0), "{next:?}");
    }
    assert!(crossings > 100, "{crossings}");
}

#[test]
fn a_second_connection_that_is_turned_away_is_no_error_and_rests() {
    let mut sim = Sim::assigned(config(), 4, Offset::At(0));
    let first = sim.expect::<FetchRequest>();
    sim.refusal = Some(ConnectCause::Protocol);
    sim.answer(first, fetched([data(0, &[large(0)])]));
    for offset in 1..20 {
        sim.wait(Duration::from_secs(1));
        assert_eq!(sim.poll().unwrap(), [offset - 1]);
        sim.serve::<FetchRequest>(fetched([data(0, &[large(offset)])]));
    }
    assert!(sim.consumer.health().is_ok());
    let failures = sim.consumer.stats().cluster.connection_failures;
    assert_eq!(failures.values().sum::<u64>(), 1);

    sim.refusal = None;
    sim.wait(Duration::from_secs(15));
    for offset in 20..22 {
        sim.serve::<FetchRequest>(fetched([data(0, &[large(offset)])]));
    }
    let both = [(); 2].map(|()| sim.expect::<FetchRequest>().link);
    assert_ne!(both[0], both[1]);
}

#[test]
fn a_broker_that_throttles_keeps_all_partitions_in_one_session() {
    let (mut sim, first, second) = loaded();
    sim.answer(second, fetched([]).with_throttle_time_ms(100));
    sim.answer(first, fetched([]).with_throttle_time_ms(100));
    for offset in 2..6 {
        let request = sim.serve::<FetchRequest>(fetched([data(0, &[large(offset)])]));
        assert_eq!(request.forgotten_topics_data, []);
        assert_eq!(sim.poll().unwrap(), [offset]);
    }
}

#[test]
fn an_overtaken_or_throttled_answer_says_nothing_of_the_end() {
    let ending = |end| fetched([data(1, &[batch(0, 1)]).with_high_watermark(end)]);
    let throttled = FetchResponse::default().with_throttle_time_ms(100);
    for is_throttled in [false, true] {
        let (mut sim, first, mut second) = loaded();
        if is_throttled {
            sim.answer(second, ending(3));
            second = sim.expect();
            assert_eq!(sim.poll().unwrap(), [0, 1]);
            sim.consumer.seek(&partition(1), Offset::At(5)).unwrap();
            sim.answer(second, fetched([]));
            sim.serve::<FetchRequest>(throttled.clone().with_session_id(5));
        } else {
            sim.answer(first, fetched([]));
            sim.serve::<FetchRequest>(ending(1000));
            sim.answer(second, ending(2));
            assert_eq!(sim.consumer.stats().partitions[1].end, Some(1000));
        }
        for _ in 0..2 {
            let records = sim.consumer.poll_blocking(Duration::ZERO).unwrap();
            assert!(records.ends().is_empty(), "{is_throttled}");
        }
    }
}

#[test]
fn closing_ends_the_session_of_a_second_connection_that_was_lost() {
    let (mut sim, _first, second) = loaded();
    sim.answer(second, fetched([]).with_session_id(6));
    let second = sim.expect::<FetchRequest>();
    sim.hang_up(second);
    assert_eq!(closed_sessions(sim), [5, 6]);
}
