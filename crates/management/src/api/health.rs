//! Health checks. Those about clusters and vhost processes hold whenever the one node answers.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::nodes;
use crate::http::{Call, Error, Reply, Result};

fn verdict(is_healthy: bool, reason: &str, mut details: Value) -> Result<Reply> {
    if is_healthy {
        return Ok(Reply::json(json!({ "status": "ok" })));
    }
    (details["status"], details["reason"]) = ("failed".into(), reason.into());
    Ok(Reply::json(details).with_status(StatusCode::SERVICE_UNAVAILABLE))
}

pub(crate) fn ok(_: &Call) -> Result<Reply> {
    verdict(true, "", Value::Null)
}

pub(crate) fn quorum_critical(_: &Call) -> Result<Reply> {
    Ok(Reply::json(json!({ "status": "ok", "reason": "single node cluster" })))
}

pub(crate) fn in_service(call: &Call) -> Result<Reply> {
    verdict(!call.broker().is_stopping(), "the broker is stopping", Value::Null)
}

/// RabbitMQ's older check of a whole node. It fails while a resource alarm is in effect.
pub(crate) fn node(call: &Call) -> Result<Reply> {
    nodes::require_this(call)?;
    let shortage = call.broker().alarms.resources().shortage();
    verdict(shortage.is_none(), &format!("resource alarm(s) in effect: {}", shortage.unwrap_or_default()), Value::Null)
}

pub(crate) fn aliveness(call: &Call) -> Result<Reply> {
    call.session()?;
    in_service(call)
}

pub(crate) fn below_connection_limit(call: &Call) -> Result<Reply> {
    let has_room = call.management.node.max_connections.is_none_or(|most| call.broker().clients.count() < most);
    verdict(has_room, "node connection limit is reached", Value::Null)
}

pub(crate) fn ready_to_serve(call: &Call) -> Result<Reply> {
    let node = &call.management.node;
    let has_listener =
        node.listeners.iter().any(|(protocol, _)| protocol.starts_with("amqp")) && !node.is_suspended.load(Relaxed);
    match (call.broker().is_stopping(), has_listener) {
        (true, _) => in_service(call),
        (_, false) => verdict(false, "no active listeners for AMQP/AMQPS", Value::Null),
        (_, true) => below_connection_limit(call),
    }
}

fn period(call: &Call) -> Result<Duration> {
    const DAY_SECONDS: u64 = 86_400;
    let count: u32 = call.parameter("within").parse().map_err(|_| Error::bad_request("Invalid expiration value."))?;
    let unit_seconds = match &*call.parameter("unit").to_ascii_lowercase() {
        "days" => DAY_SECONDS,
        "weeks" => 7 * DAY_SECONDS,
        "months" => 365 * DAY_SECONDS / 12,
        "years" => 365 * DAY_SECONDS,
        _ => return Err(Error::bad_request("Time unit not recognised. Supported units: days, weeks, months, years.")),
    };
    Ok(Duration::from_secs(u64::from(count) * unit_seconds))
}

pub(crate) fn certificate_expiration(call: &Call) -> Result<Reply> {
    let node = &call.management.node;
    let deadline = SystemTime::now() + period(call)?;
    let certificates = node.certificates.by_protocol();
    let mut expiring = Vec::new();
    for (protocol, address) in &node.listeners {
        let Some(loaded) = certificates.get(protocol) else { continue };
        let mut listener = json!({ "node": call.node_name(), "protocol": protocol, "interface": address.ip(), "port": address.port() });
        for (field, is_authority) in [("certfile", false), ("cacertfile", true)] {
            let in_file = || loaded.iter().filter(|certificate| certificate.is_authority == is_authority);
            let dates = in_file().map(|certificate| certificate.expires_at).filter(|time| *time <= deadline);
            listener[field] = in_file().next().map(|certificate| certificate.file.to_string_lossy()).into();
            listener[format!("{field}_expires_on")] =
                dates.map(|time| humantime::format_rfc3339_seconds(time).to_string()).collect();
        }
        expiring.extend(loaded.iter().any(|certificate| certificate.expires_at <= deadline).then_some(listener));
    }
    verdict(expiring.is_empty(), "Certificates expiring", json!({ "expired": expiring }))
}

pub(crate) fn alarms(call: &Call) -> Result<Reply> {
    let resources = call.broker().alarms.resources();
    let raised = [("memory", resources.is_low_on_memory()), ("disk", resources.is_low_on_disk())];
    let raised = raised.into_iter().filter(|(_, is_raised)| *is_raised);
    let alarms: Vec<_> =
        raised.map(|(resource, _)| json!({ "node": call.node_name(), "resource": resource })).collect();
    verdict(alarms.is_empty(), "There are alarms in effect in the cluster", json!({ "alarms": alarms }))
}

pub(crate) fn port_listener(call: &Call) -> Result<Reply> {
    let port: u16 = call.parameter("port").parse().map_err(|_| Error::bad_request("Invalid port"))?;
    let ports: Vec<_> = call.management.node.listeners.iter().map(|(_, address)| address.port()).collect();
    if ports.contains(&port) {
        return Ok(Reply::json(json!({ "status": "ok", "port": port })));
    }
    verdict(false, "No active listener", json!({ "missing": port, "ports": ports }))
}

pub(crate) fn protocol_listener(call: &Call) -> Result<Reply> {
    let protocols: BTreeSet<_> = call.management.node.listeners.iter().map(|(protocol, _)| *protocol).collect();
    let wanted = call.parameter("protocols").to_ascii_lowercase();
    let wanted = wanted.split(',').map(|name| match name {
        "amqp091" | "amqp0-9-1" | "amqp0.9.1" | "amqp0_9_1" => "amqp",
        "amqps" => "amqp/ssl",
        "management" | "management_ui" | "ui" | "http_api" | "http1" | "http1.1" => "http",
        "prometheus" => "http/prometheus",
        other => other,
    });
    let missing: Vec<_> = wanted.filter(|name| !protocols.contains(name)).collect();
    if missing.is_empty() {
        return Ok(Reply::json(json!({ "status": "ok", "protocols": protocols })));
    }
    verdict(false, "No active listener", json!({ "missing": missing, "protocols": protocols }))
}
