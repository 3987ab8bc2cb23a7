//! Slowing a connection down to what the disk takes.

use std::task::Waker;

use leveret_store::{Backpressure, Store};

/// What a connection may add while the disk is behind, so that a quiet publisher is not held for a busy one.
const GRACE_BYTES: usize = 32 * 1024;

#[derive(Default)]
pub(crate) struct Pacing {
    /// The parts of the store that the connection has lately added to.
    backpressure: Backpressure,
    /// What it has added since those last kept up.
    overrun_bytes: usize,
}

impl Pacing {
    #[inline]
    pub(crate) fn add(&mut self, store: &Store, backpressure: Backpressure, bytes: usize) {
        self.backpressure |= backpressure;
        if store.is_congested(backpressure) {
            self.overrun_bytes += bytes;
        }
    }

    /// Whether the connection has to wait before it adds more. If so, `waker` is woken to ask again.
    #[inline]
    pub(crate) fn must_wait(&self, store: &Store, waker: &Waker) -> bool {
        self.overrun_bytes >= GRACE_BYTES && store.hold_if_congested(self.backpressure, waker)
    }

    /// Whether it is ahead of its consumers, or of the disk.
    #[inline]
    pub(super) fn is_ahead(&self, store: &Store) -> bool {
        store.is_congested(self.backpressure) || store.is_ahead_of_readers(self.backpressure)
    }

    /// Forgets what it has added, if the disk has caught up with that.
    #[inline]
    pub(super) fn begin_batch(&mut self, store: &Store) {
        if !store.is_congested(self.backpressure) {
            *self = Self::default();
        }
    }

    pub(super) fn has_journalled(&self) -> bool {
        self.backpressure.journal
    }
}
