//! The one journal that every durable change goes through.
//!
//! Records gather in an open batch. A flush cuts that batch, writes it and syncs it, and what arrives meanwhile is the
//! next batch: one sync serves every publisher and every queue. A batch is all there after a crash, or not at all.

mod batch;
pub(crate) mod file;
mod progress;
pub(crate) mod reader;
pub(crate) mod record;
mod sync_times;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

pub(crate) use self::batch::LatestChanges;
use self::batch::{BatchId, CutBatch, OpenBatch};
use self::file::{Kind, Place, Writer};
pub use self::progress::Position;
use self::progress::Progress;
use self::record::{BodyId, Change, Record};
pub use self::sync_times::SyncTimes;
use crate::error::Result;
use crate::{Account, Gather, MemoryUse, Payload, StoreError};

/// A batch that nobody waits for is flushed when it is this large, or after a short while.
const EAGER_BYTES: u64 = 512 * 1024;
/// Publishers are held while the open batch is larger than this.
const CONGESTED_BYTES: u64 = 2 << 20;
/// What one log entry adds to the cost of a replay, which is time and memory as well as bytes read.
const REPLAY_BYTES_PER_ENTRY: usize = 48;
/// The most that a batch's buffer keeps of its memory while the journal is busy, and once it is idle.
const BUSY_BUFFER_BYTES: usize = 2 * CONGESTED_BYTES as usize;
const IDLE_BUFFER_BYTES: usize = 64 * 1024;

pub(crate) struct Journal {
    /// Shared by open atomic sections; a flush takes it alone to cut the batch.
    gate: RwLock<()>,
    open: Mutex<OpenBatch>,
    /// The size of the open batch's records, to be read without its lock.
    open_bytes: AtomicU64,
    /// `None` after a failure.
    output: Mutex<Option<Output>>,
    /// The replay cost of the current generation.
    generation_bytes: AtomicU64,
    /// Set while the flushing thread waits for a first record.
    is_asleep: AtomicBool,
    pub(crate) progress: Progress,
    sync_times: Mutex<SyncTimes>,
    account: Arc<Account>,
}

/// What a flush works with.
struct Output {
    writer: Writer,
    /// Changes places with the open batch's buffer.
    buffer: Gather,
}

/// While one is open the batch is not cut, so all that is journalled meanwhile survives a crash together or not at all.
///
/// Keep it short, open it before locking any log, and never open a second on the same thread.
pub struct AtomicSection<'a> {
    journal: &'a Journal,
    _gate: RwLockReadGuard<'a, ()>,
}

impl AtomicSection<'_> {
    /// The position that makes this section durable, and all before it. The section must journal something.
    pub fn position(&self) -> Position {
        self.journal.open.lock().id.position
    }

    /// Journals each payload once, however many logs will take it, and fills in the id to push it with.
    pub fn put_bodies<'p>(&self, bodies: impl IntoIterator<Item = (&'p Payload, &'p mut Option<BodyId>)>) {
        self.journal.extend(|open| {
            let before = open.body_bytes;
            for (payload, id) in bodies {
                *id = Some(open.add_body(payload));
            }
            self.journal.account.replace(MemoryUse::Journal, before, open.body_bytes);
        });
    }
}

impl Journal {
    pub(crate) fn new(writer: Writer, replayed_bytes: u64, changes: LatestChanges, account: Arc<Account>) -> Self {
        Self {
            gate: RwLock::new(()),
            open: Mutex::new(OpenBatch::new(writer.place().generation, changes)),
            open_bytes: AtomicU64::new(0),
            output: Mutex::new(Some(Output { writer, buffer: Gather::default() })),
            generation_bytes: AtomicU64::new(replayed_bytes),
            is_asleep: AtomicBool::new(false),
            progress: Progress::default(),
            sync_times: Mutex::default(),
            account,
        }
    }

