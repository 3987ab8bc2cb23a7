//! What is known of one message: where it is, and what may have become of it since it was last seen.

use std::collections::BTreeSet;

use leveret_core::model::delivery::{RequeueCause, Settlement};
use leveret_store::{Millis, Position, Timestamp};

use super::events::Event;
use super::rules::Rules;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// Ready, waiting for a retry, or in a consumer's inbox. It may also have died, if it has a reason to.
    Queued,
    /// A consumer has it.
    Held,
    /// It is not in its queue any more, and the dead-letter queue is the only place for it.
    Dying,
    /// It is nowhere.
    Finished,
}

/// What the broker must remember of a message, once that is synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Facts {
    pub(super) state: State,
    /// A crash can undo returns, so the count is known only within bounds.
    pub(super) least_returns: u32,
    pub(super) earliest_retry: Timestamp,
}

#[derive(Clone, Debug)]
pub(super) struct Record {
    pub(super) arrived_at: Timestamp,
    pub(super) own_ttl: Millis,
    pub(super) is_stored: bool,
    pub(super) is_refused: bool,
    /// As its publisher was told.
    pub(super) confirmed_at: Position,
    pub(super) facts: Facts,
    pub(super) most_returns: u32,
    pub(super) latest_retry: Timestamp,
    pub(super) was_delivered: bool,
    /// Whether the broker has restarted since its last delivery.
    pub(super) has_seen_restart: bool,
    /// The ways in which it may have died since it was last seen alive.
    pub(super) reasons_to_die: BTreeSet<Event>,
    /// Whether a restart may have lost it, or found it finished, since it was last seen alive.
    pub(super) may_be_gone: bool,
    /// Whether a consumer has acked it, for all that a crash may undo that.
    pub(super) was_acked: bool,
    journalled: Facts,
    journalled_at: Position,
    synced: Facts,
}

impl Record {
    pub(super) fn new(arrived_at: Timestamp, own_ttl: Millis, is_stored: bool) -> Self {
        let facts = Facts { state: State::Queued, least_returns: 0, earliest_retry: Timestamp::EPOCH };
        Self {
            arrived_at,
            own_ttl,
            is_stored,
            is_refused: false,
            confirmed_at: Position::default(),
            facts,
            most_returns: 0,
            latest_retry: Timestamp::EPOCH,
            was_delivered: false,
            has_seen_restart: false,
            reasons_to_die: BTreeSet::new(),
            may_be_gone: false,
            was_acked: false,
            journalled: facts,
            journalled_at: Position::default(),
            synced: facts,
        }
    }

    pub(super) fn deadline(&self, rules: &Rules) -> Timestamp {
        rules.deadline(self.arrived_at).min(self.arrived_at + self.own_ttl)
    }

    /// Follows the journal, in which the present facts will be durable at `written`.
    pub(super) fn note_journal(&mut self, written: Position, synced: Position) {
        if self.journalled_at <= synced {
            self.synced = self.journalled;
        }
        if self.journalled != self.facts {
            self.journalled = self.facts;
            self.journalled_at = written;
        }
        if self.journalled_at <= synced {
            self.synced = self.journalled;
        }
    }

    /// Whether not even a crash may bring it back.
    pub(super) fn is_finished_for_good(&self) -> bool {
        self.synced.state == State::Finished
    }

    pub(super) fn note_alive(&mut self) {
        self.reasons_to_die.clear();
        self.may_be_gone = false;
        self.was_acked = false;
    }

    pub(super) fn die(&mut self, reason: Event, rules: &Rules) {
        self.reasons_to_die.insert(reason);
        self.facts.state = if rules.has_dead_letter_exchange { State::Dying } else { State::Finished };
    }

    pub(super) fn settle(&mut self, how: Settlement, rules: &Rules, now: Timestamp) {
        match how {
            Settlement::Ack => {
                self.facts.state = State::Finished;
                self.was_acked = true;
            }
            Settlement::Discard => self.die(Event::DeadByRejection, rules),
            Settlement::Requeue(cause) => self.requeue(cause, rules, now),
        }
    }

    fn requeue(&mut self, cause: RequeueCause, rules: &Rules, now: Timestamp) {
        self.facts.state = State::Queued;
        if cause == RequeueCause::Blameless || !rules.counts_returns() {
            return;
        }
        let limit = rules.delivery_limit().unwrap_or(u32::MAX);
        if self.facts.least_returns >= limit {
            return self.die(Event::DeadByDeliveryLimit, rules);
        }
        if self.most_returns >= limit {
            self.reasons_to_die.insert(Event::DeadByDeliveryLimit);
        } else {
            self.facts.least_returns += 1;
            self.facts.earliest_retry = rules.retry_at(self.facts.least_returns, cause, now);
        }
        self.most_returns += 1;
        self.latest_retry = self.latest_retry.max(rules.retry_at(self.most_returns, cause, now));
    }

    /// The broker has stopped with the journal `synced` this far.
    pub(super) fn restart(&mut self, synced: Position) {
        let is_lost = !self.is_stored || self.is_refused;
        self.may_be_gone |= is_lost || self.confirmed_at > synced || self.facts.state == State::Finished;
        self.facts = Facts { state: if is_lost { State::Dying } else { State::Queued }, ..self.synced };
        self.has_seen_restart = true;
        self.confirmed_at = Position::default();
        self.journalled = self.facts;
        self.journalled_at = Position::default();
        self.synced = self.facts;
    }
}
