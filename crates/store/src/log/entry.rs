//! One entry of a log, as it is kept in memory.

use crate::journal::record::EntrySize;
use crate::{Keyed, Payload, Sequence, Tally};

/// An entry's slot, with room for its deque to grow.
pub(super) const ENTRY_OVERHEAD_BYTES: usize = 80;
/// However few entries a buffer has, it may keep room for this many.
pub(super) const SPARE_SLOTS: usize = 16;

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) seq: Sequence,
    /// `None` once evicted.
    pub(super) payload: Option<Payload>,
    /// Where its record starts, once it has been written to a segment.
    pub(super) offset: u32,
    pub(super) body_bytes: u32,
    pub(super) persistent: bool,
    /// Otherwise it is ready.
    pub(super) is_unacked: bool,
    pub(super) was_taken: bool,
}

impl Entry {
    #[inline]
    pub(super) fn new(seq: Sequence, payload: Payload, persistent: bool) -> Self {
        Self {
            seq,
            body_bytes: payload.body_bytes(),
            payload: Some(payload),
            offset: 0,
            persistent,
            is_unacked: false,
            was_taken: false,
        }
    }

    #[inline]
    pub(super) fn tally(&self) -> Tally {
        Tally::one(self.body_bytes)
    }

    #[inline]
    pub(super) fn size(&self) -> EntrySize {
        EntrySize { seq: self.seq, body_bytes: self.body_bytes }
    }

    /// The memory that evicting it would free.
    #[inline]
    pub(super) fn resident_bytes(&self) -> usize {
        self.payload.as_ref().map_or(0, |payload| payload.memory_bytes() + ENTRY_OVERHEAD_BYTES)
    }
}

impl Keyed for Entry {
    #[inline]
    fn key(&self) -> u64 {
        self.seq.get()
    }
}
