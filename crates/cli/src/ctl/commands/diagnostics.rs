//! Commands that report on the broker, and change nothing that clients see.

use std::net::ToSocketAddrs;

use leveret_client::{http, tls};
use leveret_core::model::policy::{Policy, PolicyKind};
use leveret_core::model::queue_type::QueueType;
use serde_json::{Value, json};

use super::NAME;
use crate::ctl::Command;
use crate::ctl::call::{Call, Problem};
use crate::json::{entries, items};
use crate::output::rabbitmqctl::Output;

const PEEKED_BYTES: usize = 64;
/// The most that the API gives at once.
const PAGE_MESSAGES: usize = 1000;

pub(super) const COMMANDS: &[Command] = &[
    Command {
        name: "peek",
        about: "Show a message of a queue, without disturbing it",
        parameters: &[NAME, ("position", "1 for the next to be delivered")],
        banner: "Peeking at queue {name} at position {position} on node {node}",
        run: peek,
    },
    Command {
        name: "list_policies_that_match",
        about: "List the policies that match a queue or an exchange. The first governs it",
        parameters: &[NAME, ("--object-type=queue", "queue or exchange")],
        banner: "Listing policies that match {object-type} '{name}' in vhost '{vhost}'",
        run: matching_policies,
    },
    Command {
        name: "list_node_auth_attempt_stats",
        about: "Count the logins, and how many of them failed",
        parameters: &[("--by-source", "For each address and user")],
        banner: "Listing authentication attempts for node \"{node}\"",
        run: login_attempts,
    },
    Command {
        name: "reset_node_auth_attempt_metrics",
        about: "Count logins from zero again",
        parameters: &[],
        banner: "Reset auth attempt metrics on node {node}",
        run: |call| call.delete(&attempts_path(call)?, "The count of logins"),
    },
    Command {
        name: "list_deprecated_features",
        about: "List deprecated features",
        parameters: &[("[columns...]", "name, deprecation_phase, state, desc or doc_url"), ("--used", "Those in use")],
        banner: "Listing deprecated features",
        run: |call| {
            let features =
                call.list(if call.flag("used") { "deprecated-features/used" } else { "deprecated-features" })?;
            let columns = Some(call.all("columns")).filter(|columns| !columns.is_empty());
            Ok(Output::table(&features, &columns.unwrap_or(vec!["name", "deprecation_phase", "state"])))
        },
    },
    Command {
        name: "tls_versions",
        about: "List the versions of TLS that this program has",
        parameters: &[],
        banner: "Listing all TLS versions supported by the runtime",
        run: |_| Ok(lines("versions", vec!["tlsv1.3".into(), "tlsv1.2".into()])),
    },
    Command {
        name: "cipher_suites",
        about: "List the cipher suites that this program has",
        parameters: &[("--format=openssl", "Only openssl"), ("--all", "Makes no difference")],
        banner: "Listing available cipher suites in OpenSSL format",
        run: |call| call.require_format("openssl").map(|()| lines("cipher_suites", tls::openssl_suite_names())),
    },
    Command {
        name: "resolve_hostname",
        about: "Look up a host's addresses, from this machine",
        parameters: &[
            ("hostname", "The host's name"),
            ("-a/--address-family=IPv4", "IPv4 or IPv6"),
            ("--offline", "Makes no difference"),
        ],
        banner: "Resolving hostname {hostname} to {address-family} addresses",
        run: resolve,
    },
];

fn lines(field: &str, lines: Vec<String>) -> Output {
    Output::Document { text: lines.join("\n"), json: json!({ "result": "ok", field: lines }) }
}

