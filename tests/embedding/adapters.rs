//! The producer as a `Sink` and as a `Service`.

use std::future::poll_fn;
use std::task::{Context, Waker};

use futures_util::{FutureExt, SinkExt, StreamExt, stream};
use kafjet::adapters::{ProducerService, ProducerSink};
use kafjet::testing::{Api, ErrorCode, Fault};
use kafjet::{ErrorKind, Outcome, Producer, ProducerConfig, Record};
use tower::load_shed::LoadShed;
use tower::load_shed::error::Overloaded;
use tower::{Service, ServiceExt};

use crate::support::*;

/// A buffer that a few hundred records fill.
fn small(rig: &Rig) -> ProducerConfig {
    rig.config().buffer_memory(64 << 10)
}

/// Feeds `values` until one has to wait, and returns how many the sink has taken.
fn feed_until_full(sink: &mut ProducerSink, values: &[String]) -> usize {
    let mut fed = values
        .iter()
        .map_while(|value| sink.feed(record(value)).now_or_never());
    let taken = fed.by_ref().map(Result::unwrap).count();
    assert!(taken < values.len(), "the buffer never fills");
    taken
}

fn is_ready(service: &mut ProducerService) -> bool {
    service
        .poll_ready(&mut Context::from_waker(Waker::noop()))
        .is_ready()
}

