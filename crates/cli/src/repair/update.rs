//! `leveret update`: changing a queue's arguments in place.

use leveret_client::http::{Method, encode};
use serde_json::{Map, Value, json};

use super::Scope;
use super::apply::TIMEOUT;
use crate::json::{items, plain};
use crate::output::{self, counted, say, section};
use crate::{Failure, FindDataDir};

#[derive(clap::Args)]
pub struct Options {
    queue: String,
    /// Arguments to set, such as message-ttl=60000. The `x-` is optional
    #[arg(value_name = "ARGUMENT=VALUE", required_unless_present = "remove", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// An argument to remove
    #[arg(long, value_name = "ARGUMENT")]
    remove: Vec<String>,
    /// Say what would change and how many messages would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead even if messages would expire, or be over the new length limit
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    scope: Scope,
}

pub(super) const LOSSES: &str = "Messages that the new settings remove:";

pub(super) fn loss_row(loss: &Value) -> [String; 3] {
    let fate = if loss["dead_lettered"] == true { "dead-lettered" } else { "destroyed" };
    let messages = counted(loss["messages"].as_u64().unwrap_or_default(), "message");
    [plain(&loss["queue"]), format!("in {}", plain(&loss["vhost"])), format!("{messages} {fate}")]
}

pub(super) fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("there is no `=` before a value")
}

/// A number, a boolean or a quoted string is read as in JSON. Anything else is text.
pub(super) fn typed(text: &str) -> Value {
    let is_scalar = |value: &Value| value.is_number() || value.is_boolean() || value.is_string();
    serde_json::from_str(text).ok().filter(is_scalar).unwrap_or_else(|| text.into())
}

/// The name of an exchange, a key or a header is text even if it is all digits.
fn value_for(argument: &str, text: &str) -> Value {
    let is_name = ["-exchange", "-key", "-header"].iter().any(|end| argument.ends_with(end));
    if is_name { text.into() } else { typed(text) }
}

impl Options {
    fn changes(&self) -> Result<Map<String, Value>, Failure> {
        let set = self.set.iter().map(|(name, text)| (name, value_for(name, text)));
        let mut changes = Map::new();
        for (name, value) in set.chain(self.remove.iter().map(|name| (name, Value::Null))) {
            let name = format!("x-{}", name.strip_prefix("x-").unwrap_or(name));
            if changes.insert(name.clone(), value).is_some() {
                return Err(format!("{name} is given twice").into());
            }
        }
        Ok(changes)
    }

    pub(super) fn run(self, find_data_dir: FindDataDir<'_>) -> Result<(), Failure> {
        let mut api = self.scope.open(find_data_dir)?;
        let changes = self.changes()?;
        api.client.timeout = TIMEOUT;
        let queue = format!("queues/{}/{}", encode(self.scope.vhost()), encode(&self.queue));
        // An error is ignored here, because the update will fail too and give a better reason.
        let before: Value = api.call(Method::GET, &format!("/api/{queue}?columns=arguments"), None).unwrap_or_default();
        let path = format!("/api/leveret/{queue}");
        let change = json!({ "arguments": changes });
        // Without --force, a change that would remove messages is refused with their number.
        let mut losses = Value::Null;
        if self.dry_run || self.force {
            losses = api.call::<Value>(Method::PATCH, &format!("{path}?dry_run=true"), Some(&change))?["losses"].take();
        }
        if !self.dry_run {
            api.call::<()>(Method::PATCH, &format!("{path}?force={}", self.force), Some(&change))?;
        }

        let steps = changes.iter().map(|(name, value)| (name, &before["arguments"][name], value));
        if self.scope.json {
            let mut report: Value = steps.map(|(name, from, to)| (name, json!({ "from": from, "to": to }))).collect();
            if !losses.is_null() {
                report["losses"] = losses;
            }
            return output::print_json(&report);
        }
        let shown = |value: &Value| if value.is_null() { "not set".into() } else { value.to_string() };
        let row = |(name, from, to): (&String, &Value, &Value)| {
            [name.clone(), shown(from), if from == to { "unchanged".into() } else { format!("-> {}", shown(to)) }]
        };
        say(format!("{} the queue {}:", if self.dry_run { "Would update" } else { "Updated" }, self.queue))?;
        output::table("  ", steps.map(row))?;
        section(LOSSES, items(&losses).iter().map(loss_row))?;
        if self.dry_run && !self.force && !items(&losses).is_empty() {
            say("That takes --force.")?;
        }
        Ok(())
    }
}
