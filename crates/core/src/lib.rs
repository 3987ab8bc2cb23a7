//! The broker without its sockets: vhosts, exchanges, queues, policies and access control.
//!
//! A [`Broker`](broker::Broker) has [`Vhost`](vhost::Vhost)s. A user works on one through a
//! [`Session`](session::Session), which has each operation once, with its validation and permission check, whichever
//! interface asks for it. Nothing here waits for the disk: an operation returns the journal position that makes it
//! durable.
//!
//! Each folder imports only those that are listed before it, and nothing is re-exported. `scripts/check-imports` reads
//! the order from this file.

#![warn(missing_docs)]

// The blank lines keep rustfmt from sorting these.
pub mod turn;

pub mod model;

pub mod stored;

pub mod runtime;

pub mod access;

pub mod queue;

pub mod routing;

pub mod vhost;

pub mod broker;

pub mod session;

pub mod inspect;

pub mod definitions;

#[cfg(test)]
mod tests;

/// Clients switch features on the product and version that a broker announces, so Leveret announces those of the
/// RabbitMQ whose behaviour it follows.
pub const RABBITMQ_VERSION: &str = "4.2.5";
/// Leveret's own.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
