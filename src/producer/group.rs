//! Several records that are admitted together or not at all.

use super::accumulator::{
    Account, Counted, Credit, Promise, Receipt, Refusal, Target, Ticket, Turn, Verdict,
};
use super::admission::Routed;
use super::delivery::result_of;
use super::failure::{Failure, Remains, mark_seen};
use super::local::Local;
use super::shared::Shared;
use super::{Action, Delivery, GroupDelivery, GroupError, Outcome, Record};
use crate::error::{Error, ErrorKind};

/// A group on its way in.
pub(super) struct Group<'a> {
    records: Vec<Record<'a>>,
    /// The places of the records that an interceptor filtered, in order.
    filtered: Vec<usize>,
}

/// What a group takes from one account.
struct Share {
    account: Account,
    bytes: usize,
    /// The lane of one of its records.
    topic: usize,
    partition: Option<u32>,
}

impl<'a> Group<'a> {
    pub(super) fn new(records: impl IntoIterator<Item = Record<'a>>) -> Self {
        Self {
            records: records.into_iter().collect(),
            filtered: Vec::new(),
        }
    }

    /// Runs the chain on every record, and appends them if that needs no wait.
    pub(super) fn offer(&mut self, shared: &Shared) -> Result<GroupDelivery, Refusal> {
        for (place, record) in self.records.iter_mut().enumerate() {
            if shared
                .chain
                .prepare(record)
                .map_err(|error| blame(place, &error))?
                == Action::Filter
            {
                self.filtered.push(place);
            }
        }
        self.append(shared, None)
    }

    pub(super) fn append(
        &mut self,
        shared: &Shared,
        turn: Option<Turn>,
    ) -> Result<GroupDelivery, Refusal> {
        if let Some(closed) = shared.accumulator.topics.closed() {
            return Err(Refusal::Invalid(closed));
        }
        let mut filtered = Vec::new();
        let deliveries = shared.with_local(|local| {
            let mut routes = Vec::with_capacity(self.records.len());
            let mut skipped = self.filtered.iter().peekable();
            for (place, record) in self.records.iter().enumerate() {
                let route = match skipped.next_if_eq(&&place) {
                    Some(_) => shared.filtered_ticket(local, record).map(Err),
                    None => shared.route(local, record).map(Ok),
                };
                routes.push(route.map_err(|error| blame(place, &error))?);
            }
            let mut credit = reserve(shared, local, &routes, turn)?;
            let append = |(route, record): (Result<Routed, Ticket>, &mut Record<'_>)| match route {
                Ok(routed) => append_reserved(shared, local, &routed, record, &mut credit),
                Err(ticket) => {
                    filtered.push(ticket.clone());
                    ticket
                }
            };
            Ok(routes
                .into_iter()
                .zip(&mut self.records)
                .map(append)
                .map(Delivery::new)
                .collect())
        })?;
        for (place, ticket) in self.filtered.iter().zip(&filtered) {
            shared.acknowledge_filtered(&self.records[*place], ticket);
        }
        Ok(GroupDelivery::new(deliveries))
    }

    pub(super) fn refuse(self, shared: &Shared, cause: Error) -> GroupError {
        let results = self
            .records
            .into_iter()
            .map(|record| Err(shared.refuse(cause.clone(), record)))
            .collect();
        GroupError { cause, results }
    }
}

fn blame(place: usize, error: &Error) -> Refusal {
    Refusal::Invalid(error.causing(error.kind(), format_args!("record {place} of the group")))
}

