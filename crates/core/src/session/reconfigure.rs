//! Changing live queues' arguments and a vhost's policies.

use std::collections::BTreeMap;

use leveret_codec::Exception;
use serde::Serialize;

use crate::model::arguments::Arguments;
use crate::model::audit::LogEntry;
use crate::model::effects::Done;
use crate::model::names::{Kind, Name};
use crate::model::permission::Right;
use crate::model::policy::{AppliedPolicies, Policies, PolicyChange};
use crate::model::queue_settings;
use crate::model::queue_settings::{QueueSettings, TtlReach};
use crate::queue::Queue;
use crate::session::Session;
use crate::vhost::reconfigure::Revision;

/// Changes that take effect together.
#[derive(Clone, Debug, Default)]
pub struct Reconfiguration {
    /// The right to make these is the caller's to check.
    pub policies: Vec<PolicyChange>,
    /// By queue, the arguments to set. A void value removes one.
    pub updates: BTreeMap<Name, Arguments>,
    /// Whether a shorter time to live also applies to the messages that are queued already.
    pub ttl_reach: TtlReach,
}

impl Reconfiguration {
    /// Changes the arguments of one queue, and no policy.
    pub fn of_queue(name: &str, changes: Arguments) -> Self {
        Self { updates: [(name.into(), changes)].into(), ..Self::default() }
    }
}

/// The messages that a change of settings would take out of one queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Loss {
    /// The name of the queue's vhost.
    pub vhost: Name,
    /// The queue that would lose them.
    pub queue: Name,
    /// How many would go, as things are now.
    pub messages: u64,
    /// If not, they are destroyed.
    pub dead_lettered: bool,
}

impl Session {
    /// The arguments that a queue would have after `changes`, under `policies`, if this user may make them.
    fn revised(&self, queue: &Queue, changes: &Arguments, policies: &AppliedPolicies) -> Result<Arguments, Exception> {
        queue.require_owner(self.client_id())?;
        let current = queue.arguments();
        let resource = queue.resource();
        let wanted = current.with(changes)?;
        queue_settings::require_changeable(&current, &wanted, resource)?;
        if let Some(exchange) = queue_settings::dead_letter_exchange(&wanted, resource)? {
            self.require_dead_lettering(queue.name(), exchange)?;
        }
        queue_settings::validate(queue.queue_type(), &wanted, resource)?;
        let [old, new] =
            [&current, &wanted].map(|arguments| QueueSettings::resolve(queue.queue_type(), arguments, policies));
        self.require_reconfiguring(queue, &old, &new)?;
        Ok(wanted)
    }

    /// Each updated queue with its new arguments. The checks read the topology, so they come before it is locked.
    pub(crate) fn plan(&self, change: &Reconfiguration) -> Result<PlannedChange, Exception> {
        let policies = self.vhost.policies_after(&change.policies)?;
        let mut arguments = BTreeMap::new();
        for (name, changes) in &change.updates {
            self.require(Right::Configure, Kind::Queue, name)?;
            let queue = self.vhost.existing_queue(name)?;
            let applied = policies.applied_to(name, Some(queue.queue_type()));
            let wanted = self.revised(&queue, changes, &applied)?;
            arguments.insert(name.clone(), Revision { wanted, from: queue.arguments(), queue });
        }
        Ok(PlannedChange { policies, arguments })
    }

    /// Makes all the changes in one step, or none. `losses` are for the log.
    pub fn reconfigure(&self, change: &Reconfiguration, losses: &[Loss]) -> Result<Done<()>, Exception> {
        let revisions = self.plan(change)?.arguments.into_values().collect::<Vec<_>>();
        let Done { durable_at, .. } =
            self.vhost.reconfigure(&self.actor, &change.policies, &revisions, change.ttl_reach)?;
        for Loss { vhost, queue, messages, dead_lettered } in losses {
            let what = if *dead_lettered { "new settings dead-letter messages" } else { "new settings drop messages" };
            LogEntry::in_vhost(vhost, queue).messages(*messages).log(&self.actor, what);
        }
        Ok(Done { value: (), durable_at })
    }

    /// Lets applications redeclare a queue with arguments that it has had on another broker.
    pub fn remember_arguments(&self, name: &str, former: &[Arguments]) -> Result<Done<()>, Exception> {
        self.require(Right::Configure, Kind::Queue, name)?;
        self.vhost.remember_arguments(name, former)
    }
}

pub(crate) struct PlannedChange {
    policies: Policies,
    pub(crate) arguments: BTreeMap<Name, Revision>,
}

impl PlannedChange {
    pub(crate) fn settings_of(&self, queue: &Queue) -> QueueSettings {
        let revised = self.arguments.get(queue.name()).map(|revision| revision.wanted.clone());
        let applied = self.policies.applied_to(queue.name(), Some(queue.queue_type()));
        QueueSettings::resolve(queue.queue_type(), &revised.unwrap_or_else(|| queue.arguments()), &applied)
    }
}
