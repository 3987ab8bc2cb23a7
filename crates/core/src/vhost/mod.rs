//! A vhost: a namespace of exchanges, queues and bindings that shares nothing with any other.
//!
//! Its topology is behind one lock. Routing takes it to read, once for a whole batch, and lets go before it touches a
//! queue. A change takes it to write and journals under it, so the journal has changes in the order they were made.

pub(crate) mod bind;
mod declare;
pub(crate) mod mover;
pub(crate) mod reconfigure;
pub(crate) mod rules;
mod timers;
mod topology;
pub mod upgrade;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use leveret_codec::{Exception, ReplyCode};
use leveret_store::{Change, Log, Position};
use parking_lot::RwLock;

use crate::access::grants::GrantTable;
use crate::model::audit::{Actor, LogEntry};
use crate::model::binding::Binding;
use crate::model::effects::Done;
use crate::model::exchange_spec::ExchangeSpec;
use crate::model::names::{Kind, Name, Resource};
use crate::model::policy::{AppliedPolicies, PolicyKind};
use crate::model::publication::Publication;
use crate::model::queue_type::QueueType;
use crate::model::vhost_spec::VhostSpec;
use crate::queue::Queue;
use crate::queue::deletion::DeleteCondition;
use crate::routing::batch::{BatchRouter, EntryPoint, RoutingError};
use crate::routing::graph::{Exchange, Graph};
use crate::routing::plan::RoutingPlan;
use crate::routing::reply::ReplyTargets;
use crate::runtime::context::Context;
use crate::runtime::counters::Counters;
use crate::runtime::drops::Drops;
use crate::runtime::totals::LimitedCount;
use crate::stored::keys::Key;
use crate::vhost::topology::{Edit, Topology};

