//! Applying definitions. Each object is checked against a dry run and becomes a step; no step runs until all are made.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use leveret_codec::{Exception, ReplyCode};
use leveret_core::{Broker, Done, DryRun, Kind, Name, PolicyChange, PolicyKind, Position, Session};
use serde::Deserialize;

use crate::api::{bindings, exchanges, parameters, permissions, policies, queues, users, vhosts};
use crate::http::{Error, Result};
use crate::json;

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    users: Vec<users::Definition>,
    vhosts: Vec<vhosts::Definition>,
    permissions: Vec<permissions::Definition>,
    topic_permissions: Vec<permissions::TopicDefinition>,
    global_parameters: Vec<parameters::Definition>,
    parameters: Vec<parameters::Definition>,
    policies: Vec<policies::Definition>,
    exchanges: Vec<exchanges::Definition>,
    queues: Vec<queues::Definition>,
    bindings: Vec<bindings::Definition>,
}

/// Only the broker makes queues and exchanges with these names. Like RabbitMQ, an import passes over them.
pub(crate) fn is_built_in(name: &str) -> bool {
    name.is_empty() || name.starts_with("amq.")
}

/// The broker, and the operator's session in each vhost that has been used.
struct Target<'a> {
    broker: &'a Arc<Broker>,
    sessions: HashMap<Name, Session>,
}

impl Target<'_> {
    fn session(&mut self, vhost: &str) -> Applied<&Session> {
        if !self.sessions.contains_key(vhost) {
            self.sessions.insert(vhost.into(), self.broker.session(None, vhost)?);
        }
        Ok(&self.sessions[vhost])
    }
}

type Applied<T> = std::result::Result<T, Exception>;
type Step<'a> = Box<dyn FnOnce(&mut Target<'_>) -> Applied<Position> + 'a>;

struct Plan<'a> {
    broker: &'a Broker,
    /// The vhost that the request names, which overrides those in the file.
    only_vhost: Option<&'a str>,
    dry_run: DryRun<'a>,
    steps: Vec<Step<'a>>,
    /// By vhost, because each vhost's are set in one step.
    policies: BTreeMap<&'a str, Vec<PolicyChange>>,
}

/// An existing queue or exchange is kept as it is, as in RabbitMQ: it may hold messages, or be in use.
fn unless_it_differs<T>(declared: Applied<Done<T>>, existed: bool) -> Applied<Position> {
    match declared {
        Err(error) if existed && matches!(error.code, ReplyCode::PreconditionFailed | ReplyCode::ResourceLocked) => {
            tracing::warn!(difference = ?error.detail, "an import left an existing object as it is");
            Ok(Position::default())
        }
        declared => Ok(declared?.durable_at),
    }
}

