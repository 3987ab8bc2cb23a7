//! Names, and the errors that quote them in RabbitMQ's words.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use leveret_codec::{Exception, ReplyCode};

/// The name of a queue, an exchange, a user or the like. Clones share it.
pub type Name = Arc<str>;

pub(crate) const RESERVED_PREFIX: &str = "amq.";

/// The two things that a binding can lead to, and that a permission covers. Each has its own names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// A queue of any type, streams included.
    Queue,
    /// An exchange of any type.
    Exchange,
}

impl Kind {
    /// As errors and the HTTP API spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Exchange => "exchange",
        }
    }
}

/// Displays as `queue 'orders' in vhost '/'`.
#[derive(Clone, Copy, Debug)]
pub struct Resource<'a> {
    /// Whether it is a queue or an exchange.
    pub kind: Kind,
    /// Nothing of this name need exist.
    pub name: &'a str,
    /// The name of the vhost that it is in.
    pub vhost: &'a str,
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} '{}' in vhost '{}'", self.kind.as_str(), self.name, self.vhost)
    }
}

impl Resource<'_> {
    pub(crate) fn not_found(self) -> Exception {
        ReplyCode::NotFound.because(format!("no {self}"))
    }

    pub(crate) fn internal(self) -> Exception {
        ReplyCode::AccessRefused.because(format!("cannot publish to internal {self}"))
    }

    pub(crate) fn locked(self) -> Exception {
        ReplyCode::ResourceLocked.because(format!(
            "cannot obtain exclusive access to locked {self}. It could be originally declared on another connection or \
             the exclusive property value does not match that of the original declaration."
        ))
    }

    pub(crate) fn over_node_limit(self, most: u64) -> Exception {
        refusal(format!("cannot declare {self}: the node's {} limit of {most} is reached", self.kind.as_str()))
    }

    pub(crate) fn invalid_argument(self, key: &str, fault: impl fmt::Display) -> Exception {
        refusal(format!("invalid arg '{key}' for {self}: {fault}"))
    }

    pub(crate) fn invalid_type(self, key: &str, type_name: &str) -> Exception {
        refusal(format!("invalid type '{type_name}' for arg '{key}' in {self}"))
    }

    pub(crate) fn require_same<T: PartialEq + fmt::Display>(
        self,
        key: &str,
        received: T,
        current: T,
    ) -> Result<(), Exception> {
        if received == current {
            return Ok(());
        }
        Err(self.inequivalent(key, format_args!("'{received}'"), format_args!("'{current}'")))
    }

    pub(crate) fn inequivalent(self, key: &str, received: impl fmt::Display, current: impl fmt::Display) -> Exception {
        refusal(format!("inequivalent arg '{key}' for {self}: received {received} but current is {current}"))
    }

    pub(crate) fn require_unreserved(self) -> Result<(), Exception> {
        if !self.name.starts_with(RESERVED_PREFIX) {
            return Ok(());
        }
        let detail = format!("{} name '{}' contains reserved prefix 'amq.*'", self.kind.as_str(), self.name);
        Err(ReplyCode::AccessRefused.because(detail))
    }
}

pub(crate) fn refusal(detail: impl Into<String>) -> Exception {
    ReplyCode::PreconditionFailed.because(detail)
}

/// AMQP itself keeps names to this, but they also come in by HTTP and from files.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Exception> {
    match name {
        _ if name.len() > usize::from(u8::MAX) => Err(refusal(format!("the {what} is longer than 255 bytes"))),
        _ if name.contains('\0') => Err(refusal(format!("the {what} contains a NUL character"))),
        _ => Ok(()),
    }
}

/// For a name that cannot be empty.
pub(crate) fn check_given_name(what: &str, name: &str) -> Result<(), Exception> {
    if name.is_empty() { Err(refusal(format!("the {what} is empty"))) } else { check_name(what, name) }
}

pub(crate) fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system provides random bytes");
    bytes
}

/// `prefix` and 22 unguessable characters.
pub fn generate_name(prefix: &str) -> String {
    format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(random_bytes::<16>()))
}
