//! Why a queue's messages are not moving.

use crate::queue::Queue;
use crate::queue::consumers::{Consumer, Consumers};
use crate::queue::work::key_order::MOST_AHEAD;
use crate::queue::work::messages::Messages;

/// One thing that holds messages back.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Obstacle {
    /// A stable name for the kind of obstacle.
    pub code: &'static str,
    /// In plain words, with the numbers that matter.
    pub text: String,
}

/// Empty if messages are flowing. `alarm` is the broker's shortage, if it has one.
pub(crate) fn obstacles_in(queue: &Queue, alarm: Option<&str>) -> Vec<Obstacle> {
    let mut found = Vec::new();
    let mut note = |code, text| found.push(Obstacle { code, text });
    queue.read(|state| {
        if let Some(shortage) = alarm {
            note("alarm", format!("publishers are held, because the broker is {shortage}"));
        }
        let ready = state.ready().count;
        let messages = state.work().map(|work| &work.messages);
        if ready + messages.map_or(0, |messages| messages.logs.unacked().count) == 0 {
            note("empty", "the queue is empty: nothing is being routed to it, or its consumers keep up".into());
        }
        if state.base.consumers.is_empty() {
            note("no_consumer", "the queue has no consumer".into());
        }
        if ready > 0 {
            check_consumers(&state.base.consumers, &mut note);
        }
        if let Some(messages) = messages {
            check_messages(messages, ready, &mut note);
        }
    });
    found
}

fn check_consumers(consumers: &Consumers, note: &mut impl FnMut(&'static str, String)) {
    let mut note_those = |code, is_so: fn(&Consumer, bool) -> bool, what: &str| {
        let count = consumers.iter().filter(|(consumer, is_active)| is_so(consumer, *is_active)).count();
        if count > 0 {
            note(code, format!("{count} of {} consumers {what}", consumers.len()));
        }
    };
    note_those(
        "prefetch_full",
        |consumer, is_active| is_active && !consumer.is_within_prefetch(),
        "hold as many unacknowledged messages as their prefetch allows",
    );
    note_those(
        "channel_full",
        |consumer, is_active| is_active && consumer.is_within_prefetch() && !consumer.has_credit(),
        "are on a channel that has reached its global prefetch or max_unacked",
    );
    note_those(
        "not_reading",
        |consumer, is_active| is_active && consumer.has_credit() && !consumer.has_room(),
        "are not reading from their connection as fast as it is written",
    );
    note_those("single_active_consumer", |_, is_active| !is_active, "stand by for the single active one");
}

fn check_messages(messages: &Messages, ready: u64, note: &mut impl FnMut(&'static str, String)) {
    if let Some(order) = &messages.key_order
        && let keys @ 1.. = order.blocked_keys()
    {
        let header = &order.header;
        let text = format!(
            "{keys} values of the header `{header}` wait for their earlier message to be settled; the queue looks \
             {MOST_AHEAD} messages ahead for others"
        );
        note("waiting_on_key", text);
    }
    let retries = messages.retries.len();
    if retries > 0 {
        note("waiting_for_retry", format!("{retries} messages wait for a delayed retry"));
    }
    let kept = messages.dead_letters.kept();
    if kept > 0 {
        note("dead_letters_kept", format!("{kept} dead letters are kept, because their target is missing or full"));
    }
    let delivered = messages.logs.unacked().count.saturating_sub(retries);
    if ready == 0 && delivered > 0 {
        note("all_unacked", format!("{delivered} messages have been delivered, and wait to be acknowledged"));
    }
}
