//! The messages that an `x-delayed-message` exchange holds back, in a hierarchical timing wheel of logs.
//!
//! A bucket is a log of the messages that fall due within one span of time: a second if that is near, up to years if it
//! is far. Ahead of its time a wide bucket is split into narrower ones, and a narrow one is indexed in a heap. So memory
//! follows the number of buckets, a few hundred at most, and everything else is on disk with the bodies.
//!
//! Like a queue, this routes nothing: it hands its due messages to whoever asks for them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::{Arc, Weak};

use leveret_store::{AtomicSection, Backpressure, BodyId, Log, LogId, LogOwner, Next, Payload, Sequence, Timestamp};

use crate::model::delay::{due_of, released};
use crate::model::delay_span::{MOST_INDEXED, Span};
use crate::model::effects::Effects;
use crate::model::exchange_spec::ExchangeSpec;
use crate::model::names::Name;
use crate::model::publication::Publication;
use crate::queue::batch_limit::{BatchLength, BatchLimit};
use crate::queue::browsable::{Browsable, LogVisitor};
use crate::runtime::context::Context;
use crate::runtime::time::{Timer, TimerHandler};
use crate::runtime::waiters::Waiters;
use crate::stored::keys::Key;
use crate::turn;
use crate::turn::lock::Mutex;

const BATCH_MESSAGES: usize = 2048;

pub(crate) struct DelayedMessages {
    pub(crate) exchange: Name,
    is_stored: bool,
    vhost_name: Name,
    context: Arc<Context>,
    this: Weak<Self>,
    /// `None` once the exchange is deleted.
    wheel: Mutex<Option<Wheel>>,
}

/// A message in a narrow bucket, whose log counts it as unacknowledged. They sort in the order in which they go out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Indexed {
    due: Timestamp,
    arrival: Timestamp,
    bucket: Span,
    seq: Sequence,
}

struct Wheel {
    buckets: BTreeMap<Span, Log>,
    index: BinaryHeap<Reverse<Indexed>>,
    timer: Timer,
    is_reading_from_disk: bool,
    /// What the last batch has added to the store. No further one is handed out while the disk is behind with it.
    backpressure: Backpressure,
    batch_length: BatchLength,
    browsers: Waiters,
}

/// Messages whose time has come. They stay in their buckets until [`DelayedMessages::finish_due`].
pub(crate) struct DueBatch {
    messages: Vec<(Indexed, Payload)>,
    /// Those of any bucket that was split while these messages were found.
    effects: Effects,
}

impl DueBatch {
    /// The messages as they leave the exchange.
    pub(crate) fn publications(&self, now: Timestamp) -> Vec<Publication> {
        self.messages.iter().map(|(_, payload)| Publication::new(released(payload, now))).collect()
    }
}

fn message_count(log: &Log) -> u64 {
    log.ready().count + log.unacked().count
}

