//! Changing live queues' arguments and a vhost's policies.

use std::collections::BTreeMap;

use leveret_codec::Exception;

use super::{Loss, Session};
use crate::audit::LogEntry;
use crate::policy::Policies;
use crate::queue::settings::{self, Settings};
use crate::vhost::Revision;
use crate::{Applied, Arguments, Done, Kind, Name, PolicyChange, Queue, Right, TtlReach};

/// Changes that take effect together.
#[derive(Clone, Debug, Default)]
pub struct Reconfiguration {
    /// The right to make these is the caller's to check.
    pub policies: Vec<PolicyChange>,
    /// By queue, the arguments to set. A void value removes one.
    pub updates: BTreeMap<Name, Arguments>,
    pub ttl_reach: TtlReach,
}

impl Reconfiguration {
    pub fn of_queue(name: &str, changes: Arguments) -> Self {
        Self { updates: [(name.into(), changes)].into(), ..Self::default() }
    }
}

impl Session {
    /// The arguments that a queue would have after `changes`, under `policies`, if this user may make them.
    fn revised(&self, queue: &Queue, changes: &Arguments, policies: &Applied) -> Result<Arguments, Exception> {
        queue.require_owner(self.client_id())?;
        let (current, resource) = (queue.arguments(), queue.resource());
        let wanted = current.with(changes)?;
        settings::require_changeable(&current, &wanted, resource)?;
        self.require_dead_lettering(&wanted, resource)?;
        settings::validate(queue.queue_type(), &wanted, resource)?;
        let [old, new] =
            [&current, &wanted].map(|arguments| Settings::resolve(queue.queue_type(), arguments, policies));
        self.require_resettling(queue, &old, &new)?;
        Ok(wanted)
    }

    /// Each updated queue with its new arguments. The checks read the topology, so they come before it is locked.
    pub(super) fn plan(&self, change: &Reconfiguration) -> Result<Planned, Exception> {
        let policies = self.vhost.policies_after(&change.policies)?;
        let mut arguments = BTreeMap::new();
        for (name, changes) in &change.updates {
            self.require(Right::Configure, Kind::Queue, name)?;
            let queue = self.vhost.existing_queue(name)?;
            let applied = policies.applied_to(name, Some(queue.queue_type()));
            arguments.insert(
                name.clone(),
                Revision { wanted: self.revised(&queue, changes, &applied)?, from: queue.arguments(), queue },
            );
        }
        Ok(Planned { policies, arguments })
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

pub(super) struct Planned {
    policies: Policies,
    pub(super) arguments: BTreeMap<Name, Revision>,
}

impl Planned {
    pub(super) fn settings_of(&self, queue: &Queue) -> Settings {
        let revised = self.arguments.get(queue.name()).map(|revision| revision.wanted.clone());
        let applied = self.policies.applied_to(queue.name(), Some(queue.queue_type()));
        Settings::resolve(queue.queue_type(), &revised.unwrap_or_else(|| queue.arguments()), &applied)
    }
}
