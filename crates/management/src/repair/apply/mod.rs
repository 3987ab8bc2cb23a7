//! Making the topology match a definitions file. Nothing is changed unless all of it can be.

mod describe;
mod plan;
mod spelling;
mod wanted;

use leveret_core::Effects;
use serde_json::json;

use self::plan::{Options, Plan};
use self::wanted::{File, Wanted};
use crate::http::{Call, Reply, Result};

pub(crate) fn post(call: &Call) -> Result<Reply> {
    call.allow_only_queries(&["dry_run", "prune", "force"])?;
    let options = Options { prunes: call.strict_flag("prune")?, is_forced: call.strict_flag("force")? };
    let is_dry_run = call.strict_flag("dry_run")?;
    let file = crate::json::parse::<File>(&call.body)?;
    spelling::check_fields(&call.body)?;
    let (ignored, wanted) = (file.ignored_lists()?, Wanted::read(call.broker(), &file, call.optional("vhost"))?);
    let plan = Plan::new(call, &wanted, options);
    let applied = !is_dry_run && plan.conflicts.is_empty();
    let reply = Reply::json(json!({
        "applied": applied,
        "changes": plan.changes,
        "losses": plan.losses,
        "kept": plan.kept,
        "conflicts": plan.conflicts,
        "ignored": ignored,
    }));
    if !applied {
        return Ok(reply);
    }
    let mut durable_at = plan.carry_out()?;
    if options.prunes {
        // An auto-delete exchange that the file wants has gone with its last binding, if that was pruned.
        durable_at = durable_at.max(Plan::new(call, &wanted, Options { prunes: false, ..options }).carry_out()?);
    }
    Ok(reply.after(Effects { durable_at, ..Effects::default() }))
}