fn peek(call: &Call) -> Result<Output, Problem> {
    let position = call.text("position").parse().ok().filter(|position| *position > 0);
    let mut left: usize = position.ok_or_else(|| Problem::usage("the position must be a positive integer"))?;
    call.queue()?;
    let mut request = json!({ "truncate": PEEKED_BYTES });
    loop {
        request["count"] = left.min(PAGE_MESSAGES).into();
        let page = call.post("leveret/messages/{vhost}/queues/{name}/browse", &request)?;
        if let Some(message) = items(&page["messages"]).get(left - 1) {
            return Ok(describe(message));
        }
        if page["next"].is_null() {
            return Err(Problem::unavailable("Target queue does not have a message at that position"));
        }
        left -= items(&page["messages"]).len();
        request["from"] = page["next"].clone();
        request["until"] = page["until"].clone();
    }
}

fn describe(message: &Value) -> Output {
    let mut fields = json!({
        "exchange": message["exchange"],
        "routing_keys": [message["routing_key"]],
        "payload (max 64 bytes)": message["payload"],
    });
    for (name, value) in entries(&message["properties"]).filter(|(name, _)| *name != "headers") {
        fields[name] = value.clone();
    }
    for (name, value) in entries(&message["properties"]["headers"]) {
        fields[format!("header.{name}")] = value.clone();
    }
    let rows = Vec::from_iter(entries(&fields).map(|(key, value)| json!({ "keys": key, "values": value })));
    Output::table(&rows, &["keys", "values"]).with_json(json!({ "result": "ok", "message": fields }))
}

fn matching_policies(call: &Call) -> Result<Output, Problem> {
    let queue_type = match call.text("object-type") {
        "queue" => {
            let queue = call.queue()?;
            QueueType::ALL.into_iter().find(|(name, _)| queue["type"] == *name).map(|(_, queue_type)| queue_type)
        }
        "exchange" => call.object("exchanges/{vhost}/{name}").map(|_| None)?,
        _ => return Err(Problem::usage("the object type is queue or exchange")),
    };
    let read = |listed: Value| {
        let name = listed["name"].as_str()?;
        Some((leveret_management::read_policy(listed.to_string().as_bytes(), name, PolicyKind::Regular).ok()?, listed))
    };
    let mut candidates = Vec::from_iter(call.list("policies/{vhost}")?.into_iter().filter_map(read));
    let mut matching = Vec::new();
    while let Some(best) = Policy::choose(candidates.iter().map(|(policy, _)| policy), call.text("name"), queue_type) {
        let name = best.name.clone();
        matching.extend(candidates.extract_if(.., |(policy, _)| policy.name == name).map(|(_, listed)| listed));
    }
    let table = Output::table(&matching, &super::policies::COLUMNS);
    Ok(table.with_json(json!({ "result": "ok", "policies": matching })))
}

fn attempts_path(call: &Call) -> Result<String, Problem> {
    Ok(format!("auth/attempts/{}", http::encode(&call.node_name()?)))
}

fn login_attempts(call: &Call) -> Result<Output, Problem> {
    let columns =
        ["remote_address", "username", "protocol", "auth_attempts", "auth_attempts_failed", "auth_attempts_succeeded"];
    let (suffix, columns) = if call.flag("by-source") { ("/source", &columns[..]) } else { ("", &columns[2..]) };
    let attempts = call.list(&(attempts_path(call)? + suffix))?;
    let json = json!({ "result": "ok", "node": call.node_name()?, "attempts": attempts });
    Ok(Output::table(&attempts, columns).with_json(json))
}

fn resolve(call: &Call) -> Result<Output, Problem> {
    let wants_ipv4 = match call.text("address-family").to_lowercase().as_str() {
        "ipv4" => true,
        "ipv6" => false,
        _ => return Err(Problem::usage("the address family is IPv4 or IPv6")),
    };
    let name = call.text("hostname");
    let unresolved = |why: String| Problem::unavailable(format!("Failed to resolve {name}: {why}"));
    let found = (name, 0).to_socket_addrs().map_err(|error| unresolved(error.to_string()))?;
    let addresses =
        Vec::from_iter(found.filter(|address| address.is_ipv4() == wants_ipv4).map(|address| address.ip().to_string()));
    if addresses.is_empty() {
        Err(unresolved("it has no such address".into()))
    } else {
        Ok(lines("addresses", addresses))
    }
}
