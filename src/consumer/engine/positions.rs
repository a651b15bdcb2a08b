//! Gives each lane a position: from the group's offset, a seek, or `auto.offset.reset`.
//!
//! Only a broker's word that there is no offset, or that it is out of range, causes a reset.

use super::committed::{Asker, Offsets};
use super::lookups::{Lookup, Seeker};
use super::topics::start_successor;
use super::truncation::Check;
use super::{Engine, REST};
pub(super) use crate::cluster::Setback;
use crate::config::OffsetReset;
use crate::consumer::Offset;
use crate::consumer::lane::{Lane, LaneId, Stamp};
use crate::consumer::lineage::Lineage;
use crate::consumer::marks::Point;
use crate::consumer::order::{Order, Purpose};
use crate::consumer::stock::{Mode, Stock};
use crate::error::{Error, ErrorKind};

impl Engine {
    pub(super) fn step_positions(&mut self, stock: &mut Stock) {
        let (mut uncommitted, mut lookups, mut checks, mut unsaved) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for lane in stock.lanes.values_mut() {
            if lane.seeking.is_none() {
                let origin = lane.upstream.origin.get_or_insert(i64::MAX);
                *origin = lane.fetch_at.offset.min(*origin);
            }
            if std::mem::take(&mut lane.must_rest) {
                lane.upstream.retry_at = Some(self.clock.now + REST);
            }
            if lane
                .upstream
                .retry_at
                .is_some_and(|time| self.clock.has_come(time))
            {
                lane.upstream.retry_at = None;
            }
            if lane.upstream.asked || lane.failed || lane.upstream.retry_at.is_some() {
                continue;
            }
            match (lane.seeking, lane.upstream.leader) {
                (Some(seeking), _) if seeking.target == Offset::Committed => {
                    uncommitted.push(lane.stamp)
                }
                (Some(seeking), Some(leader)) => lookups.push(Lookup {
                    source: lane.source.clone(),
                    leader,
                    seeking,
                    seeker: Seeker::Lane(lane.stamp),
                }),
                // The hook for an assignment may yet choose another position.
                (None, _)
                    if lane.unsaved
                        && lane.upstream.saving.is_none()
                        && (lane.leaving || !lane.in_transit) =>
                {
                    lane.upstream.saving = lane.position();
                    unsaved.push(lane.stamp.lane);
                }
                (None, Some(leader)) => checks.extend(Check::if_needed(lane, leader)),
                (_, None) => {}
            }
        }
        if stock.closed.is_some() {
            return;
        }
        if !unsaved.is_empty() {
            let commit = stock.commit_finished(Purpose::Reset(unsaved.clone()), |lane, _| {
                unsaved.binary_search(&lane.stamp.lane).is_ok()
            });
            drop(stock.order(Order::Commit(commit)));
            self.read_orders(stock);
        }
        self.find_committed(stock, uncommitted);
        self.send_lookups(stock, lookups);
        self.send_truncation_checks(stock, checks);
    }

    fn find_committed(&mut self, stock: &mut Stock, mut stamps: Vec<Stamp>) {
        if stamps.is_empty() {
            return;
        }
        if self.coordinator.is_none() {
            for stamp in stamps {
                // The policy depends on whether the partition is new, which metadata tells.
                if stock.lanes[&stamp.lane].upstream.leader.is_some() {
                    self.start_afresh(stock, stamp.lane);
                    stock.ring = true;
                }
            }
        } else if self.lacks_history() {
            self.ask_history(stock);
        } else {
            // An offset that is about to be replaced would be read, and then committed, again.
            let unsettled = self.commits.partitions();
            stamps.retain(|stamp| !unsettled.contains(&stock.lanes[&stamp.lane].source));
            let partitions: Vec<_> = stamps
                .iter()
                .map(|stamp| stock.lanes[&stamp.lane].source.clone())
                .collect();
            let asker = Asker::Lanes(stamps.clone());
            if !stamps.is_empty() && self.ask_committed(stock, Some(&partitions), asker) {
                stamps.into_iter().for_each(|stamp| stock.set_asked(stamp));
            }
        }
    }

    pub(super) fn start_from_committed(
        &mut self,
        stock: &mut Stock,
        stamp: Stamp,
        offsets: &Offsets,
    ) {
        let Some(lane) = stock.stamped(stamp) else {
            return;
        };
        match offsets.get(&lane.source) {
            Ok(Some(committed)) => {
                match (Lineage::of(&committed), lane.progress.lineage) {
                    (Some(_), _) if self.leaders(&committed.topic).is_empty() => {
                        return self.back_off(lane);
                    }
                    (Some(then), Some(now)) if then.is_replaced_by(now) => {
                        return start_successor(lane);
                    }
                    _ => {}
                }
                lane.jump(Point {
                    offset: committed.offset,
                    epoch: committed.leader_epoch.unwrap_or(-1),
                });
                (lane.offered, lane.upstream.failures) = (Some(committed.offset), 0);
            }
            Ok(None) if lane.upstream.leader.is_some() && !self.lacks_history() => {
                self.start_afresh(stock, stamp.lane)
            }
            Ok(None) => self.back_off(lane),
            Err(setback) => self.set_back(stock, stamp, setback),
        }
    }

