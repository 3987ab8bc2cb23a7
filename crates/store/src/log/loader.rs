//! Decides what a log reads back from its segments next.

use super::chain::{Chain, Cursor};
use super::entries::Entries;
use super::entry::ENTRY_OVERHEAD_BYTES;
use super::fresh::FreshEntries;
use super::link::StoreLink;
use super::taken::TakenEntries;
use crate::Sequence;
use crate::reads::ReadJob;
use crate::segment::ReadPlan;

/// A read for a taken entry has room for at least this many of its size, because entries are often put back in runs.
const FEWEST_ENTRIES_PER_READ: usize = 8;

/// A read, and what its result is for.
pub(crate) struct Refill {
    pub(crate) plan: ReadPlan,
    pub(super) target: Target,
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    /// The payloads of taken entries, from this one on.
    Taken(Sequence),
    /// The head, from the gap that started here.
    Head(Cursor),
}

/// A log has at most one refill under way.
#[derive(Default)]
pub(super) struct Loader {
    is_loading: bool,
    /// The size of the last read for the head.
    read_ahead_bytes: usize,
    /// A taken entry whose payload is needed again.
    wanted: Option<Sequence>,
}

impl Loader {
    /// Asks for more of the gap once half of the last read has been used.
    #[inline]
    pub(super) fn read_ahead(&mut self, link: &StoreLink, head_bytes: usize) {
        if head_bytes * 2 <= self.read_ahead_bytes {
            self.request(link);
        }
    }

    pub(super) fn request_payload(&mut self, link: &StoreLink, seq: Sequence) {
        self.wanted.get_or_insert(seq);
        self.request(link);
    }

    #[inline]
    fn request(&mut self, link: &StoreLink) {
        if !std::mem::replace(&mut self.is_loading, true) {
            link.shared.reads.push(ReadJob::Refill(link.log.clone()));
        }
    }

    /// The read that is needed most, of a size between `smallest` and `limit`.
    pub(super) fn plan(
        &mut self,
        entries: &mut Entries,
        chain: &Chain,
        smallest: usize,
        limit: usize,
    ) -> Option<Refill> {
        let refill = self.plan_for_taken(&entries.taken, chain, limit).or_else(|| {
            entries.close_gap_if_empty(chain);
            self.plan_for_head(&entries.fresh, chain, smallest, limit)
        });
        self.is_loading = refill.is_some();
        refill
    }

    fn plan_for_taken(&mut self, taken: &TakenEntries, chain: &Chain, limit: usize) -> Option<Refill> {
        let entry = taken.get_evicted(self.wanted.take()?)?;
        let entry_count = taken.aside().len().max(FEWEST_ENTRIES_PER_READ);
        let len = limit.min(entry_count * (entry.body_bytes as usize + ENTRY_OVERHEAD_BYTES));
        let plan = chain.first_from(entry.seq)?.read_plan(entry.seq, entry.offset, len);
        Some(Refill { plan, target: Target::Taken(entry.seq) })
    }

    fn plan_for_head(&mut self, fresh: &FreshEntries, chain: &Chain, smallest: usize, limit: usize) -> Option<Refill> {
        let gap = fresh.gap()?;
        // Reads start small and double, so that a glance at the front costs little.
        self.read_ahead_bytes = (self.read_ahead_bytes * 2).max(smallest).min(limit);
        let segment = chain.first_live_from(gap.seq)?;
        let offset = if gap.seq > segment.seqs.start { gap.offset } else { 0 };
        let skipped = fresh.dead().settled.within(gap.seq.max(segment.seqs.start)..segment.seqs.end);
        let plan = ReadPlan { skipped, ..segment.read_plan(gap.seq, offset, self.read_ahead_bytes) };
        Some(Refill { plan, target: Target::Head(gap) })
    }

    pub(super) fn is_loading(&self) -> bool {
        self.is_loading
    }

    /// The planned read is over.
    pub(super) fn finish(&mut self) {
        self.is_loading = false;
    }

    /// Makes the next read for the head a small one again.
    pub(super) fn reset_read_ahead(&mut self) {
        self.read_ahead_bytes = 0;
    }
}
