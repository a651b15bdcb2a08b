//! Turns a chunk into a block: checks, decompresses and indexes it. Any thread may do so.

use std::sync::{Arc, Mutex};

use bytes::{Buf, Bytes};

use super::bell::Bell;
use super::block::{Block, Entry};
use super::chunk::{Chunk, read_batch, unreadable};
use super::interceptor::{self, Interceptor};
use super::marks::Point;
use crate::TopicPartition;
use crate::config::ConsumerSettings;
use crate::error::Error;
use crate::net::Pool;
use crate::poison::IgnorePoison;
use crate::prefetch;
use crate::protocol::batch::BatchHeader;
use crate::protocol::codec::{Codec, Compression};
use crate::protocol::fields::Fields;
use crate::protocol::record::{self, Deltas};
use crate::protocol::{WireError, small};

/// A block takes no further batch once this much has been decompressed into it.
const BLOCK_LEN: usize = 512 << 10;
const SMALLEST_RECORD: usize = 7;

pub(super) struct Decoder {
    check_crcs: bool,
    limit: usize,
    pub interceptors: Vec<Arc<dyn Interceptor>>,
    pub pool: Pool,
    bell: Arc<Bell>,
    /// Those that no thread is using.
    contexts: Mutex<Vec<Context>>,
}

/// What is kept from one chunk to the next.
#[derive(Default)]
struct Context {
    codecs: [Option<Box<dyn Codec>>; Compression::ALL.len()],
    /// How many times its size the last chunk decompressed to, in sixteenths.
    ratio: usize,
}

/// A chunk's first batches as a block, and what is left of the chunk.
pub(super) enum Decoded {
    Block {
        block: Block,
        memory: usize,
        rest: Option<Chunk>,
    },
    /// The first batch is too large to decompress before a reader wants it.
    Deferred(Chunk),
    Failed(Error),
}

/// A block in the making.
struct Draft {
    entries: Vec<Entry>,
    plain: Option<Vec<u8>>,
    next: Point,
}

impl Decoder {
    pub(super) fn new(
        settings: &ConsumerSettings,
        interceptors: Vec<Arc<dyn Interceptor>>,
        bell: Arc<Bell>,
    ) -> Self {
        Self {
            check_crcs: settings.check_crcs,
            limit: settings.max_decompressed,
            interceptors,
            pool: Pool::new(settings.memory.spare, settings.memory.fetched),
            bell,
            contexts: Mutex::default(),
        }
    }

    /// With `room`, no reader waits for this chunk yet, and its block may take only that much.
    pub(super) fn decode(
        &self,
        source: TopicPartition,
        chunk: Chunk,
        room: Option<usize>,
    ) -> Decoded {
        let spare = self.contexts.lock().ignore_poison().pop();
        let mut context = spare.unwrap_or_default();
        let decoded = self.decode_with(&mut context, source, chunk, room);
        self.contexts.lock().ignore_poison().push(context);
        decoded
    }

    fn decode_with(
        &self,
        context: &mut Context,
        source: TopicPartition,
        mut chunk: Chunk,
        room: Option<usize>,
    ) -> Decoded {
        let limit = room.unwrap_or(usize::MAX).min(self.limit);
        let mut draft = Draft {
            entries: Vec::with_capacity(chunk.announced.min(chunk.data.len() / SMALLEST_RECORD)),
            plain: None,
            next: Point::at(chunk.from),
        };
        let (mut rest, mut read) = (&chunk.data[..], 0);
        while !rest.is_empty()
            && draft
                .plain
                .as_ref()
                .is_none_or(|plain| plain.len() < BLOCK_LEN)
        {
            let kept = draft.entries.len();
            match self.add_batch(&mut draft, context, &chunk, &mut rest, limit) {
                Ok(()) => read = chunk.data.len() - rest.len(),
                // The batches before it are good. It fails again when it is first.
                Err(_) if read > 0 => {
                    draft.entries.truncate(kept);
                    break;
                }
                Err(WireError::TooLarge(_)) if limit < self.limit => {
                    return Decoded::Deferred(chunk);
                }
                Err(cause) => {
                    return Decoded::Failed(unreadable(&source, &chunk.data, chunk.from, &cause));
                }
            }
        }

        let Draft {
            mut entries,
            plain,
            next,
        } = draft;
        let mut memory = entries.capacity() * size_of::<Entry>();
        let data = match plain {
            Some(plain) => {
                context.ratio = plain.len() * 16 / read.max(1);
                memory += plain.capacity();
                self.pool.lend(plain)
            }
            None => chunk.data.clone(),
        };
        chunk.data.advance(read);
        chunk.from = next.offset;
        chunk.announced = chunk.announced.saturating_sub(entries.len());
        let edits = match self.interceptors.as_slice() {
            [] => Bytes::new(),
            all => interceptor::run(all, &source, &data, &mut entries),
        };
        Decoded::Block {
            block: Block::new(source, (data, edits), entries, next, &self.bell),
            memory,
            rest: (!chunk.data.is_empty()).then_some(chunk),
        }
    }

