//! Which of a log's messages are not on disk yet.
//!
//! A stream's readers, and the consumers of a quorum queue or of one that deduplicates, must see only what is synced.
//! Otherwise a crash could take back a message that has been delivered, and the publisher's second attempt would
//! arrive as if it were the first.

use std::collections::VecDeque;

use leveret_store::{Position, Sequence};

/// The entries before `end` are durable once `position` is synced.
#[derive(Clone, Copy)]
pub(super) struct Journalled {
    pub(super) position: Position,
    pub(super) end: Sequence,
}

pub(super) struct Unsynced {
    /// Every sequence number below this is synced.
    synced_end: Sequence,
    /// One for each journal batch that is still to be synced.
    pending: VecDeque<Journalled>,
}

impl Unsynced {
    pub(super) fn new(synced_end: Sequence) -> Self {
        Self { synced_end, pending: VecDeque::new() }
    }

    pub(super) fn synced_end(&self) -> Sequence {
        self.synced_end
    }

    pub(super) fn latest(&self) -> Journalled {
        self.pending.back().copied().unwrap_or(Journalled { position: Position::default(), end: self.synced_end })
    }

    pub(super) fn note_journalled(&mut self, Journalled { position, end }: Journalled) {
        let latest = self.latest();
        if end > latest.end {
            self.pending.pop_back_if(|_| position <= latest.position);
            self.pending.push_back(Journalled { position: position.max(latest.position), end });
        }
    }

    pub(super) fn note_sync(&mut self, synced: Position) {
        while let Some(journalled) = self.pending.pop_front_if(|journalled| journalled.position <= synced) {
            self.synced_end = journalled.end;
        }
    }

    /// When the entries before `end` are durable.
    pub(super) fn durable_at(&self, end: Sequence) -> Position {
        let journalled = self.pending.iter().find(|journalled| end > self.synced_end && end <= journalled.end);
        journalled.map(|journalled| journalled.position).unwrap_or_default()
    }
}
