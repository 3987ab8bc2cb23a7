//! The one queue implementation. `classic` and `quorum` are presets of it, and a stream reads the same storage.
//!
//! [`Queue`] is a lock around [`State`]. Each change runs under it, followed by whatever the change makes possible;
//! then what it journals and delivers leaves in one batch. A queue has no task, and never takes another queue's lock.

mod activity;
mod consumers;
mod consuming;
mod dead_letters;
pub(crate) mod death;
mod dedup;
mod diagnosis;
mod effective;
mod expiry;
mod forecast;
mod groups;
mod history;
pub(crate) mod keys;
mod lanes;
mod lifecycle;
mod limits;
mod queue_type;
mod report;
mod retries;
pub(crate) mod settings;
mod spec;
mod state;
mod stream;
mod unsynced;
mod visits;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use leveret_codec::{Exception, ReplyCode};
use leveret_store::{Group, Position, Tally};
use parking_lot::{Mutex, RwLock};

pub use self::consumers::{ConsumerKey, ConsumerSpec};
pub use self::consuming::Subscription;
pub use self::death::{DeadLetterStrategy, DeathReason};
pub use self::diagnosis::Hindrance;
pub(crate) use self::expiry::EarlierTtl;
pub use self::expiry::TtlReach;
pub(crate) use self::forecast::Threat;
pub use self::history::ArgumentHistory;
pub use self::lanes::{Effects, Ticket};
pub(crate) use self::lifecycle::{Closed, Condition};
pub use self::queue_type::QueueType;
pub use self::report::{ConsumerReport, QueueCounters, QueueDetails, QueueReport, QuorumReady};
pub use self::retries::Return;
pub use self::settings::Origin;
pub(crate) use self::spec::QueueRecord;
pub use self::spec::QueueSpec;
pub use self::state::Settlement;
use self::state::State;
use self::stream::Stream;
use crate::broker::Context;
use crate::policy::Applied;
use crate::time::Timer;
use crate::vhost::{Publication, Sender};
use crate::waiters::Waiters;
use crate::{Arguments, ClientId, Kind, Message, Millis, Name, Resource, Vhost};

pub struct Queue {
    /// As it was opened. See [`Self::to_record`].
    record: QueueRecord,
    history: RwLock<ArgumentHistory>,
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

impl Queue {
    /// As they are now. Those in [`Self::spec`] are as they were declared.
    pub fn arguments(&self) -> Arguments {
        self.history.read().current().clone()
    }

    pub fn argument_history(&self) -> ArgumentHistory {
        self.history.read().clone()
    }

    /// The queue as it is to be stored now.
    pub(crate) fn to_record(&self) -> QueueRecord {
        let earlier_ttls = self.inner.lock().as_ref().map(|inner| inner.state.expiry.earlier_ttls.clone());
        QueueRecord {
            history: self.argument_history(),
            earlier_ttls: earlier_ttls.unwrap_or_default(),
            ..self.record.clone()
        }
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
    pub(crate) fn is_stored(&self) -> bool {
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
            state.activity.note_change(state.lanes.front().is_none(), now);
            self.has_dead_letters.store(state.dead_letters.next_due(now) <= now, Relaxed);
            deadline.min(state.expiry.queue_deadline(&state.settings, has_consumers))
        };
        if let Some(dedup) = &mut state.dedup {
            inner.timer.fire_by(dedup.forget_old(state.settings.dedup_window.unwrap_or(0), now));
            dedup.commit(&mut effects);
        }
        let sync_gate = state.sync_gate.as_mut();
        let taken_at = sync_gate.map(|gate| gate.note_commit(&state.lanes, effects.durable_at, store.synced()));
        state.consumers.post(taken_at.unwrap_or_default());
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

    /// Marks as refused those of the messages at `indices` that would not fit. An operator's push none out.
    pub(crate) fn foresee_refusals(&self, batch: &mut [Publication], indices: impl Iterator<Item = usize>) {
        let (inner, mut before) = (self.inner.lock(), Tally::default());
        let Some(Inner { state, .. }) = &*inner else { return };
        for index in indices {
            let publication = &mut batch[index];
            publication.is_refused |= state.would_refuse(&publication.message, before)
                || publication.sender == Sender::Operator && state.would_displace(&publication.message, before);
            if !publication.is_refused {
                before += Tally { count: 1, weight: publication.message.payload().weight().into() };
            }
        }
    }

    fn refuse_on_stream(&self, method: &str) -> Result<(), Exception> {
        if self.queue_type() == QueueType::Stream {
            return Err(ReplyCode::NotImplemented
                .because(format!("{method} not supported by stream queues {}", self.resource())));
        }
        Ok(())
    }

    /// The number of ready messages and of consumers, for a declare, which counts as use.
    pub(crate) fn redeclare(&self, now: Millis) -> Option<(u64, usize)> {
        let mut inner = self.inner.lock();
        let inner = inner.as_mut()?;
        inner.state.expiry.note_use(now);
        self.finish_change(inner, now, false);
        Some((inner.state.ready_count(), inner.state.consumers.len()))
    }

    pub(crate) fn purge(&self, now: Millis) -> Result<(u64, Position), Exception> {
        self.refuse_on_stream("queue.purge")?;
        // One record for each lane, which must not be parted.
        let _atomic = self.context.store.group();
        self.request(now, |inner| Ok(inner.state.purge()))
    }
}
