//! The first start with policies that version 0.1.0 stored.
//!
//! That version chose and merged policies by other rules than RabbitMQ's. Under today's, another policy can take over
//! a queue, with a lower limit. So the queues are opened under the old rules, and change over only if that costs no message.

use std::sync::Arc;

use crate::model::policy::{AppliedPolicies, Policies, PolicyKind};
use crate::model::queue_settings::{QueueSettings, TtlReach};
use crate::queue::forecast::Forecast;
use crate::queue::report::QueueReport;
use crate::stored::keys::Key;
use crate::vhost::Vhost;

fn names(applied: &AppliedPolicies) -> [Option<&str>; 2] {
    [&applied.policy, &applied.operator_policy].map(|policy| policy.as_ref().map(|policy| &*policy.name))
}

/// A queue that could lose messages under today's rules.
#[derive(Debug, thiserror::Error)]
#[error(
    "this version chooses policies as RabbitMQ does, and under '{policies}' the {queue} could lose some of its \
     {messages} messages. Nothing has changed: start version 0.1.0, and change that policy or drain the queue"
)]
pub struct UnsafeUpgrade {
    queue: String,
    policies: String,
    messages: u64,
}

/// Call this before the vhost's queues are restored.
pub(crate) fn note_old_policy(vhost: &Vhost) {
    Arc::make_mut(&mut vhost.topology.write().policies).are_from_0_1_0 = true;
}

/// Changes nothing, so after an error version 0.1.0 can go on with the data.
pub(crate) fn check(vhost: &Vhost) -> Result<(), UnsafeUpgrade> {
    let topology = vhost.topology.read();
    if !topology.policies.are_from_0_1_0 {
        return Ok(());
    }
    let todays = Policies { are_from_0_1_0: false, ..Policies::clone(&topology.policies) };
    for queue in topology.graph.queues.values().map(|node| &node.queue) {
        let [before, after] =
            [&*topology.policies, &todays].map(|policies| policies.applied_to(queue.name(), Some(queue.queue_type())));
        let settings = QueueSettings::resolve(queue.queue_type(), &queue.arguments(), &after);
        if Forecast::of(queue, &settings, TtlReach::LaterMessages, vhost.context.clock.now()).is_risky() {
            let policies = Vec::from_iter(names(&after).into_iter().flatten()).join("' and '");
            let messages = QueueReport::brief(queue).map_or(0, |report| report.all_messages);
            return Err(UnsafeUpgrade { queue: queue.resource().to_string(), policies, messages });
        }
        if settings != QueueSettings::resolve(queue.queue_type(), &queue.arguments(), &before) {
            let ([policy_before, _], [policy, operator_policy]) = (names(&before), names(&after));
            tracing::warn!(vhost = ?vhost.name, queue = ?queue.name(), ?policy_before, ?policy, ?operator_policy, "a queue's settings change, as its policies now mean what they do in RabbitMQ");
        }
    }
    Ok(())
}

/// Stores the policies again, which marks them as today's.
pub(crate) fn carry_out(vhost: &Vhost) {
    let upgraded = vhost.edit(false, |topology, edit| {
        if std::mem::take(&mut Arc::make_mut(&mut topology.policies).are_from_0_1_0) {
            for kind in [PolicyKind::Regular, PolicyKind::Operator] {
                for (name, policy) in &topology.policies.by_kind[kind as usize] {
                    edit.changes
                        .push(Key::Policy { vhost: vhost.name.clone(), kind, name: name.clone() }.set(&**policy));
                }
            }
            for (_, exchange) in &mut topology.graph.exchanges.slots {
                exchange.apply_policies(topology.policies.applied_to(&exchange.spec.name, None));
            }
            for queue in topology.graph.queues.values().map(|node| &node.queue) {
                let policies = topology.policies.applied_to(queue.name(), Some(queue.queue_type()));
                vhost.update_queue(topology, edit, queue, (None, policies), TtlReach::LaterMessages);
            }
        }
        Ok(())
    });
    let _ = upgraded.expect("no vhost is deleted during the start");
}
