//! One user's work in one vhost. Each operation is here once, with its validation and its permission check.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use leveret_codec::{Exception, Properties, ReplyCode};
use leveret_store::Load;
use parking_lot::RwLock;

use crate::names::{RESERVED_PREFIX, check_name, refusal};
use crate::policy::ALTERNATE_EXCHANGE;
use crate::queue::{Condition, settings};
use crate::routing::require_known_type;
use crate::vhost::Plan;
use crate::{
    Arguments, Binding, Broker, ChannelHandle, Client, ClientId, ConsumerId, ConsumerSpec, Done, Draft, Dropped,
    ExchangeSpec, Grants, Hindrance, Kind, Millis, Name, Publication, Queue, QueueSpec, QueueType, REPLY_QUEUE,
    ReplyAddress, Resource, Right, Subscription, User, Vhost, generate_name,
};

/// Dropping the session of a connection ends that connection's presence in the broker.
pub struct Session {
    pub(crate) broker: Arc<Broker>,
    pub(crate) vhost: Arc<Vhost>,
    /// `None` for the broker's operator, who may do anything.
    pub(crate) user: Option<(Arc<User>, Arc<RwLock<Grants>>)>,
    pub(crate) client: Option<Arc<Client>>,
    pub(crate) uncommitted_bytes: Arc<AtomicU64>,
}

#[derive(Clone, Debug)]
pub struct Declared {
    pub name: Name,
    pub messages: u64,
    pub consumers: usize,
    pub is_new: bool,
}

/// RabbitMQ drops line breaks from the names of queues and exchanges.
fn without_line_breaks(name: &str) -> Name {
    if name.contains(['\r', '\n']) { name.replace(['\r', '\n'], "").into() } else { name.into() }
}

/// Counts one more, unless that would pass the limit, which is then the error.
pub(crate) fn count_within(count: &AtomicU64, limit: Option<u64>) -> Result<(), u64> {
    let limit = limit.unwrap_or(u64::MAX);
    count.fetch_update(Relaxed, Relaxed, |count| (count < limit).then_some(count + 1)).map(drop).map_err(|_| limit)
}

impl Session {
    pub fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    pub fn vhost(&self) -> &Arc<Vhost> {
        &self.vhost
    }

    /// Panics unless this is a connection's session.
    pub fn client(&self) -> &Arc<Client> {
        self.client.as_ref().expect("a connection's session")
    }

    fn client_id(&self) -> Option<ClientId> {
        self.client.as_ref().map(|client| client.id)
    }

    #[inline]
    pub fn require(&self, right: Right, kind: Kind, name: &str) -> Result<(), Exception> {
        let Some((user, grants)) = &self.user else { return Ok(()) };
        let name = if kind == Kind::Exchange && name.is_empty() { "amq.default" } else { name };
        if grants.read().allows(right, name) {
            return Ok(());
        }
        let (right, resource, user) = (right.as_str(), self.vhost.resource(kind, name), &user.name);
        Err(ReplyCode::AccessRefused.because(format!("{right} access to {resource} refused for user '{user}'")))
    }

    /// A passive declare needs no particular right, but the user must still be let into the vhost.
    fn require_admission(&self, kind: Kind, name: &str) -> Result<(), Exception> {
        let is_admitted = self.user.as_ref().is_none_or(|(_, grants)| grants.read().permission.is_some());
        if is_admitted { Ok(()) } else { self.require(Right::Configure, kind, name) }
    }

    fn require_topic(&self, right: Right, exchange: &str, key: &[u8]) -> Result<(), Exception> {
        let Some((user, _)) =
            self.user.as_ref().filter(|(_, grants)| !grants.read().allows_topic(right, exchange, key))
        else {
            return Ok(());
        };
        let (right, key, exchange) =
            (right.as_str(), String::from_utf8_lossy(key), self.vhost.resource(Kind::Exchange, exchange));
        Err(ReplyCode::AccessRefused
            .because(format!("{right} access to topic '{key}' in {exchange} refused for user '{}'", user.name)))
    }

