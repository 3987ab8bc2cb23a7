//! Limits on a queue's length. They count ready messages, and only their bodies.

use leveret_store::Tally;

use super::QueueType;
use super::settings::{Overflow, Settings};

#[derive(Clone, Copy)]
pub(super) struct Limits {
    most: Tally,
    overflow: Overflow,
    /// A quorum queue refuses a message only once it is over its limit, as RabbitMQ's does.
    admits_one_over: bool,
}

impl Limits {
    pub(super) fn of(settings: &Settings, queue_type: QueueType) -> Option<Self> {
        let is_limited = queue_type != QueueType::Stream && settings.max_length.or(settings.max_bytes).is_some();
        is_limited.then(|| Self {
            most: Tally {
                count: settings.max_length.unwrap_or(u64::MAX),
                weight: settings.max_bytes.unwrap_or(u64::MAX),
            },
            overflow: settings.overflow,
            admits_one_over: queue_type == QueueType::Quorum,
        })
    }

    fn is_exceeded_by(&self, ready: Tally) -> bool {
        ready.count > self.most.count || ready.weight > self.most.weight
    }

    /// What is beyond this is pushed out.
    pub(super) fn most_kept(&self) -> Option<Tally> {
        (self.overflow == Overflow::DropHead).then_some(self.most)
    }

    pub(super) fn must_drop_head(&self, ready: Tally) -> bool {
        self.overflow == Overflow::DropHead && self.is_exceeded_by(ready)
    }

    pub(super) fn refuses(&self, mut ready: Tally, body_bytes: u32) -> bool {
        if !self.admits_one_over {
            ready += Tally { count: 1, weight: body_bytes.into() };
        }
        self.overflow != Overflow::DropHead && self.is_exceeded_by(ready)
    }

    /// Whether taking a message would push another out.
    pub(super) fn displaces(&self, mut ready: Tally, body_bytes: u32) -> bool {
        ready += Tally { count: 1, weight: body_bytes.into() };
        self.must_drop_head(ready)
    }

    /// Messages beyond the limit are as good as gone, even while they are still being read from disk to be dropped.
    pub(super) fn visible_count(&self, ready: Tally) -> u64 {
        if self.overflow == Overflow::DropHead { ready.count.min(self.most.count) } else { ready.count }
    }
}
