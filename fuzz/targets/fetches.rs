//! Fetch responses through the consumer's engine and decoder. Honest brokers may cut, refuse and
//! hang up at will, and exactly the committed records come out, in order. Once a response has been
//! bent, offsets still only rise, and nothing panics or spins.
#![no_main]

use std::collections::BTreeMap;
use std::time::Duration;

use arbitrary::Arbitrary;
use kafjet::consumer::Offset;
use kafjet::consumer::sim::{Kind, Sim, TOPIC_ID, batch_of, config, partition};
use kafjet::{Compression, ErrorKind};
use kafjet_fuzz::{CODECS, Edit, pick};
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, PartitionData,
};
use kafka_protocol::messages::{FetchRequest, FetchResponse};

const PARTITIONS: usize = 2;
/// Refusals that pass: no leader, a fenced or unknown epoch, a disk's failure, an unknown topic id.
const REFUSALS: [i16; 5] = [6, 74, 75, 56, 100];

#[derive(Arbitrary, Debug)]
struct Input {
    checks_crcs: bool,
    is_short_of_memory: bool,
    max_poll_records: u8,
    logs: [Vec<Append>; PARTITIONS],
    operations: Vec<Operation>,
}

#[derive(Arbitrary, Debug)]
enum Append {
    /// Each bit of `kept` is an offset whose record compaction has left.
    Records {
        producer: Option<bool>,
        codec: u8,
        kept: u8,
    },
    End {
        producer: bool,
        commits: bool,
    },
}

#[derive(Arbitrary, Debug)]
enum Operation {
    Poll,
    /// With up to so many bytes for each partition.
    Serve(u8),
    /// The same, padded to the size that brings on a second connection.
    ServeLarge(u8),
    Refuse(u8),
    DropSession,
    HangUp,
    BendRecords(Vec<Edit>),
    BendResponse(Edit),
    Seek(bool, u8),
    Pause(bool, bool),
    Wait(u8),
}

#[derive(Default)]
struct Log {
    /// Each with the offset after it.
    batches: Vec<(i64, Vec<u8>)>,
    /// Each aborted transaction's producer, first offset and marker.
    aborted: Vec<(i64, i64, i64)>,
    visible: Vec<i64>,
    end: i64,
}

struct World {
    sim: Sim,
    logs: [Log; PARTITIONS],
    /// Each session's partitions and offsets, by its id.
    sessions: BTreeMap<i32, BTreeMap<i32, i64>>,
    /// The lowest offset that each partition may hand out next.
    positions: [i64; PARTITIONS],
    is_honest: bool,
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let config = config()
        .check_crcs(input.checks_crcs)
        .buffer_memory(if input.is_short_of_memory {
            2000
        } else {
            16 << 20
        })
        .max_decompressed_bytes(1 << 20)
        .max_poll_records(u32::from(input.max_poll_records) + 1);
    let mut world = World {
        sim: Sim::assigned(config, PARTITIONS as i32, Offset::At(0)),
        logs: input.logs.map(|appends| Log::new(&appends)),
        sessions: BTreeMap::new(),
        positions: [0; PARTITIONS],
        is_honest: true,
    };
    for operation in input.operations.into_iter().take(48) {
        world.perform(operation);
    }
    world.finish();
});

impl Log {
    fn new(appends: &[Append]) -> Self {
        let (mut log, mut open) = (Self::default(), BTreeMap::<i64, (i64, Vec<i64>)>::new());
        let ends = [false, true].map(|producer| Append::End {
            producer,
            commits: producer,
        });
        for append in appends.iter().take(16).chain(&ends) {
            let first = log.end;
            let batch = match *append {
                Append::Records {
                    producer,
                    codec,
                    kept,
                } => {
                    let bits = (0..8).filter(|bit| kept >> bit & 1 == 1);
                    let offsets: Vec<_> = bits.map(|bit| first + bit).collect();
                    let producer = producer.map(i64::from);
                    match producer {
                        Some(id) => open
                            .entry(id)
                            .or_insert((first, Vec::new()))
                            .1
                            .extend(&offsets),
                        None => log.visible.extend(&offsets),
                    }
                    log.end += 8;
                    let kind = producer.map_or(Kind::Plain, Kind::Transactional);
                    batch_of(kind, (first, first + 7), &offsets, pick(&CODECS, codec))
                }
                Append::End { producer, commits } => {
                    let id = i64::from(producer);
                    match open.remove(&id) {
                        Some((_, offsets)) if commits => log.visible.extend(offsets),
                        Some((start, _)) => log.aborted.push((id, start, first)),
                        None => {}
                    }
                    log.end += 1;
                    batch_of(
                        Kind::Marker(id, commits),
                        (first, first),
                        &[first],
                        Compression::None,
                    )
                }
            };
            log.batches.push((log.end, batch));
        }
        log.visible.sort_unstable();
        log
    }

    fn read(&self, from: i64, most: usize) -> PartitionData {
        let batches = self.batches.iter().filter(|(after, _)| *after > from);
        let whole_first = batches.clone().next().map_or(0, |(_, batch)| batch.len());
        let bytes = batches.flat_map(|(_, batch)| batch.iter().copied());
        let aborted = self.aborted.iter().filter(|(.., marker)| *marker >= from);
        let aborted = aborted.map(|(id, first, _)| {
            AbortedTransaction::default()
                .with_producer_id((*id).into())
                .with_first_offset(*first)
        });
        PartitionData::default()
            .with_high_watermark(self.end)
            .with_aborted_transactions(Some(aborted.collect()))
            .with_records(Some(bytes.take(most.max(whole_first)).collect()))
    }

