//! A client's own threads.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam::utils::CachePadded;
use tokio::runtime::Builder;
use tracing::subscriber::NoSubscriber;

use crate::error::{Error, ErrorKind};

/// A busy machine can keep a thread waiting for longer than a short `request.timeout.ms`.
const LEAST_STALL: Duration = Duration::from_secs(1);

thread_local! {
    /// The client that this thread works for.
    static OWNER: Cell<*const ()> = const { Cell::new(std::ptr::null()) };
    static DOES_IO: Cell<bool> = const { Cell::new(false) };
}

/// Blocks until a client's I/O thread has made `future` ready.
///
/// # Panics
/// On such a thread, which could wait for ever. What runs the application's code there turns the
/// panic into an error.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    assert!(
        !DOES_IO.get(),
        "code on a client's I/O thread can't wait for a client"
    );
    wait(future)
}

/// Blocks until `future` is ready. Inside a tokio task, tokio's own futures would otherwise stop
/// making progress once the task's budget is spent, and wait for a yield that never comes.
pub(crate) fn wait<T>(future: impl Future<Output = T>) -> T {
    pollster::block_on(tokio::task::unconstrained(future))
}

/// Whether waiting for `client` on this thread could be waiting for itself.
pub(crate) fn works_for<C>(client: &C) -> bool {
    OWNER.get() == std::ptr::from_ref(client).cast()
}

/// Starts a thread that works for `client`, and logs where the calling thread does.
pub(crate) fn spawn<C: Send + Sync + 'static>(
    name: &str,
    client: Arc<C>,
    work: impl FnOnce(&Arc<C>) + Send + 'static,
) -> std::io::Result<()> {
    let logs =
        tracing::dispatcher::get_default(|logs| (!logs.is::<NoSubscriber>()).then(|| logs.clone()));
    let run = move || {
        let _logging = logs.as_ref().map(tracing::dispatcher::set_default);
        OWNER.set(Arc::as_ptr(&client).cast());
        work(&client);
    };
    std::thread::Builder::new()
        .name(name.into())
        .spawn(run)
        .map(drop)
}

/// Runs `work` in a tokio runtime of this thread's own, or drops it if none can be had.
pub(crate) fn run_async(work: impl Future<Output = ()>) {
    run_in(&mut Builder::new_current_thread(), work);
}

/// As [`run_async`]. `pulse` stops if anything blocks the thread, in `work` or in a task beside it.
pub(crate) fn run_watched(pulse: Arc<Pulse>, work: impl Future<Output = ()>) {
    let (parking, waking) = (pulse.clone(), pulse.clone());
    let mut runtime = Builder::new_current_thread();
    runtime.on_thread_park(move || parking.rest());
    runtime.on_thread_unpark(move || waking.beat());
    let mut work = pin!(work);
    // A busy runtime never parks.
    let beating = poll_fn(|cx| {
        pulse.beat();
        work.as_mut().poll(cx)
    });
    run_in(&mut runtime, beating);
}

fn run_in(runtime: &mut Builder, work: impl Future<Output = ()>) {
    match runtime.enable_all().build() {
        Ok(runtime) => {
            DOES_IO.set(true);
            runtime.block_on(work);
            // A name lookup that hangs must not keep the thread.
            runtime.shutdown_background();
        }
        Err(error) => tracing::error!(%error, "the client can't start its runtime"),
    }
}

/// Shows other threads whether one is getting on, with no timer. It guards no data, so Relaxed will do.
pub(crate) struct Pulse {
    start: Instant,
    /// Milliseconds from `start`, or `u64::MAX` while the thread waits for work.
    last_beat: CachePadded<AtomicU64>,
}

impl Pulse {
    pub(crate) fn new() -> Self {
        Self {
            start: Instant::now(),
            last_beat: AtomicU64::new(u64::MAX).into(),
        }
    }

    /// Fails if the thread of `client` has neither got on nor waited for work for `limit`.
    pub(crate) fn check(&self, limit: Duration, client: &str, suspects: &str) -> Result<(), Error> {
        let blocked =
            Duration::from_millis(self.now().saturating_sub(self.last_beat.load(Relaxed)));
        if blocked < limit.max(LEAST_STALL) {
            return Ok(());
        }
        let message = format_args!(
            "the {client}'s thread has been blocked for {blocked:.1?}, as by {suspects}"
        );
        Err(Error::new(ErrorKind::Stalled, message))
    }

    fn beat(&self) {
        self.last_beat.store(self.now(), Relaxed);
    }

    fn rest(&self) {
        self.last_beat.store(u64::MAX, Relaxed);
    }

    fn now(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }
}
