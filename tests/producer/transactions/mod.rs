//! Transactions, under both protocols.

mod faults;
mod misuse;

use kafjet::testing::{Api, ErrorCode, Fault, Release, TopicConfig};
use kafjet::{
    Error, ErrorKind, GroupMetadata, PartitionOffset, Producer, ProducerConfig, Transaction,
};

use crate::support::*;

/// Runs `test` for each `transaction.version`, with a config that has a `transactional.id`.
fn both(test: impl Fn(&Rig, ProducerConfig, i16)) {
    for version in [1, 2] {
        println!("transaction.version {version}");
        let rig = Rig::new(2, 2);
        rig.cluster.set_transaction_version(version);
        test(&rig, rig.config().transactional_id("id"), version);
    }
}

#[track_caller]
fn begin(producer: &Producer) -> Transaction {
    wait(producer.begin_transaction()).unwrap()
}

/// A transaction that has written `value` to partition 0.
#[track_caller]
fn holding(producer: &Producer, value: &str) -> Transaction {
    let transaction = begin(producer);
    write(&transaction, 0, value);
    transaction
}

#[track_caller]
fn commit_one(producer: &Producer, value: &str) {
    wait(holding(producer, value).commit()).unwrap();
}

#[track_caller]
fn kind_of<T: std::fmt::Debug>(call: impl Future<Output = Result<T, Error>>) -> ErrorKind {
    wait(call).unwrap_err().kind()
}

fn send_offset(transaction: &Transaction, offset: i64) -> Result<(), Error> {
    let group = GroupMetadata::new("group");
    wait(transaction.send_offsets([PartitionOffset::new(TOPIC, 0, offset)], &group))
}

#[test]
fn records_and_offsets_are_committed_or_aborted_together() {
    both(|rig, config, _| {
        let producer = start(config);
        for (offset, value, commit) in [
            (1, "a", true),
            (2, "b", false),
            (3, "c", true),
            (4, "d", false),
        ] {
            let transaction = holding(&producer, value);
            send(&transaction, 1, value);
            send_offset(&transaction, offset).unwrap();
            assert!(!rig.committed(0).contains(&value.into()));
            if commit {
                wait(transaction.commit())
            } else {
                wait(transaction.abort())
            }
            .unwrap();
        }
        assert_eq!([rig.committed(0), rig.committed(1)], [["a", "c"]; 2]);
        assert_eq!(rig.cluster.committed_offset("group", TOPIC, 0), Some(3));
        wait(producer.close(PATIENCE)).unwrap();
    });
}

#[test]
fn a_plain_thread_runs_transactions_and_waits_for_its_groups_memory() {
    let rig = Rig::new(1, 1);
    let producer = start(rig.config().transactional_id("id").buffer_memory(64 << 10));
    let values = numbered(200, 1000);
    for (offset, commit) in [(1, true), (2, false)] {
        let transaction = producer.begin_transaction_blocking().unwrap();
        for group in values.chunks(20) {
            let records = group.iter().map(|value| record(value));
            transaction.send_all_blocking(records).unwrap();
        }
        let offsets = [PartitionOffset::new(TOPIC, 0, offset)];
        let group = GroupMetadata::new("group");
        transaction.send_offsets_blocking(offsets, &group).unwrap();
        match commit {
            true => transaction.commit_blocking().unwrap(),
            false => transaction.abort_blocking().unwrap(),
        }
    }
    producer.last_commit_blocking().unwrap();
    assert_eq!(rig.committed(0), values);
    assert_eq!(rig.cluster.committed_offset("group", TOPIC, 0), Some(1));
}

#[test]
fn the_protocol_goes_by_the_finalized_feature_and_not_by_the_versions_offered() {
    both(|rig, config, version| {
        let producer = start(config);
        for _ in 0..2 {
            let transaction = holding(&producer, "x");
            send_offset(&transaction, 1).unwrap();
            wait(transaction.commit()).unwrap();
        }
        let used = [Api::Produce, Api::EndTxn, Api::TxnOffsetCommit]
            .map(|api| rig.proxy.traffic().versions(api));
        let added =
            [Api::AddPartitionsToTxn, Api::AddOffsetsToTxn].map(|api| rig.requests(api) > 0);
        let expected = match version {
            1 => ([11, 4, 4], true, [(0, 0), (0, 1)]),
            _ => ([13, 5, 5], false, [(0, 0), (1, 0)]),
        };
        assert_eq!(
            (used, added),
            (expected.0.map(|version| vec![version]), [expected.1; 2])
        );
        assert_eq!(rig.stamps(0), expected.2);
    });
}

#[test]
fn transactions_work_on_older_releases_and_across_an_upgrade() {
    let rig = Rig::new(1, 1);
    let producer = start(rig.config().transactional_id("id"));
    for release in [Release::V2_1, Release::V3_9, Release::Latest] {
        rig.cluster.stop_broker(1);
        rig.cluster.mimic(release);
        rig.cluster.start_broker(1);
        wait(producer.partitions(TOPIC, PATIENCE)).unwrap();
        wait(holding(&producer, "aborted").abort()).unwrap();
        commit_one(&producer, "x");
    }
    assert_eq!(rig.committed(0), ["x"; 3]);
}

#[test]
fn an_empty_transaction_sends_no_end() {
    both(|rig, config, _| {
        let producer = start(config);
        wait(begin(&producer).commit()).unwrap();
        wait(begin(&producer).abort()).unwrap();
        assert_eq!(rig.requests(Api::EndTxn), 0);
    });
}

