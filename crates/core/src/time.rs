//! The clock and the timers. Everything else is given the time.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

/// A duration, or a time since the Unix epoch. Deadlines outlive the process, so they are wall-clock times.
pub type Millis = u64;
pub const NEVER: Millis = Millis::MAX;

#[derive(Clone, Debug, Default)]
pub enum Clock {
    #[default]
    System,
    Virtual(Arc<AtomicU64>),
}

impl Clock {
    #[inline]
    pub fn now(&self) -> Millis {
        match self {
            Self::System => SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as Millis),
            Self::Virtual(now) => now.load(Relaxed),
        }
    }
}

pub(crate) trait Timed: Send + Sync {
    /// Does a bounded amount of what is due, and sets the timer again for the rest.
    fn on_timer(self: Arc<Self>, now: Millis);
}

#[derive(Default)]
pub(crate) struct Timers {
    state: Mutex<State>,
    next_id: AtomicU64,
}

#[derive(Default)]
struct State {
    deadlines: BTreeMap<(Millis, u64), Weak<dyn Timed>>,
    driver: Option<Waker>,
}

impl Timers {
    fn replace(&self, id: u64, old: Millis, new: Millis, owner: &Weak<dyn Timed>) {
        let mut state = self.state.lock();
        state.deadlines.remove(&(old, id));
        if new != NEVER {
            let is_first = state.deadlines.first_key_value().is_none_or(|((first, _), _)| new < *first);
            state.deadlines.insert((new, id), owner.clone());
            if let Some(driver) = state.driver.take_if(|_| is_first) {
                driver.wake();
            }
        }
    }

    /// Fires the earliest timer if it is due. Returns the next deadline; `driver` is woken if an earlier one is set.
    pub(crate) fn fire_next(&self, now: Millis, driver: &Waker) -> Millis {
        let due =
            self.state.lock().deadlines.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove());
        if let Some(owner) = due.and_then(|owner| owner.upgrade()) {
            owner.on_timer(now);
        }
        let mut state = self.state.lock();
        state.driver = Some(driver.clone());
        state.deadlines.first_key_value().map_or(NEVER, |((first, _), _)| *first)
    }
}

/// One owner's timer. It is only ever brought forward; firing early costs the owner one look.
pub(crate) struct Timer {
    timers: Arc<Timers>,
    id: u64,
    owner: Weak<dyn Timed>,
    deadline: Millis,
}

impl Timer {
    pub(crate) fn new(timers: &Arc<Timers>, owner: Weak<dyn Timed>) -> Self {
        Self { timers: timers.clone(), id: timers.next_id.fetch_add(1, Relaxed), owner, deadline: NEVER }
    }

    #[inline]
    pub(crate) fn fire_by(&mut self, deadline: Millis) {
        if deadline < self.deadline {
            self.set(deadline);
        }
    }

    pub(crate) fn clear(&mut self) {
        if self.deadline != NEVER {
            self.set(NEVER);
        }
    }

    fn set(&mut self, deadline: Millis) {
        self.timers.replace(self.id, std::mem::replace(&mut self.deadline, deadline), deadline, &self.owner);
    }

    /// Waking this fires the timer at once, without taking the owner's lock.
    pub(crate) fn waker(&self) -> Waker {
        struct Nudge(Arc<Timers>, u64, Weak<dyn Timed>);
        impl Wake for Nudge {
            fn wake(self: Arc<Self>) {
                self.0.replace(self.1, 0, 0, &self.2);
            }
        }
        Arc::new(Nudge(self.timers.clone(), self.id, self.owner.clone())).into()
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.clear();
    }
}
