//! What a log knows of its segments.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::entry::{Entry, Tally};
use crate::segment::{ReadPlan, SegmentId};

/// A place to read from: the record of `seq`, or the first after it, is at `offset` of the segment that spans `seq`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub(super) seq: u64,
    pub(super) offset: u32,
}

impl From<&Entry> for Cursor {
    fn from(entry: &Entry) -> Self {
        Self { seq: entry.seq, offset: entry.offset }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub(crate) id: SegmentId,
    pub(super) seqs: Range<u64>,
    pub(super) len: u32,
    /// The latest time of any payload in it.
    pub(super) newest: u64,
    /// Every record, live or not.
    pub(super) written: Tally,
    /// The live entries that are persistent.
    pub(crate) durable: Tally,

    #[serde(skip)]
    pub(super) live: Tally,
    /// Segments from before a restart are closed, because a crash may have left part of a record at their end.
    #[serde(skip)]
    pub(super) is_open: bool,
    #[serde(skip)]
    pub(super) is_unsynced: bool,
    #[serde(skip)]
    pub(super) is_damaged: bool,
    #[serde(skip)]
    pub(super) live_at_last_checkpoint: u64,
}

impl Segment {
    /// Rewriting anything smaller would free no block.
    const SMALLEST_TO_REWRITE_BYTES: u32 = 4096;

    pub(super) fn new(id: SegmentId, first_seq: u64) -> Self {
        Self {
            id,
            seqs: first_seq..first_seq,
            len: 0,
            newest: 0,
            written: Tally::default(),
            durable: Tally::default(),
            live: Tally::default(),
            is_open: true,
            is_unsynced: true,
            is_damaged: false,
            live_at_last_checkpoint: 0,
        }
    }

    pub(crate) fn read_plan(&self, offset: u32, len: usize) -> ReadPlan {
        ReadPlan { segment: self.id, segment_len: self.len, seqs: self.seqs.clone(), offset, len }
    }

    pub(super) fn add(&mut self, entry: &Entry) {
        self.live += entry.tally();
        if entry.persistent {
            self.durable += entry.tally();
        }
    }

    /// Whether less than half of the file is live.
    pub(super) fn is_sparse(&self) -> bool {
        let overhead_each = u64::from(self.len).saturating_sub(self.written.weight) / self.written.count.max(1);
        let live_bytes = self.live.weight + self.live.count * overhead_each;
        self.live.count > 0
            && !self.is_damaged
            && self.len > Self::SMALLEST_TO_REWRITE_BYTES
            && live_bytes * 2 < self.len.into()
    }
}

pub(super) struct Chain {
    /// In order. A segment with nothing live stays until the next snapshot.
    pub(super) segments: Vec<Segment>,
    /// Every live entry below this has been written, and no other.
    pub(super) end: u64,
    /// Files that have been replaced, which the last checkpoint may still name.
    pub(super) replaced: Vec<SegmentId>,
    pub(super) segment_bytes: u32,
}

impl Chain {
    pub(super) fn new(segment_bytes: u32) -> Self {
        Self { segments: Vec::new(), end: 0, replaced: Vec::new(), segment_bytes }
    }

    /// The segments that end after `seq`.
    pub(super) fn from(&self, seq: u64) -> &[Segment] {
        &self.segments[first_ending_after(&self.segments, seq)..]
    }

    pub(super) fn first_live_from(&self, seq: u64) -> Option<&Segment> {
        self.from(seq).iter().find(|segment| segment.live.count > 0)
    }

    pub(super) fn by_id(&mut self, id: SegmentId) -> Option<&mut Segment> {
        self.segments.iter_mut().find(|segment| segment.id == id)
    }

    pub(super) fn remove(&mut self, seq: u64, tally: Tally, persistent: bool) {
        if let Some(segment) = spanning(&mut self.segments, seq) {
            segment.live -= tally;
            if persistent {
                segment.durable -= tally;
            }
        }
    }

    /// Makes `entries` all that is live in the segments that start within `seqs`.
    pub(super) fn recount<'a>(&mut self, seqs: Range<u64>, entries: impl Iterator<Item = &'a Entry>) {
        for segment in self.segments.iter_mut().filter(|segment| seqs.contains(&segment.seqs.start)) {
            (segment.live, segment.durable) = Default::default();
        }
        for entry in entries.filter(|entry| seqs.contains(&entry.seq)) {
            if let Some(segment) = spanning(&mut self.segments, entry.seq) {
                segment.add(entry);
            }
        }
    }

    pub(super) fn all_files(&self) -> impl Iterator<Item = SegmentId> {
        self.segments.iter().map(|segment| segment.id).chain(self.replaced.iter().copied())
    }
}

fn first_ending_after(segments: &[Segment], seq: u64) -> usize {
    match segments {
        [first, ..] if first.seqs.end > seq => 0,
        _ => segments.partition_point(|segment| segment.seqs.end <= seq),
    }
}

pub(super) fn spanning(segments: &mut [Segment], seq: u64) -> Option<&mut Segment> {
    segments.get_mut(first_ending_after(segments, seq)).filter(|segment| segment.seqs.contains(&seq))
}