    #[inline]
    fn add_batch(
        &self,
        draft: &mut Draft,
        context: &mut Context,
        chunk: &Chunk,
        rest: &mut &[u8],
        limit: usize,
    ) -> Result<(), WireError> {
        let (header, payload) = read_batch(rest, self.check_crcs)?;
        let next = draft.next.past(&header);
        let is_hidden = header.control || chunk.aborted.binary_search(&header.base_offset).is_ok();
        if is_hidden || next == draft.next || header.count == 0 {
            // Nothing in it is wanted.
        } else if header.compression == Compression::None {
            index(
                &mut draft.entries,
                &header,
                payload,
                &chunk.data,
                draft.next.offset,
            )?;
        } else {
            let codec = match &mut context.codecs[header.compression as usize] {
                Some(codec) => codec,
                vacant => vacant.insert(header.compression.codec(None)?),
            };
            let expected = (chunk.data.len() * context.ratio / 16)
                .min(4 * BLOCK_LEN)
                .min(limit);
            // A codec wants room for a whole block of its own after the last byte.
            let expected = expected + expected.min(64 << 10);
            let plain = draft.plain.get_or_insert_with(|| self.pool.take(expected));
            let start = plain.len();
            // Tiny records take more room in the index than in the batch.
            let room =
                limit.saturating_sub((header.count as usize).saturating_mul(size_of::<Entry>()));
            match codec.decompress(payload, room, plain) {
                Ok(true) => index(
                    &mut draft.entries,
                    &header,
                    &plain[start..],
                    plain,
                    draft.next.offset,
                )?,
                Ok(false) => return Err(WireError::TooLarge(limit)),
                Err(error) => return Err(WireError::Codec(header.compression, error.to_string())),
            }
        }
        draft.next = next;
        Ok(())
    }
}

/// Adds those of `records`, a part of `buffer`, that are at or after offset `from`.
#[inline(never)]
fn index(
    entries: &mut Vec<Entry>,
    header: &BatchHeader,
    records: &[u8],
    buffer: &[u8],
    from: i64,
) -> Result<(), WireError> {
    let (start, mut least) = (entries.len(), 0);
    let mut at = records.as_ptr().addr() - buffer.as_ptr().addr();
    let buffer = &buffer[..at + records.len()];
    let ahead = records.len();
    let BatchHeader {
        base_offset,
        base_timestamp,
        leader_epoch,
        ..
    } = *header;
    let mut add = |(deltas, fields, end): (Deltas, Fields, usize)| {
        if deltas.offset < least {
            return Err(WireError::Invalid("record offset"));
        }
        least = deltas.offset.saturating_add(1);
        // Another core has read these lines, when they were an earlier block's index.
        prefetch::for_writing(entries.as_ptr().wrapping_add(entries.len() + 48).cast());
        entries.push(Entry {
            offset: base_offset + i64::from(deltas.offset),
            timestamp: base_timestamp.wrapping_add(deltas.timestamp),
            fields,
            epoch: leader_epoch,
            log_append_time: false,
            edited: false,
        });
        Ok(end)
    };
    for _ in 0..header.count {
        // The next batch comes from another core while this one is indexed, ready for its checksum.
        let later = buffer.as_ptr().wrapping_add(at + ahead);
        prefetch::for_reading(later);
        prefetch::for_reading(later.wrapping_add(prefetch::LINE));
        at = match small::read(buffer, at) {
            Some(record) => add(record)?,
            None => add(read_any(buffer, at)?)?,
        };
    }
    if least > header.last_offset_delta as u32 + 1 {
        return Err(WireError::Invalid("record offset"));
    }
    if at < buffer.len() {
        return Err(WireError::Invalid("record count"));
    }
    if header.log_append_time {
        for entry in &mut entries[start..] {
            (entry.timestamp, entry.log_append_time) = (header.max_timestamp, true);
        }
    }
    if header.base_offset < from {
        let unwanted = entries[start..].partition_point(|entry| entry.offset < from);
        entries.drain(start..start + unwanted);
    }
    Ok(())
}

/// Out of line, so that the loop over small records keeps its values in registers.
#[cold]
#[inline(never)]
fn read_any(buffer: &[u8], start: usize) -> Result<(Deltas, Fields, usize), WireError> {
    let mut rest = &buffer[start..];
    let (deltas, body) = record::read(&mut rest)?;
    Ok((
        deltas,
        Fields::locate(&body, buffer),
        buffer.len() - rest.len(),
    ))
}
