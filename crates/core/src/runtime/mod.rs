//! What a running broker shares: the clock and timers, mailboxes, alarms, and its totals.

pub mod alarms;
pub mod channel;
pub mod client;
pub(crate) mod context;
pub mod counters;
pub mod drops;
pub mod mailbox;
pub mod time;
pub mod totals;
pub(crate) mod waiters;
