//! `close`, and dropping the last handle.

use std::cell::Cell;
use std::time::Duration;

use kafjet::Outcome::{MaybeWritten, NotWritten};
use kafjet::testing::{Api, Fault};
use kafjet::{ErrorKind, Producer, Record};

use crate::support::*;

const SHORT: Duration = Duration::from_millis(50);

#[test]
fn close_flushes_and_then_every_clone_refuses() {
    let rig = Rig::new(1, 1);
    let producer = start(rig.config().lingering());
    let clone = producer.clone();
    send(&clone, 0, "pending");
    wait(producer.close(Duration::MAX)).unwrap();
    assert_eq!(rig.log(0), ["pending"]);

    for refused in [record("x"), Record::to("new").value("x")] {
        let back = take_back(
            clone.try_send(refused).unwrap_err(),
            ErrorKind::Closed,
            NotWritten,
            "closed",
        );
        assert_eq!(back.value_bytes(), Some(&b"x"[..]));
        assert_eq!(
            clone.try_send_all([back]).unwrap_err().kind(),
            ErrorKind::Closed
        );
    }
    assert_eq!(wait(clone.flush()).unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(
        wait(clone.partitions(TOPIC, NEVER)).unwrap_err().kind(),
        ErrorKind::Closed
    );
    wait(clone.close(NEVER)).unwrap();
    until(|| rig.proxy.traffic().open_connections() == 0);
}

#[test]
fn close_and_drop_meet_their_deadline_and_resolve_every_record() {
    for by_drop in [false, true] {
        let rig = Rig::new(1, 1);
        let producer = informed(rig.config().close_timeout(SHORT).request_timeout(NEVER));
        let (_held, mut deliveries) = rig.pipeline(&producer, &["in flight"]);
        deliveries.push(send(&producer, 0, "queued"));
        deliveries.push(
            producer
                .try_send(Record::to("new").value("parked"))
                .unwrap(),
        );
        if by_drop {
            drop(producer);
        } else {
            assert_eq!(
                wait(producer.close(SHORT)).unwrap_err().kind(),
                ErrorKind::Closed
            );
        }
        let expected = [
            ("in flight", MaybeWritten),
            ("queued", NotWritten),
            ("parked", NotWritten),
        ];
        for (mut delivery, (value, outcome)) in deliveries.into_iter().zip(expected) {
            let back = take_back(
                delivery.try_result().unwrap().unwrap_err(),
                ErrorKind::Closed,
                outcome,
                "ran out",
            );
            assert_eq!(back.value_bytes(), Some(value.as_bytes()));
        }
    }
}

#[test]
fn a_close_goes_on_when_its_future_is_dropped() {
    let rig = Rig::new(1, 1);
    let held = rig.once(Api::Produce, Fault::HoldRequest);
    let producer = start(rig.config().lingering());
    let delivery = send(&producer, 0, "x");
    drop(pending(producer.close(NEVER)));
    held.wait_for_fired(1);
    assert_eq!(
        producer.try_send(record("y")).unwrap_err().kind(),
        ErrorKind::Closed
    );
    held.release();
    assert_eq!(offsets(vec![delivery]), [0]);
}

#[test]
fn each_send_that_races_with_close_is_refused_or_written() {
    for round in 0..20 {
        let rig = Rig::new(1, 1);
        let producer = start(rig.direct().buffer_memory(20_000));
        let flood = || {
            std::iter::repeat_with(|| producer.send_blocking(record("x")))
                .take_while(Result::is_ok)
                .count()
        };
        let accepted = std::thread::scope(|scope| {
            let threads = [(); 3].map(|()| scope.spawn(flood));
            std::thread::sleep(Duration::from_micros(300 * round));
            wait(producer.close(PATIENCE)).unwrap();
            threads.map(|thread| thread.join().unwrap())
        });
        assert_eq!(
            rig.cluster.end_offset(TOPIC, 0),
            accepted.iter().sum::<usize>() as i64
        );
    }
}

#[test]
fn only_the_last_handle_flushes_when_it_is_dropped_with_or_without_a_runtime() {
    let rig = Rig::new(1, 1);
    let config = rig.config().lingering().close_timeout(PATIENCE);
    let producer = start(config.clone());
    send(&producer, 0, "a");
    drop(producer.clone());
    send(&producer, 0, "b");
    drop(producer);
    wait(async { drop(send(&start(config), 0, "c")) });
    assert_eq!(rig.log(0), ["a", "b", "c"]);
}

#[test]
fn a_drop_with_nothing_pending_waits_for_no_broker() {
    let rig = Rig::new(1, 1);
    rig.cluster.stall_broker(1);
    let producer = start(
        rig.config()
            .close_timeout(NEVER)
            .with("socket.connection.setup.timeout.ms", NEVER.as_millis()),
    );
    rig.proxy.traffic().wait_for_in_flight(1);
    let dropping = std::thread::spawn(|| drop(producer));
    until(|| dropping.is_finished());
}

#[test]
fn the_last_handle_can_be_dropped_in_a_callback() {
    let rig = Rig::new(1, 2);
    let producer = informed(rig.config().close_timeout(NEVER));
    let (held, mut deliveries) = rig.pipeline(&producer, &["first"]);
    let (later, note) = Notes::new();
    deliveries.remove(0).on_complete(move |_| {
        let delivery = send(&producer, 1, "second");
        drop(producer);
        delivery.on_complete(move |result| note(result.is_ok()));
    });
    held.release();
    assert_eq!(later.wait_for(1), [true]);
}

/// Drops producers that have lost nothing, that have been told of a loss, and that have not.
fn drop_three_producers() {
    let rig = Rig::new(1, 1);
    write(&rig.producer(), 0, "fine");
    let told = rig.producer();
    send(&told, 98, "x");
    wait(told.close(PATIENCE)).unwrap_err();
    drop(told);
    send(&start(rig.config().close_timeout(PATIENCE)), 99, "x");
}

#[test]
fn a_drop_reports_an_unseen_loss_on_stderr_if_nothing_listens() {
    let Some(stderr) = stderr_of(drop_three_producers) else {
        return;
    };
    assert_eq!(stderr.lines().count(), 1, "{stderr}");
    assert!(
        stderr.starts_with("kafjet: ") && stderr.contains("no partition 99"),
        "{stderr}"
    );
}

#[test]
fn a_drop_reports_an_unseen_loss_to_a_subscriber_that_listens() {
    let Some(stderr) = stderr_of(|| {
        tracing::subscriber::set_global_default(OnEvent(|text| eprintln!("logged: {text}")))
            .unwrap();
        drop_three_producers();
    }) else {
        return;
    };
    let reports: Vec<_> = stderr
        .lines()
        .filter(|line| line.contains("dropped"))
        .collect();
    assert!(
        matches!(reports[..], [line] if line.starts_with("logged: ") && line.contains("no partition 99")),
        "{stderr}"
    );
}

#[test]
fn a_group_that_a_close_overtakes_reaches_the_callback_and_the_statistics() {
    let rig = Rig::new(1, 1);
    let (heard, hear) = Notes::new();
    let (hand_over, handed) = crossbeam::channel::bounded::<kafjet::Producer>(1);
    // A group's records are all placed before any is appended.
    let close = move |_: &kafjet::Placement<'_>| {
        handed.recv()?.close_blocking(PATIENCE)?;
        Ok(None)
    };
    let config = rig.config().partitioner(close);
    let producer = informed(config.on_delivery(move |token, result| {
        hear((token, result.map(drop).map_err(|error| error.kind())));
    }));
    hand_over.send(producer.clone()).unwrap();
    let records = [record("a").partition(0).token(1), record("b").token(2)];
    drop(producer.try_send_all(records).unwrap());

    let closed = Err(ErrorKind::Closed);
    assert_eq!(heard.get(), [(Some(1), closed), (Some(2), closed)]);
    let stats = producer.stats();
    assert_eq!((stats.failed_records, stats.queued_records), (2, 0));
    producer.close_blocking(PATIENCE).unwrap();
}

#[test]
fn a_thread_local_may_send_and_drop_the_producer_as_its_thread_ends() {
    struct Buffer(Producer);

    impl Drop for Buffer {
        fn drop(&mut self) {
            drop(self.0.send_blocking(record("one").header("a", "b")));
            drop(self.0.flush_blocking());
            drop(self.0.send_all_blocking([record("two")]));
        }
    }

    thread_local!(static BUFFER: Cell<Option<Buffer>> = const { Cell::new(None) });
    // The thread's id is taken after the buffer is made, by a send or as a logger does.
    for has_sent in [true, false] {
        let rig = Rig::new(1, 1);
        let producer = start(rig.config().close_timeout(PATIENCE));
        let thread = std::thread::spawn(move || {
            BUFFER.set(Some(Buffer(producer.clone())));
            if has_sent {
                send(&producer, 0, "early");
            } else {
                thread_local::ThreadLocal::<u8>::new().get_or_default();
            }
        });
        thread.join().unwrap();
        assert_eq!(rig.log(0)[has_sent.into()..], ["one", "two"]);
    }
}
