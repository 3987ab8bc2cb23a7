//! Order per key: messages with the same value of one header go out one at a time, and the keys take turns.
//!
//! The queue looks ahead by setting messages aside in their log. They stay ready there, so expiry, limits and purges
//! treat them as ever. This is only an index over them, and skips those that have gone meanwhile.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::task::Poll;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use leveret_codec::Value;
use leveret_store::MemoryUse;
use leveret_store::{Log, Next, Payload};

use crate::model::delivery::EntryId;
use crate::model::message::MessageParts;
use crate::model::names::Name;
use crate::queue::base::QueueBase;
use crate::queue::work::priority_logs::PriorityLogs;
use crate::turn;

/// How many messages the queue looks ahead for a key that is free.
pub(in crate::queue) const MOST_AHEAD: usize = 100_000;
/// While some key is free it looks only this far, so that what it has indexed stays in memory.
const EAGER_BYTES: u64 = 16 << 20;
/// A guess at what a message takes in memory beyond its body.
const MESSAGE_OVERHEAD_BYTES: u64 = 256;

/// The hash of the header's value. Two keys that collide only wait for each other needlessly.
type KeyHash = u64;
/// Messages without the header take their turn as one key that is never busy.
const NO_KEY: KeyHash = 0;

pub(in crate::queue) struct KeyOrder {
    pub(in crate::queue) header: Name,
    hasher: RandomState,
    keys: HashMap<KeyHash, KeyBacklog>,
    /// The keys that have messages and are not busy.
    turns: VecDeque<KeyHash>,
    /// The key of each message that is out.
    out: HashMap<EntryId, KeyHash>,
    /// The keys of messages that were out, or set aside, before this header was chosen are not known. Until those are
    /// settled, the whole queue goes one at a time.
    is_taking_over: bool,
}

/// The indexed messages of one key.
#[derive(Default)]
struct KeyBacklog {
    waiting: VecDeque<EntryId>,
    /// Whether an earlier message of the key is out.
    is_busy: bool,
}

impl KeyBacklog {
    /// Forgets messages at the front that have expired or been removed.
    fn skip_gone(&mut self, logs: &PriorityLogs) {
        while self.waiting.pop_front_if(|entry| !logs.is_aside(*entry)).is_some() {}
    }
}

impl KeyOrder {
    pub(super) fn new(header: Name) -> Self {
        Self {
            header,
            hasher: RandomState::default(),
            keys: HashMap::default(),
            turns: VecDeque::new(),
            out: HashMap::default(),
            is_taking_over: true,
        }
    }

    /// How many keys have a message out, and others waiting for it.
    pub(in crate::queue) fn blocked_keys(&self) -> usize {
        self.keys.values().filter(|backlog| backlog.is_busy && !backlog.waiting.is_empty()).count()
    }

    fn key_of(&self, payload: &Payload) -> KeyHash {
        let parts = MessageParts::of(payload);
        turn::spend(4 + parts.properties.len() / 64);
        let hash = match parts.headers().get(self.header.as_bytes()) {
            None | Some(Value::Void) => return NO_KEY,
            Some(Value::String(bytes) | Value::Bytes(bytes)) => self.hasher.hash_one(bytes),
            Some(Value::Integer(number)) => self.hasher.hash_one(number),
            Some(other) => self.hasher.hash_one(format!("{other:?}")),
        };
        hash.max(NO_KEY + 1)
    }

    /// A key that is new goes to the back of the turns.
    fn backlog_of(&mut self, key: KeyHash) -> &mut KeyBacklog {
        self.keys.entry(key).or_insert_with(|| {
            self.turns.push_back(key);
            KeyBacklog::default()
        })
    }

    fn add(&mut self, key: KeyHash, entry: EntryId, logs: &PriorityLogs) {
        let backlog = self.backlog_of(key);
        // A key that stays busy while its messages expire must not collect their ids.
        if backlog.waiting.len() == backlog.waiting.capacity() {
            backlog.skip_gone(logs);
        }
        backlog.waiting.push_back(entry);
    }

