//! The task that fires the broker's timers.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use leveret_core::broker::Broker;
use leveret_core::turn::{self, Turn};
use tokio::sync::Notify;
use tokio::task::JoinSet;

/// Timers follow the wall clock, which can be set, so no sleep is trusted for longer than this.
const LONGEST_SLEEP: Duration = Duration::from_millis(1000);

#[derive(Default)]
struct Signal(Notify);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

pub(super) async fn drive(broker: Arc<Broker>) {
    let earlier = Arc::new(Signal::default());
    let waker = Waker::from(earlier.clone());
    let mut turns = JoinSet::new();
    loop {
        let wait = Duration::from(broker.next_timer(&waker).since(broker.now()));
        if !wait.is_zero() {
            let _ = tokio::time::timeout(wait.min(LONGEST_SLEEP), earlier.0.notified()).await;
            continue;
        }
        // Each turn is a task of its own. If one timer takes so long that it steps aside, the others go on without it.
        let over = Arc::new(Signal::default());
        turns.spawn(fire(broker.clone(), over.clone().into()));
        over.0.notified().await;
        while turns.try_join_next().is_some() {}
        tokio::task::yield_now().await;
    }
}

async fn fire(broker: Arc<Broker>, over: Waker) {
    let turn = Turn::begin(broker.load.timer_turn());
    turn.on_stepping_aside(over.clone());
    while !turn::is_spent() && broker.fire_timer() {}
    over.wake();
}
