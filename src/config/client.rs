//! Resolves the keys that every kind of client has.

use super::keys::{Fixed, Key, client as key, foreign};
use super::kinds::Millis;
use super::settings::SocketSettings;
use super::{Backoff, ClientSettings, ConfigError, Properties, security};

impl ClientSettings {
    pub(crate) fn resolve(set: &Properties) -> Result<Self, ConfigError> {
        set.check()?;
        if !set.unused.is_empty() {
            tracing::info!(keys = ?set.unused, "these settings do not apply, and are unused");
        }
        for (key, instead) in foreign::UNUSED_LIMITS {
            if set.unused.contains(*key) {
                tracing::warn!("`{key}` has no effect: {instead}");
            }
        }
        let (tls, sasl) = security::resolve(set)?;
        let setup_timeout = backoff(set, &key::SETUP_TIMEOUT, &key::SETUP_TIMEOUT_MAX);
        Ok(Self {
            bootstrap: set.require(&key::BOOTSTRAP_SERVERS, "it says where the cluster is")?,
            client_id: set.get(&key::CLIENT_ID),
            request_timeout: set.get(&key::REQUEST_TIMEOUT),
            retry_backoff: backoff(set, &key::RETRY_BACKOFF, &key::RETRY_BACKOFF_MAX),
            reconnect_backoff: backoff(set, &key::RECONNECT_BACKOFF, &key::RECONNECT_BACKOFF_MAX),
            setup_timeout,
            connections_max_idle: set.get(&key::CONNECTIONS_MAX_IDLE),
            metadata_max_age: set.get(&key::METADATA_MAX_AGE),
            // Going back drops every connection, so any sooner none might ever get set up.
            rebootstrap_after: set
                .get(&key::RECOVERY_STRATEGY)
                .then(|| set.get(&key::REBOOTSTRAP_TRIGGER).max(setup_timeout.first)),
            allow_auto_create_topics: set.get(&key::AUTO_CREATE_TOPICS),
            socket: SocketSettings {
                send_buffer: set.get(&key::SEND_BUFFER),
                receive_buffer: set.get(&key::RECEIVE_BUFFER),
                keepalive: set.get(&key::KEEPALIVE),
                family: set.get(&key::ADDRESS_FAMILY),
            },
            dialer: set.plugins.dialer.clone(),
            tls,
            sasl,
        })
    }
}

/// A maximum that the user did not set never cuts a first wait that they did.
fn backoff(set: &Properties, first: &Key<Fixed, Millis>, max: &Key<Fixed, Millis>) -> Backoff {
    let first = set.get(first);
    let max = set.given(max).unwrap_or(set.get(max).max(first));
    Backoff {
        first: first.min(max),
        max,
    }
}
