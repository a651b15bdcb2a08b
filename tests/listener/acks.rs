//! What each ack mode has committed when its process is killed.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use kafjet::listener::{AckMode, Acknowledgement, Event, Handler, Listener};
use kafjet::testing::{Api, Fault, Proxy, Rule};
use kafjet::{ConsumerConfig, ErrorKind};

use crate::support::*;

const NEVER: Duration = Duration::from_secs(3600);
/// Batches have ten records, and the process is killed while it handles this one.
const KILLED_AT: i64 = 47;

#[derive(Clone, Copy)]
struct Case {
    mode: AckMode,
    /// The record that a manual handler does not acknowledge.
    withheld: Option<i64>,
    resumes_at: i64,
}

fn case(mode: AckMode, resumes_at: i64) -> Case {
    Case {
        mode,
        withheld: None,
        resumes_at,
    }
}

/// A static member takes over at once from one that was killed.
fn config(group: &str) -> ConsumerConfig {
    member_config(group)
        .group_instance_id("only")
        .max_poll_records(10)
}

fn check_resuming(cases: &[Case]) {
    if let Some([topic, group, index, commits]) = Child::arguments().as_deref() {
        let case = cases[index.parse::<usize>().unwrap()];
        return run_until_killed(topic, group, case, commits == "awaited");
    }
    let topic = filled_topic(1, 60);
    for (index, case) in cases.iter().enumerate() {
        for commits in ["awaited", "background"] {
            let group = new_group();
            let child = Child::spawn(&[&topic, &group, &index.to_string(), commits]);
            assert!(child.speaks_within(PATIENCE));
            drop(child);
            let seen = Places::default();
            let again = Listener::new(config(&group)).topics([&topic]);
            let _container = again.handler(seen.handler()).start().unwrap();
            assert_eq!(
                seen.at_least(1)[0].1,
                case.resumes_at,
                "{:?}, {commits}",
                case.mode
            );
        }
    }
}

fn run_until_killed(topic: &str, group: &str, case: Case, is_awaited: bool) {
    let commits = Log::default();
    let config = config(group).on_commit(with!(commits => move |offsets, result| {
        result.unwrap();
        commits.push(offsets[0].offset);
    }));
    let is_timed = matches!(
        case.mode,
        AckMode::Time(MOMENT) | AckMode::CountOrTime(_, MOMENT)
    );
    let is_manual = matches!(case.mode, AckMode::Manual | AckMode::ManualImmediate);
    // A commit that no worker waits for must be given its time.
    let waits_at = if is_manual {
        KILLED_AT
    } else {
        case.resumes_at
    };
    let handler = Handler::record(async move |record, context| {
        if record.offset() == waits_at && (is_timed || !is_awaited) {
            commits
                .reaches(|commits| commits.contains(&case.resumes_at))
                .await;
        }
        if record.offset() == KILLED_AT {
            Child::say("ready");
            std::future::pending::<()>().await;
        }
        if is_manual && case.withheld != Some(record.offset()) {
            context.acknowledge()?;
        }
        Ok(())
    });
    let listener = Listener::new(config).topics([topic]).handler(handler);
    let container = listener
        .ack_mode(case.mode)
        .await_commits(is_awaited)
        .start();
    container.unwrap().stopped_blocking().unwrap();
}

#[test]
fn record_mode_resumes_at_the_running_record() {
    check_resuming(&[case(AckMode::Record, 47)]);
}

#[test]
fn batch_mode_is_the_default_and_resumes_at_the_running_batch() {
    assert_eq!(AckMode::default(), AckMode::Batch);
    check_resuming(&[case(AckMode::Batch, 40)]);
}

#[test]
fn time_mode_resumes_where_its_timer_last_found_it() {
    check_resuming(&[
        case(AckMode::Time(MOMENT), 40),
        case(AckMode::Time(NEVER), 0),
    ]);
}

#[test]
fn count_mode_resumes_after_the_batch_that_reached_the_count() {
    check_resuming(&[case(AckMode::Count(25), 30)]);
}

#[test]
fn count_or_time_mode_resumes_by_whichever_came() {
    check_resuming(&[
        case(AckMode::CountOrTime(25, NEVER), 30),
        case(AckMode::CountOrTime(1000, MOMENT), 40),
    ]);
}

#[test]
fn manual_mode_resumes_at_the_running_batch_or_an_unacknowledged_record() {
    let withholding = Case {
        withheld: Some(33),
        ..case(AckMode::Manual, 33)
    };
    check_resuming(&[case(AckMode::Manual, 40), withholding]);
}

