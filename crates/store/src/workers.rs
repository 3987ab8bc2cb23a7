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
const FOREVER: Duration = Duration::from_secs(3600);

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
    /// `on_failure` is told of a fault that the store cannot carry on from. The process should then exit.
    pub fn start(store: &Store, on_failure: impl Fn(StoreError) + Clone + Send + 'static) -> io::Result<Self> {
        type Turn = fn(&Worker) -> Result<()>;
        let jobs: [(&str, Turn); 4] = [
            ("journal", Worker::flush),
            ("spill", Worker::spill),
            ("load", Worker::load),
            ("checkpoint", Worker::checkpoint),
        ];
        let worker = Worker { store: store.clone(), stopping: Arc::default() };
        let threads = jobs.into_iter().map(|(name, turn)| {
            let (worker, on_failure) = (worker.clone(), on_failure.clone());
            thread::Builder::new().name(name.into()).spawn(move || worker.run(turn).unwrap_or_else(on_failure))
        });
        Ok(Self { threads: threads.collect::<io::Result<_>>()?, worker })
    }

    pub fn stop(self) {
        self.worker.stopping.store(true, SeqCst);
        let shared = &self.worker.store.0;
        for signal in
            [&shared.journal.flush_wanted, &shared.spill_wanted, &shared.read_wanted, &shared.checkpoint_wanted]
        {
            signal.raise();
        }
        self.threads.into_iter().for_each(|thread| thread.join().expect("a worker panicked"));
    }
}

impl Worker {
    fn is_running(&self) -> bool {
        !self.stopping.load(SeqCst)
    }

    fn run(&self, turn: fn(&Self) -> Result<()>) -> Result<()> {
        while self.is_running() {
            match turn(self) {
                // Consumers can still drain, and publishers are held as memory or the journal fills.
                Err(error) if error.is(ErrorKind::StorageFull) && !self.store.0.failed.load(SeqCst) => {
                    tracing::error!(%error, "the disk is full; trying again");
                    thread::sleep(FULL_DISK_RETRY);
                    self.store.0.spill_wanted.raise();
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
        journal.asleep.store(true, SeqCst);
        if !journal.has_open_records() {
            journal.flush_wanted.wait(FOREVER);
        }
        journal.asleep.store(false, SeqCst);
        if !self.store.flush()? {
            return Ok(());
        }
        while self.is_running() && (journal.flush_wanted.wait(LAZY_FLUSH) | self.store.flush()?) {}
        // With a batch after it, damage to the last real batch cannot be mistaken for a torn write.
        self.store.0.flush(Kind::Ordinary)
    }

    fn spill(&self) -> Result<()> {
        if self.store.0.spill_wanted.wait(FOREVER) { self.store.spill() } else { Ok(()) }
    }

    fn load(&self) -> Result<()> {
        if !self.store.load()? {
            self.store.0.read_wanted.wait(FOREVER);
        }
        Ok(())
    }

    fn checkpoint(&self) -> Result<()> {
        let shared = &*self.store.0;
        let has_grown_by = |bytes| shared.journal.generation_bytes() >= bytes;
        if !shared.checkpoint_is_begun() {
            self.wait_until(CHECKPOINT_INTERVAL, || {
                has_grown_by(shared.config.generation_bytes) || shared.has_spilled_much()
            });
            if !self.is_running() || !(shared.checkpoint_has_work() || has_grown_by(shared.config.generation_bytes)) {
                shared.spilled_bytes.store(0, SeqCst);
                return Ok(());
            }
            self.store.begin_checkpoint()?;
        }
        self.wait_until(CHECKPOINT_GRACE, || has_grown_by(shared.config.generation_bytes / 4));
        self.store.checkpoint()
    }

    fn wait_until(&self, timeout: Duration, condition: impl Fn() -> bool) {
        let deadline = Instant::now() + timeout;
        while self.is_running()
            && !condition()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            self.store.0.checkpoint_wanted.wait(left);
        }
    }
}
