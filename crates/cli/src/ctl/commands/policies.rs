//! Policies and parameters.

use serde_json::{Value, json};

use super::NAME;
use crate::ctl::Command;
use crate::ctl::call::{Call, Problem};
use crate::output::rabbitmqctl::Output;

pub(super) const COLUMNS: [&str; 6] = ["vhost", "name", "pattern", "apply-to", "definition", "priority"];
const POLICY: &[(&str, &str)] = &[
    NAME,
    ("pattern", "A regular expression for the names that it applies to"),
    ("definition", "A JSON object, such as {\"max-length\":1000}"),
    ("--priority=0", "Of the policies that match, the highest applies"),
    ("--apply-to=", "queues, classic_queues, quorum_queues, streams, exchanges or all"),
];
const COMPONENT: (&str, &str) = ("component", "What the parameter is for");
const VALUE: (&str, &str) = ("value", "A JSON value");

pub(super) const COMMANDS: &[Command] = &[
    Command {
        name: "list_policies",
        about: "List the policies of a vhost",
        parameters: &[],
        banner: "Listing policies for vhost \"{vhost}\"",
        run: |call| list(call, "policies/{vhost}"),
    },
    Command {
        name: "set_policy",
        about: "Create or replace a policy",
        parameters: POLICY,
        banner: "Setting policy \"{name}\" for pattern \"{pattern}\" to \"{definition}\" with priority \"{priority}\" for vhost \"{vhost}\"",
        run: |call| set(call, "policies/{vhost}/{name}", "all"),
    },
    Command {
        name: "clear_policy",
        about: "Delete a policy",
        parameters: &[NAME],
        banner: "Clearing policy \"{name}\" on vhost \"{vhost}\"",
        run: |call| call.delete("policies/{vhost}/{name}", "Policy \"{name}\""),
    },
    Command {
        name: "list_operator_policies",
        about: "List the operator policies of a vhost",
        parameters: &[],
        banner: "Listing operator policy overrides for vhost \"{vhost}\"",
        run: |call| list(call, "operator-policies/{vhost}"),
    },
    Command {
        name: "set_operator_policy",
        about: "Create or replace an operator policy",
        parameters: POLICY,
        banner: "Setting operator policy override \"{name}\" for pattern \"{pattern}\" to \"{definition}\" for vhost \"{vhost}\"",
        run: |call| set(call, "operator-policies/{vhost}/{name}", "queues"),
    },
    Command {
        name: "clear_operator_policy",
        about: "Delete an operator policy",
        parameters: &[NAME],
        banner: "Clearing operator policy \"{name}\" on vhost \"{vhost}\"",
        run: |call| call.delete("operator-policies/{vhost}/{name}", "Operator policy \"{name}\""),
    },
    Command {
        name: "list_parameters",
        about: "List the parameters of a vhost",
        parameters: &[],
        banner: "Listing runtime parameters for vhost \"{vhost}\"",
        run: list_parameters,
    },
    Command {
        name: "set_parameter",
        about: "Set a parameter of a vhost",
        parameters: &[COMPONENT, NAME, VALUE],
        banner: "Setting runtime parameter \"{name}\" for component \"{component}\" in vhost \"{vhost}\"",
        run: |call| {
            call.put("parameters/{component}/{vhost}/{name}", json!({ "value": call.parse::<Value>("value")? }))
        },
    },
    Command {
        name: "clear_parameter",
        about: "Delete a parameter of a vhost",
        parameters: &[COMPONENT, NAME],
        banner: "Clearing runtime parameter \"{name}\" for component \"{component}\" on vhost \"{vhost}\"",
        run: |call| call.delete("parameters/{component}/{vhost}/{name}", "Parameter \"{name}\""),
    },
    Command {
        name: "list_global_parameters",
        about: "List global parameters",
        parameters: &[],
        banner: "Listing global runtime parameters",
        run: |call| Ok(Output::table(&call.list("global-parameters")?, &["name", "value"])),
    },
    Command {
        name: "set_global_parameter",
        about: "Set a global parameter",
        parameters: &[NAME, VALUE],
        banner: "Setting global runtime parameter \"{name}\"",
        run: |call| call.put("global-parameters/{name}", json!({ "value": call.parse::<Value>("value")? })),
    },
    Command {
        name: "clear_global_parameter",
        about: "Delete a global parameter",
        parameters: &[NAME],
        banner: "Clearing global runtime parameter \"{name}\"",
        run: |call| call.delete("global-parameters/{name}", "Parameter \"{name}\""),
    },
];

fn list(call: &Call, path: &str) -> Result<Output, Problem> {
    call.vhost()?;
    Ok(Output::table(&call.list(path)?, &COLUMNS))
}

fn set(call: &Call, path: &str, usual_kind: &str) -> Result<Output, Problem> {
    let policy = json!({
        "pattern": call.text("pattern"),
        "definition": call.parse::<Value>("definition")?,
        "priority": call.parse::<i64>("priority")?,
        "apply-to": call.optional("apply-to").unwrap_or(usual_kind),
    });
    call.put(path, policy)
}

fn list_parameters(call: &Call) -> Result<Output, Problem> {
    call.vhost()?;
    let mut parameters = call.list("parameters")?;
    parameters.retain(|parameter| parameter["vhost"] == call.text("vhost"));
    Ok(Output::table(&parameters, &["component", "name", "value"]))
}
