//! A log: payloads in order, which are taken from the front and later settled or put back.
//!
//! ```text
//!   taken                | fresh
//!   unacked, or aside    | head           gap             tail
//!                        | read ahead     on disk only    newest
//! ```
//!
//! Sequence numbers ascend from left to right. An entry is *ready* unless it is unacked. Usually all fresh entries are
//! in the tail. Under memory pressure the tail is written to segments and dropped, which opens the gap, and taken
//! entries keep just their place on disk.
//!
//! A log does no I/O and has no lock. Its [`LogOwner`] guards it, and the store's workers visit it there.

mod chain;
mod changes;
mod counts;
mod entries;
mod entry;
mod fresh;
mod link;
mod loader;
mod pager;
mod replay;
mod run;
mod scan;
mod share;
mod snapshot;
mod taken;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use self::chain::Chain;
pub(crate) use self::chain::CheckpointFiles;
use self::changes::Changes;
pub use self::counts::DeliveryCount;
use self::counts::DeliveryCounts;
use self::entries::Entries;
use self::entry::Entry;
pub use self::link::{LogId, LogOwner};
pub(crate) use self::link::{LogRef, StoreLink};
use self::loader::Loader;
pub(crate) use self::loader::Refill;
pub(crate) use self::pager::{Pager, Replacement};
pub(crate) use self::replay::Replay;
use self::run::Run;
pub use self::scan::{Scanned, Scanner};
use self::share::MemoryShare;
pub(crate) use self::snapshot::{Preparation, Snapshot};
use crate::error::Result;
use crate::memory::Pool;
use crate::{Backpressure, BodyId, Payload, Position, Sequence, Tally, Timestamp};

/// Without a lower bound, a client could have a file made for each message.
const SMALLEST_SEGMENT_BYTES: u64 = 64 * 1024;
/// A debug build checks the totals of a log this small after each change, and those of any log at each checkpoint.
const MOST_TO_RECOUNT_EACH_TIME: usize = 32;

/// The answer to a request that may need the disk.
#[derive(Debug, PartialEq, Eq)]
pub enum Next<T> {
    /// Here it is.
    Ready(T),
    /// It is being read from disk. The log's owner is visited when it has arrived.
    Loading,
    /// There is no such entry.
    Nothing,
}

/// An entry that has just been taken.
#[derive(Debug)]
pub struct Taken {
    /// Its contents.
    pub payload: Payload,
    /// False only if this entry has surely never been taken before.
    pub redelivered: bool,
}

/// What a purge has removed. Dropping it frees the entries, which is best done with the log unlocked.
pub struct Purged {
    /// The position that makes the purge durable.
    pub durable_at: Position,
    runs: [Run; 2],
}

impl Purged {
    /// How many of the entries were in memory.
    pub fn len_in_memory(&self) -> usize {
        self.runs.iter().map(Run::len).sum()
    }
}

/// Payloads in order, which are taken from the front and later settled or put back. Memory does not limit its length.
///
/// Open one with [`Store::open_log`](crate::Store::open_log), and call [`Log::journal_changes`] after changing it.
pub struct Log {
    link: StoreLink,
    entries: Entries,
    chain: Chain,
    counts: DeliveryCounts,
    changes: Changes,
    share: MemoryShare,
    loader: Loader,
}

impl Log {
    pub(crate) fn new(link: StoreLink) -> Self {
        Self {
            chain: Chain::new(link.shared.config.segment_bytes),
            link,
            entries: Entries::default(),
            counts: DeliveryCounts::default(),
            changes: Changes::default(),
            share: MemoryShare::default(),
            loader: Loader::default(),
        }
    }

    /// The id that it was opened with.
    pub fn id(&self) -> LogId {
        self.link.log.id
    }

    /// The number that the next entry will have.
    pub fn next_seq(&self) -> Sequence {
        self.entries.fresh.next_seq()
    }

    /// The entries that can be taken.
    #[inline]
    pub fn ready(&self) -> Tally {
        self.entries.ready()
    }