/// An exchange's definition and figures at one moment.
pub struct ExchangeReport {
    /// As it was declared.
    pub spec: ExchangeSpec,
    /// The ones that apply to it now.
    pub policies: AppliedPolicies,
    /// How many messages clients have published to it.
    pub published_in: u64,
    /// How many copies of those have been routed.
    pub published_out: u64,
    /// How often a binding's filter could not be evaluated for a message.
    pub filter_errors: u64,
    /// How many messages it is holding back. `None` unless it is an `x-delayed-message` exchange.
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

/// Its methods check no permission. For what a user asks, go through a [`Session`](crate::session::Session).
pub struct Vhost {
    name: Name,
    pub(crate) context: Arc<Context>,
    pub(crate) spec: RwLock<VhostSpec>,
    topology: RwLock<Topology>,
    /// What each user may do here.
    pub grants: GrantTable,
    pub(crate) replies: Arc<ReplyTargets>,
    pub(crate) connections: LimitedCount,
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
            grants: GrantTable::default(),
            replies: Arc::default(),
            connections: LimitedCount::default(),
            drops: Arc::default(),
            retired: Counters::default(),
        });
        for spec in ExchangeSpec::built_in() {
            vhost.restore_exchange(spec).expect("the built-in exchanges are valid");
        }
        vhost
    }

    /// Such as `/`.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// A copy of its settings as they are now.
    pub fn spec(&self) -> VhostSpec {
        self.spec.read().clone()
    }

    /// Whether `amq.rabbitmq.trace` gets a copy of each message in and out.
    #[inline]
    pub fn is_tracing(&self) -> bool {
        self.spec.read().is_tracing
    }

    /// Its own default, or else the broker's.
    pub fn default_queue_type(&self) -> QueueType {
        self.spec.read().default_queue_type.unwrap_or(self.context.config.default_queue_type)
    }

    /// Names a queue or an exchange of this vhost in an error, whether or not it exists.
    pub fn resource<'a>(&'a self, kind: Kind, name: &'a str) -> Resource<'a> {
        Resource { kind, name, vhost: &self.name }
    }

    /// Looks a queue up. Unlike a passive declare, this does not keep it from expiring.
    pub fn queue(&self, name: &str) -> Option<Arc<Queue>> {
        self.topology.read().graph.queues.get(name).map(|node| node.queue.clone())
    }

    pub(crate) fn existing_queue(&self, name: &str) -> Result<Arc<Queue>, Exception> {
        self.queue(name).ok_or_else(|| self.resource(Kind::Queue, name).not_found())
    }

    /// In no particular order.
    pub fn queues(&self) -> Vec<Arc<Queue>> {
        self.topology.read().graph.queues.values().map(|node| node.queue.clone()).collect()
    }

    /// Looks an exchange up. The default exchange has the empty name.
    pub fn exchange(&self, name: &str) -> Option<ExchangeReport> {
        self.topology.read().graph.exchanges.get(name).map(Into::into)
    }

    /// The built-in ones too, in no particular order.
    pub fn exchanges(&self) -> Vec<ExchangeReport> {
        self.topology.read().graph.exchanges.values().map(Into::into).collect()
    }

    /// The bindings from one exchange, or from all. The default exchange's are implicit, and are not among them.
    pub fn bindings_from(&self, source: Option<&str>) -> Vec<Arc<Binding>> {
        let topology = self.topology.read();
        let outgoing = |exchange: &Exchange| exchange.outgoing.keys().cloned().collect::<Vec<_>>();
        match source {
            None => topology.graph.exchanges.values().flat_map(outgoing).collect(),
            Some(name) => topology.graph.exchanges.get(name).map(outgoing).unwrap_or_default(),
        }
    }

    /// Where an exchange sends what it cannot route.
    pub(crate) fn alternate_of(&self, exchange: &str) -> Option<Name> {
        self.topology.read().graph.exchanges.get(exchange)?.alternate.clone()
    }

    /// Whether an exchange has a binding or an alternate.
    pub(crate) fn leads_anywhere(&self, exchange: &str) -> bool {
        let topology = self.topology.read();
        topology
            .graph
            .exchanges
            .get(exchange)
            .is_some_and(|found| !found.outgoing.is_empty() || found.alternate.is_some())
    }

    /// The bindings that lead to a queue or an exchange, without the implicit one from the default exchange.
    pub fn bindings_to(&self, kind: Kind, name: &str) -> Vec<Arc<Binding>> {
        let topology = self.topology.read();
        let incoming = match kind {
            Kind::Queue => topology.graph.queues.get(name).map(|node| &node.incoming),
            Kind::Exchange => topology.graph.exchanges.get(name).map(|exchange| &exchange.incoming),
        };
        incoming.into_iter().flatten().cloned().collect()
    }

    /// Looks at the exchanges and queues, which cannot change meanwhile.
    pub(crate) fn with_graph<T>(&self, read: impl FnOnce(&Graph) -> T) -> T {
        read(&self.topology.read().graph)
    }

    /// See [`BatchRouter::route_published`].
    #[inline]
    pub(crate) fn route_published<Check: Fn(&ExchangeSpec, &[u8]) -> Result<(), Exception>>(
        &self,
        batch: &mut [Publication],
        plan: &mut RoutingPlan,
        can_nack: bool,
        admit: impl Fn(&str) -> Result<Option<Check>, Exception>,
    ) -> Result<(), RoutingError> {
        let topology = self.topology.read();
        // A crash could still undo an unbind that a message is routed by, so its confirm waits for that too.
        if topology.durable_at > self.context.store.synced() {
            for publication in batch.iter_mut().filter(|publication| publication.message.is_persistent()) {
                publication.durable_at = topology.durable_at;
            }
        }
        BatchRouter { graph: &topology.graph, replies: &self.replies, plan }.route_published(batch, can_nack, admit)
    }

    /// Routes messages that the broker itself publishes.
    pub(crate) fn route_internal(&self, batch: &mut [Publication], entry: EntryPoint<'_>) -> RoutingPlan {
        let mut plan = RoutingPlan::default();
        self.with_graph(|graph| {
            BatchRouter { graph, replies: &self.replies, plan: &mut plan }.route_internal(batch, entry)
        });
        plan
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
        let mut topology = self.topology.write();
        let mut edit = Edit::default();
        if topology.is_deleted {
            return Err(ReplyCode::ConnectionForced.because(format!("vhost '{}' is deleted", self.name)));
        }
        // The change takes effect before it is journalled, and no sync or checkpoint may come between the two.
        let section = self.context.store.atomic_section();
        let value = change(&mut topology, &mut edit)?;
        let concerns_stored = concerns_stored || !edit.changes.is_empty();
        if !edit.changes.is_empty() {
            topology.durable_at = self.context.store.define(edit.changes);
        }
        let durable_at = if concerns_stored { topology.durable_at } else { Position::default() };
        drop(section);
        drop(topology);
        edit.dead_logs.into_iter().for_each(Log::destroy);
        for (name, delayed) in edit.abandoned_exchanges {
            LogEntry::in_vhost(&self.name, &name).messages(delayed).log(&Actor::Broker, "exchange deleted");
        }
        Ok(Done { value, durable_at })
    }

    /// Removes everything in the vhost, atomically with `changes`. Returns how many messages it held.
    pub(crate) fn destroy(&self, mut changes: Vec<Change>) -> Result<Done<u64>, Exception> {
        for user in self.grants.by_user().keys() {
            self.grants.revoke(&self.name, user, &mut changes);
        }
        self.edit(true, |topology, edit| {
            edit.changes = changes;
            let queues: Vec<_> = topology.graph.queues.values().map(|node| node.queue.clone()).collect();
            let exchanges: Vec<_> =
                topology.graph.exchanges.values().map(|exchange| exchange.spec.name.clone()).collect();
            let mut messages: u64 = topology.graph.exchanges.values().map(Exchange::delayed_count).sum();
            for name in &exchanges {
                topology.remove_exchange(name, edit);
            }
            for queue in &queues {
                messages += self.remove_queue(topology, edit, queue, DeleteCondition::ALWAYS)?.all;
            }
            for kind in [PolicyKind::Regular, PolicyKind::Operator] {
                let names = std::mem::take(&mut topology.policies.by_kind[kind as usize]).into_keys();
                edit.changes.extend(names.map(|name| Key::Policy { vhost: self.name.clone(), kind, name }.remove()));
            }
            topology.is_deleted = true;
            // The log gets one line for the vhost, and none for its exchanges or queues.
            edit.abandoned_exchanges.clear();
            Ok(messages)
        })
    }
}
