//! Wakes a worker thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Wake;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Stays raised until it is waited for, so that none is missed. Raising it again meanwhile writes nothing.
#[derive(Default)]
pub(crate) struct Signal {
    raised: AtomicBool,
    lock: Mutex<()>,
    condvar: Condvar,
}

impl Signal {
    pub(crate) fn raise(&self) {
        if !self.raised.load(SeqCst) && !self.raised.swap(true, SeqCst) {
            // A waiter that has just seen the flag down is asleep by the time that the lock is free.
            drop(self.lock.lock());
            self.condvar.notify_one();
        }
    }

    /// Whether the signal came before the timeout.
    pub(crate) fn wait(&self, timeout: Duration) -> bool {
        self.condvar.wait_while_for(&mut self.lock.lock(), |()| !self.raised.load(SeqCst), timeout);
        self.raised.swap(false, SeqCst)
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.raise();
    }
}
