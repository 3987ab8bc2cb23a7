//! The budgets for payloads in memory, which all logs share. What passes a budget is spilled.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::log::LogRef;
use crate::signal::Signal;
use crate::{Account, Config, MemoryUse};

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

    #[inline]
    fn purpose(self) -> MemoryUse {
        match self {
            Self::Waiting => MemoryUse::Backlogs,
            Self::Flowing => MemoryUse::Queues,
        }
    }
}

/// What one log counts for in a pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PoolCharge {
    pub(crate) pool: Pool,
    pub(crate) bytes: usize,
}

/// A budget for each pool, and the logs that draw on them.
pub(crate) struct Memory {
    pub(crate) account: Arc<Account>,
    config: Config,
    /// It follows the number of logs that draw on it.
    waiting_limit: AtomicUsize,
    /// Logs that may have payloads in memory.
    listed: Mutex<Vec<LogRef>>,
    pub(crate) spill_wanted: Signal,
}

impl Memory {
    pub(crate) fn new(account: Arc<Account>, config: &Config) -> Self {
        Self {
            account,
            config: *config,
            waiting_limit: config.waiting_bytes.into(),
            listed: Mutex::default(),
            spill_wanted: Signal::default(),
        }
    }

    /// During a memory alarm both pools have the smaller budget, so that no backlog can keep the alarm raised.
    #[inline]
    pub(crate) fn budget(&self, pool: Pool) -> Budget {
        let limit = match pool {
            _ if self.account.is_alarmed() => self.config.waiting_bytes.min(self.config.flowing_bytes),
            Pool::Waiting => self.waiting_limit.load(Relaxed),
            Pool::Flowing => self.config.flowing_bytes,
        };
        Budget { used: self.account.used(pool.purpose()), limit }
    }

    /// Thousands of logs get a larger budget between them, or each would be written a message or two at a time.
    pub(crate) fn note_waiting_logs(&self, count: usize) {
        let Config { waiting_bytes, flowing_bytes, .. } = self.config;
        let wanted = (count * self.config.smallest_read_bytes()).min(4 * waiting_bytes).min(flowing_bytes / 2);
        self.waiting_limit.store(wanted.max(waiting_bytes), Relaxed);
    }

    /// Replaces a log's charge.
    #[inline]
    pub(crate) fn recharge(&self, old: PoolCharge, new: PoolCharge) {
        if old.pool == new.pool {
            self.account.replace(new.pool.purpose(), old.bytes, new.bytes);
        } else {
            self.account.replace(new.pool.purpose(), 0, new.bytes);
            self.account.replace(old.pool.purpose(), old.bytes, 0);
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

impl Drop for Memory {
    fn drop(&mut self) {
        // Each log keeps the store alive, so all of them have gone by now.
        let is_empty = || Pool::ALL.into_iter().all(|pool| self.budget(pool).used == 0);
        debug_assert!(std::thread::panicking() || is_empty(), "a log has left its charge behind");
    }
}

/// The sum of the charges in one pool at one moment, and its limit.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    pub(crate) used: usize,
    limit: usize,
}

impl Budget {
    pub(crate) fn room(self) -> usize {
        self.limit.saturating_sub(self.used)
    }

    /// Spilling starts at this.
    pub(crate) fn is_exceeded(self) -> bool {
        self.used > self.limit
    }

    /// Spilling stops at this, so that it works in large steps.
    pub(crate) fn is_comfortable(self) -> bool {
        self.used <= self.limit - self.limit / 4
    }

    /// Publishers are held at this, until the disk has caught up.
    pub(crate) fn is_congested(self) -> bool {
        self.used > self.limit + self.limit / 2
    }
}
