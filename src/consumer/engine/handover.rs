//! Takes partitions in and gives them up, one change at a time.
//!
//! ```text
//! assign: add the lanes → hook → hand out
//! revoke: stop handing out → a first offset → the next poll → hook, or unfinished records
//!         → commit → remove
//! lose:   remove → hook
//! ```

use std::time::Instant;

use super::Engine;
use super::group::Change;
use crate::consumer::Offset;
use crate::consumer::hooks::RebalanceHook;
use crate::consumer::lane::Lane;
use crate::consumer::stock::Stock;
use crate::{GroupMetadata, TopicPartition};

pub(super) struct Handover {
    partitions: Vec<TopicPartition>,
    is_assignment: bool,
    stage: Stage,
    /// When the application has had its time.
    deadline: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Waits a little for a new group's starting positions to be committed. The next owner may
    /// take the group for an old one, or find the end further on.
    Starting(Instant),
    /// The application is working on records that a poll returned.
    Polling,
    Hook(u64),
    /// With no hook to do so, waits a little for records that streams handed out.
    Draining(Instant),
    Hooked,
    /// Waits until this many commits have their results.
    Committing(u64),
}

impl Engine {
    /// Carries out the member's changes, as far as can be done now.
    pub(super) fn step_handover(&mut self, stock: &mut Stock) {
        let lost = self
            .member
            .as_mut()
            .map(|member| member.take_lost())
            .unwrap_or_default();
        if !lost.is_empty() {
            tracing::warn!(partitions = ?lost, "this member has lost its partitions");
            stock.counts.lost_partitions += lost.len() as u64;
            release(stock, &lost);
            self.history.note_absence();
            self.handover = None;
            // Hooks run in order, so the next assignment's waits for this one.
            self.call(
                stock,
                self.shared.hooks.lost.clone(),
                &lost,
                self.hook_deadline(),
            );
        }
        loop {
            let handover = self.handover.take().or_else(|| self.begin(stock));
            let Some(mut handover) = handover else { break };
            if !self.proceed(stock, &mut handover) {
                self.handover = Some(handover);
                return;
            }
            self.member.iter_mut().for_each(|member| member.settle());
        }
        self.shared.bell.watch(false);
    }

    pub(super) fn on_hook_ended(&mut self, number: u64) {
        if let Some(handover) = self
            .handover
            .as_mut()
            .filter(|handover| handover.stage == Stage::Hook(number))
        {
            handover.stage = Stage::Hooked;
        }
        if let Some(closing) = &mut self.closing {
            closing.on_hook_ended(number);
        }
    }

    fn begin(&mut self, stock: &mut Stock) -> Option<Handover> {
        let deadline = self.hook_deadline();
        Some(match self.member.as_mut()?.next_change()? {
            Change::Assign(partitions) => {
                tracing::info!(?partitions, "assigned");
                stock.counts.assignment_changes += 1;
                partitions
                    .iter()
                    .for_each(|partition| stock.add(partition).in_transit = true);
                let stage = self.call(
                    stock,
                    self.shared.hooks.assigned.clone(),
                    &partitions,
                    deadline,
                );
                Handover {
                    partitions,
                    is_assignment: true,
                    stage: stage.unwrap_or(Stage::Hooked),
                    deadline,
                }
            }
            Change::Revoke(partitions) => {
                tracing::info!(?partitions, "revoking");
                stock.counts.assignment_changes += 1;
                for partition in &partitions {
                    let Ok(lane) = stock.lane(partition) else {
                        continue;
                    };
                    (lane.in_transit, lane.leaving) = (true, true);
                    lane.evict();
                    let waker = lane.waker.take();
                    stock.wakes.extend(waker);
                }
                self.shared.bell.watch(true);
                Handover {
                    partitions,
                    is_assignment: false,
                    stage: Stage::Starting(self.clock.now + self.shared.settings.close_timeout),
                    deadline,
                }
            }
        })
    }

