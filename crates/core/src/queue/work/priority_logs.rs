//! A work queue's logs, one for each level of priority, and the order in which they are served.

use leveret_store::{Log, Next, Payload, Position, Purged, Tally, Timestamp};

use crate::model::delivery::EntryId;
use crate::model::effects::Effects;
use crate::model::message::MessageParts;
use crate::model::queue_type::QueueType;
use crate::turn;

struct Level {
    log: Log,
    /// When the first message expires, once that has been looked at.
    front_deadline: Option<Timestamp>,
    /// The first message's times, once those have been looked at.
    front_times: Option<Times>,
}

#[derive(Clone, Copy)]
struct Times {
    arrival: Timestamp,
    /// The property that the publisher has set.
    timestamp: Option<u64>,
}

fn timestamp(payload: &Payload) -> Option<u64> {
    MessageParts::of(payload).decoded().timestamp
}

impl Level {
    #[inline]
    fn forget_front(&mut self) {
        self.front_deadline = None;
        self.front_times = None;
    }

    /// A first message that is on disk is read in the background, and counts next time.
    fn front_times(&mut self) -> Option<Times> {
        if self.front_times.is_none()
            && let Next::Ready((_, payload)) = self.log.peek()
        {
            self.front_times = Some(Times { arrival: payload.arrived_at(), timestamp: timestamp(payload) });
        }
        self.front_times
    }
}

pub(in crate::queue) struct PriorityLogs {
    /// Lowest priority first.
    levels: Vec<Level>,
    /// Only for a quorum queue, which goes round three turns. High priority goes first in all but the last.
    turn: Option<u8>,
}

impl PriorityLogs {
    const QUORUM_NORMAL_PRIORITY: u8 = 4;
    const TURNS: u8 = 3;

    pub(super) fn new(logs: impl Iterator<Item = Log>, queue_type: QueueType) -> Self {
        let levels = logs.map(|log| Level { log, front_deadline: None, front_times: None }).collect();
        Self { levels, turn: (queue_type == QueueType::Quorum).then_some(0) }
    }

    pub(super) fn level_count(&self) -> usize {
        self.levels.len()
    }

    /// Lowest priority first.
    pub(in crate::queue) fn iter(&self) -> impl DoubleEndedIterator<Item = &Log> + ExactSizeIterator {
        self.levels.iter().map(|level| &level.log)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Log> {
        self.levels.iter_mut().map(|level| &mut level.log)
    }

    pub(in crate::queue) fn level_mut(&mut self, level: usize) -> Option<&mut Log> {
        self.levels.get_mut(level).map(|level| &mut level.log)
    }

    /// Logs are browsed from the highest priority down. The browser may remove the first message.
    pub(in crate::queue) fn for_browsing(&mut self, number: u64) -> Option<&mut Log> {
        let level = self.levels.iter_mut().rev().nth(number as usize)?;
        level.forget_front();
        Some(&mut level.log)
    }

    #[inline]
    pub(super) fn for_priority(&mut self, priority: u8) -> &mut Log {
        let level = match self.turn {
            Some(_) => usize::from(priority > Self::QUORUM_NORMAL_PRIORITY),
            None => usize::from(priority).min(self.levels.len() - 1),
        };
        &mut self.levels[level].log
    }

    #[inline]
    pub(super) fn log_of(&mut self, entry: EntryId) -> &mut Log {
        &mut self.levels[entry.level()].log
    }

    /// The level that the next message comes from.
    #[inline]
    pub(super) fn front(&self) -> Option<usize> {
        let has_ready = |level: &Level| level.log.ready().count > 0;
        let is_normal_turn = self.turn == Some(Self::TURNS - 1);
        if is_normal_turn && self.levels.first().is_some_and(has_ready) {
            return Some(0);
        }
        self.levels.iter().rposition(has_ready)
    }

    /// The first ready message of a level. `None` also while it is being read from disk.
    #[inline]
    pub(super) fn peek(&mut self, level: usize) -> Option<(EntryId, &Payload)> {
        let Next::Ready((seq, payload)) = self.levels[level].log.peek() else { return None };
        Some((EntryId::new(level, seq), payload))
    }

    /// Remembers when the first message of a level expires, for as long as it is the first.
    #[inline]
    pub(super) fn front_deadline(&mut self, level: usize) -> &mut Option<Timestamp> {
        &mut self.levels[level].front_deadline
    }

    /// The log of the message that has just been peeked at, from which the caller must now take it.
    #[inline]
    pub(super) fn for_taking(&mut self, entry: EntryId) -> &mut Log {
        self.turn = self.turn.map(|turn| (turn + 1) % Self::TURNS);
        let level = &mut self.levels[entry.level()];
        level.forget_front();
        &mut level.log
    }

    /// When the messages that have been delivered may be sent. After a crash, they then count as redelivered.
    #[inline]
    pub(super) fn deliverable_at(&self) -> Position {
        self.iter().map(Log::deliverable_at).max().unwrap_or_default()
    }

    pub(super) fn is_aside(&self, entry: EntryId) -> bool {
        self.levels[entry.level()].log.aside().contains(&entry.seq())
    }

    pub(super) fn put_back(&mut self, entry: EntryId) {
        // It gives its turn back, so that going out again does not cost a second one.
        self.turn = self.turn.map(|turn| (turn + Self::TURNS - 1) % Self::TURNS);
        let level = &mut self.levels[entry.level()];
        level.forget_front();
        level.log.put_back(entry.seq());
    }

    #[inline]
    pub(in crate::queue) fn ready(&self) -> Tally {
        self.iter().map(Log::ready).sum()
    }

    pub(in crate::queue) fn unacked(&self) -> Tally {
        self.iter().map(Log::unacked).sum()
    }

    /// When the oldest ready message arrived.
    pub(in crate::queue) fn oldest_arrival(&mut self) -> Option<Timestamp> {
        self.levels.iter_mut().filter_map(Level::front_times).map(|times| times.arrival).min()
    }

    /// The earliest `timestamp` of the first ready and the first unacknowledged message of each level.
    pub(in crate::queue) fn head_timestamp(&mut self) -> Option<u64> {
        let ready = self.levels.iter_mut().filter_map(|level| level.front_times()?.timestamp).min();
        let unacked = self.iter().filter_map(|log| timestamp(log.oldest_unacked()?));
        unacked.chain(ready).min()
    }

    pub(super) fn forget_fronts(&mut self) {
        self.levels.iter_mut().for_each(Level::forget_front);
    }

    pub(super) fn purge(&mut self) -> impl Iterator<Item = Purged> {
        self.forget_fronts();
        self.iter_mut().map(Log::purge)
    }

    #[inline]
    pub(super) fn journal_changes(&mut self, effects: &mut Effects, has_consumers: bool) {
        turn::spend(self.levels.len() / 2);
        for level in &mut self.levels {
            effects.journal_changes(&mut level.log, has_consumers);
        }
    }

    pub(super) fn into_logs(self) -> impl Iterator<Item = Log> {
        self.levels.into_iter().map(|level| level.log)
    }
}
