//! The entries that have left the front of a log and are not settled yet.

use std::collections::BTreeSet;
use std::ops::Range;

use super::entry::{Entry, SPARE_SLOTS};
use crate::segment::SegmentRecord;
use crate::{Sequence, SparseDeque, Tally};

/// Each is either unacked, or *aside*: ready, because it has been put back or set aside.
///
/// An entry stays here when its payload is evicted, and then only says where on disk the payload is.
#[derive(Default)]
pub(super) struct TakenEntries {
    entries: SparseDeque<Entry>,
    aside: BTreeSet<Sequence>,
    unacked: Tally,
    resident_bytes: usize,
    /// No entry below this has a payload to evict.
    evicted_below: Sequence,
}

impl TakenEntries {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(super) fn aside(&self) -> &BTreeSet<Sequence> {
        &self.aside
    }

    #[inline]
    pub(super) fn unacked(&self) -> Tally {
        self.unacked
    }

    #[inline]
    pub(super) fn resident_bytes(&self) -> usize {
        self.resident_bytes
    }

    pub(super) fn front(&self) -> Option<&Entry> {
        self.entries.front()
    }

    #[inline]
    pub(super) fn get(&self, seq: Sequence) -> Option<&Entry> {
        self.entries.get(seq.get())
    }

    /// The entry, if its payload is on disk only.
    pub(super) fn get_evicted(&self, seq: Sequence) -> Option<&Entry> {
        self.get(seq).filter(|entry| entry.payload.is_none())
    }

    pub(super) fn first_aside_from(&self, seq: Sequence) -> Option<&Entry> {
        self.get(*self.aside.range(seq..).next()?)
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.entries.iter()
    }

    pub(super) fn iter_from(&self, seq: Sequence) -> impl DoubleEndedIterator<Item = &Entry> {
        self.entries.iter_from(seq.get())
    }

    pub(super) fn range_mut(&mut self, seqs: Range<Sequence>) -> impl Iterator<Item = &mut Entry> {
        self.entries.range_mut(seqs.start.get()..seqs.end.get())
    }

    /// At most `most` entries, evenly spaced.
    pub(super) fn sample(&self, most: usize) -> impl Iterator<Item = &Entry> {
        self.entries.sample(most)
    }

    #[inline]
    pub(super) fn push_unacked(&mut self, mut entry: Entry) {
        entry.is_unacked = true;
        self.unacked += entry.tally();
        self.resident_bytes += entry.resident_bytes();
        self.entries.push_back(entry);
    }

    pub(super) fn push_aside(&mut self, entry: Entry) {
        self.aside.insert(entry.seq);
        self.resident_bytes += entry.resident_bytes();
        self.entries.push_back(entry);
    }

    /// Makes an entry unacked, if it is aside.
    pub(super) fn take_aside(&mut self, seq: Sequence) -> Option<&mut Entry> {
        if !self.aside.remove(&seq) {
            return None;
        }
        let entry = self.entries.get_mut(seq.get()).expect("what is aside has an entry");
        entry.is_unacked = true;
        self.unacked += entry.tally();
        Some(entry)
    }

    /// Puts an entry aside, if it is unacked.
    pub(super) fn put_back(&mut self, seq: Sequence) -> Option<&Entry> {
        let entry = self.entries.get_mut(seq.get()).filter(|entry| entry.is_unacked)?;
        entry.is_unacked = false;
        self.unacked -= entry.tally();
        self.aside.insert(seq);
        Some(entry)
    }

    #[inline]
    pub(super) fn remove_unacked(&mut self, seq: Sequence) -> Option<Entry> {
        let entry = self.entries.remove_if(seq.get(), |entry| entry.is_unacked)?;
        self.unacked -= entry.tally();
        self.resident_bytes -= entry.resident_bytes();
        Some(entry)
    }

    pub(super) fn remove_aside(&mut self, seq: Sequence) -> Option<Entry> {
        if !self.aside.remove(&seq) {
            return None;
        }
        let entry = self.entries.remove(seq.get()).expect("what is aside has an entry");
        self.resident_bytes -= entry.resident_bytes();
        Some(entry)
    }

    /// Removes the last entry, if it has been taken and put back.
    pub(super) fn pop_put_back(&mut self) -> Option<Entry> {
        let entry = self.entries.pop_back_if(|entry| !entry.is_unacked && entry.was_taken)?;
        self.aside.pop_last();
        self.resident_bytes -= entry.resident_bytes();
        self.evicted_below = self.evicted_below.min(entry.seq);
        Some(entry)
    }

    /// Whether shrinking would free much, for little work.
    pub(super) fn is_mostly_spare(&self) -> bool {
        self.entries.capacity() > 8 * self.len().max(SPARE_SLOTS)
    }

    pub(super) fn remove_all_aside(&mut self) {
        self.entries.retain(|entry| entry.is_unacked);
        self.aside.clear();
        self.resident_bytes = self.iter().map(Entry::resident_bytes).sum();
    }

    /// Drops the payloads below `written_end`. No entry that is taken later will be below `fresh_start`.
    pub(super) fn evict(&mut self, written_end: Sequence, fresh_start: Sequence) {
        let start = self.evicted_below.min(written_end);
        for entry in self.entries.range_mut(start.get()..written_end.get()) {
            self.resident_bytes -= entry.resident_bytes();
            entry.payload = None;
        }
        self.evicted_below = written_end.min(fresh_start);
    }

    /// Gives evicted entries their payloads back. Records of other entries are ignored.
    pub(super) fn refill(&mut self, records: Vec<SegmentRecord>) {
        for record in records {
            if let Some(entry) = self.entries.get_mut(record.seq.get())
                && entry.payload.is_none()
            {
                entry.payload = Some(record.payload);
                self.resident_bytes += entry.resident_bytes();
                self.evicted_below = self.evicted_below.min(record.seq);
            }
        }
    }

    pub(super) fn shrink(&mut self) {
        self.entries.shrink(SPARE_SLOTS);
    }

    pub(super) fn assert_totals(&self) {
        assert_eq!(self.resident_bytes, self.iter().map(Entry::resident_bytes).sum::<usize>());
        assert_eq!(self.unacked, self.iter().filter(|entry| entry.is_unacked).map(Entry::tally).sum());
        assert!(self.iter().filter(|entry| !entry.is_unacked).map(|entry| &entry.seq).eq(&self.aside));
    }
}
