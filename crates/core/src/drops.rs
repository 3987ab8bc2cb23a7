//! A vhost's most recent drops, for "I published it and nothing arrived".

use std::collections::VecDeque;

use parking_lot::Mutex;
use serde::Serialize;

use crate::{Millis, Name, Parts, Publication};

const KEPT_DROPS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DropReason {
    Unroutable,
    Expired,
    Overflow,
    Rejected,
    DeliveryLimit,
    Duplicate,
    MissingDeadLetterExchange,
    UnroutableDeadLetter,
    DeadLetterCycle,
    /// The publisher was nacked, if it uses confirms.
    UnfinishedFilter,
}

/// A run of drops that were alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dropped {
    /// Of the latest.
    pub time: Millis,
    pub count: u64,
    pub reason: DropReason,
    pub queue: Option<Name>,
    /// The exchange's name and the routing key. `None` for a rejected message whose body was no longer in memory.
    pub address: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Default)]
pub(crate) struct Drops(Mutex<VecDeque<Dropped>>);

impl Drops {
    pub(crate) fn record(&self, reason: DropReason, queue: Option<&Name>, message: Option<Parts<'_>>, time: Millis) {
        let (mut drops, address) = (self.0.lock(), message.map(|message| (message.exchange, message.routing_key)));
        if let Some(last) = drops.back_mut()
            && (last.reason, last.queue.as_ref()) == (reason, queue)
            && last.address.as_ref().map(|(exchange, key)| (&exchange[..], &key[..])) == address
        {
            (last.time, last.count) = (time, last.count + 1);
            return;
        }
        if drops.len() == KEPT_DROPS {
            drops.pop_front();
        }
        let address = address.map(|(exchange, key)| (exchange.into(), key.into()));
        drops.push_back(Dropped { time, count: 1, reason, queue: queue.cloned(), address });
    }

    #[inline]
    pub(crate) fn record_unroutable(&self, batch: &[Publication], time: Millis) {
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
