//! The threads that do the store's file work, so that no connection ever waits in a system call for the disk.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::journal::Ending;
use crate::signal::Signal;
use crate::{Store, StoreError};

/// How long a record that nobody waits for, such as an ack, may stay unsynced.
const LAZY_FLUSH: Duration = Duration::from_millis(50);
/// The most that a begun checkpoint waits for entries to be settled before it writes them out.
const CHECKPOINT_GRACE: Duration = Duration::from_millis(100);
/// How often a quiet store takes a checkpoint, which also frees disk space.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);
/// How much is journalled between two tries to leave a file that cannot grow.
const CRAMPED_GENERATION_BYTES: u64 = 32 << 10;
const FULL_DISK_RETRY: Duration = Duration::from_secs(1);
/// How long a step waits for work.
const IDLE: Duration = Duration::from_secs(1);

/// A thread each for flushing, spilling, loading, checkpoints and reclaiming.
pub struct Workers {
    worker: Worker,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Clone)]
struct Worker {
    store: Store,
    stopping: Arc<AtomicBool>,
    stop_wanted: Arc<Signal>,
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
        let jobs: [(&str, Turn); 5] = [
            ("journal", Worker::flush),
            ("spill", Worker::spill),
            ("load", Worker::load),
            ("checkpoint", Worker::checkpoint),
            ("reclaim", Worker::reclaim),
        ];
        store.shared.has_workers.store(true, SeqCst);
        let worker = Worker { store: store.clone(), stopping: Arc::default(), stop_wanted: Arc::default() };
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
        let shared = &self.worker.store.shared;
        shared.has_workers.store(false, SeqCst);
        shared.journal.progress.flush_wanted.raise();
        shared.memory.spill_wanted.raise();
        shared.reads.load_wanted.raise();
        shared.agenda.checkpoint_wanted.raise();
        self.worker.stop_wanted.raise();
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
                Err(error) if error.is(ErrorKind::StorageFull) && !self.store.shared.failure.is_set() => {
                    tracing::error!(%error, "the disk is full; trying again");
                    thread::sleep(FULL_DISK_RETRY);
                    self.store.shared.memory.spill_wanted.raise();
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
        let journal = &self.store.shared.journal;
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
        self.store.shared.flush(Ending::Batch).map(drop)
    }

    fn spill(&self) -> Result<()> {
        if self.store.shared.memory.spill_wanted.wait(IDLE) { self.store.spill() } else { Ok(()) }
    }

    fn load(&self) -> Result<()> {
        if !self.store.load()? {
            self.store.shared.reads.load_wanted.wait(IDLE);
        }
        Ok(())
    }

    fn checkpoint(&self) -> Result<()> {
        let shared = &*self.store.shared;
        let has_grown_by = |bytes| shared.journal.generation_bytes() >= bytes;
        let needs_next_file = || shared.journal.is_cramped() && has_grown_by(CRAMPED_GENERATION_BYTES);
        if !self.store.checkpoint_has_begun() {
            self.wait_until(CHECKPOINT_INTERVAL, || {
                has_grown_by(shared.config.generation_bytes) || shared.has_spilled_much() || needs_next_file()
            });
            let has_work = !shared.agenda.is_empty()
                || shared.journal.has_changes()
                || shared.journal_files.wants_checkpoint()
                || needs_next_file()
                || has_grown_by(shared.config.generation_bytes);
            if !self.is_running() || !has_work {
                shared.segments.reset_spilled_bytes();
                return Ok(());
            }
            self.store.begin_checkpoint()?;
        }
        self.wait_until(CHECKPOINT_GRACE, || {
            has_grown_by(shared.config.checkpoint_grace_bytes()) || shared.space.is_gone()
        });
        self.store.checkpoint()
    }

    fn reclaim(&self) -> Result<()> {
        if !self.store.reclaim()? {
            self.stop_wanted.wait(IDLE);
        }
        Ok(())
    }

    fn wait_until(&self, timeout: Duration, condition: impl Fn() -> bool) {
        let deadline = Instant::now() + timeout;
        while self.is_running()
            && !condition()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            self.store.shared.agenda.checkpoint_wanted.wait(left);
        }
    }
}
