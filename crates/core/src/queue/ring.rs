//! The consumers that may have credit, in the order in which they are served.

use std::collections::{BTreeMap, VecDeque};

/// Those of the highest priority take turns, and the others wait for them to leave.
pub(super) struct Ring<T> {
    /// If this is empty, so is `lower`.
    top: VecDeque<T>,
    top_priority: i64,
    /// None of these is empty.
    lower: BTreeMap<i64, VecDeque<T>>,
    len: usize,
}

impl<T> Default for Ring<T> {
    fn default() -> Self {
        Self { top: VecDeque::new(), top_priority: 0, lower: BTreeMap::new(), len: 0 }
    }
}

impl<T: Copy> Ring<T> {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn push(&mut self, priority: i64, member: T) {
        self.len += 1;
        if self.top.is_empty() {
            self.top_priority = priority;
        } else if priority < self.top_priority {
            return self.lower.entry(priority).or_default().push_back(member);
        } else if priority > self.top_priority {
            self.lower.insert(std::mem::replace(&mut self.top_priority, priority), std::mem::take(&mut self.top));
        }
        self.top.push_back(member);
    }

    /// The one whose turn it is.
    #[inline]
    pub(super) fn front(&self) -> Option<T> {
        self.top.front().copied()
    }

    /// Removes the one whose turn it is.
    #[inline]
    pub(super) fn pop(&mut self) {
        self.len -= usize::from(self.top.pop_front().is_some());
        self.refill_top();
    }

    /// Gives the turn to the next.
    #[inline]
    pub(super) fn rotate(&mut self) {
        if self.top.len() > 1 {
            self.top.rotate_left(1);
        }
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.top.retain(&keep);
        self.lower.retain(|_, members| {
            members.retain(&keep);
            !members.is_empty()
        });
        self.len = self.top.len() + self.lower.values().map(VecDeque::len).sum::<usize>();
        self.refill_top();
    }

    #[inline]
    fn refill_top(&mut self) {
        if self.top.is_empty()
            && let Some(next) = self.lower.pop_last()
        {
            (self.top_priority, self.top) = next;
        }
    }
}
