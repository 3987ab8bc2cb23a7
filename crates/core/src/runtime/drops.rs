//! A vhost's most recent drops, for "I published it and nothing arrived".

use std::collections::VecDeque;

use leveret_store::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use crate::model::death::DeathReason;
use crate::model::message::MessageParts;
use crate::model::names::Name;
use crate::model::publication::Publication;

const KEPT_DROPS: usize = 500;

/// Why a message has been dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DropReason {
    /// It matched no binding.
    Unroutable,
    /// Its time to live ran out, in a queue with no dead-letter exchange.
    Expired,
    /// A full queue refused it, or pushed it out.
    Overflow,
    /// A consumer rejected it without requeue, in a queue with no dead-letter exchange.
    Rejected,
    /// It came back too often, in a queue with no dead-letter exchange.
    DeliveryLimit,
    /// The queue had seen its id within the deduplication window.
    Duplicate,
    /// It died in a queue whose dead-letter exchange does not exist.
    MissingDeadLetterExchange,
    /// As a dead letter, it matched no binding.
    UnroutableDeadLetter,
    /// As a dead letter, it would have gone round the same queues for ever.
    DeadLetterCycle,
    /// The publisher was nacked, if it uses confirms.
    UnfinishedFilter,
}

impl From<DeathReason> for DropReason {
    fn from(reason: DeathReason) -> Self {
        match reason {
            DeathReason::Rejected => Self::Rejected,
            DeathReason::Expired => Self::Expired,
            DeathReason::MaxLength => Self::Overflow,
            DeathReason::DeliveryLimit => Self::DeliveryLimit,
        }
    }
}

/// One drop, or several in a row with the same reason, queue, exchange and routing key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dropped {
    /// When the latest of them happened.
    pub time: Timestamp,
    /// How many messages this stands for.
    pub count: u64,
    /// It is the same for all of them.
    pub reason: DropReason,
    /// The one that dropped them. `None` if they were dropped in routing.
    pub queue: Option<Name>,
    /// The exchange's name and the routing key. `None` for a rejected message whose body was no longer in memory.
    pub address: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Default)]
pub(crate) struct Drops(Mutex<VecDeque<Dropped>>);

impl Drops {
    pub(crate) fn record(
        &self,
        reason: DropReason,
        queue: Option<&Name>,
        message: Option<MessageParts<'_>>,
        time: Timestamp,
    ) {
        let mut drops = self.0.lock();
        let address = message.map(|message| (message.exchange, message.routing_key));
        if let Some(last) = drops.back_mut()
            && (last.reason, last.queue.as_ref()) == (reason, queue)
            && last.address.as_ref().map(|(exchange, key)| (&exchange[..], &key[..])) == address
        {
            last.time = time;
            last.count += 1;
            return;
        }
        if drops.len() == KEPT_DROPS {
            drops.pop_front();
        }
        let address = address.map(|(exchange, key)| (exchange.into(), key.into()));
        drops.push_back(Dropped { time, count: 1, reason, queue: queue.cloned(), address });
    }

    #[inline]
    pub(crate) fn record_unroutable(&self, batch: &[Publication], time: Timestamp) {
        for publication in batch.iter().filter(|publication| !publication.is_routed || publication.is_undecided) {
            let reason = if publication.is_undecided { DropReason::UnfinishedFilter } else { DropReason::Unroutable };
            self.record(reason, None, Some(publication.message.parts()), time);
        }
    }

    /// Newest first.
    pub(crate) fn recent(&self) -> Vec<Dropped> {
        self.0.lock().iter().rev().cloned().collect()
    }
}