    /// Says whether `handover` is complete.
    fn proceed(&mut self, stock: &mut Stock, handover: &mut Handover) -> bool {
        let (partitions, is_open) = (&handover.partitions, self.closing.is_none());
        let deadline = handover.deadline.min(self.hook_deadline());
        let is_late = self.clock.has_come(deadline);
        let is_working = |stock: &mut Stock, wanted: fn(&Lane) -> bool| {
            is_open
                && !is_late
                && stock
                    .lanes
                    .values_mut()
                    .any(|lane| lane.leaving && wanted(lane) && lane.progress.may_advance())
        };
        loop {
            handover.stage = match handover.stage {
                Stage::Starting(until)
                    if is_open
                        && !is_late
                        && stock.lanes.values().any(|lane| self.is_starting(lane))
                        && !self.clock.has_come(until) =>
                {
                    return false;
                }
                Stage::Starting(_) => Stage::Polling,
                Stage::Polling if is_working(stock, |lane| lane.polled) => return false,
                Stage::Polling => {
                    let hooked = self.call(
                        stock,
                        self.shared.hooks.revoked.clone(),
                        partitions,
                        deadline,
                    );
                    hooked.unwrap_or(Stage::Draining(
                        self.clock.now + self.shared.settings.close_timeout,
                    ))
                }
                Stage::Hook(_) if !is_late => return false,
                Stage::Draining(until)
                    if self.shared.settings.auto_commit
                        && is_working(stock, |_| true)
                        && !self.clock.has_come(until) =>
                {
                    return false;
                }
                Stage::Hook(_) | Stage::Draining(_) | Stage::Hooked if handover.is_assignment => {
                    for partition in partitions {
                        let Ok(lane) = stock.lane(partition) else {
                            continue;
                        };
                        lane.in_transit = false;
                        let id = lane.stamp.lane;
                        stock.offer(id);
                    }
                    return true;
                }
                Stage::Hook(_) | Stage::Draining(_) | Stage::Hooked => {
                    self.shared.bell.watch(false);
                    if self.shared.settings.auto_commit {
                        stock.commit_progress(|lane| lane.leaving);
                    }
                    self.read_orders(stock);
                    Stage::Committing(self.commits.count)
                }
                Stage::Committing(count) => {
                    let limit = handover.deadline + self.shared.settings.max_poll_interval / 20;
                    if !self.commits.has_settled(count) && !self.clock.has_come(limit) {
                        return false;
                    }
                    release(stock, partitions);
                    return true;
                }
            };
        }
    }

    /// Whether `lane` is being given up, and may have no committed offset yet.
    fn is_starting(&self, lane: &Lane) -> bool {
        let is_unplaced = lane.seeking.is_some_and(|seeking| {
            seeking.is_reset
                || seeking.target == Offset::Committed && lane.upstream.origin.is_none()
        });
        lane.leaving
            && !lane.failed
            && (is_unplaced || lane.unsaved)
            && self.starts_at_end(&lane.source)
    }

    /// Leaves a tenth of the rebalance timeout, or half the time for closing, to commit and go on.
    fn hook_deadline(&self) -> Instant {
        let deadline = self.clock.now + self.shared.settings.max_poll_interval * 9 / 10;
        self.closing
            .as_ref()
            .map_or(deadline, |closing| closing.halfway.min(deadline))
    }

    fn call(
        &mut self,
        stock: &mut Stock,
        hook: Option<RebalanceHook>,
        partitions: &[TopicPartition],
        deadline: Instant,
    ) -> Option<Stage> {
        let number = stock.serial();
        self.hooks
            .run_hook(hook?, partitions.to_vec(), deadline, number);
        Some(Stage::Hook(number))
    }
}

fn release(stock: &mut Stock, partitions: &[TopicPartition]) {
    for partition in partitions {
        let lane = stock.lane(partition);
        if lane.is_ok_and(|lane| lane.progress.first_unfinished().is_some()) {
            stock.orphaned_at = Some(stock.reads);
        }
        stock.remove(partition);
    }
}

impl Stock {
    /// The member, for a transaction that holds what was last read.
    ///
    /// The engine joins again by itself, so the member's own identity would let it commit records
    /// that another member has read since. It gets one that the coordinator refuses.
    pub(in crate::consumer) fn transactional_identity(&self) -> Option<GroupMetadata> {
        let mut group = self.group.clone()?;
        if self.has_orphans() {
            (group.generation, group.instance_id) = (group.generation.max(1), None);
            group.member_id = "a member that has lost its partitions".into();
        }
        Some(group)
    }
}
