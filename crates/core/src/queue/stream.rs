//! A stream: one log that consumers read with cursors, and that retention trims. An offset is a sequence number.

use std::collections::{BTreeSet, VecDeque};
use std::task::Waker;

use foldhash::{HashMap, HashSet};
use leveret_codec::{Exception, Value};
use leveret_store::{Log, LogId, Millis, Next, Position, Scanned, Scanner, Sequence, Store, Timestamp};

use crate::model::arguments::{Arguments, boolean, interval, show};
use crate::model::delivery::{AddedHeader, Delivery, EntryId};
use crate::model::effects::Effects;
use crate::model::message::{Message, MessageParts};
use crate::model::names::Resource;
use crate::model::queue_settings::QueueSettings;
use crate::model::queue_spec::QueueRecord;
use crate::queue::base::{LogOpener, QueueBase};
use crate::queue::consumers::{Claim, ConsumerKey, Consumers};
use crate::queue::unsynced::{Journalled, Unsynced};
use crate::turn::{self, Slice};

/// The arguments that only a stream's consumers have.
pub(super) const READER_KEYS: [&str; 3] = [OFFSET, FILTER, MATCH_UNFILTERED];
const OFFSET: &str = "x-stream-offset";
/// How many readers may keep what they have read from disk until their turn, even if memory is short.
const MOST_AWAITING_TURN: usize = 16;
const FILTER: &str = "x-stream-filter";
const MATCH_UNFILTERED: &str = "x-stream-match-unfiltered";
/// The longest that messages past their age wait to be trimmed while nothing is published.
const RETENTION_CHECK: Millis = Millis::new(60_000);

pub(super) struct Stream {
    pub(super) log: Log,
    /// By consumer slot.
    readers: HashMap<u32, (ConsumerKey, Reader)>,
    /// The readers that have read all that is synced.
    at_end: BTreeSet<ConsumerKey>,
    /// Those of them that there is news for, and that are still to be told.
    to_wake: VecDeque<ConsumerKey>,
    /// The readers that wait for the disk, in the order in which they asked.
    loading: VecDeque<ConsumerKey>,
    /// Those whose read has finished during this change.
    loaded: Vec<u32>,
    /// Readers see only what is synced, or after a crash an offset could name another message.
    unsynced: Unsynced,
    /// Where the offset `last` starts.
    last_batch_start: Sequence,
    on_sync: Waker,
}

/// One consumer's cursor.
pub(super) struct Reader {
    /// Whether it is in [`Stream::loading`].
    is_loading: bool,
    scanner: Scanner,
    /// It skips messages until the first that arrived at or after this.
    since: Timestamp,
    filter: Option<ValueFilter>,
}

/// Lets through the messages whose header `x-stream-filter-value` has one of these values.
struct ValueFilter {
    values: HashSet<Box<[u8]>>,
    matches_unfiltered: bool,
}

impl ValueFilter {
    fn parse(arguments: &Arguments, stream: Resource<'_>) -> Result<Option<Self>, Exception> {
        let matches_unfiltered = arguments.get(MATCH_UNFILTERED).map_or(Ok(false), boolean);
        let matches_unfiltered =
            matches_unfiltered.map_err(|error| stream.invalid_argument(MATCH_UNFILTERED, error))?;
        let values = match arguments.get(FILTER) {
            None => return Ok(None),
            Some(array @ Value::Array(_)) => array.elements().map(|value| value.as_string().map(Box::from)).collect(),
            Some(value) => value.as_string().map(|value| HashSet::from_iter([value.into()])),
        };
        let values =
            values.ok_or_else(|| stream.invalid_argument(FILTER, "\"expected a string or an array of strings\""))?;
        Ok(Some(Self { values, matches_unfiltered }))
    }

    fn matches(&self, message: &MessageParts<'_>) -> bool {
        turn::spend(1 + message.properties.len() / 64);
        let value = message.headers().get(b"x-stream-filter-value").and_then(Value::as_string);
        value.map_or(self.matches_unfiltered, |value| self.values.contains(value))
    }
}

impl Stream {
    /// `on_sync` is woken when more of the stream is on disk.
    pub(super) fn open(record: &QueueRecord, logs: &LogOpener, settings: &QueueSettings, on_sync: Waker) -> Self {
        let log = logs.open(LogId(record.logs.start));
        let mut stream = Self {
            readers: HashMap::default(),
            at_end: BTreeSet::new(),
            to_wake: VecDeque::new(),
            loading: VecDeque::new(),
            loaded: Vec::new(),
            unsynced: Unsynced::new(log.next_seq()),
            last_batch_start: Sequence::new(log.next_seq().get().saturating_sub(1)),
            on_sync,
            log,
        };
        stream.configure(settings);
        stream
    }

    pub(super) fn configure(&mut self, settings: &QueueSettings) {
        self.log.limit_segment_bytes(settings.segment_bytes.unwrap_or(u64::MAX));
    }

    pub(super) fn new_reader(
        &self,
        arguments: &Arguments,
        stream: Resource<'_>,
        now: Timestamp,
    ) -> Result<Reader, Exception> {
        let at_offset = |seq| (seq, Timestamp::EPOCH);
        let at_time = |time| (self.log.seq_near_time(time), time);
        let (seq, since) = match arguments.get(OFFSET) {
            None | Some(Value::String(b"next")) => at_offset(self.log.next_seq()),
            Some(Value::String(b"first")) => at_offset(Sequence::FIRST),
            Some(Value::String(b"last")) => at_offset(self.last_batch_start),
            Some(Value::Integer(offset)) => at_offset(Sequence::new(offset.max(0) as u64)),
            Some(Value::Timestamp(seconds)) => at_time(Timestamp::from_millis(seconds.saturating_mul(1000)).min(now)),
            Some(other) => match arguments.text(OFFSET).and_then(interval) {
                Some(age) => at_time(now - age),
                None => {
                    let error =
                        format!("{{invalid_stream_offset_arg,{{{},<<\"{}\">>}}}}", other.type_name(), show(other));
                    return Err(stream.invalid_argument(OFFSET, error));
                }
            },
        };
        Ok(Reader {
            is_loading: false,
            scanner: Scanner::at(seq),
            since,
            filter: ValueFilter::parse(arguments, stream)?,
        })
    }

