//! The entries of a log that have been neither taken nor set aside: its head, its gap and its tail.

use std::ops::Range;

use super::chain::Cursor;
use super::entry::Entry;
use super::run::Run;
use super::scan::Scanned;
use crate::segment::{Chunk, SegmentRecord};
use crate::seq_set::SeqSet;
use crate::{Next, Payload, Sequence};

/// Tells which records of a segment no longer stand for an entry.
#[derive(Default)]
pub(crate) struct DeadRecords {
    pub(super) settled: SeqSet,
    /// Transient records below this are from before a restart.
    pub(super) restart_seq: Sequence,
}

impl DeadRecords {
    pub(crate) fn contains(&self, record: &SegmentRecord) -> bool {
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
    /// Entries below this may have been taken before, such as before a restart.
    taken_before: Sequence,
    /// How many at the front have been taken since then, and made fresh again.
    pub(super) rewound: u64,
}

/// What a restart has found, from which [`FreshEntries`] are made.
pub(super) struct RecoveredEntries {
    pub(super) gap: Cursor,
    pub(super) tail: Vec<Entry>,
    pub(super) next_seq: Sequence,
    pub(super) dead: DeadRecords,
    pub(super) taken_before: Sequence,
}

impl From<RecoveredEntries> for FreshEntries {
    fn from(RecoveredEntries { gap, tail, next_seq, dead, taken_before }: RecoveredEntries) -> Self {
        Self { head: Run::default(), gap: Some(gap), tail: tail.into(), next_seq, dead, taken_before, rewound: 0 }
    }
}

impl FreshEntries {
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

    pub(super) fn taken_before(&self) -> Sequence {
        self.taken_before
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
        self.tail.push(entry);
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
            self.dead.settled.insert(between);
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
        self.rewound = 0;
        [std::mem::take(&mut self.head), std::mem::take(&mut self.tail)]
    }

    /// Removes an entry from wherever it is, if it is still there. [`FreshEntries::sweep`] must follow.
    pub(super) fn remove(&mut self, scanned: &Scanned<'_>, is_in_gap: bool) -> Option<Entry> {
        let seq = scanned.seq;
        let entry = match self.head.vacate(seq).or_else(|| self.tail.vacate(seq)) {
            Some(entry) => entry,
            None if is_in_gap && !self.dead.settled.contains(seq) => {
                Entry::new(seq, scanned.payload.clone(), scanned.persistent)
            }
            None => return None,
        };
        // Its record stays in its segment, or may be on its way there, and must not be read as live.
        self.dead.settled.insert(seq..seq.next());
        Some(entry)
    }

    /// Finishes the removals within `seqs`.
    pub(super) fn sweep(&mut self, seqs: Range<Sequence>) {
        self.head.sweep(seqs.clone());
        self.tail.sweep(seqs);
    }

    /// Forgets the dead records that no read of the gap can come across any more.
    pub(super) fn forget_passed_records(&mut self) {
        let start = self.start();
        self.dead.settled.forget_below(start);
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

    /// Drops everything up to the end of a segment. There must be no head.
    pub(super) fn drop_below(&mut self, segment_end: Sequence) {
        self.tail.drop_below(segment_end);
        if let Some(gap) = &mut self.gap {
            *gap = Cursor { seq: segment_end, offset: 0 };
        }
    }
}
