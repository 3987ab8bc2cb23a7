//! What RabbitMQ's own routes would cost in messages. Those cannot ask first, so the console asks here.

use leveret_core::inspect::losses::foresee;
use leveret_core::model::policy::PolicyChange;
use leveret_core::model::queue_settings::TtlReach;
use leveret_core::session::Session;
use leveret_core::session::reconfigure::{Loss, Reconfiguration};
use serde_json::json;

use crate::api::policies;
use crate::http::{Call, Reply, Result, wait_for};

pub(crate) fn reply_with(losses: &[Loss]) -> Reply {
    Reply::json(json!({ "losses": losses }))
}

/// Whoever may change a vhost's policies may see the lengths of its queues, so this checks no permission.
pub(crate) fn losses_in(call: &Call, vhost: &str, change: &Reconfiguration) -> Result<Vec<Loss>> {
    // A vhost that an import would create has nothing to lose.
    let Ok(session) = Session::open(call.broker(), None, vhost) else { return Ok(Vec::new()) };
    Ok(wait_for(foresee(&session, change))?)
}

fn preview_policy(call: &Call, policy: PolicyChange) -> Result<Reply> {
    let change = Reconfiguration { policies: vec![policy], ttl_reach: TtlReach::LaterMessages, ..Default::default() };
    Ok(reply_with(&losses_in(call, call.parameter("vhost"), &change)?))
}

pub(crate) fn put_policy<const IS_OPERATOR: bool>(call: &Call) -> Result<Reply> {
    preview_policy(call, policies::change(call, policies::kind(IS_OPERATOR), Some(call.json()?))?)
}

/// Deleting a policy can cost messages too, because a stricter one may then apply.
pub(crate) fn delete_policy<const IS_OPERATOR: bool>(call: &Call) -> Result<Reply> {
    preview_policy(call, policies::change(call, policies::kind(IS_OPERATOR), None)?)
}
