//! What a consumer reads, and from where: subscribing, assigning, seeking and pausing.

use std::collections::BTreeMap;

use regex_lite::Regex;

use super::Consumer;
use super::lane::Lane;
use super::marks::Point;
use super::order::{Order, Pending, Subscription};
use super::shared::Locked;
use super::stock::Mode;
use crate::error::{Error, ErrorKind};
use crate::topic::check_name;
use crate::{PartitionInfo, TopicPartition};

/// A place in a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Offset {
    /// The group's committed offset. Without one, `auto.offset.reset` decides.
    Committed,
    /// The oldest record that is kept.
    Beginning,
    /// After the newest record that can be read.
    End,
    /// This offset.
    At(i64),
    /// This many offsets before the end, or the beginning if that is later.
    BeforeEnd(u64),
    /// The first record with at least this timestamp in milliseconds, or the end if there is none.
    Time(i64),
}

/// # What is read
impl Consumer {
    /// Joins the group, to share the partitions of `topics`. It replaces an earlier subscription.
    /// A topic that does not exist yet is read from its beginning once it does.
    ///
    /// # Errors
    /// If a name is not legal, there is none, `group.id` is not set, or partitions are
    /// [assigned](Self::assign) by hand.
    pub fn subscribe(
        &self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<(), Error> {
        let checked = |topic: &str| match check_name(topic) {
            // That is how librdkafka marks a pattern.
            Err(error) if topic.starts_with('^') => {
                let advice = "give a pattern to subscribe_pattern, which matches whole names";
                Err(error.causing(error.kind(), advice))
            }
            checked => checked.map(|()| topic.into()),
        };
        let topics: std::collections::BTreeSet<_> = topics
            .into_iter()
            .map(|topic| checked(topic.as_ref()))
            .collect::<Result<_, _>>()?;
        if topics.is_empty() {
            return Err(misuse("there is no topic to subscribe to"));
        }
        self.join(Subscription::Topics(topics))
    }

    /// As [`subscribe`](Self::subscribe), for every topic whose whole name matches the regular
    /// expression `pattern`. New topics are noticed within `metadata.max.age.ms`.
    ///
    /// # Errors
    /// If `pattern` is not valid, or as [`subscribe`](Self::subscribe).
    pub fn subscribe_pattern(&self, pattern: &str) -> Result<(), Error> {
        let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        let invalid = |error| {
            Error::new(
                ErrorKind::InvalidTopic,
                format_args!("{pattern:.200?} is not a valid pattern: {error}"),
            )
        };
        self.join(Subscription::Pattern(whole.map_err(invalid)?))
    }

    /// Gives up all partitions, and leaves the group. The last poll's records count as done. Once
    /// it has answered, partitions may be assigned by hand.
    ///
    /// # Errors
    /// If the consumer is closed.
    pub fn unsubscribe(&self) -> Pending<()> {
        self.finish_poll();
        let (answer, pending) = Pending::new();
        if self.shared.lock().mode == Mode::Assigned {
            answer.send(self.assign([]));
        } else {
            self.shared.order(|_| Order::Unsubscribe(answer));
        }
        pending
    }

    /// Reads exactly these partitions, each from its offset, without joining a group. One that is
    /// assigned already goes on where it is if its offset is [`Offset::Committed`].
    ///
    /// # Errors
    /// If a name, a partition or an offset is not legal, or the consumer is subscribed.
    pub fn assign(
        &self,
        partitions: impl IntoIterator<Item = (TopicPartition, Offset)>,
    ) -> Result<(), Error> {
        let partitions: BTreeMap<_, _> = partitions.into_iter().collect();
        for (partition, offset) in &partitions {
            partition.check()?;
            offset.check()?;
        }
        let mut stock = self.open_stock()?;
        if stock.mode == Mode::Subscribed {
            return Err(misuse(
                "a subscribed consumer gets its partitions from the group; unsubscribe first",
            ));
        }
        if self.shared.settings.auto_commit {
            stock.commit_progress(|lane| !partitions.contains_key(&lane.source));
        }
        let gone: Vec<_> = stock
            .ids
            .keys()
            .filter(|old| !partitions.contains_key(old))
            .cloned()
            .collect();
        gone.iter().for_each(|partition| stock.remove(partition));
        for (partition, offset) in &partitions {
            let lane = stock.add(partition);
            if *offset != Offset::Committed {
                seek(lane, *offset);
            }
        }
        stock.mode = if partitions.is_empty() {
            Mode::Idle
        } else {
            Mode::Assigned
        };
        stock.ring = true;
        Ok(())
    }

    /// The partitions that it has now, in order.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.shared.lock().ids.keys().cloned().collect()
    }

