//! Changing a queue in place.

use axum::http::StatusCode;
use leveret_core::definitions::report::describe_loss;
use leveret_core::inspect::losses::foresee;
use leveret_core::session::reconfigure::Reconfiguration;
use serde::Deserialize;

use super::preview::reply_with;
use crate::http::{Call, Error, Reply, Result, wait_for};
use crate::json::GivenTable;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Update {
    /// Null removes one.
    arguments: GivenTable,
}

pub(crate) fn update(call: &Call) -> Result<Reply> {
    call.allow_only_queries(&["dry_run", "force"])?;
    let is_dry_run = call.strict_flag("dry_run")?;
    let is_forced = call.strict_flag("force")?;
    let session = call.session()?;
    let change = Reconfiguration::of_queue(call.parameter("queue"), call.json::<Update>()?.arguments.0);
    let losses = wait_for(foresee(&session, &change))?;
    if is_dry_run {
        return Ok(reply_with(&losses));
    }
    if !losses.is_empty() && !is_forced {
        let reasons: Vec<_> = losses.iter().map(describe_loss).collect();
        let reason = format!("nothing was changed: {}; that takes --force", reasons.join(", and "));
        return Err(Error::new(StatusCode::CONFLICT, reason));
    }
    Ok(Reply::changed(session.reconfigure(&change, &losses)?.durable_at))
}
