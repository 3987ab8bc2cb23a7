//! How a log reaches its store, and how the store's workers reach the log.

use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};

use super::Log;
use crate::segment::SegmentId;
use crate::shared::Shared;

/// Names a log within its store, across restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LogId(pub u64);

/// Whatever keeps some logs behind its lock, such as a queue.
pub trait LogOwner: Send + Sync {
    /// Runs `visit` on the log, if it still exists. Then uses any entries that this has loaded, and journals its changes.
    fn with_log(&self, id: LogId, visit: &mut dyn FnMut(&mut Log));
}

/// A worker's way to a log.
#[derive(Clone)]
pub(crate) struct LogRef {
    pub(crate) id: LogId,
    pub(crate) owner: Weak<dyn LogOwner>,
}

impl LogRef {
    /// `None` if the log no longer exists.
    pub(crate) fn visit<T>(&self, visit: impl FnOnce(&mut Log) -> T) -> Option<T> {
        let mut visit = Some(visit);
        let mut result = None;
        self.owner.upgrade()?.with_log(self.id, &mut |log| result = visit.take().map(|visit| visit(log)));
        result
    }
}

/// A log's way to its store.
pub(crate) struct StoreLink {
    pub(super) shared: Arc<Shared>,
    pub(super) log: LogRef,
    /// Whether the log is journalled and checkpointed.
    pub(super) durable: bool,
    /// If not, it only follows records, and makes none.
    pub(super) has_owner: bool,
    /// Whether the log is on the list for the next checkpoint.
    is_dirty: bool,
}

impl StoreLink {
    pub(crate) fn new(shared: Arc<Shared>, log: LogRef, durable: bool) -> Self {
        Self { shared, log, durable, has_owner: true, is_dirty: false }
    }

    /// For a log that is being recovered, or follows another store's. `log` leads to whatever keeps it meanwhile.
    pub(crate) fn unowned(shared: Arc<Shared>, log: LogRef) -> Self {
        Self { shared, log, durable: true, has_owner: false, is_dirty: false }
    }

    pub(super) fn hand_to(&mut self, owner: Weak<dyn LogOwner>) {
        self.log.owner = owner;
        self.has_owner = true;
        if std::mem::take(&mut self.is_dirty) {
            self.mark_dirty();
        }
    }

    /// Asks the next checkpoint to visit.
    #[inline]
    pub(super) fn mark_dirty(&mut self) {
        if !self.is_dirty {
            self.is_dirty = true;
            self.shared.agenda.add_dirty(self.log.clone());
        }
    }

    /// A checkpoint has taken the log off its list.
    pub(super) fn mark_clean(&mut self) {
        self.is_dirty = false;
    }

    /// Has the next checkpoint remove the log and its files.
    pub(super) fn destroy(&mut self, files: impl Iterator<Item = SegmentId>) {
        self.mark_clean();
        self.shared.agenda.discard(self.durable.then_some(self.log.id), files);
    }
}

impl Drop for StoreLink {
    fn drop(&mut self) {
        // A checkpoint could no longer visit this log, and would free journal records that are its only copy.
        if self.durable && self.is_dirty {
            self.shared.failure.set();
        }
    }
}