    pub(crate) fn atomic_section(&self) -> AtomicSection<'_> {
        AtomicSection { journal: self, _gate: self.gate.read() }
    }

    fn extend(&self, add: impl FnOnce(&mut OpenBatch)) -> BatchId {
        let mut open = self.open.lock();
        add(&mut open);
        let id = open.id;
        let bytes = open.record_bytes();
        self.open_bytes.store(bytes, SeqCst);
        drop(open);
        if bytes > EAGER_BYTES || self.is_asleep.load(SeqCst) {
            self.progress.flush_wanted.raise();
        }
        id
    }

    pub(crate) fn append(&self, record: &Record<'_>) -> BatchId {
        self.extend(|open| open.add_record(record))
    }

    pub(crate) fn define(&self, changes: Vec<Change>) -> Position {
        self.extend(|open| open.add_changes(changes)).position
    }

    /// Whether definitions have changed since the last checkpoint.
    pub(crate) fn has_changes(&self) -> bool {
        !self.open.lock().changes.is_empty()
    }

    pub(crate) fn take_changes(&self) -> LatestChanges {
        std::mem::take(&mut self.open.lock().changes)
    }

    pub(crate) fn generation(&self) -> u64 {
        self.open.lock().id.generation
    }

    pub(crate) fn generation_bytes(&self) -> u64 {
        self.generation_bytes.load(Relaxed)
    }

    pub(crate) fn has_open_records(&self) -> bool {
        self.open_bytes.load(SeqCst) > 0
    }

    pub(crate) fn has_large_batch(&self) -> bool {
        self.open_bytes.load(Relaxed) > EAGER_BYTES
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.open_bytes.load(Relaxed) > CONGESTED_BYTES
    }

    /// The position of the latest batch that has anything in it.
    pub(crate) fn written(&self) -> Position {
        let open = self.open.lock();
        if self.has_open_records() { open.id.position } else { open.id.position.previous() }
    }

    pub(crate) fn sync_times(&self) -> SyncTimes {
        *self.sync_times.lock()
    }

    /// Blocks until there is a record to flush, or a flush is asked for.
    pub(crate) fn wait_for_records(&self, timeout: Duration) {
        self.is_asleep.store(true, SeqCst);
        if !self.has_open_records() {
            self.progress.flush_wanted.wait(timeout);
        }
        self.is_asleep.store(false, SeqCst);
    }

    /// Cuts the open batch, even an empty one, and makes it durable.
    ///
    /// A failure is final. The kernel may have dropped the pages, so a retry could succeed without writing them.
    pub(crate) fn flush(&self, kind: Kind) -> Result<()> {
        let mut output = self.output.lock();
        let Output { mut writer, mut buffer } = output.take().ok_or(StoreError::Stopped)?;
        let batch = self.cut(&mut buffer, kind);

        let start = Instant::now();
        writer.write(&mut buffer, kind)?;
        self.sync_times.lock().record(start.elapsed());
        let replay_cost = (buffer.len() + batch.entry_count * REPLAY_BYTES_PER_ENTRY) as u64;
        let generation_bytes = if kind == Kind::Closing { 0 } else { self.generation_bytes() + replay_cost };
        self.generation_bytes.store(generation_bytes, Relaxed);
        self.progress.note_synced(batch.position);

        buffer.clear();
        self.account.replace(MemoryUse::Journal, batch.body_bytes, 0);
        let is_busy = replay_cost > file::BLOCK_BYTES;
        buffer.bytes.shrink_to(if is_busy { BUSY_BUFFER_BYTES } else { IDLE_BUFFER_BYTES });
        *output = Some(Output { writer, buffer });
        Ok(())
    }

    /// Moves the open batch to `buffer`, at a moment when no atomic section is open.
    fn cut(&self, buffer: &mut Gather, kind: Kind) -> CutBatch {
        file::reset(buffer);
        let _gate = self.gate.write();
        let mut open = self.open.lock();
        debug_assert_eq!(self.open_bytes.load(SeqCst), open.record_bytes());
        let batch = open.cut(buffer, kind);
        self.open_bytes.store(0, SeqCst);
        self.progress.note_cut(batch.position);
        batch
    }

    /// The end of what is written and synced.
    pub(crate) fn synced_place(&self) -> Result<Place> {
        Ok(self.output.lock().as_ref().ok_or(StoreError::Stopped)?.writer.place())
    }

    pub(crate) fn trim_free_file(&self) -> Result<()> {
        self.output.lock().as_mut().ok_or(StoreError::Stopped)?.writer.trim_free_file()
    }
}
