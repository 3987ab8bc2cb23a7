//! Memory and disk alarms. While one is raised, publishers are held and consumers drain.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

/// The latest measurements and their limits, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resources {
    /// What the machine or the container has.
    pub memory_total: u64,
    /// What the broker's process takes.
    pub memory_used: u64,
    /// Above this, the memory alarm is raised.
    pub memory_limit: u64,
    /// On the disk of the data directory.
    pub disk_free: u64,
    /// How much of that the messages in memory may still take.
    pub disk_owed: u64,
    /// Below this, the disk alarm is raised.
    pub disk_free_limit: u64,
    /// If not, there is no disk alarm.
    pub monitors_disk: bool,
}

impl Resources {
    /// Whether the memory alarm is raised.
    pub fn is_low_on_memory(&self) -> bool {
        self.memory_used > self.memory_limit
    }

    /// Whether the disk alarm is raised.
    pub fn is_low_on_disk(&self) -> bool {
        self.monitors_disk && self.disk_free.saturating_sub(self.disk_owed) < self.disk_free_limit
    }

    /// The text of `connection.blocked`.
    pub fn shortage(&self) -> Option<&'static str> {
        match (self.is_low_on_disk(), self.is_low_on_memory()) {
            (true, true) => Some("low on disk & memory"),
            (true, false) => Some("low on disk"),
            (false, true) => Some("low on memory"),
            (false, false) => None,
        }
    }
}

/// The broker's memory and disk alarms. None is raised until a measurement says so.
pub struct Alarms {
    is_raised: AtomicBool,
    resources: Mutex<Resources>,
}

impl Default for Alarms {
    fn default() -> Self {
        let resources = Resources {
            memory_total: 0,
            memory_used: 0,
            memory_limit: u64::MAX,
            disk_free: u64::MAX,
            disk_owed: 0,
            disk_free_limit: 0,
            monitors_disk: true,
        };
        Self { is_raised: AtomicBool::new(false), resources: Mutex::new(resources) }
    }
}

impl Alarms {
    /// Whether either is. This takes no lock.
    #[inline]
    pub fn is_raised(&self) -> bool {
        self.is_raised.load(Relaxed)
    }

    /// A copy of the latest measurements.
    pub fn resources(&self) -> Resources {
        *self.resources.lock()
    }

    /// Returns whether an alarm has been raised or cleared.
    pub(crate) fn update(&self, change: impl FnOnce(&mut Resources)) -> bool {
        let mut resources = self.resources.lock();
        let before = resources.shortage();
        change(&mut resources);
        let Resources { memory_used, memory_limit, disk_free, disk_owed, disk_free_limit, .. } = *resources;
        self.is_raised.store(resources.shortage().is_some(), Relaxed);
        match resources.shortage() {
            same if same == before => return false,
            Some(reason) => tracing::warn!(
                reason,
                memory_used,
                memory_limit,
                disk_free,
                disk_owed,
                disk_free_limit,
                "alarm raised; publishers are held"
            ),
            None => tracing::info!("alarm cleared; publishers may go on"),
        }
        true
    }
}
