//! Adds one record to a lane: into its newest chunk if that has room, or else into a new one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::budget::{Charge, Grant, Shortage};
use super::chunk::{Chunk, Committed, Limits};
use super::gate::{Line, Need, Turn};
use super::lane::{Cursor, Lane, signal};
use super::pool::round_up;
use super::receipt::Ticket;
use super::records::{CHUNK_OVERHEAD, Owned};
use super::slot::Content;
use super::{Accumulator, Credit, Draft, Topic, Urgency};
use crate::error::Error;
use crate::protocol::record::Body;
use crate::protocol::small::Small;

/// A lane with no recent batch starts with this much.
pub(super) const FIRST_CHUNK: usize = 512;
/// Chunks double up to here. Large records get up to four times as much.
pub(super) const FULL_CHUNK: usize = 64 << 10;

/// What an append reads a record from.
pub(crate) trait Appendable {
    fn body(&self) -> Body<'_>;

    /// Hands over a value that stays in its own buffer.
    fn take_value(&mut self) -> Option<Owned> {
        None
    }
}

impl Appendable for &Body<'_> {
    #[inline(always)]
    fn body(&self) -> Body<'_> {
        **self
    }
}

/// Where a record goes. With no partition, that is the topic's parking lane.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub topic: &'a Topic,
    pub partition: Option<u32>,
}

pub(crate) enum Refusal {
    Full(Need),
    /// The lane is closed: the topic has been forgotten, or the producer is closed.
    Closed,
    Invalid(Error),
}

impl Target<'_> {
    pub(crate) fn lane(&self) -> &Lane {
        self.topic.lane(self.partition)
    }

    fn line(&self) -> Line {
        Line::Lane {
            topic: self.topic.id,
            partition: self.partition,
        }
    }
}

impl Accumulator {
    /// Refuses a caller that must let others go first. `turn` is its own, if it is waiting.
    #[inline(always)]
    pub(crate) fn check_order(
        &self,
        target: Target<'_>,
        turn: Option<Turn>,
        bytes: impl FnOnce() -> usize,
    ) -> Result<(), Refusal> {
        if self.budget.gate.is_occupied() {
            self.check_order_among_waiters(target, turn, bytes())
        } else {
            Ok(())
        }
    }

    #[cold]
    fn check_order_among_waiters(
        &self,
        target: Target<'_>,
        turn: Option<Turn>,
        bytes: usize,
    ) -> Result<(), Refusal> {
        match self
            .budget
            .gate
            .line_ahead(turn, target.line(), bytes, &self.budget)
        {
            Some(line) => Err(Refusal::Full(Need {
                line,
                bytes,
                account: target.lane().account(),
            })),
            None => Ok(()),
        }
    }

    /// `body`, if it is for [`Self::append_small`].
    #[inline(always)]
    pub(crate) fn small<'a>(&self, body: &'a Body<'a>) -> Option<Small<'a>> {
        Small::new(body, self.small_len)
    }

    /// Whether a newcomer with a small record is certain to have no waiter ahead of it.
    #[inline(always)]
    pub(crate) fn lets_small_pass(&self) -> bool {
        let gate = &self.budget.gate;
        !gate.is_occupied()
            || gate.lets_pass(Draft::small(self.small_len, 0, false).need(), &self.budget)
    }

    /// As [`Self::append`], but it does not say why it refuses.
    #[inline(always)]
    pub(crate) fn append_small(
        &self,
        target: Target<'_>,
        cursor: &mut Cursor,
        record: Small<'_>,
        timestamp: i64,
        pinned: bool,
    ) -> Option<Ticket> {
        let chunk = cursor.chunk.as_ref();
        match chunk
            .and_then(|chunk| chunk.append_small(record, timestamp, pinned, &mut cursor.trail))
        {
            Some(committed) => Some(self.announce(target, committed, 0)),
            None => self.append_small_slowly(target, cursor, record, timestamp, pinned),
        }
    }

    #[cold]
    #[inline(never)]
    fn append_small_slowly(
        &self,
        target: Target<'_>,
        cursor: &mut Cursor,
        record: Small<'_>,
        timestamp: i64,
        pinned: bool,
    ) -> Option<Ticket> {
        let draft = Draft::small(record.len(), timestamp, pinned);
        self.append(target, cursor, &draft, &mut record.body(), None)
            .ok()
    }

    /// Appends `record`, which `draft` was made from. If it is refused, it is left whole.
    #[inline(always)]
    pub(crate) fn append(
        &self,
        target: Target<'_>,
        cursor: &mut Cursor,
        draft: &Draft,
        record: &mut impl Appendable,
        credit: Option<&mut Credit>,
    ) -> Result<Ticket, Refusal> {
        if draft.notes() == 0
            && let Some(chunk) = &cursor.chunk
            && let Some(small) = self.small(&record.body())
            && let Some(committed) =
                chunk.append_small(small, draft.timestamp, draft.pinned, &mut cursor.trail)
        {
            return Ok(self.announce(target, committed, 0));
        }
        if draft.detached == 0
            && let Some(chunk) = &cursor.chunk
            && let Some(claim) = chunk.claim(draft)
        {
            let (start, len) = claim.span();
            cursor.trail.follow(start, len);
            return Ok(self.announce(target, claim.commit(draft, record, None), 0));
        }
        cursor.trail.leave();
        // A copy, so that the draft need not be in memory on the way above.
        self.append_slowly(target, cursor, &{ *draft }, record, credit)
    }

