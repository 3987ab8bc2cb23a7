//! Cuts the source's definitions down to what Leveret takes, and reports each cut.

use std::collections::{BTreeMap, BTreeSet};

use leveret_core::model::exchange_spec::EXCHANGE_TYPES;
use leveret_core::model::policy::PolicyKind;
use leveret_core::model::queue_type::QueueType;
use serde_json::{Value, json};

use super::queue::Queue;
use super::report::{Finding, Report};
use super::temporary_user::is_temporary;
use super::{Options, policies};
use crate::Failure;
use crate::json::{each, text};

/// One of the lists in a definitions file.
struct List {
    key: &'static str,
    /// What the report calls one of its items.
    noun: &'static str,
    /// The fields that identify an item. Bindings have none, and are always imported.
    identity: &'static [&'static str],
}

const LISTS: [List; 10] = [
    List { key: "vhosts", noun: "vhost", identity: &["name"] },
    List { key: "users", noun: "user", identity: &["name"] },
    List { key: "permissions", noun: "permission of", identity: &["user", "vhost"] },
    List { key: "topic_permissions", noun: "topic permission of", identity: &["user", "vhost", "exchange"] },
    List { key: "global_parameters", noun: "global parameter", identity: &["name"] },
    List { key: "parameters", noun: "parameter", identity: &["name", "vhost", "component"] },
    List { key: "policies", noun: "policy", identity: &["name", "vhost"] },
    List { key: "exchanges", noun: "exchange", identity: &["name", "vhost"] },
    List { key: "queues", noun: "queue", identity: &["name", "vhost"] },
    List { key: "bindings", noun: "binding", identity: &[] },
];
/// The fields in which a difference between the two brokers is worth a line. The survey compares queues and exchanges.
const COMPARED: [&str; 10] =
    ["password_hash", "tags", "configure", "write", "read", "value", "pattern", "definition", "priority", "apply-to"];
const KNOWN_HASHINGS: [&str; 4] = ["_sha256", "_sha512", "_md5", "_argon2"];

/// `existing` is the target's definitions. They are kept, so that a run neither locks the operator out nor undoes what
/// was mended since the last one.
pub(super) fn adapt(all: &mut Value, existing: &Value, options: &Options, report: &mut Report) -> Result<(), Failure> {
    if !all["vhosts"].is_array() {
        return Err("the source's definitions list no vhosts".into());
    }
    if let Some(name) = options.vhosts.iter().find(|name| !each(&all["vhosts"]).any(|vhost| vhost["name"] == **name)) {
        return Err(format!("the source has no vhost {name:?}").into());
    }
    keep(all, "vhosts", |vhost| options.covers(text(&vhost["name"])));
    for list in LISTS {
        keep(all, list.key, |item| item["vhost"].as_str().is_none_or(|vhost| options.covers(vhost)));
    }
    keep(all, "global_parameters", |parameter| {
        !matches!(text(&parameter["name"]), "internal_cluster_id" | "imported_definition_hash")
    });
    keep(all, "permissions", |permission| !is_temporary(text(&permission["user"])));
    // The administrators of other vhosts must not become administrators of the target.
    let admitted = BTreeSet::from_iter(each(&all["permissions"]).map(|given| text(&given["user"]).to_owned()));
    let is_wanted = |user: &str| !is_temporary(user) && (options.vhosts.is_empty() || admitted.contains(user));
    keep(all, "users", |user| is_wanted(text(&user["name"])));
    keep(all, "topic_permissions", |permission| is_wanted(text(&permission["user"])));
    adapt_users(all, report);
    adapt_policies(all, report);
    adapt_topology(all, report);

    report_counts(all, report);
    drop_existing(all, existing, report);
    Ok(())
}

fn report_counts(all: &Value, report: &mut Report) {
    let mut counts = Vec::new();
    for list in LISTS {
        let count = each(&all[list.key]).count();
        if count > 0 {
            counts.push(format!("{}: {count}", list.key.replace('_', " ")));
        }
    }
    report.add(Finding::Planned, counts.join(", "));
}

