//! The limit on a queue's length. It counts ready messages, and only their bodies.

use leveret_store::{Tally, Timestamp};

use crate::model::death::DeathReason;
use crate::model::queue_settings::{Overflow, QueueSettings};
use crate::model::queue_type::QueueType;
use crate::queue::base::QueueBase;
use crate::queue::work::messages::Messages;

#[derive(Clone, Copy)]
pub(in crate::queue) struct LengthLimit {
    most: Tally,
    overflow: Overflow,
    /// A quorum queue refuses a message only once it is over its limit, as RabbitMQ's does.
    admits_one_over: bool,
}

impl LengthLimit {
    pub(in crate::queue) fn of(settings: &QueueSettings, queue_type: QueueType) -> Option<Self> {
        let is_limited = settings.max_length.is_some() || settings.max_bytes.is_some();
        is_limited.then(|| Self {
            most: Tally {
                count: settings.max_length.unwrap_or(u64::MAX),
                body_bytes: settings.max_bytes.unwrap_or(u64::MAX),
            },
            overflow: settings.overflow,
            admits_one_over: queue_type == QueueType::Quorum,
        })
    }

    fn is_exceeded_by(&self, ready: Tally) -> bool {
        ready.count > self.most.count || ready.body_bytes > self.most.body_bytes
    }

    /// What is beyond this is pushed out.
    pub(in crate::queue) fn most_kept(&self) -> Option<Tally> {
        (self.overflow == Overflow::DropHead).then_some(self.most)
    }

    fn must_drop_head(&self, ready: Tally) -> bool {
        self.overflow == Overflow::DropHead && self.is_exceeded_by(ready)
    }

    pub(super) fn refuses(&self, mut ready: Tally, body_bytes: u32) -> bool {
        if !self.admits_one_over {
            ready += Tally { count: 1, body_bytes: body_bytes.into() };
        }
        self.overflow != Overflow::DropHead && self.is_exceeded_by(ready)
    }

    /// Whether taking a message would push another out.
    pub(super) fn displaces(&self, mut ready: Tally, body_bytes: u32) -> bool {
        ready += Tally { count: 1, body_bytes: body_bytes.into() };
        self.must_drop_head(ready)
    }

    /// Under `drop-head`, removes the oldest messages. Returns whether the queue is then within the limit.
    #[inline]
    pub(super) fn remove_excess(&self, messages: &mut Messages, base: &mut QueueBase, now: Timestamp) -> bool {
        while self.must_drop_head(messages.logs.ready())
            && let Some(level) = messages.logs.front()
        {
            let Some((entry, _)) = messages.logs.peek(level) else { return false };
            if !messages.give_up_ready(base, entry, DeathReason::MaxLength, now) {
                return false;
            }
        }
        true
    }

    /// Messages beyond the limit are as good as gone, even while they are still being read from disk to be dropped.
    pub(super) fn visible_count(&self, ready: Tally) -> u64 {
        if self.overflow == Overflow::DropHead { ready.count.min(self.most.count) } else { ready.count }
    }
}
