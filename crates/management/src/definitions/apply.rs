//! `apply`: making the topology match a file. Nothing is changed unless all of it can be.

use leveret_core::definitions::wanted::{ApplyOptions, Mode};
use leveret_core::model::effects::Effects;
use serde_json::json;

use super::{File, Job, spelling};
use crate::http::{Call, Reply, Result};
use crate::json;

pub(crate) fn post(call: &Call) -> Result<Reply> {
    call.allow_only_queries(&["dry_run", "prune", "force"])?;
    let options = ApplyOptions { prunes: call.strict_flag("prune")?, is_forced: call.strict_flag("force")? };
    let is_dry_run = call.strict_flag("dry_run")?;
    let job = Job::of_call(call, Mode::Apply(options));

    let file: File = json::parse(&call.body)?;
    let ignored = {
        let lists = json::parse(&call.body)?;
        spelling::check_fields(&lists, call.broker().config().default_queue_type)
            .map_err(|failure| job.refusal(failure))?;
        spelling::ignored_lists(&lists)?
    };
    let wanted = job.read(&file)?;
    let plan = job.plan(&wanted)?;

    let is_applied = !is_dry_run && plan.report().conflicts.is_empty();
    let mut answer = json!(plan.report());
    answer["applied"] = is_applied.into();
    answer["ignored"] = ignored.into();
    let reply = Reply::json(answer);
    if !is_applied {
        return Ok(reply);
    }
    Ok(reply.after(Effects { durable_at: job.carry_out(&plan)?, ..Effects::default() }))
}
