//! A queue as it is declared, and as it is stored.

use super::lanes::Lanes;
use super::settings::Settings;
use super::{ArgumentHistory, EarlierTtl, QueueType};
use crate::broker::Context;
use crate::{Applied, Arguments, Name};
use leveret_store::LogId;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
#[derive(Clone, Debug)]
pub(crate) struct QueueRecord {
    pub(crate) spec: QueueSpec,
    pub(crate) queue_type: QueueType,
    pub(crate) history: ArgumentHistory,
    pub(crate) earlier_ttls: Vec<EarlierTtl>,
    /// One log for each lane, then one for undeliverable dead letters, and one for the ids of deduplication.
    pub(crate) logs: std::ops::Range<u64>,
}

impl QueueRecord {
    pub(crate) fn new(spec: QueueSpec, queue_type: QueueType, context: &Context) -> Self {
        let count =
            Lanes::count(queue_type, Settings::resolve(queue_type, &spec.arguments, &Applied::default()).max_priority)
                + 2;
        let first = context.store.allocate_log_ids(count).0;
        Self {
            history: ArgumentHistory::new(spec.arguments.clone()),
            earlier_ttls: Vec::new(),
            spec,
            queue_type,
            logs: first..first + count,
        }
    }

    pub(super) fn undeliverable_log(&self) -> LogId {
        LogId(self.logs.end - 2)
    }

    pub(super) fn dedup_log(&self) -> LogId {
        LogId(self.logs.end - 1)
    }
}
