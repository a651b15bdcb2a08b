//! Asks for the cache lines that the next records will be written to.
//!
//! The Sender's core read those lines last, when the buffer held an earlier batch. Without this,
//! each record's commit waits for them to come back, which takes several times as long as the
//! rest of an append.

use super::draft::DETACH_LEN;
use crate::prefetch::{LINE, for_reading, for_writing};

/// Far enough for a line to arrive in time, when one thread appends small records to one lane.
const AHEAD: usize = 1024;

/// How far ahead to ask in a chunk of `capacity`. A lane with small chunks is written to seldom,
/// and there may be thousands such, whose lines would crowd each other out of the cache.
#[inline(always)]
fn distance(capacity: usize) -> usize {
    (capacity / 16).min(AHEAD)
}

/// `bytes` are about to be copied. The claim comes first, and no load can overtake that.
#[inline(always)]
pub(crate) fn source(bytes: &[u8]) {
    (0..3).for_each(|line| for_reading(bytes.as_ptr().wrapping_add(line * LINE)));
    // A copy of this length reads its end first, and is over before the processor sees a pattern.
    if (4 * LINE..DETACH_LEN).contains(&bytes.len()) {
        value(&bytes[3 * LINE..]);
        for_reading(&bytes[bytes.len() - 1]);
    }
}

/// The processor follows a longer value by itself, once it has seen this much.
pub(super) fn value(bytes: &[u8]) {
    let lines = bytes.chunks(LINE).take(128);
    lines.for_each(|line| for_reading(line.as_ptr()));
}

/// A note is being written at `note`. The next ones lie below it.
#[inline(always)]
pub(super) fn notes(note: *const u8) {
    (4..6).for_each(|line| for_writing(note.wrapping_sub(line * LINE)));
}

/// A chunk of `capacity` starts at `data`.
pub(super) fn start(data: *const u8, capacity: usize) {
    (0..distance(capacity) + 2 * LINE)
        .step_by(LINE)
        .for_each(|offset| for_writing(data.wrapping_add(offset)));
}

/// A record is being written to the `len` bytes at `at` in a chunk.
#[inline(always)]
pub(super) fn behind(data: *const u8, capacity: usize, at: usize, len: usize) {
    let next = at + len + distance(capacity);
    // What lies past the end belongs to some other chunk, which another core may be reading.
    if next + 2 * LINE > capacity {
        return;
    }
    // Three lines cover a usual record with no branch that its length could upset.
    (0..3).for_each(|line| for_writing(data.wrapping_add(next + line * LINE)));
    let mut offset = 3 * LINE;
    while offset < len.min(2 * AHEAD) {
        for_writing(data.wrapping_add(next + offset));
        offset += LINE;
    }
}

/// A claim is about to be made on the chunk whose control block is at `control`.
#[inline(always)]
pub(super) fn control(control: *const u8) {
    for_writing(control);
    for_writing(control.wrapping_add(LINE));
}

/// Other threads append to the chunk too, and it was last seen filled up to `data`. The next
/// record's lines then come over together with the claim word, and not after it.
#[inline(always)]
pub(super) fn contended(data: *const u8) {
    (0..6).for_each(|line| for_writing(data.wrapping_add(line * LINE)));
}
