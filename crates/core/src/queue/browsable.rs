//! How messages are reached where they lie, in a queue or in an exchange that delays them.

use std::task::Waker;

use leveret_store::Log;

use crate::model::effects::Effects;

/// Is given a log and its number. A waker that it returns is woken when a read from disk may have finished.
pub(crate) type LogVisitor<'a> = dyn FnMut(u64, &mut Log) -> Option<Waker> + 'a;

/// Something that keeps messages in logs, which are numbered in the order in which they are served.
pub(crate) trait Browsable: Send + Sync {
    /// Runs `visit` on the first log whose number is at least `from`, if there is one, and then journals its changes.
    fn visit(&self, from: u64, visit: &mut LogVisitor<'_>) -> Effects;
}