    fn refuse_default_exchange(name: &str) -> Result<(), Exception> {
        if name.is_empty() {
            Err(ReplyCode::AccessRefused.because("operation not permitted on the default exchange"))
        } else {
            Ok(())
        }
    }

    pub fn open_channel(&self, number: u16) -> Result<Arc<ChannelHandle>, Exception> {
        let (client, context) = (self.client(), &self.vhost.context);
        count_within(&client.user.channels, client.user.spec().limits.max_channels).map_err(|most| {
            let user = &client.user.name;
            ReplyCode::NotAllowed.because(format!(
                "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({most})"
            ))
        })?;
        let channel = Arc::new(ChannelHandle::new(client.clone(), number, context.config.max_unacked));
        client.channels.lock().insert(number, channel.clone());
        context.churn.channels_opened.fetch_add(1, Relaxed);
        Ok(channel)
    }

    pub fn close_channel(&self, number: u16) {
        let Some(channel) = self.client().channels.lock().remove(&number) else { return };
        self.vhost.retired.absorb(&channel.counters);
        channel.client.user.channels.fetch_sub(1, Relaxed);
        self.vhost.context.churn.channels_closed.fetch_add(1, Relaxed);
    }

    /// Returns whether the exchange is new.
    pub fn declare_exchange(&self, mut spec: ExchangeSpec) -> Result<Done<bool>, Exception> {
        require_known_type(&spec.kind)?;
        spec.name = without_line_breaks(&spec.name);
        Self::refuse_default_exchange(&spec.name)?;
        self.require(Right::Configure, Kind::Exchange, &spec.name)?;
        let exchange = self.vhost.resource(Kind::Exchange, &spec.name);
        loop {
            if let Some(Done { value: current, durable_at }) = self.vhost.find_exchange(&spec.name) {
                spec.require_equivalent(&current, exchange)?;
                return Ok(Done { value: false, durable_at });
            }
            check_name("exchange name", &spec.name)?;
            exchange.require_unreserved()?;
            if let Some(value) = spec.arguments.get(ALTERNATE_EXCHANGE) {
                let alternate = spec.arguments.text(ALTERNATE_EXCHANGE);
                let alternate =
                    alternate.ok_or_else(|| exchange.invalid_type(ALTERNATE_EXCHANGE, value.type_name()))?;
                self.require(Right::Read, Kind::Exchange, &spec.name)?;
                self.require(Right::Write, Kind::Exchange, alternate)?;
            }
            let created = self.vhost.create_exchange(&spec)?;
            if created.value {
                return Ok(created);
            }
        }
    }

    /// A passive declare.
    pub fn find_exchange(&self, name: &str) -> Result<Done<ExchangeSpec>, Exception> {
        let name = without_line_breaks(name);
        Self::refuse_default_exchange(&name)?;
        self.require_admission(Kind::Exchange, &name)?;
        self.vhost.find_exchange(&name).ok_or_else(|| self.vhost.resource(Kind::Exchange, &name).not_found())
    }

    /// Returns whether the exchange existed.
    pub fn delete_exchange(&self, name: &str, if_unused: bool) -> Result<Done<bool>, Exception> {
        let name = without_line_breaks(name);
        Self::refuse_default_exchange(&name)?;
        if name.starts_with(RESERVED_PREFIX) {
            let exchange = self.vhost.resource(Kind::Exchange, &name);
            return Err(ReplyCode::AccessRefused.because(format!("deletion of system {exchange} not allowed")));
        }
        self.require(Right::Configure, Kind::Exchange, &name)?;
        self.vhost.delete_exchange(&name, if_unused)
    }

