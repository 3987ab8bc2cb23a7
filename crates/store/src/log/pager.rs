//! What the store's workers do to a log, to move its entries to and from its segments.

use std::ops::Range;

use super::Log;
use super::chain::{Cursor, WritePlan};
use super::fresh::DeadRecords;
use super::loader::{Refill, Target};
use crate::Sequence;
use crate::memory::PoolCharge;
use crate::segment::{Chunk, ReadPlan, SegmentId, SegmentRecord};

/// How to read a segment that is to be rewritten, and which of its records to leave out.
pub(crate) struct RewritePlan {
    pub(crate) read: ReadPlan,
    pub(crate) dead: DeadRecords,
}

/// The file that takes a rewritten segment's place.
pub(crate) struct Replacement {
    pub(crate) id: SegmentId,
    len: u32,
    /// Where each record is, in order.
    places: Vec<Cursor>,
}

impl Replacement {
    pub(crate) fn new(id: SegmentId) -> Self {
        Self { id, len: 0, places: Vec::new() }
    }

    /// Gives a record its place at the end of the file.
    pub(crate) fn place(&mut self, record: &mut SegmentRecord) {
        record.offset = self.len;
        self.len = record.end();
        self.places.push(Cursor { seq: record.seq, offset: record.offset });
    }

    /// The offset of the first record at or after `seq`.
    fn offset_of(&self, seq: Sequence) -> u32 {
        let index = self.places.partition_point(|place| place.seq < seq);
        self.places.get(index).map_or(self.len, |place| place.offset)
    }
}

/// A locked log, as a worker sees it.
///
/// Each move has a plan and a result. The log is unlocked between them, so a result is checked against what is there
/// by then.
pub(crate) struct Pager<'a>(pub(super) &'a mut Log);

impl Pager<'_> {
    /// The log's charge, with its discount for shared payloads worked out afresh. `None` if it has nothing in memory.
    pub(crate) fn reprice(self) -> Option<PoolCharge> {
        let Log { link, entries, share, .. } = self.0;
        let charge = share.reprice(link, entries);
        if charge.is_none() {
            self.0.shrink();
        }
        charge
    }

    /// The next unwritten entries below `end`.
    pub(crate) fn plan_write(self, end: Sequence) -> Option<WritePlan> {
        let Log { link, entries, chain, .. } = self.0;
        let unwritten = entries.iter_from(chain.end()).take_while(|entry| entry.seq < end);
        let shared = &link.shared;
        let plan = chain.plan_write(unwritten, shared.config.chunk_bytes, || shared.segments.allocate_id())?;
        link.mark_dirty();
        Some(plan)
    }

    /// Those of the planned entries that still exist are now on disk too.
    pub(crate) fn record_write(self, plan: &WritePlan) {
        let Log { entries, chain, .. } = self.0;
        if let Some(last) = plan.records.last() {
            let survivors = entries.range_mut(chain.end()..last.seq.next());
            chain.record_write(&plan.records, survivors);
        }
    }

    /// Drops from memory what is on disk, except the head.
    pub(crate) fn evict_written(self) {
        let Log { entries, chain, .. } = self.0;
        let resident_before = entries.resident_bytes();
        entries.taken.evict(chain.end(), entries.fresh.start());
        entries.fresh.evict_tail(chain.end());
        self.finish_eviction(resident_before);
    }

    pub(crate) fn evict_head(self) {
        let resident_before = self.0.entries.resident_bytes();
        if self.0.entries.fresh.evict_head() {
            self.0.loader.reset_read_ahead();
            self.finish_eviction(resident_before);
        }
    }

    fn finish_eviction(self, resident_before: usize) {
        let Log { link, entries, share, .. } = self.0;
        share.note_eviction(link, resident_before, entries.resident_bytes());
        if entries.fresh.tail.is_empty() {
            self.0.shrink();
        }
    }

    pub(crate) fn plan_refill(self) -> Option<Refill> {
        let Log { link, entries, chain, loader, share, .. } = self.0;
        loader.plan(entries, chain, link.shared.config.smallest_read_bytes(), share.read_limit(link))
    }

    /// Uses a chunk that has been read, unless the log has moved on.
    pub(crate) fn record_refill(self, refill: &Refill, chunk: Chunk) {
        self.0.loader.finish();
        let Some(segment) = self.0.chain.segment_of(&refill.plan) else { return };
        match refill.target {
            Target::Taken(wanted) => self.refill_taken(wanted, chunk),
            Target::Head(gap) if self.0.entries.fresh.gap() == Some(gap) => {
                let damaged_seqs = segment.is_damaged.then(|| segment.seqs.clone());
                self.refill_head(gap, chunk, damaged_seqs);
            }
            Target::Head(_) => {}
        }
    }

    fn refill_taken(self, wanted: Sequence, chunk: Chunk) {
        let Log { entries, share, .. } = self.0;
        let resident_before = entries.resident_bytes();
        entries.taken.refill(chunk.records);
        share.note_added(entries.resident_bytes() - resident_before);
        // If the entry still has no payload, its record is damaged.
        if entries.taken.get_evicted(wanted).is_some()
            && let Some(lost) = entries.remove_taken(wanted)
        {
            self.0.forget(&lost);
        }
    }

    /// `damaged_seqs` is what the chunk's segment spans, if it is damaged.
    fn refill_head(self, gap: Cursor, chunk: Chunk, damaged_seqs: Option<Range<Sequence>>) {
        let Log { link, entries, chain, share, .. } = self.0;
        let gap_end = entries.fresh.gap_end(chain.end());
        let resident_before = entries.resident_bytes();
        let reached = entries.fresh.refill_head(chunk, gap.seq..gap_end);
        share.note_added(entries.resident_bytes() - resident_before);
        // Once a damaged segment has been read to its end, whatever has not turned up is lost.
        if let Some(seqs) = damaged_seqs
            && reached >= gap_end.min(seqs.end)
        {
            entries.write_off(chain, seqs);
            link.mark_dirty();
        }
        entries.close_gap_if_empty(chain);
    }

    /// Returns whether the segment is this log's, with something live in it.
    pub(crate) fn note_damage(self, id: SegmentId) -> bool {
        self.0.chain.note_damage(id)
    }

    pub(crate) fn plan_rewrite(self, id: SegmentId) -> Option<RewritePlan> {
        let Log { link, entries, chain, .. } = self.0;
        let read = chain.by_id(id)?.read_plan(0, link.shared.config.chunk_bytes);
        let dead = entries.dead_records(read.seqs.clone(), chain.end(), |_| true);
        Some(RewritePlan { read, dead })
    }

    /// Puts `replacement` in the place of segment `id`. Returns whether that segment still existed.
    pub(crate) fn record_rewrite(self, id: SegmentId, replacement: &Replacement) -> bool {
        let Log { entries, chain, .. } = self.0;
        let Some(seqs) = chain.replace(id, replacement.id, replacement.len) else { return false };
        for entry in entries.range_mut(seqs.clone()) {
            entry.offset = replacement.offset_of(entry.seq);
        }
        entries.fresh.relocate_gap(seqs, |seq| replacement.offset_of(seq));
        true
    }
}
