//! What an HTTP API says about a queue.

use std::fmt;

use serde_json::Value;

use super::endpoint::text;
use crate::Failure;

pub(super) struct Queue {
    pub(super) vhost: String,
    /// At most 255 bytes and without a NUL, as AMQP needs.
    pub(super) name: String,
    listing: Value,
}

/// An amount of messages.
#[derive(Clone, Copy)]
pub(super) struct Amount {
    pub(super) messages: u64,
    pub(super) body_bytes: u64,
}

impl Amount {
    pub(super) const UNLIMITED: Self = Self { messages: u64::MAX, body_bytes: u64::MAX };

    /// `None` if `other` is more in either way.
    pub(super) fn less(self, other: Self) -> Option<Self> {
        let messages = self.messages.checked_sub(other.messages)?;
        Some(Self { messages, body_bytes: self.body_bytes.checked_sub(other.body_bytes)? })
    }
}

impl Queue {
    pub(super) fn new(listing: &Value) -> Result<Self, Failure> {
        let queue = Self {
            vhost: text(&listing["vhost"]).into(),
            name: text(&listing["name"]).into(),
            listing: listing.clone(),
        };
        if !(1..=255).contains(&queue.name.len()) || queue.name.contains('\0') {
            return Err(format!("{queue} has a name that cannot be used here; delete it first").into());
        }
        Ok(queue)
    }

    pub(super) fn kind(&self) -> &str {
        self.listing["type"].as_str().unwrap_or("classic")
    }

    pub(super) fn is_stream(&self) -> bool {
        self.kind() == "stream"
    }

    pub(super) fn is(&self, flag: &str) -> bool {
        self.listing[flag] == true
    }

    /// One of the figures, which on RabbitMQ are a few seconds old.
    pub(super) fn figure(&self, name: &str) -> u64 {
        self.listing[name].as_u64().unwrap_or(0)
    }

    pub(super) fn ready(&self) -> Amount {
        Amount { messages: self.figure("messages_ready"), body_bytes: self.figure("message_bytes_ready") }
    }

    /// The lower of the argument and the policy's key.
    pub(super) fn limit(&self, key: &str) -> Option<u64> {
        let given = [&self.listing["arguments"][format!("x-{key}")], &self.listing["effective_policy_definition"][key]];
        given.into_iter().filter_map(Value::as_u64).min()
    }

    /// What it holds before it drops or refuses messages. A stream's limit is its retention, the same on both sides.
    pub(super) fn capacity(&self) -> Amount {
        let limit = |key| self.limit(key).filter(|_| !self.is_stream()).unwrap_or(u64::MAX);
        Amount { messages: limit("max-length"), body_bytes: limit("max-length-bytes") }
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = if self.is_stream() { "stream" } else { "queue" };
        write!(formatter, "{noun} {:?} in {:?}", self.name, self.vhost)
    }
}
