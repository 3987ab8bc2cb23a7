//! Holding publishers while the disk is behind.

use std::ops::BitOrAssign;
use std::task::Waker;

use parking_lot::Mutex;

use crate::memory::Pool;

/// Which of the store's buffers a publisher has added to. It is held only if one of those is congested.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backpressure {
    /// Whether it has added to the journal.
    pub journal: bool,
    /// Whether it has added to each [`Pool`] of memory.
    pub(crate) pools: [bool; 2],
}

impl Backpressure {
    pub(crate) fn includes(self, pool: Pool) -> bool {
        self.pools[pool as usize]
    }
}

impl BitOrAssign for Backpressure {
    fn bitor_assign(&mut self, other: Self) {
        self.journal |= other.journal;
        for pool in Pool::ALL {
            self.pools[pool as usize] |= other.includes(pool);
        }
    }
}

/// Publishers that are waiting for congestion to pass.
#[derive(Default)]
pub(crate) struct HeldPublishers(Mutex<Vec<Waker>>);

impl HeldPublishers {
    pub(crate) fn hold(&self, waker: &Waker) {
        self.0.lock().push(waker.clone());
    }

    /// Wakes them all, to look again.
    pub(crate) fn release(&self) {
        let wakers = std::mem::take(&mut *self.0.lock());
        for waker in wakers {
            waker.wake();
        }
    }
}
