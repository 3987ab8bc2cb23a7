//! What other settings would do to the messages that a queue holds now.

use leveret_store::Tally;

use super::settings::{Overflow, Settings};
use super::{Queue, TtlReach};
use crate::Millis;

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

/// The new limit, if it is lower than the old one.
fn lowered(new: Option<u64>, old: Option<u64>) -> Option<u64> {
    new.filter(|new| old.is_none_or(|old| *new < old))
}

impl Queue {
    pub(crate) fn forecast(&self, new: &Settings, reach: TtlReach, now: Millis) -> Forecast {
        let inner = self.inner.lock();
        let Some(state) = inner.as_ref().map(|inner| &inner.state).filter(|state| state.settings != *new) else {
            return Forecast::default();
        };
        let (old, ready, soon) = (&state.settings, state.lanes.ready(), now + SOON_MS);
        let expired_before = |new, old| lowered(new, old).map_or(0, |age| soon.saturating_sub(age));
        // A stream drops whole segments, so some of these would last until more is published.
        if state.stream.is_some() {
            let most = Tally { count: u64::MAX, weight: lowered(new.max_bytes, old.max_bytes).unwrap_or(u64::MAX) };
            let threat = Threat { ready, expired_before: expired_before(new.max_age, old.max_age), most };
            return Forecast { destroyed: 0, threat: Some(threat) };
        }
        let is_unused = state.consumers.is_empty();
        if is_unused && lowered(new.unused_ttl, old.unused_ttl).is_some_and(|ttl| ttl <= SOON_MS) {
            return Forecast { destroyed: state.message_count(), threat: None };
        }

        let gives_up = new.dead_letter_exchange.is_some() && !new.keeps_undeliverable_dead_letters;
        let limit = |most: Option<u64>| most.filter(|_| new.overflow == Overflow::DropHead).unwrap_or(u64::MAX);
        let threat = Threat {
            ready,
            expired_before: if reach == TtlReach::Backlog {
                expired_before(new.message_ttl, old.message_ttl)
            } else {
                0
            },
            most: Tally { count: limit(new.max_length), weight: limit(new.max_bytes) },
        };
        Forecast { destroyed: if gives_up { state.dead_letters.kept() } else { 0 }, threat: Some(threat) }
    }
}
