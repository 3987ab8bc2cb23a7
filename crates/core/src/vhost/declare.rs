//! Adding and removing exchanges and queues. Permissions have been checked by the time these run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use leveret_codec::{Exception, ReplyCode};
use leveret_store::{LogId, MemoryUse, Position, StoreError};

use crate::model::audit::{Actor, LogEntry};
use crate::model::delay_span::Span;
use crate::model::effects::Done;
use crate::model::exchange_spec::{DELAYED_TYPE, ExchangeSpec};
use crate::model::names::{Kind, refusal};
use crate::model::policy::AppliedPolicies;
use crate::model::queue_settings;
use crate::model::queue_spec::{QueueRecord, QueueSpec};
use crate::model::queue_type::QueueType;
use crate::queue::delayed::DelayedMessages;
use crate::queue::deletion::{DeleteCondition, Destroyed};
use crate::queue::{Queue, QueueHome};
use crate::routing::graph::{Exchange, Footprint, QueueNode};
use crate::routing::router::Router;
use crate::runtime::client::ClientId;
use crate::runtime::totals::Counted;
use crate::turn;
use crate::vhost::Vhost;
use crate::vhost::edit::Edit;
use crate::vhost::rules::require_room_for_queue;
use crate::vhost::timers::{DelayTimer, QueueTimer};
use crate::vhost::topology::{DEFINITION_STEPS, Topology};

impl Vhost {
    /// What is charged for something that was stored, which is restored whatever the limits.
    fn restored_footprint(&self, counted: Counted, bytes: usize) -> Footprint {
        Footprint { _counted: counted, _charge: self.context.store.account().charge(MemoryUse::Definitions, bytes) }
    }

