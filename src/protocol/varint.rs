//! Variable-length integers: unsigned in message framing, zigzag inside records.

use bytes::Buf;

use super::WireError;

/// Most values are below this, and take one byte or two.
pub(super) const TWO_BYTES: u64 = 1 << 14;

#[inline(always)]
pub(crate) fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline(always)]
pub(super) fn unzigzag(raw: u64) -> i64 {
    (raw >> 1) as i64 ^ -((raw & 1) as i64)
}

/// The encoded length of `value`.
#[inline(always)]
pub(crate) fn len(value: u64) -> usize {
    if value < TWO_BYTES {
        return 1 + usize::from(value >= 0x80);
    }
    long_len(value)
}

/// Out of line, or the compiler works it out for every value to spare itself a branch.
#[cold]
#[inline(never)]
fn long_len(value: u64) -> usize {
    // Rounds bits / 7 up without a division; exact up to 64 bits.
    let bits = 64 - (value | 1).leading_zeros() as usize;
    (bits * 9 + 64) / 64
}

/// Writes `value` at the start of `out`, and returns what is left of `out`.
#[inline(always)]
pub(crate) fn write(out: &mut [u8], mut value: u64) -> &mut [u8] {
    let mut at = 0;
    while value >= 0x80 {
        out[at] = value as u8 | 0x80;
        value >>= 7;
        at += 1;
    }
    out[at] = value as u8;
    &mut out[at + 1..]
}

/// As [`write`], for a value that more is written after: it may spoil the next byte. In return it
/// takes no branch on the length, which varies from record to record.
#[inline(always)]
pub(crate) fn write_ahead(out: &mut [u8], value: u64) -> &mut [u8] {
    match out {
        [low, high, ..] if value < TWO_BYTES => {
            let (bytes, len) = two_bytes(value);
            [*low, *high] = (bytes as u16).to_le_bytes();
            &mut out[len..]
        }
        _ => write_long(out, value),
    }
}

/// The varint of a value below [`TWO_BYTES`], and its length.
#[inline(always)]
pub(super) fn two_bytes(value: u64) -> (u64, usize) {
    let is_long = value >= 0x80;
    (
        value + (value & !0x7f) + (u64::from(is_long) << 7),
        1 + usize::from(is_long),
    )
}

#[cold]
fn write_long(out: &mut [u8], value: u64) -> &mut [u8] {
    write(out, value)
}

pub(crate) fn push(out: &mut Vec<u8>, value: u64) {
    let start = out.len();
    out.resize(start + len(value), 0);
    write(&mut out[start..], value);
}

#[inline(always)]
pub(crate) fn read(input: &mut &[u8]) -> Result<u64, WireError> {
    let (value, rest) = match *input {
        [low @ ..0x80, rest @ ..] => (u64::from(*low), rest),
        [low, high @ ..0x80, rest @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, rest),
        long => read_long(long)?,
    };
    *input = rest;
    Ok(value)
}

#[inline]
fn read_long(mut input: &[u8]) -> Result<(u64, &[u8]), WireError> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = input.try_get_u8()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((value, input));
        }
    }
    Err(WireError::Invalid("varint"))
}

#[inline(always)]
pub(crate) fn read_signed(input: &mut &[u8]) -> Result<i64, WireError> {
    read(input).map(unzigzag)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_round_trips_at_its_stated_length() {
        for bit in 0..63 {
            for value in [1i64 << bit, (1 << bit) - 1, -(1 << bit), i64::MIN, i64::MAX] {
                let mut out = [0; 10];
                let used = 10 - write(&mut out, zigzag(value)).len();
                assert_eq!(used, len(zigzag(value)));
                assert_eq!(read_signed(&mut &out[..used]), Ok(value));
            }
        }
    }

    #[test]
    fn an_endless_varint_is_refused() {
        assert_eq!(
            read(&mut &[0xff; 11][..]),
            Err(WireError::Invalid("varint"))
        );
    }
}
