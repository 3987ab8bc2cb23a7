//! A log's changes on their way to the journal.

use super::counts::DeliveryCount;
use super::entry::{Entry, SPARE_SLOTS};
use super::link::StoreLink;
use crate::journal::record::{EntryBody, EntryCount, EntrySize, Record};
use crate::{BodyId, Position, Sequence};

/// Where a log stood when it first wrote to a generation of the journal.
#[derive(Clone, Copy)]
pub(super) struct GenerationStart {
    pub(super) generation: u64,
    pub(super) first_seq: Sequence,
}

/// Changes wait here until the log journals them, so that each kind makes one record.
#[derive(Default)]
pub(super) struct Changes {
    appended: Vec<EntryBody>,
    counted: Vec<EntryCount>,
    settled: Vec<EntrySize>,
    /// The generation of the log's latest record.
    latest: Option<GenerationStart>,
}

impl Changes {
    pub(super) fn resuming(latest: Option<GenerationStart>) -> Self {
        Self { latest, ..Self::default() }
    }

    #[inline]
    pub(super) fn note_append(&mut self, seq: Sequence, body: BodyId) {
        self.appended.push(EntryBody { seq, body });
    }

    pub(super) fn note_count(&mut self, seq: Sequence, count: DeliveryCount) {
        self.counted.push(EntryCount { seq, count });
    }

    #[inline]
    pub(super) fn note_settlement(&mut self, entry: &Entry) {
        self.settled.push(entry.size());
    }

    #[inline]
    pub(super) fn has_appends(&self) -> bool {
        !self.appended.is_empty()
    }

    /// The first sequence number that `generation` may have journalled, if the log has written to it.
    pub(super) fn first_seq_in(&self, generation: u64) -> Option<Sequence> {
        self.latest.filter(|latest| latest.generation == generation).map(|latest| latest.first_seq)
    }

    /// Journals what is waiting, and returns the position that makes it durable.
    #[inline]
    pub(super) fn journal(&mut self, link: &mut StoreLink, next_seq: Sequence) -> Position {
        let mut position = Position::default();
        if self.appended.is_empty() && self.counted.is_empty() && self.settled.is_empty() {
            return position;
        }
        let log = link.log.id;
        let first_seq = self.appended.first().map_or(next_seq, |entry| entry.seq);
        for record in [
            Record::Append { log, entries: self.appended.as_slice().into() },
            Record::Count { log, entries: self.counted.as_slice().into() },
            Record::Settle { log, entries: self.settled.as_slice().into() },
        ] {
            if record.entry_count() > 0 {
                position = append(link, &record, first_seq, &mut self.latest);
            }
        }
        self.appended.clear();
        self.settled.clear();
        // Counts are rare, so their buffer is not kept.
        self.counted = Vec::new();
        position
    }

    /// Journals that everything below `end` is gone, except what is `unacked`. Nothing may be waiting.
    pub(super) fn journal_purge(&mut self, link: &mut StoreLink, end: Sequence, unacked: Vec<EntrySize>) -> Position {
        let record = Record::Purge { log: link.log.id, end, unacked: unacked.into() };
        append(link, &record, end, &mut self.latest)
    }

    pub(super) fn shrink(&mut self) {
        self.appended.shrink_to(SPARE_SLOTS);
        self.settled.shrink_to(SPARE_SLOTS);
    }
}

fn append(
    link: &mut StoreLink,
    record: &Record<'_>,
    first_seq: Sequence,
    latest: &mut Option<GenerationStart>,
) -> Position {
    // In this order, a checkpoint that follows the record's generation cannot miss this log.
    link.mark_dirty();
    let batch = link.shared.journal.append(record);
    if latest.is_none_or(|latest| latest.generation != batch.generation) {
        *latest = Some(GenerationStart { generation: batch.generation, first_seq });
    }
    batch.position
}
