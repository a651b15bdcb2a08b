//! TLS on rustls, with certificates that are read again for each connection.

mod build;
mod failure;
mod material;
#[cfg(target_arch = "x86_64")]
mod seal;
#[cfg(feature = "keystore")]
mod store;
#[cfg(test)]
mod tests;
mod verify;

use std::sync::{Arc, Mutex};

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use tracing::dispatcher;

use self::build::Files;
#[cfg(feature = "oidc")]
pub(super) use self::build::trusted;
pub(super) use self::failure::{classify, not_expected};
use super::{ConnectCause, ConnectError, Stream};
use crate::config::ConfigError;
use crate::config::security::TlsSettings;
use crate::poison::IgnorePoison;

/// How much rustls encrypts before it writes, in one vectored system call. Its default of 64 KiB
/// would take 16 calls for a full request, and a third more time.
const WRITE_BUFFER: usize = 1 << 20;

pub(super) enum Tls {
    Fixed(Arc<ClientConfig>),
    Reloading(Arc<Reloading>),
}

pub(super) struct Reloading {
    settings: TlsSettings,
    /// The files as they last made a configuration, and that configuration.
    loaded: Mutex<(Files, Arc<ClientConfig>)>,
}

impl Tls {
    pub(super) fn new(settings: &TlsSettings) -> Result<Self, ConfigError> {
        keep_freed_records();
        if let Some(config) = &settings.rustls {
            return Ok(Self::Fixed(config.clone()));
        }
        if !settings.check_certificate {
            tracing::warn!(
                "`enable.ssl.certificate.verification` is off: anyone can pose as a broker"
            );
        } else if !settings.check_host {
            tracing::warn!(
                "`ssl.endpoint.identification.algorithm` is off: anyone with a certificate from a \
                 trusted authority can pose as a broker"
            );
        }
        let files = Files::read(settings)?;
        let config = build::config(settings, &files)?;
        Ok(Self::Reloading(Arc::new(Reloading {
            settings: settings.clone(),
            loaded: Mutex::new((files, config)),
        })))
    }

    /// Runs the handshake over `stream`, and checks that the peer is `host`.
    pub(super) async fn wrap(&self, stream: Stream, host: &str) -> Result<Stream, ConnectError> {
        let name = ServerName::try_from(host.to_owned()).map_err(|_| {
            let detail = format_args!("no certificate can be for the host {host:?}");
            ConnectError::new(ConnectCause::BadHostName, detail)
        })?;
        let config = match self {
            Self::Fixed(config) => config.clone(),
            Self::Reloading(reloading) => {
                let (reloading, logs) = (reloading.clone(), dispatcher::get_default(Clone::clone));
                let current = tokio::task::spawn_blocking(move || {
                    dispatcher::with_default(&logs, || reloading.current())
                });
                current.await.map_err(std::io::Error::from)?
            }
        };
        let connecting = TlsConnector::from(config).connect_with(name, stream, |session| {
            session.set_buffer_limit(Some(WRITE_BUFFER));
        });
        Ok(Stream::Tls(Box::new(connecting.await?)))
    }
}

/// rustls allocates each record and frees them all after a write. glibc would give those pages
/// back and fault them in again for every request, which more than halves the throughput. It keeps
/// twice the size of the largest block that was ever freed (see `mallopt(3)`), so free one.
fn keep_freed_records() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(
        2 * WRITE_BUFFER,
    )));
}

impl Reloading {
    /// Files that are caught in the middle of a rotation leave the last good ones in use.
    fn current(&self) -> Arc<ClientConfig> {
        let mut loaded = self.loaded.lock().ignore_poison();
        let reloaded = Files::read(&self.settings).and_then(|files| {
            if files != loaded.0 {
                let config = build::config(&self.settings, &files)?;
                *loaded = (files, config);
                tracing::info!("loaded new TLS certificates");
            }
            Ok(())
        });
        if let Err(error) = reloaded {
            tracing::warn!("keeping the TLS certificates that were loaded before: {error}");
        }
        loaded.1.clone()
    }
}
