//! What the journal's records do to a log that has no owner yet. Recovery and a store that follows another both use this.
//!
//! A checkpoint may reflect some of the records that are replayed after it, so each is applied only where it is news.

use std::ops::Range;

use super::Log;
use super::entry::Entry;
use crate::journal::Generation;
use crate::journal::record::{EntryBody, EntrySize, Record};
use crate::{BodyId, Payload, Sequence, Tally};

/// What the records of one batch are applied with.
pub(crate) struct BatchContext<'a> {
    pub(crate) generation: Generation,
    pub(crate) bodies: &'a [Payload],
    pub(crate) body_ids: &'a [BodyId],
}

impl Log {
    /// Applies a record of this log. Returns the numbers whose slots [`Log::finish_applying`] has to close.
    pub(crate) fn apply(&mut self, record: &Record<'_>, batch: &BatchContext<'_>) -> Option<Range<Sequence>> {
        self.link.mark_dirty();
        self.changes.note_generation(batch.generation, self.entries.fresh.next_seq());
        match record {
            Record::Reserve { end, .. } => self.entries.fresh.skip_to(*end),
            Record::Taken { end, .. } => self.deliveries.apply(*end),
            Record::Append { entries, .. } => entries.iter().for_each(|entry| append(self, *entry, batch)),
            Record::Settle { entries, .. } => {
                entries.iter().for_each(|entry| settle(self, *entry));
                let seqs = || entries.iter().map(|entry| entry.seq);
                return Some(seqs().min()?..seqs().max()?.next());
            }
            Record::Count { entries, .. } => {
                for entry in entries.iter() {
                    if self.entries.is_fresh(entry.seq, &self.chain) {
                        self.counts.set(entry.seq, entry.count);
                    }
                }
            }
            // A snapshot that reaches beyond a purge was taken after it.
            Record::Purge { end, unacked, .. } if *end >= self.next_seq() => purge(self, *end, unacked),
            Record::Trim { end, removed, .. } => trim(self, *end, *removed),
            Record::Purge { .. } | Record::Drop { .. } | Record::Define { .. } | Record::ReserveLogs { .. } => {}
        }
        None
    }

    /// Call this before anything else is done with the log. Doing it once for many records keeps their cost linear.
    pub(crate) fn finish_applying(&mut self, settled: Range<Sequence>) {
        self.entries.fresh.sweep(settled);
        self.entries.close_gap_if_empty(&self.chain);
        self.changes.note_recorded(self.entries.fresh.next_seq());
        self.journal_changes(true);
    }
}

fn append(log: &mut Log, EntryBody { seq, body }: EntryBody, batch: &BatchContext<'_>) {
    if seq >= log.next_seq() {
        log.entries.fresh.skip_to(seq);
        let index = body.0 as usize;
        let entry = Entry::pushed(seq, batch.bodies[index].clone(), Some(batch.body_ids[index]));
        log.share.note_added(entry.resident_bytes());
        log.entries.push(entry);
    }
}

fn settle(log: &mut Log, size: EntrySize) {
    if let Some(entry) = log.entries.remove_fresh(size, true, &log.chain) {
        log.stop_counting(&entry);
    }
}

fn purge(log: &mut Log, end: Sequence, unacked: &[EntrySize]) {
    log.entries.fresh.skip_to(end);
    let kept = Vec::from_iter(unacked.iter().copied().filter(|entry| log.entries.is_fresh(entry.seq, &log.chain)));
    log.entries.keep_only_fresh(&kept, &mut log.chain);
    log.counts.keep_only(kept.iter().map(|entry| entry.seq));
}

fn trim(log: &mut Log, end: Sequence, removed: Tally) {
    log.entries.fresh.sweep(Sequence::FIRST..end);
    log.entries.trim_below(end, removed, &mut log.chain);
}
