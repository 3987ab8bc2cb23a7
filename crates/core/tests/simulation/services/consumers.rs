//! Push consumers, each on a channel of its own, and the checks on what they are given.

use leveret_core::model::arguments::Arguments;
use leveret_core::model::delivery::{ConsumerId, Delivery, DeliveryTag, RequeueCause, Settlement};
use leveret_core::session::consuming::{ConsumeRequest, Consuming, Outlet};
use leveret_core::session::inbox::Incoming;
use leveret_store::{Position, Timestamp};

use super::Services;
use super::events::Event;
use super::record::State;
use crate::fixtures::{id_of, returns_of};

const MOST_CONSUMERS: usize = 4;

pub(super) struct Consumer {
    channel: Consuming,
    number: u16,
    pub(super) queue: usize,
    /// `None` if it does not ack.
    prefetch: Option<u16>,
    held: Vec<Received>,
    /// The last message that it was the first to get.
    last_new_id: u64,
}

#[derive(Clone, Copy, Debug)]
struct Received {
    tag: DeliveryTag,
    id: u64,
    redelivered: bool,
    returns: u32,
}

impl Consumer {
    pub(super) fn has_credit(&self) -> bool {
        self.prefetch.is_none_or(|most| self.held.len() < most.into())
    }
}

/// What stands in for the socket.
fn collect_into(received: &mut Vec<Received>) -> impl FnMut(&str, DeliveryTag, &Delivery) {
    |_, tag, delivery| {
        let id = id_of(&delivery.message);
        received.push(Received { tag, id, redelivered: delivery.redelivered, returns: returns_of(delivery) });
    }
}

impl Services {
    pub(super) fn start_consumer(&mut self, queue: usize) {
        if self.consumers.len() == MOST_CONSUMERS {
            return;
        }
        let now = self.now();
        let number = self.next_channel;
        self.next_channel += 1;
        let prefetch = (self.rng.u8(..8) > 0).then(|| self.rng.u16(1..8));
        let mut channel = Consuming::open(&self.session, number).unwrap();
        channel.set_prefetch(&self.session, prefetch.unwrap_or(0), false, now);
        let request = ConsumeRequest {
            queue: self.ledger.queues[queue].rules.name,
            tag: "consumer",
            no_ack: prefetch.is_none(),
            exclusive: false,
            arguments: Arguments::default(),
        };
        channel.consume(&self.session, request, now).unwrap();
        self.consumers.push(Consumer { channel, number, queue, prefetch, held: Vec::new(), last_new_id: 0 });
    }

    /// Closes a channel, whose messages go back.
    pub(super) fn close_random_consumer(&mut self) {
        let Some(index) = self.rng.choice(0..self.consumers.len()) else { return };
        self.catch_up();
        let now = self.now();
        let mut received = Vec::new();
        let mut outlet =
            Outlet { session: &self.session, inbox: &mut self.inbox, now, send: collect_into(&mut received) };
        self.consumers[index].channel.cancel_all(&mut outlet);
        drop(outlet);
        for delivery in received {
            // A client that is closing its channel discards what still arrives on it.
            self.check_delivery(index, delivery, false);
        }

        let mut consumer = self.consumers.remove(index);
        consumer.channel.release(&self.session, now);
        let cause = if self.session.broker().is_stopping() { RequeueCause::Blameless } else { RequeueCause::Failed };
        for held in consumer.held {
            let (record, rules) = self.ledger.queues[consumer.queue].find(held.id, "to a consumer");
            record.settle(Settlement::Requeue(cause), rules, now);
            self.ledger.events.count(Event::RequeuedByClose);
        }
    }

    pub(super) fn settle_some(&mut self) {
        let Some(index) = self.rng.choice(0..self.consumers.len()) else { return };
        let now = self.now();
        let consumer = &mut self.consumers[index];
        consumer.held.retain(|held| {
            let how = match self.rng.u8(..10) {
                0..3 => Settlement::Ack,
                3..5 => Settlement::Requeue(RequeueCause::Failed),
                5..7 => Settlement::Requeue(RequeueCause::Declined),
                7 => Settlement::Discard,
                _ => return true,
            };
            if how == Settlement::Ack {
                self.ledger.events.count(Event::Acked);
            }
            consumer.channel.settle(held.tag, false, how).unwrap();
            let (record, rules) = self.ledger.queues[consumer.queue].find(held.id, "to a consumer");
            record.settle(how, rules, now);
            false
        });
        consumer.channel.flush_settlements(&self.session, now);
    }

