//! The entries of a log that are in memory.

use std::collections::VecDeque;
use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Serialize};

use crate::Payload;

/// An entry's slot, with room for its deque to grow, and the allocator's bookkeeping for its payload.
pub(super) const ENTRY_OVERHEAD_BYTES: usize = 96;

/// A number of entries, and the sum of their weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub count: u64,
    pub weight: u64,
}

impl Tally {
    #[inline]
    pub(crate) fn one(weight: u32) -> Self {
        Self { count: 1, weight: weight.into() }
    }
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.weight += other.weight;
    }
}

/// Saturates, because totals that were recovered past damage can be too low.
impl SubAssign for Tally {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.count = self.count.saturating_sub(other.count);
        self.weight = self.weight.saturating_sub(other.weight);
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        let mut total = Self::default();
        tallies.for_each(|tally| total += tally);
        total
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Fresh,
    Held,
    Returned,
    /// A slot that waits to be swept out.
    Removed,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) seq: u64,
    /// `None` once evicted.
    pub(super) payload: Option<Payload>,
    /// Where its record starts, once it has been written to a segment.
    pub(super) offset: u32,
    pub(super) weight: u32,
    pub(super) persistent: bool,
    pub(super) state: State,
    pub(super) was_taken: bool,
}

impl Entry {
    #[inline]
    pub(super) fn new(seq: u64, payload: Payload, persistent: bool) -> Self {
        Self {
            seq,
            weight: payload.weight(),
            payload: Some(payload),
            offset: 0,
            persistent,
            state: State::Fresh,
            was_taken: false,
        }
    }

    #[inline]
    pub(super) fn tally(&self) -> Tally {
        Tally::one(self.weight)
    }

    /// The memory that evicting it would free.
    #[inline]
    pub(super) fn cost(&self) -> usize {
        self.payload.as_ref().map_or(0, |payload| payload.stored().len() + ENTRY_OVERHEAD_BYTES)
    }

    /// Moves the entry out, and leaves its slot marked as removed.
    #[inline]
    pub(super) fn vacate(&mut self) -> Self {
        let entry = Self { payload: self.payload.take(), ..*self };
        self.state = State::Removed;
        entry
    }
}

/// The index of the first entry at or after `seq`. Numbers are mostly consecutive, which makes this one subtraction.
#[inline]
pub(super) fn position(entries: &VecDeque<Entry>, seq: u64) -> usize {
    let guess = seq.saturating_sub(entries.front().map_or(0, |entry| entry.seq)) as usize;
    match entries.get(guess) {
        Some(entry) if entry.seq == seq => guess,
        _ => entries.partition_point(|entry| entry.seq < seq),
    }
}

/// Entries that have been taken, in order. Removal from the middle leaves a slot, so it takes constant time.
#[derive(Default)]
pub(super) struct TakenEntries {
    pub(super) slots: VecDeque<Entry>,
    removed: usize,
    pub(super) held: Tally,
}

impl TakenEntries {
    #[inline]
    pub(super) fn push(&mut self, mut entry: Entry, state: State) {
        entry.state = state;
        if state == State::Held {
            self.held += entry.tally();
        }
        self.slots.push_back(entry);
    }

    #[inline]
    fn index(&self, seq: u64) -> Option<usize> {
        let index = position(&self.slots, seq);
        self.slots.get(index).is_some_and(|entry| entry.seq == seq && entry.state != State::Removed).then_some(index)
    }

    pub(super) fn get(&self, seq: u64) -> Option<&Entry> {
        self.index(seq).map(|index| &self.slots[index])
    }

    pub(super) fn get_mut(&mut self, seq: u64) -> Option<&mut Entry> {
        self.index(seq).map(|index| &mut self.slots[index])
    }

    pub(super) fn change_state(&mut self, seq: u64, from: State, to: State) -> Option<&mut Entry> {
        let index = self.index(seq)?;
        let entry = Some(&mut self.slots[index]).filter(|entry| entry.state == from)?;
        entry.state = to;
        if to == State::Held {
            self.held += entry.tally();
        } else {
            self.held -= entry.tally();
        }
        Some(entry)
    }

    #[inline]
    pub(super) fn remove(&mut self, seq: u64, state: State) -> Option<Entry> {
        let index = self.index(seq)?;
        let entry = Some(&mut self.slots[index]).filter(|entry| entry.state == state)?.vacate();
        if state == State::Held {
            self.held -= entry.tally();
        }
        self.removed += 1;
        while self.slots.pop_front_if(|entry| entry.state == State::Removed).is_some() {
            self.removed -= 1;
        }
        if self.removed > 64 + self.slots.len() * 3 / 4 {
            self.retain(|_| true);
        }
        Some(entry)
    }

    /// `keep` must keep every held entry.
    pub(super) fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        self.slots.retain(|entry| entry.state != State::Removed && keep(entry));
        self.removed = 0;
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.slots.iter().filter(|entry| entry.state != State::Removed)
    }
}
