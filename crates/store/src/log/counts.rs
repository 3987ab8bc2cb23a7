//! How often entries have been put back.

use std::collections::{BTreeMap, btree_map};

use serde::{Deserialize, Serialize};

use crate::{Sequence, Timestamp};

/// What is stored about an entry that has been put back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeliveryCount {
    /// How many of its deliveries have come back.
    pub returns: u32,
    /// When it may be delivered again. The log only stores this; its owner does the waiting.
    pub not_before: Timestamp,
}

/// Consecutive entries that have the same count.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Stretch {
    end: Sequence,
    count: DeliveryCount,
}

/// The counts of one log, by where each stretch starts. Most entries have none, and those that come back together,
/// as when a channel closes, take no more memory than one.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct DeliveryCounts(BTreeMap<Sequence, Stretch>);

impl DeliveryCounts {
    #[inline]
    pub(crate) fn get(&self, seq: Sequence) -> DeliveryCount {
        if self.0.is_empty() {
            return DeliveryCount::default();
        }
        let stretch = self.0.range(..=seq).next_back().filter(|(_, stretch)| seq < stretch.end);
        stretch.map(|(_, stretch)| stretch.count).unwrap_or_default()
    }

    pub(crate) fn set(&mut self, seq: Sequence, count: DeliveryCount) {
        self.remove(seq);
        let mut end = seq.next();
        if let btree_map::Entry::Occupied(next) = self.0.entry(end)
            && next.get().count == count
        {
            end = next.remove().end;
        }
        match self.0.range_mut(..seq).next_back() {
            Some((_, previous)) if previous.end == seq && previous.count == count => previous.end = end,
            _ => _ = self.0.insert(seq, Stretch { end, count }),
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, seq: Sequence) {
        if !self.0.is_empty() {
            self.cut_out(seq);
        }
    }

    fn cut_out(&mut self, seq: Sequence) {
        let found = self.0.range_mut(..=seq).next_back().filter(|(_, stretch)| seq < stretch.end);
        let Some((&start, stretch)) = found else { return };
        let whole = *stretch;
        stretch.end = seq;
        if start == seq {
            self.0.remove(&start);
        }
        if seq.next() < whole.end {
            self.0.insert(seq.next(), whole);
        }
    }

    /// Forgets the counts of all other entries than these.
    pub(super) fn keep_only(&mut self, kept: impl Iterator<Item = Sequence>) {
        let all = std::mem::take(self);
        for seq in kept.take_while(|_| !all.0.is_empty()) {
            let count = all.get(seq);
            if count != DeliveryCount::default() {
                self.set(seq, count);
            }
        }
    }

    pub(super) fn copy_below(&self, end: Sequence) -> Self {
        let cut = |(&start, stretch): (&Sequence, &Stretch)| (start, Stretch { end: stretch.end.min(end), ..*stretch });
        Self(self.0.range(..end).map(cut).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_that_come_back_together_take_one_stretch_in_any_order() {
        let mut numbers = Vec::from_iter(0..1000);
        fastrand::Rng::with_seed(1).shuffle(&mut numbers);
        let mut counts = DeliveryCounts::default();
        for number in numbers {
            counts.set(Sequence::new(number), DeliveryCount { returns: 1, not_before: Timestamp::EPOCH });
        }
        assert_eq!(
            Vec::from_iter(counts.0.iter().map(|(start, stretch)| start.get()..stretch.end.get())),
            vec![0..1000; 1]
        );
    }
}
