//! A log's side of moving entries to and from its segments: what to move, and what has changed once it has been.
//!
//! The log is unlocked between a plan and its result, so each result is checked against what is there by then.

use super::Log;
use super::chain::{Cursor, Segment};
use super::entry::{ENTRY_OVERHEAD_BYTES, Entry, State, position};
use crate::memory::Pool;
use crate::paging::ReadJob;
use crate::segment::{Chunk, RECORD_HEADER_BYTES, ReadPlan, SegmentId, Stored};

/// How many entries are sampled to see how widely a log's payloads are shared.
const SHARING_SAMPLES: usize = 16;
/// With more slots than this to spare, a deque gives them back.
const SPARE_SLOTS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
    /// Payloads for taken entries, from this one on.
    Taken(u64),
    /// The start of the gap, which was here.
    Gap(Cursor),
}

impl Log {
    pub(super) fn set_charge(&mut self, pool: Pool, charge: usize) {
        let (old_pool, old_charge) = std::mem::replace(&mut self.charged, (pool, charge));
        let budget = self.shared.budget(pool);
        if old_pool == pool {
            budget.add(charge as i64 - old_charge as i64);
        } else {
            self.shared.budget(old_pool).add(-(old_charge as i64));
            budget.add(charge as i64);
        }
        if charge > 0 && !std::mem::replace(&mut self.is_listed_resident, true) {
            self.shared.resident.lock().push(self.this.clone());
        }
        if charge > 0 && budget.room() < 0 {
            self.shared.spill_wanted.raise();
        }
    }

    /// Charges the log only its share of payloads that others hold too. Returns its pool and charge, or `None` if it
    /// has nothing in memory and is to leave the list.
    ///
    /// New entries are charged in full, so memory cannot grow by more than a budget before the next look.
    pub(crate) fn reprice(&mut self) -> Option<(Pool, usize)> {
        let (mut full, mut share) = (1, 1);
        for entries in [&self.taken.slots, &self.tail] {
            let samples = entries.iter().step_by(entries.len() / SHARING_SAMPLES + 1);
            for payload in samples.filter_map(|entry| entry.payload.as_ref()) {
                full += payload.stored().len() + ENTRY_OVERHEAD_BYTES;
                share += payload.stored().len() / payload.holders() + ENTRY_OVERHEAD_BYTES;
            }
        }
        let shareable = (self.resident - self.head_bytes) as u128;
        let charge = self.head_bytes + (shareable * share as u128).div_ceil(full as u128) as usize;
        self.shared.budget(self.charged.0).add(charge as i64 - self.charged.1 as i64);
        self.charged.1 = charge;
        self.is_listed_resident = charge > 0;
        if charge == 0 {
            self.shrink();
        }
        self.is_listed_resident.then_some(self.charged)
    }

    /// Gives back the slots that a burst has left behind.
    pub(super) fn shrink(&mut self) {
        for entries in [&mut self.taken.slots, &mut self.head, &mut self.tail] {
            entries.shrink_to(SPARE_SLOTS.max(entries.len() * 2));
        }
        self.unjournalled.appended.shrink_to(SPARE_SLOTS);
        self.unjournalled.settled.shrink_to(SPARE_SLOTS);
    }

    /// The entries in memory from `seq` on, in order.
    pub(super) fn entries_from(&self, seq: u64) -> impl DoubleEndedIterator<Item = &Entry> {
        let parts = [&self.taken.slots, &self.head, &self.tail].into_iter();
        parts.flat_map(move |part| part.range(position(part, seq)..)).filter(|entry| entry.state != State::Removed)
    }

    /// The next unwritten entries below `end`, with the places that they will have in a segment.
    pub(crate) fn plan_write(&mut self, end: u64) -> Option<(SegmentId, Vec<Stored>)> {
        let first_seq = self.entries_from(self.chain.end).next().filter(|entry| entry.seq < end)?.seq;
        let segment_bytes = self.chain.segment_bytes;
        if !self.chain.segments.last().is_some_and(|last| last.is_open && last.len < segment_bytes) {
            self.chain.segments.push(Segment::new(self.shared.allocate_segment_id(), first_seq));
        }
        self.touch();
        let segment = self.chain.segments.last()?;
        let limit = (segment.len as usize + self.shared.config.chunk_bytes).min(segment_bytes as usize);
        let (mut offset, mut records) = (segment.len, Vec::new());
        for entry in self.entries_from(first_seq).take_while(|entry| entry.seq < end) {
            let payload = entry.payload.clone().expect("only written entries are evicted");
            let next_offset = offset + (RECORD_HEADER_BYTES + payload.stored().len()) as u32;
            records.push(Stored { seq: entry.seq, offset, persistent: entry.persistent, payload });
            offset = next_offset;
            if offset as usize >= limit {
                break;
            }
        }
        Some((segment.id, records))
    }

