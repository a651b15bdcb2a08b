//! Builds each broker's Produce requests from the partitions in its line.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kafka_protocol::messages::ProduceRequest;
use uuid::Uuid;

use super::compress::Address;
use super::state::Take;
use super::{Sender, Token};
use crate::Acks;
use crate::cluster::Route;
use crate::protocol::produce::{BATCH_OVERHEAD, BY_TOPIC_ID, Entry, Produce};

/// The first version that every supported broker has. It is also the first with zstd.
const OLDEST_VERSION: i16 = 7;
/// How many partitions may be passed over in search of one whose batch still fits a request.
const MAX_PASSED_OVER: usize = 16;

/// After a request of this many records, batches that have only reached `batch.size` wait for
/// [`PACE`], or for `linger.ms` if that is shorter. A flood of small records then makes large
/// requests, which cost both the Sender and the callers several times less for each record.
const FLOOD: u32 = 64;
const PACE: Duration = Duration::from_millis(1);

/// The runtime's timers end up to this late.
const TIMER_GRAIN: Duration = Duration::from_millis(1);

/// What a Produce request carries.
pub(super) struct Shipment {
    pub route: Route,
    pub by_id: bool,
    pub items: Vec<Item>,
}

pub(super) struct Item {
    pub slot: usize,
    pub batch: u64,
    pub uuid: Uuid,
}

/// What a partition has for the request being built.
enum Offer {
    Batch(usize),
    TooLarge,
    /// It needs compressing, and the workers are busy.
    Later,
    Nothing,
}

impl Sender {
    /// How long a batch lingers. Outside a flood, where larger batches matter more, the timer's
    /// lateness is allowed for, so that the request goes by `linger.ms` and not after it.
    pub(super) fn linger(&self) -> Duration {
        let linger = self.shared.settings.linger;
        if self.flooded || linger <= 2 * TIMER_GRAIN {
            linger
        } else {
            linger - TIMER_GRAIN
        }
    }

    pub(super) fn drain(&mut self) {
        let pressed = self.shared.accumulator.budget.take_pressure();
        self.paced_until.take_if(|time| *time <= self.now);
        let paced = self.paced_until.is_some();
        loop {
            self.take_compressed();
            while let Some(slot) = self.placed.pop() {
                self.schedule(slot);
            }
            let mut next = self.brokers.first_key_value().map(|(node, _)| *node);
            while let Some(node) = next {
                while self.drain_broker(node, pressed, paced) {}
                next = self.brokers.range(node..).nth(1).map(|(node, _)| *node);
            }
            self.compressor.start();
            if !self.take_compressed() && self.placed.is_empty() {
                break;
            }
        }
        if self.paced_until.is_some() {
            self.shared.accumulator.doorbell.pace();
        }
    }

    /// Sends one request if one is due, and says whether it did.
    fn drain_broker(&mut self, node: i32, pressed: bool, paced: bool) -> bool {
        let Some(broker) = self
            .brokers
            .get(&node)
            .filter(|broker| !broker.line.is_empty())
        else {
            return false;
        };
        let Some(route) = self.cluster.metadata.route(node).cloned() else {
            self.cluster.doubt_everything();
            return false;
        };
        // Batches that have only reached `batch.size` go on growing while the broker has work.
        let is_free = !paced && self.cluster.in_flight(&route) == 0 && self.compressor.is_idle();
        let is_due =
            pressed || broker.due.is_some_and(|due| due <= self.now) || (broker.sized && is_free);
        let newest = self.session.newest_produce_version();
        // Asking comes first: it opens the connection while the batches linger.
        let Some(versions) = self.cluster.ready(&route, self.now).filter(|_| is_due) else {
            return false;
        };
        let version = match versions.pick::<ProduceRequest>(OLDEST_VERSION..=newest) {
            Ok(version) => version,
            Err(unsupported) => {
                self.on_down(&route, &unsupported.into(), true);
                return false;
            }
        };

        let mut chosen = self.choose(node);
        if chosen.is_empty() {
            return false;
        }
        chosen.sort_by_key(|(slot, _)| self.partitions[*slot].topic.id);
        self.count_request(node, &chosen);
        self.ship(node, route, version, &chosen);
        chosen.into_iter().for_each(|(slot, _)| self.schedule(slot));
        true
    }

