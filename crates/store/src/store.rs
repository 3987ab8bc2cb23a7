//! The store's front door, and the state that its logs and workers share.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::Waker;

use parking_lot::Mutex;

use crate::checkpoint::Checkpointer;
use crate::disk::Directory;
use crate::error::Result;
use crate::journal::Journal;
use crate::journal::file::Kind;
use crate::log::{LogRef, Replay};
use crate::memory::{Budget, Pool};
use crate::paging::ReadJob;
use crate::segment::{SegmentFiles, SegmentId};
use crate::signal::Signal;
use crate::{Change, Group, Host, Log, LogId, Position, StoreError, SyncTimes};

pub type Definitions = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// A checkpoint starts when the journal has grown by this much. A start replays at most about twice this.
    pub generation_bytes: u64,
    pub segment_bytes: u32,
    /// Memory for the payloads of all logs that have no consumer.
    pub waiting_bytes: usize,
    /// Memory for the payloads of all logs that have one.
    pub flowing_bytes: usize,
    /// The most that is read from or written to a segment in one step.
    pub chunk_bytes: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            generation_bytes: 32 << 20,
            segment_bytes: 8 << 20,
            waiting_bytes: 4 << 20,
            flowing_bytes: 64 << 20,
            chunk_bytes: 512 << 10,
        }
    }
}

/// What a publisher has added to, and so what it may be held for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub journal: bool,
    pub(crate) pools: [bool; 2],
}

impl std::ops::BitOrAssign for Load {
    fn bitor_assign(&mut self, other: Self) {
        self.journal |= other.journal;
        self.pools = [self.pools[0] | other.pools[0], self.pools[1] | other.pools[1]];
    }
}

#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

/// Locks are taken in this order: checkpointer, segment writer, journal gate, a log's host, and then any one other.
pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(crate) directory: Directory,
    pub(crate) journal: Journal,
    pub(crate) checkpointer: Mutex<Checkpointer>,
    /// Held across planning, writing and recording each change to a segment.
    pub(crate) segment_writer: Mutex<SegmentFiles>,
    pub(crate) segment_reader: Mutex<SegmentFiles>,
    pub(crate) budgets: [Budget; 2],
    pub(crate) next_log_id: AtomicU64,
    pub(crate) next_segment_id: AtomicU64,
    /// Segment bytes written since the last checkpoint, which is also when dead segments are deleted.
    pub(crate) spilled_bytes: AtomicU64,
    pub(crate) failed: AtomicBool,
    /// How many backups are copying segments.
    pub(crate) backups: AtomicU64,

    /// Recovered logs that their owner has not opened yet.
    pub(crate) unclaimed: Mutex<BTreeMap<LogId, Replay>>,
    /// Logs that the next checkpoint must visit.
    pub(crate) dirty: Mutex<Vec<LogRef>>,
    /// Logs that may hold payloads in memory.
    pub(crate) resident: Mutex<Vec<LogRef>>,
    pub(crate) reads: Mutex<VecDeque<ReadJob>>,
    pub(crate) graveyard: Mutex<Graveyard>,
    /// Publishers that are waiting for congestion to pass.
    pub(crate) held: Mutex<Vec<Waker>>,

    pub(crate) spill_wanted: Signal,
    pub(crate) read_wanted: Signal,
    pub(crate) checkpoint_wanted: Signal,
}

/// What the next checkpoint removes.
#[derive(Default)]
pub(crate) struct Graveyard {
    pub(crate) logs: Vec<LogId>,
    pub(crate) segments: Vec<SegmentId>,
}

impl Store {
    /// Reserves `count` consecutive ids, which have never been used, and returns the first.
    pub fn allocate_log_ids(&self, count: u64) -> LogId {
        LogId(self.0.next_log_id.fetch_add(count, Relaxed))
    }

    /// Keeps an id that a definition names, but whose log may never have been written, from being allocated again.
    pub fn reserve_log_id(&self, id: LogId) {
        self.0.next_log_id.fetch_max(id.0 + 1, Relaxed);
    }

    /// The log with this id: as it was recovered, or else empty. A log that is not durable is never journalled.
    pub fn open_log(&self, id: LogId, durable: bool, host: Weak<dyn Host>) -> Log {
        self.reserve_log_id(id);
        let mut log = Log::new(self.0.clone(), LogRef { id, host }, durable);
        if let Some(replay) = self.0.unclaimed.lock().remove(&id) {
            replay.restore(&mut log);
        }
        log
    }

