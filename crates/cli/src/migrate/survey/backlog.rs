//! Whether all of each queue's messages can be had, and whether the target will take and keep them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use serde_json::Value;

use super::{Pair, Survey};
use crate::Failure;
use crate::migrate::endpoint::Counts;
use crate::migrate::interruption;
use crate::migrate::queue::{Amount, Key, Queue};
use crate::migrate::report::Finding::{Change, Obstacle, Planned};
use crate::migrate::report::{Finding, Report};
use crate::migrate::stream_reader::StreamReader;
use crate::output::{Progress, counted};

/// About what the target's disk needs for a message beside its body.
const OVERHEAD_BYTES: u64 = 200;
/// By default RabbitMQ takes a queue's figures every five seconds, and collects them as often.
const STATISTICS_DELAY: Duration = Duration::from_secs(12);
const STATISTICS_POLL: Duration = Duration::from_millis(250);
/// The default `max_message_size` of RabbitMQ 4, and of the versions before it.
const USUAL_LARGEST_BYTES: u64 = 16 << 20;
const FORMER_LARGEST_BYTES: u64 = 128 << 20;

struct Backlog {
    messages: u64,
    /// `None` if the source does not say.
    body_bytes: Option<u64>,
    /// Some body is at least this large.
    largest_bytes: u64,
}

impl Backlog {
    fn of_queue(queue: &Queue, counts: Counts) -> Self {
        // The statistics may be older than the count, or absent.
        let listed = queue.ready;
        if listed.messages == 0 {
            return Self { messages: counts.messages, body_bytes: None, largest_bytes: 0 };
        }
        let scaled = u128::from(listed.body_bytes) * u128::from(counts.messages) / u128::from(listed.messages);
        let body_bytes = Some(scaled.try_into().unwrap_or(u64::MAX));
        Self { messages: counts.messages, body_bytes, largest_bytes: listed.body_bytes.div_ceil(listed.messages) }
    }

    fn amount(&self) -> Amount {
        Amount { messages: self.messages, body_bytes: self.body_bytes.unwrap_or(0) }
    }
}

impl Survey<'_> {
    /// Returns the queues that hold messages.
    pub(super) fn check_backlogs(&self, pairs: &mut [Pair], report: &mut Report) -> Result<BTreeSet<Key>, Failure> {
        let node = &self.target.get("/api/nodes")?[0];
        let mut total = Amount::default();
        let mut disk_bytes = 0;
        let mut of_unknown_size = 0;
        let mut with_backlog = BTreeSet::new();
        let mut prober = self.source.prober();
        let deadline = Instant::now() + STATISTICS_DELAY;
        for pair in pairs {
            let queue = &mut pair.queue;
            let measured = if queue.is_stream() {
                prober.disconnect();
                self.measure_stream(queue)
            } else {
                prober.counts(queue).map_err(Failure::from).map(|counts| {
                    let counts = counts.unwrap_or_default();
                    match queue.why_not_drainable(counts, self.source.is_leveret()) {
                        Some(why) => report.add(Obstacle, format!("{queue} {why}, or name it with --except")),
                        None => self.await_statistics(queue, counts, deadline),
                    }
                    Backlog::of_queue(queue, counts)
                })
            };
            interruption::check()?;
            let backlog = match measured {
                Ok(backlog) if backlog.messages > 0 => backlog,
                Ok(_) => continue,
                Err(error) => {
                    report.add(Obstacle, format!("{queue} cannot be read: {error}"));
                    continue;
                }
            };
            with_backlog.insert(queue.key());
            let mut say = |finding, what: &str| report.add(finding, format!("{} {what}", pair.queue));
            check_settings(pair, &backlog, &mut say);
            self.check_message_sizes(&pair.queue, &backlog, node, &mut say);

            let amount = backlog.amount();
            total.messages += amount.messages;
            total.body_bytes += amount.body_bytes;
            of_unknown_size += u64::from(backlog.body_bytes.is_none());
            let copied = if pair.queue.is_stream() && !pair.is_new { pair.at_target.ready } else { Amount::default() };
            let to_come = amount.checked_sub(copied).unwrap_or_default();
            disk_bytes += to_come.body_bytes + to_come.messages * OVERHEAD_BYTES;
        }
        report_totals(total, of_unknown_size, report);
        check_room(node, disk_bytes, report);
        Ok(with_backlog)
    }

    /// Only its statistics say how large a queue's messages are.
    fn await_statistics(&self, queue: &mut Queue, counts: Counts, deadline: Instant) {
        if counts.messages == 0 || !self.source.has_late_statistics() {
            return;
        }
        while queue.ready.messages != counts.messages && Instant::now() < deadline && interruption::check().is_ok() {
            let Ok(newer) = self.source.queue(&queue.vhost, &queue.name) else { return };
            queue.ready = newer.ready;
            if queue.ready.messages != counts.messages {
                std::thread::sleep(STATISTICS_POLL);
            }
        }
    }

    /// RabbitMQ does not report a stream's size, so this reads the stream, which changes nothing.
    fn measure_stream(&self, stream: &mut Queue) -> Result<Backlog, Failure> {
        let mut amount = Amount::default();
        let mut largest_bytes = 0;
        if let Some(mut reader) = StreamReader::open(self.source, stream, 0)? {
            let mut progress = Progress::new();
            while let Some(message) = reader.next().inspect_err(|_| progress.clear())? {
                amount.messages += 1;
                amount.body_bytes += message.body.len() as u64;
                largest_bytes = largest_bytes.max(message.body.len() as u64);
                if amount.messages.is_multiple_of(10_000) {
                    progress.show(&format!("{stream}: measured {}", ByteSize(amount.body_bytes)));
                }
            }
            progress.clear();
            reader.close()?;
        }
        stream.ready = amount;
        Ok(Backlog { messages: amount.messages, body_bytes: Some(amount.body_bytes), largest_bytes })
    }

    /// Judges by averages. The size of each message could be learnt only by delivering it, which would count against its
    /// delivery limit.
    fn check_message_sizes(&self, queue: &Queue, backlog: &Backlog, node: &Value, say: &mut impl FnMut(Finding, &str)) {
        let Some(most) = node["max_message_size"].as_u64() else { return };
        let too_large = format!("larger than configured max size {} at the target", ByteSize(most));
        let usual = if self.source.major_version() < 4 { FORMER_LARGEST_BYTES } else { USUAL_LARGEST_BYTES };
        if backlog.largest_bytes > most {
            say(Obstacle, &format!("holds a message {too_large}: raise its max_message_size"));
        } else if !queue.is_stream() && backlog.body_bytes.unwrap_or(u64::MAX).min(usual) > most {
            say(Change, &format!("stops at any message {too_large}, which the source would have taken"));
        }
    }
}

