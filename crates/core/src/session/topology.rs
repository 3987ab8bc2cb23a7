//! Declaring, changing and deleting exchanges, queues and bindings.

use std::sync::atomic::Ordering::Relaxed;

use leveret_codec::{Exception, ReplyCode};
use leveret_store::Timestamp;

use crate::model::binding::Binding;
use crate::model::effects::Done;
use crate::model::exchange_spec::ExchangeSpec;
use crate::model::names::{Kind, Name, RESERVED_PREFIX, check_name, generate_name, refusal};
use crate::model::permission::Right;
use crate::model::queue_settings;
use crate::model::queue_spec::QueueSpec;
use crate::model::queue_type::QueueType;
use crate::queue::deletion::DeleteCondition;
use crate::queue::{Queue, QueueCounts};
use crate::routing::reply::ReplyTargets;
use crate::session::Session;
use crate::vhost::rules::{check_new_exchange, check_new_queue};

/// The answer to `queue.declare`.
#[derive(Clone, Debug)]
pub struct Declared {
    /// The broker may have made it up, or taken line breaks out of it.
    pub name: Name,
    /// Both are zero for a new queue.
    pub counts: QueueCounts,
    /// False if the queue existed already.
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
            let router = check_new_exchange(self.broker.config(), &spec, exchange, |alternate| {
                self.require(Right::Read, Kind::Exchange, &spec.name)?;
                self.require(Right::Write, Kind::Exchange, alternate)
            })?;
            let created = self.vhost.create_exchange(&self.actor, &spec, router)?;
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

