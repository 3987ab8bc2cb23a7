//! When a connection looks at what nothing would wake it for: whether others need the memory that it holds, and whether
//! a client that is blocked is still there.

use leveret_store::{Millis, Timestamp};

/// A client that has kept the broker waiting for this long counts as stalled.
pub(crate) const STALL: Millis = Millis::new(100);
/// One that stalls for this long is closed, if others need its memory and that cannot move to disk.
pub(super) const STALL_TIMEOUT: Millis = Millis::new(10_000);
/// Checks come less often while memory is not short.
const LONGEST_INTERVAL: Millis = Millis::new(800);
const PROBE_INTERVAL: Millis = Millis::new(2000);

pub(super) struct Checks {
    /// [`Timestamp::NEVER`] while there is nothing to look at.
    next: Timestamp,
    interval: Millis,
    next_probe: Timestamp,
}

impl Checks {
    pub(super) fn new() -> Self {
        Self { next: Timestamp::NEVER, interval: STALL, next_probe: Timestamp::NEVER }
    }

    pub(super) fn deadline(&self) -> Timestamp {
        self.next.min(self.next_probe)
    }

    /// Has a check made soon, unless one is planned.
    #[inline]
    pub(super) fn plan(&mut self, now: Timestamp) {
        if self.next == Timestamp::NEVER {
            self.next = now + STALL;
            self.interval = STALL;
        }
    }

    #[inline]
    pub(super) fn is_due(&self, now: Timestamp) -> bool {
        self.next <= now
    }

    /// After a check that was due.
    pub(super) fn repeat(&mut self, now: Timestamp, is_urgent: bool) {
        self.interval = if is_urgent { STALL } else { Millis::new(2 * self.interval.get()).min(LONGEST_INTERVAL) };
        self.next = now + self.interval;
    }

    pub(super) fn stop(&mut self) {
        self.next = Timestamp::NEVER;
    }

    /// The end of a socket that is not read stays hidden behind its data. But a write to it fails, the second time.
    #[inline]
    pub(super) fn is_probe_due(&mut self, now: Timestamp, is_blocked: bool) -> bool {
        let is_due = is_blocked && self.next_probe <= now;
        if !is_blocked {
            self.next_probe = Timestamp::NEVER;
        } else if is_due || self.next_probe == Timestamp::NEVER {
            self.next_probe = now + PROBE_INTERVAL;
        }
        is_due
    }
}
