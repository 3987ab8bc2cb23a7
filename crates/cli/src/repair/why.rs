//! `leveret why`: "I published it and nothing arrived."

use leveret_client::http::{Method, encode};
use serde_json::{Map, Value, json};

use super::update::{assignment, typed};
use super::{Api, Scope};
use crate::json::{entries, items, plain};
use crate::output::{self, counted, say, section};
use crate::{Failure, FindDataDir};

#[derive(clap::Args)]
#[command(override_usage = "leveret why [OPTIONS]                 recent drops
       leveret why [OPTIONS] QUEUE           what holds a queue back
       leveret why [OPTIONS] EXCHANGE KEY    where a message would go; nothing is published")]
pub struct Options {
    /// A queue; or, with a key, an exchange ('' is the default one)
    name: Option<String>,
    /// The routing key, which may be ''
    key: Option<String>,
    /// A header of the message. n=1 sends a number, n=true a boolean, and n='"1"' text
    #[arg(short = 'H', long, requires = "key", value_name = "NAME=VALUE", value_parser = assignment)]
    header: Vec<(String, String)>,
    /// The message's properties, such as '{"content_type": "text/plain"}'
    #[arg(long, requires = "key", value_name = "JSON", value_parser = object)]
    properties: Option<Map<String, Value>>,
    /// The message's body, for filters to read
    #[arg(long, requires = "key")]
    body: Option<String>,
    #[command(flatten)]
    scope: Scope,
}

fn object(text: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(text)
}

type Printer = fn(&Value) -> Result<(), Failure>;

impl Options {
    pub(super) fn run(self, find_data_dir: FindDataDir<'_>) -> Result<(), Failure> {
        let api = self.scope.open(find_data_dir)?;
        let (answer, print): (_, Printer) = match (&self.name, &self.key) {
            (None, _) => (self.drops(&api)?, print_drops),
            (Some(queue), None) => (self.diagnosis(&api, queue)?, print_diagnosis),
            (Some(exchange), Some(key)) => (self.route(&api, exchange, key)?, print_route),
        };
        if self.scope.json { output::print_json(&answer) } else { print(&answer) }
    }

    fn drops(&self, api: &Api<'_>) -> Result<Value, Failure> {
        let vhost = self.scope.vhost.as_deref().map(|vhost| format!("/{}", encode(vhost))).unwrap_or_default();
        api.call(Method::GET, &format!("/api/leveret/drops{vhost}"), None)
    }

    fn diagnosis(&self, api: &Api<'_>, queue: &str) -> Result<Value, Failure> {
        let path = format!("/api/leveret/why/{}", self.scope.path("queues", queue));
        let answer = api.client.call(Method::GET, &path, None);
        Ok(answer.map_err(|error| api.describe(&error, "; for an exchange, give a key too"))?)
    }

    fn route(&self, api: &Api<'_>, exchange: &str, key: &str) -> Result<Value, Failure> {
        let mut properties = self.properties.clone().unwrap_or_default();
        if !self.header.is_empty() {
            let headers = properties.entry("headers").or_insert_with(|| json!({}));
            let headers = headers.as_object_mut().ok_or("the headers in --properties are not an object")?;
            headers.extend(self.header.iter().map(|(name, value)| (name.clone(), typed(value))));
        }
        let payload = self.body.as_deref().unwrap_or_default();
        let message = json!({ "routing_key": key, "properties": properties, "payload": payload });
        api.call(Method::POST, &format!("/api/leveret/why/{}", self.scope.path("exchanges", exchange)), Some(&message))
    }
}

fn print_drops(drops: &Value) -> Result<(), Failure> {
    if items(drops).is_empty() {
        return say("No message has been dropped since the broker started.");
    }
    let row = |dropped: &Value| {
        [
            output::time(&dropped["time"]),
            plain(&dropped["count"]),
            plain(&dropped["reason"]).replace('_', " "),
            plain(&dropped["vhost"]),
            plain(&dropped["queue"]),
            output::exchange_name(&dropped["exchange"]),
            plain(&dropped["routing_key"]),
        ]
    };
    let titles = ["LATEST", "COUNT", "REASON", "VHOST", "QUEUE", "EXCHANGE", "KEY"].map(String::from);
    output::table("", [titles].into_iter().chain(items(drops).iter().map(row)))
}

fn print_diagnosis(diagnosis: &Value) -> Result<(), Failure> {
    let obstacles = items(&diagnosis["hindrances"]);
    say(if obstacles.is_empty() { "Nothing holds this queue back." } else { "What holds this queue back:" })?;
    output::table("  ", obstacles.iter().map(|obstacle| [plain(&obstacle["text"])]))?;
    let setting = |setting: &Value| {
        let origin = format!("from the {}", plain(&setting["origin"]).replace('_', " "));
        [plain(&setting["key"]), setting["value"].to_string(), origin]
    };
    section("Settings:", items(&diagnosis["settings"]).iter().map(setting))?;
    let ids = diagnosis["remembered_ids"].as_u64().filter(|count| *count > 0);
    section("Deduplication:", ids.map(|count| [format!("{} remembered", counted(count, "id"))]))
}

fn print_route(route: &Value) -> Result<(), Failure> {
    let queues = Vec::from_iter(items(&route["queues"]).iter().map(plain));
    say(match route["refusal"].as_str() {
        Some(refusal) => format!("The broker would close the publisher's channel: {refusal}"),
        None if queues.is_empty() => "The message would reach no queue.".into(),
        None => format!("The message would reach {}: {}", counted(queues.len() as u64, "queue"), queues.join(", ")),
    })?;
    let binding = |binding: &Value| {
        let arguments = entries(&binding["arguments"]).map(|(name, value)| format!("{name}: {}", plain(value)));
        [
            output::exchange_name(&binding["source"]),
            format!("-> {} {}", plain(&binding["destination_type"]), plain(&binding["destination"])),
            format!("key `{}`", plain(&binding["routing_key"])),
            Vec::from_iter(arguments).join(", "),
        ]
    };
    section("Through these bindings:", items(&route["bindings"]).iter().map(binding))?;
    section("On the way:", items(&route["exchanges"]).iter().flat_map(detours).map(|line| [line]))?;
    let omitted = route["near_misses_omitted"].as_u64().filter(|count| *count > 0);
    let misses = items(&route["near_misses"]).iter().map(|miss| plain(&miss["text"]));
    section("Near misses:", misses.chain(omitted.map(|count| format!("and {count} more"))).map(|line| [line]))
}

fn detours(exchange: &Value) -> impl Iterator<Item = String> {
    let name = plain(&exchange["name"]);
    let delay = exchange["delay_ms"].as_u64().map(|delay| format!("`{name}` holds it for {delay} ms"));
    let alternate = exchange["alternate"].as_str();
    let alternate = alternate.map(|other| format!("`{name}` matches nothing, and hands it to its alternate `{other}`"));
    delay.into_iter().chain(alternate)
}