impl<'a> Plan<'a> {
    fn then(&mut self, step: impl FnOnce(&mut Target<'_>) -> Applied<Position> + 'a) -> Result<()> {
        self.steps.push(Box::new(step));
        Ok(())
    }

    fn vhost_of(&mut self, given: &'a Option<Name>) -> Result<&'a str> {
        let vhost = self.only_vhost.or(given.as_deref()).ok_or_else(|| Error::bad_request("it names no vhost"))?;
        self.dry_run.require_vhost(vhost)?;
        Ok(vhost)
    }

    fn add_all<T>(&mut self, list: &str, items: &'a [T], add: fn(&mut Self, &'a T) -> Result<()>) -> Result<()> {
        let blame = |index, error: Error| failure(format_args!("nothing was imported: {list}[{index}]"), error);
        items.iter().enumerate().try_for_each(|(index, item)| add(self, item).map_err(|error| blame(index, error)))
    }

    fn user(&mut self, user: &'a users::Definition) -> Result<()> {
        self.dry_run.put_user(&user.name)?;
        let change = user.change(self.broker)?;
        self.then(|target| Ok(target.broker.put_user(&user.name, change)?.durable_at))
    }

    fn vhost(&mut self, vhost: impl std::borrow::Borrow<vhosts::Definition> + 'a) -> Result<()> {
        let given = vhost.borrow();
        given.check()?;
        self.dry_run.put_vhost(&given.name, |spec| drop(given.apply(spec)))?;
        self.then(move |target| {
            let given = vhost.borrow();
            Ok(target.broker.put_vhost(&given.name, |spec| drop(given.apply(spec)))?.durable_at)
        })
    }

    fn permission(&mut self, given: &'a permissions::Definition) -> Result<()> {
        let (vhost, permission) = (self.vhost_of(&given.vhost)?, given.permission()?);
        self.dry_run.set_permission(vhost, &given.user)?;
        self.then(move |target| Ok(target.broker.set_permission(vhost, &given.user, Some(permission))?.durable_at))
    }

    fn topic_permission(&mut self, given: &'a permissions::TopicDefinition) -> Result<()> {
        let (vhost, user, exchange, permission) =
            (self.vhost_of(&given.vhost)?, &given.user, &given.exchange, given.permission());
        self.dry_run.set_topic_permission(vhost, user, exchange, &permission)?;
        self.then(move |target| {
            Ok(target.broker.set_topic_permission(vhost, user, exchange, Some(permission))?.durable_at)
        })
    }

    fn global_parameter(&mut self, given: &'a parameters::Definition) -> Result<()> {
        // This identifies the cluster that the file came from.
        if &*given.name == "internal_cluster_id" {
            return Ok(());
        }
        let value = given.global_value(&given.name)?;
        self.then(|target| Ok(target.broker.set_global_parameter(&given.name, Some(value)).durable_at))
    }

    fn parameter(&mut self, given: &'a parameters::Definition) -> Result<()> {
        let (vhost, value) = (self.vhost_of(&given.vhost)?, given.value.get().as_bytes());
        match &*given.component {
            parameters::LIMITS => self.vhost(vhosts::Definition::limits(vhost.into(), json::parse(value)?)),
            parameters::OPERATOR_POLICY => self.policy(vhost, &given.name, &json::parse(value)?, PolicyKind::Operator),
            other => Err(parameters::unsupported(other)),
        }
    }

    fn policy(&mut self, vhost: &'a str, name: &'a str, given: &policies::Definition, kind: PolicyKind) -> Result<()> {
        let policy = given.policy(name, kind)?;
        self.policies.entry(vhost).or_default().push((kind, name.into(), Some(policy)));
        Ok(())
    }

    fn regular_policy(&mut self, given: &'a policies::Definition) -> Result<()> {
        let vhost = self.vhost_of(&given.vhost)?;
        self.policy(vhost, &given.name, given, PolicyKind::Regular)
    }

    fn exchange(&mut self, given: &'a exchanges::Definition) -> Result<()> {
        if is_built_in(&given.name) {
            return Ok(());
        }
        let (vhost, spec) = (self.vhost_of(&given.vhost)?, given.spec());
        self.dry_run.declare_exchange(vhost, &spec)?;
        self.then(move |target| {
            let session = target.session(vhost)?;
            let existed = session.vhost().exchange(&spec.name).is_some();
            unless_it_differs(session.declare_exchange(spec), existed)
        })
    }

    fn queue(&mut self, given: &'a queues::Definition) -> Result<()> {
        if !given.name.is_empty() && is_built_in(&given.name) {
            return Ok(());
        }
        let (vhost, spec) = (self.vhost_of(&given.vhost)?, given.spec());
        self.dry_run.declare_queue(vhost, &spec)?;
        self.then(move |target| {
            let (now, session) = (target.broker.now(), target.session(vhost)?);
            let existed = session.vhost().queue(&spec.name).is_some();
            unless_it_differs(session.declare_queue(spec, now), existed)
        })
    }

    fn binding(&mut self, given: &'a bindings::Definition) -> Result<()> {
        let (vhost, binding) = (self.vhost_of(&given.vhost)?, given.binding()?);
        if given.source.is_empty() || binding.destination_kind == Kind::Queue && given.destination.starts_with("amq.") {
            return Ok(());
        }
        self.dry_run.bind(vhost, &binding)?;
        self.then(move |target| Ok(target.session(vhost)?.bind(binding)?.durable_at))
    }
}

fn failure(context: impl fmt::Display, error: Error) -> Error {
    Error::bad_request(format!("{context}: {}", error.reason))
}

/// Imports into the vhosts that the file names, or just the contents of one into `only_vhost`. Returns when all of it is
/// durable.
pub(crate) fn import(broker: &Arc<Broker>, json: &[u8], only_vhost: Option<&str>) -> Result<Position> {
    let file: File = json::parse(json)?;
    let mut plan =
        Plan { broker, only_vhost, dry_run: DryRun::new(broker), steps: Vec::new(), policies: BTreeMap::new() };
    if only_vhost.is_none() {
        plan.add_all("users", &file.users, Plan::user)?;
        plan.add_all("vhosts", &file.vhosts, Plan::vhost)?;
        plan.add_all("permissions", &file.permissions, Plan::permission)?;
        plan.add_all("topic_permissions", &file.topic_permissions, Plan::topic_permission)?;
        plan.add_all("global_parameters", &file.global_parameters, Plan::global_parameter)?;
    }
    // Policies come before queues, because each new policy is matched against every queue there is.
    plan.add_all("parameters", &file.parameters, Plan::parameter)?;
    plan.add_all("policies", &file.policies, Plan::regular_policy)?;
    for (vhost, changes) in std::mem::take(&mut plan.policies) {
        plan.then(move |target| Ok(target.session(vhost)?.vhost().set_policies(changes)?.durable_at))?;
    }
    plan.add_all("exchanges", &file.exchanges, Plan::exchange)?;
    plan.add_all("queues", &file.queues, Plan::queue)?;
    plan.add_all("bindings", &file.bindings, Plan::binding)?;

    let mut target = Target { broker, sessions: HashMap::new() };
    plan.steps.into_iter().try_fold(Position::default(), |durable_at, step| match step(&mut target) {
        Ok(position) => Ok(durable_at.max(position)),
        Err(error) => Err(failure("only a part was imported, because the broker changed meanwhile", error.into())),
    })
}