    /// Makes `offset` the next record to be handed out, and the next offset to be committed.
    /// Prefetched records are dropped, and unfinished ones are forgotten.
    ///
    /// # Errors
    /// If the partition is not assigned, or the offset or time is negative.
    pub fn seek(&self, partition: &TopicPartition, offset: Offset) -> Result<(), Error> {
        offset.check()?;
        self.change(partition, |lane| seek(lane, offset))
    }

    /// Seeks every partition to its committed offset, as is needed after an aborted transaction.
    pub fn rewind(&self) {
        let mut stock = self.shared.lock();
        stock
            .lanes
            .values_mut()
            .for_each(|lane| seek(lane, Offset::Committed));
        stock.ring = true;
    }

    /// Goes on after the batch that `error` is about, whose records are then never read. After a
    /// truncation, goes on where the log now differs. Unlike a seek, it lets no commit pass
    /// unfinished records.
    ///
    /// # Errors
    /// If `error` has no [way on](crate::Place::resume_at), or its partition is not assigned.
    pub fn skip(&self, error: &Error) -> Result<(), Error> {
        let way_on = error
            .place()
            .and_then(|place| Some((place, place.resume_at?)));
        let (place, offset) = way_on
            .ok_or_else(|| misuse("this error is not about something that can be skipped"))?;
        self.change(&place.source, |lane| {
            // Otherwise it has been skipped already, or sought away from.
            if lane
                .position()
                .is_some_and(|position| position.offset == place.offset)
            {
                lane.jump(Point::at(offset));
            }
        })
    }

    /// Hands out no more of a partition's records until it is resumed, or assigned anew.
    ///
    /// # Errors
    /// If the partition is not assigned.
    pub fn pause(&self, partition: &TopicPartition) -> Result<(), Error> {
        self.change(partition, |lane| {
            lane.paused = true;
            lane.interrupt();
        })
    }

    /// Undoes [`pause`](Self::pause).
    ///
    /// # Errors
    /// If the partition is not assigned.
    pub fn resume(&self, partition: &TopicPartition) -> Result<(), Error> {
        self.change(partition, |lane| {
            (lane.paused, lane.dormant) = (false, false)
        })
    }

    /// The partitions that are paused, in order.
    pub fn paused(&self) -> Vec<TopicPartition> {
        let stock = self.shared.lock();
        let paused = stock.ids.iter().filter(|(_, id)| stock.lanes[id].paused);
        paused.map(|(partition, _)| partition.clone()).collect()
    }

    /// A topic's partitions, as the cluster describes them now.
    ///
    /// # Errors
    /// If the topic does not exist or may not be described, or time runs out.
    pub fn partitions_for(&self, topic: &str) -> Pending<Vec<PartitionInfo>> {
        self.ask(check_name(topic), |answer, _| {
            Order::Partitions(topic.into(), answer)
        })
    }

    fn join(&self, subscription: Subscription) -> Result<(), Error> {
        self.need_group()?;
        let mut stock = self.open_stock()?;
        if stock.mode == Mode::Assigned {
            return Err(misuse("partitions are assigned by hand; unsubscribe first"));
        }
        stock.mode = Mode::Subscribed;
        drop(stock.order(Order::Subscribe(subscription)));
        Ok(())
    }

    fn change(
        &self,
        partition: &TopicPartition,
        change: impl FnOnce(&mut Lane),
    ) -> Result<(), Error> {
        let mut stock = self.shared.lock();
        let lane = stock.lane(partition)?;
        let (id, was_readable) = (lane.stamp.lane, lane.is_readable());
        change(lane);
        if !was_readable {
            stock.offer(id);
        }
        stock.ring = true;
        Ok(())
    }

    fn open_stock(&self) -> Result<Locked<'_>, Error> {
        let stock = self.shared.lock();
        stock.closed.clone().map_or(Ok(stock), Err)
    }
}

impl Offset {
    pub(crate) fn check(self) -> Result<(), Error> {
        match self {
            Self::At(..0) | Self::Time(..0) => Err(misuse(format_args!("{self:?} is negative"))),
            _ => Ok(()),
        }
    }
}

fn seek(lane: &mut Lane, offset: Offset) {
    lane.seek(offset, false);
    lane.progress.clear();
}

pub(super) fn misuse(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Misuse, message)
}
