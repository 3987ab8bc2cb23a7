//! Adding and removing exchanges, queues and bindings. Permissions have been checked by the time these run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use leveret_codec::{Exception, ReplyCode};
use leveret_store::{LogId, Position, StoreError};

use super::topology::{Edit, Exchange, QueueNode, Topology};
use super::{Done, ExchangeSpec, Vhost};
use crate::delay::{Delays, Span};
use crate::names::{RESERVED_PREFIX, refusal};
use crate::policy::ALTERNATE_EXCHANGE;
use crate::queue::{Condition, QueueRecord, settings};
use crate::routing::{DELAYED_TYPE, Route, Router};
use crate::{Applied, Binding, ClientId, Filter, Kind, Queue, QueueSpec, QueueType, Resource};

impl ExchangeSpec {
    pub(crate) fn routes_by_topic(&self) -> bool {
        &*self.kind == "topic" || &*self.kind == DELAYED_TYPE && self.arguments.text("x-delayed-type") == Some("topic")
    }

    pub(crate) fn require_equivalent(&self, current: &Self, exchange: Resource<'_>) -> Result<(), Exception> {
        exchange.require_same("type", &self.kind, &current.kind)?;
        exchange.require_same("durable", self.durable, current.durable)?;
        exchange.require_same("auto_delete", self.auto_delete, current.auto_delete)?;
        exchange.require_same("internal", self.internal, current.internal)?;
        self.arguments.require_same(&current.arguments, ALTERNATE_EXCHANGE, exchange)?;
        if &*self.kind == DELAYED_TYPE {
            self.arguments.require_same(&current.arguments, "x-delayed-type", exchange)?;
        }
        Ok(())
    }
}

impl QueueSpec {
    /// The vhost's default type applies only to the queues that it can suit.
    pub(crate) fn default_type(&self, vhost_default: QueueType) -> QueueType {
        let suits = self.is_stored() && !self.auto_delete && !self.name.starts_with(RESERVED_PREFIX);
        if suits { vhost_default } else { QueueType::Classic }
    }

    /// Checks a queue that does not exist yet.
    pub(crate) fn validate(&self, queue_type: QueueType, queue: Resource<'_>) -> Result<(), Exception> {
        settings::validate(queue_type, &self.arguments, queue)?;
        let flags =
            [("auto-delete", self.auto_delete), ("exclusive-owner", self.exclusive), ("non-durable", !self.durable)];
        match flags.into_iter().find(|(_, is_set)| *is_set && queue_type != QueueType::Classic) {
            Some((flag, _)) => Err(refusal(format!("invalid property '{flag}' for {queue}"))),
            None => Ok(()),
        }
    }
}

impl Vhost {
    fn add_exchange(self: &Arc<Self>, topology: &mut Topology, spec: ExchangeSpec) -> Result<(), Exception> {
        let mut exchange = Exchange {
            router: Router::new(&spec.kind, &spec.arguments, self.resource(Kind::Exchange, &spec.name))?,
            delays: (&*spec.kind == DELAYED_TYPE).then(|| Delays::new(self, spec.name.clone(), spec.durable)),
            policies: Applied::default(),
            alternate: None,
            outgoing: BTreeMap::new(),
            incoming: BTreeSet::new(),
            published_in: 0.into(),
            published_out: 0.into(),
            spec,
        };
        let name = exchange.spec.name.clone();
        exchange.apply_policies(topology.policies.applied_to(&name, None));
        topology.exchanges.insert(&name, exchange);
        Ok(())
    }

    pub(crate) fn restore_exchange(self: &Arc<Self>, spec: ExchangeSpec) -> Result<(), Exception> {
        self.add_exchange(&mut self.topology.write(), spec)
    }

    pub(crate) fn delays(&self, exchange: &str) -> Option<Arc<Delays>> {
        self.topology.read().exchanges.get(exchange)?.delays.clone()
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
        let spec = topology.exchanges.get(name)?.spec.clone();
        Some(Done { durable_at: if spec.durable { topology.durable_at } else { Position::default() }, value: spec })
    }

    /// Returns false if someone else has just created it.
    pub(crate) fn create_exchange(self: &Arc<Self>, spec: &ExchangeSpec) -> Result<Done<bool>, Exception> {
        self.edit(false, |topology, edit| {
            if topology.exchanges.get(&spec.name).is_some() {
                return Ok(false);
            }
            self.add_exchange(topology, spec.clone())?;
            edit.changes.extend(spec.durable.then(|| topology.exchange_key(&spec.name).set(spec)));
            Ok(true)
        })
    }

    /// Returns whether it existed.
    pub(crate) fn delete_exchange(&self, name: &str, if_unused: bool) -> Result<Done<bool>, Exception> {
        self.edit(true, |topology, edit| {
            let Some(exchange) = topology.exchanges.get(name) else { return Ok(false) };
            if if_unused && !exchange.outgoing.is_empty() {
                return Err(refusal(format!("{} in use", self.resource(Kind::Exchange, name))));
            }
            topology.remove_exchange(name, edit);
            Ok(true)
        })
    }

    fn add_queue(self: &Arc<Self>, topology: &mut Topology, record: QueueRecord, owner: Option<ClientId>) {
        let policies = topology.policies.applied_to(&record.spec.name, Some(record.queue_type));
        let queue = Queue::open(self, record, owner, policies);
        topology.exclusive_queues.extend(owner.map(|owner| (owner, queue.name().clone())));
        topology.queues.insert(&queue.name().clone(), QueueNode { queue, incoming: BTreeSet::new() });
    }

