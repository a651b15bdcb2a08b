//! The header of a record batch of format 2.

use bytes::{Buf, BufMut};

use super::WireError;
use super::codec::Compression;

pub(crate) const HEADER_LEN: usize = 61;
/// The base offset and the length field, which the length does not count.
pub(crate) const PREFIX_LEN: usize = 12;
const MAGIC_AT: usize = 16;
const CRC_AT: usize = 17;
/// The CRC covers everything from here on.
const CHECKED_FROM: usize = 21;

const CODEC_MASK: i16 = 0x07;
const LOG_APPEND_TIME: i16 = 0x08;
const TRANSACTIONAL: i16 = 0x10;
const CONTROL: i16 = 0x20;

/// A producer id with its epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Identity {
    pub id: i64,
    pub epoch: i16,
}

impl Identity {
    pub(crate) const NONE: Self = Self { id: -1, epoch: -1 };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct BatchHeader {
    pub base_offset: i64,
    pub leader_epoch: i32,
    pub compression: Compression,
    pub log_append_time: bool,
    pub transactional: bool,
    pub control: bool,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer: Identity,
    pub base_sequence: i32,
    pub count: i32,
}

impl BatchHeader {
    /// The header, with length and CRC, for the possibly compressed `records` that follow it.
    pub(crate) fn encode<'a>(&self, records: impl Iterator<Item = &'a [u8]>) -> [u8; HEADER_LEN] {
        let flag = |set: bool, bit: i16| if set { bit } else { 0 };
        let mut header = [0; HEADER_LEN];
        let mut out = &mut header[CHECKED_FROM..];
        out.put_i16(
            self.compression as i16
                | flag(self.log_append_time, LOG_APPEND_TIME)
                | flag(self.transactional, TRANSACTIONAL)
                | flag(self.control, CONTROL),
        );
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer.id);
        out.put_i16(self.producer.epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.count);

        let mut crc = crc32c::crc32c(&header[CHECKED_FROM..]);
        let mut len = HEADER_LEN - PREFIX_LEN;
        for slice in records {
            crc = crc32c::crc32c_append(crc, slice);
            len += slice.len();
        }
        let mut out = &mut header[..];
        out.put_i64(self.base_offset);
        out.put_i32(len as i32);
        out.put_i32(self.leader_epoch);
        out.put_i8(2);
        out.put_u32(crc);
        header
    }

    /// The length of the batch that `input` starts with, by its prefix alone.
    #[inline]
    pub(crate) fn announced_len(mut input: &[u8]) -> Result<usize, WireError> {
        input.try_get_i64()?;
        let len = usize::try_from(input.try_get_i32()?);
        Ok(PREFIX_LEN + len.map_err(|_| WireError::Invalid("batch length"))?)
    }

    /// Takes one batch off `input`, and returns its header and its possibly compressed records.
    /// A batch that is cut short gives [`WireError::Truncated`] and leaves `input` alone.
    pub(crate) fn read<'a>(
        input: &mut &'a [u8],
        check_crc: bool,
    ) -> Result<(Self, &'a [u8]), WireError> {
        let batch = input
            .split_off(..Self::announced_len(input)?)
            .ok_or(WireError::Truncated)?;
        match batch.get(MAGIC_AT) {
            Some(2) if batch.len() >= HEADER_LEN => {}
            Some(&old @ 0..2) => return Err(WireError::OldFormat(old as i8)),
            _ => return Err(WireError::Invalid("batch header")),
        }
        if check_crc && (&batch[CRC_AT..]).get_u32() != crc32c::crc32c(&batch[CHECKED_FROM..]) {
            return Err(WireError::Checksum);
        }
        let base_offset = (&batch[..]).get_i64();
        let leader_epoch = (&batch[PREFIX_LEN..]).get_i32();
        let mut fields = &batch[CHECKED_FROM..];
        let attributes = fields.get_i16();
        let header = Self {
            base_offset,
            leader_epoch,
            compression: Compression::from_id(attributes & CODEC_MASK)?,
            log_append_time: attributes & LOG_APPEND_TIME != 0,
            transactional: attributes & TRANSACTIONAL != 0,
            control: attributes & CONTROL != 0,
            last_offset_delta: fields.get_i32(),
            base_timestamp: fields.get_i64(),
            max_timestamp: fields.get_i64(),
            producer: Identity {
                id: fields.get_i64(),
                epoch: fields.get_i16(),
            },
            base_sequence: fields.get_i32(),
            count: fields.get_i32(),
        };
        Ok((header, fields))
    }
}

/// The sequence number `count` records after `sequence`. Sequences wrap from 2^31 - 1 to 0.
pub(crate) fn sequence_after(sequence: i32, count: u32) -> i32 {
    sequence.wrapping_add_unsigned(count) & i32::MAX
}
