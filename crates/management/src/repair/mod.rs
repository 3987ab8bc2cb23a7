//! Leveret's own routes: saying why messages do not arrive, reading and moving them, and changing queues in place.

pub(crate) mod messages;
mod pass;
pub(crate) mod preview;
pub(crate) mod queues;
pub(crate) mod why;
