//! Transactions that are too large for one atomic section.

use std::task::{Poll, Waker};

use leveret_store::MemoryUse;

use super::harness::{NOTHING, Outgoing, TestBroker, TestChannel, message};
use crate::model::delivery::Settlement;
use crate::session::transaction::{Transaction, UnfinishedCommit};

const MESSAGES: usize = 9000;

/// It acks the message in `in`, and publishes numbers to `q`.
fn large_transaction() -> (TestBroker, TestChannel, Transaction) {
    let broker = TestBroker::with_queue(&[]);
    broker.declare("in", &[]);
    broker.send(&[Outgoing { routing_key: "in", ..message("order") }]);
    broker.sync();
    let mut channel = broker.channel();
    channel.get("in");
    let mut transaction = Transaction::default();
    let tag = channel.last().tag;
    transaction.settle(&mut channel.consuming, tag, false, Settlement::Ack).unwrap();
    let mut rest = Vec::from_iter(numbers().iter().map(|body| broker.publication(&message(body))));
    while !rest.is_empty() {
        rest = transaction.publish(&channel.session, rest).rest.unwrap();
    }
    assert_eq!(broker.store().account().used(MemoryUse::Transactions), 0, "it has left memory");
    (broker, channel, transaction)
}

fn numbers() -> Vec<String> {
    (0..MESSAGES).map(|number| number.to_string()).collect()
}

fn commit(channel: &mut TestChannel, transaction: &mut Transaction) -> UnfinishedCommit {
    let now = channel.now();
    transaction.commit(&channel.session, &mut channel.consuming, now).1.unwrap()
}

/// Returns whether there was a batch.
fn move_batch(broker: &TestBroker, channel: &TestChannel, commit: &UnfinishedCommit) -> bool {
    loop {
        match commit.poll_next(&channel.session, 1, channel.now(), Waker::noop()) {
            Poll::Ready(batch) => return batch.is_some(),
            Poll::Pending => assert!(broker.store().load().unwrap()),
        }
    }
}

#[test]
fn a_crash_at_any_point_of_a_large_commit_leaves_all_of_it_once() {
    for (batches, is_checkpointed) in [(0, false), (0, true), (1, false), (3, true), (usize::MAX, false)] {
        let (broker, mut channel, mut transaction) = large_transaction();
        let commit = commit(&mut channel, &mut transaction);
        (0..batches).take_while(|_| move_batch(&broker, &channel, &commit)).for_each(drop);
        assert_eq!(broker.ready("q") == MESSAGES as u64, batches == usize::MAX);
        broker.sync();
        if is_checkpointed {
            broker.store().checkpoint().unwrap();
        }
        drop((commit, channel));
        let broker = broker.crash_and_restart();
        assert!(broker.drain("q") == numbers(), "after {batches} batches");
        assert_eq!(broker.drain("in"), NOTHING);
    }
}

#[test]
fn a_crash_before_a_large_commit_leaves_none_of_it() {
    let (broker, channel, _transaction) = large_transaction();
    broker.sync();
    broker.store().checkpoint().unwrap();
    drop(channel);
    let broker = broker.crash_and_restart();
    assert_eq!((broker.ready("q"), broker.drain("in")), (0, vec!["order".to_owned()]));
}

#[test]
fn a_large_commit_is_finished_by_a_timer_if_its_channel_goes() {
    let (broker, mut channel, mut transaction) = large_transaction();
    drop(commit(&mut channel, &mut transaction));
    channel.close();
    broker.advance(0);
    assert!(broker.drain("q") == numbers());
}

#[test]
fn a_large_transaction_that_is_rolled_back_leaves_nothing() {
    let (broker, mut channel, mut transaction) = large_transaction();
    transaction.roll_back(&mut channel.consuming);
    broker.advance(0);
    broker.sync();
    assert_eq!((broker.ready("q"), broker.unacked("in")), (0, 1));
    assert!(broker.store().account().used(MemoryUse::Backlogs) < 1000);
}
