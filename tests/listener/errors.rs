//! Retries, and what comes after them.

use kafjet::consumer::Offset;
use kafjet::consumer::deserializer::BigEndian;
use kafjet::listener::{DeadLetters, ErrorPolicy, Event, Handler, Listener, failed_at};
use kafjet::testing::{Api, ErrorCode, Fault, Proxy, Rule};
use kafjet::{ErrorKind, Producer, ProducerConfig, TopicPartition};

use crate::kafka::{Header, Message};
use crate::support::*;

fn header(name: &str, value: impl AsRef<[u8]>) -> Header {
    Header {
        name: name.into(),
        value: Some(value.as_ref().into()),
    }
}

/// Notes each call's offset and attempt, and fails at `offset` for `times` attempts.
fn failing(calls: &Log<(i64, u32)>, offset: i64, times: u32) -> Handler {
    with!(calls => Handler::record(async move |record, context| {
        calls.push((record.offset(), context.attempt()));
        match record.offset() == offset && context.attempt() <= times {
            true if context.attempt() % 2 == 0 => panic!("this panic is expected"),
            true => Err(std::io::Error::other("the disk is full").into()),
            false => Ok(()),
        }
    }))
}

#[test]
fn errors_and_panics_are_retried_by_default() {
    let (topic, group, calls) = (filled_topic(1, 3), new_group(), Log::default());
    let container = listener(&group, &topic)
        .handler(failing(&calls, 1, 2))
        .start()
        .unwrap();
    assert_eq!(calls.at_least(5), [(0, 1), (1, 1), (1, 2), (1, 3), (2, 1)]);
    stop(&container);
    assert_eq!(committed(&group), [3]);
}

#[test]
fn after_its_retries_the_default_policy_stops_before_the_record() {
    let (topic, group, calls) = (filled_topic(1, 3), new_group(), Log::default());
    let listener = listener(&group, &topic).handler(failing(&calls, 1, u32::MAX));
    let container = listener
        .on_error(quickly(ErrorPolicy::default(), 2))
        .start()
        .unwrap();
    let error = failure(&container);
    assert_eq!(error.kind(), ErrorKind::Handler);
    assert_eq!(
        error.to_string(),
        format!("{topic}-0 at offset 1: the handler failed: the disk is full")
    );
    assert!(error.find_cause::<std::io::Error>().is_some());
    assert_eq!(calls.all(), [(0, 1), (1, 1), (1, 2), (1, 3)]);
    assert_eq!(committed(&group), [1]);
}

#[test]
fn a_record_is_skipped_once_its_error_is_not_worth_a_retry() {
    let (topic, group) = (filled_topic(1, 3), new_group());
    let (calls, events) = (Log::default(), Log::default());
    let policy = quickly(ErrorPolicy::skip(), 9).retry_if(|error| error.is::<std::io::Error>());
    let listener = listener(&group, &topic).handler(failing(&calls, 1, u32::MAX));
    let container = listener
        .on_error(policy)
        .on_event(events.callback())
        .start()
        .unwrap();
    assert_eq!(calls.at_least(4), [(0, 1), (1, 1), (1, 2), (2, 1)]);
    stop(&container);
    assert!(
        matches!(&events.all()[2], Event::Recovered { error, count: 1 } if error.to_string().contains("panicked"))
    );
    let stats = container.stats();
    assert_eq!(
        (
            stats.handled_records,
            stats.recovered_records,
            stats.failures
        ),
        (2, 1, 2)
    );
    assert_eq!(committed(&group), [3]);
}

#[test]
fn a_batch_handler_names_the_failed_record_or_fails_them_all() {
    let (topic, group, calls) = (filled_topic(1, 12), new_group(), Log::default());
    let handler = with!(calls => Handler::batch(async move |records, _| {
        let offsets: Vec<_> = records.iter().map(|record| record.offset()).collect();
        calls.push((offsets[0], offsets.len()));
        match offsets.iter().position(|offset| *offset == 2) {
            Some(index) => Err(failed_at(index, "this one")),
            None if offsets.contains(&5) => Err("any of them".into()),
            None => Ok(()),
        }
    }));
    let dead = kafka().new_topic("dead", 1);
    let letters = with!(dead => DeadLetters::new(producer()).topic(move |_| dead.clone()));
    let listener = Listener::new(member_config(&group).max_poll_records(4)).topics([&topic]);
    let policy = quickly(ErrorPolicy::dead_letter(letters), 1);
    let container = listener.handler(handler).on_error(policy).start().unwrap();
    assert_eq!(
        calls.at_least(6),
        [(0, 4), (2, 2), (3, 1), (4, 4), (4, 4), (8, 4)]
    );
    stop(&container);
    let values = kafka()
        .read(&dead)
        .into_iter()
        .flat_map(|letter| letter.value.unwrap());
    assert_eq!(values.collect::<Vec<_>>(), b"24567");
    assert_eq!(committed(&group), [12]);
}

