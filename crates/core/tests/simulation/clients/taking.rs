//! The operations that take messages out: gets, settlements, transactions and an operator's removals.

use std::task::{Poll, Waker};

use leveret_core::inspect::browse::removal::{Destination, Outcome};
use leveret_core::model::delivery::{ConsumerId, Delivery, DeliveryTag, EntryId, RequeueCause, Settlement};
use leveret_core::session::transaction::Transaction;
use leveret_store::Position;

use super::Clients;
use crate::fixtures::{NAMES, id_of, returns_of};
use crate::model::{DEAD, Flavour, Receipt, State};

fn tag_of(receipt: Receipt) -> Option<DeliveryTag> {
    if let Receipt::Tag(tag) = receipt { Some(tag) } else { None }
}

fn entry_of(receipt: Receipt) -> Option<EntryId> {
    if let Receipt::Entry(entry) = receipt { Some(entry) } else { None }
}

impl Clients {
    /// Gets a message on the channel, or straight from the queue.
    fn fetch(&mut self, name: &str, no_ack: bool) -> Poll<Option<(Delivery, Receipt)>> {
        let now = self.now();
        if self.rng.bool() {
            let got = self.channel.get(&self.session, name, no_ack, now, Waker::noop()).unwrap();
            return got.map(|got| got.map(|got| (got.delivery, Receipt::Tag(got.tag))));
        }
        let got = self.queue(name).get(ConsumerId { channel: 0, slot: 0 }, no_ack, now, Waker::noop()).unwrap();
        got.map(|got| {
            got.map(|(delivery, _)| {
                let receipt = Receipt::Entry(delivery.entry);
                (delivery, receipt)
            })
        })
    }

    pub(super) fn get(&mut self, name: &str) -> Position {
        let no_ack = self.rng.u8(..4) == 0;
        self.model.queue(name).was_asked = true;
        let Poll::Ready(got) = self.fetch(name, no_ack) else { return Position::default() };
        let queue = self.model.queue(name);
        let counts_returns = queue.flavour == Flavour::Quorum;
        let expected = queue.entries.iter_mut().find(|entry| entry.state == State::Ready);
        let id = got.as_ref().map(|(delivery, _)| id_of(&delivery.message));
        assert!(id == expected.as_ref().map(|entry| entry.message.id), "data lost or out of order: {name} gave {id:?}");
        let Some(((delivery, receipt), entry)) = got.zip(expected) else { return Position::default() };

        let returns = returns_of(&delivery);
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
        entry.state = State::Held(receipt);
        entry.was_delivered = true;
        if no_ack {
            let id = entry.message.id;
            queue.remove(id);
        }
        self.record(Position::default());
        Position::default()
    }

    /// Settles some held messages in the model, and returns how. A few are held for long, to pin their segments.
    ///
    /// Only those are considered whose receipts `select` accepts.
    fn choose_settlements<T>(
        &mut self,
        name: &str,
        may_discard: bool,
        select: fn(Receipt) -> Option<T>,
    ) -> Vec<(T, Settlement)> {
        let mut chosen = Vec::new();
        let queue = self.model.queues.get_mut(name).unwrap();
        queue.entries.retain_mut(|entry| {
            let State::Held(receipt) = entry.state else { return true };
            let Some(receipt) = select(receipt) else { return true };
            let how = match self.rng.u8(..if entry.message.id % 16 == 0 { 100 } else { 10 }) {
                0..5 => Settlement::Ack,
                5 => Settlement::Requeue(RequeueCause::Failed),
                6 if may_discard => Settlement::Discard,
                _ => return true,
            };
            chosen.push((receipt, how));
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
        let now = self.now();
        let chosen = self.choose_settlements(name, may_discard && is_alone, entry_of);
        // Nobody waits for a settlement, but its position must be honest all the same. It does not cover the moves of
        // the dead letters, which follow.
        let effects = self.session.settle_got(&self.queue(name), chosen.into_iter(), now);
        self.keep_state(effects.durable_at);
        self.record(Position::default());

        for (tag, how) in self.choose_settlements(name, may_discard && is_alone, tag_of) {
            self.channel.settle(tag, false, how).unwrap();
        }
        self.channel.flush_settlements(&self.session, now);
        Position::default()
    }

    pub(super) fn transact(&mut self, name: &str) -> Position {
        let mut transaction = Transaction::default();
        for (tag, how) in self.choose_settlements(name, false, tag_of) {
            transaction.settle(&mut self.channel, tag, false, how).unwrap();
        }
        for _ in 0..2 {
            let batch = self.new_batch(name);
            assert!(transaction.publish(&self.session, batch).rest.unwrap().is_empty());
        }
        let now = self.now();
        let (committed, rest) = transaction.commit(&self.session, &mut self.channel, now);
        assert!(rest.is_none(), "one this small needs no outbox");
        committed.effects.durable_at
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
