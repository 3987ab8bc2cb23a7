//! What other settings would do to the messages that a queue holds now.

use leveret_store::Tally;

use super::Queue;
use super::settings::{Overflow, Settings};
use super::stream::Stream;
use crate::{Millis, NEVER};

/// What goes this soon after a change counts as going with it. Otherwise a time to live of 86 milliseconds, typed for
/// a day, could pass while the backlog is fresh.
const SOON_MS: Millis = 3000;

#[derive(Default)]
pub(crate) struct Forecast {
    /// Those that would go without being dead-lettered, and can be counted without reading them.
    pub(crate) destroyed: u64,
    pub(crate) threat: Option<Threat>,
}

/// A shorter time to live or a lower limit.
pub(crate) struct Threat {
    pub(crate) ready: Tally,
    /// Messages that arrived before this would expire.
    pub(crate) expired_before: Millis,
    /// What is beyond this would be pushed out.
    pub(crate) most: Tally,
}

fn is_shorter(new: Option<Millis>, old: Option<Millis>) -> bool {
    new.unwrap_or(NEVER) < old.unwrap_or(NEVER)
}

impl Queue {
    pub(crate) fn forecast(&self, new: &Settings, now: Millis) -> Forecast {
        let inner = self.inner.lock();
        let Some(state) = inner.as_ref().map(|inner| &inner.state).filter(|state| state.settings != *new) else {
            return Forecast::default();
        };
        let (old, ready, soon) = (&state.settings, state.lanes.ready(), now + SOON_MS);
        if state.stream.is_some() {
            let is_stricter = is_shorter(new.max_age, old.max_age) || is_shorter(new.max_bytes, old.max_bytes);
            let destroyed =
                if is_stricter { state.lanes.all[0].log.count_surplus(Stream::retention(new, soon)) } else { 0 };
            return Forecast { destroyed, threat: None };
        }
        let is_unused = state.consumers.is_empty();
        if is_unused && is_shorter(new.unused_ttl, old.unused_ttl) && new.unused_ttl <= Some(SOON_MS) {
            return Forecast { destroyed: state.message_count(), threat: None };
        }

        let gives_up = new.dead_letter_exchange.is_some() && !new.keeps_undeliverable_dead_letters;
        let shorter_ttl = new.message_ttl.filter(|_| is_shorter(new.message_ttl, old.message_ttl));
        let limit = |most: Option<u64>| most.filter(|_| new.overflow == Overflow::DropHead).unwrap_or(u64::MAX);
        let threat = Threat {
            ready,
            expired_before: shorter_ttl.map_or(0, |ttl| soon.saturating_sub(ttl)),
            most: Tally { count: limit(new.max_length), weight: limit(new.max_bytes) },
        };
        Forecast { destroyed: if gives_up { state.dead_letters.kept() } else { 0 }, threat: Some(threat) }
    }
}
