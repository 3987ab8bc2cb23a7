//! A stream: the same log as a queue's, read by cursors and trimmed by retention. An offset is a sequence number.

use std::task::Waker;

use foldhash::HashMap;
use leveret_codec::{Exception, Value};
use leveret_store::{Log, Next, Position, Scanned, Scanner, Store};

use super::Ticket;
use super::consumers::Consumers;
use super::settings::Settings;
use super::unsynced::Unsynced;
use crate::arguments::{boolean, interval, show};
use crate::{Annotation, Arguments, Delivery, Message, Millis, NEVER, Parts, Resource};

pub(super) const CONSUMER_KEYS: [&str; 3] = [OFFSET, FILTER, MATCH_UNFILTERED];
const OFFSET: &str = "x-stream-offset";
const FILTER: &str = "x-stream-filter";
const MATCH_UNFILTERED: &str = "x-stream-match-unfiltered";
/// The longest that messages past their age wait to be trimmed while nothing is published.
const RETENTION_CHECK_MS: Millis = 60_000;

pub(super) struct Stream {
    /// By consumer slot.
    readers: HashMap<u32, Reader>,
    /// The readers that are waiting for a sync or a read.
    waiting: Vec<u32>,
    /// Readers see only what is synced, or after a crash an offset could name another message.
    unsynced: Unsynced,
    last_batch_start: u64,
    on_sync: Waker,
}

pub(super) struct Reader {
    scanner: Scanner,
    /// Skips messages until the first that arrived at or after this.
    since: Millis,
    filter: Option<Filter>,
}

struct Filter {
    values: Vec<Box<[u8]>>,
    matches_unfiltered: bool,
}

impl Filter {
    fn parse(arguments: &Arguments, stream: Resource<'_>) -> Result<Option<Self>, Exception> {
        let matches_unfiltered = arguments.get(MATCH_UNFILTERED).map_or(Ok(false), boolean);
        let matches_unfiltered =
            matches_unfiltered.map_err(|fault| stream.invalid_argument(MATCH_UNFILTERED, fault))?;
        let values = match arguments.get(FILTER) {
            None => return Ok(None),
            Some(array @ Value::Array(_)) => array.elements().map(|value| value.as_string().map(Box::from)).collect(),
            Some(value) => value.as_string().map(|value| vec![value.into()]),
        };
        let values =
            values.ok_or_else(|| stream.invalid_argument(FILTER, "\"expected a string or an array of strings\""))?;
        Ok(Some(Self { values, matches_unfiltered }))
    }

    fn matches(&self, message: &Parts<'_>) -> bool {
        let value = message.headers().get(b"x-stream-filter-value").and_then(Value::as_string);
        value.map_or(self.matches_unfiltered, |value| self.values.iter().any(|wanted| **wanted == *value))
    }
}

impl Stream {
    pub(super) fn new(log: &Log, on_sync: Waker) -> Self {
        let (synced_end, last_batch_start) = (log.next_seq(), log.next_seq().saturating_sub(1));
        Self {
            readers: HashMap::default(),
            waiting: Vec::new(),
            unsynced: Unsynced::new(synced_end),
            last_batch_start,
            on_sync,
        }
    }

    pub(super) fn new_reader(
        &self,
        log: &Log,
        arguments: &Arguments,
        stream: Resource<'_>,
        now: Millis,
    ) -> Result<Reader, Exception> {
        let since = |time| (log.seq_near_time(time), time);
        let (seq, since) = match arguments.get(OFFSET) {
            None | Some(Value::String(b"next")) => (log.next_seq(), 0),
            Some(Value::String(b"first")) => (0, 0),
            Some(Value::String(b"last")) => (self.last_batch_start, 0),
            Some(Value::Integer(offset)) => (offset.max(0) as u64, 0),
            Some(Value::Timestamp(seconds)) => since(seconds.saturating_mul(1000).min(now)),
            Some(other) => match arguments.text(OFFSET).and_then(interval) {
                Some(age) => since(now.saturating_sub(age)),
                None => {
                    let fault =
                        format!("{{invalid_stream_offset_arg,{{{},<<\"{}\">>}}}}", other.type_name(), show(other));
                    return Err(stream.invalid_argument(OFFSET, fault));
                }
            },
        };
        Ok(Reader { scanner: Scanner::at(seq), since, filter: Filter::parse(arguments, stream)? })
    }

    pub(super) fn add_reader(&mut self, slot: u32, reader: Reader) {
        self.readers.insert(slot, reader);
    }

    pub(super) fn remove_reader(&mut self, slot: u32) {
        self.readers.remove(&slot);
        self.waiting.retain(|waiting| *waiting != slot);
    }

    /// Everything in `log` is journalled, and will be durable at `position`.
    pub(super) fn note_commit(&mut self, log: &Log, position: Position, store: &Store) {
        let (latest, end) = self.unsynced.latest();
        if log.next_seq() > end {
            self.last_batch_start = end;
            self.unsynced.note_commit(log.next_seq(), position);
            if latest != position {
                store.wake_when_synced(position, &self.on_sync);
            }
        }
    }

    /// `has_loaded` says that a read may have finished. Returns how many messages were delivered.
    pub(super) fn deliver(&mut self, log: &Log, consumers: &mut Consumers, synced: Position, has_loaded: bool) -> u64 {
        let (old_end, mut delivered) = (self.unsynced.synced_end(), 0);
        self.unsynced.note_sync(synced);
        let synced_end = self.unsynced.synced_end();
        if has_loaded || synced_end > old_end {
            self.waiting.drain(..).for_each(|slot| consumers.enter_ring(slot));
        }
        while let Some(slot) = consumers.next() {
            let reader = self.readers.get_mut(&slot).expect("each consumer has a reader");
            let (seq, payload) = match log.scan(&mut reader.scanner) {
                Next::Ready(Scanned { seq, payload, .. }) if seq < synced_end => (seq, payload),
                _ => {
                    consumers.skip(slot);
                    if !self.waiting.ends_with(&[slot]) {
                        self.waiting.push(slot);
                    }
                    continue;
                }
            };
            let is_early = payload.time() < reader.since;
            let mut is_passed =
                is_early || reader.filter.as_ref().is_some_and(|filter| !filter.matches(&Parts::of(payload)));
            if !is_passed && let Some((consumer, _)) = consumers.claim(slot) {
                let (message, ticket, annotation) =
                    (Message(payload.clone()), Ticket::new(0, seq), Annotation::StreamOffset);
                consumers.stage(slot, Delivery { message, ticket, consumer, redelivered: false, annotation });
                (is_passed, delivered) = (true, delivered + 1);
            }
            reader.scanner.seq = seq + u64::from(is_passed);
            if !is_early {
                reader.since = 0;
            }
        }
        if self.waiting.len() > 2 * self.readers.len() {
            self.waiting.sort_unstable();
            self.waiting.dedup();
        }
        delivered
    }

    /// Drops what retention no longer covers, and returns when to look again.
    pub(super) fn trim(log: &mut Log, settings: &Settings, now: Millis) -> Millis {
        if settings.max_age.or(settings.max_bytes).is_some() {
            let is_old = |newest: Millis| settings.max_age.is_some_and(|age| newest.saturating_add(age) < now);
            log.trim(|newest, rest| is_old(newest) || settings.max_bytes.is_some_and(|most| rest.weight >= most));
        }
        settings.max_age.map_or(NEVER, |age| now + age.min(RETENTION_CHECK_MS))
    }
}