#[test]
fn manual_immediate_mode_resumes_at_the_first_unacknowledged_record() {
    let withholding = Case {
        withheld: Some(43),
        ..case(AckMode::ManualImmediate, 43)
    };
    check_resuming(&[case(AckMode::ManualImmediate, 47), withholding]);
}

#[test]
fn acknowledgements_come_from_any_thread_in_any_order_and_stopping_waits_for_them() {
    let (topic, group) = (filled_topic(1, 5), new_group());
    let (sender, received) = std::sync::mpsc::channel::<Acknowledgement>();
    let handler =
        Handler::record(async move |_, context| Ok(sender.send(context.acknowledgement()?)?));
    let config = member_config(&group).close_timeout(PATIENCE);
    let listener = Listener::new(config).topics([topic]).handler(handler);
    let container = listener.ack_mode(AckMode::Manual).start().unwrap();
    let [a, b, c, d, e] = [(); 5].map(|()| received.recv_timeout(PATIENCE).unwrap());

    c.acknowledge();
    pollster::block_on(a.commit()).unwrap();
    assert_eq!(committed(&group), [1]);
    b.acknowledge();
    eventually(|| committed(&group) == [3]);
    let stopped = container.stop(PATIENCE);
    drop(e);
    assert_eq!(committed(&group), [3]);
    d.acknowledge();
    pollster::block_on(stopped).unwrap();
    assert_eq!(committed(&group), [4]);
}

#[test]
fn acknowledging_in_an_automatic_mode_stops_the_container_and_skips_nothing() {
    let (topic, group) = (filled_topic(1, 5), new_group());
    let container = listener(&group, &topic)
        .handler(Handler::record(async |_, context| {
            Ok(context.acknowledge()?)
        }))
        .on_error(kafjet::listener::ErrorPolicy::skip().retries(0))
        .start()
        .unwrap();
    assert_eq!(failure(&container).kind(), ErrorKind::Misuse);
    assert_eq!(committed(&group), [0]);
}

#[test]
fn commits_that_time_out_are_reported_and_retried_while_handling_goes_on() {
    let (topic, group) = (filled_topic(1, 10), new_group());
    let proxy = Proxy::start(kafka().bootstrap()).unwrap();
    let (seen, events, confirmed) = (Places::default(), Log::default(), Log::default());
    let config = member_config(&group)
        .bootstrap_servers(proxy.bootstrap_servers())
        .request_timeout(Duration::from_secs(1))
        .api_timeout(Duration::from_millis(2500))
        .on_commit(with!(confirmed => move |offsets, result| {
            result.into_iter().for_each(|()| confirmed.push(offsets[0].offset));
        }));
    let listener = Listener::new(config)
        .topics([&topic])
        .handler(seen.handler());
    let container = listener.on_event(events.callback()).start().unwrap();
    confirmed.when(|offsets| offsets.contains(&10));

    let loaded = proxy.add(Rule::on(Api::OffsetCommit, Fault::Silence).always());
    for round in 1..=2 {
        write(&topic, [0], 10);
        seen.at_least(10 + 10 * round);
        loaded.wait_for_fired(round);
    }
    let is_timeout = |event: &Event| matches!(event, Event::CommitFailed(error) if error.kind() == ErrorKind::TimedOut);
    events.when(|events| events.iter().any(is_timeout));
    assert_eq!(committed(&group), [10]);

    // No new record prompts the commit that gets through.
    loaded.release();
    assert!(confirmed.when(|offsets| offsets.contains(&30)).is_sorted());
    assert_eq!(committed(&group), [30]);
    assert_eq!(seen.all(), all_places(1, 30));
    stop(&container);
}

#[test]
fn stopping_runs_the_revoke_hook_before_it_waits_for_acknowledgements() {
    let (topic, group, seen) = (filled_topic(1, 5), new_group(), Places::default());
    let held = Arc::new(Mutex::new(Vec::new()));
    let handler = with!(seen, held => Handler::record(async move |record, context| {
        held.lock().unwrap().push(context.acknowledgement()?);
        seen.note(record);
        Ok(())
    }));
    let config = member_config(&group).on_revoked(move |_| {
        let flushed = std::mem::take(&mut *held.lock().unwrap());
        async { flushed.into_iter().for_each(Acknowledgement::acknowledge) }
    });
    let listener = Listener::new(config.close_timeout(2 * PATIENCE)).topics([topic]);
    let listener = listener.ack_mode(AckMode::Manual).handler(handler);
    let container = listener.start().unwrap();
    seen.at_least(5);
    drop(container.stop(2 * PATIENCE));
    eventually(|| committed(&group) == [5]);
    stop(&container);
}
