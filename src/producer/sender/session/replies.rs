//! What the coordinators' answers mean for a transactional producer.

use std::time::Instant;

use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, FindCoordinatorRequest,
    InitProducerIdRequest, ProducerId, TxnOffsetCommitRequest,
};

use super::transactions::Transactions;
use super::{Effect, Request};
use crate::cluster::{Reply, Unanswered};
use crate::error::{Error, ErrorKind};
use crate::protocol::ResponseError;
use crate::protocol::batch::Identity;

/// Why a request did not succeed.
enum Setback {
    Unanswered(Unanswered),
    Refused(ResponseError),
}

impl From<Unanswered> for Setback {
    fn from(unanswered: Unanswered) -> Self {
        Self::Unanswered(unanswered)
    }
}

fn check(code: i16) -> Result<(), Setback> {
    ResponseError::try_from_code(code).map_or(Ok(()), |code| Err(Setback::Refused(code)))
}

/// The verdict on a request with one code for each of `expected` partitions: a final refusal
/// counts before one that may pass.
fn check_all(codes: impl Iterator<Item = i16>, expected: usize) -> Result<(), Setback> {
    let codes: Vec<_> = codes.map(ResponseError::try_from_code).collect();
    let worst = codes.iter().flatten().max_by_key(|code| {
        (
            **code != ResponseError::OperationNotAttempted,
            !may_pass(**code),
        )
    });
    let omitted = (codes.len() < expected).then_some(ResponseError::NetworkException);
    worst
        .copied()
        .or(omitted)
        .map_or(Ok(()), |code| Err(Setback::Refused(code)))
}

fn may_pass(code: ResponseError) -> bool {
    code.is_retriable()
        || matches!(
            code,
            ResponseError::ConcurrentTransactions | ResponseError::OperationNotAttempted
        )
}

fn means_fenced(code: ResponseError) -> bool {
    matches!(
        code,
        ResponseError::ProducerFenced | ResponseError::InvalidProducerEpoch
    )
}

impl Transactions {
    pub(super) fn on_reply(&mut self, request: Request, reply: Reply, now: Instant) {
        self.pace.in_flight = false;
        match self.apply(&request, reply) {
            Ok(()) => self.pace.succeed(),
            Err(Setback::Unanswered(unanswered)) => {
                if unanswered.maybe_received {
                    self.on_uncertainty(&request);
                    if matches!(request, Request::End | Request::CommitOffsets) {
                        self.stray = Some(unanswered.error.clone());
                    }
                }
                self.pace.back_off(unanswered.error, now);
            }
            Err(Setback::Refused(code)) => self.on_refusal(&request, code, now),
        }
    }

    fn apply(&mut self, request: &Request, reply: Reply) -> Result<(), Setback> {
        let response = reply?;
        match request {
            Request::FindCoordinator => self
                .coordinator
                .found(&response.decode::<FindCoordinatorRequest>()?)
                .map_err(Setback::Refused)?,
            Request::FindGroupCoordinator => {
                let response = response.decode::<FindCoordinatorRequest>()?;
                self.group
                    .iter_mut()
                    .try_for_each(|group| group.found(&response))
                    .map_err(Setback::Refused)?;
            }
            Request::InitProducerId => {
                let response = response.decode::<InitProducerIdRequest>()?;
                check(response.error_code)?;
                self.renew(response.producer_id, response.producer_epoch)?;
                self.conclude();
            }
            Request::AddPartitions(slots) => {
                let response = response.decode::<AddPartitionsToTxnRequest>()?;
                let results = response
                    .results_by_topic_v3_and_below
                    .iter()
                    .flat_map(|topic| &topic.results_by_partition);
                check_all(
                    results.map(|result| result.partition_error_code),
                    slots.len(),
                )?;
                if let Some(open) = &mut self.open {
                    open.added.extend(slots);
                    open.to_add.retain(|slot, _| !open.added.contains(slot));
                }
                self.pace.effects.push_back(Effect::Admitted(slots.clone()));
            }
            Request::AddOffsets => {
                check(response.decode::<AddOffsetsToTxnRequest>()?.error_code)?;
                self.open
                    .iter_mut()
                    .filter_map(|open| open.offsets.front_mut())
                    .for_each(|offsets| offsets.added = true);
            }
            Request::CommitOffsets => {
                let response = response.decode::<TxnOffsetCommitRequest>()?;
                let Some(open) = self.open.as_mut().filter(|open| !open.offsets.is_empty()) else {
                    return Ok(());
                };
                let codes = response
                    .topics
                    .iter()
                    .flat_map(|topic| &topic.partitions)
                    .map(|partition| partition.error_code);
                check_all(codes, open.offsets[0].distinct())?;
                open.offsets
                    .pop_front()
                    .into_iter()
                    .for_each(|offsets| offsets.answer.send(Ok(())));
            }
            Request::End => {
                let response = response.decode::<EndTxnRequest>()?;
                check(response.error_code)?;
                self.stale |= std::mem::take(&mut self.outgrown);
                if self.implicit {
                    self.renew(response.producer_id, response.producer_epoch)?;
                }
                self.conclude();
            }
        }
        Ok(())
    }