fn check_settings(pair: &Pair, backlog: &Backlog, say: &mut impl FnMut(Finding, &str)) {
    let Pair { queue, at_target, is_new } = pair;
    if let Some(reason) = loss_at_target(queue, at_target) {
        say(Obstacle, &reason);
    }
    if queue.is_stream() {
        say(Change, "is copied: offsets count from 0, and age from the time of the copy");
        if at_target.limit("max-length-bytes").is_some_and(|most| backlog.amount().body_bytes > most) {
            say(Change, "is over its max-length-bytes, so the target may keep fewer of its oldest messages");
        }
        return;
    }
    let present = if *is_new { Amount::default() } else { at_target.ready };
    if present.messages > 0 {
        let messages = counted(present.messages, "message");
        say(Change, &format!("has {messages} at the target already, and those of the source go behind them"));
    }
    if at_target.capacity().checked_sub(present).and_then(|room| room.checked_sub(backlog.amount())).is_none() {
        say(Obstacle, "would pass its length limit at the target: raise that, or name it with --except");
    }
    if let Some(ms) = queue.limit("message-ttl") {
        say(Change, &format!("has a message TTL of {ms} ms, which starts again"));
    }
    if let Some(ms) = queue.limit("expires") {
        say(Change, &format!("is deleted, with its messages, unless an application uses it within {ms} ms of the end"));
    }
    match queue.limit("delivery-limit").filter(|_| queue.kind() == "quorum") {
        Some(0) => say(Obstacle, "has a delivery limit of 0, so a run that is cut off would lose messages: raise it"),
        Some(limit) => say(Change, &format!("has a delivery limit of {limit}; a run that is cut off uses one")),
        None => {}
    }
}

/// Why the queue at the target would confirm messages and then drop them, when the source would have kept them.
pub(in crate::migrate) fn loss_at_target(queue: &Queue, at_target: &Queue) -> Option<String> {
    let is_shorter =
        |key: &&str| at_target.limit(key).is_some_and(|ms| queue.limit(key).is_none_or(|source_ms| ms < source_ms));
    let setting = match at_target.limit("dedup-window") {
        Some(_) => "a dedup-window".into(),
        None => format!("a shorter {}", ["message-ttl", "expires"].into_iter().find(is_shorter)?),
    };
    Some(format!("has {setting} at the target, which would drop messages: lift that, or name it with --except"))
}

fn report_totals(total: Amount, of_unknown_size: u64, report: &mut Report) {
    let messages = total.messages;
    let size = ByteSize(total.body_bytes);
    let unknown = format!("{} whose size is not in the source's statistics", counted(of_unknown_size, "queue"));
    let line = match (total.body_bytes, of_unknown_size) {
        (_, 0) => format!("messages: {messages}, with bodies of about {size}"),
        (0, _) => format!("messages: {messages}, in {unknown}"),
        _ => format!("messages: {messages}, with bodies of about {size}, not counting {unknown}"),
    };
    report.add(Planned, line);
    if total.messages > 0 {
        let changes = "a time to live starts again, and a message that came through an exchange names `leveret.moved`";
        report.add(Change, format!("{changes} in its place (see docs/migration.md)"));
    }
}

fn check_room(node: &Value, needed_bytes: u64, report: &mut Report) {
    if node["mem_alarm"] == true || node["disk_free_alarm"] == true {
        report.add(Obstacle, "the target has a memory or disk alarm, and takes no messages");
    } else if let (Some(free), Some(limit)) = (node["disk_free"].as_u64(), node["disk_free_limit"].as_u64())
        && needed_bytes > free.saturating_sub(limit)
    {
        report.add(Obstacle, format!("the target's disk has room for only {}", ByteSize(free.saturating_sub(limit))));
    }
}
