//! The commands with which an operator finds out what is wrong and puts it right. Each is a client of the HTTP API.

mod apply;
mod browse;
mod removal;
pub(crate) mod text;
mod update;
mod why;

use clap::{Args, Subcommand};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Failure;
use crate::api_client::{Client, Method, Remote, encode};
use crate::settings::Location;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Say why a message does not arrive or a queue does not move, or list recent drops
    Why(why::Options),
    /// Read a queue or delayed messages without disturbing them, or delete or move some
    Browse(browse::Options),
    /// Return dead letters to the queue that each died in
    Replay(removal::Replay),
    /// Set or remove arguments of a live queue, keeping its messages
    Update(update::Options),
    /// Make the topology match a definitions file
    Apply(apply::Options),
}

impl Command {
    pub(crate) fn run(self, location: &Location) -> Result<(), Failure> {
        let outcome = match self {
            Self::Why(options) => options.run(location),
            Self::Browse(options) => options.run(location),
            Self::Replay(options) => options.run(location),
            Self::Update(options) => options.run(location),
            Self::Apply(options) => options.run(location),
        };
        match outcome {
            Err(failure) if failure.is::<text::ReaderHasLeft>() => Ok(()),
            // The broker's reasons quote names that clients chose.
            other => other.map_err(|failure| text::printable(&failure.to_string()).into()),
        }
    }
}

/// The flags of the commands that work in one vhost.
#[derive(Args)]
struct Scope {
    /// The vhost [default: /]
    #[arg(short = 'p', long)]
    vhost: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Scope {
    fn vhost(&self) -> &str {
        self.vhost.as_deref().unwrap_or("/")
    }

    fn open(&self, location: &Location) -> Result<Api<'_>, Failure> {
        Ok(Api { client: self.remote.client(location)?, vhost: self.vhost() })
    }

    /// The end of the path of a queue or an exchange. `kind` is `queues` or `exchanges`.
    fn path(&self, kind: &str, name: &str) -> String {
        let name = if name.is_empty() && kind == "exchanges" { "amq.default" } else { name };
        format!("{}/{kind}/{}", encode(self.vhost()), encode(name))
    }
}

struct Api<'a> {
    client: Client,
    vhost: &'a str,
}

impl Api<'_> {
    fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Option<&Value>) -> Result<T, Failure> {
        let answer = self.client.call(method, path, body).map_err(|error| match error.to_string() {
            // RabbitMQ's words for this say nothing of what is missing.
            reason if reason == "vhost_not_found" => format!("no vhost '{}'", self.vhost),
            reason if reason == "Not Found" => format!("no vhost '{}', or the broker is not Leveret", self.vhost),
            reason => reason,
        })?;
        Ok(serde_json::from_value(answer)?)
    }
}
