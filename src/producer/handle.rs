//! The producer, as an application holds it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::accumulator::{Need, Refusal, Ticket};
use super::group::Group;
use super::sender::{self, Order};
use super::sending::Sending;
use super::shared::Shared;
use super::shutdown::LastHandle;
use super::{Delivery, GroupDelivery, GroupError, ProducerConfig, Record, SendError};
use crate::error::{Error, ErrorKind};
use crate::net::Connector;
use crate::threads::{block_on, wait};
use crate::{ConfigError, PartitionInfo};

/// Sends records to a Kafka cluster. Clones share one buffer and one set of connections.
///
/// It runs on a thread of its own, so it works from any executor, or from none.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// use kafjet::{Producer, ProducerConfig, Record};
///
/// let producer = Producer::new(ProducerConfig::new("localhost:9092"))?;
/// let delivery = producer.send(Record::to("orders").key("42").value("...")).await?;
/// println!("offset {:?}", delivery.await?.offset());
/// # Ok(())
/// # }
/// ```
///
/// If one send returns before another starts, and both go to one partition, the log has them in
/// that order.
///
/// # Drop
/// Dropping the last clone flushes what is pending for up to `close.timeout.ms`, and logs what
/// was left. That is the one call that can block an executor; [`close`](Self::close) does not.
pub struct Producer {
    pub(super) shared: Arc<Shared>,
    last_handle: Arc<LastHandle>,
    /// Failures before this number in the ledger have been cleared on this handle.
    cleared: AtomicU64,
    /// How far `cleared` may go: past the failures that this handle's flushes have reported.
    reported: AtomicU64,
    /// False on a transactional producer, except in the handle inside a transaction.
    pub(super) may_send: bool,
}

impl Producer {
    /// Starts a producer. It needs no runtime, and does not wait for the cluster.
    ///
    /// # Errors
    /// If a setting is invalid, or contradicts another.
    pub fn new(config: ProducerConfig) -> Result<Self, ConfigError> {
        let settings = config.settings()?;
        let hooks = config.hooks.resolve(&settings)?;
        let connector = Connector::new(&settings.client)?;
        let (shared, inbox) = Shared::new(settings, hooks);
        sender::spawn(shared.clone(), inbox, connector);
        Ok(Self::with(shared))
    }

    /// A handle on `shared`, whose Sender someone else runs.
    pub(super) fn with(shared: Arc<Shared>) -> Self {
        Self {
            last_handle: Arc::new(LastHandle::new(shared.clone())),
            cleared: AtomicU64::new(0),
            reported: AtomicU64::new(0),
            may_send: shared.settings.transactional_id.is_none(),
            shared,
        }
    }

