//! The one journal that every durable change goes through.
//!
//! Records gather in an open batch. A flush cuts that batch, writes it and syncs it, and what arrives meanwhile is the
//! next batch: one sync serves every publisher and every queue. A batch is all there after a crash, or not at all.

pub(crate) mod file;
pub(crate) mod reader;
pub(crate) mod record;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use serde::{Deserialize, Serialize};

use self::file::{HEADER_BYTES, Kind, Writer};
use self::record::Record;
use crate::error::Result;
use crate::signal::Signal;
use crate::{Gather, Payload, StoreError};

/// A point in the journal, to wait for. The default is always synced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(u64);

/// Names a body within the [`Group`] that wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BodyId(u32);

impl BodyId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A definition's key, with its new value or `None` to remove it.
pub type Change = (Vec<u8>, Option<Vec<u8>>);

/// A batch that nobody waits for is flushed when it is this large, or after a short while.
const EAGER_BYTES: u64 = 512 * 1024;
/// Publishers are held while the open batch is larger than this.
const CONGESTED_BYTES: u64 = 2 << 20;
/// What one log entry adds to the cost of a replay, which is time and memory as well as bytes read.
const REPLAY_BYTES_PER_ENTRY: usize = 48;

pub(crate) struct Journal {
    /// Shared by open groups; a flush takes it alone to cut the batch.
    gate: RwLock<()>,
    open: Mutex<OpenBatch>,
    /// The writer, and the buffer that it swaps with the open batch. `None` after a failure.
    writer: Mutex<Option<(Writer, Gather)>>,
    waiters: Mutex<Vec<(Position, Waker)>>,
    /// The latest batch that is closed to new records, and the latest that is durable.
    cut: AtomicU64,
    synced: AtomicU64,
    open_bytes: AtomicU64,
    /// The replay cost of the current generation.
    generation_bytes: AtomicU64,
    /// Set while the flushing thread sleeps without a timeout.
    pub(crate) asleep: AtomicBool,
    pub(crate) flush_wanted: Signal,
    pub(crate) sync_times: Mutex<SyncTimes>,
}

/// How long batches have taken to write and sync.
#[derive(Clone, Copy, Debug, Default)]
pub struct SyncTimes {
    pub total: Duration,
    /// How many took at most each of [`Self::BOUNDS_MICROS`] and more than the one before, and then how many took more.
    pub counts: [u64; Self::BOUNDS_MICROS.len() + 1],
}

impl SyncTimes {
    pub const BOUNDS_MICROS: [u64; 10] = [100, 250, 500, 1000, 2500, 5000, 10_000, 50_000, 250_000, 1_000_000];

    fn record(&mut self, time: Duration) {
        self.total += time;
        self.counts[Self::BOUNDS_MICROS.partition_point(|bound| Duration::from_micros(*bound) < time)] += 1;
    }
}

struct OpenBatch {
    records: Gather,
    bodies: u32,
    entries: usize,
    position: Position,
    generation: u64,
    /// What the next checkpoint must write to the catalog.
    changes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

/// While a group is open the batch is not cut, so all that is journalled meanwhile is atomic under a crash.
///
/// Keep it short, open it before locking any log, and never open a second on the same thread.
pub struct Group<'a> {
    journal: &'a Journal,
    _gate: RwLockReadGuard<'a, ()>,
}

impl Group<'_> {
    /// When all that has been journalled, and will be in this group, is durable. The group must journal something.
    pub fn position(&self) -> Position {
        self.journal.open.lock().position
    }

    /// Journals each payload once, however many logs will take it.
    pub fn put_bodies<'p>(&self, bodies: impl IntoIterator<Item = (&'p Payload, &'p mut Option<BodyId>)>) {
        self.journal.extend(|open| {
            for (payload, id) in bodies {
                record::encode_body(payload, &mut open.records);
                *id = Some(BodyId(open.bodies));
                open.bodies += 1;
            }
        });
    }
}

impl Journal {
    pub(crate) fn new(writer: Writer, replayed_bytes: u64, changes: BTreeMap<Vec<u8>, Option<Vec<u8>>>) -> Self {
        let (mut records, generation) = (Gather::default(), writer.generation);
        file::reset(&mut records);
        Self {
            gate: RwLock::new(()),
            open: Mutex::new(OpenBatch { records, bodies: 0, entries: 0, position: Position(1), generation, changes }),
            writer: Mutex::new(Some((writer, Gather::default()))),
            waiters: Mutex::default(),
            cut: AtomicU64::new(0),
            synced: AtomicU64::new(0),
            open_bytes: AtomicU64::new(0),
            generation_bytes: AtomicU64::new(replayed_bytes),
            asleep: AtomicBool::new(false),
            flush_wanted: Signal::default(),
            sync_times: Mutex::default(),
        }
    }

