//! Interceptors and serializers.

use kafjet::serializer::{BigEndian, Raw, Utf8, Uuid};
use kafjet::testing::ErrorCode;
use kafjet::{
    Action, BoxError, ErrorKind, Interceptor, Outcome, Outgoing, Record, SendError, Written,
};

use crate::support::*;

struct OnSend<F>(F);

fn on_send(
    call: impl Fn(&mut Outgoing<'_, '_>) -> Result<Action, BoxError> + Send + Sync + 'static,
) -> impl Interceptor {
    OnSend(call)
}

impl<F> Interceptor for OnSend<F>
where
    F: Fn(&mut Outgoing<'_, '_>) -> Result<Action, BoxError> + Send + Sync + 'static,
{
    fn on_send(&self, record: &mut Outgoing<'_, '_>) -> Result<Action, BoxError> {
        self.0(record)
    }
}

/// Adds `suffix` to each value.
fn appending(suffix: &'static str) -> impl Interceptor {
    on_send(move |record| {
        let value = [record.value()?.unwrap(), suffix.as_bytes()].concat();
        record.set_value(value);
        Ok(Action::Send)
    })
}

fn filtering(unwanted: &'static str) -> impl Interceptor {
    on_send(move |record| {
        Ok(if record.value()? == Some(unwanted.as_bytes()) {
            Action::Filter
        } else {
            Action::Send
        })
    })
}

/// Tells of each acknowledgement and of the close.
struct Witness<F>(F);

impl<F: Fn(String) -> Result<(), BoxError> + Send + Sync + 'static> Interceptor for Witness<F> {
    fn on_acknowledgement(
        &self,
        token: Option<u64>,
        result: Result<&Written, &SendError>,
    ) -> Result<(), BoxError> {
        self.0(format!(
            "{} {:?}",
            token.unwrap(),
            result.map(Written::offset).map_err(SendError::kind)
        ))
    }

    fn on_close(&self) -> Result<(), BoxError> {
        self.0("closed".into())
    }
}

#[test]
fn interceptors_run_in_order_and_can_change_every_part() {
    let rig = Rig::new(1, 2);
    let rewrite = on_send(|record| {
        record.set_topic(TOPIC);
        record.set_key("new");
        record.set_partition(Some(1));
        record.set_timestamp(Some(7));
        record.retain_headers(|name, _| name != "secret");
        record.add_header("added", "1");
        Ok(Action::Send)
    });
    let producer = start(
        rig.config()
            .interceptor(appending("a"))
            .interceptor(rewrite)
            .interceptor(appending("b")),
    );
    let record = Record::to("other")
        .key("old")
        .value_with(&Utf8, &1)
        .header("secret", "x")
        .header("kept", "0");
    assert_eq!(
        wait(producer.try_send(record).unwrap()).unwrap().topic(),
        TOPIC
    );
    let logged = rig.cluster.records(TOPIC, 1).remove(0);
    assert_eq!(
        (logged.key, logged.value, logged.timestamp),
        (Some("new".into()), Some("1ab".into()), 7)
    );
    assert_eq!(
        logged.headers,
        [
            ("kept".into(), Some("0".into())),
            ("added".into(), Some("1".into()))
        ]
    );
    assert_eq!(rig.cluster.partitions("other"), None);
}

#[test]
fn a_filtered_record_succeeds_without_an_offset_and_goes_no_further() {
    let rig = Rig::new(1, 1);
    let producer = start(
        rig.config()
            .interceptor(filtering("drop"))
            .interceptor(appending("!")),
    );
    let alone = write(&producer, 0, "drop");
    assert_eq!(
        (alone.is_filtered(), alone.offset(), alone.topic()),
        (true, None, TOPIC)
    );
    let group = wait(
        producer
            .try_send_all(["a", "drop", "b"].map(record))
            .unwrap(),
    )
    .unwrap();
    assert_eq!(
        group.iter().map(Written::offset).collect::<Vec<_>>(),
        [Some(0), None, Some(1)]
    );
    assert_eq!(rig.log(0), ["a!", "b!"]);

    wait(producer.close(PATIENCE)).unwrap();
    check(
        producer.try_send(record("drop")).unwrap_err(),
        ErrorKind::Closed,
        Outcome::NotWritten,
        "closed",
    );
}

#[test]
fn an_interceptor_that_fails_or_panics_never_lets_the_record_out() {
    let rig = Rig::new(1, 1);
    let broken = on_send(|record| match record.value()? {
        Some(b"error") => Err("no key to redact with".into()),
        Some(b"panic") => panic!("no key to redact with"),
        _ => Ok(Action::Send),
    });
    let producer = start(rig.config().interceptor(broken));
    for value in ["error", "panic"] {
        send(&producer, 0, "fine");
        let error = producer.try_send(record(value)).unwrap_err();
        let back = take_back(
            error,
            ErrorKind::Interceptor,
            Outcome::NotWritten,
            "no key to redact with",
        );
        assert_eq!(back.value_bytes(), Some(value.as_bytes()));
        assert_eq!(
            producer.try_send(back).unwrap_err().kind(),
            ErrorKind::Interceptor
        );
    }
    wait(producer.flush()).unwrap();
    assert_eq!(rig.log(0), ["fine", "fine"]);
}

