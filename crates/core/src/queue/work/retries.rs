//! Messages that come back: counting them, giving up on them, and making them wait.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use leveret_store::{DeliveryCount, Millis, Timestamp};

use crate::model::delivery::{EntryId, RequeueCause};
use crate::model::queue_settings::{QueueSettings, RetryWhen};

/// The count after one more return, with when the message may go out again. `None` if that passes the delivery limit.
pub(super) fn count_return(
    settings: &QueueSettings,
    before: DeliveryCount,
    cause: RequeueCause,
    now: Timestamp,
) -> Option<DeliveryCount> {
    let returns = before.returns.saturating_add(1);
    if settings.delivery_limit.is_some_and(|limit| i64::from(returns) > limit) {
        return None;
    }
    let waits = match settings.retry_when {
        RetryWhen::Never => false,
        RetryWhen::Always => true,
        RetryWhen::Failed => cause == RequeueCause::Failed,
        RetryWhen::Returned => cause == RequeueCause::Declined,
    };
    let growing_delay = Millis::new(settings.retry_min.get().saturating_mul(returns.into()));
    let delay = growing_delay.min(settings.retry_max.unwrap_or(Millis::FOREVER));
    Some(DeliveryCount { returns, not_before: if waits { now + delay } else { Timestamp::EPOCH } })
}

/// The messages that wait for a delayed retry. Their log counts them as unacknowledged.
#[derive(Default)]
pub(in crate::queue) struct Retries {
    waiting: BinaryHeap<Reverse<(Timestamp, EntryId)>>,
}

impl Retries {
    /// With this many waiting, no further message is delivered. Each costs about 100 bytes.
    const MOST_WAITING: usize = 250_000;

    pub(in crate::queue) fn len(&self) -> u64 {
        self.waiting.len() as u64
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.waiting.len() >= Self::MOST_WAITING
    }

    pub(super) fn add(&mut self, entry: EntryId, due: Timestamp) {
        self.waiting.push(Reverse((due, entry)));
    }

    #[inline]
    pub(super) fn next_due(&self) -> Timestamp {
        self.waiting.peek().map_or(Timestamp::NEVER, |Reverse((due, _))| *due)
    }

    #[inline]
    pub(super) fn pop_due(&mut self, now: Timestamp) -> Option<EntryId> {
        if self.next_due() > now {
            return None;
        }
        self.waiting.pop().map(|Reverse((_, entry))| entry)
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = EntryId> + use<> {
        std::mem::take(&mut self.waiting).into_iter().map(|Reverse((_, entry))| entry)
    }
}
