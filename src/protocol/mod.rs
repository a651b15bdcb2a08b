//! Kafka's wire formats. Nothing here does I/O.
//!
//! Record batches and Produce framing are ours; the other messages come from `kafka-protocol`.

pub(crate) mod batch;
pub(crate) mod codec;
pub(crate) mod fields;
pub(crate) mod frame;
pub(crate) mod group;
mod guard;
pub(crate) mod produce;
pub(crate) mod record;
pub(crate) mod small;
#[cfg(test)]
mod tests;
pub(crate) mod varint;
pub(crate) mod versions;

pub(crate) use kafka_protocol::ResponseError;

/// Bytes that don't follow Kafka's format.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum WireError {
    #[error("the data ends in the middle of a field")]
    Truncated,
    #[error("invalid {0}")]
    Invalid(&'static str),
    #[error("the record batch fails its CRC check")]
    Checksum,
    #[error("message format {0} is not supported: only format 2 (Kafka 0.11 and later) is")]
    OldFormat(i8),
    #[error("the batch decompresses to more than {0} bytes")]
    TooLarge(usize),
    #[error("{0} compression is not compiled in: enable kafjet's `{0}` feature")]
    CodecMissing(codec::Compression),
    #[error("the {0} codec failed: {1}")]
    Codec(codec::Compression, String),
    #[error("malformed message: {0}")]
    Message(String),
}

impl From<bytes::TryGetError> for WireError {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Truncated
    }
}
