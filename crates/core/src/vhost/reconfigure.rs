//! Changing the settings of what is live: policies, and the arguments of queues.
//!
//! A limit acts on a backlog as soon as it is set. So changes that belong together are made in one step: each queue
//! goes straight from its old settings to its new ones, and no dead letter is routed until all of them have.

use std::sync::Arc;

use leveret_codec::Exception;

use super::topology::Topology;
use super::{Done, PolicyChange, Vhost};
use crate::stored::Key;
use crate::{Arguments, Kind, Policy, PolicyKind, Queue};

impl Vhost {
    pub fn policies(&self, kind: PolicyKind) -> Vec<Arc<Policy>> {
        self.topology.read().policies.0[kind as usize].values().cloned().collect()
    }

    /// Sets or removes a policy, and applies the result to every queue and exchange. Returns whether there was one.
    pub fn set_policy(&self, kind: PolicyKind, name: &str, policy: Option<Policy>) -> Result<Done<bool>, Exception> {
        self.set_policies(vec![(kind, name.into(), policy)])
    }

    /// Makes several changes at once. Returns whether any of the policies existed.
    pub fn set_policies(&self, changes: Vec<PolicyChange>) -> Result<Done<bool>, Exception> {
        self.reconfigure(changes, &[], |queue, _| Ok(queue.arguments()))
    }

    /// Changes policies, and gives each queue in `updates` the arguments that `revise` makes of its changes. On an
    /// error nothing has changed. Returns whether any of the policies existed.
    pub(crate) fn reconfigure(
        &self,
        policies: Vec<PolicyChange>,
        updates: &[(&str, Arguments)],
        revise: impl Fn(&Queue, &Arguments) -> Result<Arguments, Exception>,
    ) -> Result<Done<bool>, Exception> {
        for (kind, _, policy) in &policies {
            policy.iter().try_for_each(|policy| policy.validate(*kind))?;
        }
        self.edit(false, |topology, edit| {
            let mut revised = Vec::new();
            for (name, changes) in updates {
                let node = topology.queues.get(name).ok_or_else(|| self.resource(Kind::Queue, name).not_found())?;
                revised.push((node.queue.clone(), revise(&node.queue, changes)?));
            }

            let (changes_policies, mut existed) = (!policies.is_empty(), false);
            for (kind, name, policy) in policies {
                let of_its_kind = &mut topology.policies.0[kind as usize];
                existed |= of_its_kind.remove(&name).is_some();
                edit.changes.push(Key::Policy { vhost: self.name.clone(), kind, name }.set_or_remove(policy.as_ref()));
                of_its_kind.extend(policy.map(|policy| (policy.name.clone(), Arc::new(policy))));
            }
            for (queue, arguments) in revised {
                let applied = topology.policies.applied_to(queue.name(), Some(queue.queue_type()));
                let record = queue.update(arguments, applied, self.context.clock.now());
                edit.changes.extend(queue.is_stored().then(|| topology.queue_key(queue.name()).set(&record)));
            }
            if changes_policies {
                self.apply_policies(topology);
            }
            Ok(existed)
        })
    }

    pub(crate) fn restore_policy(&self, kind: PolicyKind, policy: Policy) {
        let mut topology = self.topology.write();
        topology.policies.0[kind as usize].insert(policy.name.clone(), Arc::new(policy));
        self.apply_policies(&mut topology);
    }

    fn apply_policies(&self, topology: &mut Topology) {
        let (policies, now) = (&topology.policies, self.context.clock.now());
        for (_, exchange) in &mut topology.exchanges.slots {
            exchange.apply_policies(policies.applied_to(&exchange.spec.name, None));
        }
        for node in topology.queues.values() {
            node.queue.apply_policies(policies.applied_to(node.queue.name(), Some(node.queue.queue_type())), now);
        }
    }
}
