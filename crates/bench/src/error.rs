//! Why a run failed, in one line.

use std::io;
use std::time::Duration;

use leveret_codec::Exception;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("cannot connect to {address}: {source}")]
    Connect { address: String, source: io::Error },
    #[error("the connection to the broker failed: {0}")]
    Socket(#[from] io::Error),
    #[error("the broker hung up without giving a reason")]
    HungUp,
    #[error("the broker closed the {scope}: {code} {text}")]
    Closed { scope: &'static str, code: u16, text: String },
    #[error("the broker broke the protocol: {0}")]
    Protocol(String),
    #[error("the broker made no progress for {timeout:?}: {waiting_for}")]
    Stalled { timeout: Duration, waiting_for: String },
    /// A message was lost, doubled, reordered, changed or refused.
    #[error("check failed: {0}")]
    Check(String),
    #[error("cannot write the result: {0}")]
    Output(io::Error),
}

impl From<Exception> for Error {
    #[cold]
    fn from(exception: Exception) -> Self {
        Self::Protocol(exception.to_string())
    }
}
