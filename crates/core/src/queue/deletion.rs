//! When a queue may be deleted, and what is left of it then.

use leveret_codec::Exception;
use leveret_store::{Log, Timestamp};

use crate::model::names::{Resource, refusal};
use crate::queue::consumers::Consumers;
use crate::queue::state::QueueState;
use crate::turn;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeleteCondition {
    /// By `queue.delete`, with its flags.
    Requested { if_unused: bool, if_empty: bool },
    /// It is empty, with nothing unacknowledged, and with no consumer.
    Drained,
    /// It has been unused for its `x-expires`.
    Expired,
    /// It is an auto-delete queue, and its last consumer has left.
    Abandoned,
}

/// How many messages a queue held when it was closed.
#[derive(Clone, Copy)]
pub(crate) struct Destroyed {
    pub(crate) ready: u64,
    /// With the messages that were unacknowledged, or waiting for something.
    pub(crate) all: u64,
}

/// What is left of a queue, or of an exchange that delays messages.
#[derive(Default)]
pub(crate) struct Remains {
    pub(super) consumers: Consumers,
    pub(super) logs: Vec<Log>,
}

impl Remains {
    pub(crate) fn of_log(log: Log) -> Self {
        Self { logs: vec![log], ..Self::default() }
    }

    /// Call this once the definition has been removed, and with no lock held, because it can take long.
    pub(crate) fn dispose(self) {
        for log in self.logs {
            turn::spend_on(log.len_in_memory(), || log.destroy());
        }
        self.consumers.cancel_all();
    }
}

impl DeleteCondition {
    pub(crate) const ALWAYS: Self = Self::Requested { if_unused: false, if_empty: false };

    pub(super) fn check(self, state: &QueueState, queue: Resource<'_>, now: Timestamp) -> Result<(), Exception> {
        let messages = state.work().map(|work| &work.messages);
        let waiting = messages.map_or(0, |messages| messages.retries.len() + messages.dead_letters.kept());
        let has_messages = state.ready().count + waiting > 0;
        let has_unacked = messages.is_some_and(|messages| messages.logs.unacked().count > 0);
        let has_consumers = !state.base.consumers.is_empty();
        let objection = match self {
            Self::Requested { if_empty: true, .. } | Self::Drained if has_messages => "not empty",
            Self::Drained if has_unacked => "has unacknowledged messages",
            Self::Requested { if_unused: true, .. } | Self::Drained if has_consumers => "in use",
            Self::Expired if !state.has_expired(now) => "in use",
            Self::Abandoned if !state.is_abandoned => "in use",
            _ => return Ok(()),
        };
        Err(refusal(format!("{queue} {objection}")))
    }
}
