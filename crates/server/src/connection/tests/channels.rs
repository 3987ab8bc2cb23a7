//! Opening and closing channels, and the order of replies.

use leveret_codec::Control;
use leveret_codec::methods::channel::{self, AMQPMethod as Channel};
use leveret_codec::methods::connection::{self, AMQPMethod as Connection};

use super::harness::{NOTHING, Peer, TRANSIENT};

#[test]
fn a_channel_that_waits_for_a_sync_keeps_its_order_and_holds_up_no_other() {
    let mut peer = Peer::new();
    peer.declare(1, "new").publish(1, "q", TRANSIENT, "a").inspect(1, "q");
    assert_eq!(peer.publish(2, "nowhere", TRANSIENT, "b").turn(), ["2 basic.return", "2 'b'"]);
    assert_eq!(peer.sync(), ["1 queue.declare-ok new 0", "1 queue.declare-ok q 1"]);
}

#[test]
fn a_failed_channel_ignores_everything_until_its_close_is_answered() {
    let mut peer = Peer::new();
    assert_eq!(peer.inspect(1, "missing").publish(1, "q", TRANSIENT, "a").turn(), ["1 channel.close 404"]);
    assert_eq!(peer.inspect(1, "q").turn(), NOTHING);
    peer.send(1, Control::Channel(Channel::CloseOk(channel::CloseOk {})));
    assert_eq!(peer.open(1).inspect(1, "q").turn(), ["1 channel.open-ok", "1 queue.declare-ok q 0"]);
}

#[test]
fn closes_that_cross_are_both_answered() {
    let mut peer = Peer::new();
    assert_eq!(peer.inspect(1, "missing").close(1).turn(), ["1 channel.close 404", "1 channel.close-ok"]);
    peer.send(1, Control::Channel(Channel::CloseOk(channel::CloseOk {})));
    assert_eq!(peer.open(1).turn(), ["1 channel.open-ok"]);
}

#[test]
fn a_number_can_be_closed_and_opened_again_behind_a_wait() {
    let mut peer = Peer::new();
    assert_eq!(peer.declare(1, "new").close(1).open(1).inspect(1, "new").turn(), NOTHING);
    let replies = ["1 queue.declare-ok new 0", "1 channel.close-ok", "1 channel.open-ok", "1 queue.declare-ok new 0"];
    assert_eq!(peer.sync(), replies);
}

#[test]
fn the_connections_close_comes_after_what_was_sent_before_it() {
    let mut peer = Peer::new();
    peer.declare(1, "new").send(0, Control::Connection(Connection::Close(connection::Close::default())));
    assert_eq!(peer.turn(), NOTHING);
    assert_eq!(peer.sync(), ["1 queue.declare-ok new 0", "closed by the client"]);
}

#[test]
fn a_method_on_a_channel_that_is_not_open_ends_the_connection() {
    assert_eq!(Peer::new().inspect(3, "q").turn(), ["refused with 504"]);
}

#[test]
fn opening_a_channel_twice_ends_the_connection() {
    assert_eq!(Peer::new().open(1).turn(), ["refused with 504"]);
}

#[test]
fn a_channel_beyond_channel_max_ends_the_connection() {
    assert_eq!(Peer::new().open(3).open(4).turn(), ["3 channel.open-ok", "refused with 530"]);
}
