//! The operations that take messages out: gets, settlements, transactions and an operator's removals.

use std::task::{Poll, Waker};

use leveret_core::*;

use super::Clients;
use super::fixtures::{NAMES, id_of};
use crate::model::{DEAD, Flavour, State};

impl Clients {
    pub(super) fn get(&mut self, name: &str) -> Position {
        let (no_ack, consumer) = (self.rng.u8(..4) == 0, ConsumerId { channel: 1, slot: 0 });
        let Poll::Ready(got) = self.queue(name).get(consumer, no_ack, self.now(), Waker::noop()).unwrap() else {
            return Position::default();
        };
        let queue = self.model.queue(name);
        let counts_returns = queue.flavour == Flavour::Quorum;
        let expected = queue.entries.iter_mut().find(|entry| entry.state == State::Ready);
        let id = got.as_ref().map(|(delivery, _)| id_of(&delivery.message));
        assert!(id == expected.as_ref().map(|entry| entry.message.id), "data lost or out of order: {name} gave {id:?}");
        let Some(((delivery, _), entry)) = got.zip(expected) else { return Position::default() };

        let returns = if let Annotation::DeliveryCount(count) = delivery.annotation { count } else { 0 };
        if entry.has_seen_crash {
            assert!(
                (delivery.redelivered || !entry.was_delivered) && (!counts_returns || returns >= entry.returns),
                "data lost about earlier deliveries: {entry:?}"
            );
        } else {
            assert_eq!(
                (delivery.redelivered, returns),
                (entry.was_delivered, if counts_returns { entry.returns } else { 0 })
            );
        }
        (entry.state, entry.was_delivered) = (State::Held(delivery.ticket), true);
        if no_ack {
            let id = entry.message.id;
            queue.remove(id);
        }
        self.record(Position::default());
        Position::default()
    }

    /// Settles some held messages in the model, and returns how. A few are held for long, to pin their segments.
    fn choose_settlements(&mut self, name: &str, may_discard: bool) -> Vec<(Ticket, Option<ConsumerKey>, Settlement)> {
        let (queue, mut chosen) = (self.model.queues.get_mut(name).unwrap(), Vec::new());
        queue.entries.retain_mut(|entry| {
            let State::Held(ticket) = entry.state else { return true };
            let how = match self.rng.u8(..if entry.message.id % 16 == 0 { 100 } else { 10 }) {
                0..5 => Settlement::Ack,
                5 => Settlement::Requeue(Return::Failed),
                6 if may_discard => Settlement::Discard,
                _ => return true,
            };
            chosen.push((ticket, None, how));
            match how {
                Settlement::Requeue(_) => (entry.state, entry.returns) = (State::Ready, entry.returns + 1),
                Settlement::Discard if queue.dead_letters => {
                    entry.state = State::Dying;
                    queue.dying.push_back(entry.message.id);
                }
                _ => return false,
            }
            true
        });
        chosen
    }

    pub(super) fn settle(&mut self, name: &str) -> Position {
        // The model tells entries apart by id, so the dead-letter queue must not get the same message twice.
        let is_known = |id| {
            self.model.queues.iter().any(|(other, queue)| {
                (*other == DEAD || *other != name)
                    && queue
                        .entries
                        .iter()
                        .any(|entry| entry.message.id == id && (*other == DEAD || entry.state == State::Dying))
            })
        };
        let may_discard = self.model.queues[name]
            .entries
            .iter()
            .all(|entry| entry.state == State::Ready || !is_known(entry.message.id));
        // Nor is there any order between the dead letters of two queues, so only one has any on their way.
        let is_alone = self.model.queues.iter().all(|(other, queue)| *other == name || queue.dying.is_empty());
        let chosen = self.choose_settlements(name, may_discard && is_alone);
        // Nobody waits for a settlement, but its position must be honest all the same.
        let effects = self.queue(name).settle(chosen.iter().copied(), self.now());
        effects.durable_at
    }

    pub(super) fn transact(&mut self, name: &str) -> Position {
        let mut transaction = Transaction::default();
        let settlements = self.choose_settlements(name, false);
        for _ in 0..2 {
            let batch = self.new_batch(name);
            transaction.publish(&self.session, batch).unwrap();
        }
        transaction
            .commit(&self.session, 1, [(self.queue(name), settlements.into_iter())].into_iter(), self.now())
            .1
            .durable_at
    }

    /// Deletes some of the messages that were browsed earlier, or replays them if they are dead letters.
    pub(super) fn remove_found(&mut self) -> Position {
        let Some((name, browser, mut found)) = self.found.take() else { return Position::default() };
        if self.model.queues[name].flavour == Flavour::Stream {
            return Position::default();
        }
        let holds = |queue: &str, id| self.model.queues[queue].entries.iter().any(|entry| entry.message.id == id);
        found.retain(|found| {
            self.rng.bool()
                && (name != DEAD
                    || !NAMES
                        .iter()
                        .any(|other| self.model.queues.contains_key(other) && holds(other, id_of(&found.message))))
        });
        let destination = if name == DEAD { Destination::Origin } else { Destination::Nowhere };
        let (outcomes, effects) = browser.remove(&self.session, &found, destination, false).unwrap();
        for (id, outcome) in found.iter().map(|found| id_of(&found.message)).zip(outcomes) {
            let is_ready = self.model.queues[name].ready().any(|entry| entry.message.id == id);
            match outcome {
                Outcome::Deleted => assert_eq!((is_ready, self.model.queue(name).remove(id).id), (true, id)),
                Outcome::Moved(target) => {
                    let message = self.model.queue(name).remove(id);
                    assert_eq!((is_ready, message.died_in), (true, Some(&*target)));
                    self.model.queue(&target).push(message);
                }
                Outcome::Gone => assert!(!is_ready, "{id} is still in {name}"),
                Outcome::NoSuchQueue(target) => assert!(!self.model.queues.contains_key(&*target)),
                other => panic!("{other:?}"),
            }
        }
        effects.durable_at
    }
}
