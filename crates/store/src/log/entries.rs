//! All the entries of a log, and the moves between fresh, unacked and aside that change how many are ready.

use std::ops::Range;

use super::chain::Chain;
use super::entry::Entry;
use super::fresh::{DeadRecords, FreshEntries};
use super::run::Run;
use super::taken::TakenEntries;
use crate::journal::record::EntrySize;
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

    /// Removes an entry if it is still ready. [`FreshEntries::sweep`] must follow.
    pub(super) fn remove_ready(&mut self, size: EntrySize, persistent: bool, chain: &Chain) -> Option<Entry> {
        let Some(entry) = self.taken.remove_aside(size.seq) else { return self.remove_fresh(size, persistent, chain) };
        self.ready -= entry.tally();
        Some(entry)
    }

    /// Likewise if it is fresh.
    #[inline]
    pub(super) fn remove_fresh(&mut self, size: EntrySize, persistent: bool, chain: &Chain) -> Option<Entry> {
        let from_gap =
            |fresh: &FreshEntries| is_in_gap(fresh, size.seq, chain).then(|| Entry::evicted(size, persistent));
        self.fresh.remove(size.seq, from_gap).inspect(|entry| self.ready -= entry.tally())
    }

    /// For a number that has been an entry's.
    pub(super) fn is_fresh(&self, seq: Sequence, chain: &Chain) -> bool {
        self.fresh.has_in_memory(seq) || is_in_gap(&self.fresh, seq, chain)
    }

    pub(super) fn remove_all_ready(&mut self, chain: &mut Chain) -> [Run; 2] {
        self.taken.remove_all_aside();
        self.ready = Tally::default();
        chain.keep_only(self.taken.iter());
        self.fresh.clear()
    }

    /// Removes all but some persistent entries from a log that has fresh ones only.
    pub(super) fn keep_only_fresh(&mut self, kept: &[EntrySize], chain: &mut Chain) {
        let kept = Vec::from_iter(kept.iter().map(|size| Entry::evicted(*size, true)));
        self.fresh.keep_only(kept.iter().map(|entry| entry.seq));
        self.ready = kept.iter().map(Entry::tally).sum();
        chain.keep_only(kept.iter());
    }

    /// Where the oldest segment ends and what a restart would find in it, if it is surplus. See [`super::Log::trim`].
    pub(super) fn surplus(
        &self,
        chain: &Chain,
        is_surplus: impl Fn(Timestamp, Tally) -> bool,
    ) -> Option<(Sequence, Tally)> {
        let oldest = chain.segments().iter().find(|segment| segment.live.count + segment.persistent.count > 0)?;
        let mut rest = self.ready;
        rest -= oldest.live;
        let is_last = rest.count == 0 || oldest.seqs.end == chain.end();
        (!is_last && is_surplus(oldest.newest, rest)).then_some((oldest.seqs.end, oldest.persistent))
    }

    /// Drops the entries below `end`, which come to `removed`, from a log that has fresh ones only.
    pub(super) fn trim_below(&mut self, end: Sequence, removed: Tally, chain: &mut Chain) {
        let is_news = self.fresh.start() < end;
        let unwritten = self.fresh.tail.iter_from(chain.end()).take_while(|entry| entry.seq < end);
        self.ready -= unwritten.map(Entry::tally).sum();
        self.ready -= chain.remove_below(end, if is_news { removed } else { Tally::default() });
        self.fresh.drop_below(end);
        self.close_gap_if_empty(chain);
    }

    /// Stops counting as ready the entries of the segment that spans `seqs`, except those that are in memory.
    pub(super) fn write_off(&mut self, chain: &mut Chain, seqs: Range<Sequence>) {
        let Some(segment) = chain.spanning(seqs.start) else { return };
        let in_memory = self.iter_from(seqs.start).take_while(|entry| entry.seq < seqs.end).map(Entry::tally).sum();
        self.ready += in_memory;
        self.ready -= std::mem::replace(&mut segment.live, in_memory);
    }

    /// Makes the `intact` entries all that a segment has, in a log that has just been recovered.
    pub(super) fn give_up(&mut self, chain: &mut Chain, seqs: Range<Sequence>, intact: &[EntrySize]) {
        let Some(segment) = chain.spanning(seqs.start) else { return };
        let mut settled = SeqSet::from(seqs);
        self.ready -= segment.live;
        segment.remove_all();
        for entry in intact.iter().map(|size| Entry::evicted(*size, true)) {
            settled.remove(entry.seq);
            segment.add(&entry);
        }
        self.ready += segment.live;
        self.fresh.settle(&settled);
        self.close_gap_if_empty(chain);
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

    /// The numbers within `seqs` that are settled, if only the taken entries that `survives` accepts count as live.
    pub(super) fn settled_within(&self, seqs: Range<Sequence>, survives: impl Fn(&Entry) -> bool) -> SeqSet {
        let mut settled = self.fresh.dead().settled.within(seqs.clone());
        settled.insert_range(seqs.start..self.fresh.start().min(seqs.end));
        for entry in self.taken.iter_from(seqs.start).take_while(|entry| entry.seq < seqs.end) {
            if survives(entry) {
                settled.remove(entry.seq);
            }
        }
        if let Some(lost) = self.fresh.lost() {
            settled -= lost;
        }
        settled
    }

    /// The records within `seqs` that a rewrite can leave out.
    pub(super) fn dead_records(&self, seqs: Range<Sequence>) -> DeadRecords {
        DeadRecords { settled: self.settled_within(seqs, |_| true), restart_seq: self.fresh.dead().restart_seq }
    }

    /// For a number that has been an entry's.
    pub(super) fn is_live(&self, seq: Sequence) -> bool {
        self.taken.get(seq).is_some() || seq >= self.fresh.start() && !self.fresh.dead().settled.contains(seq)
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

/// For a number that has been an entry's.
#[inline]
fn is_in_gap(fresh: &FreshEntries, seq: Sequence, chain: &Chain) -> bool {
    let is_within = fresh.gap().is_some_and(|gap| (gap.seq..fresh.gap_end(chain.end())).contains(&seq));
    is_within && chain.spans(seq) && !fresh.dead().settled.contains(seq)
}
