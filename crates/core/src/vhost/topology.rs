//! A vhost's exchanges, queues and bindings, and how a change to one carries over to the others.

use std::collections::BTreeSet;
use std::sync::Arc;

use leveret_codec::Exception;
use leveret_filter::Filter;
use leveret_store::{Account, Change, Charge, MemoryUse, Position};

use crate::model::binding::Binding;
use crate::model::names::{Kind, Name};
use crate::model::policy::Policies;
use crate::queue::Queue;
use crate::queue::deletion::Remains;
use crate::routing::graph::Graph;
use crate::routing::router::{Route, Router, Target};
use crate::runtime::client::ClientId;
use crate::stored::keys::Key;
use crate::turn::{self, Slice};
use crate::vhost::edit::Edit;

/// What it costs to add or remove a binding, a queue or an exchange.
pub(super) const DEFINITION_STEPS: usize = 40;

pub(super) struct Topology {
    pub(super) graph: Graph,
    pub(super) exclusive_queues: BTreeSet<(ClientId, Name)>,
    /// Replaced as a whole, so that patterns can be matched with no lock held.
    pub(super) policies: Arc<Policies>,
    pub(super) policies_charge: Charge,
    /// When the latest change to anything stored is durable.
    pub(super) durable_at: Position,
    pub(super) is_deleted: bool,
    bindings_charge: Charge,
    next_route_id: u64,
}

impl Topology {
    pub(super) fn new(vhost: Name, account: &Arc<Account>) -> Self {
        Self {
            graph: Graph::new(vhost, account.clone()),
            exclusive_queues: BTreeSet::new(),
            policies: Arc::default(),
            policies_charge: account.open(MemoryUse::Definitions),
            durable_at: Position::default(),
            is_deleted: false,
            bindings_charge: account.open(MemoryUse::Definitions),
            next_route_id: 0,
        }
    }

    pub(super) fn exchange_key(&self, name: &Name) -> Key {
        Key::Exchange { vhost: self.graph.vhost.clone(), name: name.clone() }
    }

    pub(super) fn queue_key(&self, name: &Name) -> Key {
        Key::Queue { vhost: self.graph.vhost.clone(), name: name.clone() }
    }

    /// Whether this very queue is here, and not only one of its name.
    pub(super) fn has_queue(&self, queue: &Queue) -> bool {
        self.graph.queues.get(queue.name()).is_some_and(|node| std::ptr::eq(&*node.queue, queue))
    }

    /// What stores the queue as it is now, if it is one that is stored.
    pub(super) fn storing(&self, queue: &Queue) -> Option<Change> {
        queue.is_stored().then(|| self.queue_key(queue.name()).set(&queue.to_record()))
    }

    /// The key of a binding between these ends, if it is stored: that is when both of them are.
    pub(super) fn binding_key(&self, (source, target): (Target, Target), binding: &Binding) -> Option<Key> {
        let is_stored = |end: Target| match end.kind {
            Kind::Queue => self.graph.queues.slots[end.slot as usize].queue.is_stored(),
            Kind::Exchange => self.graph.exchanges.slots[end.slot as usize].spec.durable,
        };
        (is_stored(source) && is_stored(target))
            .then(|| Key::Binding { vhost: self.graph.vhost.clone(), binding: binding.clone() })
    }

    fn incoming(&mut self, target: Target) -> &mut BTreeSet<Arc<Binding>> {
        match target.kind {
            Kind::Queue => &mut self.graph.queues.slots[target.slot as usize].incoming,
            Kind::Exchange => &mut self.graph.exchanges.slots[target.slot as usize].incoming,
        }
    }

    /// Returns whether the binding is new. `index` is given its size in memory, and is to add the route to the router
    /// and charge for it, or to refuse it.
    pub(super) fn add_binding(
        &mut self,
        (source, target): (Target, Target),
        binding: &Binding,
        filter: Option<Arc<Filter>>,
        index: impl FnOnce(&mut Router, Route, usize) -> Result<Charge, Exception>,
    ) -> Result<bool, Exception> {
        turn::spend(DEFINITION_STEPS);
        let exchange = &mut self.graph.exchanges.slots[source.slot as usize];
        if exchange.outgoing.contains_key(binding) {
            return Ok(false);
        }
        let bytes = Route::memory_bytes(binding, filter.as_deref());
        let binding = Arc::new(binding.clone());
        let route = Route { id: self.next_route_id, target, binding: binding.clone(), filter };
        self.bindings_charge.take_from(&mut index(&mut exchange.router, route.clone(), bytes)?);
        exchange.outgoing.insert(binding.clone(), route);
        self.incoming(target).insert(binding);
        self.next_route_id += 1;
        Ok(true)
    }

