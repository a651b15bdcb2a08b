//! One buffer of a batch, which any number of callers fill at once.
//!
//! ```text
//! buffer:  | record | record | record | ...free... | note | note |
//! claims:  | sealed 1 | notes 9 | count 13 | wire bytes 21 | inline bytes 20 |
//! ```
//!
//! A record's length depends on its index, so one compare-and-swap on `claims` takes both its
//! index and its space. The caller then copies, and adds one to `committed`. Nothing between the
//! two can fail. Once sealed, a chunk is complete when the counts agree. If a caller stalls
//! there, only that batch waits: other callers go on, and the Sender turns to other partitions.
//!
//! The record that starts a chunk is claimed outside the word, so it can be of any size.
#![allow(unsafe_code)]

mod sealed;
mod small;

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};

pub(crate) use self::sealed::{Finished, Sealed};
use super::budget::{Account, Grant};
use super::counted::{Counted, Mint};
use super::pool::Buffer;
use super::prefetch;
use super::receipt::{Receipt, Seat, Ticket};
use super::records::Owned;
use super::sync::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, Witness};
use super::{Appendable, Draft};
use crate::poison::IgnorePoison;
use crate::protocol::record::Deltas;

pub(super) const NOTE_LEN: usize = size_of::<Note>();

const WIRE_SHIFT: u32 = 20;
const COUNT_SHIFT: u32 = 41;
const NOTES_SHIFT: u32 = 54;
const SEALED: u64 = 1 << 63;
/// The largest value of each field of `claims`.
const MOST: Usage = Usage::unpack(!SEALED);
/// In `committed`: the Sender waits for this chunk, and a commit must ring for it.
const WATCHED: u32 = 1 << 31;

/// What an append touches comes first, to share as few cache lines as it can.
#[repr(C)]
pub(super) struct Chunk {
    claims: AtomicU64,
    committed: AtomicU32,
    pinned: AtomicBool,
    max_timestamp: AtomicI64,
    base_timestamp: i64,
    receipt: Mint<Receipt>,
    data: *mut u8,
    witness: Witness,
    capacity: u32,
    /// What is taken before any claim: `inline` and `notes` in this chunk, `wire` and `count`
    /// in the whole batch.
    start: Usage,
    /// What claims may add. `inline` covers notes too.
    room: Usage,
    starts_batch: bool,
    /// Only the Sender and readers of statistics lock this.
    parts: Mutex<Option<Parts>>,
}

struct Parts {
    buffer: Buffer,
    grant: Grant,
    previous: Option<Arc<Chunk>>,
}

/// What a record has beyond its inline bytes. Notes lie unaligned at the end of the buffer.
struct Note {
    value: Option<Owned>,
    token: u64,
    index: u32,
    at: u32,
    charged: u32,
    partition: Option<u32>,
    has_token: bool,
    account: Account,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    inline: u32,
    wire: u32,
    count: u32,
    notes: u32,
}

/// The most that a batch may hold.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub bytes: usize,
    pub records: u32,
}

/// The sole right to write one record's bytes, which must be used.
#[must_use]
pub(super) struct Claim<'a> {
    chunk: &'a Chunk,
    before: Usage,
    len: usize,
}

/// A record has been added to its batch.
pub(super) struct Committed {
    pub ticket: Ticket,
    /// The batch's length before the record, and with it.
    pub grew: (usize, usize),
    /// The Sender is waiting for this.
    pub watched: bool,
}

// SAFETY: `data` points into the buffer in `parts`. Claims never overlap, and the buffer is
// read or moved only once the chunk is complete. All else is `Send` and `Sync` by itself.
unsafe impl Send for Chunk {}
// SAFETY: as above.
unsafe impl Sync for Chunk {}

