//! What the tests of the real binary and the soak share: a broker process, a client, and bodies that can be checked.

#![warn(missing_docs)]

pub mod body;
mod broker;
mod bystander;
mod client;
mod commands;
pub mod loads;
mod processor;
mod site;

use std::time::{Duration, Instant};

pub use broker::{Broker, files_under};
pub use bystander::{Bystander, Delays, Waits};
pub use client::{Client, Event};
pub use commands::{PERSISTENT, TRANSIENT};
pub use leveret_client::amqp::{Message, long_string, table};
pub use leveret_client::method;
pub use leveret_codec as codec;
pub use processor::ProcessorClock;
pub use site::Site;

/// The bytes in a mebibyte.
pub const MIB: u64 = 1 << 20;
/// How long anything may take. Generous, because only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `condition`, and panics with `what` if it does not hold within [`PATIENCE`].
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
