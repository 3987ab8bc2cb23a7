//! `leveret browse`: reading messages where they are.

use clap::ArgGroup;
use leveret_client::http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Scope;
use super::removal::{Action, Choice, FilterErrors};
use crate::json::{entries, plain};
use crate::output::{self, Progress, counted, note, say};
use crate::{Failure, FindDataDir};

/// The most that the API gives at once.
const PAGE_MESSAGES: u64 = 1000;
const USUAL_MESSAGES: u64 = 20;
const USUAL_BODY_BYTES: u64 = 300;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("action").args(["delete", "move_to"]).requires("choice"))]
#[command(group = ArgGroup::new("choice").args(["ids", "filter", "all"]).multiple(true))]
#[command(mut_arg("dry_run", |flag| flag.requires("action")))]
pub struct Options {
    /// A queue, or with --delayed an exchange
    name: String,
    /// Look at the messages that an x-delayed-message exchange holds
    #[arg(long)]
    delayed: bool,
    /// Every message
    #[arg(long, conflicts_with_all = ["ids", "filter", "count"])]
    all: bool,
    /// How many to show [default: 20]
    #[arg(short = 'n', long, conflicts_with = "action", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Show whole bodies, as --json always does
    #[arg(long, conflicts_with = "action")]
    full: bool,
    /// Delete the messages that --id, --filter or --all chooses
    #[arg(long, visible_alias = "cancel")]
    delete: bool,
    /// Move the messages that --id, --filter or --all chooses to the end of a queue
    #[arg(long, value_name = "QUEUE")]
    move_to: Option<String>,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Deserialize)]
struct Page {
    messages: Vec<Value>,
    scanned: u64,
    next: Option<String>,
    until: String,
    #[serde(flatten)]
    filter_errors: FilterErrors,
}

impl Options {
    pub(super) fn run(self, find_data_dir: FindDataDir<'_>) -> Result<(), Failure> {
        let kind = if self.delayed { "exchanges" } else { "queues" };
        let path = format!("/api/leveret/messages/{}", self.scope.path(kind, &self.name));
        match self.move_to.as_deref().map(Action::Move).or(self.delete.then_some(Action::Delete)) {
            Some(action) => action.run(&path, &self.choice, &self.scope, find_data_dir),
            None => self.list(&format!("{path}/browse"), find_data_dir),
        }
    }

    fn list(&self, path: &str, find_data_dir: FindDataDir<'_>) -> Result<(), Failure> {
        let api = self.scope.open(find_data_dir)?;
        let mut request = self.choice.request();
        let wanted = self.count.unwrap_or(if self.all || self.choice.has_ids() { u64::MAX } else { USUAL_MESSAGES });
        let mut shown = 0;
        let mut scanned = 0;
        let mut filter_errors = FilterErrors::default();
        let mut progress = Progress::new();
        request["truncate"] = json!((!self.full && !self.scope.json).then_some(USUAL_BODY_BYTES));
        let next = loop {
            request["count"] = (wanted - shown).min(PAGE_MESSAGES).into();
            let page: Result<Page, _> = api.call(Method::POST, path, Some(&request));
            progress.clear();
            let page = page?;
            page.messages.iter().try_for_each(if self.scope.json { output::print_json } else { print_message })?;
            shown += page.messages.len() as u64;
            scanned += page.scanned;
            filter_errors.add(page.filter_errors);
            if page.next.is_none() || shown >= wanted {
                break page.next;
            }
            request["from"] = page.next.into();
            request["until"] = page.until.into();
            progress.show(&format!("{scanned} looked at, {shown} found"));
        };
        filter_errors.report();
        let more = next.map(|next| format!(" For more, add --from {next}")).unwrap_or_default();
        note(format!("{} shown, of {scanned} looked at.{more}", counted(shown, "message")));
        Ok(())
    }
}

fn print_message(message: &Value) -> Result<(), Failure> {
    let due = Some(&message["due"]).filter(|due| !due.is_null()).map(|due| format!("  due {}", output::time(due)));
    say(format!(
        "{}  arrived {}{}  exchange {}  key {}",
        plain(&message["id"]),
        output::time(&message["arrived_at"]),
        due.unwrap_or_default(),
        output::exchange_name(&message["exchange"]),
        plain(&message["routing_key"]),
    ))?;
    let properties = entries(&message["properties"]).filter(|(name, _)| *name != "headers");
    let properties = properties.map(|(name, value)| [name.clone(), plain(value)]);
    let headers = entries(&message["properties"]["headers"]);
    let headers = headers.map(|(name, value)| [format!("header {name}"), plain(value)]);
    output::table("  ", properties.chain(headers).chain([body(message)]))?;
    say("")
}

fn body(message: &Value) -> [String; 2] {
    let payload = plain(&message["payload"]);
    let bytes = message["payload_bytes"].as_u64().unwrap_or(0);
    let (title, shown_bytes) = if message["payload_encoding"] == "base64" {
        ("body in base64", payload.trim_end_matches('=').len() * 3 / 4)
    } else {
        ("body", payload.len())
    };
    let is_cut = (shown_bytes as u64) < bytes;
    [title.into(), if is_cut { format!("{payload}... ({bytes} bytes; --full shows all)") } else { payload }]
}