impl Usage {
    #[inline(always)]
    const fn unpack(word: u64) -> Self {
        const fn field(word: u64, from: u32, to: u32) -> u32 {
            ((word >> from) & ((1 << (to - from)) - 1)) as u32
        }
        Self {
            inline: field(word, 0, WIRE_SHIFT),
            wire: field(word, WIRE_SHIFT, COUNT_SHIFT),
            count: field(word, COUNT_SHIFT, NOTES_SHIFT),
            notes: field(word, NOTES_SHIFT, 63),
        }
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self {
            inline: self.inline + other.inline,
            wire: self.wire + other.wire,
            count: self.count + other.count,
            notes: self.notes + other.notes,
        }
    }
}

impl Chunk {
    /// Seals `previous`, and builds its successor with room taken for `draft`. That continues the
    /// batch if the record fits `limits`. `publish` must make the chunk the lane's newest and
    /// return true, or leave no trace of it.
    pub(super) fn succeed(
        previous: Option<&Arc<Self>>,
        (mut buffer, grant): (Buffer, Grant),
        limits: Limits,
        topic: &Arc<str>,
        draft: &Draft,
        publish: impl FnOnce(Arc<Self>) -> bool,
    ) -> Option<First> {
        let length_after = |base_timestamp: i64, before: Usage| {
            Deltas {
                timestamp: draft.timestamp - base_timestamp,
                offset: before.count,
            }
            .record_len(draft.body_len)
        };
        let continued = previous
            .map(|chunk| (chunk, chunk.seal()))
            .filter(|(chunk, end)| {
                end.count < limits.records
                    && Seat::reaches(draft.timestamp - chunk.base_timestamp)
                    && end.wire as usize + length_after(chunk.base_timestamp, *end) <= limits.bytes
            });
        let (receipt, base_timestamp, before) = match continued {
            Some((chunk, end)) => (
                chunk.receipt,
                chunk.base_timestamp,
                Usage {
                    inline: 0,
                    notes: 0,
                    ..end
                },
            ),
            None => (
                Mint::new(Receipt::new(topic.clone(), draft.timestamp)),
                draft.timestamp,
                Usage::default(),
            ),
        };
        let len = length_after(base_timestamp, before);
        let own = Usage {
            inline: (len - draft.detached) as u32,
            wire: len as u32,
            count: 1,
            notes: draft.notes(),
        };
        let start = before.plus(own);
        let capacity = u32::try_from(buffer.bytes.len()).expect("a record is under 4 GiB");
        let free = capacity
            .checked_sub(own.inline + own.notes * NOTE_LEN as u32)
            .expect("the buffer holds the record");

        prefetch::start(buffer.bytes.as_ptr(), buffer.bytes.len());
        let chunk = Arc::new(Self {
            claims: AtomicU64::new(0),
            committed: AtomicU32::new(0),
            pinned: AtomicBool::new(false),
            max_timestamp: AtomicI64::new(draft.timestamp),
            base_timestamp,
            receipt,
            data: buffer.bytes.as_mut_ptr(),
            witness: Witness::default(),
            capacity,
            start,
            room: Usage {
                inline: free.min(MOST.inline),
                wire: limits
                    .bytes
                    .saturating_sub(start.wire as usize)
                    .min(MOST.wire as usize) as u32,
                count: limits.records.saturating_sub(start.count).min(MOST.count),
                notes: MOST.notes,
            },
            starts_batch: continued.is_none(),
            parts: Mutex::new(Some(Parts {
                buffer,
                grant,
                previous: previous.cloned(),
            })),
        });
        if publish(chunk.clone()) {
            return Some(First { chunk, before, len });
        }
        if chunk.starts_batch {
            // SAFETY: nobody else has seen this mint, and it has issued nothing.
            drop(unsafe { receipt.close(0) });
        }
        None
    }

