//! What other settings would do to the messages that a queue holds now.
//!
//! Those that a consumer holds are that consumer's to settle, and count only if they could not survive a return.

use leveret_store::{Millis, Tally, Timestamp};

use crate::model::queue_settings::{QueueSettings, TtlReach};
use crate::queue::Queue;
use crate::queue::base::QueueBase;
use crate::queue::state::Variant;
use crate::queue::stream::Stream;
use crate::queue::work::WorkQueue;
use crate::queue::work::length_limit::LengthLimit;

/// What goes this soon after a change counts as going with it. Otherwise a time to live of 86 milliseconds, typed for
/// a day, could pass while the backlog is fresh.
const SOON: Millis = Millis::new(3000);
const UNLIMITED: Tally = Tally { count: u64::MAX, body_bytes: u64::MAX };

#[derive(Default)]
pub(crate) struct Forecast {
    /// Those that would go without being dead-lettered.
    pub(crate) destroyed: u64,
    /// Those that are not ready now, and would expire when they come back.
    pub(crate) expired_on_return: u64,
    /// What may remove ready messages. They have to be read to know how many.
    pub(crate) threat: Option<Threat>,
    /// Whether the same messages would go as before, and only the way that they take is new. Those that find a queue
    /// are then no loss.
    pub(crate) only_reroutes: bool,
}

/// A shorter time to live or a lower limit.
pub(crate) struct Threat {
    pub(crate) ready: Tally,
    /// How many wait for a retry, and will be ready again.
    pub(crate) returning: u64,
    /// Messages that arrived before this would expire.
    pub(crate) expired_before: Timestamp,
    /// What is beyond this would be pushed out.
    pub(crate) most: Tally,
}

impl Forecast {
    pub(crate) fn of(queue: &Queue, new: &QueueSettings, reach: TtlReach, now: Timestamp) -> Self {
        let forecast = queue.read(|state| match &state.variant {
            _ if state.base.settings == *new => Self::default(),
            Variant::Stream(stream) => of_stream(stream, &state.base.settings, new, now),
            Variant::Work(work) => of_work_queue(work, &state.base, new, reach, now),
        });
        forecast.unwrap_or_default()
    }

    /// Whether anything could go, as far as that can be told without reading messages.
    pub(crate) fn is_risky(&self) -> bool {
        let is_real = |Threat { ready, returning, expired_before, most }: &Threat| {
            let may_expire = ready.count > 0 && *expired_before > Timestamp::EPOCH;
            may_expire || ready.count + returning > most.count || ready.body_bytes > most.body_bytes
        };
        self.destroyed + self.expired_on_return > 0 || self.threat.as_ref().is_some_and(is_real)
    }
}

/// The new limit, if it is lower than the old one.
fn lowered<T: Ord + Copy>(new: Option<T>, old: Option<T>) -> Option<T> {
    new.filter(|new| old.is_none_or(|old| *new < old))
}

fn expired_before(age: Option<Millis>, now: Timestamp) -> Timestamp {
    age.map_or(Timestamp::EPOCH, |age| now + SOON - age)
}

/// A stream drops whole segments, so some of what this counts would last until more is published.
fn of_stream(stream: &Stream, old: &QueueSettings, new: &QueueSettings, now: Timestamp) -> Forecast {
    let threat = Threat {
        ready: stream.log.ready(),
        returning: 0,
        expired_before: expired_before(lowered(new.max_age, old.max_age), now),
        most: Tally { body_bytes: lowered(new.max_bytes, old.max_bytes).unwrap_or(u64::MAX), ..UNLIMITED },
    };
    Forecast { threat: Some(threat), ..Forecast::default() }
}

fn of_work_queue(work: &WorkQueue, base: &QueueBase, new: &QueueSettings, reach: TtlReach, now: Timestamp) -> Forecast {
    let old = &base.settings;
    let messages = &work.messages;
    if lowered(new.unused_ttl, old.unused_ttl).is_some_and(|ttl| base.consumers.is_empty() || ttl <= SOON) {
        return Forecast { destroyed: work.message_count(), ..Forecast::default() };
    }

    let reroutes = old.dead_letter_exchange.is_some() && !new.has_same_dead_letter_target(old);
    let lowered_ttl = lowered(new.message_ttl, old.message_ttl).filter(|_| reach == TtlReach::Backlog);
    let harmful_ttl = if reroutes { new.message_ttl } else { lowered_ttl };
    let waiting = messages.retries.len();
    let (expired_on_return, returning) = match harmful_ttl {
        Some(ttl) if ttl <= SOON => (messages.logs.unacked().count, 0),
        // Their ages are not known without reading them.
        Some(_) => (waiting, 0),
        None => (0, waiting),
    };
    let most_kept = |settings| LengthLimit::of(settings, base.queue_type).and_then(|limit| limit.most_kept());
    let new_limit = most_kept(new).filter(|most| Some(*most) != most_kept(old));
    // With no consumer, as in a queue that only delays messages, all of them will take the new way in time.
    let all_expire = reroutes && harmful_ttl.is_some() && base.consumers.is_empty();
    let threat = Threat {
        ready: messages.logs.ready(),
        returning,
        expired_before: if all_expire { Timestamp::NEVER } else { expired_before(harmful_ttl, now) },
        most: new_limit.unwrap_or(UNLIMITED),
    };
    let gives_up = new.dead_letter_exchange.is_some() && !new.keeps_undeliverable_dead_letters;
    Forecast {
        destroyed: if gives_up { messages.dead_letters.kept() } else { 0 },
        expired_on_return,
        threat: Some(threat),
        only_reroutes: lowered_ttl.is_none() && new_limit.is_none(),
    }
}
