//! Finds a partition's first unfinished record, which is as far as a commit may go.

use std::sync::Arc;

use super::lineage::Lineage;
use super::marks::{Marks, Point};

/// The blocks that records were handed out from, in order, until they are done. The last may
/// still be handing out, so it always stays.
#[derive(Default)]
pub(super) struct Progress {
    /// The topic that is being read.
    pub lineage: Option<Lineage>,
    blocks: Vec<Arc<Marks>>,
    sweep_at: usize,
    was_stuck: bool,
}

impl Progress {
    /// Forgets the unfinished records.
    pub(super) fn clear(&mut self) {
        self.blocks.clear();
        (self.sweep_at, self.was_stuck) = (0, false);
    }

    pub(super) fn push(&mut self, marks: Arc<Marks>) {
        if let Some(lineage) = self.lineage {
            marks.lineage.get_or_init(|| lineage);
        }
        self.blocks.push(marks);
        if self.blocks.len() > self.sweep_at {
            self.sweep();
        }
    }

    pub(super) fn first_unfinished(&mut self) -> Option<Point> {
        self.sweep();
        // After a truncation, a later block may have lower offsets.
        let unfinished = self
            .blocks
            .iter()
            .filter_map(|marks| marks.first_unfinished());
        unfinished.min_by_key(|point| point.offset)
    }

    /// Whether the first unfinished record may yet be finished.
    pub(super) fn may_advance(&mut self) -> bool {
        self.first_unfinished().is_some() && !is_abandoned(&self.blocks[0])
    }

    /// Whether a record was let go unfinished. It says so once.
    pub(super) fn has_got_stuck(&mut self) -> bool {
        self.sweep();
        let is_stuck =
            |marks: &Arc<Marks>| is_abandoned(marks) && marks.first_unfinished().is_some();
        self.blocks.first().is_some_and(is_stuck) && !std::mem::replace(&mut self.was_stuck, true)
    }

    /// Forgets finished blocks, and those behind a record that nobody can finish any more. So
    /// what is kept is no more than what the application holds.
    fn sweep(&mut self) {
        let last = self.blocks.pop();
        let mut stuck_at = i64::MAX;
        self.blocks.retain(|marks| {
            // In this order: a record may be marked just before it is let go.
            let abandoned = is_abandoned(marks);
            let first = marks
                .first_unfinished()
                .filter(|first| first.offset < stuck_at);
            if let Some(first) = first.filter(|_| abandoned) {
                stuck_at = first.offset;
            }
            first.is_some()
        });
        self.blocks.extend(last);
        self.sweep_at = 2 * self.blocks.len() + 4;
    }
}

fn is_abandoned(marks: &Arc<Marks>) -> bool {
    let alone = Arc::strong_count(marks) == 1;
    // Acquire: pairs with the Release of the last other owner's drop, to see its marks.
    std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
    alone
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hand_out(progress: &mut Progress, offset: i64) -> Arc<Marks> {
        let marks = Arc::new(Marks::new([Point::at(offset)].into_iter(), Arc::default()));
        progress.push(marks.clone());
        marks.claim(1);
        marks
    }

    #[test]
    fn one_slow_record_holds_the_commit_and_no_memory() {
        let mut progress = Progress::default();
        let slow = hand_out(&mut progress, 0);
        (1..1000).for_each(|offset| hand_out(&mut progress, offset).mark(0..1));
        assert!(progress.blocks.len() < 10);
        assert_eq!(progress.first_unfinished(), Some(Point::at(0)));
        assert!(progress.may_advance() && !progress.has_got_stuck());
        slow.mark(0..1);
        assert_eq!(progress.first_unfinished(), None);
    }

    #[test]
    fn records_that_reuse_truncated_offsets_hold_the_commit_too() {
        let mut progress = Progress::default();
        drop(hand_out(&mut progress, 9));
        let _held = hand_out(&mut progress, 4);
        hand_out(&mut progress, 5).mark(0..1);
        assert_eq!(progress.first_unfinished(), Some(Point::at(4)));
    }

    #[test]
    fn records_that_are_never_marked_take_no_memory() {
        let mut progress = Progress::default();
        (0..1000).for_each(|offset| drop(hand_out(&mut progress, offset)));
        assert!(progress.blocks.len() < 10);
        assert_eq!(progress.first_unfinished(), Some(Point::at(0)));
        assert!(!progress.may_advance());
        assert!(progress.has_got_stuck() && !progress.has_got_stuck());
    }
}
