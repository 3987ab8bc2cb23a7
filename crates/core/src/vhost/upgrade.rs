//! The first start with policies that version 0.1.0 stored.
//!
//! That version chose and merged policies by other rules than RabbitMQ's. Under today's, another policy can take over
//! a queue, with a lower limit. So the queues are opened under the old rules, and change over only if that costs no message.

use super::Vhost;
use crate::policy::Policies;
use crate::queue::settings::Settings;
use crate::stored::Key;
use crate::{Applied, OpenError, PolicyKind, TtlReach};

fn names(applied: &Applied) -> [Option<&str>; 2] {
    [&applied.policy, &applied.operator_policy].map(|policy| policy.as_ref().map(|policy| &*policy.name))
}

impl Vhost {
    /// Call this before the vhost's queues are restored.
    pub(crate) fn note_policy_from_0_1_0(&self) {
        self.topology.write().policies.are_from_0_1_0 = true;
    }

    /// Changes nothing, so after an error version 0.1.0 can go on with the data.
    pub(crate) fn check_upgrade(&self) -> Result<(), OpenError> {
        let topology = self.topology.read();
        if !topology.policies.are_from_0_1_0 {
            return Ok(());
        }
        let todays = Policies { are_from_0_1_0: false, ..topology.policies.clone() };
        for queue in topology.queues.values().map(|node| &node.queue) {
            let [before, after] = [&topology.policies, &todays]
                .map(|policies| policies.applied_to(queue.name(), Some(queue.queue_type())));
            let settings = Settings::resolve(queue.queue_type(), &queue.arguments(), &after);
            if queue.forecast(&settings, TtlReach::LaterMessages, self.context.clock.now()).is_risky() {
                let policies = Vec::from_iter(names(&after).into_iter().flatten()).join("' and '");
                let messages = queue.brief_report().map_or(0, |report| report.all_messages);
                return Err(OpenError::PolicyChange { queue: queue.resource().to_string(), policies, messages });
            }
            if settings != Settings::resolve(queue.queue_type(), &queue.arguments(), &before) {
                let ([policy_before, _], [policy, operator_policy]) = (names(&before), names(&after));
                tracing::warn!(vhost = ?self.name, queue = ?queue.name(), ?policy_before, ?policy, ?operator_policy, "a queue's settings change, as its policies now mean what they do in RabbitMQ");
            }
        }
        Ok(())
    }

    /// Stores the policies again, which marks them as today's.
    pub(crate) fn upgrade(&self) {
        let upgraded = self.edit(false, |topology, edit| {
            if std::mem::take(&mut topology.policies.are_from_0_1_0) {
                for kind in [PolicyKind::Regular, PolicyKind::Operator] {
                    for (name, policy) in &topology.policies.by_kind[kind as usize] {
                        edit.changes
                            .push(Key::Policy { vhost: self.name.clone(), kind, name: name.clone() }.set(&**policy));
                    }
                }
                self.apply_policies(topology, edit, TtlReach::LaterMessages);
            }
            Ok(())
        });
        let _ = upgraded.expect("no vhost is deleted during the start");
    }
}
