//! Queues, connections and definitions.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use leveret_client::http::{Error, Method, StatusCode, encode};
use leveret_config::text_file;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{NAME, USERNAME};
use crate::ctl::Command;
use crate::ctl::call::{Call, Problem};
use crate::output::pretty_json;
use crate::output::rabbitmqctl::Output;

const EXPLANATION: (&str, &str) = ("[explanation]", "What the client is told");
const FORMAT: (&str, &str) = ("--format=json", "Only json");
/// The global parameter in which an import at the start keeps its hash too.
const IMPORTED_HASH: &str = "global-parameters/imported_definition_hash";

pub(super) const COMMANDS: &[Command] = &[
    Command {
        name: "purge_queue",
        about: "Drop the messages that are ready in a queue",
        parameters: &[NAME],
        banner: "Purging queue '{name}' in vhost '{vhost}'",
        run: |call| call.delete("queues/{vhost}/{name}/contents", "Queue \"{name}\""),
    },
    Command {
        name: "delete_queue",
        about: "Delete a queue",
        parameters: &[
            NAME,
            ("-e/--if-empty", "Only if it has no messages"),
            ("-u/--if-unused", "Only if it has no consumers"),
            ("--force", "Not needed"),
        ],
        banner: "Deleting queue '{name}' on vhost '{vhost}'",
        run: delete_queue,
    },
    Command {
        name: "close_connection",
        about: "Close a connection",
        parameters: &[("pid", "Its pid or its name, from list_connections"), EXPLANATION],
        banner: "Closing connection {pid}, reason: {explanation}",
        run: close_one,
    },
    Command {
        name: "close_all_connections",
        about: "Close the connections to a vhost",
        parameters: &[
            EXPLANATION,
            ("--global", "To every vhost"),
            ("--limit=", "At most this many"),
            ("--per-connection-delay=0", "Milliseconds to wait after each"),
        ],
        banner: "Closing connections, reason: {explanation}",
        run: close_all,
    },
    Command {
        name: "close_all_user_connections",
        about: "Close a user's connections",
        parameters: &[USERNAME, EXPLANATION],
        banner: "Closing connections of user {username}, reason: {explanation}",
        run: |call| close(call, &call.path("connections/username/{username}")?).map(|()| Output::Nothing),
    },
    Command {
        name: "export_definitions",
        about: "Write users, vhosts, policies and topology to a JSON file",
        parameters: &[("file", "- for standard output"), FORMAT],
        banner: "",
        run: export,
    },
    Command {
        name: "import_definitions",
        about: "Apply a definitions file, all of it or none",
        parameters: &[
            ("[file]", "Standard input if it is left out"),
            FORMAT,
            ("--skip-if-unchanged", "Do nothing if the last import with this flag was of the same contents"),
        ],
        banner: "Importing definitions",
        run: import,
    },
];

fn delete_queue(call: &Call) -> Result<Output, Problem> {
    let if_empty = call.flag("if-empty");
    let if_unused = call.flag("if-unused");
    let ready = call.find("queues/{vhost}/{name}")?.and_then(|queue| queue["messages_ready"].as_u64()).unwrap_or(0);
    call.delete(&format!("queues/{{vhost}}/{{name}}?if-empty={if_empty}&if-unused={if_unused}"), "Queue \"{name}\"")?;
    Ok(Output::Success(format!("Queue was successfully deleted with {ready} ready messages")))
}

fn close(call: &Call, path: &str) -> Result<(), Problem> {
    let reason = call.optional("explanation").unwrap_or("Closed by the operator").replace(char::is_control, " ");
    match call.client.send(Method::DELETE, path, &[("x-reason", &reason)], Bytes::new()) {
        // It has closed by itself.
        Ok(_) | Err(Error::Refused { status: StatusCode::NOT_FOUND, .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Returns how many it closed.
fn close_chosen(call: &Call, most: usize, is_chosen: impl Fn(&Value) -> bool) -> Result<usize, Problem> {
    let connections = call.list("connections?columns=name,pid,vhost")?;
    let names = connections
        .iter()
        .filter(|connection| is_chosen(connection))
        .filter_map(|connection| connection["name"].as_str())
        .take(most);
    let delay_ms = call.optional("per-connection-delay").map_or(Ok(0), |_| call.parse("per-connection-delay"))?;
    let mut closed = 0;
    for name in names {
        close(call, &format!("/api/connections/{}", encode(name)))?;
        closed += 1;
        std::thread::sleep(Duration::from_millis(delay_ms));
    }
    Ok(closed)
}

fn close_one(call: &Call) -> Result<Output, Problem> {
    let pid = call.text("pid");
    // One that is not there may have closed by itself since it was listed.
    close_chosen(call, 1, |connection| connection["pid"] == pid || connection["name"] == pid)?;
    Ok(Output::Nothing)
}

fn close_all(call: &Call) -> Result<Output, Problem> {
    let most = call.optional("limit").map_or(Ok(usize::MAX), |_| call.parse("limit"))?;
    let closed =
        close_chosen(call, most, |connection| call.flag("global") || connection["vhost"] == call.text("vhost"))?;
    Ok(Output::Success(format!("Closed {closed} connections")))
}

fn export(call: &Call) -> Result<Output, Problem> {
    call.require_format("json")?;
    let file = call.text("file");
    let json = call.get("definitions")?;
    let text = pretty_json(&json) + "\n";
    if file == "-" {
        return Ok(Output::Document { text, json });
    }
    // It holds the hashes of passwords.
    let opened = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(file);
    let written = opened.and_then(|mut opened| opened.write_all(text.as_bytes()));
    written.map(|()| Output::Nothing).map_err(|error| Problem::failed(format!("cannot write {file}: {error}")))
}

fn import(call: &Call) -> Result<Output, Problem> {
    call.require_format("json")?;
    let file = call.optional("file").unwrap_or("-");
    let text = text_file::read_definitions(file.as_ref()).map_err(Problem::data)?;
    let hash = call.flag("skip-if-unchanged").then(|| BASE64_STANDARD.encode(Sha256::digest(&text)));
    if let Some(hash) = &hash
        && call.find(IMPORTED_HASH)?.is_some_and(|parameter| parameter["value"] == *hash)
    {
        return Ok(Output::Success("The definitions are unchanged, so nothing was imported".into()));
    }
    call.client.send(Method::POST, "/api/definitions", &[], text.into())?;
    hash.map_or(Ok(Output::Nothing), |hash| call.put(IMPORTED_HASH, json!({ "value": hash })))
}
