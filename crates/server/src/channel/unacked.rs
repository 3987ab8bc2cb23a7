//! A channel's unsettled deliveries, by delivery tag.

use std::collections::VecDeque;

use leveret_core::{Millis, Ticket};

/// Beyond this many, the tags of deliveries that timed out are forgotten at the next timeout.
const MOST_LAPSED: usize = 65_536;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Outstanding {
    pub(super) tag: u64,
    pub(super) ticket: Ticket,
    pub(super) delivered_at: Millis,
    /// The slot of its [`super::consuming::Source`].
    pub(super) source: u16,
    pub(super) state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Held,
    /// Its consumer timed out and it has been requeued. Settling it late is no error, and does nothing.
    Lapsed,
    /// A slot that waits to be swept out.
    Settled,
}

/// In the order of their tags. Removal from the middle leaves a slot, so it takes constant time.
#[derive(Default)]
pub(super) struct Unacked {
    slots: VecDeque<Outstanding>,
    settled: usize,
    lapsed: usize,
    last_tag: u64,
}

impl Unacked {
    #[inline]
    pub(super) fn next_tag(&mut self) -> u64 {
        self.last_tag += 1;
        self.last_tag
    }

    #[inline]
    pub(super) fn push(&mut self, delivery: Outstanding) {
        self.slots.push_back(delivery);
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len() - self.settled - self.lapsed
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Outstanding> {
        self.slots.iter().filter(|delivery| delivery.state == State::Held)
    }

    /// Takes back the deliveries of a source.
    pub(super) fn lapse(&mut self, source: u16, mut each: impl FnMut(Outstanding)) {
        if self.lapsed > MOST_LAPSED {
            self.slots.retain(|delivery| delivery.state != State::Lapsed);
            self.lapsed = 0;
        }
        for delivery in
            self.slots.iter_mut().filter(|delivery| delivery.state == State::Held && delivery.source == source)
        {
            each(*delivery);
            (delivery.state, self.lapsed) = (State::Lapsed, self.lapsed + 1);
        }
    }

    #[inline]
    fn index(&self, tag: u64) -> Option<usize> {
        // Tags are mostly consecutive, which makes this one subtraction.
        let guess = tag.checked_sub(self.slots.front()?.tag)? as usize;
        let is_there = self.slots.get(guess).is_some_and(|delivery| delivery.tag == tag);
        let index =
            if is_there { guess } else { self.slots.binary_search_by_key(&tag, |delivery| delivery.tag).ok()? };
        (self.slots[index].state != State::Settled).then_some(index)
    }

    /// Removes the delivery with `tag`, or with `multiple` all up to it, where zero means all. False if it is unknown.
    #[inline]
    pub(super) fn remove(&mut self, tag: u64, multiple: bool, mut each: impl FnMut(Outstanding)) -> bool {
        let range = match self.index(tag) {
            Some(index) => (if multiple { 0 } else { index })..index + 1,
            None if tag == 0 && multiple => 0..self.slots.len(),
            None => return false,
        };
        for index in range {
            let delivery = &mut self.slots[index];
            if delivery.state == State::Held {
                each(*delivery);
            }
            self.lapsed -= usize::from(delivery.state == State::Lapsed);
            self.settled += usize::from(std::mem::replace(&mut delivery.state, State::Settled) != State::Settled);
        }
        while self.slots.pop_front_if(|delivery| delivery.state == State::Settled).is_some() {
            self.settled -= 1;
        }
        if self.settled > 64 + self.slots.len() * 3 / 4 {
            self.sweep();
        }
        true
    }

    fn sweep(&mut self) {
        self.slots.retain(|delivery| delivery.state != State::Settled);
        self.settled = 0;
    }

    /// Makes removed deliveries unsettled again.
    pub(super) fn restore(&mut self, deliveries: impl ExactSizeIterator<Item = Outstanding>) {
        if deliveries.len() > 0 {
            self.sweep();
            self.slots.extend(deliveries);
            self.slots.make_contiguous().sort_by_key(|delivery| delivery.tag);
        }
    }

    /// Gives back the slots that a burst has left behind.
    pub(super) fn shrink_if_empty(&mut self) {
        if self.slots.is_empty() && self.slots.capacity() > 1024 {
            self.slots = VecDeque::new();
        }
    }
}
