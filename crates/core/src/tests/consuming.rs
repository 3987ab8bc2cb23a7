//! A channel's consumers: tags, settlements, cancelling, timeouts and transactions.

use leveret_codec::ReplyCode;
use leveret_store::Millis;

use crate::model::config::Config;
use crate::model::delivery::{ConsumerId, DeliveryTag, RequeueCause, Settlement};
use crate::model::names::refusal;
use crate::model::queue_spec::QueueSpec;
use crate::runtime::mailbox::Event;
use crate::session::consuming::ConsumeRequest;
use crate::session::transaction::Transaction;
use crate::tests::harness::{Field, NOTHING, QUORUM, TestBroker, TestChannel, message, number};

/// The consumer holds the messages `1`, `2` and `3`, under those tags.
fn with_three_delivered(arguments: &[Field<'_>]) -> (TestBroker, TestChannel) {
    let broker = TestBroker::with_queue(arguments);
    broker.publish(&["1", "2", "3"]);
    let mut consumer = broker.consumer(0);
    assert_eq!(consumer.receive(), ["1", "2", "3"]);
    (broker, consumer)
}

fn publish_four_and_ack_three(broker: &TestBroker, channel: &mut TestChannel) -> Transaction {
    let mut transaction = Transaction::default();
    transaction.publish(&channel.session, vec![broker.publication(&message("4"))]).rest.unwrap();
    transaction.settle(&mut channel.consuming, DeliveryTag(3), true, Settlement::Ack).unwrap();
    transaction
}

#[test]
fn delivery_tags_count_from_one_across_consumers_and_gets() {
    let broker = TestBroker::with_queue(&[]);
    broker.publish(&["1", "2", "3"]);
    let mut channel = broker.channel();
    channel.get("q");
    channel.set_prefetch(1);
    for tag in ["first", "second"] {
        channel.try_consume(ConsumeRequest { tag, ..TestChannel::request("q") }).unwrap();
    }
    channel.receive();
    let tags: Vec<_> =
        channel.received.iter().map(|received| (received.consumer_tag.as_str(), received.tag.0)).collect();
    assert_eq!(tags, [("", 1), ("first", 2), ("second", 3)]);
}

#[test]
fn a_multiple_ack_settles_all_up_to_its_tag_and_zero_means_all() {
    let (broker, mut consumer) = with_three_delivered(&[]);
    consumer.settle(DeliveryTag(2), true, Settlement::Ack).unwrap();
    assert_eq!(broker.unacked("q"), 1);
    consumer.settle(DeliveryTag(0), true, Settlement::Ack).unwrap();
    assert_eq!(broker.unacked("q"), 0);
    assert_eq!(broker.report("q").counters.acked, 3);
}

#[test]
fn a_tag_that_is_settled_or_was_never_given_is_refused() {
    let (broker, mut consumer) = with_three_delivered(&[]);
    consumer.ack("2");
    for (tag, multiple) in [(2, false), (2, true), (4, false), (4, true), (0, false)] {
        let unknown = refusal(format!("unknown delivery tag {tag}"));
        assert_eq!(consumer.settle(DeliveryTag(tag), multiple, Settlement::Ack), Err(unknown));
    }
    assert_eq!(broker.unacked("q"), 2);
}

#[test]
fn closing_a_channel_requeues_what_it_has_not_acknowledged() {
    let (broker, mut consumer) = with_three_delivered(&[]);
    consumer.ack("2");
    consumer.close();
    assert_eq!(broker.report("q").consumers, 0);
    assert_eq!(broker.drain("q"), ["1", "3"]);
}

#[test]
fn recover_delivers_everything_again_under_new_tags() {
    let (_broker, mut consumer) = with_three_delivered(&[]);
    consumer.consuming.recover(&consumer.session, RequeueCause::Declined, consumer.now());
    assert_eq!(consumer.receive(), ["1", "2", "3"]);
    assert_eq!(consumer.last().tag, DeliveryTag(6));
    assert!(consumer.last().redelivered);
}

#[test]
fn a_cancelled_consumer_gets_what_was_on_its_way_and_can_still_settle_it() {
    let broker = TestBroker::with_queue(&[]);
    let mut consumer = broker.consumer(0);
    broker.publish(&["1"]);
    assert_eq!(consumer.cancel("q"), ["1"]);
    broker.publish(&["2"]);
    assert_eq!(consumer.receive(), NOTHING);
    consumer.ack("1");
    consumer.close();
    assert_eq!(broker.drain("q"), ["2"]);
}

#[test]
fn a_cancelled_consumer_is_not_sent_what_a_quorum_queue_has_yet_to_sync() {
    let broker = TestBroker::with_queue(&[QUORUM]);
    let mut consumer = broker.consumer(0);
    broker.send(&[message("1")]);
    assert_eq!(consumer.cancel("q"), NOTHING);
    assert_eq!(broker.drain("q"), ["1"]);
}

#[test]
fn a_consumer_tag_cannot_be_reused_until_it_is_cancelled() {
    let broker = TestBroker::with_queue(&[]);
    let mut channel = broker.consumer(0);
    let reused = ReplyCode::NotAllowed.because("attempt to reuse consumer tag 'q'");
    assert_eq!(channel.try_consume(TestChannel::request("q")), Err(reused));
    channel.cancel("q");
    assert_eq!(channel.try_consume(TestChannel::request("q")), Ok("q".into()));
}

#[test]
fn an_exclusive_consumer_neither_joins_another_nor_is_joined() {
    for (is_first_exclusive, is_second_exclusive) in [(true, false), (false, true)] {
        let broker = TestBroker::with_queue(&[]);
        let request = |exclusive| ConsumeRequest { exclusive, ..TestChannel::request("q") };
        let mut first = broker.channel();
        first.try_consume(request(is_first_exclusive)).unwrap();
        let in_use = ReplyCode::AccessRefused.because("queue 'q' in vhost '/' in exclusive use");
        assert_eq!(broker.channel().try_consume(request(is_second_exclusive)), Err(in_use));
    }
}

#[test]
fn an_auto_delete_queue_goes_with_its_last_consumer() {
    let broker = TestBroker::new(Config::default());
    broker.declare_spec(QueueSpec { name: "q".into(), auto_delete: true, ..QueueSpec::default() });
    let first = broker.consumer(0);
    let mut second = broker.consumer(0);
    first.close();
    assert!(broker.has_queue("q"));
    second.cancel("q");
    assert!(!broker.has_queue("q"));
}

#[test]
fn deleting_a_queue_tells_its_consumers_whose_acks_then_do_nothing() {
    let (broker, mut consumer) = with_three_delivered(&[]);
    assert_eq!(broker.session.delete_queue("q", false, false).unwrap().value, Some(0));
    assert!(matches!(consumer.inbox.next_event(), Some(Event::Cancelled(ConsumerId { channel: 1, slot: 0 }))));
    consumer.ack("1");
    consumer.close();
}

#[test]
fn a_consumer_that_times_out_is_cancelled_and_its_late_ack_does_nothing() {
    let (broker, mut consumer) = with_three_delivered(&[number("x-consumer-timeout", 1000)]);
    assert_eq!(consumer.inbox.next_timeout_check, consumer.now() + Millis::new(1000));
    consumer.ack("1");
    broker.advance(999);
    assert_eq!(consumer.enforce_timeouts(), NOTHING);
    broker.advance(1);
    assert_eq!(consumer.enforce_timeouts(), ["q"]);
    consumer.ack("2");
    consumer.close();
    assert_eq!(broker.drain("q"), ["2", "3"]);
}

#[test]
fn a_transactions_publishes_and_acks_take_effect_at_the_commit() {
    let (broker, mut consumer) = with_three_delivered(&[]);
    let mut transaction = publish_four_and_ack_three(&broker, &mut consumer);
    assert_eq!(consumer.receive(), NOTHING);
    assert_eq!(broker.unacked("q"), 3);
    let now = consumer.now();
    transaction.commit(&consumer.session, &mut consumer.consuming, now);
    assert_eq!(consumer.receive(), ["4"]);
    assert_eq!(broker.unacked("q"), 1);
}

#[test]
fn a_rollback_drops_the_publishes_and_leaves_the_deliveries_unacknowledged() {
    let (broker, mut consumer) = with_three_delivered(&[]);
    publish_four_and_ack_three(&broker, &mut consumer).roll_back(&mut consumer.consuming);
    consumer.ack("2");
    consumer.close();
    assert_eq!(broker.drain("q"), ["1", "3"]);
}
