//! A log's changes on their way to the journal.

use super::counts::DeliveryCount;
use super::entry::{Entry, SPARE_SLOTS};
use super::link::StoreLink;
use crate::journal::Generation;
use crate::journal::file::FileNumber;
use crate::journal::record::{EntryBody, EntryCount, EntrySize, Record};
use crate::{BodyId, Position, Sequence};

/// Where a log stood when it first wrote to a generation of the journal.
#[derive(Clone, Copy)]
struct GenerationStart {
    generation: Generation,
    first_seq: Sequence,
}

/// How far a log has got in the journal.
#[derive(Default)]
struct Trail {
    /// The generation of its latest record.
    latest: Option<GenerationStart>,
    /// The file of the one that it wrote to before that.
    earlier_file: FileNumber,
    /// The records account for the numbers below this.
    recorded_end: Sequence,
}

impl Trail {
    #[inline]
    fn note_generation(&mut self, generation: Generation, first_seq: Sequence) {
        if self.latest.is_none_or(|latest| latest.generation != generation) {
            let earlier = self.latest.replace(GenerationStart { generation, first_seq });
            self.earlier_file = earlier.map(|earlier| earlier.generation.file).unwrap_or_default();
        }
    }

    /// No entry below `first_seq` may be in `record`.
    #[inline]
    fn append(&mut self, link: &mut StoreLink, record: &Record<'_>, first_seq: Sequence) -> Position {
        // In this order, a checkpoint that follows the record's generation cannot miss this log.
        link.mark_dirty();
        let batch = link.shared.journal.append(record);
        self.note_generation(batch.generation, first_seq);
        batch.position
    }
}

/// Changes wait here until the log journals them, so that each kind makes one record.
#[derive(Default)]
pub(super) struct Changes {
    appended: Vec<EntryBody>,
    counted: Vec<EntryCount>,
    settled: Vec<EntrySize>,
    trail: Trail,
}

impl Changes {
    #[inline]
    pub(super) fn note_append(&mut self, seq: Sequence, body: BodyId) {
        self.appended.push(EntryBody { seq, body: body.index });
    }

    pub(super) fn note_count(&mut self, seq: Sequence, count: DeliveryCount) {
        self.counted.push(EntryCount { seq, count });
    }

    #[inline]
    pub(super) fn note_settlement(&mut self, entry: &Entry) {
        self.settled.push(entry.size());
    }

    /// Notes a record that is in the journal already.
    pub(super) fn note_generation(&mut self, generation: Generation, next_seq: Sequence) {
        self.trail.note_generation(generation, next_seq);
    }

    /// Notes that records account for the numbers below `end`.
    pub(super) fn note_recorded(&mut self, end: Sequence) {
        self.trail.recorded_end = self.trail.recorded_end.max(end);
    }

    /// Whether the journal has ever had anything on the log.
    pub(super) fn is_on_record(&self) -> bool {
        self.trail.latest.is_some() || self.trail.recorded_end > Sequence::FIRST
    }

    #[inline]
    pub(super) fn has_appends(&self) -> bool {
        !self.appended.is_empty()
    }

    /// Whether a persistent entry is still to be journalled.
    #[inline]
    pub(super) fn is_appending(&self, seq: Sequence) -> bool {
        self.appended.first().is_some_and(|first| first.seq <= seq)
    }

    /// The first sequence number that `generation` may have journalled, if the log has written to it.
    pub(super) fn first_seq_in(&self, generation: Generation) -> Option<Sequence> {
        self.trail.latest.filter(|latest| latest.generation == generation).map(|latest| latest.first_seq)
    }

    /// The file with the body of a persistent entry that has not been written to a segment. A generation does not begin
    /// before the checkpoint has written those of the last but one.
    #[inline]
    pub(super) fn file_of(&self, seq: Sequence) -> FileNumber {
        let latest = self.trail.latest.filter(|latest| latest.first_seq <= seq);
        latest.map_or(self.trail.earlier_file, |latest| latest.generation.file)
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
                position = self.trail.append(link, &record, first_seq);
            }
        }
        if let Some(last) = self.appended.last() {
            self.trail.recorded_end = last.seq.next();
        }
        self.appended.clear();
        self.settled.clear();
        // Counts are rare, so their buffer is not kept.
        self.counted = Vec::new();
        position
    }

    /// Journals what is waiting, and then a record that appends nothing.
    pub(super) fn journal_record(&mut self, link: &mut StoreLink, record: &Record<'_>, next_seq: Sequence) -> Position {
        self.journal(link, next_seq);
        self.trail.append(link, record, next_seq)
    }

    /// Journals that the numbers below `end` are used up, unless other records say so.
    pub(super) fn reserve(&mut self, link: &mut StoreLink, end: Sequence, next_seq: Sequence) {
        if end > self.trail.recorded_end {
            self.journal_record(link, &Record::Reserve { log: link.log.id, end }, next_seq);
            self.note_recorded(end);
        }
    }

    pub(super) fn shrink(&mut self) {
        self.appended.shrink_to(SPARE_SLOTS);
        self.settled.shrink_to(SPARE_SLOTS);
    }
}
