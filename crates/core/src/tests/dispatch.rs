//! Which consumer gets the next message, and which message that is.

use leveret_codec::Value;

use crate::tests::harness::{Field, NOTHING, Outgoing, QUORUM, Received, TestBroker, message, number, text};

const SINGLE_ACTIVE: Field<'_> = ("x-single-active-consumer", Value::Boolean(true));

#[test]
fn consumers_take_turns() {
    let broker = TestBroker::with_queue(&[]);
    let mut first = broker.consumer(0);
    let mut second = broker.consumer(0);
    let mut third = broker.consumer(0);
    broker.publish(&["1", "2", "3", "4"]);
    broker.publish(&["5"]);
    assert_eq!(first.receive(), ["1", "4"]);
    assert_eq!(second.receive(), ["2", "5"]);
    assert_eq!(third.receive(), ["3"]);
}

#[test]
fn a_new_consumer_gets_the_backlog_in_order() {
    let broker = TestBroker::with_queue(&[]);
    broker.publish(&["1", "2", "3"]);
    assert_eq!(broker.ready("q"), 3);
    assert_eq!(broker.consumer(0).receive(), ["1", "2", "3"]);
    assert_eq!(broker.ready("q"), 0);
    assert_eq!(broker.unacked("q"), 3);
}

#[test]
fn requeued_messages_keep_their_positions_and_are_marked_as_redelivered() {
    let broker = TestBroker::with_queue(&[]);
    broker.publish(&["1", "2", "3"]);
    let mut channel = broker.channel();
    channel.get("q");
    channel.get("q");
    channel.nack("2");
    channel.nack("1");
    let messages = broker.take_all("q");
    assert_eq!(messages.iter().map(Received::body).collect::<Vec<_>>(), ["1", "2", "3"]);
    assert_eq!(messages.iter().map(|message| message.redelivered).collect::<Vec<_>>(), [true, true, false]);
}

#[test]
fn a_consumer_of_lower_priority_gets_only_what_the_higher_has_no_credit_for() {
    let broker = TestBroker::with_queue(&[]);
    let mut low = broker.consumer(0);
    let mut high = broker.channel();
    high.set_prefetch(2);
    high.consume("q", &[number("x-priority", 5)]);
    broker.publish(&["1", "2", "3"]);
    assert_eq!(high.receive(), ["1", "2"]);
    high.ack("1");
    broker.publish(&["4", "5"]);
    assert_eq!(high.receive(), ["4"]);
    assert_eq!(low.receive(), ["3", "5"]);
}

#[test]
fn higher_priorities_go_first_and_those_above_the_maximum_count_as_it() {
    let broker = TestBroker::with_queue(&[number("x-max-priority", 2)]);
    let with_priority = |body, priority| Outgoing { priority: Some(priority), ..message(body) };
    broker.send(&[message("none"), with_priority("one", 1), with_priority("two", 2), with_priority("nine", 9)]);
    assert_eq!(broker.drain("q"), ["two", "nine", "one", "none"]);
}

#[test]
fn a_quorum_queue_gives_high_priority_two_of_every_three_deliveries() {
    let broker = TestBroker::with_queue(&[QUORUM]);
    broker.send(&["n1", "n2", "n3"].map(|body| Outgoing { priority: Some(4), ..message(body) }));
    broker.send(&["h1", "h2", "h3", "h4"].map(|body| Outgoing { priority: Some(5), ..message(body) }));
    assert_eq!(broker.drain("q"), ["h1", "h2", "n1", "h3", "h4", "n2", "n3"]);
}

#[test]
fn a_single_active_consumer_gets_everything_until_it_leaves() {
    let broker = TestBroker::with_queue(&[SINGLE_ACTIVE]);
    let mut active = broker.consumer(2);
    let mut standby = broker.consumer(0);
    broker.publish(&["1", "2", "3"]);
    assert_eq!(active.receive(), ["1", "2"]);
    assert_eq!(standby.receive(), NOTHING);
    active.ack("1");
    assert_eq!(active.receive(), ["3"]);
    active.close();
    broker.publish(&["4"]);
    assert_eq!(standby.receive(), ["2", "3", "4"]);
}

