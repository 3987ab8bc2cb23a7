//! The settings that the broker's rules depend on.

use leveret_codec::{Exception, MAX_NESTING};
use leveret_store::Millis;

use crate::model::exchange_spec::{EXCHANGE_TYPES, RANDOM_TYPE};
use crate::model::names::{Name, Resource, refusal};
use crate::model::password::{GUEST, Hashing};
use crate::model::pattern::Pattern;
use crate::model::permission::Permission;
use crate::model::policy::Policy;
use crate::model::queue_spec::QueueSpec;
use crate::model::queue_type::QueueType;
use crate::model::vhost_spec::VhostLimits;

/// These are fixed while the broker runs. A limit that is `None` does not apply.
#[derive(Clone, Debug)]
pub struct Config {
    /// The name that the HTTP API and RabbitMQ's tools show, such as `rabbit@localhost`.
    pub node_name: String,
    /// `None` to use the node's name.
    pub cluster_name: Option<String>,
    /// The largest body that can be published.
    pub max_message_bytes: u64,
    /// How deep the tables and arrays in a message's headers can go.
    pub max_header_nesting: usize,
    /// What the open transactions of one connection can hold between them.
    pub max_transaction_bytes: u64,
    /// How many unacknowledged deliveries one channel can have, whatever its prefetch.
    pub max_unacked: u32,
    /// A further `basic.consume` is refused with the code 530.
    pub max_consumers_per_channel: Option<u64>,
    /// What a new channel starts with, as if `basic.qos` had set it for each consumer.
    pub default_prefetch: u16,
    /// If not, `basic.qos` sets the limit for each consumer even when it asks for a shared one.
    pub allows_global_qos: bool,
    /// Whether a queue can be neither durable nor exclusive.
    pub allows_transient_queues: bool,
    /// Whether each message gets its time of arrival, as its `timestamp` and in the header `timestamp_in_ms`. `true`
    /// overwrites what the publisher has set.
    pub stamp_time: Option<bool>,
    /// Likewise for the node's name, in the header `x-routed-by`.
    pub stamp_node: Option<bool>,
    /// Limits on all vhosts together.
    pub node_limits: NodeLimits,
    /// How long a delivery may stay unacknowledged, unless its queue or its consumer says otherwise.
    pub consumer_timeout: Option<Millis>,
    /// For a vhost that has no default of its own.
    pub default_queue_type: QueueType,
    /// No new queue can have one of these types.
    pub disabled_queue_types: Vec<QueueType>,
    /// Whether an exchange of the type `x-local-random` can be declared.
    pub allows_random_exchanges: bool,
    /// Whether a declare of a classic queue is content with a quorum queue, for applications that cannot be changed.
    pub relaxes_quorum_redeclare: bool,
    /// How new passwords are hashed.
    pub hashing: Hashing,
    /// What new passwords must be like.
    pub password_rule: PasswordRule,
    /// The users that may log in only over loopback.
    pub loopback_users: Vec<Name>,
    /// What new vhosts start with.
    pub vhost_defaults: VhostDefaults,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            node_name: "rabbit@localhost".into(),
            cluster_name: None,
            max_message_bytes: 16 << 20,
            max_header_nesting: MAX_NESTING,
            max_transaction_bytes: 128 << 20,
            max_unacked: 200_000,
            max_consumers_per_channel: None,
            default_prefetch: 0,
            allows_global_qos: true,
            allows_transient_queues: true,
            stamp_time: None,
            stamp_node: None,
            node_limits: NodeLimits::default(),
            consumer_timeout: None,
            default_queue_type: QueueType::Classic,
            disabled_queue_types: Vec::new(),
            allows_random_exchanges: true,
            relaxes_quorum_redeclare: false,
            hashing: Hashing::Argon2,
            password_rule: PasswordRule::Any,
            loopback_users: vec![GUEST.into()],
            vhost_defaults: VhostDefaults::default(),
        }
    }
}

