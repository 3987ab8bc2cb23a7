//! Segments: a log's entries in order, appended and never changed. Each has a copy of its payload, or a reference to its
//! body in the journal. A segment is a file, unless it is so small that it is kept in the catalog.

mod reader;
mod record;
mod writer;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub(crate) use self::reader::{Chunk, ReadPlan, SegmentReader, TooLarge};
pub(crate) use self::record::{SegmentRecord, Stored, parse_for_fuzzing};
pub(crate) use self::writer::{SegmentWriter, WritePlan};
use crate::Config;
use crate::disk::Directory;
use crate::layout::SEGMENTS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SegmentId(pub(crate) u64);

impl SegmentId {
    pub(crate) fn path(self) -> String {
        format!("{SEGMENTS}/{:012}.seg", self.0)
    }

    pub(crate) fn from_file_name(name: &str) -> Option<Self> {
        name.strip_suffix(".seg")?.parse().ok().map(Self)
    }
}

/// The store's segments, as its workers share them.
pub(crate) struct Segments {
    /// Stays locked while a change to a segment is planned, written and recorded.
    pub(crate) writer: Mutex<SegmentWriter>,
    pub(crate) reader: Mutex<SegmentReader>,
    next_id: AtomicU64,
    spilled_bytes: AtomicU64,
}

impl Segments {
    pub(crate) fn new(directory: &Directory, salt: u64, config: &Config) -> Self {
        Self {
            writer: Mutex::new(SegmentWriter::new(directory.clone(), salt, config)),
            reader: Mutex::new(SegmentReader::new(directory.clone(), salt, config)),
            next_id: AtomicU64::new(1),
            spilled_bytes: AtomicU64::new(0),
        }
    }

    pub(crate) fn allocate_id(&self) -> SegmentId {
        SegmentId(self.next_id.fetch_add(1, Relaxed))
    }

    /// Keeps an id that is in use from being allocated.
    pub(crate) fn reserve_id(&self, id: SegmentId) {
        self.next_id.fetch_max(id.0 + 1, Relaxed);
    }

    /// What has been written since the last checkpoint, which is also when dead segments were last deleted.
    pub(crate) fn spilled_bytes(&self) -> u64 {
        self.spilled_bytes.load(Relaxed)
    }

    pub(crate) fn note_spilled(&self, bytes: u64) {
        self.spilled_bytes.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn reset_spilled_bytes(&self) {
        self.spilled_bytes.store(0, Relaxed);
    }
}
