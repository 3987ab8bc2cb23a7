//! Checking a set of definitions as a whole, before any of it is applied.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use leveret_codec::{Exception, ReplyCode};

use crate::names::{check_given_name, check_name, refusal};
use crate::policy::ALTERNATE_EXCHANGE;
use crate::queue::settings;
use crate::routing::{Route, Router, Target};
use crate::vhost::BUILT_IN_EXCHANGES;
use crate::{
    Binding, Broker, ExchangeSpec, Kind, Name, Queue, QueueSpec, QueueType, Resource, TopicPermission, Vhost, VhostSpec,
};

/// Answers what the operator's operations would, given those before them, and changes nothing.
///
/// A queue or exchange that exists already passes whatever its settings: an import leaves it as it is.
pub struct DryRun<'a> {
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
        let (spec, queue_count) =
            current.as_ref().map(|vhost| (vhost.spec(), vhost.queues().len() as u64)).unwrap_or_default();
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
                    None => built_in_exchange(exchange.name),
                };
                let spec = spec.ok_or_else(|| exchange.not_found())?;
                Ok(unknown.insert(Router::new(&spec.kind, &spec.arguments, exchange)?))
            }
        }
    }
}

/// One of those that a new vhost starts with.
fn built_in_exchange(name: &str) -> Option<ExchangeSpec> {
    let (_, kind) = BUILT_IN_EXCHANGES.into_iter().find(|(built_in, _)| *built_in == name)?;
    Some(ExchangeSpec { kind: kind.into(), ..ExchangeSpec::default() })
}

/// A declare would drop the line breaks, and so create something other than what is named.
fn check_resource_name(resource: Resource<'_>) -> Result<(), Exception> {
    let what = format!("{} name", resource.kind.as_str());
    if resource.name.contains(['\r', '\n']) {
        return Err(refusal(format!("the {what} contains a line break")));
    }
    check_given_name(&what, resource.name).and_then(|()| resource.require_unreserved())
}

fn require_within(count: u64, limit: Option<u64>, last: Resource<'_>) -> Result<(), Exception> {
    limit.filter(|most| count > *most).map_or(Ok(()), |most| Err(last.over_node_limit(most)))
}

impl<'a> DryRun<'a> {
    pub fn new(broker: &'a Broker) -> Self {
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

    pub fn require_vhost(&mut self, name: &str) -> Result<(), Exception> {
        self.vhost(name).map(drop)
    }

    pub fn put_user(&mut self, name: &str) -> Result<(), Exception> {
        check_given_name("user name", name)?;
        self.users.insert(name.into());
        Ok(())
    }

    pub fn put_vhost(&mut self, name: &str, change: impl FnOnce(&mut VhostSpec)) -> Result<(), Exception> {
        check_given_name("vhost name", name)?;
        if self.require_vhost(name).is_err() {
            self.broker.require_room_for_vhost(name, self.new_vhosts)?;
            self.new_vhosts += 1;
            self.new_exchanges += BUILT_IN_EXCHANGES.len() as u64;
            self.vhosts
                .insert(name.into(), Planned { spec: self.broker.default_vhost_spec(name), ..Planned::new(None) });
        }
        change(&mut self.vhost(name)?.spec);
        Ok(())
    }

    pub fn set_permission(&mut self, vhost: &str, user: &str) -> Result<(), Exception> {
        self.require_vhost(vhost)?;
        let exists = self.users.contains(user) || self.broker.user(user).is_some();
        exists.then_some(()).ok_or_else(|| ReplyCode::NotFound.because(format!("no user '{user}'")))
    }

    pub fn set_topic_permission(
        &mut self,
        vhost: &str,
        user: &str,
        exchange: &str,
        permission: &TopicPermission,
    ) -> Result<(), Exception> {
        check_name("exchange name", exchange)?;
        permission.clone().grant_to(user, vhost).check()?;
        self.set_permission(vhost, user)
    }

    pub fn declare_exchange(&mut self, vhost: &str, spec: &ExchangeSpec) -> Result<(), Exception> {
        let context = &self.broker.context;
        let (planned, exchange) = (self.vhost(vhost)?, Resource { kind: Kind::Exchange, name: &spec.name, vhost });
        check_resource_name(exchange)?;
        if planned.exchange(exchange).is_ok() {
            return Ok(());
        }
        context.config.require_exchange_type(&spec.kind)?;
        if let (Some(value), None) = (spec.arguments.get(ALTERNATE_EXCHANGE), spec.arguments.text(ALTERNATE_EXCHANGE)) {
            return Err(exchange.invalid_type(ALTERNATE_EXCHANGE, value.type_name()));
        }
        let router = Router::new(&spec.kind, &spec.arguments, exchange)?;
        planned.exchanges.insert(spec.name.clone(), router);
        self.new_exchanges += 1;
        require_within(context.exchanges.len() + self.new_exchanges, context.config.node_limits.max_exchanges, exchange)
    }

    pub fn declare_queue(&mut self, vhost: &str, spec: &QueueSpec) -> Result<(), Exception> {
        let context = &self.broker.context;
        let (planned, queue) = (self.vhost(vhost)?, Resource { kind: Kind::Queue, name: &spec.name, vhost });
        check_resource_name(queue)?;
        if planned.queue(&spec.name).is_some() || planned.new_queues.contains_key(&spec.name) {
            return Ok(());
        }
        let default_type =
            spec.default_type(planned.spec.default_queue_type.unwrap_or(context.config.default_queue_type));
        settings::dead_letter_exchange(&spec.arguments, queue)?;
        let queue_type = QueueType::requested(&spec.arguments, default_type, queue)?;
        spec.validate(queue_type, queue)?;
        context.config.require_queue_allowed(spec, queue_type, queue)?;
        planned.new_queues.insert(spec.name.clone(), queue_type);
        planned.queue_count += 1;
        if let Some(most) = planned.spec.limits.max_queues.filter(|most| planned.queue_count > *most) {
            return Err(refusal(format!("cannot declare {queue}: its queue limit ({most}) is reached")));
        }
        self.new_queues += 1;
        require_within(context.queues.len() + self.new_queues, context.config.node_limits.max_queues, queue)
    }

    pub fn bind(&mut self, vhost: &str, binding: &Binding) -> Result<(), Exception> {
        let (planned, kind) = (self.vhost(vhost)?, binding.destination_kind);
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
        router.add(route.clone())?;
        router.remove(&route);
        Ok(())
    }
}
