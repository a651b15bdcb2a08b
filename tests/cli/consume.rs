//! What `kafjet consume` writes, on real Kafka.

use kafjet::admin::{Admin, AdminConfig};

use crate::kafka::{Header, Kafka, Message, Stored, unique_name};
use crate::{assert_fails, finish, on_kafka, output, start_with};

fn keyed(partition: i32, key: Option<&str>, value: Option<&str>, timestamp: i64) -> Message {
    Message {
        partition: Some(partition),
        timestamp: Some(timestamp),
        key: key.map(Into::into),
        value: value.map(Into::into),
        headers: Vec::new(),
    }
}

#[test]
fn the_options_choose_records_as_kcats_do() {
    let kafka = Kafka::shared();
    let topic = unique_name("cli");
    kafka.create_topic(&topic, 3, None, &[("retention.ms", "-1")]);
    let records = [
        keyed(0, Some("k"), Some("a"), 1000),
        keyed(0, None, Some("b"), 2000),
        keyed(0, Some("gone"), None, 3000),
        keyed(1, None, Some("other"), 1000),
    ];
    kafka.write(&topic, &records, &[]);
    for (options, expected) in [
        ("-p0 -e", "a\nb\n\n"),
        ("-p0 -e -K\\t", "k\ta\n\tb\ngone\t\n"),
        ("-p0 -e -ZK:", "k:a\nNULL:b\ngone:NULL\n"),
        ("-p0 -c2 -o beginning", "a\nb\n"),
        ("-p0 -c1 -o1", "b\n"),
        ("-p0 -e -o -2", "b\n\n"),
        ("-e -o s@1500", "b\n\n"),
        ("-e -o end", ""),
        ("-e -p1 -p2", "other\n"),
    ] {
        let lines = output(&format!("consume -t {topic} {options}"));
        assert_eq!(lines, expected, "{options}");
    }
    let all = on_kafka(&format!("consume -e {topic}")).output().unwrap();
    assert_eq!(all.stdout.len(), "a\nb\n\nother\n".len());
    assert_eq!(all.stderr, b"kafjet: 4 records consumed\n");
}

#[test]
fn lines_of_any_length_come_back_as_they_went_in() {
    let kafka = Kafka::shared();
    let topic = kafka.new_topic("cli", 1);
    let mut rng = fastrand::Rng::with_seed(1);
    let line = |number: usize| {
        let len =
            [9, 511, 512, 4096, 300_000][rng.usize(..4 + usize::from(number.is_multiple_of(50)))];
        format!("{number}:{}\n", rng.alphanumeric().to_string().repeat(len))
    };
    let lines: String = (0..1500).map(line).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &lines).unwrap();
    output(&format!("produce -t {topic} -K: {}", file.path().display()));
    assert!(output(&format!("consume -t {topic} -K: -e")) == lines);
}

#[test]
fn json_lines_copy_a_topic_without_loss() {
    let kafka = Kafka::shared();
    let (source, copy) = (kafka.new_topic("cli", 2), kafka.new_topic("cli", 2));
    let payloads: [Option<&[u8]>; 7] = [
        None,
        Some(b""),
        Some(b"null"),
        Some(br#"{"a": 1.50}"#),
        Some("\u{feff}\"é\"\r\n\0\\ \u{1f600}".as_bytes()),
        Some(b"\xff\0\n"),
        Some(b"\xed\xa0\x80"),
    ];
    let payload = |number: usize| payloads[number % 7].map(Vec::from);
    let header = |number| Header {
        name: "näme".into(),
        value: payload(number),
    };
    let record = |number: usize| Message {
        partition: Some(number as i32 % 2),
        timestamp: None,
        key: payload(number),
        value: payload(number / 7),
        headers: (number..number + number % 3).map(header).collect(),
    };
    kafka.write(&source, &(0..49).map(record).collect::<Vec<_>>(), &[]);

    let lines = output(&format!("consume -t {source} -e --json"));
    let options = ["-b", kafka.bootstrap(), "-t", &copy, "--json", "-m60"];
    let ended = finish(start_with(&options), &lines);
    assert_eq!(ended, (0, "kafjet: 49 records written\n".into()));
    let read = |topic| {
        let mut records = kafka.read(topic);
        records.sort_by_key(|record: &Stored| (record.partition, record.offset));
        records
    };
    let originals = read(&source);
    assert_eq!(read(&copy), originals);

    let line = output(&format!("consume -t {source} -p1 -o9 -c1 --json"));
    let timestamp = originals[25 + 9].timestamp;
    let expected = format!(
        r#"{{"topic":"{source}","partition":1,"offset":9,"timestamp":{timestamp},"key_base64":"/wAK","value":"null","headers_base64":[["bsOkbWU=","/wAK"]]}}"#
    );
    assert_eq!(line, expected + "\n");
}

#[test]
fn a_wrong_source_fails_with_its_cause_and_creates_no_topic() {
    let kafka = Kafka::shared();
    let (topic, missing) = (kafka.new_topic("cli", 1), unique_name("missing"));
    for (options, cause) in [
        (format!("-t {missing}"), "UnknownTopic"),
        (format!("-t {missing} -G {missing}"), "UnknownTopic"),
        (format!("-t {topic} -p1"), "has no partition 1"),
        (format!("-t {topic} -o 99"), "at offset 99"),
        (format!("-t {topic} -o stored"), "needs -G"),
    ] {
        let ended = on_kafka(&format!("consume {options}")).output().unwrap();
        let stderr = String::from_utf8(ended.stderr).unwrap();
        assert_fails((ended.status.code().unwrap(), stderr), cause);
    }
    let admin = Admin::new(AdminConfig::new(kafka.bootstrap())).unwrap();
    assert!(admin.describe_topic(&missing).wait().is_err());
}
