use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::Index;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Item {
    key: u64,
    is_flagged: bool,
}

impl Keyed for Item {
    fn key(&self) -> u64 {
        self.key
    }
}

fn item(key: u64) -> Item {
    Item { key, is_flagged: false }
}

#[derive(Clone, Debug)]
enum Step {
    Push { skipped_keys: u64, count: u64 },
    Remove { first: Index, count: u64 },
    RemoveIfFlagged(Index),
    RemoveUpTo(Index),
    Flag { first: Index, count: u64 },
    Toggle(Index),
    ToggleAll,
    RetainFlagged,
    Restore,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (0..3u64, 1..200u64).prop_map(|(skipped_keys, count)| Step::Push { skipped_keys, count }),
        5 => (any::<Index>(), 1..400u64).prop_map(|(first, count)| Step::Remove { first, count }),
        1 => any::<Index>().prop_map(Step::RemoveIfFlagged),
        1 => any::<Index>().prop_map(Step::RemoveUpTo),
        2 => (any::<Index>(), 0..100u64).prop_map(|(first, count)| Step::Flag { first, count }),
        1 => any::<Index>().prop_map(Step::Toggle),
        1 => Just(Step::ToggleAll),
        1 => Just(Step::RetainFlagged),
        1 => Just(Step::Restore),
    ]
}

/// A deque, and a map that has been through the same steps.
#[derive(Default)]
struct Pair {
    deque: SparseDeque<Item>,
    map: BTreeMap<u64, Item>,
    next_key: u64,
    removed: Vec<Item>,
}

impl Pair {
    fn apply(&mut self, step: Step) {
        let key_count = self.next_key as usize + 2;
        let key_at = |index: Index| index.index(key_count) as u64;
        match step {
            Step::Push { skipped_keys, count } => {
                self.next_key += skipped_keys;
                for key in self.next_key..self.next_key + count {
                    self.deque.push_back(item(key));
                    self.map.insert(key, item(key));
                }
                self.next_key += count;
            }
            Step::Remove { first, count } => {
                for key in key_at(first)..key_at(first) + count {
                    let removed = self.deque.remove(key);
                    assert_eq!(removed, self.map.remove(&key));
                    self.removed.extend(removed);
                }
            }
            Step::RemoveIfFlagged(index) => {
                let key = key_at(index);
                let expected = self.map.extract_if(key..=key, |_, item| item.is_flagged).next().map(|(_, item)| item);
                assert_eq!(self.deque.remove_if(key, |item| item.is_flagged), expected);
            }
            Step::RemoveUpTo(index) => {
                let mut removed = Vec::new();
                self.deque.remove_up_to(key_at(index), |item| removed.push(item));
                let rest = self.map.split_off(&(key_at(index) + 1));
                assert!(std::mem::replace(&mut self.map, rest).values().eq(&removed));
                self.removed.extend(removed);
            }
            Step::Flag { first, count } => {
                let keys = key_at(first)..key_at(first) + count;
                let in_map = self.map.range_mut(keys.clone()).map(|(_, item)| item);
                for item in self.deque.range_mut(keys).chain(in_map) {
                    item.is_flagged = true;
                }
            }
            Step::Toggle(index) => {
                for item in self.deque.get_mut(key_at(index)).into_iter().chain(self.map.get_mut(&key_at(index))) {
                    item.is_flagged ^= true;
                }
            }
            Step::ToggleAll => {
                for item in self.deque.iter_mut().chain(self.map.values_mut()) {
                    item.is_flagged ^= true;
                }
            }
            Step::RetainFlagged => {
                self.deque.retain(|item| item.is_flagged);
                self.map.retain(|_, item| item.is_flagged);
            }
            Step::Restore => {
                self.map.extend(self.removed.iter().map(|item| (item.key, *item)));
                self.deque.restore(self.removed.drain(..).rev());
            }
        }
    }

    fn assert_agreement(&self) {
        assert!(self.deque.iter().eq(self.map.values()));
        assert_eq!(self.deque.len(), self.map.len());
        assert_eq!(self.deque.is_empty(), self.map.is_empty());
        assert_eq!(self.deque.front(), self.map.values().next());
        assert!((0..=self.next_key).all(|key| self.deque.get(key) == self.map.get(&key)));
        let middle = self.next_key / 2;
        assert!(self.deque.iter_from(middle).eq(self.map.range(middle..).map(|(_, item)| item)));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn agrees_with_a_map(steps in prop::collection::vec(step(), 1..30)) {
        let mut pair = Pair::default();
        for step in steps {
            pair.apply(step);
            pair.assert_agreement();
        }
        prop_assert!(pair.deque.iter().eq(pair.map.values()));
    }
}

#[test]
fn an_item_that_stays_does_not_make_the_deque_grow() {
    let mut deque = SparseDeque::default();
    deque.push_back(item(0));
    for key in 1..10_000 {
        deque.push_back(item(key));
        assert_eq!(deque.remove(key), Some(item(key)));
        assert!(deque.slots.len() < 300);
    }
    assert!(deque.iter().eq([&item(0)]));
}

#[test]
fn memory_is_given_back_only_once_the_deque_is_empty() {
    let mut deque = SparseDeque::default();
    deque.restore((0..5000).map(item));
    deque.remove_up_to(4998, drop);
    deque.shrink_if_empty();
    assert!(deque.slots.capacity() >= 5000);
    deque.remove_up_to(u64::MAX, drop);
    deque.shrink_if_empty();
    assert_eq!(deque.slots.capacity(), 0);
}

#[test]
fn a_slot_is_no_larger_than_its_item() {
    assert_eq!(size_of::<Slot<Item>>(), size_of::<Item>());
}
