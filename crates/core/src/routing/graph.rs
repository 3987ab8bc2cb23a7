//! A vhost's exchanges and queues as routing sees them: by slot, with the routes between them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use foldhash::HashMap;
use leveret_codec::Exception;
use slab::Slab;

use crate::model::binding::Binding;
use crate::model::exchange_spec::ExchangeSpec;
use crate::model::names::{Kind, Name, Resource};
use crate::model::policy::{ALTERNATE_EXCHANGE, AppliedPolicies};
use crate::queue::Queue;
use crate::queue::delayed::DelayedMessages;
use crate::routing::router::{Route, Router, Target};
use crate::runtime::totals::Counted;

#[derive(Default)]
pub(crate) struct Graph {
    pub(crate) vhost: Name,
    pub(crate) exchanges: Registry<Exchange>,
    pub(crate) queues: Registry<QueueNode>,
}

impl Graph {
    pub(crate) fn target(&self, kind: Kind, name: &str) -> Option<Target> {
        let slot = match kind {
            Kind::Queue => self.queues.slot(name.as_bytes()),
            Kind::Exchange => self.exchanges.slot(name.as_bytes()),
        };
        slot.map(|slot| Target { kind, slot })
    }

    /// The exchange of this name and its slot, if clients may publish to it.
    #[inline]
    pub(crate) fn exchange_for_publishers(&self, name: &str) -> Result<(u32, &Exchange), Exception> {
        let resource = Resource { kind: Kind::Exchange, name, vhost: &self.vhost };
        let slot = self.exchanges.slot(name.as_bytes()).ok_or_else(|| resource.not_found())?;
        let exchange = &self.exchanges.slots[slot as usize];
        if exchange.spec.internal { Err(resource.internal()) } else { Ok((slot, exchange)) }
    }
}

pub(crate) struct Exchange {
    pub(crate) spec: ExchangeSpec,
    pub(crate) router: Router,
    pub(crate) delays: Option<Arc<DelayedMessages>>,
    pub(crate) policies: AppliedPolicies,
    pub(crate) alternate: Option<Name>,
    pub(crate) outgoing: BTreeMap<Arc<Binding>, Route>,
    pub(crate) incoming: BTreeSet<Arc<Binding>>,
    pub(crate) published_in: AtomicU64,
    pub(crate) published_out: AtomicU64,
    pub(crate) _counted: Counted,
}

impl Exchange {
    pub(crate) fn delayed_count(&self) -> u64 {
        self.delays.as_ref().map_or(0, |delays| delays.len())
    }

    pub(crate) fn apply_policies(&mut self, policies: AppliedPolicies) {
        let from_policy = || policies.policy.as_ref()?.definition.text(ALTERNATE_EXCHANGE);
        let alternate = self.spec.arguments.text(ALTERNATE_EXCHANGE).or_else(from_policy);
        self.alternate = alternate.filter(|_| !self.spec.name.is_empty()).map(Name::from);
        self.policies = policies;
    }
}

pub(crate) struct QueueNode {
    pub(crate) queue: Arc<Queue>,
    pub(crate) incoming: BTreeSet<Arc<Binding>>,
    pub(crate) _counted: Counted,
}

/// Things by name, and by a slot number that routing can use as an index.
pub(crate) struct Registry<T> {
    pub(crate) slots: Slab<T>,
    names: HashMap<Box<[u8]>, u32>,
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self { slots: Slab::new(), names: HashMap::default() }
    }
}

impl<T> Registry<T> {
    #[inline]
    pub(crate) fn slot(&self, name: &[u8]) -> Option<u32> {
        self.names.get(name).copied()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&T> {
        self.slot(name.as_bytes()).map(|slot| &self.slots[slot as usize])
    }

    pub(crate) fn get_mut(&mut self, name: &str) -> Option<&mut T> {
        self.slot(name.as_bytes()).map(|slot| &mut self.slots[slot as usize])
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().map(|(_, value)| value)
    }

    pub(crate) fn insert(&mut self, name: &str, value: T) {
        let slot = self.slots.insert(value) as u32;
        self.names.insert(name.as_bytes().into(), slot);
        debug_assert_eq!(self.names.len(), self.slots.len(), "each slot has a name of its own");
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<T> {
        self.names.remove(name.as_bytes()).map(|slot| self.slots.remove(slot as usize))
    }
}
