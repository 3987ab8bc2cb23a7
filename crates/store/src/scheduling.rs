//! Sharing a single core between the threads that serve connections and those that wait for the disk.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

static HAS_ONE_CORE: LazyLock<bool> =
    LazyLock::new(|| thread::available_parallelism().is_ok_and(|cores| cores.get() == 1));

static LONG_WORK: AtomicUsize = AtomicUsize::new(0);

/// Held by a thread that computes for long. Giving way would hand it a whole time slice, so nobody does meanwhile.
pub struct LongWork(());

impl LongWork {
    /// It lasts until it is dropped.
    pub fn begin() -> Self {
        LONG_WORK.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for LongWork {
    fn drop(&mut self) {
        LONG_WORK.fetch_sub(1, Relaxed);
    }
}

/// Lets the other threads run, if they have only this core.
///
/// A thread that wakes may otherwise wait until a busy one's time slice is over. The disk would then stand still while
/// a connection works, and the other way round.
pub fn give_way() {
    if *HAS_ONE_CORE && LONG_WORK.load(Relaxed) == 0 {
        thread::yield_now();
    }
}
