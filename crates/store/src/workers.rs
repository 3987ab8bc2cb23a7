//! The threads that do the store's file work, so that no connection ever waits in a system call for the disk.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::journal::file::Kind;
use crate::{Store, StoreError};

/// How long a record that nobody waits for, such as an ack, may stay unsynced.
const LAZY_FLUSH: Duration = Duration::from_millis(50);
/// The most that a begun checkpoint waits for entries to be settled before it writes them out.
const CHECKPOINT_GRACE: Duration = Duration::from_millis(100);
/// How often a quiet store takes a checkpoint, which also frees disk space.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);
const FULL_DISK_RETRY: Duration = Duration::from_secs(1);
/// How long a step waits for work.
const IDLE: Duration = Duration::from_secs(1);

/// A thread each for flushing, spilling, loading and checkpoints.
pub struct Workers {
    worker: Worker,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Clone)]
struct Worker {
    store: Store,
    stopping: Arc<AtomicBool>,
}

impl Workers {
    /// Starts the threads. `on_failure` is told of a fault that the store cannot carry on from, and the process should
    /// then exit. Each thread calls `between_steps` at least every few seconds.
    pub fn start(
        store: &Store,
        between_steps: fn(),
        on_failure: impl Fn(StoreError) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        type Turn = fn(&Worker) -> Result<()>;
        let jobs: [(&str, Turn); 4] = [
            ("journal", Worker::flush),
            ("spill", Worker::spill),
            ("load", Worker::load),
            ("checkpoint", Worker::checkpoint),
        ];
        store.0.has_workers.store(true, SeqCst);
        let worker = Worker { store: store.clone(), stopping: Arc::default() };
        let threads = jobs.into_iter().map(|(name, turn)| {
            let worker = worker.clone();
            let on_failure = on_failure.clone();
            thread::Builder::new()
                .name(name.into())
                .spawn(move || worker.run(turn, between_steps).unwrap_or_else(on_failure))
        });
        Ok(Self { threads: threads.collect::<io::Result<_>>()?, worker })
    }

    /// Lets each thread finish its step, and waits for them all. [`Store::close`] may follow.
    pub fn stop(self) {
        self.worker.stopping.store(true, SeqCst);
        let shared = &self.worker.store.0;
        shared.has_workers.store(false, SeqCst);
        shared.journal.progress.flush_wanted.raise();
        shared.memory.spill_wanted.raise();
        shared.reads.load_wanted.raise();
        shared.agenda.checkpoint_wanted.raise();
        for thread in self.threads {
            thread.join().expect("a worker panicked");
        }
    }
}

impl Worker {
    fn is_running(&self) -> bool {
        !self.stopping.load(SeqCst)
    }

    fn run(&self, turn: fn(&Self) -> Result<()>, between_steps: fn()) -> Result<()> {
        while self.is_running() {
            between_steps();
            match turn(self) {
                // Consumers can still drain, and publishers are held as memory or the journal fills.
                Err(error) if error.is(ErrorKind::StorageFull) && !self.store.0.failure.is_set() => {
                    tracing::error!(%error, "the disk is full; trying again");
                    thread::sleep(FULL_DISK_RETRY);
                    self.store.0.memory.spill_wanted.raise();
                }
                // Another worker is reporting the cause.
                Err(StoreError::Stopped) => break,
                other => other?,
            }
        }
        Ok(())
    }

    /// Sleeps until there are records, and flushes until there are none.
    fn flush(&self) -> Result<()> {
        let journal = &self.store.0.journal;
        journal.wait_for_records(IDLE);
        if !self.store.flush()? {
            return Ok(());
        }
        while self.is_running() {
            let was_asked = journal.progress.flush_wanted.wait(LAZY_FLUSH);
            let had_records = self.store.flush()?;
            if !was_asked && !had_records {
                break;
            }
        }
        // With a batch after it, damage to the last real batch cannot be mistaken for a torn write.
        self.store.0.flush(Kind::Ordinary)
    }

    fn spill(&self) -> Result<()> {
        if self.store.0.memory.spill_wanted.wait(IDLE) { self.store.spill() } else { Ok(()) }
    }

    fn load(&self) -> Result<()> {
        if !self.store.load()? {
            self.store.0.reads.load_wanted.wait(IDLE);
        }
        Ok(())
    }

    fn checkpoint(&self) -> Result<()> {
        let shared = &*self.store.0;
        let has_grown_by = |bytes| shared.journal.generation_bytes() >= bytes;
        if !self.store.checkpoint_has_begun() {
            self.wait_until(CHECKPOINT_INTERVAL, || {
                has_grown_by(shared.config.generation_bytes) || shared.has_spilled_much()
            });
            let has_work = !shared.agenda.is_empty()
                || shared.journal.has_changes()
                || has_grown_by(shared.config.generation_bytes);
            if !self.is_running() || !has_work {
                shared.segments.reset_spilled_bytes();
                return Ok(());
            }
            self.store.begin_checkpoint()?;
        }
        self.wait_until(CHECKPOINT_GRACE, || has_grown_by(shared.config.checkpoint_grace_bytes()));
        self.store.checkpoint()
    }

    fn wait_until(&self, timeout: Duration, condition: impl Fn() -> bool) {
        let deadline = Instant::now() + timeout;
        while self.is_running()
            && !condition()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            self.store.0.agenda.checkpoint_wanted.wait(left);
        }
    }
}