    fn renew(&mut self, id: ProducerId, epoch: i16) -> Result<(), Setback> {
        if id.0 < 0 || epoch < 0 {
            return Err(Setback::Refused(ResponseError::NetworkException));
        }
        (self.identity, self.stale, self.stray) = (Identity { id: id.0, epoch }, false, None);
        Ok(())
    }

    /// `request` may have taken effect, or may yet.
    fn on_uncertainty(&mut self, request: &Request) {
        if !matches!(
            request,
            Request::FindCoordinator | Request::FindGroupCoordinator
        ) {
            self.taint();
        }
        if let (Request::End, Some(open)) = (request, &mut self.open) {
            open.maybe_committed |= !open.is_aborting();
        }
    }

    fn on_refusal(&mut self, request: &Request, code: ResponseError, now: Instant) {
        use ResponseError::*;
        let what = match request {
            Request::FindCoordinator | Request::FindGroupCoordinator => "finding the coordinator",
            Request::InitProducerId => "getting a producer epoch",
            Request::AddPartitions(_) => "adding partitions to the transaction",
            Request::AddOffsets | Request::CommitOffsets => "adding offsets to the transaction",
            Request::End => "ending the transaction",
        };
        let error = Error::broker(code, what, None);
        let is_vague = matches!(code, UnknownServerError | Unknown(_));
        if may_pass(code)
            || (is_vague
                && matches!(
                    request,
                    Request::End | Request::InitProducerId | Request::FindCoordinator
                ))
        {
            if !matches!(code, ConcurrentTransactions | CoordinatorLoadInProgress) {
                self.on_uncertainty(request);
            }
            if matches!(
                code,
                NotCoordinator | CoordinatorNotAvailable | RequestTimedOut
            ) {
                match (request, &mut self.group) {
                    (Request::CommitOffsets | Request::FindGroupCoordinator, Some(group)) => {
                        group.route = None
                    }
                    _ => self.coordinator.route = None,
                }
            }
            return self.pace.back_off(error, now);
        }

        let fenced = || {
            error.causing(
                ErrorKind::Fenced,
                "another producer has this transactional.id, or the transaction timed out",
            )
        };
        let fatal = if means_fenced(code) {
            fenced()
        } else {
            error.clone()
        };
        match (request, self.open.as_mut()) {
            // Nothing has been done in this id's name yet, so a later begin may ask again.
            (Request::FindCoordinator | Request::InitProducerId, None)
                if self.identity == Identity::NONE =>
            {
                self.refuse_begins(&error)
            }
            (Request::FindCoordinator | Request::InitProducerId, _) => self.die(fatal),
            (Request::End, Some(open)) if open.maybe_committed || means_fenced(code) => {
                self.die(fatal)
            }
            (Request::End, Some(open)) if code == TransactionAbortable && !open.is_aborting() => {
                self.doom(&error)
            }
            (Request::End, Some(open)) if self.can_renew => {
                open.disowned = true;
                self.doom(&error);
            }
            // Every request to add to it was refused or lost, so there was nothing to abort.
            (Request::End, Some(open)) if code == InvalidTxnState && open.is_aborting() => {
                self.conclude()
            }
            (Request::End, _) => self.die(fatal),
            _ => self.doom(&error),
        }
    }
}
