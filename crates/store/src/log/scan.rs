//! Reading a log without taking from it.

use std::collections::VecDeque;

use super::chain::Cursor;
use super::entry::Entry;
use super::{Log, Next};
use crate::error::Result;
use crate::reads::{ChunkSlot, Read, ReadJob, ReadPurpose};
use crate::segment::{ReadPlan, SegmentId, SegmentRecord};
use crate::{Charge, MemoryUse, Payload, Sequence};

/// A ready entry, as a scanner has seen it.
#[derive(Clone, Copy, Debug)]
pub struct Scanned<'a> {
    /// Its number.
    pub seq: Sequence,
    /// Its contents.
    pub payload: &'a Payload,
    /// Whether it survives a restart.
    pub persistent: bool,
}

impl<'a> Scanned<'a> {
    fn of(entry: &'a Entry) -> Option<Self> {
        Some(Self { seq: entry.seq, payload: entry.payload.as_ref()?, persistent: entry.persistent })
    }
}

/// A reader's place among the ready entries of one log. It buffers at most one small chunk.
pub struct Scanner {
    /// The next entry is the first ready one at or after this.
    seq: Sequence,
    buffer: VecDeque<SegmentRecord>,
    buffer_charge: Option<Charge>,
    last_read: Option<FinishedRead>,
    reading: Option<Box<PendingRead>>,
}

#[derive(Clone, Copy)]
struct FinishedRead {
    segment: SegmentId,
    end: Cursor,
}

struct PendingRead {
    plan: ReadPlan,
    slot: ChunkSlot,
}

/// A stretch of the log that has to be read from disk.
struct Stretch {
    start: Cursor,
    end: Sequence,
    /// Otherwise it is the gap, which may have dead records in it.
    is_one_taken_entry: bool,
}

/// Where the next ready entry is.
enum Location<'a> {
    Memory(Scanned<'a>),
    Disk(Stretch),
    Nowhere,
}

impl Scanner {
    /// A scanner that starts at the first ready entry at or after `seq`.
    pub fn at(seq: Sequence) -> Self {
        Self { seq, buffer: VecDeque::new(), buffer_charge: None, last_read: None, reading: None }
    }

    /// The next entry is the first ready one at or after this.
    pub fn seq(&self) -> Sequence {
        self.seq
    }

    /// Passes over what is before `seq`. It never moves back.
    #[inline]
    pub fn move_to(&mut self, seq: Sequence) {
        self.seq = self.seq.max(seq);
        while self.buffer.pop_front_if(|record| record.seq < self.seq).is_some() {}
        if self.buffer.is_empty() && self.buffer_charge.take().is_some() {
            self.buffer = VecDeque::new();
        }
    }

    /// Whether it waits for a read from disk.
    pub fn is_loading(&self) -> bool {
        self.reading.as_ref().is_some_and(|read| read.slot.lock().is_none())
    }

    /// Call this when its reader can take no more for now. If memory is short, what has been read ahead is dropped, and
    /// will be read again.
    pub fn pause(&mut self, log: &Log) {
        self.finish_read(log);
        if log.link.shared.memory.account.is_full(MemoryUse::ReadAhead)
            && let (Some(first), Some(last_read)) = (self.buffer.front(), &mut self.last_read)
        {
            last_read.end = Cursor { seq: first.seq, offset: first.offset };
            self.buffer = VecDeque::new();
            self.buffer_charge = None;
        }
    }

    pub(super) fn peek<'a>(&'a mut self, log: &'a Log) -> Next<Scanned<'a>> {
        if !self.finish_read(log) {
            return Next::Loading;
        }
        loop {
            let stretch = match self.locate(log) {
                Location::Memory(scanned) => return Next::Ready(scanned),
                Location::Nowhere => return Next::Nothing,
                Location::Disk(stretch) => stretch,
            };
            self.move_to(stretch.start.seq);
            let Some(record) = self.buffer.front() else {
                if self.start_read(log, &stretch) {
                    return Next::Loading;
                }
                continue;
            };
            if record.seq >= stretch.end {
                self.seq = stretch.end;
            } else if stretch.is_one_taken_entry || !log.entries.fresh.dead().contains(record) {
                break;
            } else {
                self.seq = record.seq.next();
            }
        }
        let record = &self.buffer[0];
        Next::Ready(Scanned { seq: record.seq, payload: &record.payload, persistent: record.persistent })
    }

