//! What happens when the timer of a queue or of a delayed exchange fires. Neither knows its vhost, so these do.

use std::sync::{Arc, Weak};

use leveret_store::Timestamp;

use crate::queue::Queue;
use crate::queue::delayed::DelayedMessages;
use crate::queue::deletion::DeleteCondition;
use crate::runtime::time::{Postponed, TimerHandler};
use crate::turn;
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

/// Refuses while the vhost has as many long turns as it may.
pub(super) fn begin_work_in(vhost: &Vhost) -> Result<(), Postponed> {
    turn::act_in(&vhost.lane);
    if vhost.lane.is_crowded() { Err(Postponed) } else { Ok(()) }
}

impl TimerHandler for QueueTimer {
    fn on_timer(&self, now: Timestamp) -> Result<(), Postponed> {
        let (Some(vhost), Some(queue)) = (self.vhost.upgrade(), self.queue.upgrade()) else { return Ok(()) };
        begin_work_in(&vhost)?;
        if vhost.is_half_reconfigured() && queue.has_dead_letters() {
            return Err(Postponed);
        }
        let has_expired = queue.handle_timer(now);
        if queue.has_dead_letters() {
            Mover::new(&vhost, now).move_dead_letters(&queue);
        }
        if has_expired {
            vhost.auto_delete(&queue, DeleteCondition::Expired);
        }
        Ok(())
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
    fn on_timer(&self, now: Timestamp) -> Result<(), Postponed> {
        if let (Some(vhost), Some(delayed)) = (self.vhost.upgrade(), self.delayed.upgrade()) {
            begin_work_in(&vhost)?;
            Mover::new(&vhost, now).release_due(&delayed);
        }
        Ok(())
    }
}
