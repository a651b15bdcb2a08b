//! Takes a fetch response into the lanes.

use std::sync::Arc;

use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::Engine;
use super::fetcher::FetcherId;
use super::positions::Setback;
use super::session::{Session, Wanted};
use crate::TopicPartition;
use crate::cluster::Reply;
use crate::config::Isolation;
use crate::consumer::chunk::{Scan, scan};
use crate::consumer::lane::{Content, Lane};
use crate::consumer::meter::Charge;
use crate::consumer::shared::Shared;
use crate::consumer::stock::Stock;
use crate::error::Error;
use crate::net::Pool;
use crate::protocol::ResponseError;

/// One partition of a response.
struct Arrival<'a> {
    wanted: Wanted,
    data: &'a PartitionData,
    scan: Option<Scan>,
}

impl Engine {
    pub(super) fn on_fetch(&mut self, shared: &Shared, id: FetcherId, reply: Reply) {
        let Some(mut fetcher) = self.fetchers.remove(&id) else {
            return;
        };
        let (node, len) = (id.node, reply.as_ref().map_or(0, |reply| reply.len()));
        fetcher.last_len = len;
        let mut in_flight = self.fetchers.values().filter(|it| it.reserved.is_some());
        if len < Pool::SMALLEST && in_flight.all(|it| it.last_len < Pool::SMALLEST) {
            shared.decoder.pool.ebb();
        }
        let response = reply
            .and_then(|reply| reply.decode::<FetchRequest>())
            .map_err(|failure| failure.error);
        let is_answered = response.is_ok();
        let response =
            response.and_then(
                |response| match ResponseError::try_from_code(response.error_code) {
                    Some(code) => Err(Error::broker(code, "fetch", None)),
                    None => Ok(response),
                },
            );
        let is_throttled = response.as_ref().is_ok_and(|it| it.throttle_time_ms > 0);
        match response {
            Ok(response) => {
                fetcher.session.advance(response.session_id);
                fetcher.failures = 0;
                let arrivals = read(&mut fetcher.session, &response, shared.settings.isolation);
                let stock = &mut *shared.lock();
                fetcher.is_far =
                    fetcher.was_slow(self.clock.now) && stock.lanes.values().all(Lane::is_drained);
                self.take_hints(&response);
                // Silence means that an end is unchanged, unless a quota has emptied the answer.
                let is_void = is_throttled && arrivals.is_empty();
                let mut current: Vec<_> = fetcher.session.partitions.values().collect();
                current.retain(|wanted| !is_void && still_at(stock, wanted).is_some());
                self.stock_up(stock, node, arrivals, len);
                self.note_ends(stock, current);
            }
            Err(error) => {
                fetcher.session.restart();
                // A session that the broker has dropped is opened again at once.
                fetcher.retry_at = self
                    .retry_time(fetcher.failures)
                    .filter(|_| fetcher.failures > 0);
                fetcher.failures = fetcher.failures.saturating_add(1);
                tracing::debug!(broker = node, %error, "a fetch failed");
                self.cluster.count_failed_fetch(node, is_answered);
                if fetcher.failures == 8 && error.connect_cause().is_none() {
                    shared.lock().report(error);
                }
                self.cluster.doubt_everything();
            }
        }
        fetcher.reserved = None;
        self.fetchers.insert(id, fetcher);
        // Lanes that went to and fro would rejoin the first session at its back, and never be served.
        if is_throttled {
            self.stop_halving(node);
        }
    }

    fn take_hints(&mut self, response: &FetchResponse) {
        for broker in &response.node_endpoints {
            self.cluster
                .metadata
                .add_broker(broker.node_id.0, &broker.host, broker.port);
        }
    }

    fn stock_up(&mut self, stock: &mut Stock, node: i32, arrivals: Vec<Arrival<'_>>, len: usize) {
        let charge = Arc::new(stock.fetched.charge(len));
        let mut has_hints = false;
        for Arrival { wanted, data, scan } in arrivals {
            let Some(lane) = still_at(stock, &wanted) else {
                continue;
            };
            if data.error_code != 0 {
                self.cluster.count_refusal(node);
            }
            let (replica, hint) = (data.preferred_read_replica.0, &data.current_leader);
            match (ResponseError::try_from_code(data.error_code), scan) {
                (Some(ResponseError::OffsetOutOfRange), _) => {
                    self.on_out_of_range(stock, wanted.stamp)
                }
                (Some(code), _) => {
                    has_hints |= self.cluster.metadata.hint(
                        &lane.source.topic,
                        lane.source.partition as usize,
                        hint.leader_id.0,
                        hint.leader_epoch,
                    );
                    self.set_back(stock, wanted.stamp, Setback::of(code, "fetch"));
                }
                (None, Some(scan)) => self.queue(stock, &wanted, scan, &charge),
                (None, None) if replica >= 0 && replica != node => {
                    lane.upstream.replica = Some((
                        replica,
                        self.clock.now + self.shared.settings.client.metadata_max_age,
                    ));
                    if self.cluster.metadata.route(replica).is_none() || lane.upstream.failures > 0
                    {
                        self.back_off(lane);
                    } else {
                        // If the replica fails it, the leader will name it again: not in a spin.
                        lane.upstream.failures = 1;
                    }
                }
                (None, None) => lane.upstream.failures = 0,
            }
        }
        if has_hints {
            self.follow_leaders(stock);
        }
    }

