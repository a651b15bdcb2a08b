//! The consumer, as an application holds it: making it, polling it and closing it.

use std::fmt;
use std::future::poll_fn;
use std::ops::Range;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};

use super::marks::Marks;
use super::order::{Order, Pending};
use super::reading::Reader;
use super::shared::{Shared, closed};
use super::{ConsumerConfig, PartitionStreams, RecordStream, Records, engine};
use crate::config::kinds::FOREVER;
use crate::net::Connector;
use crate::poison::IgnorePoison;
use crate::{ConfigError, Error, threads};

/// Reads records from a Kafka cluster. Clones share one membership and one set of connections.
///
/// It runs on a thread of its own, so it works from any executor, or from none.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// use kafjet::{Consumer, ConsumerConfig};
///
/// let mut consumer = Consumer::new(ConsumerConfig::new("localhost:9092").group_id("billing"))?;
/// consumer.subscribe(["orders"])?;
/// loop {
///     for record in &consumer.poll().await? {
///         println!("{} {:?}", record.offset(), record.value());
///     }
/// }
/// # }
/// ```
///
/// # Drop
/// Dropping the last clone or stream does what [`close`](Self::close) does, for up to
/// `close.timeout.ms`. That is the one call that can block an executor.
pub struct Consumer {
    pub(super) shared: Arc<Shared>,
    last_handle: Option<Arc<LastHandle>>,
    /// What this handle's last poll returned.
    polled: Mutex<Vec<(Arc<Marks>, Range<u32>)>>,
}

/// Closes the consumer when it is dropped.
struct LastHandle(Arc<Shared>);

impl Consumer {
    /// Starts a consumer. It needs no runtime, and does not wait for the cluster.
    ///
    /// # Errors
    /// If a setting is invalid, or contradicts another.
    pub fn new(config: ConsumerConfig) -> Result<Self, ConfigError> {
        let (settings, hooks) = config.resolve()?;
        let connector = Connector::new(&settings.client)?;
        let shared = Shared::new(settings, hooks);
        engine::spawn(shared.clone(), connector);
        Ok(Self {
            last_handle: Some(Arc::new(LastHandle(shared.clone()))),
            ..Self::guest(shared)
        })
    }

    /// A handle that does not keep the consumer open.
    pub(super) fn guest(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            last_handle: None,
            polled: Mutex::default(),
        }
    }

    /// Marks what this handle's last poll returned as done, and waits for more records. With
    /// `enable.auto.offset.store=false` it marks nothing, and you call `done()`.
    ///
    /// # Errors
    /// An error with a [place](Error::place) stops only that partition, where it is. It comes
    /// again every second or so until its cause is mended, or you [`skip`](Self::skip) or
    /// [`seek`](Self::seek). After any error you may poll again, unless [`is_closed`](Self::is_closed).
    ///
    /// # Cancel safety
    /// If the future is dropped before it returns, no record has been taken.
    pub async fn poll(&mut self) -> Result<Records, Error> {
        self.finish_poll();
        poll_fn(|cx| self.poll_records(cx.waker())).await
    }

    /// [`poll`](Self::poll) for plain threads. It returns no records if `timeout` passes.
    ///
    /// # Errors
    /// As [`poll`](Self::poll).
    pub fn poll_blocking(&mut self, timeout: Duration) -> Result<Records, Error> {
        self.finish_poll();
        block_for(timeout, |waker| self.poll_records(waker))
            .unwrap_or_else(|| Ok(Records::default()))
    }

    /// The records one at a time. Nothing is committed until it is marked
    /// [`done`](super::ConsumerRecord::done).
    pub fn stream(&self) -> RecordStream {
        RecordStream::new(self.clone())
    }

    /// A stream of streams: one for each partition, as it is assigned. From now on, that is the
    /// only way to read this consumer.
    pub fn partition_streams(&self) -> PartitionStreams {
        PartitionStreams::new(self.clone())
    }

    /// Stops all reading, awaits the revoke hook, commits what is finished if commits are
    /// automatic, and leaves the group, all within `timeout`. It marks nothing as done: call
    /// [`commit`](Self::commit) first if the last poll's records are.
    ///
    /// # Errors
    /// If the last commit failed, or time ran out. The consumer is closed either way.
    pub fn close(&self, timeout: Duration) -> Pending<()> {
        let (answer, pending) = Pending::new();
        close(&self.shared, timeout, |result| answer.send(result));
        pending
    }

    /// Whether it has been closed, or has met an error that it can't go on from.
    pub fn is_closed(&self) -> bool {
        self.shared.lock().closed.is_some()
    }

    /// Says whether there was anything to mark.
    pub(super) fn finish_poll(&self) -> bool {
        let mut polled = self.polled.lock().ignore_poison();
        let has_records = !polled.is_empty();
        polled
            .drain(..)
            .for_each(|(marks, range)| marks.mark(range));
        has_records
    }

    fn poll_records(&mut self, waker: &Waker) -> Poll<Result<Records, Error>> {
        let reader = Reader {
            lane: None,
            most: self.shared.settings.max_poll_records,
            polls: self.shared.settings.poll_marks_done,
        };
        self.shared.poll_records(reader, waker).map(|records| {
            let records = records.unwrap_or_else(|| Err(closed()))?;
            let batches = records
                .batches
                .iter()
                .filter(|_| reader.polls)
                .map(|batch| (batch.block.marks.clone(), batch.range.clone()));
            self.polled.get_mut().ignore_poison().extend(batches);
            Ok(records)
        })
    }
}

impl Clone for Consumer {
    fn clone(&self) -> Self {
        Self {
            last_handle: self.last_handle.clone(),
            ..Self::guest(self.shared.clone())
        }
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("group", &self.shared.settings.group_id)
            .finish_non_exhaustive()
    }
}

impl Drop for LastHandle {
    fn drop(&mut self) {
        let timeout = self.0.settings.close_timeout;
        let (ended, has_ended) = mpsc::channel::<()>();
        close(&self.0, timeout, move |result| {
            if let Err(error) = result {
                tracing::warn!(%error, "a dropped consumer did not close cleanly");
            }
            drop(ended);
        });
        // Waiting on one of the consumer's own threads would be waiting for itself.
        if !threads::works_for(&*self.0) {
            let _ = has_ended.recv_timeout(timeout + Duration::from_secs(1));
        }
    }
}

fn close(
    shared: &Shared,
    timeout: Duration,
    done: impl FnOnce(Result<(), Error>) + Send + 'static,
) {
    shared.order(|stock| {
        stock.close(closed());
        Order::Close(timeout.min(FOREVER), Box::new(done))
    });
}

/// Blocks this thread until `poll` is ready, or `timeout` has passed.
pub(super) fn block_for<T>(
    timeout: Duration,
    mut poll: impl FnMut(&Waker) -> Poll<T>,
) -> Option<T> {
    struct Unpark(std::thread::Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    fn new_waker() -> Waker {
        Arc::new(Unpark(std::thread::current())).into()
    }

    thread_local!(static WAKER: Waker = new_waker());

    let mut deadline = None;
    loop {
        // Another thread-local's destructor may poll after this one's has run.
        let polled = WAKER.try_with(&mut poll);
        if let Poll::Ready(value) = polled.unwrap_or_else(|_| poll(&new_waker())) {
            return Some(value);
        }
        let now = Instant::now();
        let deadline = *deadline.get_or_insert(now + timeout.min(FOREVER));
        if deadline <= now {
            return None;
        }
        std::thread::park_timeout(deadline - now);
    }
}
