//! What the next checkpoint has to do.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::LogId;
use crate::log::LogRef;
use crate::segment::SegmentId;
use crate::signal::Signal;

/// What a checkpoint removes.
#[derive(Default)]
pub(crate) struct Garbage {
    pub(crate) logs: Vec<LogId>,
    pub(crate) segments: Vec<SegmentId>,
}

#[derive(Default)]
pub(crate) struct CheckpointAgenda {
    /// Logs that have changed since their last snapshot.
    dirty: Mutex<Vec<LogRef>>,
    garbage: Mutex<Garbage>,
    /// While a backup is copying files, none is deleted or rewritten.
    running_backups: AtomicU64,
    pub(crate) checkpoint_wanted: Signal,
}

impl CheckpointAgenda {
    pub(crate) fn is_empty(&self) -> bool {
        let has_garbage = {
            let garbage = self.garbage.lock();
            !garbage.logs.is_empty() || !garbage.segments.is_empty()
        };
        !has_garbage && self.dirty.lock().is_empty()
    }

    pub(crate) fn add_dirty(&self, log: LogRef) {
        self.dirty.lock().push(log);
    }

    pub(crate) fn take_dirty(&self) -> Vec<LogRef> {
        std::mem::take(&mut self.dirty.lock())
    }

    /// Has some segment files deleted, together with the snapshot of `log` if there is one.
    pub(crate) fn discard(&self, log: Option<LogId>, segments: impl IntoIterator<Item = SegmentId>) {
        let mut garbage = self.garbage.lock();
        garbage.logs.extend(log);
        garbage.segments.extend(segments);
    }

    pub(crate) fn take_garbage(&self) -> Garbage {
        std::mem::take(&mut self.garbage.lock())
    }

    /// Runs `backup`, and keeps every file meanwhile.
    pub(crate) fn keeping_files<T>(&self, backup: impl FnOnce() -> T) -> T {
        self.running_backups.fetch_add(1, SeqCst);
        let result = backup();
        self.running_backups.fetch_sub(1, SeqCst);
        result
    }

    /// For a change to files that an earlier checkpoint needed. The caller has locked the checkpointer.
    pub(crate) fn unless_backing_up<T>(&self, change: impl FnOnce() -> T) -> Option<T> {
        (!self.is_backing_up()).then(change)
    }

    pub(crate) fn is_backing_up(&self) -> bool {
        self.running_backups.load(SeqCst) > 0
    }
}
