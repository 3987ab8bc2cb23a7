//! Queues.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use leveret_codec::Value;
use leveret_core::definitions::wanted::WantedQueue;
use leveret_core::model::effects::Done;
use leveret_core::model::names::{Kind, Name};
use leveret_core::model::queue_settings;
use leveret_core::model::queue_settings::Origin;
use leveret_core::model::queue_spec::QueueSpec;
use leveret_core::model::queue_type::QueueType;
use leveret_core::queue::Queue;
use leveret_core::queue::report::QueueReport;
use leveret_core::vhost::Vhost;
use leveret_store::{Millis, Timestamp};
use serde::Deserialize;

use super::connections::{self, Clients, consumers};
use super::{Source, require_exists};
use crate::http::{Call, Error, Reply, Result};
use crate::json::{Entries, Flag, GivenTable, Row, Shown};
use crate::stats::{Subject, figures};

/// After this long without a change, a queue counts as idle.
const IDLE_AFTER: Millis = Millis::new(1000);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Definition {
    pub(crate) vhost: Option<Name>,
    pub(crate) name: Name,
    durable: Option<Flag>,
    auto_delete: Flag,
    arguments: GivenTable,
    /// What the queue had before it was updated. RabbitMQ passes over this.
    leveret_former_arguments: Vec<GivenTable>,
}

impl Definition {
    /// As an entry of a file.
    pub(crate) fn wanted(&self) -> WantedQueue {
        let former_arguments = self.leveret_former_arguments.iter().map(|table| table.0.clone()).collect();
        WantedQueue { spec: self.spec(Source::File), former_arguments }
    }

    fn spec(&self, source: Source) -> QueueSpec {
        QueueSpec {
            name: self.name.clone(),
            durable: source.is_durable(self.durable),
            auto_delete: self.auto_delete.0,
            exclusive: false,
            arguments: self.arguments.0.clone(),
        }
    }
}

pub(crate) fn sorted(vhost: &Vhost) -> Vec<Arc<Queue>> {
    let mut queues = vhost.queues();
    queues.sort_unstable_by(|first, second| first.name().cmp(second.name()));
    queues
}

pub(crate) fn write_definition(queue: &Queue, row: &mut Row<'_>) {
    // The type is always stated, so that the queue is the same under another vhost's default.
    const TYPE: &[u8] = b"x-queue-type";
    let current = queue.arguments();
    let arguments = || {
        let others = current.table().iter().filter(|(key, _)| *key != TYPE);
        let all = others.chain([(TYPE, Value::String(queue.queue_type().as_str().as_bytes()))]);
        all.map(|(key, value)| (Shown::text(key), Shown(value)))
    };
    row.put("name", queue.name())
        .put("durable", queue.spec().durable)
        .put("auto_delete", queue.spec().auto_delete)
        .put("arguments", Entries(arguments));
}

pub(crate) fn write_export(queue: &Queue, row: &mut Row<'_>) {
    write_definition(queue, row);
    let history = queue.argument_history();
    if !history.former().is_empty() {
        row.put("leveret_former_arguments", history.former().iter().map(Shown::table).collect::<Vec<_>>());
    }
}

fn write(call: &Call, clients: &Clients<'_>, queue: &Queue, report: &QueueReport, row: &mut Row<'_>) {
    let vhost = queue.resource().vhost;
    let policies = &report.policies;
    let by_policy = || policies.merged_definition().into_iter().map(|(name, value)| (name, Shown(value)));
    write_definition(queue, row);
    row.put("vhost", vhost)
        .put("type", queue.queue_type().as_str())
        .put("exclusive", queue.spec().exclusive)
        .put("node", call.node_name())
        .put("state", "running")
        .put("policy", policies.policy.as_ref().map(|policy| &policy.name))
        .put("operator_policy", policies.operator_policy.as_ref().map(|policy| &policy.name))
        .put("effective_policy_definition", Entries(by_policy))
        .put("consumers", report.consumers)
        .put("exclusive_consumer_tag", &report.exclusive_consumer_tag)
        .put("single_active_consumer_tag", &report.single_active_consumer_tag)
        .put("message_bytes", report.ready.body_bytes + report.unacked.body_bytes)
        .put("message_bytes_ready", report.ready.body_bytes)
        .put("message_bytes_unacknowledged", report.unacked.body_bytes)
        .put("messages_delayed", report.waiting_for_retry)
        .put("messages_dlx", report.dead_letters)
        .put_some("delivery_limit", report.delivery_limit)
        // Only plugins make internal queues.
        .put("internal", false)
        .put("internal_owner", false);
    write_details(call, report, row);
    write_for_type(call, queue.queue_type(), report, row);
    if let Some(owner) = queue.owner().and_then(|owner| clients.get(owner)) {
        row.put("owner_pid", format_args!("{}", connections::pid(call, owner)))
            .object("owner_pid_details", |row| connections::write_address(owner, row));
    }
    let subject = Subject::Queue(vhost, queue.name());
    call.put_figures(row, &[subject], figures::lengths(figures::lengths_of(report)));
    call.put_message_stats(row, subject, figures::queue_traffic(report));
}

