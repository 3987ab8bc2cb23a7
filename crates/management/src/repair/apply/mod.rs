//! Making the topology match a definitions file. Nothing is changed unless all of it can be.

mod describe;
mod plan;
mod wanted;

use leveret_core::Effects;
use serde_json::json;

use self::plan::{Plan, Pruning};
use self::wanted::{File, Wanted};
use crate::http::{Call, Error, Reply, Result};

/// A flag that is misspelt must not turn a rehearsal into the real thing.
fn flag(call: &Call, name: &str) -> Result<bool> {
    let given = call.query(name).map_or(Ok(false), str::parse);
    given.map_err(|_| Error::bad_request(format!("{name} must be true or false")))
}

pub(crate) fn post(call: &Call) -> Result<Reply> {
    call.allow_only_queries(&["dry_run", "prune", "force"])?;
    let (broker, file) = (call.broker(), crate::json::parse::<File>(&call.body)?);
    let (ignored, wanted) = (file.ignored_lists()?, Wanted::read(broker, &file, call.optional("vhost"))?);
    let pruning = match (flag(call, "prune")?, flag(call, "force")?) {
        (false, _) => Pruning::Nothing,
        (true, false) => Pruning::WhatIsEmpty,
        (true, true) => Pruning::Everything,
    };
    let plan = Plan::new(broker, &wanted, pruning);
    let applied = !flag(call, "dry_run")? && plan.conflicts.is_empty();
    let reply = Reply::json(json!({
        "applied": applied,
        "changes": plan.changes,
        "kept": plan.kept,
        "conflicts": plan.conflicts,
        "ignored": ignored,
    }));
    if !applied {
        return Ok(reply);
    }
    let mut durable_at = plan.carry_out()?;
    if pruning != Pruning::Nothing {
        // An auto-delete exchange that the file wants has gone with its last binding, if that was pruned.
        durable_at = durable_at.max(Plan::new(broker, &wanted, Pruning::Nothing).carry_out()?);
    }
    Ok(reply.after(Effects { durable_at, ..Effects::default() }))
}