    /// Takes room for `draft`, unless the chunk is sealed or full.
    #[inline(always)]
    pub(super) fn claim(&self, draft: &Draft) -> Option<Claim<'_>> {
        let timestamp = draft.timestamp - self.base_timestamp;
        if !Seat::reaches(timestamp) {
            return None;
        }
        let mut word = self.claims.load(Relaxed);
        loop {
            let used = Usage::unpack(word);
            let before = self.start.plus(used);
            let len = Deltas {
                timestamp,
                offset: before.count,
            }
            .record_len(draft.body_len);
            let (inline, notes) = (len - draft.detached, used.notes + draft.notes());
            let fits = word & SEALED == 0
                && used.inline as usize + inline + notes as usize * NOTE_LEN
                    <= self.room.inline as usize
                && used.wire as usize + len <= self.room.wire as usize
                && used.count < self.room.count
                && notes <= self.room.notes;
            if !fits {
                return None;
            }
            let added = inline as u64
                | (len as u64) << WIRE_SHIFT
                | 1 << COUNT_SHIFT
                | u64::from(draft.notes()) << NOTES_SHIFT;
            // Release: whoever seals the chunk sees what this caller has parked before. The
            // record's own bytes are published by `committed`.
            match self
                .claims
                .compare_exchange_weak(word, word + added, Release, Relaxed)
            {
                Ok(_) => {
                    return Some(Claim {
                        chunk: self,
                        before,
                        len,
                    });
                }
                Err(current) => word = current,
            }
        }
    }

    /// Refuses all later claims, and returns what has been taken.
    fn seal(&self) -> Usage {
        self.start
            .plus(Usage::unpack(self.claims.fetch_or(SEALED, Acquire)))
    }

    pub(super) fn close(&self) {
        self.seal();
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity as usize
    }

    /// The batch's length so far.
    pub(super) fn batch_len(&self) -> usize {
        self.taken().wire as usize
    }

    /// How many records this chunk's batch has, with those before it that are still linked.
    pub(super) fn records(self: Arc<Self>) -> u64 {
        let previous =
            |chunk: &Arc<Self>| chunk.with_parts(|parts| parts.as_ref()?.previous.clone());
        let mut ends_batch = true;
        std::iter::successors(Some(self), previous)
            .filter(|chunk| std::mem::replace(&mut ends_batch, chunk.starts_batch))
            .map(|chunk| u64::from(chunk.taken().count))
            .sum()
    }

    fn taken(&self) -> Usage {
        self.start.plus(Usage::unpack(self.claims.load(Relaxed)))
    }

    /// Whether the chunk is sealed with every claim committed. If not, the next commit says so.
    fn is_complete(&self) -> bool {
        let claims = self.claims.load(Relaxed);
        let all_in = |committed: u32| committed & !WATCHED == Usage::unpack(claims).count + 1;
        // Acquire: sees the bytes that each Release in `commit` published.
        claims & SEALED != 0
            && (all_in(self.committed.load(Acquire))
                || all_in(self.committed.fetch_or(WATCHED, AcqRel)))
    }

    fn with_parts<T>(&self, use_parts: impl FnOnce(&mut Option<Parts>) -> T) -> T {
        use_parts(&mut self.parts.lock().ignore_poison())
    }

    /// Unlinks the batches before this chunk's, and with `own` that one too, oldest first.
    pub(super) fn detach(self: &Arc<Self>, own: bool) -> Vec<Sealed> {
        let previous = |chunk: &Self, unlink: bool| {
            chunk.with_parts(|parts| {
                let link = &mut parts.as_mut()?.previous;
                if unlink { link.take() } else { link.clone() }
            })
        };
        let (mut batches, mut chunks) = (Vec::new(), Vec::new());
        let mut taking = own;
        let mut next = Some(self.clone());
        while let Some(chunk) = next {
            let starts_batch = chunk.starts_batch;
            next = previous(&chunk, taking || starts_batch);
            if taking {
                chunks.push(chunk);
            }
            if taking && starts_batch {
                chunks.reverse();
                batches.push(Sealed(std::mem::take(&mut chunks)));
            }
            taking |= starts_batch;
        }
        batches.reverse();
        batches
    }
}

/// A published chunk, with the claim of the record that starts it.
pub(super) struct First {
    pub chunk: Arc<Chunk>,
    before: Usage,
    len: usize,
}

