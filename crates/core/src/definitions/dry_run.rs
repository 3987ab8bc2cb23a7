//! A model of the broker as it would be after some definitions were made.
//!
//! It only keeps track of what would exist. The rules are those of the real operations: see `vhost/rules.rs`.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use leveret_codec::Exception;

use crate::access::grants::TopicGrant;
use crate::broker::Broker;
use crate::definitions::changes::VhostChange;
use crate::model::binding::Binding;
use crate::model::exchange_spec::ExchangeSpec;
use crate::model::names::{Kind, Name, Resource, check_given_name, check_name, refusal};
use crate::model::permission::TopicPermission;
use crate::model::queue_spec::QueueSpec;
use crate::model::queue_type::QueueType;
use crate::model::vhost_spec::VhostSpec;
use crate::queue::Queue;
use crate::routing::router::{Route, Router, Target};
use crate::vhost::Vhost;
use crate::vhost::rules::{check_new_exchange, check_new_queue, require_room_for_queue};

/// Answers what the operator's operations would, given those before them, and changes nothing.
///
/// A queue or exchange that exists already passes whatever its settings: the plan decides what to do about it.
pub(super) struct DryRun<'a> {
    broker: &'a Broker,
    users: HashSet<Name>,
    vhosts: HashMap<Name, Planned>,
    /// How many of each would be new to the node.
    new_vhosts: u64,
    new_exchanges: u64,
    new_queues: u64,
}

/// A vhost as it would be.
struct Planned {
    /// `None` for a new one.
    current: Option<Arc<Vhost>>,
    spec: VhostSpec,
    queue_count: u64,
    new_queues: HashMap<Name, QueueType>,
    /// New ones, and existing ones that a binding starts from.
    exchanges: HashMap<Name, Router>,
}

impl Planned {
    fn new(current: Option<Arc<Vhost>>) -> Self {
        let spec = current.as_ref().map(|vhost| vhost.spec()).unwrap_or_default();
        let queue_count = current.as_ref().map_or(0, |vhost| vhost.queues().len() as u64);
        Self { current, spec, queue_count, new_queues: HashMap::default(), exchanges: HashMap::default() }
    }

    fn queue(&self, name: &str) -> Option<Arc<Queue>> {
        self.current.as_ref()?.queue(name)
    }

    fn exchange(&mut self, exchange: Resource<'_>) -> Result<&mut Router, Exception> {
        match self.exchanges.entry(exchange.name.into()) {
            Entry::Occupied(known) => Ok(known.into_mut()),
            Entry::Vacant(unknown) => {
                let spec = match &self.current {
                    Some(vhost) => vhost.find_exchange(exchange.name).map(|found| found.value),
                    None => ExchangeSpec::built_in().find(|spec| *spec.name == *exchange.name),
                };
                let spec = spec.ok_or_else(|| exchange.not_found())?;
                Ok(unknown.insert(Router::new(&spec.kind, &spec.arguments, exchange)?))
            }
        }
    }
}

/// A declare would drop the line breaks, and so create something other than what is named.
fn check_resource_name(resource: Resource<'_>) -> Result<(), Exception> {
    let what = format!("{} name", resource.kind.as_str());
    if resource.name.contains(['\r', '\n']) {
        return Err(refusal(format!("the {what} contains a line break")));
    }
    check_given_name(&what, resource.name)?;
    resource.require_unreserved()
}

fn require_within(count: u64, limit: Option<u64>, last: Resource<'_>) -> Result<(), Exception> {
    match limit {
        Some(most) if count > most => Err(last.over_node_limit(most)),
        _ => Ok(()),
    }
}

impl<'a> DryRun<'a> {
    pub(super) fn new(broker: &'a Broker) -> Self {
        Self {
            broker,
            users: HashSet::default(),
            vhosts: HashMap::default(),
            new_vhosts: 0,
            new_exchanges: 0,
            new_queues: 0,
        }
    }

    fn vhost(&mut self, name: &str) -> Result<&mut Planned, Exception> {
        match self.vhosts.entry(name.into()) {
            Entry::Occupied(known) => Ok(known.into_mut()),
            Entry::Vacant(unknown) => Ok(unknown.insert(Planned::new(Some(self.broker.existing_vhost(name)?)))),
        }
    }

    pub(super) fn require_vhost(&mut self, name: &str) -> Result<(), Exception> {
        self.vhost(name)?;
        Ok(())
    }

