//! The one queue implementation. `classic` and `quorum` are presets of it, and a stream reads the same storage.
//!
//! [`Queue`] is a lock around [`State`]. Each change runs under it, followed by whatever the change makes possible;
//! then what it journals and delivers leaves in one batch. A queue has no task, and never takes another queue's lock.

mod consumers;
mod dead_letters;
pub(crate) mod death;
mod dedup;
mod diagnosis;
mod effective;
mod expiry;
mod groups;
mod lanes;
mod limits;
mod report;
mod retries;
pub(crate) mod settings;
mod state;
mod stream;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use leveret_codec::{Exception, ReplyCode};
use leveret_store::{Group, Host, Log, LogId, Position, StoreError, Tally};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

pub use self::consumers::{ConsumerKey, ConsumerSpec};
use self::dedup::Dedup;
pub use self::diagnosis::Hindrance;
use self::lanes::Lanes;
pub use self::lanes::{Effects, Ticket};
pub use self::report::{ConsumerReport, QueueCounters, QueueReport};
pub use self::retries::Return;
use self::settings::Settings;
pub use self::settings::{Origin, QueueType};
pub use self::state::Settlement;
use self::state::State;
use self::stream::Stream;
use crate::arguments::{integer, number};
use crate::broker::Context;
use crate::browse::Shelf;
use crate::message::MAX_TTL_MS;
use crate::names::refusal;
use crate::policy::Applied;
use crate::time::{Timed, Timer};
use crate::vhost::Publication;
use crate::waiters::Waiters;
use crate::{Arguments, ClientId, ConsumerId, Delivery, Kind, Message, Millis, NEVER, Name, Resource, Vhost};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueSpec {
    pub name: Name,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Arguments,
}

impl QueueSpec {
    /// An exclusive queue ends with its connection, so storing it would serve nothing.
    #[inline]
    pub fn is_stored(&self) -> bool {
        self.durable && !self.exclusive
    }
}

/// A queue as it is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct QueueRecord {
    pub(crate) spec: QueueSpec,
    pub(crate) queue_type: QueueType,
    /// What has replaced the declared arguments, if the queue has been updated.
    updated_arguments: Option<Arguments>,
    /// One log for each lane, then one for undeliverable dead letters, and one for the ids of deduplication.
    pub(crate) logs: std::ops::Range<u64>,
}

impl QueueRecord {
    pub(crate) fn new(spec: QueueSpec, queue_type: QueueType, context: &Context) -> Self {
        let count =
            Lanes::count(queue_type, Settings::resolve(queue_type, &spec.arguments, [None; 2]).max_priority) + 2;
        let first = context.store.allocate_log_ids(count).0;
        Self { spec, queue_type, updated_arguments: None, logs: first..first + count }
    }

    fn undeliverable_log(&self) -> LogId {
        LogId(self.logs.end - 2)
    }

    fn dedup_log(&self) -> LogId {
        LogId(self.logs.end - 1)
    }
}

pub struct Queue {
    pub(crate) record: QueueRecord,
    arguments: RwLock<Arguments>,
    pub(crate) owner: Option<ClientId>,
    vhost: Weak<Vhost>,
    vhost_name: Name,
    context: Arc<Context>,
    this: Weak<Self>,
    /// Lets the message path skip the lock when there is nothing to drain.
    has_dead_letters: AtomicBool,
    /// `None` once the queue is deleted.
    inner: Mutex<Option<Inner>>,
}

struct Inner {
    state: State,
    policies: Applied,
    timer: Timer,
    /// Those whose `basic.get`, or browsing, has to wait for the disk.
    getters: Waiters,
    /// An auto-delete queue whose last consumer has left, and which is about to be deleted.
    is_abandoned: bool,
}

/// When a queue may be deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Requested { if_unused: bool, if_empty: bool },
    Expired,
    Abandoned,
}

impl Condition {
    pub(crate) const ALWAYS: Self = Self::Requested { if_unused: false, if_empty: false };
}

