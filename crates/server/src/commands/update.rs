//! `leveret update`: changing a queue's arguments in place.

use serde_json::{Map, Value, json};

use super::Scope;
use super::text::{self, say};
use crate::Failure;
use crate::api_client::{Method, encode};
use crate::settings::Location;

#[derive(clap::Args)]
pub(crate) struct Options {
    queue: String,
    /// Arguments to set, such as message-ttl=60000. The `x-` is optional
    #[arg(value_name = "ARGUMENT=VALUE", required_unless_present = "remove", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// An argument to remove
    #[arg(long, value_name = "ARGUMENT")]
    remove: Vec<String>,
    #[command(flatten)]
    scope: Scope,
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

    pub(super) fn run(self, location: &Location) -> Result<(), Failure> {
        let (api, changes) = (self.scope.open(location)?, self.changes()?);
        let queue = format!("queues/{}/{}", encode(self.scope.vhost()), encode(&self.queue));
        // If this fails then so does the update, with a better reason.
        let before: Value = api.call(Method::GET, &format!("/api/{queue}?columns=arguments"), None).unwrap_or_default();
        api.call::<()>(Method::PATCH, &format!("/api/leveret/{queue}"), Some(&json!({ "arguments": changes })))?;

        let steps = changes.iter().map(|(name, value)| (name, &before["arguments"][name], value));
        if self.scope.json {
            return text::print_json(
                &steps.map(|(name, from, to)| (name, json!({ "from": from, "to": to }))).collect(),
            );
        }
        let shown = |value: &Value| if value.is_null() { "not set".into() } else { value.to_string() };
        let row = |(name, from, to): (&String, &Value, &Value)| {
            [name.clone(), shown(from), if from == to { "unchanged".into() } else { format!("-> {}", shown(to)) }]
        };
        say(format!("Updated the queue {}:", self.queue))?;
        text::table("  ", steps.map(row))
    }
}
