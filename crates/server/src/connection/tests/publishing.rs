//! Content frames, confirms, returns, transactions and alarms.

use leveret_codec::Control;
use leveret_codec::methods::confirm::{self, AMQPMethod as Confirm};
use leveret_codec::methods::tx::{self, AMQPMethod as Tx};
use leveret_core::runtime::alarms::Resources;

use super::harness::{NOTHING, PERSISTENT, Peer, TRANSIENT};

fn confirming() -> Peer {
    let mut peer = Peer::new();
    peer.send(1, Control::Confirm(Confirm::Select(confirm::Select { nowait: true })));
    peer
}

fn transactional() -> Peer {
    let mut peer = Peer::new();
    assert_eq!(peer.send(1, Control::Tx(Tx::Select(tx::Select {}))).turn(), ["1 tx.select-ok"]);
    peer
}

#[test]
fn persistent_messages_are_confirmed_together_and_only_after_the_sync() {
    let mut peer = confirming();
    assert_eq!(peer.publish(1, "q", PERSISTENT, "a").publish(1, "q", PERSISTENT, "b").turn(), NOTHING);
    assert_eq!(peer.wait(60_000), NOTHING);
    assert_eq!(peer.sync(), ["1 basic.ack 2 multiple"]);
}

#[test]
fn a_transient_message_is_confirmed_without_a_sync() {
    assert_eq!(confirming().publish(1, "q", TRANSIENT, "a").turn(), ["1 basic.ack 1"]);
}

#[test]
fn an_unroutable_message_is_returned_before_it_is_confirmed() {
    let replies = confirming().publish(1, "nowhere", PERSISTENT, "a").turn();
    assert_eq!(replies, ["1 basic.return", "1 'a'", "1 basic.ack 1"]);
}

#[test]
fn a_message_may_arrive_one_byte_at_a_time() {
    let mut peer = confirming();
    let mut bytes = std::mem::take(&mut peer.publish(1, "q", TRANSIENT, "abc").input);
    let last = bytes.pop().unwrap();
    for byte in bytes {
        peer.input.push(byte);
        assert_eq!(peer.turn(), NOTHING);
    }
    peer.input.push(last);
    assert_eq!(peer.turn(), ["1 basic.ack 1"]);
}

#[test]
fn the_contents_of_two_channels_may_be_interleaved() {
    let mut peer = Peer::new();
    peer.begin_publish(1, "q").begin_publish(2, "q").content(2, TRANSIENT, "b").content(1, TRANSIENT, "a");
    assert_eq!(peer.consume(1).turn(), ["1 basic.deliver 1", "1 'b'", "1 basic.deliver 2", "1 'a'"]);
}

#[test]
fn a_method_in_the_middle_of_a_message_ends_the_connection() {
    assert_eq!(Peer::new().begin_publish(1, "q").inspect(1, "q").turn(), ["refused with 505"]);
}

#[test]
fn content_without_a_publish_ends_the_connection() {
    assert_eq!(Peer::new().content(1, TRANSIENT, "a").turn(), ["refused with 505"]);
}

#[test]
fn a_transaction_shows_nothing_before_its_commit_and_answers_after_the_sync() {
    let mut peer = transactional();
    assert_eq!(peer.publish(1, "q", PERSISTENT, "a").inspect(2, "q").turn(), ["2 queue.declare-ok q 0"]);
    assert_eq!(peer.send(1, Control::Tx(Tx::Commit(tx::Commit {}))).turn(), NOTHING);
    assert_eq!(peer.inspect(2, "q").sync(), ["1 tx.commit-ok", "2 queue.declare-ok q 1"]);
}

#[test]
fn a_rollback_forgets_what_was_published() {
    let mut peer = transactional();
    peer.publish(1, "q", PERSISTENT, "a").send(1, Control::Tx(Tx::Rollback(tx::Rollback {})));
    peer.send(1, Control::Tx(Tx::Commit(tx::Commit {}))).inspect(1, "q");
    assert_eq!(peer.sync(), ["1 tx.rollback-ok", "1 tx.commit-ok", "1 queue.declare-ok q 0"]);
}

#[test]
fn a_confirming_channel_cannot_become_transactional() {
    assert_eq!(confirming().send(1, Control::Tx(Tx::Select(tx::Select {}))).turn(), ["1 channel.close 406"]);
}

#[test]
fn an_alarm_holds_only_the_channel_that_publishes_and_loses_nothing() {
    let mut peer = confirming();
    peer.broker.update_resources(|resources| *resources = Resources { memory_used: 2, memory_limit: 1, ..*resources });
    assert_eq!(peer.turn(), NOTHING);
    peer.publish(1, "q", TRANSIENT, "a").inspect(2, "q");
    assert_eq!(peer.turn(), ["2 queue.declare-ok q 0", "0 connection.blocked"]);
    peer.broker.update_resources(|resources| resources.memory_used = 0);
    assert_eq!(peer.turn(), ["1 basic.ack 1", "0 connection.unblocked"]);
}