/// As RabbitMQ writes times.
fn time_text(time: Timestamp) -> String {
    let utc = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(time.as_millis())).to_string();
    format!("{}+00:00", utc.trim_end_matches('Z'))
}

fn write_details(call: &Call, QueueReport { details, .. }: &QueueReport, row: &mut Row<'_>) {
    let now = call.broker().now();
    let idle_since = details.last_active.filter(|time| now.since(*time) >= IDLE_AFTER);
    row.put("memory", details.memory_bytes)
        .put("oldest_message_age_ms", details.oldest_arrival.map(|arrival| now.since(arrival)))
        .put("head_message_timestamp", details.head_timestamp)
        .put_some("consumer_capacity", details.consumer_capacity)
        .put_some("consumer_utilisation", details.consumer_capacity)
        .put_some("idle_since", idle_since.map(time_text));
    if let Some(persistent) = details.persistent {
        row.put("messages_persistent", persistent.count).put("message_bytes_persistent", persistent.body_bytes);
    }
}

fn write_for_type(call: &Call, queue_type: QueueType, report: &QueueReport, row: &mut Row<'_>) {
    let node = call.node_name();
    if queue_type != QueueType::Classic {
        row.put("leader", node).put("members", [node]).put("online", [node]);
    }
    if queue_type == QueueType::Quorum && report.delivery_limit.is_none() {
        row.put("delivery_limit", "unlimited");
    }
    if let Some(ready) = report.details.quorum_ready {
        row.put("messages_ready_returned", ready.returned)
            .put("messages_ready_normal", ready.normal)
            .put("messages_ready_high", ready.high);
    }
    if let Some(segments) = report.details.stream_segments {
        row.put("segments", segments).put("readers", Entries(|| [(node, report.consumers)]));
    }
}

pub(crate) fn origin_name(origin: Origin) -> &'static str {
    match origin {
        Origin::Argument => "argument",
        Origin::Policy => "policy",
        Origin::OperatorPolicy => "operator_policy",
    }
}

fn find(call: &Call) -> Result<Arc<Queue>> {
    call.vhost()?.queue(call.parameter("queue")).ok_or_else(Error::not_found)
}

pub(crate) fn list(call: &Call) -> Result<Reply> {
    let clients = Clients::new(call);
    call.list(
        call.vhosts().iter().flat_map(|vhost| sorted(vhost)),
        |queue| (**queue.name()).into(),
        |queue, row| write(call, &clients, queue, &QueueReport::detailed(queue).unwrap_or_default(), row),
    )
}

pub(crate) fn show(call: &Call) -> Result<Reply> {
    let queue = find(call)?;
    let report = QueueReport::detailed(&queue).ok_or_else(Error::not_found)?;
    let arguments = queue.arguments();
    let settings = queue_settings::effective(queue.queue_type(), &arguments, &report.policies);
    call.one(|row| {
        write(call, &Clients::new(call), &queue, &report, row);
        super::write_no_breakdown(row, ["incoming", "deliveries"]);
        row.list("consumer_details", consumers::of_queue(&queue), |consumer, row| consumer.write(call, row));
        row.list("effective_settings", settings, |(name, value, origin), row| {
            row.put("name", name).put("value", Shown(value)).put("origin", origin_name(origin));
        });
    })
}

pub(crate) fn put(call: &Call) -> Result<Reply> {
    let spec = Definition { name: call.parameter("queue").into(), ..call.json()? }.spec(Source::Request);
    if spec.name.trim_matches(['\r', '\n']).is_empty() {
        return Err(Error::bad_request("the queue name is empty"));
    }
    let declared = call.session()?.declare_queue(spec, call.broker().now())?;
    Ok(Reply::stored(declared.value.is_new, declared.durable_at))
}

pub(crate) fn delete(call: &Call) -> Result<Reply> {
    find(call)?;
    let if_unused = call.flag("if-unused");
    let if_empty = call.flag("if-empty");
    let deleted = call.session()?.delete_queue(call.parameter("queue"), if_unused, if_empty)?;
    Reply::deleted(Done { value: deleted.value.is_some(), durable_at: deleted.durable_at })
}

pub(crate) fn purge(call: &Call) -> Result<Reply> {
    require_exists(call, Kind::Queue, call.parameter("queue"))?;
    Ok(Reply::changed(call.session()?.purge_queue(call.parameter("queue"), call.broker().now())?.durable_at))
}

/// RabbitMQ has kept this route, and none of its actions.
pub(crate) fn act(call: &Call) -> Result<Reply> {
    require_exists(call, Kind::Queue, call.parameter("queue"))?;
    Err(Error::bad_request("unknown action: the only ones were for mirrored queues"))
}
