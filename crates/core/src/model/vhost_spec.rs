//! A vhost's own settings.

use std::fmt;

use crate::model::audit::limit;
use crate::model::queue_type::QueueType;

/// All that is stored of a vhost, apart from its name and what is in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VhostSpec {
    /// Free text, which has no effect.
    pub description: String,
    /// Labels, which have no effect.
    pub tags: Vec<String>,
    /// For a declare that names no type. `None` leaves it to the broker's setting.
    pub default_queue_type: Option<QueueType>,
    /// Whether `amq.rabbitmq.trace` gets a copy of each message that is published or delivered.
    pub is_tracing: bool,
    /// If so, it cannot be deleted.
    pub is_protected: bool,
    /// What it can have at once.
    pub limits: VhostLimits,
}

impl fmt::Display for VhostSpec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "tags: [{}], default queue type: {}, tracing: {}, protected: {}, max-connections: {}, max-queues: {}",
            self.tags.join(", "),
            self.default_queue_type.map_or("inherited", QueueType::as_str),
            self.is_tracing,
            self.is_protected,
            limit(self.limits.max_connections),
            limit(self.limits.max_queues),
        )
    }
}

/// Each refuses what is new, and removes nothing. `None` means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VhostLimits {
    /// Those of all users together.
    pub max_connections: Option<u64>,
    /// Those of every type, exclusive ones included.
    pub max_queues: Option<u64>,
}