    #[inline(never)]
    fn append_slowly(
        &self,
        target: Target<'_>,
        cursor: &mut Cursor,
        draft: &Draft,
        record: &mut dyn Appendable,
        mut credit: Option<&mut Credit>,
    ) -> Result<Ticket, Refusal> {
        let lane = target.lane();
        let refuse = |shortage| self.refuse(target, draft.need(), shortage);
        // The value's memory comes first, with a chunk's in case it needs one, so that a refusal
        // never has to give memory back.
        let mut prepaid = None;
        if draft.detached > 0 {
            let grant = self
                .fund(lane, draft.need(), credit.as_deref_mut())
                .map_err(refuse)?;
            prepaid = Some(self.budget.charge(grant));
        }
        let value_grant = |prepaid: &mut Option<Charge>| {
            prepaid
                .as_mut()
                .map(|charge| charge.draw(draft.detached_charge))
        };
        loop {
            let newest = lane.newest.load();
            let previous = match &newest {
                Content::Closed => return Err(Refusal::Closed),
                Content::Empty => None,
                Content::Holds(chunk) => Some(chunk),
            };
            if let Some(claim) = previous.and_then(|chunk| chunk.claim(draft)) {
                let committed = claim.commit(draft, record, value_grant(&mut prepaid));
                cursor.chunk = previous.cloned();
                return Ok(self.announce(target, committed, 0));
            }

            let limits = Limits {
                bytes: target
                    .topic
                    .batch_limit
                    .load(Relaxed)
                    .min(target.topic.batch_aim.load(Relaxed)),
                records: self.batch_records,
            };
            let wanted = self.chunk_size(lane, previous, draft, limits);
            let grant = match (
                self.budget.reserve(wanted + CHUNK_OVERHEAD, lane.account()),
                &mut prepaid,
                &mut credit,
            ) {
                (Ok(grant), ..) => grant,
                (Err(_), Some(prepaid), _) => prepaid.draw(draft.space() + CHUNK_OVERHEAD),
                (Err(_), _, Some(credit)) => credit.draw_chunk(lane, draft.space(), wanted),
                (Err(_), None, None) => self
                    .budget
                    .reserve(draft.need(), lane.account())
                    .map_err(refuse)?,
            };
            let buffer = self.pool.take(
                grant.bytes - CHUNK_OVERHEAD,
                draft.space(),
                self.budget.free(),
            );
            let grant = self.budget.trim(grant, buffer.bytes.len() + CHUNK_OVERHEAD);
            let publish = |chunk: Arc<Chunk>| lane.newest.replace(&newest, Content::Holds(chunk));
            let Some(first) = Chunk::succeed(
                previous,
                (buffer, grant),
                limits,
                &target.topic.name,
                draft,
                publish,
            ) else {
                self.budget.release(grant);
                continue;
            };
            let signals = match (previous, first.starts_batch()) {
                (None, _) => signal::STARTED,
                (_, true) => signal::FILLED,
                (_, false) => 0,
            };
            let (committed, chunk) = first.commit(draft, record, value_grant(&mut prepaid));
            cursor.chunk = Some(chunk);
            return Ok(self.announce(target, committed, signals));
        }
    }

    fn fund(
        &self,
        lane: &Lane,
        bytes: usize,
        credit: Option<&mut Credit>,
    ) -> Result<Grant, Shortage> {
        match credit {
            Some(credit) => Ok(credit.draw(lane, bytes)),
            None => self.budget.reserve(bytes, lane.account()),
        }
    }

    fn chunk_size(
        &self,
        lane: &Lane,
        previous: Option<&Arc<Chunk>>,
        draft: &Draft,
        limits: Limits,
    ) -> usize {
        let full = FULL_CHUNK.min(self.budget.limit() / 64).min(limits.bytes);
        let size = match (previous, lane.first_chunk.load(Relaxed) as usize) {
            // The last chunk may have been cut short for want of memory.
            (Some(chunk), _) if draft.space() <= full => {
                let doubled = (2 * chunk.capacity()).max(chunk.batch_len());
                doubled.min(full).max(4 * draft.space()).next_power_of_two()
            }
            (Some(_), _) => draft.space() * (4 * full / draft.space()),
            (None, 0) => FIRST_CHUNK,
            (None, recent) => recent.next_power_of_two().min(full),
        };
        round_up(size.max(draft.space()))
    }

    #[inline(always)]
    fn announce(&self, target: Target<'_>, committed: Committed, mut signals: u8) -> Ticket {
        let (before, after) = committed.grew;
        if before < self.ready_len && self.ready_len <= after {
            signals |= signal::SIZED;
        }
        if signals != 0 {
            self.signal(target, signals);
        }
        if committed.watched {
            self.doorbell.ring(Urgency::Now);
        }
        committed.ticket
    }

    #[cold]
    pub(super) fn refuse(&self, target: Target<'_>, bytes: usize, shortage: Shortage) -> Refusal {
        if self.budget.starve() {
            self.doorbell.ring(Urgency::Now);
        }
        // In the main line, a wait that may be long would hold up every other caller.
        let line = if shortage == Shortage::Total && !self.budget.waits_for_the_stuck(bytes) {
            Line::Main
        } else {
            target.line()
        };
        Refusal::Full(Need {
            line,
            bytes,
            account: target.lane().account(),
        })
    }
}
