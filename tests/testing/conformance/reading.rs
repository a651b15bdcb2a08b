//! Fetches, lookups of offsets, and commits from outside a group.

use kafka_protocol::messages::*;
use kafka_protocol::records::RecordBatchDecoder;

use super::session::{NOBODY, Session, poll};
use crate::client::{Client, Draft, text};
use crate::requests::{self, OUTSIDER, commit, committed, epoch_end, list_offsets};

const FETCH: i16 = 12;

pub fn fetches(s: &mut Session) {
    s.name = "fetches";
    let fetch = |from: &[_]| requests::fetch("fetches", from);
    let stable = |offset| fetch(&[(0, offset)]).with_isolation_level(1);
    s.fetch(
        "an empty log, after a wait",
        &fetch(&[(0, 0)]).with_max_wait_ms(20),
    );

    let (mut waiting, version) = (
        Client::connect(&s.bootstrap),
        s.speaks::<FetchRequest>(FETCH),
    );
    waiting.send(version, &fetch(&[(0, 0)]).with_max_wait_ms(600_000));
    let two = Draft {
        records: "k-",
        ..Draft::PLAIN
    };
    s.write("two records", 0, two);
    s.note_fetch(
        "a wait that a write ends",
        waiting.receive::<FetchRequest>(version).1,
    );

    s.write("two more", 0, two);
    s.write("another partition", 1, two);
    s.fetch("from within a batch", &fetch(&[(0, 1)]));
    s.fetch("past the end", &fetch(&[(0, 5)]).with_max_wait_ms(600_000));
    s.fetch("no such partition", &fetch(&[(2, 0)]));
    let mut both = fetch(&[(1, 0), (0, 0)]);
    s.fetch("one byte in all", &both.clone().with_max_bytes(1));
    both.topics[0].partitions[1].partition_max_bytes = two.encode().len() as i32;
    s.fetch("one batch of each", &both);
    both.topics[0].partitions[0].current_leader_epoch = 9;
    s.fetch("an epoch to come", &both);
    s.fetch(
        "no such session",
        &both.with_session_id(7).with_session_epoch(1),
    );

    let first = s.init("init", NOBODY);
    s.write_in_transaction("write", first, 0);
    s.write("behind the open transaction", 0, Draft::PLAIN);
    s.fetch("committed records", &stable(2));
    s.fetch("all records", &fetch(&[(0, 4)]));
    for isolation in [0, 1] {
        for timestamp in [-1, -2, 0, 1 << 40, 1 << 41] {
            let request = list_offsets("fetches", timestamp).with_isolation_level(isolation);
            let found = |all: &ListOffsetsResponse| all.topics[0].partitions[0].clone();
            let found = found(&s.call(7, &request, |all| found(all).error_code));
            s.note(
                &format!("offset for {timestamp}"),
                found.error_code,
                (found.offset, found.timestamp, found.leader_epoch),
            );
        }
    }
    let second = s.end("abort", first, false);
    s.write_in_transaction("write", second, i32::from(first == second));
    s.end("commit", second, true);
    poll(|| {
        let response = s.client.call(version, &stable(0));
        (response.responses[0].partitions[0].last_stable_offset == 9).then_some(())
    });
    // One batch at a time, since Kafka stops wherever one of its segments ends.
    for offset in [4, 6, 7, 8] {
        s.fetch(
            "after an abort and a commit",
            &stable(offset).with_max_bytes(1),
        );
    }
    for epoch in [0, 1] {
        let found = s.call(4, &epoch_end("fetches", epoch), |_| 0).topics[0]
            .partitions
            .remove(0);
        s.note(
            "the end of an epoch",
            found.error_code,
            (found.leader_epoch, found.end_offset),
        );
    }
}

pub fn commits(s: &mut Session) {
    s.name = "members";
    s.committed("an unknown group", &committed("plain", Some("members")));
    s.commit(
        "a member of an unknown group",
        &commit("plain", (1, "who"), "members", 0),
    );
    s.commit(
        "no such partition",
        &commit("plain", OUTSIDER, "members", 2),
    );
    let mut request = commit("plain", OUTSIDER, "members", 1);
    s.commit("from outside", &request);
    request.topics[0].partitions[0].committed_metadata = Some(text(&"m".repeat(4097)));
    s.commit("too much metadata", &request);
    if s.speaks::<OffsetCommitRequest>(10) == 10 {
        let id = s.client.metadata(12, "members").topics[0].topic_id;
        let mut request = commit("plain", OUTSIDER, "members", 0);
        for (what, id) in [("by id", id), ("no such id", uuid::Uuid::max())] {
            request.topics[0].topic_id = id;
            let answer = s.call(10, &request, |_| 0).topics.remove(0);
            s.note(what, answer.partitions[0].error_code, answer.topic_id == id);
        }
    }
    s.committed("two partitions", &committed("plain", Some("members")));
    s.committed("all partitions", &committed("plain", None));
    if !s.predates_epoch_bumps() {
        let producer = s.init("init", NOBODY);
        s.commit_offset("in a transaction", producer, !s.second_protocol);
        let request = committed("group", Some("members"));
        s.committed("while it is open", &request);
        s.committed(
            "stable, while it is open",
            &request.with_require_stable(true),
        );
        s.end("abort", producer, false);
    }
}

impl Session {
    pub fn commit(&mut self, what: &str, request: &OffsetCommitRequest) {
        let code = |response: &OffsetCommitResponse| response.topics[0].partitions[0].error_code;
        let response = self.call(9, request, code);
        self.note(what, code(&response), ());
    }

    fn committed(&mut self, what: &str, request: &OffsetFetchRequest) {
        let response = self.call(7, request, |response| response.error_code);
        let mut found: Vec<_> = response
            .topics
            .iter()
            .flat_map(|topic| &topic.partitions)
            .collect();
        found.sort_by_key(|one| one.partition_index);
        self.note(what, response.error_code, found);
    }

    fn fetch(&mut self, what: &str, request: &FetchRequest) {
        let response = self.call(FETCH, request, |response| response.error_code);
        self.note_fetch(what, response);
    }

    fn note_fetch(&mut self, what: &str, response: FetchResponse) {
        self.note(what, response.error_code, ());
        for found in response
            .responses
            .into_iter()
            .flat_map(|topic| topic.partitions)
        {
            let batches = RecordBatchDecoder::decode_all(&mut found.records.unwrap_or_default());
            let records = batches.unwrap().into_iter().flat_map(|batch| batch.records);
            // A marker's value holds the coordinator's epoch, and its key says how it ended.
            let records = records.map(|one| {
                let flags = (one.transactional, one.control, one.partition_leader_epoch);
                (
                    one.offset,
                    flags,
                    one.key,
                    one.value.map(|value| value.len()),
                )
            });
            let aborted = found
                .aborted_transactions
                .into_iter()
                .flatten()
                .map(|one| one.first_offset);
            let bounds = (
                found.log_start_offset,
                found.last_stable_offset,
                found.high_watermark,
            );
            let detail = (
                bounds,
                records.collect::<Vec<_>>(),
                aborted.collect::<Vec<_>>(),
            );
            self.note(what, found.error_code, detail);
        }
    }
}