    /// Queues `record`. It waits only for memory, for up to `max.block.ms`, in turn with other
    /// callers. The [`Delivery`] gives the outcome.
    ///
    /// # Errors
    /// If the record is refused: it is invalid or too large, an interceptor, serializer or
    /// partitioner failed, no memory came free, or the producer is closed. The error has the record.
    ///
    /// # Cancel safety
    /// If the future is dropped before it returns, the record has not been queued.
    #[inline(always)]
    pub fn send<'a>(
        &'a self,
        record: Record<'a>,
    ) -> impl Future<Output = Result<Delivery, SendError>> + Send + Unpin {
        Sending::new(self, record)
    }

    /// Queues `record` without waiting.
    ///
    /// # Errors
    /// As [`send`](Self::send), with [`ErrorKind::Full`] at once if there is no memory.
    #[inline(always)]
    pub fn try_send(&self, record: Record<'_>) -> Result<Delivery, SendError> {
        self.send_now(record, |record, refusal| Err(self.refuse(refusal, record)))
    }

    /// [`send`](Self::send) for plain threads: it blocks while there is no memory.
    ///
    /// # Errors
    /// As [`send`](Self::send).
    #[inline(always)]
    pub fn send_blocking(&self, record: Record<'_>) -> Result<Delivery, SendError> {
        self.send_now(record, |record, refusal| match refusal {
            Refusal::Full(need) => wait(self.send_later(record, need)),
            refusal => Err(self.refuse(refusal, record)),
        })
    }

    /// Queues all of `records` or none, waiting for memory as [`send`](Self::send) does. Only the
    /// admission is atomic: each record is then written or fails by itself.
    ///
    /// # Errors
    /// If any record is refused, or at once if the group is larger than `buffer.memory`. The
    /// error has all the records.
    ///
    /// # Cancel safety
    /// If the future is dropped before it returns, no record has been queued.
    pub async fn send_all<'a>(
        &self,
        records: impl IntoIterator<Item = Record<'a>>,
    ) -> Result<GroupDelivery, GroupError> {
        let mut group = Group::new(records);
        let admitted = match self
            .check_may_send()
            .and_then(|()| group.offer(&self.shared))
        {
            Err(Refusal::Full(need)) => {
                self.shared
                    .wait_for_memory(need, |turn| group.append(&self.shared, Some(turn)))
                    .await
            }
            result => result.map_err(|refusal| self.shared.error_for(refusal)),
        };
        admitted.map_err(|error| group.refuse(&self.shared, error))
    }

    /// [`send_all`](Self::send_all) without waiting.
    ///
    /// # Errors
    /// As [`send_all`](Self::send_all), with [`ErrorKind::Full`] at once if there is no memory.
    pub fn try_send_all<'a>(
        &self,
        records: impl IntoIterator<Item = Record<'a>>,
    ) -> Result<GroupDelivery, GroupError> {
        let mut group = Group::new(records);
        let admitted = self
            .check_may_send()
            .and_then(|()| group.offer(&self.shared));
        admitted.map_err(|refusal| group.refuse(&self.shared, self.shared.error_for(refusal)))
    }

    /// [`send_all`](Self::send_all) for plain threads: it blocks while there is no memory.
    ///
    /// # Errors
    /// As [`send_all`](Self::send_all).
    pub fn send_all_blocking<'a>(
        &self,
        records: impl IntoIterator<Item = Record<'a>>,
    ) -> Result<GroupDelivery, GroupError> {
        wait(self.send_all(records))
    }

    /// Sends what is queued without lingering, and waits until every record queued before this
    /// call has its outcome, and its callbacks have run.
    ///
    /// # Errors
    /// If any earlier record failed, through this handle or another, and neither its [`Delivery`]
    /// nor a callback has been given that error. It goes on failing until
    /// [`clear_failures`](Self::clear_failures), so no checkpoint passes because another task
    /// saw the error first. Also if the producer is closed.
    pub async fn flush(&self) -> Result<(), Error> {
        let after_callbacks = !self.shared.is_own_thread();
        let flushed = self
            .shared
            .ask(|answer| Order::Flush {
                answer,
                after_callbacks,
            })
            .await;
        self.check_failures().and(flushed)
    }

    /// [`flush`](Self::flush) for plain threads.
    ///
    /// # Errors
    /// As [`flush`](Self::flush).
    pub fn flush_blocking(&self) -> Result<(), Error> {
        block_on(self.flush())
    }

    /// Accepts the failures that this handle's flushes have reported, so that they fail its
    /// flushes no more. Other clones go on reporting them; later clones of this one don't.
    pub fn clear_failures(&self) {
        self.cleared.fetch_max(self.reported.load(Relaxed), Relaxed);
    }

    /// Refuses new records through every clone, flushes for up to `timeout`, fails what is left,
    /// and stops. A transaction that is open is aborted.
    ///
    /// # Errors
    /// As [`flush`](Self::flush), and if a commit did not finish in time.
    ///
    /// # Cancel safety
    /// Once polled, the closing goes on even if the future is dropped.
    pub async fn close(&self, timeout: Duration) -> Result<(), Error> {
        let closed = super::shutdown::close(&self.shared, timeout).await;
        self.check_failures()
            .and(closed)
            .inspect_err(|_| self.last_handle.was_told(self.reported.load(Relaxed)))
    }

    /// [`close`](Self::close) for plain threads.
    ///
    /// # Errors
    /// As [`close`](Self::close).
    pub fn close_blocking(&self, timeout: Duration) -> Result<(), Error> {
        block_on(self.close(timeout))
    }

    /// Asks the cluster for a topic's partitions. As a start-up probe, it shows that the
    /// addresses, the credentials and the topic are right. Like a send, it creates the topic if
    /// the brokers and `allow.auto.create.topics` allow that.
    ///
    /// # Errors
    /// With the cause, if there is no such topic or no answer within `timeout`.
    pub async fn partitions(
        &self,
        topic: &str,
        timeout: Duration,
    ) -> Result<Vec<PartitionInfo>, Error> {
        crate::topic::check_name(topic)?;
        self.shared
            .ask(|answer| Order::Partitions {
                topic: topic.into(),
                timeout,
                answer,
            })
            .await
    }

    /// [`partitions`](Self::partitions) for plain threads.
    ///
    /// # Errors
    /// As [`partitions`](Self::partitions).
    pub fn partitions_blocking(
        &self,
        topic: &str,
        timeout: Duration,
    ) -> Result<Vec<PartitionInfo>, Error> {
        block_on(self.partitions(topic, timeout))
    }

    /// The bytes of `buffer.memory` that are in use.
    pub fn buffered_bytes(&self) -> usize {
        self.shared.accumulator.budget.used()
    }

    #[inline(always)]
    pub(super) fn send_quickly(&self, record: &Record<'_>) -> Option<Delivery> {
        if !self.may_send || self.shared.chain.has_interceptors() {
            return None;
        }
        self.shared.append_quickly(record).map(Delivery::new)
    }

    /// `otherwise` decides on a record that can't be queued at once.
    #[inline(always)]
    pub(super) fn send_now<'a>(
        &self,
        mut record: Record<'a>,
        otherwise: impl FnOnce(Record<'a>, Refusal) -> Result<Delivery, SendError>,
    ) -> Result<Delivery, SendError> {
        if let Some(delivery) = self.send_quickly(&record) {
            if record.only_borrows() {
                std::mem::forget(record);
            }
            return Ok(delivery);
        }
        match self.offer(&mut record) {
            Ok(ticket) => Ok(Delivery::new(ticket)),
            Err(refusal) => otherwise(record, refusal),
        }
    }

    #[inline(never)]
    pub(super) fn offer(&self, record: &mut Record<'_>) -> Result<Ticket, Refusal> {
        self.check_may_send()?;
        self.shared.offer(record)
    }

    #[cold]
    pub(super) fn refuse(&self, refusal: Refusal, record: Record<'_>) -> SendError {
        self.shared.refuse(self.shared.error_for(refusal), record)
    }

    #[inline(always)]
    fn check_may_send(&self) -> Result<(), Refusal> {
        if self.may_send {
            return Ok(());
        }
        let advice = "a producer with a transactional.id sends only through begin_transaction";
        Err(Refusal::Invalid(Error::new(ErrorKind::Misuse, advice)))
    }

    pub(super) async fn send_later(
        &self,
        mut record: Record<'_>,
        need: Need,
    ) -> Result<Delivery, SendError> {
        match self
            .shared
            .wait_for_memory(need, |turn| self.shared.append(&mut record, Some(turn)))
            .await
        {
            Ok(ticket) => Ok(Delivery::new(ticket)),
            Err(error) => Err(self.shared.refuse(error, record)),
        }
    }

    fn check_failures(&self) -> Result<(), Error> {
        let Some((error, past)) = self.shared.ledger.unseen(self.cleared.load(Relaxed)) else {
            return Ok(());
        };
        self.reported.fetch_max(past, Relaxed);
        let advice = "an earlier record failed, and nothing has seen its error (Producer::clear_failures accepts the loss)";
        Err(error.causing(error.kind(), advice))
    }
}

impl Clone for Producer {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            last_handle: self.last_handle.clone(),
            cleared: AtomicU64::new(self.cleared.load(Relaxed)),
            reported: AtomicU64::new(self.reported.load(Relaxed)),
            may_send: self.shared.settings.transactional_id.is_none(),
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.last_handle.was_told(self.cleared.load(Relaxed));
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer")
            .field("client_id", &self.shared.settings.client.client_id)
            .finish_non_exhaustive()
    }
}
