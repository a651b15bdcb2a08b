//! Takes one record from the caller to its lane, waiting for memory if it must.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Instant;

use super::accumulator::{Draft, Line, Need, Refusal, Target, Ticket, Turn, Urgency};
use super::chain::partitioner::Placement;
use super::delivery::result_of;
use super::local::Local;
use super::shared::Shared;
use super::{Action, Record, SendError};
use crate::error::{Error, ErrorKind};

/// A record that is measured and has a lane.
pub(super) struct Routed {
    pub draft: Draft,
    /// The topic's place in the thread's [`Local`].
    pub topic: usize,
    pub partition: Option<u32>,
}

/// A caller's place among those that wait for memory. Dropping it gives the place up.
struct Waiting<'a> {
    shared: &'a Shared,
    turn: Turn,
    need: Need,
}

impl Shared {
    /// Runs the chain on `record`, and appends it if that needs no wait.
    #[inline(always)]
    pub(super) fn offer(&self, record: &mut Record<'_>) -> Result<Ticket, Refusal> {
        match self.chain.prepare(record).map_err(Refusal::Invalid)? {
            Action::Send => self
                .append_quickly(record)
                .map_or_else(|| self.append(record, None), Ok),
            Action::Filter => self.filter(record).map_err(Refusal::Invalid),
        }
    }

    /// Never gives [`Refusal::Closed`].
    #[inline(never)]
    pub(super) fn append(
        &self,
        record: &mut Record<'_>,
        turn: Option<Turn>,
    ) -> Result<Ticket, Refusal> {
        self.with_local(|local| {
            let mut second_try = false;
            loop {
                let Routed {
                    draft,
                    topic,
                    partition,
                } = self.route(local, record).map_err(Refusal::Invalid)?;
                let known = local.at(topic);
                let target = Target {
                    topic: &known.topic,
                    partition,
                };
                let appended = self
                    .accumulator
                    .check_order(target, turn, || draft.need())
                    .and_then(|()| {
                        self.accumulator.append(
                            target,
                            known.cursors.of(partition),
                            &draft,
                            record,
                            None,
                        )
                    });
                match appended {
                    // Looking the topic up again tells a forgotten one from a closed producer.
                    Err(Refusal::Closed) => local.forget(),
                    // A keyless record need not wait for a partition that is held up.
                    Err(Refusal::Full(Need {
                        line: Line::Lane { .. },
                        ..
                    })) if !second_try => {
                        known.sticky.release();
                        second_try = true;
                    }
                    appended => return appended,
                }
            }
        })
    }

    /// Checks and measures `record`, and chooses its lane.
    #[inline(always)]
    pub(super) fn route(&self, local: &mut Local, record: &Record<'_>) -> Result<Routed, Error> {
        let timestamp = match record.timestamp {
            None => local.clock.now(),
            Some(millis @ 0..) => millis,
            Some(millis) => return Err(negative(ErrorKind::InvalidRecord, "timestamp", millis)),
        };
        let mut draft = Draft::new(&self.accumulator, record, timestamp, self.chain.observes);
        self.accumulator.check_size(&draft)?;
        let (topic, count) = local.find(&self.accumulator, record.topic())?;
        let partition = match record.partition {
            None if count > 0 => {
                let known = local.at(topic);
                let budget = &self.accumulator.budget;
                let placement = Placement {
                    topic: &known.topic,
                    budget,
                    count,
                    key: record.key_bytes(),
                    value: record.value_bytes(),
                };
                Some(
                    self.chain
                        .partitioning
                        .choose(&placement, draft.len(), &mut known.sticky)?,
                )
            }
            Some(partition @ ..0) => {
                return Err(negative(
                    ErrorKind::UnknownPartition,
                    "partition",
                    partition.into(),
                ));
            }
            Some(partition) if partition.cast_unsigned() < count => Some(partition.cast_unsigned()),
            // It may have been added since we asked, so the Sender asks again before it refuses.
            asked => {
                draft.park(asked.map(i32::cast_unsigned));
                None
            }
        };
        Ok(Routed {
            draft,
            topic,
            partition,
        })
    }

