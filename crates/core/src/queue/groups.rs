//! Order per key: messages with the same value of one header go out one at a time, and the keys take turns.
//!
//! The queue looks ahead by setting messages aside in their log, where they stay ready, so expiry, limits and purges
//! treat them as ever. This is only an index over them, and skips those that have gone meanwhile.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::task::Poll;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use leveret_codec::Value;
use leveret_store::{Next, Payload};

use super::Ticket;
use super::lanes::{Lane, Lanes};
use crate::{Name, Parts};

/// How far the queue looks ahead for a key that is free.
pub(super) const MOST_AHEAD: usize = 100_000;
/// While some key is free it looks only this far, so that what it has indexed stays in memory.
const EAGER_BYTES: u64 = 16 << 20;
/// Messages without the header take their turn as one key that is never busy.
const UNCONSTRAINED: u64 = 0;

pub(super) struct Groups {
    pub(super) header: Name,
    hasher: RandomState,
    /// By the hash of the key. Two keys that collide only wait for each other needlessly.
    groups: HashMap<u64, Group>,
    /// The groups that have messages and are not busy.
    turns: VecDeque<u64>,
    busy: HashMap<Ticket, u64>,
    /// The keys of messages that were out, or set aside, before this header was chosen are not known. Until those are
    /// settled, the whole queue goes one at a time.
    is_taking_over: bool,
}

#[derive(Default)]
struct Group {
    waiting: VecDeque<Ticket>,
    is_busy: bool,
}

impl Groups {
    pub(super) fn new(header: Name) -> Self {
        let (hasher, groups, turns, busy) = Default::default();
        Self { header, hasher, groups, turns, busy, is_taking_over: true }
    }

    /// How many keys have a message out, and others waiting for it.
    pub(super) fn blocked_keys(&self) -> usize {
        self.groups.values().filter(|group| group.is_busy && !group.waiting.is_empty()).count()
    }

    fn key_of(&self, payload: &Payload) -> u64 {
        let hash = match Parts::of(payload).headers().get(self.header.as_bytes()) {
            None | Some(Value::Void) => return UNCONSTRAINED,
            Some(Value::String(bytes) | Value::Bytes(bytes)) => self.hasher.hash_one(bytes),
            Some(Value::Integer(number)) => self.hasher.hash_one(number),
            Some(other) => self.hasher.hash_one(format!("{other:?}")),
        };
        hash.max(UNCONSTRAINED + 1)
    }

    fn add(&mut self, key: u64, ticket: Ticket, lanes: &Lanes) {
        let group = self.groups.entry(key).or_insert_with(|| {
            self.turns.push_back(key);
            Group::default()
        });
        // A key that stays busy while its messages expire must not collect their tickets.
        if group.waiting.len() == group.waiting.capacity() {
            while group.waiting.pop_front_if(|ticket| !lanes.is_aside(*ticket)).is_some() {}
        }
        group.waiting.push_back(ticket);
    }

    /// Indexes further messages. Returns whether it stopped to wait for the disk.
    fn look_ahead(&mut self, lanes: &mut Lanes) -> bool {
        let (ready, mut ahead) = (lanes.ready(), lanes.all.iter().map(|lane| lane.log.aside().len()).sum::<usize>());
        let eagerly = (EAGER_BYTES / (ready.weight / ready.count.max(1) + 256)).max(1) as usize;
        for index in (0..lanes.all.len()).rev() {
            while ahead < eagerly || ahead < MOST_AHEAD && self.turns.is_empty() {
                let (ticket, key) = match lanes.all[index].log.peek_fresh() {
                    Next::Ready((seq, payload)) => (Ticket::new(index, seq), self.key_of(payload)),
                    Next::Loading => return true,
                    Next::Nothing => break,
                };
                lanes.all[index].log.set_aside();
                self.add(key, ticket, lanes);
                ahead += 1;
            }
        }
        false
    }

    /// The first message of the key whose turn it is.
    pub(super) fn next(&mut self, lanes: &mut Lanes) -> Poll<Option<Ticket>> {
        if self.is_taking_over {
            let first_aside = |(index, lane): (usize, &Lane)| Some(Ticket::new(index, *lane.log.aside().first()?));
            match lanes.all.iter().enumerate().rev().find_map(first_aside) {
                _ if lanes.held().count > 0 => return Poll::Ready(None),
                Some(ticket) => return Poll::Ready(Some(ticket)),
                None => self.is_taking_over = false,
            }
        }
        loop {
            let is_loading = self.look_ahead(lanes);
            let Some(key) = self.turns.front() else {
                return if is_loading { Poll::Pending } else { Poll::Ready(None) };
            };
            let waiting = &mut self.groups.get_mut(key).expect("a turn has its group").waiting;
            while waiting.pop_front_if(|ticket| !lanes.is_aside(*ticket)).is_some() {}
            if let Some(ticket) = waiting.front() {
                return Poll::Ready(Some(*ticket));
            }
            self.groups.remove(key);
            self.turns.pop_front();
        }
    }

    /// The message that [`Self::next`] has just chosen is out. If it is `held`, its key is busy until it is settled.
    pub(super) fn note_taken(&mut self, held: bool) {
        if self.is_taking_over {
            return;
        }
        let key = self.turns.pop_front().expect("one was chosen");
        let group = self.groups.get_mut(&key).expect("a turn has its group");
        let ticket = group.waiting.pop_front().expect("one was chosen");
        if held && key != UNCONSTRAINED {
            group.is_busy = true;
            self.busy.insert(ticket, key);
        } else {
            self.free(key);
        }
    }

    fn free(&mut self, key: u64) {
        let group = self.groups.get_mut(&key).expect("a busy key has its group");
        group.is_busy = false;
        if group.waiting.is_empty() { drop(self.groups.remove(&key)) } else { self.turns.push_back(key) }
    }

    pub(super) fn note_gone(&mut self, ticket: Ticket) {
        if let Some(key) = self.busy.remove(&ticket) {
            self.free(key);
        }
    }

    /// A message that has been put back is again the first of its key.
    pub(super) fn note_returned(&mut self, ticket: Ticket) {
        if self.is_taking_over {
            return;
        }
        let key = self.busy.get(&ticket).copied().unwrap_or(UNCONSTRAINED);
        let group = self.groups.entry(key).or_insert_with(|| {
            self.turns.push_back(key);
            Group::default()
        });
        let index = if key == UNCONSTRAINED { group.waiting.partition_point(|other| *other < ticket) } else { 0 };
        group.waiting.insert(index, ticket);
        self.note_gone(ticket);
    }
}
