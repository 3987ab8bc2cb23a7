//! What a log knows of one segment.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use crate::journal::bodies::BodyPlace;
use crate::journal::file::FileNumber;
use crate::segment::{ReadPlan, SegmentId};
use crate::seq_set::SeqSet;
use crate::{Sequence, Tally, Timestamp};

/// A stretch of a segment whose references all lead to one file of the journal. It lasts until the next begins, and may
/// have copies in it too. The fields are stored in the catalog, in this order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct References {
    pub(crate) file: FileNumber,
    pub(crate) first_seq: Sequence,
    /// Where in the segment it starts.
    pub(crate) offset: u32,
    /// How many of its persistent entries are live, or more.
    live_count: u32,
    /// What it has referred to, live or not.
    pub(crate) bytes: u32,
    /// About what its entries that are gone took, whether they were references or copies.
    pub(crate) dropped_bytes: u32,
}

impl References {
    /// So much of the file is surely live.
    pub(crate) fn least_live_bytes(&self) -> u64 {
        self.bytes.saturating_sub(self.dropped_bytes).into()
    }

    fn note_dropped(&mut self, bytes: u64) {
        self.dropped_bytes = self.dropped_bytes.saturating_add(bytes.try_into().unwrap_or(u32::MAX));
    }
}

/// The fields that are not skipped are stored in the catalog, in this order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub(crate) id: SegmentId,
    pub(crate) seqs: Range<Sequence>,
    pub(crate) len: u32,
    /// What its length would be if it had copies only.
    pub(crate) weight: u64,
    /// The latest arrival of any payload in it.
    pub(crate) newest: Timestamp,
    /// Every entry, live or not.
    pub(crate) written: Tally,
    /// The entries that a restart would bring back. That includes those that are lost to damage, which may be mended.
    pub(crate) persistent: Tally,
    /// In order.
    pub(crate) references: Vec<References>,
    /// Its bytes, if it has no file.
    pub(crate) inline: Option<Vec<u8>>,

    /// The entries that have been neither settled nor lost.
    #[serde(skip)]
    pub(crate) live: Tally,
    #[serde(skip)]
    pub(crate) status: Status,
}

/// What is known of a segment only while the store is open.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Status {
    /// Whether it may be appended to. One from before a restart may not: a crash can leave part of a record at its end.
    pub(super) is_open: bool,
    pub(super) is_unsynced: bool,
    pub(super) is_damaged: bool,
    pub(super) is_in_catalog: bool,
    /// Since the last checkpoint.
    pub(super) has_changed: bool,
    pub(super) live_at_last_checkpoint: u64,
}

impl Segment {
    /// Rewriting anything smaller would free no block.
    const SMALLEST_TO_REWRITE_BYTES: u32 = 4096;

    pub(super) fn new(id: SegmentId, first_seq: Sequence, is_inline: bool) -> Self {
        let status = Status { is_open: true, ..Status::default() };
        Self { id, seqs: first_seq..first_seq, inline: is_inline.then(Vec::new), status, ..Self::default() }
    }

    /// Its id, if that names a file.
    pub(crate) fn file(&self) -> Option<SegmentId> {
        self.inline.is_none().then_some(self.id)
    }

    /// To read `len` bytes of entries, from the one at `from` or the first after it.
    pub(crate) fn read_plan(&self, from: Sequence, offset: u32, len: usize) -> ReadPlan {
        ReadPlan {
            segment: self.id,
            inline: self.inline.clone(),
            segment_len: self.len,
            segment_weight: self.weight,
            seqs: self.seqs.clone(),
            from,
            offset,
            skipped: SeqSet::default(),
            len,
        }
    }

    /// To read it from its start, `len` bytes at a time, except the entries that are `skipped`.
    pub(crate) fn whole_plan(&self, skipped: SeqSet, len: usize) -> ReadPlan {
        ReadPlan { skipped, ..self.read_plan(self.seqs.start, 0, len) }
    }

    /// What an entry takes beyond its message's body, on average.
    fn overhead_each(&self) -> u64 {
        self.weight.saturating_sub(self.written.body_bytes) / self.written.count.max(1)
    }

    #[inline]
    fn references_at(&mut self, seq: Sequence) -> Option<&mut References> {
        let after = self.references.partition_point(|references| references.first_seq <= seq);
        self.references.get_mut(after.checked_sub(1)?)
    }

    /// Notes that the latest entry, which is still to be [added](Self::add), refers to `place`.
    #[inline]
    pub(super) fn refer(&mut self, entry: &Entry, place: BodyPlace) {
        let bytes = (place.extent().end - place.extent().start) as u32;
        match self.references.last_mut() {
            Some(last) if last.file == place.file => last.bytes = last.bytes.saturating_add(bytes),
            _ => {
                let (file, first_seq, offset) = (place.file, entry.seq, entry.offset);
                self.references.reserve_exact(self.references.len() / 4 + 1);
                self.references.push(References { file, first_seq, offset, live_count: 0, bytes, dropped_bytes: 0 });
            }
        }
    }

    /// Counts an entry as live.
    #[inline]
    pub(super) fn add(&mut self, entry: &Entry) {
        self.live += entry.tally();
        if entry.persistent {
            self.persistent += entry.tally();
            if let Some(references) = self.references_at(entry.seq) {
                references.live_count += 1;
            }
        }
    }

    /// Stops counting an entry that has been settled.
    #[inline]
    pub(super) fn remove(&mut self, seq: Sequence, tally: Tally, persistent: bool) {
        self.live -= tally;
        if persistent {
            self.persistent -= tally;
            self.status.has_changed = true;
            let bytes = if self.references.is_empty() { 0 } else { tally.body_bytes + self.overhead_each() };
            if let Some(references) = self.references_at(seq) {
                references.live_count = references.live_count.saturating_sub(1);
                references.note_dropped(bytes);
            }
        }
    }

    /// Stops counting its entries below `end`, which are persistent and come to `removed`.
    pub(super) fn remove_below(&mut self, end: Sequence, removed: Tally) {
        self.live -= removed;
        self.persistent -= removed;
        self.status.has_changed = true;
        for references in self.references.iter_mut().take_while(|references| references.first_seq < end) {
            references.note_dropped(references.bytes.into());
        }
    }

    /// Stops counting any entry.
    pub(super) fn remove_all(&mut self) {
        self.remove_below(Sequence::MAX, Tally { count: u64::MAX, body_bytes: u64::MAX });
        self.references.iter_mut().for_each(|references| references.live_count = 0);
    }

    /// Lets go of the files of the journal that it no longer needs.
    pub(super) fn forget_dead_references(&mut self) {
        self.references.retain(|references| references.live_count > 0);
    }

    /// Whether less than half of it is live.
    pub(super) fn is_sparse(&self) -> bool {
        self.live.count > 0
            && !self.status.is_damaged
            && self.inline.is_none()
            && self.len > Self::SMALLEST_TO_REWRITE_BYTES
            && (self.live.body_bytes + self.live.count * self.overhead_each()) * 2 < self.weight
    }
}
