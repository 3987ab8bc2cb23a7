//! How Leveret's own tools reach a broker: over [`amqp`], over the [`http`] API, and through the [`operator`]'s socket.

#![warn(missing_docs)]

pub mod amqp;
pub mod http;
mod number_set;
pub mod operator;
pub mod tls;

pub use leveret_codec as codec;
pub use number_set::NumberSet;

/// Why a client could not be set up, in one line.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;
