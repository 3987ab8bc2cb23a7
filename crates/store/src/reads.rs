//! Requests to read from segments, which wait for [`Store::load`](crate::Store::load).

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::log::LogRef;
use crate::segment::{Chunk, ReadPlan};
use crate::signal::Signal;

/// Where a scanner finds its chunk once it has been read.
pub(crate) type ChunkSlot = Arc<Mutex<Option<Chunk>>>;

pub(crate) enum ReadJob {
    /// Whatever the log needs most by the time its turn comes.
    Refill(LogRef),
    Scan {
        log: LogRef,
        plan: ReadPlan,
        slot: ChunkSlot,
    },
}

#[derive(Default)]
pub(crate) struct ReadQueue {
    jobs: Mutex<VecDeque<ReadJob>>,
    pub(crate) load_wanted: Signal,
}

impl ReadQueue {
    pub(crate) fn push(&self, job: ReadJob) {
        self.jobs.lock().push_back(job);
        self.load_wanted.raise();
    }

    pub(crate) fn pop(&self) -> Option<ReadJob> {
        self.jobs.lock().pop_front()
    }
}
