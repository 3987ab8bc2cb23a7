//! The one queue implementation. A queue is either a work queue, of which `classic` and `quorum` are presets, or a
//! stream.
//!
//! [`Queue`] is a name and a lock around a `QueueState`, which makes the decisions. Each change runs under the lock,
//! followed by whatever it makes possible; then what it journals and delivers leaves in one batch. A queue has no task,
//! never takes another queue's lock, and routes nothing: it hands its dead letters to whoever asks for them.

mod base;
pub(crate) mod batch_limit;
pub(crate) mod browsable;
pub mod consumers;
mod dedup;
pub(crate) mod delayed;
pub(crate) mod deletion;
pub mod diagnosis;
pub(crate) mod forecast;
pub(crate) mod hand_over;
pub mod report;
mod ring;
mod state;
mod stream;
pub(crate) mod subscription;
mod unsynced;
pub(crate) mod work;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use leveret_codec::Exception;
use leveret_store::{AtomicSection, Log, LogId, LogOwner, MemoryUse, Purged, StoreError, Timestamp};
use parking_lot::RwLock;

use crate::model::argument_history::ArgumentHistory;
use crate::model::arguments::Arguments;
use crate::model::delivery::Settlement;
use crate::model::delivery::{ConsumerId, Delivery};
use crate::model::effects::{Done, Effects};
use crate::model::message::Message;
use crate::model::names::{Kind, Name, Resource};
use crate::model::policy::AppliedPolicies;
use crate::model::publication::Publication;
use crate::model::queue_settings::{QueueSettings, TtlReach};
use crate::model::queue_spec::EarlierTtl;
use crate::model::queue_spec::{QueueRecord, QueueSpec};
use crate::model::queue_type::QueueType;
use crate::queue::browsable::{Browsable, LogVisitor};
use crate::queue::consumers::{ConsumerKey, ConsumerSpec, Settled};
use crate::queue::deletion::{DeleteCondition, Destroyed, Remains};
use crate::queue::state::{Getter, QueueState};
use crate::queue::subscription::{NewConsumer, Subscription};
use crate::queue::work::dead_letters::{DeadLetterBatch, MovedDeadLetters};
use crate::runtime::client::ClientId;
use crate::runtime::context::Context;
use crate::runtime::drops::Drops;
use crate::runtime::time::{Timer, TimerHandler};
use crate::turn::lock::Mutex;
use crate::turn::{self, Slice};

/// More settlements than this are cut up, so that the lock is not held for long.
const SETTLEMENTS_AT_ONCE: usize = 2048;

/// A queue of any type. Once it is deleted, it takes nothing and has nothing to report.
pub struct Queue {
    /// As it was opened. See [`Self::to_record`].
    record: QueueRecord,
    history: RwLock<ArgumentHistory>,
    owner: Option<ClientId>,
    vhost_name: Name,
    context: Arc<Context>,
    /// Lets the message path skip the lock when there are no dead letters to fetch.
    has_dead_letters: AtomicBool,
    /// `None` once the queue is deleted.
    state: Mutex<Option<QueueState>>,
}

/// What a queue needs of its vhost.
pub(crate) struct QueueHome<'a> {
    pub(crate) context: &'a Arc<Context>,
    pub(crate) vhost_name: &'a Name,
    pub(crate) drops: &'a Arc<Drops>,
    pub(crate) policies: AppliedPolicies,
}

/// A queue's length and its number of consumers, as a declare reports them.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueCounts {
    /// Only those that are ready.
    pub messages: u64,
    /// Those on standby too.
    pub consumers: usize,
}

impl Queue {
    /// About what an empty queue takes, with its place in its vhost.
    pub(crate) fn memory_bytes(record: &QueueRecord) -> usize {
        let logs = record.message_logs().count() * size_of::<Log>();
        size_of::<Self>() + logs + 512 + 2 * record.spec.name.len() + record.spec.arguments.size()
    }

    /// `timer_handler` makes what the queue's timer calls, which is to fetch its dead letters and call
    /// [`Self::handle_timer`].
    pub(crate) fn open(
        record: QueueRecord,
        owner: Option<ClientId>,
        home: QueueHome<'_>,
        timer_handler: impl FnOnce(Weak<Self>) -> Arc<dyn TimerHandler>,
    ) -> Arc<Self> {
        let queue = Arc::new(Self {
            history: RwLock::new(record.history.clone()),
            record,
            owner,
            vhost_name: home.vhost_name.clone(),
            context: home.context.clone(),
            has_dead_letters: AtomicBool::new(false),
            state: Mutex::new(None),
        });
        let now = queue.context.clock.now();
        let timer = Timer::new(&queue.context.timers, timer_handler(Arc::downgrade(&queue)));
        // Locked first, because the store's workers may visit a recovered log as soon as it is open.
        let mut slot = queue.state.lock();
        let state = slot.insert(QueueState::open(&queue.record, home, Arc::downgrade(&queue) as _, timer, now));
        queue.finish_change(state, now);
        drop(slot);
        queue
    }