    /// Indexes further messages. Returns whether it stopped to wait for the disk, or for a later turn.
    fn look_ahead(&mut self, logs: &mut PriorityLogs, base: &QueueBase) -> bool {
        let ready = logs.ready();
        let mean_bytes = ready.body_bytes / ready.count.max(1) + MESSAGE_OVERHEAD_BYTES;
        let eager_count = (EAGER_BYTES / mean_bytes).max(1) as usize;
        let mut indexed: usize = logs.iter().map(|log| log.aside().len()).sum();
        for level in (0..logs.level_count()).rev() {
            while indexed < eager_count || (indexed < MOST_AHEAD && self.turns.is_empty()) {
                if base.slice.is_over() || base.has_too_many(MemoryUse::SetAside, indexed) {
                    return base.slice.is_over();
                }
                let log = logs.level_mut(level).expect("it is within the count");
                let (entry, key) = match log.peek_fresh() {
                    Next::Ready((seq, payload)) => (EntryId::new(level, seq), self.key_of(payload)),
                    Next::Loading => return true,
                    Next::Nothing => break,
                };
                log.set_aside();
                self.add(key, entry, logs);
                indexed += 1;
            }
        }
        false
    }

    /// The first message of the key whose turn it is.
    pub(super) fn next(&mut self, logs: &mut PriorityLogs, base: &QueueBase) -> Poll<Option<EntryId>> {
        if self.is_taking_over {
            if logs.unacked().count > 0 {
                return Poll::Ready(None);
            }
            let first_aside = |(level, log): (usize, &Log)| Some(EntryId::new(level, *log.aside().first()?));
            if let Some(entry) = logs.iter().enumerate().rev().find_map(first_aside) {
                return Poll::Ready(Some(entry));
            }
            self.is_taking_over = false;
        }
        loop {
            let is_reading = self.look_ahead(logs, base);
            // Whose turn it is must not depend on where a slice has ended.
            let Some(key) = self.turns.front().filter(|_| !(is_reading && base.slice.is_over())) else {
                return if is_reading { Poll::Pending } else { Poll::Ready(None) };
            };
            let backlog = self.keys.get_mut(key).expect("a key that has a turn is indexed");
            backlog.skip_gone(logs);
            if let Some(entry) = backlog.waiting.front() {
                return Poll::Ready(Some(*entry));
            }
            self.keys.remove(key);
            self.turns.pop_front();
        }
    }

    /// The message that [`Self::next`] has just chosen is out. If it `needs_ack`, its key is busy until it is settled.
    pub(super) fn note_taken(&mut self, needs_ack: bool) {
        if self.is_taking_over {
            return;
        }
        let key = self.turns.pop_front().expect("one was chosen");
        let backlog = self.keys.get_mut(&key).expect("a key that has a turn is indexed");
        let entry = backlog.waiting.pop_front().expect("one was chosen");
        if needs_ack && key != NO_KEY {
            backlog.is_busy = true;
            self.out.insert(entry, key);
        } else {
            self.free(key);
        }
        self.check_invariants();
    }

    fn free(&mut self, key: KeyHash) {
        let backlog = self.keys.get_mut(&key).expect("a busy key is indexed");
        backlog.is_busy = false;
        if backlog.waiting.is_empty() {
            self.keys.remove(&key);
        } else {
            self.turns.push_back(key);
        }
    }

    /// The message has left the queue, so the next of its key may go.
    pub(super) fn note_gone(&mut self, entry: EntryId) {
        if let Some(key) = self.out.remove(&entry) {
            self.free(key);
        }
    }

    /// A message that has been put back is again the first of its key.
    pub(super) fn note_returned(&mut self, entry: EntryId) {
        if self.is_taking_over {
            return;
        }
        let key = self.out.get(&entry).copied().unwrap_or(NO_KEY);
        let waiting = &mut self.backlog_of(key).waiting;
        let index = if key == NO_KEY { waiting.partition_point(|other| *other < entry) } else { 0 };
        turn::spend(index.min(waiting.len() - index) / 128);
        waiting.insert(index, entry);
        self.note_gone(entry);
        self.check_invariants();
    }

    fn check_invariants(&self) {
        debug_assert_eq!(self.keys.len(), self.turns.len() + self.out.len(), "each key has a turn or one message out");
    }
}
