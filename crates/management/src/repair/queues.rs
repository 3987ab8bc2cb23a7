//! Changing a queue in place.

use serde::Deserialize;

use crate::http::{Call, Reply, Result};
use crate::json::GivenTable;

#[derive(Deserialize)]
struct Update {
    /// Null removes one.
    arguments: GivenTable,
}

pub(crate) fn update(call: &Call) -> Result<Reply> {
    let (session, queue) = (call.session()?, call.parameter("queue"));
    let updated = session.update_queue(queue, &call.json::<Update>()?.arguments.0)?;
    tracing::info!(user = ?call.caller.name(), vhost = ?session.vhost().name(), ?queue, "queue updated");
    Ok(Reply::changed(updated.durable_at))
}
