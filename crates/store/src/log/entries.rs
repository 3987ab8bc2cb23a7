//! All the entries of a log, and the moves between fresh, unacked and aside that change how many are ready.

use std::ops::Range;

use super::chain::Chain;
use super::entry::Entry;
use super::fresh::{DeadRecords, FreshEntries};
use super::run::Run;
use super::scan::Scanned;
use super::taken::TakenEntries;
use crate::seq_set::SeqSet;
use crate::{Sequence, Tally, Timestamp};

/// Every taken entry comes before every fresh one.
#[derive(Default)]
pub(super) struct Entries {
    pub(super) taken: TakenEntries,
    pub(super) fresh: FreshEntries,
    /// The entries that are fresh or aside, whether in memory or on disk.
    ready: Tally,
}

impl Entries {
    pub(super) fn recovered(fresh: FreshEntries, ready: Tally, chain: &Chain) -> Self {
        let mut entries = Self { taken: TakenEntries::default(), fresh, ready };
        entries.close_gap_if_empty(chain);
        entries
    }

    #[inline]
    pub(super) fn ready(&self) -> Tally {
        self.ready
    }

    #[inline]
    pub(super) fn resident_bytes(&self) -> usize {
        self.taken.resident_bytes() + self.fresh.head.resident_bytes() + self.fresh.tail.resident_bytes()
    }

    pub(super) fn len_in_memory(&self) -> usize {
        self.taken.len() + self.fresh.head.len() + self.fresh.tail.len()
    }

