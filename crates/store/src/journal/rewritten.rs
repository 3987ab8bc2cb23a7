//! What is left of a journal file once it has been rewritten: the bodies that were still needed, byte for byte.
//!
//! It starts with an index, by which references to the original stay valid. All numbers have 4 bytes, little-endian:
//! how many stretches there are, and then for each in order its offset in the original and its offset here. The index
//! needs no checksum, because a body is valid only for its original offset.

use std::ops::Range;

use super::bodies::BodyFile;
use super::file::word_at;
use crate::disk::Handle;
use crate::error::Result;
use crate::window::{Source, Window};

const COUNT_BYTES: usize = 4;
const STRETCH_BYTES: usize = 8;

pub(super) struct Index(Vec<u8>);

impl Index {
    pub(super) fn read(file: &Handle, file_len: u64) -> Result<Self> {
        let mut bytes = Vec::new();
        let Some(room) = file_len.checked_sub(COUNT_BYTES as u64) else { return Ok(Self(bytes)) };
        let count = word_at(file.read(&mut Vec::new(), 0, COUNT_BYTES)?, 0);
        file.read(&mut bytes, COUNT_BYTES as u64, room.min(u64::from(count) * STRETCH_BYTES as u64) as usize)?;
        Ok(Self(bytes))
    }

    /// For a body that was not kept, the answer leads to bytes that fail its checksum.
    pub(super) fn offset_of(&self, original: u64) -> Option<u64> {
        let (stretches, _) = self.0.as_chunks::<STRETCH_BYTES>();
        let after = stretches.partition_point(|stretch| u64::from(word_at(stretch, 0)) <= original);
        let stretch = &stretches[after.checked_sub(1)?];
        Some(u64::from(word_at(stretch, 4)) + original.checked_sub(word_at(stretch, 0).into())?)
    }
}

/// Writes the `kept` stretches of the original to an empty file. Returns false if `source` lacks one of them.
pub(crate) fn write(source: &BodyFile, kept: &[Range<u64>], target: &Handle, piece_bytes: usize) -> Result<bool> {
    let mut output = Vec::from((kept.len() as u32).to_le_bytes());
    let mut offset = (COUNT_BYTES + kept.len() * STRETCH_BYTES) as u64;
    for stretch in kept {
        let Ok(new_offset) = u32::try_from(offset) else { return Ok(false) };
        output.extend([stretch.start as u32, new_offset].into_iter().flat_map(u32::to_le_bytes));
        offset += stretch.end - stretch.start;
    }

    let mut buffer = Vec::new();
    let mut window = Window::new(Source::File(&source.handle), &mut buffer, piece_bytes);
    window.read_ahead_to = source.len;
    let mut written = 0;
    for stretch in kept {
        let Some(extent) = source.locate(stretch.clone()) else { return Ok(false) };
        for offset in extent.clone().step_by(piece_bytes) {
            output.extend_from_slice(window.bytes(offset, piece_bytes.min((extent.end - offset) as usize))?);
            if output.len() >= piece_bytes {
                target.write(&output, written)?;
                written += output.len() as u64;
                output.clear();
            }
        }
    }
    target.write(&output, written).map(|()| true)
}