    /// Whether recovery found a log with this id, which has not been opened yet.
    pub fn has_recovered(&self, id: LogId) -> bool {
        self.0.unclaimed.lock().contains_key(&id)
    }

    /// Destroys the recovered logs that have not been opened: their definitions were removed.
    pub fn finish_recovery(&self) {
        let mut graveyard = self.0.graveyard.lock();
        for (id, replay) in std::mem::take(&mut *self.0.unclaimed.lock()) {
            graveyard.logs.push(id);
            graveyard.segments.extend(replay.segments().map(|segment| segment.id));
        }
    }

    /// Changes definitions, atomically.
    pub fn define(&self, changes: Vec<Change>) -> Position {
        self.0.journal.define(changes)
    }

    pub fn group(&self) -> Group<'_> {
        self.0.journal.group()
    }

    /// When all that has been journalled so far is durable.
    pub fn written(&self) -> Position {
        self.0.journal.written()
    }

    /// Everything up to here will survive a power cut.
    pub fn synced(&self) -> Position {
        self.0.journal.synced()
    }

    /// Asks for `position` to be synced now.
    pub fn request_sync(&self, position: Position) {
        self.0.journal.request_sync(position);
    }

    /// Asks for `position` to be synced now, and wakes `waker` when it is.
    pub fn wake_when_synced(&self, position: Position, waker: &Waker) {
        self.0.journal.wake_when_synced(position, waker);
    }

    /// Whether `load` has added to logs whose consumers are more than a few chunks behind.
    pub fn is_ahead_of_readers(&self, load: Load) -> bool {
        load.pools[Pool::Flowing as usize] && self.0.budget(Pool::Flowing).used() > 4 * self.0.config.chunk_bytes
    }

    /// Whether the disk is behind with `load`.
    pub fn is_congested(&self, load: Load) -> bool {
        self.0.is_congested(load)
    }

    /// Whether the disk is behind with `load`. If so, `waker` is woken when that may have changed.
    pub fn hold_if_congested(&self, load: Load, waker: &Waker) -> bool {
        if !self.0.is_congested(load) {
            return false;
        }
        self.0.held.lock().push(waker.clone());
        self.0.is_congested(load)
    }

    /// Writes and syncs what has been journalled. Returns whether there was anything.
    pub fn flush(&self) -> Result<bool> {
        let has_records = self.0.journal.has_open_records();
        if has_records {
            self.0.flush(Kind::Ordinary)?;
        }
        Ok(has_records)
    }

    /// Stops cleanly, so that the next start replays nothing and knows which entries have been taken.
    pub fn close(&self) -> Result<()> {
        if self.0.checkpoint_is_begun() {
            self.checkpoint()?;
        }
        self.checkpoint()?;
        self.0.flush(Kind::Stopped)
    }

    pub fn sync_times(&self) -> SyncTimes {
        *self.0.journal.sync_times.lock()
    }

    pub fn resident_bytes(&self) -> usize {
        self.0.budgets.iter().map(Budget::used).sum()
    }

    pub fn free_disk_bytes(&self) -> Result<u64> {
        self.0.directory.free_bytes()
    }
}

impl Shared {
    pub(crate) fn budget(&self, pool: Pool) -> &Budget {
        &self.budgets[pool as usize]
    }

    fn is_congested(&self, load: Load) -> bool {
        let checkpoint_lags = || self.journal.generation_bytes() > self.config.generation_bytes * 5 / 4;
        (load.journal && (self.journal.is_congested() || checkpoint_lags()))
            || self.budgets.iter().zip(load.pools).any(|(budget, loaded)| loaded && budget.is_congested())
    }

    pub(crate) fn release_held(&self) {
        let held = std::mem::take(&mut *self.held.lock());
        held.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn flush(&self, kind: Kind) -> Result<()> {
        let before = self.journal.generation_bytes();
        self.unless_failed(|| self.journal.flush(kind))?;
        let grown = before + 1..=self.journal.generation_bytes();
        if grown.contains(&(self.config.generation_bytes / 4)) || *grown.end() >= self.config.generation_bytes {
            self.checkpoint_wanted.raise();
        }
        self.release_held();
        Ok(())
    }

    /// Runs a step whose failure leaves the files in doubt. Nothing is synced or committed after that.
    pub(crate) fn unless_failed<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.failed.load(Relaxed) {
            return Err(StoreError::Stopped);
        }
        step().inspect_err(|_| self.failed.store(true, Relaxed))
    }
}