    /// The entries in memory, in order.
    fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.taken.iter().chain(self.fresh.head.iter()).chain(self.fresh.tail.iter())
    }

    /// The entries in memory from `seq` on, in order.
    pub(super) fn iter_from(&self, seq: Sequence) -> impl DoubleEndedIterator<Item = &Entry> {
        self.taken.iter_from(seq).chain(self.fresh.head.iter_from(seq)).chain(self.fresh.tail.iter_from(seq))
    }

    /// The entries in memory within `seqs`, in order, for setting their offsets.
    pub(super) fn range_mut(&mut self, seqs: Range<Sequence>) -> impl Iterator<Item = &mut Entry> {
        let head = self.fresh.head.range_mut(seqs.clone());
        let tail = self.fresh.tail.range_mut(seqs.clone());
        self.taken.range_mut(seqs).chain(head).chain(tail)
    }

    #[inline]
    pub(super) fn push(&mut self, entry: Entry) {
        self.ready += entry.tally();
        self.fresh.push(entry);
    }

    /// Removes the first fresh entry, which must be in memory.
    #[inline(always)]
    pub(super) fn pop_fresh(&mut self) -> Entry {
        let entry = self.fresh.pop();
        self.ready -= entry.tally();
        entry
    }

    /// Sets the first fresh entry aside. It must be in memory.
    pub(super) fn set_aside(&mut self) {
        self.taken.push_aside(self.fresh.pop());
    }

    /// Makes an entry unacked, if it is aside.
    pub(super) fn take_aside(&mut self, seq: Sequence) -> Option<&mut Entry> {
        let entry = self.taken.take_aside(seq)?;
        self.ready -= entry.tally();
        Some(entry)
    }

    pub(super) fn put_back(&mut self, seq: Sequence) {
        if let Some(entry) = self.taken.put_back(seq) {
            self.ready += entry.tally();
        }
    }

    /// Makes the last taken entry fresh again, if it has been put back. Returns whether it had.
    pub(super) fn rewind_one(&mut self, written_end: Sequence) -> bool {
        let Some(entry) = self.taken.pop_put_back() else { return false };
        self.fresh.push_front(entry, written_end);
        true
    }

    /// Removes a taken entry, whether it is unacked or aside.
    pub(super) fn remove_taken(&mut self, seq: Sequence) -> Option<Entry> {
        self.take_aside(seq);
        self.taken.remove_unacked(seq)
    }

    /// Removes an entry that a scanner has seen, if it is still ready. [`FreshEntries::sweep`] must follow.
    pub(super) fn remove_ready(&mut self, scanned: &Scanned<'_>, is_in_gap: bool) -> Option<Entry> {
        let entry = self.taken.remove_aside(scanned.seq).or_else(|| self.fresh.remove(scanned, is_in_gap))?;
        self.ready -= entry.tally();
        Some(entry)
    }

    /// The numbers that the gap spans. Empty if there is no gap.
    pub(super) fn gap_seqs(&self, chain: &Chain) -> Range<Sequence> {
        self.fresh.gap().map(|gap| gap.seq..self.fresh.gap_end(chain.end())).unwrap_or_default()
    }

    pub(super) fn remove_all_ready(&mut self, chain: &mut Chain) -> [Run; 2] {
        self.taken.remove_all_aside();
        self.ready = Tally::default();
        chain.recount(Sequence::FIRST..Sequence::MAX, self.taken.iter());
        self.fresh.clear()
    }

    /// Drops the entries of the oldest segment if it is surplus, and returns whether it was. See [`super::Log::trim`].
    pub(super) fn trim_oldest(&mut self, chain: &mut Chain, is_surplus: impl Fn(Timestamp, Tally) -> bool) -> bool {
        let Some(oldest) = chain.first_live_from(self.fresh.start()) else { return false };
        let seqs = oldest.seqs.clone();
        let mut rest = self.ready;
        rest -= oldest.live;
        let is_last = rest.count == 0 || seqs.end == chain.end();
        if is_last || !is_surplus(oldest.newest, rest) {
            return false;
        }
        self.ready = rest;
        self.fresh.drop_below(seqs.end);
        chain.recount(seqs, std::iter::empty());
        self.close_gap_if_empty(chain);
        true
    }

    /// Gives up the entries of the segment that spans `seqs`, except those that are in memory.
    pub(super) fn write_off(&mut self, chain: &mut Chain, seqs: Range<Sequence>) {
        let live_in = |chain: &Chain| chain.first_from(seqs.start).expect("the segment has just been read").live;
        let live_before = live_in(chain);
        chain.recount(seqs.clone(), self.iter());
        self.ready += live_in(chain);
        self.ready -= live_before;
    }

    pub(super) fn close_gap_if_empty(&mut self, chain: &Chain) {
        let Some(gap) = self.fresh.gap() else { return };
        let ready_in_memory = self.taken.aside().len() + self.fresh.head.len() + self.fresh.tail.len();
        if self.ready.count == ready_in_memory as u64 {
            return self.fresh.close_gap();
        }
        let gap_end = self.fresh.gap_end(chain.end());
        let has_records =
            gap.seq < gap_end && chain.first_live_from(gap.seq).is_some_and(|segment| segment.seqs.start < gap_end);
        if !has_records {
            self.fresh.close_gap();
            // Only a salvaged journal, which lacks some records, leaves the total wrong.
            self.ready = self.ready_in_memory();
        }
    }

    fn ready_in_memory(&self) -> Tally {
        self.iter().filter(|entry| !entry.is_unacked).map(Entry::tally).sum()
    }

    /// The records on disk that are dead, if only the taken entries that `survives` accepts count as live. The answer
    /// is right only within `seqs`.
    pub(super) fn dead_records(
        &self,
        seqs: Range<Sequence>,
        written_end: Sequence,
        survives: impl Fn(&Entry) -> bool,
    ) -> DeadRecords {
        let taken = self.taken.iter_from(seqs.start).take_while(|entry| entry.seq < seqs.end);
        let survivors = taken.filter(|entry| survives(entry)).map(|entry| entry.seq);
        let fresh_start = self.fresh.start();
        let mut settled = SeqSet::below(fresh_start.min(written_end), survivors);
        let dead_in_gap = self.fresh.dead();
        for range in dead_in_gap.settled.within(fresh_start.max(seqs.start)..seqs.end) {
            settled.insert(range);
        }
        DeadRecords { settled, restart_seq: dead_in_gap.restart_seq }
    }

    /// Gives back the slots that a burst has left behind.
    pub(super) fn shrink(&mut self) {
        self.taken.shrink();
        self.fresh.head.shrink();
        self.fresh.tail.shrink();
    }

    /// Counts every entry in memory again, and panics if a running total disagrees.
    pub(super) fn assert_totals(&self) {
        self.taken.assert_totals();
        self.fresh.head.assert_totals();
        self.fresh.tail.assert_totals();
        assert!(self.iter().is_sorted_by(|earlier, later| earlier.seq < later.seq));
        if self.fresh.gap().is_none() {
            assert_eq!(self.ready, self.ready_in_memory());
        }
    }
}