#[test]
fn a_standby_gets_what_the_closed_active_consumer_held_before_the_backlog() {
    for arguments in [&[SINGLE_ACTIVE][..], &[SINGLE_ACTIVE, QUORUM]] {
        let broker = TestBroker::with_queue(arguments);
        let mut active = broker.consumer(2);
        let mut standby = broker.consumer(0);
        broker.publish(&["1", "2", "3"]);
        assert_eq!(active.receive(), ["1", "2"]);
        active.close();
        assert_eq!(standby.receive(), ["1", "2", "3"]);
    }
}

#[test]
fn a_standby_gets_what_the_timed_out_active_consumer_held_before_the_backlog() {
    let broker = TestBroker::with_queue(&[SINGLE_ACTIVE, number("x-consumer-timeout", 1000)]);
    let mut active = broker.consumer(2);
    let mut standby = broker.consumer(0);
    broker.publish(&["1", "2", "3"]);
    assert_eq!(active.receive(), ["1", "2"]);
    broker.advance(1000);
    assert_eq!(active.enforce_timeouts(), ["q"]);
    assert_eq!(standby.receive(), ["1", "2", "3"]);
}

#[test]
fn on_a_quorum_queue_a_higher_priority_takes_over_once_the_active_consumer_has_settled() {
    let broker = TestBroker::with_queue(&[QUORUM, SINGLE_ACTIVE]);
    let mut active = broker.consumer(0);
    broker.publish(&["1"]);
    let mut preferred = broker.channel();
    preferred.consume("q", &[number("x-priority", 1)]);
    broker.publish(&["2"]);
    assert_eq!(active.receive(), ["1"]);
    assert_eq!(preferred.receive(), NOTHING);
    active.ack("1");
    assert_eq!(preferred.receive(), ["2"]);
}

#[test]
fn a_classic_queue_delivers_before_the_sync() {
    let broker = TestBroker::with_queue(&[]);
    let mut consumer = broker.consumer(0);
    broker.send(&[message("1")]);
    assert_eq!(consumer.receive(), ["1"]);
}

#[test]
fn a_quorum_queue_delivers_only_after_the_sync() {
    let broker = TestBroker::with_queue(&[QUORUM]);
    let mut consumer = broker.consumer(0);
    let batch = broker.send(&[message("1")]);
    assert_eq!(consumer.receive_without_sync(), NOTHING);
    assert_eq!(consumer.inbox.awaited_position(), Some(batch[0].durable_at));
    broker.sync();
    assert_eq!(consumer.receive_without_sync(), ["1"]);
}

#[test]
fn a_classic_queue_delivers_a_new_message_at_once() {
    let broker = TestBroker::with_queue(&[]);
    let mut consumer = broker.consumer(0);
    broker.send(&[message("1")]);
    assert_eq!(consumer.receive_without_sync(), ["1"]);
}

#[test]
fn a_backlog_is_delivered_only_once_a_crash_would_flag_it() {
    let broker = TestBroker::with_queue(&[]);
    broker.publish(&["1"]);
    let mut consumer = broker.consumer(0);
    assert_eq!(consumer.receive_without_sync(), NOTHING);
    broker.sync();
    assert_eq!(consumer.receive_without_sync(), ["1"]);
}

#[test]
fn each_reader_of_a_stream_gets_all_that_is_synced_from_its_own_offset() {
    let broker = TestBroker::with_queue(&[text("x-queue-type", "stream")]);
    broker.publish(&["0", "1"]);
    let mut from_next = broker.consumer(10);
    let mut from_one = broker.channel();
    from_one.set_prefetch(10);
    from_one.consume("q", &[number("x-stream-offset", 1)]);
    broker.send(&[message("2")]);
    assert_eq!(from_one.receive(), ["1"]);
    assert_eq!(from_next.receive(), NOTHING);
    broker.sync();
    broker.advance(0);
    assert_eq!(from_one.receive(), ["2"]);
    assert_eq!(from_next.receive(), ["2"]);
    assert_eq!(from_next.last().header("x-stream-offset").unwrap(), "2");
    from_next.ack("2");
    assert_eq!(broker.ready("q"), 3);
}
