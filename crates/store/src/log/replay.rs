//! Rebuilds a log from its snapshot and the journal's records.

use std::collections::VecDeque;

use super::chain::{Segment, spanning};
use super::entry::{Entry, State, position};
use super::{Log, Snapshot, Tally};
use crate::Payload;
use crate::journal::record::Record;
use crate::seq_set::SeqSet;

#[derive(Default)]
pub(crate) struct Replay {
    snapshot: Snapshot,
    /// The entries from `snapshot.end` on.
    appended: VecDeque<Entry>,
    next_seq: u64,
    /// As in [`Log`], if the journal has anything on this log.
    generation: Option<(u64, u64)>,
    /// Whether the catalog's snapshot would be wrong after a clean stop.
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
        let appended = self.appended.iter().filter(|entry| entry.state != State::Removed).map(Entry::tally);
        self.segments().map(|segment| segment.durable).chain(appended).sum()
    }

    pub(crate) fn apply(&mut self, generation: u64, record: &Record<'_>, bodies: &[Payload]) {
        if self.generation.is_none_or(|(latest, _)| latest != generation) {
            self.generation = Some((generation, self.next_seq));
        }
        match record {
            Record::Append { entries, .. } => {
                for &(seq, body) in entries.iter() {
                    if seq >= self.next_seq {
                        self.appended.push_back(Entry::new(seq, bodies[body.index()].clone(), true));
                        self.next_seq = seq + 1;
                    }
                }
            }
            Record::Settle { entries, .. } => entries.iter().for_each(|&(seq, weight)| self.settle(seq, weight)),
            Record::Mark { marks, .. } => {
                let live: Vec<_> = marks.iter().filter(|(seq, _)| self.is_live(*seq)).copied().collect();
                self.snapshot.marks.extend(live);
            }
            // A snapshot that reaches beyond a purge was taken after it.
            Record::Purge { end, held, .. } if *end >= self.next_seq => self.purge(*end, held),
            _ => {}
        }
    }

    fn appended_mut(&mut self, seq: u64) -> Option<&mut Entry> {
        let index = position(&self.appended, seq);
        self.appended.get_mut(index).filter(|entry| entry.seq == seq && entry.state != State::Removed)
    }

    fn segment_if_live(&mut self, seq: u64) -> Option<&mut Segment> {
        spanning(&mut self.snapshot.segments, seq).filter(|_| !self.snapshot.settled.contains(seq))
    }

    fn is_live(&mut self, seq: u64) -> bool {
        self.appended_mut(seq).is_some() || self.segment_if_live(seq).is_some()
    }

    fn settle(&mut self, seq: u64, weight: u32) {
        self.snapshot.marks.remove(&seq);
        if seq >= self.snapshot.end {
            self.appended_mut(seq).map(Entry::vacate);
            while self.appended.pop_front_if(|entry| entry.state == State::Removed).is_some() {}
        } else if let Some(segment) = self.segment_if_live(seq) {
            segment.durable -= Tally::one(weight);
            self.snapshot.settled.insert(seq..seq + 1);
        }
    }

    fn purge(&mut self, end: u64, held: &[(u64, u32)]) {
        let kept: Vec<_> = held.iter().copied().filter(|(seq, _)| self.is_live(*seq)).collect();
        let is_kept = |seq: u64| kept.binary_search_by_key(&seq, |(seq, _)| *seq).is_ok();
        self.appended.retain(|entry| is_kept(entry.seq));
        self.snapshot.marks.retain(|&seq, _| is_kept(seq));
        self.snapshot.settled = SeqSet::below(self.snapshot.end, kept.iter().map(|(seq, _)| *seq));
        self.snapshot.segments.iter_mut().for_each(|segment| segment.durable = Tally::default());
        for &(seq, weight) in &kept {
            if let Some(segment) = spanning(&mut self.snapshot.segments, seq) {
                segment.durable += Tally::one(weight);
            }
        }
        self.next_seq = end;
    }

    /// Taking is not journalled, so after an unclean stop any entry may have been taken.
    pub(crate) fn assume_all_taken(&mut self) {
        self.is_stale = self.snapshot.taken_before < self.next_seq && self.live().count > 0;
        self.snapshot.taken_before = self.next_seq;
    }

    pub(crate) fn restore(mut self, log: &mut Log) {
        log.ready = self.live();
        self.appended.retain(|entry| entry.state != State::Removed);
        // A segment may come to span the holes between these, and a later replay must not settle them a second time.
        let mut next = self.snapshot.end;
        for seq in self.appended.iter().map(|entry| entry.seq).chain([self.next_seq]) {
            if next < seq {
                self.snapshot.settled.insert(next..seq);
            }
            next = seq + 1;
        }
        self.appended.shrink_to_fit();
        log.grow(self.appended.iter().map(Entry::cost).sum());
        log.tail = self.appended;

        let Snapshot { end, mut segments, start, settled, marks, taken_before } = self.snapshot;
        segments.iter_mut().for_each(|segment| segment.live = segment.durable);
        let has_sparse_segments = segments.iter().any(Segment::is_sparse);
        (log.chain.segments, log.chain.end, log.restart_seq) = (segments, end, end);
        (log.gap, log.skipped, log.marks) = (Some(start), settled, marks);
        (log.next_seq, log.taken_before) = (self.next_seq, taken_before);
        log.close_gap_if_empty();
        log.generation = self.generation.unwrap_or(log.generation);
        if self.generation.is_some() || self.is_stale || has_sparse_segments {
            log.touch();
        }
    }
}
