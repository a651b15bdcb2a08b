//! The consumer's statistics and health.

use std::time::Instant;

use super::Consumer;
use super::chunk::Chunk;
use super::lane::Lane;
use super::stock::Stock;
use crate::error::{Error, ErrorKind};
use crate::stats::{ConsumerStats, PartitionStats};

impl Consumer {
    /// What the consumer holds, and has done. It does not wait for a broker, a hook or a reader,
    /// and takes time in proportion to the partitions assigned.
    pub fn stats(&self) -> ConsumerStats {
        let mut stock = self.shared.lock();
        let mut stats = ConsumerStats {
            buffered_bytes: (stock.fetched.used() + stock.decoded.used()) as u64,
            partitions: stock.lanes.values_mut().map(describe).collect(),
            ..stock.counts.clone()
        };
        drop(stock);
        (stats.partitions).sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        let lags = stats
            .partitions
            .iter()
            .filter_map(|partition| partition.lag);
        ConsumerStats {
            healthy: self.health().is_ok(),
            lag: lags.fold(0, u64::saturating_add),
            cluster: self.shared.cluster_tally.snapshot(Instant::now()),
            ..stats
        }
    }

    /// Whether the consumer is open and being read, and any broker is up. It sends nothing and
    /// does not wait: it goes by what the connections have shown.
    ///
    /// # Errors
    /// With the cause, if the consumer is closed or has stopped, has left its group for want of
    /// reads, its thread has been blocked for `request.timeout.ms`, or it can reach no broker.
    /// Also until the first broker has answered.
    pub fn health(&self) -> Result<(), Error> {
        let stock = self.shared.lock();
        match &stock.closed {
            Some(closed) => Err(closed.clone()),
            None if stock.is_stalled => {
                let message = "nothing has been read for max.poll.interval.ms";
                Err(Error::new(ErrorKind::Stalled, message))
            }
            None => {
                let limit = self.shared.settings.client.request_timeout;
                (self.shared.pulse).check(limit, "consumer", "a dialer or an assignor")?;
                self.shared.cluster_tally.health()
            }
        }
    }
}

impl Stock {
    pub(super) fn count_fetched(&mut self, chunks: &[Chunk]) {
        for chunk in chunks {
            let records = &mut self.counts.fetched_records;
            *records = records.saturating_add(chunk.announced as u64);
            self.counts.fetched_bytes += chunk.data.len() as u64;
        }
    }
}

fn describe(lane: &mut Lane) -> PartitionStats {
    // Read first, so that it is never past the position.
    let done = lane.finished().map(|point| point.offset);
    let position = lane.position().map(|point| point.offset);
    let lag = |(end, position): (i64, i64)| end.saturating_sub(position).try_into().unwrap_or(0);
    PartitionStats {
        topic: lane.source.topic.to_string(),
        partition: lane.source.partition,
        position,
        done,
        end: lane.end,
        lag: lane.end.zip(position).map(lag),
        queued_bytes: lane.queued as u64,
        paused: lane.paused,
    }
}
