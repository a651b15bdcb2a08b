//! Exactly once from consume to produce, and the template.

use kafjet::consumer::{Offset, RecordRef};
use kafjet::listener::{Context, DeadLetters, ErrorPolicy, Handler, Listener, Template};
use kafjet::serializer::{BigEndian, Utf8};
use kafjet::{BoxError, ErrorKind, Producer, ProducerConfig, Record};

use crate::kafka::{Stored, unique_name};
use crate::support::*;

pub async fn copy(
    record: RecordRef<'_>,
    context: Context<'_>,
    output: &str,
) -> Result<(), BoxError> {
    let copy = Record::to(output)
        .partition(record.partition())
        .value(record.value());
    drop(context.transaction()?.send(copy).await?);
    Ok(())
}

pub fn values(records: Vec<Stored>) -> Vec<(i32, String)> {
    let text = |record: Stored| {
        (
            record.partition,
            String::from_utf8(record.value.unwrap()).unwrap(),
        )
    };
    records.into_iter().map(text).collect()
}

fn exactly_once(listener: Listener) -> Listener {
    listener.exactly_once(ProducerConfig::new(kafka().bootstrap()), "only")
}

#[test]
fn an_abort_rewinds_and_a_dead_letter_commits_with_its_offset() {
    let (input, group) = (filled_topic(1, 10), new_group());
    let (output, dead) = (kafka().new_topic("output", 1), format!("{input}-dlt"));
    kafka().create_topic(&dead, 1, None, &[]);
    let refusals = Log::default();
    let handler = with!(output, refusals => Handler::record(async move |record, context| {
        copy(record, context, &output).await?;
        context.transaction()?.flush().await?;
        match (record.offset(), context.attempt()) {
            call @ ((3, 1) | (6, _)) => {
                refusals.push(call);
                Err("refused".into())
            }
            _ => Ok(()),
        }
    }));
    let policy = quickly(ErrorPolicy::dead_letter(DeadLetters::in_transaction()), 1);
    let listener = exactly_once(listener(&group, &input)).handler(handler);
    let container = listener.on_error(policy).start().unwrap();
    eventually(|| committed(&group) == [10]);
    stop(&container);
    // Going back over offset 3 gives offset 6 no extra attempt.
    assert_eq!(refusals.all(), [(3, 1), (6, 1), (6, 2)]);

    let mut expected = values(kafka().read(&input));
    assert_eq!(values(kafka().read_committed(&dead)), [expected.remove(6)]);
    assert_eq!(values(kafka().read_committed(&output)), expected);
    assert!(kafka().read(&output).len() >= expected.len() + 3);
}

#[test]
fn a_handlers_seek_is_undone_with_its_transaction() {
    let (input, group) = (filled_topic(1, 10), new_group());
    let output = kafka().new_topic("output", 1);
    let handler = with!(output => Handler::record(async move |record, context| {
        copy(record, context, &output).await?;
        if record.offset() == 2 {
            context.seek(Offset::At(8))?;
            if context.attempt() == 1 {
                return Err("refused".into());
            }
        }
        Ok(())
    }));
    let listener = exactly_once(listener(&group, &input)).handler(handler);
    let container = listener.start().unwrap();
    eventually(|| committed(&group) == [10]);
    stop(&container);
    let mut expected = values(kafka().read(&input));
    expected.drain(3..8);
    assert_eq!(values(kafka().read_committed(&output)), expected);
}

#[test]
fn a_send_that_fails_unawaited_stops_the_container_and_skips_nothing() {
    let (input, group) = (filled_topic(1, 3), new_group());
    let output = unique_name("small");
    kafka().create_topic(&output, 1, None, &[("max.message.bytes", "1000")]);
    let handler = Handler::record(async move |_, context| {
        let too_large = Record::to(&output).value(vec![0; 2000]);
        drop(context.transaction()?.send(too_large).await?);
        Ok(())
    });
    let listener = exactly_once(listener(&group, &input)).handler(handler);
    let container = listener
        .on_error(quickly(ErrorPolicy::skip(), 0))
        .start()
        .unwrap();
    failure(&container);
    assert_eq!(committed(&group), [0]);
}

#[test]
fn a_second_instance_of_one_name_fences_the_first() {
    let (input, group) = (filled_topic(1, 3), new_group());
    let (seen, gate) = (Places::default(), Gate::default());
    let handler = with!(seen, gate => Handler::record(async move |record, _| {
        seen.note(record);
        gate.pass().await;
        Ok(())
    }));
    let container = exactly_once(listener(&group, &input))
        .handler(handler)
        .start()
        .unwrap();
    seen.at_least(1);
    kafka().begin(&format!("{group}-only-0"), &[]).abort();
    gate.open();
    assert_eq!(failure(&container).kind(), ErrorKind::Fenced);
    assert_eq!(committed(&group), [0]);
}

#[tokio::test]
async fn a_template_sends_typed_records_and_runs_transactions() {
    let topic = kafka().new_topic("template", 1);
    let plain = Template::<u8, i16>::new(producer(), &*topic, Utf8, BigEndian);
    plain.send(&1, &258).await.unwrap().await.unwrap();

    let config = ProducerConfig::new(kafka().bootstrap()).transactional_id(unique_name("template"));
    let template =
        Template::<u8, i16>::new(Producer::new(config).unwrap(), &*topic, Utf8, BigEndian);
    for (key, succeeds) in [(2, false), (3, true)] {
        let result = template.in_transaction(async |transaction| {
            transaction.send(template.record(&key, None)).await?.await?;
            succeeds.then_some(key).ok_or("changed my mind".into())
        });
        assert_eq!(result.await.ok(), succeeds.then_some(key));
    }
    let stored = kafka().read_committed(&topic).into_iter();
    let stored: Vec<_> = stored
        .map(|record| (record.key.unwrap(), record.value))
        .collect();
    assert_eq!(
        stored,
        [(b"1".into(), Some(vec![1, 2])), (b"3".into(), None)]
    );
}