    pub fn declare_queue(&self, mut spec: QueueSpec, now: Millis) -> Result<Done<Declared>, Exception> {
        if self.vhost.has_reply_queue(&spec.name).is_some() {
            return self.find_queue(&spec.name, now);
        }
        spec.name = without_line_breaks(&spec.name);
        // As in RabbitMQ, the flag means nothing on a queue that ends with its connection.
        spec.durable &= !spec.exclusive;
        let is_server_named = spec.name.is_empty();
        if is_server_named {
            spec.name = generate_name("amq.gen-").into();
        }
        let resource = self.vhost.resource(Kind::Queue, &spec.name);
        if !is_server_named {
            resource.require_unreserved()?;
        }
        self.require(Right::Configure, Kind::Queue, &spec.name)?;
        self.vhost.context.churn.queues_declared.fetch_add(1, Relaxed);
        let default_type = spec.default_type(self.vhost.default_queue_type());
        loop {
            let Done { value: found, durable_at } = self.vhost.find_queue(&spec.name);
            if let Some(queue) = found {
                let current = queue.spec();
                queue.require_owner(self.client_id())?;
                if spec.exclusive != current.exclusive {
                    return Err(queue.locked());
                }
                resource.require_same("durable", spec.durable, current.durable)?;
                resource.require_same("auto_delete", spec.auto_delete, current.auto_delete)?;
                let requested = (default_type, &spec.arguments);
                let agrees_with =
                    |arguments| settings::require_equivalent(requested, (queue.queue_type(), arguments), resource);
                // Applications that do not know of an update keep working.
                if agrees_with(&current.arguments).is_err() {
                    agrees_with(&queue.arguments())?;
                }
                let Some((messages, consumers)) = queue.counts(true, now) else { continue };
                return Ok(Done {
                    value: Declared { name: spec.name.clone(), messages, consumers, is_new: false },
                    durable_at,
                });
            }

            check_name("queue name", &spec.name)?;
            self.require_dead_lettering(&spec.arguments, resource)?;
            let queue_type = QueueType::requested(&spec.arguments, default_type, resource)?;
            if is_server_named && queue_type != QueueType::Classic {
                return Err(refusal(format!(
                    "Cannot declare a server-named queue for type rabbit_{}_queue",
                    queue_type.as_str()
                )));
            }
            spec.validate(queue_type, resource)?;
            let owner = spec
                .exclusive
                .then(|| self.client_id().ok_or_else(|| refusal("only a connection can own an exclusive queue")));
            if let Done { value: true, durable_at } = self.vhost.create_queue(&spec, queue_type, owner.transpose()?)? {
                return Ok(Done {
                    value: Declared { name: spec.name.clone(), messages: 0, consumers: 0, is_new: true },
                    durable_at,
                });
            }
        }
    }

    /// Naming a dead-letter exchange is as good as consuming from the queue and publishing there.
    fn require_dead_lettering(&self, arguments: &Arguments, queue: Resource<'_>) -> Result<(), Exception> {
        let Some(exchange) = settings::dead_letter_exchange(arguments, queue)? else { return Ok(()) };
        self.require(Right::Read, Kind::Queue, queue.name)?;
        self.require(Right::Write, Kind::Exchange, exchange)
    }

    /// Sets arguments of a live queue, and removes those whose value in `changes` is void. Its messages stay.
    pub fn update_queue(&self, name: &str, changes: &Arguments) -> Result<Done<()>, Exception> {
        self.require(Right::Configure, Kind::Queue, name)?;
        let resource = self.vhost.resource(Kind::Queue, name);
        let queue = self.vhost.queue(name).ok_or_else(|| resource.not_found())?;
        queue.require_owner(self.client_id())?;
        self.vhost.update_queue(&queue, |current| {
            let wanted = current.with(changes)?;
            settings::require_changeable(current, &wanted, resource)?;
            self.require_dead_lettering(&wanted, resource)?;
            settings::validate(queue.queue_type(), &wanted, resource).map(|()| wanted)
        })
    }

    /// What holds a queue's messages back. It needs the right to consume.
    pub fn diagnose_queue(&self, name: &str) -> Result<Vec<Hindrance>, Exception> {
        self.require(Right::Read, Kind::Queue, name)?;
        let queue = self.vhost.queue(name).ok_or_else(|| self.vhost.resource(Kind::Queue, name).not_found())?;
        Ok(queue.diagnose(self.broker.alarms.resources().shortage()))
    }

