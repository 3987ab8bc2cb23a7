//! Why a connection or a channel failed.

use std::time::Duration;
use std::{fmt, io};

use leveret_codec::{Control, Exception};

/// What went wrong. The connection is of no further use after any error but the closing of a channel.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The URL cannot be used, for this reason. The URL is not repeated, as it holds a password.
    #[error("bad URL: {0}")]
    BadUrl(String),
    /// No TCP or TLS connection could be made.
    #[error("cannot connect to {address}: {source}")]
    Connect {
        /// The host and the port.
        address: String,
        /// What the system or TLS said.
        source: io::Error,
    },
    /// A read or a write failed.
    #[error("the connection to the broker failed: {0}")]
    Socket(#[from] io::Error),
    /// The broker closed the socket without `connection.close`.
    #[error("the broker hung up without giving a reason")]
    HungUp,
    /// The broker sent `connection.close` or `channel.close`.
    #[error("the broker closed the {scope}: {code} {text}")]
    Closed {
        /// What it closed.
        scope: Scope,
        /// The reply code.
        code: u16,
        /// The reply text.
        text: String,
    },
    /// The broker sent something that AMQP does not allow.
    #[error("the broker broke the protocol: {0}")]
    Protocol(String),
    /// The broker sent a method that was not asked for.
    #[error("the broker broke the protocol: unexpected {0:?}")]
    UnexpectedMethod(Box<Control>),
    /// The broker delivered a message while a reply was awaited.
    #[error("the broker broke the protocol: a message arrived in place of a reply")]
    UnexpectedMessage,
    /// The broker stayed silent, or read nothing, for too long.
    #[error("the broker made no progress for {timeout:?}: {waiting_for}")]
    Stalled {
        /// How long it was given.
        timeout: Duration,
        /// What did not happen.
        waiting_for: String,
    },
}

impl From<Exception> for Error {
    #[cold]
    fn from(exception: Exception) -> Self {
        Self::Protocol(exception.to_string())
    }
}

/// What a broker has closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The connection, with all its channels.
    Connection,
    /// The channel with this number. The others carry on.
    Channel(u16),
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Connection => "connection",
            Self::Channel(_) => "channel",
        })
    }
}
