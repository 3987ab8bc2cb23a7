//! The store's public handle.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use crate::Account;
use crate::MemoryUse;
use crate::error::Result;
use crate::journal::Ending;
use crate::log::{LogRef, StoreLink};
use crate::memory::Pool;
use crate::shared::Shared;
use crate::unowned::UnownedLogs;
use crate::{AtomicSection, Backpressure, Batch, Change, Feed, Log, LogId, LogOwner, Millis, Position, SyncTimes};
use crate::{Config, Disk, backup, paging, reclaim, recovery};

/// Every definition, by its key.
pub type Definitions = BTreeMap<Vec<u8>, Vec<u8>>;

/// An open data directory. Clones share it.
#[derive(Clone)]
pub struct Store {
    pub(crate) shared: Arc<Shared>,
    pub(crate) unowned: Arc<UnownedLogs>,
}

impl Store {
    /// Recovers the store on `disk`, or sets up a new one.
    ///
    /// Before any step of the workers, the caller then opens every log that the definitions name, and calls
    /// [`Store::finish_recovery`]. Or else it opens none, and has the store [follow](Store::follow) another.
    pub fn open(disk: Arc<dyn Disk>, config: Config) -> Result<(Self, Definitions)> {
        recovery::open(disk, config)
    }

    /// The synced batches from this number on, which must not be beyond the next.
    pub fn feed(&self, from: Position) -> Result<Feed> {
        Feed::open(self.shared.clone(), from)
    }

    /// Journals another store's batch, and applies it. It must be the next in number, and be flushed before another is given.
    pub fn follow(&self, batch: &Batch) -> Result<()> {
        let section = self.atomic_section();
        let (generation, place) = section.put_batch(batch)?;
        self.unowned.applying().apply(batch, generation, Some(place));
        Ok(())
    }

    /// Reserves `count` consecutive ids, which have never been used, and returns the first.
    pub fn allocate_log_ids(&self, count: u64) -> LogId {
        self.shared.log_ids.allocate(count)
    }

    /// Keeps an id that a definition names, but whose log may never have been written, from being allocated again.
    pub fn reserve_log_id(&self, id: LogId) {
        self.shared.log_ids.reserve(id);
    }

    /// The log with this id: as it was recovered, or else empty. A log that is not durable is never journalled.
    pub fn open_log(&self, id: LogId, durable: bool, owner: Weak<dyn LogOwner>) -> Log {
        self.reserve_log_id(id);
        let Some(mut log) = self.unowned.logs.lock().remove(&id) else {
            return Log::new(StoreLink::new(self.shared.clone(), LogRef { id, owner }, durable));
        };
        log.hand_to(owner);
        log
    }

    /// Whether recovery found a log with this id, which has not been opened yet.
    pub fn has_recovered(&self, id: LogId) -> bool {
        self.unowned.logs.lock().contains_key(&id)
    }

    /// Destroys the recovered logs that have not been opened: their definitions were removed.
    pub fn finish_recovery(&self) {
        let unopened = std::mem::take(&mut *self.unowned.logs.lock());
        for mut log in unopened.into_values() {
            log.hand_to(Arc::downgrade(&self.unowned) as _);
            log.destroy();
        }
    }

    /// Changes definitions, atomically.
    pub fn define(&self, changes: Vec<Change>) -> Position {
        self.shared.journal.define(changes)
    }

