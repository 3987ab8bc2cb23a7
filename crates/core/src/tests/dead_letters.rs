//! What a dead letter carries, and what happens when it has nowhere to go.

use leveret_codec::Value;

use crate::runtime::drops::DropReason;
use crate::session::reconfigure::Reconfiguration;
use crate::tests::harness::{Field, NOTHING, Outgoing, QUORUM, TestBroker, arguments, message, number, text};

const DEFAULT_EXCHANGE: Field<'_> = text("x-dead-letter-exchange", "");
const TO_DEAD: Field<'_> = text("x-dead-letter-routing-key", "dead");

fn discard_next(broker: &TestBroker) {
    let mut channel = broker.channel();
    let body = channel.get("q").unwrap();
    channel.discard(&body);
}

#[test]
fn a_dead_letter_says_where_and_why_it_died_and_loses_its_expiration() {
    let broker = TestBroker::with_dead_lettering(&[]);
    broker.send(&[Outgoing { expiration: Some("5000"), ..message("1") }]);
    discard_next(&broker);
    let letter = broker.take_all("dead").remove(0);
    let parts = letter.message.parts();
    assert_eq!(parts.routing_key, b"dead");
    assert_eq!(parts.decoded().expiration, None);
    let deaths: Vec<_> = parts.headers().get(b"x-death").unwrap().elements().collect();
    let [Value::Table(death)] = deaths[..] else { panic!("{deaths:?}") };
    let expected =
        [number("count", 1), text("reason", "rejected"), text("queue", "q"), text("original-expiration", "5000")];
    for (name, value) in expected {
        assert_eq!(death.get(name.as_bytes()), Some(value), "{name}");
    }
}

#[test]
fn a_dead_letter_with_no_queue_to_go_to_is_dropped() {
    let broker = TestBroker::with_queue(&[DEFAULT_EXCHANGE, TO_DEAD]);
    broker.publish(&["1"]);
    discard_next(&broker);
    assert_eq!(broker.report("q").all_messages, 0);
    assert_eq!(broker.drops(), [(DropReason::UnroutableDeadLetter, 1)]);
}

#[test]
fn at_least_once_keeps_dead_letters_and_tries_again_each_second() {
    let strategy = text("x-dead-letter-strategy", "at-least-once");
    let broker = TestBroker::with_queue(&[QUORUM, DEFAULT_EXCHANGE, TO_DEAD, strategy]);
    broker.publish(&["1", "2"]);
    discard_next(&broker);
    discard_next(&broker);
    broker.advance(2500);
    assert_eq!(broker.report("q").dead_letters, 2);
    broker.declare("dead", &[]);
    broker.advance(499);
    assert_eq!(broker.dead_letters(), NOTHING);
    broker.advance(1);
    assert_eq!(broker.dead_letters(), ["1 rejected", "2 rejected"]);
    assert_eq!(broker.report("q").all_messages, 0);
}

#[test]
fn a_message_that_would_expire_round_a_cycle_is_dropped() {
    let broker = TestBroker::with_queue(&[DEFAULT_EXCHANGE, number("x-message-ttl", 100)]);
    broker.publish(&["1"]);
    broker.advance(100);
    assert_eq!(broker.report("q").all_messages, 0);
    assert_eq!(broker.drops(), [(DropReason::DeadLetterCycle, 1)]);
}

#[test]
fn a_rejected_message_may_go_round_a_cycle() {
    let broker = TestBroker::with_dead_lettering(&[]);
    let back_to_q = [DEFAULT_EXCHANGE, text("x-dead-letter-routing-key", "q"), number("x-message-ttl", 100)];
    let _ = broker.session.reconfigure(&Reconfiguration::of_queue("dead", arguments(&back_to_q)), &[]).unwrap();
    broker.publish(&["1"]);
    for _ in 0..3 {
        discard_next(&broker);
        assert_eq!(broker.ready("q"), 0);
        broker.advance(100);
        assert_eq!(broker.ready("q"), 1);
    }
}

#[test]
fn dead_letters_wait_only_for_the_last_of_the_disk() {
    let broker = TestBroker::with_dead_lettering(&[number("x-message-ttl", 10)]);
    broker.publish(&["1"]);
    broker.leave_free(6 << 20);
    broker.advance(1000);
    assert_eq!(broker.ready("dead"), 0);
    broker.leave_free(20 << 20);
    broker.advance(1000);
    assert_eq!(broker.drain("dead"), ["1"]);
}
