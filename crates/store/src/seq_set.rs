//! A set of sequence numbers. It is small when they are mostly consecutive, and takes a bit for each when they are not.

use std::ops::{BitOrAssign, Range, SubAssign};

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::Sequence;

/// It is stored in the portable format of 64-bit Roaring bitmaps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SeqSet(RoaringTreemap);

impl From<Range<Sequence>> for SeqSet {
    fn from(seqs: Range<Sequence>) -> Self {
        let mut set = Self::default();
        set.insert_range(seqs);
        set
    }
}

impl SeqSet {
    #[inline]
    pub(crate) fn contains(&self, seq: Sequence) -> bool {
        self.0.contains(seq.get())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn insert(&mut self, seq: Sequence) {
        self.0.insert(seq.get());
    }

    pub(crate) fn insert_range(&mut self, seqs: Range<Sequence>) {
        self.0.insert_range(seqs.start.get()..seqs.end.get());
    }

    pub(crate) fn remove(&mut self, seq: Sequence) {
        self.0.remove(seq.get());
    }

    pub(crate) fn remove_range(&mut self, seqs: Range<Sequence>) {
        self.0.remove_range(seqs.start.get()..seqs.end.get());
    }

    /// The part of it that is within `bounds`.
    pub(crate) fn within(&self, bounds: Range<Sequence>) -> Self {
        if self.is_empty() { Self::default() } else { Self(&self.0 & &Self::from(bounds).0) }
    }

    /// Turns consecutive numbers into ranges.
    pub(crate) fn shrink(&mut self) {
        self.0.optimize();
    }
}

impl BitOrAssign<&Self> for SeqSet {
    fn bitor_assign(&mut self, other: &Self) {
        self.0 |= &other.0;
    }
}

impl SubAssign<&Self> for SeqSet {
    fn sub_assign(&mut self, other: &Self) {
        self.0 -= &other.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_small_and_scattered_numbers_take_a_bit_each() {
        let stored_len = |set: &SeqSet| postcard::to_stdvec(set).unwrap().len();
        assert!(stored_len(&(Sequence::new(5)..Sequence::new(60_000)).into()) < 50);
        let mut every_second = SeqSet::default();
        (0..400_000).step_by(2).for_each(|number| every_second.insert(Sequence::new(number)));
        assert!(stored_len(&every_second) < 400_000 / 6);
    }
}
