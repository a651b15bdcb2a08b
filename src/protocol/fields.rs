//! The places of a checked record's fields, from which they are read without checking again.

use super::record::{Body, Headers};

/// Where a record's fields are in a buffer, each as a start and a length or count.
#[derive(Clone, Copy)]
pub(crate) struct Fields {
    pub(super) key: (u32, u32),
    pub(super) value: (u32, u32),
    pub(super) headers: (u32, u32),
}

/// The length of a null field. No buffer is that long.
pub(super) const NULL: u32 = u32::MAX;

impl Fields {
    /// `body` must have been read from `buffer`.
    #[inline(always)]
    pub(crate) fn locate(body: &Body<'_>, buffer: &[u8]) -> Self {
        let start = |field: &[u8]| (field.as_ptr().addr() - buffer.as_ptr().addr()) as u32;
        let span = |field: Option<&[u8]>| {
            field.map_or((0, NULL), |field| (start(field), field.len() as u32))
        };
        Self {
            key: span(body.key),
            value: span(body.value),
            headers: (start(body.headers.bytes), body.headers.count),
        }
    }

    #[inline]
    pub(crate) fn key<'a>(&self, buffer: &'a [u8]) -> Option<&'a [u8]> {
        field(buffer, self.key)
    }

    #[inline]
    pub(crate) fn value<'a>(&self, buffer: &'a [u8]) -> Option<&'a [u8]> {
        field(buffer, self.value)
    }

    /// Its bytes run on past the last header; the count ends them.
    #[inline]
    pub(crate) fn headers<'a>(&self, buffer: &'a [u8]) -> Headers<'a> {
        let (start, count) = self.headers;
        Headers {
            count,
            bytes: &buffer[start as usize..],
        }
    }
}

#[inline]
fn field(buffer: &[u8], (start, len): (u32, u32)) -> Option<&[u8]> {
    (len != NULL).then(|| &buffer[start as usize..start as usize + len as usize])
}