    /// Takes all that may be sent by now.
    pub(super) fn receive(&mut self) {
        let now = self.now();
        let synced = self.store().synced();
        while let Some(id) = self.receive_round(synced) {
            let index = self.consumer_on(id.channel);
            self.consumers[index].channel.resume(id, now);
        }
        self.inbox.release_memory();
        match self.inbox.awaited_position() {
            Some(_) => self.ledger.events.count(Event::DeliveryWaitedForSync),
            None => self.inbox_emptied_at = now,
        }
    }

    /// At a crash, shows the ledger what had left the queues. Without an ack, that is gone though nobody has seen it.
    pub(super) fn empty_inbox(&mut self) {
        self.receive_round(self.store().synced());
        self.receive_round(self.store().written());
    }

    fn consumer_on(&self, channel: u16) -> usize {
        self.consumers.iter().position(|consumer| consumer.number == channel).expect("mail for a closed channel")
    }

    /// Stops at a consumer that has found the mailbox full.
    fn receive_round(&mut self, synced: Position) -> Option<ConsumerId> {
        let now = self.now();
        self.inbox.begin_round();
        loop {
            let batch = match self.inbox.next(synced)? {
                Incoming::Deliveries(batch) => batch,
                Incoming::Stalled(stalled) => return Some(stalled),
            };
            let Some(consumer) = batch.consumer() else { continue };
            let index = self.consumer_on(consumer.channel);
            let mut received = Vec::new();
            let send = collect_into(&mut received);
            let mut outlet = Outlet { session: &self.session, inbox: &mut self.inbox, now, send };
            self.consumers[index].channel.deliver(batch, &mut outlet);
            drop(outlet);
            for delivery in received {
                let (record, rules) =
                    self.ledger.queues[self.consumers[index].queue].find(delivery.id, "to a consumer");
                assert!(!rules.is_quorum || record.confirmed_at <= synced, "sent before its sync: {record:?}");
                self.check_delivery(index, delivery, synced <= self.store().synced());
            }
        }
    }

    fn check_delivery(&mut self, consumer: usize, delivery: Received, is_seen: bool) {
        let now = self.now();
        let consumer = &mut self.consumers[consumer];
        let (record, rules) = self.ledger.queues[consumer.queue].find(delivery.id, "to a consumer");
        let require =
            |holds: bool, fault: &str| assert!(holds, "{fault} at {now:?}: {delivery:?}\n{record:?}\n{rules:?}");
        require(record.facts.state == State::Queued, "data lost or invented: not in the queue");
        require(consumer.has_credit(), "beyond the prefetch");
        require(record.deadline(rules) >= self.inbox_emptied_at, "expired");
        require(record.facts.earliest_retry <= now, "data lost, or retried early");
        require(delivery.redelivered || !record.was_delivered, "data lost about an earlier delivery");
        require(delivery.redelivered || delivery.id > consumer.last_new_id, "out of order");
        if rules.counts_returns() {
            let possible = record.facts.least_returns..=record.most_returns;
            require(possible.contains(&delivery.returns), "data lost, or returns miscounted");
            record.facts.least_returns = delivery.returns;
            record.most_returns = delivery.returns;
        }

        if record.facts.earliest_retry != Timestamp::EPOCH {
            self.ledger.events.count(if record.has_seen_restart { Event::RetriedAfterRestart } else { Event::Retried });
        }
        if !delivery.redelivered {
            consumer.last_new_id = delivery.id;
        }
        record.note_alive();
        record.was_delivered |= is_seen;
        record.has_seen_restart = false;
        record.facts.earliest_retry = Timestamp::EPOCH;
        if consumer.prefetch.is_some() {
            record.facts.state = State::Held;
            consumer.held.push(delivery);
        } else {
            record.facts.state = State::Finished;
            self.ledger.events.count(Event::DeliveredWithoutAck);
        }
    }
}
