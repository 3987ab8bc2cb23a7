//! The commands with which an operator finds out what is wrong and puts it right. Each is a client of the HTTP API.

mod apply;
mod browse;
mod removal;
mod update;
mod why;

use clap::{Args, Subcommand};
use leveret_client::http::{Client, Error, Method, StatusCode, encode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::output::{WriteError, printable};
use crate::remote::Remote;
use crate::{Failure, FindDataDir};

/// A repair command, with its options.
#[derive(Subcommand)]
#[command(about = None, long_about = None)]
pub enum Command {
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
    /// Runs the command, and prints its result.
    pub fn run(self, find_data_dir: FindDataDir<'_>) -> Result<(), Failure> {
        let outcome = match self {
            Self::Why(options) => options.run(find_data_dir),
            Self::Browse(options) => options.run(find_data_dir),
            Self::Replay(options) => options.run(find_data_dir),
            Self::Update(options) => options.run(find_data_dir),
            Self::Apply(options) => options.run(find_data_dir),
        };
        match outcome {
            Err(failure) if matches!(failure.downcast_ref(), Some(WriteError::ReaderHasLeft)) => Ok(()),
            // The broker's reasons quote names that clients chose.
            other => other.map_err(|failure| printable(&failure.to_string()).into()),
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

    fn open(&self, find_data_dir: FindDataDir<'_>) -> Result<Api<'_>, Failure> {
        Ok(Api { client: self.remote.client(find_data_dir)?, vhost: self.vhost() })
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
        let answer = self.client.call(method, path, body).map_err(|error| self.describe(&error, ""))?;
        Ok(serde_json::from_value(answer)?)
    }

    /// `hint` is added if the vhost is there, and something in it is not.
    fn describe(&self, error: &Error, hint: &str) -> String {
        let Error::Refused { status: StatusCode::NOT_FOUND, reason, .. } = error else { return error.to_string() };
        match reason.as_str() {
            // RabbitMQ's words for these say nothing of what is missing.
            "vhost_not_found" => format!("no vhost '{}'", self.vhost),
            "Not Found" => format!("no vhost '{}', or the broker is not Leveret", self.vhost),
            _ => format!("{reason}{hint}"),
        }
    }
}
