//! The parts of a store, which its logs and its workers share.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::agenda::CheckpointAgenda;
use crate::backpressure::HeldPublishers;
use crate::checkpoint::Checkpointer;
use crate::disk::Directory;
use crate::error::Result;
use crate::journal::Journal;
use crate::journal::file::Kind;
use crate::memory::{Memory, Pool};
use crate::reads::ReadQueue;
use crate::registry::LogRegistry;
use crate::segment::Segments;
use crate::{Backpressure, Config, MemoryUse, StoreError};

/// Spilling this many generations' worth brings on a checkpoint, to delete the segments that have drained.
const GENERATIONS_SPILLED_PER_CHECKPOINT: u64 = 4;

/// Locks are taken in this order: checkpointer, segment writer, journal gate, a log's owner, and then any one other.
pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(crate) directory: Directory,
    pub(crate) journal: Journal,
    pub(crate) segments: Segments,
    pub(crate) checkpointer: Mutex<Checkpointer>,
    pub(crate) agenda: CheckpointAgenda,
    pub(crate) logs: LogRegistry,
    pub(crate) memory: Memory,
    pub(crate) reads: ReadQueue,
    pub(crate) publishers: HeldPublishers,
    pub(crate) failure: FailureLatch,
    /// If not, the steps are called by hand, and nothing may wait for them.
    pub(crate) has_workers: AtomicBool,
}

impl Shared {
    pub(crate) fn is_congested(&self, backpressure: Backpressure) -> bool {
        let checkpoint_lags = || self.journal.generation_bytes() > self.config.generation_bytes * 5 / 4;
        if backpressure.journal && (self.journal.is_congested() || checkpoint_lags()) {
            return true;
        }
        let account = &self.memory.account;
        if backpressure.replies && account.used(MemoryUse::Deliveries) > account.limit(MemoryUse::Deliveries) / 2 {
            return true;
        }
        Pool::ALL.into_iter().any(|pool| backpressure.includes(pool) && self.memory.budget(pool).is_congested())
    }

    pub(crate) fn has_spilled_much(&self) -> bool {
        self.segments.spilled_bytes() >= GENERATIONS_SPILLED_PER_CHECKPOINT * self.config.generation_bytes
    }

    /// Flushes the journal if it has anything to write, and returns whether it had.
    pub(crate) fn flush_open_records(&self) -> Result<bool> {
        let has_records = self.journal.has_open_records();
        if has_records {
            self.flush(Kind::Ordinary)?;
        }
        Ok(has_records)
    }

    /// Flushes the journal, and tells those whom that concerns.
    pub(crate) fn flush(&self, kind: Kind) -> Result<()> {
        let before = self.journal.generation_bytes();
        self.failure.guard(|| self.journal.flush(kind))?;
        let after = self.journal.generation_bytes();
        // The checkpoint worker waits for one size to begin a checkpoint, and for the other to finish it.
        let grace_bytes = self.config.checkpoint_grace_bytes();
        let grace_has_ended = before < grace_bytes && after >= grace_bytes;
        if grace_has_ended || after >= self.config.generation_bytes {
            self.agenda.checkpoint_wanted.raise();
        }
        self.publishers.release();
        Ok(())
    }
}

/// Set for good once the files are in doubt. Nothing is synced or committed after that.
#[derive(Default)]
pub(crate) struct FailureLatch(AtomicBool);

impl FailureLatch {
    pub(crate) fn set(&self) {
        self.0.store(true, SeqCst);
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.load(SeqCst)
    }

    /// Runs a step whose failure leaves the files in doubt, unless one has failed before.
    pub(crate) fn guard<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.is_set() {
            return Err(StoreError::Stopped);
        }
        step().inspect_err(|_| self.set())
    }
}
