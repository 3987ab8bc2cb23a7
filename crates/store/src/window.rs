//! Reads checksummed stretches of a file through one buffer, so that neighbours share a system call.

use std::ops::Range;

use crc_fast::{CrcAlgorithm, Digest};

use crate::disk::Handle;
use crate::error::Result;
use crate::{Payload, PayloadBuilder};

/// What a [`Window`] looks into.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    File(&'a Handle),
    Memory(&'a [u8]),
}

pub(crate) struct Window<'a> {
    source: Source<'a>,
    buffer: &'a mut Vec<u8>,
    /// The part of the file that is in `buffer`.
    held: Range<u64>,
    /// A read goes on this far beyond what is asked for. That must be within the file.
    pub(crate) read_ahead_to: u64,
    /// No read is larger, so that what it brings stays in the processor's cache while it is verified and copied.
    piece_bytes: usize,
}

impl<'a> Window<'a> {
    pub(crate) fn new(source: Source<'a>, buffer: &'a mut Vec<u8>, piece_bytes: usize) -> Self {
        Self { source, buffer, held: 0..0, read_ahead_to: 0, piece_bytes }
    }

    /// Whether a stretch of this length can be had in one piece.
    pub(crate) fn can_hold(&self, len: usize) -> bool {
        len <= self.piece_bytes
    }

    /// The stretch must be within the file.
    #[inline]
    pub(crate) fn bytes(&mut self, offset: u64, len: usize) -> Result<&[u8]> {
        let file = match self.source {
            Source::Memory(bytes) => return Ok(&bytes[offset as usize..][..len]),
            Source::File(file) => file,
        };
        if offset < self.held.start || offset + len as u64 > self.held.end {
            let ahead = self.read_ahead_to.saturating_sub(offset).min(self.piece_bytes as u64) as usize;
            self.held = 0..0;
            self.held = offset..offset + file.read(self.buffer, offset, len.max(ahead))?.len() as u64;
        }
        Ok(&self.buffer[(offset - self.held.start) as usize..][..len])
    }

    /// The checksum of a stretch of any length. `use_piece` sees its bytes in order.
    pub(crate) fn checksum(&mut self, stretch: Range<u64>, mut use_piece: impl FnMut(&[u8])) -> Result<u32> {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        for offset in stretch.clone().step_by(self.piece_bytes) {
            let piece = self.bytes(offset, self.piece_bytes.min((stretch.end - offset) as usize))?;
            digest.update(piece);
            use_piece(piece);
        }
        Ok(digest.finalize() as u32)
    }

    /// The payload of `payload_len` bytes at the end of a stretch, if that has the checksum `crc`. A large one is never
    /// in memory twice.
    #[inline]
    pub(crate) fn payload(&mut self, stretch: Range<u64>, payload_len: usize, crc: u32) -> Result<Option<Payload>> {
        let len = (stretch.end - stretch.start) as usize;
        let mut skip = len - payload_len;
        if self.can_hold(len) {
            let bytes = self.bytes(stretch.start, len)?;
            return Ok(Some(bytes)
                .filter(|bytes| crc_fast::crc32_iscsi(bytes) == crc)
                .and_then(|bytes| Payload::from_stored(&bytes[skip..])));
        }
        let Some(mut payload) = PayloadBuilder::for_stored(payload_len) else { return Ok(None) };
        let found = self.checksum(stretch, |piece| payload.put(&piece[std::mem::take(&mut skip)..]))?;
        Ok((found == crc).then(|| payload.finish_stored()))
    }
}

/// What a checksum is combined with, to make it valid in one place of one data directory only.
#[inline]
pub(crate) fn mask(salt: u64, file: u64, offset: u64) -> u32 {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    (((salt ^ file).wrapping_mul(ODD) ^ offset).wrapping_mul(ODD) >> 32) as u32
}
