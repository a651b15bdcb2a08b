//! Keys that every kind of client has.

use crate::config::kinds::{Addresses, BOOL, Int, Millis, OneOf, OrOff, Text};
use crate::config::settings::Family;

const SOCKET_BUFFER: OrOff<Int<u32>> = OrOff(Int(1, i32::MAX as u32));

keys! {
    /// The brokers to ask for the rest of the cluster. The port is 9092 if left out.
    BOOTSTRAP_SERVERS: Addresses = "bootstrap.servers", Addresses, Unset("required");
    /// The name in brokers' logs and quotas.
    CLIENT_ID: Text = "client.id", Text, Fixed("kafjet");
    /// How long a request may go unanswered before its connection is dropped.
    REQUEST_TIMEOUT: Millis = "request.timeout.ms", Millis(1), Fixed("30000");
    /// The wait before the first retry. It doubles each time, with jitter.
    RETRY_BACKOFF: Millis = "retry.backoff.ms", Millis(0), Fixed("100");
    /// The longest wait before a retry.
    RETRY_BACKOFF_MAX: Millis = "retry.backoff.max.ms", Millis(0), Fixed("1000");
    /// The wait before connecting again. It doubles with each failure, with jitter.
    RECONNECT_BACKOFF: Millis = "reconnect.backoff.ms", Millis(0), Fixed("50");
    /// The longest wait before connecting again.
    RECONNECT_BACKOFF_MAX: Millis = "reconnect.backoff.max.ms", Millis(0), Fixed("1000");
    /// The time allowed for DNS, TCP, TLS and SASL together. It doubles with each failure.
    SETUP_TIMEOUT: Millis = "socket.connection.setup.timeout.ms", Millis(1), Fixed("10000");
    /// The most time allowed to set up a connection.
    SETUP_TIMEOUT_MAX: Millis = "socket.connection.setup.timeout.max.ms", Millis(1), Fixed("30000");
    /// A connection that is idle this long is closed. -1 keeps it.
    CONNECTIONS_MAX_IDLE: OrOff<Millis> = "connections.max.idle.ms", OrOff(Millis(1)), Fixed("540000");
    /// Metadata is refreshed at this age even if nothing failed.
    METADATA_MAX_AGE: Millis = "metadata.max.age.ms", Millis(0), Fixed("300000");
    /// Whether to go back to `bootstrap.servers` when no known broker answers.
    RECOVERY_STRATEGY: OneOf<bool> = "metadata.recovery.strategy",
        OneOf(&[("rebootstrap", true), ("none", false)]), Fixed("rebootstrap");
    /// Go back to `bootstrap.servers` after this long without metadata, but no sooner than `socket.connection.setup.timeout.ms`.
    REBOOTSTRAP_TRIGGER: Millis = "metadata.recovery.rebootstrap.trigger.ms", Millis(0), Fixed("300000");
    /// Let a broker that allows it create a topic on first use.
    AUTO_CREATE_TOPICS: OneOf<bool> = "allow.auto.create.topics", BOOL, Fixed("true");
    /// The socket's send buffer. With -1 the OS tunes it.
    SEND_BUFFER: OrOff<Int<u32>> = "send.buffer.bytes", SOCKET_BUFFER, Fixed("-1");
    /// The socket's receive buffer. With -1 the OS tunes it.
    RECEIVE_BUFFER: OrOff<Int<u32>> = "receive.buffer.bytes", SOCKET_BUFFER, Fixed("-1");
    /// TCP keep-alive. Not in Java, where it is always on.
    KEEPALIVE: OneOf<bool> = "socket.keepalive.enable", BOOL, Fixed("true");
    /// Which of a host's addresses to try. Not in Java.
    ADDRESS_FAMILY: OneOf<Family> = "broker.address.family",
        OneOf(&[("any", Family::Any), ("v4", Family::V4), ("v6", Family::V6)]), Fixed("any");
}
