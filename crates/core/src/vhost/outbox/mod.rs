//! The messages of a transaction that is too large for memory, or for one atomic section.
//!
//! They are staged in a log as they arrive, each with its recipients. One small record then commits them all, by giving
//! the log a definition: without one, a start destroys it. After that they are moved to their queues a batch at a time,
//! by the channel or, if that has gone, by a timer.

mod entry;

use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use leveret_store::{AtomicSection, Backpressure, Log, LogId, LogOwner, Next, Position, Sequence, Store, Timestamp};

use self::entry::Recipients;
use crate::model::effects::Effects;
use crate::model::names::Name;
use crate::model::publication::Publication;
use crate::queue::batch_limit::BatchLimit;
use crate::routing::plan::RoutingPlan;
use crate::runtime::time::{Postponed, Timer, TimerHandler};
use crate::runtime::waiters::Waiters;
use crate::stored::keys::Key;
use crate::turn::{self, lock::Mutex};
use crate::vhost::Vhost;
use crate::vhost::mover::{MoveSource, Mover};
use crate::vhost::timers::begin_work_in;

pub(crate) struct Outbox {
    vhost: Weak<Vhost>,
    vhost_name: Name,
    store: Store,
    /// `None` once it is closed.
    state: Mutex<Option<State>>,
}

struct State {
    log: Log,
    is_committed: bool,
    /// Who waits for a read from disk.
    readers: Waiters,
    /// What the last batch has added to the store.
    backpressure: Backpressure,
    /// Set once the channel has gone.
    timer: Option<Timer>,
}

/// A batch that has reached its queues.
pub(crate) struct Moved {
    pub(crate) batch: Vec<Publication>,
    pub(crate) plan: RoutingPlan,
    pub(crate) effects: Effects,
}

impl Outbox {
    pub(crate) fn new(vhost: &Arc<Vhost>) -> Arc<Self> {
        Self::open(vhost, vhost.context.store.allocate_log_ids(1), false)
    }

    /// For one that was committed when the broker stopped.
    pub(crate) fn restore(vhost: &Arc<Vhost>, id: LogId) {
        Self::open(vhost, id, true).leave_to_timer();
    }

    fn open(vhost: &Arc<Vhost>, id: LogId, is_committed: bool) -> Arc<Self> {
        let store = vhost.context.store.clone();
        let outbox = Arc::new(Self {
            vhost: Arc::downgrade(vhost),
            vhost_name: vhost.name.clone(),
            store,
            state: Mutex::new(None),
        });
        // Locked first, because the store's workers may visit a recovered log as soon as it is open.
        let mut slot = outbox.state.lock();
        let mut log = outbox.store.open_log(id, true, Arc::downgrade(&outbox) as _);
        log.journal_changes(false);
        *slot = Some(State {
            log,
            is_committed,
            readers: Waiters::default(),
            backpressure: Backpressure::default(),
            timer: None,
        });
        drop(slot);
        outbox
    }

    fn key(&self, log: LogId) -> Key {
        Key::Outbox { vhost: self.vhost_name.clone(), log }
    }

    /// Adds messages that have been routed. Returns what that has added to in the store.
    pub(crate) fn stage(&self, batch: &[Publication], plan: &RoutingPlan) -> Backpressure {
        let recipients = plan.recipients_by_message(batch.len());
        let mut entries: Vec<_> = (batch.iter().zip(recipients))
            .map(|(publication, recipients)| {
                let is_stored = recipients.iter().any(|recipient| recipient.stores(&publication.message));
                (entry::encode(publication, &recipients), None, is_stored)
            })
            .collect();
        let section = self.store.atomic_section();
        section.put_bodies(
            entries.iter_mut().filter(|(.., is_stored)| *is_stored).map(|(payload, body, _)| (&*payload, body)),
        );
        let mut slot = self.state.lock();
        let Some(State { log, .. }) = slot.as_mut() else { return Backpressure::default() };
        for (payload, body, _) in entries {
            log.push(payload, body);
        }
        log.journal_changes(false).1
    }

    /// Commits it, together with whatever else is in the atomic section. Returns when that is durable.
    pub(crate) fn commit(&self, _section: &AtomicSection<'_>) -> Position {
        let mut slot = self.state.lock();
        let Some(state) = slot.as_mut() else { return Position::default() };
        state.is_committed = true;
        self.store.define(vec![self.key(state.log.id()).set(&())])
    }

