//! One assigned partition: what has been fetched for it, handed out, and finished.
//!
//! ```text
//! finished ≤ position ≤ after ≤ fetch_at
//!  handed out | current | queue | not fetched
//! ```

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use uuid::Uuid;

use super::Offset;
use super::block::Block;
use super::chunk::Chunk;
use super::marks::Point;
use super::meter::Charge;
use super::progress::Progress;
use crate::error::Error;
use crate::{PartitionOffset, TopicPartition};

/// Names one assignment of a partition. An id is never used again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct LaneId(pub u64);

/// Names a lane between two jumps, so that an answer from before a seek is not taken for news.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    pub lane: LaneId,
    era: u64,
}

pub(super) struct Lane {
    pub source: TopicPartition,
    pub stamp: Stamp,
    /// What is being looked up. Until it is found, `after` and `fetch_at` mean nothing.
    pub seeking: Option<Seeking>,
    pub fetch_at: Point,
    after: Point,
    current: Option<Arc<Block>>,
    /// The response that `current` came in, which it keeps in memory.
    pinned: Option<Arc<Charge>>,
    pub queue: VecDeque<Item>,
    /// The fetched bytes that `queue` stands for.
    pub queued: usize,
    pub progress: Progress,
    /// The offset that the group has, or is about to be sent.
    pub offered: Option<i64>,

    pub paused: bool,
    /// A rebalance is giving it or taking it.
    pub in_transit: bool,
    /// It is being revoked.
    pub leaving: bool,
    /// A reset chose the position, which must be committed before a record is handed out.
    pub unsaved: bool,
    /// The last records went to a `poll`, whose successor will mark them.
    pub polled: bool,
    /// Its prefetch was dropped to make room, and nothing is fetched until a reader asks.
    pub dormant: bool,
    /// The queue ends in a failure, and nothing is fetched until that has been handed out.
    pub failed: bool,
    /// A failure has just been handed out, so the engine is to wait before it tries again.
    pub must_rest: bool,
    /// How often a reader has come to it.
    pub reads: u64,
    pub waker: Option<Waker>,
    /// The offset at which a reader would have to wait, when a broker last said.
    pub end: Option<i64>,
    pub upstream: Upstream,
}

/// What only the engine knows about a lane.
#[derive(Default)]
pub(super) struct Upstream {
    /// The leader's id and epoch.
    pub leader: Option<(i32, i32)>,
    pub topic_id: Uuid,
    /// The leader epoch under which `fetch_at` is known to be in the log.
    pub validated: Option<i32>,
    /// The length of the batch at `fetch_at`, if the last answer showed it.
    pub next_len: Option<usize>,
    /// A nearer broker that the leader named, and until when to use it.
    pub replica: Option<(i32, Instant)>,
    /// A request about its position is under way.
    pub asked: bool,
    /// The lowest position that it has had.
    pub origin: Option<i64>,
    /// The position that a commit is under way for, after a reset.
    pub saving: Option<Point>,
    pub retry_at: Option<Instant>,
    pub failures: u32,
    pub end_announced: bool,
    /// The number of the last response that had records for it.
    pub served: u64,
    /// [`Lane::reads`], and when it was first seen to be that.
    pub read_at: Option<(u64, Instant)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Seeking {
    pub target: Offset,
    /// The log's end, which some targets need first.
    pub end: Option<i64>,
    /// `auto.offset.reset` chose it, and not the application.
    pub is_reset: bool,
}

pub(super) struct Item {
    /// Its place among all that has arrived for any lane.
    pub ticket: u64,
    pub wire_len: usize,
    /// The response that it is part of.
    pub response: Option<Arc<Charge>>,
    pub content: Content,
}

pub(super) enum Content {
    Raw {
        chunk: Chunk,
        /// It is not decoded until a reader reaches it.
        deferred: bool,
    },
    /// A thread is decoding it, as the job of this number.
    Busy(u64),
    Ready {
        block: Block,
        _memory: Charge,
    },
    End,
    Failed(Error),
}

/// What a reader finds.
pub(super) enum Front {
    Records(Arc<Block>),
    End(PartitionOffset),
    /// The first item is not decoded, or is a failure.
    Raw,
    Busy,
    Failed,
    Nothing,
}

impl Lane {
    pub(super) fn new(id: LaneId, source: TopicPartition) -> Self {
        Self {
            source,
            stamp: Stamp { lane: id, era: 0 },
            seeking: Some(Seeking::new(Offset::Committed, false)),
            fetch_at: Point::at(0),
            after: Point::at(0),
            current: None,
            pinned: None,
            queue: VecDeque::new(),
            queued: 0,
            progress: Progress::default(),
            offered: None,
            paused: false,
            in_transit: false,
            leaving: false,
            unsaved: false,
            polled: false,
            dormant: false,
            failed: false,
            must_rest: false,
            reads: 0,
            waker: None,
            end: None,
            upstream: Upstream::default(),
        }
    }

    /// The next record to hand out.
    pub(super) fn position(&self) -> Option<Point> {
        let unclaimed = self
            .current
            .as_ref()
            .and_then(|block| block.marks.first_unclaimed());
        self.seeking
            .is_none()
            .then(|| unclaimed.unwrap_or(self.after))
    }

