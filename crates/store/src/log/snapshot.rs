//! A log's part in a checkpoint.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::chain::{Cursor, Segment};
use super::entry::{Entry, State, position};
use super::{Log, Mark};
use crate::segment::{ReadPlan, SegmentId, Stored};
use crate::seq_set::SeqSet;

/// The persistent entries below `end`. Its size follows the number of segments and of held entries, not the backlog.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub(super) end: u64,
    pub(super) segments: Vec<Segment>,
    /// No live record comes before this.
    pub(super) start: Cursor,
    pub(super) settled: SeqSet,
    pub(super) marks: BTreeMap<u64, Mark>,
    /// Meaningful only after a clean stop.
    pub(super) taken_before: u64,
}

impl Log {
    /// The first sequence number that `generation` journals.
    fn boundary(&self, generation: u64) -> u64 {
        if self.generation.0 == generation { self.generation.1 } else { self.next_seq }
    }

    /// How far the log must be written before the journal can start at `generation`. Zero if it is already.
    pub(crate) fn checkpoint_end(&self, generation: u64) -> u64 {
        let boundary = self.boundary(generation);
        let mut unwritten = self.entries_from(self.chain.end).rev();
        let last = self.durable.then(|| unwritten.find(|entry| entry.persistent && entry.seq < boundary)).flatten();
        last.map_or(0, |entry| entry.seq + 1)
    }

    /// The numbers that are dead on disk, if the entries that `counts` are the live ones among those taken. The set is
    /// right only within `seqs`.
    fn settled(&self, seqs: Range<u64>, counts: impl Fn(&Entry) -> bool) -> SeqSet {
        let taken =
            self.entries_from(seqs.start).take_while(|entry| entry.state != State::Fresh && entry.seq < seqs.end);
        let live = taken.filter(|entry| counts(entry)).map(|entry| entry.seq);
        let fresh_start = self.fresh_start();
        let mut settled = SeqSet::below(fresh_start.min(self.chain.end), live);
        self.skipped.within(fresh_start.max(seqs.start)..seqs.end).for_each(|range| settled.insert(range));
        settled
    }

    /// Adds the files that must be synced before the snapshot is committed to `unsynced`, and those that may be deleted
    /// afterwards to `dead`. A log that is not durable has no snapshot.
    pub(crate) fn snapshot(
        &mut self,
        generation: u64,
        unsynced: &mut Vec<SegmentId>,
        dead: &mut Vec<SegmentId>,
    ) -> Option<Snapshot> {
        dead.append(&mut self.chain.replaced);
        dead.extend(self.chain.segments.extract_if(.., |segment| segment.live.count == 0).map(|segment| segment.id));
        self.skipped.forget_below(self.fresh_start());
        self.is_dirty = false;
        if self.generation.0 == generation || self.chain.segments.iter().any(Segment::is_sparse) {
            self.touch();
        } else {
            self.shrink();
        }

        let mut segments = Vec::new();
        for segment in &mut self.chain.segments {
            segment.live_at_last_checkpoint = segment.live.count;
            if segment.durable.count > 0 {
                unsynced.extend(std::mem::take(&mut segment.is_unsynced).then_some(segment.id));
                segments.push(segment.clone());
            }
        }
        let end = self.boundary(generation).max(self.chain.end);
        let first_in_memory = self.taken.iter().chain(&self.head).next().map(Cursor::from);
        self.durable.then(|| Snapshot {
            end,
            segments,
            start: first_in_memory.or(self.gap).or(self.tail.front().map(Cursor::from)).unwrap_or_default(),
            // Numbers beyond what is written may be used again after a restart.
            settled: self.settled(0..self.chain.end, |entry| entry.persistent),
            marks: self.marks.range(..end).map(|(&seq, &mark)| (seq, mark)).collect(),
            taken_before: self
                .taken_before
                .max(self.taken.slots.iter().rfind(|entry| entry.was_taken).map_or(0, |entry| entry.seq + 1)),
        })
    }

    /// The segments that are mostly dead, and are not being drained.
    pub(crate) fn sparse_segments(&self) -> Vec<SegmentId> {
        let is_pinned =
            |segment: &&Segment| segment.is_sparse() && segment.live.count == segment.live_at_last_checkpoint;
        self.chain.segments.iter().filter(is_pinned).map(|segment| segment.id).collect()
    }

    /// How to read the segment, and which of its records to keep.
    pub(crate) fn plan_rewrite(&mut self, id: SegmentId) -> Option<(ReadPlan, impl Fn(&Stored) -> bool + use<>)> {
        let plan = self.chain.by_id(id)?.read_plan(0, self.shared.config.chunk_bytes);
        let (settled, restart_seq) = (self.settled(plan.seqs.clone(), |_| true), self.restart_seq);
        let is_live =
            move |record: &Stored| (record.persistent || record.seq >= restart_seq) && !settled.contains(record.seq);
        Some((plan, is_live))
    }

    /// Puts `replacement` in the place of segment `id`. `moved` has the new offset of each record, in order.
    pub(crate) fn record_rewrite(
        &mut self,
        id: SegmentId,
        replacement: SegmentId,
        len: u32,
        moved: &[(u64, u32)],
    ) -> bool {
        let Some(segment) = self.chain.by_id(id) else { return false };
        (segment.id, segment.len, segment.written) = (replacement, len, segment.live);
        (segment.is_open, segment.is_unsynced) = (false, true);
        let seqs = segment.seqs.clone();
        self.chain.replaced.push(id);

        let offset_of =
            |seq| moved.get(moved.partition_point(|(other, _)| *other < seq)).map_or(len, |(_, offset)| *offset);
        for part in [&mut self.taken.slots, &mut self.head, &mut self.tail] {
            for entry in part.range_mut(position(part, seqs.start)..position(part, seqs.end)) {
                entry.offset = offset_of(entry.seq);
            }
        }
        if let Some(gap) = self.gap.as_mut().filter(|gap| seqs.contains(&gap.seq)) {
            gap.offset = offset_of(gap.seq);
        }
        true
    }
}
