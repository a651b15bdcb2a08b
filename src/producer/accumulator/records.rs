//! A finished batch's records: immutable, and shared with the write that sends them.

use std::io::IoSlice;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::append::FULL_CHUNK;
use super::chunk::NOTE_LEN;
use super::draft::DETACH_LEN;
use super::pool::{Buffer, Pool};
use super::prefetch;
use crate::error::survive;
use crate::protocol::WireError;
use crate::protocol::codec::{Codec, Compression};
use crate::protocol::frame::Gather;
use crate::protocol::record::{self, Body};

/// What is charged for a chunk beside its bytes: its control block, and its batch's.
pub(crate) const CHUNK_OVERHEAD: usize = 640;

#[derive(Default)]
pub(crate) struct Records {
    pub(super) pieces: Vec<Piece>,
    pub compression: Compression,
    /// The length on the wire, and before compression.
    pub len: usize,
    pub plain_len: usize,
    pub count: u32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    /// In the order of their records.
    pub(super) tags: Vec<(u32, Tag)>,
    /// The caller chose the partition of at least one record.
    pub pinned: bool,
    pub(super) timestamps: OnceLock<Vec<i64>>,
}

/// Whole records, but for the values that stay in the caller's buffers.
pub(super) struct Piece {
    pub buffer: Buffer,
    pub len: usize,
    pub values: Vec<Value>,
}

/// The value of record `index`, which goes before byte `at` of its piece.
pub(crate) struct Value {
    pub(super) index: u32,
    pub(super) at: u32,
    pub(super) charged: usize,
    pub(super) bytes: Owned,
}

/// A caller's buffer. A `Vec` stays one, because making it `Bytes` can allocate.
pub(crate) enum Owned {
    Vec(Vec<u8>),
    Bytes(Bytes),
}

/// What belongs to a record but does not go on the wire.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tag {
    pub token: Option<u64>,
    /// The partition that a parked record asked for.
    pub partition: Option<u32>,
}

/// One record, as [`Records::visit`] shows it.
#[derive(Clone, Copy)]
pub(crate) struct Stored<'a> {
    pub index: u32,
    pub timestamp: i64,
    pub body: Body<'a>,
    pub tag: Tag,
    pub(super) detached: Option<&'a Value>,
}

impl Owned {
    pub(crate) fn as_slice(&self) -> &[u8] {
        match self {
            Self::Vec(bytes) => bytes,
            Self::Bytes(bytes) => bytes,
        }
    }
}

/// Dropping a `Bytes` can run its owner's code, which is the application's.
impl Drop for Owned {
    fn drop(&mut self) {
        if let Self::Bytes(bytes) = self {
            survive("dropping a value", || {
                drop(std::mem::take(bytes));
                Ok(())
            });
        }
    }
}

