//! Lets the broker finish all that is due, and then accounts for every message.

use std::sync::atomic::Ordering::Relaxed;

use leveret_core::model::message::Message;
use leveret_core::model::names::Kind;
use leveret_store::StoreError;

use super::Services;
use super::events::Event;
use super::record::State;
use crate::fixtures::{id_of, read_all};
use crate::model::DEAD;

/// With no memory to spare, each dead letter takes several rounds.
const MOST_ROUNDS: usize = 20_000;
const MOST_TIMERS_PER_ROUND: usize = 100;

fn header(message: &Message, key: &str) -> String {
    let value = message.parts().headers().get(key.as_bytes()).and_then(|value| value.as_string());
    String::from_utf8_lossy(value.unwrap_or_default()).into()
}

impl Services {
    pub(super) fn audit(&mut self) -> Result<(), StoreError> {
        self.come_to_rest()?;
        // All the reading comes first, so that a failure of the disk leaves the ledger as it was.
        let (_, dead_letters) = read_all(&self.session, Kind::Queue, DEAD)?;
        let mut ready = Vec::new();
        for account in &self.ledger.queues {
            let (_, found) = read_all(&self.session, Kind::Queue, account.rules.name)?;
            ready.push(Vec::from_iter(found.iter().map(|found| id_of(&found.message))));
        }

        for found in &dead_letters {
            self.check_dead_letter(&found.message);
        }
        let _ = self.session.purge_queue(DEAD, self.now()).unwrap();
        for (queue, ready) in ready.iter().enumerate() {
            self.check_ready(queue, ready);
            self.check_absent(queue, ready);
        }
        self.note_journal();
        Ok(())
    }

    /// Does the work of the timers and of the store's threads, until there is none.
    fn come_to_rest(&mut self) -> Result<(), StoreError> {
        let store = self.store();
        for _ in 0..MOST_ROUNDS {
            let is_timer_due = (0..MOST_TIMERS_PER_ROUND).all(|_| self.session.broker().fire_timer());
            self.catch_up();
            if store.load()? || store.flush()? || is_timer_due {
                continue;
            }
            let has_dead_letters = (0..self.ledger.queues.len()).any(|queue| self.report(queue).dead_letters > 0);
            if !has_dead_letters && store.written() <= store.synced() {
                return Ok(());
            }
            // Dead letters pause while the store is behind. And if a flush has failed earlier, these say so.
            store.spill()?;
            store.checkpoint()?;
            self.time.fetch_add(5, Relaxed);
        }
        panic!("the broker never comes to rest");
    }

    fn check_dead_letter(&mut self, letter: &Message) {
        let id = id_of(letter);
        let origin = header(letter, "x-first-death-queue");
        let reason = header(letter, "x-first-death-reason");
        let account = self.ledger.queues.iter_mut().find(|account| account.rules.name == origin).unwrap();
        let (record, rules) = account.find(id, "as a dead letter");
        let mut reasons = record.reasons_to_die.iter();
        let Some(event) = reasons.find(|event| event.death_reason().is_some_and(|known| known.as_str() == reason))
        else {
            panic!("{id} has died as {reason} without cause: {record:?}\n{rules:?}");
        };
        assert!(rules.has_dead_letter_exchange && record.facts.state != State::Held, "{id} is dead: {record:?}");
        self.ledger.events.count(*event);
        record.facts.state = State::Finished;
    }

    /// The messages that are `ready` must be in order, and must have no business elsewhere.
    fn check_ready(&mut self, queue: usize, ready: &[u64]) {
        let now = self.now();
        let report = self.report(queue);
        let account = &mut self.ledger.queues[queue];
        let name = account.rules.name;
        assert!(ready.is_sorted_by(|first, second| first < second), "{name} is out of order: {ready:?}");
        assert!(account.rules.drops_beyond().is_none_or(|most| ready.len() as u64 <= most), "{name} is too long");
        assert!(report.ready.count == ready.len() as u64, "data lost: {name} counts messages that it lacks");
        for id in ready {
            let (record, rules) = account.find(*id, "in its queue");
            assert!(record.facts.state == State::Queued, "data lost or invented: {id} is ready: {record:?}\n{rules:?}");
            // Messages expire only at the front.
            if *id == ready[0] {
                assert!(record.deadline(rules) > now, "{id} has not expired at {now:?}: {record:?}\n{rules:?}");
                if record.arrived_at + rules.ttl() <= now {
                    self.ledger.events.count(Event::SparedByLongerTtl);
                }
            }
            if record.was_acked {
                self.ledger.events.count(Event::AckUndoneByCrash);
            }
            record.note_alive();
        }
        for consumer in self.consumers.iter().filter(|consumer| consumer.queue == queue && !ready.is_empty()) {
            assert!(!consumer.has_credit(), "{name} keeps {ready:?} from a consumer with credit");
            self.ledger.events.count(Event::PrefetchHeldBack);
        }
        account.note_reasons_to_die(now);
    }

    /// Each message that is neither `ready` nor a dead letter must be held, be waiting for a retry, or have left for
    /// a reason.
    fn check_absent(&mut self, queue: usize, ready: &[u64]) {
        let now = self.now();
        let report = self.report(queue);
        let account = &mut self.ledger.queues[queue];
        let rules = &account.rules;
        let mut held = 0;
        let mut least_waiting = 0;
        let mut most_waiting = 0;
        for (id, record) in account.messages.iter_mut().filter(|(id, _)| !ready.contains(id)) {
            let may_be_dropped = !rules.has_dead_letter_exchange && !record.reasons_to_die.is_empty();
            let may_have_left = may_be_dropped || record.may_be_gone;
            match record.facts.state {
                State::Finished => {}
                State::Held => held += 1,
                State::Queued if record.latest_retry > now && report.waiting_for_retry > 0 => {
                    least_waiting += u64::from(!may_have_left);
                    most_waiting += 1;
                }
                State::Queued | State::Dying => {
                    assert!(may_have_left, "data lost: {id} is nowhere at {now:?}: {record:?}\n{rules:?}");
                    if !record.may_be_gone {
                        self.ledger.events.count(Event::DroppedWithoutExchange);
                    }
                    record.facts.state = State::Finished;
                }
            }
        }
        let waiting = report.waiting_for_retry;
        assert!(
            (least_waiting..=most_waiting).contains(&waiting),
            "data lost or invented: {waiting} wait for a retry, not {least_waiting} to {most_waiting}: {rules:?}"
        );
        assert_eq!(report.unacked.count, held + waiting, "unacknowledged in {}", rules.name);
    }
}
