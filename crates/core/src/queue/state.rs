//! A queue under its lock. This is plain synchronous logic: it is given the time, and does no I/O.
//!
//! What is particular to a work queue or to a stream is passed on to that variant.

use std::sync::Weak;
use std::task::{Poll, Waker};

use leveret_codec::{Exception, ReplyCode};
use leveret_store::MemoryUse;
use leveret_store::{AtomicSection, Charge, Log, LogId, LogOwner, Position, Store, StoreError, Tally, Timestamp};

use crate::model::delivery::{ConsumerId, Delivery, Settlement};
use crate::model::effects::Effects;
use crate::model::names::Resource;
use crate::model::policy::AppliedPolicies;
use crate::model::publication::Publication;
use crate::model::queue_settings::{QueueSettings, TtlReach};
use crate::model::queue_spec::{EarlierTtl, QueueRecord};
use crate::model::queue_type::QueueType;
use crate::queue::QueueHome;
use crate::queue::base::{LogOpener, QueueBase};
use crate::queue::browsable::LogVisitor;
use crate::queue::consumers::{ConsumerKey, Consumers, Settled};
use crate::queue::dedup::Dedup;
use crate::queue::deletion::{Destroyed, Remains};
use crate::queue::stream::Stream;
use crate::queue::subscription::{NewConsumer, Subscription};
use crate::queue::work::WorkQueue;
use crate::queue::work::dead_letters::{DeadLetterBatch, MovedDeadLetters};
use crate::runtime::counters::QueueCounters;
use crate::runtime::drops::DropReason;
use crate::runtime::time::Timer;
use crate::runtime::waiters::Waiters;
use crate::turn::Slice;

// A box would cost the commonest variant a cache miss for each change.
#[allow(clippy::large_enum_variant)]
pub(super) enum Variant {
    Work(WorkQueue),
    Stream(Box<Stream>),
}

pub(super) struct QueueState {
    pub(super) base: QueueBase,
    pub(super) variant: Variant,
    pub(super) dedup: Option<Box<Dedup>>,
    dedup_log: LogId,
    pub(super) policies: AppliedPolicies,
    /// Those whose `basic.get`, or browsing, has to wait for the disk.
    pub(super) waiters: Waiters,
    /// An auto-delete queue whose last consumer has left, and which is about to be deleted.
    pub(super) is_abandoned: bool,
    timer: Timer,
    logs: LogOpener,
}

/// Who is asking with `basic.get`.
pub(super) struct Getter<'a> {
    pub(super) consumer: ConsumerId,
    pub(super) needs_ack: bool,
    pub(super) waker: &'a Waker,
}

impl QueueState {
    pub(super) fn open(
        record: &QueueRecord,
        home: QueueHome<'_>,
        owner: Weak<dyn LogOwner>,
        timer: Timer,
        now: Timestamp,
    ) -> Self {
        let queue_type = record.queue_type;
        let settings = QueueSettings::resolve(queue_type, record.history.current(), &home.policies);
        let logs = LogOpener { store: home.context.store.clone(), is_stored: record.spec.is_stored(), owner };
        let variant = match queue_type {
            QueueType::Stream => Variant::Stream(Box::new(Stream::open(record, &logs, &settings, timer.waker()))),
            _ => Variant::Work(WorkQueue::open(record, &logs, &settings, now)),
        };
        let base = QueueBase {
            name: record.spec.name.clone(),
            queue_type,
            consumers: Consumers::new(settings.single_active_consumer, queue_type == QueueType::Quorum),
            settings,
            counters: QueueCounters::default(),
            drops: home.drops.clone(),
            deaths: home.context.deaths.clone(),
            account: home.context.store.account().clone(),
            slice: Slice::of_turn(),
            requests: 0,
        };
        let mut state = Self {
            base,
            variant,
            dedup: None,
            dedup_log: record.dedup_log(),
            policies: home.policies,
            waiters: Waiters::default(),
            is_abandoned: false,
            timer,
            logs,
        };
        state.open_dedup_if_needed();
        state
    }

    pub(super) fn configure(&mut self, settings: QueueSettings, reach: TtlReach, now: Timestamp) {
        match &mut self.variant {
            Variant::Work(work) => work.reconfigure(&self.base, &settings, reach, now),
            Variant::Stream(stream) => stream.configure(&settings),
        }
        self.base.settings = settings;
        self.open_dedup_if_needed();
    }

    fn open_dedup_if_needed(&mut self) {
        let is_needed = || self.base.settings.dedup_window.is_some() || self.logs.store.has_recovered(self.dedup_log);
        if self.dedup.is_none() && is_needed() {
            self.dedup = Some(Box::new(Dedup::new(self.logs.open(self.dedup_log), &self.base.account)));
        }
    }

    pub(super) fn load_dedup_ids(&mut self) -> Result<(), StoreError> {
        self.dedup.as_mut().map_or(Ok(()), |dedup| dedup.read_recovered())
    }

    /// `None` for a stream.
    pub(super) fn work(&self) -> Option<&WorkQueue> {
        if let Variant::Work(work) = &self.variant { Some(work) } else { None }
    }

