//! The broker without its sockets: vhosts, exchanges, queues, policies and access control.
//!
//! A [`Broker`] has [`Vhost`]s. A user works on one through a [`Session`], which has each operation once, with its
//! validation and permission check, whichever interface asks for it. Queues reach a connection through its
//! [`Mailbox`]. Nothing here waits for the disk: an operation returns the journal [`Position`] that makes it durable.

mod access;
mod alarms;
mod arguments;
mod audit;
mod broker;
mod browse;
mod client;
mod delay;
mod drops;
mod filter;
mod mailbox;
mod message;
mod names;
mod pattern;
mod policy;
mod queue;
mod routing;
mod session;
mod spelling;
mod stored;
mod time;
mod trace;
mod transaction;
mod validate;
mod vhost;
mod waiters;

/// Clients switch features on the product and version that a broker announces, so Leveret announces those of the
/// RabbitMQ whose behaviour it follows.
pub const RABBITMQ_VERSION: &str = "4.2.5";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub use access::{
    Grants, Hashing, LoginError, Password, Permission, Right, TopicGrant, TopicPermission, User, UserLimits, UserSpec,
};
pub use alarms::{Alarms, Resources};
pub use arguments::Arguments;
pub use audit::Actor;
pub use broker::{
    Broker, Churn, Config, Deaths, DefaultUser, DeletedQueues, FirstUser, Logins, NodeLimits, OpenError, PasswordRule,
    VhostDefaults,
};
pub use browse::{Browser, Destination, Found, Horizon, Outcome, Place};
pub use client::{ChannelHandle, Client, ClientDetails, ClientId, Counter, Counters, PeerCertificate, TlsDetails};
pub use drops::{DropReason, Dropped};
pub use filter::{EvaluationError, Filter, FilterError};
pub use leveret_codec::Exception;
pub use leveret_store::{Gather, Load, Position};
pub use mailbox::{Annotation, ConsumerId, Delivery, Event, Mail, Mailbox, Run};
pub use message::{Draft, Message, Parts};
pub use names::{Kind, Name, Resource, generate_name};
pub use pattern::Pattern;
pub use policy::{Applied, AppliesTo, Policy, PolicyKind, Priority};
pub use queue::{
    ArgumentHistory, ConsumerKey, ConsumerReport, ConsumerSpec, DeadLetterStrategy, DeathReason, Effects, Hindrance,
    Origin, Queue, QueueCounters, QueueDetails, QueueReport, QueueSpec, QueueType, QuorumReady, Return, Settlement,
    Subscription, Ticket, TtlReach,
};
pub use routing::{Binding, EXCHANGE_TYPES};
pub use session::{Declared, ExpiringBacklog, Loss, Reconfiguration, Session};
pub use spelling::intended_argument;
pub use stored::describe_logs;
pub use time::{Clock, Millis, NEVER};
pub use transaction::Transaction;
pub use validate::DryRun;
pub use vhost::{
    Cause, Done, ExchangeReport, ExchangeSpec, ExplainedBinding, Explanation, NearMiss, PolicyChange, Publication,
    REPLY_QUEUE, ReplyAddress, Vhost, VhostLimits, VhostSpec, VisitedExchange,
};
