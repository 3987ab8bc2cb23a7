//! Removing ready entries from the middle of a log, wherever they are.

use std::collections::VecDeque;

use super::entry::{Entry, State, position};
use super::{Log, Scanned};

impl Log {
    /// Settles entries that a scanner has seen, given in order. Says for each whether it was still ready.
    pub fn remove(&mut self, entries: &[Scanned<'_>]) -> Vec<bool> {
        let gap = self.gap.map_or(0..0, |gap| gap.seq..self.gap_end());
        let removed = entries.iter().map(|scanned| self.remove_one(scanned, gap.contains(&scanned.seq))).collect();
        if let (Some(first), Some(last)) = (entries.first(), entries.last()) {
            [&mut self.head, &mut self.tail].into_iter().for_each(|part| sweep(part, first.seq, last.seq));
        }
        self.close_gap_if_empty();
        removed
    }

    fn remove_one(&mut self, &Scanned { seq, payload, persistent }: &Scanned<'_>, is_in_gap: bool) -> bool {
        let vacate = |part: &mut VecDeque<Entry>| {
            let index = position(part, seq);
            part.get_mut(index).filter(|entry| entry.seq == seq && entry.state == State::Fresh).map(Entry::vacate)
        };
        let entry = if self.returned.remove(&seq) {
            self.taken.remove(seq, State::Returned)
        } else {
            let on_disk = || Entry { payload: None, ..Entry::new(seq, payload.clone(), persistent) };
            let fresh = vacate(&mut self.head).inspect(|entry| self.head_bytes -= entry.cost());
            let fresh = fresh.or_else(|| vacate(&mut self.tail));
            // Its record stays in its segment, or may be on its way there, and must not be read as live.
            fresh
                .or_else(|| (is_in_gap && !self.skipped.contains(seq)).then(on_disk))
                .inspect(|_| self.skipped.insert(seq..seq + 1))
        };
        let Some(entry) = entry else { return false };
        self.ready -= entry.tally();
        self.forget(&entry);
        self.touch();
        true
    }
}

/// Closes the slots that were vacated between two numbers.
fn sweep(entries: &mut VecDeque<Entry>, first: u64, last: u64) {
    let (start, end) = (position(entries, first), position(entries, last + 1));
    let mut kept = start;
    for index in start..end {
        if entries[index].state != State::Removed {
            entries.swap(kept, index);
            kept += 1;
        }
    }
    entries.drain(kept..end);
}
