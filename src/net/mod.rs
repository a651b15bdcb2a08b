//! Connections to brokers: TCP, TLS, version negotiation and SASL.

mod connector;
mod contain;
mod dial;
pub(crate) mod driver;
mod error;
mod handshake;
pub(crate) mod links;
mod pool;
mod read;
mod sasl;
mod stream;
#[cfg(feature = "tls")]
mod tls;

pub(crate) use connector::Connector;
pub use error::ConnectCause;
pub(crate) use error::ConnectError;
pub(crate) use pool::Pool;
pub(crate) use read::read_frame;
pub(crate) use stream::Stream;
