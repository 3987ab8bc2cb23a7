//! Prefetch, and the other limits on what a consumer is given.

use leveret_codec::ReplyCode;

use crate::model::config::Config;
use crate::runtime::mailbox::Mailbox;
use crate::session::consuming::ConsumeRequest;
use crate::tests::harness::{NOTHING, Outgoing, QUORUM, TestBroker, TestChannel, message};

/// The queues `q` and `other`, with three messages each.
fn two_full_queues(config: Config) -> TestBroker {
    let broker = TestBroker::new(config);
    broker.declare("q", &[]);
    broker.declare("other", &[]);
    broker.publish(&["q1", "q2", "q3"]);
    broker.send(&["other1", "other2", "other3"].map(|body| Outgoing { routing_key: "other", ..message(body) }));
    broker
}

#[test]
fn each_settlement_makes_room_for_one_more_delivery() {
    let broker = TestBroker::with_queue(&[]);
    broker.publish(&["1", "2", "3", "4", "5"]);
    let mut consumer = broker.consumer(2);
    assert_eq!(consumer.receive(), ["1", "2"]);
    consumer.ack("2");
    assert_eq!(consumer.receive(), ["3"]);
    consumer.discard("1");
    assert_eq!(consumer.receive(), ["4"]);
    consumer.nack("3");
    assert_eq!(consumer.receive(), ["3"]);
    assert_eq!(broker.ready("q"), 1);
}

#[test]
fn a_consumer_without_credit_is_passed_over() {
    let broker = TestBroker::with_queue(&[]);
    let mut slow = broker.consumer(1);
    let mut fast = broker.consumer(0);
    broker.publish(&["1", "2", "3", "4"]);
    assert_eq!(slow.receive(), ["1"]);
    assert_eq!(fast.receive(), ["2", "3", "4"]);
}

#[test]
fn a_prefetch_count_applies_to_each_later_consumer_and_to_no_earlier_one() {
    let broker = two_full_queues(Config::default());
    let mut channel = broker.consumer(1);
    channel.set_prefetch(2);
    channel.consume("other", &[]);
    assert_eq!(channel.receive(), ["q1", "other1", "other2"]);
}

#[test]
fn a_global_prefetch_count_is_shared_and_its_credit_goes_round() {
    let broker = two_full_queues(Config::default());
    let mut channel = broker.channel();
    channel.set_global_prefetch(1);
    channel.consume("q", &[]);
    channel.consume("other", &[]);
    assert_eq!(channel.receive(), ["q1"]);
    for (acked, next) in [("q1", "q2"), ("q2", "other1"), ("other1", "q3"), ("q3", "other2")] {
        channel.ack(acked);
        assert_eq!(channel.receive(), [next]);
    }
}

#[test]
fn raising_the_global_prefetch_count_delivers_at_once() {
    let broker = two_full_queues(Config::default());
    let mut channel = broker.channel();
    channel.set_global_prefetch(1);
    channel.consume("q", &[]);
    assert_eq!(channel.receive(), ["q1"]);
    channel.set_global_prefetch(2);
    assert_eq!(channel.receive(), ["q2"]);
    // A limit for each consumer lifts the shared one.
    channel.set_prefetch(1);
    assert_eq!(channel.receive(), ["q3"]);
}

#[test]
fn a_consumer_that_does_not_acknowledge_ignores_its_prefetch_count() {
    let broker = two_full_queues(Config::default());
    let mut channel = broker.channel();
    channel.set_prefetch(1);
    channel.try_consume(ConsumeRequest { no_ack: true, ..TestChannel::request("q") }).unwrap();
    assert_eq!(channel.receive(), ["q1", "q2", "q3"]);
    assert_eq!(broker.report("q").all_messages, 0);
}

#[test]
fn get_uses_no_credit() {
    let broker = two_full_queues(Config::default());
    let mut channel = broker.channel();
    channel.set_global_prefetch(1);
    assert_eq!(channel.get("other").unwrap(), "other1");
    channel.consume("q", &[]);
    assert_eq!(channel.receive(), ["q1"]);
    channel.ack("other1");
    assert_eq!(channel.receive(), NOTHING);
}

#[test]
fn max_unacked_limits_a_channel_that_has_no_prefetch_count() {
    let broker = two_full_queues(Config { max_unacked: 2, ..Config::default() });
    let mut consumer = broker.consumer(0);
    assert_eq!(consumer.receive(), ["q1", "q2"]);
    consumer.ack("q1");
    assert_eq!(consumer.receive(), ["q3"]);
}

#[test]
fn a_late_ack_gives_no_credit_to_the_consumer_that_came_after() {
    let broker = two_full_queues(Config::default());
    let mut cancelled = broker.consumer(1);
    broker.sync();
    assert_eq!(cancelled.cancel("q"), ["q1"]);
    let mut successor = broker.consumer(1);
    cancelled.ack("q1");
    assert_eq!(successor.receive(), ["q2"]);
}

#[test]
fn a_consumer_that_does_not_read_is_given_one_mailbox_full() {
    let broker = TestBroker::with_queue(&[]);
    let mut consumer = broker.consumer(0);
    let half_a_mailbox = "x".repeat(Mailbox::CAPACITY_BYTES / 2);
    broker.publish(&[half_a_mailbox.as_str(); 5]);
    assert_eq!(broker.unacked("q"), 2);
    assert_eq!(broker.ready("q"), 3);
    assert_eq!(consumer.receive().len(), 5);
}

#[test]
fn a_quorum_queue_refuses_a_consumer_under_a_global_prefetch_count() {
    let broker = TestBroker::with_queue(&[QUORUM]);
    let mut channel = broker.channel();
    channel.set_global_prefetch(1);
    let refusal = ReplyCode::NotImplemented.because("queue 'q' in vhost '/' does not support global qos");
    assert_eq!(channel.try_consume(TestChannel::request("q")), Err(refusal));
}