#[test]
fn a_commit_flushes_and_fails_if_an_unawaited_record_did() {
    both(|rig, config, _| {
        let producer = start(config.lingering());
        for bad in [1, 99] {
            let transaction = begin(&producer);
            let inits = rig.requests(Api::InitProducerId);
            rig.cluster
                .fail_partition(TOPIC, 1, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
            send(&transaction, 0, "aborted");
            send(&transaction, bad, "fails");
            let abort = rig.once(Api::EndTxn, Fault::HoldRequest);
            let commit = transaction.commit();
            // A record for a missing partition can fail before the coordinator hears of anything.
            if bad == 1 {
                abort.wait_for_fired(1);
                assert_eq!(rig.requests(Api::InitProducerId), inits);
            }
            abort.release();
            assert_eq!(kind_of(commit), ErrorKind::AbortRequired);
            rig.cluster.fail_partition(TOPIC, 1, None);
        }
        let transaction = begin(&producer);
        (0..2).for_each(|partition| drop(send(&transaction, partition, "kept")));
        wait(transaction.commit()).unwrap();
        assert_eq!([rig.committed(0), rig.committed(1)], [["kept"]; 2]);
        wait(producer.close(PATIENCE)).unwrap();
    });
}

#[test]
fn a_record_that_is_handed_back_does_not_stop_the_commit() {
    both(|rig, config, _| {
        let producer = start(config.max_request_size(1000));
        let transaction = holding(&producer, "kept");
        let refused = transaction.try_send(record(&"x".repeat(1000)));
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::TooLarge);
        wait(transaction.commit()).unwrap();
        assert_eq!(rig.committed(0), ["kept"]);
    });
}

#[test]
fn a_transaction_whose_every_record_failed_is_still_aborted() {
    both(|rig, config, _| {
        let producer = start(config);
        let transaction = begin(&producer);
        rig.once(Api::Produce, Fault::Error(ErrorCode::TRANSACTION_ABORTABLE));
        wait(send(&transaction, 0, "fails")).unwrap_err();
        assert_eq!(
            wait(send(&transaction, 1, "too late")).unwrap_err().kind(),
            ErrorKind::AbortRequired
        );
        assert_eq!(
            send_offset(&transaction, 1).unwrap_err().kind(),
            ErrorKind::AbortRequired
        );
        wait(transaction.abort()).unwrap();
        assert_eq!(rig.requests(Api::EndTxn), 1);
        commit_one(&producer, "kept");
        assert_eq!(rig.committed(0), ["kept"]);
    });
}

#[test]
fn an_abort_fails_what_was_not_sent_and_none_of_it_joins_the_next_transaction() {
    both(|rig, config, _| {
        let producer = start(config.lingering());
        // The first round is sent before the topic's metadata has come.
        for _ in 0..2 {
            let transaction = begin(&producer);
            let held = rig.always(Api::Metadata, Fault::HoldReply);
            let unsent = send(&transaction, 0, "aborted");
            let aborted = transaction.abort();
            check(
                wait(unsent).unwrap_err(),
                ErrorKind::Aborted,
                kafjet::Outcome::NotWritten,
                "aborted",
            );
            held.release();
            wait(aborted).unwrap();
            let transaction = begin(&producer);
            send(&transaction, 0, "kept");
            wait(transaction.commit()).unwrap();
        }
        assert_eq!(rig.log(0), ["kept"; 2]);
    });
}

#[test]
fn offsets_of_a_member_that_lost_its_partitions_doom_the_transaction() {
    both(|rig, config, _| {
        let producer = start(config);
        let transaction = holding(&producer, "aborted");
        rig.once(
            Api::TxnOffsetCommit,
            Fault::Error(ErrorCode::ILLEGAL_GENERATION),
        );
        assert_eq!(
            send_offset(&transaction, 1).unwrap_err().broker_code(),
            Some(ErrorCode::ILLEGAL_GENERATION.0)
        );
        assert_eq!(kind_of(transaction.commit()), ErrorKind::AbortRequired);
        commit_one(&producer, "kept");
        assert_eq!(
            (
                rig.committed(0),
                rig.cluster.committed_offset("group", TOPIC, 0)
            ),
            (vec!["kept".into()], None)
        );
    });
}

#[test]
fn offsets_go_with_the_members_generation_and_id() {
    both(|rig, config, _| {
        let (tap, config) = Tap::on(config);
        let producer = start(config);
        let transaction = begin(&producer);
        let mut group = GroupMetadata::new("group");
        (group.generation, group.member_id) = (3, "member".into());
        let sent = transaction.send_offsets([PartitionOffset::new(TOPIC, 0, 1)], &group);
        let refusal = wait(sent).unwrap_err().broker_code();
        assert_eq!(refusal, Some(ErrorCode::ILLEGAL_GENERATION.0));
        let member = b"\0\0\0\x03\x07member";
        assert!(
            tap.state()
                .written
                .windows(member.len())
                .any(|bytes| bytes == member)
        );
        assert_eq!(rig.cluster.committed_offset("group", TOPIC, 0), None);
    });
}

#[test]
fn a_batch_that_is_too_large_is_split_inside_a_transaction() {
    both(|rig, config, _| {
        rig.cluster
            .alter_topic(TOPIC, TopicConfig::new(2).max_message_bytes(20_000));
        let producer = start(config);
        let transaction = holding(&producer, "first");
        let values = numbered(3000, 200);
        let deliveries = send_each(&transaction, 0, &values);
        wait(transaction.commit()).unwrap();
        assert_eq!(offsets(deliveries), (1..=3000).collect::<Vec<_>>());
        assert!(rig.committed(0)[1..] == values);
    });
}
