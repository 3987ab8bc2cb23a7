//! The model: each queue's rules, and a record of each message that may still turn up.

use std::collections::BTreeMap;

use leveret_core::model::policy::Policy;
use leveret_store::{Position, Timestamp};

use super::events::{Event, Events};
use super::record::{Record, State};
use super::rules::Rules;

const QUEUES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Default)]
pub(crate) struct Ledger {
    pub(super) queues: Vec<Account>,
    pub(crate) events: Events,
}

/// One queue's part of the ledger.
#[derive(Clone)]
pub(super) struct Account {
    pub(super) rules: Rules,
    pub(super) unconfirmed_change: Option<UnconfirmedChange>,
    /// By id, which is the order of arrival.
    pub(super) messages: BTreeMap<u64, Record>,
}

/// A change of policy that a crash may yet undo.
#[derive(Clone)]
pub(super) struct UnconfirmedChange {
    pub(super) before: Rules,
    pub(super) confirmed_at: Position,
}

impl Ledger {
    pub(super) fn random(rng: &mut fastrand::Rng) -> Self {
        let account =
            |name| Account { rules: Rules::random(name, rng), unconfirmed_change: None, messages: BTreeMap::new() };
        Self { queues: QUEUES.map(account).into(), events: Events::default() }
    }
}

impl Account {
    /// Splits the borrow. Panics if the message should be nowhere.
    pub(super) fn find(&mut self, id: u64, place: &str) -> (&mut Record, &Rules) {
        let record = self.messages.get_mut(&id).filter(|record| record.facts.state != State::Finished);
        let name = self.rules.name;
        (record.unwrap_or_else(|| panic!("data lost or invented: {id} of {name} has come back {place}")), &self.rules)
    }

    /// Gives each queued message the reasons to die that it has at this moment.
    pub(super) fn note_reasons_to_die(&mut self, now: Timestamp) {
        let queued = self.messages.values_mut().rev().filter(|record| record.facts.state == State::Queued);
        for (younger, record) in queued.enumerate() {
            if self.rules.drops_beyond().is_some_and(|most| younger as u64 >= most) {
                record.reasons_to_die.insert(Event::DeadByDropHead);
            }
            if self.rules.deadline(record.arrived_at) <= now {
                record.reasons_to_die.insert(Event::DeadByQueueTtl);
            }
            if record.arrived_at + record.own_ttl <= now {
                record.reasons_to_die.insert(Event::DeadByOwnTtl);
            }
            // A queue that no longer counts returns does not look up a retry from before a restart.
            if record.has_seen_restart && !self.rules.counts_returns() {
                record.facts.earliest_retry = Timestamp::EPOCH;
            }
        }
    }

    /// Forgets what no crash can bring back, so that it counts as invented if it does turn up.
    pub(super) fn note_journal(&mut self, written: Position, synced: Position) {
        self.unconfirmed_change.take_if(|change| change.confirmed_at <= synced);
        self.messages.retain(|_, record| {
            record.note_journal(written, synced);
            !record.is_finished_for_good()
        });
    }

    /// Takes on the rules that go with the policy that a restart has `found`.
    pub(super) fn recognise_policy(&mut self, found: Option<&Policy>, events: &mut Events) {
        let change = self.unconfirmed_change.take();
        if self.rules.policy().as_ref() != found {
            let before = change.map(|change| change.before).filter(|before| before.policy().as_ref() == found);
            self.rules = before.unwrap_or_else(|| panic!("data lost: found {found:?}, expected {:?}", self.rules));
            events.count(Event::PolicyUndoneByCrash);
        }
    }
}
