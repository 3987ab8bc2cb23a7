//! Declaring, changing and deleting exchanges, queues and bindings.

use super::Session;
use crate::names::{RESERVED_PREFIX, check_name, refusal};
use crate::policy::ALTERNATE_EXCHANGE;
use crate::queue::{Condition, settings};
use crate::{Binding, Done, ExchangeSpec, Kind, Millis, Name, Queue, QueueSpec, QueueType, Right, generate_name};
use leveret_codec::{Exception, ReplyCode};
use std::sync::atomic::Ordering::Relaxed;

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

impl Session {
    pub(super) fn refuse_default_exchange(name: &str) -> Result<(), Exception> {
        if name.is_empty() {
            Err(ReplyCode::AccessRefused.because("operation not permitted on the default exchange"))
        } else {
            Ok(())
        }
    }

    /// Returns whether the exchange is new.
    pub fn declare_exchange(&self, mut spec: ExchangeSpec) -> Result<Done<bool>, Exception> {
        self.broker.config().require_exchange_type(&spec.kind)?;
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
            let created = self.vhost.create_exchange(&self.actor, &spec)?;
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
        self.vhost.delete_exchange(&self.actor, &name, if_unused)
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
                self.require_equivalent(&spec, default_type, &queue)?;
                let Some((messages, consumers)) = queue.redeclare(now) else { continue };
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
            self.broker.config().require_queue_allowed(&spec, queue_type, resource)?;
            let owner = spec
                .exclusive
                .then(|| self.client_id().ok_or_else(|| refusal("only a connection can own an exclusive queue")));
            if let Done { value: true, durable_at } =
                self.vhost.create_queue(&self.actor, &spec, queue_type, owner.transpose()?)?
            {
                return Ok(Done {
                    value: Declared { name: spec.name.clone(), messages: 0, consumers: 0, is_new: true },
                    durable_at,
                });
            }
        }
    }

    /// Compares a redeclare with the queue that exists.
    fn require_equivalent(&self, spec: &QueueSpec, default_type: QueueType, queue: &Queue) -> Result<(), Exception> {
        let (current, resource, history) = (queue.spec(), queue.resource(), queue.argument_history());
        queue.require_owner(self.client_id())?;
        if self.broker.config().relaxes_quorum_redeclare
            && queue.queue_type() == QueueType::Quorum
            && QueueType::requested(&spec.arguments, default_type, resource).ok() == Some(QueueType::Classic)
        {
            return history
                .accepts(|arguments| settings::require_roughly_equivalent(&spec.arguments, arguments, resource));
        }
        if spec.exclusive != current.exclusive {
            return Err(queue.locked());
        }
        resource.require_same("durable", spec.durable, current.durable)?;
        resource.require_same("auto_delete", spec.auto_delete, current.auto_delete)?;
        let requested = (default_type, &spec.arguments);
        history.accepts(|arguments| settings::require_equivalent(requested, (queue.queue_type(), arguments), resource))
    }

    /// A passive declare.
    pub fn find_queue(&self, name: &str, now: Millis) -> Result<Done<Declared>, Exception> {
        let name = without_line_breaks(name);
        self.require_admission(Kind::Queue, &name)?;
        let Done { value: queue, durable_at } = self.vhost.find_queue(&name);
        queue.iter().try_for_each(|queue| queue.require_owner(self.client_id()))?;
        let counts = queue
            .and_then(|queue| queue.redeclare(now))
            .or_else(|| self.vhost.has_reply_queue(&name)?.then_some((0, 1)));
        let (messages, consumers) = counts.ok_or_else(|| self.vhost.resource(Kind::Queue, &name).not_found())?;
        Ok(Done { value: Declared { name, messages, consumers, is_new: false }, durable_at })
    }

    /// Returns how many ready messages it had, or `None` if there was no such queue.
    pub fn delete_queue(&self, name: &str, if_unused: bool, if_empty: bool) -> Result<Done<Option<u64>>, Exception> {
        self.delete_queue_if(name, Condition::Requested { if_unused, if_empty })
    }

    /// Unlike AMQP's `if-empty`, this also refuses while a message is unacknowledged, or the queue has a consumer.
    pub fn delete_drained_queue(&self, name: &str) -> Result<Done<Option<u64>>, Exception> {
        self.delete_queue_if(name, Condition::Drained)
    }

    fn delete_queue_if(&self, name: &str, condition: Condition) -> Result<Done<Option<u64>>, Exception> {
        let name = without_line_breaks(name);
        self.require(Right::Configure, Kind::Queue, &name)?;
        match self.vhost.find_queue(&name) {
            Done { value: None, durable_at } => Ok(Done { value: None, durable_at }),
            Done { value: Some(queue), .. } => {
                if self.user.is_some() {
                    queue.require_owner(self.client_id())?;
                }
                self.vhost.delete_queue(&self.actor, &queue, condition)
            }
        }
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
        // A missing exchange is reported as that.
        let exists = self.vhost.find_exchange(&binding.source).is_some();
        if exists { self.require_key(Right::Read, &binding.source, binding.routing_key.as_bytes()) } else { Ok(()) }
    }

    pub fn bind(&self, mut binding: Binding) -> Result<Done<()>, Exception> {
        self.check_binding(&mut binding)?;
        self.vhost.bind(&self.actor, &binding, |queue| queue.require_owner(self.client_id()))
    }

    pub fn unbind(&self, mut binding: Binding) -> Result<Done<()>, Exception> {
        self.check_binding(&mut binding)?;
        let queue = self.vhost.queue(&binding.destination).filter(|_| binding.destination_kind == Kind::Queue);
        queue.iter().try_for_each(|queue| queue.require_owner(self.client_id()))?;
        self.vhost.unbind(&self.actor, &binding)
    }
}
