//! Compresses batches: a little on the Sender's thread, and more on workers started on demand.

use std::sync::Arc;

use crossbeam::channel;

use crate::error::{Error, ErrorKind};
use crate::producer::accumulator::{Records, Urgency};
use crate::producer::shared::Shared;
use crate::protocol::codec::{Codec, Compression};
use crate::threads;

/// Up to this many bytes cost less to compress on the spot than to hand over.
const INLINE_LEN: usize = 16 << 10;
/// Small batches are handed over together, up to this many bytes.
const JOB_LEN: usize = 128 << 10;

/// A batch by its partition and id. Results come back in any order; the queue keeps theirs.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub slot: usize,
    pub id: u64,
}

type Job = Vec<(Address, Arc<Records>)>;
pub(super) type Done = Vec<(Address, Result<Records, Error>)>;

pub(super) struct Compressor {
    shared: Arc<Shared>,
    own: Option<Worker>,
    /// The job being put together, and its length.
    job: (Job, usize),
    jobs: (channel::Sender<Job>, channel::Receiver<Job>),
    done: (channel::Sender<Done>, channel::Receiver<Done>),
    workers: usize,
    outstanding: usize,
}

struct Worker {
    codec: Box<dyn Codec>,
    scratch: Vec<u8>,
}

impl Compressor {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            own: None,
            job: (Vec::new(), 0),
            jobs: channel::unbounded(),
            done: channel::unbounded(),
            workers: 0,
            outstanding: 0,
        }
    }

    pub(super) fn wants(&self, records: &Records) -> bool {
        records.compression != self.shared.settings.compression
    }

    pub(super) fn is_idle(&self) -> bool {
        self.outstanding == 0
    }

    /// Each worker has a job and another waiting. Batches grow meanwhile, and so compress better.
    pub(super) fn is_saturated(&self) -> bool {
        self.outstanding >= (2 * self.shared.settings.compression_threads).max(1)
    }

    pub(super) fn add(&mut self, address: Address, records: Arc<Records>) {
        self.job.1 += records.len;
        self.job.0.push((address, records));
        if self.job.1 >= JOB_LEN {
            self.start();
        }
    }

    /// Starts on what has been added. The results come from [`Self::next_done`].
    pub(super) fn start(&mut self) {
        let (job, len) = std::mem::take(&mut self.job);
        if job.is_empty() {
            return;
        }
        self.outstanding += 1;
        if len > INLINE_LEN
            && self.workers
                < self
                    .outstanding
                    .min(self.shared.settings.compression_threads)
        {
            self.add_worker();
        }
        // This holds both channels' receivers, so neither send can fail.
        if len > INLINE_LEN && self.workers > 0 {
            let _ = self.jobs.0.send(job);
        } else {
            let _ = self.done.0.send(
                self.own
                    .get_or_insert_with(|| Worker::new(&self.shared))
                    .run(job, &self.shared),
            );
        }
    }

    pub(super) fn next_done(&mut self) -> Option<Done> {
        if self.outstanding == 0 {
            return None;
        }
        self.done
            .1
            .try_recv()
            .ok()
            .inspect(|_| self.outstanding -= 1)
    }

    fn add_worker(&mut self) {
        let (jobs, done) = (self.jobs.1.clone(), self.done.0.clone());
        let work = move |shared: &Arc<Shared>| {
            let mut worker = Worker::new(shared);
            for job in jobs {
                let _ = done.send(worker.run(job, shared));
                shared.accumulator.doorbell.ring(Urgency::Now);
            }
        };
        self.workers +=
            usize::from(threads::spawn("kafjet-compress", self.shared.clone(), work).is_ok());
    }
}

impl Worker {
    fn new(shared: &Shared) -> Self {
        let codec = shared
            .settings
            .compression
            .codec(shared.settings.compression_level);
        Self {
            codec: codec.expect("the settings name a codec that is compiled in"),
            scratch: Vec::new(),
        }
    }

    fn run(&mut self, job: Job, shared: &Shared) -> Done {
        let compression: Compression = shared.settings.compression;
        let compress = |(address, records): (Address, Arc<Records>)| {
            if shared.chain.observes {
                // Read now, so that the callbacks need not decompress.
                records.timestamps();
            }
            let packed = records.compress(
                compression,
                &mut *self.codec,
                &mut self.scratch,
                &shared.accumulator.pool,
            );
            (
                address,
                packed.map_err(|error| Error::new(ErrorKind::Internal, error)),
            )
        };
        job.into_iter().map(compress).collect()
    }
}
