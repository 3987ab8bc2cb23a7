//! How the store's workers, browsers and the timer get at a queue.

use super::{Condition, Effects, Inner, Queue};
use crate::browse::Shelf;
use crate::time::Timed;
use crate::{Millis, NEVER};
use leveret_store::{Host, Log, LogId};
use std::sync::Arc;
use std::task::Waker;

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
