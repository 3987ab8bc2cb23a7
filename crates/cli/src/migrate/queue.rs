//! What an HTTP API says about a queue.

use std::fmt;

use leveret_core::model::queue_type::QueueType;
use serde_json::{Map, Value};

use super::endpoint::Counts;
use crate::Failure;
use crate::json::{entries, text};
use crate::output::counted;

/// A vhost and a name.
pub(super) type Key = (String, String);

#[derive(Clone)]
pub(super) struct Queue {
    pub(super) vhost: String,
    /// At most 255 bytes and without a NUL, as AMQP needs.
    pub(super) name: String,
    /// What its policy and its operator policy set.
    pub(super) by_policy: Map<String, Value>,
    /// What was ready when the statistics were last taken.
    pub(super) ready: Amount,
    pub(super) listing: Value,
}

/// An amount of messages.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Amount {
    pub(super) messages: u64,
    pub(super) body_bytes: u64,
}

impl Amount {
    pub(super) const UNLIMITED: Self = Self { messages: u64::MAX, body_bytes: u64::MAX };

    /// `None` if `other` has more messages, or more bytes.
    pub(super) fn checked_sub(self, other: Self) -> Option<Self> {
        let messages = self.messages.checked_sub(other.messages)?;
        Some(Self { messages, body_bytes: self.body_bytes.checked_sub(other.body_bytes)? })
    }
}

impl Queue {
    pub(super) fn new(listing: Value) -> Result<Self, Failure> {
        let ready = listing["messages_ready"].as_u64().zip(listing["message_bytes_ready"].as_u64());
        let queue = Self {
            ready: ready.map(|(messages, body_bytes)| Amount { messages, body_bytes }).unwrap_or_default(),
            vhost: text(&listing["vhost"]).into(),
            name: text(&listing["name"]).into(),
            by_policy: listing["effective_policy_definition"].as_object().cloned().unwrap_or_default(),
            listing,
        };
        if !(1..=255).contains(&queue.name.len()) || queue.name.contains('\0') {
            return Err(format!("{queue} has a name that cannot be used here; delete it first").into());
        }
        Ok(queue)
    }

    pub(super) fn key(&self) -> Key {
        (self.vhost.clone(), self.name.clone())
    }

    pub(super) fn kind(&self) -> &str {
        self.listing["type"].as_str().unwrap_or("classic")
    }

    /// `None` for a type that Leveret lacks.
    pub(super) fn queue_type(&self) -> Option<QueueType> {
        QueueType::ALL.into_iter().find(|(name, _)| *name == self.kind()).map(|(_, queue_type)| queue_type)
    }

    pub(super) fn is_stream(&self) -> bool {
        self.kind() == "stream"
    }

    pub(super) fn is(&self, flag: &str) -> bool {
        self.listing[flag] == true
    }

    /// A count from the listing, which on RabbitMQ may be a few seconds old, or absent.
    pub(super) fn figure(&self, name: &str) -> u64 {
        self.listing[name].as_u64().unwrap_or(0)
    }

    /// Takes in a newer listing that has no statistics.
    pub(super) fn update(&mut self, newer: &Value) {
        for (field, value) in entries(newer) {
            self.listing[field] = value.clone();
        }
    }

    /// The lower of the argument and the policy's key.
    pub(super) fn limit(&self, key: &str) -> Option<u64> {
        let given = [self.listing["arguments"].get(format!("x-{key}")), self.by_policy.get(key)];
        given.into_iter().flatten().filter_map(Value::as_u64).min()
    }

    pub(super) fn dead_letter_exchange(&self) -> Option<&str> {
        let argument = self.listing["arguments"].get("x-dead-letter-exchange");
        argument.or(self.by_policy.get("dead-letter-exchange"))?.as_str()
    }

    /// Whether it is deleted when nobody uses it.
    pub(super) fn expires(&self) -> bool {
        self.limit("expires").is_some()
    }

    /// What it holds before it drops or refuses messages. A stream's limit is its retention, the same on both sides.
    pub(super) fn capacity(&self) -> Amount {
        let limit = |key| self.limit(key).filter(|_| !self.is_stream()).unwrap_or(u64::MAX);
        Amount { messages: limit("max-length"), body_bytes: limit("max-length-bytes") }
    }

    /// Why a consumer of ours would not get all of its messages, in their order.
    pub(super) fn why_not_drainable(&self, counts: Counts, is_leveret: bool) -> Option<String> {
        let unacked = self.figure("messages_unacknowledged");
        let unlisted = self.figure("messages").saturating_sub(self.figure("messages_ready") + unacked);
        let not_ready = unlisted.max(self.figure("messages_dlx") + self.figure("messages_delayed"));
        // RabbitMQ's figures for a quorum queue are seconds old, but it counts whoever holds a message as a consumer.
        let counts_holders = !is_leveret && self.kind() == "quorum";
        if counts.consumers > 0 {
            let who =
                if counts_holders { "consumers, or clients that hold unacknowledged messages" } else { "consumers" };
            Some(format!("has {who}, which would take messages out of turn: stop them"))
        } else if unacked > 0 && !counts_holders {
            Some(format!("has {} that a client holds: stop the client", counted(unacked, "unacknowledged message")))
        } else if not_ready > 0 {
            Some(format!("holds {} waiting to be dead-lettered or retried: wait", counted(not_ready, "message")))
        } else {
            None
        }
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = if self.is_stream() { "stream" } else { "queue" };
        write!(formatter, "{noun} {:?} in {:?}", self.name, self.vhost)
    }
}
