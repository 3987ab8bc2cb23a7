//! Requests to read from segments, which wait for [`Store::load`](crate::Store::load).

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use crate::log::{LogRef, Refill};
use crate::segment::{Chunk, ReadPlan};
use crate::signal::Signal;
use crate::{Account, Charge, Claim, MemoryUse};

/// Where a scanner finds its chunk once it has been read, with the charge for it.
pub(crate) type ChunkSlot = Arc<Mutex<Option<(Chunk, Charge)>>>;

pub(crate) enum ReadJob {
    /// Whatever the log needs most by the time its turn comes.
    Refill(LogRef),
    Planned(Read),
}

pub(crate) struct Read {
    pub(crate) log: LogRef,
    pub(crate) purpose: ReadPurpose,
}

pub(crate) enum ReadPurpose {
    Refill(Refill),
    Scan(ReadPlan, ChunkSlot),
}

/// The reads of large records that have found no memory. Only the first has a claim, because one thread does them all.
#[derive(Default)]
struct Postponed {
    /// Each with the size of its record.
    reads: VecDeque<(Read, usize)>,
    claim: Option<Claim>,
}

#[derive(Default)]
pub(crate) struct ReadQueue {
    jobs: Mutex<VecDeque<ReadJob>>,
    postponed: Mutex<Postponed>,
    pub(crate) load_wanted: Arc<Signal>,
}

impl ReadQueue {
    pub(crate) fn push(&self, job: ReadJob) {
        self.jobs.lock().push_back(job);
        self.load_wanted.raise();
    }

    pub(crate) fn pop(&self) -> Option<ReadJob> {
        self.jobs.lock().pop_front()
    }

    pub(crate) fn postpone(&self, read: Read, record_bytes: usize) {
        self.postponed.lock().reads.push_back((read, record_bytes));
    }

    /// The first postponed read, if there is memory for it now. Otherwise the worker is woken when there is.
    pub(crate) fn pop_postponed(&self, account: &Arc<Account>) -> Option<(Read, Charge)> {
        let Postponed { reads, claim } = &mut *self.postponed.lock();
        let (_, record_bytes) = reads.front()?;
        let waiting = claim.get_or_insert_with(|| account.claim(MemoryUse::LargeMessages, *record_bytes));
        let Poll::Ready(charge) = waiting.poll_granted(&Waker::from(self.load_wanted.clone())) else { return None };
        *claim = None;
        reads.pop_front().map(|(read, _)| (read, charge))
    }
}
