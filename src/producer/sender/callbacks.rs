//! The thread that runs the application's callbacks.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam::channel;

use crate::error::survive;
use crate::producer::accumulator::Urgency;
use crate::producer::shared::Shared;
use crate::threads::spawn;

type Job = Box<dyn FnOnce() + Send>;

/// Runs callbacks in order, on a thread that starts with the first, so that a slow one never
/// holds up the Sender.
pub(super) struct Callbacks {
    shared: Arc<Shared>,
    jobs: Option<channel::Sender<Job>>,
    pending: Arc<AtomicUsize>,
}

impl Callbacks {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            jobs: None,
            pending: Arc::default(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        // Acquire: sees what the jobs did before their Release.
        self.pending.load(Acquire) == 0
    }

    pub(super) fn run(&mut self, job: impl FnOnce() + Send + 'static) {
        self.pending.fetch_add(1, Release);
        let jobs = self.jobs.get_or_insert_with(|| {
            let (jobs, queue) = channel::unbounded::<Job>();
            let pending = self.pending.clone();
            let work = move |shared: &Arc<Shared>| {
                for job in queue {
                    survive("a callback", || {
                        job();
                        Ok(())
                    });
                    if pending.fetch_sub(1, Release) == 1
                        && shared.accumulator.topics.closed().is_some()
                    {
                        shared.accumulator.doorbell.ring(Urgency::Now);
                    }
                }
            };
            spawn("kafjet-callback", self.shared.clone(), work)
                .expect("the system can start a thread");
            jobs
        });
        // The thread outlives this sender.
        let _ = jobs.send(Box::new(job));
    }

    /// Runs `job`, which is quick, once the callbacks before it have returned.
    pub(super) fn then(&mut self, job: impl FnOnce() + Send + 'static) {
        if self.is_idle() { job() } else { self.run(job) }
    }
}
