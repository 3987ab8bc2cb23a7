//! Tasks that wait for a read from disk.

use std::task::Waker;

/// Dropping this wakes them too, so that none waits for something that is gone.
#[derive(Default)]
pub(crate) struct Waiters(Vec<Waker>);

impl Waiters {
    pub(crate) fn add(&mut self, waker: &Waker) {
        // A task that asks again is among the latest, and one that is listed twice is only woken twice.
        if !self.0.iter().rev().take(16).any(|other| other.will_wake(waker)) {
            self.0.push(waker.clone());
        }
    }

    pub(crate) fn wake(&mut self) {
        self.0.drain(..).for_each(Waker::wake);
    }
}

impl Drop for Waiters {
    fn drop(&mut self) {
        self.wake();
    }
}
