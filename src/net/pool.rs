//! Large buffers that are used again, so that filling one causes no page faults.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;

use crate::poison::IgnorePoison;

/// The allocator reuses smaller buffers well by itself.
pub(super) const SMALLEST: usize = 32 << 10;

/// Keeps the buffers that came back last, up to a limit on their sum.
#[derive(Clone)]
pub(crate) struct Pool(Arc<Mutex<Spare>>);

struct Spare {
    buffers: VecDeque<Vec<u8>>,
    bytes: usize,
    limit: usize,
}

struct Lent(Vec<u8>, Weak<Mutex<Spare>>);

impl Pool {
    pub(crate) fn new(limit: usize) -> Self {
        Self(Arc::new(Mutex::new(Spare {
            buffers: VecDeque::new(),
            bytes: 0,
            limit,
        })))
    }

    /// An empty buffer with room for `len` bytes, and for at most half as much again.
    pub(crate) fn take(&self, len: usize) -> Vec<u8> {
        if len >= SMALLEST {
            let mut spare = self.0.lock().ignore_poison();
            let fits = |buffer: &Vec<u8>| (len..=len + len / 2).contains(&buffer.capacity());
            let found = spare.buffers.iter().rposition(fits);
            if let Some(buffer) = found.and_then(|index| spare.buffers.remove(index)) {
                spare.bytes -= buffer.capacity();
                return buffer;
            }
        }
        // The next one may be a little longer.
        Vec::with_capacity(len + len / 8)
    }

    /// `buffer` comes back when the last view of it is dropped.
    pub(crate) fn lend(&self, buffer: Vec<u8>) -> Bytes {
        if buffer.capacity() < SMALLEST {
            return buffer.into();
        }
        Bytes::from_owner(Lent(buffer, Arc::downgrade(&self.0)))
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let Some(spare) = self.1.upgrade() else {
            return;
        };
        let mut spare = spare.lock().ignore_poison();
        if self.0.capacity() > spare.limit {
            return;
        }
        self.0.clear();
        spare.bytes += self.0.capacity();
        spare.buffers.push_back(std::mem::take(&mut self.0));
        while spare.bytes > spare.limit
            && let Some(oldest) = spare.buffers.pop_front()
        {
            spare.bytes -= oldest.capacity();
        }
    }
}
