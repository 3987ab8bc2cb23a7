//! Changing the settings of what is live: policies, and the arguments of queues.
//!
//! A limit acts on a backlog as soon as it is set. So changes that belong together are made in one step: each queue
//! goes straight from its old settings to its new ones, and no dead letter is routed until all of them have.

use std::sync::Arc;

use leveret_codec::Exception;
use leveret_store::Change;

use crate::model::arguments::Arguments;
use crate::model::audit::{Actor, LogEntry};
use crate::model::effects::Done;
use crate::model::names::{Kind, refusal};
use crate::model::policy::{Policies, Policy, PolicyChange, PolicyKind};
use crate::model::queue_settings::TtlReach;
use crate::queue::Queue;
use crate::stored::keys::Key;
use crate::vhost::Vhost;
use crate::vhost::topology::{Edit, Topology};

/// New arguments for a queue, which have been checked.
pub(crate) struct Revision {
    pub(crate) queue: Arc<Queue>,
    /// What the queue had when they were checked.
    pub(crate) from: Arguments,
    pub(crate) wanted: Arguments,
}

fn validate(changes: &[PolicyChange]) -> Result<(), Exception> {
    changes.iter().try_for_each(|(kind, _, policy)| policy.as_ref().map_or(Ok(()), |policy| policy.validate(*kind)))
}

impl Vhost {
    /// Sorted by name.
    pub fn policies(&self, kind: PolicyKind) -> Vec<Arc<Policy>> {
        self.topology.read().policies.by_kind[kind as usize].values().cloned().collect()
    }

    /// The policies as they would be.
    pub(crate) fn policies_after(&self, changes: &[PolicyChange]) -> Result<Policies, Exception> {
        validate(changes)?;
        let mut policies = self.topology.read().policies.clone();
        for change in changes {
            policies.change(change);
        }
        Ok(policies)
    }

    /// Sets or removes policies as RabbitMQ does, for every queue and exchange. Returns whether any existed.
    pub fn set_policies(&self, actor: &Actor, changes: &[PolicyChange]) -> Result<Done<bool>, Exception> {
        self.reconfigure(actor, changes, &[], TtlReach::LaterMessages)
    }

    /// On an error nothing has changed. Returns whether any of the policies existed.
    pub(crate) fn reconfigure(
        &self,
        actor: &Actor,
        policies: &[PolicyChange],
        revisions: &[Revision],
        reach: TtlReach,
    ) -> Result<Done<bool>, Exception> {
        validate(policies)?;
        let Done { value: replaced, durable_at } = self.edit(false, |topology, edit| {
            for Revision { queue, from, .. } in revisions {
                let current = topology.graph.queues.get(queue.name()).map(|node| &node.queue);
                if !current.is_some_and(|current| Arc::ptr_eq(current, queue) && current.arguments() == *from) {
                    return Err(refusal(format!("{} has just been changed or deleted", queue.resource())));
                }
            }
            let mut replaced = Vec::new();
            for change @ (kind, name, policy) in policies {
                replaced.push(topology.policies.change(change));
                let key = Key::Policy { vhost: self.name.clone(), kind: *kind, name: name.clone() };
                edit.changes.push(key.set_or_remove(policy.as_ref()));
            }
            for Revision { queue, wanted, .. } in revisions {
                edit.changes.extend(self.reconfigure_queue(topology, queue, Some(wanted), reach));
            }
            if !policies.is_empty() {
                self.apply_policies(topology, edit, reach);
            }
            Ok(replaced)
        })?;

        for ((kind, name, policy), replaced) in policies.iter().zip(&replaced) {
            let kind = if *kind == PolicyKind::Operator { "operator policy" } else { "policy" };
            let entry = LogEntry::in_vhost(&self.name, name);
            match policy {
                _ if policy.as_ref() == replaced.as_deref() => {}
                Some(policy) => entry.detail(policy.to_string()).log(actor, &format!("{kind} set")),
                None => entry.log(actor, &format!("{kind} cleared")),
            }
        }
        for Revision { queue, from, wanted } in revisions {
            let change = format!("from [{from}] to [{wanted}]");
            LogEntry::in_vhost(&self.name, queue.name()).detail(change).log(actor, "queue updated");
        }
        Ok(Done { value: replaced.iter().any(Option::is_some), durable_at })
    }

    pub(crate) fn remember_arguments(&self, name: &str, former: &[Arguments]) -> Result<Done<()>, Exception> {
        self.edit(false, |topology, edit| {
            let node = topology.graph.queues.get(name).ok_or_else(|| self.resource(Kind::Queue, name).not_found())?;
            node.queue.remember_arguments(former);
            edit.changes.extend(topology.storing(&node.queue));
            Ok(())
        })
    }

    /// For a vhost that has no queues yet.
    pub(crate) fn restore_policy(&self, kind: PolicyKind, policy: Policy) {
        let mut topology = self.topology.write();
        topology.policies.by_kind[kind as usize].insert(policy.name.clone(), Arc::new(policy));
        topology.apply_policies_to_exchanges();
    }

    pub(super) fn apply_policies(&self, topology: &mut Topology, edit: &mut Edit, reach: TtlReach) {
        topology.apply_policies_to_exchanges();
        for node in topology.graph.queues.values() {
            edit.changes.extend(self.reconfigure_queue(topology, &node.queue, None, reach));
        }
    }

    /// Returns what is to be stored.
    fn reconfigure_queue(
        &self,
        topology: &Topology,
        queue: &Queue,
        arguments: Option<&Arguments>,
        reach: TtlReach,
    ) -> Option<Change> {
        let applied = topology.policies.applied_to(queue.name(), Some(queue.queue_type()));
        queue.reconfigure(arguments, applied, reach, self.context.clock.now()).then(|| topology.storing(queue))?
    }
}
