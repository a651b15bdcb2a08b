//! Why a connection failed.

use std::sync::Arc;
use std::{fmt, io};

use crate::protocol::WireError;
use crate::protocol::versions::Unsupported;

/// A connection to a broker could not be made, or was lost.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub(crate) struct ConnectError {
    cause: ConnectCause,
    detail: Arc<str>,
}

/// Why a connection to a broker could not be made, or was lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConnectCause {
    /// The host's name did not resolve.
    Dns,
    /// Nothing listens on the port.
    Refused,
    /// The peer closed or reset the connection.
    Reset,
    /// The peer did not answer in time.
    Timeout,
    /// Another network failure, such as no route to the host.
    Network,
    /// The peer is not a Kafka broker, or sent malformed bytes.
    Protocol,
    /// The broker is older than Apache Kafka 2.1.
    BrokerTooOld,
    /// The listener speaks TLS, and the client does not.
    TlsExpected,
    /// The client speaks TLS, and the listener does not.
    TlsNotExpected,
    /// No trusted authority signed the broker's certificate.
    UnknownCa,
    /// The broker's certificate is for another host.
    BadHostName,
    /// The broker's certificate has expired, or is unfit in another way.
    BadCertificate,
    /// The broker wants a client certificate, and got none that it trusts.
    ClientCertificateRequired,
    /// The two sides share no TLS version or cipher, or TLS failed in another way.
    Tls,
    /// The listener wants SASL, and the client has none set.
    SaslRequired,
    /// The listener does not offer the client's SASL mechanism, or SASL at all.
    MechanismUnsupported,
    /// The broker refused the credentials, or could not prove that it knows them.
    BadCredentials,
    /// The token provider failed or was too slow.
    TokenUnavailable,
}

impl ConnectCause {
    /// A short name that never changes, fit for a metric's label.
    pub fn name(self) -> &'static str {
        match self {
            Self::Dns => "dns",
            Self::Refused => "refused",
            Self::Reset => "reset",
            Self::Timeout => "timeout",
            Self::Network => "network",
            Self::Protocol => "protocol",
            Self::BrokerTooOld => "broker_too_old",
            Self::TlsExpected => "tls_expected",
            Self::TlsNotExpected => "tls_not_expected",
            Self::UnknownCa => "unknown_ca",
            Self::BadHostName => "bad_host_name",
            Self::BadCertificate => "bad_certificate",
            Self::ClientCertificateRequired => "client_certificate_required",
            Self::Tls => "tls",
            Self::SaslRequired => "sasl_required",
            Self::MechanismUnsupported => "mechanism_unsupported",
            Self::BadCredentials => "bad_credentials",
            Self::TokenUnavailable => "token_unavailable",
        }
    }
}

impl ConnectError {
    pub(crate) fn new(cause: ConnectCause, detail: impl fmt::Display) -> Self {
        let detail = detail.to_string().into();
        Self { cause, detail }
    }

    pub(crate) fn cause(&self) -> ConnectCause {
        self.cause
    }

    /// Whether trying again may work although nobody changes a setting.
    pub(crate) fn is_retriable(&self) -> bool {
        use ConnectCause::{Dns, Network, Refused, Reset, Timeout, TokenUnavailable};
        matches!(
            self.cause,
            Dns | Refused | Reset | Timeout | Network | TokenUnavailable
        )
    }

    /// If the peer only hung up, says when, and what may have made it.
    pub(super) fn if_reset(self, explanation: &str) -> Self {
        match self.cause {
            ConnectCause::Reset => Self::new(self.cause, format_args!("{self} {explanation}")),
            _ => self,
        }
    }
}

impl From<io::Error> for ConnectError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind as Kind;
        #[cfg(feature = "tls")]
        if let Some(error) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
            return super::tls::classify(error);
        }
        match error.kind() {
            Kind::ConnectionRefused => Self::new(ConnectCause::Refused, "connection refused"),
            Kind::TimedOut => Self::new(ConnectCause::Timeout, error),
            Kind::UnexpectedEof
            | Kind::WriteZero
            | Kind::ConnectionReset
            | Kind::ConnectionAborted
            | Kind::BrokenPipe => Self::new(ConnectCause::Reset, "the peer closed the connection"),
            _ => Self::new(ConnectCause::Network, error),
        }
    }
}

impl From<WireError> for ConnectError {
    fn from(error: WireError) -> Self {
        let detail = format_args!("the peer does not follow Kafka's protocol: {error}");
        Self::new(ConnectCause::Protocol, detail)
    }
}

impl From<Unsupported> for ConnectError {
    fn from(error: Unsupported) -> Self {
        Self::new(ConnectCause::BrokerTooOld, error)
    }
}
