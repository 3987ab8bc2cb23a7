//! Reading stored messages where they are, and deleting or moving some. Each request does a bounded share.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::StatusCode;
use leveret_core::inspect::browse::Found;
use leveret_core::inspect::browse::removal::{Destination, Outcome};
use leveret_core::model::effects::Effects;
use leveret_core::model::names::Name;
use leveret_store::MemoryUse;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::pass::{Choice, Pass};
use crate::http::{Call, Error, Reply, Result};
use crate::json::{Entries, InBase64, Row, Shown};

const USUAL_PAGE_MESSAGES: usize = 50;
const MOST_PAGE_MESSAGES: usize = 1000;
/// A page takes no further batch once its messages are this large.
const MOST_PAGE_BYTES: usize = 8 << 20;
const MOST_REASONS: usize = 20;
const NOT_THERE: &str = "not among the ready messages";

#[derive(Deserialize)]
struct Page {
    count: Option<usize>,
    truncate: Option<usize>,
}

pub(crate) async fn browse(call: Arc<Call>) -> Result<Reply> {
    let begin = |call: &Call| Result::Ok((Pass::begin(call, &call.json()?)?, call.json::<Page>()?));
    let (mut pass, page) = call.work(begin).await??;
    let count = page.count.unwrap_or(USUAL_PAGE_MESSAGES);
    if !(1..=MOST_PAGE_MESSAGES).contains(&count) {
        return Err(Error::bad_request(format!("count must be from 1 to {MOST_PAGE_MESSAGES}")));
    }
    let mut messages = Vec::new();
    let mut bytes = 0;
    while bytes < MOST_PAGE_BYTES
        && let Some(batch) = pass.next_batch().await
    {
        let room = count - messages.len();
        let mut charge = call.account().try_charge(MemoryUse::HttpWork, size_of_all(&batch))?;
        let (chosen, rest) = call.work(move |_| (pass.choose(batch, room), pass)).await?;
        pass = rest;
        bytes += size_of_all(&chosen);
        charge.resize(size_of_all(&chosen));
        call.keep(charge);
        messages.extend(chosen);
        if call.account().room(MemoryUse::HttpWork) < 4 * bytes {
            break;
        }
    }
    let render = move |call: &Call| {
        call.one(|row| {
            pass.finish(row);
            row.list("messages", &messages, |found, row| write(found, page.truncate.unwrap_or(usize::MAX), row));
        })
    };
    call.work(render).await?
}

fn size_of_all(messages: &[Found]) -> usize {
    messages.iter().map(|found| found.message.size()).sum()
}

fn write(found: &Found, most_bytes: usize, row: &mut Row<'_>) {
    let parts = found.message.parts();
    let properties = parts.decoded();
    row.put("id", found.place.to_string())
        .put("arrived_at", found.message.arrived_at())
        .put("due", found.due)
        .put("exchange", Shown::text(parts.exchange))
        .put("routing_key", Shown::text(parts.routing_key))
        .put("properties", Entries(|| properties.named().map(|(name, value)| (name, Shown(value)))))
        .put("payload_bytes", parts.body.len());
    // Text stays text when it is cut short.
    match str::from_utf8(parts.body) {
        Ok(text) => row.put("payload", &text[..text.floor_char_boundary(most_bytes)]).put("payload_encoding", "string"),
        Err(_) => {
            let start = &parts.body[..parts.body.len().min(most_bytes)];
            row.put("payload", InBase64(start)).put("payload_encoding", "base64")
        }
    };
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Delete,
    Move,
    Replay,
}

#[derive(Deserialize)]
struct Order {
    all: Option<bool>,
    dry_run: Option<bool>,
    to: Option<Name>,
}

/// A misspelt `dry_run` or `until` would remove more than was meant.
fn refuse_unknown_options(call: &Call) -> Result<()> {
    const FIELDS: [&str; 7] = ["ids", "filter", "from", "until", "all", "dry_run", "to"];
    call.allow_only_queries(&[])?;
    let unknown = call.json::<BTreeMap<String, IgnoredAny>>()?.into_keys().find(|key| !FIELDS.contains(&&**key));
    match unknown {
        Some(key) => Err(Error::bad_request(format!("unknown field '{key}'; use {}", FIELDS.join(", ")))),
        None => Ok(()),
    }
}

#[derive(Default)]
struct Tally {
    done: u64,
    by_queue: BTreeMap<Name, u64>,
    skipped: BTreeMap<String, u64>,
}

impl Tally {
    fn skip(&mut self, reason: String, count: u64) {
        if count > 0 {
            *self.skipped.entry(reason).or_default() += count;
        }
    }

