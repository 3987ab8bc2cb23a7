//! Users and their passwords.

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_client::http::{Error, Method, StatusCode};
use leveret_core::model::password::{Hashing, Password};
use serde_json::json;

use super::USERNAME;
use crate::ctl::Command;
use crate::ctl::call::{Call, Problem};
use crate::output::rabbitmqctl::Output;

const PASSWORD: (&str, &str) = ("[password]", "Read from standard input if it is left out");

pub(super) const COMMANDS: &[Command] = &[
    Command {
        name: "list_users",
        about: "List users and their tags",
        parameters: &[],
        banner: "Listing users",
        run: |call| Ok(Output::table(&call.list("users")?, &["user=name", "tags"])),
    },
    Command {
        name: "add_user",
        about: "Create a user, with no permissions",
        parameters: &[
            USERNAME,
            PASSWORD,
            ("--pre-hashed-password", "The password is a hash, as hash_password prints it"),
        ],
        banner: "Adding user \"{username}\"",
        run: add,
    },
    Command {
        name: "delete_user",
        about: "Delete a user, and close its connections",
        parameters: &[USERNAME],
        banner: "Deleting user \"{username}\"",
        run: |call| call.clear("users/{username}"),
    },
    Command {
        name: "change_password",
        about: "Change a user's password",
        parameters: &[USERNAME, PASSWORD],
        banner: "Changing password for user \"{username}\"",
        run: |call| {
            call.user()?;
            call.patch("leveret/users/{username}", json!({ "password": password(call)? }))
        },
    },
    Command {
        name: "clear_password",
        about: "Remove a user's password, so that only a certificate logs it in",
        parameters: &[USERNAME],
        banner: "Clearing password for user \"{username}\"",
        run: |call| call.user().and_then(|_| call.patch("leveret/users/{username}", json!({ "password_hash": "" }))),
    },
    Command {
        name: "authenticate_user",
        about: "Check a user's password",
        parameters: &[USERNAME, PASSWORD],
        banner: "Authenticating user \"{username}\"",
        run: authenticate,
    },
    Command {
        name: "set_user_tags",
        about: "Replace a user's tags",
        parameters: &[USERNAME, ("[tags...]", "administrator, monitoring, policymaker, management or impersonator")],
        banner: "Setting tags for user \"{username}\" to [{tags}]",
        run: |call| {
            call.user().and_then(|_| call.patch("leveret/users/{username}", json!({ "tags": call.all("tags") })))
        },
    },
    Command {
        name: "hash_password",
        about: "Print a password's salted SHA-256 hash, for a definitions file",
        parameters: &[PASSWORD],
        banner: "",
        run: hash,
    },
];

fn password(call: &Call) -> Result<String, Problem> {
    crate::ctl::password::given_or_read(call, "password", "Password")
}

fn add(call: &Call) -> Result<Output, Problem> {
    let field = if call.flag("pre-hashed-password") { "password_hash" } else { "password" };
    let mut user = json!({ field: password(call)?, "tags": [] });
    if user[field] == "" {
        user = json!({ "password_hash": "", "tags": [] });
    }
    if call.find("users/{username}")?.is_some() {
        return Err(Problem::failed(format!("User \"{}\" already exists", call.text("username"))));
    }
    call.put("users/{username}", user)
}

fn authenticate(call: &Call) -> Result<Output, Problem> {
    let login = json!({ "username": call.text("username"), "password": password(call)? });
    match call.client.call(Method::POST, "/api/leveret/authenticate", Some(&login)) {
        Ok(_) => Ok(Output::Success("Success".into())),
        Err(Error::Refused { status: StatusCode::UNAUTHORIZED, reason }) => {
            Err(Problem::data(format!("failed to authenticate user {}: {reason}", login["username"])))
        }
        Err(error) => Err(error.into()),
    }
}

fn hash(call: &Call) -> Result<Output, Problem> {
    match Password::hash(Hashing::Sha256, password(call)?.as_bytes()) {
        Password::Hashed(_, hash) => Ok(Output::value(BASE64_STANDARD.encode(hash).into())),
        _ => Err(Problem::failed("the password cannot be hashed")),
    }
}
