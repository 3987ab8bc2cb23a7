//! A compact set for numbers that arrive roughly in order.

use std::collections::VecDeque;

const WORD_BITS: u64 = u64::BITS as u64;

/// A set of numbers that fills up from 0, roughly in order. It keeps bits only from its first gap on.
#[derive(Clone, Debug, Default)]
pub struct NumberSet {
    /// How many words before `words` have every bit set, and so are not kept.
    full_words: u64,
    words: VecDeque<u64>,
    len: u64,
}

impl NumberSet {
    /// Adds `number`, and returns whether it was new. The caller must bound it, because the set grows to reach it.
    #[inline]
    pub fn insert(&mut self, number: u64) -> bool {
        let Some(index) = (number / WORD_BITS).checked_sub(self.full_words) else { return false };
        let index = index as usize;
        let bit = 1 << (number % WORD_BITS);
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

    /// How many numbers it holds.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether it holds no number.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The lowest number that it does not hold.
    pub fn first_missing(&self) -> u64 {
        self.full_words * WORD_BITS + self.words.front().map_or(0, |word| word.trailing_ones().into())
    }

    /// Whether it holds a number above one that it lacks.
    pub fn has_gap(&self) -> bool {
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
