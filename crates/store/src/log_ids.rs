//! Hands out the ids of logs.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::LogId;
use crate::journal::Journal;
use crate::journal::record::Record;

pub(crate) struct LogIds {
    next: AtomicU64,
    /// The journal accounts for the ids below this.
    recorded_end: AtomicU64,
}

impl LogIds {
    /// `end` is from the checkpoint.
    pub(crate) fn new(end: LogId) -> Self {
        Self { next: end.0.into(), recorded_end: end.0.into() }
    }

    pub(crate) fn allocate(&self, count: u64) -> LogId {
        LogId(self.next.fetch_add(count, Relaxed))
    }

    pub(crate) fn reserve(&self, id: LogId) {
        self.next.fetch_max(id.0 + 1, Relaxed);
    }

    /// For a record that has used up the ids below `end`.
    pub(crate) fn note_recorded(&self, end: LogId) {
        self.recorded_end.fetch_max(end.0, Relaxed);
        self.next.fetch_max(end.0, Relaxed);
    }

    /// For a checkpoint. Returns the end of the ids that have been used, once the journal says so too.
    pub(crate) fn put_on_record(&self, journal: &Journal) -> LogId {
        let end = LogId(self.next.load(Relaxed));
        if self.recorded_end.fetch_max(end.0, Relaxed) < end.0 {
            journal.append(&Record::ReserveLogs { end });
        }
        end
    }
}
