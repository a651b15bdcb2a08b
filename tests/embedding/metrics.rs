//! Snapshots as Prometheus text.

use kafjet::stats::{BrokerStats, ConsumerStats, ContainerStats, Metrics, PartitionStats};
use kafjet::testing::{Api, ErrorCode};
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::support::*;

fn rendered(record: impl FnOnce(&mut Metrics)) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || record(&mut Metrics::new("c")));
    recorder.handle().render()
}

#[track_caller]
pub fn assert_has_lines(text: &str, lines: &[&str]) {
    for line in lines {
        assert!(
            text.lines().any(|other| other == *line),
            "no {line} in:\n{text}"
        );
    }
}

#[test]
fn a_producers_counters_are_right_however_often_they_are_recorded() {
    let rig = Rig::new(1, 1);
    let producer = informed(rig.direct());
    write(&producer, 0, "a");
    rig.cluster
        .fail_next(Api::Produce, [ErrorCode::TOPIC_AUTHORIZATION_FAILED]);
    failure(&producer, record("b"));
    producer.try_send(record("c").timestamp(-1)).unwrap_err();
    let text = rendered(|metrics| (0..2).for_each(|_| metrics.record_producer(&producer.stats())));
    let broker = format!(r#"{{client="c",broker="{}"}}"#, rig.cluster.address(1));
    let lines = [
        r#"kafjet_client_healthy{client="c"} 1"#,
        r#"kafjet_producer_written_records_total{client="c"} 1"#,
        r#"kafjet_producer_failures_total{client="c",kind="unauthorized"} 1"#,
        r#"kafjet_producer_refused_records_total{client="c"} 1"#,
        r#"kafjet_producer_refusals_total{client="c",kind="invalid_record"} 1"#,
        r#"kafjet_topic_batch_records{client="c",topic="t",quantile="0.99"} 1"#,
        &format!("kafjet_broker_up{broker} 1"),
        &format!("kafjet_broker_errors_total{broker} 1"),
    ];
    assert_has_lines(&text, &lines);
}

#[test]
fn a_container_has_its_own_health_and_its_consumers_series() {
    let mut stats = ContainerStats::default();
    (
        stats.stalled_workers,
        stats.consumer.healthy,
        stats.consumer.lag,
    ) = (2, true, 9);
    let lines = [
        r#"kafjet_client_healthy{client="c"} 0"#,
        r#"kafjet_container_stalled_workers{client="c"} 2"#,
        r#"kafjet_consumer_lag{client="c"} 9"#,
    ];
    assert_has_lines(
        &rendered(|metrics| metrics.record_container(&stats)),
        &lines,
    );
}

#[test]
fn labels_stay_bounded_as_partitions_and_brokers_come_and_go() {
    let text = rendered(|metrics| {
        for number in 0..1100 {
            let (mut partition, mut broker) = (PartitionStats::default(), BrokerStats::default());
            (partition.topic, partition.partition, partition.lag) = ("t".into(), number, Some(5));
            broker.address = format!("broker-{number}:9092");
            let mut stats = ConsumerStats::default();
            (stats.lag, stats.partitions, stats.cluster.brokers) =
                (5, vec![partition], vec![broker]);
            metrics.record_consumer(&stats);
        }
    });
    let count = |name: &str| text.lines().filter(|line| line.starts_with(name)).count();
    assert_eq!(
        (count("kafjet_partition_lag{"), count("kafjet_broker_up{")),
        (1024, 257)
    );
    let lines = [
        r#"kafjet_consumer_lag{client="c"} 5"#,
        r#"kafjet_partition_lag{client="c",topic="t",partition="0"} 0"#,
    ];
    assert_has_lines(&text, &lines);
}
