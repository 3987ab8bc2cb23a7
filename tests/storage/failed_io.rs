//! Writes and syncs that fail or hang. No confirm is false, and none leaves before its sync.

use std::io::ErrorKind;
use std::time::Duration;

use leveret_tests::codec::{Control, FieldValue};
use leveret_tests::{Broker, Client, PATIENCE, PERSISTENT, TRANSIENT, body, long_string, method, table, wait_until};
use rustix::io::Errno;

use crate::faults::{Action, Call, Faults, has_struck};
use crate::{broker, numbers};

const QUEUE: &str = "orders";
const BODY_BYTES: usize = 64 << 10;
/// How long a reply that must not come is listened for.
const SILENCE: Duration = Duration::from_millis(150);

fn start() -> (Broker, Faults, Client) {
    let mut broker = broker();
    let faults = Faults::install(&mut broker);
    let mut client = broker.start();
    client.declare(QUEUE).unwrap();
    (broker, faults, client)
}

/// Publishes until the broker fails, and returns how many messages were confirmed after the fault was set.
fn fail_under_load(call: Call, file: &str, errno: Errno) -> u64 {
    const BEFORE: u64 = 10;
    let (mut broker, faults, mut client) = start();
    client.fill(QUEUE, &PERSISTENT, 0..BEFORE, BODY_BYTES).unwrap();
    faults.inject(call, file, 0, Action::Fail(errno));
    assert!(client.fill(QUEUE, &PERSISTENT, BEFORE..4000, BODY_BYTES).is_err(), "the broker carried on");
    let confirmed = client.unconfirmed.first().copied().unwrap_or(client.published);

    assert_eq!(broker.wait().code(), Some(1));
    let log = broker.log();
    let cause = std::io::Error::from(errno).to_string();
    let path = broker.data_dir.join(file).display().to_string();
    assert!(log.lines().any(|line| line.contains("ERROR") && line.contains(&path) && line.contains(&cause)));

    faults.lift();
    let delivered = numbers(&broker.start().drain(QUEUE).unwrap());
    assert!(delivered.iter().copied().eq(0..delivered.len() as u64), "messages are missing or out of order");
    assert!((confirmed..=client.published).contains(&(delivered.len() as u64)), "confirmed messages are lost");
    confirmed - BEFORE
}

#[test]
fn failed_journal_write_or_sync_confirms_nothing() {
    for call in [Call::Write, Call::Sync] {
        for errno in [Errno::IO, Errno::NOSPC] {
            assert_eq!(fail_under_load(call, "journal", errno), 0, "{call:?} failed with {errno}");
        }
    }
}

#[test]
fn failed_segment_write_or_sync_loses_nothing() {
    for (call, errno) in [(Call::Write, Errno::IO), (Call::Sync, Errno::IO), (Call::Sync, Errno::NOSPC)] {
        fail_under_load(call, "segments", errno);
    }
}

#[test]
fn failed_catalog_write_or_sync_loses_nothing() {
    for (call, errno) in [(Call::Write, Errno::NOSPC), (Call::Sync, Errno::IO)] {
        fail_under_load(call, "catalog", errno);
    }
}

#[test]
fn segment_write_is_retried_until_the_disk_has_room() {
    const MESSAGES: u64 = 300;
    let (mut broker, faults, mut client) = start();
    faults.inject(Call::Write, "segments", 0, Action::Fail(Errno::NOSPC));
    let publisher = std::thread::spawn(move || client.fill(QUEUE, &PERSISTENT, 0..MESSAGES, BODY_BYTES));
    wait_until("the full disk is logged", || broker.log().contains("the disk is full"));
    faults.lift();
    publisher.join().unwrap().unwrap();
    broker.kill();
    assert!(numbers(&broker.start().drain(QUEUE).unwrap()).into_iter().eq(0..MESSAGES));
}

#[track_caller]
fn assert_silent(client: &mut Client) {
    client.set_patience(SILENCE);
    let early = client.event();
    assert!(early.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock), "{early:?} came before the sync");
    client.set_patience(PATIENCE);
}

