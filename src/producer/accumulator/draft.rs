//! A record's measurements, and the limits on them.

use super::Accumulator;
use super::append::FULL_CHUNK;
use super::chunk::NOTE_LEN;
use super::pool::round_up;
use super::records::{CHUNK_OVERHEAD, Tag};
use crate::error::{Error, ErrorKind};
use crate::producer::Record;
use crate::protocol::batch::HEADER_LEN;
use crate::protocol::record::{Deltas, MAX_PREFIX_LEN};
use crate::protocol::small::SMALL_LEN;

/// An owned value of this length or more stays in its own buffer.
pub(super) const DETACH_LEN: usize = 2048;

/// A record's measurements, taken before anything is claimed.
#[derive(Clone, Copy)]
pub(crate) struct Draft {
    pub(super) body_len: usize,
    /// The length of a value that stays in its own buffer, and what that buffer is charged.
    pub(super) detached: usize,
    pub(super) detached_charge: usize,
    pub timestamp: i64,
    pub(super) tag: Tag,
    pub(super) pinned: bool,
}

impl Draft {
    /// `observed` says whether anything will want the record's token back.
    #[inline(always)]
    pub(crate) fn new(
        accumulator: &Accumulator,
        record: &Record<'_>,
        timestamp: i64,
        observed: bool,
    ) -> Self {
        let body = record.body();
        let value_len = body.value.map_or(0, <[u8]>::len);
        let mut draft = Self {
            body_len: body.len(),
            detached: 0,
            detached_charge: 0,
            timestamp,
            tag: Tag {
                token: record.delivery_token().filter(|_| observed),
                partition: None,
            },
            pinned: record.partition_choice().is_some(),
        };
        if value_len >= DETACH_LEN && !accumulator.always_copy {
            // A buffer far larger than its content is better copied than charged.
            let affordable = |charge: &usize| {
                *charge
                    <= value_len
                        .max(accumulator.budget.limit() / 4)
                        .min(u32::MAX as usize)
            };
            if let Some(charge) = record.owned_value_size().filter(affordable) {
                (draft.detached, draft.detached_charge) = (value_len, charge);
            }
        }
        draft
    }

    #[inline(always)]
    pub(crate) fn small(body_len: usize, timestamp: i64, pinned: bool) -> Self {
        Self {
            body_len,
            detached: 0,
            detached_charge: 0,
            timestamp,
            tag: Tag::default(),
            pinned,
        }
    }

    /// The record is being parked, and asked for `partition`.
    pub(crate) fn park(&mut self, partition: Option<u32>) {
        (self.tag.partition, self.pinned) = (partition, false);
    }

    /// About what the record takes on the wire.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.body_len + 6
    }

    #[inline(always)]
    pub(super) fn notes(&self) -> u32 {
        u32::from(self.detached > 0 || self.tag.token.is_some() || self.tag.partition.is_some())
    }

    /// The most that the record takes of a chunk.
    pub(super) fn space(&self) -> usize {
        MAX_PREFIX_LEN + self.body_len - self.detached + self.notes() as usize * NOTE_LEN
    }

    /// The least memory that the record takes: a value's own buffer counts with its spare capacity.
    pub(crate) fn least_memory(&self) -> usize {
        self.len() - self.detached + self.detached_charge
    }

    /// The memory that the record takes among others.
    pub(crate) fn share_of_memory(&self) -> usize {
        let space = self.space();
        self.detached_charge
            + if space > FULL_CHUNK / 16 {
                round_up(space) + CHUNK_OVERHEAD
            } else {
                space
            }
    }

    /// The memory that the record needs if it has to start a chunk.
    pub(crate) fn need(&self) -> usize {
        self.space() + CHUNK_OVERHEAD + self.detached_charge
    }
}

/// The body length below which a record is certain to be copied whole, and to be within every limit.
pub(super) fn small_len(max_record_len: usize, memory: usize) -> usize {
    DETACH_LEN.min(SMALL_LEN).min(
        max_record_len
            .min(memory)
            .saturating_sub(MAX_PREFIX_LEN + CHUNK_OVERHEAD + NOTE_LEN),
    )
}

impl Accumulator {
    /// Refuses a record that can never be sent.
    #[inline(always)]
    pub(crate) fn check_size(&self, draft: &Draft) -> Result<(), Error> {
        // A record that is parked gets a note, so there must be room for one.
        if draft.need() + NOTE_LEN + draft.detached <= self.max_record_len.min(self.budget.limit())
        {
            return Ok(());
        }
        self.check_size_exactly(draft)
    }

    #[cold]
    fn check_size_exactly(&self, draft: &Draft) -> Result<(), Error> {
        let len = Deltas {
            timestamp: 0,
            offset: 0,
        }
        .record_len(draft.body_len);
        let (size, key, limit) = if len > self.max_record_len {
            (
                len + HEADER_LEN,
                "max.request.size",
                self.max_record_len + HEADER_LEN,
            )
        } else if draft.need() + NOTE_LEN > self.budget.limit() {
            (
                draft.need() + NOTE_LEN,
                "buffer.memory",
                self.budget.limit(),
            )
        } else {
            return Ok(());
        };
        Err(Error::new(
            ErrorKind::TooLarge,
            format_args!("the record takes {size} bytes, and {key} is {limit}"),
        ))
    }
}
