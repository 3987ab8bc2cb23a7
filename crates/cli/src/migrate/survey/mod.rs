//! Looks at both brokers for whatever would lose, change or hold up messages, or widen someone's access, before
//! anything is changed. Whatever would stop the run is to be found here, so that a dry run finds it too.

mod access;
mod backlog;
mod connections;
mod routing;
mod settings;

use std::collections::{BTreeMap, BTreeSet};

use leveret_client::http::Method;
use leveret_management::BUILT_IN_PLUGINS;
use serde_json::Value;

pub(super) use self::backlog::loss_at_target;
pub(super) use self::settings::confirm;
use super::Options;
use super::definitions::{self, queue_objection};
use super::endpoint::Endpoint;
use super::queue::{Key, Queue};
use super::report::Finding::{LeftBehind, Obstacle};
use super::report::Report;
use super::stream::is_bookmark;
use crate::Failure;
use crate::json::{each, text};

pub(super) struct Plan {
    /// What is to be imported.
    pub(super) definitions: Value,
    /// Those whose messages are to be taken.
    pub(super) queues: Vec<Queue>,
    /// Every queue that the source had.
    pub(super) known: BTreeSet<Key>,
    pub(super) messages_left_behind: u64,
}

/// What the checks look at.
struct Survey<'a> {
    source: &'a Endpoint,
    target: &'a Endpoint,
    options: &'a Options,
    /// The source's definitions.
    original: Value,
    /// The target's definitions.
    existing: Value,
    /// The definitions that the target is to get.
    additions: Value,
    target_queues: BTreeMap<Key, Queue>,
}

/// A queue of the source, and the same queue as the target will have it.
struct Pair {
    queue: Queue,
    at_target: Queue,
    is_new: bool,
}

pub(super) fn run(source: &Endpoint, target: &Endpoint, options: &Options) -> Result<(Plan, Report), Failure> {
    let mut report = Report::default();
    let original = source.get("/api/definitions")?;
    let mut existing = target.get("/api/definitions")?;
    let mut queues = source.queues()?;
    let known = queues.iter().map(Queue::key).collect();
    queues.retain(|queue| options.covers(&queue.vhost) && !is_bookmark(queue));

    let mut additions = original.clone();
    definitions::adapt(&mut additions, &existing, options, &mut report)?;
    definitions::state_queue_types(&mut additions, &queues);
    match target.call(Method::POST, "/api/leveret/definitions/check", Some(&additions)) {
        Ok(defaults) => add_defaults(&mut existing, &defaults),
        Err(error) => report.add(Obstacle, format!("the definitions would be refused: {error}")),
    }
    report_plugins(source, &mut report)?;
    let messages_left_behind = report_queues_left_behind(&queues, options, &mut report);
    queues.retain(|queue| objection(queue).is_none());

    let target_queues = target.queues()?.into_iter().map(|queue| (queue.key(), queue)).collect();
    let survey = Survey { source, target, options, original, existing, additions, target_queues };
    let mut pairs = survey.compare_queues(queues, &mut report);
    pairs.retain(|pair| !options.excepts(&pair.queue.name));
    survey.check_access(&pairs, &mut report)?;
    survey.check_connections(&mut pairs, &mut report)?;
    let with_backlog = survey.check_backlogs(&mut pairs, &mut report)?;
    survey.check_routing(&pairs, &with_backlog, &mut report)?;

    let queues = pairs.into_iter().map(|pair| pair.queue).collect();
    Ok((Plan { definitions: survey.additions, queues, known, messages_left_behind }, report))
}

/// What the target's settings give a new vhost is there before the import's own definitions are.
fn add_defaults(existing: &mut Value, defaults: &Value) {
    for list in ["parameters", "permissions"] {
        existing[list] = each(&existing[list]).chain(each(&defaults[list])).cloned().collect();
    }
}

/// Whether a run takes this queue's messages.
pub(super) fn is_wanted(queue: &Queue, options: &Options) -> bool {
    options.covers(&queue.vhost) && !is_bookmark(queue) && !options.excepts(&queue.name) && objection(queue).is_none()
}

fn objection(queue: &Queue) -> Option<String> {
    if queue.is("exclusive") {
        return Some("it is exclusive to a connection".into());
    }
    queue_objection(&queue.name, queue.kind())
}

/// Returns about how many messages they hold.
fn report_queues_left_behind(queues: &[Queue], options: &Options, report: &mut Report) -> u64 {
    let mut messages = 0;
    for queue in queues.iter().filter(|queue| !is_wanted(queue, options)) {
        messages += queue.figure("messages");
        match objection(queue) {
            Some(why) => report.add(LeftBehind, format!("{queue} and its messages: {why}")),
            None => report.add(LeftBehind, format!("the messages of {queue}, as asked")),
        }
    }
    messages
}

fn report_plugins(source: &Endpoint, report: &mut Report) -> Result<(), Failure> {
    let nodes = source.get("/api/nodes")?;
    let enabled: BTreeSet<_> = each(&nodes).flat_map(|node| each(&node["enabled_plugins"])).map(text).collect();
    for plugin in enabled.into_iter().filter(|plugin| !BUILT_IN_PLUGINS.contains(plugin)) {
        report.add(LeftBehind, format!("the plugin {plugin}"));
    }
    Ok(())
}

impl Survey<'_> {
    /// One list of the definitions that the target will have.
    fn planned(&self, list: &'static str) -> impl Iterator<Item = &Value> {
        each(&self.existing[list]).chain(each(&self.additions[list]))
    }
}