    /// Takes partitions from the broker's line until a request is full. Each comes with the
    /// id of its batch. Those that are passed over keep their place at the front.
    fn choose(&mut self, node: i32) -> Vec<(usize, u64)> {
        let (mut chosen, mut passed_over) = (Vec::new(), Vec::new());
        let mut room = self.shared.settings.max_request_size;
        let waiting = self
            .brokers
            .get(&node)
            .map_or(0, |broker| broker.line.len());
        for _ in 0..waiting {
            let Some(slot) = self
                .brokers
                .get_mut(&node)
                .and_then(|broker| broker.line.pop_front())
            else {
                break;
            };
            let Some(partition) = self
                .partitions
                .get_mut(slot)
                .filter(|partition| partition.listed == Some(node))
            else {
                continue;
            };
            partition.listed = None;
            if partition.leader != Some(node) {
                continue;
            }
            let overhead = BATCH_OVERHEAD + partition.topic.name.len();
            // A request always has room for one batch.
            let limit = if chosen.is_empty() {
                usize::MAX
            } else {
                room.saturating_sub(overhead)
            };
            match self.offer(slot, limit) {
                Offer::Batch(place) => {
                    let batch = self.partitions[slot]
                        .queue
                        .get(place)
                        .expect("it was just offered");
                    room = room.saturating_sub(batch.records.len + overhead);
                    chosen.push((slot, batch.id));
                }
                Offer::TooLarge | Offer::Later => passed_over.push(slot),
                Offer::Nothing => {}
            }
            if passed_over.len() >= MAX_PASSED_OVER {
                break;
            }
        }
        self.aim_batches(&chosen, !passed_over.is_empty());
        if let Some(broker) = self.brokers.get_mut(&node) {
            for slot in passed_over.into_iter().rev() {
                if self.partitions[slot].listed.replace(node) != Some(node) {
                    broker.line.push_front(slot);
                }
            }
            (broker.due, broker.sized) = ((!broker.line.is_empty()).then_some(self.now), false);
        }
        chosen
    }

    /// A full batch leaves the end of its request empty. While partitions are `crowded` out of
    /// requests, batches grow to half of one, so that two fill it.
    fn aim_batches(&self, chosen: &[(usize, u64)], crowded: bool) {
        let settings = &self.shared.settings;
        for (slot, _) in chosen {
            let topic = &self.partitions[*slot].topic;
            let half =
                (settings.max_request_size / 2).saturating_sub(BATCH_OVERHEAD + topic.name.len());
            let aim = if crowded && half >= settings.batch_size {
                half
            } else {
                usize::MAX
            };
            // Callers read its cache line.
            if topic.batch_aim.load(Relaxed) != aim {
                topic.batch_aim.store(aim, Relaxed);
            }
        }
    }

    /// Readies the partition's next batch, if that is no longer than `limit`.
    fn offer(&mut self, slot: usize, limit: usize) -> Offer {
        loop {
            let partition = &mut self.partitions[slot];
            let Some(place) = partition.next(&self.shared.settings, self.now) else {
                return Offer::Nothing;
            };
            // Its records may have failed since it joined the line, and asking starts a transaction.
            if place == partition.queue.len() && partition.intake.is_empty() {
                return Offer::Nothing;
            }
            if !self.session.admits(slot, partition) {
                return Offer::Nothing;
            }
            let batch_limit = partition.topic.batch_limit.load(Relaxed);
            let Some(batch) = partition.queue.get(place) else {
                if self.shared.settings.compression == crate::Compression::None {
                    // Looking costs a cache miss, so the last batch's size decides whether to.
                    let may_not_fit = limit < batch_limit
                        && limit < 4 * partition.lane.first_chunk.load(Relaxed) as usize;
                    if may_not_fit && partition.lane.open_len() > limit {
                        return Offer::TooLarge;
                    }
                } else if self.compressor.is_saturated() {
                    return Offer::Later;
                }
                self.collect(slot, Take::All);
                if self.partitions[slot].queue.len() == place {
                    return Offer::Nothing;
                }
                continue;
            };
            if batch.compressing {
                return Offer::Nothing;
            }
            if batch.records.plain_len > batch_limit
                && batch.records.count > 1
                && batch.stamp.is_none()
                && !batch.maybe_written
            {
                self.split(slot, place, batch_limit, &BTreeMap::new());
            } else if self.compressor.wants(&batch.records) {
                return self.compress(slot, place);
            } else {
                return if batch.records.len <= limit {
                    Offer::Batch(place)
                } else {
                    Offer::TooLarge
                };
            }
        }
    }

