//! A queue as it is declared, and as it is stored.

use super::QueueType;
use super::lanes::Lanes;
use super::settings::Settings;
use crate::broker::Context;
use crate::{Arguments, Name};
use leveret_store::LogId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueSpec {
    pub name: Name,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Arguments,
}

impl QueueSpec {
    /// An exclusive queue ends with its connection, so storing it would serve nothing.
    #[inline]
    pub(crate) fn is_stored(&self) -> bool {
        self.durable && !self.exclusive
    }
}

/// A queue as it is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct QueueRecord {
    pub(crate) spec: QueueSpec,
    pub(crate) queue_type: QueueType,
    /// What has replaced the declared arguments, if the queue has been updated.
    pub(super) updated_arguments: Option<Arguments>,
    /// One log for each lane, then one for undeliverable dead letters, and one for the ids of deduplication.
    pub(crate) logs: std::ops::Range<u64>,
}

impl QueueRecord {
    pub(crate) fn new(spec: QueueSpec, queue_type: QueueType, context: &Context) -> Self {
        let count =
            Lanes::count(queue_type, Settings::resolve(queue_type, &spec.arguments, [None; 2]).max_priority) + 2;
        let first = context.store.allocate_log_ids(count).0;
        Self { spec, queue_type, updated_arguments: None, logs: first..first + count }
    }

    pub(super) fn undeliverable_log(&self) -> LogId {
        LogId(self.logs.end - 2)
    }

    pub(super) fn dedup_log(&self) -> LogId {
        LogId(self.logs.end - 1)
    }
}