    pub(super) fn add_reader(&mut self, consumer: ConsumerKey, reader: Reader) {
        self.readers.insert(consumer.slot, (consumer, reader));
    }

    pub(super) fn remove_reader(&mut self, consumer: ConsumerKey) {
        self.readers.remove(&consumer.slot);
        self.at_end.remove(&consumer);
    }

    /// Gives the reader whose read has finished another turn. The store visits once for each.
    pub(super) fn note_read_from_disk(&mut self, consumers: &mut Consumers) {
        // It is nearly always the first. Only the read of a large message can be overtaken.
        let mut still_loading = Vec::new();
        while let Some(key) = self.loading.pop_front() {
            let Some((_, reader)) = self.readers.get_mut(&key.slot).filter(|(current, _)| *current == key) else {
                continue;
            };
            if !reader.scanner.is_loading() {
                reader.is_loading = false;
                self.loaded.push(key.slot);
                consumers.resume(key, 0);
                break;
            }
            still_loading.push(key);
        }
        for key in still_loading.into_iter().rev() {
            self.loading.push_front(key);
        }
    }

    /// Trims, journals and delivers. Returns when to look again.
    pub(super) fn advance(
        &mut self,
        base: &mut QueueBase,
        effects: &mut Effects,
        store: &Store,
        now: Timestamp,
    ) -> Timestamp {
        let deadline = self.trim(&base.settings, now);
        effects.journal_changes(&mut self.log, false);
        self.note_journalled(effects.durable_at, store);

        let end_before = self.unsynced.synced_end();
        self.unsynced.note_sync(store.synced());
        if self.unsynced.synced_end() > end_before {
            self.to_wake.extend(std::mem::take(&mut self.at_end));
        }
        while !base.slice.is_over()
            && let Some(reader) = self.to_wake.pop_front()
        {
            turn::spend(1);
            base.consumers.resume(reader, 0);
        }
        base.counters.delivered += self.dispatch(&mut base.consumers, base.slice);
        // The slice may have ended before the latest of them had their turns.
        let spared = if base.slice.is_over() { MOST_AWAITING_TURN } else { 0 };
        for slot in self.loaded.drain(..self.loaded.len().saturating_sub(spared)) {
            if let Some((_, reader)) = self.readers.get_mut(&slot) {
                reader.scanner.pause(&self.log);
            }
        }
        deadline
    }

    /// Everything in the log is journalled, and will be durable at `position`.
    fn note_journalled(&mut self, position: Position, store: &Store) {
        let latest = self.unsynced.latest();
        if self.log.next_seq() > latest.end {
            self.last_batch_start = latest.end;
            self.unsynced.note_journalled(Journalled { position, end: self.log.next_seq() });
            if latest.position != position {
                store.wake_when_synced(position, &self.on_sync);
            }
        }
    }

    /// Returns how many messages were delivered.
    fn dispatch(&mut self, consumers: &mut Consumers, slice: Slice) -> u64 {
        let synced_end = self.unsynced.synced_end();
        let mut delivered = 0;
        while let Some(slot) = consumers.next(slice) {
            let (key, reader) = self.readers.get_mut(&slot).expect("each consumer has a reader");
            let (seq, payload) = match self.log.scan(&mut reader.scanner) {
                Next::Ready(Scanned { seq, payload, .. }) if seq < synced_end => (seq, payload),
                next => {
                    consumers.skip(slot);
                    if !matches!(next, Next::Loading) {
                        self.at_end.insert(*key);
                    } else if !std::mem::replace(&mut reader.is_loading, true) {
                        self.loading.push_back(*key);
                    }
                    continue;
                }
            };
            let is_early = payload.arrived_at() < reader.since;
            let is_filtered_out =
                || reader.filter.as_ref().is_some_and(|filter| !filter.matches(&MessageParts::of(payload)));
            let mut next = seq.next();
            if !is_early && !is_filtered_out() {
                match consumers.claim(slot) {
                    Some(Claim { consumer, .. }) => {
                        let delivery = Delivery {
                            message: Message(payload.clone()),
                            entry: EntryId::new(0, seq),
                            consumer,
                            redelivered: false,
                            added_header: AddedHeader::StreamOffset,
                        };
                        consumers.stage(slot, delivery);
                        delivered += 1;
                    }
                    None => next = seq,
                }
            }
            reader.scanner.move_to(next);
            if !is_early {
                reader.since = Timestamp::EPOCH;
            }
        }
        delivered
    }

    /// Drops what retention no longer covers, and returns when to look again.
    fn trim(&mut self, settings: &QueueSettings, now: Timestamp) -> Timestamp {
        if settings.max_age.is_some() || settings.max_bytes.is_some() {
            self.log.trim(|newest, rest| {
                let is_old = settings.max_age.is_some_and(|age| newest + age < now);
                is_old || settings.max_bytes.is_some_and(|most| rest.body_bytes >= most)
            });
        }
        settings.max_age.map_or(Timestamp::NEVER, |age| now + age.min(RETENTION_CHECK))
    }
}