    /// Newest first: the drops from queues that this session may read, and of messages to exchanges that it may write.
    pub fn recent_drops(&self) -> Vec<Dropped> {
        let may_see = |dropped: &Dropped| {
            let may_write = |(exchange, _): &(Vec<u8>, _)| {
                self.require(Right::Write, Kind::Exchange, &String::from_utf8_lossy(exchange)).is_ok()
            };
            dropped.queue.as_ref().map_or_else(
                || dropped.address.iter().all(may_write),
                |queue| self.require(Right::Read, Kind::Queue, queue).is_ok(),
            )
        };
        self.vhost.drops.recent().into_iter().filter(may_see).collect()
    }

    /// A passive declare.
    pub fn find_queue(&self, name: &str, now: Millis) -> Result<Done<Declared>, Exception> {
        let name = without_line_breaks(name);
        self.require_admission(Kind::Queue, &name)?;
        let Done { value: queue, durable_at } = self.vhost.find_queue(&name);
        queue.iter().try_for_each(|queue| queue.require_owner(self.client_id()))?;
        let counts = queue
            .and_then(|queue| queue.counts(true, now))
            .or_else(|| self.vhost.has_reply_queue(&name)?.then_some((0, 1)));
        let (messages, consumers) = counts.ok_or_else(|| self.vhost.resource(Kind::Queue, &name).not_found())?;
        Ok(Done { value: Declared { name, messages, consumers, is_new: false }, durable_at })
    }

    /// A queue that this session may take messages from.
    pub fn readable_queue(&self, name: &str) -> Result<Arc<Queue>, Exception> {
        self.require(Right::Read, Kind::Queue, name)?;
        let queue = self.vhost.queue(name).ok_or_else(|| self.vhost.resource(Kind::Queue, name).not_found())?;
        queue.require_owner(self.client_id())?;
        Ok(queue)
    }

    /// Returns how many ready messages it had, or `None` if there was no such queue.
    pub fn delete_queue(&self, name: &str, if_unused: bool, if_empty: bool) -> Result<Done<Option<u64>>, Exception> {
        let name = without_line_breaks(name);
        self.require(Right::Configure, Kind::Queue, &name)?;
        match self.vhost.find_queue(&name) {
            Done { value: None, durable_at } => Ok(Done { value: None, durable_at }),
            Done { value: Some(queue), .. } => {
                if self.user.is_some() {
                    queue.require_owner(self.client_id())?;
                }
                self.vhost.delete_queue(&queue, Condition::Requested { if_unused, if_empty })
            }
        }
    }

    pub fn purge_queue(&self, name: &str, now: Millis) -> Result<Done<u64>, Exception> {
        let (value, durable_at) = self.readable_queue(name)?.purge(now)?;
        Ok(Done { value, durable_at })
    }

    fn check_binding(&self, binding: &mut Binding) -> Result<(), Exception> {
        (binding.source, binding.destination) =
            (without_line_breaks(&binding.source), without_line_breaks(&binding.destination));
        self.require(Right::Write, binding.destination_kind, &binding.destination)?;
        Self::refuse_default_exchange(&binding.source)?;
        if binding.destination_kind == Kind::Exchange {
            Self::refuse_default_exchange(&binding.destination)?;
        }
        self.require(Right::Read, Kind::Exchange, &binding.source)?;
        check_name("routing key", &binding.routing_key)?;
        self.require_topic(Right::Read, &binding.source, binding.routing_key.as_bytes()).or_else(|refused| {
            let is_topic =
                self.vhost.find_exchange(&binding.source).is_some_and(|exchange| exchange.value.routes_by_topic());
            if is_topic { Err(refused) } else { Ok(()) }
        })
    }

    pub fn bind(&self, mut binding: Binding) -> Result<Done<()>, Exception> {
        self.check_binding(&mut binding)?;
        self.vhost.bind(&binding, |queue| queue.require_owner(self.client_id()))
    }

