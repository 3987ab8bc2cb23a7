//! Keeps a work queue's deliveries from being sent before their messages are on disk.
//!
//! The queue hands messages to consumers at once, so that limits and expiry act as on any queue. This says how long
//! their connections must hold them back.

use leveret_store::{Log, Position, Sequence};

use crate::model::delivery::EntryId;
use crate::queue::unsynced::{Journalled, Unsynced};
use crate::queue::work::priority_logs::PriorityLogs;

pub(super) struct SyncGate {
    /// One for each level of priority.
    levels: Vec<Level>,
}

struct Level {
    unsynced: Unsynced,
    /// Just after the last message that has been handed out.
    taken_end: Sequence,
}

impl SyncGate {
    pub(super) fn new(logs: &PriorityLogs) -> Self {
        let level = |log: &Log| Level { unsynced: Unsynced::new(log.next_seq()), taken_end: Sequence::FIRST };
        Self { levels: logs.iter().map(level).collect() }
    }

    #[inline]
    pub(super) fn note_taken(&mut self, entry: EntryId) {
        let level = &mut self.levels[entry.level()];
        level.taken_end = level.taken_end.max(entry.seq().next());
    }

    pub(super) fn durable_at(&self, entry: EntryId) -> Position {
        self.levels[entry.level()].unsynced.durable_at(entry.seq().next())
    }

    /// All that is in `logs` will be durable at `position`. Returns when all that has been handed out is.
    pub(super) fn note_journalled(&mut self, logs: &PriorityLogs, position: Position, synced: Position) -> Position {
        let mut taken_at = Position::default();
        for (Level { unsynced, taken_end }, log) in self.levels.iter_mut().zip(logs.iter()) {
            unsynced.note_journalled(Journalled { position, end: log.next_seq() });
            unsynced.note_sync(synced);
            taken_at = taken_at.max(unsynced.durable_at(*taken_end));
        }
        taken_at
    }
}