    /// For a `method` that a stream does not have.
    pub(super) fn work_for(
        &mut self,
        method: &str,
        queue: Resource<'_>,
    ) -> Result<(&mut WorkQueue, &mut QueueBase), Exception> {
        match &mut self.variant {
            Variant::Work(work) => Ok((work, &mut self.base)),
            Variant::Stream(_) => {
                Err(ReplyCode::NotImplemented.because(format!("{method} not supported by stream queues {queue}")))
            }
        }
    }

    pub(super) fn ready(&self) -> Tally {
        match &self.variant {
            Variant::Work(work) => work.ready(),
            Variant::Stream(stream) => stream.log.ready(),
        }
    }

    /// With the messages that are unacknowledged, or waiting for something.
    pub(super) fn message_count(&self) -> u64 {
        self.work().map_or_else(|| self.ready().count, WorkQueue::message_count)
    }

    pub(super) fn earlier_ttls(&self) -> Vec<EarlierTtl> {
        self.work().map(|work| work.expiry.earlier_ttls().to_vec()).unwrap_or_default()
    }

    /// Does what the latest change has made possible, journals it all, posts the deliveries and sets the timer.
    #[inline]
    pub(super) fn finish_change(&mut self, store: &Store, now: Timestamp) -> Effects {
        let mut effects = Effects::default();
        let deadline = match &mut self.variant {
            Variant::Work(work) => work.advance(&mut self.base, &mut effects, now),
            Variant::Stream(stream) => stream.advance(&mut self.base, &mut effects, store, now),
        };
        if let Some(dedup) = &mut self.dedup {
            self.timer.fire_by(dedup.forget_old(&self.base.settings, now));
            dedup.journal_changes(&mut effects);
        }
        let may_send_at = match &mut self.variant {
            Variant::Work(work) => work.note_journalled(effects.durable_at, store),
            // A stream delivers only what is synced already.
            Variant::Stream(_) => Position::default(),
        };
        self.base.consumers.post(may_send_at);
        self.base.requests = 0;
        self.timer.fire_by(if self.base.slice.is_over() { now } else { deadline });
        effects
    }

    #[inline]
    pub(super) fn enqueue(
        &mut self,
        record: &QueueRecord,
        batch: &mut [Publication],
        indices: impl Iterator<Item = usize>,
        section: Option<&AtomicSection<'_>>,
        now: Timestamp,
    ) {
        let Self { base, variant, dedup, .. } = self;
        let mut dedup = dedup.as_deref_mut().filter(|_| base.settings.dedup_window.is_some());
        if let Some(dedup) = &mut dedup {
            dedup.forget_old(&base.settings, now);
        }
        for index in indices {
            base.note_request();
            let publication = &mut batch[index];
            let persists = record.persists(&publication.message);
            let mut id = None;
            if let Some(dedup) = &dedup {
                id = Dedup::id_of(&base.settings, publication, persists);
                if id.is_some_and(|id| dedup.turns_away(&id, publication, persists)) {
                    base.record_drop(DropReason::Duplicate, Some(publication.message.parts()), now);
                    continue;
                }
                // No id may be forgotten early, so a queue that cannot remember another is full.
                if id.is_some() && base.has_too_many(MemoryUse::Deduplication, dedup.len()) {
                    base.counters.refused += 1;
                    base.record_drop(DropReason::Overflow, Some(publication.message.parts()), now);
                    publication.is_refused = true;
                    continue;
                }
            }
            let body = publication.body.filter(|_| persists);
            match variant {
                Variant::Work(work) => {
                    if !work.push(base, publication, body, now) {
                        continue;
                    }
                }
                Variant::Stream(stream) => stream.log.push(publication.message.payload().clone(), body),
            }
            base.counters.published += 1;
            if let (Some(dedup), Some(id)) = (&mut dedup, id) {
                dedup.remember(id, persists);
            }
        }
        if let Some(dedup) = dedup {
            dedup.log_new(section, now);
        }
    }

    /// On a stream, a settlement only gives credit.
    #[inline]
    pub(super) fn settle(&mut self, settled: Settled, now: Timestamp) {
        self.base.note_request();
        if let Some(consumer) = settled.consumer {
            self.base.consumers.resume(consumer, 1);
        }
        self.base.counters.acked += u64::from(settled.how == Settlement::Ack);
        if let Variant::Work(work) = &mut self.variant {
            work.settle(&mut self.base, settled.entry, settled.how, now);
        }
    }

    pub(super) fn get(
        &mut self,
        getter: Getter<'_>,
        queue: Resource<'_>,
        store: &Store,
        now: Timestamp,
    ) -> Result<Poll<Option<(Delivery, u64)>>, Exception> {
        let (work, base) = self.work_for("basic.get", queue)?;
        if base.settings.single_active_consumer && base.queue_type == QueueType::Quorum {
            let why = "basic.get operations are not supported by <<\"quorum\">> queues with single active consumer";
            return Err(ReplyCode::ResourceLocked.because(format!("cannot obtain access to locked {queue}. {why}")));
        }
        let got = work.get(base, &getter, store, now);
        if got.is_pending() {
            self.waiters.add(getter.waker);
        }
        Ok(got)
    }