    /// Removes a binding, and retires an auto-delete exchange that this leaves without one. Returns whether it existed.
    pub(super) fn remove_binding(&mut self, binding: &Binding, edit: &mut Edit<'_>) -> bool {
        turn::spend(DEFINITION_STEPS);
        let exchanges = &mut self.graph.exchanges;
        let source = exchanges.slot(binding.source.as_bytes()).or_else(|| exchanges.retired_slot(&binding.source));
        let Some(slot) = source else { return false };
        let Some(route) = exchanges.slots[slot as usize].outgoing.remove(binding) else { return false };
        exchanges.slots[slot as usize].router.remove(&route);
        self.incoming(route.target).remove(binding);
        self.bindings_charge
            .resize(self.bindings_charge.bytes() - Route::memory_bytes(binding, route.filter.as_deref()));
        let ends = (Target { kind: Kind::Exchange, slot }, route.target);
        edit.changes.extend(self.binding_key(ends, binding).map(|key| key.remove()));
        self.retire_if_abandoned(&binding.source, edit);
        true
    }

    /// For an exchange that has just lost a binding.
    pub(super) fn retire_if_abandoned(&mut self, name: &Name, edit: &mut Edit<'_>) {
        if self.graph.exchanges.get(name).is_some_and(|found| found.spec.auto_delete && found.outgoing.is_empty()) {
            let delayed = self.retire_exchange(name, edit);
            // The log gets one line for a vhost, and none for what was in it.
            edit.abandoned_exchanges.extend((!self.is_deleted).then(|| (name.clone(), delayed)));
        }
    }

    /// Deletes an exchange, whose bindings [`Self::sweep`] then removes. Returns how many messages it was delaying.
    pub(super) fn retire_exchange(&mut self, name: &str, edit: &mut Edit<'_>) -> u64 {
        turn::spend(DEFINITION_STEPS);
        let Some(slot) = self.graph.exchanges.retire(name) else { return 0 };
        let exchange = &self.graph.exchanges.slots[slot as usize];
        let delayed = exchange.delayed_count();
        let mut keys = vec![self.exchange_key(&exchange.spec.name)];
        if let Some(delays) = &exchange.delays {
            edit.make_atomic();
            for (key, log) in delays.close() {
                keys.push(key);
                edit.remains.push(Remains::of_log(log));
            }
        }
        edit.changes.extend(keys.iter().filter(|_| exchange.spec.durable).map(Key::remove));
        edit.retired.push(Target { kind: Kind::Exchange, slot });
        delayed
    }

    /// Likewise for a queue that has been closed.
    pub(super) fn retire_queue(&mut self, queue: &Queue, edit: &mut Edit<'_>) {
        turn::spend(DEFINITION_STEPS);
        edit.retired.extend(self.graph.queues.retire(queue.name()).map(|slot| Target { kind: Kind::Queue, slot }));
        if let Some(owner) = queue.owner() {
            self.exclusive_queues.remove(&(owner, queue.name().clone()));
        }
        edit.changes.extend(queue.is_stored().then(|| self.queue_key(queue.name()).remove()));
    }

    /// Removes a slice of the bindings of what the edit has retired, and what has none left.
    pub(super) fn sweep(&mut self, edit: &mut Edit<'_>) {
        let slice = Slice::usual();
        while let Some(&target) = edit.retired.last().filter(|_| !slice.is_over()) {
            let Graph { exchanges, queues, .. } = &mut self.graph;
            let (name, binding) = match target.kind {
                Kind::Queue => {
                    let node = &queues.slots[target.slot as usize];
                    (node.queue.name().clone(), node.incoming.last())
                }
                Kind::Exchange => {
                    let exchange = &exchanges.slots[target.slot as usize];
                    (exchange.spec.name.clone(), exchange.incoming.last().or(exchange.outgoing.keys().next_back()))
                }
            };
            if let Some(binding) = binding.cloned() {
                self.remove_binding(&binding, edit);
                continue;
            }
            edit.retired.pop();
            match target.kind {
                Kind::Queue => queues.remove_retired(&name),
                Kind::Exchange => exchanges.remove_retired(&name),
            }
        }
    }
}