    /// Starts on the batch at `place`, and on those behind it while there are workers for them.
    fn compress(&mut self, slot: usize, place: usize) -> Offer {
        if self.compressor.is_saturated() {
            return Offer::Later;
        }
        for batch in self.partitions[slot].queue.iter_mut().skip(place) {
            if self.compressor.is_saturated() {
                break;
            }
            if self.compressor.wants(&batch.records)
                && !std::mem::replace(&mut batch.compressing, true)
            {
                self.compressor
                    .add(Address { slot, id: batch.id }, batch.records.clone());
            }
        }
        Offer::Nothing
    }

    /// Puts compressed records in the place of the plain ones, and says whether there were any.
    fn take_compressed(&mut self) -> bool {
        let mut any = false;
        while let Some(done) = self.compressor.next_done() {
            any = true;
            for (Address { slot, id }, result) in done {
                let Some(partition) = self.partitions.get_mut(slot) else {
                    continue;
                };
                let Some(place) = partition.queue.find(id) else {
                    continue;
                };
                match (result, partition.queue.get(place)) {
                    (Ok(records), Some(batch)) => {
                        // Buffers go back before their charge, so that a woken caller finds them.
                        let footprint = records.footprint();
                        (batch.records, batch.compressing) = (Arc::new(records), false);
                        batch.charge = batch.charge.sibling(footprint);
                    }
                    (Err(error), _) => self.fail_batch(slot, place, &error),
                    (Ok(_), None) => {}
                }
                self.schedule_first(slot);
            }
        }
        any
    }

    /// Puts a partition at the front of the line: it had its turn, and waited for compression.
    fn schedule_first(&mut self, slot: usize) {
        let was_listed = self.partitions[slot].listed.is_some();
        self.schedule(slot);
        if let Some(broker) = self.partitions[slot]
            .listed
            .filter(|_| !was_listed)
            .and_then(|node| self.brokers.get_mut(&node))
        {
            broker.line.rotate_right(1);
        }
    }

    fn ship(&mut self, node: i32, route: Route, mut version: i16, chosen: &[(usize, u64)]) {
        let settings = &self.shared.settings;
        let (mut entries, mut items) = (
            Vec::with_capacity(chosen.len()),
            Vec::with_capacity(chosen.len()),
        );
        let mut records = 0;
        for &(slot, id) in chosen {
            let partition = &mut self.partitions[slot];
            // A failure in one partition can have ended the transaction, and with it this batch.
            let Some(place) = partition.queue.find(id) else {
                continue;
            };
            partition.sent_to = node;
            let batch = partition.queue.launch(place);
            if partition.uuid.is_nil() {
                version = version.min(BY_TOPIC_ID - 1);
            }
            records += batch.records.count;
            items.push(Item {
                slot,
                batch: id,
                uuid: partition.uuid,
            });
            entries.push(Entry {
                topic: partition.topic.name.clone(),
                topic_id: partition.uuid,
                partition: partition.index,
                header: batch.header(settings.transactional_id.is_some()),
                records: batch.records.clone(),
                records_len: batch.records.len,
            });
        }
        self.flooded = records >= FLOOD;
        if self.flooded && !settings.linger.is_zero() {
            self.paced_until
                .get_or_insert(self.now + PACE.min(settings.linger));
        }
        let produce = Produce {
            transactional_id: settings.transactional_id.as_deref(),
            acks: settings.acks as i16,
            timeout_ms: i32::try_from(settings.client.request_timeout.as_millis())
                .unwrap_or(i32::MAX),
        };
        let token = Token::Produce(Shipment {
            route: route.clone(),
            by_id: version >= BY_TOPIC_ID,
            items,
        });
        let expects_reply = settings.acks != Acks::None;
        self.cluster.send_frame(
            &route,
            (version, expects_reply),
            token,
            self.now,
            |envelope| produce.frame(envelope, &entries),
        );
    }
}
