//! Making the topology match a definitions file. Nothing is changed unless all of it can be.

mod describe;
mod plan;
mod wanted;

use leveret_core::{Effects, Position};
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
        "changes": Vec::from_iter(plan.changes.iter().map(|(item, _)| item)),
        "kept": plan.kept,
        "conflicts": plan.conflicts,
        "ignored": ignored,
    }));
    if !applied {
        return Ok(reply);
    }
    let mut durable_at = carry_out(plan)?;
    if pruning != Pruning::Nothing {
        // An auto-delete exchange that the file wants has gone with its last binding, if that was pruned.
        durable_at = durable_at.max(carry_out(Plan::new(broker, &wanted, Pruning::Nothing))?);
    }
    Ok(reply.after(Effects { durable_at, ..Effects::default() }))
}

fn carry_out(plan: Plan<'_>) -> Result<Position> {
    plan.changes.into_iter().try_fold(Position::default(), |durable_at, (item, step)| match step() {
        Ok(position) => Ok(durable_at.max(position)),
        Err(error) => Err(Error::bad_request(format!(
            "only a part was applied, because the broker changed meanwhile: {} {}: {}",
            item.kind, item.name, error.detail
        ))),
    })
}
