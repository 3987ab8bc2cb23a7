//! Consumers.

use std::sync::Arc;

use leveret_codec::Value;
use leveret_core::queue::Queue;
use leveret_core::queue::report::{ConsumerReport, QueueReport};
use leveret_core::runtime::client::Client;
use leveret_core::vhost::Vhost;
use leveret_store::Millis;

use super::channels;
use crate::api::queues;
use crate::http::{Access, Call, Reply, Result};
use crate::json::{Row, Shown};

pub(crate) struct Consumer {
    pub(super) report: ConsumerReport,
    client: Arc<Client>,
    queue: Arc<Queue>,
    queue_timeout: Option<Millis>,
    is_single: bool,
}

/// The consumers that belong to a connection.
pub(crate) fn of_queue(queue: &Arc<Queue>) -> Vec<Consumer> {
    let summary = QueueReport::brief(queue).unwrap_or_default();
    let consumer = |report: ConsumerReport| {
        Some(Consumer {
            client: report.spec.channel.client.clone()?,
            report,
            queue: queue.clone(),
            queue_timeout: summary.consumer_timeout,
            is_single: summary.single_active_consumer_tag.is_some(),
        })
    };
    ConsumerReport::all(queue).into_iter().filter_map(consumer).collect()
}

pub(super) fn of_vhost(vhost: &Vhost) -> Vec<Consumer> {
    queues::sorted(vhost).iter().flat_map(of_queue).collect()
}

impl Consumer {
    pub(crate) fn write(&self, call: &Call, row: &mut Row<'_>) {
        let ConsumerReport { spec, unacked, is_active } = &self.report;
        let client = &self.client;
        let queue = self.queue.resource();
        let own_timeout = spec.arguments.get("x-consumer-timeout").and_then(Value::as_integer);
        let status = match (is_active, self.is_single) {
            (true, true) => "single_active",
            (true, false) => "up",
            (false, _) => "waiting",
        };
        row.put("consumer_tag", &spec.tag)
            .put("active", is_active)
            .put("activity_status", status)
            .put("ack_required", !spec.no_ack)
            .put("exclusive", spec.exclusive)
            .put("prefetch_count", spec.prefetch_count)
            .put("messages_unacknowledged", unacked)
            .put(
                "consumer_timeout",
                own_timeout.map(i64::unsigned_abs).or(self.queue_timeout.map(Millis::get)).unwrap_or(0),
            )
            .put("arguments", Shown::table(&spec.arguments))
            .object("queue", |row| {
                row.put("name", queue.name).put("vhost", queue.vhost);
            })
            .object("channel_details", |row| {
                row.put("name", channels::name(client, &spec.channel))
                    .put("number", spec.channel.number)
                    .put("connection_name", client.name())
                    .put("node", call.node_name())
                    .put("user", &client.user)
                    .put("peer_host", client.details.peer.ip())
                    .put("peer_port", client.details.peer.port());
            });
    }
}

pub(crate) fn list(call: &Call) -> Result<Reply> {
    let is_visible = |consumer: &Consumer| call.caller.is_or_has(&consumer.client.user, Access::Monitoring);
    call.list(
        call.any_vhosts()?.iter().flat_map(|vhost| of_vhost(vhost)).filter(is_visible),
        |consumer| (*consumer.report.spec.tag).into(),
        |consumer, row| consumer.write(call, row),
    )
}
