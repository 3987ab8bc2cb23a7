//! What the store's workers do to a log, to move its entries to and from its segments.

use std::ops::Range;

use super::Log;
use super::chain::{Cursor, Replacement, Write};
use super::fresh::DeadRecords;
use super::loader::{Refill, Target};
use super::placement;
use crate::journal::record::EntrySize;
use crate::memory::PoolCharge;
use crate::segment::{Chunk, ReadPlan, SegmentId};
use crate::seq_set::SeqSet;
use crate::shared::Shared;
use crate::{Next, Sequence, Timestamp};

/// How to read a segment that is to be rewritten, and which of its records to leave out.
pub(crate) struct RewritePlan {
    pub(crate) read: ReadPlan,
    pub(crate) dead: DeadRecords,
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

    /// The next unwritten entries below `end`. If the journal has yet to write the first, this asks it to.
    pub(crate) fn plan_write(self, end: Sequence) -> Next<Write> {
        let Log { link, entries, chain, changes, .. } = self.0;
        let Shared { config, journal, segments, space, .. } = &*link.shared;
        let mut unwritten = entries.iter_from(chain.end()).take_while(|entry| entry.seq < end).peekable();
        if unwritten.peek().is_none() {
            return Next::Nothing;
        }
        let mut candidates = placement::candidates(unwritten, changes, journal.synced_place(), config);
        if candidates.is_empty() {
            journal.progress.request_sync(journal.written());
            return Next::Loading;
        }
        let is_shallow = entries.ready().count + entries.taken.unacked().count <= config.shallow_entries;
        let is_inline = (is_shallow && !chain.has_open_file() || space.is_gone())
            && candidates.iter().all(|candidate| candidate.place.is_some());
        if is_inline || space.is_low() {
            placement::refer_to_all(&mut candidates);
        } else {
            placement::refer_to_runs(&mut candidates, config.run_bytes);
        }
        let records = candidates.iter().map(placement::Candidate::record);
        let plan = chain.plan_write(records, is_inline, config.chunk_bytes, || segments.allocate_id());
        let planned = || candidates[..plan.records.len()].iter().map(|candidate| candidate.entry);
        let tally = planned().map(|entry| entry.tally()).sum();
        let newest =
            planned().filter_map(|entry| Some(entry.payload.as_ref()?.arrived_at())).fold(Timestamp::EPOCH, Ord::max);
        link.mark_dirty();
        Next::Ready(Write { plan, tally, newest })
    }

    /// Those of the planned entries that still exist are now on disk too.
    pub(crate) fn record_write(self, write: &mut Write) {
        let Log { entries, chain, .. } = self.0;
        if let Some(last) = write.plan.records.last() {
            let survivors = entries.range_mut(chain.end()..last.seq.next());
            chain.record_write(write, survivors);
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
                let damaged_seqs = segment.status.is_damaged.then(|| segment.seqs.clone());
                self.refill_head(gap, chunk, damaged_seqs);
            }
            Target::Head(_) => {}
        }
    }

    fn refill_taken(self, wanted: Sequence, chunk: Chunk) {
        let Log { entries, chain, share, .. } = self.0;
        let resident_before = entries.resident_bytes();
        entries.taken.refill(chunk.records);
        share.note_added(entries.resident_bytes() - resident_before);
        // If the entry still has no payload, its record is damaged.
        if entries.taken.get_evicted(wanted).is_some()
            && let Some(lost) = entries.remove_taken(wanted)
            && let Some(segment) = chain.spanning(wanted)
        {
            segment.live -= lost.tally();
            segment.status.is_damaged = true;
            entries.fresh.lose((wanted..wanted.next()).into());
        }
    }

    /// `damaged_seqs` is what the chunk's segment spans, if it is damaged.
    fn refill_head(self, gap: Cursor, chunk: Chunk, damaged_seqs: Option<Range<Sequence>>) {
        let Log { entries, chain, share, .. } = self.0;
        let gap_end = entries.fresh.gap_end(chain.end());
        if let Some(seqs) = &damaged_seqs {
            let mut passed = SeqSet::from(gap.seq.max(seqs.start)..chunk.next_seq.min(gap_end));
            chunk.records.iter().for_each(|record| passed.remove(record.seq));
            entries.fresh.lose(passed);
        }
        let resident_before = entries.resident_bytes();
        let reached = entries.fresh.refill_head(chunk, gap.seq..gap_end);
        share.note_added(entries.resident_bytes() - resident_before);
        // Once a damaged segment has been read to its end, whatever has not turned up is lost.
        if let Some(seqs) = damaged_seqs
            && reached >= gap_end.min(seqs.end)
        {
            entries.write_off(chain, seqs);
        }
        entries.close_gap_if_empty(chain);
    }

    /// Leaves out of the chunk's missing bodies those that are not needed. Returns whether it shows damage that matters.
    pub(crate) fn note_damage<P>(self, id: SegmentId, chunk: &mut Chunk<P>) -> bool {
        chunk.missing.retain(|(seq, _)| self.0.entries.is_live(*seq));
        chunk.has_faults() && self.0.chain.note_damage(id)
    }

    pub(crate) fn plan_rewrite(self, id: SegmentId) -> Option<RewritePlan> {
        let Log { link, entries, chain, .. } = self.0;
        let segment = chain.by_id(id)?;
        let dead = entries.dead_records(segment.seqs.clone());
        Some(RewritePlan { read: segment.whole_plan(dead.settled.clone(), link.shared.config.chunk_bytes), dead })
    }

    /// Puts `replacement` in the place of segment `id`. Returns whether that segment still existed.
    pub(crate) fn record_rewrite(self, id: SegmentId, replacement: &Replacement) -> bool {
        let Log { entries, chain, .. } = self.0;
        let Some(seqs) = chain.replace(id, replacement) else { return false };
        for entry in entries.range_mut(seqs.clone()) {
            entry.offset = replacement.offset_of(entry.seq);
        }
        entries.fresh.relocate_gap(seqs, |seq| replacement.offset_of(seq));
        true
    }

    /// Gives up for good all entries of the segment that spans `seqs` but the `intact` ones. Nothing may have been taken.
    pub(crate) fn give_up(self, seqs: Range<Sequence>, intact: &[EntrySize]) {
        self.0.entries.give_up(&mut self.0.chain, seqs, intact);
        self.0.link.mark_dirty();
    }
}
