//! What can go wrong once a client is running.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use crate::TopicPartition;
use crate::config::Address;
use crate::logging::rate_limited;
use crate::net::{ConnectCause, ConnectError};
use crate::protocol::versions::Unsupported;
use crate::protocol::{ResponseError, WireError};

/// Any error from an application's interceptor, serializer or partitioner.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// A failure, with a [kind](Self::kind) to match on and a message that names the cause.
///
/// As with `std::io::Error`, `source` starts where the message ends, so a report that prints the
/// chain says nothing twice. [`find_cause`](Self::find_cause) gives the causes in the message.
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    kind: ErrorKind,
    message: String,
    broker_code: Option<i16>,
    connect_cause: Option<ConnectCause>,
    place: Option<Place>,
    /// The error whose words end `message`.
    cause: Option<BoxError>,
}

/// Where in a partition a consumer met an error.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// The topic and the partition.
    pub source: TopicPartition,
    /// The offset that could not be read, or -1 if the partition has no position yet.
    pub offset: i64,
    /// Where [`Consumer::skip`](crate::Consumer::skip) would go on, if it can.
    pub resume_at: Option<i64>,
}

macro_rules! error_kinds {
    ($($(#[$doc:meta])* $kind:ident = $name:literal,)*) => {
        /// What kind of failure an [`Error`] is.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $($(#[$doc])* $kind,)*
        }

        impl ErrorKind {
            /// Each at the place of its discriminant.
            pub(crate) const ALL: &[Self] = &[$(Self::$kind),*];

            /// A short name that never changes, for a metric label.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

error_kinds! {
    /// A record is over `max.request.size`, `buffer.memory` or the topic's limit.
    TooLarge = "too_large",
    /// `buffer.memory`, or this destination's share of it, is used up.
    Full = "full",
    /// A deadline passed. The message names the last real cause.
    TimedOut = "timed_out",
    /// The cluster's access rules forbid it.
    Unauthorized = "unauthorized",
    /// The topic does not exist.
    UnknownTopic = "unknown_topic",
    /// The topic that was to be created exists.
    TopicExists = "topic_exists",
    /// The group does not exist.
    UnknownGroup = "unknown_group",
    /// The topic has no such partition.
    UnknownPartition = "unknown_partition",
    /// The topic's name is not legal.
    InvalidTopic = "invalid_topic",
    /// The record is not acceptable, such as one with no key for a compacted topic.
    InvalidRecord = "invalid_record",
    /// A serializer failed or panicked.
    Serializer = "serializer",
    /// An interceptor failed or panicked.
    Interceptor = "interceptor",
    /// A partitioner failed or panicked.
    Partitioner = "partitioner",
    /// A deserializer failed or panicked.
    Deserializer = "deserializer",
    /// A listener's handler failed or panicked.
    Handler = "handler",
    /// An assignor failed or panicked.
    Assignor = "assignor",
    /// A rebalance hook panicked, or ran out of time.
    Hook = "hook",
    /// A fetched batch fails its checksum, or can't be decoded.
    Corrupt = "corrupt",
    /// The group has no offset for a partition, and `auto.offset.reset` is `none`.
    NoOffset = "no_offset",
    /// The partition does not have the offset that was to be read.
    OutOfRange = "out_of_range",
    /// A new leader lacks records that were read from the old one.
    Truncated = "truncated",
    /// The consumer does not have the partition, or no longer.
    NotAssigned = "not_assigned",
    /// Nothing was read for `max.poll.interval.ms`, so the consumer left its group. From a
    /// listener: a handler has not returned. From `health`: the client's thread is blocked.
    Stalled = "stalled",
    /// The client is closed.
    Closed = "closed",
    /// Something in the transaction failed, so it can only be aborted.
    AbortRequired = "abort_required",
    /// The record's transaction was aborted before the record was written.
    Aborted = "aborted",
    /// Another client has taken over the `transactional.id` or `group.instance.id`. This one must stop.
    Fenced = "fenced",
    /// A commit may or may not have taken effect.
    CommitUnknown = "commit_unknown",
    /// A connection failed. [`Error::connect_cause`] says why.
    Connection = "connection",
    /// A broker sent bytes that don't follow the protocol.
    Protocol = "protocol",
    /// A broker refused for a reason that has no kind of its own. See [`Error::broker_code`].
    Broker = "broker",
    /// The broker is too old for what was asked.
    Unsupported = "unsupported",
    /// The addresses now lead to another cluster. The client must stop.
    ClusterChanged = "cluster_changed",
    /// The call makes no sense here, such as a send outside a required transaction.
    Misuse = "misuse",
    /// A fault in kafjet, or in what the system gives it.
    Internal = "internal",
}

impl Error {
    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Kafka's error code, if a broker's answer was the cause.
    pub fn broker_code(&self) -> Option<i16> {
        self.0.broker_code
    }

    /// Why a connection failed, if that was the cause.
    pub fn connect_cause(&self) -> Option<ConnectCause> {
        self.0.connect_cause
    }

    /// The partition and the offset that a consumer could not read, if that is what failed.
    pub fn place(&self) -> Option<&Place> {
        self.0.place.as_ref()
    }

    /// The nearest `E` among the causes that the message names: the error that the application's
    /// code returned, or another `Error`, such as the one that doomed a transaction.
    pub fn find_cause<E: StdError + 'static>(&self) -> Option<&E> {
        let cause = self.0.cause.as_deref()?;
        let deeper = || cause.downcast_ref::<Self>()?.find_cause();
        cause.downcast_ref().or_else(deeper)
    }

    /// This error, with its place in a partition.
    #[cold]
    pub(crate) fn at(&self, source: &TopicPartition, offset: i64, resume_at: Option<i64>) -> Self {
        let at = if offset < 0 {
            String::new()
        } else {
            format!(" at offset {offset}")
        };
        Self(Arc::new(Details {
            broker_code: self.0.broker_code,
            connect_cause: self.0.connect_cause,
            place: Some(Place {
                source: source.clone(),
                offset,
                resume_at,
            }),
            cause: Some(Box::new(self.clone())),
            ..Details::new(self.kind(), format_args!("{source}{at}: {self}"))
        }))
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Arc::new(Details::new(kind, message)))
    }

    /// An error of another kind that has this one as its cause.
    pub(crate) fn causing(&self, kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Arc::new(Details {
            broker_code: self.0.broker_code,
            connect_cause: self.0.connect_cause,
            cause: Some(Box::new(self.clone())),
            ..Details::new(kind, format_args!("{message}: {self}"))
        }))
    }

    /// An error with the last real `cause`, if there was one.
    pub(crate) fn after(kind: ErrorKind, message: impl fmt::Display, cause: Option<&Self>) -> Self {
        match cause {
            Some(cause) => cause.causing(kind, message),
            None => Self::new(kind, message),
        }
    }

    /// A broker's refusal of `what`, with the broker's own words if it gave any.
    pub(crate) fn broker(code: ResponseError, what: impl fmt::Display, said: Option<&str>) -> Self {
        use ResponseError::*;
        let kind = match code {
            MessageTooLarge | RecordListTooLarge => ErrorKind::TooLarge,
            TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | ClusterAuthorizationFailed
            | TransactionalIdAuthorizationFailed => ErrorKind::Unauthorized,
            UnknownTopicOrPartition | UnknownTopicId => ErrorKind::UnknownTopic,
            TopicAlreadyExists => ErrorKind::TopicExists,
            InvalidTopicException => ErrorKind::InvalidTopic,
            InvalidRecord | InvalidTimestamp | CorruptMessage => ErrorKind::InvalidRecord,
            ProducerFenced => ErrorKind::Fenced,
            UnsupportedVersion | UnsupportedForMessageFormat | UnsupportedCompressionType => {
                ErrorKind::Unsupported
            }
            _ => ErrorKind::Broker,
        };
        let said = said
            .map(|text| format!(": {text:.500?}"))
            .unwrap_or_default();
        let message = format_args!(
            "{what}: the broker answered {code:?} (code {}){said}",
            code.code()
        );
        Self(Arc::new(Details {
            broker_code: Some(code.code()),
            ..Details::new(kind, message)
        }))
    }

    pub(crate) fn connection(address: &Address, error: ConnectError) -> Self {
        let details = Details::new(
            ErrorKind::Connection,
            format_args!("connection to {address}: {error}"),
        );
        Self(Arc::new(Details {
            connect_cause: Some(error.cause()),
            ..details
        }))
    }

    /// Runs the application's code, and turns its error or its panic into an error of `kind`.
    #[inline(always)]
    pub(crate) fn guard<T>(
        kind: ErrorKind,
        call: impl FnOnce() -> Result<T, BoxError>,
    ) -> Result<T, Self> {
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)) {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) => Err(Self::failed(kind, error)),
            Err(panic) => Err(Self::panicked(kind, &*panic)),
        }
    }

    #[cold]
    fn failed(kind: ErrorKind, error: BoxError) -> Self {
        let details = Details::new(kind, format_args!("the {} failed: {error}", kind.name()));
        Self(Arc::new(Details {
            cause: Some(error),
            ..details
        }))
    }

    #[cold]
    fn panicked(kind: ErrorKind, panic: &dyn std::any::Any) -> Self {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref().copied());
        Self::new(
            kind,
            format_args!(
                "the {} panicked: {}",
                kind.name(),
                text.unwrap_or("no message")
            ),
        )
    }
}

impl Details {
    fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            broker_code: None,
            connect_cause: None,
            place: None,
            cause: None,
        }
    }
}

impl From<WireError> for Error {
    fn from(error: WireError) -> Self {
        Self::new(ErrorKind::Protocol, error)
    }
}

impl From<Unsupported> for Error {
    fn from(error: Unsupported) -> Self {
        Self::new(ErrorKind::Unsupported, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.cause.as_deref()?.source()
    }
}

/// Runs the application's code where a failure can only be logged, and says whether it succeeded.
pub(crate) fn survive(what: &str, call: impl FnOnce() -> Result<(), BoxError>) -> bool {
    Error::guard(ErrorKind::Interceptor, call)
        .inspect_err(|error| rate_limited!(%error, "{what} failed"))
        .is_ok()
}