    /// As it was declared. An update changes only [`Self::arguments`].
    pub fn spec(&self) -> &QueueSpec {
        &self.record.spec
    }

    /// Unique within its vhost.
    pub fn name(&self) -> &Name {
        &self.record.spec.name
    }

    /// It never changes.
    pub fn queue_type(&self) -> QueueType {
        self.record.queue_type
    }

    /// The connection of an exclusive queue.
    pub fn owner(&self) -> Option<ClientId> {
        self.owner
    }

    /// Its name and vhost, for errors.
    pub fn resource(&self) -> Resource<'_> {
        Resource { kind: Kind::Queue, name: self.name(), vhost: &self.vhost_name }
    }

    /// As they are now.
    pub fn arguments(&self) -> Arguments {
        self.history.read().current().clone()
    }

    /// All the arguments that a redeclare may have.
    pub fn argument_history(&self) -> ArgumentHistory {
        self.history.read().clone()
    }

    pub(crate) fn remember_arguments(&self, former: &[Arguments]) {
        let mut history = self.history.write();
        for arguments in former {
            history.remember(arguments.clone());
        }
    }

    /// The queue as it is to be stored now.
    pub(crate) fn to_record(&self) -> QueueRecord {
        let earlier_ttls = self.read(QueueState::earlier_ttls).unwrap_or_default();
        QueueRecord { history: self.argument_history(), earlier_ttls, ..self.record.clone() }
    }

    #[inline]
    pub(crate) fn is_stored(&self) -> bool {
        self.record.spec.is_stored()
    }

    /// Whether the message is to survive a restart in this queue.
    #[inline]
    pub(crate) fn persists(&self, message: &Message) -> bool {
        self.record.persists(message)
    }

    /// Refuses anyone but its owner the use of an exclusive queue.
    pub(crate) fn require_owner(&self, client: Option<ClientId>) -> Result<(), Exception> {
        if self.owner.is_none() || self.owner == client { Ok(()) } else { Err(self.resource().locked()) }
    }

    /// Looks at the state under the lock. `None` if the queue has been deleted.
    fn read<T>(&self, read: impl FnOnce(&QueueState) -> T) -> Option<T> {
        self.state.lock().as_ref().map(read)
    }

    /// Runs `change` under the lock, and then whatever it has made possible. `None` if the queue has been deleted.
    #[inline]
    fn change<T>(&self, now: Timestamp, change: impl FnOnce(&mut QueueState) -> T) -> Option<(T, Effects)> {
        let mut slot = self.state.lock();
        let state = slot.as_mut()?;
        turn::spend(8);
        state.base.slice = Slice::of_turn();
        let value = change(state);
        Some((value, self.finish_change(state, now)))
    }

    /// Like [`Self::change`], for a client's request, which fails if the queue is gone.
    fn request<T>(
        &self,
        now: Timestamp,
        change: impl FnOnce(&mut QueueState) -> Result<T, Exception>,
    ) -> Result<T, Exception> {
        let (outcome, _) = self.change(now, change).ok_or_else(|| self.resource().not_found())?;
        outcome
    }

    #[inline]
    fn finish_change(&self, state: &mut QueueState, now: Timestamp) -> Effects {
        let effects = state.finish_change(&self.context.store, now);
        self.has_dead_letters.store(state.has_dead_letters(now), Relaxed);
        effects
    }

    /// Adds the messages at `indices`. Each is marked with when it is durable, or as refused.
    #[inline]
    pub(crate) fn enqueue(
        &self,
        batch: &mut [Publication],
        indices: impl Iterator<Item = usize> + Clone,
        section: Option<&AtomicSection<'_>>,
        now: Timestamp,
    ) -> Effects {
        let effects = self.change(now, |state| state.enqueue(&self.record, batch, indices.clone(), section, now));
        let effects = effects.map(|((), effects)| effects);
        let durable_at = match effects {
            Some(effects) => effects.backpressure.journal.then_some(effects.durable_at),
            // The queue has just been deleted, but a crash could still bring it back without these messages.
            None => section.map(AtomicSection::position),
        };
        if let Some(durable_at) = durable_at {
            for index in indices {
                if self.persists(&batch[index].message) {
                    batch[index].durable_at = durable_at;
                }
            }
        }
        effects.unwrap_or_default()
    }

    /// Marks as refused those of the messages at `indices` that would not fit, and adds none.
    pub(crate) fn foresee_refusals(&self, batch: &mut [Publication], indices: impl Iterator<Item = usize>) {
        self.read(|state| state.work().map(|work| work.foresee_refusals(batch, indices)));
    }

    /// Dead letters that result stay in the queue until they are fetched.
    #[inline]
    pub(crate) fn settle(&self, mut settled: impl ExactSizeIterator<Item = Settled>, now: Timestamp) -> Effects {
        let mut effects = Effects::default();
        let mut is_pausing = false;
        while let Some(((), of_slice)) = self.change(now, |state| {
            let mut has_requeued = is_pausing;
            for settled in settled.by_ref().take(SETTLEMENTS_AT_ONCE) {
                has_requeued |= matches!(settled.how, Settlement::Requeue(_));
                state.settle(settled, now);
            }
            // Newer messages must not overtake those that are still to be requeued.
            let must_pause = has_requeued && settled.len() > 0;
            match (is_pausing, must_pause) {
                (false, true) => state.base.consumers.pause_deliveries(),
                (true, false) => state.base.consumers.resume_deliveries(),
                _ => {}
            }
            is_pausing = must_pause;
        }) {
            effects |= of_slice;
            if settled.len() == 0 {
                break;
            }
        }
        effects
    }

    /// The next message, with how many are left. If that has to wait for the disk, `waker` is woken to try again.
    pub fn get(
        &self,
        consumer: ConsumerId,
        no_ack: bool,
        now: Timestamp,
        waker: &Waker,
    ) -> Result<Poll<Option<(Delivery, u64)>>, Exception> {
        let getter = Getter { consumer, needs_ack: !no_ack, waker };
        self.request(now, |state| state.get(getter, self.resource(), &self.context.store, now))
    }

    pub(crate) fn subscribe(&self, spec: ConsumerSpec, now: Timestamp) -> Result<Subscription, Exception> {
        let charge = self.context.charge(MemoryUse::Connections, spec.memory_bytes())?;
        let consumer = NewConsumer::check(spec, self.queue_type(), self.resource())?;
        let mut subscription = self.request(now, |state| state.subscribe(consumer, charge, self.resource(), now))?;
        subscription.timeout = subscription.timeout.or(self.context.config.consumer_timeout);
        Ok(subscription)
    }

    /// The consumer's mailbox or channel has room again.
    pub(crate) fn resume(&self, consumer: ConsumerKey, now: Timestamp) {
        self.change(now, |state| state.base.consumers.resume(consumer, 0));
    }

    /// Removes a consumer, whose deliveries stay unsettled. Returns whether the queue is now to be auto-deleted.
    pub(crate) fn unsubscribe(&self, consumer: ConsumerKey, now: Timestamp) -> bool {
        // Consumers that a shutdown sends away have not abandoned the queue.
        let may_abandon = self.spec().auto_delete && !self.context.is_stopping();
        let changed = self.change(now, |state| state.unsubscribe(consumer, may_abandon, now));
        changed.is_some_and(|(is_abandoned, _)| is_abandoned)
    }

    /// A declare counts as use, and so keeps the queue from expiring.
    pub(crate) fn redeclare(&self, now: Timestamp) -> Option<QueueCounts> {
        let mut slot = self.state.lock();
        let state = slot.as_mut()?;
        state.base.slice = Slice::of_turn();
        state.note_use(now);
        self.finish_change(state, now);
        Some(QueueCounts { messages: state.ready().count, consumers: state.base.consumers.len() })
    }

    /// Returns how many messages it removed.
    pub(crate) fn purge(&self, now: Timestamp) -> Result<Done<u64>, Exception> {
        // There is one record for each priority, and a crash must not keep only some.
        let section = self.context.store.atomic_section();
        let (count, purged) =
            self.request(now, |state| Ok(state.work_for("queue.purge", self.resource())?.0.purge()))?;
        drop(section);
        let durable_at = purged.iter().map(|purged| purged.durable_at).max().unwrap_or_default();
        turn::spend_on(purged.iter().map(Purged::len_in_memory).sum(), || drop(purged));
        Ok(Done { value: count, durable_at })
    }

    /// Changes the policies, and with them the arguments if some are given, which have been validated. Returns whether
    /// what is stored of the queue has changed.
    pub(crate) fn reconfigure(
        &self,
        arguments: Option<&Arguments>,
        policies: AppliedPolicies,
        reach: TtlReach,
        now: Timestamp,
    ) -> bool {
        let changed = self.change(now, |state| {
            match arguments {
                Some(arguments) => self.history.write().change_to(arguments.clone()),
                None if state.policies == policies => return false,
                None => {}
            }
            let ttls_before = state.earlier_ttls();
            let settings = QueueSettings::resolve(self.queue_type(), &self.arguments(), &policies);
            state.policies = policies;
            state.configure(settings, reach, now);
            arguments.is_some() || state.earlier_ttls() != ttls_before
        });
        changed.is_some_and(|(has_changed, _)| has_changed)
    }

    /// The policies that apply to it now.
    pub(crate) fn policies(&self) -> Option<AppliedPolicies> {
        self.read(|state| state.policies.clone())
    }

    /// What to store before `policies` are, if they shorten the time to live and the backlog is to keep the old one.
    pub(crate) fn record_sparing_backlog(&self, policies: &AppliedPolicies, now: Timestamp) -> Option<QueueRecord> {
        let settings = QueueSettings::resolve(self.queue_type(), &self.arguments(), policies);
        let earlier_ttls = self.earlier_ttls_under(&settings, TtlReach::LaterMessages, now)?;
        (Some(&earlier_ttls) != self.read(QueueState::earlier_ttls).as_ref())
            .then(|| QueueRecord { earlier_ttls, ..self.to_record() })
    }

    /// What is to be stored once [`Self::reconfigure`] has been given the same.
    pub(crate) fn record_after(
        &self,
        arguments: &Arguments,
        policies: &AppliedPolicies,
        reach: TtlReach,
        now: Timestamp,
    ) -> Option<QueueRecord> {
        let settings = QueueSettings::resolve(self.queue_type(), arguments, policies);
        let mut record =
            QueueRecord { earlier_ttls: self.earlier_ttls_under(&settings, reach, now)?, ..self.to_record() };
        record.history.change_to(arguments.clone());
        Some(record)
    }

    fn earlier_ttls_under(&self, settings: &QueueSettings, reach: TtlReach, now: Timestamp) -> Option<Vec<EarlierTtl>> {
        self.read(|state| {
            state.work().map(|work| work.earlier_ttls_under(&state.base, settings, reach, now)).unwrap_or_default()
        })
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.read(|_| ()).is_none()
    }

    /// No other queue has had it since the broker started, and no other stored one ever.
    pub(crate) fn id(&self) -> LogId {
        LogId(self.record.logs.start)
    }

    /// Reads the ids that deduplication remembered before a restart.
    pub(crate) fn load_dedup_ids(&self) -> Result<(), StoreError> {
        self.state.lock().as_mut().map_or(Ok(()), QueueState::load_dedup_ids)
    }

    /// A hint, which takes no lock.
    #[inline]
    pub(crate) fn has_dead_letters(&self) -> bool {
        self.has_dead_letters.load(Relaxed)
    }

    /// Whether so many wait that more would soon have no room.
    pub(crate) fn has_many_dead_letters(&self) -> bool {
        self.read(|state| state.work().is_some_and(|work| work.messages.dead_letters.is_half_full())).unwrap_or(false)
    }

    /// The next dead letters, unless someone else is moving some. They stay in the queue, and no more are handed out,
    /// until [`Self::finish_dead_letters`].
    pub(crate) fn take_dead_letters(&self, now: Timestamp) -> Option<DeadLetterBatch> {
        let (batch, _) = self.change(now, |state| state.take_dead_letters(&self.context.store, now))?;
        batch
    }

    /// Call this in the atomic section in which `moved`'s letters were given to their targets.
    pub(crate) fn finish_dead_letters(&self, moved: MovedDeadLetters<'_>, now: Timestamp) -> Effects {
        let changed = self.change(now, |state| state.finish_dead_letters(&self.record, moved, now));
        changed.map(|((), effects)| effects).unwrap_or_default()
    }

    /// Does what has fallen due. Returns whether the queue has expired, and is to be deleted.
    pub(crate) fn handle_timer(&self, now: Timestamp) -> bool {
        self.change(now, |state| state.handle_timer(now)).is_some_and(|(has_expired, _)| has_expired)
    }

    /// Stops the queue if `condition` holds. The caller removes its definition, and then disposes of what is left.
    pub(crate) fn close(&self, condition: DeleteCondition, now: Timestamp) -> Result<(Destroyed, Remains), Exception> {
        let mut slot = self.state.lock();
        let state = slot.as_ref().ok_or_else(|| self.resource().not_found())?;
        condition.check(state, self.resource(), now)?;
        self.context.churn.deleted_queues.add(self.queue_type(), &state.base.counters);
        Ok(slot.take().expect("it was just checked").close())
    }
}

impl LogOwner for Queue {
    fn with_log(&self, id: LogId, visit: &mut dyn FnMut(&mut Log)) {
        let mut slot = self.state.lock();
        let Some(state) = slot.as_mut() else { return };
        state.base.slice = Slice::usual();
        if let Some(log) = state.log_mut(&self.record, id) {
            visit(log);
        }
        state.note_read_from_disk();
        self.finish_change(state, self.context.clock.now());
        state.waiters.wake();
    }
}

impl Browsable for Queue {
    fn visit(&self, from: u64, visit: &mut LogVisitor<'_>) -> Effects {
        let visited = self.change(self.context.clock.now(), |state| state.browse(from, visit));
        visited.map(|((), effects)| effects).unwrap_or_default()
    }
}
