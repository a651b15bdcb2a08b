//! Cuts one partition's part of a fetch response into chunks, by the batches' headers alone.
//!
//! That is enough to send the next fetch. Checksums and records wait for [decoding](super::decode).
//! A header that lies fails there, and nothing behind it is handed out.

use bytes::Bytes;

use super::aborted::Hidden;
use super::marks::Point;
use crate::TopicPartition;
use crate::error::{Error, ErrorKind};
use crate::protocol::WireError;
use crate::protocol::batch::BatchHeader;
use crate::protocol::codec::Compression;

/// Small enough to stay in a core's cache between its checksum and its last record, and large
/// enough that locking and allocating cost little per record.
const CHUNK_LEN: usize = 128 << 10;

/// From this average length on, decoding plain records is mostly their checksum.
const LONG_RECORD: usize = 512;

/// Whole batches. Those that are not hidden are all compressed, or none is.
pub(super) struct Chunk {
    pub data: Bytes,
    /// Records below this offset are not wanted.
    pub from: i64,
    /// The base offsets of aborted batches, in order.
    pub aborted: Vec<i64>,
    /// How many records the headers announce.
    pub announced: usize,
    pub is_compressed: bool,
}

pub(super) struct Scan {
    pub chunks: Vec<Chunk>,
    /// Where the next fetch starts.
    pub next: Point,
    /// The length of the batch there, if the answer ends in part of it. It is left out among
    /// transactions, where the next fetch must [see far](super::aborted).
    pub next_len: Option<usize>,
    /// What stopped the scan, after the chunks.
    pub failure: Option<Error>,
}

/// In a committed read, `aborted` holds the first offset and the producer of each aborted transaction.
/// `is_first` says that no partition before this one had records.
pub(super) fn scan(
    source: &TopicPartition,
    data: &Bytes,
    from: Point,
    mut aborted: Option<Vec<(i64, i64)>>,
    is_first: bool,
) -> Scan {
    let (mut hidden, mut is_among_transactions) = (Hidden::default(), false);
    let mut scan = Scan {
        chunks: Vec::new(),
        next: from,
        next_len: None,
        failure: None,
    };
    let (mut start, mut end, mut compressed) = (0, 0, None);
    let mut chunk = Chunk::empty(from.offset);
    while end < data.len() {
        let mut rest = &data[end..];
        let header = match read_batch(&mut rest, false) {
            Ok((header, _)) => header,
            // A response may end in part of a batch, but a broker sends the very first one whole.
            Err(WireError::Truncated) if end > 0 || !is_first => {
                let len = BatchHeader::announced_len(rest).ok();
                scan.next_len = len.filter(|_| !is_among_transactions);
                break;
            }
            Err(error) => {
                scan.failure = Some(unreadable(source, &data[end..], scan.next.offset, &error));
                break;
            }
        };
        if let Some(listed) = aborted.take_if(|_| header.transactional) {
            (hidden, is_among_transactions) = (Hidden::find(&data[end..], listed), true);
        }
        if hidden.doubt == Some(header.base_offset) {
            break;
        }
        let is_aborted = hidden.is_aborted(header.base_offset);
        let kind =
            (!is_aborted && !header.control).then_some(header.compression != Compression::None);
        if end - start >= CHUNK_LEN
            || kind
                .zip(compressed)
                .is_some_and(|(this, others)| this != others)
        {
            chunk.data = data.slice(start..end);
            scan.chunks.push(std::mem::replace(
                &mut chunk,
                Chunk::empty(scan.next.offset),
            ));
            (start, compressed) = (end, None);
        }
        compressed = compressed.or(kind);
        chunk.is_compressed = compressed == Some(true);
        chunk
            .aborted
            .extend(is_aborted.then_some(header.base_offset));
        chunk.announced = chunk.announced.saturating_add(header.count as usize);
        scan.next = scan.next.past(&header);
        end = data.len() - rest.len();
    }
    if start < end {
        chunk.data = data.slice(start..end);
        scan.chunks.push(chunk);
    }
    scan
}

/// Takes off `input` a batch whose offsets can be added up safely.
#[inline]
pub(super) fn read_batch<'a>(
    input: &mut &'a [u8],
    check_crc: bool,
) -> Result<(BatchHeader, &'a [u8]), WireError> {
    let (header, payload) = BatchHeader::read(input, check_crc)?;
    if !(0..i64::MAX - (1 << 32)).contains(&header.base_offset)
        || header.last_offset_delta < 0
        || header.count < 0
    {
        return Err(WireError::Invalid("batch offsets"));
    }
    Ok((header, payload))
}

/// The error for the batch at the start of `data`, which was to be read from `offset` on.
#[cold]
pub(super) fn unreadable(
    source: &TopicPartition,
    mut data: &[u8],
    offset: i64,
    cause: &WireError,
) -> Error {
    let base_offset = |data: &[u8]| data.first_chunk().copied().map(i64::from_be_bytes);
    // In an old format the first field is the offset of the last message.
    let mut after = base_offset(data).map(|base| base.saturating_add(1));
    if let Ok((header, _)) = read_batch(&mut data, false) {
        // The header may be what is corrupt, so it must not reach into the next batch.
        after = Some(
            Point::at(offset)
                .past(&header)
                .offset
                .min(base_offset(data).unwrap_or(i64::MAX)),
        );
    }
    let kind = match cause {
        WireError::TooLarge(_) => ErrorKind::TooLarge,
        WireError::OldFormat(_) | WireError::CodecMissing(_) => ErrorKind::Unsupported,
        _ => ErrorKind::Corrupt,
    };
    let hint = if kind == ErrorKind::TooLarge {
        "; raise batch.max.decompressed.bytes"
    } else {
        ""
    };
    let after = after.unwrap_or(0).max(offset.saturating_add(1));
    Error::new(kind, format_args!("{cause}{hint}")).at(source, offset, Some(after))
}

impl Chunk {
    /// Indexing short plain records costs a reader less than taking the index from another core.
    pub(super) fn is_worth_decoding_ahead(&self) -> bool {
        self.is_compressed || self.data.len() / LONG_RECORD >= self.announced
    }

    fn empty(from: i64) -> Self {
        Self {
            data: Bytes::new(),
            from,
            aborted: Vec::new(),
            announced: 0,
            is_compressed: false,
        }
    }
}

impl Point {
    /// Where reading goes on after a batch, even one that compaction has emptied.
    #[inline]
    pub(super) fn past(self, header: &BatchHeader) -> Self {
        let offset = header.base_offset + i64::from(header.last_offset_delta) + 1;
        if offset <= self.offset {
            return self;
        }
        Self {
            offset,
            epoch: header.leader_epoch,
        }
    }
}