    /// How far a commit may go.
    pub(super) fn finished(&mut self) -> Option<Point> {
        // Read first: a record that a stream claims meanwhile is at or after it.
        let position = self.position()?;
        let unfinished = self.progress.first_unfinished();
        Some(
            unfinished
                .filter(|first| first.offset < position.offset)
                .unwrap_or(position),
        )
    }

    /// Changes whenever a reader comes, or a stream takes a record.
    pub(super) fn activity(&self) -> u64 {
        let claimed = self
            .current
            .as_ref()
            .map_or(0, |block| block.marks.claimed());
        (self.reads << 32).wrapping_add(claimed.into())
    }

    pub(super) fn is_drained(&self) -> bool {
        self.queue.is_empty()
            && self
                .current
                .as_ref()
                .is_none_or(|block| block.marks.first_unclaimed().is_none())
    }

    pub(super) fn is_readable(&self) -> bool {
        !self.paused && !self.in_transit && !self.unsaved
    }

    /// Stops streams from taking records without the lock, until a reader has come again.
    pub(super) fn interrupt(&self) {
        if let Some(block) = &self.current {
            block.marks.close();
        }
    }

    /// Goes on from `target`, once that has been looked up.
    pub(super) fn seek(&mut self, target: Offset, is_reset: bool) {
        self.jump(Point::at(0));
        match target {
            Offset::At(offset) => self.jump(Point::at(offset)),
            _ => self.seeking = Some(Seeking::new(target, is_reset)),
        }
    }

    /// Goes on from `point`. Unfinished records before it still hold commits back.
    pub(super) fn jump(&mut self, point: Point) {
        self.interrupt();
        (self.current, self.pinned) = (None, None);
        (self.after, self.seeking, self.unsaved) = (point, None, false);
        self.drop_prefetch();
        (self.upstream.retry_at, self.must_rest, self.dormant) = (None, false, false);
    }

    /// Drops the queue, which will be fetched again.
    pub(super) fn drop_prefetch(&mut self) {
        self.queue.clear();
        (self.queued, self.fetch_at, self.failed) = (0, self.after, false);
        self.stamp.era += 1;
        let upstream = &mut self.upstream;
        (upstream.validated, upstream.asked, upstream.end_announced) = (None, false, false);
        upstream.next_len = None;
    }

    /// Moves on to the first thing that a reader can use.
    pub(super) fn front(&mut self) -> Front {
        loop {
            self.release_spent();
            if let Some(block) = &self.current {
                block.marks.open();
                return Front::Records(block.clone());
            }
            match self.queue.front().map(|item| &item.content) {
                None => return Front::Nothing,
                Some(Content::Raw { .. }) => return Front::Raw,
                Some(Content::Busy(_)) => return Front::Busy,
                Some(Content::Failed(_)) => return Front::Failed,
                Some(Content::End | Content::Ready { .. }) => {}
            }
            let Some((Content::Ready { block, .. }, response)) = self.pop() else {
                return Front::End(self.after.offset_of(&self.source));
            };
            self.after = block.next;
            self.progress.push(block.marks.clone());
            (self.current, self.pinned) = (Some(Arc::new(block)), response);
        }
    }

    /// The failure that keeps it from having a position.
    pub(super) fn failure(&self) -> Option<Error> {
        match &self.queue.front()?.content {
            Content::Failed(error) if self.seeking.is_some() => Some(error.clone()),
            _ => None,
        }
    }

    /// Hands out the failure at the front. What failed is tried again after a while.
    pub(super) fn take_failure(&mut self) -> Option<Error> {
        let (Content::Failed(error), _) = self.pop()? else {
            return None;
        };
        self.drop_prefetch();
        self.must_rest = true;
        Some(error)
    }

    /// Lets go of the block that was being handed out, if none of it is left.
    pub(super) fn release_spent(&mut self) {
        let is_spent = |block: &mut Arc<Block>| block.marks.first_unclaimed().is_none();
        if self.current.take_if(is_spent).is_some() {
            self.pinned = None;
        }
    }

    pub(super) fn holds_fetched(&self) -> bool {
        self.queued > 0 || self.current.is_some()
    }

    /// Lets go of all that has not been handed out.
    pub(super) fn evict(&mut self) {
        self.interrupt();
        self.after = self.position().unwrap_or(self.after);
        (self.current, self.pinned) = (None, None);
        self.drop_prefetch();
    }

    fn pop(&mut self) -> Option<(Content, Option<Arc<Charge>>)> {
        let item = self.queue.pop_front()?;
        self.queued -= item.wire_len;
        Some((item.content, item.response))
    }
}

impl Seeking {
    pub(super) fn new(target: Offset, is_reset: bool) -> Self {
        Self {
            target,
            end: None,
            is_reset,
        }
    }
}

impl Point {
    pub(super) fn offset_of(self, source: &TopicPartition) -> PartitionOffset {
        let mut offset = PartitionOffset::new(&*source.topic, source.partition, self.offset);
        offset.leader_epoch = Some(self.epoch).filter(|epoch| *epoch >= 0);
        offset
    }
}
