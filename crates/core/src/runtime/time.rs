//! The clock and the timers. Everything else is given the time.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::{SystemTime, UNIX_EPOCH};

use leveret_store::Timestamp;
use parking_lot::Mutex;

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

/// What a timer calls.
pub(crate) trait TimerHandler: Send + Sync {
    /// Does a bounded amount of what is due, and sets the timer again for the rest.
    fn on_timer(&self, now: Timestamp);
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TimerId(u64);

/// All the broker's timers. One task drives them.
#[derive(Default)]
pub(crate) struct Timers {
    schedule: Mutex<Schedule>,
    next_id: AtomicU64,
}

#[derive(Default)]
struct Schedule {
    deadlines: BTreeMap<(Timestamp, TimerId), Weak<dyn TimerHandler>>,
    driver: Option<Waker>,
}

impl Schedule {
    fn first_deadline(&self) -> Timestamp {
        self.deadlines.first_key_value().map_or(Timestamp::NEVER, |((deadline, _), _)| *deadline)
    }

    fn take_due(&mut self, now: Timestamp) -> Option<Weak<dyn TimerHandler>> {
        let first = self.deadlines.first_entry()?;
        let (deadline, _) = *first.key();
        (deadline <= now).then(|| first.remove())
    }
}

impl Timers {
    fn reschedule(&self, id: TimerId, old: Timestamp, new: Timestamp, handler: &Weak<dyn TimerHandler>) {
        let mut schedule = self.schedule.lock();
        schedule.deadlines.remove(&(old, id));
        if new != Timestamp::NEVER {
            let is_first = new < schedule.first_deadline();
            schedule.deadlines.insert((new, id), handler.clone());
            if is_first && let Some(driver) = schedule.driver.take() {
                driver.wake();
            }
        }
    }

    /// Fires the earliest timer if it is due. Returns the next deadline; `driver` is woken if an earlier one is set.
    pub(crate) fn fire_next(&self, now: Timestamp, driver: &Waker) -> Timestamp {
        let due = self.schedule.lock().take_due(now);
        if let Some(handler) = due.and_then(|handler| handler.upgrade()) {
            handler.on_timer(now);
        }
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
}

impl Timer {
    pub(crate) fn new(timers: &Arc<Timers>, handler: Arc<dyn TimerHandler>) -> Self {
        let id = TimerId(timers.next_id.fetch_add(1, Relaxed));
        Self { timers: timers.clone(), id, handler, deadline: Timestamp::NEVER }
    }

    /// Makes it fire no later than `deadline`.
    #[inline]
    pub(crate) fn fire_by(&mut self, deadline: Timestamp) {
        if deadline < self.deadline {
            self.set(deadline);
        }
    }

    pub(crate) fn clear(&mut self) {
        if self.deadline != Timestamp::NEVER {
            self.set(Timestamp::NEVER);
        }
    }

    fn set(&mut self, deadline: Timestamp) {
        let old = std::mem::replace(&mut self.deadline, deadline);
        self.timers.reschedule(self.id, old, deadline, &Arc::downgrade(&self.handler));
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
        self.timers.reschedule(self.id, Timestamp::EPOCH, Timestamp::EPOCH, &self.handler);
    }
}
