//! Vhosts, and the limits of vhosts and users.

use leveret_client::http::encode;
use serde_json::{Map, Value, json};

use super::USERNAME;
use crate::ctl::Command;
use crate::ctl::call::{Call, Problem};
use crate::output::rabbitmqctl::Output;

const VHOST: (&str, &str) = ("name", "The vhost's name");
const METADATA: &[(&str, &str)] = &[
    VHOST,
    ("-d/--description=", "What it is for"),
    ("--tags=", "Separated by commas"),
    ("--default-queue-type=", "classic, quorum or stream"),
    ("--protected-from-deletion", "Refuse to delete it"),
    ("--no-protected-from-deletion", "Allow that again"),
];
const VHOST_LIMITS: [&str; 2] = ["max-connections", "max-queues"];
const USER_LIMITS: [&str; 2] = ["max-connections", "max-channels"];

pub(super) const COMMANDS: &[Command] = &[
    Command {
        name: "add_vhost",
        about: "Create a vhost, unless it exists",
        parameters: METADATA,
        banner: "Adding vhost \"{name}\"",
        run: add,
    },
    Command {
        name: "update_vhost_metadata",
        about: "Change a vhost's description, tags or default queue type",
        parameters: METADATA,
        banner: "Updating metadata of vhost \"{name}\"",
        run: |call| change(call, metadata(call)),
    },
    Command {
        name: "set_vhost_tags",
        about: "Replace a vhost's tags",
        parameters: &[VHOST, ("[tags...]", "Any words")],
        banner: "Setting tags for virtual host \"{name}\" to [{tags}]",
        run: |call| change(call, json!({ "tags": call.all("tags") })),
    },
    Command {
        name: "enable_vhost_deletion_protection",
        about: "Refuse to delete a vhost",
        parameters: &[VHOST],
        banner: "Protecting virtual host \"{name}\" from removal by updating its metadata",
        run: |call| change(call, json!({ "protected_from_deletion": true })),
    },
    Command {
        name: "disable_vhost_deletion_protection",
        about: "Allow a vhost to be deleted again",
        parameters: &[VHOST],
        banner: "Removing deletion protection from virtual host \"{name}\" by updating its metadata",
        run: |call| change(call, json!({ "protected_from_deletion": false })),
    },
    Command {
        name: "restart_vhost",
        about: "Start a vhost that has failed; a vhost runs whenever the broker does",
        parameters: &[],
        banner: "Trying to restart vhost '{vhost}' on node '{node}'",
        run: |call| call.vhost().and_then(|_| call.succeed("Vhost '{vhost}' is already running on node '{node}'")),
    },
    Command {
        name: "reconcile_vhosts",
        about: "The same for every vhost",
        parameters: &[],
        banner: "",
        run: |call| call.succeed("Every vhost is running on node '{node}'"),
    },
    Command {
        name: "delete_vhost",
        about: "Delete a vhost with all that is in it",
        parameters: &[VHOST],
        banner: "Deleting vhost \"{name}\"",
        run: |call| call.delete("vhosts/{name}", "Virtual host \"{name}\""),
    },
    Command {
        name: "trace_on",
        about: "Copy a vhost's publishes and deliveries to amq.rabbitmq.trace",
        parameters: &[],
        banner: "Starting tracing for vhost \"{vhost}\"",
        run: |call| trace(call, true),
    },
    Command {
        name: "trace_off",
        about: "Stop tracing a vhost",
        parameters: &[],
        banner: "Stopping tracing for vhost \"{vhost}\"",
        run: |call| trace(call, false),
    },
    Command {
        name: "list_vhost_limits",
        about: "List a vhost's limits",
        parameters: &[("--global", "Those of every vhost")],
        banner: "Listing vhost limits",
        run: |call| list_limits(call, "vhost-limits", "vhost"),
    },
    Command {
        name: "set_vhost_limits",
        about: "Replace a vhost's limits",
        parameters: &[(
            "definition",
            "Such as {\"max-connections\":100,\"max-queues\":-1}; a negative number is no limit",
        )],
        banner: "Setting vhost limits to \"{definition}\" for vhost \"{vhost}\"",
        run: set_vhost_limits,
    },
    Command {
        name: "clear_vhost_limits",
        about: "Remove a vhost's limits",
        parameters: &[],
        banner: "Clearing limits of vhost \"{vhost}\"",
        run: |call| call.vhost().and_then(|_| clear_limits(call, "vhost-limits/{vhost}", VHOST_LIMITS)),
    },
    Command {
        name: "list_user_limits",
        about: "List a user's limits",
        parameters: &[("--user=guest", "The user's name"), ("--global", "Those of every user")],
        banner: "Listing user limits",
        run: |call| list_limits(call, "user-limits", "user"),
    },
    Command {
        name: "set_user_limits",
        about: "Set some of a user's limits",
        parameters: &[
            USERNAME,
            ("definition", "Such as {\"max-connections\":10,\"max-channels\":-1}; a negative number is no limit"),
        ],
        banner: "Setting user limits to \"{definition}\" for user \"{username}\"",
        run: |call| {
            call.user()?;
            set_limits(call, "user-limits/{username}", USER_LIMITS)?;
            Ok(Output::Nothing)
        },
    },
    Command {
        name: "clear_user_limits",
        about: "Remove a user's limits",
        parameters: &[USERNAME, ("limit", "max-connections, max-channels or all")],
        banner: "Clearing \"{limit}\" limit for user \"{username}\"",
        run: clear_user_limits,
    },
];

