//! A deque in key order, from which any item can be removed in constant time.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;

/// So few vacant slots are never worth a sweep.
const TOLERATED_VACANT_SLOTS: usize = 64;
/// An empty deque with room for more items than this is the remains of a burst.
const KEPT_CAPACITY: usize = 1024;

/// An item of a [`SparseDeque`].
pub trait Keyed {
    /// What the item is ordered and found by. It must not change while the item is in a deque.
    fn key(&self) -> u64;
}

/// The index of the first item whose key is `key` or more. Keys are mostly consecutive, which makes this a subtraction.
#[inline]
pub(crate) fn position<T: Keyed>(items: &VecDeque<T>, key: u64) -> usize {
    let guess = key.saturating_sub(items.front().map_or(0, T::key)) as usize;
    match items.get(guess) {
        Some(item) if item.key() == key => guess,
        _ => items.partition_point(|item| item.key() < key),
    }
}

/// No larger than `T`, if `T` has a `bool` or an enum among its fields.
#[derive(Debug)]
enum Slot<T> {
    Occupied(T),
    Vacant { key: u64 },
}

impl<T> Slot<T> {
    #[inline]
    fn item(&self) -> Option<&T> {
        match self {
            Self::Occupied(item) => Some(item),
            Self::Vacant { .. } => None,
        }
    }

    #[inline]
    fn item_mut(&mut self) -> Option<&mut T> {
        match self {
            Self::Occupied(item) => Some(item),
            Self::Vacant { .. } => None,
        }
    }

    #[inline]
    fn into_item(self) -> Option<T> {
        match self {
            Self::Occupied(item) => Some(item),
            Self::Vacant { .. } => None,
        }
    }
}

impl<T: Keyed> Keyed for Slot<T> {
    #[inline]
    fn key(&self) -> u64 {
        match self {
            Self::Occupied(item) => item.key(),
            Self::Vacant { key } => *key,
        }
    }
}

/// Items in the order of their keys, which are unique. They are added at the back and removed from anywhere.
///
/// Removal from the middle leaves a vacant slot, so nothing moves, and while keys are consecutive an item is found in
/// constant time. Otherwise it is found by binary search. Vacant slots are swept out once they are three quarters of
/// all slots, so one item that stays does not make the deque grow.
///
/// ```
/// use leveret_store::{Keyed, SparseDeque};
///
/// struct Delivery {
///     tag: u64,
/// }
///
/// impl Keyed for Delivery {
///     fn key(&self) -> u64 {
///         self.tag
///     }
/// }
///
/// let mut unacked = SparseDeque::default();
/// for tag in 1..=5 {
///     unacked.push_back(Delivery { tag });
/// }
/// unacked.remove(4);
/// unacked.remove_up_to(2, drop);
/// assert!(unacked.iter().map(Keyed::key).eq([3, 5]));
/// ```
#[derive(Debug)]
pub struct SparseDeque<T> {
    /// The first is never vacant.
    slots: VecDeque<Slot<T>>,
    vacant: usize,
}

impl<T> Default for SparseDeque<T> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), vacant: 0 }
    }
}

