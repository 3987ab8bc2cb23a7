//! A set of sequence numbers, kept as ranges, so that it is small when they are mostly consecutive.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Sequence;

/// Maps each range's start to its end. Ranges neither touch nor overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SeqSet(BTreeMap<Sequence, Sequence>);

impl SeqSet {
    /// All numbers below `end` but the `exceptions`, which ascend.
    pub(crate) fn below(end: Sequence, exceptions: impl Iterator<Item = Sequence>) -> Self {
        let mut start = Sequence::FIRST;
        let range_ends = exceptions.take_while(|&seq| seq < end).chain([end]);
        let ranges = range_ends.filter_map(|range_end| {
            let range_start = std::mem::replace(&mut start, range_end.next());
            (range_start < range_end).then_some((range_start, range_end))
        });
        Self(ranges.collect())
    }

    pub(crate) fn contains(&self, seq: Sequence) -> bool {
        self.0.range(..=seq).next_back().is_some_and(|(_, &end)| seq < end)
    }

    pub(crate) fn insert(&mut self, Range { mut start, mut end }: Range<Sequence>) {
        // Absorb each range that touches or overlaps the new one, from the highest down.
        while let Some((&other_start, other_end)) = self.0.range_mut(..=end).next_back()
            && *other_end >= start
        {
            start = start.min(other_start);
            end = end.max(*other_end);
            if other_start == start {
                *other_end = end;
                return;
            }
            self.0.remove(&other_start);
        }
        self.0.insert(start, end);
    }

    /// The ranges, cut down to `bounds`.
    pub(crate) fn within(&self, bounds: Range<Sequence>) -> impl Iterator<Item = Range<Sequence>> {
        let first = self.0.range(..=bounds.start).next_back().map_or(bounds.start, |(&start, _)| start);
        let overlapping = self.0.range(first..).take_while(move |(start, _)| **start < bounds.end);
        overlapping
            .map(move |(&start, &end)| start.max(bounds.start)..end.min(bounds.end))
            .filter(|range| !range.is_empty())
    }

    /// Drops the ranges that lie wholly below `seq`.
    pub(crate) fn forget_below(&mut self, seq: Sequence) {
        self.0.retain(|_, end| *end > seq);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn seqs(numbers: Range<u64>) -> Range<Sequence> {
        Sequence::new(numbers.start)..Sequence::new(numbers.end)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn agrees_with_a_plain_set(
            exceptions in prop::collection::btree_set(0..40u64, 0..20),
            ranges in prop::collection::vec((0..60u64, 1..8u64), 0..12),
        ) {
            let mut set = SeqSet::below(Sequence::new(30), exceptions.iter().copied().map(Sequence::new));
            let mut plain: BTreeSet<u64> = (0..30).filter(|seq| !exceptions.contains(seq)).collect();
            for (start, len) in ranges {
                set.insert(seqs(start..start + len));
                plain.extend(start..start + len);
            }
            prop_assert!((0..70).all(|seq| set.contains(Sequence::new(seq)) == plain.contains(&seq)));
            let numbers = set.within(seqs(9..45)).flat_map(|range| range.start.get()..range.end.get());
            prop_assert!(numbers.eq(plain.range(9..45).copied()));
            prop_assert!(set.within(seqs(0..70)).is_sorted_by(|first, second| first.end < second.start));
        }
    }
}
