//! What an operation leaves for its caller to wait for.

use leveret_store::{Backpressure, Log, Position};

/// An operation's result, which must not be reported before `durable_at` is synced.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Done<T> {
    /// What the operation has to report.
    pub value: T,
    /// The journal position that makes it durable. The default means that there is nothing to wait for.
    pub durable_at: Position,
}

/// What a change to messages asks of whoever made it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effects {
    /// The change must not be reported before this is synced.
    pub durable_at: Position,
    /// The parts of the store that it has added to. The caller slows down while the disk is behind with them.
    pub backpressure: Backpressure,
}

impl Effects {
    /// Journals what has changed in `log`, and takes on the waiting for it.
    #[inline]
    pub(crate) fn journal_changes(&mut self, log: &mut Log, has_consumers: bool) {
        let (durable_at, backpressure) = log.journal_changes(has_consumers);
        *self |= Self { durable_at, backpressure };
    }
}

impl std::ops::BitOrAssign for Effects {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        self.durable_at = self.durable_at.max(other.durable_at);
        self.backpressure |= other.backpressure;
    }
}
