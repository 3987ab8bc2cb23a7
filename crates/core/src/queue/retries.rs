//! Messages that come back: counting them, giving up on them, and making them wait.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use leveret_store::Mark;

use super::settings::{RetryWhen, Settings};
use super::{QueueType, Ticket};
use crate::{Millis, NEVER};

/// Why a delivered message is coming back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Return {
    /// `basic.reject`, or the consumer's channel has closed.
    Failed,
    /// `basic.nack`, `basic.recover`, or a consumer timeout.
    Declined,
    /// Through no fault of the message or its consumer, such as a shutdown. It does not count.
    Blameless,
}

pub(super) enum Fate {
    Requeue(Option<Mark>),
    GiveUp,
}

/// Held messages that wait for their time.
#[derive(Default)]
pub(super) struct Retries {
    waiting: BinaryHeap<Reverse<(Millis, Ticket)>>,
}

impl Retries {
    /// With this many waiting, no further message is delivered. Each costs about 100 bytes.
    const MOST_WAITING: usize = 250_000;

    /// Counting costs a journal record, so it is done only where something needs it.
    pub(super) fn are_counted(settings: &Settings, queue_type: QueueType) -> bool {
        queue_type == QueueType::Quorum || settings.delivery_limit.is_some() || settings.retry_when != RetryWhen::Never
    }

    pub(super) fn fate(settings: &Settings, mark: Mark, cause: Return, now: Millis) -> Fate {
        let returns = mark.returns.saturating_add(1);
        let waits = match (settings.retry_when, cause) {
            (_, Return::Blameless) => return Fate::Requeue(None),
            _ if settings.delivery_limit.is_some_and(|limit| i64::from(returns) > limit) => return Fate::GiveUp,
            (RetryWhen::Always, _) | (RetryWhen::Failed, Return::Failed) | (RetryWhen::Returned, Return::Declined) => {
                true
            }
            _ => false,
        };
        let delay = settings.retry_min.saturating_mul(returns.into()).min(settings.retry_max.unwrap_or(NEVER));
        Fate::Requeue(Some(Mark { returns, not_before: if waits { now.saturating_add(delay) } else { 0 } }))
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.waiting.len() >= Self::MOST_WAITING
    }

    pub(super) fn add(&mut self, ticket: Ticket, due: Millis) {
        self.waiting.push(Reverse((due, ticket)));
    }

    #[inline]
    pub(super) fn next_due(&self) -> Millis {
        self.waiting.peek().map_or(NEVER, |Reverse((due, _))| *due)
    }

    #[inline]
    pub(super) fn pop_due(&mut self, now: Millis) -> Option<Ticket> {
        (self.next_due() <= now).then(|| self.waiting.pop()).flatten().map(|Reverse((_, ticket))| ticket)
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = Ticket> + use<> {
        std::mem::take(&mut self.waiting).into_iter().map(|Reverse((_, ticket))| ticket)
    }
}