/// In partition 1 of 2: a number, something else, and a number.
fn topic_with_an_undecodable_record() -> String {
    let topic = kafka().new_topic("numbers", 2);
    let number = |number: i32| Message {
        partition: Some(1),
        ..Message::value(number.to_be_bytes())
    };
    let odd = Message {
        partition: Some(1),
        timestamp: None,
        key: Some(vec![0xff, 0]),
        value: Some(vec![0xfe]),
        headers: vec![
            header("trace", "7"),
            header("kafka_dlt-exception-stacktrace", "stale"),
        ],
    };
    kafka().write(&topic, &[number(1), odd, number(3)], &[]);
    topic
}

fn summing(numbers: &Log<i32>) -> Handler {
    with!(numbers => Handler::typed_batch(BigEndian, async move |batch: Vec<Option<i32>>, _, _| {
        batch.into_iter().flatten().for_each(|number| numbers.push(number));
        Ok(())
    }))
}

#[test]
fn an_undecodable_record_becomes_a_dead_letter_with_its_bytes_and_springs_headers() {
    let (topic, group, numbers) = (
        topic_with_an_undecodable_record(),
        new_group(),
        Log::default(),
    );
    let dead = format!("{topic}-dlt");
    kafka().create_topic(&dead, 2, None, &[]);
    let policy = ErrorPolicy::dead_letter(DeadLetters::new(producer()));
    let container = listener(&group, &topic)
        .handler(summing(&numbers))
        .on_error(policy)
        .start()
        .unwrap();
    assert_eq!(numbers.at_least(2), [1, 3]);
    stop(&container);

    let (original, letters) = (kafka().read(&topic).remove(1), kafka().read(&dead));
    let [letter] = &letters[..] else {
        panic!("{letters:?}")
    };
    assert_eq!(
        (letter.partition, &letter.key, &letter.value),
        (1, &original.key, &original.value)
    );
    let message =
        format!("{topic}-1 at offset 1: the deserializer failed: an i32 has 4 bytes, not 1");
    assert_eq!(
        letter.headers,
        [
            header("trace", "7"),
            header("kafka_dlt-exception-fqcn", "kafjet.Deserializer"),
            header("kafka_dlt-exception-message", message),
            header("kafka_dlt-original-topic", &topic),
            header("kafka_dlt-original-partition", [0, 0, 0, 1]),
            header("kafka_dlt-original-offset", [0, 0, 0, 0, 0, 0, 0, 1]),
            header(
                "kafka_dlt-original-timestamp",
                original.timestamp.to_be_bytes()
            ),
            header("kafka_dlt-original-timestamp-type", "CreateTime"),
            header("kafka_dlt-original-consumer-group", &group),
        ]
    );
    assert_eq!(committed(&group)[1], 3);
}

#[test]
fn a_record_is_committed_only_once_its_dead_letter_is_written() {
    let (topic, group, numbers) = (
        topic_with_an_undecodable_record(),
        new_group(),
        Log::default(),
    );
    let dead = format!("{topic}-dlt");
    kafka().create_topic(&dead, 1, None, &[]);
    let proxy = Proxy::start(kafka().bootstrap()).unwrap();
    let producer = Producer::new(ProducerConfig::new(proxy.bootstrap_servers())).unwrap();
    let policy = quickly(ErrorPolicy::dead_letter(DeadLetters::new(producer)), 0);
    let listener = listener(&group, &topic)
        .handler(summing(&numbers))
        .on_error(policy);
    let refusal = Rule::on(
        Api::Produce,
        Fault::Error(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
    );

    let always = proxy.add(refusal.clone().always());
    let error = failure(&listener.clone().start().unwrap());
    assert_eq!(error.kind(), ErrorKind::Unauthorized, "{error}");
    assert_eq!((numbers.all(), committed(&group)[1]), (vec![1], 1));

    always.release();
    proxy.add(refusal.times(2));
    let container = listener.start().unwrap();
    assert_eq!(numbers.at_least(2), [1, 3]);
    stop(&container);
    assert_eq!((kafka().read(&dead).len(), committed(&group)[1]), (1, 3));
}

#[test]
fn a_partition_that_cannot_be_read_stops_the_container() {
    let source = TopicPartition::new(filled_topic(1, 3), 0);
    let listener = Listener::new(config()).partitions([(source, Offset::At(99))]);
    let listener = listener.handler(Places::default().handler());
    let container = listener
        .on_error(ErrorPolicy::stop().retries(0))
        .start()
        .unwrap();
    assert_eq!(failure(&container).kind(), ErrorKind::OutOfRange);
}