    /// The entries that are still there are now on disk too.
    pub(crate) fn record_write(&mut self, records: &[Stored]) {
        let (Some(segment), Some(last)) = (self.chain.segments.last_mut(), records.last()) else { return };
        let start = std::mem::replace(&mut self.chain.end, last.seq + 1);
        (segment.seqs.end, segment.len, segment.is_unsynced) = (last.seq + 1, last.end(), true);
        for record in records {
            segment.written += super::Tally::one(record.payload.weight());
            segment.newest = segment.newest.max(record.payload.time());
        }
        let mut records = records.iter();
        for part in [&mut self.taken.slots, &mut self.tail] {
            let written = part.range_mut(position(part, start)..position(part, last.seq + 1));
            for entry in written.filter(|entry| entry.state != State::Removed) {
                entry.offset = records.find(|record| record.seq == entry.seq).expect("it was planned").offset;
                segment.add(entry);
            }
        }
    }

    /// Drops from memory what is on disk, except the head.
    pub(crate) fn evict_written(&mut self) {
        let (before, end) = (self.resident, self.chain.end);
        let start = self.evicted_below.min(end);
        let slots = &mut self.taken.slots;
        for entry in slots.range_mut(position(slots, start)..position(slots, end)) {
            self.resident -= entry.cost();
            entry.payload = None;
        }
        self.evicted_below = end.min(self.fresh_start());
        while let Some(entry) = self.tail.pop_front_if(|entry| entry.seq < end) {
            self.gap.get_or_insert(Cursor::from(&entry));
            self.resident -= entry.cost();
        }
        self.discharge(before);
    }

    pub(crate) fn evict_head(&mut self) {
        if let Some(first) = self.head.front() {
            let before = self.resident;
            self.gap = Some(first.into());
            self.resident -= std::mem::take(&mut self.head_bytes);
            (self.head, self.last_read_bytes) = Default::default();
            self.discharge(before);
        }
    }

    /// Lowers the charge in proportion to what was evicted.
    fn discharge(&mut self, resident_before: usize) {
        let (pool, charge) = self.charged;
        self.set_charge(
            pool,
            (charge as u128 * self.resident as u128).div_ceil(resident_before.max(1) as u128) as usize,
        );
        if self.tail.is_empty() {
            self.shrink();
        }
    }

    /// The first sequence number that has not been taken.
    pub(super) fn fresh_start(&self) -> u64 {
        let seq_of = |entry: &Entry| entry.seq;
        self.head
            .front()
            .map(seq_of)
            .or(self.gap.map(|gap| gap.seq))
            .or(self.tail.front().map(seq_of))
            .unwrap_or(self.next_seq)
    }

    /// The first sequence number after the gap.
    pub(super) fn gap_end(&self) -> u64 {
        self.tail.front().map_or(self.chain.end, |entry| entry.seq.min(self.chain.end))
    }

    /// Whether a record in the gap still stands for an entry.
    pub(super) fn is_live_in_gap(&self, record: &Stored) -> bool {
        (record.persistent || record.seq >= self.restart_seq) && !self.skipped.contains(record.seq)
    }

    /// Less when many logs are being read at once.
    pub(super) fn most_to_read(&self) -> usize {
        let most = self.shared.config.chunk_bytes;
        (self.shared.budget(self.charged.0).room().max(0) as usize / 16).clamp(most / 64, most)
    }

    #[inline]
    pub(super) fn request_refill(&mut self) {
        if !std::mem::replace(&mut self.is_loading, true) {
            self.shared.reads.lock().push_back(ReadJob::Refill(self.this.clone()));
            self.shared.read_wanted.raise();
        }
    }

    pub(crate) fn plan_refill(&mut self) -> Option<(ReadPlan, Purpose)> {
        let plan = self.plan_taken_read().or_else(|| self.plan_gap_read());
        self.is_loading = plan.is_some();
        plan
    }

    fn plan_taken_read(&mut self) -> Option<(ReadPlan, Purpose)> {
        let entry = self.taken.get(self.wanted.take()?).filter(|entry| entry.payload.is_none())?;
        // Requeued entries come in runs, or else alone.
        let len = self.most_to_read().min(self.returned.len().max(8) * (entry.weight as usize + ENTRY_OVERHEAD_BYTES));
        Some((self.chain.from(entry.seq).first()?.read_plan(entry.offset, len), Purpose::Taken(entry.seq)))
    }

