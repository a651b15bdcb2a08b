//! The RecordAccumulator: callers append records here, and the Sender takes them as batches.
//!
//! An append takes no lock and allocates nothing: it claims room in its lane's newest
//! [chunk](chunk), copies, and commits. Memory is taken from the [budget](budget) a chunk at a time.

mod append;
mod budget;
mod builder;
mod chunk;
mod counted;
mod credit;
mod doorbell;
mod draft;
mod gate;
mod lane;
mod pool;
pub(super) mod prefetch;
mod receipt;
mod records;
mod slot;
mod sync;
mod topic;

use std::sync::Arc;

use crossbeam::channel;
use crossbeam::utils::CachePadded;

pub(crate) use self::append::{Appendable, Refusal, Target};
pub(crate) use self::budget::{Account, Budget, Charge};
pub(crate) use self::builder::Builder;
pub(crate) use self::chunk::{Finished, Sealed};
pub(crate) use self::counted::Counted;
pub(crate) use self::credit::Credit;
pub(crate) use self::doorbell::{Doorbell, Urgency};
pub(crate) use self::draft::Draft;
pub(crate) use self::gate::{Line, Need, Turn};
pub(crate) use self::lane::{Cursor, Lane, LaneId, signal};
use self::pool::Pool;
pub(crate) use self::receipt::{Promise, Receipt, Seat, Ticket, Verdict};
pub(crate) use self::records::{Owned, Records, Stored};
pub(crate) use self::topic::Topic;
use self::topic::Topics;
use crate::config::ProducerSettings;
use crate::error::Error;
use crate::error::survive;
use crate::protocol::batch::HEADER_LEN;

pub(crate) struct Accumulator {
    pub budget: Arc<Budget>,
    pub pool: Arc<Pool>,
    pub topics: Topics,
    pub doorbell: CachePadded<Doorbell>,
    activity: channel::Sender<Activity>,
    /// A batch is ready at this many bytes of records, and grows up to `batch_limit`.
    ready_len: usize,
    batch_limit: usize,
    batch_records: u32,
    /// How soon the Sender must hear of a lane's first record.
    first_record: Urgency,
    max_record_len: usize,
    small_len: usize,
    always_copy: bool,
}

/// What the Sender must look at.
pub(crate) enum Activity {
    NewTopic(Arc<Topic>),
    Lane(LaneId),
}

/// A waker is the application's code, and its panic must not keep the others asleep.
fn wake(waker: std::task::Waker) {
    survive("a waker", || {
        waker.wake();
        Ok(())
    });
}

impl Accumulator {
    pub(crate) fn new(settings: &ProducerSettings) -> (Self, channel::Receiver<Activity>) {
        let (activity, receiver) = channel::unbounded();
        let max_record_len = settings.max_request_size.saturating_sub(HEADER_LEN);
        let accumulator = Self {
            budget: Budget::new(settings.buffer_memory),
            pool: Pool::new(),
            topics: Topics::default(),
            doorbell: CachePadded::default(),
            activity,
            ready_len: settings.batch_size.saturating_sub(HEADER_LEN).max(1),
            batch_limit: settings.batch_max_size.saturating_sub(HEADER_LEN),
            batch_records: settings.batch_max_records.min(Seat::COUNT),
            first_record: if settings.linger.is_zero() {
                Urgency::Now
            } else {
                Urgency::Soon
            },
            max_record_len,
            small_len: draft::small_len(max_record_len, settings.buffer_memory),
            always_copy: settings.always_copy,
        };
        (accumulator, receiver)
    }

    /// Finds a topic, or starts to use it.
    pub(crate) fn topic(&self, name: &str) -> Result<Arc<Topic>, Error> {
        let topic = self.topics.get(name, self.batch_limit, |topic| {
            // Only a Sender that has closed the topics stops listening.
            let _ = self.activity.send(Activity::NewTopic(topic));
        });
        self.doorbell.ring(Urgency::Now);
        topic
    }

    #[inline(never)]
    fn signal(&self, target: Target<'_>, signals: u8) {
        let lane = target.lane();
        if lane.signal(signals) {
            let _ = self.activity.send(Activity::Lane(lane.id));
        }
        if signals & signal::FILLED != 0 || matches!(lane.id, LaneId::Parking(_)) {
            return self.doorbell.ring(Urgency::Now);
        }
        if signals & signal::STARTED != 0 {
            self.doorbell.ring(self.first_record);
        }
        if signals & signal::SIZED != 0 {
            self.doorbell.ring(Urgency::Sized);
        }
    }
}
