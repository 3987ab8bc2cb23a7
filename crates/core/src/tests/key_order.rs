//! Order per key. A message's key is the first letter of its body.

use crate::session::reconfigure::Reconfiguration;
use crate::tests::harness::{Field, NOTHING, Outgoing, TestBroker, arguments, message, number, text};

const BY_KEY: Field<'_> = text("x-group-header", "key");

fn publish_keyed(broker: &TestBroker, bodies: &[&str]) {
    for body in bodies {
        broker.send(&[Outgoing { headers: &[text("key", &body[..1])], ..message(body) }]);
    }
    broker.sync();
}

#[test]
fn keys_go_out_in_parallel_and_the_messages_of_one_key_one_at_a_time() {
    let broker = TestBroker::with_queue(&[BY_KEY]);
    let mut first = broker.consumer(0);
    let mut second = broker.consumer(0);
    publish_keyed(&broker, &["a1", "a2", "b1", "b2"]);
    assert_eq!(first.receive(), ["a1"]);
    assert_eq!(second.receive(), ["b1"]);
    assert_eq!(broker.ready("q"), 2);
    second.ack("b1");
    assert_eq!(first.receive(), ["b2"]);
    first.ack("a1");
    assert_eq!(second.receive(), ["a2"]);
}

#[test]
fn keys_take_turns() {
    let broker = TestBroker::with_queue(&[BY_KEY]);
    publish_keyed(&broker, &["a1", "a2", "a3", "b1", "b2", "c1"]);
    assert_eq!(broker.drain("q"), ["a1", "b1", "c1", "a2", "b2", "a3"]);
}

#[test]
fn messages_without_the_header_wait_for_nothing() {
    let broker = TestBroker::with_queue(&[BY_KEY]);
    publish_keyed(&broker, &["a1", "a2"]);
    broker.publish(&["x", "y"]);
    assert_eq!(broker.consumer(0).receive(), ["a1", "x", "y"]);
}

#[test]
fn a_requeued_message_is_again_the_first_of_its_key() {
    let broker = TestBroker::with_queue(&[BY_KEY]);
    publish_keyed(&broker, &["a1", "a2"]);
    let mut consumer = broker.consumer(0);
    assert_eq!(consumer.receive(), ["a1"]);
    consumer.nack("a1");
    assert_eq!(consumer.receive(), ["a1"]);
    consumer.close();
    assert_eq!(broker.drain("q"), ["a1", "a2"]);
}

#[test]
fn a_message_that_waits_for_a_retry_holds_up_only_its_own_key() {
    let broker =
        TestBroker::with_queue(&[BY_KEY, text("x-delayed-retry-type", "all"), number("x-delayed-retry-min", 1000)]);
    publish_keyed(&broker, &["a1", "a2", "b1", "b2"]);
    let mut consumer = broker.consumer(0);
    assert_eq!(consumer.receive(), ["a1", "b1"]);
    consumer.nack("a1");
    consumer.ack("b1");
    assert_eq!(consumer.receive(), ["b2"]);
    broker.advance(1000);
    assert_eq!(consumer.receive(), ["a1"]);
    consumer.ack("a1");
    assert_eq!(consumer.receive(), ["a2"]);
}

#[test]
fn a_dead_letter_frees_its_key() {
    let broker = TestBroker::with_dead_lettering(&[BY_KEY]);
    publish_keyed(&broker, &["a1", "a2"]);
    let mut consumer = broker.consumer(0);
    assert_eq!(consumer.receive(), ["a1"]);
    consumer.discard("a1");
    assert_eq!(consumer.receive(), ["a2"]);
    assert_eq!(broker.dead_letters(), ["a1 rejected"]);
}

#[test]
fn a_message_can_expire_while_it_waits_for_its_key() {
    let broker = TestBroker::with_dead_lettering(&[BY_KEY, number("x-message-ttl", 1000)]);
    let mut consumer = broker.consumer(0);
    publish_keyed(&broker, &["a1", "a2"]);
    assert_eq!(consumer.receive(), ["a1"]);
    broker.advance(1000);
    assert_eq!(broker.dead_letters(), ["a2 expired"]);
    publish_keyed(&broker, &["a3"]);
    assert_eq!(consumer.receive(), NOTHING);
    consumer.ack("a1");
    assert_eq!(consumer.receive(), ["a3"]);
}

#[test]
fn priorities_are_ignored() {
    let broker = TestBroker::with_queue(&[BY_KEY, number("x-max-priority", 5)]);
    publish_keyed(&broker, &["a1"]);
    broker.send(&[Outgoing { headers: &[text("key", "a")], priority: Some(5), ..message("a2") }]);
    assert_eq!(broker.drain("q"), ["a1", "a2"]);
}

#[test]
fn the_order_holds_across_a_crash() {
    let broker = TestBroker::with_queue(&[BY_KEY]);
    publish_keyed(&broker, &["a1", "a2", "b1", "b2"]);
    let mut consumer = broker.consumer(0);
    assert_eq!(consumer.receive(), ["a1", "b1"]);
    consumer.ack("b1");
    broker.sync();
    let broker = broker.crash_and_restart();
    let mut consumer = broker.consumer(0);
    broker.advance(0);
    assert_eq!(consumer.receive(), ["a1", "b2"]);
}

#[test]
fn a_queue_that_gains_the_argument_first_waits_for_what_is_out() {
    let broker = TestBroker::with_queue(&[]);
    let mut consumer = broker.consumer(0);
    publish_keyed(&broker, &["a1"]);
    let _ = broker.session.reconfigure(&Reconfiguration::of_queue("q", arguments(&[BY_KEY])), &[]).unwrap();
    publish_keyed(&broker, &["a2", "a3", "b1"]);
    assert_eq!(consumer.receive(), ["a1"]);
    consumer.ack("a1");
    assert_eq!(consumer.receive(), ["a2", "b1"]);
}