#[track_caller]
fn assert_flush_fails(producer: &Producer, words: &str) {
    let error = producer.flush_blocking().unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn a_full_sink_wakes_when_memory_frees_and_keeps_the_order() {
    let rig = Rig::new(1, 1);
    let producer = informed(small(&rig).lingering());
    let (mut sink, values) = (producer.sink(), numbered(3000, 100));
    let held = rig.once(Api::Produce, Fault::HoldReply);
    let taken = feed_until_full(&mut sink, &values);
    let rest = stream::iter(&values[taken..]).map(|value| Ok(record(value)));
    wait(async { tokio::join!(biased; rest.forward(sink), async { held.release() }).0 }).unwrap();
    assert_eq!(rig.log(0), values);
    producer.health().unwrap();
    assert_eq!(producer.stats().refused_records, 0);
}

#[test]
fn a_sink_gives_each_failure_once_with_its_record_and_goes_on() {
    let rig = Rig::new(1, 1);
    let producer = informed(rig.config());
    let mut sink = producer.sink();
    let huge = "x".repeat(2 << 20);
    let error = wait(sink.feed(record(&huge))).unwrap_err();
    check(
        error,
        ErrorKind::TooLarge,
        Outcome::NotWritten,
        "max.request.size",
    );

    rig.once(
        Api::Produce,
        Fault::Error(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
    );
    let error = wait(sink.send(record("refused"))).unwrap_err();
    let back = take_back(error, ErrorKind::Unauthorized, Outcome::NotWritten, "t-0");
    wait(sink.send(back)).unwrap();
    assert_eq!(rig.log(0), ["refused"]);
    producer.flush_blocking().unwrap();
}

#[test]
fn a_sink_reports_a_failure_from_behind_a_stalled_partition() {
    let rig = Rig::new(2, 2);
    let producer = informed(rig.direct());
    let mut sink = producer.sink();
    write(&producer, 1, "connected");
    rig.cluster.stall_broker(1);
    rig.cluster
        .fail_partition(TOPIC, 1, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    wait(sink.feed(record("stalled").partition(0))).unwrap();
    wait(sink.feed(record("refused").partition(1))).unwrap();
    until(|| producer.stats().failed_records == 1);
    let mut fed = (0..2000).map(|_| sink.feed(record("").partition(0)).now_or_never().unwrap());
    let back = fed.find_map(Result::err).unwrap().into_record().unwrap();
    assert_eq!(back.value_bytes(), Some(&b"refused"[..]));
}

#[test]
fn a_sink_gives_up_on_memory_after_max_block() {
    let rig = Rig::new(1, 1);
    let producer = informed(small(&rig).with("max.block.ms", 200));
    rig.once(Api::Produce, Fault::HoldReply);
    let values = numbered(3000, 100);
    let records = stream::iter(&values).map(|value| Ok(record(value)));
    let error = wait(records.forward(producer.sink())).unwrap_err();
    check(error, ErrorKind::Full, Outcome::NotWritten, "max.block.ms");
    assert_eq!(producer.stats().refusals, [("full", 1)].into());
}

#[test]
fn what_a_dropped_adapter_has_not_reported_fails_the_next_flush() {
    let rig = Rig::new(1, 1);
    let producer = informed(small(&rig));
    let held = rig.once(Api::Produce, Fault::HoldReply);
    feed_until_full(&mut producer.sink(), &numbered(3000, 100));
    held.release();
    assert_flush_fails(&producer, "an adapter was dropped");
    producer.clear_failures();

    drop(producer.service().call(record("a").timestamp(-1)));
    assert_flush_fails(&producer, "can't be negative");
    producer.clear_failures();

    rig.once(
        Api::Produce,
        Fault::Error(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
    );
    wait(producer.sink().feed(record("b"))).unwrap();
    assert_flush_fails(&producer, "TopicAuthorizationFailed");
    let refusals = [("full", 1), ("invalid_record", 1)];
    assert_eq!(producer.stats().refusals, refusals.into());
}

#[test]
fn a_services_calls_keep_their_order_though_no_future_is_polled() {
    let rig = Rig::new(1, 1);
    let producer = informed(small(&rig));
    // Larger than the room that readiness asks for, so that some wait inside their calls.
    let (mut service, values) = (producer.service(), numbered(100, 10_000));
    let responses = wait(async {
        let mut responses = Vec::new();
        for value in &values {
            responses.push(service.ready().await.unwrap().call(record(value)));
        }
        responses
    });
    drop(service);
    for (offset, response) in responses.into_iter().enumerate().rev() {
        assert_eq!(wait(response).unwrap().offset(), Some(offset as i64));
    }
    assert_eq!(rig.log(0), values);
}

#[test]
fn a_service_gives_refusals_and_failures_in_their_own_responses() {
    let rig = Rig::new(1, 1);
    let producer = informed(rig.config());
    let mut service = producer.service();
    let mut call = |record| wait(async { service.ready().await.unwrap().call(record).await });
    let error = call(Record::to("no spaces")).unwrap_err();
    check(
        error,
        ErrorKind::InvalidTopic,
        Outcome::NotWritten,
        "no spaces",
    );
    rig.once(
        Api::Produce,
        Fault::Error(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
    );
    check(
        call(record("a")).unwrap_err(),
        ErrorKind::Unauthorized,
        Outcome::NotWritten,
        "t-0",
    );
    assert_eq!(call(record("b")).unwrap().offset(), Some(0));
    producer.flush_blocking().unwrap();
}

#[test]
fn no_clone_of_a_service_is_ready_while_the_buffer_is_full_and_none_holds_up_the_line() {
    for max_block in [0, 3_600_000] {
        let rig = Rig::new(1, 1);
        let producer = informed(small(&rig).with("max.block.ms", max_block));
        let held = rig.once(Api::Produce, Fault::HoldReply);
        fill(&producer, TOPIC, 0);
        let shed = wait(LoadShed::new(producer.service()).oneshot(record("shed")));
        assert!(shed.unwrap_err().is::<Overloaded>());

        // These are never polled again.
        let mut abandoned = vec![producer.service(); 20_000];
        assert!(!abandoned.iter_mut().any(is_ready));
        let mut service = producer.service();
        wait(poll_fn(|cx| {
            let ready = service.poll_ready(cx);
            held.release();
            ready.map(Result::unwrap)
        }));
        producer.flush_blocking().unwrap();
        assert!(is_ready(&mut service));
        wait(service.call(record("last"))).unwrap();
    }
}
