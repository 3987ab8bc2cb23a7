//! Opening a queue, changing its settings, and closing it.

use super::dedup::Dedup;
use super::lanes::Lanes;
use super::settings::Settings;
use super::state::State;
use super::stream::Stream;
use super::{Inner, Queue, QueueRecord, QueueType, TtlReach};
use crate::names::refusal;
use crate::policy::Applied;
use crate::time::Timer;
use crate::waiters::Waiters;
use crate::{Actor, Arguments, ClientId, Millis, NEVER, Vhost};
use leveret_codec::Exception;
use leveret_store::{Host, Log, LogId, Position, StoreError};
use parking_lot::{Mutex, RwLock};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

/// When a queue may be deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Requested {
        if_unused: bool,
        if_empty: bool,
    },
    /// Empty, with nothing unacknowledged, and with no consumer.
    Drained,
    Expired,
    Abandoned,
}

/// What a queue held when it was closed.
pub(crate) struct Closed {
    pub(crate) ready: u64,
    /// With the messages that were unacknowledged, or waiting for something.
    pub(crate) all: u64,
    pub(crate) logs: Vec<Log>,
}

impl Condition {
    pub(crate) const ALWAYS: Self = Self::Requested { if_unused: false, if_empty: false };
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
            history: RwLock::new(record.history.clone()),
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
        let settings = Settings::resolve(queue_type, &queue.arguments(), &policies);
        let (mut state, timer) = (
            State::new(queue.name().clone(), vhost, queue_type, settings, lanes, now),
            Timer::new(&context.timers, queue.this.clone()),
        );
        state.expiry.earlier_ttls.clone_from(&queue.record.earlier_ttls);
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

    pub(super) fn open_undeliverable(&self) -> Box<Log> {
        Box::new(self.open_log(self.record.undeliverable_log()))
    }

    pub(super) fn open_log(&self, id: LogId) -> Log {
        self.context.store.open_log(id, self.is_stored(), self.this.clone())
    }

    /// Changes the policies, and with them the arguments if some are given, which have been validated. Returns whether
    /// what is stored of the queue has changed.
    pub(crate) fn reconfigure(
        &self,
        arguments: Option<&Arguments>,
        policies: Applied,
        reach: TtlReach,
        now: Millis,
    ) -> bool {
        let changed = self.change_inner(now, |inner| {
            if let Some(arguments) = arguments {
                self.history.write().change_to(arguments.clone());
            } else if inner.policies == policies {
                return false;
            }
            let (state, settings) =
                (&mut inner.state, Settings::resolve(self.queue_type(), &self.arguments(), &policies));
            inner.policies = policies;

            let before = state.expiry.earlier_ttls.clone();
            let old_ttl = state.settings.message_ttl.unwrap_or(NEVER);
            if settings.message_ttl.is_some_and(|ttl| ttl < old_ttl) {
                match reach {
                    TtlReach::LaterMessages if state.message_count() > 0 => state.expiry.spare_backlog(old_ttl, now),
                    _ => state.expiry.earlier_ttls.clear(),
                }
            }
            state.configure(settings, now);
            self.open_dedup_if_needed(state);
            arguments.is_some() || state.expiry.earlier_ttls != before
        });
        changed.is_some_and(|(has_changed, _)| has_changed)
    }

    pub(crate) fn remember_arguments(&self, former: &[Arguments]) {
        let mut history = self.history.write();
        for arguments in former {
            history.remember(arguments.clone());
        }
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

    pub(super) fn delete_itself(&self, condition: Condition) -> Position {
        self.vhost
            .upgrade()
            .and_then(|vhost| vhost.delete_queue(&Actor::Broker, self, condition).ok())
            .map(|done| done.durable_at)
            .unwrap_or_default()
    }

    /// Stops the queue if `condition` holds. The caller removes its definition, and then destroys the logs.
    pub(crate) fn close(&self, condition: Condition, now: Millis) -> Result<Closed, Exception> {
        let (mut slot, queue) = (self.inner.lock(), self.resource());
        let Inner { state, is_abandoned, .. } = slot.as_ref().ok_or_else(|| queue.not_found())?;
        let (count, is_used) = (state.ready_count(), !state.consumers.is_empty());
        match condition {
            Condition::Requested { if_empty: true, .. } | Condition::Drained
                if count + state.retries.len() as u64 + state.dead_letters.kept() > 0 =>
            {
                Err(format!("{queue} not empty"))
            }
            Condition::Drained if state.lanes.held().count > 0 => Err(format!("{queue} has unacknowledged messages")),
            Condition::Requested { if_unused: true, .. } | Condition::Drained if is_used => {
                Err(format!("{queue} in use"))
            }
            Condition::Expired if state.expiry.queue_deadline(&state.settings, is_used) > now => {
                Err(format!("{queue} in use"))
            }
            Condition::Abandoned if !is_abandoned => Err(format!("{queue} in use")),
            _ => Ok(()),
        }
        .map_err(refusal)?;

        let Inner { mut state, .. } = slot.take().expect("checked above");
        state.consumers.cancel_all();
        self.context.churn.deleted_queues.add(self.queue_type(), &state.counters);
        let all = state.message_count();
        let logs =
            state.lanes.all.into_iter().map(|lane| lane.log).chain(state.dead_letters.undeliverable.map(|log| *log));
        Ok(Closed { ready: count, all, logs: logs.chain(state.dedup.map(|dedup| dedup.log)).collect() })
    }
}