/// A consumer's place on a queue.
#[derive(Clone, Copy, Debug)]
pub struct Subscription {
    pub key: ConsumerKey,
    /// How long a delivery may stay unsettled.
    pub timeout: Option<Millis>,
}

impl Queue {
    pub(crate) fn open(
        vhost: &Arc<Vhost>,
        record: QueueRecord,
        owner: Option<ClientId>,
        policies: Applied,
    ) -> Arc<Self> {
        let (context, queue_type) = (vhost.context.clone(), record.queue_type);
        let queue = Arc::new_cyclic(|this| Self {
            arguments: RwLock::new(record.updated_arguments.clone().unwrap_or_else(|| record.spec.arguments.clone())),
            record,
            owner,
            vhost: Arc::downgrade(vhost),
            vhost_name: vhost.name().clone(),
            context: context.clone(),
            this: this.clone(),
            has_dead_letters: AtomicBool::new(false),
            inner: Mutex::new(None),
        });
        let (now, host, logs) = (context.clock.now(), queue.this.clone() as Weak<dyn Host>, &queue.record.logs);
        // Locked first, because the store's workers may visit a recovered log as soon as it is open.
        let mut inner = queue.inner.lock();
        let lanes = Lanes::open(
            &context.store,
            logs.start..queue.record.undeliverable_log().0,
            queue_type,
            queue.is_stored(),
            &host,
        );
        let settings = Settings::resolve(queue_type, &queue.arguments(), policies.definitions());
        let (mut state, timer) = (
            State::new(queue.name().clone(), vhost.drops.clone(), queue_type, settings, lanes, now),
            Timer::new(&context.timers, queue.this.clone()),
        );
        if queue_type == QueueType::Stream {
            state.stream = Some(Box::new(Stream::new(&state.lanes.all[0].log, timer.waker())));
        }
        queue.open_dedup_if_needed(&mut state);
        if context.store.has_recovered(queue.record.undeliverable_log()) {
            state.dead_letters.undeliverable = Some(queue.open_undeliverable());
        }
        queue.finish_change(
            inner.insert(Inner { state, policies, timer, getters: Waiters::default(), is_abandoned: false }),
            now,
            false,
        );
        drop(inner);
        queue
    }

    fn open_undeliverable(&self) -> Box<Log> {
        Box::new(self.open_log(self.record.undeliverable_log()))
    }

    fn open_log(&self, id: LogId) -> Log {
        self.context.store.open_log(id, self.is_stored(), self.this.clone())
    }

    /// As they are now. Those in [`Self::spec`] are as they were declared.
    pub fn arguments(&self) -> Arguments {
        self.arguments.read().clone()
    }

    pub fn spec(&self) -> &QueueSpec {
        &self.record.spec
    }

    pub fn name(&self) -> &Name {
        &self.record.spec.name
    }

    pub fn queue_type(&self) -> QueueType {
        self.record.queue_type
    }

    pub fn owner(&self) -> Option<ClientId> {
        self.owner
    }