    /// The entries that have been taken, and neither settled nor put back.
    pub fn unacked(&self) -> Tally {
        self.entries.taken.unacked()
    }

    /// The ready entries that have been set aside or put back.
    pub fn aside(&self) -> &BTreeSet<Sequence> {
        self.entries.taken.aside()
    }

    /// How many of the ready entries are aside, or have been until a [rewind](Log::rewind).
    pub fn returned_count(&self) -> u64 {
        (self.aside().len() as u64 + self.entries.fresh.rewound).min(self.ready().count)
    }

    /// How many entries are in memory, with or without their payloads.
    pub fn len_in_memory(&self) -> usize {
        self.entries.len_in_memory()
    }

    /// What the entries in memory cost.
    pub fn resident_bytes(&self) -> usize {
        self.entries.resident_bytes()
    }

    /// How many segment files it has.
    pub fn segment_count(&self) -> usize {
        self.chain.segments().len()
    }

    /// The payload of the first taken entry, if it is unacked and in memory.
    pub fn oldest_unacked(&self) -> Option<&Payload> {
        self.entries.taken.front().filter(|entry| entry.is_unacked)?.payload.as_ref()
    }

    /// Adds an entry. It is persistent if it comes with a `body`: that of `payload`, from an atomic section that stays
    /// open until after the next [`Log::journal_changes`].
    #[inline]
    pub fn push(&mut self, payload: Payload, body: Option<BodyId>) {
        let body = body.filter(|_| self.link.durable);
        let entry = Entry::new(self.next_seq(), payload, body.is_some());
        if let Some(body) = body {
            self.changes.note_append(entry.seq, body);
        }
        self.share.note_added(entry.resident_bytes());
        self.entries.push(entry);
    }

    /// The sequence number and payload of the first ready entry.
    #[inline]
    pub fn peek(&mut self) -> Next<(Sequence, &Payload)> {
        let Some(&seq) = self.aside().first() else { return self.peek_fresh() };
        match self.fetch(seq) {
            Next::Ready(payload) => Next::Ready((seq, payload)),
            Next::Loading | Next::Nothing => Next::Loading,
        }
    }

    /// The first entry that has been neither taken nor set aside.
    #[inline]
    pub fn peek_fresh(&mut self) -> Next<(Sequence, &Payload)> {
        let fresh = &self.entries.fresh;
        if fresh.gap().is_some() {
            self.loader.read_ahead(&self.link, fresh.head.resident_bytes());
        }
        fresh.peek()
    }

    /// Looks past the entry that [`Log::peek_fresh`] has just found. It stays ready, and can be taken out of turn.
    pub fn set_aside(&mut self) {
        self.entries.set_aside();
    }

    /// Takes a ready entry whose payload has just been seen. If it `needs_ack`, it stays unacked until it is settled or
    /// put back. Otherwise it is settled at once.
    #[inline]
    pub fn take(&mut self, seq: Sequence, needs_ack: bool) -> Taken {
        if !self.aside().is_empty()
            && let Some(taken) = self.take_aside(seq, needs_ack)
        {
            return taken;
        }
        let mut entry = self.entries.pop_fresh();
        assert_eq!(entry.seq, seq);
        let redelivered = std::mem::replace(&mut entry.was_taken, true);
        let payload = if needs_ack {
            self.note_taken(entry.persistent);
            // Few entries come back, so once many are unacked, those that are on disk give up their payloads.
            let stays_resident =
                seq >= self.chain.end() || self.unacked().body_bytes < 2 * self.link.shared.config.chunk_bytes as u64;
            let payload = if stays_resident { entry.payload.clone() } else { entry.payload.take() };
            self.entries.taken.push_unacked(entry);
            payload
        } else {
            self.forget(&entry);
            entry.payload
        };
        Taken { payload: payload.expect("peek found a payload"), redelivered }
    }

