//! The entries of a log that have been neither taken nor set aside: its head, its gap and its tail.

use std::ops::Range;

use super::chain::Cursor;
use super::entry::Entry;
use super::run::Run;
use crate::segment::{Chunk, SegmentRecord};
use crate::seq_set::SeqSet;
use crate::{Next, Payload, Sequence};

/// Tells which records of a segment no longer stand for an entry.
#[derive(Default)]
pub(crate) struct DeadRecords {
    pub(crate) settled: SeqSet,
    /// Transient records below this are from before a restart.
    pub(super) restart_seq: Sequence,
}

impl DeadRecords {
    #[inline]
    pub(crate) fn contains<P>(&self, record: &SegmentRecord<P>) -> bool {
        let is_lost_in_restart = !record.persistent && record.seq < self.restart_seq;
        is_lost_in_restart || self.settled.contains(record.seq)
    }
}

#[derive(Default)]
pub(super) struct FreshEntries {
    /// What has been read ahead from the gap.
    pub(super) head: Run,
    /// Where the entries start that are on disk only, if there are any.
    gap: Option<Cursor>,
    /// The newest entries.
    pub(super) tail: Run,
    next_seq: Sequence,
    /// The records to pass over when the gap is read.
    dead: DeadRecords,
    /// Numbers that damage has kept from being read. They count as dead until the next start, and are never stored as such.
    lost: Option<Box<SeqSet>>,
    /// No entry from here on is transient.
    transient_end: Sequence,
    /// Entries below this may have been taken before, such as before a restart.
    taken_before: Sequence,
    /// How many at the front have been taken since then, and made fresh again.
    pub(super) rewound: u64,
}

impl FreshEntries {
    /// For a log whose entries are all in its segments, from `start` up to `end`.
    pub(super) fn recovered(start: Cursor, end: Sequence, settled: SeqSet) -> Self {
        Self { gap: Some(start), next_seq: end, dead: DeadRecords { settled, restart_seq: end }, ..Self::default() }
    }

    #[inline]
    pub(super) fn next_seq(&self) -> Sequence {
        self.next_seq
    }

    #[inline]
    pub(super) fn gap(&self) -> Option<Cursor> {
        self.gap
    }

    pub(super) fn dead(&self) -> &DeadRecords {
        &self.dead
    }

    /// Has the entries below `end` count as taken before.
    pub(super) fn assume_taken(&mut self, end: Sequence) {
        self.taken_before = end;
    }

    /// Whether it may have transient entries that are not on disk yet.
    #[inline]
    pub(super) fn has_unwritten_transients(&self, written_end: Sequence) -> bool {
        self.transient_end > written_end
    }

    pub(super) fn lost(&self) -> Option<&SeqSet> {
        self.lost.as_deref()
    }

    pub(super) fn has_lost_entries(&self) -> bool {
        self.lost.is_some()
    }

    /// Gives up the numbers that are not dead already.
    pub(super) fn lose(&mut self, mut seqs: SeqSet) {
        seqs -= &self.dead.settled;
        if !seqs.is_empty() {
            self.dead.settled |= &seqs;
            **self.lost.get_or_insert_default() |= &seqs;
        }
    }

    /// Counts these numbers as settled.
    pub(super) fn settle(&mut self, seqs: &SeqSet) {
        self.dead.settled |= seqs;
    }

    /// Where the first entry is, or would be read from.
    pub(super) fn first_place(&self) -> Option<Cursor> {
        self.head.front().map(Cursor::from).or(self.gap).or(self.tail.front().map(Cursor::from))
    }

    /// Every entry below this has been taken or set aside.
    pub(super) fn start(&self) -> Sequence {
        self.first_place().map_or(self.next_seq, |place| place.seq)
    }

    /// The first sequence number after the gap, given how far the log has been written.
    pub(super) fn gap_end(&self, written_end: Sequence) -> Sequence {
        self.tail.front().map_or(written_end, |entry| entry.seq.min(written_end))
    }

    /// The entry must have [`FreshEntries::next_seq`] as its number.
    #[inline]
    pub(super) fn push(&mut self, entry: Entry) {
        debug_assert_eq!(entry.seq, self.next_seq);
        self.next_seq = self.next_seq.next();
        if !entry.persistent {
            self.transient_end = self.next_seq;
        }
        self.tail.push(entry);
    }

    /// Leaves out the numbers up to `seq`. A segment may come to span them, so they count as settled.
    #[inline]
    pub(super) fn skip_to(&mut self, seq: Sequence) {
        if seq > self.next_seq {
            self.dead.settled.insert_range(self.next_seq..seq);
            self.next_seq = seq;
        }
    }

    #[inline]
    pub(super) fn peek(&self) -> Next<(Sequence, &Payload)> {
        let entry = match (self.head.front(), self.gap, self.tail.front()) {
            (Some(entry), _, _) | (None, None, Some(entry)) => entry,
            (None, Some(_), _) => return Next::Loading,
            (None, None, None) => return Next::Nothing,
        };
        Next::Ready((entry.seq, entry.payload.as_ref().expect("only taken entries are evicted")))
    }

    /// Removes the entry that [`FreshEntries::peek`] has just found.
    #[inline(always)]
    pub(super) fn pop(&mut self) -> Entry {
        let run = if self.head.is_empty() { &mut self.tail } else { &mut self.head };
        let entry = run.pop().expect("peek found an entry");
        self.rewound = self.rewound.saturating_sub(1);
        Entry { was_taken: entry.seq < self.taken_before, ..entry }
    }

