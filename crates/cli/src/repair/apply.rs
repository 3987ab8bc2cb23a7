//! `leveret apply`: making the topology match a definitions file.

use std::path::PathBuf;
use std::time::Duration;

use leveret_client::http::{Method, encode};
use leveret_config::text_file;
use serde_json::Value;

use super::update::{LOSSES, loss_row};
use crate::json::{items, plain};
use crate::output::{self, counted, say, section};
use crate::remote::Remote;
use crate::{Failure, FindDataDir};

/// The broker answers once all is done.
pub(super) const TIMEOUT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Options {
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
    pub(super) fn run(self, find_data_dir: FindDataDir<'_>) -> Result<(), Failure> {
        let Self { file, dry_run, prune, force, .. } = &self;
        let definitions = text_file::read_definitions(file)?;
        let mut client = self.remote.client(find_data_dir)?;
        client.timeout = TIMEOUT;
        let vhost = self.vhost.as_deref().map(|vhost| format!("/{}", encode(vhost))).unwrap_or_default();
        let path = format!("/api/leveret/apply{vhost}?dry_run={dry_run}&prune={prune}&force={force}");
        let answer = client.send(Method::POST, &path, &[], definitions.into());
        let answer: Value = serde_json::from_slice(&answer.map_err(|error| format!("{}: {error}", file.display()))?)?;
        if self.json {
            output::print_json(&answer)?;
        } else {
            print(&answer)?;
        }
        match items(&answer["conflicts"]).len() {
            0 => Ok(()),
            count => Err(format!("nothing was changed, because of {}", counted(count as u64, "conflict")).into()),
        }
    }
}

fn print(answer: &Value) -> Result<(), Failure> {
    let changes = items(&answer["changes"]);
    let count = counted(changes.len() as u64, "change");
    if changes.is_empty() {
        let has_conflicts = !items(&answer["conflicts"]).is_empty();
        say(if has_conflicts { "The broker differs from the file." } else { "Nothing to change." })?;
    } else if answer["applied"] == true {
        say(format!("Made {count}:"))?;
    } else {
        say(format!("Would make {count}:"))?;
    }
    let row = |item: &Value| {
        let vhost = item["vhost"].as_str().map(|vhost| format!("in {vhost}")).unwrap_or_default();
        let what = format!("{} {}", plain(&item["action"]), plain(&item["kind"]));
        [what.trim_start().into(), plain(&item["name"]), vhost, plain(&item["detail"])]
    };
    output::table("  ", changes.iter().map(row))?;
    section(LOSSES, items(&answer["losses"]).iter().map(loss_row))?;
    section("Not in the file, and kept without --prune:", items(&answer["kept"]).iter().map(row))?;
    let ignored = items(&answer["ignored"]).iter().map(|list| [plain(list)]);
    section("Not topology, and left to `leveret ctl import_definitions`:", ignored)?;
    section("Cannot be changed:", items(&answer["conflicts"]).iter().map(row))
}
