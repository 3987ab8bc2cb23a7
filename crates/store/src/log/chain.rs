//! What a log knows of its segments.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::segment::{Segment, Status};
use crate::segment::{Chunk, ReadPlan, SegmentId, SegmentRecord, Stored, WritePlan};
use crate::{Config, Sequence, Tally, Timestamp};

/// A segment with references can stand for this many times its greatest length.
const WEIGHT_PER_BYTE: u64 = 16;
/// A segment without a file takes no more records once it has this length.
const INLINE_BYTES: u32 = 512;
/// Nor does any segment that spans this many numbers, which bounds its holes.
const MOST_NUMBERS: u64 = 1 << 24;

/// A place to read from: the record of `seq`, or the first after it, is at or after `offset` of the segment that spans `seq`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub(crate) seq: Sequence,
    pub(crate) offset: u32,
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

/// A planned write, and what it adds to its segment's totals.
pub(crate) struct Write {
    pub(crate) plan: WritePlan,
    pub(super) tally: Tally,
    pub(super) newest: Timestamp,
}

/// The file that takes a rewritten segment's place.
pub(crate) struct Replacement {
    pub(crate) id: SegmentId,
    pub(crate) len: u32,
    weight: u64,
    /// Where each record is, in order.
    places: Vec<Cursor>,
}

impl Replacement {
    pub(crate) fn new(id: SegmentId) -> Self {
        Self { id, len: 0, weight: 0, places: Vec::new() }
    }

    /// Notes a write at its end.
    pub(crate) fn extend(&mut self, written: &WritePlan) {
        self.len = written.len;
        self.weight += weight_of(&written.records);
        self.places.extend(written.records.iter().map(|record| Cursor { seq: record.seq, offset: record.offset }));
    }

    /// The offset of the first record at or after `seq`.
    pub(super) fn offset_of(&self, seq: Sequence) -> u32 {
        let index = self.places.partition_point(|place| place.seq < seq);
        self.places.get(index).map_or(self.len, |place| place.offset)
    }
}

fn weight_of(records: &[SegmentRecord<Stored>]) -> u64 {
    records.iter().map(|record| record.payload.weight() as u64).sum()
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
    /// A segment that has reached this length, or this weight, takes no more records.
    most_bytes: u32,
    most_weight: u64,
}

impl Chain {
    pub(super) fn new(config: &Config) -> Self {
        Self::recovered(Vec::new(), Sequence::FIRST, config)
    }

    /// After a restart, only the persistent entries are live.
    pub(super) fn recovered(mut segments: Vec<Segment>, end: Sequence, config: &Config) -> Self {
        for segment in &mut segments {
            segment.live = segment.persistent;
            segment.status.is_in_catalog = true;
        }
        let most_weight = WEIGHT_PER_BYTE * u64::from(config.segment_bytes);
        Self { segments, end, replaced: Vec::new(), most_bytes: config.segment_bytes, most_weight }
    }

    pub(super) fn limit_weight(&mut self, bytes: u64) {
        self.most_weight = bytes.min(self.most_bytes.into());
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
        self.segments.iter().filter_map(Segment::file).chain(self.replaced.iter().copied())
    }

    /// Whether a segment spans the number.
    pub(super) fn spans(&self, seq: Sequence) -> bool {
        self.first_from(seq).is_some_and(|segment| segment.seqs.contains(&seq))
    }

    /// The numbers that no segment spans, or ever will.
    pub(super) fn unspanned(&self) -> impl Iterator<Item = Range<Sequence>> {
        let starts = std::iter::once(Sequence::FIRST).chain(self.segments.iter().map(|segment| segment.seqs.end));
        let ends = self.segments.iter().map(|segment| segment.seqs.start).chain([self.end]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|seqs| !seqs.is_empty())
    }

    #[inline]
    pub(super) fn spanning(&mut self, seq: Sequence) -> Option<&mut Segment> {
        let index = first_ending_after(&self.segments, seq);
        self.segments.get_mut(index).filter(|segment| segment.seqs.contains(&seq))
    }