impl DelayedMessages {
    /// `timer_handler` makes what the timer calls, which is to fetch the due messages.
    pub(crate) fn new(
        context: &Arc<Context>,
        vhost_name: &Name,
        exchange: &ExchangeSpec,
        timer_handler: impl FnOnce(Weak<Self>) -> Arc<dyn TimerHandler>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let wheel = Wheel {
                buckets: BTreeMap::new(),
                index: BinaryHeap::new(),
                timer: Timer::new(&context.timers, timer_handler(this.clone())),
                is_reading_from_disk: false,
                backpressure: Backpressure::default(),
                batch_length: BatchLength::default(),
                browsers: Waiters::default(),
            };
            Self {
                exchange: exchange.name.clone(),
                is_stored: exchange.durable,
                vhost_name: vhost_name.clone(),
                context: context.clone(),
                this: this.clone(),
                wheel: Mutex::new(Some(wheel)),
            }
        })
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.is_stored
    }

    pub(crate) fn len(&self) -> u64 {
        self.wheel.lock().as_ref().map_or(0, |wheel| wheel.buckets.values().map(message_count).sum())
    }

    fn key(&self, span: Span) -> Key {
        Key::DelayBucket { vhost: self.vhost_name.clone(), exchange: self.exchange.clone(), span }
    }

    pub(crate) fn restore_bucket(&self, span: Span, id: LogId) {
        if let Some(wheel) = &mut *self.wheel.lock() {
            let log = self.context.store.open_log(id, true, self.this.clone());
            wheel.buckets.entry(span).or_insert(log).journal_changes(false);
            wheel.timer.fire_by(Timestamp::EPOCH);
        }
    }

    /// Stops, and returns the buckets' definitions to remove and then their logs to destroy.
    pub(crate) fn close(&self) -> impl Iterator<Item = (Key, Log)> {
        let buckets = self.wheel.lock().take().map(|wheel| wheel.buckets).unwrap_or_default();
        buckets.into_iter().map(|(span, log)| (self.key(span), log))
    }

    fn create_bucket(&self, span: Span) -> Log {
        let store = &self.context.store;
        let id = store.allocate_log_ids(1);
        if self.is_stored {
            store.define(vec![self.key(span).set(&id)]);
        }
        store.open_log(id, self.is_stored, self.this.clone())
    }

    /// Adds messages to their buckets, inside the atomic section that holds their bodies.
    fn add(&self, wheel: &mut Wheel, messages: impl Iterator<Item = (Span, Payload, Option<BodyId>)>) -> Effects {
        let mut touched = Vec::new();
        for (span, payload, body) in messages {
            turn::spend(4);
            wheel.buckets.entry(span).or_insert_with(|| self.create_bucket(span)).push(payload, body);
            if touched.last() != Some(&span) {
                touched.push(span);
            }
        }
        let now = self.context.clock.now();
        let mut effects = Effects::default();
        for span in touched {
            effects.journal_changes(wheel.buckets.get_mut(&span).expect("just used"), span.opens_at() <= now);
            wheel.timer.fire_by(span.opens_at());
        }
        effects
    }

    pub(crate) fn enqueue(
        &self,
        batch: &mut [Publication],
        indices: impl Iterator<Item = usize> + Clone,
        now: Timestamp,
    ) -> Effects {
        let messages = indices.clone().map(|index| {
            let payload = batch[index].message.payload();
            (Span::for_new(due_of(payload), now), payload.clone(), batch[index].body)
        });
        let effects = self.wheel.lock().as_mut().map(|wheel| self.add(wheel, messages)).unwrap_or_default();
        // A transient message is stored too, but its confirm does not wait for that.
        for index in indices.filter(|_| self.is_stored) {
            if batch[index].message.is_persistent() {
                batch[index].durable_at = effects.durable_at;
            }
        }
        effects
    }

    /// Opens the next bucket if it is time, and hands out the messages that are due, which may be none. `None` if there
    /// is nothing to finish, because the exchange is gone or the disk is behind.
    pub(crate) fn take_due(&self, now: Timestamp) -> Option<DueBatch> {
        let store = &self.context.store;
        let section = store.atomic_section();
        let mut slot = self.wheel.lock();
        let wheel = slot.as_mut()?;
        if let Some(pause) = store.pause_for_moves(wheel.backpressure) {
            wheel.timer.clear();
            wheel.timer.fire_by(now + pause);
            return None;
        }
        wheel.is_reading_from_disk = false;
        let effects = self.open_bucket(wheel, &section, now);
        Some(DueBatch { messages: wheel.take_due(now), effects })
    }

    /// Call this in the atomic section in which the first `moved` of the batch were given to their queues, with what
    /// that has added to.
    pub(crate) fn finish_due(&self, batch: &DueBatch, moved: usize, backpressure: Backpressure, now: Timestamp) {
        let mut slot = self.wheel.lock();
        let Some(wheel) = slot.as_mut() else { return };
        let (done, left) = batch.messages.split_at(moved);
        wheel.index.extend(left.iter().map(|(indexed, _)| Reverse(*indexed)));
        wheel.batch_length.note_moved(moved, batch.messages.len());
        for of_one_bucket in done.chunk_by(|(first, _), (second, _)| first.bucket == second.bucket) {
            let log = wheel.buckets.get_mut(&of_one_bucket[0].0.bucket).expect("a bucket with indexed messages stays");
            for (indexed, _) in of_one_bucket {
                log.settle(indexed.seq);
            }
            log.journal_changes(true);
        }
        self.remove_empty_buckets(wheel, now);
        wheel.index.shrink_to(2 * wheel.index.len());
        wheel.backpressure = backpressure;
        wheel.backpressure |= batch.effects.backpressure;
        wheel.timer.clear();
        if !wheel.is_reading_from_disk {
            wheel.timer.fire_by(wheel.next_deadline().max(now));
        }
    }

    /// Splits up or indexes one batch of the earliest bucket that is open.
    fn open_bucket(&self, wheel: &mut Wheel, section: &AtomicSection<'_>, now: Timestamp) -> Effects {
        let Some(span) = wheel.next_to_open(now) else { return Effects::default() };
        let log = wheel.buckets.get_mut(&span).expect("just found");
        let is_indexed = span.is_indexed(log.ready().count);
        let mut split_off = Vec::new();
        let mut limit = BatchLimit::of_messages(BATCH_MESSAGES);
        while limit.has_room() {
            let seq = match log.peek() {
                Next::Ready((seq, _)) => seq,
                next => {
                    wheel.is_reading_from_disk = matches!(next, Next::Loading);
                    break;
                }
            };
            let payload = log.take(seq, is_indexed).payload;
            if is_indexed {
                limit.count(0);
                let indexed = Indexed { due: due_of(&payload), arrival: payload.arrived_at(), bucket: span, seq };
                wheel.index.push(Reverse(indexed));
            } else {
                limit.count(payload.contents().len());
                split_off.push((payload, None));
            }
        }
        log.journal_changes(is_indexed);
        if self.is_stored && !split_off.is_empty() {
            section.put_bodies(split_off.iter_mut().map(|(payload, body)| (&*payload, body)));
        }
        self.add(
            wheel,
            split_off.into_iter().map(|(payload, body)| (span.part_around(due_of(&payload)), payload, body)),
        )
    }

    /// A bucket stays until it opens, so that the ids of cancelled messages are not given to new ones.
    fn remove_empty_buckets(&self, wheel: &mut Wheel, now: Timestamp) {
        for (span, log) in wheel.buckets.extract_if(.., |span, log| span.opens_at() <= now && message_count(log) == 0) {
            if self.is_stored {
                self.context.store.define(vec![self.key(span).remove()]);
            }
            log.destroy();
            wheel.browsers.wake();
        }
    }
}

