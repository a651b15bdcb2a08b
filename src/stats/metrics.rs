//! Passes snapshots on to the `metrics` crate's recorder.

use std::collections::{BTreeMap, BTreeSet};

use metrics::Label;

use super::{
    BrokerState, ClusterStats, ConsumerStats, ContainerStats, Distribution, MAX_NAMES,
    ProducerStats,
};

/// The most partitions that get series of their own.
const MAX_PARTITIONS: usize = 1024;

/// A series' name and labels.
type Key = (String, Vec<Label>);

/// Publishes one client's snapshots through the `metrics` crate. Needs the `metrics` feature.
///
/// It has no thread or timer: give it a snapshot when you are scraped, or every few seconds.
///
/// Every series has the label `client`. Over its life it labels at most 257 topics, 257 brokers
/// and 1024 partitions; later ones are only in the client's totals. A gauge of a broker or a
/// partition that has gone is set to 0.
///
/// ```
/// # fn example(producer: &kafjet::Producer) {
/// let mut metrics = kafjet::stats::Metrics::new("orders");
/// metrics.record_producer(&producer.stats());
/// # }
/// ```
#[derive(Debug)]
pub struct Metrics {
    client: Label,
    /// The labels that have been given out, by what they name.
    admitted: BTreeMap<&'static str, BTreeSet<Vec<Label>>>,
    /// The gauges of the last snapshot.
    gauges: BTreeSet<Key>,
}

/// The series that share some labels.
struct Series<'a> {
    prefix: &'static str,
    labels: Vec<Label>,
    gauges: &'a mut BTreeSet<Key>,
}

impl Metrics {
    /// `client` must tell this client from the others in the process.
    pub fn new(client: impl Into<String>) -> Self {
        Self {
            client: Label::new("client", client.into()),
            admitted: BTreeMap::new(),
            gauges: BTreeSet::new(),
        }
    }

    /// Publishes `kafjet_producer_*`, `kafjet_topic_*` and what all clients have.
    pub fn record_producer(&mut self, stats: &ProducerStats) {
        let before = std::mem::take(&mut self.gauges);
        let mut all = self.series("producer", []);
        all.gauge("queued_records", stats.queued_records);
        all.gauge("queued_bytes", stats.queued_bytes);
        all.gauge("buffer_memory_bytes", stats.buffer_memory);
        all.counter("written_records", stats.written_records);
        all.counter("failed_records", stats.failed_records);
        all.counter("refused_records", stats.refused_records);
        for (name, kinds) in [("failures", &stats.failures), ("refusals", &stats.refusals)] {
            for (kind, records) in kinds {
                (self.series("producer", [Label::new("kind", *kind)])).counter(name, *records);
            }
        }
        for (name, topic) in &stats.topics {
            let labels = [Label::new("topic", name.clone())];
            let Some(mut series) = self.bounded("topic", MAX_NAMES + 1, labels) else {
                continue;
            };
            series.counter("written_records", topic.written_records);
            series.counter("failed_records", topic.failed_records);
            series.counter("batches", topic.batch_bytes.count);
            series.counter("bytes", topic.batch_bytes.sum);
            series.counter("uncompressed_bytes", topic.uncompressed_bytes);
            series.quantiles("batch_records", &topic.batch_records, 1.0);
            series.quantiles("batch_bytes", &topic.batch_bytes, 1.0);
        }
        self.finish(stats.healthy, &stats.cluster, &before);
    }

    /// Publishes `kafjet_consumer_*`, `kafjet_partition_*` and what all clients have.
    pub fn record_consumer(&mut self, stats: &ConsumerStats) {
        let before = std::mem::take(&mut self.gauges);
        self.consumer(stats);
        self.finish(stats.healthy, &stats.cluster, &before);
    }

    /// Publishes `kafjet_container_*`, and all that its consumer has.
    pub fn record_container(&mut self, stats: &ContainerStats) {
        let before = std::mem::take(&mut self.gauges);
        let mut all = self.series("container", []);
        all.gauge("paused", stats.paused.into());
        all.gauge("workers", stats.workers);
        all.gauge("busy_workers", stats.busy_workers);
        all.gauge("stalled_workers", stats.stalled_workers);
        all.gauge("retrying_partitions", stats.retrying_partitions);
        all.counter("handled_records", stats.handled_records);
        all.counter("batches", stats.batches);
        all.counter("failures", stats.failures);
        all.counter("recovered_records", stats.recovered_records);
        self.consumer(&stats.consumer);
        self.finish(stats.healthy, &stats.consumer.cluster, &before);
    }

