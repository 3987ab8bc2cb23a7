//! Deliveries, their tags, and what ends a consumer.

use leveret_codec::methods::basic::{self, AMQPMethod as Basic};
use leveret_codec::methods::queue::{self, AMQPMethod as Queue};
use leveret_codec::{Control, Verdict};
use leveret_core::model::config::Config;
use leveret_store::Millis;

use super::harness::{NOTHING, Peer, TRANSIENT};

/// Channel 1 has been sent the message `a`, with the tag 1.
fn holding_one(mut peer: Peer) -> Peer {
    assert_eq!(peer.publish(2, "q", TRANSIENT, "a").consume(1).turn(), ["1 basic.deliver 1", "1 'a'"]);
    peer
}

#[test]
fn each_ack_makes_room_for_one_more_delivery() {
    let mut peer = Peer::new();
    peer.send(1, Control::Basic(Basic::Qos(basic::Qos { prefetch_count: 1, global: false })));
    peer.publish(2, "q", TRANSIENT, "a").publish(2, "q", TRANSIENT, "b").publish(2, "q", TRANSIENT, "c");
    assert_eq!(peer.consume(1).turn(), ["1 basic.qos-ok", "1 basic.deliver 1", "1 'a'"]);
    assert_eq!(peer.turn(), NOTHING);
    assert_eq!(peer.settle(1, 1, Verdict::Ack).turn(), ["1 basic.deliver 2", "1 'b'"]);
}

#[test]
fn a_body_is_cut_to_fit_frame_max() {
    let mut peer = Peer::new();
    peer.publish(2, "q", TRANSIENT, &"x".repeat(5000)).consume(1);
    assert_eq!(peer.turn(), ["1 basic.deliver 1", "1 4088 bytes", "1 912 bytes"]);
}

#[test]
fn a_requeued_message_comes_back_marked_and_with_a_new_tag() {
    let mut peer = holding_one(Peer::new());
    assert_eq!(peer.settle(1, 1, Verdict::Reject { requeue: true }).turn(), ["1 basic.deliver 2 redelivered", "1 'a'"]);
}

#[test]
fn acking_twice_closes_the_channel_and_the_first_ack_stands() {
    let mut peer = holding_one(Peer::new());
    peer.settle(1, 1, Verdict::Ack).settle(1, 1, Verdict::Ack).inspect(2, "q");
    assert_eq!(peer.turn(), ["1 channel.close 406", "2 queue.declare-ok q 0"]);
}

#[test]
fn a_tag_means_nothing_on_another_channel() {
    assert_eq!(holding_one(Peer::new()).settle(2, 1, Verdict::Ack).turn(), ["2 channel.close 406"]);
}

#[test]
fn closing_a_channel_hands_its_messages_to_another_consumer() {
    let mut peer = holding_one(Peer::new());
    assert_eq!(peer.consume(2).close(1).turn(), ["1 channel.close-ok", "2 basic.deliver 1 redelivered", "2 'a'"]);
}

#[test]
fn what_was_handed_to_a_consumer_is_sent_before_its_cancel_is_answered() {
    let mut peer = Peer::new();
    let cancel = basic::Cancel { consumer_tag: "c".into(), nowait: false };
    peer.publish(2, "q", TRANSIENT, "a").consume(1).send(1, Control::Basic(Basic::Cancel(cancel)));
    assert_eq!(peer.turn(), ["1 basic.deliver 1", "1 'a'", "1 basic.cancel-ok"]);
    assert_eq!(peer.settle(1, 1, Verdict::Ack).inspect(1, "q").turn(), ["1 queue.declare-ok q 0"]);
}

#[test]
fn a_consumer_is_told_when_its_queue_is_deleted() {
    let mut peer = Peer::new();
    peer.consume(1).send(2, Control::Queue(Queue::Delete(queue::Delete { queue: "q".into(), ..Default::default() })));
    assert_eq!(peer.turn(), ["1 basic.cancel"]);
    assert_eq!(peer.sync(), ["2 queue.delete-ok"]);
}

#[test]
fn a_consumer_tag_cannot_be_used_twice_on_a_channel() {
    assert_eq!(Peer::new().consume(1).consume(1).turn(), ["refused with 530"]);
}

#[test]
fn a_delivery_that_is_held_past_the_consumer_timeout_cancels_its_consumer_and_is_requeued() {
    let mut peer = holding_one(Peer::with(Config { consumer_timeout: Some(Millis::new(60_000)), ..Config::default() }));
    assert_eq!(peer.wait(59_999), NOTHING);
    assert_eq!(peer.wait(1), ["1 basic.cancel"]);
    assert_eq!(peer.inspect(2, "q").turn(), ["2 queue.declare-ok q 1"]);
}
