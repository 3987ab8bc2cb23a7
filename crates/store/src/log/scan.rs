//! Reading a log without taking from it, and trimming one that is only ever read that way.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::chain::Cursor;
use super::entry::{Entry, Tally, position};
use super::{Log, Next};
use crate::Payload;
use crate::error::Result;
use crate::paging::ReadJob;
use crate::segment::{Chunk, ReadPlan, SegmentId, Stored};

/// Or a client could have a file made for each message.
const SMALLEST_SEGMENT_BYTES: u64 = 64 * 1024;

/// A reader's place among the ready entries of one log. It buffers at most one small chunk.
pub struct Scanner {
    /// The next entry is the first ready one at or after this.
    pub seq: u64,
    buffer: VecDeque<Stored>,
    /// Where the last read ended, and in which file.
    resume: Option<(SegmentId, Cursor)>,
    reading: Option<(ReadPlan, Arc<Mutex<Option<Chunk>>>)>,
}

impl Entry {
    fn scanned(&self) -> Next<Scanned<'_>> {
        let scanned = |payload| Next::Ready(Scanned { seq: self.seq, payload, persistent: self.persistent });
        self.payload.as_ref().map_or(Next::Nothing, scanned)
    }
}

impl Scanner {
    /// Only move `seq` forwards afterwards.
    pub fn at(seq: u64) -> Self {
        Self { seq, buffer: VecDeque::new(), resume: None, reading: None }
    }
}

/// A ready entry, as a scanner has seen it.
#[derive(Clone, Copy, Debug)]
pub struct Scanned<'a> {
    pub seq: u64,
    pub payload: &'a Payload,
    pub persistent: bool,
}

impl Log {
    /// The first ready entry at or after `scanner.seq`.
    pub fn scan<'a>(&'a self, scanner: &'a mut Scanner) -> Next<Scanned<'a>> {
        if let Some((plan, slot)) = &scanner.reading {
            let Some(chunk) = slot.lock().take() else { return Next::Loading };
            if self.chain.from(plan.seqs.start).first().is_some_and(|segment| segment.id == plan.segment) {
                scanner.resume = Some((plan.segment, Cursor { seq: chunk.next_seq, offset: chunk.next_offset }));
                scanner.buffer = chunk.records.into();
            }
            scanner.reading = None;
        }
        loop {
            let in_head = self.head.get(position(&self.head, scanner.seq));
            let returned = self.returned.range(scanner.seq..).next().and_then(|&seq| self.taken.get(seq));
            // What to look for on disk: from where, up to which number, and whether it is known to be live.
            let (from, end, is_live) = match (returned.or(in_head), self.gap) {
                (Some(entry), _) if entry.payload.is_some() => return entry.scanned(),
                (Some(evicted), _) => (Cursor::from(evicted), evicted.seq + 1, true),
                (None, Some(gap)) if scanner.seq.max(gap.seq) < self.gap_end() => (gap, self.gap_end(), false),
                (None, _) => {
                    let entry = self.tail.get(position(&self.tail, scanner.seq));
                    return entry.map_or(Next::Nothing, Entry::scanned);
                }
            };
            scanner.seq = scanner.seq.max(from.seq);
            while scanner.buffer.pop_front_if(|record| record.seq < scanner.seq).is_some() {}
            match scanner.buffer.front().map(|record| (record.seq, is_live || self.is_live_in_gap(record))) {
                Some((seq, _)) if seq >= end => scanner.seq = end,
                Some((seq, false)) => scanner.seq = seq + 1,
                Some((_, true)) => break,
                None if self.request_scan(scanner, from, end) => return Next::Loading,
                None => {}
            }
        }
        let Stored { seq, payload, persistent, .. } = &scanner.buffer[0];
        Next::Ready(Scanned { seq: *seq, payload, persistent: *persistent })
    }

    /// Starts a read for the scanner, or else moves it past numbers that have no record.
    fn request_scan(&self, scanner: &mut Scanner, from: Cursor, end: u64) -> bool {
        let Some(segment) = self.chain.first_live_from(scanner.seq).filter(|segment| segment.seqs.start < end) else {
            scanner.seq = end;
            return false;
        };
        let resume = scanner.resume.filter(|(id, _)| *id == segment.id).map(|(_, cursor)| cursor);
        if let Some(resume) = resume.filter(|resume| resume.seq > scanner.seq) {
            scanner.seq = resume.seq.min(end);
            return false;
        }
        let known = resume.into_iter().chain([from]).filter(|cursor| cursor.seq > segment.seqs.start);
        let offset = known.map(|cursor| cursor.offset).max().unwrap_or(0);
        let (plan, slot) = (segment.read_plan(offset, self.most_to_read() / 4), Arc::default());
        self.shared.reads.lock().push_back(ReadJob::Scan(self.this.clone(), plan.clone(), Arc::clone(&slot)));
        self.shared.read_wanted.raise();
        scanner.reading = Some((plan, slot));
        true
    }

    /// Reads every entry of a log that has just been recovered, waiting for the disk. Damage is reported later, when
    /// the entries are taken.
    pub fn read_recovered(&self, mut visit: impl FnMut(&Payload)) -> Result<()> {
        let mut files = self.shared.segment_reader.lock();
        for segment in self.chain.segments.iter().filter(|segment| segment.live.count > 0) {
            let mut plan = segment.read_plan(0, self.shared.config.chunk_bytes);
            while let Some(chunk) = files.read_on(&mut plan)? {
                chunk
                    .records
                    .iter()
                    .filter(|record| self.is_live_in_gap(record))
                    .for_each(|record| visit(&record.payload));
            }
        }
        self.tail.iter().filter_map(|entry| entry.payload.as_ref()).for_each(visit);
        Ok(())
    }

    /// A place at or shortly before the first entry whose time is `time` or later.
    pub fn seq_near_time(&self, time: u64) -> u64 {
        let segment = self.chain.segments.iter().find(|segment| segment.newest >= time);
        segment.map_or(self.chain.end, |segment| segment.seqs.start)
    }

    /// Makes segments smaller than usual, so that [`Log::trim`] works in finer steps.
    pub fn limit_segment_bytes(&mut self, bytes: u64) {
        self.chain.segment_bytes =
            bytes.max(SMALLEST_SEGMENT_BYTES).min(self.shared.config.segment_bytes.into()) as u32;
    }

    /// Drops whole segments from the front of a log that nothing is taken from, but never the last.
    ///
    /// `is_surplus` is given the latest time in the oldest segment, and what would be left without it. Trimming is
    /// not journalled: after a crash the segment may be back, to be trimmed again.
    pub fn trim(&mut self, is_surplus: impl Fn(u64, Tally) -> bool) {
        while let Some(oldest) = self.chain.first_live_from(self.fresh_start()) {
            let (seqs, mut rest) = (oldest.seqs.clone(), self.ready);
            rest -= oldest.live;
            if rest.count == 0 || seqs.end == self.chain.end || !is_surplus(oldest.newest, rest) {
                return;
            }
            self.ready = rest;
            self.chain.recount(seqs.clone(), std::iter::empty());
            while let Some(entry) = self.tail.pop_front_if(|entry| entry.seq < seqs.end) {
                self.resident -= entry.cost();
            }
            self.gap = self.gap.map(|_| Cursor { seq: seqs.end, offset: 0 });
            self.close_gap_if_empty();
            self.touch();
        }
    }
}
