//! A place in the line for memory.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::Charge;

/// It becomes a [`Charge`] when its turn has come and there is room. Dropping it gives up its place.
pub struct Claim {
    /// It is empty until the claim is granted, and gone once that has been reported.
    charge: Option<Charge>,
    ticket: u64,
    bytes: usize,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Claim {
    pub(super) fn new(charge: Charge, ticket: u64, bytes: usize) -> Self {
        Self { charge: Some(charge), ticket, bytes }
    }

    /// If it is not granted yet, `waker` is woken when it is. Panics if it has given its charge already.
    pub fn poll_granted(&mut self, waker: &Waker) -> Poll<Charge> {
        let Charge { account, purpose, .. } = self.charge.as_ref().expect("a claim is granted once");
        if let Some(waiter) = account.waiters.lock().by_use[*purpose as usize].get_mut(&self.ticket) {
            waiter.waker = Some(waker.clone());
            return Poll::Pending;
        }
        let mut charge = self.charge.take().expect("it was just looked at");
        charge.bytes = self.bytes;
        Poll::Ready(charge)
    }

    /// Blocks the thread until it is granted. `None` if that takes longer than `patience`.
    pub fn wait(mut self, patience: Option<Duration>) -> Option<Charge> {
        let waker = Arc::new(Unpark(thread::current())).into();
        let deadline = patience.map(|patience| Instant::now() + patience);
        loop {
            match (self.poll_granted(&waker), deadline) {
                (Poll::Ready(charge), _) => return Some(charge),
                (Poll::Pending, None) => thread::park(),
                (Poll::Pending, Some(deadline)) => {
                    thread::park_timeout(deadline.checked_duration_since(Instant::now())?)
                }
            }
        }
    }
}

impl Future for Claim {
    type Output = Charge;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Charge> {
        self.poll_granted(context.waker())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Some(mut charge) = self.charge.take() else { return };
        let was_waiting = charge.account.waiters.lock().by_use[charge.purpose as usize].remove(&self.ticket).is_some();
        if was_waiting {
            // A smaller one behind it may fit.
            charge.account.grant();
        } else {
            charge.bytes = self.bytes;
        }
    }
}
