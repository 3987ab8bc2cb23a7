//! Turns, which bound the work that one task does before the others get the thread.
//!
//! All work is paid for with [`spend`], in steps of about 50 ns. Steps only say when to look at the clock, so a poor
//! estimate does little harm. There are then three ways in which work gives way:
//!
//! - Where it can stop, it asks [`is_spent`], and leaves the rest for the next turn.
//! - Under a lock, it stops when its [`Slice`] is over.
//! - What cannot stop, such as one message on its way past a million bindings, overdraws the turn. Its thread then
//!   *steps aside*: another thread takes over its share of the runtime, and the system schedules the two.

pub mod lane;
pub(crate) mod lock;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::hash::Hash;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use leveret_store::LongWork;
use rustix::time::{ClockId, clock_gettime};

use self::lane::{Lane, Load};

const STEPS_PER_LOOK: u64 = 1024;
const BYTES_PER_STEP: usize = 128;
/// A turn that has used this much processor time since it was spent steps aside.
const OVERDRAFT: Duration = Duration::from_millis(2);
/// About as many steps as that.
const OVERDRAFT_STEPS: usize = 40_000;
/// Long enough for the thread that takes over to begin, even on a single core.
const HAND_OVER_PAUSE: Duration = Duration::from_micros(100);

/// What is looked at for each step.
struct Meter {
    /// All that this thread has ever spent.
    steps: Cell<u64>,
    next_look: Cell<u64>,
    is_spent: Cell<bool>,
}

struct Running {
    length: Duration,
    /// Set at the first look, since most turns end before it.
    deadline: Option<Instant>,
    /// The thread's processor time when the turn was spent, or last stepped aside.
    overdrawn_at: Option<Duration>,
    /// Set once it has stepped aside.
    aside: Option<LongWork>,
    times_aside: u32,
    /// The lane that counts it as aside.
    counted_in: Option<Arc<Lane>>,
    on_stepping_aside: Option<Waker>,
}

thread_local! {
    static METER: Meter = const { Meter { steps: Cell::new(0), next_look: Cell::new(0), is_spent: Cell::new(false) } };
    static RUNNING: RefCell<Option<Running>> = const { RefCell::new(None) };
    /// It stays between turns, because the next is most often for the same vhost.
    static LANE: RefCell<Option<Arc<Lane>>> = const { RefCell::new(None) };
}

/// The current turn of this thread, until it is dropped. Outside a turn, work is never spent.
pub struct Turn(PhantomData<*const ()>);

impl Turn {
    /// A turn of no length is spent at its first look at the clock, which lets a test be exact.
    #[inline]
    pub fn begin(length: Duration) -> Self {
        METER.with(|meter| meter.next_look.set(meter.steps.get() + STEPS_PER_LOOK));
        let running = Running {
            length,
            deadline: None,
            overdrawn_at: None,
            aside: None,
            times_aside: 0,
            counted_in: None,
            on_stepping_aside: None,
        };
        let earlier = RUNNING.replace(Some(running));
        debug_assert!(earlier.is_none(), "turns do not nest");
        Self(PhantomData)
    }

    /// Has `waker` woken if the turn steps aside.
    pub fn on_stepping_aside(&self, waker: Waker) {
        with_running(|running| running.on_stepping_aside = Some(waker));
    }

    /// Whether it has stepped aside.
    #[inline]
    pub fn is_aside(&self) -> bool {
        with_running(|running| running.aside.is_some()).unwrap_or(false)
    }
}

impl Drop for Turn {
    #[inline]
    fn drop(&mut self) {
        METER.with(|meter| meter.is_spent.set(false));
        if let Some(lane) = RUNNING.take().and_then(|running| running.counted_in) {
            lane.leave();
        }
    }
}

#[inline]
fn with_running<T>(change: impl FnOnce(&mut Running) -> T) -> Option<T> {
    RUNNING.with_borrow_mut(|running| running.as_mut().map(change))
}

/// Makes each poll of `future` a turn, which counts against no vhost.
pub async fn in_turns<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    std::future::poll_fn(|context| {
        LANE.set(None);
        let _turn = Turn::begin(Load::LONGEST_TURN);
        future.as_mut().poll(context)
    })
    .await
}

/// Puts this thread's work down to a vhost, from now on.
#[inline]
pub fn act_in(lane: &Arc<Lane>) {
    LANE.with_borrow_mut(|current| {
        if !current.as_ref().is_some_and(|current| Arc::ptr_eq(current, lane)) {
            *current = Some(lane.clone());
        }
    });
}

/// Pays for work, and steps aside if the turn is overdrawn.
#[inline(always)]
pub fn spend(steps: usize) {
    let must_look = METER.with(|meter| {
        meter.steps.set(meter.steps.get() + steps as u64);
        meter.steps.get() >= meter.next_look.get()
    });
    if must_look {
        look_at_clock();
    }
}

