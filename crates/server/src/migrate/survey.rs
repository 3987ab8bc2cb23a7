//! Looks at both brokers for whatever would lose, change or hold up messages, before any is moved.

use std::collections::{BTreeMap, BTreeSet};

use bytesize::ByteSize;
use leveret_bench::client::method;
use leveret_codec::methods::queue;

use super::Options;
use super::definitions::queue_objection;
use super::endpoint::{Counts, Endpoint, declare, items, text};
use super::queue::{Amount, Queue};
use super::report::Finding::{Change, LeftBehind, Obstacle, Planned};
use super::report::Report;
use super::stream::is_bookmark;
use crate::{Failure, plugins};

/// Returns the queues whose messages are to be taken.
pub(super) fn run(
    source: &Endpoint,
    target: &Endpoint,
    options: &Options,
    report: &mut Report,
) -> Result<Vec<Queue>, Failure> {
    let nodes = source.get("/api/nodes")?;
    let enabled: BTreeSet<_> = items(&nodes).flat_map(|node| items(&node["enabled_plugins"])).map(text).collect();
    for plugin in enabled.into_iter().filter(|plugin| !plugins::BUILT_IN.contains(plugin)) {
        report.add(LeftBehind, format!("the plugin {plugin}"));
    }

    let mut queues = source.queues()?;
    queues.sort_by(|one, other| (&one.vhost, &one.name).cmp(&(&other.vhost, &other.name)));
    queues.retain(|queue| options.covers(&queue.vhost) && !is_bookmark(queue) && can_move(queue, options, report));
    let mut is_first = true;
    for vhost in BTreeSet::from_iter(queues.iter().map(|queue| queue.vhost.clone())) {
        match check_access(source, target, &vhost, is_first) {
            Ok(()) => is_first = false,
            Err(error) => {
                report.add(Obstacle, format!("AMQP to vhost {vhost:?} at {}: {error}", source.amqp_address));
                queues.retain(|queue| queue.vhost != vhost);
            }
        }
    }

    let existing = target.queues()?;
    let existing: BTreeMap<_, _> = existing.iter().map(|queue| ((&queue.vhost, &queue.name), queue)).collect();
    let (mut prober, mut messages, mut body_bytes) = (source.prober(), 0, 0);
    for queue in &queues {
        match prober.counts(queue) {
            Ok(counts) => {
                let counts = counts.unwrap_or_default();
                check_queue(queue, counts, existing.get(&(&queue.vhost, &queue.name)).copied(), report);
                (messages, body_bytes) = (messages + counts.messages, body_bytes + backlog(queue, counts).body_bytes);
            }
            Err(error) => report.add(Obstacle, format!("{queue} cannot be read: {error}")),
        }
    }
    report.add(Planned, format!("messages: {messages}, with bodies of about {}", ByteSize(body_bytes)));
    if messages > 0 {
        let changes = "a time to live starts again, and a message that came through an exchange names `leveret.moved`";
        report.add(Change, format!("{changes} in its place (see docs/migration.md)"));
    }
    check_room(target, body_bytes, report)?;
    Ok(queues)
}

fn can_move(queue: &Queue, options: &Options, report: &mut Report) -> bool {
    let objection = match queue_objection(&queue.name, queue.kind()) {
        _ if queue.is("exclusive") => format!("{queue} and its messages: it is exclusive to a connection"),
        Some(why) => format!("{queue} and its messages: {why}"),
        None if options.excepted.contains(&queue.name) => format!("the messages of {queue}, as asked"),
        None => return true,
    };
    report.add(LeftBehind, objection);
    false
}

/// Behind mapped ports, the port that an API names can be another broker's, even the target's. A queue that exists for
/// a moment shows whose it is.
fn check_access(source: &Endpoint, target: &Endpoint, vhost: &str, proves_identity: bool) -> Result<(), Failure> {
    let mut amqp = source.connect(vhost)?;
    if proves_identity {
        let probe =
            declare(&mut amqp, &method!(Queue, queue::Declare { exclusive: true, ..Default::default() }))?.queue;
        if source.queue(vhost, probe.as_str()).is_err() {
            return Err("this is not the broker that --from names; give its address with --from-amqp".into());
        }
        if target.queue(vhost, probe.as_str()).is_ok() {
            return Err("the source and the target are the same broker".into());
        }
    }
    Ok(amqp.close()?)
}

