//! `leveret apply`: making the topology match a definitions file.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use super::text::{self, counted, items, plain, say, section};
use super::update::{LOSSES, loss_row};
use crate::Failure;
use crate::api_client::{Method, Remote, encode};
use crate::settings::Location;

/// The broker answers once all is done.
pub(super) const TIMEOUT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Definitions in RabbitMQ's JSON format, or - for standard input
    file: PathBuf,
    /// Print the difference, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Delete the queues, exchanges, bindings and policies that the file lacks, in the vhosts that it names
    #[arg(long)]
    prune: bool,
    /// Go ahead even if that destroys messages, deletes a queue in use, or keeps an argument that looks misspelt
    #[arg(long)]
    force: bool,
    /// The vhost, for a file that was exported from one and so names none
    #[arg(short = 'p', long)]
    vhost: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Options {
    fn read(&self) -> std::io::Result<String> {
        let mut bytes = Vec::new();
        match self.file.as_os_str() == "-" {
            true => _ = std::io::Read::read_to_end(&mut std::io::stdin(), &mut bytes)?,
            false => bytes = std::fs::read(&self.file)?,
        }
        // A byte order mark selects UTF-16, which is what PowerShell's `>` writes.
        match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => Ok(text.into()),
            (_, encoding, true) => Err(std::io::Error::other(format!("it is not valid {}", encoding.name()))),
        }
    }

    pub(super) fn run(self, location: &Location) -> Result<(), Failure> {
        let Self { file, dry_run, prune, force, .. } = &self;
        let definitions = self.read().map_err(|error| format!("cannot read {}: {error}", file.display()))?;
        let mut client = self.remote.client(location)?;
        client.timeout = TIMEOUT;
        let vhost = self.vhost.as_deref().map(|vhost| format!("/{}", encode(vhost))).unwrap_or_default();
        let path = format!("/api/leveret/apply{vhost}?dry_run={dry_run}&prune={prune}&force={force}");
        let answer = client.send(Method::POST, &path, &[], definitions.into());
        let answer: Value = serde_json::from_slice(&answer.map_err(|error| format!("{}: {error}", file.display()))?)?;
        if self.json { text::print_json(&answer) } else { print(&answer) }?;
        match items(&answer["conflicts"]).len() {
            0 => Ok(()),
            count => Err(format!("nothing was changed, because of {}", counted(count as u64, "conflict")).into()),
        }
    }
}

fn print(answer: &Value) -> Result<(), Failure> {
    let changes = items(&answer["changes"]);
    let count = counted(changes.len() as u64, "change");
    say(match changes.is_empty() {
        true if items(&answer["conflicts"]).is_empty() => "Nothing to change.".into(),
        true => "The broker differs from the file.".into(),
        false if answer["applied"] == true => format!("Made {count}:"),
        false => format!("Would make {count}:"),
    })?;
    let row = |item: &Value| {
        let vhost = item["vhost"].as_str().map(|vhost| format!("in {vhost}")).unwrap_or_default();
        let what = format!("{} {}", plain(&item["action"]), plain(&item["kind"]));
        [what.trim_start().into(), plain(&item["name"]), vhost, plain(&item["detail"])]
    };
    text::table("  ", changes.iter().map(row))?;
    section(LOSSES, items(&answer["losses"]).iter().map(loss_row))?;
    section("Not in the file, and kept without --prune:", items(&answer["kept"]).iter().map(row))?;
    let ignored = items(&answer["ignored"]).iter().map(|list| [plain(list)]);
    section("Not topology, and left to `leveret ctl import_definitions`:", ignored)?;
    section("Cannot be changed:", items(&answer["conflicts"]).iter().map(row))
}
