//! The one journal that every durable change goes through.
//!
//! Records gather in an open batch. A flush cuts that batch, writes it and syncs it, and what arrives meanwhile is the
//! next batch: one sync serves every publisher and every queue. A batch is all there after a crash, or not at all.

pub(crate) mod batch;
pub(crate) mod bodies;
pub(crate) mod feed;
pub(crate) mod file;
pub(crate) mod files;
mod progress;
pub(crate) mod reader;
pub(crate) mod record;
pub(crate) mod rewritten;
mod sync_times;
pub(crate) mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use self::batch::{Batch, BatchBuffer};
use self::bodies::BodyId;
use self::file::{FileNumber, HEADER_BYTES, Kind, Place};
pub use self::progress::Position;
use self::progress::Progress;
use self::reader::Boundary;
use self::record::{Change, Record};
pub use self::sync_times::SyncTimes;
use self::writer::{ReadyFile, Writer};
use crate::error::Result;
use crate::{Account, MemoryUse, Payload, StoreError};

/// A batch that nobody waits for is flushed when it is this large, or after a short while.
const EAGER_BYTES: u64 = 512 * 1024;
/// Publishers are held while the open batch is larger than this.
const CONGESTED_BYTES: u64 = 2 << 20;
/// What one log entry adds to the cost of a replay, which is time and memory as well as bytes read.
const REPLAY_BYTES_PER_ENTRY: usize = 48;
/// The most that a batch's buffer keeps of its memory while the journal is busy, and once it is idle.
const BUSY_BUFFER_BYTES: usize = 2 * CONGESTED_BYTES as usize;
const IDLE_BUFFER_BYTES: usize = 64 * 1024;

/// The latest [`Change`] to each key.
pub(crate) type LatestChanges = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// The batches from the beginning of one checkpoint to that of the next. They are all in one file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Generation {
    /// Counted from the store's opening.
    pub(crate) number: u64,
    pub(crate) file: FileNumber,
}

/// Which batch something has been journalled in.
#[derive(Clone, Copy, Default)]
pub(crate) struct BatchId {
    pub(crate) position: Position,
    pub(crate) generation: Generation,
}

/// What a flush brings to an end.
pub(crate) enum Ending {
    Batch,
    Generation,
    /// The next generation goes in this one.
    File(ReadyFile),
}

#[derive(Default)]
struct OpenBatch {
    id: BatchId,
    /// Where in its file it will be.
    offset: u64,
    buffer: BatchBuffer,
    /// What the next checkpoint must write to the catalog, from this batch and from earlier ones.
    changes: LatestChanges,
}

pub(crate) struct Journal {
    /// Shared by open atomic sections; a flush takes it alone to cut the batch.
    gate: RwLock<()>,
    open: Mutex<OpenBatch>,
    /// The size of the open batch's contents, to be read without its lock.
    open_bytes: AtomicU64,
    /// `None` until recovery is over, and after a failure.
    output: Mutex<Option<Output>>,
    /// The end of what is written and synced.
    synced_place: Mutex<Place>,
    /// Where the last batch of the file before that ends, if it was written since the store was opened.
    closed_at: Mutex<Option<Place>>,
    /// See [`Writer::is_cramped`].
    is_cramped: AtomicBool,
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
    buffer: BatchBuffer,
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
            let before = open.buffer.bodies_len();
            for (payload, id) in bodies {
                *id = Some(open.buffer.add_body(payload, open.offset));
            }
            self.journal.account.replace(MemoryUse::Journal, before, open.buffer.bodies_len());
        });
    }

    /// Makes another store's batch the open one, and returns where that will be. It must be the next in number.
    pub(crate) fn put_batch(&self, batch: &Batch) -> Result<(Generation, Place)> {
        let mut open = self.journal.open.lock();
        if batch.number != open.id.position || open.buffer.contents_len() > 0 {
            return Err(StoreError::OutOfOrder { given: batch.number.get(), expected: open.id.position.get() });
        }
        open.buffer.add_batch(batch);
        self.journal.account.replace(MemoryUse::Journal, 0, open.buffer.bodies_len());
        self.journal.open_bytes.store(open.buffer.contents_len(), SeqCst);
        Ok((open.id.generation, Place { file: open.id.generation.file, offset: open.offset }))
    }
}

impl Journal {
    /// It writes nothing until it is [resumed](Self::resume).
    pub(crate) fn new(account: Arc<Account>) -> Self {
        Self {
            gate: RwLock::new(()),
            open: Mutex::default(),
            open_bytes: AtomicU64::new(0),
            output: Mutex::new(None),
            synced_place: Mutex::default(),
            closed_at: Mutex::default(),
            is_cramped: AtomicBool::new(false),
            generation_bytes: AtomicU64::new(0),
            is_asleep: AtomicBool::new(false),
            progress: Progress::default(),
            sync_times: Mutex::default(),
            account,
        }
    }

    /// Goes on where recovery has ended, after the batch `last_number`.
    pub(crate) fn resume(&self, writer: Writer, generation: Generation, last_number: Position, generation_bytes: u64) {
        let mut open = self.open.lock();
        open.id = BatchId { position: last_number.next(), generation };
        open.offset = writer.place().offset;
        drop(open);
        *self.synced_place.lock() = writer.place();
        self.generation_bytes.store(generation_bytes, Relaxed);
        self.progress.note_cut(last_number);
        self.progress.note_synced(last_number);
        *self.output.lock() = Some(Output { writer, buffer: BatchBuffer::default() });
    }

