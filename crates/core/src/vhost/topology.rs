//! A vhost's exchanges, queues and bindings, and how a change to one carries over to the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use foldhash::HashMap;
use leveret_codec::Exception;
use leveret_store::{Change, Log, Position};
use slab::Slab;

use crate::broker::Member;
use crate::delay::Delays;
use crate::policy::{ALTERNATE_EXCHANGE, Policies};
use crate::routing::{Route, Router, Target};
use crate::stored::Key;
use crate::{Applied, Arguments, Binding, ClientId, Filter, Kind, Name, Queue};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExchangeSpec {
    pub name: Name,
    pub kind: Name,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Arguments,
}

pub(super) struct Exchange {
    pub(super) spec: ExchangeSpec,
    pub(super) router: Router,
    pub(super) delays: Option<Arc<Delays>>,
    pub(super) policies: Applied,
    pub(super) alternate: Option<Name>,
    pub(super) outgoing: BTreeMap<Arc<Binding>, Route>,
    pub(super) incoming: BTreeSet<Arc<Binding>>,
    pub(super) published_in: AtomicU64,
    pub(super) published_out: AtomicU64,
    pub(super) _counted: Member,
}

impl Exchange {
    pub(super) fn delayed_count(&self) -> u64 {
        self.delays.as_ref().map_or(0, |delays| delays.len())
    }

    pub(super) fn apply_policies(&mut self, policies: Applied) {
        let from_policy = || policies.policy.as_ref()?.definition.text(ALTERNATE_EXCHANGE);
        let alternate = self.spec.arguments.text(ALTERNATE_EXCHANGE).or_else(from_policy);
        self.alternate = alternate.filter(|_| !self.spec.name.is_empty()).map(Name::from);
        self.policies = policies;
    }
}

pub(super) struct QueueNode {
    pub(super) queue: Arc<Queue>,
    pub(super) incoming: BTreeSet<Arc<Binding>>,
    pub(super) _counted: Member,
}

/// Things by name, and by a slot number that routing can use as an index.
pub(super) struct Registry<T> {
    pub(super) slots: Slab<T>,
    names: HashMap<Box<[u8]>, u32>,
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self { slots: Slab::new(), names: HashMap::default() }
    }
}

impl<T> Registry<T> {
    #[inline]
    pub(super) fn slot(&self, name: &[u8]) -> Option<u32> {
        self.names.get(name).copied()
    }

    pub(super) fn get(&self, name: &str) -> Option<&T> {
        self.slot(name.as_bytes()).map(|slot| &self.slots[slot as usize])
    }

    fn get_mut(&mut self, name: &str) -> Option<&mut T> {
        self.slot(name.as_bytes()).map(|slot| &mut self.slots[slot as usize])
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().map(|(_, value)| value)
    }

    pub(super) fn insert(&mut self, name: &str, value: T) {
        self.names.insert(name.as_bytes().into(), self.slots.insert(value) as u32);
    }

    fn remove(&mut self, name: &str) -> Option<T> {
        self.names.remove(name.as_bytes()).map(|slot| self.slots.remove(slot as usize))
    }
}

/// What one operation does to the store. It is applied all at once, so a crash never leaves half of it.
#[derive(Default)]
pub(super) struct Edit {
    pub(super) changes: Vec<Change>,
    pub(super) dead_logs: Vec<Log>,
    /// Auto-delete exchanges that went with their last binding, and how many delayed messages each held.
    pub(super) abandoned_exchanges: Vec<(Name, u64)>,
}

#[derive(Default)]
pub(super) struct Topology {
    pub(super) vhost: Name,
    pub(super) exchanges: Registry<Exchange>,
    pub(super) queues: Registry<QueueNode>,
    pub(super) exclusive_queues: BTreeSet<(ClientId, Name)>,
    pub(super) policies: Policies,
    /// When the latest change to anything stored is durable.
    pub(super) durable_at: Position,
    pub(super) is_deleted: bool,
    next_route_id: u64,
}

impl Topology {
    pub(super) fn new(vhost: Name) -> Self {
        Self { vhost, ..Self::default() }
    }

    pub(super) fn exchange_key(&self, name: &Name) -> Key {
        Key::Exchange { vhost: self.vhost.clone(), name: name.clone() }
    }

    pub(super) fn queue_key(&self, name: &Name) -> Key {
        Key::Queue { vhost: self.vhost.clone(), name: name.clone() }
    }

    pub(super) fn apply_policies_to_exchanges(&mut self) {
        for (_, exchange) in &mut self.exchanges.slots {
            exchange.apply_policies(self.policies.applied_to(&exchange.spec.name, None));
        }
    }

    /// What stores the queue as it is now, if it is one that is stored.
    pub(super) fn storing(&self, queue: &Queue) -> Option<Change> {
        queue.is_stored().then(|| self.queue_key(queue.name()).set(&queue.to_record()))
    }