/// Takes out what the target has already, and reports where the two differ.
fn drop_existing(all: &mut Value, existing: &Value, report: &mut Report) {
    for List { key: list, noun, identity } in LISTS.into_iter().filter(|list| !list.identity.is_empty()) {
        let key = |item: &Value| Vec::from_iter(identity.iter().map(|field| text(&item[field]).to_owned()));
        let present: BTreeMap<_, _> = each(&existing[list]).map(|item| (key(item), item)).collect();
        keep(all, list, |item| {
            let Some(other) = present.get(&key(item)) else { return true };
            let differs =
                |field: &&str| !item[field].is_null() && !other[field].is_null() && item[field] != other[field];
            let kept =
                Vec::from_iter(COMPARED.into_iter().filter(differs).map(|field| field.trim_end_matches("_hash")));
            if !kept.is_empty() && list != "vhosts" {
                let name = named(item);
                let kept = kept.join(", ");
                report.add(Finding::Change, format!("{noun} {name} exists at the target, and keeps its own {kept}"));
            }
            // A vhost is imported even so, because its default queue type decides what the applications' declares mean.
            let is_imported_again = list == "vhosts";
            if is_imported_again {
                keep_target_protections(item);
            }
            is_imported_again
        });
    }
}

/// Takes out of a vhost's definition whatever would lift the limits or the protection that it has at the target.
fn keep_target_protections(vhost: &mut Value) {
    if let Some(metadata) = vhost.get_mut("metadata") {
        keep_target_protections(metadata);
    }
    if let Some(fields) = vhost.as_object_mut() {
        fields.retain(|name, value| name != "limits" && (name != "protected_from_deletion" || *value == true));
    }
}

/// Queues that were declared without a type would take the default of the target, which may be another.
pub(super) fn state_queue_types(all: &mut Value, queues: &[Queue]) {
    let kinds = BTreeMap::from_iter(queues.iter().map(|queue| (queue.key(), queue.kind())));
    keep(all, "queues", |queue| {
        let key = (text(&queue["vhost"]).to_owned(), text(&queue["name"]).to_owned());
        if let (Some(kind), Some(arguments)) = (kinds.get(&key), queue["arguments"].as_object_mut()) {
            arguments.insert("x-queue-type".into(), (*kind).into());
        }
        true
    });
}

fn keep(all: &mut Value, list: &str, is_kept: impl FnMut(&mut Value) -> bool) {
    if let Some(items) = all.get_mut(list).and_then(Value::as_array_mut) {
        items.retain_mut(is_kept);
    }
}

pub(super) fn named(item: &Value) -> String {
    let name = item["name"].as_str().unwrap_or_else(|| text(&item["user"]));
    item["vhost"].as_str().map_or_else(|| format!("{name:?}"), |vhost| format!("{name:?} in {vhost:?}"))
}

fn adapt_users(all: &mut Value, report: &mut Report) {
    keep(all, "users", |user| {
        let hashing = text(&user["hashing_algorithm"]);
        if !(hashing.is_empty() || KNOWN_HASHINGS.iter().any(|known| hashing.ends_with(known))) {
            report.add(Finding::LeftBehind, format!("the password of user {}, hashed with {hashing}", named(user)));
            user["password_hash"] = json!("");
            user["hashing_algorithm"] = Value::Null;
        }
        true
    });
}

fn adapt_policies(all: &mut Value, report: &mut Report) {
    let mut adapt = |name: String, rule: &mut Value, kind| {
        for key in policies::adapt(rule, kind) {
            report.add(Finding::LeftBehind, format!("a key of policy {name}: {key}"));
        }
    };
    keep(all, "policies", |policy| {
        adapt(named(policy), policy, PolicyKind::Regular);
        true
    });
    let mut left_behind = Vec::new();
    keep(all, "parameters", |parameter| match text(&parameter["component"]) {
        "vhost-limits" => true,
        policies::OPERATOR_POLICY => {
            adapt(named(parameter), &mut parameter["value"], PolicyKind::Operator);
            true
        }
        other => {
            left_behind.push(format!("the {other} {}", named(parameter)));
            false
        }
    });
    for parameter in left_behind {
        report.add(Finding::LeftBehind, parameter);
    }
}

/// The type that Leveret would need for this exchange, and lacks.
pub(super) fn lacking_type(exchange: &Value) -> Option<&str> {
    [text(&exchange["type"]), routing_type(exchange)].into_iter().find(|kind| !EXCHANGE_TYPES.contains(kind))
}