impl Wheel {
    /// The buckets with messages that are not indexed, earliest first.
    fn unopened(&self) -> impl Iterator<Item = Span> {
        self.buckets.iter().filter(|(_, log)| log.ready().count > 0).map(|(span, _)| *span)
    }

    /// Whether the index has room for this bucket, or cannot give out its first message without knowing the bucket's.
    fn is_wanted(&self, span: Span) -> bool {
        self.index.len() < MOST_INDEXED || self.index.peek().is_some_and(|Reverse(first)| !span.comes_after(first.due))
    }

    fn next_to_open(&self, now: Timestamp) -> Option<Span> {
        self.unopened().find(|span| span.opens_at() <= now && self.is_wanted(*span))
    }

    /// The due messages that are surely the earliest.
    fn take_due(&mut self, now: Timestamp) -> Vec<(Indexed, Payload)> {
        let first_unopened = self.unopened().next();
        let mut due = Vec::new();
        let mut limit = self.batch_length.limit(BATCH_MESSAGES);
        while let Some(&Reverse(first)) = self.index.peek()
            && first.due <= now
            && first_unopened.is_none_or(|unopened| unopened.comes_after(first.due))
            && limit.has_room()
        {
            match self.buckets.get_mut(&first.bucket).map_or(Next::Nothing, |log| log.fetch(first.seq)) {
                Next::Ready(payload) => {
                    limit.count(payload.contents().len());
                    due.push((first, payload.clone()));
                }
                Next::Loading => {
                    self.is_reading_from_disk = true;
                    break;
                }
                Next::Nothing => {}
            }
            self.index.pop();
        }
        due
    }

    fn next_deadline(&self) -> Timestamp {
        let next_opening = self.unopened().filter(|span| self.is_wanted(*span)).map(Span::opens_at).min();
        let next_due = self.index.peek().map(|Reverse(first)| first.due);
        next_opening.into_iter().chain(next_due).min().unwrap_or(Timestamp::NEVER)
    }
}

/// A bucket's number orders it by time. Messages that are due within about a second are indexed, and cannot be browsed.
impl Browsable for DelayedMessages {
    fn visit(&self, from: u64, visit: &mut LogVisitor<'_>) -> Effects {
        let mut effects = Effects::default();
        if let Some(wheel) = self.wheel.lock().as_mut()
            && let Some((span, log)) = wheel.buckets.range_mut(Span::from_number(from)..).next()
        {
            if let Some(waker) = visit(span.number(), log) {
                wheel.browsers.add(&waker);
            }
            effects.journal_changes(log, span.opens_at() <= self.context.clock.now());
        }
        effects
    }
}

impl LogOwner for DelayedMessages {
    fn with_log(&self, id: LogId, visit: &mut dyn FnMut(&mut Log)) {
        let mut slot = self.wheel.lock();
        let Some(wheel) = slot.as_mut() else { return };
        if let Some((span, log)) = wheel.buckets.iter_mut().find(|(_, log)| log.id() == id) {
            visit(log);
            log.journal_changes(span.opens_at() <= self.context.clock.now());
        }
        wheel.browsers.wake();
        if std::mem::take(&mut wheel.is_reading_from_disk) {
            wheel.timer.fire_by(Timestamp::EPOCH);
        }
    }
}
