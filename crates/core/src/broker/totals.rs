//! What the whole broker counts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::session::count_within;
use crate::{DeadLetterStrategy, DeathReason, QueueCounters, QueueType};

/// Totals since the start.
#[derive(Default)]
pub struct Churn {
    pub connections_opened: AtomicU64,
    pub connections_closed: AtomicU64,
    pub channels_opened: AtomicU64,
    pub channels_closed: AtomicU64,
    pub queues_declared: AtomicU64,
    pub queues_created: AtomicU64,
    pub queues_deleted: AtomicU64,
    pub deleted_queues: DeletedQueues,
}

/// Attempts to log in over one protocol, since the start.
#[derive(Default)]
pub struct Logins {
    pub succeeded: AtomicU64,
    pub failed: AtomicU64,
}

impl Logins {
    pub fn count<T, E>(&self, outcome: Result<T, E>) -> Result<T, E> {
        let total = if outcome.is_ok() { &self.succeeded } else { &self.failed };
        total.fetch_add(1, Relaxed);
        outcome
    }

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

    pub fn read(&self) -> [QueueCounters; QueueType::ALL.len()] {
        *self.0.lock()
    }
}

/// How many there are of something that the node has a limit on.
#[derive(Default)]
pub(crate) struct Population(Arc<AtomicU64>);

/// Counts in a [`Population`] until it is dropped.
pub(crate) struct Member(Arc<AtomicU64>);

impl Population {
    pub(crate) fn len(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// The error is the limit.
    pub(crate) fn join_within(&self, limit: Option<u64>) -> Result<Member, u64> {
        count_within(&self.0, limit).map(|()| Member(self.0.clone()))
    }

    /// For what exists whatever the limit.
    pub(crate) fn join(&self) -> Member {
        self.0.fetch_add(1, Relaxed);
        Member(self.0.clone())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