#[test]
fn only_a_persistent_confirm_waits_for_the_sync() {
    let (broker, faults, mut client) = start();
    let mut bystander = broker.connect();
    bystander.consume(QUEUE, 10).unwrap();
    faults.inject(Call::Sync, "journal", 0, Action::Hold);
    client.publish("", QUEUE, &PERSISTENT, &body::make(0, 0, 100));
    client.flush().unwrap();
    wait_until("a sync is held", || has_struck(&broker));

    // A consumer that is ready for a message does not wait either.
    bystander.expect([0]).unwrap();
    bystander.fill(QUEUE, &TRANSIENT, 1..2, 100).and_then(|()| bystander.expect([1])).unwrap();
    assert_silent(&mut client);
    faults.lift();
    client.await_confirms().unwrap();
}

/// Otherwise a crash could take back what was delivered, and the publisher's second attempt would seem to be the first.
#[test]
fn quorum_and_deduplicating_queues_deliver_only_what_is_synced() -> std::io::Result<()> {
    for arguments in
        [table([("x-queue-type", long_string("quorum"))]), table([("x-dedup-window", FieldValue::LongInt(60_000))])]
    {
        let (broker, faults, mut publisher) = start();
        let [mut consumer, mut getter, mut bystander] = [(); 3].map(|()| broker.connect());
        for queue in ["consumed", "fetched"] {
            publisher.declare_with(queue, arguments.clone())?;
        }
        publisher.fill("fetched", &PERSISTENT, 9..10, 100)?;
        publisher.fill("fetched", &PERSISTENT, 0..1, 100)?;
        // The first of a series waits for the record that covers those behind it.
        assert_eq!(numbers(getter.get("fetched")?.as_slice()), [9]);
        consumer.consume("consumed", 10)?;
        consumer.consume(QUEUE, 10)?;
        faults.inject(Call::Sync, "journal", 0, Action::Hold);
        for queue in ["consumed", "fetched"] {
            publisher.publish("", queue, &PERSISTENT, &body::make(0, 1, 100));
        }
        publisher.flush()?;
        wait_until("a sync is held", || has_struck(&broker) && bystander.ready_count("fetched").unwrap() == 2);

        assert_eq!(numbers(getter.get("fetched")?.as_slice()), [0], "what is synced does not wait");
        bystander.fill(QUEUE, &TRANSIENT, 7..8, 100)?;
        consumer.expect([7])?;
        getter.send(method!(Basic, basic::Get { queue: "fetched".into(), no_ack: false }));
        consumer.send(method!(Basic, basic::Cancel { consumer_tag: "consumed".into(), nowait: false }));
        assert_silent(&mut getter);
        assert_silent(&mut consumer);

        faults.lift();
        assert_eq!(numbers(&[getter.delivery()?]), [1]);
        consumer.reply()?;
        let last = consumer.deliveries.pop_front().expect("the delivery comes before the answer to the cancel");
        assert!(!last.redelivered);
    }
    Ok(())
}

#[test]
fn quiet_publisher_is_not_held_for_one_that_outruns_the_disk() {
    const SENT: u64 = 100;
    let (broker, faults, mut busy) = start();
    let mut quiet = broker.connect();
    quiet.declare("quiet").unwrap();
    faults.inject(Call::Sync, "journal", 0, Action::Hold);
    busy.publish("", QUEUE, &PERSISTENT, &body::make(0, 0, 100));
    busy.flush().unwrap();
    wait_until("a sync is held", || has_struck(&broker));
    for number in 1..SENT {
        busy.publish("", QUEUE, &PERSISTENT, &body::make(0, number, BODY_BYTES));
    }
    std::thread::scope(|scope| {
        scope.spawn(|| busy.await_confirms().unwrap());
        // This is more than the journal's open batch may hold.
        wait_until("the disk is behind", || quiet.ready_count(QUEUE).unwrap() > (2 << 20) / BODY_BYTES as u64);
        for number in 0..5 {
            quiet.publish("", "quiet", &PERSISTENT, &body::make(0, number, 100));
            assert_eq!(quiet.ready_count("quiet").unwrap(), number + 1);
        }
        assert!(quiet.ready_count(QUEUE).unwrap() < SENT, "the busy publisher was not held");
        faults.lift();
    });
    quiet.await_confirms().unwrap();
}