/// Pays for copying or searching this many bytes.
#[inline]
pub fn spend_on_bytes(len: usize) {
    spend(len / BYTES_PER_STEP);
}

/// Pays for one piece of work that cannot be cut. If it is long, the turn steps aside before it.
#[inline]
pub fn spend_on<T>(steps: usize, work: impl FnOnce() -> T) -> T {
    let outcome = if steps >= OVERDRAFT_STEPS { aside(work) } else { work() };
    spend(steps);
    outcome
}

/// Likewise for work that copies this many bytes.
#[inline]
pub fn spend_on_copy<T>(len: usize, work: impl FnOnce() -> T) -> T {
    spend_on(len / BYTES_PER_STEP, work)
}

/// Lets a table that is full grow, which for a large one is a long step.
#[inline]
pub(crate) fn make_room(len: usize, capacity: usize, grow: impl FnOnce()) {
    if len == capacity {
        spend_on(len, grow);
    }
}

/// Has a table that is nearly empty give its memory back. Returns whether it did.
pub(crate) fn shrink<K: Eq + Hash, V>(table: &mut HashMap<K, V>) -> bool {
    let is_sparse = table.capacity() > 8 * table.len().max(16);
    if is_sparse {
        spend_on(table.len(), || table.shrink_to_fit());
    }
    is_sparse
}

/// Whether the turn is over, and what can wait should.
#[inline(always)]
pub fn is_spent() -> bool {
    METER.with(|meter| meter.is_spent.get())
}

/// For after work whose cost is not known.
#[cold]
pub(crate) fn look_at_clock() {
    METER.with(|meter| meter.next_look.set(meter.steps.get() + STEPS_PER_LOOK));
    let is_overdrawn = with_running(|running| {
        let now = Instant::now();
        if now < *running.deadline.get_or_insert(now + running.length) {
            return false;
        }
        METER.with(|meter| meter.is_spent.set(true));
        // Processor time, because a turn is not long for having been interrupted.
        let used = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
        let is_overdrawn = used >= *running.overdrawn_at.get_or_insert(used) + OVERDRAFT;
        if is_overdrawn {
            running.overdrawn_at = Some(used);
        }
        is_overdrawn
    });
    if is_overdrawn == Some(true) {
        // Tokio takes the worker back afterwards only if the other thread has not begun. Then this comes again.
        aside(|| std::thread::sleep(HAND_OVER_PAUSE));
    }
}

/// Runs work that is long, or that blocks, while another thread serves the runtime. The turn is then spent.
pub fn aside<T>(work: impl FnOnce() -> T) -> T {
    let (to_wake, times) = with_running(|running| {
        if running.aside.is_none() {
            running.aside = Some(LongWork::begin());
            running.counted_in = LANE.with_borrow(Clone::clone).inspect(|lane| lane.enter());
        }
        METER.with(|meter| meter.is_spent.set(true));
        running.times_aside += 1;
        (running.on_stepping_aside.take(), running.times_aside)
    })
    .unwrap_or_default();
    if let Some(waker) = to_wake {
        waker.wake();
    }
    tokio::task::block_in_place(|| {
        // Until another thread has begun, tokio starts one more each time, and each would hold on to memory.
        if times > 1 && times.is_power_of_two() {
            std::thread::sleep(HAND_OVER_PAUSE);
        }
        work()
    })
}

/// An allowance of steps for one hold of a lock. It applies outside turns too.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slice {
    end: u64,
}

impl Slice {
    /// About half a millisecond.
    const USUAL_STEPS: usize = 8192;
    /// Enough to make progress.
    const FEWEST_STEPS: usize = 64;

    /// One of this many steps.
    #[inline]
    pub fn of(steps: usize) -> Self {
        Self { end: METER.with(|meter| meter.steps.get()) + steps as u64 }
    }

    /// For work that is to be done in any case, a slice after another.
    #[inline]
    pub fn usual() -> Self {
        Self::of(Self::USUAL_STEPS)
    }

    /// A part of [`Self::usual`], as in [`Load::divisor`].
    #[inline]
    pub fn divided_by(divisor: u32) -> Self {
        Self::of(Self::USUAL_STEPS / divisor as usize)
    }

    /// For work that could as well wait for the next turn.
    #[inline]
    pub(crate) fn of_turn() -> Self {
        Self::of(if is_spent() { Self::FEWEST_STEPS } else { Self::USUAL_STEPS })
    }

    /// Leaves it at least this many steps more than it had.
    #[inline(always)]
    pub(crate) fn extend(&mut self, steps: usize) {
        self.end = self.end.max(METER.with(|meter| meter.steps.get())) + steps as u64;
    }

    /// Whether its steps have been spent.
    #[inline(always)]
    pub fn is_over(self) -> bool {
        METER.with(|meter| meter.steps.get()) >= self.end
    }
}
