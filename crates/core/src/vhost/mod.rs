//! A vhost: a namespace of exchanges, queues and bindings that shares nothing with any other.
//!
//! Its topology is behind one lock. Routing takes it to read, once for a whole batch, and lets go before it touches a
//! queue. A change takes it to write and journals under it, so the journal has changes in the order they were made.

mod bind;
mod declare;
mod explain;
mod plan;
mod reconfigure;
mod reply;
mod route;
mod topology;
mod upgrade;
mod walk;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dashmap::DashMap;
use leveret_codec::{Exception, ReplyCode};
use leveret_store::{Change, Log, Position};
use parking_lot::RwLock;

pub use self::explain::{Cause, ExplainedBinding, Explanation, NearMiss, VisitedExchange};
pub use self::plan::Publication;
pub(crate) use self::plan::{Plan, Sender};
pub(crate) use self::reconfigure::Revision;
use self::reply::ReplyTarget;
pub use self::reply::{REPLY_QUEUE, ReplyAddress};
pub(crate) use self::route::Entry;
pub use self::topology::ExchangeSpec;
use self::topology::{Edit, Exchange, Topology};
use crate::audit::{self, limit};
use crate::broker::Context;
use crate::drops::Drops;
use crate::queue::Condition;
use crate::stored::Key;
use crate::{Actor, Applied, Binding, Counters, Grants, Kind, Name, Policy, PolicyKind, Queue, QueueType, Resource};

pub(crate) const BUILT_IN_EXCHANGES: [(&str, &str); 7] = [
    ("", "direct"),
    ("amq.direct", "direct"),
    ("amq.fanout", "fanout"),
    ("amq.headers", "headers"),
    ("amq.match", "headers"),
    (TRACE_EXCHANGE, "topic"),
    ("amq.topic", "topic"),
];
pub(crate) const TRACE_EXCHANGE: &str = "amq.rabbitmq.trace";

/// The policy that a name is to have, or `None` to remove it.
pub type PolicyChange = (PolicyKind, Name, Option<Policy>);

