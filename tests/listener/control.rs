//! Pausing, seeking, stopping and events.

use std::time::Duration;

use kafjet::consumer::Offset;
use kafjet::listener::{AckMode, Event, Handler, Listener, Order};
use kafjet::{ErrorKind, TopicPartition};

use crate::support::*;

#[test]
fn a_handler_seeks_and_pauses_its_partition_and_the_container_moves_it() {
    let (topic, group, seen) = (filled_topic(1, 10), new_group(), Places::default());
    let source = TopicPartition::new(&*topic, 0);
    let handler = with!(seen => Handler::record(async move |record, context| {
        match seen.all().len() {
            2 => context.seek(Offset::At(6))?,
            4 => context.pause()?,
            _ => {}
        }
        seen.note(record);
        Ok(())
    }));
    let container = listener(&group, &topic).handler(handler).start().unwrap();
    eventually(|| committed(&group) == [8]);
    assert_eq!(seen.offsets(0), [0, 1, 2, 6, 7]);
    container.resume_partition(&source).unwrap();
    seen.at_least(7);
    container.seek(&source, Offset::BeforeEnd(1)).unwrap();
    seen.at_least(8);
    stop(&container);
    assert_eq!(seen.offsets(0), [0, 1, 2, 6, 7, 8, 9, 9]);
    assert_eq!(
        container.pause_partition(&source).unwrap_err().kind(),
        ErrorKind::NotAssigned
    );
}

#[test]
fn an_assignment_hook_chooses_where_handling_starts() {
    let (topic, seen) = (filled_topic(1, 10), Places::default());
    let config = member_config(&new_group()).on_assigned(async |rebalance| {
        tokio::time::sleep(MOMENT).await;
        let source = &rebalance.partitions[0];
        rebalance.consumer.seek(source, Offset::At(8)).unwrap();
    });
    let _container = Listener::new(config)
        .topics([topic])
        .handler(seen.handler())
        .start()
        .unwrap();
    assert_eq!(seen.at_least(2), [(0, 8), (0, 9)]);
}

#[test]
fn a_paused_container_keeps_its_partitions_and_is_idle() {
    let (topic, group) = (filled_topic(2, 5), new_group());
    let (seen, events) = (Places::default(), Log::default());
    let listener = listener(&group, &topic).handler(seen.handler()).paused();
    let container = listener
        .idle_after(MOMENT)
        .on_event(events.callback())
        .start()
        .unwrap();
    eventually(|| container.stats().consumer.lag == 10);
    events.when(
        |events| matches!(events, [Event::Idle(first), Event::Idle(second), ..] if first < second),
    );
    assert_eq!(seen.all(), []);
    container.resume();
    seen.at_least(10);
    container.pause();
    write(&topic, [0], 1);
    eventually(|| container.stats().consumer.lag == 1);
    stop(&container);
    assert_eq!(committed(&group), [5, 5]);
    assert!(matches!(events.all().last(), Some(Event::Stopped(Ok(())))));
}

#[test]
fn a_stalled_handler_is_reported_and_stopping_waits_for_it() {
    let (topic, group) = (filled_topic(1, 10), new_group());
    let (events, gate) = (Log::default(), Gate::default());
    let handler = with!(gate => Handler::record(async move |record, _| {
        if record.offset() == 3 {
            gate.pass().await;
        }
        Ok(())
    }));
    let listener = listener(&group, &topic)
        .handler(handler)
        .stalled_after(MOMENT);
    let container = listener.on_event(events.callback()).start().unwrap();
    events.when(|events| matches!(events.last(), Some(Event::Stalled { offset: 3, .. })));
    let ill = container.health().unwrap_err();
    assert_eq!(
        (ill.kind(), ill.place().unwrap().offset),
        (ErrorKind::Stalled, 3)
    );
    assert_eq!(container.stats().stalled_workers, 1);

    let stopped = container.stop(PATIENCE);
    gate.open();
    pollster::block_on(stopped).unwrap();
    assert_eq!(committed(&group), [4]);
}

#[test]
fn stopping_cancels_a_handler_that_waits_and_gives_up_on_one_that_blocks() {
    let (topic, group) = (filled_topic(2, 10), new_group());
    let (seen, gate) = (Places::default(), Gate::default());
    let handler = with!(seen, gate => Handler::record(async move |record, _| {
        seen.note(record);
        match (record.partition(), record.offset()) {
            (0, 3) => gate.pass().await,
            (1, 3) => gate.pass_blocking(),
            _ => {}
        }
        Ok(())
    }));
    let container = listener(&group, &topic)
        .handler(handler)
        .concurrency(2)
        .start()
        .unwrap();
    seen.at_least(8);
    assert_eq!(
        container.stop_blocking(MOMENT).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    assert_eq!(committed(&group), [3, 0]);
    gate.open();
}

#[test]
fn dropping_the_container_commits_and_frees_the_handler() {
    let (topic, group, seen) = (filled_topic(1, 10), new_group(), Places::default());
    let witness = std::sync::Arc::new(());
    let handler = with!(seen, witness => Handler::record(async move |record, _| {
        let _captured = &witness;
        seen.note(record);
        Ok(())
    }));
    let listener = listener(&group, &topic).handler(handler);
    let container = listener.ack_mode(AckMode::Count(1000)).start().unwrap();
    seen.at_least(10);
    container.health().unwrap();
    drop(container);
    assert_eq!(committed(&group), [10]);
    eventually(|| std::sync::Arc::strong_count(&witness) == 1);
}

#[test]
fn a_second_stop_cuts_the_first_one_short() {
    let (topic, seen) = (filled_topic(1, 1), Places::default());
    let handler = with!(seen => Handler::record(async move |record, _| {
        seen.note(record);
        std::future::pending().await
    }));
    let listener = listener(&new_group(), &topic).handler(handler);
    let container = listener.start().unwrap();
    seen.at_least(1);
    for timeout in [2 * PATIENCE, MOMENT, Duration::MAX] {
        drop(container.stop(timeout));
    }
    assert_eq!(failure(&container).kind(), ErrorKind::TimedOut);
}

#[test]
fn by_key_a_handlers_seek_is_refused_and_skips_no_other_keys_records() {
    let (topic, group) = (filled_topic(1, 3), new_group());
    let handler = Handler::record(async |_, context| Ok(context.seek(Offset::End)?));
    let listener = listener(&group, &topic).handler(handler);
    let container = listener.order(Order::Key).start().unwrap();
    assert_eq!(failure(&container).kind(), ErrorKind::Misuse);
    assert_eq!(committed(&group), [0]);
}
