//! What a command works with: its arguments, and requests whose paths are filled in from them.

use std::cell::OnceCell;
use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use clap::ArgMatches;
use leveret_client::http::{Client, Error, Method, StatusCode, encode};
use serde_json::Value;

use super::USAGE;
use crate::output::rabbitmqctl::Output;
use crate::output::{WriteError, printable, write_escaped};

// The exit statuses of sysexits.h, which rabbitmqctl uses.
const BAD_DATA: u8 = 65;
const UNAVAILABLE: u8 = 69;
const FAILED: u8 = 70;
const TIMED_OUT: u8 = 75;
const NOT_PERMITTED: u8 = 77;

/// Why a command failed, with the exit status that rabbitmqctl has for it.
pub(super) struct Problem {
    pub(super) status: u8,
    pub(super) message: String,
}

impl Problem {
    pub(super) fn usage(message: impl Display) -> Self {
        Self { status: USAGE, message: message.to_string() }
    }

    pub(super) fn data(message: impl Display) -> Self {
        Self { status: BAD_DATA, message: message.to_string() }
    }

    pub(super) fn unavailable(message: impl Display) -> Self {
        Self { status: UNAVAILABLE, message: message.to_string() }
    }

    pub(super) fn failed(message: impl Display) -> Self {
        Self { status: FAILED, message: message.to_string() }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Refused { status: StatusCode::BAD_REQUEST | StatusCode::PRECONDITION_FAILED, .. } => BAD_DATA,
            Error::TimedOut(_) => TIMED_OUT,
            Error::Refused { status: StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, .. } => NOT_PERMITTED,
            _ => UNAVAILABLE,
        };
        Self { status, message: error.to_string() }
    }
}

/// Prints escaped text, and returns whether anyone still reads it.
pub(super) fn print(text: &str) -> Result<bool, Problem> {
    match write_escaped(text) {
        Ok(()) => Ok(true),
        Err(WriteError::ReaderHasLeft) => Ok(false),
        Err(error) => Err(Problem::failed(error)),
    }
}

/// One run of a command. Its paths and messages are templates, in which `{name}` stands for that argument.
pub(super) struct Call<'a> {
    pub(super) client: Client,
    pub(super) arguments: &'a ArgMatches,
    /// `None` unless the caller has set it.
    pub(super) timeout: Option<Duration>,
    node_name: OnceCell<String>,
}

impl<'a> Call<'a> {
    pub(super) fn new(client: Client, arguments: &'a ArgMatches, timeout: Option<Duration>) -> Self {
        Self { client, arguments, timeout, node_name: OnceCell::new() }
    }

    /// Every value of an argument.
    pub(super) fn all(&self, name: &str) -> Vec<&str> {
        self.arguments.try_get_many::<String>(name).ok().flatten().into_iter().flatten().map(String::as_str).collect()
    }

    pub(super) fn optional(&self, name: &str) -> Option<&str> {
        self.all(name).first().copied()
    }

    /// The value of an argument, or nothing if it is left out.
    pub(super) fn text(&self, name: &str) -> &str {
        self.optional(name).unwrap_or_default()
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        self.arguments.try_get_one(name).ok().flatten() == Some(&true)
    }

    /// An argument as a number or as JSON.
    pub(super) fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Problem> {
        self.text(name).parse().map_err(|error| Problem::data(format!("cannot read the {name}: {error}")))
    }

    /// Replaces each `{name}` with that argument.
    pub(super) fn fill(&self, template: &str, escape: fn(&str) -> String) -> String {
        let piece = |piece: &str| match piece.split_once('}') {
            Some((name, rest)) => escape(&self.all(name).join(", ")) + rest,
            None => piece.into(),
        };
        template.split('{').map(piece).collect()
    }

    /// Asks the broker for its name, so this fails unless the broker is running.
    pub(super) fn node_name(&self) -> Result<String, Problem> {
        if let Some(name) = self.node_name.get() {
            return Ok(name.clone());
        }
        let name = self.get("overview?columns=node")?["node"].as_str().unwrap_or_default().into();
        Ok(self.node_name.get_or_init(|| name).clone())
    }

    /// Like [`Self::fill`], with the broker's name for `{node}`.
    pub(super) fn with_node_name(&self, template: &str, escape: fn(&str) -> String) -> Result<String, Problem> {
        let pieces = Vec::from_iter(template.split("{node}").map(|piece| self.fill(piece, escape)));
        let name = if pieces.len() > 1 { escape(&self.node_name()?) } else { String::new() };
        Ok(pieces.join(&name))
    }