    fn take_aside(&mut self, seq: Sequence, needs_ack: bool) -> Option<Taken> {
        let entry = self.entries.take_aside(seq)?;
        let payload = entry.payload.clone().expect("peek found a payload");
        let redelivered = std::mem::replace(&mut entry.was_taken, true);
        let persistent = entry.persistent;
        self.note_taken(persistent);
        if !needs_ack {
            self.settle(seq);
        }
        Some(Taken { payload, redelivered })
    }

    /// Taking is not journalled, but a clean stop must store which persistent entries have been taken.
    #[inline]
    fn note_taken(&mut self, persistent: bool) {
        if persistent {
            self.link.mark_dirty();
        }
    }

    /// The payload of a taken entry, if it is in memory.
    #[inline]
    pub fn resident(&self, seq: Sequence) -> Option<&Payload> {
        self.entries.taken.get(seq)?.payload.as_ref()
    }

    /// The payload of a taken entry.
    pub fn fetch(&mut self, seq: Sequence) -> Next<&Payload> {
        let Some(entry) = self.entries.taken.get(seq) else { return Next::Nothing };
        if entry.payload.is_none() {
            self.loader.request_payload(&self.link, seq);
        }
        entry.payload.as_ref().map_or(Next::Loading, Next::Ready)
    }

    /// Removes an unacked entry for good.
    #[inline]
    pub fn settle(&mut self, seq: Sequence) {
        if let Some(entry) = self.entries.taken.remove_unacked(seq) {
            self.forget(&entry);
        }
    }

    /// Makes an unacked entry ready again, in its original place.
    pub fn put_back(&mut self, seq: Sequence) {
        self.entries.put_back(seq);
    }

    /// Makes the last taken entries fresh again, for as long as they have been put back and `goes_on` agrees. A fresh
    /// entry needs no memory once it is on disk, whereas one that is aside does. The entries keep their order.
    pub fn rewind(&mut self, mut goes_on: impl FnMut(&Self) -> bool) {
        while goes_on(self) && self.entries.rewind_one(self.chain.end()) {}
        if self.entries.taken.is_mostly_spare() {
            self.entries.taken.shrink();
        }
    }

    /// Whether a read that it has asked for is still to come.
    pub(crate) fn is_loading(&self) -> bool {
        self.loader.is_loading()
    }

    /// What was last set for the entry, or else zero.
    #[inline]
    pub fn delivery_count(&self, seq: Sequence) -> DeliveryCount {
        self.counts.get(seq)
    }

    /// Sets the count of a taken entry.
    pub fn set_delivery_count(&mut self, seq: Sequence, count: DeliveryCount) {
        let Some(entry) = self.entries.taken.get(seq) else { return };
        if entry.persistent {
            self.changes.note_count(seq, count);
        }
        self.counts.set(seq, count);
    }

    /// The first ready entry at or after `scanner.seq`. Nothing is taken.
    pub fn scan<'a>(&'a self, scanner: &'a mut Scanner) -> Next<Scanned<'a>> {
        scanner.peek(self)
    }

    /// Reads every entry of a log that has just been recovered, waiting for the disk. Damage is reported later, when
    /// the entries are taken.
    pub fn read_recovered(&self, visit: impl FnMut(&Payload)) -> Result<()> {
        scan::read_recovered(self, visit)
    }

    /// A place at or shortly before the first entry that arrived at `time` or later.
    pub fn seq_near_time(&self, time: Timestamp) -> Sequence {
        let segment = self.chain.segments().iter().find(|segment| segment.newest >= time);
        segment.map_or(self.chain.end(), |segment| segment.seqs.start)
    }

