//! The broker at a glance. Totals cover what the caller may see.

use leveret_core::{EXCHANGE_TYPES, RABBITMQ_VERSION, VERSION};
use serde_json::Value;

use super::{connections, vhosts};
use crate::http::{Access, Call, Reply, Result};
use crate::json::Row;
use crate::stats::{Counts, Subject, add, figures};

/// Tools require this field, and some parse it.
pub(crate) const ERLANG_VERSION: &str = "0.0.0";

pub(crate) fn write_versions(row: &mut Row<'_>) {
    row.put("rabbitmq_version", RABBITMQ_VERSION)
        .put("product_name", "Leveret")
        .put("product_version", VERSION)
        .put("leveret_version", VERSION);
}

pub(crate) fn show(call: &Call) -> Result<Reply> {
    let (vhosts, clients) = (vhosts::monitored(call), connections::visible(call)?);
    let (mut lengths, mut traffic, mut consumers) = ([0; 3], Counts::default(), 0);
    for (vhost, counts) in &vhosts {
        let (own_lengths, own_consumers) = vhosts::lengths(vhost);
        add(&mut lengths, own_lengths);
        add(&mut traffic, *counts);
        consumers += own_consumers;
    }
    let subjects: Vec<_> = vhosts.iter().map(|(vhost, _)| Subject::Vhost(vhost.name())).collect();
    let listeners = call.management.node.listeners.iter().filter(|_| call.caller.has(Access::Monitoring));
    let tags = call.broker().global_parameters().remove("cluster_tags");
    let tags = tags.and_then(|json| serde_json::from_str(&json).ok()).filter(Value::is_object);

    call.one(|row| {
        write_versions(row);
        row.put("management_version", RABBITMQ_VERSION)
            .put("erlang_version", ERLANG_VERSION)
            .put("erlang_full_version", "none: Leveret is written in Rust")
            .put("cluster_name", call.broker().cluster_name())
            .put("cluster_tags", tags.unwrap_or_else(|| serde_json::json!({})))
            .put("node", call.node_name())
            .put("rates_mode", "basic")
            .put("disable_stats", false)
            .put("enable_queue_totals", true)
            .put("statistics_db_event_queue", 0)
            .put("default_queue_type", call.broker().config().default_queue_type.as_str())
            .put("alarm", call.broker().alarms.resources().shortage())
            .list("exchange_types", EXCHANGE_TYPES, |name, row| _ = row.put("name", name).put("enabled", true))
            .list("listeners", listeners, |(protocol, address), row| {
                row.put("node", call.node_name())
                    .put("protocol", protocol)
                    .put("ip_address", address.ip())
                    .put("port", address.port());
            })
            .object("object_totals", |row| {
                row.put("connections", clients.len())
                    .put("channels", clients.iter().map(|client| client.channels().len()).sum::<usize>())
                    .put("consumers", consumers)
                    .put("exchanges", vhosts.iter().map(|(vhost, _)| vhost.exchanges().len()).sum::<usize>())
                    .put("queues", vhosts.iter().map(|(vhost, _)| vhost.queues().len()).sum::<usize>());
            })
            .object("queue_totals", |row| call.put_figures(row, &subjects, figures::lengths(lengths)))
            .object("message_stats", |row| call.put_figures(row, &subjects, figures::traffic(&traffic)))
            .object("churn_rates", |row| call.put_figures(row, &[Subject::Broker], figures::churn(call.broker())));
    })
}
