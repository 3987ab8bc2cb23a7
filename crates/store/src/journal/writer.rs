//! Appends batches to the journal's current file, and keeps room in it.

use std::sync::Arc;

use super::batch::BatchBuffer;
use super::file::{BLOCK_BYTES, HEADER_BYTES, Header, Kind, Place, padded};
use super::progress::Position;
use crate::disk::Handle;
use crate::error::Result;
use crate::space::Space;

/// A file grows by its own size, up to this many times the reserve.
const RESERVES_PER_GROWTH: u64 = 2;
/// The first write to a block makes its sync write metadata too. That matters to a batch of up to this size, so blocks
/// are filled with zeros ahead of those. Ahead of larger ones, that would be to write everything twice.
const SMALL_BATCH_BYTES: u64 = 32 << 10;
const ZEROED_AT_ONCE: u64 = 256 << 10;

/// A journal file that can take batches. Its name and its length are durable.
pub(crate) struct ReadyFile {
    pub(crate) handle: Handle,
    pub(crate) len: u64,
    /// The blocks before this have been written at some time.
    pub(crate) used_len: u64,
}

pub(crate) struct Writer {
    file: ReadyFile,
    space: Arc<Space>,
    salt: u64,
    /// What it leaves of the disk, so that the next start has some. That start gets half of it in turn.
    floor_bytes: u64,
    /// Where the next batch goes.
    place: Place,
    /// Whether the file is half used, and the disk has no room for it to grow.
    is_cramped: bool,
}

impl Writer {
    pub(crate) fn open(handle: Handle, space: Arc<Space>, salt: u64, place: Place) -> Result<Self> {
        handle.sync()?;
        let file = ReadyFile { len: handle.size()?, handle, used_len: place.offset };
        let floor_bytes = space.reserve_bytes().min(space.measure()? / 2);
        Ok(Self { file, space, salt, floor_bytes, place, is_cramped: false })
    }

    pub(crate) fn place(&self) -> Place {
        self.place
    }

    pub(super) fn is_cramped(&self) -> bool {
        self.is_cramped
    }

    /// Writes a batch, which cannot be added to afterwards.
    pub(crate) fn write(&mut self, batch: &mut BatchBuffer, number: Position, kind: Kind) -> Result<()> {
        let bodies_len = batch.bodies_len() as u64;
        let records_len = batch.contents_len() - bodies_len;
        let len = padded(HEADER_BYTES as u64 + batch.contents_len());
        self.make_room(len)?;
        let crc = batch.seal(self.salt, self.place);
        let output = &mut batch.output;
        output.bytes.resize(output.bytes.len() + len as usize - output.len(), 0);
        let file_blocks = (self.file.len / BLOCK_BYTES) as u32;
        let header = Header { number, bodies_len, records_len, file_blocks, kind, crc };
        output.bytes[..HEADER_BYTES].copy_from_slice(&header.encode(self.salt, self.place));
        self.file.handle.write_gathered(output, self.place.offset)?;
        self.place = self.place.after(kind, len);
        Ok(())
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.file.handle.sync()
    }

    /// Call this after a closing batch has been synced.
    pub(super) fn go_on_in(&mut self, next: ReadyFile) {
        self.file = next;
        self.is_cramped = false;
    }

    /// The file always goes on beyond its last batch, so that a cut at a batch's end shows. It has room to spare too,
    /// in which acks can be journalled when the disk is full.
    fn make_room(&mut self, batch_len: u64) -> Result<()> {
        let end = self.place.offset + batch_len;
        let reserve = self.space.reserve_bytes();
        let spare = padded(end.clamp(reserve / 16, reserve / 2));
        if end + spare > self.file.len {
            let free = self.space.measure_with_reserve()?;
            let roomy_len = end + spare + padded(end.min(RESERVES_PER_GROWTH * reserve));
            let has_plenty = free >= roomy_len - self.file.len + 2 * reserve;
            if has_plenty {
                self.grow(roomy_len)?;
                self.floor_bytes = reserve;
            } else if end >= self.file.len {
                if free < end + BLOCK_BYTES - self.file.len + self.floor_bytes {
                    return Err(self.file.handle.out_of_space());
                }
                self.grow(end + BLOCK_BYTES)?;
            }
            self.is_cramped = !has_plenty && end > self.file.len / 2;
        }
        if batch_len <= SMALL_BATCH_BYTES && end > self.file.used_len {
            self.file.used_len = self.file.len.min(end + ZEROED_AT_ONCE);
            self.file.handle.write_zeros(end..self.file.used_len)?;
        }
        Ok(())
    }

    /// Growth is synced before a batch relies on it, so a file that is too short has been truncated, not torn.
    fn grow(&mut self, len: u64) -> Result<()> {
        self.file.handle.allocate(len)?;
        self.file.handle.sync()?;
        self.file.len = len;
        Ok(())
    }
}