    #[inline]
    fn locate<'a>(&self, log: &'a Log) -> Location<'a> {
        let entries = &log.entries;
        if let Some(entry) = entries.taken.first_aside_from(self.seq).or(entries.fresh.head.first_from(self.seq)) {
            return match Scanned::of(entry) {
                Some(scanned) => Location::Memory(scanned),
                None => {
                    Location::Disk(Stretch { start: entry.into(), end: entry.seq.next(), is_one_taken_entry: true })
                }
            };
        }
        if let Some(gap) = entries.fresh.gap() {
            let end = entries.fresh.gap_end(log.chain.end());
            if self.seq.max(gap.seq) < end {
                return Location::Disk(Stretch { start: gap, end, is_one_taken_entry: false });
            }
        }
        entries.fresh.tail.first_from(self.seq).and_then(Scanned::of).map_or(Location::Nowhere, Location::Memory)
    }

    /// Starts a read and returns true, or else moves past numbers that have no record.
    fn start_read(&mut self, log: &Log, stretch: &Stretch) -> bool {
        let segment = log.chain.first_live_from(self.seq).filter(|segment| segment.seqs.start < stretch.end);
        let Some(segment) = segment else {
            self.seq = stretch.end;
            return false;
        };
        let last_end = self.last_read.filter(|read| read.segment == segment.id).map(|read| read.end);
        if let Some(last_end) = last_end
            && last_end.seq > self.seq
        {
            self.seq = last_end.seq.min(stretch.end);
            return false;
        }
        // Start from the furthest place that is known within this segment.
        let known = last_end.into_iter().chain([stretch.start]).filter(|place| place.seq > segment.seqs.start);
        let offset = known.map(|place| place.offset).max().unwrap_or(0);
        let skipped = log.entries.fresh.dead().settled.within(self.seq.max(segment.seqs.start)..segment.seqs.end);
        let plan = ReadPlan { skipped, ..segment.read_plan(self.seq, offset, log.share.read_limit(&log.link) / 4) };
        let slot = ChunkSlot::default();
        let read = Read { log: log.link.log.clone(), purpose: ReadPurpose::Scan(plan.clone(), slot.clone()) };
        log.link.shared.reads.push(ReadJob::Planned(read));
        self.reading = Some(PendingRead { plan, slot }.into());
        true
    }

    /// Buffers the result of any read that was started. Returns false if that read is still under way.
    #[inline]
    fn finish_read(&mut self, log: &Log) -> bool {
        let Some(PendingRead { plan, slot }) = self.reading.as_deref() else { return true };
        let Some((chunk, _in_transit)) = slot.lock().take() else { return false };
        if log.chain.segment_of(plan).is_some() {
            self.last_read = Some(FinishedRead { segment: plan.segment, end: Cursor::after(&chunk) });
            self.buffer_charge =
                Some(log.link.shared.memory.account.charge(MemoryUse::ReadAhead, chunk.memory_bytes()));
            self.buffer = chunk.records.into();
        }
        self.reading = None;
        true
    }
}

/// See [`Log::read_recovered`].
pub(super) fn read_recovered(log: &Log, mut visit: impl FnMut(&Payload)) -> Result<()> {
    let shared = &log.link.shared;
    let fresh = &log.entries.fresh;
    let mut reader = shared.segments.reader.lock();
    for (_, plan) in log.live_segments() {
        reader.read_to_end(plan, |chunk| {
            chunk
                .records
                .iter()
                .filter(|record| !fresh.dead().contains(record))
                .for_each(|record| visit(&record.payload));
            Ok(())
        })?;
    }
    for payload in fresh.tail.iter().filter_map(|entry| entry.payload.as_ref()) {
        visit(payload);
    }
    Ok(())
}
