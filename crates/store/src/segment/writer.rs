//! Appends to segments. Open files do not grow with the backlog: all but a few are open only during a call.

use super::SegmentId;
use super::record::{self, SegmentRecord, Stored};
use crate::disk::{Directory, Handle};
use crate::error::Result;
use crate::window::mask;
use crate::{Config, Gather};

/// Entries to append to a segment.
pub(crate) struct WritePlan {
    pub(crate) segment: SegmentId,
    /// The segment's length: before the write, and then after it.
    pub(crate) len: u32,
    /// For a segment that has no file. The write puts its bytes here.
    pub(crate) inline: Option<Vec<u8>>,
    /// The write gives each its offset.
    pub(crate) records: Vec<SegmentRecord<Stored>>,
}

impl WritePlan {
    pub(crate) fn copied_bytes(&self) -> u64 {
        let copies = self.records.iter().filter(|record| record.payload.reference().is_none());
        copies.map(|record| record.payload.weight() as u64).sum()
    }
}

pub(crate) struct SegmentWriter {
    directory: Directory,
    salt: u64,
    /// The smallest write that is worth sending on to the disk by itself.
    large_write_bytes: usize,
    buffer: Gather,
    /// Files whose write-back has been started. Linux may forget its failure if they are closed before the sync.
    syncing: Vec<OpenSegment>,
}

pub(crate) struct OpenSegment {
    id: SegmentId,
    file: Handle,
}

impl SegmentWriter {
    const MOST_SYNCING_FILES: usize = 4;

    pub(super) fn new(directory: Directory, salt: u64, config: &Config) -> Self {
        Self {
            directory,
            salt,
            large_write_bytes: config.piece_bytes(),
            buffer: Gather::default(),
            syncing: Vec::new(),
        }
    }

    /// Carries out a plan, without syncing. Returns how many bytes that has added.
    pub(crate) fn write(&mut self, plan: &mut WritePlan) -> Result<usize> {
        let Some(is_persistent) = plan.records.first().map(|first| first.persistent) else { return Ok(0) };
        let mask_at = |offset: u32| mask(self.salt, plan.segment.0, offset.into());
        record::encode(&mut plan.records, plan.len, mask_at, &mut self.buffer);
        let written = match &mut plan.inline {
            Some(bytes) => {
                self.buffer.pieces().for_each(|piece| bytes.extend_from_slice(piece));
                Ok(())
            }
            None => self.write_buffer(plan.segment, plan.len, is_persistent),
        };
        let len = self.buffer.len();
        self.buffer.clear();
        plan.len += len as u32;
        written.map(|()| len)
    }

    /// A large persistent chunk goes on to the disk at once. Left to the checkpoint, a whole generation would go in one
    /// burst, and every confirm would wait behind it.
    fn write_buffer(&mut self, segment: SegmentId, offset: u32, is_persistent: bool) -> Result<()> {
        let file = self.directory.open_or_create(&segment.path())?;
        file.write_gathered(&self.buffer, offset.into())?;
        if !is_persistent || self.buffer.len() < self.large_write_bytes {
            return Ok(());
        }
        if self.syncing.len() < Self::MOST_SYNCING_FILES && self.syncing.iter().all(|open| open.id != segment) {
            self.syncing.push(OpenSegment { id: segment, file });
        }
        self.syncing.iter().find(|open| open.id == segment).map_or(Ok(()), |open| open.file.start_sync())
    }

    /// Hands over the files among `segments` that are being kept open, to be closed after their sync or removal.
    pub(crate) fn take_syncing(&mut self, segments: &[SegmentId]) -> Vec<OpenSegment> {
        self.syncing.extract_if(.., |open| segments.contains(&open.id)).collect()
    }
}
