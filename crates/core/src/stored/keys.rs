//! What names a stored definition.

use leveret_store::{Change, LogId, Timestamp};

use crate::model::arguments::Arguments;
use crate::model::binding::Binding;
use crate::model::delay_span::Span;
use crate::model::names::{Kind, Name};
use crate::model::policy::PolicyKind;
use crate::stored::{Stored, Unreadable, encode, from_bytes, to_bytes, version_1};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Key {
    /// The value is the first user as last configured, if any. Its presence says that the defaults have been created.
    Seeded,
    User {
        name: Name,
    },
    Vhost {
        name: Name,
    },
    Permission {
        vhost: Name,
        user: Name,
    },
    TopicPermission {
        vhost: Name,
        user: Name,
        exchange: Name,
    },
    Policy {
        vhost: Name,
        kind: PolicyKind,
        name: Name,
    },
    Exchange {
        vhost: Name,
        name: Name,
    },
    Queue {
        vhost: Name,
        name: Name,
    },
    Binding {
        vhost: Name,
        binding: Binding,
    },
    DelayBucket {
        vhost: Name,
        exchange: Name,
        span: Span,
    },
    GlobalParameter {
        name: Name,
    },
    /// A transaction that is committed, and whose messages have not all reached their queues.
    Outbox {
        vhost: Name,
        log: LogId,
    },
}

impl Key {
    pub(crate) fn set(&self, value: &impl Stored) -> Change {
        (self.encode(), Some(encode(value)))
    }

    pub(crate) fn set_or_remove(&self, value: Option<&impl Stored>) -> Change {
        (self.encode(), value.map(encode))
    }

    pub(crate) fn remove(&self) -> Change {
        (self.encode(), None)
    }

    fn encode(&self) -> Vec<u8> {
        use version_1::Key as Stored;
        to_bytes(&match self.clone() {
            Self::Seeded => Stored::Seeded,
            Self::User { name } => Stored::User { name },
            Self::Vhost { name } => Stored::Vhost { name },
            Self::Permission { vhost, user } => Stored::Permission { vhost, user },
            Self::TopicPermission { vhost, user, exchange } => Stored::TopicPermission { vhost, user, exchange },
            Self::Policy { vhost, kind, name } => {
                Stored::Policy { vhost, is_operator: kind == PolicyKind::Operator, name }
            }
            Self::Exchange { vhost, name } => Stored::Exchange { vhost, name },
            Self::Queue { vhost, name } => Stored::Queue { vhost, name },
            Self::Binding { vhost, binding } => Stored::Binding {
                vhost,
                source: binding.source,
                is_to_exchange: binding.destination_kind == Kind::Exchange,
                destination: binding.destination,
                routing_key: binding.routing_key,
                arguments: binding.arguments.to_stored(),
            },
            Self::DelayBucket { vhost, exchange, span: Span { start, level } } => {
                Stored::DelayBucket { vhost, exchange, start: start.as_millis(), level }
            }
            Self::GlobalParameter { name } => Stored::GlobalParameter { name },
            Self::Outbox { vhost, log } => Stored::Outbox { vhost, log: log.0 },
        })
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        use version_1::Key as Stored;
        Ok(match from_bytes(bytes)? {
            Stored::Seeded => Self::Seeded,
            Stored::User { name } => Self::User { name },
            Stored::Vhost { name } => Self::Vhost { name },
            Stored::Permission { vhost, user } => Self::Permission { vhost, user },
            Stored::TopicPermission { vhost, user, exchange } => Self::TopicPermission { vhost, user, exchange },
            Stored::Policy { vhost, is_operator, name } => {
                Self::Policy { vhost, kind: if is_operator { PolicyKind::Operator } else { PolicyKind::Regular }, name }
            }
            Stored::Exchange { vhost, name } => Self::Exchange { vhost, name },
            Stored::Queue { vhost, name } => Self::Queue { vhost, name },
            Stored::Binding { vhost, source, is_to_exchange, destination, routing_key, arguments } => {
                let destination_kind = if is_to_exchange { Kind::Exchange } else { Kind::Queue };
                let arguments = Arguments::from_stored(arguments);
                Self::Binding {
                    vhost,
                    binding: Binding { source, destination_kind, destination, routing_key, arguments },
                }
            }
            Stored::DelayBucket { vhost, exchange, start, level } => {
                Self::DelayBucket { vhost, exchange, span: Span { start: Timestamp::from_millis(start), level } }
            }
            Stored::GlobalParameter { name } => Self::GlobalParameter { name },
            Stored::Outbox { vhost, log } => Self::Outbox { vhost, log: LogId(log) },
        })
    }
}
