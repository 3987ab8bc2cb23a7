//! The steps that a plan is made of, and taking them. Each is one ordinary operation of the broker or of a session.

use std::collections::hash_map;
use std::sync::Arc;

use foldhash::HashMap;
use leveret_codec::{Exception, ReplyCode};
use leveret_store::Position;

use crate::broker::Broker;
use crate::definitions::changes::VhostChange;
use crate::definitions::describe::binding_name;
use crate::definitions::report::Failure;
use crate::definitions::wanted::{Entry, GlobalParameter, WantedQueue, WantedTopicPermission, WantedUser};
use crate::model::audit::Actor;
use crate::model::binding::Binding;
use crate::model::exchange_spec::ExchangeSpec;
use crate::model::names::Name;
use crate::model::permission::Permission;
use crate::session::Session;
use crate::session::reconfigure::{Loss, Reconfiguration};

pub(super) enum Step<'a> {
    PutUser(&'a WantedUser),
    PutVhost(&'a Entry<VhostChange>),
    SetPermission { vhost: &'a Name, user: Name, permission: Box<Permission> },
    SetTopicPermission(&'a Entry<WantedTopicPermission>),
    SetGlobalParameter(&'a GlobalParameter),
    InVhost(&'a Name, VhostStep<'a>),
}

/// A change to the contents of one vhost.
pub(super) enum VhostStep<'a> {
    DeclareExchange(&'a ExchangeSpec, IfDifferent),
    DeclareQueue(&'a WantedQueue, IfDifferent),
    RememberArguments(&'a WantedQueue),
    Bind(&'a Binding),
    /// The losses are for the log.
    Reconfigure(Box<Reconfiguration>, Vec<Loss>),
    Unbind(Arc<Binding>),
    DeleteQueue(Name),
    /// Fails if the queue has a message or a consumer by then.
    DeleteDrainedQueue(Name),
    DeleteExchange(Name),
}

/// What a declare does if the name is taken by something with other settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfDifferent {
    /// As in RabbitMQ's import. What exists may hold messages, or be in use.
    Leave,
    Fail,
}

impl IfDifferent {
    fn judge(self, existed: bool, declared: Result<Position, Exception>) -> Result<Position, Exception> {
        let Err(error) = declared else { return declared };
        let differs = existed && matches!(error.code, ReplyCode::PreconditionFailed | ReplyCode::ResourceLocked);
        if differs && self == Self::Leave {
            tracing::warn!(difference = ?error.detail, "an import left an existing object as it is");
            return Ok(Position::default());
        }
        Err(error)
    }
}

/// Takes the steps in order, and stops at the first that fails. Returns when all of them are durable.
///
/// The steps run with the operator's rights, since the plan has checked those of `actor` where they matter.
pub(super) fn take_all(broker: &Arc<Broker>, actor: &Actor, steps: &[Step<'_>]) -> Result<Position, Failure> {
    let mut executor = Executor { broker, actor, sessions: HashMap::default() };
    let mut durable_at = Position::default();
    for step in steps {
        let position = executor.take(step).map_err(|error| Failure::new(step.subject(), error.detail))?;
        durable_at = durable_at.max(position);
    }
    Ok(durable_at)
}

struct Executor<'a> {
    broker: &'a Arc<Broker>,
    actor: &'a Actor,
    /// By vhost.
    sessions: HashMap<&'a Name, Session>,
}

impl<'a> Executor<'a> {
    fn take(&mut self, step: &Step<'a>) -> Result<Position, Exception> {
        let Self { broker, actor, .. } = *self;
        Ok(match step {
            Step::PutUser(user) => broker.put_user(actor, &user.name, |spec| user.change.apply_to(spec))?.durable_at,
            Step::PutVhost(Entry { vhost, value: change, .. }) => {
                broker.put_vhost(actor, vhost, |spec| change.apply_to(spec))?.durable_at
            }
            Step::SetPermission { vhost, user, permission } => {
                broker.set_permission(actor, vhost, user, Some(Permission::clone(permission)))?.durable_at
            }
            Step::SetTopicPermission(Entry { vhost, value, .. }) => {
                let WantedTopicPermission { user, exchange, permission } = value;
                broker.set_topic_permission(actor, vhost, user, exchange, Some(permission.clone()))?.durable_at
            }
            Step::SetGlobalParameter(GlobalParameter { name, json }) => {
                broker.set_global_parameter(actor, name, Some(json.clone())).durable_at
            }
            Step::InVhost(vhost, step) => step.take(self.session(vhost)?)?,
        })
    }

    fn session(&mut self, vhost: &'a Name) -> Result<&Session, Exception> {
        Ok(match self.sessions.entry(vhost) {
            hash_map::Entry::Occupied(open) => open.into_mut(),
            hash_map::Entry::Vacant(unopened) => {
                unopened.insert(Session::open(self.broker, None, vhost)?.on_behalf_of(self.actor.clone()))
            }
        })
    }
}

impl Step<'_> {
    /// What an error names.
    fn subject(&self) -> String {
        match self {
            Self::PutUser(user) => format!("user {}", user.name),
            Self::PutVhost(entry) => format!("vhost {}", entry.vhost),
            Self::SetPermission { user, .. } => format!("the permission of {user}"),
            Self::SetTopicPermission(entry) => format!("the topic permission of {}", entry.value.user),
            Self::SetGlobalParameter(parameter) => format!("parameter {}", parameter.name),
            Self::InVhost(vhost, step) => step.subject(vhost),
        }
    }
}

impl VhostStep<'_> {
    fn take(&self, session: &Session) -> Result<Position, Exception> {
        Ok(match self {
            Self::DeclareExchange(spec, if_different) => {
                let existed = session.vhost().exchange(&spec.name).is_some();
                let declared = session.declare_exchange(ExchangeSpec::clone(spec));
                if_different.judge(existed, declared.map(|declared| declared.durable_at))?
            }
            Self::DeclareQueue(queue, if_different) => {
                let existed = session.vhost().queue(&queue.spec.name).is_some();
                if_different.judge(existed, declare_queue(session, queue))?
            }
            Self::RememberArguments(queue) => remember_arguments(session, queue)?,
            Self::Bind(binding) => session.bind(Binding::clone(binding))?.durable_at,
            Self::Reconfigure(change, losses) => session.reconfigure(change, losses)?.durable_at,
            Self::Unbind(binding) => session.unbind(Binding::clone(binding))?.durable_at,
            Self::DeleteQueue(name) => session.delete_queue(name, false, false)?.durable_at,
            Self::DeleteDrainedQueue(name) => session.delete_drained_queue(name)?.durable_at,
            Self::DeleteExchange(name) => session.delete_exchange(name, false)?.durable_at,
        })
    }

    fn subject(&self, vhost: &str) -> String {
        match self {
            Self::DeclareExchange(ExchangeSpec { name, .. }, _) => format!("exchange {name}"),
            Self::DeleteExchange(name) => format!("exchange {name}"),
            Self::DeclareQueue(queue, _) | Self::RememberArguments(queue) => format!("queue {}", queue.spec.name),
            Self::DeleteQueue(name) | Self::DeleteDrainedQueue(name) => format!("queue {name}"),
            Self::Bind(binding) => format!("binding {}", binding_name(binding)),
            Self::Unbind(binding) => format!("binding {}", binding_name(binding)),
            Self::Reconfigure(..) => format!("the settings in {vhost}"),
        }
    }
}

fn declare_queue(session: &Session, queue: &WantedQueue) -> Result<Position, Exception> {
    let declared = session.declare_queue(queue.spec.clone(), session.broker().now())?;
    Ok(declared.durable_at.max(remember_arguments(session, queue)?))
}

/// Makes a queue accept the same redeclares as the one that was exported.
fn remember_arguments(session: &Session, queue: &WantedQueue) -> Result<Position, Exception> {
    if queue.former_arguments.is_empty() {
        return Ok(Position::default());
    }
    Ok(session.remember_arguments(&queue.spec.name, &queue.former_arguments)?.durable_at)
}
