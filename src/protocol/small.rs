//! Encodes and decodes the usual small record, whose every length is short.
//!
//! The bytes are those of [`record`](super::record), which takes about twice as many instructions.

use super::fields::{Fields, NULL};
use super::record::{Body, Deltas, Headers, copy};
use super::varint::{self, two_bytes, zigzag};

/// A body that is shorter than this has lengths of at most two bytes, and so has its record.
pub(crate) const SMALL_LEN: usize = 4096;

/// A body below [`SMALL_LEN`], with fewer than 64 headers.
#[derive(Clone, Copy)]
pub(crate) struct Small<'a> {
    body: &'a Body<'a>,
    len: usize,
}

/// The fields before the key.
#[derive(Clone, Copy)]
pub(crate) struct Prefix {
    bytes: u64,
    pub record_len: usize,
}

impl<'a> Small<'a> {
    /// `limit` must not pass [`SMALL_LEN`].
    #[inline(always)]
    pub(crate) fn new(body: &'a Body<'a>, limit: usize) -> Option<Self> {
        let field = |field: Option<&[u8]>| {
            let len = field.map_or(0, <[u8]>::len);
            len + usize::from(len >= 64)
        };
        let len = field(body.key) + field(body.value) + body.headers.bytes.len() + 3;
        // With four bytes of body, the record has room for the prefix to be written as one word.
        ((4..limit).contains(&len) && body.headers.count < 64).then_some(Self { body, len })
    }

    pub(crate) fn body(self) -> &'a Body<'a> {
        self.body
    }

    /// As [`Body::len`].
    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    /// `None` if the timestamp is more than eight seconds from the batch's first. `index` must be
    /// below 2²⁰.
    #[inline(always)]
    pub(crate) fn prefix(self, timestamp_delta: i64, index: u32) -> Option<Prefix> {
        let timestamp = zigzag(timestamp_delta);
        if timestamp >= varint::TWO_BYTES {
            return None;
        }
        let (timestamp, timestamp_len) = two_bytes(timestamp);
        let (index, index_len) = three_bytes(u64::from(index) << 1);
        let length = 1 + timestamp_len + index_len + self.len;
        let (length_field, length_len) = two_bytes((length as u64) << 1);
        let deltas = timestamp | index << (8 * timestamp_len);
        Some(Prefix {
            bytes: length_field | deltas << (8 * (length_len + 1)),
            record_len: length_len + length,
        })
    }

    /// Fills `out`, which has the prefix's `record_len`. Each write may spoil what comes after it.
    #[inline(always)]
    pub(crate) fn write(self, prefix: Prefix, out: &mut [u8]) {
        let Body {
            key,
            value,
            headers,
        } = self.body;
        out[..8].copy_from_slice(&prefix.bytes.to_le_bytes());
        let out = &mut out[prefix.record_len - self.len..];
        let (key_out, out) = write_length(out, *key);
        if let Some(key) = key {
            copy(key_out, key);
        }
        let (value_out, out) = write_length(out, *value);
        out[0] = (headers.count << 1) as u8;
        if headers.count > 0 {
            out[1..].copy_from_slice(headers.bytes);
        }
        if let Some(value) = value {
            value_out.copy_from_slice(value);
        }
    }
}

/// Checks the record at `start` in `buffer`, and gives its end too. All that is long, is near the end
/// of `buffer`, or is invalid is left to [`record::read`](super::record::read).
#[inline(always)]
pub(crate) fn read(buffer: &[u8], start: usize) -> Option<(Deltas, Fields, usize)> {
    let (head, mut at) = (buffer.get(start..)?.first_chunk::<9>()?, 0);
    let length = take_short(head, &mut at)?;
    let end = start + at + (length >> 1) as usize;
    // The attributes.
    at += 1;
    let (timestamp, offset) = (take_short(head, &mut at)?, take_short(head, &mut at)?);
    let key = take_short(head, &mut at)?;
    let (key, after) = span(start + at, key)?;
    let (head, mut at) = (buffer.get(after..after + 2)?, 0);
    let value = take_short(head, &mut at)?;
    let (value, after) = span(after + at, value)?;
    // The lowest bit is the sign.
    if (length | offset) & 1 != 0 {
        return None;
    }
    let headers = match buffer.get(after..end)? {
        [0] => (end as u32, 0),
        rest => headers_before(end, rest)?,
    };
    let deltas = Deltas {
        timestamp: varint::unzigzag(timestamp.into()),
        offset: offset >> 1,
    };
    Some((
        deltas,
        Fields {
            key,
            value,
            headers,
        },
        end,
    ))
}