    /// Makes `entries` all that is live.
    pub(super) fn keep_only<'a>(&mut self, entries: impl Iterator<Item = &'a Entry>) {
        self.segments.iter_mut().for_each(Segment::remove_all);
        for entry in entries {
            if let Some(segment) = self.spanning(entry.seq) {
                segment.add(entry);
            }
        }
    }

    /// Stops counting the entries below `end`. Returns what they came to, which is `expected` unless that is unknown.
    pub(super) fn remove_below(&mut self, end: Sequence, expected: Tally) -> Tally {
        let mut removed = Tally::default();
        for segment in self.segments.iter_mut().take_while(|segment| segment.seqs.start < end) {
            let live_before = segment.live;
            if segment.seqs.end <= end {
                segment.remove_all();
            } else {
                // Only a store that follows another can have a segment that ends elsewhere.
                let mut rest = expected;
                rest -= removed;
                segment.remove_below(end, rest);
            }
            removed += live_before;
            removed -= segment.live;
        }
        removed
    }

    /// Whether the next records would go in a file that exists.
    pub(super) fn has_open_file(&self) -> bool {
        self.segments.last().is_some_and(|last| last.inline.is_none() && self.has_room(last))
    }

    fn has_room(&self, segment: &Segment) -> bool {
        let most_bytes = if segment.inline.is_some() { INLINE_BYTES } else { self.most_bytes };
        segment.status.is_open && segment.len < most_bytes && segment.weight < self.most_weight
    }

    /// Takes about `chunk_bytes` of copies from `records`, and any number of references, as far as the last segment has
    /// room for them. If it has none, or is of the wrong kind, they go in a new one. There must be a record.
    pub(super) fn plan_write(
        &mut self,
        records: impl Iterator<Item = SegmentRecord<Stored>>,
        is_inline: bool,
        chunk_bytes: usize,
        allocate_id: impl FnOnce() -> SegmentId,
    ) -> WritePlan {
        let mut records = records.peekable();
        let first_seq = records.peek().expect("there is a record").seq;
        let suits = |last: &Segment| {
            let is_near = first_seq.get() - last.seqs.start.get() < MOST_NUMBERS;
            self.has_room(last) && last.inline.is_some() == is_inline && is_near
        };
        if !self.segments.last().is_some_and(suits) {
            // One that is empty has had only writes that failed.
            self.replaced.extend(
                self.segments.pop_if(|last| last.len == 0 && last.seqs.is_empty()).and_then(|last| last.file()),
            );
            self.segments.last_mut().into_iter().for_each(|last| last.status.is_open = false);
            self.segments.reserve_exact(self.segments.len() / 4 + 1);
            self.segments.push(Segment::new(allocate_id(), first_seq, is_inline));
        }
        let segment = self.segments.last().expect("there is one by now");
        let mut plan =
            WritePlan { segment: segment.id, len: segment.len, inline: segment.inline.clone(), records: Vec::new() };
        let mut copy_room = chunk_bytes.min((self.most_bytes.saturating_sub(segment.len)) as usize);
        let mut weight = segment.weight;
        for record in records {
            weight += record.payload.weight() as u64;
            if matches!(record.payload, Stored::Copy(_)) {
                copy_room = copy_room.saturating_sub(record.payload.weight());
            }
            plan.records.push(record);
            if copy_room == 0 || weight >= self.most_weight {
                break;
            }
        }
        plan
    }

    /// Notes that a write has been carried out. `survivors` are those of its entries that still exist.
    pub(super) fn record_write<'a>(&mut self, write: &mut Write, survivors: impl Iterator<Item = &'a mut Entry>) {
        let plan = &mut write.plan;
        let (Some(segment), Some(last)) = (self.segments.last_mut(), plan.records.last()) else { return };
        self.end = last.seq.next();
        segment.seqs.end = self.end;
        segment.len = plan.len;
        segment.inline = plan.inline.take().map(|bytes| bytes.into_boxed_slice().into_vec());
        segment.weight += weight_of(&plan.records);
        segment.written += write.tally;
        segment.newest = segment.newest.max(write.newest);
        segment.status = Status { is_unsynced: true, has_changed: true, ..segment.status };
        let mut records = plan.records.iter();
        for entry in survivors {
            let record = records.find(|record| record.seq == entry.seq).expect("it was planned");
            entry.offset = record.offset;
            if let Some(place) = record.payload.reference() {
                segment.refer(entry, place);
            }
            segment.add(entry);
        }
    }

    /// Puts another file in the place of segment `id`. Returns the numbers that it spans, if it still exists.
    pub(super) fn replace(&mut self, id: SegmentId, replacement: &Replacement) -> Option<Range<Sequence>> {
        let segment = self.by_id(id)?;
        segment.id = replacement.id;
        segment.len = replacement.len;
        segment.weight = replacement.weight;
        segment.written = segment.live;
        segment.status = Status { is_open: false, is_unsynced: true, has_changed: true, ..segment.status };
        for references in &mut segment.references {
            references.offset = replacement.offset_of(references.first_seq);
        }
        let seqs = segment.seqs.clone();
        self.replaced.push(id);
        Some(seqs)
    }

    /// Returns whether the segment is in this chain, with something live in it.
    pub(super) fn note_damage(&mut self, id: SegmentId) -> bool {
        let Some(segment) = self.by_id(id).filter(|segment| segment.live.count > 0) else { return false };
        segment.status = Status { is_damaged: true, is_open: false, ..segment.status };
        true
    }

    pub(super) fn has_sparse_segments(&self) -> bool {
        self.segments.iter().any(Segment::is_sparse)
    }

    /// The segments that are mostly dead, and that have not been drained any further since the last checkpoint.
    pub(super) fn worth_rewriting(&self) -> Vec<SegmentId> {
        let is_at_rest = |segment: &Segment| segment.live.count == segment.status.live_at_last_checkpoint;
        self.segments
            .iter()
            .filter(|segment| is_at_rest(segment) && segment.is_sparse())
            .map(|segment| segment.id)
            .collect()
    }

    /// Drops the segments that are no longer needed. Returns those whose rows in the catalog are to be written, and where
    /// those start whose rows are to be removed.
    pub(super) fn checkpoint(&mut self, files: &mut CheckpointFiles) -> (Vec<Segment>, Vec<Sequence>) {
        files.dead.append(&mut self.replaced);
        let (mut changed, mut removed) = (Vec::new(), Vec::new());
        self.segments.retain_mut(|segment| {
            let is_needed = segment.persistent.count > 0;
            if is_needed && segment.status.has_changed {
                segment.forget_dead_references();
                files.unsynced.extend(segment.file().filter(|_| segment.status.is_unsynced));
                segment.status.is_unsynced = false;
                changed.push(segment.clone());
            } else if !is_needed && segment.status.is_in_catalog {
                removed.push(segment.seqs.start);
            }
            let live_at_last_checkpoint = segment.live.count;
            segment.status =
                Status { is_in_catalog: is_needed, has_changed: false, live_at_last_checkpoint, ..segment.status };
            let is_kept = is_needed || segment.live.count > 0;
            files.dead.extend(segment.file().filter(|_| !is_kept));
            is_kept
        });
        self.segments.shrink_to(2 * self.segments.len());
        (changed, removed)
    }

    pub(super) fn assert_totals(&self) {
        assert!(self.segments.is_sorted_by(|earlier, later| earlier.seqs.end <= later.seqs.start));
        for segment in &self.segments {
            assert!(segment.persistent.count <= segment.live.count || segment.status.is_damaged, "{segment:?}");
            assert!(segment.live.count <= segment.written.count, "{segment:?}");
        }
    }
}

#[inline]
fn first_ending_after(segments: &[Segment], seq: Sequence) -> usize {
    match segments {
        [first, ..] if first.seqs.end > seq => 0,
        _ => segments.partition_point(|segment| segment.seqs.end <= seq),
    }
}
