//! The exchange type `x-delayed-message`.

use crate::model::binding::Binding;
use crate::model::exchange_spec::ExchangeSpec;
use crate::model::names::Kind;
use crate::runtime::drops::DropReason;
use crate::tests::harness::{NOTHING, Outgoing, TestBroker, arguments, message, number, text};

const HOUR: i64 = 3_600_000;

fn binding_to(queue: &str) -> Binding {
    Binding {
        source: "later".into(),
        destination_kind: Kind::Queue,
        destination: queue.into(),
        routing_key: "q".into(),
        arguments: arguments(&[]),
    }
}

fn declare_and_bind(broker: &TestBroker) {
    let exchange = ExchangeSpec {
        name: "later".into(),
        kind: "x-delayed-message".into(),
        durable: true,
        arguments: arguments(&[text("x-delayed-type", "direct")]),
        ..ExchangeSpec::default()
    };
    let _ = broker.session.declare_exchange(exchange).unwrap();
    let _ = broker.session.bind(binding_to("q")).unwrap();
}

/// The exchange `later` leads to the queue `q`.
fn with_delayed_exchange() -> TestBroker {
    let broker = TestBroker::with_queue(&[]);
    declare_and_bind(&broker);
    broker
}

fn publish_delayed(broker: &TestBroker, body: &str, delay: i64) {
    broker.send(&[Outgoing { exchange: "later", headers: &[number("x-delay", delay)], ..message(body) }]);
}

fn waiting(broker: &TestBroker) -> u64 {
    broker.session.vhost().exchange("later").unwrap().delayed.unwrap()
}

#[test]
fn a_message_is_routed_exactly_when_its_delay_is_over() {
    for delay in [1, 999, 60_000, HOUR, 24 * HOUR, 365 * 24 * HOUR] {
        let broker = with_delayed_exchange();
        publish_delayed(&broker, "1", delay);
        broker.advance(delay as u64 - 1);
        assert_eq!(broker.ready("q"), 0, "{delay}");
        assert_eq!(waiting(&broker), 1, "{delay}");
        broker.advance(1);
        assert_eq!(broker.ready("q"), 1, "{delay}");
        assert_eq!(waiting(&broker), 0, "{delay}");
    }
}

#[test]
fn messages_leave_in_the_order_in_which_they_fall_due_even_if_the_timer_is_late() {
    let broker = with_delayed_exchange();
    for (body, delay) in [("hour", HOUR), ("minute", 60_000), ("second", 1000), ("half", 500)] {
        publish_delayed(&broker, body, delay);
    }
    broker.advance_without_timers(2 * HOUR as u64);
    broker.advance(0);
    assert_eq!(broker.drain("q"), ["half", "second", "minute", "hour"]);
}

#[test]
fn messages_that_fall_due_together_leave_in_the_order_in_which_they_came() {
    let broker = with_delayed_exchange();
    publish_delayed(&broker, "1", HOUR);
    publish_delayed(&broker, "2", HOUR);
    broker.advance(HOUR as u64 - 100);
    publish_delayed(&broker, "3", 100);
    broker.advance(100);
    assert_eq!(broker.drain("q"), ["1", "2", "3"]);
}

#[test]
fn a_message_without_a_positive_delay_is_routed_at_once() {
    let broker = with_delayed_exchange();
    broker.send(&[Outgoing { exchange: "later", ..message("none") }]);
    publish_delayed(&broker, "zero", 0);
    publish_delayed(&broker, "negative", -5);
    assert_eq!(broker.drain("q"), ["none", "zero", "negative"]);
}

#[test]
fn a_message_that_has_waited_shows_its_delay_as_negative() {
    let broker = with_delayed_exchange();
    publish_delayed(&broker, "1", 250);
    broker.advance(250);
    assert_eq!(broker.take_all("q")[0].header("x-delay").unwrap(), "-250");
}

#[test]
fn the_bindings_that_count_are_those_at_the_end_of_the_delay() {
    let broker = with_delayed_exchange();
    publish_delayed(&broker, "1", 1000);
    broker.declare("new", &[]);
    let _ = broker.session.bind(binding_to("new")).unwrap();
    let _ = broker.session.unbind(binding_to("q")).unwrap();
    broker.advance(1000);
    assert_eq!(broker.drain("new"), ["1"]);
    assert_eq!(broker.drain("q"), NOTHING);
}

#[test]
fn a_ttl_starts_when_the_delay_is_over() {
    let broker = with_delayed_exchange();
    let headers = &[number("x-delay", 1000)];
    broker.send(&[Outgoing { exchange: "later", headers, expiration: Some("100"), ..message("1") }]);
    broker.advance(1099);
    assert_eq!(broker.ready("q"), 1);
    broker.advance(1);
    assert_eq!(broker.drops(), [(DropReason::Expired, 1)]);
}

#[test]
fn a_crash_neither_loses_nor_repeats_nor_moves_a_delay() {
    let broker = with_delayed_exchange();
    publish_delayed(&broker, "released", 1000);
    publish_delayed(&broker, "waiting", 5000);
    broker.advance(1000);
    broker.sync();
    let broker = broker.crash_and_restart();
    broker.advance(3999);
    assert_eq!(broker.drain("q"), ["released"]);
    broker.advance(1);
    assert_eq!(broker.drain("q"), ["waiting"]);
}

#[test]
fn deleting_the_exchange_deletes_what_it_holds() {
    let broker = with_delayed_exchange();
    publish_delayed(&broker, "1", 1000);
    assert!(broker.session.delete_exchange("later", false).unwrap().value);
    declare_and_bind(&broker);
    assert_eq!(waiting(&broker), 0);
    broker.advance(1000);
    assert_eq!(broker.drain("q"), NOTHING);
}
