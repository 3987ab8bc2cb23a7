//! What a client sees does not depend on how much is left of a turn, and memory that is short is refused by name.

use std::time::Duration;

use leveret_store::MemoryUse;

use super::harness::{Outgoing, TestBroker, arguments, message, number, text};
use crate::model::policy::AppliedPolicies;
use crate::model::queue_settings::TtlReach;
use crate::routing::plan::RoutingPlan;
use crate::turn::{self, Turn};

#[test]
fn a_spent_turn_drops_no_message_that_a_consumer_is_ready_for() {
    for limit in [number("x-message-ttl", 0), number("x-max-length", 1)] {
        let broker = TestBroker::with_queue(&[limit, text("x-group-header", "key")]);
        let mut consumer = broker.consumer(0);
        let padding = "x".repeat(4000);
        let headers = [text("padding", &padding)];
        let mut batch =
            Vec::from_iter((0..50).map(|_| broker.publication(&Outgoing { headers: &headers, ..message("m") })));
        let mut plan = RoutingPlan::default();
        assert!(broker.session.route(&mut batch, &mut plan, true).unwrap().is_empty());

        let spent = Turn::begin(Duration::ZERO);
        turn::spend(10_000);
        plan.enqueue_alone(&mut batch, broker.store(), consumer.now());
        drop(spent);
        broker.advance_without_timers(5);
        broker.advance(0);
        assert_eq!(consumer.receive().len(), 50);
    }
}

#[test]
fn a_queue_that_cannot_remember_another_id_refuses_its_message() {
    let broker = TestBroker::with_queue(&[number("x-dedup-window", 60_000), text("x-dedup-header", "id")]);
    let is_refused = |id: &str| broker.send(&[Outgoing { headers: &[text("id", id)], ..message("m") }])[0].is_refused;
    let account = broker.store().account();
    let _others = account.charge(MemoryUse::Deduplication, account.limit(MemoryUse::Deduplication));
    assert_eq!((0..2000).find(|id| is_refused(&id.to_string())), Some(1024));
    assert!(!is_refused("0"), "a duplicate is still known");
    broker.advance(61_000);
    assert!(!is_refused("1024"));
    let _many_others = account.charge(MemoryUse::Deduplication, account.total_bytes() / 4);
    assert!(is_refused("1025"));
}

#[test]
fn messages_that_are_requeued_do_not_count_as_unacknowledged_and_most_leave_memory() {
    let broker = TestBroker::with_queue(&[]);
    broker.publish(&["m"; 20_000]);
    let mut consumer = broker.consumer(0);
    while !consumer.receive().is_empty() {
        broker.advance(0);
    }
    assert_eq!(broker.unacked("q"), 20_000);
    let account = broker.store().account();
    let held = account.used(MemoryUse::Unacked);
    consumer.close();
    broker.advance(0);
    assert_eq!((broker.ready("q"), account.used(MemoryUse::Unacked)), (20_000, 0));
    assert!(account.used(MemoryUse::SetAside) < held / 4);
}

/// It is journalled ahead of the change, and is all that a start has if the broker crashes in the middle.
#[test]
fn the_record_that_is_foreseen_for_a_queue_is_the_one_that_it_gets() {
    for reach in [TtlReach::LaterMessages, TtlReach::Backlog] {
        let broker = TestBroker::with_queue(&[number("x-message-ttl", 60_000)]);
        broker.publish(&["m"]);
        let queue = broker.session.vhost().queue("q").unwrap();
        let wanted = arguments(&[number("x-message-ttl", 1000)]);
        let now = broker.session.broker().now();
        let foreseen = queue.record_after(&wanted, &AppliedPolicies::default(), reach, now).unwrap();
        assert!(queue.reconfigure(Some(&wanted), AppliedPolicies::default(), reach, now));
        assert_eq!(format!("{foreseen:?}"), format!("{:?}", queue.to_record()));
    }
}