    /// Opens a section in which all that is journalled survives a crash together, or not at all.
    pub fn atomic_section(&self) -> AtomicSection<'_> {
        self.shared.journal.atomic_section()
    }

    /// The position at which all that has been journalled so far is durable.
    pub fn written(&self) -> Position {
        self.shared.journal.written()
    }

    /// Everything up to here will survive a power cut.
    pub fn synced(&self) -> Position {
        self.shared.journal.progress.synced()
    }

    /// Asks for `position` to be synced now.
    pub fn request_sync(&self, position: Position) {
        self.shared.journal.progress.request_sync(position);
    }

    /// Asks for `position` to be synced now, and wakes `waker` when it is.
    pub fn wake_when_synced(&self, position: Position, waker: &Waker) {
        self.shared.journal.progress.wake_when_synced(position, waker);
    }

    /// Whether a publisher has added to logs whose consumers are more than a few chunks behind.
    pub fn is_ahead_of_readers(&self, backpressure: Backpressure) -> bool {
        backpressure.includes(Pool::Flowing)
            && self.shared.memory.budget(Pool::Flowing).used > 4 * self.shared.config.chunk_bytes
    }

    /// Whether the disk is behind with something that a publisher has added to.
    pub fn is_congested(&self, backpressure: Backpressure) -> bool {
        self.shared.is_congested(backpressure)
    }

    /// How long the broker's own moves of messages, such as dead letters, are to wait before they ask again.
    ///
    /// On a disk that is nearly full they go a little at a time, since they may be what lets consumers free it.
    pub fn pause_for_moves(&self, backpressure: Backpressure) -> Option<Millis> {
        const FOR_THE_DISK: Millis = Millis::new(5);
        const FOR_SPACE: Millis = Millis::new(250);
        let Shared { space, journal, .. } = &*self.shared;
        if !space.has_room_for_moves() {
            return Some(FOR_SPACE);
        }
        (self.is_congested(backpressure) || space.is_nearly_gone() && journal.has_large_batch()).then_some(FOR_THE_DISK)
    }

    /// As [`Store::is_congested`]. If it is, `waker` is woken when that may have changed.
    pub fn hold_if_congested(&self, backpressure: Backpressure, waker: &Waker) -> bool {
        if !self.shared.is_congested(backpressure) {
            return false;
        }
        self.shared.publishers.hold(waker);
        // The congestion may have passed just before the waker was listed.
        self.shared.is_congested(backpressure)
    }

    /// Whether messages take so much memory or disk that a publisher has to wait, even one that has added none of them.
    /// That comes later for one that `is_quiet`. If so, `waker` is woken when that may have changed.
    #[inline]
    pub fn hold_if_flooded(&self, is_quiet: bool, waker: &Waker) -> bool {
        let account = self.account();
        let queued = [MemoryUse::Backlogs, MemoryUse::Queues, MemoryUse::Journal].map(|purpose| account.used(purpose));
        let most = account.total_bytes() / if is_quiet { 3 } else { 5 };
        if self.shared.space.is_nearly_gone() {
            self.shared.publishers.hold(waker);
            return true;
        }
        queued.iter().sum::<usize>() > most && self.hold_if_congested(Backpressure::ALL, waker)
    }

    /// For one who changes definitions by the thousand, between two slices. It blocks while the journal or the
    /// checkpoint is behind, before that would hold up publishers. It does not wait long, in case the disk is full.
    pub fn wait_for_room(&self) {
        const PAUSE: Duration = Duration::from_millis(1);
        const MOST_PAUSES: u32 = 100;
        let Shared { journal, config, has_workers, .. } = &*self.shared;
        let is_behind = || journal.has_large_batch() || journal.generation_bytes() > config.generation_bytes;
        for _ in (0..MOST_PAUSES).take_while(|_| has_workers.load(Relaxed) && is_behind()) {
            std::thread::sleep(PAUSE);
        }
    }

    /// Writes and syncs what has been journalled. Returns whether there was anything.
    pub fn flush(&self) -> Result<bool> {
        self.shared.flush_open_records()
    }

    /// Brings memory back within its budget, starting with the logs that use the most.
    pub fn spill(&self) -> Result<()> {
        paging::spill(&self.shared)
    }

    /// Serves one request to read from a segment. Returns whether there was one.
    pub fn load(&self) -> Result<bool> {
        paging::load(&self.shared)
    }

    /// Starts a new generation, unless a checkpoint has begun already. The longer the wait before
    /// [`Store::checkpoint`], the more of the old one is settled and need never be written again.
    pub fn begin_checkpoint(&self) -> Result<()> {
        self.shared.checkpointer.lock().begin(&self.shared)
    }

    /// Begins a checkpoint if need be, and finishes it.
    pub fn checkpoint(&self) -> Result<()> {
        self.begin_checkpoint()?;
        self.shared.checkpointer.lock().finish(&self.shared, false)
    }

    /// Rewrites journal files of which less than half is live. Returns whether there are more to look at.
    pub fn reclaim(&self) -> Result<bool> {
        reclaim::reclaim(&self.shared)
    }

    /// Writes a data directory to the empty `target` that has all that was journalled before the call, as if the
    /// broker had crashed a moment later. Returns its size in bytes. No file is deleted meanwhile.
    pub fn back_up(&self, target: Arc<dyn Disk>) -> Result<u64> {
        backup::back_up(&self.shared, target)
    }

    /// Stops cleanly, so that the next start has next to nothing to replay, and knows just which entries have been delivered.
    pub fn close(&self) -> Result<()> {
        let mut checkpointer = self.shared.checkpointer.lock();
        // One that has begun covers only the generation before this one.
        checkpointer.finish(&self.shared, false)?;
        checkpointer.begin(&self.shared)?;
        checkpointer.finish(&self.shared, true)?;
        // With a batch after it, damage to the last real batch cannot be mistaken for a torn write.
        self.shared.flush(Ending::Batch).map(drop)
    }

    /// How long the journal's batches have taken since the store was opened.
    pub fn sync_times(&self) -> SyncTimes {
        self.shared.journal.sync_times()
    }

    /// The account that all memory is charged to.
    #[inline]
    pub fn account(&self) -> &Arc<Account> {
        &self.shared.memory.account
    }

    /// Takes the process's resident memory, and whether that has raised an alarm. Call this several times a second.
    pub fn note_resident(&self, bytes: usize, is_alarmed: bool) {
        self.account().note_resident(bytes, is_alarmed);
        self.shared.memory.request_spill_if_exceeded(Pool::Flowing);
        // Nothing else tells those who are held for a mailbox that it has been read.
        self.shared.publishers.release();
    }

    /// The space that is left on the data directory's disk. Call this several times a second.
    pub fn free_disk_bytes(&self) -> Result<u64> {
        self.shared.space.measure()
    }

    /// How much more of the disk the entries that are in memory may come to take.
    pub fn owed_disk_bytes(&self) -> u64 {
        let charged = self.account().used(MemoryUse::Backlogs) + self.account().used(MemoryUse::Queues);
        charged as u64 + self.shared.space.owed_copies()
    }

    pub(crate) fn checkpoint_has_begun(&self) -> bool {
        self.shared.checkpointer.lock().begun_at.is_some()
    }
}