    fn queue(&mut self, stock: &mut Stock, wanted: &Wanted, scan: Scan, charge: &Arc<Charge>) {
        stock.count_fetched(&scan.chunks);
        let Some(lane) = stock.stamped(wanted.stamp) else {
            return;
        };
        lane.upstream.next_len = scan.next_len;
        if scan.next.offset > wanted.from.offset {
            lane.fetch_at = scan.next;
            (
                lane.upstream.served,
                lane.upstream.failures,
                lane.upstream.end_announced,
            ) = (self.fetches, 0, false);
            let chunks = scan.chunks.into_iter().map(|chunk| Content::Raw {
                deferred: !chunk.is_worth_decoding_ahead(),
                chunk,
            });
            stock.push(wanted.stamp.lane, chunks, Some(charge));
        } else if !scan.chunks.is_empty() {
            // Batches that all lie before the offset would come again at once.
            self.back_off(lane);
        }
        if let Some(error) = scan.failure {
            stock.fail(wanted.stamp.lane, error);
        }
    }

    fn note_ends(&mut self, stock: &mut Stock, current: Vec<&Wanted>) {
        for wanted in current {
            let (Some(end), Some(lane)) = (wanted.end, still_wanting(stock, wanted)) else {
                continue;
            };
            lane.end = Some(end);
            let is_caught_up = lane.fetch_at.offset >= end && lane.upstream.retry_at.is_none();
            if self.shared.settings.partition_eof
                && is_caught_up
                && !std::mem::replace(&mut lane.upstream.end_announced, true)
            {
                stock.push(wanted.stamp.lane, [Content::End], None);
            }
        }
    }
}

/// The lane that a fetch was for, unless it has jumped, failed or changed leaders since.
fn still_wanting<'a>(stock: &'a mut Stock, wanted: &Wanted) -> Option<&'a mut Lane> {
    let lane = stock.stamped(wanted.stamp)?;
    (!lane.failed
        && lane
            .upstream
            .leader
            .is_some_and(|(_, epoch)| epoch == wanted.leader_epoch))
    .then_some(lane)
}

/// As [`still_wanting`], if no other answer has overtaken this one.
fn still_at<'a>(stock: &'a mut Stock, wanted: &Wanted) -> Option<&'a mut Lane> {
    still_wanting(stock, wanted).filter(|lane| lane.fetch_at.offset == wanted.from.offset)
}

/// Finds the batches in `response`, and notes in `session` where each partition ends.
fn read<'a>(
    session: &mut Session,
    response: &'a FetchResponse,
    isolation: Isolation,
) -> Vec<Arrival<'a>> {
    let (mut arrivals, mut is_first) = (Vec::new(), true);
    let is_committed = isolation == Isolation::ReadCommitted;
    for topic in &response.responses {
        let Some(name) = session.name(topic) else {
            continue;
        };
        for data in &topic.partitions {
            let source = TopicPartition::new(name.clone(), data.partition_index);
            let Some(wanted) = session.partitions.get_mut(&source) else {
                continue;
            };
            let end = if is_committed && data.last_stable_offset >= 0 {
                data.last_stable_offset
            } else {
                data.high_watermark
            };
            wanted.end = Some(end).filter(|end| *end >= 0 && data.error_code == 0);
            let records = data
                .records
                .as_ref()
                .filter(|records| !records.is_empty() && data.error_code == 0);
            let scan = records.map(|records| {
                let aborted = data.aborted_transactions.iter().flatten();
                let aborted = aborted
                    .map(|transaction| (transaction.first_offset, transaction.producer_id.0));
                scan(
                    &source,
                    records,
                    wanted.from,
                    is_committed.then(|| aborted.collect()),
                    std::mem::take(&mut is_first),
                )
            });
            arrivals.push(Arrival {
                wanted: *wanted,
                data,
                scan,
            });
        }
    }
    arrivals
}