/// Reserves the group's worst case, from the accounts of its lanes.
fn reserve(
    shared: &Shared,
    local: &mut Local,
    routes: &[Result<Routed, Ticket>],
    turn: Option<Turn>,
) -> Result<Credit, Refusal> {
    let accumulator = &shared.accumulator;
    let mut shares: Vec<Share> = Vec::new();
    let (mut lanes, mut last, mut current) = (0, None, 0);
    let (mut exact, mut all_lanes) = (0, 0);
    for &Routed {
        ref draft,
        topic,
        partition,
    } in routes.iter().flatten()
    {
        if last != Some((topic, partition)) {
            let known = &local.at(topic).topic;
            if last.is_none_or(|(previous, _)| previous != topic) {
                all_lanes += known.partition_count() as usize + 1;
            }
            let account = known.lane(partition).account();
            current = shares
                .iter()
                .position(|share| share.account == account)
                .unwrap_or(shares.len());
            if current == shares.len() {
                shares.push(Share {
                    account,
                    bytes: 0,
                    topic,
                    partition,
                });
            }
            if lanes < all_lanes {
                lanes += 1;
                shares[current].bytes += Credit::PER_LANE;
            }
            last = Some((topic, partition));
        }
        shares[current].bytes += draft.share_of_memory();
        exact += draft.least_memory();
    }

    let limit = accumulator.budget.limit();
    if exact > limit {
        let message = format_args!("the group takes {exact} bytes, and buffer.memory is {limit}");
        return Err(Refusal::Invalid(Error::new(ErrorKind::TooLarge, message)));
    }
    // A group that fits is not refused for its worst case: it waits for the whole buffer.
    let mut left = limit;
    for share in &mut shares {
        share.bytes = share.bytes.min(left);
        left -= share.bytes;
    }
    let in_all = limit - left;
    if accumulator.budget.gate.is_occupied() {
        for routed in routes.iter().flatten() {
            accumulator.check_order(
                Target {
                    topic: &local.at(routed.topic).topic,
                    partition: routed.partition,
                },
                turn,
                || in_all,
            )?;
        }
    }
    let shares = shares
        .iter()
        .map(|share| {
            (
                local.at(share.topic).topic.clone(),
                share.partition,
                share.bytes,
            )
        })
        .collect::<Vec<_>>();
    let shares = shares.iter().map(|(topic, partition, bytes)| {
        (
            Target {
                topic,
                partition: *partition,
            },
            *bytes,
        )
    });
    accumulator.reserve_group(shares, lanes)
}

/// A record whose memory is reserved is refused only by a lane that has been closed meanwhile.
fn append_reserved(
    shared: &Shared,
    local: &mut Local,
    routed: &Routed,
    record: &mut Record<'_>,
    credit: &mut Credit,
) -> Ticket {
    let known = local.at(routed.topic);
    let target = Target {
        topic: &known.topic,
        partition: routed.partition,
    };
    match shared.accumulator.append(
        target,
        known.cursors.of(routed.partition),
        &routed.draft,
        record,
        Some(credit),
    ) {
        Ok(ticket) => {
            credit.appended += 1;
            ticket
        }
        Err(_) => append_afresh(shared, record, credit)
            .unwrap_or_else(|error| fail_alone(shared, record, error)),
    }
}

#[cold]
fn append_afresh(
    shared: &Shared,
    record: &mut Record<'_>,
    credit: &mut Credit,
) -> Result<Ticket, Error> {
    let mut local = Local::new(fastrand::Rng::new());
    let routed = shared.route(&mut local, record)?;
    Ok(append_reserved(shared, &mut local, &routed, record, credit))
}

/// Gives a record of an admitted group the outcome that the producer closed before it got in.
#[cold]
fn fail_alone(shared: &Shared, record: &Record<'_>, error: Error) -> Ticket {
    let mut tally = shared.tally.lock();
    tally.taken += 1;
    tally.failed(record.topic(), 1, error.kind());
    drop(tally);
    let promise = Promise::new(Counted::new(Receipt::new(record.topic().into(), 0)));
    let entry = Some(shared.ledger.enter(error.clone(), 1));
    let remains = Some(Remains::of_one(record.clone().into_owned()));
    promise.keep(Verdict::Failed(Box::new(Failure {
        error,
        outcome: Outcome::NotWritten,
        entry,
        remains,
    })));
    let ticket = Ticket::new(promise.receipt(), 0, 0);
    let result = result_of(ticket.clone());
    if shared.chain.acknowledge(record.delivery_token(), result) {
        mark_seen(&ticket.receipt, 1);
    }
    ticket
}
