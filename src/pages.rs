//! Frees a pool's buffer so that its pages go back to the system.
//!
//! glibc keeps what is freed in the middle of a heap. Buffers of several sizes leave holes there,
//! which can add half again to a client's memory.
#![allow(unsafe_code)]

#[cfg(not(target_os = "linux"))]
pub(crate) fn free(_: Vec<u8>) {}

#[cfg(target_os = "linux")]
pub(crate) fn free(mut buffer: Vec<u8>) {
    use rustix::mm::{Advice, madvise};

    buffer.clear();
    let (room, page) = (buffer.spare_capacity_mut(), rustix::param::page_size());
    let start = room.as_ptr().align_offset(page).min(room.len());
    let len = (room.len() - start) / page * page;
    if len == 0 {
        return;
    }
    let pages = room[start..][..len].as_mut_ptr();
    // SAFETY: these whole pages lie inside a buffer that is ours alone, and nothing reads them
    // again. If the call fails, they merely stay.
    let _ = unsafe { madvise(pages.cast(), len, Advice::LinuxDontNeed) };
}

#[cfg(test)]
mod tests {
    #[test]
    fn freeing_a_buffer_of_any_length_leaves_its_neighbours_whole() {
        let mut rng = fastrand::Rng::with_seed(1);
        let lens = (0..400).map(|n| if n < 4 { n / 2 } else { rng.usize(..40_000) });
        let buffers: Vec<_> = lens.map(|len| vec![7; len]).collect();
        let (freed, kept): (Vec<_>, Vec<_>) =
            (buffers.into_iter().enumerate()).partition(|(n, _)| n % 2 == 0);
        for (_, buffer) in freed {
            super::free(buffer);
        }
        assert!(kept.iter().flat_map(|(_, it)| it).all(|byte| *byte == 7));
    }
}
