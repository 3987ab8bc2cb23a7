//! Messages that come back: delivery counts, delivery limits and delayed retries.

use crate::runtime::drops::DropReason;
use crate::tests::harness::{Field, NOTHING, QUORUM, TestBroker, number, text};

const RETRY_ALL: Field<'_> = text("x-delayed-retry-type", "all");
const RETRY_MIN: Field<'_> = number("x-delayed-retry-min", 1000);

/// How often one message is delivered if it is always nacked.
fn deliveries_up_to_fifty(broker: &TestBroker) -> usize {
    broker.publish(&["1"]);
    let mut consumer = broker.consumer(1);
    while consumer.received.len() < 50 && consumer.receive() == ["1"] {
        consumer.nack("1");
    }
    consumer.received.len()
}

/// The message `1` has just begun to wait for a second.
fn with_one_waiting() -> TestBroker {
    let broker = TestBroker::with_queue(&[RETRY_ALL, RETRY_MIN]);
    broker.publish(&["1"]);
    let mut channel = broker.channel();
    channel.get("q");
    channel.nack("1");
    broker.sync();
    broker
}

#[test]
fn a_message_is_dead_lettered_once_it_has_come_back_more_often_than_the_limit() {
    let broker = TestBroker::with_dead_lettering(&[number("x-delivery-limit", 2)]);
    broker.publish(&["1"]);
    let mut consumer = broker.consumer(1);
    for count in [None, Some("1"), Some("2")] {
        assert_eq!(consumer.receive(), ["1"]);
        assert_eq!(consumer.last().header("x-delivery-count").as_deref(), count);
        consumer.nack("1");
    }
    assert_eq!(consumer.receive(), NOTHING);
    assert_eq!(broker.dead_letters(), ["1 delivery_limit"]);
}

#[test]
fn a_quorum_queue_has_a_limit_of_twenty_only_with_a_dead_letter_exchange() {
    assert_eq!(deliveries_up_to_fifty(&TestBroker::with_dead_lettering(&[QUORUM])), 21);
    assert_eq!(deliveries_up_to_fifty(&TestBroker::with_queue(&[QUORUM])), 50);
    assert_eq!(deliveries_up_to_fifty(&TestBroker::with_dead_lettering(&[])), 50);
}

#[test]
fn a_negative_delivery_limit_means_none() {
    let broker = TestBroker::with_dead_lettering(&[QUORUM, number("x-delivery-limit", -1)]);
    assert_eq!(deliveries_up_to_fifty(&broker), 50);
}

#[test]
fn a_closed_channel_counts_as_a_return() {
    let broker = TestBroker::with_queue(&[number("x-delivery-limit", 0)]);
    broker.publish(&["1"]);
    let mut consumer = broker.consumer(1);
    assert_eq!(consumer.receive(), ["1"]);
    consumer.close();
    assert_eq!(broker.drops(), [(DropReason::DeliveryLimit, 1)]);
}

#[test]
fn a_message_that_was_never_sent_does_not_count_as_returned() {
    let broker = TestBroker::with_queue(&[number("x-delivery-limit", 0)]);
    broker.publish(&["1"]);
    broker.consumer(1).close();
    assert_eq!(broker.drain("q"), ["1"]);
}

#[test]
fn a_shutdown_does_not_count_as_a_return() {
    let broker = TestBroker::with_queue(&[number("x-delivery-limit", 0)]);
    broker.publish(&["1"]);
    let mut consumer = broker.consumer(1);
    assert_eq!(consumer.receive(), ["1"]);
    broker.session.broker().begin_shutdown();
    consumer.close();
    assert_eq!(broker.drain("q"), ["1"]);
}

#[test]
fn the_delay_is_the_minimum_times_the_returns_up_to_the_maximum() {
    let broker = TestBroker::with_queue(&[RETRY_ALL, RETRY_MIN, number("x-delayed-retry-max", 2500)]);
    broker.publish(&["1"]);
    let mut consumer = broker.consumer(1);
    assert_eq!(consumer.receive(), ["1"]);
    for delay in [1000, 2000, 2500, 2500] {
        consumer.nack("1");
        broker.advance(delay - 1);
        assert_eq!(consumer.receive(), NOTHING);
        broker.advance(1);
        assert_eq!(consumer.receive(), ["1"]);
    }
}

#[test]
fn the_retry_type_says_which_returns_wait() {
    let cases: [(&str, &[&str]); 4] =
        [("all", &[]), ("failed", &["nacked"]), ("returned", &["rejected"]), ("disabled", &["nacked", "rejected"])];
    for (retry_type, back_at_once) in cases {
        let broker = TestBroker::with_queue(&[text("x-delayed-retry-type", retry_type), RETRY_MIN]);
        broker.publish(&["nacked", "rejected"]);
        let mut consumer = broker.consumer(0);
        consumer.receive();
        consumer.nack("nacked");
        consumer.reject("rejected");
        assert_eq!(consumer.receive(), back_at_once, "{retry_type}");
    }
}

#[test]
fn a_waiting_message_holds_up_no_other_and_then_takes_its_old_place() {
    let broker = TestBroker::with_queue(&[RETRY_ALL, RETRY_MIN]);
    broker.publish(&["1", "2", "3"]);
    let mut consumer = broker.consumer(1);
    assert_eq!(consumer.receive(), ["1"]);
    consumer.nack("1");
    assert_eq!(consumer.receive(), ["2"]);
    assert_eq!(broker.report("q").waiting_for_retry, 1);
    broker.advance(1000);
    assert_eq!(broker.drain("q"), ["1", "3"]);
}

#[test]
fn the_count_and_the_wait_survive_a_crash() {
    let broker = with_one_waiting().crash_and_restart();
    let mut consumer = broker.consumer(1);
    broker.advance(999);
    assert_eq!(consumer.receive(), NOTHING);
    broker.advance(1);
    assert_eq!(consumer.receive(), ["1"]);
    assert_eq!(consumer.last().header("x-delivery-count").unwrap(), "1");
}

#[test]
fn a_purge_removes_waiting_messages() {
    let broker = with_one_waiting();
    assert_eq!(broker.session.purge_queue("q", broker.session.broker().now()).unwrap().value, 1);
    broker.advance(1000);
    assert_eq!(broker.report("q").all_messages, 0);
}
