//! Locks stay usable after a panic under them, so that callers can still be told of it.

use std::sync::{LockResult, PoisonError};

pub(crate) trait IgnorePoison<T> {
    fn ignore_poison(self) -> T;
}

impl<T> IgnorePoison<T> for LockResult<T> {
    #[inline]
    fn ignore_poison(self) -> T {
        self.unwrap_or_else(PoisonError::into_inner)
    }
}
