//! What a definitions file asks for, and how far the broker is to go to match it.

use std::fmt;

use crate::definitions::changes::{UserChange, VhostChange};
use crate::model::arguments::Arguments;
use crate::model::binding::Binding;
use crate::model::exchange_spec::ExchangeSpec;
use crate::model::names::{Name, RESERVED_PREFIX};
use crate::model::permission::{Permission, TopicPermission};
use crate::model::policy::{Policy, PolicyKind};
use crate::model::queue_spec::QueueSpec;

/// How a file is to be used. An entry means the same in both modes.
///
/// | | `Import` | `Apply` |
/// |---|---|---|
/// | A queue or an exchange exists with other settings | It is left as it is | It is updated, or is a conflict |
/// | The broker has something that the file lacks | It is left as it is | It is listed, or pruned |
/// | Two entries for one name differ | They are taken in turn | The file is refused |
/// | A binding starts from the default exchange | It is passed over | Refused, unless it is a queue's own |
/// | Policies are set | Before new queues are declared | With the new arguments, once all else is created |
/// | A shorter `message-ttl` reaches | Later messages | The backlog too |
/// | A change would cost messages | It is made | It is a conflict, unless forced |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Adds to the broker, as RabbitMQ's import does.
    Import,
    /// Makes the broker match the file, and reports the differences.
    Apply(ApplyOptions),
}

/// What [`Mode::Apply`] may destroy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ApplyOptions {
    /// Whether what the file lacks is deleted, in the vhosts that the file names.
    pub prunes: bool,
    /// Whether to go ahead at the cost of messages or consumers, or with an argument that looks misspelt.
    pub is_forced: bool,
}

/// The entries of a file, each list in the file's order.
#[derive(Default)]
pub struct Wanted {
    /// Users to create or replace.
    pub users: Vec<WantedUser>,
    /// Vhosts to create or change.
    pub vhosts: Vec<Entry<VhostChange>>,
    /// Permissions to set.
    pub permissions: Vec<Entry<WantedPermission>>,
    /// Topic permissions to set.
    pub topic_permissions: Vec<Entry<WantedTopicPermission>>,
    /// Global parameters to set.
    pub global_parameters: Vec<GlobalParameter>,
    /// Limits for vhosts that exist, or that are in `vhosts`.
    pub vhost_limits: Vec<Entry<VhostChange>>,
    /// Policies and operator policies to set.
    pub policies: Vec<Entry<WantedPolicy>>,
    /// Exchanges to declare.
    pub exchanges: Vec<Entry<ExchangeSpec>>,
    /// Queues to declare.
    pub queues: Vec<Entry<WantedQueue>>,
    /// Bindings to make.
    pub bindings: Vec<Entry<Binding>>,
}

/// Where an entry is in its file. Displays as `queues[3]`.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// The name of the list.
    pub list: &'static str,
    /// Counted from 0.
    pub index: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}[{}]", self.list, self.index)
    }
}

/// Something that is wanted of one vhost.
pub struct Entry<T> {
    /// What an error names.
    pub place: Place,
    /// The vhost that it concerns.
    pub vhost: Name,
    /// What is wanted.
    pub value: T,
}

/// A user.
pub struct WantedUser {
    /// What an error names.
    pub place: Place,
    /// The name to log in with.
    pub name: Name,
    /// The user's password, tags and limits.
    pub change: UserChange,
    /// The permissions that come with the user. Only a new user is given them.
    pub first_permissions: Vec<Entry<WantedPermission>>,
}

/// A user's permission in a vhost.
pub struct WantedPermission {
    /// A user that exists, or that the file defines.
    pub user: Name,
    /// The patterns.
    pub permission: Permission,
}

/// A user's permission on one topic exchange.
pub struct WantedTopicPermission {
    /// A user that exists, or that the file defines.
    pub user: Name,
    /// It need not exist.
    pub exchange: Name,
    /// The patterns.
    pub permission: TopicPermission,
}

/// A parameter of the whole broker.
pub struct GlobalParameter {
    /// Such as `cluster_name`.
    pub name: Name,
    /// The value, as JSON text.
    pub json: String,
}

/// A policy.
#[derive(PartialEq)]
pub struct WantedPolicy {
    /// Regular, or an operator's.
    pub kind: PolicyKind,
    /// Its name, pattern and definition.
    pub policy: Policy,
}

/// A queue.
pub struct WantedQueue {
    /// As a client would declare it.
    pub spec: QueueSpec,
    /// The arguments that it had before it was updated, with which applications may still redeclare it.
    pub former_arguments: Vec<Arguments>,
}

/// Whether only the broker makes an exchange of this name. A file neither creates nor prunes one.
pub fn is_built_in_exchange(name: &str) -> bool {
    name.is_empty() || name.starts_with(RESERVED_PREFIX)
}

/// Whether only the broker gives a queue this name. A file neither creates nor prunes such a queue.
pub fn is_server_named_queue(name: &str) -> bool {
    name.starts_with(RESERVED_PREFIX)
}
