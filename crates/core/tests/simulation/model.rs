//! What the broker should hold.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use leveret_core::model::delivery::{DeliveryTag, EntryId};
use leveret_store::Timestamp;

/// Where dead letters go, and where delayed messages go. These two always exist.
pub(crate) const DEAD: &str = "dead";
pub(crate) const DUE: &str = "due";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Flavour {
    #[default]
    Plain,
    Transient,
    Priorities,
    Quorum,
    Stream,
    Deduplicating,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sent {
    pub(crate) id: u64,
    pub(crate) persistent: bool,
    pub(crate) priority: u8,
    pub(crate) died_in: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Ready,
    Held(Receipt),
    Dying,
}

/// What a client settles a message with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Receipt {
    /// It was got on a channel.
    Tag(DeliveryTag),
    /// It was got straight from its queue, as the HTTP API does.
    Entry(EntryId),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) message: Sent,
    pub(crate) state: State,
    pub(crate) was_delivered: bool,
    /// After a crash the broker may flag a message that it never delivered, and may have counted more returns.
    pub(crate) has_seen_crash: bool,
    pub(crate) returns: u32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Queue {
    pub(crate) flavour: Flavour,
    pub(crate) dead_letters: bool,
    pub(crate) is_bound: bool,
    /// Whether anybody has asked it for a message. If not, not even a crash may flag one as redelivered.
    pub(crate) was_asked: bool,
    /// In the order of delivery.
    pub(crate) entries: Vec<Entry>,
    pub(crate) dying: VecDeque<u64>,
    pub(crate) seen: BTreeSet<(u64, bool)>,
}

impl Queue {
    pub(crate) fn persists(&self, message: &Sent) -> bool {
        match self.flavour {
            Flavour::Transient => false,
            Flavour::Quorum | Flavour::Stream => true,
            _ => message.persistent,
        }
    }

    pub(crate) fn push(&mut self, message: Sent) {
        let is_behind =
            |entry: &Entry| self.flavour == Flavour::Priorities && entry.message.priority < message.priority;
        let index = self.entries.partition_point(|entry| !is_behind(entry));
        self.entries.insert(
            index,
            Entry { message, state: State::Ready, was_delivered: false, has_seen_crash: false, returns: 0 },
        );
    }

    pub(crate) fn publish(&mut self, message: Sent) {
        if self.flavour != Flavour::Deduplicating || self.seen.insert((message.id, message.persistent)) {
            self.push(message);
        }
    }

    pub(crate) fn ready(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.state == State::Ready)
    }

    pub(crate) fn remove(&mut self, id: u64) -> Sent {
        self.entries.remove(self.entries.iter().position(|entry| entry.message.id == id).unwrap()).message
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stop {
    Clean,
    Crash,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Model {
    pub(crate) queues: BTreeMap<&'static str, Queue>,
    pub(crate) delayed: BTreeMap<Timestamp, Sent>,
}

/// What can be seen of a broker from outside.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct View {
    pub(crate) queues: BTreeMap<&'static str, QueueView>,
    pub(crate) delayed: BTreeMap<Timestamp, u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct QueueView {
    pub(crate) flavour: Flavour,
    pub(crate) dead_letters: bool,
    pub(crate) is_bound: bool,
    pub(crate) messages: Vec<u64>,
    pub(crate) remembered_ids: usize,
}

impl View {
    pub(crate) fn differences(&self, expected: &Self) -> String {
        fn compare<T: PartialEq + std::fmt::Debug>(name: &str, found: T, expected: T) -> String {
            if found == expected {
                String::new()
            } else {
                format!("{name}: found {found:?}\n  expected {expected:?}\n")
            }
        }
        let names: BTreeSet<_> = self.queues.keys().chain(expected.queues.keys()).collect();
        let queues = names.into_iter().map(|name| compare(name, self.queues.get(name), expected.queues.get(name)));
        queues.chain([compare("delayed", &self.delayed, &expected.delayed)]).collect()
    }
}

impl Model {
    pub(crate) fn queue(&mut self, name: &str) -> &mut Queue {
        self.queues.get_mut(name).unwrap()
    }

    /// What is left of this state after a restart.
    pub(crate) fn restarted(mut self, stop: Stop) -> Self {
        self.queues.retain(|_, queue| queue.flavour != Flavour::Transient);
        for queue in self.queues.values_mut() {
            let kept = queue.entries.iter().filter(|entry| queue.persists(&entry.message));
            let restored = |entry: &Entry| Entry {
                state: State::Ready,
                has_seen_crash: entry.has_seen_crash || stop != Stop::Clean && queue.was_asked,
                ..*entry
            };
            queue.entries = kept.map(restored).collect();
            queue.seen.retain(|(_, persistent)| *persistent);
            queue.dying.clear();
        }
        self
    }

    /// Takes on the deliveries of a state that a crash has undone, for those have happened all the same.
    pub(crate) fn remember_deliveries(&mut self, undone: &Self) {
        for (name, queue) in &mut self.queues {
            let Some(later) = undone.queues.get(name) else { continue };
            queue.was_asked |= later.was_asked;
            for entry in &mut queue.entries {
                entry.was_delivered |=
                    later.entries.iter().any(|same| same.message == entry.message && same.was_delivered);
            }
        }
    }

    pub(crate) fn view(&self) -> View {
        let view = |queue: &Queue| QueueView {
            flavour: queue.flavour,
            dead_letters: queue.dead_letters,
            is_bound: queue.is_bound,
            messages: queue.ready().map(|entry| entry.message.id).collect(),
            remembered_ids: queue.seen.len(),
        };
        View {
            queues: self.queues.iter().map(|(name, queue)| (*name, view(queue))).collect(),
            delayed: self.delayed.iter().map(|(due, message)| (*due, message.id)).collect(),
        }
    }

    pub(crate) fn with_fixed_queues(mut self) -> Self {
        self.queues.extend([DEAD, DUE].map(|name| (name, Queue::default())));
        self
    }
}
