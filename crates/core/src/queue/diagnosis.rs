//! Why a queue's messages are not moving.

use super::Queue;
use super::consumers::Consumer;
use super::groups::MOST_AHEAD;

/// One thing that holds messages back.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Hindrance {
    /// A stable name for the kind of hindrance.
    pub code: &'static str,
    pub text: String,
}

impl Queue {
    /// Empty if messages are flowing.
    pub(crate) fn diagnose(&self, alarm: Option<&str>) -> Vec<Hindrance> {
        let (inner, mut found) = (self.inner.lock(), Vec::new());
        let Some(state) = inner.as_ref().map(|inner| &inner.state) else { return found };
        let mut note = |applies: bool, code, text: String| found.extend(applies.then_some(Hindrance { code, text }));
        let (ready, held, all) = (state.ready_count(), state.lanes.held().count, state.consumers.len());
        let count = |is_so: fn(&Consumer) -> bool| {
            state.consumers.iter().filter(|(consumer, is_active)| *is_active && ready > 0 && is_so(consumer)).count()
        };

        note(
            alarm.is_some(),
            "alarm",
            format!("publishers are held, because the broker is {}", alarm.unwrap_or_default()),
        );
        note(
            ready + held == 0,
            "empty",
            "the queue is empty: nothing is being routed to it, or its consumers keep up".into(),
        );
        note(all == 0, "no_consumer", "the queue has no consumer".into());
        let full = count(|consumer| !consumer.is_within_prefetch());
        note(
            full > 0,
            "prefetch_full",
            format!("{full} of {all} consumers hold as many unacknowledged messages as their prefetch allows"),
        );
        let full = count(|consumer| consumer.is_within_prefetch() && !consumer.has_credit());
        note(
            full > 0,
            "channel_full",
            format!("{full} of {all} consumers are on a channel that has reached its global prefetch or max_unacked"),
        );
        let stalled = count(|consumer| consumer.has_credit() && !consumer.has_room());
        note(
            stalled > 0,
            "not_reading",
            format!("{stalled} of {all} consumers are not reading from their connection as fast as it is written"),
        );
        let standing_by = state.consumers.iter().filter(|(_, is_active)| !is_active).count();
        note(
            standing_by > 0 && ready > 0,
            "single_active_consumer",
            format!("{standing_by} of {all} consumers stand by for the single active one"),
        );
        if let Some(groups) = &state.groups {
            let (keys, header) = (groups.blocked_keys(), &groups.header);
            let text = format!(
                "{keys} values of the header `{header}` wait for their earlier message to be settled; the queue looks {MOST_AHEAD} messages ahead for others"
            );
            note(keys > 0, "waiting_on_key", text);
        }
        let retries = state.retries.len();
        note(retries > 0, "waiting_for_retry", format!("{retries} messages wait for a delayed retry"));
        let kept = state.dead_letters.kept();
        note(
            kept > 0,
            "dead_letters_kept",
            format!("{kept} dead letters are kept, because their target is missing or full"),
        );
        note(
            ready == 0 && held > retries as u64,
            "all_unacked",
            format!("{} messages have been delivered, and wait to be acknowledged", held - retries as u64),
        );
        found
    }
}
