//! A log's part in a checkpoint: its head, and a row for each segment. Only the rows that have changed are written again.

use serde::{Deserialize, Serialize};

use super::Log;
use super::chain::{Chain, CheckpointFiles, Cursor};
use super::counts::DeliveryCounts;
use super::entries::Entries;
use super::fresh::FreshEntries;
use super::segment::Segment;
use crate::Sequence;
use crate::journal::Generation;
use crate::segment::SegmentId;
use crate::seq_set::SeqSet;

/// What must be written for a log before its snapshot is taken.
pub(crate) struct Preparation {
    /// How far the log must be written to its segments, unless it has been already.
    pub(crate) write_below: Option<Sequence>,
    /// Segments that a few entries keep from being deleted.
    pub(crate) rewrite: Vec<SegmentId>,
}

impl Preparation {
    /// For a checkpoint after which the journal starts at `generation`.
    pub(crate) fn of(log: &Log, generation: Generation) -> Self {
        let mut write_below = None;
        if log.link.durable {
            let boundary = boundary(log, generation);
            let mut unwritten = log.entries.iter_from(log.chain.end());
            let last_needed = unwritten.rfind(|entry| entry.persistent && entry.seq < boundary);
            write_below = last_needed.map(|entry| entry.seq.next());
        }
        Self { write_below, rewrite: log.chain.worth_rewriting() }
    }
}

/// What is stored of a log apart from its segments. The fields are stored in the catalog, in this order.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Head {
    /// The segments have the persistent entries below this.
    pub(crate) end: Sequence,
    /// No live record comes before this.
    pub(crate) start: Cursor,
    pub(crate) counts: DeliveryCounts,
    /// That of the latest `Taken` record.
    pub(crate) taken_end: Sequence,
}

/// The fields are stored in the catalog, in this order.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SegmentRow {
    pub(crate) segment: Segment,
    /// The numbers that it spans, and that have been settled.
    pub(crate) holes: SeqSet,
}

/// A log as the catalog has it, or what a checkpoint changes in that.
#[derive(Debug, Default)]
pub(crate) struct Snapshot {
    pub(crate) head: Head,
    /// In order.
    pub(crate) rows: Vec<SegmentRow>,
    /// Where the segments start whose rows are to be removed.
    pub(crate) removed: Vec<Sequence>,
}

impl Snapshot {
    /// Takes the log through a checkpoint, and adds its files to `files`. A log that is not durable has no snapshot.
    /// No delivery follows a checkpoint that `is_final`.
    pub(crate) fn take(
        log: &mut Log,
        generation: Generation,
        is_final: bool,
        files: &mut CheckpointFiles,
    ) -> Option<Self> {
        if cfg!(debug_assertions) {
            log.assert_totals();
        }
        let (changed, removed) = log.chain.checkpoint(files);
        let snapshot = log.link.durable.then(|| Self::of(log, generation, changed, removed));
        log.entries.fresh.forget_passed_records();
        if !log.link.has_owner {
            log.chain.unspanned().for_each(|seqs| log.entries.fresh.forget_records(seqs));
            log.entries.fresh.shrink_dead();
        }
        let snapshot = snapshot.map(|snapshot| snapshot.put_on_record(log, is_final));

        log.link.mark_clean();
        let is_ahead = log.link.has_owner && log.deliveries.is_ahead();
        if log.changes.first_seq_in(generation).is_some() || is_ahead || log.chain.has_sparse_segments() {
            log.link.mark_dirty();
        } else {
            log.shrink();
        }
        snapshot
    }

    fn of(log: &Log, generation: Generation, changed: Vec<Segment>, removed: Vec<Sequence>) -> Self {
        let Log { entries, chain, counts, deliveries, .. } = log;
        let end = boundary(log, generation).max(chain.end());
        let first_place = entries.taken.front().map(Cursor::from).or(entries.fresh.first_place());
        let start = first_place.filter(|_| !entries.fresh.has_lost_entries()).unwrap_or_default();
        let row = |segment: Segment| {
            let mut holes = entries.settled_within(segment.seqs.clone(), |entry| entry.persistent);
            holes.shrink();
            SegmentRow { segment, holes }
        };
        let head = Head { end, start, counts: counts.copy_below(end), taken_end: deliveries.covered_end() };
        Self { head, rows: changed.into_iter().map(row).collect(), removed }
    }

    /// Journals whatever it says that no record has said yet. The checkpoint syncs that before it commits.
    fn put_on_record(mut self, log: &mut Log, is_final: bool) -> Self {
        let next_seq = log.next_seq();
        log.changes.reserve(&mut log.link, self.head.end, next_seq);
        if log.link.has_owner
            && let Some(end) = log.deliveries.retraction(is_final)
        {
            log.journal_taken(end);
            self.head.taken_end = end;
        }
        self
    }

    /// Fills a log that is new.
    pub(crate) fn restore(self, log: &mut Log) {
        let Head { end, start, counts, taken_end } = self.head;
        let mut settled = SeqSet::default();
        let mut segments = Vec::with_capacity(self.rows.len());
        for SegmentRow { segment, holes } in self.rows {
            settled |= &holes;
            segments.push(segment);
        }
        let ready = segments.iter().map(|segment| segment.persistent).sum();
        log.chain = Chain::recovered(segments, end, &log.link.shared.config);
        log.entries = Entries::recovered(FreshEntries::recovered(start, end, settled), ready, &log.chain);
        log.counts = counts;
        log.deliveries.apply(taken_end);
        log.changes.note_recorded(end);
        if log.chain.has_sparse_segments() {
            log.link.mark_dirty();
        }
    }
}

/// Entries from this number on are journalled in `generation`, and those before it in older ones.
fn boundary(log: &Log, generation: Generation) -> Sequence {
    log.changes.first_seq_in(generation).unwrap_or(log.next_seq())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::file::FileNumber;
    use crate::{DeliveryCount, Tally, Timestamp};

    #[test]
    fn the_stored_form_stays_the_same() {
        let stored = [9, 3, 16, 1, 4, 6, 2, 60, 7];
        let head: Head = postcard::from_bytes(&stored).unwrap();
        assert_eq!(postcard::to_stdvec(&head).unwrap(), stored);
        assert_eq!((head.end, head.taken_end), (Sequence::new(9), Sequence::new(7)));
        assert_eq!(head.start, Cursor { seq: Sequence::new(3), offset: 16 });
        let count = DeliveryCount { returns: 2, not_before: Timestamp::from_millis(60) };
        assert_eq!([5, 6].map(|number| head.counts.get(Sequence::new(number))), [count, DeliveryCount::default()]);

        let stored = [7, 2, 9, 1, 100, 50, 7, 70, 5, 55, 1, 4, 3, 0, 5, 90, 20, 1, 1, 8];
        let segment: Segment = postcard::from_bytes(&stored).unwrap();
        assert_eq!(postcard::to_stdvec(&segment).unwrap(), stored);
        assert_eq!((segment.id, segment.seqs), (SegmentId(7), Sequence::new(2)..Sequence::new(9)));
        assert_eq!((segment.len, segment.weight, segment.newest), (1, 100, Timestamp::from_millis(50)));
        assert_eq!(segment.persistent, Tally { count: 5, body_bytes: 55 });
        assert_eq!((segment.references[0].file, segment.references[0].least_live_bytes()), (FileNumber(4), 70));
        assert_eq!(segment.inline, Some(vec![8]));
    }
}