fn backlog(queue: &Queue, counts: Counts) -> Amount {
    Amount { messages: counts.messages, body_bytes: if counts.messages > 0 { queue.ready().body_bytes } else { 0 } }
}

fn check_queue(queue: &Queue, counts: Counts, existing: Option<&Queue>, report: &mut Report) {
    let mut say = |finding, what: &str| report.add(finding, format!("{queue} {what}"));
    if let Some(other) = existing.filter(|other| other.is_stream() != queue.is_stream()) {
        return say(Obstacle, &format!("is of type {} at the target", other.kind()));
    }
    if queue.is_stream() {
        return say(Change, "is copied: offsets count from 0, and age from the time of the copy");
    }
    if counts.consumers > 0 {
        say(Obstacle, "has consumers, which would take messages out of turn: stop them, or name it with --except");
    } else if queue.figure("messages_unacknowledged") > 0 {
        say(Change, "had unacknowledged messages a moment ago: any that a client still holds will stay behind");
    }
    if queue.figure("messages_dlx") + queue.figure("messages_delayed") > 0 {
        say(LeftBehind, "holds dead letters or retries that are not ready: run again once they have moved on");
    }
    if counts.messages == 0 {
        return;
    }
    if let Some(hazard) = hazard(queue, existing.unwrap_or(queue)) {
        say(Obstacle, &hazard);
    }
    let room = existing.map_or(Some(queue.capacity()), |other| other.capacity().less(other.ready()));
    if room.and_then(|room| room.less(backlog(queue, counts))).is_none() {
        say(Obstacle, "would pass its length limit at the target: raise that, or name it with --except");
    }
    if let Some(ms) = queue.limit("message-ttl") {
        say(Change, &format!("has a message TTL of {ms} ms, which starts again"));
    }
    if let Some(ms) = queue.limit("expires") {
        say(Change, &format!("is deleted, with its messages, unless an application uses it within {ms} ms"));
    }
    match queue.limit("delivery-limit").filter(|_| queue.kind() == "quorum") {
        Some(0) => say(Obstacle, "has a delivery limit of 0, so an interrupted run would lose messages: raise it"),
        Some(limit) => {
            say(Change, &format!("has a delivery limit of {limit}; an interrupted run counts as a delivery"))
        }
        None => {}
    }
}

/// Why the queue at the target would confirm messages and then drop them, when the source would have kept them.
pub(super) fn hazard(queue: &Queue, at_target: &Queue) -> Option<String> {
    let is_shorter = |key: &&str| at_target.limit(key).is_some_and(|ms| queue.limit(key).is_none_or(|own| ms < own));
    let setting = match at_target.limit("dedup-window") {
        Some(_) => "a dedup-window".into(),
        None => format!("a shorter {}", ["message-ttl", "expires"].into_iter().find(is_shorter)?),
    };
    Some(format!("has {setting} at the target, which would drop messages: lift that, or name it with --except"))
}

fn check_room(target: &Endpoint, body_bytes: u64, report: &mut Report) -> Result<(), Failure> {
    if target.get("/api/overview")?["leveret_version"].is_null() {
        report.add(Obstacle, "the target is not Leveret");
    }
    let node = &target.get("/api/nodes")?[0];
    if node["mem_alarm"] == true || node["disk_free_alarm"] == true {
        report.add(Obstacle, "the target has a memory or disk alarm, and takes no messages");
    } else if let (Some(free), Some(limit)) = (node["disk_free"].as_u64(), node["disk_free_limit"].as_u64())
        && body_bytes > free.saturating_sub(limit)
    {
        report.add(Obstacle, format!("the target's disk has room for only {}", ByteSize(free.saturating_sub(limit))));
    }
    Ok(())
}
