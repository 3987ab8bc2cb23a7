//! A queue as it is declared, and as it is stored.

use leveret_codec::Exception;
use leveret_store::{LogId, Millis, Store, Timestamp};

use crate::model::argument_history::ArgumentHistory;
use crate::model::arguments::Arguments;
use crate::model::message::Message;
use crate::model::names::{Name, RESERVED_PREFIX, Resource, refusal};
use crate::model::policy::AppliedPolicies;
use crate::model::queue_settings;
use crate::model::queue_settings::QueueSettings;
use crate::model::queue_type::QueueType;

/// The fields of `queue.declare`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueSpec {
    /// In a declare, empty for one that the broker is to make up.
    pub name: Name,
    /// Whether it survives a restart.
    pub durable: bool,
    /// Whether it belongs to one connection, and ends with it.
    pub exclusive: bool,
    /// Whether it is deleted when its last consumer leaves.
    pub auto_delete: bool,
    /// Such as `x-max-length`.
    pub arguments: Arguments,
}

impl QueueSpec {
    /// An exclusive queue ends with its connection, so storing it would serve nothing.
    #[inline]
    pub(crate) fn is_stored(&self) -> bool {
        self.durable && !self.exclusive
    }

    /// The vhost's default type applies only to the queues that it can suit.
    pub(crate) fn default_type(&self, vhost_default: QueueType) -> QueueType {
        let suits = self.is_stored() && !self.auto_delete && !self.name.starts_with(RESERVED_PREFIX);
        if suits { vhost_default } else { QueueType::Classic }
    }

    /// Checks a queue that does not exist yet.
    pub(crate) fn validate(&self, queue_type: QueueType, queue: Resource<'_>) -> Result<(), Exception> {
        queue_settings::validate(queue_type, &self.arguments, queue)?;
        let flags =
            [("auto-delete", self.auto_delete), ("exclusive-owner", self.exclusive), ("non-durable", !self.durable)];
        match flags.into_iter().find(|(_, is_set)| *is_set && queue_type != QueueType::Classic) {
            Some((flag, _)) => Err(refusal(format!("invalid property '{flag}' for {queue}"))),
            None => Ok(()),
        }
    }
}

/// Messages that arrived up to `until` live for at least `ttl`, whatever the queue's is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EarlierTtl {
    pub(crate) until: Timestamp,
    pub(crate) ttl: Millis,
}

/// A queue as it is stored.
#[derive(Clone, Debug)]
pub(crate) struct QueueRecord {
    pub(crate) spec: QueueSpec,
    pub(crate) queue_type: QueueType,
    pub(crate) history: ArgumentHistory,
    pub(crate) earlier_ttls: Vec<EarlierTtl>,
    /// One log for each level of priority, then one for undeliverable dead letters, and one for the ids of deduplication.
    pub(crate) logs: std::ops::Range<u64>,
}

impl QueueRecord {
    /// For a new queue, whose logs get their ids from `store`.
    pub(crate) fn new(spec: QueueSpec, queue_type: QueueType, store: &Store) -> Self {
        let max_priority =
            QueueSettings::resolve(queue_type, &spec.arguments, &AppliedPolicies::default()).max_priority;
        let levels = if queue_type == QueueType::Quorum { 2 } else { u64::from(max_priority) + 1 };
        let first = store.allocate_log_ids(levels + 2).0;
        Self {
            history: ArgumentHistory::new(spec.arguments.clone()),
            earlier_ttls: Vec::new(),
            spec,
            queue_type,
            logs: first..first + levels + 2,
        }
    }

    /// Whether the message is to survive a restart in this queue.
    #[inline]
    pub(crate) fn persists(&self, message: &Message) -> bool {
        self.spec.is_stored() && (message.is_persistent() || self.queue_type != QueueType::Classic)
    }

    /// Lowest priority first.
    pub(crate) fn message_logs(&self) -> impl Iterator<Item = LogId> + use<> {
        (self.logs.start..self.undeliverable_log().0).map(LogId)
    }

    pub(crate) fn undeliverable_log(&self) -> LogId {
        LogId(self.logs.end - 2)
    }

    pub(crate) fn dedup_log(&self) -> LogId {
        LogId(self.logs.end - 1)
    }
}
