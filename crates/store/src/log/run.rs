//! A run of fresh entries in memory: a log's head, or its tail.

use std::collections::VecDeque;
use std::ops::Range;

use super::entry::{Entry, SPARE_SLOTS};
use crate::Sequence;
use crate::sparse_deque::position;

/// Entries in order, each with its payload.
#[derive(Default)]
pub(super) struct Run {
    entries: VecDeque<Entry>,
    resident_bytes: usize,
}

impl Run {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub(super) fn resident_bytes(&self) -> usize {
        self.resident_bytes
    }

    #[inline]
    pub(super) fn front(&self) -> Option<&Entry> {
        self.entries.front()
    }

    #[inline]
    pub(super) fn push(&mut self, entry: Entry) {
        self.resident_bytes += entry.resident_bytes();
        self.entries.push_back(entry);
    }

    pub(super) fn push_front(&mut self, entry: Entry) {
        self.resident_bytes += entry.resident_bytes();
        self.entries.push_front(entry);
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Entry> {
        let entry = self.entries.pop_front()?;
        self.resident_bytes -= entry.resident_bytes();
        Some(entry)
    }

    pub(super) fn drop_below(&mut self, end: Sequence) {
        while let Some(entry) = self.entries.pop_front_if(|entry| entry.seq < end) {
            self.resident_bytes -= entry.resident_bytes();
        }
    }

    #[inline]
    fn position(&self, seq: Sequence) -> usize {
        position(&self.entries, seq.get())
    }

    /// The first entry at or after `seq`.
    #[inline]
    pub(super) fn first_from(&self, seq: Sequence) -> Option<&Entry> {
        self.entries.get(self.position(seq))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter()
    }

    pub(super) fn iter_from(&self, seq: Sequence) -> impl DoubleEndedIterator<Item = &Entry> {
        self.entries.range(self.position(seq)..)
    }

    pub(super) fn range_mut(&mut self, seqs: Range<Sequence>) -> impl Iterator<Item = &mut Entry> {
        self.entries.range_mut(self.position(seqs.start)..self.position(seqs.end))
    }

    /// At most `most` entries, evenly spaced.
    pub(super) fn sample(&self, most: usize) -> impl Iterator<Item = &Entry> {
        self.entries.iter().step_by(self.len() / most + 1)
    }

    /// Moves an entry out. Its slot stays behind without a payload, and [`Run::sweep`] must follow.
    pub(super) fn vacate(&mut self, seq: Sequence) -> Option<Entry> {
        let index = self.position(seq);
        let slot = self.entries.get_mut(index).filter(|entry| entry.seq == seq)?;
        let entry = Entry { payload: Some(slot.payload.take()?), ..*slot };
        self.resident_bytes -= entry.resident_bytes();
        Some(entry)
    }

    pub(super) fn retain(&mut self, mut is_kept: impl FnMut(&Entry) -> bool) {
        self.entries.retain(|entry| entry.payload.is_some() && is_kept(entry));
        self.resident_bytes = self.iter().map(Entry::resident_bytes).sum();
    }

    /// Closes the slots within `seqs` that have been vacated.
    pub(super) fn sweep(&mut self, seqs: Range<Sequence>) {
        let indices = self.position(seqs.start)..self.position(seqs.end);
        let mut kept_end = indices.start;
        for index in indices.clone() {
            if self.entries[index].payload.is_some() {
                self.entries.swap(kept_end, index);
                kept_end += 1;
            }
        }
        self.entries.drain(kept_end..indices.end);
    }

    pub(super) fn shrink(&mut self) {
        self.entries.shrink_to(SPARE_SLOTS.max(self.len() * 2));
    }

    pub(super) fn assert_totals(&self) {
        assert_eq!(self.resident_bytes, self.iter().map(Entry::resident_bytes).sum::<usize>());
        assert!(self.iter().all(|entry| entry.payload.is_some() && !entry.is_unacked));
    }
}
