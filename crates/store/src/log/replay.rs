//! Rebuilds a log from its snapshot and the journal's records.

use super::chain::{Chain, Segment, spanning};
use super::changes::{Changes, GenerationStart};
use super::entries::Entries;
use super::entry::Entry;
use super::fresh::{DeadRecords, RecoveredEntries};
use super::{Log, Snapshot};
use crate::journal::record::{EntryBody, EntrySize, Record};
use crate::seq_set::SeqSet;
use crate::{Payload, Sequence, SparseDeque, Tally};

/// A log that is being recovered.
#[derive(Default)]
pub(crate) struct Replay {
    snapshot: Snapshot,
    /// The entries from `snapshot.end` on.
    appended: SparseDeque<Entry>,
    next_seq: Sequence,
    /// The generation of the latest record, if the journal has anything on this log.
    latest: Option<GenerationStart>,
    /// Whether the snapshot in the catalog shows too few entries as taken, and so must be replaced before a clean stop.
    is_stale: bool,
}

impl Replay {
    pub(crate) fn new(snapshot: Snapshot) -> Self {
        Self { next_seq: snapshot.end, snapshot, ..Self::default() }
    }

    pub(crate) fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.snapshot.segments.iter()
    }

    pub(crate) fn live(&self) -> Tally {
        self.segments().map(|segment| segment.persistent).chain(self.appended.iter().map(Entry::tally)).sum()
    }

    /// Applies a record of this log. `bodies` are those of the record's batch.
    pub(crate) fn apply(&mut self, generation: u64, record: &Record<'_>, bodies: &[Payload]) {
        if self.latest.is_none_or(|latest| latest.generation != generation) {
            self.latest = Some(GenerationStart { generation, first_seq: self.next_seq });
        }
        match record {
            Record::Append { entries, .. } => {
                for &EntryBody { seq, body } in entries.iter() {
                    if seq >= self.next_seq {
                        self.appended.push_back(Entry::new(seq, bodies[body.index()].clone(), true));
                        self.next_seq = seq.next();
                    }
                }
            }
            Record::Settle { entries, .. } => {
                for &entry in entries.iter() {
                    self.settle(entry);
                }
            }
            Record::Count { entries, .. } => {
                for entry in entries.iter() {
                    if self.is_live(entry.seq) {
                        self.snapshot.counts.set(entry.seq, entry.count);
                    }
                }
            }
            // A snapshot that reaches beyond a purge was taken after it.
            Record::Purge { end, unacked, .. } if *end >= self.next_seq => self.purge(*end, unacked),
            _ => {}
        }
    }

    /// The segment of an entry that is live in the snapshot.
    fn segment_if_live(&mut self, seq: Sequence) -> Option<&mut Segment> {
        spanning(&mut self.snapshot.segments, seq).filter(|_| !self.snapshot.settled.contains(seq))
    }

    fn is_live(&mut self, seq: Sequence) -> bool {
        self.appended.get(seq.get()).is_some() || self.segment_if_live(seq).is_some()
    }

    fn settle(&mut self, EntrySize { seq, body_bytes }: EntrySize) {
        self.snapshot.counts.remove(seq);
        if seq >= self.snapshot.end {
            self.appended.remove(seq.get());
        } else if let Some(segment) = self.segment_if_live(seq) {
            segment.persistent -= Tally::one(body_bytes);
            self.snapshot.settled.insert(seq..seq.next());
        }
    }

    fn purge(&mut self, end: Sequence, unacked: &[EntrySize]) {
        let kept: Vec<_> = unacked.iter().filter(|entry| self.is_live(entry.seq)).collect();
        let is_kept = |seq: Sequence| kept.binary_search_by_key(&seq, |entry| entry.seq).is_ok();
        self.appended.retain(|entry| is_kept(entry.seq));
        self.snapshot.counts.keep_only(kept.iter().map(|entry| entry.seq));
        self.snapshot.settled = SeqSet::below(self.snapshot.end, kept.iter().map(|entry| entry.seq));
        for segment in &mut self.snapshot.segments {
            segment.persistent = Tally::default();
        }
        for entry in &kept {
            if let Some(segment) = spanning(&mut self.snapshot.segments, entry.seq) {
                segment.persistent += Tally::one(entry.body_bytes);
            }
        }
        self.next_seq = end;
    }

    /// Taking is not journalled, so after an unclean stop any entry may have been taken.
    pub(crate) fn assume_all_taken(&mut self) {
        self.is_stale = self.snapshot.taken_before < self.next_seq && self.live().count > 0;
        self.snapshot.taken_before = self.next_seq;
    }

    /// Counts the numbers between the appended entries as settled. A segment may come to span them, and a later replay
    /// must not settle them a second time.
    fn settle_missing_numbers(&mut self) {
        let mut expected = self.snapshot.end;
        for seq in self.appended.iter().map(|entry| entry.seq).chain([self.next_seq]) {
            if expected < seq {
                self.snapshot.settled.insert(expected..seq);
            }
            expected = seq.next();
        }
    }

    /// Fills a log that is new.
    pub(crate) fn restore(mut self, log: &mut Log) {
        self.settle_missing_numbers();
        let ready = self.live();
        let Snapshot { end, segments, start, settled, counts, taken_before } = self.snapshot;
        let fresh = RecoveredEntries {
            gap: start,
            tail: self.appended.into_vec(),
            next_seq: self.next_seq,
            dead: DeadRecords { settled, restart_seq: end },
            taken_before,
        };
        log.chain = Chain::recovered(segments, end, log.chain.segment_bytes);
        log.entries = Entries::recovered(fresh.into(), ready, &log.chain);
        log.share.note_added(log.entries.resident_bytes());
        log.counts = counts;
        log.changes = Changes::resuming(self.latest);
        if self.latest.is_some() || self.is_stale || log.chain.has_sparse_segments() {
            log.link.mark_dirty();
        }
    }
}
