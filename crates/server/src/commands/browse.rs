//! `leveret browse`: reading messages where they are.

use clap::ArgGroup;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Scope;
use super::removal::{Action, Choice, Unevaluated};
use super::text::{self, Progress, counted, entries, note, plain, say};
use crate::Failure;
use crate::api_client::Method;
use crate::settings::Location;

/// The most that the API gives at once.
const PAGE_MESSAGES: u64 = 1000;
const USUAL_MESSAGES: u64 = 20;
const USUAL_BODY_BYTES: u64 = 300;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("action").args(["delete", "move_to"]).requires("choice"))]
#[command(group = ArgGroup::new("choice").args(["ids", "filter", "all"]).multiple(true))]
#[command(mut_arg("dry_run", |flag| flag.requires("action")))]
pub(crate) struct Options {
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
    unevaluated: Unevaluated,
}

impl Options {
    pub(super) fn run(self, location: &Location) -> Result<(), Failure> {
        let kind = if self.delayed { "exchanges" } else { "queues" };
        let path = format!("/api/leveret/messages/{}", self.scope.path(kind, &self.name));
        match self.move_to.as_deref().map(Action::Move).or(self.delete.then_some(Action::Delete)) {
            Some(action) => action.run(&path, &self.choice, &self.scope, location),
            None => self.list(&format!("{path}/browse"), location),
        }
    }

    fn list(&self, path: &str, location: &Location) -> Result<(), Failure> {
        let (api, mut request) = (self.scope.open(location)?, self.choice.request());
        let wanted = self.count.unwrap_or(if self.all || self.choice.has_ids() { u64::MAX } else { USUAL_MESSAGES });
        let (mut shown, mut scanned, mut unevaluated, mut progress) = (0, 0, Unevaluated::default(), Progress::new());
        request["truncate"] = json!((!self.full && !self.scope.json).then_some(USUAL_BODY_BYTES));
        let next = loop {
            request["count"] = (wanted - shown).min(PAGE_MESSAGES).into();
            let page: Result<Page, _> = api.call(Method::POST, path, Some(&request));
            progress.clear();
            let page = page?;
            page.messages.iter().try_for_each(if self.scope.json { text::print_json } else { print_message })?;
            (shown, scanned) = (shown + page.messages.len() as u64, scanned + page.scanned);
            unevaluated.add(page.unevaluated);
            if page.next.is_none() || shown >= wanted {
                break page.next;
            }
            (request["from"], request["until"]) = (page.next.into(), page.until.into());
            progress.show(&format!("{scanned} looked at, {shown} found"));
        };
        unevaluated.report();
        let more = next.map(|next| format!(" For more, add --from {next}")).unwrap_or_default();
        note(format!("{} shown, of {scanned} looked at.{more}", counted(shown, "message")));
        Ok(())
    }
}

fn print_message(message: &Value) -> Result<(), Failure> {
    let due = Some(&message["due"]).filter(|due| !due.is_null()).map(|due| format!("  due {}", text::time(due)));
    say(format!(
        "{}  arrived {}{}  exchange {}  key {}",
        plain(&message["id"]),
        text::time(&message["arrived_at"]),
        due.unwrap_or_default(),
        text::exchange(&message["exchange"]),
        plain(&message["routing_key"]),
    ))?;
    let properties = entries(&message["properties"]).filter(|(name, _)| *name != "headers");
    let properties = properties.map(|(name, value)| [name.clone(), plain(value)]);
    let headers = entries(&message["properties"]["headers"]);
    let headers = headers.map(|(name, value)| [format!("header {name}"), plain(value)]);
    text::table("  ", properties.chain(headers).chain([body(message)]))?;
    say("")
}

fn body(message: &Value) -> [String; 2] {
    let (payload, bytes) = (plain(&message["payload"]), message["payload_bytes"].as_u64().unwrap_or(0));
    let (title, shown_bytes) = match message["payload_encoding"] == "base64" {
        true => ("body in base64", payload.trim_end_matches('=').len() * 3 / 4),
        false => ("body", payload.len()),
    };
    let is_cut = (shown_bytes as u64) < bytes;
    [title.into(), if is_cut { format!("{payload}... ({bytes} bytes; --full shows all)") } else { payload }]
}
