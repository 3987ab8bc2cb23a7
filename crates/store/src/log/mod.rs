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

mod apply;
mod chain;
mod changes;
mod counts;
mod deliveries;
mod entries;
mod entry;
mod fresh;
mod link;
mod loader;
mod pager;
mod placement;
mod run;
mod scan;
mod segment;
mod share;
mod snapshot;
mod taken;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Weak;

pub(crate) use self::apply::BatchContext;
use self::chain::Chain;
pub(crate) use self::chain::{CheckpointFiles, Cursor, Replacement};
use self::changes::Changes;
pub use self::counts::DeliveryCount;
pub(crate) use self::counts::DeliveryCounts;
use self::deliveries::Deliveries;
use self::entries::Entries;
use self::entry::Entry;
pub use self::link::{LogId, LogOwner};
pub(crate) use self::link::{LogRef, StoreLink};
use self::loader::Loader;
pub(crate) use self::loader::Refill;
pub(crate) use self::pager::Pager;
use self::run::Run;
pub use self::scan::{Scanned, Scanner};
pub(crate) use self::segment::Segment;
use self::share::MemoryShare;
pub(crate) use self::snapshot::{Head, Preparation, SegmentRow, Snapshot};
use crate::error::Result;
use crate::journal::record::{EntrySize, Record};
use crate::memory::Pool;
use crate::segment::ReadPlan;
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
    deliveries: Deliveries,
    changes: Changes,
    share: MemoryShare,
    loader: Loader,
}

impl Log {
    pub(crate) fn new(link: StoreLink) -> Self {
        Self {
            chain: Chain::new(&link.shared.config),
            link,
            entries: Entries::default(),
            counts: DeliveryCounts::default(),
            deliveries: Deliveries::default(),
            changes: Changes::default(),
            share: MemoryShare::default(),
            loader: Loader::default(),
        }
    }