    pub(crate) fn group(&self) -> Group<'_> {
        Group { journal: self, _gate: self.gate.read() }
    }

    /// Returns the position and generation that the addition belongs to.
    fn extend(&self, add: impl FnOnce(&mut OpenBatch)) -> (Position, u64) {
        let mut open = self.open.lock();
        add(&mut open);
        let (bytes, place) = ((open.records.len() - HEADER_BYTES) as u64, (open.position, open.generation));
        self.open_bytes.store(bytes, SeqCst);
        drop(open);
        if bytes > EAGER_BYTES || self.asleep.load(SeqCst) {
            self.flush_wanted.raise();
        }
        place
    }

    pub(crate) fn append(&self, record: &Record<'_>) -> (Position, u64) {
        self.extend(|open| {
            record.encode(&mut open.records);
            open.entries += record.entry_count();
        })
    }

    pub(crate) fn define(&self, changes: Vec<Change>) -> Position {
        let define = |open: &mut OpenBatch| {
            Record::Define { changes: changes.as_slice().into() }.encode(&mut open.records);
            open.changes.extend(changes);
        };
        self.extend(define).0
    }

    pub(crate) fn take_changes(&self) -> impl Iterator<Item = Change> + use<> {
        std::mem::take(&mut self.open.lock().changes).into_iter()
    }

    pub(crate) fn generation(&self) -> u64 {
        self.open.lock().generation
    }

    pub(crate) fn generation_bytes(&self) -> u64 {
        self.generation_bytes.load(Relaxed)
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.open.lock().changes.is_empty()
    }

    pub(crate) fn has_open_records(&self) -> bool {
        self.open_bytes.load(SeqCst) > 0
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.open_bytes.load(Relaxed) > CONGESTED_BYTES
    }

    pub(crate) fn written(&self) -> Position {
        let open = self.open.lock();
        Position(open.position.0 - u64::from(!self.has_open_records()))
    }

    pub(crate) fn synced(&self) -> Position {
        Position(self.synced.load(Acquire))
    }

    pub(crate) fn wake_when_synced(&self, position: Position, waker: &Waker) {
        let mut waiters = self.waiters.lock();
        if position <= self.synced() {
            drop(waiters);
            return waker.wake_by_ref();
        }
        waiters.push((position, waker.clone()));
        drop(waiters);
        self.request_sync(position);
    }

    pub(crate) fn request_sync(&self, position: Position) {
        // A batch that has been cut is on its way already.
        if position.0 > self.cut.load(SeqCst) {
            self.flush_wanted.raise();
        }
    }

    /// Cuts the open batch, even an empty one, and makes it durable.
    ///
    /// A failure is final. The kernel may have dropped the pages, so a retry could succeed without writing them.
    pub(crate) fn flush(&self, kind: Kind) -> Result<()> {
        let mut slot = self.writer.lock();
        let (mut writer, mut batch) = slot.take().ok_or(StoreError::Stopped)?;
        file::reset(&mut batch);

        let gate = self.gate.write();
        let mut open = self.open.lock();
        std::mem::swap(&mut open.records, &mut batch);
        let (position, entries) = (open.position, std::mem::take(&mut open.entries));
        (open.position, open.bodies) = (Position(position.0 + 1), 0);
        open.generation += u64::from(kind == Kind::Closing);
        self.open_bytes.store(0, SeqCst);
        self.cut.store(position.0, SeqCst);
        drop((open, gate));

        let start = Instant::now();
        writer.write(&mut batch, kind)?;
        self.sync_times.lock().record(start.elapsed());
        let cost = (batch.len() + entries * REPLAY_BYTES_PER_ENTRY) as u64;
        self.generation_bytes.store(if kind == Kind::Closing { 0 } else { self.generation_bytes() + cost }, Relaxed);
        self.synced.store(position.0, Release);
        let woken: Vec<_> = self.waiters.lock().extract_if(.., |(awaited, _)| *awaited <= position).collect();
        woken.into_iter().for_each(|(_, waker)| waker.wake());

        batch.clear();
        // An idle journal gives its buffers back, and a burst leaves no oversized one behind.
        batch.bytes.shrink_to(if cost > file::BLOCK_BYTES { 2 * CONGESTED_BYTES as usize } else { 64 * 1024 });
        *slot = Some((writer, batch));
        Ok(())
    }

    /// The current generation, and how much of its file is written and synced.
    pub(crate) fn synced_place(&self) -> Result<(u64, u64)> {
        self.writer.lock().as_ref().map(|(writer, _)| (writer.generation, writer.offset)).ok_or(StoreError::Stopped)
    }

    pub(crate) fn trim_free_file(&self) -> Result<()> {
        self.writer.lock().as_mut().ok_or(StoreError::Stopped)?.0.trim_free_file()
    }
}