    pub fn resource(&self) -> Resource<'_> {
        Resource { kind: Kind::Queue, name: self.name(), vhost: &self.vhost_name }
    }

    #[inline]
    pub fn is_stored(&self) -> bool {
        self.record.spec.is_stored()
    }

    /// Whether the message is to survive a restart in this queue.
    #[inline]
    pub(crate) fn persists(&self, message: &Message) -> bool {
        self.is_stored() && (message.is_persistent() || self.queue_type() != QueueType::Classic)
    }

    #[inline]
    fn has_dead_letters(&self) -> bool {
        self.has_dead_letters.load(Relaxed)
    }

    /// Runs `change` under the lock. `None` if the queue has been deleted.
    #[inline]
    fn change<T>(&self, now: Millis, change: impl FnOnce(&mut State) -> T) -> Option<(T, Effects)> {
        self.change_inner(now, |inner| change(&mut inner.state))
    }

    #[inline]
    fn change_inner<T>(&self, now: Millis, change: impl FnOnce(&mut Inner) -> T) -> Option<(T, Effects)> {
        let mut inner = self.inner.lock();
        let inner = inner.as_mut()?;
        Some((change(inner), self.finish_change(inner, now, false)))
    }

    /// Refuses anyone but its owner the use of an exclusive queue.
    pub(crate) fn require_owner(&self, client: Option<ClientId>) -> Result<(), Exception> {
        if self.owner.is_none() || self.owner == client { Ok(()) } else { Err(self.locked()) }
    }

    pub(crate) fn locked(&self) -> Exception {
        ReplyCode::ResourceLocked.because(format!(
            "cannot obtain exclusive access to locked {}. It could be originally declared on another connection or the \
             exclusive property value does not match that of the original declaration.",
            self.resource()
        ))
    }

    /// Like [`Self::change_inner`], for a request that fails if the queue is gone.
    fn request<T>(&self, now: Millis, change: impl FnOnce(&mut Inner) -> Result<T, Exception>) -> Result<T, Exception> {
        self.change_inner(now, change).ok_or_else(|| self.resource().not_found())?.0
    }

    fn finish_change(&self, inner: &mut Inner, now: Millis, has_loaded: bool) -> Effects {
        let (state, store, mut effects) = (&mut inner.state, &self.context.store, Effects::default());
        let deadline = if let Some(stream) = &mut state.stream {
            let log = &mut state.lanes.all[0].log;
            let deadline = Stream::trim(log, &state.settings, now);
            effects.commit(log, false);
            stream.note_commit(log, effects.durable_at, store);
            state.counters.delivered += stream.deliver(log, &mut state.consumers, store.synced(), has_loaded);
            deadline
        } else {
            let (deadline, has_consumers) = (state.advance(now), !state.consumers.is_empty());
            state.lanes.all.iter_mut().for_each(|lane| effects.commit(&mut lane.log, has_consumers));
            state.dead_letters.undeliverable.iter_mut().for_each(|log| effects.commit(log, false));
            self.has_dead_letters.store(state.dead_letters.next_due(now) <= now, Relaxed);
            deadline.min(state.expiry.queue_deadline(&state.settings, has_consumers))
        };
        if let Some(dedup) = &mut state.dedup {
            inner.timer.fire_by(dedup.forget_old(state.settings.dedup_window.unwrap_or(0), now));
            dedup.commit(&mut effects);
        }
        state.consumers.post();
        inner.timer.fire_by(deadline);
        effects
    }

    /// Adds the messages at `indices`. Each is marked with when it is durable, or as refused.
    #[inline]
    pub(crate) fn enqueue(
        &self,
        batch: &mut [Publication],
        indices: impl Iterator<Item = usize> + Clone,
        group: Option<&Group<'_>>,
        now: Millis,
    ) -> Effects {
        let changed = self.change(now, |state| {
            if let Some((dedup, window)) = state.dedup.as_mut().zip(state.settings.dedup_window) {
                dedup.forget_old(window, now);
            }
            for index in indices.clone() {
                let persists = self.persists(&batch[index].message);
                state.push(&mut batch[index], persists, now);
            }
            state.dedup.iter_mut().for_each(|dedup| dedup.log_new(group, now));
        });
        // If the queue has just been deleted, a crash could still bring it back without these messages.
        let durable_at = changed
            .map_or(group.map(Group::position), |(_, effects)| effects.load.journal.then_some(effects.durable_at));
        if let Some(durable_at) = durable_at {
            for index in indices {
                if self.persists(&batch[index].message) {
                    batch[index].durable_at = durable_at;
                }
            }
        }
        changed.map(|(_, effects)| effects).unwrap_or_default()
    }

    /// Marks as refused those of the messages at `indices` that would not fit.
    pub(crate) fn foresee_refusals(&self, batch: &mut [Publication], indices: impl Iterator<Item = usize>) {
        let (inner, mut before) = (self.inner.lock(), Tally::default());
        let Some(Inner { state, .. }) = &*inner else { return };
        for index in indices {
            let publication = &mut batch[index];
            publication.is_refused |= state.would_refuse(&publication.message, before);
            if !publication.is_refused {
                before += Tally { count: 1, weight: publication.message.payload().weight().into() };
            }
        }
    }

    /// Settles deliveries, each with the consumer that it went to. Dead letters that result are left to be drained.
    #[inline]
    pub(crate) fn apply_settlements(
        &self,
        deliveries: impl Iterator<Item = (Ticket, Option<ConsumerKey>, Settlement)>,
        now: Millis,
    ) -> Effects {
        let settle =
            |state: &mut State| deliveries.for_each(|(ticket, consumer, how)| state.settle(ticket, consumer, how, now));
        self.change(now, settle).map(|(_, effects)| effects).unwrap_or_default()
    }

    /// Settles deliveries, each with the consumer that it went to.
    #[inline]
    pub fn settle(
        &self,
        deliveries: impl Iterator<Item = (Ticket, Option<ConsumerKey>, Settlement)>,
        now: Millis,
    ) -> Effects {
        let effects = self.apply_settlements(deliveries, now);
        self.drain_dead_letters(now);
        effects
    }

    /// The consumer's mailbox or channel has room again.
    pub fn resume(&self, consumer: ConsumerKey, now: Millis) {
        self.change(now, |state| state.consumers.resume(consumer, 0));
    }

    /// The next message, with how many are left. If that has to wait for the disk, `waker` is woken to try again.
    pub fn get(
        &self,
        consumer: ConsumerId,
        no_ack: bool,
        now: Millis,
        waker: &Waker,
    ) -> Result<Poll<Option<(Delivery, u64)>>, Exception> {
        self.refuse_on_stream("basic.get")?;
        self.request(now, |inner| {
            let state = &mut inner.state;
            if state.settings.single_active_consumer && self.queue_type() == QueueType::Quorum {
                let why = "basic.get operations are not supported by <<\"quorum\">> queues with single active consumer";
                return Err(ReplyCode::ResourceLocked
                    .because(format!("cannot obtain access to locked {}. {why}", self.resource())));
            }
            let got = state.get(consumer, !no_ack, now);
            if got.is_pending() {
                inner.getters.add(waker);
            }
            Ok(got)
        })
    }

    fn refuse_on_stream(&self, method: &str) -> Result<(), Exception> {
        if self.queue_type() == QueueType::Stream {
            return Err(ReplyCode::NotImplemented
                .because(format!("{method} not supported by stream queues {}", self.resource())));
        }
        Ok(())
    }

    pub(crate) fn subscribe(&self, mut spec: ConsumerSpec, now: Millis) -> Result<Subscription, Exception> {
        let (queue, queue_type, arguments) = (self.resource(), self.queue_type(), spec.arguments.clone());
        let invalid = |key| move |fault| queue.invalid_argument(key, fault);
        let priority = arguments.get("x-priority").map(integer).transpose().map_err(invalid("x-priority"))?;
        let timeout = arguments.get("x-consumer-timeout").map(|value| number(value, 1, MAX_TTL_MS));
        let timeout = timeout.transpose().map_err(invalid("x-consumer-timeout"))?;
        let foreign_keys: &[&str] =
            if queue_type == QueueType::Stream { &["x-priority"] } else { &stream::CONSUMER_KEYS };
        if let Some(key) = foreign_keys.iter().find(|key| arguments.get(key).is_some()) {
            return Err(queue_type.refuses(key, queue));
        }
        let unsupported = |detail| Err(ReplyCode::NotImplemented.because(detail));
        match queue_type {
            QueueType::Classic => {}
            QueueType::Stream if spec.prefetch_count == 0 => {
                return Err(refusal(format!("consumer prefetch count is not set for stream {queue}")));
            }
            QueueType::Stream if spec.no_ack => {
                return unsupported(format!("automatic acknowledgement not supported by stream {queue}"));
            }
            _ if spec.channel.global_prefetch_count() > 0 => {
                return unsupported(format!("{queue} does not support global qos"));
            }
            _ => spec.exclusive = false,
        }

        self.request(now, |inner| {
            let state = &mut inner.state;
            let is_taken =
                state.consumers.iter().next().is_some_and(|(first, _)| first.spec.exclusive || spec.exclusive);
            if is_taken || spec.exclusive && state.settings.single_active_consumer {
                return Err(ReplyCode::AccessRefused.because(format!("{queue} in exclusive use")));
            }
            let reader =
                state.stream.as_ref().map(|stream| stream.new_reader(&state.lanes.all[0].log, &arguments, queue, now));
            let (reader, key) = (reader.transpose()?, state.consumers.add(spec, priority.unwrap_or(0)));
            state.stream.iter_mut().zip(reader).for_each(|(stream, reader)| stream.add_reader(key.slot, reader));
            inner.is_abandoned = false;
            Ok(Subscription {
                key,
                timeout: timeout.or(state.settings.consumer_timeout).or(self.context.config.consumer_timeout),
            })
        })
    }

    /// Removes a consumer. What it has been given stays unsettled. Returns when an auto-delete that follows is durable.
    pub fn unsubscribe(&self, consumer: ConsumerKey, now: Millis) -> Position {
        let changed = self.change_inner(now, |inner| {
            let state = &mut inner.state;
            if state.consumers.remove(consumer) {
                state.stream.iter_mut().for_each(|stream| stream.remove_reader(consumer.slot));
                state.expiry.note_use(now);
                // Consumers that a shutdown sends away have not abandoned the queue.
                inner.is_abandoned =
                    self.spec().auto_delete && state.consumers.is_empty() && !self.context.is_stopping();
            }
            inner.is_abandoned
        });
        if matches!(changed, Some((true, _))) { self.delete_itself(Condition::Abandoned) } else { Position::default() }
    }

    fn delete_itself(&self, condition: Condition) -> Position {
        self.vhost
            .upgrade()
            .and_then(|vhost| vhost.delete_queue(self, condition).ok())
            .map(|done| done.durable_at)
            .unwrap_or_default()
    }

    /// The number of ready messages and of consumers. A redeclare also counts as use.
    pub(crate) fn counts(&self, is_use: bool, now: Millis) -> Option<(u64, usize)> {
        let mut inner = self.inner.lock();
        let inner = inner.as_mut()?;
        if is_use {
            inner.state.expiry.note_use(now);
        }
        self.finish_change(inner, now, false);
        Some((inner.state.ready_count(), inner.state.consumers.len()))
    }

    pub(crate) fn purge(&self, now: Millis) -> Result<(u64, Position), Exception> {
        self.refuse_on_stream("queue.purge")?;
        // One record for each lane, which must not be parted.
        let _atomic = self.context.store.group();
        self.request(now, |inner| Ok(inner.state.purge()))
    }

    pub(crate) fn apply_policies(&self, policies: Applied, now: Millis) {
        self.change_inner(now, |inner| {
            if std::mem::replace(&mut inner.policies, policies) != inner.policies {
                self.reconfigure(inner, now);
            }
        });
    }

    /// Changes the arguments, which have been validated, and returns what to store.
    pub(crate) fn update(&self, arguments: Arguments, now: Millis) -> Result<QueueRecord, Exception> {
        self.request(now, |inner| {
            *self.arguments.write() = arguments.clone();
            self.reconfigure(inner, now);
            Ok(QueueRecord { updated_arguments: Some(arguments), ..self.record.clone() })
        })
    }

    fn reconfigure(&self, Inner { state, policies, .. }: &mut Inner, now: Millis) {
        state.configure(Settings::resolve(self.queue_type(), &self.arguments(), policies.definitions()), now);
        self.open_dedup_if_needed(state);
    }

    fn open_dedup_if_needed(&self, state: &mut State) {
        let id = self.record.dedup_log();
        if state.dedup.is_none() && (state.settings.dedup_window.is_some() || self.context.store.has_recovered(id)) {
            state.dedup = Some(Box::new(Dedup::new(self.open_log(id))));
        }
    }

    /// Reads the ids that were remembered before a restart.
    pub(crate) fn load_dedup_ids(&self) -> Result<(), StoreError> {
        self.inner.lock().iter_mut().filter_map(|inner| inner.state.dedup.as_mut()).try_for_each(|dedup| dedup.load())
    }

    /// Stops the queue if `condition` holds. The caller removes its definition, and then destroys the logs.
    pub(crate) fn close(&self, condition: Condition, now: Millis) -> Result<(u64, Vec<Log>), Exception> {
        let (mut slot, queue) = (self.inner.lock(), self.resource());
        let Inner { state, is_abandoned, .. } = slot.as_ref().ok_or_else(|| queue.not_found())?;
        let (count, is_used) = (state.ready_count(), !state.consumers.is_empty());
        match condition {
            Condition::Requested { if_empty: true, .. }
                if count + state.retries.len() as u64 + state.dead_letters.kept() > 0 =>
            {
                Err(format!("{queue} not empty"))
            }
            Condition::Requested { if_unused: true, .. } if is_used => Err(format!("{queue} in use")),
            Condition::Expired if state.expiry.queue_deadline(&state.settings, is_used) > now => {
                Err(format!("{queue} in use"))
            }
            Condition::Abandoned if !is_abandoned => Err(format!("{queue} in use")),
            _ => Ok(()),
        }
        .map_err(refusal)?;

        let Inner { mut state, .. } = slot.take().expect("checked above");
        state.consumers.cancel_all();
        let logs =
            state.lanes.all.into_iter().map(|lane| lane.log).chain(state.dead_letters.undeliverable.map(|log| *log));
        Ok((count, logs.chain(state.dedup.map(|dedup| dedup.log)).collect()))
    }
}

