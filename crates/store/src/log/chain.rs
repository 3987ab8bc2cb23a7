//! What a log knows of its segments.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use crate::segment::{Chunk, ReadPlan, SegmentId, SegmentRecord};
use crate::{Sequence, Tally, Timestamp};

/// A place to read from: the record of `seq`, or the first after it, is at `offset` of the segment that spans `seq`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub(super) seq: Sequence,
    pub(super) offset: u32,
}

impl Cursor {
    pub(super) fn after(chunk: &Chunk) -> Self {
        Self { seq: chunk.next_seq, offset: chunk.next_offset }
    }
}

impl From<&Entry> for Cursor {
    fn from(entry: &Entry) -> Self {
        Self { seq: entry.seq, offset: entry.offset }
    }
}

/// One file of a log. The fields that are not skipped are stored in the catalog, in this order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub(crate) id: SegmentId,
    pub(super) seqs: Range<Sequence>,
    pub(crate) len: u32,
    /// The latest arrival of any payload in it.
    pub(super) newest: Timestamp,
    /// Every record, live or not.
    written: Tally,
    /// The live entries that are persistent.
    pub(crate) persistent: Tally,

    /// The entries that have not been settled.
    #[serde(skip)]
    pub(super) live: Tally,
    /// Whether it may be appended to. One from before a restart may not: a crash can leave part of a record at its end.
    #[serde(skip)]
    is_open: bool,
    #[serde(skip)]
    is_unsynced: bool,
    #[serde(skip)]
    pub(super) is_damaged: bool,
    #[serde(skip)]
    live_at_last_checkpoint: u64,
}

impl Segment {
    /// Rewriting anything smaller would free no block.
    const SMALLEST_TO_REWRITE_BYTES: u32 = 4096;

    fn new(id: SegmentId, first_seq: Sequence) -> Self {
        Self {
            id,
            seqs: first_seq..first_seq,
            len: 0,
            newest: Timestamp::EPOCH,
            written: Tally::default(),
            persistent: Tally::default(),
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

    fn add(&mut self, entry: &Entry) {
        self.live += entry.tally();
        if entry.persistent {
            self.persistent += entry.tally();
        }
    }

    /// Whether less than half of the file is live.
    fn is_sparse(&self) -> bool {
        let overhead_each = u64::from(self.len).saturating_sub(self.written.body_bytes) / self.written.count.max(1);
        let live_bytes = self.live.body_bytes + self.live.count * overhead_each;
        self.live.count > 0
            && !self.is_damaged
            && self.len > Self::SMALLEST_TO_REWRITE_BYTES
            && live_bytes * 2 < self.len.into()
    }
}

/// Records to append to a segment, each with the offset that it will have.
pub(crate) struct WritePlan {
    pub(crate) segment: SegmentId,
    pub(crate) records: Vec<SegmentRecord>,
}

/// What a checkpoint has to do with segment files.
#[derive(Default)]
pub(crate) struct CheckpointFiles {
    /// To be synced before the checkpoint is committed.
    pub(crate) unsynced: Vec<SegmentId>,
    /// To be deleted afterwards.
    pub(crate) dead: Vec<SegmentId>,
}

/// A log's segments, in order. One with nothing live stays until the next checkpoint.
pub(super) struct Chain {
    segments: Vec<Segment>,
    end: Sequence,
    /// Files that have been rewritten, which the last checkpoint may still name.
    replaced: Vec<SegmentId>,
    /// A segment that has reached this size takes no more records.
    pub(super) segment_bytes: u32,
}

impl Chain {
    pub(super) fn new(segment_bytes: u32) -> Self {
        Self { segments: Vec::new(), end: Sequence::FIRST, replaced: Vec::new(), segment_bytes }
    }

    /// After a restart, only the persistent entries are live.
    pub(super) fn recovered(mut segments: Vec<Segment>, end: Sequence, segment_bytes: u32) -> Self {
        for segment in &mut segments {
            segment.live = segment.persistent;
        }
        Self { segments, end, replaced: Vec::new(), segment_bytes }
    }

    /// Every live entry below this has been written, and no other.
    #[inline]
    pub(super) fn end(&self) -> Sequence {
        self.end
    }

    pub(super) fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The first segment that ends after `seq`.
    pub(super) fn first_from(&self, seq: Sequence) -> Option<&Segment> {
        self.segments.get(first_ending_after(&self.segments, seq))
    }

    /// The first segment that ends after `seq` and has something live.
    pub(super) fn first_live_from(&self, seq: Sequence) -> Option<&Segment> {
        self.segments[first_ending_after(&self.segments, seq)..].iter().find(|segment| segment.live.count > 0)
    }

    /// The segment that a read was planned for, unless it has been rewritten or deleted since.
    pub(super) fn segment_of(&self, plan: &ReadPlan) -> Option<&Segment> {
        self.first_from(plan.seqs.start).filter(|segment| segment.id == plan.segment)
    }

    pub(super) fn by_id(&mut self, id: SegmentId) -> Option<&mut Segment> {
        self.segments.iter_mut().find(|segment| segment.id == id)
    }

    pub(super) fn all_files(&self) -> impl Iterator<Item = SegmentId> {
        self.segments.iter().map(|segment| segment.id).chain(self.replaced.iter().copied())
    }

    /// Stops counting an entry as live.
    pub(super) fn remove(&mut self, seq: Sequence, tally: Tally, persistent: bool) {
        if let Some(segment) = spanning(&mut self.segments, seq) {
            segment.live -= tally;
            if persistent {
                segment.persistent -= tally;
            }
        }
    }

    /// Makes `entries` all that is live in the segments that start within `seqs`.
    pub(super) fn recount<'a>(&mut self, seqs: Range<Sequence>, entries: impl Iterator<Item = &'a Entry>) {
        for segment in self.segments.iter_mut().filter(|segment| seqs.contains(&segment.seqs.start)) {
            segment.live = Tally::default();
            segment.persistent = Tally::default();
        }
        for entry in entries.filter(|entry| seqs.contains(&entry.seq)) {
            if let Some(segment) = spanning(&mut self.segments, entry.seq) {
                segment.add(entry);
            }
        }
    }

    /// Lays out about `chunk_bytes` of the `unwritten` entries at the end of the last segment, or in a new one.
    pub(super) fn plan_write<'a>(
        &mut self,
        unwritten: impl Iterator<Item = &'a Entry>,
        chunk_bytes: usize,
        allocate_id: impl FnOnce() -> SegmentId,
    ) -> Option<WritePlan> {
        let mut unwritten = unwritten.peekable();
        let first_seq = unwritten.peek()?.seq;
        if !self.segments.last().is_some_and(|last| last.is_open && last.len < self.segment_bytes) {
            self.segments.push(Segment::new(allocate_id(), first_seq));
        }
        let segment = self.segments.last()?;
        let limit = (segment.len as usize + chunk_bytes).min(self.segment_bytes as usize);
        let mut offset = segment.len;
        let mut records = Vec::new();
        for entry in unwritten {
            let payload = entry.payload.clone().expect("only written entries are evicted");
            let record = SegmentRecord { seq: entry.seq, offset, persistent: entry.persistent, payload };
            offset = record.end();
            records.push(record);
            if offset as usize >= limit {
                break;
            }
        }
        Some(WritePlan { segment: segment.id, records })
    }