    /// Adds an entry that has been taken before, and is earlier than all the others. If it has been written, only its
    /// place on disk is kept.
    pub(super) fn push_front(&mut self, entry: Entry, written_end: Sequence) {
        let between = entry.seq.next()..self.start();
        if !between.is_empty() {
            self.dead.settled.insert_range(between);
        }
        self.taken_before = self.taken_before.max(entry.seq.next());
        self.rewound += 1;
        if entry.seq < written_end {
            self.head = Run::default();
            self.gap = Some((&entry).into());
        } else {
            debug_assert!(self.gap.is_none() && self.head.is_empty(), "nothing after an unwritten entry is written");
            self.tail.push_front(entry);
        }
    }

    /// Returns the entries that were in memory.
    pub(super) fn clear(&mut self) -> [Run; 2] {
        self.gap = None;
        self.dead.settled = SeqSet::default();
        self.lost = None;
        self.rewound = 0;
        [std::mem::take(&mut self.head), std::mem::take(&mut self.tail)]
    }

    /// Whether the entry is in the head or the tail.
    pub(super) fn has_in_memory(&self, seq: Sequence) -> bool {
        [&self.head, &self.tail]
            .into_iter()
            .filter_map(|run| run.first_from(seq))
            .any(|entry| entry.seq == seq && entry.payload.is_some())
    }

    /// Removes an entry from memory, or else `from_gap` if that is given. [`FreshEntries::sweep`] must follow.
    #[inline]
    pub(super) fn remove(&mut self, seq: Sequence, from_gap: impl FnOnce(&Self) -> Option<Entry>) -> Option<Entry> {
        let entry = self.head.vacate(seq).or_else(|| self.tail.vacate(seq)).or_else(|| from_gap(self))?;
        // Its record stays in its segment, or may be on its way there, and must not be read as live.
        self.dead.settled.insert(seq);
        Some(entry)
    }

    /// Settles all entries but those that are `kept`, which ascend.
    pub(super) fn keep_only(&mut self, kept: impl Iterator<Item = Sequence>) {
        let mut settled = SeqSet::from(self.start()..self.next_seq);
        kept.for_each(|seq| settled.remove(seq));
        for run in [&mut self.head, &mut self.tail] {
            run.retain(|entry| !settled.contains(entry.seq));
        }
        self.dead.settled |= &settled;
    }

    /// Finishes the removals within `seqs`.
    pub(super) fn sweep(&mut self, seqs: Range<Sequence>) {
        self.head.sweep(seqs.clone());
        self.tail.sweep(seqs);
    }

    /// Forgets the dead records that no read of the gap can come across any more.
    pub(super) fn forget_passed_records(&mut self) {
        self.forget_records(Sequence::FIRST..self.start());
    }

    pub(super) fn shrink_dead(&mut self) {
        self.dead.settled.shrink();
    }

    /// For numbers that no read can come across.
    pub(super) fn forget_records(&mut self, seqs: Range<Sequence>) {
        self.dead.settled.remove_range(seqs);
    }

    /// Leaves the part of the tail that has been written to the gap.
    pub(super) fn evict_tail(&mut self, written_end: Sequence) {
        if let Some(first) = self.tail.front().filter(|first| first.seq < written_end) {
            self.gap.get_or_insert(first.into());
            self.tail.drop_below(written_end);
        }
    }

    /// Leaves the head to the gap. Returns whether there was one.
    pub(super) fn evict_head(&mut self) -> bool {
        let Some(first) = self.head.front() else { return false };
        self.gap = Some(first.into());
        self.head = Run::default();
        true
    }

    /// Moves entries from the gap to the head, given a chunk that was read at the gap's start. Returns how far the
    /// chunk reached into the gap.
    pub(super) fn refill_head(&mut self, chunk: Chunk, gap: Range<Sequence>) -> Sequence {
        let mut reached = Cursor::after(&chunk);
        for record in chunk.records {
            if record.seq >= gap.end {
                reached = Cursor { seq: record.seq, offset: record.offset };
                break;
            }
            if record.seq >= gap.start && !self.dead.contains(&record) {
                let entry = Entry::new(record.seq, record.payload, record.persistent);
                self.head.push(Entry { offset: record.offset, ..entry });
            }
        }
        self.gap = Some(Cursor { seq: reached.seq.max(gap.start), offset: reached.offset });
        reached.seq
    }

    pub(super) fn close_gap(&mut self) {
        self.gap = None;
    }

    /// Follows a rewrite of the segment that spans `seqs`.
    pub(super) fn relocate_gap(&mut self, seqs: Range<Sequence>, new_offset: impl Fn(Sequence) -> u32) {
        if let Some(gap) = &mut self.gap
            && seqs.contains(&gap.seq)
        {
            gap.offset = new_offset(gap.seq);
        }
    }

    /// Drops everything below `end`. There must be no head.
    pub(super) fn drop_below(&mut self, end: Sequence) {
        self.tail.drop_below(end);
        if let Some(gap) = self.gap.as_mut().filter(|gap| gap.seq < end) {
            *gap = Cursor { seq: end, offset: 0 };
        }
    }
}