    /// Gives a filtered record its outcome.
    #[cold]
    pub(super) fn filter(&self, record: &Record<'_>) -> Result<Ticket, Error> {
        if let Some(closed) = self.accumulator.topics.closed() {
            return Err(closed);
        }
        let ticket = self.with_local(|local| self.filtered_ticket(local, record))?;
        self.acknowledge_filtered(record, &ticket);
        Ok(ticket)
    }

    pub(super) fn filtered_ticket(
        &self,
        local: &mut Local,
        record: &Record<'_>,
    ) -> Result<Ticket, Error> {
        let timestamp = record.timestamp.unwrap_or_else(|| local.clock.now());
        let (topic, _) = local.find(&self.accumulator, record.topic())?;
        Ok(local.at(topic).topic.filtered_ticket(timestamp))
    }

    pub(super) fn acknowledge_filtered(&self, record: &Record<'_>, ticket: &Ticket) {
        self.chain
            .acknowledge(record.delivery_token(), result_of(ticket.clone()));
    }

    /// Repeats `attempt` whenever it is this caller's turn and memory may be free, for up to
    /// `max.block.ms`. Dropping the future leaves no trace.
    pub(super) async fn wait_for_memory<T>(
        &self,
        need: Need,
        mut attempt: impl FnMut(Turn) -> Result<T, Refusal>,
    ) -> Result<T, Error> {
        // The producer's own threads are the ones that would free the memory.
        if self.settings.max_block.is_zero() || self.is_own_thread() {
            return Err(self.full.clone());
        }
        let (turn, is_first) = self
            .accumulator
            .budget
            .gate
            .join(need, Instant::now() + self.settings.max_block);
        let mut waiting = Waiting {
            shared: self,
            turn,
            need,
        };
        if is_first {
            // The Sender keeps the deadline, so that callers need no timer.
            self.accumulator.doorbell.ring(Urgency::Now);
        }
        poll_fn(|cx| waiting.poll(cx, &mut attempt)).await
    }

    /// Hands `record` back to the application, and counts that.
    #[cold]
    pub(super) fn refuse(&self, error: Error, record: Record<'_>) -> SendError {
        self.refusals.count(error.kind());
        SendError::refused(error, record)
    }

    pub(super) fn error_for(&self, refusal: Refusal) -> Error {
        match refusal {
            Refusal::Full(_) => self.full.clone(),
            Refusal::Closed => self.why_closed(),
            Refusal::Invalid(error) => error,
        }
    }
}

impl Waiting<'_> {
    fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        attempt: &mut impl FnMut(Turn) -> Result<T, Refusal>,
    ) -> Poll<Result<T, Error>> {
        let Self { shared, turn, need } = self;
        let gate = &shared.accumulator.budget.gate;
        loop {
            if !gate.listen(*turn, cx.waker()) {
                let millis = shared.settings.max_block.as_millis();
                let waited = format_args!("waited {millis} ms (max.block.ms) for memory");
                return Poll::Ready(Err(shared
                    .accumulator
                    .topics
                    .closed()
                    .unwrap_or_else(|| shared.full.causing(ErrorKind::Full, waited))));
            }
            match attempt(*turn) {
                Err(Refusal::Full(now)) => {
                    if let Some(closed) = shared.accumulator.topics.closed() {
                        return Poll::Ready(Err(closed));
                    }
                    if now == *need {
                        return Poll::Pending;
                    }
                    *need = now;
                    // What it now waits for may have come meanwhile, and woken nobody.
                    if !gate.update(*turn, now, &shared.accumulator.budget) {
                        return Poll::Pending;
                    }
                }
                result => return Poll::Ready(result.map_err(|refusal| shared.error_for(refusal))),
            }
        }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.shared.accumulator.budget.gate.leave(self.turn);
    }
}

#[cold]
fn negative(kind: ErrorKind, what: &str, value: i64) -> Error {
    Error::new(
        kind,
        format_args!("a record's {what} can't be negative, and this one's is {value}"),
    )
}