fn metadata(call: &Call) -> Value {
    let given = |option: &str| Some((option.replace('-', "_"), call.optional(option)?.into()));
    let mut fields = Map::from_iter(["description", "tags", "default-queue-type"].into_iter().filter_map(given));
    if call.flag("protected-from-deletion") || call.flag("no-protected-from-deletion") {
        fields.insert("protected_from_deletion".into(), call.flag("protected-from-deletion").into());
    }
    fields.into()
}

fn add(call: &Call) -> Result<Output, Problem> {
    if call.find("vhosts/{name}")?.is_some() { Ok(Output::Nothing) } else { call.put("vhosts/{name}", metadata(call)) }
}

fn change(call: &Call, fields: Value) -> Result<Output, Problem> {
    call.find("vhosts/{name}")?.ok_or_else(|| call.missing("Virtual host \"{name}\""))?;
    call.patch("leveret/vhosts/{name}", fields)
}

fn trace(call: &Call, is_on: bool) -> Result<Output, Problem> {
    call.vhost()?;
    call.patch("leveret/vhosts/{vhost}", json!({ "tracing": is_on }))?;
    let state = if is_on { "enabled" } else { "disabled" };
    Ok(Output::Success(format!("Trace {state} for vhost {}", call.text("vhost"))))
}

fn list_limits(call: &Call, path: &str, owner: &str) -> Result<Output, Problem> {
    if call.flag("global") {
        return Ok(Output::table(&call.list(path)?, &[owner, "limits=value"]));
    }
    let found = call.list(&format!("{path}/{{{owner}}}"))?;
    let limits = found.first().map_or_else(|| json!({}), |found| found["value"].clone());
    Ok(Output::Document { text: limits.to_string(), json: limits })
}

/// Returns the limits that were given.
fn set_limits(call: &Call, path: &str, known: [&str; 2]) -> Result<Value, Problem> {
    let given: Value = call.parse("definition")?;
    let limits = given
        .as_object()
        .filter(|limits| limits.iter().all(|(name, value)| known.contains(&name.as_str()) && value.is_i64()));
    for (name, value) in limits.ok_or_else(|| Problem::data(format!("expected numbers for {}", known.join(" or "))))? {
        call.put(&format!("{path}/{}", encode(name)), json!({ "value": value }))?;
    }
    Ok(given)
}

fn clear_limits<'a>(call: &Call, path: &str, names: impl IntoIterator<Item = &'a str>) -> Result<Output, Problem> {
    for name in names {
        call.clear(&format!("{path}/{name}"))?;
    }
    Ok(Output::Nothing)
}

fn set_vhost_limits(call: &Call) -> Result<Output, Problem> {
    call.vhost()?;
    let given = set_limits(call, "vhost-limits/{vhost}", VHOST_LIMITS)?;
    clear_limits(call, "vhost-limits/{vhost}", VHOST_LIMITS.into_iter().filter(|name| given[name].is_null()))
}

fn clear_user_limits(call: &Call) -> Result<Output, Problem> {
    let names: Vec<_> = USER_LIMITS.into_iter().filter(|name| ["all", name].contains(&call.text("limit"))).collect();
    if names.is_empty() {
        return Err(Problem::usage("the limit is max-connections, max-channels or all"));
    }
    call.user().and_then(|_| clear_limits(call, "user-limits/{username}", names))
}
