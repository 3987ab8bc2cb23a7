//! One entry of a log, as it is kept in memory.

use crate::journal::record::EntrySize;
use crate::{BodyId, Keyed, Payload, Sequence, Tally};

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
    /// Where its body is in its file of the journal. Zero if it has none there, or has been read from a segment.
    pub(super) journal_offset: u32,
    /// Whether several other logs have that body too.
    pub(super) is_shared: bool,
    pub(super) body_bytes: u32,
    pub(super) persistent: bool,
    /// Otherwise it is ready.
    pub(super) is_unacked: bool,
    pub(super) was_taken: bool,
}

impl Entry {
    /// One that is on disk only.
    #[inline]
    pub(super) fn evicted(EntrySize { seq, body_bytes }: EntrySize, persistent: bool) -> Self {
        Self {
            seq,
            payload: None,
            offset: 0,
            journal_offset: 0,
            is_shared: false,
            body_bytes,
            persistent,
            is_unacked: false,
            was_taken: false,
        }
    }

    #[inline]
    pub(super) fn new(seq: Sequence, payload: Payload, persistent: bool) -> Self {
        let size = EntrySize { seq, body_bytes: payload.body_bytes() };
        Self { payload: Some(payload), ..Self::evicted(size, persistent) }
    }

    /// A new one, which is persistent if it has a `body` in the journal.
    #[inline]
    pub(super) fn pushed(seq: Sequence, payload: Payload, body: Option<BodyId>) -> Self {
        let (journal_offset, is_shared) = body.map_or((0, false), |body| (body.offset, body.is_shared));
        Self { journal_offset, is_shared, ..Self::new(seq, payload, body.is_some()) }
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
