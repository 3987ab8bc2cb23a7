//! The messages that an `x-delayed-message` exchange holds back, in a hierarchical timing wheel of logs.
//!
//! A bucket is a log of the messages that fall due within one span of time: a second if that is near, up to years if it
//! is far. Ahead of its time a wide bucket is dealt out into narrower ones, and a narrow one is indexed in a heap. So
//! memory follows the number of buckets, a few hundred at most, and the index is on disk with the bodies.

mod header;
mod span;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::{Arc, Weak};
use std::task::Waker;

use leveret_store::{BodyId, Group, Host, Load, Log, LogId, Next, Payload};
use parking_lot::Mutex;

use self::header::released;
pub(crate) use self::header::{delay_of, due_of, encode_released};
pub(crate) use self::span::Span;
use self::span::precedes;
use crate::broker::Context;
use crate::browse::Shelf;
use crate::stored::Key;
use crate::time::{Timed, Timer};
use crate::vhost::{Entry, Plan, Publication};
use crate::waiters::Waiters;
use crate::{Effects, Millis, NEVER, Name, Vhost};

const HEAP_MESSAGES: usize = 64 * 1024;
const BATCH_MESSAGES: usize = 4096;
const BATCH_BYTES: usize = 1 << 20;
const CONGESTION_PAUSE_MS: Millis = 5;

pub(crate) struct Delays {
    exchange: Name,
    is_stored: bool,
    vhost: Weak<Vhost>,
    vhost_name: Name,
    context: Arc<Context>,
    this: Weak<Self>,
    /// `None` once the exchange is deleted.
    wheel: Mutex<Option<Wheel>>,
}

struct Wheel {
    buckets: BTreeMap<Span, Log>,
    /// Messages that have been taken from narrow buckets: due time, arrival time, bucket, sequence number.
    heap: BinaryHeap<Reverse<(Millis, Millis, Span, u64)>>,
    timer: Timer,
    is_loading: bool,
    /// What the last batch weighed on. No further one is moved while the disk is behind with it.
    load: Load,
    browsers: Waiters,
}

impl Delays {
    pub(crate) fn new(vhost: &Arc<Vhost>, exchange: Name, is_stored: bool) -> Arc<Self> {
        let context = vhost.context.clone();
        Arc::new_cyclic(|this: &Weak<Self>| {
            let timer = Timer::new(&context.timers, this.clone());
            let wheel = Mutex::new(Some(Wheel {
                buckets: BTreeMap::new(),
                heap: BinaryHeap::new(),
                timer,
                is_loading: false,
                load: Load::default(),
                browsers: Waiters::default(),
            }));
            Self {
                exchange,
                is_stored,
                vhost: Arc::downgrade(vhost),
                vhost_name: vhost.name().clone(),
                context,
                this: this.clone(),
                wheel,
            }
        })
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.is_stored
    }

    pub(crate) fn len(&self) -> u64 {
        self.wheel
            .lock()
            .iter()
            .flat_map(|wheel| wheel.buckets.values())
            .map(|log| log.ready().count + log.held().count)
            .sum()
    }

    fn key(&self, span: Span) -> Key {
        Key::DelayBucket { vhost: self.vhost_name.clone(), exchange: self.exchange.clone(), span }
    }

    pub(crate) fn restore_bucket(&self, span: Span, id: LogId) {
        if let Some(wheel) = &mut *self.wheel.lock() {
            wheel.buckets.entry(span).or_insert(self.context.store.open_log(id, true, self.this.clone())).commit(false);
            wheel.timer.fire_by(0);
        }
    }

    /// Stops, and returns the buckets' definitions to remove and then their logs to destroy.
    pub(crate) fn close(&self) -> impl Iterator<Item = (Key, Log)> {
        self.wheel.lock().take().into_iter().flat_map(|wheel| wheel.buckets).map(|(span, log)| (self.key(span), log))
    }