    /// Starts a partition that the group has no offset for.
    fn start_afresh(&mut self, stock: &mut Stock, id: LaneId) {
        let Some(lane) = stock.lanes.get_mut(&id) else {
            return;
        };
        lane.offered = None;
        match self.shared.settings.offset_reset {
            Some(OffsetReset::Error) => {
                let message = "there is no committed offset, and auto.offset.reset is none; seek to where it should start";
                let error = Error::new(ErrorKind::NoOffset, message).at(&lane.source, -1, None);
                stock.fail(id, error);
            }
            _ if !self.starts_at_end(&lane.source) => lane.seek(Offset::Beginning, true),
            _ => {
                lane.seek(Offset::End, true);
                // After a rewind, today's end would lie past records that were never finished.
                if let (Some(origin), stamp) = (lane.upstream.origin, lane.stamp) {
                    self.arrive(stock, stamp, Point::at(origin));
                } else if self.shared.settings.offset_reset.is_none() {
                    self.warn_of_new_group();
                }
            }
        }
    }

    pub(super) fn on_out_of_range(&mut self, stock: &mut Stock, stamp: Stamp) {
        let Some(lane) = stock.stamped(stamp) else {
            return;
        };
        // A follower may only be behind, and what has been fetched is still to be read.
        if lane.upstream.replica.take().is_some() || !lane.is_drained() {
            return self.back_off(lane);
        }
        let (partition, offset) = (&lane.source, lane.fetch_at.offset);
        let target = match self.shared.settings.offset_reset {
            Some(OffsetReset::Earliest) => Offset::Beginning,
            Some(OffsetReset::Latest) => Offset::End,
            _ => {
                let message = "the offset is out of range: it is past the end, or records were deleted unread; seek, or set auto.offset.reset";
                let error = Error::new(ErrorKind::OutOfRange, message).at(partition, offset, None);
                return stock.fail(stamp.lane, error);
            }
        };
        tracing::warn!(%partition, offset, ?target, "the offset is out of range, so auto.offset.reset applies");
        lane.seek(target, true);
    }

    /// Puts a lane where a lookup has led.
    pub(super) fn arrive(&mut self, stock: &mut Stock, stamp: Stamp, point: Point) {
        let commits = self.shared.settings.group_id.is_some();
        let Some(lane) = stock.stamped(stamp) else {
            return;
        };
        let is_reset = lane.seeking.is_some_and(|seeking| seeking.is_reset);
        lane.jump(point);
        (lane.unsaved, lane.upstream.failures) = (is_reset && commits, 0);
    }

    pub(super) fn on_reset_saved(
        &mut self,
        stock: &mut Stock,
        lanes: &[LaneId],
        result: Result<(), Error>,
    ) {
        for id in lanes {
            let Some(lane) = stock.lanes.get_mut(id) else {
                continue;
            };
            let saved = lane.upstream.saving.take();
            match &result {
                Ok(()) => lane.unsaved &= saved != lane.position(),
                Err(_) => lane.upstream.retry_at = Some(self.clock.now + REST),
            }
            stock.offer(*id);
        }
        stock.ring = true;
        let is_news = |error: &Error| match error.kind() {
            // A member that has lost its partitions starts them again by itself.
            ErrorKind::NotAssigned => stock.mode != Mode::Subscribed,
            // The coordinator may not have heard of a new topic yet. Fetching tells if it is gone.
            ErrorKind::UnknownTopic => false,
            _ => true,
        };
        if let Some(error) = result.err().filter(is_news) {
            stock.report(error.causing(
                error.kind(),
                "a starting position must be committed before reading",
            ));
        }
    }

    /// Backs a lane off, or stops it with an error.
    pub(super) fn set_back(&mut self, stock: &mut Stock, stamp: Stamp, setback: Setback) {
        let Some(lane) = stock.stamped(stamp) else {
            return;
        };
        if setback.passes {
            tracing::debug!(partition = %lane.source, error = %setback.error, "trying again");
            self.cluster.doubt(&lane.source.topic);
            lane.upstream.replica = None;
            return self.back_off(lane);
        }
        let offset = if lane.seeking.is_some() {
            -1
        } else {
            lane.fetch_at.offset
        };
        let error = setback.error.at(&lane.source, offset, None);
        stock.fail(stamp.lane, error);
    }

    pub(super) fn back_off(&mut self, lane: &mut Lane) {
        lane.upstream.failures = lane.upstream.failures.saturating_add(1);
        lane.upstream.retry_at = self.retry_time(lane.upstream.failures);
        lane.upstream.asked = false;
    }
}