#[test]
fn segment_that_hangs_holds_up_no_other_queue() {
    // Enough to be spilled, and too little for its publisher to be held.
    const BACKLOG: u64 = (5 << 20) / BODY_BYTES as u64;
    for call in [Call::Write, Call::Read] {
        let (broker, faults, mut client) = start();
        let mut bystander = broker.connect();
        bystander.declare("other").and_then(|()| bystander.consume("other", 10)).unwrap();
        faults.inject(call, "segments", 0, Action::Hold);
        client.fill(QUEUE, &PERSISTENT, 0..BACKLOG, BODY_BYTES).unwrap();
        if matches!(call, Call::Read) {
            // Twice as much again cannot be confirmed until the first has left memory.
            client.fill(QUEUE, &PERSISTENT, BACKLOG..3 * BACKLOG, BODY_BYTES).unwrap();
            client.consume(QUEUE, 10).unwrap();
        }
        wait_until("a segment hangs", || has_struck(&broker));

        bystander.fill("other", &PERSISTENT, 0..100, 100).and_then(|()| bystander.expect(0..100)).unwrap();
        faults.lift();
        if matches!(call, Call::Write) {
            client.consume(QUEUE, 10).unwrap();
        }
        client.expect(0..BACKLOG).unwrap();
    }
}

#[test]
fn durable_replies_wait_for_the_sync() {
    let (_broker, faults, mut client) = start();
    client.declare_exchange("source", "fanout", table([])).unwrap();
    client.fill(QUEUE, &PERSISTENT, 0..1, 100).unwrap();
    let queue = || "new".into();
    let exchange = || "new".into();
    let source = || "source".into();
    let changes: [Control; 9] = [
        method!(Queue, queue::Declare { queue: queue(), durable: true, ..Default::default() }),
        method!(
            Exchange,
            exchange::Declare { exchange: exchange(), kind: "topic".into(), durable: true, ..Default::default() }
        ),
        method!(Queue, queue::Bind { queue: queue(), exchange: exchange(), ..Default::default() }),
        method!(Exchange, exchange::Bind { destination: exchange(), source: source(), ..Default::default() }),
        method!(Exchange, exchange::Unbind { destination: exchange(), source: source(), ..Default::default() }),
        method!(Queue, queue::Unbind { queue: queue(), exchange: exchange(), ..Default::default() }),
        method!(Queue, queue::Purge { queue: QUEUE.into(), nowait: false }),
        method!(Exchange, exchange::Delete { exchange: exchange(), ..Default::default() }),
        method!(Queue, queue::Delete { queue: queue(), ..Default::default() }),
    ];
    for change in changes {
        println!("{change:?}");
        faults.inject(Call::Sync, "journal", 0, Action::Hold);
        client.send(change);
        assert_silent(&mut client);
        faults.lift();
        client.reply().unwrap();
    }
}

#[test]
fn repeated_change_waits_for_the_sync_of_the_first() {
    let (broker, faults, mut first) = start();
    let mut second = broker.connect();
    let declare = method!(Queue, queue::Declare { queue: "new".into(), durable: true, ..Default::default() });
    let delete = method!(Queue, queue::Delete { queue: "new".into(), ..Default::default() });
    for change in [declare, delete] {
        println!("{change:?}");
        faults.inject(Call::Sync, "journal", 0, Action::Hold);
        for client in [&mut first, &mut second] {
            client.send(change.clone());
            assert_silent(client);
        }
        faults.lift();
        first.reply().and_then(|_| second.reply()).unwrap();
    }
}

#[test]
fn commit_waits_for_the_sync() {
    let (_broker, faults, mut client) = start();
    // A channel in confirm mode cannot have transactions.
    client.call(method!(Channel, channel::Close { reply_code: 200, ..Default::default() })).unwrap();
    client.call(method!(Channel, channel::Open {})).unwrap();
    client.call(method!(Tx, tx::Select {})).unwrap();
    faults.inject(Call::Sync, "journal", 0, Action::Hold);
    client.publish("", QUEUE, &PERSISTENT, &body::make(0, 0, 100));
    client.send(method!(Tx, tx::Commit {}));
    assert_silent(&mut client);
    faults.lift();
    client.reply().unwrap();
}