    /// Adds messages to their buckets, inside the group that holds their bodies.
    fn add(&self, wheel: &mut Wheel, messages: impl Iterator<Item = (Span, Payload, Option<BodyId>)>) -> Effects {
        let (store, mut touched, mut effects) = (&self.context.store, Vec::new(), Effects::default());
        for (span, payload, body) in messages {
            let create = || {
                let id = store.allocate_log_ids(1);
                if self.is_stored {
                    store.define(vec![self.key(span).set(&id)]);
                }
                store.open_log(id, self.is_stored, self.this.clone())
            };
            wheel.buckets.entry(span).or_insert_with(create).push(payload, body);
            if touched.last() != Some(&span) {
                touched.push(span);
            }
        }
        let now = self.context.clock.now();
        for span in touched {
            effects.commit(wheel.buckets.get_mut(&span).expect("just used"), span.opens_at() <= now);
            wheel.timer.fire_by(span.opens_at());
        }
        effects
    }

    pub(crate) fn enqueue(
        &self,
        batch: &mut [Publication],
        indices: impl Iterator<Item = usize> + Clone,
        now: Millis,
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

    /// Deals out or indexes one batch from the earliest bucket that is open.
    fn open_bucket(&self, wheel: &mut Wheel, group: &Group<'_>, now: Millis) -> Effects {
        let Some(span) = wheel.next_to_open(now) else { return Effects::default() };
        let log = wheel.buckets.get_mut(&span).expect("just found");
        let is_indexed = span.is_indexed(log.ready().count);
        let (mut dealt, mut bytes) = (Vec::new(), 0);
        for _ in 0..BATCH_MESSAGES {
            let seq = match log.peek() {
                Next::Ready((seq, _)) if bytes < BATCH_BYTES => seq,
                next => {
                    wheel.is_loading = matches!(next, Next::Loading);
                    break;
                }
            };
            let taken = log.take(seq, is_indexed);
            if is_indexed {
                wheel.heap.push(Reverse((due_of(&taken.payload), taken.payload.time(), span, seq)));
            } else {
                bytes += taken.payload.contents().len();
                dealt.push((taken.payload, None));
            }
        }
        log.commit(is_indexed);
        if self.is_stored && !dealt.is_empty() {
            group.put_bodies(dealt.iter_mut().map(|(payload, body)| (&*payload, body)));
        }
        self.add(wheel, dealt.into_iter().map(|(payload, body)| (span.part_around(due_of(&payload)), payload, body)))
    }

    /// A bucket stays until it opens, so that the ids of cancelled messages are not given to new ones.
    fn remove_empty_buckets(&self, wheel: &mut Wheel, now: Millis) {
        for (span, log) in wheel
            .buckets
            .extract_if(.., |span, log| span.opens_at() <= now && log.ready().count + log.held().count == 0)
        {
            if self.is_stored {
                self.context.store.define(vec![self.key(span).remove()]);
            }
            log.destroy();
            wheel.browsers.wake();
        }
    }
}

impl Wheel {
    fn unopened(&self) -> impl Iterator<Item = Span> {
        self.buckets.iter().filter(|(_, log)| log.ready().count > 0).map(|(span, _)| *span)
    }

    /// Whether the heap has room for this bucket, or cannot give out its first message without knowing the bucket's.
    fn is_wanted(&self, span: Span) -> bool {
        self.heap.len() < HEAP_MESSAGES || self.heap.peek().is_some_and(|Reverse((due, ..))| !precedes(*due, span))
    }

    fn next_to_open(&self, now: Millis) -> Option<Span> {
        self.unopened().find(|span| span.opens_at() <= now && self.is_wanted(*span))
    }

