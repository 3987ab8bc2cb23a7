//! The time to live of messages and of queues.

use crate::model::queue_settings::TtlReach;
use crate::runtime::drops::DropReason;
use crate::session::reconfigure::Reconfiguration;
use crate::tests::harness::{Field, NOTHING, Outgoing, TestBroker, arguments, message, number};

const TTL: Field<'_> = number("x-message-ttl", 1000);
const EXPIRES: Field<'_> = number("x-expires", 1000);

fn expiring<'a>(body: &'a str, expiration: &'a str) -> Outgoing<'a> {
    Outgoing { expiration: Some(expiration), ..message(body) }
}

fn shorten_ttl(broker: &TestBroker, ttl_reach: TtlReach) {
    let change = Reconfiguration::of_queue("q", arguments(&[number("x-message-ttl", 100)]));
    let _ = broker.session.reconfigure(&Reconfiguration { ttl_reach, ..change }, &[]).unwrap();
}

#[test]
fn each_message_expires_exactly_its_ttl_after_it_arrived() {
    let broker = TestBroker::with_dead_lettering(&[TTL]);
    broker.publish(&["1"]);
    broker.advance(400);
    broker.publish(&["2"]);
    broker.advance(599);
    assert_eq!(broker.dead_letters(), NOTHING);
    broker.advance(1);
    assert_eq!(broker.dead_letters(), ["1 expired"]);
    broker.advance(399);
    assert_eq!(broker.ready("q"), 1);
    broker.advance(1);
    assert_eq!(broker.dead_letters(), ["2 expired"]);
}

#[test]
fn the_shorter_of_a_messages_own_ttl_and_its_queues_applies() {
    let broker = TestBroker::with_dead_lettering(&[TTL]);
    broker.send(&[expiring("short", "100"), expiring("long", "5000")]);
    broker.advance(100);
    assert_eq!(broker.dead_letters(), ["short expired"]);
    broker.advance(900);
    assert_eq!(broker.dead_letters(), ["long expired"]);
}

#[test]
fn an_expired_message_is_removed_only_when_it_reaches_the_front() {
    let broker = TestBroker::with_queue(&[]);
    broker.send(&[message("lasting"), expiring("brief", "100"), message("last")]);
    broker.advance(1000);
    assert_eq!(broker.ready("q"), 3);
    assert_eq!(broker.drain("q"), ["lasting", "last"]);
    assert_eq!(broker.drops(), [(DropReason::Expired, 1)]);
}

#[test]
fn an_expired_message_is_not_delivered_even_if_the_timer_is_late() {
    let broker = TestBroker::with_queue(&[TTL]);
    broker.publish(&["1"]);
    broker.advance_without_timers(1001);
    assert_eq!(broker.consumer(0).receive(), NOTHING);
    assert_eq!(broker.drops(), [(DropReason::Expired, 1)]);
}

#[test]
fn a_ttl_of_zero_reaches_only_a_consumer_that_has_credit() {
    let broker = TestBroker::with_dead_lettering(&[number("x-message-ttl", 0)]);
    let mut consumer = broker.consumer(1);
    broker.publish(&["1", "2"]);
    assert_eq!(consumer.receive(), ["1"]);
    assert_eq!(broker.dead_letters(), ["2 expired"]);
}

#[test]
fn a_delivered_message_expires_only_if_it_comes_back() {
    let broker = TestBroker::with_dead_lettering(&[TTL]);
    let mut consumer = broker.consumer(0);
    broker.publish(&["1"]);
    assert_eq!(consumer.receive(), ["1"]);
    broker.advance(5000);
    assert_eq!(broker.dead_letters(), NOTHING);
    consumer.nack("1");
    assert_eq!(consumer.receive(), NOTHING);
    assert_eq!(broker.dead_letters(), ["1 expired"]);
}

#[test]
fn a_restart_does_not_renew_a_ttl() {
    let broker = TestBroker::with_dead_lettering(&[TTL]);
    broker.publish(&["1"]);
    broker.advance(600);
    let broker = broker.crash_and_restart();
    broker.advance(399);
    assert_eq!(broker.ready("q"), 1);
    broker.advance(1);
    assert_eq!(broker.dead_letters(), ["1 expired"]);
}

#[test]
fn a_shorter_ttl_can_reach_the_backlog() {
    let broker = TestBroker::with_dead_lettering(&[TTL]);
    broker.publish(&["old"]);
    broker.advance(200);
    shorten_ttl(&broker, TtlReach::Backlog);
    broker.advance(0);
    assert_eq!(broker.dead_letters(), ["old expired"]);
}

#[test]
fn a_shorter_ttl_can_spare_the_backlog() {
    let broker = TestBroker::with_dead_lettering(&[TTL]);
    broker.publish(&["old"]);
    broker.advance(200);
    shorten_ttl(&broker, TtlReach::LaterMessages);
    broker.advance(1);
    broker.publish(&["new"]);
    broker.advance(798);
    assert_eq!(broker.dead_letters(), NOTHING);
    broker.advance(1);
    assert_eq!(broker.dead_letters(), ["old expired", "new expired"]);
}

#[test]
fn publishing_does_not_keep_a_queue_from_expiring() {
    let broker = TestBroker::with_dead_lettering(&[EXPIRES]);
    broker.advance(999);
    broker.publish(&["1"]);
    assert!(broker.has_queue("q"));
    broker.advance(1);
    assert!(!broker.has_queue("q"));
    assert_eq!(broker.dead_letters(), NOTHING);
}

#[test]
fn a_get_and_a_declare_each_renew_a_queue() {
    let broker = TestBroker::with_queue(&[EXPIRES]);
    broker.advance(900);
    assert_eq!(broker.channel().get("q"), None);
    broker.advance(900);
    assert!(broker.has_queue("q"));
    broker.declare("q", &[EXPIRES]);
    broker.advance(999);
    assert!(broker.has_queue("q"));
    broker.advance(1);
    assert!(!broker.has_queue("q"));
}

#[test]
fn a_queue_starts_to_expire_when_its_last_consumer_leaves() {
    let broker = TestBroker::with_queue(&[EXPIRES]);
    let consumer = broker.consumer(0);
    broker.advance(5000);
    consumer.close();
    broker.advance(999);
    assert!(broker.has_queue("q"));
    broker.advance(1);
    assert!(!broker.has_queue("q"));
}