impl Config {
    pub(crate) fn require_queue_allowed(
        &self,
        spec: &QueueSpec,
        queue_type: QueueType,
        queue: Resource<'_>,
    ) -> Result<(), Exception> {
        if !self.allows_transient_queues && !spec.durable && !spec.exclusive {
            return Err(refusal(format!(
                "cannot declare {queue}: transient_nonexcl_queues are disabled by configuration"
            )));
        }
        if self.disabled_queue_types.contains(&queue_type) {
            let queue_type = queue_type.as_str();
            return Err(refusal(format!("cannot declare {queue}: the type {queue_type} is disabled by configuration")));
        }
        Ok(())
    }

    pub(crate) fn require_exchange_type(&self, kind: &str) -> Result<(), Exception> {
        match kind {
            RANDOM_TYPE if !self.allows_random_exchanges => {
                Err(refusal(format!("{RANDOM_TYPE} exchange is disabled by configuration")))
            }
            _ if EXCHANGE_TYPES.contains(&kind) => Ok(()),
            _ => Err(refusal(format!("unknown exchange type '{kind}'"))),
        }
    }
}

/// Limits on the whole broker. Each refuses what is new, and removes nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeLimits {
    /// The default vhost counts.
    pub max_vhosts: Option<u64>,
    /// Those of all vhosts together.
    pub max_queues: Option<u64>,
    /// The built-in ones count.
    pub max_exchanges: Option<u64>,
    /// Those of all connections together.
    pub max_channels: Option<u64>,
}

/// What a new password must be like. A hash cannot be checked, and passes.
#[derive(Clone, Debug)]
pub enum PasswordRule {
    /// Every password passes.
    Any,
    /// In bytes.
    MinLength(usize),
    /// The pattern must match somewhere in it.
    Matches(Pattern),
}

impl PasswordRule {
    /// Refuses a password that breaks the rule, in RabbitMQ's words.
    pub fn check(&self, password: &[u8]) -> Result<(), Exception> {
        match self {
            Self::MinLength(least) if password.len() < *least => {
                Err(refusal(format!("minimum required password length is {least}")))
            }
            Self::Matches(pattern) if !pattern.matches(password) => {
                Err(refusal("provided password does not match the validator regular expression"))
            }
            _ => Ok(()),
        }
    }
}

/// What a vhost is given when it is created. Each entry has the pattern of the vhosts that it is for.
#[derive(Clone, Debug, Default)]
pub struct VhostDefaults {
    /// Only the first that matches counts.
    pub limits: Vec<(Pattern, VhostLimits)>,
    /// They have passed [`Policy::validate`].
    pub operator_policies: Vec<(Pattern, Policy)>,
    /// Every one that matches is let into the vhost.
    pub users: Vec<(Pattern, DefaultUser)>,
}

impl VhostDefaults {
    /// Those of the first entry whose pattern matches the vhost's name.
    pub fn limits_for(&self, vhost: &str) -> Option<VhostLimits> {
        meant_for(vhost, &self.limits).next().copied()
    }

    /// The operator policies that a new vhost of this name gets.
    pub fn policies_for<'a>(&'a self, vhost: &'a str) -> impl Iterator<Item = &'a Policy> {
        meant_for(vhost, &self.operator_policies)
    }

    /// The users that a new vhost of this name lets in.
    pub fn users_for<'a>(&'a self, vhost: &'a str) -> impl Iterator<Item = &'a DefaultUser> {
        meant_for(vhost, &self.users)
    }
}

fn meant_for<'a, T>(vhost: &'a str, defaults: &'a [(Pattern, T)]) -> impl Iterator<Item = &'a T> {
    defaults.iter().filter(move |(vhosts, _)| vhosts.matches(vhost)).map(|(_, default)| default)
}

/// A user that exists already keeps its password and tags, and only gains the permission.
#[derive(Clone)]
pub struct DefaultUser {
    /// It is created if no user has this name.
    pub name: Name,
    /// In plain text. With `None`, it cannot log in by password.
    pub password: Option<String>,
    /// Such as `monitoring`.
    pub tags: Vec<String>,
    /// What it may do in the new vhost.
    pub permission: Permission,
}

impl std::fmt::Debug for DefaultUser {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("DefaultUser").field("name", &self.name).finish_non_exhaustive()
    }
}
