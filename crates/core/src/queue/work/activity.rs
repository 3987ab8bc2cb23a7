//! When a queue last changed, and how well its consumers keep up.

use leveret_store::Timestamp;

/// After this long, a moment counts half as much towards the capacity. RabbitMQ's is the same.
const HALF_LIFE_MS: f64 = 1000.0;

pub(in crate::queue) struct Activity {
    last_change: Timestamp,
    /// Whether no message has had to wait, from `since` on.
    keeps_up: bool,
    since: Timestamp,
    /// As it was at `since`.
    capacity: f64,
}

impl Activity {
    pub(super) fn new(now: Timestamp) -> Self {
        Self { last_change: now, keeps_up: true, since: now, capacity: 1.0 }
    }

    #[inline]
    pub(super) fn note_change(&mut self, keeps_up: bool, now: Timestamp) {
        self.last_change = now;
        if keeps_up != self.keeps_up {
            if now > self.since {
                self.capacity = self.consumer_capacity(now);
                self.since = now;
            }
            self.keeps_up = keeps_up;
        }
    }

    pub(in crate::queue) fn last_change(&self) -> Timestamp {
        self.last_change
    }

    /// A moving average of whether it keeps up.
    pub(in crate::queue) fn consumer_capacity(&self, now: Timestamp) -> f64 {
        let target = f64::from(self.keeps_up);
        let weight_of_past = (-(now.since(self.since).get() as f64) / HALF_LIFE_MS).exp2();
        target + (self.capacity - target) * weight_of_past
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Timestamp {
        Timestamp::from_millis(millis)
    }

    #[test]
    fn capacity_halves_each_second_that_messages_wait_and_recovers_likewise() {
        let mut activity = Activity::new(at(0));
        activity.note_change(false, at(5000));
        assert_eq!(activity.consumer_capacity(at(6000)), 0.5);
        activity.note_change(true, at(7000));
        assert_eq!(activity.consumer_capacity(at(7000)), 0.25);
        assert_eq!(activity.consumer_capacity(at(8000)), 0.625);
    }

    #[test]
    fn capacity_is_the_share_of_time_in_which_no_message_waits() {
        let mut activity = Activity::new(at(0));
        for now in 0..20_000 {
            activity.note_change(now % 10 < 3, at(now));
        }
        assert!((activity.consumer_capacity(at(20_000)) - 0.3).abs() < 0.01);
    }
}