    /// Moves the next batch to its queues. `None` once there is none, and the outbox is closed.
    pub(crate) fn poll_move(&self, vhost: &Vhost, now: Timestamp, waker: &Waker) -> Poll<Option<Moved>> {
        let mut batch = Vec::new();
        let mut plan = RoutingPlan::default();
        let mut recipients = Recipients::of(vhost);
        let mut taken = Vec::new();
        let mut limit = BatchLimit::of_messages(BatchLimit::USUAL_MESSAGES);
        while limit.has_room() && !plan.is_full() {
            let mut slot = self.state.lock();
            let Some(State { log, readers, .. }) = slot.as_mut() else { break };
            let (seq, payload) = match log.peek() {
                Next::Ready((seq, _)) => (seq, log.take(seq, true).payload),
                Next::Loading if batch.is_empty() => {
                    readers.add(waker);
                    return Poll::Pending;
                }
                Next::Loading | Next::Nothing => break,
            };
            drop(slot);
            turn::spend(8);
            limit.count(payload.contents().len());
            batch.push(entry::decode(&payload, &mut recipients, &mut plan, batch.len(), now));
            taken.push(seq);
        }
        if batch.is_empty() {
            self.close();
            return Poll::Ready(None);
        }
        let effects = Mover::new(vhost, now).carry_out(&mut batch, &mut plan, &mut Taken { outbox: self, seqs: taken });
        Poll::Ready(Some(Moved { batch, plan, effects }))
    }

    /// Drops whatever it still holds.
    pub(crate) fn close(&self) {
        let section = self.store.atomic_section();
        let Some(State { log, is_committed, .. }) = self.state.lock().take() else { return };
        if is_committed {
            self.store.define(vec![self.key(log.id()).remove()]);
        }
        drop(section);
        log.destroy();
    }

    /// Has the vhost's timers finish moving one that is committed.
    pub(crate) fn leave_to_timer(self: Arc<Self>) {
        if let Some(vhost) = self.vhost.upgrade()
            && let Some(outboxes) = &mut *vhost.outboxes.lock()
        {
            if let Some(state) = &mut *self.state.lock() {
                let handler = Arc::new(OutboxTimer(Arc::downgrade(&self)));
                state.timer.insert(Timer::new(&vhost.context.timers, handler)).fire_by(Timestamp::EPOCH);
                outboxes.push(self.clone());
            }
        } else {
            self.close();
        }
    }
}

/// The entries of a batch that is being moved.
struct Taken<'a> {
    outbox: &'a Outbox,
    seqs: Vec<Sequence>,
}

impl MoveSource for Taken<'_> {
    fn settle(&mut self, _: &mut [Publication], _: &AtomicSection<'_>, added_to: Backpressure) -> Effects {
        let mut effects = Effects::default();
        if let Some(state) = &mut *self.outbox.state.lock() {
            self.seqs.iter().for_each(|seq| state.log.settle(*seq));
            state.backpressure = added_to;
            effects.journal_changes(&mut state.log, true);
        }
        effects
    }
}

impl LogOwner for Outbox {
    fn with_log(&self, _: LogId, visit: &mut dyn FnMut(&mut Log)) {
        if let Some(State { log, readers, is_committed, .. }) = &mut *self.state.lock() {
            visit(log);
            log.journal_changes(*is_committed);
            readers.wake();
        }
    }
}

struct OutboxTimer(Weak<Outbox>);

impl TimerHandler for OutboxTimer {
    fn on_timer(&self, now: Timestamp) -> Result<(), Postponed> {
        let Some(outbox) = self.0.upgrade() else { return Ok(()) };
        let Some(vhost) = outbox.vhost.upgrade() else { return Ok(()) };
        begin_work_in(&vhost)?;
        let waker = match &mut *outbox.state.lock() {
            Some(State { backpressure, .. }) if outbox.store.pause_for_moves(*backpressure).is_some() => {
                return Err(Postponed);
            }
            Some(State { timer: Some(timer), backpressure, .. }) => {
                *backpressure = Backpressure::default();
                timer.waker()
            }
            _ => return Ok(()),
        };
        match outbox.poll_move(&vhost, now, &waker) {
            Poll::Ready(Some(_)) => waker.wake(),
            Poll::Ready(None) => {
                vhost.outboxes.lock().iter_mut().for_each(|all| all.retain(|other| !Arc::ptr_eq(other, &outbox)))
            }
            Poll::Pending => {}
        }
        Ok(())
    }
}
