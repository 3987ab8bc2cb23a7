//! A log's share of the memory budget.

use super::entries::Entries;
use super::entry::ENTRY_OVERHEAD_BYTES;
use super::link::StoreLink;
use crate::MemoryUse;
use crate::memory::{Pool, PoolCharge};

/// How many entries are sampled to see how widely a log's payloads are shared.
const SHARING_SAMPLES: usize = 16;
/// A taken entry's slot, with room for its deque to grow, and its place in one index.
const TAKEN_ENTRY_BYTES: usize = 80;

/// What the budget has been told of a log: its resident bytes, less a discount for payloads that other logs share.
///
/// New entries are charged in full, and the discount is worked out only before a spill. So memory cannot grow by more
/// than a budget before the next look.
#[derive(Default)]
pub(super) struct MemoryShare {
    charge: PoolCharge,
    /// Bytes that have come into memory since the last report.
    added_bytes: usize,
    /// Whether the log is on the list of those that a spill looks at.
    is_listed: bool,
    /// What the records of its taken entries are charged, which no spill can free.
    unacked_bytes: usize,
    aside_bytes: usize,
    /// What it has told the store that it will take on disk, beyond its charge.
    owed_bytes: usize,
}

impl MemoryShare {
    #[inline]
    pub(super) fn note_added(&mut self, bytes: usize) {
        self.added_bytes += bytes;
    }

    /// Tells the budget what has changed since the last report. Returns whether the charge has grown.
    #[inline]
    pub(super) fn report(&mut self, link: &StoreLink, pool: Pool, resident_bytes: usize) -> bool {
        let bytes = resident_bytes.min(self.charge.bytes + std::mem::take(&mut self.added_bytes));
        let has_grown = bytes > self.charge.bytes;
        let charge = PoolCharge { pool, bytes };
        if charge != self.charge {
            self.set_charge(link, charge);
        }
        has_grown
    }

    /// Call this after [`Self::report`], with the most that the log has yet to copy to its segments.
    #[inline]
    pub(super) fn report_owed(&mut self, link: &StoreLink, uncopied_bytes: usize) {
        let owed_bytes = uncopied_bytes.saturating_sub(self.charge.bytes);
        if owed_bytes != self.owed_bytes {
            link.shared.space.replace_owed(std::mem::replace(&mut self.owed_bytes, owed_bytes), owed_bytes);
        }
    }

    #[inline]
    pub(super) fn report_taken(&mut self, link: &StoreLink, unacked: usize, aside: usize) {
        let report = |purpose, reported: &mut usize, count: usize| {
            let bytes = count * TAKEN_ENTRY_BYTES;
            link.shared.memory.account.replace(purpose, std::mem::replace(reported, bytes), bytes);
        };
        report(MemoryUse::Unacked, &mut self.unacked_bytes, unacked);
        report(MemoryUse::SetAside, &mut self.aside_bytes, aside);
    }

    /// Lowers the charge in proportion to what has been evicted.
    pub(super) fn note_eviction(&mut self, link: &StoreLink, resident_before: usize, resident_after: usize) {
        let bytes = scale(self.charge.bytes, resident_after, resident_before.max(1));
        self.set_charge(link, PoolCharge { bytes, ..self.charge });
    }

    pub(super) fn close(&mut self, link: &StoreLink) {
        self.set_charge(link, PoolCharge { bytes: 0, ..self.charge });
        self.report_taken(link, 0, 0);
        self.report_owed(link, 0);
        self.is_listed = false;
    }

    fn set_charge(&mut self, link: &StoreLink, charge: PoolCharge) {
        let memory = &link.shared.memory;
        memory.recharge(std::mem::replace(&mut self.charge, charge), charge);
        if charge.bytes == 0 {
            return;
        }
        if !std::mem::replace(&mut self.is_listed, true) {
            memory.list([link.log.clone()]);
        }
        memory.request_spill_if_exceeded(charge.pool);
    }

    /// Works out the discount afresh, for a spill that has taken the log off its list. Returns the new charge, or
    /// `None` if there is nothing in memory and the log is to stay off the list.
    pub(super) fn reprice(&mut self, link: &StoreLink, entries: &Entries) -> Option<PoolCharge> {
        // Both start at one, so that without samples there is no discount.
        let mut sampled_bytes = 1;
        let mut own_share_bytes = 1;
        let samples = entries.taken.sample(SHARING_SAMPLES).chain(entries.fresh.tail.sample(SHARING_SAMPLES));
        for payload in samples.filter_map(|entry| entry.payload.as_ref()) {
            sampled_bytes += payload.memory_bytes() + ENTRY_OVERHEAD_BYTES;
            own_share_bytes += payload.memory_bytes() / payload.reference_count() + ENTRY_OVERHEAD_BYTES;
        }
        // The head was read from this log's own segments, so nothing shares it.
        let head_bytes = entries.fresh.head.resident_bytes();
        let bytes = head_bytes + scale(entries.resident_bytes() - head_bytes, own_share_bytes, sampled_bytes);
        let charge = PoolCharge { bytes, ..self.charge };
        link.shared.memory.recharge(std::mem::replace(&mut self.charge, charge), charge);
        self.is_listed = bytes > 0;
        self.is_listed.then_some(charge)
    }

    /// The most bytes to read at once. It is less when many logs are being read, and the budget runs short.
    pub(super) fn read_limit(&self, link: &StoreLink) -> usize {
        let room = link.shared.memory.budget(self.charge.pool).room();
        (room / 16).clamp(link.shared.config.smallest_read_bytes(), link.shared.config.chunk_bytes)
    }

    /// Call only straight after [`Self::report`].
    pub(super) fn assert_totals(&self, link: &StoreLink, resident_bytes: usize) {
        assert!(self.charge.bytes <= resident_bytes);
        assert!(self.charge.bytes <= link.shared.memory.budget(self.charge.pool).used);
    }
}

/// `bytes * numerator / denominator`, rounded up.
fn scale(bytes: usize, numerator: usize, denominator: usize) -> usize {
    (bytes as u128 * numerator as u128).div_ceil(denominator as u128) as usize
}