    fn consumer(&mut self, stats: &ConsumerStats) {
        let mut all = self.series("consumer", []);
        all.gauge("lag", stats.lag);
        all.gauge("partitions", stats.partitions.len() as u64);
        all.gauge("buffered_bytes", stats.buffered_bytes);
        all.counter("fetched_records", stats.fetched_records);
        all.counter("fetched_bytes", stats.fetched_bytes);
        all.counter("commits", stats.commits);
        all.counter("failed_commits", stats.failed_commits);
        all.counter("assignment_changes", stats.assignment_changes);
        all.counter("lost_partitions", stats.lost_partitions);
        for partition in &stats.partitions {
            let labels = [
                Label::new("topic", partition.topic.clone()),
                Label::new("partition", partition.partition.to_string()),
            ];
            if let Some(lag) = partition.lag
                && let Some(mut series) = self.bounded("partition", MAX_PARTITIONS, labels)
            {
                series.gauge("lag", lag);
            }
        }
    }

    /// Publishes what all clients have, and clears those of `before` that were not set again.
    fn finish(&mut self, healthy: bool, cluster: &ClusterStats, before: &BTreeSet<Key>) {
        self.series("client", []).gauge("healthy", healthy.into());
        for (cause, count) in &cluster.connection_failures {
            let series = self.series("client", [Label::new("cause", *cause)]);
            series.counter("connection_failures", *count);
        }
        for broker in &cluster.brokers {
            let labels = [Label::new("broker", broker.address.clone())];
            let Some(mut series) = self.bounded("broker", MAX_NAMES + 1, labels) else {
                continue;
            };
            series.gauge("up", (broker.state == BrokerState::Up).into());
            series.gauge("down", (broker.state == BrokerState::Down).into());
            series.gauge("in_flight", broker.in_flight);
            series.counter("requests", broker.requests);
            series.counter("retries", broker.retries);
            series.counter("errors", broker.errors);
            series.counter("timeouts", broker.timeouts);
            series.counter("disconnects", broker.disconnects);
            series.counter("throttled_milliseconds", broker.throttled_millis);
            series.counter("sent_bytes", broker.sent_bytes);
            series.counter("received_bytes", broker.received_bytes);
            series.quantiles("round_trip_seconds", &broker.round_trip_micros, 1e6);
            series.quantiles("queue_time_seconds", &broker.queue_time_micros, 1e6);
        }
        before
            .difference(&self.gauges)
            .for_each(|gone| set(gone, 0.0));
    }

    fn series(
        &mut self,
        prefix: &'static str,
        labels: impl IntoIterator<Item = Label>,
    ) -> Series<'_> {
        Series {
            prefix,
            labels: [self.client.clone()].into_iter().chain(labels).collect(),
            gauges: &mut self.gauges,
        }
    }

    /// As [`series`](Self::series), unless `most` other sets of labels have had this prefix.
    fn bounded(
        &mut self,
        prefix: &'static str,
        most: usize,
        labels: impl Into<Vec<Label>>,
    ) -> Option<Series<'_>> {
        let (admitted, labels) = (self.admitted.entry(prefix).or_default(), labels.into());
        if admitted.len() < most {
            admitted.insert(labels.clone());
        }
        admitted
            .contains(&labels)
            .then(|| self.series(prefix, labels))
    }
}

impl Series<'_> {
    fn counter(&self, name: &str, value: u64) {
        let name = format!("kafjet_{}_{name}_total", self.prefix);
        metrics::counter!(name, self.labels.clone()).absolute(value);
    }

    fn gauge(&mut self, name: &str, value: u64) {
        self.gauge_with(name, None, value as f64);
    }

    fn quantiles(&mut self, name: &str, of: &Distribution, divisor: f64) {
        for (quantile, value) in [
            ("0.5", of.p50),
            ("0.95", of.p95),
            ("0.99", of.p99),
            ("1", of.max),
        ] {
            let label = Label::new("quantile", quantile);
            self.gauge_with(name, Some(label), value as f64 / divisor);
        }
    }

    fn gauge_with(&mut self, name: &str, label: Option<Label>, value: f64) {
        let labels: Vec<_> = self.labels.iter().cloned().chain(label).collect();
        let key = (format!("kafjet_{}_{name}", self.prefix), labels);
        set(&key, value);
        self.gauges.insert(key);
    }
}

fn set((name, labels): &Key, value: f64) {
    metrics::gauge!(name.clone(), labels.clone()).set(value);
}