    /// Makes a log that has only followed records one that its `owner` can change.
    pub(crate) fn hand_to(&mut self, owner: Weak<dyn LogOwner>) {
        self.share.close(&self.link);
        self.share.note_added(self.resident_bytes());
        self.link.hand_to(owner);
        let delivered_end = self.deliveries.resume(self.next_seq());
        self.entries.fresh.assume_taken(delivered_end);
        if self.deliveries.is_ahead() {
            self.link.mark_dirty();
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

    /// How many segments it has.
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
        let entry = Entry::pushed(self.next_seq(), payload, body);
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
        self.take_entry(seq, needs_ack).0
    }

    /// Takes an entry for a consumer, so that it counts as redelivered after a restart. It must not be sent before
    /// [`Log::deliverable_at`] is synced.
    #[inline]
    pub fn deliver(&mut self, seq: Sequence, needs_ack: bool) -> Taken {
        let (taken, persistent) = self.take_entry(seq, needs_ack);
        if persistent {
            self.deliveries.note(seq);
            if !self.changes.is_appending(seq) {
                self.deliveries.announce(seq);
            }
        }
        taken
    }

    /// When the entries that have been delivered may be sent. Ask after [`Log::journal_changes`].
    #[inline]
    pub fn deliverable_at(&self) -> Position {
        self.deliveries.send_at()
    }

    /// For one who cannot hold a delivery back. Returns from when a ready entry that has just been seen can be
    /// delivered and sent at once.
    pub fn prepare_delivery(&mut self, seq: Sequence) -> Position {
        if !self.entries.iter_from(seq).next().is_some_and(|entry| entry.persistent) {
            return Position::default();
        }
        self.deliveries.announce(seq);
        self.cover_deliveries();
        self.deliverable_at()
    }

    /// Also returns whether the entry is persistent.
    #[inline(always)]
    fn take_entry(&mut self, seq: Sequence, needs_ack: bool) -> (Taken, bool) {
        if !self.aside().is_empty()
            && let Some(taken) = self.take_aside(seq, needs_ack)
        {
            return taken;
        }
        let mut entry = self.entries.pop_fresh();
        assert_eq!(entry.seq, seq);
        let redelivered = std::mem::replace(&mut entry.was_taken, true);
        let persistent = entry.persistent;
        let payload = if needs_ack {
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
        (Taken { payload: payload.expect("peek found a payload"), redelivered }, persistent)
    }

    fn take_aside(&mut self, seq: Sequence, needs_ack: bool) -> Option<(Taken, bool)> {
        let entry = self.entries.take_aside(seq)?;
        let payload = entry.payload.clone().expect("peek found a payload");
        let redelivered = std::mem::replace(&mut entry.was_taken, true);
        let persistent = entry.persistent;
        if !needs_ack {
            self.settle(seq);
        }
        Some((Taken { payload, redelivered }, persistent))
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

    /// The entries below this would count as redelivered after a crash, once the journal is synced.
    pub fn taken_end(&self) -> Sequence {
        self.deliveries.covered_end().min(self.next_seq())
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

    /// The segments that have live entries, each with a plan to read those. Nothing may have been taken.
    pub(crate) fn live_segments(&self) -> impl Iterator<Item = (&Segment, ReadPlan)> {
        self.chain.segments().iter().filter(|segment| segment.live.count > 0).map(|segment| {
            let skipped = self.entries.settled_within(segment.seqs.clone(), |_| true);
            (segment, segment.whole_plan(skipped, self.link.shared.config.chunk_bytes))
        })
    }

    /// A place at or shortly before the first entry that arrived at `time` or later.
    pub fn seq_near_time(&self, time: Timestamp) -> Sequence {
        let segment = self.chain.segments().iter().find(|segment| segment.newest >= time);
        segment.map_or(self.chain.end(), |segment| segment.seqs.start)
    }

    /// Settles entries that a scanner has seen, given in order. Says for each whether it was still ready.
    pub fn remove(&mut self, entries: &[Scanned<'_>]) -> Vec<bool> {
        let mut were_ready = Vec::with_capacity(entries.len());
        for scanned in entries {
            let size = EntrySize { seq: scanned.seq, body_bytes: scanned.payload.body_bytes() };
            let removed = self.entries.remove_ready(size, scanned.persistent, &self.chain);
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
        let runs = self.entries.remove_all_ready(&mut self.chain);
        let unacked = &self.entries.taken;
        self.counts.keep_only(unacked.iter().map(|entry| entry.seq));
        self.link.mark_dirty();
        if !self.link.durable {
            return Purged { durable_at: Position::default(), runs };
        }
        let kept = unacked.iter().filter(|entry| entry.persistent).map(Entry::size).collect();
        let durable_at = self.journal_record(&Record::Purge { log: self.id(), end, unacked: kept });
        self.changes.note_recorded(end);
        Purged { durable_at, runs }
    }

    /// Makes segments smaller than usual, so that [`Log::trim`] works in finer steps.
    pub fn limit_segment_bytes(&mut self, bytes: u64) {
        self.chain.limit_weight(bytes.max(SMALLEST_SEGMENT_BYTES));
    }

    /// Drops whole segments from the front of a log that nothing is taken from, but never the last.
    ///
    /// `is_surplus` is given the latest arrival in the oldest segment, and what would be left without it.
    pub fn trim(&mut self, is_surplus: impl Fn(Timestamp, Tally) -> bool) {
        while let Some((end, removed)) = self.entries.surplus(&self.chain, &is_surplus) {
            self.entries.trim_below(end, removed, &mut self.chain);
            self.link.mark_dirty();
            if self.link.durable {
                self.journal_record(&Record::Trim { log: self.id(), end, removed });
            }
        }
    }

    /// Frees the log's files at the next checkpoint. Remove whatever definition names it first.
    pub fn destroy(mut self) {
        if self.link.has_owner && self.changes.is_on_record() {
            self.link.shared.journal.append(&Record::Drop { log: self.id() });
        }
        self.link.destroy(self.chain.all_files());
    }

    /// Journals the changes since the last call, and reports them to the memory budget. The owner calls this before
    /// it unlocks the log. Returns the position that makes the changes durable, and what the new entries have added to.
    #[inline]
    pub fn journal_changes(&mut self, has_consumers: bool) -> (Position, Backpressure) {
        let mut backpressure = Backpressure { journal: self.changes.has_appends(), ..Backpressure::default() };
        let position = self.changes.journal(&mut self.link, self.entries.fresh.next_seq());
        if self.deliveries.has_news() {
            self.cover_deliveries();
        }
        let pool = if has_consumers { Pool::Flowing } else { Pool::Waiting };
        backpressure.pools[pool as usize] = self.share.report(&self.link, pool, self.entries.resident_bytes());
        let has_transients = self.entries.fresh.has_unwritten_transients(self.chain.end());
        self.share.report_owed(&self.link, if has_transients { self.entries.resident_bytes() } else { 0 });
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

    fn journal_record(&mut self, record: &Record<'_>) -> Position {
        self.changes.journal_record(&mut self.link, record, self.entries.fresh.next_seq())
    }

    /// Journals a `Taken` record, if the deliveries since the last call need one.
    #[inline]
    fn cover_deliveries(&mut self) {
        if let Some((end, is_awaited)) = self.deliveries.renewal(self.link.shared.journal.progress.synced()) {
            let position = self.journal_taken(end);
            if is_awaited {
                self.link.shared.journal.progress.request_sync(position);
            }
        }
        self.deliveries.finish();
    }

    fn journal_taken(&mut self, end: Sequence) -> Position {
        let position = self.journal_record(&Record::Taken { log: self.id(), end });
        self.deliveries.note_record(end, position);
        position
    }

    /// Tells the journal and the other parts that an entry has left for good.
    #[inline(always)]
    fn forget(&mut self, entry: &Entry) {
        if entry.persistent {
            self.changes.note_settlement(entry);
        }
        self.stop_counting(entry);
    }

    #[inline(always)]
    fn stop_counting(&mut self, entry: &Entry) {
        if entry.seq < self.chain.end() {
            if let Some(segment) = self.chain.spanning(entry.seq) {
                segment.remove(entry.seq, entry.tally(), entry.persistent);
            }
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