    pub(super) fn put_user(&mut self, name: &str) -> Result<(), Exception> {
        check_given_name("user name", name)?;
        self.users.insert(name.into());
        Ok(())
    }

    pub(super) fn put_vhost(&mut self, name: &str, change: &VhostChange) -> Result<(), Exception> {
        check_given_name("vhost name", name)?;
        if self.require_vhost(name).is_err() {
            self.broker.require_room_for_vhost(name, self.new_vhosts)?;
            self.new_vhosts += 1;
            self.new_exchanges += ExchangeSpec::built_in().count() as u64;
            self.vhosts
                .insert(name.into(), Planned { spec: self.broker.default_vhost_spec(name), ..Planned::new(None) });
        }
        change.apply_to(&mut self.vhost(name)?.spec);
        Ok(())
    }

    pub(super) fn set_permission(&mut self, vhost: &str, user: &str) -> Result<(), Exception> {
        self.require_vhost(vhost)?;
        if !self.users.contains(user) {
            self.broker.existing_user(user)?;
        }
        Ok(())
    }

    pub(super) fn set_topic_permission(
        &mut self,
        vhost: &str,
        user: &str,
        exchange: &str,
        permission: &TopicPermission,
    ) -> Result<(), Exception> {
        check_name("exchange name", exchange)?;
        TopicGrant::new(permission.clone(), user, vhost).check()?;
        self.set_permission(vhost, user)
    }

    pub(super) fn declare_exchange(&mut self, vhost: &str, spec: &ExchangeSpec) -> Result<(), Exception> {
        let context = &self.broker.context;
        let planned = self.vhost(vhost)?;
        let exchange = Resource { kind: Kind::Exchange, name: &spec.name, vhost };
        check_resource_name(exchange)?;
        if planned.exchange(exchange).is_ok() {
            return Ok(());
        }
        let router = check_new_exchange(&context.config, spec, exchange, |_| Ok(()))?;
        planned.exchanges.insert(spec.name.clone(), router);
        self.new_exchanges += 1;
        require_within(context.exchanges.len() + self.new_exchanges, context.config.node_limits.max_exchanges, exchange)
    }

    pub(super) fn declare_queue(&mut self, vhost: &str, spec: &QueueSpec) -> Result<(), Exception> {
        let context = &self.broker.context;
        let planned = self.vhost(vhost)?;
        let queue = Resource { kind: Kind::Queue, name: &spec.name, vhost };
        check_resource_name(queue)?;
        if planned.queue(&spec.name).is_some() || planned.new_queues.contains_key(&spec.name) {
            return Ok(());
        }
        let vhost_default = planned.spec.default_queue_type.unwrap_or(context.config.default_queue_type);
        let queue_type = check_new_queue(&context.config, spec, vhost_default, queue, |_| Ok(()))?;
        require_room_for_queue(planned.spec.limits, planned.queue_count, queue)?;
        planned.new_queues.insert(spec.name.clone(), queue_type);
        planned.queue_count += 1;
        self.new_queues += 1;
        require_within(context.queues.len() + self.new_queues, context.config.node_limits.max_queues, queue)
    }

    pub(super) fn bind(&mut self, vhost: &str, binding: &Binding) -> Result<(), Exception> {
        let planned = self.vhost(vhost)?;
        let kind = binding.destination_kind;
        let destination = Resource { kind, name: &binding.destination, vhost };
        check_given_name("source", &binding.source)?;
        check_given_name("destination", destination.name)?;
        check_name("routing key", &binding.routing_key)?;
        let queue_type = match (kind, planned.new_queues.get(destination.name)) {
            (Kind::Exchange, _) => planned.exchange(destination).map(|_| None)?,
            (Kind::Queue, Some(queue_type)) => Some(*queue_type),
            (Kind::Queue, None) => {
                let queue = planned.queue(destination.name).ok_or_else(|| destination.not_found())?;
                queue.require_owner(None)?;
                Some(queue.queue_type())
            }
        };
        let router = planned.exchange(Resource { kind: Kind::Exchange, name: &binding.source, vhost })?;
        router.require_destination(queue_type)?;
        let route = Route::new(0, Target { kind, slot: 0 }, Arc::new(binding.clone()))?;
        // Adding a route is how a router checks it. It is taken out again, so that the model stays small.
        router.add(route.clone())?;
        router.remove(&route);
        Ok(())
    }
}