    fn add(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Deleted => self.done += 1,
            Outcome::Moved(queue) => {
                self.done += 1;
                *self.by_queue.entry(queue).or_default() += 1;
            }
            Outcome::Gone => self.skip(NOT_THERE.into(), 1),
            Outcome::NotADeadLetter => self.skip("not a dead letter".into(), 1),
            Outcome::NoSuchQueue(queue) => self.skip(format!("the queue '{queue}' is missing or exclusive"), 1),
            Outcome::QueueIsFull(queue) => self.skip(format!("the queue '{queue}' is full"), 1),
            // A refusal can name a routing key, so the number of different reasons needs a bound.
            Outcome::NotAllowed(_) if self.skipped.len() >= MOST_REASONS => self.skip("not allowed".into(), 1),
            Outcome::NotAllowed(reason) => self.skip(reason.into(), 1),
        }
    }
}

struct Removal {
    action: Action,
    to: Option<Name>,
    is_dry_run: bool,
    pass: Pass,
    tally: Tally,
    effects: Effects,
}

impl Removal {
    fn begin(call: &Call, action: Action) -> Result<Self> {
        refuse_unknown_options(call)?;
        let choice: Choice = call.json()?;
        let Order { all, dry_run, to } = call.json()?;
        let pass = Pass::begin(call, &choice)?;
        let is_dry_run = dry_run == Some(true);
        if choice.is_narrowed() == (all == Some(true)) {
            return Err(Error::bad_request("choose messages either with `ids` or `filter`, or with `all`"));
        }
        if to.is_some() != (action == Action::Move) {
            return Err(Error::bad_request("a move, and only a move, names its queue in `to`"));
        }
        let mut removal = Self { action, to, is_dry_run, pass, tally: Tally::default(), effects: Effects::default() };
        // This checks the caller's rights, even if no message turns out to be chosen.
        removal.handle(Vec::new())?;
        if let Some(queue) = &removal.to {
            // Only the error matters: it says that the queue is missing, or is not the caller's to use.
            let _found = removal.pass.session.find_queue(queue, call.broker().now())?;
        }
        // A moved message is written again before its old place is freed, so a move needs disk space. The memory alarm
        // does not matter, because the store's back-pressure bounds what a move holds.
        if action != Action::Delete && !is_dry_run && call.broker().alarms.resources().is_low_on_disk() {
            let reason = "the broker is low on disk, and moving messages takes room before it frees any";
            return Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, reason));
        }
        Ok(removal)
    }

    fn handle(&mut self, batch: Vec<Found>) -> Result<()> {
        let destination = match (self.action, &self.to) {
            (Action::Delete, _) => Destination::Nowhere,
            (_, Some(queue)) => Destination::Queue(queue),
            (_, None) => Destination::Origin,
        };
        let chosen = self.pass.choose(batch, usize::MAX);
        let Pass { browser, session, .. } = &self.pass;
        let (outcomes, effects) = browser.remove(session, &chosen, destination, self.is_dry_run)?;
        for outcome in outcomes {
            self.tally.add(outcome);
        }
        self.effects |= effects;
        Ok(())
    }

    fn finish(mut self, call: &Call) -> Result<Reply> {
        let reply = call.one(|row| {
            self.pass.finish(row);
            self.tally.skip(NOT_THERE.into(), self.pass.missing);
            row.put("done", self.tally.done).put("by_queue", &self.tally.by_queue).put("skipped", &self.tally.skipped);
        });
        Ok(reply?.after(self.effects))
    }
}

async fn remove(call: Arc<Call>, action: Action) -> Result<Reply> {
    let mut removal = call.work(move |call| Removal::begin(call, action)).await??;
    // If the disk is behind, the answer waits for it, and so does the caller's next request.
    while !call.broker().store().is_congested(removal.effects.backpressure) || !removal.pass.has_begun() {
        let is_first = !removal.pass.has_begun();
        let Some(batch) = removal.pass.next_batch().await else { break };
        let _charge = match call.account().try_charge(MemoryUse::HttpWork, size_of_all(&batch)) {
            Ok(charge) => charge,
            Err(refusal) if is_first => return Err(refusal.into()),
            // What is done already has to be reported.
            Err(_) => {
                removal.pass.leave(&batch);
                break;
            }
        };
        removal = call.work(move |_| removal.handle(batch).map(|()| removal)).await??;
    }
    removal.finish(&call)
}

pub(crate) async fn delete(call: Arc<Call>) -> Result<Reply> {
    remove(call, Action::Delete).await
}

pub(crate) async fn move_to(call: Arc<Call>) -> Result<Reply> {
    remove(call, Action::Move).await
}

pub(crate) async fn replay(call: Arc<Call>) -> Result<Reply> {
    remove(call, Action::Replay).await
}
