//! Gathers lines into large writes. Short pieces are copied, and long ones are written in place.

use std::fs::File;
use std::io::{self, IoSlice, Write};

use anyhow::Result;

use crate::stdout;

/// Large enough that system calls cost little, and small enough to stay in a core's own cache.
const WRITE_SIZE: usize = 256 << 10;

/// A piece this long gets a slice of its own. For shorter ones, the two slices that it adds to the
/// write would cost about as much as the copy.
const LONG: usize = 512;

pub struct Output {
    file: File,
    copied: Vec<u8>,
}

/// Lines that are not written yet.
pub struct Lines<'a> {
    output: &'a mut Output,
    /// Each with the position in the copied bytes before which it goes.
    borrowed: Vec<(usize, &'a [u8])>,
    borrowed_len: usize,
}

impl Output {
    pub fn new(file: File) -> Self {
        Self {
            file,
            copied: Vec::with_capacity(2 * WRITE_SIZE),
        }
    }
}

impl<'a> Lines<'a> {
    pub fn new(output: &'a mut Output) -> Self {
        Self {
            output,
            borrowed: Vec::new(),
            borrowed_len: 0,
        }
    }

    #[inline]
    pub fn push(&mut self, bytes: &'a [u8]) {
        if bytes.len() < LONG {
            return self.output.copied.extend_from_slice(bytes);
        }
        self.borrowed.push((self.output.copied.len(), bytes));
        self.borrowed_len += bytes.len();
    }

    /// Where to append bytes that are made for the output.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.output.copied
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.output.copied.len() + self.borrowed_len >= WRITE_SIZE
    }

    /// Returns once the system has every byte, with their number.
    pub fn flush(&mut self) -> Result<usize> {
        let Output { file, copied } = &mut *self.output;
        let (mut slices, mut from) = (Vec::with_capacity(2 * self.borrowed.len() + 1), 0);
        for (at, bytes) in self.borrowed.drain(..) {
            slices.extend([&copied[from..at], bytes].map(IoSlice::new));
            from = at;
        }
        slices.push(IoSlice::new(&copied[from..]));
        write_all(file, &mut slices).map_err(stdout::failure)?;
        let len = copied.len() + std::mem::take(&mut self.borrowed_len);
        copied.clear();
        Ok(len)
    }
}

fn write_all(file: &mut File, mut slices: &mut [IoSlice<'_>]) -> io::Result<()> {
    while !slices.is_empty() {
        match file.write_vectored(slices)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut slices, written),
        }
    }
    Ok(())
}
