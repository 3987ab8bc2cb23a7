//! What other settings would do to the messages that a queue holds now.
//!
//! Those that a consumer holds are that consumer's to settle, and count only if they could not survive a return.

use leveret_store::Tally;

use super::limits::Limits;
use super::settings::Settings;
use super::state::State;
use super::{Queue, TtlReach};
use crate::{Millis, NEVER};

/// What goes this soon after a change counts as going with it. Otherwise a time to live of 86 milliseconds, typed for
/// a day, could pass while the backlog is fresh.
const SOON_MS: Millis = 3000;
const UNLIMITED: Tally = Tally { count: u64::MAX, weight: u64::MAX };

#[derive(Default)]
pub(crate) struct Forecast {
    /// Those that would go without being dead-lettered.
    pub(crate) destroyed: u64,
    /// Those that are not ready now, and would expire when they come back.
    pub(crate) expired_on_return: u64,
    /// To the ready messages, which have to be read to be counted.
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
    pub(crate) expired_before: Millis,
    /// What is beyond this would be pushed out.
    pub(crate) most: Tally,
}

impl Forecast {
    /// Whether anything could go, as far as that can be told without reading messages.
    pub(crate) fn is_risky(&self) -> bool {
        let is_real = |Threat { ready, returning, expired_before, most }: &Threat| {
            ready.count > 0 && *expired_before > 0 || ready.count + returning > most.count || ready.weight > most.weight
        };
        self.destroyed + self.expired_on_return > 0 || self.threat.as_ref().is_some_and(is_real)
    }
}

/// The new limit, if it is lower than the old one.
fn lowered(new: Option<u64>, old: Option<u64>) -> Option<u64> {
    new.filter(|new| old.is_none_or(|old| *new < old))
}

fn expired_before(age: Option<Millis>, now: Millis) -> Millis {
    age.map_or(0, |age| (now + SOON_MS).saturating_sub(age))
}

/// A stream drops whole segments, so some of what this counts would last until more is published.
fn of_stream(state: &State, new: &Settings, now: Millis) -> Forecast {
    let old = &state.settings;
    let threat = Threat {
        ready: state.lanes.ready(),
        returning: 0,
        expired_before: expired_before(lowered(new.max_age, old.max_age), now),
        most: Tally { weight: lowered(new.max_bytes, old.max_bytes).unwrap_or(u64::MAX), ..UNLIMITED },
    };
    Forecast { threat: Some(threat), ..Forecast::default() }
}

fn of_work_queue(state: &State, new: &Settings, reach: TtlReach, now: Millis) -> Forecast {
    let old = &state.settings;
    if lowered(new.unused_ttl, old.unused_ttl).is_some_and(|ttl| state.consumers.is_empty() || ttl <= SOON_MS) {
        return Forecast { destroyed: state.message_count(), ..Forecast::default() };
    }

    let reroutes = old.dead_letter_exchange.is_some() && !new.has_same_dead_letter_target(old);
    let lowered_ttl = lowered(new.message_ttl, old.message_ttl).filter(|_| reach == TtlReach::Backlog);
    let harmful_ttl = if reroutes { new.message_ttl } else { lowered_ttl };
    let waiting = state.retries.len() as u64;
    let (expired_on_return, returning) = match harmful_ttl {
        Some(..=SOON_MS) => (state.lanes.held().count, 0),
        // Their ages are not known without reading them.
        Some(_) => (waiting, 0),
        None => (0, waiting),
    };
    let most_kept = |settings| Limits::of(settings, state.queue_type).and_then(|limits| limits.most_kept());
    let new_limit = most_kept(new).filter(|most| Some(*most) != most_kept(old));
    // With no consumer, as in a queue that only delays messages, all of them will take the new way in time.
    let all_expire = reroutes && harmful_ttl.is_some() && state.consumers.is_empty();
    let threat = Threat {
        ready: state.lanes.ready(),
        returning,
        expired_before: if all_expire { NEVER } else { expired_before(harmful_ttl, now) },
        most: new_limit.unwrap_or(UNLIMITED),
    };
    let gives_up = new.dead_letter_exchange.is_some() && !new.keeps_undeliverable_dead_letters;
    Forecast {
        destroyed: if gives_up { state.dead_letters.kept() } else { 0 },
        expired_on_return,
        threat: Some(threat),
        only_reroutes: lowered_ttl.is_none() && new_limit.is_none(),
    }
}

impl Queue {
    pub(crate) fn forecast(&self, new: &Settings, reach: TtlReach, now: Millis) -> Forecast {
        match self.inner.lock().as_ref().map(|inner| &inner.state).filter(|state| state.settings != *new) {
            None => Forecast::default(),
            Some(state) if state.stream.is_some() => of_stream(state, new, now),
            Some(state) => of_work_queue(state, new, reach, now),
        }
    }
}