/// An operation's result, which must not be reported before `durable_at` is synced.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Done<T> {
    pub value: T,
    pub durable_at: Position,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VhostSpec {
    pub description: String,
    pub tags: Vec<String>,
    pub default_queue_type: Option<QueueType>,
    pub is_tracing: bool,
    /// From being deleted.
    pub is_protected: bool,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VhostLimits {
    pub max_connections: Option<u64>,
    pub max_queues: Option<u64>,
}

pub struct ExchangeReport {
    pub spec: ExchangeSpec,
    pub policies: Applied,
    pub published_in: u64,
    pub published_out: u64,
    /// How often a binding's filter could not be evaluated for a message.
    pub filter_errors: u64,
    pub delayed: Option<u64>,
}

impl From<&Exchange> for ExchangeReport {
    fn from(exchange: &Exchange) -> Self {
        Self {
            spec: exchange.spec.clone(),
            policies: exchange.policies.clone(),
            published_in: exchange.published_in.load(Relaxed),
            published_out: exchange.published_out.load(Relaxed),
            filter_errors: exchange.router.filter_errors.load(Relaxed),
            delayed: exchange.delays.as_ref().map(|delays| delays.len()),
        }
    }
}

pub struct Vhost {
    name: Name,
    pub(crate) context: Arc<Context>,
    pub(crate) spec: RwLock<VhostSpec>,
    topology: RwLock<Topology>,
    pub(crate) grants: DashMap<Name, Arc<RwLock<Grants>>>,
    reply_targets: DashMap<Box<[u8]>, ReplyTarget>,
    pub(crate) connections: AtomicU64,
    pub(crate) drops: Arc<Drops>,
    /// The totals of channels that have closed, and of what was done without one.
    pub retired: Counters,
}

impl Vhost {
    pub(crate) fn new(context: Arc<Context>, name: Name, spec: VhostSpec) -> Arc<Self> {
        let vhost = Arc::new(Self {
            topology: RwLock::new(Topology::new(name.clone())),
            name,
            context,
            spec: RwLock::new(spec),
            grants: DashMap::new(),
            reply_targets: DashMap::new(),
            connections: AtomicU64::new(0),
            drops: Arc::default(),
            retired: Counters::default(),
        });
        for (name, kind) in BUILT_IN_EXCHANGES {
            let (name, kind, internal) = (name.into(), kind.into(), name == TRACE_EXCHANGE);
            vhost
                .restore_exchange(ExchangeSpec { name, kind, durable: true, internal, ..Default::default() })
                .expect("valid");
        }
        vhost
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn spec(&self) -> VhostSpec {
        self.spec.read().clone()
    }

    #[inline]
    pub fn is_tracing(&self) -> bool {
        self.spec.read().is_tracing
    }

    pub fn default_queue_type(&self) -> QueueType {
        self.spec.read().default_queue_type.unwrap_or(self.context.config.default_queue_type)
    }

    pub fn resource<'a>(&'a self, kind: Kind, name: &'a str) -> Resource<'a> {
        Resource { kind, name, vhost: &self.name }
    }

    pub fn queue(&self, name: &str) -> Option<Arc<Queue>> {
        self.topology.read().queues.get(name).map(|node| node.queue.clone())
    }

    pub(crate) fn existing_queue(&self, name: &str) -> Result<Arc<Queue>, Exception> {
        self.queue(name).ok_or_else(|| self.resource(Kind::Queue, name).not_found())
    }

    pub fn queues(&self) -> Vec<Arc<Queue>> {
        self.topology.read().queues.values().map(|node| node.queue.clone()).collect()
    }

    pub fn exchange(&self, name: &str) -> Option<ExchangeReport> {
        self.topology.read().exchanges.get(name).map(Into::into)
    }

    pub fn exchanges(&self) -> Vec<ExchangeReport> {
        self.topology.read().exchanges.values().map(Into::into).collect()
    }

    /// The bindings from one exchange, or from all. The default exchange's are implicit, and are not among them.
    pub fn bindings_from(&self, source: Option<&str>) -> Vec<Arc<Binding>> {
        let topology = self.topology.read();
        let outgoing = |exchange: &Exchange| exchange.outgoing.keys().cloned().collect::<Vec<_>>();
        source.map_or_else(
            || topology.exchanges.values().flat_map(outgoing).collect(),
            |name| topology.exchanges.get(name).map(outgoing).unwrap_or_default(),
        )
    }

    /// Whether an exchange has a binding or an alternate.
    pub(crate) fn leads_anywhere(&self, exchange: &str) -> bool {
        self.topology
            .read()
            .exchanges
            .get(exchange)
            .is_some_and(|found| !found.outgoing.is_empty() || found.alternate.is_some())
    }

    pub fn bindings_to(&self, kind: Kind, name: &str) -> Vec<Arc<Binding>> {
        let topology = self.topology.read();
        let incoming = match kind {
            Kind::Queue => topology.queues.get(name).map(|node| &node.incoming),
            Kind::Exchange => topology.exchanges.get(name).map(|exchange| &exchange.incoming),
        };
        incoming.into_iter().flatten().cloned().collect()
    }

    /// Changes the topology and journals the change.
    ///
    /// An answer about something stored waits for the vhost's latest change even if it makes none itself: the object
    /// that it found, or did not find, may be that change.
    fn edit<T>(
        &self,
        concerns_stored: bool,
        change: impl FnOnce(&mut Topology, &mut Edit) -> Result<T, Exception>,
    ) -> Result<Done<T>, Exception> {
        let (mut topology, mut edit) = (self.topology.write(), Edit::default());
        if topology.is_deleted {
            return Err(ReplyCode::ConnectionForced.because(format!("vhost '{}' is deleted", self.name)));
        }
        // The change takes effect before it is journalled, and no sync or checkpoint may come between the two.
        let group = self.context.store.group();
        let value = change(&mut topology, &mut edit)?;
        let concerns_stored = concerns_stored || !edit.changes.is_empty();
        if !edit.changes.is_empty() {
            topology.durable_at = self.context.store.define(edit.changes);
        }
        let durable_at = if concerns_stored { topology.durable_at } else { Position::default() };
        drop((group, topology));
        edit.dead_logs.into_iter().for_each(Log::destroy);
        for (name, delayed) in edit.abandoned_exchanges {
            audit::LogEntry::in_vhost(&self.name, &name).messages(delayed).log(&Actor::Broker, "exchange deleted");
        }
        Ok(Done { value, durable_at })
    }

    /// Removes everything in the vhost, atomically with `changes`. Returns how many messages it held.
    pub(crate) fn destroy(&self, mut changes: Vec<Change>) -> Result<Done<u64>, Exception> {
        self.grants().keys().for_each(|user| self.revoke_all(user, &mut changes));
        self.edit(true, |topology, edit| {
            edit.changes = changes;
            let queues: Vec<_> = topology.queues.values().map(|node| node.queue.clone()).collect();
            let exchanges: Vec<_> = topology.exchanges.values().map(|exchange| exchange.spec.name.clone()).collect();
            let mut messages: u64 = topology.exchanges.values().map(Exchange::delayed_count).sum();
            exchanges.iter().for_each(|name| topology.remove_exchange(name, edit));
            for queue in &queues {
                messages += self.remove_queue(topology, edit, queue, Condition::ALWAYS)?.all;
            }
            for kind in [PolicyKind::Regular, PolicyKind::Operator] {
                let names = std::mem::take(&mut topology.policies.by_kind[kind as usize]).into_keys();
                edit.changes.extend(names.map(|name| Key::Policy { vhost: self.name.clone(), kind, name }.remove()));
            }
            topology.is_deleted = true;
            // Its exchanges go unmentioned, like its queues.
            edit.abandoned_exchanges.clear();
            Ok(messages)
        })
    }
}
