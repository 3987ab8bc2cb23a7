//! Limits on a queue's length, and what happens when they are reached.

use leveret_store::Tally;

use crate::runtime::drops::DropReason;
use crate::session::reconfigure::Reconfiguration;
use crate::tests::harness::{Field, NOTHING, QUORUM, TestBroker, arguments, number, text};

const MAX_TWO: Field<'_> = number("x-max-length", 2);
const REJECT: Field<'_> = text("x-overflow", "reject-publish");

#[test]
fn a_full_queue_drops_its_oldest_messages() {
    let broker = TestBroker::with_queue(&[MAX_TWO]);
    assert_eq!(broker.publish(&["1", "2", "3", "4"]), NOTHING);
    assert_eq!(broker.drain("q"), ["3", "4"]);
    assert_eq!(broker.drops(), [(DropReason::Overflow, 2)]);
}

#[test]
fn what_is_pushed_out_is_dead_lettered_in_order() {
    let broker = TestBroker::with_dead_lettering(&[MAX_TWO]);
    broker.publish(&["1", "2", "3", "4"]);
    assert_eq!(broker.dead_letters(), ["1 maxlen", "2 maxlen"]);
    assert_eq!(broker.drops(), []);
}

#[test]
fn the_limit_on_bytes_counts_only_bodies() {
    let broker = TestBroker::with_dead_lettering(&[number("x-max-length-bytes", 6)]);
    broker.publish(&["aaa", "bb", "c"]);
    assert_eq!(broker.report("q").ready, Tally { count: 3, body_bytes: 6 });
    broker.publish(&["dddd"]);
    assert_eq!(broker.dead_letters(), ["aaa maxlen", "bb maxlen"]);
    assert_eq!(broker.drain("q"), ["c", "dddd"]);
}

#[test]
fn reject_publish_refuses_new_messages_until_there_is_room() {
    let broker = TestBroker::with_dead_lettering(&[MAX_TWO, REJECT]);
    assert_eq!(broker.publish(&["1", "2", "3"]), ["3"]);
    assert_eq!(broker.channel().get("q").unwrap(), "1");
    assert_eq!(broker.publish(&["4", "5"]), ["5"]);
    assert_eq!(broker.drain("q"), ["2", "4"]);
    assert_eq!(broker.dead_letters(), NOTHING);
    assert_eq!(broker.report("q").counters.refused, 2);
}

#[test]
fn a_message_that_fits_is_taken_after_a_larger_one_was_refused() {
    let broker = TestBroker::with_queue(&[number("x-max-length-bytes", 4), REJECT]);
    assert_eq!(broker.publish(&["aaa", "bb", "c"]), ["bb"]);
    assert_eq!(broker.drain("q"), ["aaa", "c"]);
}

#[test]
fn reject_publish_dlx_also_dead_letters_what_it_refuses() {
    let broker = TestBroker::with_dead_lettering(&[MAX_TWO, text("x-overflow", "reject-publish-dlx")]);
    assert_eq!(broker.publish(&["1", "2", "3"]), ["3"]);
    assert_eq!(broker.dead_letters(), ["3 maxlen"]);
    assert_eq!(broker.drain("q"), ["1", "2"]);
}

#[test]
fn a_quorum_queue_refuses_only_once_it_is_over_its_limit() {
    let broker = TestBroker::with_queue(&[QUORUM, MAX_TWO, REJECT]);
    assert_eq!(broker.publish(&["1", "2", "3", "4"]), ["4"]);
}

#[test]
fn what_consumers_can_take_of_a_batch_does_not_count_towards_the_limit() {
    let broker = TestBroker::with_queue(&[MAX_TWO, REJECT]);
    let mut consumer = broker.consumer(3);
    assert_eq!(broker.publish(&["1", "2", "3", "4", "5", "6"]), ["6"]);
    assert_eq!(consumer.receive(), ["1", "2", "3"]);
}

#[test]
fn a_limit_of_zero_lets_through_only_what_is_delivered_at_once() {
    let broker = TestBroker::with_dead_lettering(&[number("x-max-length", 0)]);
    let mut consumer = broker.consumer(1);
    broker.publish(&["1", "2"]);
    assert_eq!(consumer.receive(), ["1"]);
    assert_eq!(broker.dead_letters(), ["2 maxlen"]);
}

#[test]
fn a_message_that_comes_back_to_a_full_classic_queue_is_pushed_out() {
    let broker = TestBroker::with_dead_lettering(&[MAX_TWO]);
    let mut consumer = broker.consumer(1);
    broker.publish(&["1", "2", "3"]);
    assert_eq!(consumer.receive(), ["1"]);
    consumer.nack("1");
    assert_eq!(consumer.receive(), ["2"]);
    assert_eq!(broker.dead_letters(), ["1 maxlen"]);
}

#[test]
fn a_message_that_comes_back_to_a_full_quorum_queue_is_offered_to_a_consumer_first() {
    let broker = TestBroker::with_dead_lettering(&[QUORUM, MAX_TWO]);
    let mut consumer = broker.consumer(1);
    broker.publish(&["1", "2", "3"]);
    assert_eq!(consumer.receive(), ["1"]);
    consumer.nack("1");
    assert_eq!(consumer.receive(), ["1"]);
    assert_eq!(broker.dead_letters(), NOTHING);
}

#[test]
fn a_lower_limit_trims_the_backlog() {
    let broker = TestBroker::with_dead_lettering(&[]);
    broker.publish(&["1", "2", "3"]);
    let _ = broker.session.reconfigure(&Reconfiguration::of_queue("q", arguments(&[MAX_TWO])), &[]).unwrap();
    broker.advance(0);
    assert_eq!(broker.dead_letters(), ["1 maxlen"]);
    assert_eq!(broker.drain("q"), ["2", "3"]);
}
