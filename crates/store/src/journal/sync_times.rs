//! A histogram of how long the journal's batches take.

use std::time::Duration;

/// How long batches have taken to write and sync.
#[derive(Clone, Copy, Debug, Default)]
pub struct SyncTimes {
    /// The time of all batches together.
    pub total: Duration,
    /// How many took at most each of [`Self::BOUNDS_MICROS`] and more than the one before, and then how many took more.
    pub counts: [u64; Self::BOUNDS_MICROS.len() + 1],
}

impl SyncTimes {
    /// The upper bounds of the buckets, in microseconds.
    pub const BOUNDS_MICROS: [u64; 10] = [100, 250, 500, 1000, 2500, 5000, 10_000, 50_000, 250_000, 1_000_000];

    pub(super) fn record(&mut self, time: Duration) {
        self.total += time;
        self.counts[Self::BOUNDS_MICROS.partition_point(|bound| Duration::from_micros(*bound) < time)] += 1;
    }
}