    /// The binding's key, if it is stored: that is when both its ends are.
    pub(super) fn binding_key(&self, binding: &Binding) -> Option<Key> {
        let is_durable = |name| self.exchanges.get(name).is_some_and(|exchange| exchange.spec.durable);
        let is_stored = match binding.destination_kind {
            Kind::Queue => self.queues.get(&binding.destination).is_some_and(|node| node.queue.is_stored()),
            Kind::Exchange => is_durable(&binding.destination),
        };
        (is_stored && is_durable(&binding.source))
            .then(|| Key::Binding { vhost: self.vhost.clone(), binding: binding.clone() })
    }

    pub(super) fn target(&self, kind: Kind, name: &str) -> Option<Target> {
        let slot =
            if kind == Kind::Queue { self.queues.slot(name.as_bytes()) } else { self.exchanges.slot(name.as_bytes()) };
        slot.map(|slot| Target { kind, slot })
    }

    fn incoming(&mut self, target: Target) -> &mut BTreeSet<Arc<Binding>> {
        match target.kind {
            Kind::Queue => &mut self.queues.slots[target.slot as usize].incoming,
            Kind::Exchange => &mut self.exchanges.slots[target.slot as usize].incoming,
        }
    }

    /// Returns whether the binding is new. `index` is to add the route to the router, or to refuse it.
    pub(super) fn add_binding(
        &mut self,
        (source, target): (Target, Target),
        binding: &Binding,
        filter: Option<Arc<Filter>>,
        index: impl FnOnce(&mut Router, Route) -> Result<(), Exception>,
    ) -> Result<bool, Exception> {
        let exchange = &mut self.exchanges.slots[source.slot as usize];
        if exchange.outgoing.contains_key(binding) {
            return Ok(false);
        }
        let binding = Arc::new(binding.clone());
        let route = Route { id: self.next_route_id, target, binding: binding.clone(), filter };
        index(&mut exchange.router, route.clone())?;
        exchange.outgoing.insert(binding.clone(), route);
        self.incoming(target).insert(binding);
        self.next_route_id += 1;
        Ok(true)
    }

    /// Removes bindings, and the auto-delete exchanges that this leaves without one, and so on.
    pub(super) fn remove_bindings(&mut self, mut bindings: Vec<Arc<Binding>>, edit: &mut Edit) {
        // The newest goes first, because taking a route off a router's list moves all those after it.
        bindings.sort_by_cached_key(|binding| Some(self.exchanges.get(&binding.source)?.outgoing.get(binding)?.id));
        let mut abandoned = Vec::new();
        while let Some(binding) = bindings.pop() {
            let key = self.binding_key(&binding);
            let Some(exchange) = self.exchanges.get_mut(&binding.source) else { continue };
            let Some(route) = exchange.outgoing.remove(&binding) else { continue };
            exchange.router.remove(&route);
            if exchange.spec.auto_delete && exchange.outgoing.is_empty() {
                bindings.extend(exchange.incoming.iter().cloned());
                abandoned.push((binding.source.clone(), exchange.delayed_count()));
            }
            self.incoming(route.target).remove(&binding);
            edit.changes.extend(key.map(|key| key.remove()));
        }
        abandoned.iter().for_each(|(name, _)| self.remove_unbound_exchange(name, edit));
        edit.abandoned_exchanges.extend(abandoned);
    }

    pub(super) fn remove_exchange(&mut self, name: &str, edit: &mut Edit) {
        let Some(exchange) = self.exchanges.get(name) else { return };
        let bindings = exchange.incoming.iter().chain(exchange.outgoing.keys()).cloned().collect();
        self.remove_bindings(bindings, edit);
        edit.abandoned_exchanges.retain(|(abandoned, _)| **abandoned != *name);
        self.remove_unbound_exchange(name, edit);
    }

    fn remove_unbound_exchange(&mut self, name: &str, edit: &mut Edit) {
        let Some(exchange) = self.exchanges.remove(name) else { return };
        let mut keys = vec![self.exchange_key(&exchange.spec.name)];
        for (key, log) in exchange.delays.iter().flat_map(|delays| delays.close()) {
            keys.push(key);
            edit.dead_logs.push(log);
        }
        edit.changes.extend(keys.iter().filter(|_| exchange.spec.durable).map(Key::remove));
    }

    /// Removes a queue that has been closed.
    pub(super) fn remove_queue(&mut self, queue: &Queue, edit: &mut Edit) {
        let bindings = self.queues.get(queue.name()).into_iter().flat_map(|node| &node.incoming).cloned().collect();
        self.remove_bindings(bindings, edit);
        self.queues.remove(queue.name());
        if let Some(owner) = queue.owner {
            self.exclusive_queues.remove(&(owner, queue.name().clone()));
        }
        edit.changes.extend(queue.is_stored().then(|| self.queue_key(queue.name()).remove()));
    }
}