    /// Succeeds with `message` if the broker is running.
    pub(super) fn succeed(&self, message: &str) -> Result<Output, Problem> {
        self.node_name()?;
        self.with_node_name(message, printable).map(Output::Success)
    }

    /// For commands that work only through the socket.
    pub(super) fn data_dir(&self) -> Result<&Path, Problem> {
        let refusal = || Problem::usage("this command works only on the broker's own machine, without --url");
        self.client.data_dir().ok_or_else(refusal)
    }

    /// Fails unless `--format` is `only`. The other formats that RabbitMQ has are Erlang's.
    pub(super) fn require_format(&self, only: &str) -> Result<(), Problem> {
        if self.text("format").eq_ignore_ascii_case(only) {
            return Ok(());
        }
        Err(Problem::usage(format!("the only format is {only}")))
    }

    /// Fills in a path of the API. An empty name is refused, because the path would then be that of a whole collection.
    pub(super) fn path(&self, template: &str) -> Result<String, Problem> {
        let path = format!("/api/{}", self.fill(template, encode));
        let has_gap = path.ends_with('/') || path.contains("//") || path.contains("/?");
        if has_gap { Err(Problem::usage("a name is empty")) } else { Ok(path) }
    }

    pub(super) fn get(&self, path: &str) -> Result<Value, Problem> {
        Ok(self.client.call(Method::GET, &self.path(path)?, None)?)
    }

    pub(super) fn list(&self, path: &str) -> Result<Vec<Value>, Problem> {
        Ok(serde_json::from_value(self.get(path)?).map_err(Error::from)?)
    }

    fn if_found(&self, method: Method, path: &str) -> Result<Option<Value>, Problem> {
        match self.client.call(method, &self.path(path)?, None) {
            Err(Error::Refused { status: StatusCode::NOT_FOUND, .. }) => Ok(None),
            answer => Ok(Some(answer?)),
        }
    }

    /// Like [`Self::get`], with `None` if there is no such object.
    pub(super) fn find(&self, path: &str) -> Result<Option<Value>, Problem> {
        self.if_found(Method::GET, path)
    }

    /// The error for an object that does not exist. `what` names it, such as `User "{username}"`.
    pub(super) fn missing(&self, what: &str) -> Problem {
        Problem::unavailable(format!("{} does not exist", self.fill(what, str::to_owned)))
    }

    pub(super) fn user(&self) -> Result<Value, Problem> {
        self.find("users/{username}")?.ok_or_else(|| self.missing("User \"{username}\""))
    }

    pub(super) fn vhost(&self) -> Result<Value, Problem> {
        self.find("vhosts/{vhost}")?.ok_or_else(|| self.missing("Virtual host \"{vhost}\""))
    }

    /// Gets a queue or an exchange, which must exist.
    pub(super) fn object(&self, path: &str) -> Result<Value, Problem> {
        self.find(path)?.ok_or_else(|| Problem::data("Object (queue, stream, exchange, etc) was not found"))
    }

    pub(super) fn queue(&self) -> Result<Value, Problem> {
        self.object("queues/{vhost}/{name}")
    }

    pub(super) fn post(&self, path: &str, body: &Value) -> Result<Value, Problem> {
        Ok(self.client.call(Method::POST, &self.path(path)?, Some(body))?)
    }

    pub(super) fn put(&self, path: &str, body: Value) -> Result<Output, Problem> {
        self.client.call(Method::PUT, &self.path(path)?, Some(&body))?;
        Ok(Output::Nothing)
    }

    /// Unlike a PUT, this leaves the other fields as they are.
    pub(super) fn patch(&self, path: &str, fields: Value) -> Result<Output, Problem> {
        self.client.call(Method::PATCH, &self.path(path)?, Some(&fields))?;
        Ok(Output::Nothing)
    }

    /// Deletes an object, which must exist.
    pub(super) fn delete(&self, path: &str, what: &str) -> Result<Output, Problem> {
        self.if_found(Method::DELETE, path)?.map(|_| Output::Nothing).ok_or_else(|| self.missing(what))
    }

    /// Deletes an object if it exists.
    pub(super) fn clear(&self, path: &str) -> Result<Output, Problem> {
        self.if_found(Method::DELETE, path).map(|_| Output::Nothing)
    }
}
