//! The budget for payloads in memory, which all logs share.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

/// Entries that are about to be delivered are worth keeping in memory; those that just wait are not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pool {
    /// Logs that nobody is reading.
    Waiting,
    /// Logs with a consumer.
    Flowing,
}

pub(crate) struct Budget {
    used: AtomicI64,
    limit: i64,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self { used: AtomicI64::new(0), limit: limit as i64 }
    }

    pub(crate) fn add(&self, bytes: i64) {
        self.used.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed).max(0) as usize
    }

    /// What is left. Spilling starts when this is negative.
    pub(crate) fn room(&self) -> i64 {
        self.limit - self.used.load(Relaxed)
    }

    /// Spilling stops at this, so that it works in large steps.
    pub(crate) fn is_comfortable(&self) -> bool {
        self.room() >= self.limit / 4
    }

    /// Publishers are held at this, until the disk has caught up.
    pub(crate) fn is_congested(&self) -> bool {
        self.room() < -self.limit / 2
    }
}