impl First {
    pub(super) fn starts_batch(&self) -> bool {
        self.chunk.starts_batch
    }

    pub(super) fn commit(
        self,
        draft: &Draft,
        record: &mut (impl Appendable + ?Sized),
        grant: Option<Grant>,
    ) -> (Committed, Arc<Chunk>) {
        (
            Claim {
                chunk: &self.chunk,
                before: self.before,
                len: self.len,
            }
            .commit(draft, record, grant),
            self.chunk,
        )
    }
}

impl Claim<'_> {
    /// The address and the length of a record that is copied whole.
    #[inline(always)]
    pub(super) fn span(&self) -> (usize, usize) {
        (
            self.chunk.data.addr() + self.before.inline as usize,
            self.len,
        )
    }

    /// Writes `record`, which `draft` was made from and claimed for. `grant` pays for a value
    /// that stays in its own buffer.
    #[inline(always)]
    pub(super) fn commit(
        self,
        draft: &Draft,
        record: &mut (impl Appendable + ?Sized),
        grant: Option<Grant>,
    ) -> Committed {
        let Self { chunk, before, len } = self;
        let inline = len - draft.detached;
        let deltas = Deltas {
            timestamp: draft.timestamp - chunk.base_timestamp,
            offset: before.count,
        };
        // SAFETY: the claim alone covers these bytes. They are in bounds and initialised, and the
        // buffer stays put until this record is committed.
        let out = unsafe {
            std::slice::from_raw_parts_mut(chunk.data.add(before.inline as usize), inline)
        };
        prefetch::behind(chunk.data, chunk.capacity(), before.inline as usize, inline);
        let body = record.body();
        body.write(deltas.write(out, draft.body_len), draft.detached > 0);

        if draft.notes() > 0 {
            let note = Note {
                index: before.count,
                at: before.inline + (inline - body.headers.encoded_len()) as u32,
                charged: grant.map_or(0, |grant| grant.bytes as u32),
                account: grant.map_or(Account::UNKNOWN, |grant| grant.account),
                value: if draft.detached > 0 {
                    record.take_value()
                } else {
                    None
                },
                token: draft.tag.token.unwrap_or(0),
                has_token: draft.tag.token.is_some(),
                partition: draft.tag.partition,
            };
            prefetch::notes(chunk.note(before.notes).cast());
            // SAFETY: the claim alone covers this note's place, as it does the bytes above.
            unsafe { chunk.note(before.notes).write_unaligned(note) };
        }
        let grew = (before.wire as usize, before.wire as usize + len);
        // SAFETY: this call has consumed the claim.
        unsafe { chunk.commit(before.count, draft.timestamp, draft.pinned, grew) }
    }
}

impl Chunk {
    /// Publishes record `index` of the batch, which has been written.
    ///
    /// # Safety
    /// It is called once for each claim.
    #[inline(always)]
    unsafe fn commit(
        &self,
        index: u32,
        timestamp: i64,
        pinned: bool,
        grew: (usize, usize),
    ) -> Committed {
        self.witness.part();
        if timestamp > self.max_timestamp.load(Relaxed) {
            self.max_timestamp.fetch_max(timestamp, Relaxed);
        }
        if pinned {
            self.pinned.store(true, Relaxed);
        }
        // SAFETY: the mint is closed with the batch's count of claims, and this is one of them.
        let receipt: Counted<Receipt> = unsafe { self.receipt.issue() };
        let seat = Seat::new(index, timestamp - self.base_timestamp);
        // Release: publishes the record and all of the above to the Acquire in `is_complete`.
        let watched = self.committed.fetch_add(1, Release) & WATCHED != 0;
        Committed {
            ticket: Ticket { receipt, seat },
            grew,
            watched,
        }
    }

    fn note(&self, nth: u32) -> *mut Note {
        self.data
            .wrapping_add(self.capacity() - (nth as usize + 1) * NOTE_LEN)
            .cast()
    }
}