#[test]
fn sending_a_failed_record_again_skips_the_interceptors_that_it_has_passed() {
    let rig = Rig::new(1, 1);
    let first = std::sync::Once::new();
    let flaky = on_send(move |_| {
        let mut result = Ok(Action::Send);
        first.call_once(|| result = Err("not yet".into()));
        result
    });
    let producer = start(
        rig.config()
            .interceptor(appending("a"))
            .interceptor(flaky)
            .interceptor(appending("b")),
    );
    let refused = producer
        .try_send(record("-"))
        .unwrap_err()
        .into_record()
        .unwrap();
    rig.cluster
        .fail_partition(TOPIC, 0, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    let failed = failure(&producer, refused).into_record().unwrap();
    rig.cluster.fail_partition(TOPIC, 0, None);
    wait(producer.try_send(failed.clone()).unwrap()).unwrap();

    let other = start(rig.config().interceptor(appending("c")));
    wait(other.try_send(failed).unwrap()).unwrap();
    assert_eq!(rig.log(0), ["-ab", "-abc"]);
}

#[test]
fn interceptors_hear_every_outcome_and_then_the_close_though_others_fail() {
    let rig = Rig::new(1, 1);
    let (heard, hear) = Notes::new();
    let config = rig
        .config()
        .interceptor(Witness(|_| Err("broken".into())))
        .interceptor(Witness(|_| panic!("broken")))
        .interceptor(filtering("drop"))
        .interceptor(Witness(move |note| {
            hear(note);
            Ok(())
        }));
    let producer = start(config);
    for (token, record) in (1..).zip([record("drop"), record("a"), record("b").partition(9)]) {
        let _ = wait(producer.try_send(record.token(token)).unwrap());
    }
    wait(producer.close(PATIENCE)).unwrap();
    drop(producer);
    assert_eq!(
        heard.get(),
        [
            "1 Ok(None)",
            "2 Ok(Some(0))",
            "3 Err(UnknownPartition)",
            "closed"
        ]
    );
}

#[test]
fn serializers_write_the_bytes_that_java_does() {
    let id = *b"\x12\x3e\x45\x67\xe8\x9b\x12\xd3\xa4\x56\x42\x66\x14\x17\x40\x00";
    let own = |topic: &str, value: &u8, out: &mut Vec<u8>| -> Result<(), BoxError> {
        out.extend(topic.bytes().chain([*value]));
        Ok(())
    };
    let odd_nan = f64::from_bits(0xfff8_0000_0000_0001);
    let to = || Record::to(TOPIC);
    let cases: Vec<(Record<'_>, &[u8])> = vec![
        (to().value_with(&Raw, &[0_u8, 255]), b"\0\xff"),
        (to().value_with(&Utf8, "é😀"), b"\xc3\xa9\xf0\x9f\x98\x80"),
        (to().value_with(&Utf8, &""), b""),
        (to().value_with(&BigEndian, &-2_i16), b"\xff\xfe"),
        (to().value_with(&BigEndian, &258_i32), b"\0\0\x01\x02"),
        (
            to().value_with(&BigEndian, &i64::MIN),
            b"\x80\0\0\0\0\0\0\0",
        ),
        (to().value_with(&BigEndian, &1.5_f32), b"\x3f\xc0\0\0"),
        (
            to().value_with(&BigEndian, &-0.1_f64),
            b"\xbf\xb9\x99\x99\x99\x99\x99\x9a",
        ),
        (
            to().value_with(&BigEndian, &odd_nan),
            b"\x7f\xf8\0\0\0\0\0\0",
        ),
        (
            to().value_with(&Uuid, &id),
            b"123e4567-e89b-12d3-a456-426614174000",
        ),
        (to().value_with(&own, &b'!'), b"t!"),
        #[cfg(feature = "json")]
        (
            to().value_with(&kafjet::serializer::Json, &(1, "\"", [true])),
            br#"[1,"\"",[true]]"#,
        ),
    ];
    let rig = Rig::new(1, 1);
    let producer = rig.producer();
    let (records, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    wait(producer.try_send_all(records).unwrap()).unwrap();
    let log = rig.cluster.records(TOPIC, 0).into_iter();
    assert_eq!(
        log.map(|record| record.value.unwrap()).collect::<Vec<_>>(),
        expected
    );
}

#[test]
fn an_error_names_its_cause_once_and_still_gives_it() {
    use std::error::Error;

    #[derive(Debug, thiserror::Error)]
    #[error("no schema")]
    struct NoSchema(#[source] std::io::Error);

    let rig = Rig::new(1, 1);
    let broken = |_: &str, _: &u8, _: &mut Vec<u8>| -> Result<(), BoxError> {
        Err(NoSchema(std::io::Error::other("the disk is full")).into())
    };
    let group = [Record::to(TOPIC).value_with(&broken, &0)];
    let error = rig.producer().try_send_all(group).unwrap_err();
    let chain = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    assert_eq!(
        chain.map(ToString::to_string).collect::<Vec<_>>(),
        [
            "1 of 1 records failed: record 0 of the group: the serializer failed: no schema",
            "the disk is full"
        ]
    );
    assert!(error.error().find_cause::<NoSchema>().is_some());
    assert!(error.error().find_cause::<std::fmt::Error>().is_none());
}
