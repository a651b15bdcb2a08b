//! The usual send, in a straight line: a small record, for a known topic, with memory to spare.
//!
//! Anything else, and every refusal, is left to [admission](super::admission), which then finds
//! the record untouched.

use super::Record;
use super::accumulator::{Draft, Target, Ticket, prefetch};
use super::chain::partitioner::Placement;
use super::shared::Shared;
use crate::protocol::record::Body;

/// A record's parts, which the compiler can keep apart from the record itself.
struct Parts<'a> {
    topic: &'a str,
    body: Body<'a>,
    /// Negative for the partitioner's choice, and for the time of the send.
    partition: i64,
    timestamp: i64,
}

impl Shared {
    /// `record` must have passed the interceptors.
    #[inline(always)]
    pub(super) fn append_quickly(&self, record: &Record<'_>) -> Option<Ticket> {
        let is_usual = record.key.has_bytes()
            && record.value.has_bytes()
            && record.delivery_token().is_none()
            && !self.chain.partitioning.is_custom()
            && record.timestamp.is_none_or(|millis| millis >= 0);
        if !is_usual {
            return None;
        }
        self.append_parts(&Parts {
            topic: record.topic(),
            body: record.body(),
            partition: record
                .partition
                .map_or(-1, |partition| partition.cast_unsigned().into()),
            timestamp: record.timestamp.unwrap_or(-1),
        })
    }

    /// Compiled once, and not in each caller.
    #[inline(never)]
    fn append_parts(&self, parts: &Parts<'_>) -> Option<Ticket> {
        if let Some(value) = parts.body.value {
            prefetch::source(value);
        }
        let accumulator = &self.accumulator;
        let local = &mut *self.local_if_free()?;
        let record = accumulator.small(&parts.body)?;
        let (known, count, clock) = local.find_known(parts.topic)?;
        if !accumulator.lets_small_pass() {
            return None;
        }
        let partition = match u32::try_from(parts.partition) {
            Ok(partition) => Some(partition).filter(|partition| *partition < count)?,
            Err(_) => {
                let Body { key, value, .. } = parts.body;
                let placement = Placement {
                    topic: &known.topic,
                    budget: &accumulator.budget,
                    count,
                    key,
                    value,
                };
                let len = Draft::small(record.len(), 0, false).len();
                (self.chain.partitioning).builtin(&placement, len, &mut known.sticky)
            }
        };
        let target = Target {
            topic: &known.topic,
            partition: Some(partition),
        };
        let cursor = known.cursors.of(Some(partition));
        // The clock is read while the chunk's lines are on their way.
        cursor.prefetch();
        let timestamp = if parts.timestamp < 0 {
            clock.now()
        } else {
            parts.timestamp
        };
        accumulator.append_small(target, cursor, record, timestamp, parts.partition >= 0)
    }
}
