//! What the tests of the real binary and the soak share: a broker process, a client, and bodies that can be checked.

pub mod body;
mod broker;
mod client;
mod commands;

use std::time::{Duration, Instant};

pub use broker::{Broker, files_under};
pub use client::{Client, Delivery, Event};
pub use commands::{PERSISTENT, TRANSIENT, table, text};
pub use leveret_codec as codec;

pub const MIB: u64 = 1 << 20;
/// How long anything may take. Generous, because only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// `method!(Queue, queue::Purge { .. })` is that method as a `Control`.
#[macro_export]
macro_rules! method {
    ($class:ident, $module:ident::$method:ident $fields:tt) => {
        $crate::codec::Control::$class($crate::codec::methods::$module::AMQPMethod::$method(
            $crate::codec::methods::$module::$method $fields
        ))
    };
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
