//! What RabbitMQ's own routes would cost in messages. Those cannot ask first, so the console asks here.

use leveret_core::{Loss, PolicyChange, Reconfiguration, TtlReach};
use serde_json::json;

use crate::api::policies;
use crate::definitions;
use crate::http::{Call, Reply, Result, wait_for};

pub(super) fn count_messages(count: u64) -> String {
    format!("{count} message{}", if count == 1 { "" } else { "s" })
}

pub(super) fn describe(loss: &Loss) -> String {
    let fate = if loss.dead_lettered { "dead-letter" } else { "destroy" };
    format!("the new settings would {fate} {}", count_messages(loss.messages))
}

pub(super) fn reply_with(losses: &[Loss]) -> Reply {
    Reply::json(json!({ "losses": losses }))
}

/// Whoever may change a vhost's policies may see the lengths of its queues, so this takes no right of theirs.
fn losses_in(call: &Call, vhost: &str, policies: Vec<PolicyChange>) -> Result<Vec<Loss>> {
    // A vhost that an import would create has nothing to lose.
    let Ok(session) = call.broker().session(None, vhost) else { return Ok(Vec::new()) };
    Ok(wait_for(session.foresee(&Reconfiguration {
        policies,
        ttl_reach: TtlReach::LaterMessages,
        ..Reconfiguration::default()
    }))?)
}

pub(crate) fn put_policy<const IS_OPERATOR: bool>(call: &Call) -> Result<Reply> {
    let change = policies::change(call, policies::kind(IS_OPERATOR), Some(call.json()?))?;
    Ok(reply_with(&losses_in(call, call.parameter("vhost"), vec![change])?))
}

/// Without the policy, another may apply.
pub(crate) fn delete_policy<const IS_OPERATOR: bool>(call: &Call) -> Result<Reply> {
    let change = policies::change(call, policies::kind(IS_OPERATOR), None)?;
    Ok(reply_with(&losses_in(call, call.parameter("vhost"), vec![change])?))
}

pub(crate) fn import(call: &Call) -> Result<Reply> {
    let (file, mut losses) = (call.json()?, Vec::new());
    for (vhost, changes) in definitions::plan(call, &file)?.policies() {
        losses.extend(losses_in(call, vhost, changes.clone())?);
    }
    Ok(reply_with(&losses))
}
