//! Checked records of one partition, with an index of their fields. Records are views of it.

use std::sync::Arc;

use bytes::Bytes;

use super::bell::Bell;
use super::lineage::Lineage;
use super::marks::{Marks, Point};
use crate::protocol::fields::Fields;
use crate::{PartitionOffset, TopicPartition};

pub(super) struct Block {
    pub source: TopicPartition,
    /// Part of a fetch response, or what that decompressed to.
    pub data: Bytes,
    /// The fields of records that an interceptor changed.
    pub edits: Bytes,
    pub entries: Vec<Entry>,
    /// Where reading goes on after the last record. It is past any hidden ones.
    pub next: Point,
    pub marks: Arc<Marks>,
    /// Dropped after `marks`, so that the engine, once woken, finds them let go.
    _farewell: Farewell,
}

struct Farewell(Arc<Bell>);

/// A [`Point`] in the topic that a block came from.
pub(super) struct Bookmark {
    pub offset: i64,
    epoch: i32,
    lineage: Option<Lineage>,
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub offset: i64,
    pub timestamp: i64,
    pub fields: Fields,
    pub epoch: i32,
    pub log_append_time: bool,
    /// `fields` is about [`Block::edits`].
    pub edited: bool,
}

impl Block {
    pub(super) fn new(
        source: TopicPartition,
        (data, edits): (Bytes, Bytes),
        entries: Vec<Entry>,
        next: Point,
        bell: &Arc<Bell>,
    ) -> Self {
        let marks = Marks::new(entries.iter().map(Entry::point), bell.clone());
        Self {
            source,
            data,
            edits,
            entries,
            next,
            marks: Arc::new(marks),
            _farewell: Farewell(bell.clone()),
        }
    }

    #[inline]
    pub(super) fn buffer(&self, entry: &Entry) -> &Bytes {
        if entry.edited {
            &self.edits
        } else {
            &self.data
        }
    }

    /// Where reading goes on before the record at `index`, which may be one past the last.
    pub(super) fn point(&self, index: u32) -> Bookmark {
        let entry = self.entries.get(index as usize);
        let Point { offset, epoch } = entry.map_or(self.next, Entry::point);
        Bookmark {
            offset,
            epoch,
            lineage: self.marks.lineage.get().copied(),
        }
    }
}

impl Bookmark {
    pub(super) fn offset_of(self, source: &TopicPartition) -> PartitionOffset {
        let Self { offset, epoch, .. } = self;
        let plain = Point { offset, epoch }.offset_of(source);
        plain.stamped(self.lineage)
    }
}

impl Drop for Farewell {
    fn drop(&mut self) {
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        self.0.progress();
    }
}

impl Entry {
    fn point(&self) -> Point {
        Point {
            offset: self.offset,
            epoch: self.epoch,
        }
    }
}