    /// Runs `create` with the policies that apply to this name, once the name is free and the policies stand still.
    /// They are chosen with no lock held, because a pattern can take long.
    fn create(
        &self,
        name: &str,
        queue_type: Option<QueueType>,
        create: impl FnOnce(&mut Topology, &mut Edit<'_>, AppliedPolicies) -> Result<bool, Exception>,
    ) -> Result<Done<bool>, Exception> {
        let is_retired = |topology: &Topology| match queue_type {
            Some(_) => topology.graph.queues.retired_slot(name).is_some(),
            None => topology.graph.exchanges.retired_slot(name).is_some(),
        };
        let mut create = Some(create);
        loop {
            let policies = self.topology.read().policies.clone();
            let applied = policies.applied_to(name, queue_type);
            let Done { value, durable_at } = self.edit(false, |topology, edit| {
                let is_ready = Arc::ptr_eq(&policies, &topology.policies) && !is_retired(topology);
                turn::spend(DEFINITION_STEPS);
                create.take_if(|_| is_ready).map(|create| create(topology, edit, applied)).transpose()
            })?;
            if let Some(value) = value {
                return Ok(Done { value, durable_at });
            }
            self.wait_for_sweep(is_retired);
        }
    }

    fn add_exchange(
        self: &Arc<Self>,
        topology: &mut Topology,
        (spec, router): (ExchangeSpec, Router),
        policies: AppliedPolicies,
        footprint: Footprint,
    ) {
        let mut exchange = Exchange {
            router,
            _footprint: footprint,
            delays: (&*spec.kind == DELAYED_TYPE).then(|| {
                DelayedMessages::new(&self.context, &self.name, &spec, |delayed| DelayTimer::handler(self, delayed))
            }),
            policies: AppliedPolicies::default(),
            alternate: None,
            outgoing: BTreeMap::new(),
            incoming: BTreeSet::new(),
            published_in: 0.into(),
            published_out: 0.into(),
            spec,
        };
        let name = exchange.spec.name.clone();
        exchange.apply_policies(policies);
        topology.graph.exchanges.insert(&name, exchange);
    }

    /// The exchange is restored even if there is an error, which says what this version cannot use.
    pub(crate) fn restore_exchange(self: &Arc<Self>, spec: ExchangeSpec) -> Result<(), Exception> {
        let (router, checked) =
            match Router::new(&spec.kind, &spec.arguments, self.resource(Kind::Exchange, &spec.name)) {
                Ok(router) => (router, Ok(())),
                Err(why) => (Router::unusable(), Err(why)),
            };
        let footprint = self.restored_footprint(self.context.exchanges.add(), Exchange::memory_bytes(&spec));
        let mut topology = self.topology.write();
        let policies = topology.policies.applied_to(&spec.name, None);
        self.add_exchange(&mut topology, (spec, router), policies, footprint);
        checked
    }

    pub(crate) fn delays(&self, exchange: &str) -> Option<Arc<DelayedMessages>> {
        self.topology.read().graph.exchanges.get(exchange)?.delays.clone()
    }

    pub(crate) fn restore_delay_bucket(&self, exchange: &str, span: Span, log: LogId) -> Result<(), Exception> {
        self.delays(exchange)
            .ok_or_else(|| self.resource(Kind::Exchange, exchange).not_found())?
            .restore_bucket(span, log);
        Ok(())
    }

    /// An exchange, and when it is durable.
    pub(crate) fn find_exchange(&self, name: &str) -> Option<Done<ExchangeSpec>> {
        let topology = self.topology.read();
        let spec = topology.graph.exchanges.get(name)?.spec.clone();
        Some(Done { durable_at: if spec.durable { topology.durable_at } else { Position::default() }, value: spec })
    }

    /// Returns false if someone else has just created it.
    pub(crate) fn create_exchange(
        self: &Arc<Self>,
        actor: &Actor,
        spec: &ExchangeSpec,
        router: Router,
    ) -> Result<Done<bool>, Exception> {
        let exchange = self.resource(Kind::Exchange, &spec.name);
        let created = self.create(&spec.name, None, |topology, edit, policies| {
            if topology.graph.exchanges.get(&spec.name).is_some() {
                return Ok(false);
            }
            let counted = self.context.exchanges.add_within(self.context.config.node_limits.max_exchanges);
            let counted = counted.map_err(|most| exchange.over_node_limit(most))?;
            let charge = self.context.charge(MemoryUse::Definitions, Exchange::memory_bytes(spec))?;
            self.add_exchange(
                topology,
                (spec.clone(), router),
                policies,
                Footprint { _counted: counted, _charge: charge },
            );
            edit.changes.extend(spec.durable.then(|| topology.exchange_key(&spec.name).set(spec)));
            Ok(true)
        })?;
        if created.value {
            let detail = format!("type: {}, durable: {}, arguments: [{}]", spec.kind, spec.durable, spec.arguments);
            LogEntry::in_vhost(&self.name, &spec.name).detail(detail).log(actor, "exchange created");
        }
        Ok(created)
    }

    /// Returns whether it existed.
    pub(crate) fn delete_exchange(&self, actor: &Actor, name: &str, if_unused: bool) -> Result<Done<bool>, Exception> {
        let Done { value: delayed, durable_at } = self.edit(true, |topology, edit| {
            let Some(exchange) = topology.graph.exchanges.get(name) else { return Ok(None) };
            if if_unused && !exchange.outgoing.is_empty() {
                return Err(refusal(format!("{} in use", self.resource(Kind::Exchange, name))));
            }
            Ok(Some(topology.retire_exchange(name, edit)))
        })?;
        if let Some(delayed) = delayed {
            LogEntry::in_vhost(&self.name, name).messages(delayed).log(actor, "exchange deleted");
        }
        Ok(Done { value: delayed.is_some(), durable_at })
    }

    fn add_queue(
        self: &Arc<Self>,
        topology: &mut Topology,
        record: QueueRecord,
        owner: Option<ClientId>,
        policies: AppliedPolicies,
        footprint: Footprint,
    ) {
        let home = QueueHome { context: &self.context, vhost_name: &self.name, drops: &self.drops, policies };
        let queue = Queue::open(record, owner, home, |queue| QueueTimer::handler(self, queue));
        topology.exclusive_queues.extend(owner.map(|owner| (owner, queue.name().clone())));
        topology
            .graph
            .queues
            .insert(&queue.name().clone(), QueueNode { queue, incoming: BTreeSet::new(), _footprint: footprint });
    }

    /// The queue is restored even if there is an inner error, which says what this version cannot use.
    pub(crate) fn restore_queue(self: &Arc<Self>, record: QueueRecord) -> Result<Result<(), Exception>, StoreError> {
        let name = record.spec.name.clone();
        let checked =
            queue_settings::validate(record.queue_type, record.history.current(), self.resource(Kind::Queue, &name));
        self.context.store.reserve_log_id(LogId(record.logs.end - 1));
        let footprint = self.restored_footprint(self.context.queues.add(), Queue::memory_bytes(&record));
        let policies = self.topology.read().policies.applied_to(&name, Some(record.queue_type));
        self.add_queue(&mut self.topology.write(), record, None, policies, footprint);
        self.queue(&name).map_or(Ok(()), |queue| queue.load_dedup_ids())?;
        Ok(checked)
    }

    /// A queue, and when it is durable.
    pub(crate) fn find_queue(&self, name: &str) -> Done<Option<Arc<Queue>>> {
        let topology = self.topology.read();
        let queue = topology.graph.queues.get(name).map(|node| node.queue.clone());
        let concerns_stored = queue.as_ref().is_none_or(|queue| queue.is_stored());
        Done { value: queue, durable_at: if concerns_stored { topology.durable_at } else { Position::default() } }
    }

    /// Returns false if someone else has just created it.
    pub(crate) fn create_queue(
        self: &Arc<Self>,
        actor: &Actor,
        spec: &QueueSpec,
        queue_type: QueueType,
        owner: Option<ClientId>,
    ) -> Result<Done<bool>, Exception> {
        let limits = self.spec.read().limits;
        let queue = self.resource(Kind::Queue, &spec.name);
        let created = self.create(&spec.name, Some(queue_type), |topology, edit, policies| {
            if topology.graph.queues.get(&spec.name).is_some() {
                return Ok(false);
            }
            require_room_for_queue(limits, topology.graph.queues.len() as u64, queue)?;
            let counted = self.context.queues.add_within(self.context.config.node_limits.max_queues);
            let counted = counted.map_err(|most| queue.over_node_limit(most))?;
            let record = QueueRecord::new(spec.clone(), queue_type, &self.context.store);
            let charge = self.context.charge(MemoryUse::Definitions, Queue::memory_bytes(&record))?;
            edit.changes.extend(spec.is_stored().then(|| topology.queue_key(&spec.name).set(&record)));
            self.add_queue(topology, record, owner, policies, Footprint { _counted: counted, _charge: charge });
            self.context.churn.queues_created.fetch_add(1, Relaxed);
            Ok(true)
        })?;
        // An exclusive queue is part of its connection, and no definition.
        if created.value && !spec.exclusive {
            let detail =
                format!("type: {}, durable: {}, arguments: [{}]", queue_type.as_str(), spec.durable, spec.arguments);
            LogEntry::in_vhost(&self.name, &spec.name).detail(detail).log(actor, "queue created");
        }
        Ok(created)
    }

    pub(super) fn remove_queue(
        &self,
        topology: &mut Topology,
        edit: &mut Edit<'_>,
        queue: &Queue,
        condition: DeleteCondition,
    ) -> Result<Destroyed, Exception> {
        if queue.is_stored() {
            edit.make_atomic();
        }
        let (destroyed, remains) = queue.close(condition, self.context.clock.now())?;
        edit.remains.push(remains);
        topology.retire_queue(queue, edit);
        self.context.churn.queues_deleted.fetch_add(1, Relaxed);
        Ok(destroyed)
    }

    /// Returns how many ready messages it had, or `None` if it was gone already.
    pub(crate) fn delete_queue(
        &self,
        actor: &Actor,
        queue: &Queue,
        condition: DeleteCondition,
    ) -> Result<Done<Option<u64>>, Exception> {
        let Done { value: closed, durable_at } =
            self.edit(queue.is_stored(), |topology, edit| match self.remove_queue(topology, edit, queue, condition) {
                Err(error) if error.code == ReplyCode::NotFound => Ok(None),
                other => other.map(Some),
            })?;
        if let Some(closed) = closed.as_ref().filter(|closed| queue.owner().is_none() || closed.all > 0) {
            LogEntry::in_vhost(&self.name, queue.name()).messages(closed.all).log(actor, "queue deleted");
        }
        Ok(Done { value: closed.map(|closed| closed.ready), durable_at })
    }

    /// For a queue that has expired or been abandoned, unless it has been used again since. Returns when that is durable.
    pub(crate) fn auto_delete(&self, queue: &Queue, condition: DeleteCondition) -> Position {
        self.delete_queue(&Actor::Broker, queue, condition).map(|done| done.durable_at).unwrap_or_default()
    }

    pub(crate) fn delete_exclusive_queues(&self, owner: ClientId) {
        let owned = || {
            let topology = self.topology.read();
            let names =
                topology.exclusive_queues.range((owner, Default::default())..).take_while(|(other, _)| *other == owner);
            names
                .inspect(|_| turn::spend(4))
                .filter_map(|(_, name)| Some(topology.graph.queues.get(name)?.queue.clone()))
                .collect::<Vec<_>>()
        };
        for queue in owned() {
            self.auto_delete(&queue, DeleteCondition::ALWAYS);
        }
    }
}
