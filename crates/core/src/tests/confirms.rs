//! When a publish is confirmed, and which publishes one confirm covers.

use std::ops::RangeInclusive;

use crate::model::delivery::DeliveryTag;
use crate::session::confirms::{Confirm, Confirms};
use crate::tests::harness::{Field, Outgoing, QUORUM, TestBroker, message, number, text};

struct Publisher {
    broker: TestBroker,
    confirms: Confirms,
}

impl Publisher {
    fn to_queue(arguments: &[Field<'_>]) -> Self {
        Self { broker: TestBroker::with_queue(arguments), confirms: Confirms::default() }
    }

    /// Returns the confirms that need no sync.
    fn send(&mut self, messages: &[Outgoing<'_>]) -> Vec<Confirm> {
        let mut at_once = Vec::new();
        self.confirms.add(&self.broker.send(messages), |confirm| at_once.push(confirm));
        at_once
    }

    fn take_durable(&mut self) -> Option<Confirm> {
        self.confirms.take_durable(self.broker.store().synced())
    }
}

fn ack(tags: RangeInclusive<u64>) -> Confirm {
    Confirm { tag: DeliveryTag(*tags.end()), count: tags.count() as u32, is_ack: true }
}

fn transient(body: &str) -> Outgoing<'_> {
    Outgoing { is_persistent: false, ..message(body) }
}

#[test]
fn persistent_messages_are_confirmed_together_after_the_sync() {
    let mut publisher = Publisher::to_queue(&[]);
    assert_eq!(publisher.send(&[message("1"), message("2")]), []);
    assert_eq!(publisher.send(&[message("3")]), []);
    assert_eq!(publisher.take_durable(), None);
    assert_eq!(publisher.confirms.unconfirmed(), 3);
    publisher.broker.sync();
    assert_eq!(publisher.take_durable(), Some(ack(1..=3)));
    assert_eq!(publisher.take_durable(), None);
    assert_eq!(publisher.confirms.unconfirmed(), 0);
}

#[test]
fn a_sync_confirms_nothing_that_was_published_after_it() {
    let mut publisher = Publisher::to_queue(&[]);
    publisher.send(&[message("1")]);
    publisher.broker.sync();
    publisher.send(&[message("2")]);
    assert_eq!(publisher.take_durable(), Some(ack(1..=1)));
    publisher.broker.sync();
    assert_eq!(publisher.take_durable(), Some(ack(2..=2)));
}

#[test]
fn transient_and_unroutable_messages_are_confirmed_at_once() {
    let mut publisher = Publisher::to_queue(&[]);
    let unroutable = Outgoing { routing_key: "nowhere", ..message("3") };
    assert_eq!(publisher.send(&[transient("1"), transient("2"), unroutable]), [ack(1..=3)]);
}

#[test]
fn an_early_confirm_never_covers_a_message_that_is_waiting() {
    let mut publisher = Publisher::to_queue(&[]);
    let batch = [transient("1"), transient("2"), message("3"), transient("4"), transient("5")];
    assert_eq!(publisher.send(&batch), [ack(1..=2), ack(4..=4), ack(5..=5)]);
    publisher.broker.sync();
    assert_eq!(publisher.take_durable(), Some(ack(3..=3)));
}

#[test]
fn a_quorum_queue_makes_a_transient_message_wait_too() {
    let mut publisher = Publisher::to_queue(&[QUORUM]);
    assert_eq!(publisher.send(&[transient("1")]), []);
    publisher.broker.sync();
    assert_eq!(publisher.take_durable(), Some(ack(1..=1)));
}

#[test]
fn a_refused_message_is_nacked_alone_and_at_once() {
    let mut publisher = Publisher::to_queue(&[number("x-max-length", 1), text("x-overflow", "reject-publish")]);
    assert_eq!(publisher.send(&[message("1"), message("2")]), [Confirm { is_ack: false, ..ack(2..=2) }]);
    publisher.broker.sync();
    assert_eq!(publisher.take_durable(), Some(ack(1..=1)));
}

#[test]
fn a_duplicate_is_confirmed_only_when_its_original_is_durable() {
    let mut publisher = Publisher::to_queue(&[number("x-dedup-window", 1000), text("x-dedup-header", "id")]);
    let headers = &[text("id", "same")];
    assert_eq!(publisher.send(&[Outgoing { headers, ..message("original") }]), []);
    assert_eq!(publisher.send(&[Outgoing { headers, ..message("duplicate") }]), []);
    assert_eq!(publisher.take_durable(), None);
    publisher.broker.sync();
    assert_eq!(publisher.take_durable(), Some(ack(1..=2)));
    assert_eq!(publisher.broker.drain("q"), ["original"]);
}

#[test]
fn a_confirmed_message_survives_a_crash_only_if_it_is_persistent() {
    let mut publisher = Publisher::to_queue(&[]);
    assert_eq!(publisher.send(&[transient("1"), message("2")]), [ack(1..=1)]);
    publisher.broker.sync();
    assert_eq!(publisher.take_durable(), Some(ack(2..=2)));
    assert_eq!(publisher.broker.crash_and_restart().drain("q"), ["2"]);
}