    pub fn unbind(&self, mut binding: Binding) -> Result<Done<()>, Exception> {
        self.check_binding(&mut binding)?;
        let queue = self.vhost.queue(&binding.destination).filter(|_| binding.destination_kind == Kind::Queue);
        queue.iter().try_for_each(|queue| queue.require_owner(self.client_id()))?;
        self.vhost.unbind(&binding)
    }

    pub fn consume(
        &self,
        queue: &str,
        consumer: ConsumerSpec,
        now: Millis,
    ) -> Result<(Arc<Queue>, Subscription), Exception> {
        let queue = self.readable_queue(queue)?;
        queue.subscribe(consumer, now).map(|subscription| (queue, subscription))
    }

    pub fn consume_replies(&self, consumer: ConsumerId) -> ReplyAddress {
        ReplyAddress::new(&self.vhost, self.client().clone(), consumer)
    }

    /// Checks what a message's header says, before anything is allocated for its body.
    #[inline]
    pub fn begin_message(
        &self,
        (exchange, routing_key): (&[u8], &[u8]),
        encoded_properties: &[u8],
        body_size: u64,
        reply_address: Option<&ReplyAddress>,
    ) -> Result<Draft, Exception> {
        let most = self.vhost.context.config.max_message_bytes;
        if body_size > most {
            return Err(refusal(format!("message size {body_size} is larger than configured max size {most}")));
        }
        let properties = Properties::decode(encoded_properties)?;
        if let (Some(claimed), Some((user, _))) = (properties.user_id, &self.user)
            && claimed != user.name.as_bytes()
            && !user.has_tag("impersonator")
        {
            let (claimed, user) = (String::from_utf8_lossy(claimed), &user.name);
            return Err(refusal(format!("user_id property set to '{claimed}' but authenticated user was '{user}'")));
        }
        if properties.reply_to != Some(REPLY_QUEUE.as_bytes()) {
            return Draft::new(exchange, routing_key, &properties, encoded_properties, body_size as usize);
        }
        let address = reply_address.ok_or_else(|| refusal("fast reply consumer does not exist"))?;
        let (properties, mut encoded) =
            (Properties { reply_to: Some(address.as_str().as_bytes()), ..properties }, Vec::new());
        properties.encode(&mut encoded);
        Draft::new(exchange, routing_key, &properties, &encoded, body_size as usize)
    }

    pub(crate) fn route(&self, batch: &mut [Publication], plan: &mut Plan) -> Result<(), (usize, Exception)> {
        self.vhost.route(batch, plan, |exchange| {
            self.require(Right::Write, Kind::Exchange, exchange)?;
            let limits_keys = self.user.as_ref().is_some_and(|(_, grants)| grants.read().topics.contains_key(exchange));
            Ok(limits_keys
                .then_some(|exchange: &ExchangeSpec, key: &[u8]| self.require_topic(Right::Write, &exchange.name, key)))
        })
    }

    /// Publishes the batch, and notes in each publication what became of it.
    ///
    /// If a message is refused with an error, those before it are published, and the batch is cut down to them.
    #[inline]
    pub fn publish(&self, channel: u16, batch: &mut Vec<Publication>, now: Millis) -> (Load, Result<(), Exception>) {
        let mut plan = Plan::for_batch(batch.len());
        let routed = self.route(batch, &mut plan).map_err(|(index, error)| {
            batch.truncate(index);
            error
        });
        let mut load = plan.deliver_alone(batch, self.broker.store(), now).load;
        load |= plan.drain_dead_letters(now);
        self.vhost.drops.record_unroutable(batch, now);
        if self.vhost.is_tracing() {
            self.trace_publishes(channel, batch, &plan, now);
        }
        (load, routed)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let Some(client) = &self.client else { return };
        client.channels().iter().for_each(|channel| self.close_channel(channel.number));
        self.vhost.delete_exclusive_queues(client.id);
        self.broker.clients.remove(&client.id);
        self.vhost.connections.fetch_sub(1, Relaxed);
        client.user.connections.fetch_sub(1, Relaxed);
        self.vhost.context.churn.connections_closed.fetch_add(1, Relaxed);
    }
}
