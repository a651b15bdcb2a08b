//! The producer's statistics and health.

use std::time::Instant;

use super::Producer;
use crate::error::Error;
use crate::stats::ProducerStats;

impl Producer {
    /// What the producer holds, and has done. It waits neither for the Sender nor for a broker,
    /// and takes time in proportion to the partitions in use.
    ///
    /// ```
    /// # fn example(producer: &kafjet::Producer) {
    /// let stats = producer.stats();
    /// println!("{} records queued, {} failed", stats.queued_records, stats.failed_records);
    /// for broker in &stats.cluster.brokers {
    ///     println!("{}: p99 {} µs", broker.address, broker.round_trip_micros.p99);
    /// }
    /// # }
    /// ```
    pub fn stats(&self) -> ProducerStats {
        let (shared, now) = (&self.shared, Instant::now());
        // Before the lanes, so that a batch that leaves its lane meanwhile is not counted twice.
        let taken = shared.tally.snapshot(now);
        let topics = shared.accumulator.topics.all();
        let lanes = topics.iter().flat_map(|topic| topic.all_lanes());
        let refusals = shared.refusals.snapshot();
        ProducerStats {
            healthy: self.health().is_ok(),
            refused_records: refusals.values().sum(),
            refusals,
            queued_records: taken.queued_records + lanes.map(|lane| lane.records()).sum::<u64>(),
            queued_bytes: self.buffered_bytes() as u64,
            buffer_memory: shared.settings.buffer_memory as u64,
            cluster: shared.cluster_tally.snapshot(now),
            ..taken
        }
    }

    /// Whether the producer is open, and any broker is up. It sends nothing and does not wait: it
    /// goes by what the connections have shown. [`partitions`](Self::partitions) asks a broker.
    ///
    /// # Errors
    /// With the cause, if the producer is closed or has stopped, its thread has been blocked for
    /// `request.timeout.ms`, or no broker can be reached. Also until the first broker has answered.
    pub fn health(&self) -> Result<(), Error> {
        let shared = &self.shared;
        if let Some(closed) = shared.accumulator.topics.closed() {
            return Err(closed);
        }
        let limit = shared.settings.client.request_timeout;
        (shared.pulse).check(limit, "producer", "a dialer or a partitioner")?;
        shared.cluster_tally.health()
    }
}
