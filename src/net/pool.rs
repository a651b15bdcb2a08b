//! Large buffers that are used again, so that filling one causes no page faults.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;

use crate::pages;
use crate::poison::IgnorePoison;

/// Keeps the buffers that came back last, up to a limit on their sum.
///
/// What is lent rises and falls. Freeing buffers at each fall would cost page faults at the next
/// rise and leave holes in the heap, so spare ones may also fill the room that the lent ones leave.
#[derive(Clone)]
pub(crate) struct Pool(Arc<Mutex<Spare>>);

struct Spare {
    buffers: VecDeque<Vec<u8>>,
    bytes: usize,
    limit: usize,
    /// The capacity of the lent buffers, and what their borrower allows for them.
    lent: usize,
    room: usize,
}

struct Lent(Vec<u8>, Weak<Mutex<Spare>>);

impl Pool {
    /// The allocator reuses smaller buffers well by itself.
    pub(crate) const SMALLEST: usize = 32 << 10;

    pub(crate) fn new(limit: usize, room: usize) -> Self {
        Self(Arc::new(Mutex::new(Spare {
            buffers: VecDeque::new(),
            bytes: 0,
            limit,
            lent: 0,
            room,
        })))
    }

    /// An empty buffer with room for `len` bytes, and for at most half as much again.
    pub(crate) fn take(&self, len: usize) -> Vec<u8> {
        // The next one may be a little longer.
        let capacity = len + len / 8;
        if len >= Self::SMALLEST {
            let mut spare = self.0.lock().ignore_poison();
            let fits = |buffer: &Vec<u8>| (len..=len + len / 2).contains(&buffer.capacity());
            let found = spare.buffers.iter().rposition(fits);
            if let Some(buffer) = found.and_then(|index| spare.buffers.remove(index)) {
                spare.bytes -= buffer.capacity();
                return buffer;
            }
            spare.trim(capacity);
        }
        Vec::with_capacity(capacity)
    }

    /// `buffer` comes back when the last view of it is dropped.
    pub(crate) fn lend(&self, buffer: Vec<u8>) -> Bytes {
        if buffer.capacity() < Self::SMALLEST {
            return buffer.into();
        }
        self.0.lock().ignore_poison().lent += buffer.capacity();
        Bytes::from_owner(Lent(buffer, Arc::downgrade(&self.0)))
    }

    #[cfg(test)]
    pub(crate) fn spare(&self) -> usize {
        self.0.lock().ignore_poison().bytes
    }

    /// Frees the buffers that only a flood needs.
    pub(crate) fn ebb(&self) {
        self.0.lock().ignore_poison().trim(usize::MAX);
    }
}

impl Spare {
    /// Frees the oldest buffers, so that `more` bytes can be lent.
    fn trim(&mut self, more: usize) {
        let unused = self.room.saturating_sub(self.lent).saturating_sub(more);
        while self.bytes > self.limit + unused
            && let Some(oldest) = self.buffers.pop_front()
        {
            self.bytes -= oldest.capacity();
            pages::free(oldest);
        }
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
        spare.lent -= self.0.capacity();
        if self.0.capacity() > spare.limit {
            return;
        }
        self.0.clear();
        spare.bytes += self.0.capacity();
        spare.buffers.push_back(std::mem::take(&mut self.0));
        spare.trim(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = 64 << 10;
    const CAPACITY: usize = LEN + LEN / 8;

    fn borrow(pool: &Pool, count: usize, len: usize) -> Vec<Bytes> {
        (0..count).map(|_| pool.lend(pool.take(len))).collect()
    }

    #[test]
    fn spare_buffers_fill_the_room_that_lent_ones_leave() {
        let pool = Pool::new(2 * CAPACITY, 6 * CAPACITY);
        drop(borrow(&pool, 10, LEN));
        assert_eq!(pool.spare(), 8 * CAPACITY);
        // None of them fits these.
        let mut larger = borrow(&pool, 2, 2 * LEN);
        assert_eq!(pool.spare(), 4 * CAPACITY);
        larger.extend(borrow(&pool, 5, 2 * LEN));
        assert_eq!(pool.spare(), 2 * CAPACITY);
        drop(larger);
        assert_eq!(pool.spare(), 8 * CAPACITY);
    }
}
