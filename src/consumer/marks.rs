//! Which of a block's records have been handed out, and which of those are done.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
#[cfg(not(kafjet_loom))]
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

#[cfg(kafjet_loom)]
use loom::sync::atomic::{AtomicU32, AtomicU64};

use super::bell::Bell;
use super::lineage::Lineage;

/// Set in the cursor while no record may be handed out.
const CLOSED: u32 = 1 << 31;

/// An offset, with the leader epoch under which the log had it, or -1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Point {
    pub offset: i64,
    pub epoch: i32,
}

/// It outlives its block, and holds none of the records' bytes.
pub(super) struct Marks {
    /// The index of the next record to hand out, and [`CLOSED`].
    cursor: AtomicU32,
    len: u32,
    done: Box<[AtomicU64]>,
    /// Where each run of consecutive offsets of one epoch starts.
    runs: Vec<(u32, Point)>,
    /// The topic that the records are of. It is set before any is handed out.
    pub lineage: OnceLock<Lineage>,
    pub bell: Arc<Bell>,
}

impl Point {
    pub(super) fn at(offset: i64) -> Self {
        Self { offset, epoch: -1 }
    }
}

impl Marks {
    /// The offsets of `points` rise. Ends of one epoch vouch for the records between them. If a
    /// damaged log has other epochs there, the last record's is still safe to name: it ends after
    /// all of them, so a leader that has them reports no truncation.
    pub(super) fn new(
        points: impl ExactSizeIterator<Item = Point> + DoubleEndedIterator + Clone,
        bell: Arc<Bell>,
    ) -> Self {
        let len = points.len() as u32;
        let ends = points.clone().next().zip(points.clone().next_back());
        let is_one_run = ends.is_some_and(|(first, last)| {
            first.epoch == last.epoch && last.offset - first.offset + 1 == i64::from(len)
        });
        let (mut runs, mut expected) = (Vec::new(), None);
        for (index, point) in (0..if is_one_run { 1 } else { len }).zip(points) {
            if expected != Some(point) {
                runs.push((index, point));
            }
            let offset = point.offset + 1;
            expected = Some(Point { offset, ..point });
        }
        Self {
            cursor: AtomicU32::new(0),
            len,
            done: (0..len.div_ceil(64)).map(|_| AtomicU64::new(0)).collect(),
            runs,
            lineage: OnceLock::new(),
            bell,
        }
    }

    /// Hands out up to `most` records, each to one caller only.
    #[inline]
    pub(super) fn claim(&self, most: u32) -> Option<Range<u32>> {
        // Relaxed: the word publishes nothing. A closed cursor is above any length.
        let end = |start: u32| start.saturating_add(most).min(self.len);
        let advance = |start| (start < self.len).then(|| end(start));
        let start = self.cursor.fetch_update(Relaxed, Relaxed, advance).ok()?;
        Some(start..end(start))
    }

    pub(super) fn close(&self) {
        self.cursor.fetch_or(CLOSED, Relaxed);
    }

    pub(super) fn open(&self) {
        self.cursor.fetch_and(!CLOSED, Relaxed);
    }

    pub(super) fn claimed(&self) -> u32 {
        self.cursor.load(Relaxed) & !CLOSED
    }

    #[inline]
    pub(super) fn mark(&self, mut records: Range<u32>) {
        while !records.is_empty() {
            let (word, bit) = (records.start / 64, records.start % 64);
            let count = (records.end - records.start).min(64 - bit);
            // SeqCst: either the engine sees this mark, or `progress` sees that it is watching.
            self.done[word as usize].fetch_or(u64::MAX >> (64 - count) << bit, SeqCst);
            records.start += count;
        }
        self.bell.progress();
    }

    pub(super) fn first_unclaimed(&self) -> Option<Point> {
        self.point(self.claimed(), self.len)
    }

    /// The first record that was handed out and is not done.
    pub(super) fn first_unfinished(&self) -> Option<Point> {
        let mut words = (0..).zip(self.done.iter().map(|word| word.load(SeqCst)));
        let (index, word) = words.find(|(_, word)| *word != u64::MAX)?;
        self.point(index * 64 + word.trailing_ones(), self.claimed())
    }

    fn point(&self, index: u32, limit: u32) -> Option<Point> {
        let runs_begun = self.runs.partition_point(|(start, _)| *start <= index);
        let (start, point) = *self.runs[..runs_begun].last().filter(|_| index < limit)?;
        let offset = point.offset + i64::from(index - start);
        Some(Point { offset, ..point })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_unfinished_record_is_found_whatever_the_order_of_marks() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in [1, 63, 64, 65, 128, 300] {
            let mut offsets: Vec<i64> = rng.choose_multiple(0..400, len);
            offsets.sort();
            let marks = Marks::new(offsets.iter().map(|at| Point::at(*at)), Arc::default());
            assert_eq!(marks.first_unfinished(), None);
            let mut claims: Vec<_> = std::iter::from_fn(|| marks.claim(rng.u32(1..80))).collect();
            rng.shuffle(&mut claims);
            while let Some(first) = claims.iter().map(|claim| claim.start).min() {
                let expected = Point::at(offsets[first as usize]);
                assert_eq!(marks.first_unfinished(), Some(expected));
                marks.mark(claims.pop().unwrap());
            }
            assert_eq!(marks.first_unfinished(), None);
        }
    }

    #[test]
    fn a_closed_block_hands_out_nothing_and_keeps_its_place() {
        let marks = Marks::new([5, 6, 9].map(Point::at).into_iter(), Arc::default());
        assert_eq!(marks.claim(2), Some(0..2));
        marks.close();
        assert_eq!(marks.claim(1), None);
        assert_eq!(marks.first_unclaimed(), Some(Point::at(9)));
        marks.open();
        assert_eq!(marks.claim(u32::MAX), Some(2..3));
    }
}
