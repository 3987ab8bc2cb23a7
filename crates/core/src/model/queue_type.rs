//! The queue types, and the argument that chooses one.

use leveret_codec::{Exception, Value};

use crate::model::arguments::{Arguments, choice};
use crate::model::names::{Resource, refusal};

pub(crate) const QUEUE_TYPE: &str = "x-queue-type";

/// The value of `x-queue-type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QueueType {
    /// It stores a message only if the queue is durable and the message is persistent.
    #[default]
    Classic,
    /// It stores every message, and delivers one only after it is on disk.
    Quorum,
    /// It keeps its messages after they are read, for any number of readers.
    Stream,
}

impl QueueType {
    /// Each with its name, in the order in which counts are indexed.
    pub const ALL: [(&str, Self); 3] = [("classic", Self::Classic), ("quorum", Self::Quorum), ("stream", Self::Stream)];

    /// As `x-queue-type` spells it.
    pub fn as_str(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    pub(super) fn named_in(arguments: &Arguments) -> Option<Value<'_>> {
        arguments.get(QUEUE_TYPE).filter(|value| *value != Value::String(b"undefined"))
    }

    pub(crate) fn requested(arguments: &Arguments, default: Self, queue: Resource<'_>) -> Result<Self, Exception> {
        match Self::named_in(arguments) {
            None => Ok(default),
            Some(value) => choice(value, &Self::ALL, "\"unsupported queue type '{}'\"")
                .map_err(|fault| queue.invalid_argument(QUEUE_TYPE, fault)),
        }
    }

    pub(crate) fn refuses(self, key: &str, queue: Resource<'_>) -> Exception {
        refusal(format!("invalid arg '{key}' for {queue} of queue type rabbit_{}_queue", self.as_str()))
    }
}