impl Host for Queue {
    fn with_log(&self, id: LogId, visit: &mut dyn FnMut(&mut Log)) {
        let mut inner = self.inner.lock();
        let Some(inner) = inner.as_mut() else { return };
        let state = &mut inner.state;
        let lane = state.lanes.all.get_mut((id.0 - self.record.logs.start) as usize).map(|lane| &mut lane.log);
        let others = state
            .dead_letters
            .undeliverable
            .as_deref_mut()
            .into_iter()
            .chain(state.dedup.as_mut().map(|dedup| &mut dedup.log));
        lane.into_iter().chain(others).filter(|log| log.id() == id).for_each(visit);
        state.dead_letters.note_load();
        self.finish_change(inner, self.context.clock.now(), true);
        inner.getters.wake();
    }
}

/// Lanes are numbered in the order in which they are served.
impl Shelf for Queue {
    fn visit(&self, from: u64, visit: &mut dyn FnMut(u64, &mut Log) -> Option<Waker>) -> Effects {
        let visited = self.change_inner(self.context.clock.now(), |Inner { state, getters, .. }| {
            let lane = state.lanes.all.iter_mut().rev().nth(from as usize);
            lane.and_then(|lane| visit(from, &mut lane.log)).iter().for_each(|waker| getters.add(waker));
            state.lanes.forget_deadlines();
        });
        visited.map(|(_, effects)| effects).unwrap_or_default()
    }
}

impl Timed for Queue {
    fn on_timer(self: Arc<Self>, now: Millis) {
        self.move_dead_letters(now);
        let changed = self.change_inner(now, |inner| {
            inner.timer.clear();
            inner.getters.wake();
            inner.state.expiry.queue_deadline(&inner.state.settings, !inner.state.consumers.is_empty())
        });
        if changed.map_or(NEVER, |(deadline, _)| deadline) <= now {
            self.delete_itself(Condition::Expired);
        }
    }
}