    fn plan_gap_read(&mut self) -> Option<(ReadPlan, Purpose)> {
        self.close_gap_if_empty();
        let gap = self.gap?;
        // Reads start small and double, so that a glance at the front costs little.
        self.last_read_bytes =
            (self.last_read_bytes * 2).max(self.shared.config.chunk_bytes / 64).min(self.most_to_read());
        let segment = self.chain.first_live_from(gap.seq)?;
        let offset = if gap.seq > segment.seqs.start { gap.offset } else { 0 };
        Some((segment.read_plan(offset, self.last_read_bytes), Purpose::Gap(gap)))
    }

    pub(crate) fn refill(&mut self, plan: &ReadPlan, purpose: Purpose, chunk: Chunk) {
        self.is_loading = false;
        if self.chain.from(plan.seqs.start).first().is_none_or(|segment| segment.id != plan.segment) {
            return;
        }
        match purpose {
            Purpose::Taken(seq) => self.refill_taken(seq, chunk),
            Purpose::Gap(cursor) if self.gap == Some(cursor) => self.refill_head(plan, cursor, chunk),
            Purpose::Gap(_) => {}
        }
    }

    fn refill_taken(&mut self, wanted: u64, chunk: Chunk) {
        for record in chunk.records {
            if let Some(entry) = self.taken.get_mut(record.seq).filter(|entry| entry.payload.is_none()) {
                entry.payload = Some(record.payload);
                let cost = entry.cost();
                self.grow(cost);
                self.evicted_below = self.evicted_below.min(record.seq);
            }
        }
        // If the entry is still empty, its record is damaged.
        if self.taken.get(wanted).is_some_and(|entry| entry.payload.is_none()) {
            self.returned.remove(&wanted);
            if let Some(entry) = self.taken.change_state(wanted, State::Returned, State::Held) {
                self.ready -= entry.tally();
            }
            self.settle(wanted);
        }
    }

    fn refill_head(&mut self, plan: &ReadPlan, cursor: Cursor, chunk: Chunk) {
        let end = self.gap_end();
        let mut next = Cursor { seq: chunk.next_seq, offset: chunk.next_offset };
        for record in chunk.records {
            if record.seq >= end {
                next = Cursor { seq: record.seq, offset: record.offset };
                break;
            }
            if record.seq >= cursor.seq && self.is_live_in_gap(&record) {
                let entry =
                    Entry { offset: record.offset, ..Entry::new(record.seq, record.payload, record.persistent) };
                self.head_bytes += entry.cost();
                self.grow(entry.cost());
                self.head.push_back(entry);
            }
        }
        self.gap = Some(if next.seq > cursor.seq { next } else { Cursor { seq: cursor.seq, ..next } });
        let segment = &self.chain.from(plan.seqs.start)[0];
        if segment.is_damaged && next.seq >= end.min(segment.seqs.end) {
            self.write_off_damage(segment.seqs.clone());
        }
        self.close_gap_if_empty();
    }

    /// A damaged segment has been read to its end, so whatever did not turn up is lost.
    fn write_off_damage(&mut self, seqs: std::ops::Range<u64>) {
        let before = self.chain.from(seqs.start)[0].live;
        let entries = self.taken.iter().chain(&self.head).chain(&self.tail);
        self.chain.recount(seqs.clone(), entries);
        self.ready += self.chain.from(seqs.start)[0].live;
        self.ready -= before;
        self.touch();
    }

    pub(super) fn close_gap_if_empty(&mut self) {
        let Some(gap) = self.gap else { return };
        let in_memory = self.returned.len() + self.head.len() + self.tail.len();
        let end = self.gap_end();
        let has_records =
            gap.seq < end && self.chain.first_live_from(gap.seq).is_some_and(|next| next.seqs.start < end);
        if self.ready.count == in_memory as u64 || !has_records {
            self.gap = None;
            if self.ready.count != in_memory as u64 {
                // Only a salvaged journal, which lacks some records, leaves the totals wrong.
                let returned = self.taken.iter().filter(|entry| entry.state == State::Returned);
                self.ready = returned.chain(&self.head).chain(&self.tail).map(Entry::tally).sum();
            }
        }
    }

    /// Returns whether the segment is this log's, with something live in it.
    pub(crate) fn note_damage(&mut self, id: SegmentId) -> bool {
        let Some(segment) = self.chain.by_id(id).filter(|segment| segment.live.count > 0) else { return false };
        (segment.is_damaged, segment.is_open) = (true, false);
        true
    }
}