    /// Notes that the planned `records` have been written. `survivors` are those of their entries that still exist.
    pub(super) fn record_write<'a>(
        &mut self,
        records: &[SegmentRecord],
        survivors: impl Iterator<Item = &'a mut Entry>,
    ) {
        let (Some(segment), Some(last)) = (self.segments.last_mut(), records.last()) else { return };
        self.end = last.seq.next();
        segment.seqs.end = self.end;
        segment.len = last.end();
        segment.is_unsynced = true;
        for record in records {
            segment.written += Tally::one(record.payload.body_bytes());
            segment.newest = segment.newest.max(record.payload.arrived_at());
        }
        let mut records = records.iter();
        for entry in survivors {
            entry.offset = records.find(|record| record.seq == entry.seq).expect("it was planned").offset;
            segment.add(entry);
        }
    }

    /// Puts a file of `len` bytes in the place of segment `id`. Returns the numbers that it spans, if it still exists.
    pub(super) fn replace(&mut self, id: SegmentId, replacement: SegmentId, len: u32) -> Option<Range<Sequence>> {
        let segment = self.by_id(id)?;
        segment.id = replacement;
        segment.len = len;
        segment.written = segment.live;
        segment.is_open = false;
        segment.is_unsynced = true;
        let seqs = segment.seqs.clone();
        self.replaced.push(id);
        Some(seqs)
    }

    /// Returns whether the segment is in this chain, with something live in it.
    pub(super) fn note_damage(&mut self, id: SegmentId) -> bool {
        let Some(segment) = self.by_id(id).filter(|segment| segment.live.count > 0) else { return false };
        segment.is_damaged = true;
        segment.is_open = false;
        true
    }

    pub(super) fn has_sparse_segments(&self) -> bool {
        self.segments.iter().any(Segment::is_sparse)
    }

    /// The segments that are mostly dead, and that have not been drained any further since the last checkpoint.
    pub(super) fn worth_rewriting(&self) -> Vec<SegmentId> {
        let sparse = self.segments.iter().filter(|segment| segment.is_sparse());
        sparse
            .filter(|segment| segment.live.count == segment.live_at_last_checkpoint)
            .map(|segment| segment.id)
            .collect()
    }

    /// Drops the segments with nothing live, and returns those that a restart would need.
    pub(super) fn checkpoint(&mut self, files: &mut CheckpointFiles) -> Vec<Segment> {
        files.dead.append(&mut self.replaced);
        files.dead.extend(self.segments.extract_if(.., |segment| segment.live.count == 0).map(|segment| segment.id));
        let mut needed = Vec::new();
        for segment in &mut self.segments {
            segment.live_at_last_checkpoint = segment.live.count;
            if segment.persistent.count > 0 {
                if std::mem::take(&mut segment.is_unsynced) {
                    files.unsynced.push(segment.id);
                }
                needed.push(segment.clone());
            }
        }
        needed
    }

    pub(super) fn assert_totals(&self) {
        assert!(self.segments.is_sorted_by(|earlier, later| earlier.seqs.end <= later.seqs.start));
        for segment in &self.segments {
            assert!(segment.persistent.count <= segment.live.count, "{segment:?}");
            assert!(segment.live.count <= segment.written.count, "{segment:?}");
        }
    }
}

fn first_ending_after(segments: &[Segment], seq: Sequence) -> usize {
    match segments {
        [first, ..] if first.seqs.end > seq => 0,
        _ => segments.partition_point(|segment| segment.seqs.end <= seq),
    }
}

pub(super) fn spanning(segments: &mut [Segment], seq: Sequence) -> Option<&mut Segment> {
    segments.get_mut(first_ending_after(segments, seq)).filter(|segment| segment.seqs.contains(&seq))
}
