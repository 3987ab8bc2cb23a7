//! Finding slips in a file that is to be applied.
//!
//! An import passes over what it does not know, as RabbitMQ's does. `apply` cannot: a misspelt `arguments` would take a
//! queue's arguments away, and a misspelt `queues` would prune every queue.

use leveret_core::definitions::report::Failure;
use leveret_core::definitions::wanted::Place;
use leveret_core::model::queue_type::QueueType;
use serde_json::{Map, Value};

use crate::http::{Error, Result};

/// The lists that `apply` acts on, each with the fields that an export of RabbitMQ or of Leveret can give its entries.
const TOPOLOGY: [(&str, &str); 5] = [
    ("vhosts", "name, description, tags, default_queue_type, tracing, protected_from_deletion, limits, metadata"),
    ("policies", "vhost, name, pattern, apply-to, priority, definition"),
    ("exchanges", "vhost, name, type, durable, auto_delete, internal, arguments"),
    ("queues", "vhost, name, type, durable, exclusive, auto_delete, arguments, leveret_former_arguments"),
    ("bindings", "vhost, source, destination, destination_type, routing_key, arguments, properties_key"),
];
/// The lists that only an import acts on.
const NOT_TOPOLOGY: [&str; 5] = ["users", "permissions", "topic_permissions", "parameters", "global_parameters"];
/// Lists that describe the vhost that a file was exported from.
const ABOUT_ORIGIN: [&str; 2] = ["limits", "tags"];

/// A file as plain JSON.
pub(super) type Lists = Map<String, Value>;

/// The lists that have entries and that `apply` leaves to an import. An unknown list is an error.
pub(super) fn ignored_lists(file: &Lists) -> Result<Vec<String>> {
    let mut ignored = Vec::new();
    for (name, value) in file {
        let has_entries = value.as_array().is_some_and(|entries| !entries.is_empty());
        let is_topology = TOPOLOGY.iter().any(|(list, _)| list == name);
        if !has_entries || is_topology || ABOUT_ORIGIN.contains(&name.as_str()) {
            continue;
        }
        if !NOT_TOPOLOGY.contains(&name.as_str()) {
            return Err(Error::bad_request(format!("a definitions file has no list called '{name}'")));
        }
        ignored.push(name.clone());
    }
    Ok(ignored)
}

/// Refuses an entry with a field that is unknown, or that would not have the effect it seems to.
pub(super) fn check_fields(file: &Lists, default_type: QueueType) -> std::result::Result<(), Failure> {
    for (list, fields) in TOPOLOGY {
        let entries = file.get(list).and_then(Value::as_array).into_iter().flatten();
        for (index, entry) in entries.enumerate() {
            if let Some(reason) =
                misplaced_queue_type(list, entry, default_type).or_else(|| unknown_field(entry, fields))
            {
                return Err(Failure::new(Place { list, index }, reason));
            }
        }
    }
    Ok(())
}

fn unknown_field(entry: &Value, fields: &str) -> Option<String> {
    let Some(entry) = entry.as_object() else { return Some("it is not an object".into()) };
    let unknown = entry.keys().find(|given| fields.split(", ").all(|field| field != *given))?;
    Some(format!("there is no field '{unknown}'; use {fields}"))
}

/// Exports state a queue type in two places, and only one of them counts.
fn misplaced_queue_type(list: &str, entry: &Value, default_type: QueueType) -> Option<String> {
    let (stated, effective, reason) = match list {
        "queues" => (
            &entry["type"],
            &entry["arguments"]["x-queue-type"],
            "`type` only describes a queue; give it as the argument x-queue-type too",
        ),
        "vhosts" => (
            &entry["default_queue_type"],
            &entry["metadata"]["default_queue_type"],
            "`default_queue_type` only describes a vhost; give it in `metadata` too",
        ),
        _ => return None,
    };
    let is_misplaced = match stated.as_str() {
        Some("quorum" | "stream") => stated != effective,
        Some("classic") => list == "vhosts" && effective.is_null() && default_type != QueueType::Classic,
        _ => false,
    };
    is_misplaced.then(|| reason.into())
}
