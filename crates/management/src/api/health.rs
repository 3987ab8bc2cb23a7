//! Health checks. Those about clusters and vhost processes hold whenever the one node answers.

use axum::http::StatusCode;
use serde_json::{Value, json};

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

pub(crate) fn in_service(call: &Call) -> Result<Reply> {
    verdict(!call.broker().is_stopping(), "the broker is stopping", Value::Null)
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
    verdict(ports.contains(&port), "No active listener", json!({ "missing": port, "ports": ports }))
}

pub(crate) fn protocol_listener(call: &Call) -> Result<Reply> {
    let protocols: Vec<_> = call.management.node.listeners.iter().map(|(protocol, _)| *protocol).collect();
    let wanted = call.parameter("protocols").to_ascii_lowercase();
    let wanted = wanted.split(',').map(|name| match name {
        "amqp091" | "amqp0-9-1" | "amqp0.9.1" => "amqp",
        "amqps" => "amqp/ssl",
        "management" | "http_api" => "http",
        "prometheus" => "http/prometheus",
        other => other,
    });
    let missing: Vec<_> = wanted.filter(|name| !protocols.contains(name)).collect();
    verdict(missing.is_empty(), "No active listener", json!({ "missing": missing, "protocols": protocols }))
}
