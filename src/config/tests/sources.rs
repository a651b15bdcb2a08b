//! Files, the environment and serde.

use std::ffi::OsString;

use crate::config::{Properties, keys};
use crate::{ConfigError, Dialect, ProducerConfig};

fn load(bytes: impl AsRef<[u8]>) -> Result<String, ConfigError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Ok(format!(
        "{:?}",
        ProducerConfig::from_file(&file)?.settings()?
    ))
}

const CLEAN: &str = "bootstrap.servers=a:1,b:2\nacks=all\nclient.id=caf\u{e9}\n";

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let utf16 = format!("\u{feff}{CLEAN}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let variants: [Vec<u8>; 7] = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
        CLEAN.replace('=', " : ").replace('\n', " \t\r").into(),
        CLEAN
            .replace(',', ",\\\r\n    ")
            .replace("all", "ALL")
            .into(),
        CLEAN
            .replace('\u{e9}', "\\u00e9")
            .replace("1,", "1, SSL://")
            .into(),
        format!("acks=0\n{}\\", CLEAN.trim_end()).into(),
        [
            b"# caf\xe9 in C:\\users\r\n! note\r\n\r\n",
            CLEAN.as_bytes(),
        ]
        .concat(),
        utf16,
    ];
    for variant in variants {
        assert_eq!(load(&variant), load(CLEAN), "{}", variant.escape_ascii());
    }
    assert!(load(CLEAN).unwrap().contains("caf\u{e9}"));
}

#[test]
fn escapes_that_java_writes_are_read() {
    let read = load(
        r"bootstrap.servers=a\:1
client.id=C\:\\users\\\u00e9\=\#\ \t\$1",
    );
    assert!(read.unwrap().contains(r#""C:\\users\\é=# \t$1""#));
}

#[test]
fn an_unreadable_file_says_why_and_where() {
    let cases: [(&[u8], _); 7] = [
        (b"acks=all\nsasl.password=caf\xe9", "line 2 is not UTF-8"),
        (
            b"ssl.truststore.location=C:\\users\\ca.pem",
            "line 1 has a backslash",
        ),
        (
            br"ssl.key.location=C:\temp\root.pem",
            "line 1 has a backslash",
        ),
        (
            b"acks=all\r\nsasl.password=my\\s3cret",
            "line 2 has a backslash",
        ),
        (
            b"sasl.jaas.config=PlainLoginModule required \\ \r\n  password=\"s3cret\";",
            "line 1 has a space after its last backslash",
        ),
        (
            b"ssl.keystore.key=-----BEGIN PRIVATE KEY-----\nMIIs3cret\n",
            "line 2 does not start with a known key",
        ),
        (&vec![b'#'; 5 << 20], "larger than 4 MiB"),
    ];
    for (bytes, expected) in cases {
        let error = load(bytes).unwrap_err().to_string();
        assert!(
            error.contains(expected) && !error.contains("s3cret"),
            "{error}"
        );
    }
}

#[test]
fn variables_with_the_prefix_are_keys() {
    let load = |prefix, variables: &[(&str, &str)]| {
        let mut set = Properties::new(keys::PRODUCER, Dialect::Java);
        let variables = variables
            .iter()
            .map(|(name, value)| (OsString::from(name), OsString::from(value)));
        set.load_env(prefix, variables).map(|()| format!("{set:?}"))
    };
    let variables = [
        ("APP_LINGER_MS", "7\n"),
        ("APPLE", "1"),
        ("APP_SASL_PASSWORD", ""),
    ];
    for prefix in ["APP", "APP_"] {
        assert_eq!(load(prefix, &variables).unwrap(), r#"{"linger.ms": "7"}"#);
    }
    let error = load("APP", &[("APP_LINGER", "7")]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "unknown setting `APP_LINGER`; did you mean `APP_LINGER_MS`?"
    );
}

#[cfg(feature = "serde")]
#[test]
fn serde_takes_flat_and_nested_maps() {
    let read = |text: &str| {
        serde_json::from_str::<ProducerConfig>(text).map_err(|error| error.to_string())
    };
    let text = r#"{"bootstrap": {"servers": ["a:1", "b:2"]}, "acks": -1, "linger.ms": 5.0,
        "client": {"id": "café"}, "enable.idempotence": true, "transactional.id": null}"#;
    assert_eq!(
        format!("{:?}", read(text).unwrap().settings().unwrap()),
        load(CLEAN).unwrap()
    );
    let misplaced = read(r#""sasl.password=s3cret""#).unwrap_err();
    assert_eq!(misplaced, "expected a map of Kafka settings");
    assert!(
        read(r#"{"linger": {"mss": 1}}"#)
            .unwrap_err()
            .contains("did you mean `linger.ms`")
    );
    assert!(
        read(&r#"{"a":"#.repeat(50))
            .unwrap_err()
            .contains("more than 16 deep")
    );
}
