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
    /// Whether it has put messages straight into a client's mailbox.
    pub replies: bool,
    /// Whether it has added to each [`Pool`] of memory.
    pub(crate) pools: [bool; 2],
}

impl Backpressure {
    /// Every part of the store.
    pub const ALL: Self = Self { journal: true, replies: true, pools: [true; 2] };
    /// What a change of definitions adds to.
    pub const JOURNAL: Self = Self { journal: true, replies: false, pools: [false; 2] };
    /// What pushing to a [`Spool`](crate::Spool) adds to.
    pub const SPOOL: Self = Self { journal: false, replies: false, pools: [true, false] };

    pub(crate) fn includes(self, pool: Pool) -> bool {
        self.pools[pool as usize]
    }
}

impl BitOrAssign for Backpressure {
    fn bitor_assign(&mut self, other: Self) {
        self.journal |= other.journal;
        self.replies |= other.replies;
        for pool in Pool::ALL {
            self.pools[pool as usize] |= other.includes(pool);
        }
    }
}

/// Publishers that are waiting for congestion to pass.
#[derive(Default)]
pub(crate) struct HeldPublishers {
    wakers: Mutex<Vec<Waker>>,
}

impl HeldPublishers {
    pub(crate) fn hold(&self, waker: &Waker) {
        self.wakers.lock().push(waker.clone());
    }

    /// Wakes them all, to look again.
    pub(crate) fn release(&self) {
        let wakers = std::mem::take(&mut *self.wakers.lock());
        for waker in wakers {
            waker.wake();
        }
    }
}
