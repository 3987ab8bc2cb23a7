//! Keeping a queue's order when its single active consumer goes away.

use std::sync::Arc;

use crate::queue::Queue;

/// While this lives, no standby takes over. So what the departing consumer held can go back to the queue first, and is
/// not overtaken by the messages behind it.
pub(crate) struct HandOverPause(Arc<Queue>);

impl HandOverPause {
    /// `None` for a queue that has no single active consumer.
    pub(crate) fn begin(queue: &Arc<Queue>) -> Option<Self> {
        let is_paused = queue.state.lock().as_mut()?.base.consumers.pause_hand_over();
        is_paused.then(|| Self(queue.clone()))
    }
}

impl Drop for HandOverPause {
    fn drop(&mut self) {
        self.0.change(self.0.context.clock.now(), |state| state.base.consumers.resume_hand_over());
    }
}