    pub(crate) fn atomic_section(&self) -> AtomicSection<'_> {
        AtomicSection { journal: self, _gate: self.gate.read() }
    }

    fn extend(&self, add: impl FnOnce(&mut OpenBatch)) -> BatchId {
        let mut open = self.open.lock();
        add(&mut open);
        let id = open.id;
        let bytes = open.buffer.contents_len();
        self.open_bytes.store(bytes, SeqCst);
        drop(open);
        if bytes > EAGER_BYTES || self.is_asleep.load(SeqCst) {
            self.progress.flush_wanted.raise();
        }
        id
    }

    pub(crate) fn append(&self, record: &Record<'_>) -> BatchId {
        self.extend(|open| open.buffer.add_record(record))
    }

    pub(crate) fn define(&self, changes: Vec<Change>) -> Position {
        let add = |open: &mut OpenBatch| {
            open.buffer.add_record(&Record::Define { changes: changes.as_slice().into() });
            open.changes.extend(changes);
        };
        self.extend(add).position
    }

    /// Has the next checkpoint write changes that are in the journal already.
    pub(crate) fn note_changes(&self, changes: &[Change]) {
        self.open.lock().changes.extend(changes.iter().cloned());
    }

    pub(crate) fn changes(&self) -> LatestChanges {
        self.open.lock().changes.clone()
    }

    /// Whether definitions have changed since the last checkpoint.
    pub(crate) fn has_changes(&self) -> bool {
        !self.open.lock().changes.is_empty()
    }

    pub(crate) fn take_changes(&self) -> LatestChanges {
        std::mem::take(&mut self.open.lock().changes)
    }

    pub(crate) fn generation(&self) -> Generation {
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

    /// Whether it should go on in another file soon, because the disk has no room for this one to grow.
    pub(crate) fn is_cramped(&self) -> bool {
        self.is_cramped.load(Relaxed)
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

    /// Cuts the open batch, even an empty one, and makes it durable. Returns the point behind it.
    ///
    /// A failure is final. The kernel may have dropped the pages, so a retry could succeed without writing them.
    pub(crate) fn flush(&self, ending: Ending) -> Result<Boundary> {
        let mut output = self.output.lock();
        let Output { mut writer, mut buffer } = output.take().ok_or(StoreError::Stopped)?;
        let kind = if matches!(ending, Ending::File(_)) { Kind::Closing } else { Kind::Ordinary };
        let ends_generation = !matches!(ending, Ending::Batch);
        let number = self.cut(&mut buffer, kind, ends_generation);
        let bodies_len = buffer.bodies_len();

        let start = Instant::now();
        let before = writer.place();
        writer.write(&mut buffer, number, kind)?;
        writer.sync()?;
        self.sync_times.lock().record(start.elapsed());
        if let Ending::File(next) = ending {
            writer.go_on_in(next);
            *self.closed_at.lock() = Some(Place { offset: before.offset + buffer.output.len() as u64, ..before });
        }
        let replay_cost = (buffer.output.len() + buffer.entry_count * REPLAY_BYTES_PER_ENTRY) as u64;
        self.generation_bytes.store(if ends_generation { 0 } else { self.generation_bytes() + replay_cost }, Relaxed);
        self.is_cramped.store(writer.is_cramped(), Relaxed);
        let place = writer.place();
        *self.synced_place.lock() = place;
        self.progress.note_synced(number);

        self.account.replace(MemoryUse::Journal, bodies_len, 0);
        buffer.clear(if replay_cost > file::BLOCK_BYTES { BUSY_BUFFER_BYTES } else { IDLE_BUFFER_BYTES });
        *output = Some(Output { writer, buffer });
        Ok(Boundary { place, number_before: number })
    }

    /// Swaps the open batch with the empty `buffer`, at a moment when no atomic section is open. Returns its number.
    fn cut(&self, buffer: &mut BatchBuffer, kind: Kind, ends_generation: bool) -> Position {
        let _gate = self.gate.write();
        let open = &mut *self.open.lock();
        debug_assert_eq!(self.open_bytes.load(SeqCst), open.buffer.contents_len());
        std::mem::swap(&mut open.buffer, buffer);
        self.open_bytes.store(0, SeqCst);
        let BatchId { position, generation } = &mut open.id;
        if buffer.contents_len() > 0 {
            *position = position.next();
        }
        let len = file::padded(HEADER_BYTES as u64 + buffer.contents_len());
        let next = Place { file: generation.file, offset: open.offset }.after(kind, len);
        *generation = Generation { number: generation.number + u64::from(ends_generation), file: next.file };
        open.offset = next.offset;
        self.progress.note_cut(position.previous());
        position.previous()
    }

    /// Where the last batch of a file that has been closed ends, if that is known.
    pub(crate) fn end_of(&self, file: FileNumber) -> Option<u64> {
        self.closed_at.lock().filter(|end| end.file == file).map(|end| end.offset)
    }

    /// The end of what is written and synced.
    pub(crate) fn synced_place(&self) -> Place {
        *self.synced_place.lock()
    }
}
