//! What happens when the timer of a queue or of a delayed exchange fires. Neither knows its vhost, so these do.

use std::sync::{Arc, Weak};

use leveret_store::Timestamp;

use crate::queue::Queue;
use crate::queue::delayed::DelayedMessages;
use crate::queue::deletion::DeleteCondition;
use crate::runtime::time::TimerHandler;
use crate::vhost::Vhost;
use crate::vhost::mover::Mover;

pub(super) struct QueueTimer {
    vhost: Weak<Vhost>,
    queue: Weak<Queue>,
}

impl QueueTimer {
    pub(super) fn handler(vhost: &Arc<Vhost>, queue: Weak<Queue>) -> Arc<dyn TimerHandler> {
        Arc::new(Self { vhost: Arc::downgrade(vhost), queue })
    }
}

impl TimerHandler for QueueTimer {
    fn on_timer(&self, now: Timestamp) {
        let (Some(vhost), Some(queue)) = (self.vhost.upgrade(), self.queue.upgrade()) else { return };
        Mover::new(&vhost, now).move_dead_letters(&queue);
        let has_expired = queue.handle_timer(now);
        if has_expired {
            vhost.auto_delete(&queue, DeleteCondition::Expired);
        }
    }
}

pub(super) struct DelayTimer {
    vhost: Weak<Vhost>,
    delayed: Weak<DelayedMessages>,
}

impl DelayTimer {
    pub(super) fn handler(vhost: &Arc<Vhost>, delayed: Weak<DelayedMessages>) -> Arc<dyn TimerHandler> {
        Arc::new(Self { vhost: Arc::downgrade(vhost), delayed })
    }
}

impl TimerHandler for DelayTimer {
    fn on_timer(&self, now: Timestamp) {
        if let (Some(vhost), Some(delayed)) = (self.vhost.upgrade(), self.delayed.upgrade()) {
            Mover::new(&vhost, now).release_due(&delayed);
        }
    }
}
