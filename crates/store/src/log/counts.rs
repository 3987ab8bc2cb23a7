//! How often entries have been put back.

use std::collections::{BTreeMap, btree_map};
use std::fmt;

use serde::de::{Error, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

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
#[derive(Clone, Copy, Debug)]
struct Stretch {
    end: Sequence,
    count: DeliveryCount,
}

/// The counts of one log, by where each stretch starts. Most entries have none, and those that come back together,
/// as when a channel closes, take no more memory than one.
#[derive(Debug, Default)]
pub(super) struct DeliveryCounts(BTreeMap<Sequence, Stretch>);

impl DeliveryCounts {
    #[inline]
    pub(super) fn get(&self, seq: Sequence) -> DeliveryCount {
        if self.0.is_empty() {
            return DeliveryCount::default();
        }
        let stretch = self.0.range(..=seq).next_back().filter(|(_, stretch)| seq < stretch.end);
        stretch.map(|(_, stretch)| stretch.count).unwrap_or_default()
    }

    pub(super) fn set(&mut self, seq: Sequence, count: DeliveryCount) {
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

    fn iter(&self) -> impl Iterator<Item = (Sequence, DeliveryCount)> {
        self.0.iter().flat_map(|(start, stretch)| {
            (start.get()..stretch.end.get()).map(|number| (Sequence::new(number), stretch.count))
        })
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

/// The stored form is a map with a count for each entry.
impl Serialize for DeliveryCounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let len = self.0.iter().map(|(start, stretch)| (stretch.end.get() - start.get()) as usize).sum();
        let mut map = serializer.serialize_map(Some(len))?;
        self.iter().try_for_each(|(seq, count)| map.serialize_entry(&seq, &count))?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for DeliveryCounts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for DeliveryCounts {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("delivery counts")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((seq, count)) = map.next_entry::<Sequence, _>()? {
            if seq == Sequence::MAX {
                return Err(A::Error::custom("no entry has this number"));
            }
            self.set(seq, count);
        }
        Ok(self)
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
        assert_eq!((counts.0.len(), counts.iter().count()), (1, 1000));
    }
}
