//! The parts of a store, which its logs and its workers share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::agenda::CheckpointAgenda;
use crate::backpressure::HeldPublishers;
use crate::catalog::{Catalog, Meta};
use crate::checkpoint::Checkpointer;
use crate::disk::Directory;
use crate::error::Result;
use crate::journal::files::JournalFiles;
use crate::journal::reader::Boundary;
use crate::journal::{Ending, Journal};
use crate::log_ids::LogIds;
use crate::memory::{Memory, Pool};
use crate::reads::ReadQueue;
use crate::segment::Segments;
use crate::space::Space;
use crate::{Account, Backpressure, Config, MemoryUse, StoreError};

/// Spilling this many generations' worth brings on a checkpoint, to delete the segments that have drained.
const GENERATIONS_SPILLED_PER_CHECKPOINT: u64 = 4;

/// Locks are taken in this order: checkpointer, segment writer, journal gate, a log's owner, and then any one other.
pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(crate) directory: Directory,
    /// See [`Meta::salt`].
    pub(crate) salt: u64,
    pub(crate) space: Arc<Space>,
    pub(crate) journal: Journal,
    pub(crate) journal_files: JournalFiles,
    pub(crate) catalog: Catalog,
    pub(crate) segments: Segments,
    pub(crate) checkpointer: Mutex<Checkpointer>,
    pub(crate) agenda: CheckpointAgenda,
    pub(crate) log_ids: LogIds,
    pub(crate) memory: Memory,
    pub(crate) reads: ReadQueue,
    pub(crate) publishers: HeldPublishers,
    pub(crate) failure: FailureLatch,
    /// If not, the steps are called by hand, and nothing may wait for them.
    pub(crate) has_workers: AtomicBool,
}

impl Shared {
    /// `meta` is the catalog's.
    pub(crate) fn new(directory: Directory, catalog: Catalog, meta: Meta, config: Config) -> Self {
        let account = Account::new(config.memory_bytes);
        Self {
            config,
            salt: meta.salt,
            space: Space::new(directory.clone(), &config).into(),
            journal: Journal::new(account.clone()),
            journal_files: JournalFiles::default(),
            catalog,
            segments: Segments::new(&directory, meta.salt, &config),
            directory,
            checkpointer: Mutex::new(Checkpointer::new(meta)),
            agenda: CheckpointAgenda::default(),
            log_ids: LogIds::new(meta.log_ids_end),
            memory: Memory::new(account, &config),
            reads: ReadQueue::default(),
            publishers: HeldPublishers::default(),
            failure: FailureLatch::default(),
            has_workers: false.into(),
        }
    }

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
            self.flush(Ending::Batch)?;
        }
        Ok(has_records)
    }

    /// Flushes the journal, and tells those whom that concerns.
    pub(crate) fn flush(&self, ending: Ending) -> Result<Boundary> {
        let before = self.journal.generation_bytes();
        let end = self.failure.guard(|| self.journal.flush(ending))?;
        let after = self.journal.generation_bytes();
        // The checkpoint worker waits for one size to begin a checkpoint, and for the other to finish it.
        let grace_bytes = self.config.checkpoint_grace_bytes();
        let grace_has_ended = before < grace_bytes && after >= grace_bytes;
        if grace_has_ended || after >= self.config.generation_bytes || self.journal.is_cramped() {
            self.agenda.checkpoint_wanted.raise();
        }
        // A spill passes over the entries whose bodies are still on their way to the journal.
        Pool::ALL.into_iter().for_each(|pool| self.memory.request_spill_if_exceeded(pool));
        self.publishers.release();
        Ok(end)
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
