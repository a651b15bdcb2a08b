//! Keys that other Kafka software has and kafjet does not act on.

/// Keys that change nothing here. One that ends in a dot stands for all that start with it.
const UNUSED: &[&str] = &[
    // Java's producer. Serializers are chosen by a record's type.
    "bootstrap.resolve.timeout.ms buffer.memory.allocation.strategy client.dns.lookup
     compression.lz4.level enable.metrics.push key.serializer value.serializer
     metadata.cluster.check.enable metric.reporters metrics. auto.include.jmx.reporter
     partitioner.availability.timeout.ms partitioner.rack.aware",
    // Java's consumer and admin client.
    "bootstrap.controllers key.deserializer value.deserializer share.acknowledgement.mode
     share.acquire.mode",
    // Security keys that only tune a Java class, Kerberos (which is refused by name) or a broker.
    "sasl.kerberos. sasl.login.connect.timeout.ms sasl.login.refresh. sasl.login.retry.
     sasl.oauthbearer.allow.unverified. sasl.oauthbearer.clock.skew.seconds
     sasl.oauthbearer.expected. sasl.oauthbearer.jwks. sasl.oauthbearer.scope.claim.name
     sasl.oauthbearer.sub.claim.name ssl.client.auth",
    // Schema registries and their serializers.
    "schema.registry. basic.auth. bearer.auth. apicurio.registry. auto.register.schemas
     avro. json. specific. use.latest.version use.latest.with.metadata use.schema.id
     latest.compatibility.strict id.compatibility.strict normalize.schemas schema.reflection
     max.schemas.per.subject key.subject.name.strategy value.subject.name.strategy
     context.name.strategy confluent.monitoring. spring.json.",
    // librdkafka and kcat.
    "api.version.request api.version.request.timeout.ms api.version.fallback.ms
     broker.version.fallback broker.address.ttl builtin.features debug
     delivery.report.only.error enable.random.seed enable.sasl.oauthbearer.unsecure.jwt
     internal.termination.signal kcat. kafkacat. log_level log.level log.connection.close
     log.queue log.thread.name message.copy.max.bytes produce.offset.report
     queue.buffering.backpressure.threshold queue.buffering.max.messages
     receive.message.max.bytes reconnect.backoff.jitter.ms socket.blocking.max.ms
     socket.max.fails socket.nagle.disable statistics.interval.ms
     topic.blacklist topic.metadata.propagation.max.ms
     topic.metadata.refresh.fast.cnt topic.metadata.refresh.fast.interval.ms
     topic.metadata.refresh.sparse",
    // librdkafka's consumer.
    "consume.callback.max.messages coordinator.query.interval.ms
     fetch.error.backoff.ms fetch.queue.backoff.ms group.protocol.type offset.store.
     queued.min.messages",
];

/// Unused keys that somebody may rely on, each with the limit that holds instead.
pub(crate) const UNUSED_LIMITS: &[(&str, &str)] = &[
    (
        "queue.buffering.max.messages",
        "the queue is limited in bytes, by `queue.buffering.max.kbytes` or `buffer.memory`",
    ),
    (
        "receive.message.max.bytes",
        "a response may have 100 MiB, and `fetch.max.bytes` limits what is asked for",
    ),
];

/// Keys that Kafka has dropped, each with the one that does its job today.
pub(crate) const OBSOLETE: &[(&str, &str)] = &[
    ("block.on.buffer.full", "max.block.ms"),
    ("broker.list", "bootstrap.servers"),
    ("compressed.topics", "compression.type"),
    ("key.serializer.class", "key.serializer"),
    ("metadata.fetch.timeout.ms", "max.block.ms"),
    ("producer.type", "linger.ms"),
    ("queue.enqueue.timeout.ms", "max.block.ms"),
    ("serializer.class", "value.serializer"),
    ("timeout.ms", "request.timeout.ms"),
    ("zookeeper.connect", "bootstrap.servers"),
    (
        "zookeeper.connection.timeout.ms",
        "socket.connection.setup.timeout.ms",
    ),
    ("zookeeper.session.timeout.ms", "session.timeout.ms"),
];

/// Keys that ask for something kafjet can't do, where ignoring them would be unsafe.
pub(crate) struct Refused {
    pub keys: &'static str,
    /// Values that ask for nothing, besides the empty one.
    pub harmless: &'static str,
    pub reason: &'static str,
}

pub(crate) const REFUSED: &[Refused] = &[
    Refused {
        keys: "security.providers ssl.provider ssl.providers ssl.engine.factory.class
               ssl.engine.location ssl.engine.id ssl.secure.random.implementation
               ssl.keymanager.algorithm ssl.trustmanager.algorithm ssl.curves.list
               ssl.sigalgs.list ssl.crl.location ssl.ca.certificate.stores",
        harmless: "SunX509 PKIX Root",
        reason: "TLS runs on rustls; give `rustls_config` a configuration that does this",
    },
    Refused {
        keys: "sasl.login.class sasl.oauthbearer.config sasl.oauthbearer.assertion.
               sasl.oauthbearer.jwt.retriever.class sasl.oauthbearer.jwt.validator.class
               sasl.oauthbearer.grant.type sasl.oauthbearer.metadata.authentication.type",
        harmless: "client_credentials none
                   org.apache.kafka.common.security.oauthbearer.DefaultJwtRetriever
                   org.apache.kafka.common.security.oauthbearer.ClientCredentialsJwtRetriever
                   org.apache.kafka.common.security.oauthbearer.DefaultJwtValidator",
        reason: "of the OAuth grants only client credentials is built in; give `token_provider` \
                 a function that gets the token",
    },
    Refused {
        keys: "sasl.oauthbearer.method",
        harmless: "default oidc",
        reason: "the methods are `default` and `oidc`",
    },
    Refused {
        keys: "config.providers config.providers. plugin.library.paths",
        harmless: "",
        reason: "kafjet loads no plug-ins; give it the values themselves",
    },
    Refused {
        keys: "enable.gapless.guarantee transaction.two.phase.commit.enable queuing.strategy",
        harmless: "false fifo",
        reason: "kafjet has no such mode",
    },
];

impl Refused {
    pub(crate) fn of(name: &str) -> Option<&'static Self> {
        REFUSED.iter().find(|refused| lists(refused.keys, name))
    }

    pub(crate) fn allows(&self, value: &str) -> bool {
        let mut harmless = self.harmless.split_whitespace();
        value.is_empty() || harmless.any(|word| word.eq_ignore_ascii_case(value))
    }
}

pub(crate) fn is_unused(name: &str) -> bool {
    UNUSED.iter().any(|list| lists(list, name))
}

pub(crate) fn unused() -> impl Iterator<Item = &'static str> {
    UNUSED.iter().flat_map(|list| list.split_whitespace())
}

fn lists(list: &str, name: &str) -> bool {
    list.split_whitespace()
        .any(|key| key == name || key.ends_with('.') && name.starts_with(key))
}
