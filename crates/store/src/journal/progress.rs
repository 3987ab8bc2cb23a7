//! How far the journal is synced, and who waits for more.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::task::Waker;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::signal::Signal;

/// The number of a batch of the journal, such as one to wait for. The default comes before the first, and is always synced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(u64);

impl Position {
    pub(crate) const fn new(number: u64) -> Self {
        Self(number)
    }

    pub(crate) fn get(self) -> u64 {
        self.0
    }

    /// That of the batch after it.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    pub(super) fn previous(self) -> Self {
        Self(self.0 - 1)
    }
}

struct Waiter {
    position: Position,
    waker: Waker,
}

#[derive(Default)]
pub(crate) struct Progress {
    /// The position of the latest batch that is closed to new records.
    cut: AtomicU64,
    /// The position of the latest batch that is durable.
    synced: AtomicU64,
    waiters: Mutex<Vec<Waiter>>,
    pub(crate) flush_wanted: Signal,
}

impl Progress {
    pub(crate) fn synced(&self) -> Position {
        Position(self.synced.load(Acquire))
    }

    pub(crate) fn request_sync(&self, position: Position) {
        // A batch that has been cut is on its way already.
        if position.0 > self.cut.load(SeqCst) {
            self.flush_wanted.raise();
        }
    }

    pub(crate) fn wake_when_synced(&self, position: Position, waker: &Waker) {
        let mut waiters = self.waiters.lock();
        if position <= self.synced() {
            drop(waiters);
            return waker.wake_by_ref();
        }
        waiters.push(Waiter { position, waker: waker.clone() });
        drop(waiters);
        self.request_sync(position);
    }

    pub(super) fn note_cut(&self, position: Position) {
        self.cut.store(position.0, SeqCst);
    }

    pub(super) fn note_synced(&self, position: Position) {
        self.synced.store(position.0, Release);
        let done: Vec<_> = self.waiters.lock().extract_if(.., |waiter| waiter.position <= position).collect();
        for waiter in done {
            waiter.waker.wake();
        }
    }
}