    fn next_visible(&self, from: i64) -> Option<i64> {
        self.visible.iter().copied().find(|offset| *offset >= from)
    }
}

impl World {
    fn perform(&mut self, operation: Operation) {
        match operation {
            Operation::Poll => self.poll(),
            Operation::Serve(most) => self.serve(usize::from(most) * 4, |_| {}, None),
            Operation::ServeLarge(most) => {
                let pad = |response: &mut FetchResponse| {
                    (response.unknown_tagged_fields).insert(99, vec![0; 512 << 10].into());
                };
                self.serve(usize::from(most) * 4, pad, None);
            }
            Operation::Refuse(code) => {
                let refuse = |response: &mut FetchResponse| {
                    for data in response.responses[0].partitions.iter_mut().take(1) {
                        (data.error_code, data.records) = (pick(&REFUSALS, code), None);
                    }
                };
                self.serve(usize::MAX, refuse, None);
            }
            Operation::DropSession => self.serve(0, |response| response.error_code = 70, None),
            Operation::HangUp => {
                if let Some(asked) = self.sim.within::<FetchRequest>(Duration::ZERO) {
                    self.sim.hang_up(asked);
                }
            }
            Operation::BendRecords(edits) => {
                self.is_honest = false;
                let bend = |response: &mut FetchResponse| {
                    for data in &mut response.responses[0].partitions {
                        let mut bytes = data.records.take().unwrap_or_default().to_vec();
                        edits.iter().for_each(|edit| edit.apply(&mut bytes));
                        data.records = Some(bytes.into());
                    }
                };
                self.serve(usize::MAX, bend, None);
            }
            Operation::BendResponse(edit) => {
                self.is_honest = false;
                self.serve(usize::MAX, |_| {}, Some(edit));
            }
            Operation::Seek(number, offset) => {
                let offset = i64::from(offset).min(self.logs[usize::from(number)].end);
                self.positions[usize::from(number)] = offset;
                let source = partition(number.into());
                self.sim.consumer.seek(&source, Offset::At(offset)).unwrap();
            }
            Operation::Pause(number, true) => {
                self.sim.consumer.pause(&partition(number.into())).unwrap()
            }
            Operation::Pause(number, false) => {
                self.sim.consumer.resume(&partition(number.into())).unwrap()
            }
            Operation::Wait(time) => self.sim.wait(Duration::from_millis(time.into()) * 20),
        }
        self.sim.run();
    }

    fn serve(&mut self, most: usize, change: impl FnOnce(&mut FetchResponse), edit: Option<Edit>) {
        let Some(asked) = self.sim.within::<FetchRequest>(Duration::from_secs(2)) else {
            return;
        };
        let request = &asked.request;
        let id = match request.session_epoch {
            0 => self.sessions.len() as i32 + 1,
            _ => request.session_id,
        };
        let session = self.sessions.entry(id).or_default();
        for number in request
            .forgotten_topics_data
            .iter()
            .flat_map(|topic| &topic.partitions)
        {
            session.remove(number);
        }
        let named = request.topics.iter().flat_map(|topic| &topic.partitions);
        session.extend(named.map(|one| (one.partition, one.fetch_offset)));
        let partitions = session.iter().map(|(number, from)| {
            self.logs[*number as usize]
                .read(*from, most)
                .with_partition_index(*number)
        });
        let topic = FetchableTopicResponse::default()
            .with_topic_id(TOPIC_ID)
            .with_partitions(partitions.collect());
        let mut response = FetchResponse::default()
            .with_session_id(id)
            .with_responses(vec![topic]);
        change(&mut response);
        let bend = |frame: &mut _| edit.iter().for_each(|edit| edit.apply(frame));
        self.sim.answer_edited(asked, response, bend);
    }

    fn poll(&mut self) {
        let records = match self.sim.consumer.poll_blocking(Duration::ZERO) {
            Ok(records) => records,
            Err(error) => {
                assert_ne!(error.kind(), ErrorKind::Internal);
                assert!(!self.is_honest || error.place().is_none(), "{error}");
                return drop(self.sim.consumer.skip(&error));
            }
        };
        for record in &records {
            let number = record.partition() as usize;
            let position = std::mem::replace(&mut self.positions[number], record.offset() + 1);
            assert!(record.offset() >= position);
            if self.is_honest {
                assert_eq!(
                    Some(record.offset()),
                    self.logs[number].next_visible(position)
                );
            }
            std::hint::black_box((
                record.key(),
                record.value(),
                record.timestamp(),
                record.headers().count(),
            ));
        }
        // No commit may pass a record that has yet to be handed out.
        for finished in self.sim.consumer.finished_offsets() {
            let number = finished.partition as usize;
            let next = self.logs[number].next_visible(self.positions[number]);
            assert!(!self.is_honest || next.is_none_or(|next| finished.offset <= next));
        }
    }

    /// Whatever has happened, honest brokers now get every record through.
    fn finish(mut self) {
        for number in [false, true] {
            self.perform(Operation::Pause(number, false));
        }
        for _ in 0..400 {
            let mut logs = self.logs.iter().zip(self.positions);
            if !self.is_honest || logs.all(|(log, position)| log.next_visible(position).is_none()) {
                return self.poll();
            }
            // Brokers that answer at once would let no backoff end.
            self.perform(Operation::Wait(10));
            self.perform(Operation::Serve(u8::MAX));
            self.perform(Operation::Poll);
        }
        panic!("reading is stuck at {:?}", self.positions);
    }
}