    /// Settles entries that a scanner has seen, given in order. Says for each whether it was still ready.
    pub fn remove(&mut self, entries: &[Scanned<'_>]) -> Vec<bool> {
        let gap = self.entries.gap_seqs(&self.chain);
        let mut were_ready = Vec::with_capacity(entries.len());
        for scanned in entries {
            let removed = self.entries.remove_ready(scanned, gap.contains(&scanned.seq));
            were_ready.push(removed.is_some());
            if let Some(entry) = removed {
                self.forget(&entry);
                self.link.mark_dirty();
            }
        }
        if let (Some(first), Some(last)) = (entries.first(), entries.last()) {
            self.entries.fresh.sweep(first.seq..last.seq.next());
        }
        self.entries.close_gap_if_empty(&self.chain);
        were_ready
    }

    /// Removes every ready entry, without reading any.
    pub fn purge(&mut self) -> Purged {
        let end = self.next_seq();
        self.changes.journal(&mut self.link, end);
        let runs = self.entries.remove_all_ready(&mut self.chain);
        let unacked = &self.entries.taken;
        self.counts.keep_only(unacked.iter().map(|entry| entry.seq));
        self.link.mark_dirty();
        if !self.link.durable {
            return Purged { durable_at: Position::default(), runs };
        }
        let kept = unacked.iter().filter(|entry| entry.persistent).map(Entry::size).collect();
        Purged { durable_at: self.changes.journal_purge(&mut self.link, end, kept), runs }
    }

    /// Makes segments smaller than usual, so that [`Log::trim`] works in finer steps.
    pub fn limit_segment_bytes(&mut self, bytes: u64) {
        let usual = self.link.shared.config.segment_bytes;
        self.chain.segment_bytes = bytes.max(SMALLEST_SEGMENT_BYTES).min(usual.into()) as u32;
    }

    /// Drops whole segments from the front of a log that nothing is taken from, but never the last.
    ///
    /// `is_surplus` is given the latest arrival in the oldest segment, and what would be left without it. Trimming is
    /// not journalled: after a crash the segment may be back, to be trimmed again.
    pub fn trim(&mut self, is_surplus: impl Fn(Timestamp, Tally) -> bool) {
        while self.entries.trim_oldest(&mut self.chain, &is_surplus) {
            self.link.mark_dirty();
        }
    }

    /// Frees the log's files at the next checkpoint. Remove whatever definition names it first.
    pub fn destroy(mut self) {
        self.link.destroy(self.chain.all_files());
    }

    /// Journals the changes since the last call, and reports them to the memory budget. The owner calls this before
    /// it unlocks the log. Returns the position that makes the changes durable, and what the new entries have added to.
    #[inline]
    pub fn journal_changes(&mut self, has_consumers: bool) -> (Position, Backpressure) {
        let mut backpressure = Backpressure { journal: self.changes.has_appends(), ..Backpressure::default() };
        let position = self.changes.journal(&mut self.link, self.entries.fresh.next_seq());
        let pool = if has_consumers { Pool::Flowing } else { Pool::Waiting };
        backpressure.pools[pool as usize] = self.share.report(&self.link, pool, self.entries.resident_bytes());
        let aside = self.aside().len();
        self.share.report_taken(&self.link, self.entries.taken.len() - aside, aside);
        if cfg!(debug_assertions) {
            self.share.assert_totals(&self.link, self.resident_bytes());
            if self.entries.len_in_memory() + self.segment_count() <= MOST_TO_RECOUNT_EACH_TIME {
                self.assert_totals();
            }
        }
        (position, backpressure)
    }

    pub(crate) fn pager(&mut self) -> Pager<'_> {
        Pager(self)
    }

    /// Tells the other parts that an entry has left for good.
    #[inline(always)]
    fn forget(&mut self, entry: &Entry) {
        if entry.persistent {
            self.changes.note_settlement(entry);
        }
        if entry.seq < self.chain.end() {
            self.chain.remove(entry.seq, entry.tally(), entry.persistent);
            self.link.mark_dirty();
        }
        self.counts.remove(entry.seq);
    }

    /// Gives back the memory that a burst has left behind.
    fn shrink(&mut self) {
        self.entries.shrink();
        self.changes.shrink();
    }

    fn assert_totals(&self) {
        self.entries.assert_totals();
        self.chain.assert_totals();
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.share.close(&self.link);
    }
}
