//! A set of numbers that fills up from 0, roughly in order. It keeps bits only from its first gap on.

use std::collections::VecDeque;

const WORD_BITS: u64 = u64::BITS as u64;

#[derive(Clone, Debug, Default)]
pub(crate) struct NumberSet {
    full_words: u64,
    words: VecDeque<u64>,
    len: u64,
}

impl NumberSet {
    /// Whether `number` was new. The caller bounds it: the set grows to reach it.
    #[inline]
    pub(crate) fn insert(&mut self, number: u64) -> bool {
        let Some(index) = (number / WORD_BITS).checked_sub(self.full_words) else { return false };
        let (index, bit) = (index as usize, 1 << (number % WORD_BITS));
        if index >= self.words.len() {
            self.words.resize(index + 1, 0);
        }
        let word = &mut self.words[index];
        if *word & bit != 0 {
            return false;
        }
        *word |= bit;
        self.len += 1;
        while self.words.front() == Some(&u64::MAX) {
            self.words.pop_front();
            self.full_words += 1;
        }
        true
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn first_missing(&self) -> u64 {
        self.full_words * WORD_BITS + self.words.front().map_or(0, |word| word.trailing_ones().into())
    }

    pub(crate) fn has_gap(&self) -> bool {
        self.first_missing() < self.len
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_order_fills_the_set_once_and_leaves_no_bits() {
        let mut numbers: Vec<u64> = (0..640).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut numbers);
        let mut set = NumberSet::default();
        for number in numbers {
            assert!(set.insert(number) && !set.insert(number));
        }
        assert_eq!((set.len(), set.first_missing(), set.words.len()), (640, 640, 0));
    }
}
