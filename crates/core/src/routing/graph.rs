//! A vhost's exchanges and queues as routing sees them: by slot, with the routes between them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use foldhash::{HashMap, HashSet};
use leveret_codec::Exception;
use leveret_store::{Account, Charge};
use slab::Slab;

use crate::model::binding::Binding;
use crate::model::exchange_spec::ExchangeSpec;
use crate::model::names::{Kind, Name, Resource};
use crate::model::policy::{ALTERNATE_EXCHANGE, AppliedPolicies};
use crate::queue::Queue;
use crate::queue::delayed::DelayedMessages;
use crate::routing::router::{Route, Router, Target};
use crate::runtime::totals::Counted;
use crate::turn;

pub(crate) struct Graph {
    pub(crate) vhost: Name,
    pub(crate) account: Arc<Account>,
    pub(crate) exchanges: Registry<Exchange>,
    pub(crate) queues: Registry<QueueNode>,
}

impl Graph {
    pub(crate) fn new(vhost: Name, account: Arc<Account>) -> Self {
        Self { vhost, account, exchanges: Registry::default(), queues: Registry::default() }
    }

    /// Whether the target has been deleted, and only waits for its bindings to go.
    #[inline]
    pub(crate) fn is_retired(&self, target: Target) -> bool {
        match target.kind {
            Kind::Queue => self.queues.is_retired(target.slot),
            Kind::Exchange => self.exchanges.is_retired(target.slot),
        }
    }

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
    pub(crate) _footprint: Footprint,
}

impl Exchange {
    /// About what one takes that has no bindings.
    pub(crate) fn memory_bytes(spec: &ExchangeSpec) -> usize {
        2 * size_of::<Self>() + 512 + 2 * spec.name.len() + spec.arguments.size()
    }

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
    pub(crate) _footprint: Footprint,
}

/// What a queue or an exchange takes of the broker's limits.
pub(crate) struct Footprint {
    pub(crate) _counted: Counted,
    pub(crate) _charge: Charge,
}

/// Things by name, and by a slot number that routing can use as an index.
///
/// One that is deleted is *retired* first: it cannot be found any more, but keeps its slot and its name until no route
/// refers to it.
pub(crate) struct Registry<T> {
    pub(crate) slots: Slab<T>,
    names: HashMap<Box<[u8]>, u32>,
    retired_names: HashMap<Box<[u8]>, u32>,
    retired_slots: HashSet<u32>,
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self {
            slots: Slab::new(),
            names: HashMap::default(),
            retired_names: HashMap::default(),
            retired_slots: HashSet::default(),
        }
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

    pub(crate) fn len(&self) -> usize {
        self.names.len()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        let live = self.slots.iter().filter(|(slot, _)| !self.is_retired(*slot as u32));
        live.map(|(_, value)| value).inspect(|_| turn::spend(1))
    }

    /// The name must not be in use, nor retired.
    pub(crate) fn insert(&mut self, name: &str, value: T) {
        turn::make_room(self.slots.len(), self.slots.capacity(), || self.slots.reserve(1));
        turn::make_room(self.names.len(), self.names.capacity(), || self.names.reserve(1));
        let slot = self.slots.insert(value) as u32;
        self.names.insert(name.as_bytes().into(), slot);
        debug_assert_eq!(self.names.len() + self.retired_names.len(), self.slots.len(), "each slot has its own name");
    }

    /// Returns its slot.
    pub(crate) fn retire(&mut self, name: &str) -> Option<u32> {
        let (name, slot) = self.names.remove_entry(name.as_bytes())?;
        self.retired_names.insert(name, slot);
        self.retired_slots.insert(slot);
        Some(slot)
    }

    #[inline]
    pub(crate) fn is_retired(&self, slot: u32) -> bool {
        !self.retired_slots.is_empty() && self.retired_slots.contains(&slot)
    }

    pub(crate) fn retired_slot(&self, name: &str) -> Option<u32> {
        self.retired_names.get(name.as_bytes()).copied()
    }

    pub(crate) fn remove_retired(&mut self, name: &str) {
        if let Some(slot) = self.retired_names.remove(name.as_bytes()) {
            self.retired_slots.remove(&slot);
            self.slots.remove(slot as usize);
        }
    }
}
