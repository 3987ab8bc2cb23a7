//! The ids of logs, and the recovered logs that wait to be opened.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::LogId;
use crate::log::Replay;

pub(crate) struct LogRegistry {
    next_id: AtomicU64,
    unopened: Mutex<BTreeMap<LogId, Replay>>,
}

impl LogRegistry {
    /// `stored_next_id` is from the checkpoint. The journal may have named later logs.
    pub(crate) fn new(recovered: BTreeMap<LogId, Replay>, stored_next_id: u64) -> Self {
        let next_id = recovered.keys().map(|id| id.0 + 1).fold(stored_next_id, u64::max);
        Self { next_id: AtomicU64::new(next_id), unopened: Mutex::new(recovered) }
    }

    pub(crate) fn next_id(&self) -> u64 {
        self.next_id.load(Relaxed)
    }

    pub(crate) fn allocate_ids(&self, count: u64) -> LogId {
        LogId(self.next_id.fetch_add(count, Relaxed))
    }

    pub(crate) fn reserve_id(&self, id: LogId) {
        self.next_id.fetch_max(id.0 + 1, Relaxed);
    }

    pub(crate) fn is_unopened(&self, id: LogId) -> bool {
        self.unopened.lock().contains_key(&id)
    }

    pub(crate) fn take_unopened(&self, id: LogId) -> Option<Replay> {
        self.unopened.lock().remove(&id)
    }

    pub(crate) fn take_all_unopened(&self) -> BTreeMap<LogId, Replay> {
        std::mem::take(&mut self.unopened.lock())
    }
}