impl<T: Keyed> SparseDeque<T> {
    /// The number of items.
    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant
    }

    /// Whether there are no items.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// Adds an item, whose key must be higher than any that has been added before.
    #[inline]
    pub fn push_back(&mut self, item: T) {
        debug_assert!(self.slots.back().is_none_or(|last| last.key() < item.key()), "keys must ascend");
        self.slots.push_back(Slot::Occupied(item));
    }

    /// The item with the lowest key.
    #[inline]
    pub fn front(&self) -> Option<&T> {
        self.slots.front()?.item()
    }

    /// The item with this key.
    #[inline]
    pub fn get(&self, key: u64) -> Option<&T> {
        self.slots.get(position(&self.slots, key))?.item().filter(|item| item.key() == key)
    }

    /// The item with this key.
    #[inline]
    pub fn get_mut(&mut self, key: u64) -> Option<&mut T> {
        let index = position(&self.slots, key);
        self.slots.get_mut(index)?.item_mut().filter(|item| item.key() == key)
    }

    /// Removes the item with this key.
    #[inline]
    pub fn remove(&mut self, key: u64) -> Option<T> {
        self.remove_if(key, |_| true)
    }

    /// Removes the item with this key, if it meets `condition`.
    #[inline]
    pub fn remove_if(&mut self, key: u64, condition: impl FnOnce(&T) -> bool) -> Option<T> {
        let index = position(&self.slots, key);
        let slot = self.slots.get_mut(index)?;
        if !slot.item().is_some_and(|item| item.key() == key && condition(item)) {
            return None;
        }
        let removed = std::mem::replace(slot, Slot::Vacant { key });
        self.vacant += 1;
        self.tidy();
        removed.into_item()
    }

    /// Removes every item whose key is `last` or less, and hands them to `each` in order.
    #[inline]
    pub fn remove_up_to(&mut self, last: u64, mut each: impl FnMut(T)) {
        while let Some(slot) = self.slots.pop_front_if(|slot| slot.key() <= last) {
            match slot {
                Slot::Occupied(item) => each(item),
                Slot::Vacant { .. } => self.vacant -= 1,
            }
        }
        self.tidy();
    }

    /// Removes the item with the highest key, if it meets `condition`. That key may then be added again.
    pub(crate) fn pop_back_if(&mut self, condition: impl FnOnce(&T) -> bool) -> Option<T> {
        while self.slots.pop_back_if(|slot| slot.item().is_none()).is_some() {
            self.vacant -= 1;
        }
        self.slots.pop_back_if(|slot| slot.item().is_some_and(condition))?.into_item()
    }

    /// How many items it has room for.
    pub(crate) fn capacity(&self) -> usize {
        self.slots.capacity()
    }

    /// Removes the items that `keep` refuses.
    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.slots.retain(|slot| slot.item().is_some_and(&mut keep));
        self.vacant = 0;
    }

    /// Puts removed items back in their places. They may come in any order. If there are any, this sorts the deque.
    pub fn restore(&mut self, items: impl IntoIterator<Item = T>) {
        let mut items = items.into_iter().peekable();
        if items.peek().is_some() {
            self.sweep();
            self.slots.extend(items.map(Slot::Occupied));
            self.slots.make_contiguous().sort_by_key(Slot::key);
        }
    }

    /// The items, in order.
    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.slots.iter().filter_map(Slot::item)
    }

    /// The items, in order.
    #[inline]
    pub fn iter_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut T> {
        self.slots.iter_mut().filter_map(Slot::item_mut)
    }

    /// Gives back the memory that a burst has left behind, if there are no items.
    #[inline]
    pub fn shrink_if_empty(&mut self) {
        if self.is_empty() && self.slots.capacity() > KEPT_CAPACITY {
            self.slots = VecDeque::new();
        }
    }

    /// Gives back memory, but keeps room to double, and for at least `least` items.
    pub(crate) fn shrink(&mut self, least: usize) {
        self.slots.shrink_to(least.max(self.slots.len() * 2));
    }

    /// The items whose key is `first` or more.
    pub(crate) fn iter_from(&self, first: u64) -> impl DoubleEndedIterator<Item = &T> {
        self.slots.range(position(&self.slots, first)..).filter_map(Slot::item)
    }

    pub(crate) fn range_mut(&mut self, keys: Range<u64>) -> impl Iterator<Item = &mut T> {
        let indices = position(&self.slots, keys.start)..position(&self.slots, keys.end);
        self.slots.range_mut(indices).filter_map(Slot::item_mut)
    }

    /// At most `most` items, evenly spaced.
    pub(crate) fn sample(&self, most: usize) -> impl Iterator<Item = &T> {
        self.slots.iter().step_by(self.slots.len() / most + 1).filter_map(Slot::item)
    }

    /// Drops the vacant slots at the front, and the others too if they are many.
    #[inline]
    fn tidy(&mut self) {
        while self.slots.pop_front_if(|slot| slot.item().is_none()).is_some() {
            self.vacant -= 1;
        }
        if self.vacant > TOLERATED_VACANT_SLOTS + self.slots.len() * 3 / 4 {
            self.sweep();
        }
    }

    fn sweep(&mut self) {
        let len = self.len();
        self.retain(|_| true);
        debug_assert_eq!(self.slots.len(), len, "the count of vacant slots was wrong");
    }
}
