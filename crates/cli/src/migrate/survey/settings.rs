//! Whether each queue will be the same queue at the target: its type, flags, arguments and policies.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Pair, Survey};
use crate::Failure;
use crate::json::entries;
use crate::migrate::endpoint::Endpoint;
use crate::migrate::policies::Policies;
use crate::migrate::queue::Queue;
use crate::migrate::report::Finding::{Change, Obstacle};
use crate::migrate::report::Report;
use crate::output::counted;

/// The way to let in a backlog that is over its limit is to raise these at the target.
const LENGTH_LIMITS: [&str; 2] = ["x-max-length", "x-max-length-bytes"];

impl Survey<'_> {
    pub(super) fn compare_queues(&self, queues: Vec<Queue>, report: &mut Report) -> Vec<Pair> {
        let at_source = Policies::new(&[&self.original]);
        let planned = Policies::new(&[&self.existing, &self.additions]);
        self.check_target_queues(&planned, report);

        let pair = |mut queue: Queue| {
            let finding = if self.options.excepts(&queue.name) { Change } else { Obstacle };
            let existing = self.target_queues.get(&queue.key());
            let mut at_target = existing.unwrap_or(&queue).clone();
            let future = planned.chosen_by_leveret(&at_target.listing, at_target.queue_type());
            at_target.by_policy = future.definition();

            let present = match queue.queue_type().filter(|_| !self.source.is_leveret()) {
                Some(queue_type) => at_source.chosen_by_rabbitmq(&queue.listing, queue_type),
                None => Some(at_source.reported(&queue.listing)),
            };
            queue.by_policy = present.map(|present| present.definition()).unwrap_or_default();
            let difference = match present {
                None => Some("matches operator policies of equal priority: give each its own priority".into()),
                Some(present) if queue.by_policy != at_target.by_policy => Some(format!(
                    "has {} at the source, and would have {} at the target: make them agree",
                    present.describe(),
                    future.describe()
                )),
                Some(_) => None,
            };
            for difference in declared_difference(&queue, &at_target).into_iter().chain(difference) {
                report.add(finding, format!("{queue} {difference}"));
            }
            Pair { queue, at_target, is_new: existing.is_none() }
        };
        queues.into_iter().map(pair).collect()
    }

    /// The source's policies also come to govern the queues that the target has already, and could drop their messages.
    fn check_target_queues(&self, planned: &Policies, report: &mut Report) {
        let present = Policies::new(&[&self.existing]);
        for queue in self.target_queues.values() {
            let future = planned.chosen_by_leveret(&queue.listing, queue.queue_type());
            if future.definition() == present.reported(&queue.listing).definition() {
                continue;
            }
            let change = format!("{queue} at the target would come under {}", future.describe());
            match queue.figure("messages") {
                0 => report.add(Change, change),
                count => {
                    let messages = counted(count, "message");
                    report.add(Obstacle, format!("{change}, and holds {messages}: empty it, or set that policy first"));
                }
            }
        }
    }
}

fn declared_difference(queue: &Queue, at_target: &Queue) -> Option<String> {
    if queue.kind() != at_target.kind() {
        return Some(format!("is of type {} at the target: delete it there", at_target.kind()));
    }
    if let Some(flag) =
        ["durable", "auto_delete", "exclusive"].into_iter().find(|flag| queue.is(flag) != at_target.is(flag))
    {
        return Some(format!("has {flag} = {} at the target: delete it there", at_target.is(flag)));
    }
    let ours = &queue.listing["arguments"];
    let theirs = &at_target.listing["arguments"];
    let is_raised = |name: &str| {
        let limit = |arguments: &Value| arguments[name].as_u64().unwrap_or(u64::MAX);
        LENGTH_LIMITS.contains(&name) && limit(theirs) > limit(ours)
    };
    let names = BTreeSet::from_iter(entries(ours).chain(entries(theirs)).map(|(name, _)| name.as_str()));
    let name =
        names.into_iter().find(|name| ours[name] != theirs[name] && *name != "x-queue-type" && !is_raised(name))?;
    let shown = |value: &Value| if value.is_null() { "not set".into() } else { value.to_string() };
    let ours = shown(&ours[name]);
    let theirs = shown(&theirs[name]);
    Some(format!("has another {name} at the target ({theirs}, against {ours}): update it or delete it there"))
}

/// After the import: fails unless the target has chosen the policies that the survey foresaw.
pub(in crate::migrate) fn confirm(target: &Endpoint, queues: &[Queue]) -> Result<(), Failure> {
    let policies = Policies::new(&[&target.get("/api/definitions")?]);
    let listed = BTreeMap::from_iter(target.queues()?.into_iter().map(|queue| (queue.key(), queue)));
    for queue in queues {
        let Some(at_target) = listed.get(&queue.key()) else { continue };
        let governing = policies.reported(&at_target.listing);
        if governing.definition() != queue.by_policy {
            let governing = governing.describe();
            return Err(
                format!("{queue} has {governing} at the target, unlike the source. No message was moved").into()
            );
        }
    }
    Ok(())
}