    pub(super) fn subscribe(
        &mut self,
        consumer: NewConsumer,
        charge: Charge,
        queue: Resource<'_>,
        now: Timestamp,
    ) -> Result<Subscription, Exception> {
        let NewConsumer { spec, priority, timeout } = consumer;
        let QueueBase { consumers, settings, .. } = &mut self.base;
        let is_taken = consumers.has_exclusive() || spec.exclusive && !consumers.is_empty();
        if is_taken || spec.exclusive && settings.single_active_consumer {
            return Err(ReplyCode::AccessRefused.because(format!("{queue} in exclusive use")));
        }
        let key = match &mut self.variant {
            Variant::Work(_) => consumers.add(spec, priority, charge),
            Variant::Stream(stream) => {
                let reader = stream.new_reader(&spec.arguments, queue, now)?;
                let key = consumers.add(spec, priority, charge);
                stream.add_reader(key, reader);
                key
            }
        };
        self.is_abandoned = false;
        Ok(Subscription { key, timeout: timeout.or(settings.consumer_timeout) })
    }

    /// Returns whether the queue is abandoned.
    pub(super) fn unsubscribe(&mut self, consumer: ConsumerKey, may_abandon: bool, now: Timestamp) -> bool {
        if self.base.consumers.remove(consumer) {
            if let Variant::Stream(stream) = &mut self.variant {
                stream.remove_reader(consumer);
            }
            self.note_use(now);
            self.is_abandoned = may_abandon && self.base.consumers.is_empty();
        }
        self.is_abandoned
    }

    pub(super) fn note_use(&mut self, now: Timestamp) {
        if let Variant::Work(work) = &mut self.variant {
            work.expiry.note_use(now);
        }
    }

    pub(super) fn has_expired(&self, now: Timestamp) -> bool {
        self.work().is_some_and(|work| work.expiry.queue_deadline(&self.base) <= now)
    }

    /// Returns whether the queue has expired.
    pub(super) fn handle_timer(&mut self, now: Timestamp) -> bool {
        self.timer.clear();
        self.waiters.wake();
        self.has_expired(now)
    }

    #[inline]
    pub(super) fn has_dead_letters(&self, now: Timestamp) -> bool {
        self.work().is_some_and(|work| work.messages.dead_letters.next_due(now) <= now)
    }

    pub(super) fn take_dead_letters(&mut self, store: &Store, now: Timestamp) -> Option<DeadLetterBatch> {
        let Variant::Work(WorkQueue { messages, .. }) = &mut self.variant else { return None };
        messages.dead_letters.take_batch(&mut messages.logs, &self.base.settings, store, now)
    }

    pub(super) fn finish_dead_letters(&mut self, record: &QueueRecord, moved: MovedDeadLetters<'_>, now: Timestamp) {
        if let Variant::Work(WorkQueue { messages, .. }) = &mut self.variant {
            let open_undeliverable = || Box::new(self.logs.open(record.undeliverable_log()));
            messages.dead_letters.finish_batch(&mut messages.logs, record, moved, open_undeliverable, now);
        }
    }

    /// `None` if the queue has not opened a log with this id.
    pub(super) fn log_mut(&mut self, record: &QueueRecord, id: LogId) -> Option<&mut Log> {
        if id == self.dedup_log {
            return self.dedup.as_mut().map(|dedup| &mut dedup.log);
        }
        let messages = match &mut self.variant {
            Variant::Stream(stream) => return Some(&mut stream.log).filter(|log| log.id() == id),
            Variant::Work(work) => &mut work.messages,
        };
        if id == record.undeliverable_log() {
            messages.dead_letters.undeliverable_log()
        } else {
            messages.logs.level_mut((id.0 - record.logs.start) as usize)
        }
    }

    /// Lets whatever was waiting for the store to read messages back try again.
    pub(super) fn note_read_from_disk(&mut self) {
        match &mut self.variant {
            Variant::Work(work) => work.messages.dead_letters.note_read_from_disk(),
            Variant::Stream(stream) => stream.note_read_from_disk(&mut self.base.consumers),
        }
    }

    /// See [`super::browsable::Browsable::visit`].
    pub(super) fn browse(&mut self, number: u64, visit: &mut LogVisitor<'_>) {
        let log = match &mut self.variant {
            Variant::Work(work) => work.messages.logs.for_browsing(number),
            Variant::Stream(stream) => Some(&mut stream.log).filter(|_| number == 0),
        };
        if let Some(waker) = log.and_then(|log| visit(number, log)) {
            self.waiters.add(&waker);
        }
    }

    pub(super) fn close(self) -> (Destroyed, Remains) {
        let destroyed = Destroyed { ready: self.ready().count, all: self.message_count() };
        let mut logs = match self.variant {
            Variant::Work(work) => work.messages.into_logs(),
            Variant::Stream(stream) => vec![stream.log],
        };
        logs.extend(self.dedup.map(|dedup| dedup.log));
        (destroyed, Remains { consumers: self.base.consumers, logs })
    }
}
