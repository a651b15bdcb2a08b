//! Keeps a flood of failures from flooding the log.

/// Logs an error at most ten times a second from each place, with the count of those held back.
macro_rules! rate_limited {
    (target: $target:expr, $($event:tt)*) => {{
        static LIMIT: $crate::logging::Limit = $crate::logging::Limit::new();
        if let Some(suppressed) = LIMIT.admit() {
            tracing::error!(target: $target, suppressed, $($event)*);
        }
    }};
    ($($event:tt)*) => { $crate::logging::rate_limited!(target: module_path!(), $($event)*) };
}

use std::sync::Mutex;
use std::time::{Duration, Instant};

pub(crate) use rate_limited;

use crate::poison::IgnorePoison;

const PER_SECOND: u64 = 10;

/// When the current second began, its events so far, and the events not yet accounted for.
pub(crate) struct Limit(Mutex<(Option<Instant>, u64, u64)>);

impl Limit {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new((None, 0, 0)))
    }

    /// If this event is to be logged: how many before it were not.
    pub(crate) fn admit(&self) -> Option<u64> {
        let (since, events, suppressed) = &mut *self.0.lock().ignore_poison();
        if since.is_none_or(|since| since.elapsed() >= Duration::from_secs(1)) {
            (*since, *events) = (Some(Instant::now()), 0);
        }
        *events += 1;
        if *events > PER_SECOND {
            *suppressed += 1;
            return None;
        }
        Some(std::mem::take(suppressed))
    }
}