    /// Creates the queue, or checks that the one which exists is equivalent.
    pub fn declare_queue(&self, mut spec: QueueSpec, now: Timestamp) -> Result<Done<Declared>, Exception> {
        if ReplyTargets::is_reserved(&spec.name) {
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
        let vhost_default = self.vhost.default_queue_type();
        // It goes round again if another session creates or deletes the queue meanwhile.
        loop {
            let Done { value: found, durable_at } = self.vhost.find_queue(&spec.name);
            if let Some(queue) = found {
                self.require_equivalent(&spec, spec.default_type(vhost_default), &queue)?;
                let Some(counts) = queue.redeclare(now) else { continue };
                return Ok(Done { value: Declared { name: spec.name.clone(), counts, is_new: false }, durable_at });
            }

            let may_dead_letter = |exchange: &str| self.require_dead_lettering(&spec.name, exchange);
            let queue_type = check_new_queue(self.broker.config(), &spec, vhost_default, resource, may_dead_letter)?;
            let owner = self.client_id().filter(|_| spec.exclusive);
            if spec.exclusive && owner.is_none() {
                return Err(refusal("only a connection can own an exclusive queue"));
            }
            let Done { value: is_new, durable_at } = self.vhost.create_queue(&self.actor, &spec, queue_type, owner)?;
            if is_new {
                let declared = Declared { name: spec.name.clone(), counts: QueueCounts::default(), is_new };
                return Ok(Done { value: declared, durable_at });
            }
        }
    }

    /// Compares a redeclare with the queue that exists.
    fn require_equivalent(&self, spec: &QueueSpec, default_type: QueueType, queue: &Queue) -> Result<(), Exception> {
        let current = queue.spec();
        let resource = queue.resource();
        let history = queue.argument_history();
        queue.require_owner(self.client_id())?;
        if self.broker.config().relaxes_quorum_redeclare
            && queue.queue_type() == QueueType::Quorum
            && QueueType::requested(&spec.arguments, default_type, resource).ok() == Some(QueueType::Classic)
        {
            return history
                .accepts(|arguments| queue_settings::require_roughly_equivalent(&spec.arguments, arguments, resource));
        }
        if spec.exclusive != current.exclusive {
            return Err(resource.locked());
        }
        resource.require_same("durable", spec.durable, current.durable)?;
        resource.require_same("auto_delete", spec.auto_delete, current.auto_delete)?;
        let requested = (default_type, &spec.arguments);
        history.accepts(|arguments| {
            queue_settings::require_equivalent(requested, (queue.queue_type(), arguments), resource)
        })
    }

    /// A passive declare.
    pub fn find_queue(&self, name: &str, now: Timestamp) -> Result<Done<Declared>, Exception> {
        let name = without_line_breaks(name);
        self.require_admission(Kind::Queue, &name)?;
        let Done { value: queue, durable_at } = self.vhost.find_queue(&name);
        if let Some(queue) = &queue {
            queue.require_owner(self.client_id())?;
        }
        let of_requester = || self.vhost.replies.has_queue(&name).then_some(QueueCounts { messages: 0, consumers: 1 });
        let counts = queue.and_then(|queue| queue.redeclare(now)).or_else(of_requester);
        let counts = counts.ok_or_else(|| self.vhost.resource(Kind::Queue, &name).not_found())?;
        Ok(Done { value: Declared { name, counts, is_new: false }, durable_at })
    }

    /// Returns how many ready messages it had, or `None` if there was no such queue.
    pub fn delete_queue(&self, name: &str, if_unused: bool, if_empty: bool) -> Result<Done<Option<u64>>, Exception> {
        self.delete_queue_if(name, DeleteCondition::Requested { if_unused, if_empty })
    }

    /// Unlike AMQP's `if-empty`, this also refuses while a message is unacknowledged, or the queue has a consumer.
    pub fn delete_drained_queue(&self, name: &str) -> Result<Done<Option<u64>>, Exception> {
        self.delete_queue_if(name, DeleteCondition::Drained)
    }

    fn delete_queue_if(&self, name: &str, condition: DeleteCondition) -> Result<Done<Option<u64>>, Exception> {
        let name = without_line_breaks(name);
        self.require(Right::Configure, Kind::Queue, &name)?;
        match self.vhost.find_queue(&name) {
            Done { value: None, durable_at } => Ok(Done { value: None, durable_at }),
            Done { value: Some(queue), .. } => {
                if !self.principal.is_operator() {
                    queue.require_owner(self.client_id())?;
                }
                self.vhost.delete_queue(&self.actor, &queue, condition)
            }
        }
    }

    pub(crate) fn check_binding(&self, binding: &mut Binding) -> Result<(), Exception> {
        binding.source = without_line_breaks(&binding.source);
        binding.destination = without_line_breaks(&binding.destination);
        self.require(Right::Write, binding.destination_kind, &binding.destination)?;
        Self::refuse_default_exchange(&binding.source)?;
        if binding.destination_kind == Kind::Exchange {
            Self::refuse_default_exchange(&binding.destination)?;
        }
        self.require(Right::Read, Kind::Exchange, &binding.source)?;
        check_name("routing key", &binding.routing_key)?;
        // If the exchange is missing, the error must say so rather than refuse the key.
        let exists = self.vhost.find_exchange(&binding.source).is_some();
        if exists { self.require_key(Right::Read, &binding.source, binding.routing_key.as_bytes()) } else { Ok(()) }
    }

    /// Making a binding that exists already is no error.
    pub fn bind(&self, mut binding: Binding) -> Result<Done<()>, Exception> {
        self.check_binding(&mut binding)?;
        self.vhost.bind(&self.actor, &binding, |queue| queue.require_owner(self.client_id()))
    }

    /// Removing a binding that does not exist is no error.
    pub fn unbind(&self, mut binding: Binding) -> Result<Done<()>, Exception> {
        self.check_binding(&mut binding)?;
        let queue = self.vhost.queue(&binding.destination).filter(|_| binding.destination_kind == Kind::Queue);
        if let Some(queue) = queue {
            queue.require_owner(self.client_id())?;
        }
        self.vhost.unbind(&self.actor, &binding)
    }
}
