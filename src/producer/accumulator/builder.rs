//! Encodes records from other batches into a new one.

use super::Accumulator;
use super::append::FULL_CHUNK;
use super::pool::round_up;
use super::receipt::Seat;
use super::records::{Owned, Piece, Records, Stored, Tag, Value};
use crate::protocol::record::Deltas;

pub(crate) struct Builder<'a> {
    accumulator: &'a Accumulator,
    records: Records,
    /// The piece that is being filled.
    bytes: Vec<u8>,
    values: Vec<Value>,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(accumulator: &'a Accumulator) -> Self {
        Self {
            accumulator,
            records: Records::default(),
            bytes: Vec::new(),
            values: Vec::new(),
        }
    }

    pub(crate) fn count(&self) -> u32 {
        self.records.count
    }

    /// Whether `record` can be added within `limit` bytes.
    pub(crate) fn takes(&self, record: &Stored<'_>, limit: usize) -> bool {
        let deltas = self.deltas(record);
        Seat::reaches(deltas.timestamp)
            && self.records.len + deltas.record_len(record.body.len()) <= limit
    }

    pub(crate) fn push(&mut self, record: &Stored<'_>) {
        let (deltas, index, body_len) = (self.deltas(record), self.count(), record.body.len());
        let shared = record.detached.and_then(|value| match &value.bytes {
            Owned::Bytes(bytes) => Some((bytes.clone(), value.charged)),
            Owned::Vec(_) => None,
        });
        let len = deltas.record_len(body_len);
        let inline = len - shared.as_ref().map_or(0, |(bytes, _)| bytes.len());
        if !self.bytes.is_empty() && self.bytes.len() + inline > FULL_CHUNK {
            self.end_piece();
        }
        let start = self.bytes.len();
        self.bytes.resize(start + inline, 0);
        record.body.write(
            deltas.write(&mut self.bytes[start..], body_len),
            shared.is_some(),
        );
        if let Some((bytes, charged)) = shared {
            let at = (self.bytes.len() - record.body.headers.encoded_len()) as u32;
            self.values.push(Value {
                index,
                at,
                charged,
                bytes: Owned::Bytes(bytes),
            });
        }

        let records = &mut self.records;
        if record.tag != Tag::default() {
            records.tags.push((index, record.tag));
        }
        records.pinned |= record.tag.partition.is_some();
        records.base_timestamp = record.timestamp - deltas.timestamp;
        records.max_timestamp = records.max_timestamp.max(record.timestamp);
        records.count += 1;
        records.len += len;
    }

    pub(crate) fn finish(mut self, pinned: bool) -> Records {
        self.end_piece();
        Records {
            plain_len: self.records.len,
            pinned: pinned || self.records.pinned,
            ..self.records
        }
    }

    /// Pieces lie in the chunks' buffers, or the heap would grow to hold both kinds when a flood of
    /// parked records is placed.
    fn end_piece(&mut self) {
        let (len, free) = (self.bytes.len(), self.accumulator.budget.free());
        let mut buffer = self.accumulator.pool.take(round_up(len), len, free);
        buffer.bytes[..len].copy_from_slice(&self.bytes);
        self.bytes.clear();
        let values = std::mem::take(&mut self.values);
        self.records.pieces.push(Piece {
            buffer,
            len,
            values,
        });
    }

    fn deltas(&self, record: &Stored<'_>) -> Deltas {
        let base = if self.count() == 0 {
            record.timestamp
        } else {
            self.records.base_timestamp
        };
        Deltas {
            timestamp: record.timestamp - base,
            offset: self.count(),
        }
    }
}
