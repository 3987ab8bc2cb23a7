//! Work that does not fit in a turn, and messages that do not fit in memory.

use leveret_codec::Verdict;
use leveret_core::broker::Broker;
use leveret_core::queue::report::QueueReport;
use leveret_store::{Charge, MemoryUse};

use super::harness::{NOTHING, PERSISTENT, Peer, TRANSIENT};

const BATCH: usize = 2000;

fn publish_batch(peer: &mut Peer) -> &mut Peer {
    (0..BATCH).fold(peer, |peer, _| peer.publish(1, "q", TRANSIENT, "x"))
}

fn length(broker: &Broker) -> u64 {
    let queue = broker.vhost("/").unwrap().queue("q").unwrap();
    QueueReport::brief(&queue).unwrap().ready.count
}

/// Takes short turns until the broker says something.
fn next_answer(peer: &mut Peer) -> Vec<String> {
    (0..BATCH).map(|_| peer.short_turn()).find(|lines| !lines.is_empty()).unwrap()
}

#[test]
fn nothing_overtakes_a_batch_that_takes_several_turns() {
    let mut peer = Peer::new();
    assert_eq!(publish_batch(&mut peer).inspect(2, "q").short_turn(), NOTHING);
    assert!((1..BATCH as u64).contains(&length(&peer.broker)));
    assert_eq!(next_answer(&mut peer), [format!("2 queue.declare-ok q {BATCH}")]);
}

#[test]
fn a_fault_behind_such_a_batch_closes_the_channel_only_after_all_of_it() {
    let mut peer = Peer::new();
    assert_eq!(publish_batch(&mut peer).settle(1, 7, Verdict::Ack).short_turn(), NOTHING);
    assert_eq!(next_answer(&mut peer), ["1 channel.close 406"]);
    assert_eq!(length(&peer.broker), BATCH as u64);
}

#[test]
fn an_ack_does_not_outlive_the_publishes_that_came_before_it() {
    let mut peer = Peer::new();
    peer.declare(1, "out").turn();
    peer.sync();
    assert_eq!(peer.publish(1, "q", TRANSIENT, "in").consume(1).turn(), ["1 basic.deliver 1", "1 'in'"]);
    (0..BATCH)
        .fold(&mut peer, |peer, _| peer.publish(1, "out", TRANSIENT, "x"))
        .settle(1, 1, Verdict::Ack)
        .short_turn();
    let broker = peer.broker.clone();
    drop(peer);
    assert_eq!(length(&broker), 1);
}

#[test]
fn requests_beyond_a_turn_wait_for_the_next() {
    let mut peer = Peer::new();
    let first = (0..100).fold(&mut peer, |peer, _| peer.inspect(1, "q")).short_turn().len();
    assert!((1..100).contains(&first));
    assert_eq!(peer.turn().len(), 100 - first);
}

fn use_up_memory(peer: &Peer) -> Charge {
    peer.broker.store().account().charge(MemoryUse::Deliveries, 1 << 30)
}

#[test]
fn a_large_message_waits_for_memory_while_other_channels_go_on() {
    let mut peer = Peer::new();
    let others = use_up_memory(&peer);
    peer.publish(1, "q", PERSISTENT, &"x".repeat(100_000)).inspect(1, "q").inspect(2, "q");
    assert_eq!(peer.turn(), ["2 queue.declare-ok q 0"]);
    drop(others);
    assert_eq!(peer.turn(), ["1 queue.declare-ok q 1"]);
    assert_eq!(peer.broker.store().account().used(MemoryUse::LargeMessages), 0);
}

#[test]
fn a_stalled_publisher_gives_up_its_memory_only_when_others_need_it() {
    let mut peer = Peer::new();
    let account = peer.broker.store().account().clone();
    let end = peer.publish(1, "q", PERSISTENT, &"x".repeat(100_000)).input.split_off(50_000);
    peer.stall();
    assert!(account.used(MemoryUse::LargeMessages) > 100_000);
    let others = use_up_memory(&peer);
    peer.stall();
    assert_eq!(account.used(MemoryUse::LargeMessages), 0);
    drop(others);
    peer.input.extend(end);
    assert_eq!(peer.inspect(1, "q").turn(), ["1 queue.declare-ok q 1"]);
}
