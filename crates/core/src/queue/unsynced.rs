//! Which of a queue's messages are not on disk yet.
//!
//! A stream's readers, and the consumers of a quorum queue or of one that deduplicates, must see only what is synced.
//! Otherwise a crash could take back a message that has been delivered, and the publisher's second attempt would
//! arrive as if it were the first.

use std::collections::VecDeque;

use leveret_store::Position;

use super::Ticket;
use super::lanes::Lanes;

/// For one log.
pub(super) struct Unsynced {
    /// Every sequence number below this is synced.
    synced_end: u64,
    /// Each journal batch that is still to be synced, with where its entries end.
    batches: VecDeque<(Position, u64)>,
}

impl Unsynced {
    pub(super) fn new(synced_end: u64) -> Self {
        Self { synced_end, batches: VecDeque::new() }
    }

    pub(super) fn synced_end(&self) -> u64 {
        self.synced_end
    }

    /// The position and the end of the latest entries that have been noted.
    pub(super) fn latest(&self) -> (Position, u64) {
        self.batches.back().copied().unwrap_or((Position::default(), self.synced_end))
    }

    /// The entries before `end` will be durable at `position`.
    pub(super) fn note_commit(&mut self, end: u64, position: Position) {
        let (latest_position, latest_end) = self.latest();
        if end > latest_end {
            self.batches.pop_back_if(|_| position <= latest_position);
            self.batches.push_back((position.max(latest_position), end));
        }
    }

    pub(super) fn note_sync(&mut self, synced: Position) {
        while let Some((_, end)) = self.batches.pop_front_if(|(position, _)| *position <= synced) {
            self.synced_end = end;
        }
    }

    /// When the entries before `end` are durable.
    fn durable_at(&self, end: u64) -> Position {
        let batch = self.batches.iter().find(|(_, batch_end)| end > self.synced_end && end <= *batch_end);
        batch.map(|(position, _)| *position).unwrap_or_default()
    }
}

/// For a work queue. It hands messages to consumers at once, so that limits and expiry act as on any queue, and says
/// how long their connections must hold them back.
pub(super) struct SyncGate {
    /// For each lane, with the end of what has been taken from it.
    lanes: Vec<(Unsynced, u64)>,
}

impl SyncGate {
    pub(super) fn new(lanes: &Lanes) -> Self {
        Self { lanes: lanes.all.iter().map(|lane| (Unsynced::new(lane.log.next_seq()), 0)).collect() }
    }

    #[inline]
    pub(super) fn note_taken(&mut self, ticket: Ticket) {
        let (_, taken_end) = &mut self.lanes[ticket.lane()];
        *taken_end = (*taken_end).max(ticket.seq() + 1);
    }

    pub(super) fn durable_at(&self, ticket: Ticket) -> Position {
        self.lanes[ticket.lane()].0.durable_at(ticket.seq() + 1)
    }

    /// All that is in `lanes` will be durable at `position`. Returns when all that has been taken is.
    pub(super) fn note_commit(&mut self, lanes: &Lanes, position: Position, synced: Position) -> Position {
        let mut taken_at = Position::default();
        for ((unsynced, taken_end), lane) in self.lanes.iter_mut().zip(&lanes.all) {
            unsynced.note_commit(lane.log.next_seq(), position);
            unsynced.note_sync(synced);
            taken_at = taken_at.max(unsynced.durable_at(*taken_end));
        }
        taken_at
    }
}
