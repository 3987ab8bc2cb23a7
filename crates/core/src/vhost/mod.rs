//! A vhost: a namespace of exchanges, queues and bindings that shares nothing with any other.
//!
//! Its topology is behind one lock. Routing takes it to read, once for a whole batch, and lets go before it touches a
//! queue. A change takes it to write and journals under it, so the journal has changes in the order they were made.

pub(crate) mod bind;
mod declare;
mod edit;
pub(crate) mod mover;
pub(crate) mod outbox;
pub(crate) mod reconfigure;
pub(crate) mod rules;
mod timers;
mod topology;
pub mod upgrade;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use leveret_codec::Exception;
use leveret_store::Change;
use parking_lot::{Mutex, RwLock};

use crate::access::grants::GrantTable;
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
use crate::turn::lane::Lane;
use crate::turn::lock;
use crate::vhost::outbox::Outbox;
use crate::vhost::topology::Topology;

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
    topology: lock::RwLock<Topology>,
    /// Held for the whole of a change of settings, which can take many slices.
    reconfiguring: lock::Mutex<()>,
    /// Set while such a change has reached some of its queues and not others.
    is_half_reconfigured: AtomicBool,
    /// Committed transactions that the timers are finishing. `None` once the vhost is deleted.
    outboxes: Mutex<Option<Vec<Arc<Outbox>>>>,
    /// Its turns that have stepped aside.
    pub lane: Arc<Lane>,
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
            topology: lock::RwLock::new(Topology::new(name.clone(), context.store.account())),
            reconfiguring: lock::Mutex::default(),
            is_half_reconfigured: false.into(),
            outboxes: Some(Vec::new()).into(),
            lane: Arc::default(),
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
        let outgoing = |exchange: &Exchange| {
            let live = exchange.outgoing.values().filter(|route| !topology.graph.is_retired(route.target));
            live.map(|route| route.binding.clone()).collect::<Vec<_>>()
        };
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
        let is_live = |binding: &&Arc<Binding>| topology.graph.exchanges.get(&binding.source).is_some();
        incoming.into_iter().flatten().filter(is_live).cloned().collect()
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
    ) -> Result<usize, RoutingError> {
        let topology = self.topology.read();
        // A crash could still undo an unbind that a message is routed by, so its confirm waits for that too.
        if topology.durable_at > self.context.store.synced() {
            for publication in batch.iter_mut().filter(|publication| publication.message.is_persistent()) {
                publication.durable_at = topology.durable_at;
            }
        }
        BatchRouter { graph: &topology.graph, replies: &self.replies, plan }.route_published(batch, can_nack, admit)
    }

    /// Routes messages that the broker itself publishes. Returns how many from the front the plan has, which is at
    /// least one.
    pub(crate) fn route_internal(&self, batch: &mut [Publication], entry: EntryPoint<'_>) -> (RoutingPlan, usize) {
        let mut plan = RoutingPlan::default();
        let count = self.with_graph(|graph| {
            BatchRouter { graph, replies: &self.replies, plan: &mut plan }.route_internal(batch, entry)
        });
        (plan, count)
    }

    /// Journals `removal`, which deletes the vhost, and then removes all that is in it. A start drops what a crash has
    /// left of that. Returns how many messages it held.
    pub(crate) fn destroy(&self, removal: Change) -> Result<Done<u64>, Exception> {
        let mut changes = vec![removal];
        for user in self.grants.by_user().keys() {
            self.grants.revoke(&self.name, user, &mut changes);
        }
        let _ = self.edit(true, |topology, edit| {
            edit.changes = changes;
            for (kind, policies) in
                [PolicyKind::Regular, PolicyKind::Operator].into_iter().zip(&topology.policies.by_kind)
            {
                let keys =
                    policies.keys().map(|name| Key::Policy { vhost: self.name.clone(), kind, name: name.clone() });
                edit.changes.extend(keys.map(|key| key.remove()));
            }
            topology.is_deleted = true;
            Ok(())
        })?;
        let outboxes = self.outboxes.lock().take();
        outboxes.into_iter().flatten().for_each(|outbox| outbox.close());

        let exchanges = self.exchanges();
        let mut messages = exchanges.iter().filter_map(|exchange| exchange.delayed).sum();
        for exchange in exchanges {
            self.context.store.wait_for_room();
            let _ = self.edit_even_if_deleted(false, |topology, edit| {
                Ok::<_, Exception>(topology.retire_exchange(&exchange.spec.name, edit))
            });
        }
        for queue in self.queues() {
            self.context.store.wait_for_room();
            let removed = self.edit_even_if_deleted(false, |topology, edit| {
                self.remove_queue(topology, edit, &queue, DeleteCondition::ALWAYS)
            });
            messages += removed.map_or(0, |removed| removed.value.all);
        }
        // A vhost of the same name may follow, and an earlier deletion must not remove that one's bindings.
        self.wait_for_sweep(|topology| !topology.graph.exchanges.slots.is_empty());
        Ok(Done { value: messages, durable_at: self.topology.read().durable_at })
    }
}
