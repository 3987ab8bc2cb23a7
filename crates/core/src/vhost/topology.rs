//! A vhost's exchanges, queues and bindings, and how a change to one carries over to the others.

use std::collections::BTreeSet;
use std::sync::Arc;

use leveret_codec::Exception;
use leveret_filter::Filter;
use leveret_store::{Change, Log, Position};

use crate::model::binding::Binding;
use crate::model::names::{Kind, Name};
use crate::model::policy::Policies;
use crate::queue::Queue;
use crate::routing::graph::Graph;
use crate::routing::router::{Route, Router, Target};
use crate::runtime::client::ClientId;
use crate::stored::keys::Key;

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
    pub(super) graph: Graph,
    pub(super) exclusive_queues: BTreeSet<(ClientId, Name)>,
    pub(super) policies: Policies,
    /// When the latest change to anything stored is durable.
    pub(super) durable_at: Position,
    pub(super) is_deleted: bool,
    next_route_id: u64,
}

impl Topology {
    pub(super) fn new(vhost: Name) -> Self {
        Self { graph: Graph { vhost, ..Graph::default() }, ..Self::default() }
    }

    pub(super) fn exchange_key(&self, name: &Name) -> Key {
        Key::Exchange { vhost: self.graph.vhost.clone(), name: name.clone() }
    }

    pub(super) fn queue_key(&self, name: &Name) -> Key {
        Key::Queue { vhost: self.graph.vhost.clone(), name: name.clone() }
    }

    pub(super) fn apply_policies_to_exchanges(&mut self) {
        for (_, exchange) in &mut self.graph.exchanges.slots {
            exchange.apply_policies(self.policies.applied_to(&exchange.spec.name, None));
        }
    }

    /// What stores the queue as it is now, if it is one that is stored.
    pub(super) fn storing(&self, queue: &Queue) -> Option<Change> {
        queue.is_stored().then(|| self.queue_key(queue.name()).set(&queue.to_record()))
    }

    /// The binding's key, if it is stored: that is when both its ends are.
    pub(super) fn binding_key(&self, binding: &Binding) -> Option<Key> {
        let is_durable = |name| self.graph.exchanges.get(name).is_some_and(|exchange| exchange.spec.durable);
        let is_stored = match binding.destination_kind {
            Kind::Queue => self.graph.queues.get(&binding.destination).is_some_and(|node| node.queue.is_stored()),
            Kind::Exchange => is_durable(&binding.destination),
        };
        (is_stored && is_durable(&binding.source))
            .then(|| Key::Binding { vhost: self.graph.vhost.clone(), binding: binding.clone() })
    }

    fn incoming(&mut self, target: Target) -> &mut BTreeSet<Arc<Binding>> {
        match target.kind {
            Kind::Queue => &mut self.graph.queues.slots[target.slot as usize].incoming,
            Kind::Exchange => &mut self.graph.exchanges.slots[target.slot as usize].incoming,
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
        let exchange = &mut self.graph.exchanges.slots[source.slot as usize];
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
        bindings
            .sort_by_cached_key(|binding| Some(self.graph.exchanges.get(&binding.source)?.outgoing.get(binding)?.id));
        let mut abandoned = Vec::new();
        while let Some(binding) = bindings.pop() {
            let key = self.binding_key(&binding);
            let Some(exchange) = self.graph.exchanges.get_mut(&binding.source) else { continue };
            let Some(route) = exchange.outgoing.remove(&binding) else { continue };
            exchange.router.remove(&route);
            if exchange.spec.auto_delete && exchange.outgoing.is_empty() {
                bindings.extend(exchange.incoming.iter().cloned());
                abandoned.push((binding.source.clone(), exchange.delayed_count()));
            }
            self.incoming(route.target).remove(&binding);
            edit.changes.extend(key.map(|key| key.remove()));
        }
        for (name, _) in &abandoned {
            self.remove_unbound_exchange(name, edit);
        }
        edit.abandoned_exchanges.extend(abandoned);
    }

    pub(super) fn remove_exchange(&mut self, name: &str, edit: &mut Edit) {
        let Some(exchange) = self.graph.exchanges.get(name) else { return };
        let bindings = exchange.incoming.iter().chain(exchange.outgoing.keys()).cloned().collect();
        self.remove_bindings(bindings, edit);
        edit.abandoned_exchanges.retain(|(abandoned, _)| **abandoned != *name);
        self.remove_unbound_exchange(name, edit);
    }

    fn remove_unbound_exchange(&mut self, name: &str, edit: &mut Edit) {
        let Some(exchange) = self.graph.exchanges.remove(name) else { return };
        let mut keys = vec![self.exchange_key(&exchange.spec.name)];
        for (key, log) in exchange.delays.iter().flat_map(|delays| delays.close()) {
            keys.push(key);
            edit.dead_logs.push(log);
        }
        edit.changes.extend(keys.iter().filter(|_| exchange.spec.durable).map(Key::remove));
    }

    /// Removes a queue that has been closed.
    pub(super) fn remove_queue(&mut self, queue: &Queue, edit: &mut Edit) {
        let bindings =
            self.graph.queues.get(queue.name()).into_iter().flat_map(|node| &node.incoming).cloned().collect();
        self.remove_bindings(bindings, edit);
        self.graph.queues.remove(queue.name());
        if let Some(owner) = queue.owner() {
            self.exclusive_queues.remove(&(owner, queue.name().clone()));
        }
        edit.changes.extend(queue.is_stored().then(|| self.queue_key(queue.name()).remove()));
    }
}
