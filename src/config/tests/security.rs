//! Providers' files, and settings that must not pass or be shown.

use super::{assert_refused, resolve};
#[cfg(all(feature = "tls", feature = "scram"))]
use crate::config::security::{SaslSettings, TokenSource};
use crate::{ConfigError, Dialect, OAuthToken, ProducerConfig};

/// A sample file's settings, which must not show its secrets.
#[cfg(all(feature = "tls", feature = "scram"))]
fn sample(name: &str) -> (ProducerConfig, crate::config::ClientSettings) {
    let path = format!(
        "{}/src/config/tests/samples/{name}.properties",
        env!("CARGO_MANIFEST_DIR")
    );
    let config = ProducerConfig::from_file(path).unwrap();
    let client = config.settings().unwrap().client;
    let printed = format!(
        "{config:?} {client:?} {:?}",
        config.unused_keys().collect::<Vec<_>>()
    );
    assert!(
        client.tls.is_some() && !printed.contains("s3cret"),
        "{printed}"
    );
    (config, client)
}

#[cfg(all(feature = "tls", feature = "scram"))]
#[test]
fn providers_files_with_passwords_load() {
    let login = |name| match sample(name).1.sasl.unwrap() {
        SaslSettings::Plain(login) => {
            format!("PLAIN {} {}", login.username, login.password.expose())
        }
        SaslSettings::ScramSha256(login) => {
            format!("SCRAM {} {}", login.username, login.password.expose())
        }
        other => panic!("{other:?}"),
    };
    assert_eq!(login("confluent-cloud"), "PLAIN APIKEY s3cret/+=");
    assert_eq!(login("redpanda"), "SCRAM ingest s3cret");
    assert_eq!(
        login("event-hubs"),
        "PLAIN $ConnectionString Endpoint=sb://orders.servicebus.windows.net/;\
         SharedAccessKeyName=send;SharedAccessKey=s3cret="
    );
    let unused = "basic.auth.credentials.source basic.auth.user.info client.dns.lookup \
                  key.serializer schema.registry.url session.timeout.ms";
    assert!(
        sample("confluent-cloud")
            .0
            .unused_keys()
            .eq(unused.split(' '))
    );
}

#[cfg(all(feature = "tls", feature = "scram"))]
#[test]
fn providers_files_with_tokens_and_stores_load() {
    let tokens = |name| match sample(name).1.sasl.unwrap() {
        SaslSettings::OAuthBearer {
            source, extensions, ..
        } => (source, extensions),
        other => panic!("{other:?}"),
    };
    let ((TokenSource::Oidc(oidc), extensions), (TokenSource::Aws(aws), _)) =
        (tokens("confluent-oidc"), tokens("msk-iam"))
    else {
        panic!("the tokens come from elsewhere");
    };
    assert_eq!(
        [
            &oidc.client_id,
            oidc.client_secret.expose(),
            &oidc.scope.unwrap()
        ],
        ["orders", "s3cret", "kafka"]
    );
    let expected = [
        ("logicalCluster", "lkc-abc12"),
        ("identityPoolId", "pool-xyz"),
    ];
    assert_eq!(
        extensions,
        expected.map(|(name, value)| (name.to_owned(), value.into()))
    );
    assert_eq!(
        [aws.region.unwrap(), aws.profile.unwrap()],
        ["eu-west-1", "ingest"]
    );

    let tls = sample("aiven").1.tls.unwrap();
    for (source, file) in [
        (tls.trust.unwrap(), "client.truststore.jks"),
        (tls.identity.unwrap().key, "client.keystore.p12"),
    ] {
        assert!(format!("{:?}", source.location).contains(file));
        assert_eq!(source.password, Some("s3cret".into()));
    }
}

#[test]
fn credentials_that_would_go_unused_are_refused() {
    assert_refused(
        Dialect::Java,
        &[
            ("sasl.password=p", "sasl.password security.protocol"),
            ("sasl.mechanism=PLAIN", "sasl.mechanism security.protocol"),
            (
                "security.protocol=SSL sasl.jaas.config=x",
                "sasl.jaas.config security.protocol",
            ),
            (
                "ssl.keystore.location=k",
                "ssl.keystore.location security.protocol",
            ),
            (
                "security.protocol=SASL_PLAINTEXT sasl.mechanism=OAUTHBEARER sasl.password=p",
                "sasl.password sasl.mechanism",
            ),
            (
                "security.protocol=SASL_PLAINTEXT sasl.mechanism=PLAIN sasl.username=u",
                "sasl.password",
            ),
            (
                "security.protocol=SASL_PLAINTEXT sasl.username=u sasl.password=p",
                "sasl.mechanism",
            ),
        ],
    );
    let config =
        ProducerConfig::new("b").token_provider(|| async { Err::<OAuthToken, _>("unused") });
    assert_eq!(
        config.settings().unwrap_err().keys(),
        ["token_provider", "security.protocol"]
    );
}

#[test]
fn security_that_cannot_be_honoured_is_refused() {
    for pairs in [
        "security.protocol=SASL_PLAINTEXT sasl.mechanism=GSSAPI sasl.kerberos.service.name=kafka",
        "security.protocol=SASL_PLAINTEXT sasl.mechanism=OAUTHBEARER sasl.login.callback.handler.class=a.Own",
        "security.protocol=SSL ssl.enabled.protocols=TLSv1.1",
        "ssl.engine.factory.class=a.Own",
        "sasl.oauthbearer.assertion.file=jwt",
        "config.providers=file",
    ] {
        assert!(
            matches!(resolve(pairs), Err(ConfigError::Unsupported { .. })),
            "{pairs}"
        );
    }
}

#[test]
fn misplaced_and_malformed_secrets_stay_out_of_errors() {
    for (key, value) in [
        (
            "bootstrap.servers",
            "Endpoint=sb://h/;SharedAccessKey=s3cret",
        ),
        ("bootstrap.servers", "user:s3cret@h:1"),
        (
            "sasl.jaas.config",
            "PlainLoginModule required password=\"s3cret",
        ),
        (
            "sasl.jaas.config",
            "PlainLoginModule required password=my s3cret;",
        ),
        (
            "sasl.jaas.config",
            "PlainLoginModule required username=u password=\"s3cret\\0\";",
        ),
        (
            "sasl.jaas.config",
            "PlainLoginModule required password=my s3cret=x;",
        ),
        ("sasl.pasword", "s3cret"),
        ("ssl.key.location", "-----BEGIN PRIVATE KEY----- s3cret"),
        ("ssl.key.location", &format!("LS0tLS1{:A<60}s3cret", "")),
        ("ssl.keystore.location", &format!("MII{:A<60}s3cret==", "")),
    ] {
        let config = ProducerConfig::from_properties([("bootstrap.servers", "b"), (key, value)]);
        let printed = format!("{config:?}");
        let protocol = if key.starts_with("ssl") {
            "SSL"
        } else {
            "SASL_PLAINTEXT"
        };
        let error = config
            .and_then(|config| config.set("security.protocol", protocol)?.settings())
            .unwrap_err();
        assert!(
            !format!("{printed} {error} {error:?}").contains("s3cret"),
            "{printed} {error}"
        );
    }
    let token = OAuthToken::new("s3cret", Default::default()).extension("a", "s3cret");
    assert!(!format!("{token:?}").contains("s3cret"));
}