impl Records {
    pub(crate) fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().flat_map(|piece| {
            let bytes = &piece.buffer.bytes[..piece.len];
            let mut from = 0;
            let split = piece.values.iter().flat_map(move |value| {
                let before =
                    &bytes[std::mem::replace(&mut from, value.at as usize)..value.at as usize];
                [before, value.bytes.as_slice()]
            });
            split.chain([&bytes[piece.values.last().map_or(0, |value| value.at as usize)..]])
        })
    }

    /// As [`Self::slices`], for their first reading since they were sent. Values that the caller
    /// allocated lie apart and may have left every cache, so each is asked for ahead of its turn.
    pub(crate) fn cold_slices(&self) -> impl Iterator<Item = &[u8]> {
        let mut values = self.pieces.iter().flat_map(|piece| &piece.values).skip(1);
        self.slices().inspect(move |slice| {
            if slice.len() >= DETACH_LEN
                && let Some(Value {
                    bytes: Owned::Vec(next),
                    ..
                }) = values.next()
            {
                prefetch::value(next);
            }
        })
    }

    pub(crate) fn tag(&self, index: u32) -> Tag {
        // Where every record has a tag, its place is known.
        let direct = self
            .tags
            .get(index as usize)
            .filter(|(tagged, _)| *tagged == index);
        let search = || {
            Some(
                &self.tags[self
                    .tags
                    .binary_search_by_key(&index, |(tagged, _)| *tagged)
                    .ok()?],
            )
        };
        direct
            .or_else(search)
            .map(|(_, tag)| *tag)
            .unwrap_or_default()
    }

    /// A size for a chunk that would take a batch like this one.
    pub(crate) fn chunk_hint(&self) -> u32 {
        let used = |piece: &Piece| piece.len + piece.values.len() * NOTE_LEN;
        let len = self.pieces.iter().map(used).sum::<usize>() + self.tags.len() * NOTE_LEN;
        u32::try_from(len + len / 4 + 128).unwrap_or(u32::MAX)
    }

    /// The memory that these records hold.
    pub(crate) fn footprint(&self) -> usize {
        let of_piece = |piece: &Piece| {
            CHUNK_OVERHEAD
                + piece.buffer.bytes.capacity()
                + piece
                    .values
                    .iter()
                    .map(|value| value.charged)
                    .sum::<usize>()
        };
        self.pieces.iter().map(of_piece).sum::<usize>() + size_of_val(&self.tags[..])
    }

    pub(crate) fn visit(&self, mut visitor: impl FnMut(Stored<'_>)) -> Result<(), WireError> {
        self.walk(|input, index, detached| {
            let (deltas, body) =
                record::read_around(input, detached.map(|value| value.bytes.as_slice()))?;
            let timestamp = self.base_timestamp + deltas.timestamp;
            visitor(Stored {
                index,
                timestamp,
                body,
                tag: self.tag(index),
                detached,
            });
            Ok(())
        })
    }

    /// Has `take` take each record off its input, given its index and its value if that is apart.
    fn walk(
        &self,
        mut take: impl for<'a> FnMut(&mut &'a [u8], u32, Option<&'a Value>) -> Result<(), WireError>,
    ) -> Result<(), WireError> {
        let mut index = 0;
        let mut take_all = |input: &[u8], values: &[Value]| {
            let mut input = input;
            let mut values = values.iter().peekable();
            while !input.is_empty() {
                take(
                    &mut input,
                    index,
                    values.next_if(|value| value.index == index),
                )?;
                index += 1;
            }
            Ok(())
        };
        if self.compression == Compression::None {
            return self
                .pieces
                .iter()
                .try_for_each(|piece| take_all(&piece.buffer.bytes[..piece.len], &piece.values));
        }
        let packed = self.slices().collect::<Vec<_>>().concat();
        take_all(&self.compression.decompress(&packed, self.plain_len)?, &[])
    }

    /// Each record's timestamp.
    pub(crate) fn timestamps(&self) -> &[i64] {
        self.timestamps.get_or_init(|| {
            let mut timestamps = Vec::with_capacity(self.count as usize);
            // These bytes are our own, so they decode.
            let _ = self.walk(|input, _, detached| {
                let len = detached.map_or(0, |value| value.bytes.as_slice().len());
                timestamps.push(self.base_timestamp + record::skip(input, len)?);
                Ok(())
            });
            timestamps.resize(self.count as usize, self.max_timestamp);
            timestamps
        })
    }

    /// `scratch` is working space, which is kept for the next call. The result lies in the chunks'
    /// spare buffers, or the heap would grow to hold a full budget of each kind.
    pub(crate) fn compress(
        &self,
        compression: Compression,
        codec: &mut dyn Codec,
        scratch: &mut Vec<u8>,
        pool: &Arc<Pool>,
    ) -> Result<Self, WireError> {
        let mut input = Vec::new();
        self.gather(&mut input);
        scratch.clear();
        codec
            .compress(&input, self.len, scratch)
            .map_err(|error| WireError::Codec(compression, error.to_string()))?;
        let piece = |bytes: &[u8]| Piece {
            buffer: pool.copy(bytes),
            len: bytes.len(),
            values: Vec::new(),
        };
        Ok(Self {
            pieces: scratch.chunks(FULL_CHUNK).map(piece).collect(),
            compression,
            len: scratch.len(),
            tags: self.tags.clone(),
            timestamps: self.timestamps.clone(),
            ..*self
        })
    }

    /// Lets a [`Builder`] take over the callers' buffers, and not copy them.
    pub(crate) fn share_values(&mut self) {
        for value in self.pieces.iter_mut().flat_map(|piece| &mut piece.values) {
            if let Owned::Vec(bytes) = &mut value.bytes {
                value.bytes = Owned::Bytes(std::mem::take(bytes).into());
            }
        }
    }
}

impl Gather for Records {
    fn gather<'a>(&'a self, out: &mut Vec<IoSlice<'a>>) {
        out.extend(self.slices().map(IoSlice::new));
    }
}
