//! An AMQP 0-9-1 client.
//!
//! [`Connection`] is the protocol, with no sockets and no clock: bytes go in, and events and bytes come out. A driver
//! moves the bytes. [`blocking`] is the driver for programs with threads.
//!
//! Events borrow from the connection's input, and a body comes in the pieces that it was sent in, so that nothing is
//! copied. An [`Assembler`] puts them together for a caller that wants whole messages.

mod assembler;
pub mod blocking;
mod channel;
mod connection;
mod error;
mod event;
mod handshake;
mod heartbeat;
mod input;
mod target;
#[cfg(test)]
mod tests;

pub use assembler::{Assembler, Incoming, Message};
pub use channel::Confirms;
pub use connection::Connection;
pub use error::{Error, Scope};
pub use event::{Event, EventKind};
use leveret_codec::{FieldTable, FieldValue};
pub use target::{Options, Target};

/// Builds a control method: `method!(Queue, queue::Purge { .. })` is `queue.purge` as a `Control`.
#[macro_export]
macro_rules! method {
    ($class:ident, $module:ident::$method:ident $fields:tt) => {
        $crate::codec::Control::$class($crate::codec::methods::$module::AMQPMethod::$method(
            $crate::codec::methods::$module::$method $fields
        ))
    };
}

/// A table with these entries, for the arguments of a method.
pub fn table<'a>(entries: impl IntoIterator<Item = (&'a str, FieldValue)>) -> FieldTable {
    let mut table = FieldTable::default();
    for (key, value) in entries {
        table.insert(key.into(), value);
    }
    table
}

/// A string as the value in a table.
pub fn long_string(text: &str) -> FieldValue {
    FieldValue::LongString(text.into())
}
