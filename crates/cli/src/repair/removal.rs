//! Deleting, moving and replaying messages: one bounded request after another, each of which a crash leaves whole or undone.

use std::collections::BTreeMap;

use leveret_client::http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Scope;
use crate::output::{self, Progress, counted, note, say, section};
use crate::{Failure, FindDataDir};

#[derive(clap::Args)]
pub(super) struct Choice {
    /// Only the messages with these ids, as `browse` shows them
    #[arg(long = "id", value_name = "ID", value_delimiter = ',')]
    ids: Vec<String>,
    /// Only the messages for which this is true, such as 'headers.region == "eu" && body.amount > 1000'
    #[arg(short, long, value_name = "CEL")]
    filter: Option<String>,
    /// Begin at this id
    #[arg(long, value_name = "ID")]
    from: Option<String>,
    /// Say what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
}

impl Choice {
    pub(super) fn has_ids(&self) -> bool {
        !self.ids.is_empty()
    }

    pub(super) fn request(&self) -> Value {
        json!({ "ids": self.has_ids().then_some(&self.ids), "filter": self.filter, "from": self.from })
    }
}

#[derive(clap::Args)]
pub struct Replay {
    /// The queue that holds the dead letters
    queue: String,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    scope: Scope,
}

impl Replay {
    pub(super) fn run(self, find_data_dir: FindDataDir<'_>) -> Result<(), Failure> {
        let path = format!("/api/leveret/messages/{}", self.scope.path("queues", &self.queue));
        Action::Replay.run(&path, &self.choice, &self.scope, find_data_dir)
    }
}

/// The messages for which the filter was neither true nor false. A misspelt field shows up only here.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct FilterErrors {
    filter_errors: u64,
    first_filter_error: Option<String>,
}

impl FilterErrors {
    pub(super) fn add(&mut self, more: Self) {
        self.filter_errors += more.filter_errors;
        if self.first_filter_error.is_none() {
            self.first_filter_error = more.first_filter_error;
        }
    }

    pub(super) fn report(&self) {
        if let Some(first) = &self.first_filter_error {
            let messages = counted(self.filter_errors, "message");
            note(format!("The filter left out {messages} that it cannot be evaluated for. The first: {first}"));
        }
    }
}

#[derive(Default, Deserialize, Serialize)]
struct Tally {
    scanned: u64,
    done: u64,
    by_queue: BTreeMap<String, u64>,
    skipped: BTreeMap<String, u64>,
    #[serde(flatten)]
    filter_errors: FilterErrors,
}

impl Tally {
    fn add(&mut self, more: Self) {
        self.scanned += more.scanned;
        self.done += more.done;
        for (totals, counts) in [(&mut self.by_queue, more.by_queue), (&mut self.skipped, more.skipped)] {
            for (name, count) in counts {
                *totals.entry(name).or_default() += count;
            }
        }
        self.filter_errors.add(more.filter_errors);
    }
}

#[derive(Deserialize)]
struct Step {
    #[serde(flatten)]
    tally: Tally,
    next: Option<String>,
    until: String,
}

#[derive(Clone, Copy)]
pub(super) enum Action<'a> {
    Delete,
    Move(&'a str),
    Replay,
}

impl Action<'_> {
    /// The route's last segment, and the word for what has been done.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Delete => ("delete", "deleted"),
            Self::Move(_) => ("move", "moved"),
            Self::Replay => ("replay", "replayed"),
        }
    }

    pub(super) fn run(
        self,
        path: &str,
        choice: &Choice,
        scope: &Scope,
        find_data_dir: FindDataDir<'_>,
    ) -> Result<(), Failure> {
        let api = scope.open(find_data_dir)?;
        let (verb, participle) = self.words();
        let mut request = choice.request();
        let done = if choice.dry_run { format!("would be {participle}") } else { participle.into() };
        request["all"] = (!choice.has_ids() && choice.filter.is_none()).into();
        request["dry_run"] = choice.dry_run.into();
        if let Self::Move(queue) = self {
            request["to"] = queue.into();
        }
        let mut total = Tally::default();
        let mut progress = Progress::new();
        let outcome = loop {
            match api.call(Method::POST, &format!("{path}/{verb}"), Some(&request)) {
                Ok(Step { tally, next, until }) => {
                    total.add(tally);
                    let Some(next) = next else { break Ok(()) };
                    request["from"] = next.into();
                    request["until"] = until.into();
                    progress.show(&format!("{} looked at, {} {done}", total.scanned, total.done));
                }
                Err(failure) if total.done == 0 || choice.dry_run => break Err(failure),
                Err(failure) => break Err(format!("stopped with at least {} {done}: {failure}", total.done).into()),
            }
        };
        progress.clear();
        outcome?;
        total.filter_errors.report();
        if scope.json {
            output::print_json(&json!(total))?;
        } else {
            print(&total, &done)?;
        }
        match total.skipped.values().sum() {
            skipped @ 1.. if !choice.dry_run => {
                Err(format!("{} not {done}", counted(skipped, "chosen message")).into())
            }
            _ => Ok(()),
        }
    }
}

fn print(total: &Tally, done: &str) -> Result<(), Failure> {
    say(format!("{} {done}, of {} looked at.", counted(total.done, "message"), total.scanned))?;
    let row = |(name, count): (&String, &u64)| [count.to_string(), name.clone()];
    section("To these queues:", total.by_queue.iter().map(row))?;
    section("Skipped:", total.skipped.iter().map(row))
}
