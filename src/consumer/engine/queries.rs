//! The application's questions, until each is answered or out of time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::Engine;
use super::committed::{Asker, Offsets};
use super::lookups::{Lookup, Seeker, Step};
use super::positions::Setback;
use crate::consumer::Offset;
use crate::consumer::lane::Seeking;
use crate::consumer::order::Answer;
use crate::consumer::stock::Stock;
use crate::error::{Error, ErrorKind};
use crate::protocol::ResponseError;
use crate::{PartitionInfo, PartitionOffset, TopicPartition};

#[derive(Default)]
pub(super) struct Queries {
    open: BTreeMap<u64, Query>,
    count: u64,
}

struct Query {
    question: Question,
    deadline: Instant,
    retry_at: Option<Instant>,
    failures: u32,
    cause: Option<Error>,
}

enum Question {
    Committed {
        partitions: Vec<TopicPartition>,
        /// It is asked once this many commits have their results.
        commits: u64,
        asked: bool,
        answer: Answer<Vec<PartitionOffset>>,
    },
    Offsets(Vec<Place>, Answer<Vec<PartitionOffset>>),
    Position(TopicPartition, Answer<i64>),
    /// It is answered by metadata that was asked for after this serial.
    Partitions(Arc<str>, u64, Answer<Vec<PartitionInfo>>),
}

struct Place {
    source: TopicPartition,
    seeking: Seeking,
    asked: bool,
}

impl Queries {
    pub(super) fn ask_committed(
        &mut self,
        partitions: Vec<TopicPartition>,
        commits: u64,
        answer: Answer<Vec<PartitionOffset>>,
        deadline: Instant,
    ) {
        self.push(
            Question::Committed {
                partitions,
                commits,
                asked: false,
                answer,
            },
            deadline,
        );
    }

    pub(super) fn ask_offsets(
        &mut self,
        places: Vec<(TopicPartition, Offset)>,
        answer: Answer<Vec<PartitionOffset>>,
        deadline: Instant,
    ) {
        let places = places.into_iter().map(|(source, target)| Place {
            source,
            seeking: Seeking::new(target, false),
            asked: false,
        });
        self.push(Question::Offsets(places.collect(), answer), deadline);
    }

    pub(super) fn ask_position(
        &mut self,
        partition: TopicPartition,
        answer: Answer<i64>,
        deadline: Instant,
    ) {
        self.push(Question::Position(partition, answer), deadline);
    }

    /// The topics whose metadata is needed.
    pub(super) fn topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.open.values().flat_map(|query| match &query.question {
            Question::Offsets(places, _) => {
                places.iter().map(|place| &place.source.topic).collect()
            }
            Question::Partitions(topic, ..) => vec![topic],
            _ => Vec::new(),
        })
    }

    pub(super) fn set_asked(&mut self, number: u64, index: usize) {
        if let Some(Question::Offsets(places, _)) =
            self.open.get_mut(&number).map(|query| &mut query.question)
        {
            places[index].asked = true;
        }
    }

    pub(super) fn fail_all(&mut self, error: &Error) {
        std::mem::take(&mut self.open)
            .into_values()
            .for_each(|query| query.question.fail(error.clone()));
    }

    pub(super) fn fail_committed(&mut self, error: &Error) {
        let open = std::mem::take(&mut self.open).into_iter();
        let failed: BTreeMap<_, _>;
        (failed, self.open) =
            open.partition(|(_, query)| matches!(query.question, Question::Committed { .. }));
        failed
            .into_values()
            .for_each(|query| query.question.fail(error.clone()));
    }

    fn push(&mut self, question: Question, deadline: Instant) {
        self.count += 1;
        self.open.insert(
            self.count,
            Query {
                question,
                deadline,
                retry_at: None,
                failures: 0,
                cause: None,
            },
        );
    }
}

impl Question {
    fn fail(self, error: Error) {
        match self {
            Self::Committed { answer, .. } | Self::Offsets(_, answer) => answer.send(Err(error)),
            Self::Position(_, answer) => answer.send(Err(error)),
            Self::Partitions(.., answer) => answer.send(Err(error)),
        }
    }
}

impl Place {
    fn found(&self) -> Option<PartitionOffset> {
        let Offset::At(offset) = self.seeking.target else {
            return None;
        };
        Some(PartitionOffset::new(
            &*self.source.topic,
            self.source.partition,
            offset,
        ))
    }
}

impl Engine {
    pub(super) fn ask_partitions(
        &mut self,
        topic: Arc<str>,
        answer: Answer<Vec<PartitionInfo>>,
        deadline: Instant,
    ) {
        self.cluster.track(&topic);
        self.topics.reconsider();
        self.queries.push(
            Question::Partitions(topic, self.cluster.questions_asked(), answer),
            deadline,
        );
    }

    pub(super) fn step_queries(&mut self, stock: &mut Stock) {
        let mut lookups = Vec::new();
        for (number, mut query) in std::mem::take(&mut self.queries.open) {
            let is_rested = self.clock.is_past(query.retry_at);
            let Some(question) = self.pursue(
                stock,
                number,
                query.question,
                is_rested.then_some(&mut lookups),
            ) else {
                self.topics.reconsider();
                continue;
            };
            if self.clock.has_come(query.deadline) {
                let missing = match &question {
                    Question::Position(source, _) => self.check_source(source).err(),
                    _ => None,
                };
                let cause = missing.or(query.cause).or_else(|| self.obstacle());
                question.fail(Error::after(
                    ErrorKind::TimedOut,
                    "no answer within default.api.timeout.ms",
                    cause.as_ref(),
                ));
                self.topics.reconsider();
            } else {
                query.question = question;
                self.queries.open.insert(number, query);
            }
        }
        self.send_lookups(stock, lookups);
    }

