//! How turns share the machine: how long each may be, and how many may have stepped aside.

use std::num::NonZero;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;

/// With a long turn on each core, this many more may step aside, as when they wait for a lock.
const SPARE_THREADS: usize = 8;

static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

/// The turns of one vhost that have stepped aside. Each has a thread to itself, so when there are many, the vhost's
/// further turns wait. Other vhosts never do.
#[derive(Default)]
pub struct Lane {
    aside: AtomicUsize,
    waiting: Mutex<Vec<Waker>>,
}

impl Lane {
    #[inline]
    pub(crate) fn is_crowded(&self) -> bool {
        self.aside.load(SeqCst) >= *CORES + SPARE_THREADS
    }

    /// Whether a task may begin a turn. If not, `waker` is woken to ask again.
    ///
    /// One whose last turn stepped aside is likely to do so again. It waits sooner, and leaves room for the others.
    #[inline]
    pub fn admits(&self, was_aside: bool, waker: &Waker) -> bool {
        let has_room = || if was_aside { self.aside.load(SeqCst) < *CORES } else { !self.is_crowded() };
        if has_room() {
            return true;
        }
        self.waiting.lock().push(waker.clone());
        has_room()
    }

    pub(super) fn enter(&self) {
        self.aside.fetch_add(1, SeqCst);
    }

    pub(super) fn leave(&self) {
        self.aside.fetch_sub(1, SeqCst);
        let waiting = std::mem::take(&mut *self.waiting.lock());
        for waker in waiting {
            waker.wake();
        }
    }
}

/// How many connections have more to do than fits in a turn. The more there are, the shorter each one's turn, so that a
/// quiet client does not wait much longer for its own.
#[derive(Default)]
pub struct Load(Arc<AtomicU32>);

/// Counts in a [`Load`] until it is dropped.
pub struct Busy(Arc<AtomicU32>);

impl Load {
    pub(super) const LONGEST_TURN: Duration = Duration::from_micros(500);
    /// Reached beside 512 busy connections. A quiet client waits for this too.
    const LONGEST_TIMER_TURN: Duration = Duration::from_millis(8);
    /// Up to this many get whole turns.
    const UNHURRIED: u32 = 4;
    /// Shorter turns than this would go mostly on system calls.
    const SMALLEST_FRACTION: u32 = 16;

    /// Counts one more connection as busy.
    pub fn add(&self) -> Busy {
        self.0.fetch_add(1, Relaxed);
        Busy(self.0.clone())
    }

    /// A connection's turn, and its read, are the whole divided by this.
    #[inline]
    pub fn divisor(&self) -> u32 {
        self.0.load(Relaxed).div_ceil(Self::UNHURRIED).clamp(1, Self::SMALLEST_FRACTION)
    }

    /// The length of a connection's turn.
    #[inline]
    pub fn connection_turn(&self) -> Duration {
        Self::LONGEST_TURN / self.divisor()
    }

    /// Half as long as the turns of all busy connections together, so the timers get a third of the time or more.
    pub fn timer_turn(&self) -> Duration {
        (self.connection_turn() * self.0.load(Relaxed) / 2).clamp(Self::LONGEST_TURN, Self::LONGEST_TIMER_TURN)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
