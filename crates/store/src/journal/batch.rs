//! The batch that records gather in until the next flush.

use std::collections::BTreeMap;

use super::file::{self, HEADER_BYTES, Kind};
use super::progress::Position;
use super::record::{self, BodyId, Change, Record};
use crate::{Gather, Payload};

/// A changed definition stays in memory until the next checkpoint, and takes as much as this many log entries.
const ENTRIES_PER_CHANGE: usize = 4;

/// The latest [`Change`] to each key.
pub(crate) type LatestChanges = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// Which batch something has been journalled in.
#[derive(Clone, Copy)]
pub(crate) struct BatchId {
    pub(crate) position: Position,
    pub(crate) generation: u64,
}

/// What is known of a batch that has been cut, apart from its bytes.
pub(super) struct CutBatch {
    pub(super) position: Position,
    /// How many log entries its records touch, or are as costly as.
    pub(super) entry_count: usize,
    pub(super) body_bytes: usize,
}

pub(super) struct OpenBatch {
    pub(super) id: BatchId,
    records: Gather,
    body_count: u32,
    pub(super) body_bytes: usize,
    entry_count: usize,
    /// What the next checkpoint must write to the catalog, from this batch and from earlier ones.
    pub(super) changes: LatestChanges,
}

impl OpenBatch {
    pub(super) fn new(generation: u64, changes: LatestChanges) -> Self {
        let mut records = Gather::default();
        file::reset(&mut records);
        let id = BatchId { position: Position::FIRST, generation };
        Self { id, records, body_count: 0, body_bytes: 0, entry_count: 0, changes }
    }

    #[inline]
    pub(super) fn record_bytes(&self) -> u64 {
        (self.records.len() - HEADER_BYTES) as u64
    }

    #[inline]
    pub(super) fn add_body(&mut self, payload: &Payload) -> BodyId {
        record::encode_body(payload, &mut self.records);
        let id = BodyId(self.body_count);
        self.body_count += 1;
        self.body_bytes += payload.stored().len();
        id
    }

    #[inline]
    pub(super) fn add_record(&mut self, record: &Record<'_>) {
        record.encode(&mut self.records);
        self.entry_count += record.entry_count();
    }

    pub(super) fn add_changes(&mut self, changes: Vec<Change>) {
        self.add_record(&Record::Define { changes: changes.as_slice().into() });
        self.entry_count += changes.len() * ENTRIES_PER_CHANGE;
        self.changes.extend(changes);
    }

    /// Swaps the records with `buffer`, which has been [reset](file::reset), and becomes the next batch.
    pub(super) fn cut(&mut self, buffer: &mut Gather, kind: Kind) -> CutBatch {
        std::mem::swap(&mut self.records, buffer);
        let cut = CutBatch { position: self.id.position, entry_count: self.entry_count, body_bytes: self.body_bytes };
        self.body_bytes = 0;
        self.body_count = 0;
        self.entry_count = 0;
        self.id.position = self.id.position.next();
        if kind == Kind::Closing {
            self.id.generation += 1;
        }
        cut
    }
}
