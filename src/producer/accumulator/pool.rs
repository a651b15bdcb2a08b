//! Keeps freed chunk buffers for reuse, which spares page faults.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam::queue::SegQueue;

use crate::pages;

const SMALLEST: usize = 256;
const LARGEST: usize = 1 << 20;
/// Four sizes to each doubling, so that rounding up wastes at most a fifth.
const CLASSES: usize = 4 * (LARGEST / SMALLEST).ilog2() as usize + 1;

/// The pool may hold this much more than the budget has free. Without the margin, a full producer
/// would keep freeing buffers and allocating others, which leaves holes of several MiB in the heap.
const SLACK: usize = 1 << 20;

pub(crate) struct Pool {
    classes: [SegQueue<Vec<u8>>; CLASSES],
    held: AtomicUsize,
    /// The least that was held since [`Self::release_unused`] last ran.
    low_water: AtomicUsize,
}

/// Initialised bytes, which go back to their pool when dropped.
pub(crate) struct Buffer {
    pub(super) bytes: Vec<u8>,
    home: Option<Arc<Pool>>,
}

/// The size of the buffer that holds `len` bytes.
pub(super) fn round_up(len: usize) -> usize {
    if len > LARGEST {
        return len;
    }
    let len = len.max(SMALLEST);
    len.next_multiple_of(len.next_power_of_two() / 8)
}

fn class_of(size: usize) -> Option<usize> {
    let doublings = (size / SMALLEST).checked_ilog2()? as usize;
    (size <= LARGEST && round_up(size) == size)
        .then(|| 4 * doublings + (size >> doublings) / (SMALLEST / 4) - 4)
}

impl Pool {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            classes: std::array::from_fn(|_| SegQueue::new()),
            held: AtomicUsize::new(0),
            low_water: AtomicUsize::new(0),
        })
    }

    /// A buffer of `size` bytes. While the pool holds more than the budget has `free`, it allocates
    /// nothing if it has a smaller one of `least` bytes.
    pub(super) fn take(self: &Arc<Self>, size: usize, least: usize, free: usize) -> Buffer {
        let exact = class_of(size).and_then(|class| self.pop(class));
        let smaller = || {
            let classes =
                class_of(round_up(least))?..class_of(size).filter(|_| self.held() > free)?;
            classes.rev().find_map(|class| self.pop(class))
        };
        let bytes = exact.or_else(smaller).unwrap_or_else(|| {
            self.trim(free);
            vec![0; size]
        });
        Buffer {
            bytes,
            home: Some(self.clone()),
        }
    }

    /// A copy of `bytes`, in a spare buffer if there is one. It adds none to the pool: allocators
    /// keep a heap for each thread, and the pool would wander into this one's and leave holes behind.
    pub(super) fn copy(self: &Arc<Self>, bytes: &[u8]) -> Buffer {
        let spare = class_of(bytes.len().next_power_of_two()).and_then(|class| self.pop(class));
        let Some(mut spare) = spare else {
            return bytes.to_vec().into();
        };
        spare[..bytes.len()].copy_from_slice(bytes);
        Buffer {
            bytes: spare,
            home: Some(self.clone()),
        }
    }

    pub(crate) fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    /// Frees half as much as has lain unused since the last call, and the last of it at once.
    pub(crate) fn release_unused(&self) {
        let unused = self.low_water.load(Relaxed);
        self.shrink_to(
            self.held()
                .saturating_sub((unused / 2).max(unused.min(LARGEST))),
        );
        self.low_water.store(self.held(), Relaxed);
    }

    /// Frees what would take the producer past its budget, of which `free` bytes are left.
    pub(crate) fn trim(&self, free: usize) {
        self.shrink_to(free.saturating_add(SLACK));
    }

    /// Frees the small buffers first, which cost the least to allocate again.
    pub(crate) fn shrink_to(&self, allowance: usize) {
        for class in 0..CLASSES {
            loop {
                if self.held() <= allowance {
                    return;
                }
                let Some(bytes) = self.pop(class) else {
                    break;
                };
                pages::free(bytes);
            }
        }
    }

    fn pop(&self, class: usize) -> Option<Vec<u8>> {
        let bytes = self.classes[class].pop()?;
        let left = self.held.fetch_sub(bytes.len(), Relaxed) - bytes.len();
        if left < self.low_water.load(Relaxed) {
            self.low_water.store(left, Relaxed);
        }
        Some(bytes)
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(mut bytes: Vec<u8>) -> Self {
        bytes.shrink_to_fit();
        Self { bytes, home: None }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let (Some(pool), Some(class)) = (&self.home, class_of(self.bytes.len())) {
            pool.held.fetch_add(self.bytes.len(), Relaxed);
            pool.classes[class].push(std::mem::take(&mut self.bytes));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_producer_makes_do_with_its_buffers_and_frees_only_beyond_the_slack() {
        let pool = Pool::new();
        drop([1024, 4096, SLACK].map(|size| pool.take(size, size, usize::MAX)));
        let buffer = pool.take(8192, 100, 0);
        assert_eq!((buffer.bytes.len(), pool.held()), (4096, SLACK + 1024));
        pool.trim(1024);
        assert_eq!(pool.held(), SLACK + 1024);
        pool.trim(0);
        assert_eq!(pool.held(), SLACK);
    }

    #[test]
    fn each_size_has_a_class_of_its_own() {
        let mut sizes: Vec<_> = (1..=LARGEST)
            .step_by(31)
            .chain([LARGEST])
            .map(round_up)
            .collect();
        sizes.dedup();
        let classes: Vec<_> = sizes
            .into_iter()
            .map(|size| class_of(size).unwrap())
            .collect();
        assert_eq!(classes, (0..CLASSES).collect::<Vec<_>>());
        assert_eq!(class_of(300), None);
    }
}