    /// Answers `question` if it can be, and returns it if not. With `lookups`, it may ask brokers.
    fn pursue(
        &mut self,
        stock: &mut Stock,
        number: u64,
        mut question: Question,
        lookups: Option<&mut Vec<Lookup>>,
    ) -> Option<Question> {
        let outcome = match &mut question {
            Question::Committed {
                partitions,
                commits,
                asked,
                ..
            } => {
                *asked = *asked
                    || lookups.is_some()
                        && self.commits.has_settled(*commits)
                        && self.ask_committed(stock, Some(partitions), Asker::Query(number));
                Ok(())
            }
            Question::Offsets(places, _) => {
                lookups.map_or(Ok(()), |lookups| self.plan_lookups(number, places, lookups))
            }
            Question::Position(partition, _) => stock
                .lane(partition)
                .and_then(|lane| lane.failure().map_or(Ok(()), Err)),
            Question::Partitions(topic, serial, _) if *serial < self.topics.answered => {
                self.check_topic(topic)
            }
            Question::Partitions(..) => Ok(()),
        };
        match (question, outcome) {
            (question, Err(error)) => question.fail(error),
            (Question::Offsets(places, answer), _)
                if places.iter().all(|place| place.found().is_some()) =>
            {
                answer.send(Ok(places.iter().filter_map(Place::found).collect()));
            }
            (Question::Position(partition, answer), _) => {
                match stock.lane(&partition).ok()?.position() {
                    Some(position) => answer.send(Ok(position.offset)),
                    None => return Some(Question::Position(partition, answer)),
                }
            }
            (Question::Partitions(topic, serial, answer), _)
                if serial < self.topics.answered && !self.leaders(&topic).is_empty() =>
            {
                let info = |(partition, leader): (i32, &crate::cluster::Leader)| PartitionInfo {
                    partition,
                    leader: leader.node,
                };
                answer.send(Ok((0..).zip(self.leaders(&topic)).map(info).collect()));
            }
            (question, _) => return Some(question),
        }
        None
    }

    fn plan_lookups(
        &mut self,
        number: u64,
        places: &[Place],
        lookups: &mut Vec<Lookup>,
    ) -> Result<(), Error> {
        for (index, place) in places
            .iter()
            .enumerate()
            .filter(|(_, place)| !place.asked && place.found().is_none())
        {
            let Place {
                source, seeking, ..
            } = place;
            self.check_source(source)?;
            match self.leader(source) {
                Some(leader) => lookups.push(Lookup {
                    source: source.clone(),
                    leader,
                    seeking: *seeking,
                    seeker: Seeker::Query(number, index),
                }),
                None => self.cluster.doubt(&source.topic),
            }
        }
        Ok(())
    }

    /// Fails if the cluster has denied that `topic` exists, or refused to describe it.
    pub(super) fn check_topic(&self, topic: &str) -> Result<(), Error> {
        match self
            .cluster
            .metadata
            .topic(topic)
            .and_then(|topic| topic.error)
        {
            None | Some(ResponseError::LeaderNotAvailable) => Ok(()),
            Some(code) => Err(Error::broker(code, format_args!("topic {topic:?}"), None)),
        }
    }

    pub(super) fn on_committed_query(&mut self, number: u64, offsets: &Offsets) {
        let Some(mut query) = self.queries.open.remove(&number) else {
            return;
        };
        let Question::Committed {
            partitions,
            commits,
            answer,
            ..
        } = query.question
        else {
            return;
        };
        match partitions
            .iter()
            .filter_map(|partition| offsets.get(partition).transpose())
            .map(|found| found.map(PartitionOffset::unstamped))
            .collect()
        {
            Ok(found) => answer.send(Ok(found)),
            Err(setback) => {
                query.question = Question::Committed {
                    partitions,
                    commits,
                    asked: false,
                    answer,
                };
                self.retry_query(number, query, setback);
            }
        }
    }

    pub(super) fn on_offset_query(
        &mut self,
        number: u64,
        index: usize,
        step: Result<Step, Setback>,
    ) {
        let Some(mut query) = self.queries.open.remove(&number) else {
            return;
        };
        let Question::Offsets(places, _) = &mut query.question else {
            return;
        };
        let place = &mut places[index];
        place.asked = false;
        match step {
            Ok(Step::Found(point)) => place.seeking.target = Offset::At(point.offset),
            Ok(Step::AskAgain(seeking)) => place.seeking = seeking,
            Err(setback) => {
                self.cluster.doubt(&place.source.topic);
                return self.retry_query(number, query, setback);
            }
        }
        self.queries.open.insert(number, query);
    }

    fn retry_query(&mut self, number: u64, mut query: Query, setback: Setback) {
        if !setback.passes {
            return query.question.fail(setback.error);
        }
        query.failures = query.failures.saturating_add(1);
        (query.retry_at, query.cause) = (self.retry_time(query.failures), Some(setback.error));
        self.queries.open.insert(number, query);
    }
}
