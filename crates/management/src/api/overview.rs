//! The broker at a glance. Totals cover what the caller may see.

use std::net::SocketAddr;

use leveret_core::model::exchange_spec::EXCHANGE_TYPES;
use leveret_core::{RABBITMQ_VERSION, VERSION};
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

pub(crate) fn version(_: &Call) -> Result<Reply> {
    Ok(Reply::json(RABBITMQ_VERSION.into()))
}

fn describe_exchange_type(name: &str) -> &'static str {
    match name {
        "direct" => "Routes to the bindings whose key equals the routing key",
        "fanout" => "Routes to every binding",
        "topic" => "Routes to the bindings whose pattern matches the routing key",
        "headers" => "Routes to the bindings whose arguments match the headers",
        "x-consistent-hash" => "Routes to one binding, always the same for a key",
        "x-delayed-message" => "Holds a message for the time in its x-delay header, and then routes it",
        "x-local-random" => "Routes to one binding at random",
        _ => "",
    }
}

pub(super) fn write_exchange_types(call: &Call, row: &mut Row<'_>) {
    row.list("exchange_types", EXCHANGE_TYPES, |name, row| {
        let is_enabled = name != "x-local-random" || call.broker().config().allows_random_exchanges;
        row.put("name", name).put("description", describe_exchange_type(name)).put("enabled", is_enabled);
    });
}

/// The HTTP listeners once more, with the path that each serves.
pub(super) fn write_contexts(call: &Call, row: &mut Row<'_>) {
    let node = &call.management.node;
    let listeners = visible_listeners(call).filter(|(protocol, _)| protocol.starts_with("http"));
    row.list("contexts", listeners, |(protocol, address), row| {
        let is_for_metrics = protocol.ends_with("/prometheus");
        let path = if is_for_metrics || node.path_prefix.is_empty() { "/" } else { &node.path_prefix };
        row.put("node", call.node_name())
            .put("description", if is_for_metrics { "RabbitMQ Prometheus" } else { "RabbitMQ Management" })
            .put("path", path)
            .put("ip", address.ip())
            .put("port", address.port().to_string())
            .put("ssl", is_tls(protocol));
    });
}

fn visible_listeners(call: &Call) -> impl Iterator<Item = &(&'static str, SocketAddr)> {
    call.management.node.listeners.iter().filter(|_| call.caller.has(Access::Monitoring))
}

fn is_tls(protocol: &str) -> bool {
    protocol.starts_with("https") || protocol.ends_with("/ssl")
}

pub(crate) fn show(call: &Call) -> Result<Reply> {
    let vhosts = vhosts::monitored(call);
    let clients = connections::visible(call)?;
    let mut lengths = [0; 3];
    let mut traffic = Counts::default();
    let mut consumers = 0;
    for (vhost, counts) in &vhosts {
        let (own_lengths, own_consumers) = vhosts::lengths(vhost);
        add(&mut lengths, own_lengths);
        add(&mut traffic, *counts);
        consumers += own_consumers;
    }
    let subjects: Vec<_> = vhosts.iter().map(|(vhost, _)| Subject::Vhost(vhost.name())).collect();
    let tags = call.broker().global_parameters().remove("cluster_tags");
    let tags = tags.and_then(|json| serde_json::from_str(&json).ok()).filter(Value::is_object);

    call.one(|row| {
        write_versions(row);
        write_exchange_types(call, row);
        write_contexts(call, row);
        row.put("management_version", RABBITMQ_VERSION)
            .put("erlang_version", ERLANG_VERSION)
            .put("erlang_full_version", "none: Leveret is written in Rust")
            .put("cluster_name", call.broker().cluster_name())
            .put("cluster_tags", tags.unwrap_or_else(|| serde_json::json!({})))
            .put("node", call.node_name())
            .put("node_tags", &call.management.node.tags)
            .put("is_op_policy_updating_enabled", call.management.node.allows_operator_policy_changes)
            .put("rates_mode", "basic")
            .object("sample_retention_policies", |row| {
                row.put("global", [Subject::Broker.seconds_kept()])
                    .put("basic", [Subject::Queue("", "").seconds_kept()])
                    .put("detailed", [(); 0]);
            })
            .put("disable_stats", false)
            .put("enable_queue_totals", true)
            .put("statistics_db_event_queue", 0)
            .put("default_queue_type", call.broker().config().default_queue_type.as_str())
            .put("alarm", call.broker().alarms.resources().shortage())
            .list("listeners", visible_listeners(call), |(protocol, address), row| {
                row.put("node", call.node_name())
                    .put("protocol", protocol)
                    .put("ip_address", address.ip())
                    .put("port", address.port())
                    .put("tls", is_tls(protocol));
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