/// The varint at `at`, if it has at most two bytes. `bytes` must have two there.
#[inline(always)]
fn take_short(bytes: &[u8], at: &mut usize) -> Option<u32> {
    let low = u32::from(bytes[*at]);
    *at += 1;
    if low < 0x80 {
        return Some(low);
    }
    let high = u32::from(bytes[*at]);
    *at += 1;
    (high < 0x80).then_some(low - 0x80 + (high << 7))
}

/// A field at `start` with this zigzagged length, and its end.
#[inline(always)]
fn span(start: usize, length: u32) -> Option<((u32, u32), usize)> {
    let len = length >> 1;
    let span = match length {
        _ if length & 1 == 0 => (start as u32, len),
        1 => (start as u32, NULL),
        _ => return None,
    };
    Some((span, start + len as usize))
}

/// Out of line, so that a loop over records without headers keeps its values in registers.
#[cold]
#[inline(never)]
fn headers_before(end: usize, bytes: &[u8]) -> Option<(u32, u32)> {
    let headers = Headers::read(bytes).ok()?;
    Some(((end - headers.bytes.len()) as u32, headers.count))
}

/// Returns the room for the field's bytes, and what follows that.
#[inline(always)]
fn write_length<'o>(out: &'o mut [u8], field: Option<&[u8]>) -> (&'o mut [u8], &'o mut [u8]) {
    let Some(bytes) = field else {
        out[0] = zigzag(-1) as u8;
        return (&mut [], &mut out[1..]);
    };
    let (length, len) = two_bytes((bytes.len() as u64) << 1);
    out[..2].copy_from_slice(&(length as u16).to_le_bytes());
    out[len..].split_at_mut(bytes.len())
}

/// The varint of a value below 2²¹, and its length.
#[inline(always)]
fn three_bytes(value: u64) -> (u64, usize) {
    if value < varint::TWO_BYTES {
        return two_bytes(value);
    }
    let digits = value & 0x7f | (value << 1) & 0x7f00 | (value << 2) & 0x7f_0000;
    (digits | 0x8080, 3)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::record;

    fn read_body(buffer: &[u8]) -> Option<(Deltas, Body<'_>, usize)> {
        let (deltas, fields, end) = read(buffer, 0)?;
        let body = Body {
            key: fields.key(buffer),
            value: fields.value(buffer),
            headers: fields.headers(&buffer[..end]),
        };
        Some((deltas, body, end))
    }

    #[test]
    fn a_small_record_is_written_and_read_as_by_the_general_code() {
        let mut rng = fastrand::Rng::with_seed(1);
        let noise: Vec<u8> = (0..SMALL_LEN).map(|_| rng.u8(..)).collect();
        let mut checked = 0;
        for _ in 0..50_000 {
            // As many of each bit length, so that every boundary is met.
            let mut below = |bits: u32| rng.u32(..1 << bits) >> rng.u32(..=bits);
            let mut field = || (below(3) > 0).then(|| &noise[..below(12) as usize]);
            let (key, value) = (field(), field());
            let (count, mut bytes) = (below(7).saturating_sub(2), Vec::new());
            (0..count).for_each(|_| Headers::push(&mut bytes, b"h", None));
            let headers = Headers {
                count,
                bytes: &bytes,
            };
            let body = Body {
                key,
                value,
                headers,
            };
            let deltas = Deltas {
                timestamp: i64::from(below(14)) - i64::from(below(14)),
                offset: below(20),
            };
            let Some(small) = Small::new(&body, SMALL_LEN) else {
                continue;
            };
            let Some(prefix) = small.prefix(deltas.timestamp, deltas.offset) else {
                continue;
            };
            let mut expected = vec![0; deltas.record_len(body.len())];
            body.write(deltas.write(&mut expected, body.len()), false);
            let mut written = vec![0xff; prefix.record_len];
            small.write(prefix, &mut written);
            assert_eq!((small.len(), &written), (body.len(), &expected));
            written.extend_from_slice(&noise[..11]);
            let fits = deltas.offset < 1 << 13;
            let expected = (deltas, body, prefix.record_len);
            assert_eq!(read_body(&written), fits.then_some(expected));
            written[below(4) as usize] = below(8) as u8;
            if let Some((deltas, body, end)) = read_body(&written) {
                let mut rest = &written[..];
                assert_eq!(record::read(&mut rest), Ok((deltas, body)));
                assert_eq!(rest, &written[end..]);
            }
            checked += 1;
        }
        assert!(checked > 25_000);
    }
}
