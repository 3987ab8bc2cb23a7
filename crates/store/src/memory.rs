//! The budget for payloads in memory, which all logs share.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::Config;
use crate::log::LogRef;
use crate::signal::Signal;

/// Entries that are about to be delivered are worth keeping in memory; those that just wait are not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Pool {
    /// Logs that nobody is reading.
    #[default]
    Waiting,
    /// Logs with a consumer.
    Flowing,
}

impl Pool {
    pub(crate) const ALL: [Self; 2] = [Self::Waiting, Self::Flowing];
}

/// What one log counts for in a pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Charge {
    pub(crate) pool: Pool,
    pub(crate) bytes: usize,
}

/// A budget for each pool, and the logs that draw on them.
pub(crate) struct Memory {
    budgets: [Budget; 2],
    /// Logs that may have payloads in memory.
    listed: Mutex<Vec<LogRef>>,
    pub(crate) spill_wanted: Signal,
}

impl Memory {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            budgets: [config.waiting_bytes, config.flowing_bytes].map(Budget::new),
            listed: Mutex::default(),
            spill_wanted: Signal::default(),
        }
    }

    pub(crate) fn budget(&self, pool: Pool) -> &Budget {
        &self.budgets[pool as usize]
    }

    pub(crate) fn used(&self) -> usize {
        self.budgets.iter().map(Budget::used).sum()
    }

    /// Replaces a log's charge.
    pub(crate) fn recharge(&self, old: Charge, new: Charge) {
        if old.pool == new.pool {
            self.budget(new.pool).add(new.bytes as i64 - old.bytes as i64);
        } else {
            self.budget(old.pool).add(-(old.bytes as i64));
            self.budget(new.pool).add(new.bytes as i64);
        }
    }

    pub(crate) fn request_spill_if_exceeded(&self, pool: Pool) {
        if self.budget(pool).is_exceeded() {
            self.spill_wanted.raise();
        }
    }

    /// Has the next spill look at these logs.
    pub(crate) fn list(&self, logs: impl IntoIterator<Item = LogRef>) {
        self.listed.lock().extend(logs);
    }

    pub(crate) fn take_listed(&self) -> Vec<LogRef> {
        std::mem::take(&mut self.listed.lock())
    }
}

/// The sum of the charges in one pool, and its limit.
pub(crate) struct Budget {
    used: AtomicI64,
    limit: i64,
}

impl Budget {
    fn new(limit: usize) -> Self {
        Self { used: AtomicI64::new(0), limit: limit as i64 }
    }

    fn add(&self, bytes: i64) {
        let before = self.used.fetch_add(bytes, Relaxed);
        debug_assert!(before + bytes >= 0, "a log has given back more than it was charged");
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed).max(0) as usize
    }

    /// What is left, which may be less than nothing.
    pub(crate) fn room(&self) -> i64 {
        self.limit - self.used.load(Relaxed)
    }

    /// Spilling starts at this.
    pub(crate) fn is_exceeded(&self) -> bool {
        self.room() < 0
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

impl Drop for Budget {
    fn drop(&mut self) {
        // Each log keeps the store alive, so all of them have gone by now.
        debug_assert!(std::thread::panicking() || self.used() == 0, "a log has left its charge behind");
    }
}
