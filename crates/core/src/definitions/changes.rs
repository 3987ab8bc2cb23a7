//! Changes to a user or a vhost that set some fields and keep the others. They have been checked, and cannot fail.

use crate::model::password::Password;
use crate::model::queue_type::QueueType;
use crate::model::user_spec::UserSpec;
use crate::model::vhost_spec::VhostSpec;

/// What a change does to one field.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Update<T> {
    /// The field stays as it is.
    #[default]
    Keep,
    /// The field gets this value.
    Set(T),
}

impl<T> From<Option<T>> for Update<T> {
    fn from(given: Option<T>) -> Self {
        given.map_or(Self::Keep, Self::Set)
    }
}

impl<T: Clone> Update<T> {
    fn apply_to(&self, field: &mut T) {
        if let Self::Set(value) = self {
            field.clone_from(value);
        }
    }
}

/// What a change does to a limit. `Set(None)` lifts it.
pub type LimitUpdate = Update<Option<u64>>;

/// A change to the fields of a [`VhostSpec`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VhostChange {
    /// Free text.
    pub description: Update<String>,
    /// The whole list.
    pub tags: Update<Vec<String>>,
    /// `Set(None)` makes the vhost inherit the broker's default.
    pub default_queue_type: Update<Option<QueueType>>,
    /// Whether messages are copied to `amq.rabbitmq.trace`.
    pub is_tracing: Update<bool>,
    /// Whether the vhost is protected from deletion.
    pub is_protected: Update<bool>,
    /// The limit on connections to the vhost.
    pub max_connections: LimitUpdate,
    /// The limit on queues in the vhost.
    pub max_queues: LimitUpdate,
}

impl VhostChange {
    /// Makes the change.
    pub fn apply_to(&self, spec: &mut VhostSpec) {
        self.description.apply_to(&mut spec.description);
        self.tags.apply_to(&mut spec.tags);
        self.default_queue_type.apply_to(&mut spec.default_queue_type);
        self.is_tracing.apply_to(&mut spec.is_tracing);
        self.is_protected.apply_to(&mut spec.is_protected);
        self.max_connections.apply_to(&mut spec.limits.max_connections);
        self.max_queues.apply_to(&mut spec.limits.max_queues);
    }
}

/// A change to the fields of a [`UserSpec`].
#[derive(Clone, Debug, Default)]
pub struct UserChange {
    /// Already hashed.
    pub password: Update<Password>,
    /// The whole list.
    pub tags: Update<Vec<String>>,
    /// The limit on the user's connections.
    pub max_connections: LimitUpdate,
    /// The limit on the user's channels.
    pub max_channels: LimitUpdate,
}

impl UserChange {
    /// Makes the change.
    pub fn apply_to(&self, spec: &mut UserSpec) {
        self.password.apply_to(&mut spec.password);
        self.tags.apply_to(&mut spec.tags);
        self.max_connections.apply_to(&mut spec.limits.max_connections);
        self.max_channels.apply_to(&mut spec.limits.max_channels);
    }
}
