//! Permissions and topic permissions.

use serde_json::{Map, Value};

use super::USERNAME;
use crate::ctl::Command;
use crate::ctl::call::{Call, Problem};
use crate::output::rabbitmqctl::Output;

pub(super) const COMMANDS: &[Command] = &[
    Command {
        name: "list_permissions",
        about: "List the permissions in a vhost",
        parameters: &[],
        banner: "Listing permissions for vhost \"{vhost}\"",
        run: |call| list(call, "vhosts/{vhost}/permissions", &["user", "configure", "write", "read"]),
    },
    Command {
        name: "list_user_permissions",
        about: "List a user's permissions",
        parameters: &[USERNAME],
        banner: "Listing permissions for user \"{username}\"",
        run: |call| list(call, "users/{username}/permissions", &["vhost", "configure", "write", "read"]),
    },
    Command {
        name: "set_permissions",
        about: "Set a user's permissions in a vhost",
        parameters: &[USERNAME, CONFIGURE, WRITE, READ],
        banner: "Setting permissions for user \"{username}\" in vhost \"{vhost}\"",
        run: |call| set(call, "permissions/{vhost}/{username}", &RIGHTS),
    },
    Command {
        name: "set_permissions_globally",
        about: "Set a user's permissions in every vhost",
        parameters: &[USERNAME, CONFIGURE, WRITE, READ],
        banner: "Setting permissions for user \"{username}\" in all virtual hosts",
        run: set_globally,
    },
    Command {
        name: "clear_permissions",
        about: "Take away a user's access to a vhost",
        parameters: &[USERNAME],
        banner: "Clearing permissions for user \"{username}\" in vhost \"{vhost}\"",
        run: |call| clear(call, "permissions/{vhost}/{username}"),
    },
    Command {
        name: "list_topic_permissions",
        about: "List the topic permissions in a vhost",
        parameters: &[],
        banner: "Listing topic permissions for vhost \"{vhost}\"",
        run: |call| list(call, "vhosts/{vhost}/topic-permissions", &["user", "exchange", "write", "read"]),
    },
    Command {
        name: "list_user_topic_permissions",
        about: "List a user's topic permissions",
        parameters: &[USERNAME],
        banner: "Listing topic permissions for user \"{username}\"",
        run: |call| list(call, "users/{username}/topic-permissions", &["vhost", "exchange", "write", "read"]),
    },
    Command {
        name: "set_topic_permissions",
        about: "Limit the routing keys that a user may use on a topic exchange",
        parameters: &[
            USERNAME,
            ("exchange", "The exchange's name"),
            ("write", "A pattern for the keys that it may publish with"),
            ("read", "A pattern for the keys that it may bind with"),
        ],
        banner: "Setting topic permissions on \"{exchange}\" for user \"{username}\" in vhost \"{vhost}\"",
        run: |call| set(call, "topic-permissions/{vhost}/{username}", &["exchange", "write", "read"]),
    },
    Command {
        name: "clear_topic_permissions",
        about: "Remove a user's limits on routing keys",
        parameters: &[USERNAME, ("[exchange]", "Every exchange if it is left out")],
        banner: "Clearing topic permissions for user \"{username}\" in vhost \"{vhost}\"",
        run: |call| match call.optional("exchange") {
            Some(_) => clear(call, "topic-permissions/{vhost}/{username}/{exchange}"),
            None => clear(call, "topic-permissions/{vhost}/{username}"),
        },
    },
];

const RIGHTS: [&str; 3] = ["configure", "write", "read"];
const CONFIGURE: (&str, &str) = ("configure", "A pattern for what it may declare and delete");
const WRITE: (&str, &str) = ("write", "A pattern for what it may publish to");
const READ: (&str, &str) = ("read", "A pattern for what it may consume from");

fn fields(call: &Call, names: &[&str]) -> Value {
    Map::from_iter(names.iter().map(|name| (name.to_string(), call.text(name).into()))).into()
}

fn list(call: &Call, path: &str, columns: &[&str]) -> Result<Output, Problem> {
    if path.starts_with("users") {
        call.user()?;
    } else {
        call.vhost()?;
    }
    Ok(Output::table(&call.list(path)?, columns))
}

fn set(call: &Call, path: &str, names: &[&str]) -> Result<Output, Problem> {
    call.user()?;
    call.vhost()?;
    call.put(path, fields(call, names))
}

fn clear(call: &Call, path: &str) -> Result<Output, Problem> {
    call.user()?;
    call.vhost()?;
    call.clear(path)
}

fn set_globally(call: &Call) -> Result<Output, Problem> {
    call.user()?;
    for vhost in call.list("vhosts?columns=name")? {
        let vhost = leveret_client::http::encode(vhost["name"].as_str().unwrap_or_default());
        call.put(&format!("permissions/{vhost}/{{username}}"), fields(call, &RIGHTS))?;
    }
    Ok(Output::Nothing)
}