    pub(crate) fn restore_queue(self: &Arc<Self>, record: QueueRecord) -> Result<(), StoreError> {
        let name = record.spec.name.clone();
        self.context.store.reserve_log_id(LogId(record.logs.end - 1));
        self.add_queue(&mut self.topology.write(), record, None);
        self.queue(&name).map_or(Ok(()), |queue| queue.load_dedup_ids())
    }

    /// A queue, and when it is durable.
    pub(crate) fn find_queue(&self, name: &str) -> Done<Option<Arc<Queue>>> {
        let topology = self.topology.read();
        let queue = topology.queues.get(name).map(|node| node.queue.clone());
        let concerns_stored = queue.as_ref().is_none_or(|queue| queue.is_stored());
        Done { value: queue, durable_at: if concerns_stored { topology.durable_at } else { Position::default() } }
    }

    /// Returns false if someone else has just created it.
    pub(crate) fn create_queue(
        self: &Arc<Self>,
        spec: &QueueSpec,
        queue_type: QueueType,
        owner: Option<ClientId>,
    ) -> Result<Done<bool>, Exception> {
        let max_queues = self.spec.read().limits.max_queues;
        self.edit(false, |topology, edit| {
            if topology.queues.get(&spec.name).is_some() {
                return Ok(false);
            }
            if let Some(most) = max_queues.filter(|most| topology.queues.slots.len() as u64 >= *most) {
                let (name, vhost) = (&spec.name, &self.name);
                return Err(refusal(format!(
                    "cannot declare queue '{name}': queue limit in vhost '{vhost}' ({most}) is reached"
                )));
            }
            let record = QueueRecord::new(spec.clone(), queue_type, &self.context);
            edit.changes.extend(spec.is_stored().then(|| topology.queue_key(&spec.name).set(&record)));
            self.add_queue(topology, record, owner);
            self.context.churn.queues_created.fetch_add(1, Relaxed);
            Ok(true)
        })
    }

    pub(super) fn remove_queue(
        &self,
        topology: &mut Topology,
        edit: &mut Edit,
        queue: &Queue,
        condition: Condition,
    ) -> Result<u64, Exception> {
        let (count, logs) = queue.close(condition, self.context.clock.now())?;
        edit.dead_logs.extend(logs);
        topology.remove_queue(queue, edit);
        self.context.churn.queues_deleted.fetch_add(1, Relaxed);
        Ok(count)
    }

    /// Returns how many ready messages it had, or `None` if it was gone already.
    pub(crate) fn delete_queue(&self, queue: &Queue, condition: Condition) -> Result<Done<Option<u64>>, Exception> {
        self.edit(queue.is_stored(), |topology, edit| match self.remove_queue(topology, edit, queue, condition) {
            Err(error) if error.code == ReplyCode::NotFound => Ok(None),
            other => other.map(Some),
        })
    }

    pub(crate) fn delete_exclusive_queues(&self, owner: ClientId) {
        let owned = || {
            let topology = self.topology.read();
            let names =
                topology.exclusive_queues.range((owner, Default::default())..).take_while(|(other, _)| *other == owner);
            names.filter_map(|(_, name)| Some(topology.queues.get(name)?.queue.clone())).collect::<Vec<_>>()
        };
        owned().iter().for_each(|queue| drop(self.delete_queue(queue, Condition::ALWAYS)));
    }

    /// Returns whether the binding is new. `may_use` is asked about a destination that is a queue.
    fn add_binding(
        &self,
        topology: &mut Topology,
        binding: &Binding,
        filter: Option<Arc<Filter>>,
        may_use: impl Fn(&Queue) -> Result<(), Exception>,
    ) -> Result<bool, Exception> {
        let find = |kind, name: &str| topology.target(kind, name).ok_or_else(|| self.resource(kind, name).not_found());
        let (source, target) =
            (find(Kind::Exchange, &binding.source)?, find(binding.destination_kind, &binding.destination)?);
        if target.kind == Kind::Queue {
            may_use(&topology.queues.slots[target.slot as usize].queue)?;
        }
        topology.add_binding(source, target, Arc::new(binding.clone()), filter)
    }

    pub(crate) fn restore_binding(&self, binding: &Binding) -> Result<(), Exception> {
        let filter = Route::filter_of(binding)?;
        self.add_binding(&mut self.topology.write(), binding, filter, |_| Ok(())).map(drop)
    }

    pub(crate) fn bind(
        &self,
        binding: &Binding,
        may_use: impl Fn(&Queue) -> Result<(), Exception>,
    ) -> Result<Done<()>, Exception> {
        let filter = Route::filter_of(binding)?;
        let done = self.edit(true, |topology, edit| {
            let (is_new, key) = (self.add_binding(topology, binding, filter, may_use)?, topology.binding_key(binding));
            edit.changes.extend(key.as_ref().filter(|_| is_new).map(|key| key.set(&())));
            Ok(key.is_some())
        })?;
        Ok(Done { value: (), durable_at: if done.value { done.durable_at } else { Position::default() } })
    }

    pub(crate) fn unbind(&self, binding: &Binding) -> Result<Done<()>, Exception> {
        self.edit(true, |topology, edit| {
            topology.remove_bindings(vec![Arc::new(binding.clone())], edit);
            Ok(())
        })
    }
}
