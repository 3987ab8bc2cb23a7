//! What the whole broker counts.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::model::death::{DeadLetterStrategy, DeathReason};
use crate::model::queue_type::QueueType;
use crate::runtime::counters::QueueCounters;

/// Totals since the start.
#[derive(Default)]
pub struct Churn {
    /// Those that have got as far as opening a vhost.
    pub connections_opened: AtomicU64,
    /// Those of them that have ended, for any reason.
    pub connections_closed: AtomicU64,
    /// On all connections.
    pub channels_opened: AtomicU64,
    /// Also those that ended with their connection.
    pub channels_closed: AtomicU64,
    /// Each declare that is not passive, whether or not the queue was new.
    pub queues_declared: AtomicU64,
    /// Only the declares that made a new queue.
    pub queues_created: AtomicU64,
    /// Whether by request, by expiry or by auto-delete.
    pub queues_deleted: AtomicU64,
    /// So that the broker's totals do not fall when a queue is deleted.
    pub deleted_queues: DeletedQueues,
}

/// Attempts to log in over one protocol, since the start.
#[derive(Default)]
pub struct Logins {
    /// Those that were let in.
    pub succeeded: AtomicU64,
    /// Those that were refused, for any reason.
    pub failed: AtomicU64,
}

impl Logins {
    /// Counts the attempt, and passes its outcome on.
    pub fn count<T, E>(&self, outcome: Result<T, E>) -> Result<T, E> {
        let total = if outcome.is_ok() { &self.succeeded } else { &self.failed };
        total.fetch_add(1, Relaxed);
        outcome
    }

    /// Sets both totals back to zero.
    pub fn reset(&self) {
        self.succeeded.store(0, Relaxed);
        self.failed.store(0, Relaxed);
    }
}

/// The messages that have died in any queue since the start, whether they were dead-lettered or dropped.
#[derive(Default)]
pub struct Deaths {
    totals: [[[AtomicU64; DeathReason::ALL.len()]; DeadLetterStrategy::ALL.len()]; QueueType::ALL.len()],
    confirmed: [AtomicU64; QueueType::ALL.len()],
}

impl Deaths {
    /// The count for one combination of the three.
    pub fn total(&self, queue_type: QueueType, strategy: DeadLetterStrategy, reason: DeathReason) -> &AtomicU64 {
        &self.totals[queue_type as usize][strategy as usize][reason as usize]
    }

    /// The dead letters that their targets have taken, under `at-least-once`.
    pub fn confirmed(&self, queue_type: QueueType) -> &AtomicU64 {
        &self.confirmed[queue_type as usize]
    }
}

/// What the queues that no longer exist had counted, indexed by [`QueueType`].
#[derive(Default)]
pub struct DeletedQueues(Mutex<[QueueCounters; QueueType::ALL.len()]>);

impl DeletedQueues {
    pub(crate) fn add(&self, queue_type: QueueType, counters: &QueueCounters) {
        self.0.lock()[queue_type as usize].add(counters);
    }

    /// A copy of the totals.
    pub fn read(&self) -> [QueueCounters; QueueType::ALL.len()] {
        *self.0.lock()
    }
}

/// How many there are of something that can have a limit, such as a user's connections.
#[derive(Default)]
pub(crate) struct LimitedCount(Arc<AtomicU64>);

/// Counts in a [`LimitedCount`] until it is dropped.
pub(crate) struct Counted(Arc<AtomicU64>);

impl LimitedCount {
    pub(crate) fn len(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Counts one more, unless that would pass the limit, which is then the error.
    pub(crate) fn add_within(&self, limit: Option<u64>) -> Result<Counted, u64> {
        let limit = limit.unwrap_or(u64::MAX);
        self.0.fetch_update(Relaxed, Relaxed, |count| (count < limit).then_some(count + 1)).map_err(|_| limit)?;
        Ok(Counted(self.0.clone()))
    }

    /// For what exists whatever the limit.
    pub(crate) fn add(&self) -> Counted {
        self.0.fetch_add(1, Relaxed);
        Counted(self.0.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
