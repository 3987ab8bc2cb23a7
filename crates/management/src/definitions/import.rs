//! Applying definitions. Each object is checked against a dry run and becomes a step; no step runs until all are made.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use leveret_codec::{Exception, ReplyCode};
use leveret_core::{
    Actor, Broker, DryRun, Hashing, Kind, Name, Permission, PolicyChange, PolicyKind, Position, Session, VhostSpec,
};
use serde::Deserialize;

use crate::api::{Source, bindings, exchanges, parameters, permissions, policies, queues, users, vhosts};
use crate::http::{Error, Result};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct File {
    rabbit_version: Option<String>,
    rabbitmq_version: Option<String>,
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

impl File {
    pub(super) fn vhost_names(&self) -> impl Iterator<Item = &Name> {
        self.vhosts.iter().map(|vhost| &vhost.name)
    }

    /// That of a user's hash which names none.
    fn hashing(&self, broker: &Broker) -> Hashing {
        let version = self.rabbitmq_version.as_ref().or(self.rabbit_version.as_ref());
        match version.and_then(|version| version.get(..4)) {
            Some("3.0." | "3.1." | "3.2." | "3.3." | "3.4." | "3.5.") => Hashing::Md5,
            _ => users::rabbitmq_hashing(broker),
        }
    }
}

/// Only the broker makes queues and exchanges with these names. Like RabbitMQ, an import passes over them.
pub(crate) fn is_built_in(name: &str) -> bool {
    name.is_empty() || name.starts_with("amq.")
}

/// The broker, and the operator's session in each vhost that has been used.
struct Target<'a> {
    broker: &'a Arc<Broker>,
    actor: Actor,
    sessions: HashMap<Name, Session>,
}

impl Target<'_> {
    fn session(&mut self, vhost: &str) -> Outcome<&Session> {
        if !self.sessions.contains_key(vhost) {
            self.sessions.insert(vhost.into(), self.broker.session(None, vhost)?.on_behalf_of(self.actor.clone()));
        }
        Ok(&self.sessions[vhost])
    }
}

type Outcome<T> = std::result::Result<T, Exception>;
type Step<'a> = Box<dyn FnOnce(&mut Target<'_>) -> Outcome<Position> + 'a>;

/// An import that has been checked.
pub(crate) struct Import<'a> {
    broker: &'a Arc<Broker>,
    actor: Actor,
    hashing: Hashing,
    /// Those that come with new users: vhost, user and permission.
    first_permissions: Vec<(&'a str, &'a str, Permission)>,
    /// The vhost that the request names, which overrides those in the file.
    only_vhost: Option<&'a str>,
    dry_run: DryRun<'a>,
    steps: Vec<Step<'a>>,
    /// By vhost, because each vhost's are set in one step.
    policies: BTreeMap<&'a str, Vec<PolicyChange>>,
}

/// An existing queue or exchange is kept as it is, as in RabbitMQ: it may hold messages, or be in use.
fn unless_it_differs(declared: Outcome<Position>, existed: bool) -> Outcome<Position> {
    match declared {
        Err(error) if existed && matches!(error.code, ReplyCode::PreconditionFailed | ReplyCode::ResourceLocked) => {
            tracing::warn!(difference = ?error.detail, "an import left an existing object as it is");
            Ok(Position::default())
        }
        declared => declared,
    }
}

