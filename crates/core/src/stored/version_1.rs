//! Definitions as version 0.1.0 stored them. The order of fields and of variants is the format, and must not change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

type Name = Arc<str>;
/// An AMQP field table without its length, with sorted keys.
pub(crate) type Table = Arc<[u8]>;

/// Encoded keys sort by variant, so a definition is loaded after those that it refers to. New kinds go at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Key {
    Seeded,
    User { name: Name },
    Vhost { name: Name },
    Permission { vhost: Name, user: Name },
    TopicPermission { vhost: Name, user: Name, exchange: Name },
    Policy { vhost: Name, is_operator: bool, name: Name },
    Exchange { vhost: Name, name: Name },
    Queue { vhost: Name, name: Name },
    Binding { vhost: Name, source: Name, is_to_exchange: bool, destination: Name, routing_key: Name, arguments: Table },
    DelayBucket { vhost: Name, exchange: Name, start: u64, level: u8 },
    GlobalParameter { name: Name },
    Outbox { vhost: Name, log: u64 },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Hashing {
    Argon2,
    Sha256,
    Sha512,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Password {
    None,
    Guest,
    Hashed(Hashing, Vec<u8>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct User {
    pub(super) password: Password,
    pub(super) tags: Vec<String>,
    pub(super) max_connections: Option<u64>,
    pub(super) max_channels: Option<u64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum QueueType {
    Classic,
    Quorum,
    Stream,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Vhost {
    pub(super) description: String,
    pub(super) tags: Vec<String>,
    pub(super) default_queue_type: Option<QueueType>,
    pub(super) is_tracing: bool,
    pub(super) max_connections: Option<u64>,
    pub(super) max_queues: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Permission {
    pub(super) configure: String,
    pub(super) write: String,
    pub(super) read: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TopicPermission {
    pub(super) write: String,
    pub(super) read: String,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum AppliesTo {
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Policy {
    pub(super) name: Name,
    pub(super) pattern: String,
    pub(super) applies_to: AppliesTo,
    pub(super) priority: i64,
    pub(super) definition: Table,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Exchange {
    pub(super) name: Name,
    pub(super) kind: Name,
    pub(super) durable: bool,
    pub(super) auto_delete: bool,
    pub(super) internal: bool,
    pub(super) arguments: Table,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Queue {
    pub(super) name: Name,
    pub(super) durable: bool,
    pub(super) exclusive: bool,
    pub(super) auto_delete: bool,
    pub(super) declared_arguments: Table,
    pub(super) queue_type: QueueType,
    pub(super) updated_arguments: Option<Table>,
    pub(super) first_log: u64,
    pub(super) end_of_logs: u64,
}
