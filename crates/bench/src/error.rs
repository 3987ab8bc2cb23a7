//! Why a run failed, in one line.

use std::io;

use leveret_client::amqp;
use leveret_codec::methods::basic;
use leveret_codec::{Control, Exception};

/// Why a run failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The options cannot be used.
    #[error("{0}")]
    Usage(String),
    /// A connection failed, or the broker closed it.
    #[error(transparent)]
    Amqp(amqp::Error),
    /// A message was lost, doubled, reordered, changed or refused.
    #[error("check failed: {0}")]
    Check(String),
    /// The result could not be printed.
    #[error("cannot write the result: {0}")]
    Output(io::Error),
}

impl From<amqp::Error> for Error {
    /// Some of the client's errors have a likely cause in a run.
    #[cold]
    fn from(error: amqp::Error) -> Self {
        match error {
            amqp::Error::BadUrl(reason) => Self::Usage(format!("bad --url: {reason}")),
            amqp::Error::UnexpectedMessage => Self::Check("a message arrived when none was owed".into()),
            amqp::Error::UnexpectedMethod(method)
                if matches!(*method, Control::Basic(basic::AMQPMethod::Cancel(_))) =>
            {
                Self::Check("the broker cancelled a consumer: is another run using the same --name?".into())
            }
            other => Self::Amqp(other),
        }
    }
}

impl From<Exception> for Error {
    #[cold]
    fn from(exception: Exception) -> Self {
        Self::Amqp(exception.into())
    }
}

/// The error for a method that was not asked for.
#[cold]
pub(crate) fn unexpected(method: impl Into<Box<Control>>) -> Error {
    amqp::Error::UnexpectedMethod(method.into()).into()
}
