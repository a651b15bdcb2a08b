//! Cuts a stream into Kafka's length-prefixed frames.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{ConnectCause, ConnectError, Pool};

/// The room that an empty buffer gets.
const FIRST_READ: usize = 8 << 10;

/// One connection's frames. With a pool, a large one is read into a buffer of its own, without
/// growing or copying it. Its pages are touched only as bytes arrive.
pub(super) struct Frames {
    buffer: BytesMut,
    pool: Option<Pool>,
    /// The large frame that is being read, and its length.
    large: Option<(Vec<u8>, usize)>,
}

impl Frames {
    pub(super) fn new(pool: Option<Pool>) -> Self {
        Self {
            buffer: BytesMut::new(),
            pool,
            large: None,
        }
    }

    /// As [`read_frame`].
    pub(super) async fn next(
        &mut self,
        reader: &mut (impl AsyncRead + Unpin),
        limit: usize,
    ) -> Result<Bytes, ConnectError> {
        let Some(pool) = &self.pool else {
            return read_frame(reader, &mut self.buffer, limit).await;
        };
        while self.large.is_none() && self.buffer.len() < 4 {
            self.buffer.reserve(FIRST_READ);
            read_some(reader, &mut self.buffer).await?;
        }
        let (frame, len) = match &mut self.large {
            Some(large) => large,
            vacant => {
                let len = (&self.buffer[..]).get_u32() as usize;
                if !(Pool::SMALLEST.max(self.buffer.len())..=limit).contains(&len) {
                    return read_frame(reader, &mut self.buffer, limit).await;
                }
                let mut frame = pool.take(len);
                frame.extend_from_slice(&self.buffer[4..]);
                self.buffer.clear();
                vacant.insert((frame, len))
            }
        };
        while let missing @ 1.. = *len - frame.len() {
            read_some(reader, &mut frame.limit(missing)).await?;
        }
        let frame = std::mem::take(frame);
        self.large = None;
        Ok(pool.lend(frame))
    }
}

/// The next frame, after its length. What was read beyond it stays in `buffer`.
///
/// It is cancel-safe. The buffer at most doubles for each read, so a peer can't claim memory
/// with a length alone.
pub(crate) async fn read_frame(
    reader: &mut (impl AsyncRead + Unpin),
    buffer: &mut BytesMut,
    limit: usize,
) -> Result<Bytes, ConnectError> {
    loop {
        let mut missing = 0;
        if let Some(&prefix) = buffer.first_chunk() {
            let len = u32::from_be_bytes(prefix) as usize;
            if len > limit {
                return Err(not_a_frame(prefix, limit));
            }
            missing = len.saturating_sub(buffer.len() - 4);
            if missing == 0 {
                buffer.advance(4);
                return Ok(buffer.split_to(len).freeze());
            }
        }
        if buffer.len() == buffer.capacity() {
            buffer.reserve(missing.min(buffer.len()).max(FIRST_READ));
        }
        read_some(reader, buffer).await?;
    }
}

async fn read_some(
    reader: &mut (impl AsyncRead + Unpin),
    buffer: &mut impl BufMut,
) -> io::Result<()> {
    match reader.read_buf(buffer).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}

/// Other protocols' first bytes read as huge lengths.
fn not_a_frame(prefix: [u8; 4], limit: usize) -> ConnectError {
    let detail = match &prefix {
        [0x15 | 0x16, 0x03, ..] => {
            let detail = "the listener speaks TLS: set `security.protocol` to SSL or SASL_SSL";
            return ConnectError::new(ConnectCause::TlsExpected, detail);
        }
        b"HTTP" | [b'<', ..] => "the peer is an HTTP server, not a Kafka broker".to_owned(),
        _ => format!(
            "the peer is not a Kafka broker, or its response is over {limit} bytes: it starts \
             with \"{}\"",
            prefix.escape_ascii()
        ),
    };
    ConnectError::new(ConnectCause::Protocol, detail)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn frames_survive_cancellation_after_every_byte() {
        let ((mut near, mut far), mut buffer) = (tokio::io::duplex(64), BytesMut::new());
        let mut frames = Vec::new();
        for byte in b"\0\0\0\x02ab\0\0\0\0\0\0\0\x01c" {
            far.write_u8(*byte).await.unwrap();
            frames.extend(
                read_frame(&mut near, &mut buffer, 2)
                    .now_or_never()
                    .map(Result::unwrap),
            );
        }
        assert_eq!(frames, ["ab", "", "c"]);
    }

    #[tokio::test]
    async fn a_length_alone_claims_no_memory() {
        let (mut input, mut buffer) = (&[0x05, 0, 0, 0, 1, 2, 3][..], BytesMut::new());
        let error = read_frame(&mut input, &mut buffer, 100 << 20)
            .await
            .unwrap_err();
        assert_eq!(
            (error.cause(), buffer.capacity()),
            (ConnectCause::Reset, FIRST_READ)
        );
    }
}
