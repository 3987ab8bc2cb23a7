//! The clock and the timers. Everything else is given the time.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::{SystemTime, UNIX_EPOCH};

use leveret_store::{Millis, Timestamp};
use parking_lot::Mutex;

use crate::turn;

/// Where the broker gets the time from.
#[derive(Clone, Debug, Default)]
pub enum Clock {
    /// The machine's wall clock.
    #[default]
    System,
    /// Milliseconds since the epoch, which a test moves on by hand.
    Virtual(Arc<AtomicU64>),
}

impl Clock {
    /// The present time.
    #[inline]
    pub fn now(&self) -> Timestamp {
        Timestamp::from_millis(match self {
            Self::System => SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64),
            Self::Virtual(now) => now.load(Relaxed),
        })
    }
}

/// How soon a timer that could not be served is tried again.
const POSTPONEMENT: Millis = Millis::new(5);

/// What a timer calls.
pub(crate) trait TimerHandler: Send + Sync {
    /// Does a bounded amount of what is due, and sets the timer again for the rest.
    fn on_timer(&self, now: Timestamp) -> Result<(), Postponed>;
}

/// The handler can do nothing yet, and is to be called again shortly.
pub(crate) struct Postponed;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TimerId(u64);

/// All the broker's timers. They fire earliest first, and none is set for the past. So one that always has more to do
/// takes turns with the others.
pub(crate) struct Timers {
    clock: Clock,
    schedule: Mutex<Schedule>,
    next_id: AtomicU64,
}

#[derive(Default)]
struct Schedule {
    deadlines: BTreeMap<(Timestamp, TimerId), Weak<dyn TimerHandler>>,
    /// Those whose handlers are running. There are several if one has stepped aside.
    firing: Vec<TimerId>,
    driver: Option<Waker>,
}

impl Schedule {
    fn first_deadline(&self) -> Timestamp {
        self.deadlines.first_key_value().map_or(Timestamp::NEVER, |((deadline, _), _)| *deadline)
    }

    fn insert(&mut self, deadline: Timestamp, id: TimerId, handler: Weak<dyn TimerHandler>) {
        let is_first = deadline < self.first_deadline();
        self.deadlines.insert((deadline, id), handler);
        if is_first && let Some(driver) = self.driver.take() {
            driver.wake();
        }
    }

    fn take_due(&mut self, now: Timestamp) -> Option<(TimerId, Weak<dyn TimerHandler>)> {
        loop {
            let ((_, id), handler) = self.deadlines.first_entry().filter(|first| first.key().0 <= now)?.remove_entry();
            if !self.firing.contains(&id) {
                self.firing.push(id);
                return Some((id, handler));
            }
            self.insert(now + POSTPONEMENT, id, handler);
        }
    }
}

impl Timers {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { clock, schedule: Mutex::default(), next_id: 0.into() }
    }

    /// Fires the earliest timer if it is due. Returns whether it was.
    pub(crate) fn fire_next(&self) -> bool {
        let now = self.clock.now();
        let Some((id, handler)) = self.schedule.lock().take_due(now) else { return false };
        turn::spend(20);
        let fired = handler.upgrade().map_or(Ok(()), |handler| handler.on_timer(now));
        let mut schedule = self.schedule.lock();
        schedule.firing.retain(|other| *other != id);
        if let Err(Postponed) = fired {
            schedule.insert(now + POSTPONEMENT, id, handler);
        }
        true
    }

    /// `driver` is woken if an earlier one is set.
    pub(crate) fn next_deadline(&self, driver: &Waker) -> Timestamp {
        let mut schedule = self.schedule.lock();
        schedule.driver = Some(driver.clone());
        schedule.first_deadline()
    }
}

/// The timer of one queue or delayed exchange. It is only ever brought forward, since firing early does no harm.
pub(crate) struct Timer {
    timers: Arc<Timers>,
    id: TimerId,
    handler: Arc<dyn TimerHandler>,
    deadline: Timestamp,
    /// Where it is in the schedule, which is later than `deadline` if that was in the past.
    scheduled_for: Timestamp,
}

impl Timer {
    pub(crate) fn new(timers: &Arc<Timers>, handler: Arc<dyn TimerHandler>) -> Self {
        let id = TimerId(timers.next_id.fetch_add(1, Relaxed));
        Self { timers: timers.clone(), id, handler, deadline: Timestamp::NEVER, scheduled_for: Timestamp::NEVER }
    }

    /// Makes it fire no later than `deadline`.
    #[inline]
    pub(crate) fn fire_by(&mut self, deadline: Timestamp) {
        if deadline < self.deadline {
            self.bring_forward(deadline);
        }
    }

    fn bring_forward(&mut self, deadline: Timestamp) {
        self.deadline = deadline;
        let soonest = deadline.max(self.timers.clock.now());
        if soonest < self.scheduled_for {
            let mut schedule = self.timers.schedule.lock();
            schedule.deadlines.remove(&(std::mem::replace(&mut self.scheduled_for, soonest), self.id));
            schedule.insert(soonest, self.id, Arc::downgrade(&self.handler));
        }
    }

    pub(crate) fn clear(&mut self) {
        if std::mem::replace(&mut self.deadline, Timestamp::NEVER) != Timestamp::NEVER {
            let scheduled_for = std::mem::replace(&mut self.scheduled_for, Timestamp::NEVER);
            self.timers.schedule.lock().deadlines.remove(&(scheduled_for, self.id));
        }
    }

    /// Waking this fires the timer at once, without taking the lock that the timer is kept under.
    pub(crate) fn waker(&self) -> Waker {
        Arc::new(FireNow { timers: self.timers.clone(), id: self.id, handler: Arc::downgrade(&self.handler) }).into()
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.clear();
    }
}

struct FireNow {
    timers: Arc<Timers>,
    id: TimerId,
    handler: Weak<dyn TimerHandler>,
}

impl Wake for FireNow {
    fn wake(self: Arc<Self>) {
        self.timers.schedule.lock().insert(self.timers.clock.now(), self.id, self.handler.clone());
    }
}