impl<'a> Import<'a> {
    fn then(&mut self, step: impl FnOnce(&mut Target<'_>) -> Outcome<Position> + 'a) -> Result<()> {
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
        let change = user.replacement(self.broker, self.hashing)?;
        let permissions = change.first_permissions(self.broker).into_iter();
        self.first_permissions.extend(permissions.map(|(vhost, permission)| (vhost, &*user.name, permission)));
        self.then(move |target| Ok(change.store(target.broker, &target.actor)?.durable_at))
    }

    fn change_vhost(&mut self, name: &'a str, change: impl Fn(&mut VhostSpec) + 'a) -> Result<()> {
        self.dry_run.put_vhost(name, &change)?;
        self.then(move |target| Ok(target.broker.put_vhost(&target.actor, name, change)?.durable_at))
    }

    fn vhost(&mut self, given: &'a vhosts::Definition) -> Result<()> {
        given.check()?;
        let is_new = self.dry_run.require_vhost(&given.name).is_err();
        self.change_vhost(&given.name, |spec| drop(given.import(spec)))?;
        // As with a PUT, its creator gets in. The file's own permissions come later, and can narrow that.
        let Some(Actor::User(creator)) = is_new.then(|| self.actor.clone()) else { return Ok(()) };
        self.then(move |target| {
            Ok(target.broker.set_permission(&target.actor, &given.name, &creator, Some(Permission::full()))?.durable_at)
        })
    }

    fn grant(&mut self, vhost: &'a str, user: &'a str, permission: Permission) -> Result<()> {
        self.dry_run.set_permission(vhost, user)?;
        self.then(move |target| {
            Ok(target.broker.set_permission(&target.actor, vhost, user, Some(permission))?.durable_at)
        })
    }

    fn permission(&mut self, given: &'a permissions::Definition) -> Result<()> {
        let vhost = self.vhost_of(&given.vhost)?;
        self.grant(vhost, &given.user, given.permission()?)
    }

    fn topic_permission(&mut self, given: &'a permissions::TopicDefinition) -> Result<()> {
        let (vhost, user, exchange, permission) =
            (self.vhost_of(&given.vhost)?, &given.user, &given.exchange, given.permission());
        self.dry_run.set_topic_permission(vhost, user, exchange, &permission)?;
        self.then(move |target| {
            Ok(target.broker.set_topic_permission(&target.actor, vhost, user, exchange, Some(permission))?.durable_at)
        })
    }

    fn global_parameter(&mut self, given: &'a parameters::Definition) -> Result<()> {
        // This identifies the cluster that the file came from.
        if &*given.name == "internal_cluster_id" {
            return Ok(());
        }
        let value = given.global_value(&given.name)?;
        self.then(|target| Ok(target.broker.set_global_parameter(&target.actor, &given.name, Some(value)).durable_at))
    }

    fn parameter(&mut self, given: &'a parameters::Definition) -> Result<()> {
        let (vhost, value) = (self.vhost_of(&given.vhost)?, given.value.get().as_bytes());
        let mut add_policy =
            |kind| self.policy(vhost, &given.name, &policies::Definition::from_parameter(value, kind)?, kind);
        match &*given.component {
            parameters::LIMITS => {
                let limits = parameters::read_limits(value)?;
                self.change_vhost(vhost, move |spec| spec.limits = limits)
            }
            parameters::POLICY => add_policy(PolicyKind::Regular),
            parameters::OPERATOR_POLICY => add_policy(PolicyKind::Operator),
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
        let (vhost, spec) = (self.vhost_of(&given.vhost)?, given.spec(Source::File));
        self.dry_run.declare_exchange(vhost, &spec)?;
        self.then(move |target| {
            let session = target.session(vhost)?;
            let existed = session.vhost().exchange(&spec.name).is_some();
            unless_it_differs(session.declare_exchange(spec).map(|declared| declared.durable_at), existed)
        })
    }

    fn queue(&mut self, given: &'a queues::Definition) -> Result<()> {
        if !given.name.is_empty() && is_built_in(&given.name) {
            return Ok(());
        }
        let (vhost, spec) = (self.vhost_of(&given.vhost)?, given.spec(Source::File));
        self.dry_run.declare_queue(vhost, &spec)?;
        self.then(move |target| {
            let session = target.session(vhost)?;
            let existed = session.vhost().queue(&spec.name).is_some();
            unless_it_differs(given.create(session), existed)
        })
    }

    fn binding(&mut self, given: &'a bindings::Definition) -> Result<()> {
        let (vhost, binding) = (self.vhost_of(&given.vhost)?, given.binding()?);
        if binding.source.is_empty() || binding.destination_kind == Kind::Queue && given.destination.starts_with("amq.")
        {
            return Ok(());
        }
        self.dry_run.bind(vhost, &binding)?;
        self.then(move |target| Ok(target.session(vhost)?.bind(binding)?.durable_at))
    }
}

fn failure(context: impl fmt::Display, error: Error) -> Error {
    Error::bad_request(format!("{context}: {}", error.reason))
}

impl<'a> Import<'a> {
    /// For the vhosts that the file names, or for just the contents of one to go into `only_vhost`.
    pub(crate) fn plan(
        broker: &'a Arc<Broker>,
        actor: &Actor,
        file: &'a File,
        only_vhost: Option<&'a str>,
    ) -> Result<Self> {
        let mut plan = Self {
            broker,
            actor: actor.clone(),
            hashing: file.hashing(broker),
            first_permissions: Vec::new(),
            only_vhost,
            dry_run: DryRun::new(broker),
            steps: Vec::new(),
            policies: BTreeMap::new(),
        };
        if only_vhost.is_none() {
            plan.add_all("users", &file.users, Self::user)?;
            plan.add_all("vhosts", &file.vhosts, Self::vhost)?;
            for (vhost, user, permission) in std::mem::take(&mut plan.first_permissions) {
                plan.grant(vhost, user, permission).map_err(|error| failure("nothing was imported: users", error))?;
            }
            plan.add_all("permissions", &file.permissions, Self::permission)?;
            plan.add_all("topic_permissions", &file.topic_permissions, Self::topic_permission)?;
            plan.add_all("global_parameters", &file.global_parameters, Self::global_parameter)?;
        }
        plan.add_all("parameters", &file.parameters, Self::parameter)?;
        plan.add_all("policies", &file.policies, Self::regular_policy)?;
        // Policies come after exchanges, as in RabbitMQ, and before queues, which must never be without them.
        plan.add_all("exchanges", &file.exchanges, Self::exchange)?;
        for (vhost, changes) in plan.policies.clone() {
            plan.then(move |target| {
                let actor = target.actor.clone();
                Ok(target.session(vhost)?.vhost().set_policies(&actor, &changes)?.durable_at)
            })?;
        }
        plan.add_all("queues", &file.queues, Self::queue)?;
        plan.add_all("bindings", &file.bindings, Self::binding)?;
        Ok(plan)
    }

    /// By vhost.
    pub(crate) fn policies(&self) -> &BTreeMap<&'a str, Vec<PolicyChange>> {
        &self.policies
    }

    /// Returns when all of it is durable.
    pub(crate) fn carry_out(self) -> Result<Position> {
        let mut target = Target { broker: self.broker, actor: self.actor, sessions: HashMap::new() };
        self.steps.into_iter().try_fold(Position::default(), |durable_at, step| match step(&mut target) {
            Ok(position) => Ok(durable_at.max(position)),
            Err(error) => Err(failure("only a part was imported, because the broker changed meanwhile", error.into())),
        })
    }
}