    /// The due messages that are surely the earliest.
    fn take_due(&mut self, now: Millis) -> Vec<(Span, u64, Payload)> {
        let (first_unopened, mut due, mut bytes) = (self.unopened().next(), Vec::new(), 0);
        while let Some(&Reverse((time, _, span, seq))) = self.heap.peek()
            && time <= now
            && first_unopened.is_none_or(|unopened| precedes(time, unopened))
            && due.len() < BATCH_MESSAGES
            && bytes < BATCH_BYTES
        {
            match self.buckets.get_mut(&span).map_or(Next::Nothing, |log| log.fetch(seq)) {
                Next::Ready(payload) => {
                    bytes += payload.contents().len();
                    due.push((span, seq, payload.clone()));
                }
                Next::Loading => {
                    self.is_loading = true;
                    break;
                }
                Next::Nothing => {}
            }
            self.heap.pop();
        }
        due
    }

    fn next_deadline(&self) -> Millis {
        let opening = self.unopened().filter(|span| self.is_wanted(*span)).map(Span::opens_at).min();
        opening.unwrap_or(NEVER).min(self.heap.peek().map_or(NEVER, |Reverse((due, ..))| *due))
    }
}

impl Timed for Delays {
    fn on_timer(self: Arc<Self>, now: Millis) {
        let (store, Some(vhost)) = (&self.context.store, self.vhost.upgrade()) else { return };
        if let Some(wheel) = self.wheel.lock().as_mut().filter(|wheel| store.is_congested(wheel.load)) {
            wheel.timer.clear();
            return wheel.timer.fire_by(now + CONGESTION_PAUSE_MS);
        }
        let group = store.group();
        let opened = self.wheel.lock().as_mut().map(|wheel| {
            wheel.is_loading = false;
            (self.open_bucket(wheel, &group, now), wheel.take_due(now))
        });
        drop(group);
        let Some((mut effects, due)) = opened else { return };

        let mut batch: Vec<_> = due.iter().map(|(.., payload)| Publication::new(released(payload, now))).collect();
        let mut plan = Plan::default();
        vhost.route_internally(&mut batch, Entry::Released(&self.exchange), &mut plan);
        vhost.drops.record_unroutable(&batch, now);
        let group = store.group();
        effects |= plan.deliver(&mut batch, &group, now);
        let mut wheel = self.wheel.lock();
        let Some(wheel) = wheel.as_mut() else { return };
        for run in due.chunk_by(|first, second| first.0 == second.0) {
            let log = wheel.buckets.get_mut(&run[0].0).expect("a bucket with held messages stays");
            run.iter().for_each(|(_, seq, _)| log.settle(*seq));
            log.commit(true);
        }
        self.remove_empty_buckets(wheel, now);
        wheel.heap.shrink_to(2 * wheel.heap.len());
        wheel.timer.clear();
        wheel.load = effects.load;
        if !wheel.is_loading {
            wheel.timer.fire_by(wheel.next_deadline().max(now));
        }
    }
}

/// A bucket's number orders it by time. Messages that are due within about a second are no longer on the shelf.
impl Shelf for Delays {
    fn visit(&self, from: u64, visit: &mut dyn FnMut(u64, &mut Log) -> Option<Waker>) -> Effects {
        let (mut wheel, mut effects) = (self.wheel.lock(), Effects::default());
        if let Some(wheel) = wheel.as_mut()
            && let Some((span, log)) = wheel.buckets.range_mut(Span::from_number(from)..).next()
        {
            let waker = visit(span.number(), log);
            effects.commit(log, span.opens_at() <= self.context.clock.now());
            waker.iter().for_each(|waker| wheel.browsers.add(waker));
        }
        effects
    }
}

impl Host for Delays {
    fn with_log(&self, id: LogId, visit: &mut dyn FnMut(&mut Log)) {
        let mut wheel = self.wheel.lock();
        let Some(wheel) = wheel.as_mut() else { return };
        if let Some((span, log)) = wheel.buckets.iter_mut().find(|(_, log)| log.id() == id) {
            visit(log);
            log.commit(span.opens_at() <= self.context.clock.now());
        }
        wheel.browsers.wake();
        if std::mem::take(&mut wheel.is_loading) {
            wheel.timer.fire_by(0);
        }
    }
}
