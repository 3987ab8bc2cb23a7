//! A log's part in a checkpoint.

use serde::{Deserialize, Serialize};

use super::Log;
use super::chain::{CheckpointFiles, Cursor, Segment};
use super::counts::DeliveryCounts;
use crate::Sequence;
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
    pub(crate) fn of(log: &Log, generation: u64) -> Self {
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

/// The persistent entries below `end`. Its size follows the number of segments and of taken entries, not the backlog.
///
/// The fields are stored in the catalog, in this order.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub(super) end: Sequence,
    pub(super) segments: Vec<Segment>,
    /// No live record comes before this.
    pub(super) start: Cursor,
    pub(super) settled: SeqSet,
    pub(super) counts: DeliveryCounts,
    /// Entries below this may have been taken. Meaningful only after a clean stop.
    pub(super) taken_before: Sequence,
}

impl Snapshot {
    /// Takes the log through a checkpoint, and adds its files to `files`. A log that is not durable has no snapshot.
    pub(crate) fn take(log: &mut Log, generation: u64, files: &mut CheckpointFiles) -> Option<Self> {
        if cfg!(debug_assertions) {
            log.assert_totals();
        }
        let segments = log.chain.checkpoint(files);
        log.entries.fresh.forget_passed_records();
        log.link.mark_clean();
        let has_newer_records = log.changes.first_seq_in(generation).is_some();
        if has_newer_records || log.chain.has_sparse_segments() {
            log.link.mark_dirty();
        } else {
            log.shrink();
        }
        log.link.durable.then(|| Self::of(log, generation, segments))
    }

    fn of(log: &Log, generation: u64, segments: Vec<Segment>) -> Self {
        let Log { entries, chain, counts, .. } = log;
        let end = boundary(log, generation).max(chain.end());
        let start = entries.taken.front().map(Cursor::from).or(entries.fresh.first_place()).unwrap_or_default();
        // Only as far as is written, because the numbers beyond may be used again after a restart.
        let dead = entries.dead_records(Sequence::FIRST..chain.end(), chain.end(), |entry| entry.persistent);
        let last_taken = entries.taken.iter().rfind(|entry| entry.was_taken);
        let taken_before =
            entries.fresh.taken_before().max(last_taken.map_or(Sequence::FIRST, |entry| entry.seq.next()));
        Self { end, segments, start, settled: dead.settled, counts: counts.copy_below(end), taken_before }
    }
}

/// Entries from this number on are journalled in `generation`, and those before it in older ones.
fn boundary(log: &Log, generation: u64) -> Sequence {
    log.changes.first_seq_in(generation).unwrap_or(log.next_seq())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DeliveryCount, Tally, Timestamp};

    #[test]
    fn the_stored_form_is_that_of_format_1() {
        let segment = [7, 2, 9, 100, 50, 7, 70, 5, 55];
        let stored = [&[9, 1][..], &segment, &[3, 16], &[1, 0, 3], &[1, 4, 2, 60], &[6]].concat();
        let snapshot: Snapshot = postcard::from_bytes(&stored).unwrap();
        assert_eq!(postcard::to_stdvec(&snapshot).unwrap(), stored);

        assert_eq!(snapshot.end, Sequence::new(9));
        let segment = &snapshot.segments[0];
        assert_eq!(segment.id, SegmentId(7));
        assert_eq!(segment.seqs, Sequence::new(2)..Sequence::new(9));
        assert_eq!(segment.len, 100);
        assert_eq!(segment.newest, Timestamp::from_millis(50));
        assert_eq!(segment.persistent, Tally { count: 5, body_bytes: 55 });
        assert_eq!(snapshot.start, Cursor { seq: Sequence::new(3), offset: 16 });
        assert_eq!(snapshot.settled, SeqSet::below(Sequence::new(3), std::iter::empty()));
        let count = DeliveryCount { returns: 2, not_before: Timestamp::from_millis(60) };
        assert_eq!(snapshot.counts.get(Sequence::new(4)), count);
        assert_eq!(snapshot.taken_before, Sequence::new(6));
    }
}