/// The type by which an exchange routes, which a delayed exchange has in an argument.
pub(super) fn routing_type(exchange: &Value) -> &str {
    let kind = text(&exchange["type"]);
    exchange["arguments"]["x-delayed-type"].as_str().filter(|_| kind == "x-delayed-message").unwrap_or(kind)
}

/// Why Leveret cannot have this queue.
pub(super) fn queue_objection(name: &str, kind: &str) -> Option<String> {
    if name.starts_with("amq.") {
        return Some("only a broker can give such a name".into());
    }
    (!QueueType::ALL.iter().any(|(known, _)| *known == kind)).then(|| format!("its type is {kind}"))
}

fn adapt_topology(all: &mut Value, report: &mut Report) {
    let key = |kind: &str, item: &Value, field| [kind, text(&item["vhost"]), text(&item[field])].map(String::from);
    let mut present = BTreeSet::new();
    keep(all, "exchanges", |exchange| {
        if let Some(kind) = lacking_type(exchange) {
            let name = named(exchange);
            report.add(Finding::LeftBehind, format!("exchange {name} and its bindings: its type is {kind}"));
            return false;
        }
        present.insert(key("exchange", exchange, "name"))
    });
    // The survey reports these, with their messages.
    keep(all, "queues", |queue| {
        let kind = queue["type"].as_str().unwrap_or("classic");
        queue_objection(text(&queue["name"]), kind).is_none() && present.insert(key("queue", queue, "name"))
    });
    keep(all, "bindings", |binding| {
        [("exchange", "source"), (text(&binding["destination_type"]), "destination")].into_iter().all(
            |(kind, field)| {
                let name = text(&binding[field]);
                if kind == "exchange" && name.starts_with("amq.rabbitmq.") && name != "amq.rabbitmq.trace" {
                    let destination = &binding["destination"];
                    report.add(
                        Finding::LeftBehind,
                        format!("the binding of {destination} to {name}, which Leveret lacks"),
                    );
                    return false;
                }
                present.contains(&key(kind, binding, field)) || kind == "exchange" && name.starts_with("amq.")
            },
        )
    });
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    #[test]
    fn what_leveret_lacks_is_cut_out() {
        let mut all = json!({
            "vhosts": [{ "name": "/" }],
            "users": [{ "name": "old", "password_hash": "AAAA", "hashing_algorithm": "a_plugins_hashing" }],
            "parameters": [{ "vhost": "/", "component": "shovel", "name": "s", "value": {} }],
            "policies": [
                { "vhost": "/", "name": "mixed", "definition": { "ha-mode": "all", "max-length": 5 } },
                { "vhost": "/", "name": "federated", "definition": { "federation-upstream-set": "all" } },
            ],
            "exchanges": [{ "vhost": "/", "name": "dice", "type": "x-random" }],
            "queues": [{ "vhost": "/", "name": "q" }, { "vhost": "/", "name": "m", "type": "rabbit_mqtt_qos0_queue" }],
            "bindings": [
                { "vhost": "/", "source": "dice", "destination": "q", "destination_type": "queue" },
                { "vhost": "/", "source": "amq.topic", "destination": "m", "destination_type": "queue" },
                { "vhost": "/", "source": "amq.rabbitmq.event", "destination": "q", "destination_type": "queue" },
                { "vhost": "/", "source": "amq.topic", "destination": "q", "destination_type": "queue" },
            ],
        });
        let matches = Options::augment_args(clap::Command::new("migrate")).get_matches_from(["migrate", "--from", "x"]);
        let options = Options::from_arg_matches(&matches).unwrap();
        let kept_binding = all["bindings"][3].clone();
        adapt(&mut all, &Value::Null, &options, &mut Report::default()).unwrap();

        assert_eq!(all["users"][0]["password_hash"], "");
        assert_eq!((&all["parameters"], &all["exchanges"]), (&json!([]), &json!([])));
        assert_eq!(all["policies"][0]["definition"], json!({ "max-length": 5, "queue-mode": "default" }));
        assert_eq!(all["policies"][1]["definition"], json!({ "queue-version": 2 }));
        assert_eq!(all["queues"], json!([{ "vhost": "/", "name": "q" }]));
        assert_eq!(all["bindings"], json!([kept_binding]));
    }
}
