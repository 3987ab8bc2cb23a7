//! Backlogs larger than memory, and clients that cause them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use leveret_tests::codec::Properties;
use leveret_tests::{Broker, MIB, PERSISTENT, Site, TRANSIENT, body, files_under, method, wait_until};

use crate::faults::{Action, Call, Faults};
use crate::setting;

const QUEUE: &str = "orders";
const BODY_BYTES: usize = 32 << 10;
/// The budgets of a broker with 1 GiB, for the bodies of queues without and with consumers.
const WAITING_BYTES: u64 = 4 * MIB;
const FLOWING_BYTES: u64 = 64 * MIB;
/// The program's own data, buffers, and what the allocator has not yet given back.
const OVERHEAD_BYTES: u64 = 48 * MIB;
/// Far below the time that visiting every message would take in the long form, and above a busy machine's hiccups.
const AT_ONCE: Duration = Duration::from_secs(2);

fn broker() -> Broker {
    let mut broker = crate::broker();
    broker.config = "[limits]\nmemory_total = '1GiB'\n".into();
    broker
}

/// How many messages make this many MiB, times `LEVERET_BACKLOG_SCALE`.
fn messages(mebibytes: u64) -> u64 {
    mebibytes * MIB * setting("LEVERET_BACKLOG_SCALE", 1) / BODY_BYTES as u64
}

#[track_caller]
fn assert_memory_stayed_within(broker: &Broker, budget: u64) {
    let peak = broker.peak_memory_bytes();
    println!("peak memory {} MiB, with {} MiB on disk", peak / MIB, broker.disk_bytes("") / MIB);
    // Spilling starts at the budget, and publishers are held at half as much again.
    assert!(peak < budget * 3 / 2 + OVERHEAD_BYTES, "memory reached {} MiB", peak / MIB);
}

fn backlog_stays_on_disk_and_drains_in_order(properties: &Properties<'_>) {
    let mut broker = broker();
    let count = messages(192);
    let mut client = broker.start();
    client.declare(QUEUE).unwrap();
    client.fill(QUEUE, properties, 0..count, BODY_BYTES).unwrap();
    assert_memory_stayed_within(&broker, WAITING_BYTES);
    client.consume(QUEUE, 100).unwrap();
    client.expect(0..count).unwrap();
    assert_memory_stayed_within(&broker, FLOWING_BYTES);
    assert_eq!(client.ready_count(QUEUE).unwrap(), 0);
}

#[test]
fn persistent_backlog_stays_on_disk_and_drains_in_order() {
    backlog_stays_on_disk_and_drains_in_order(&PERSISTENT);
}

#[test]
fn transient_backlog_stays_on_disk_and_drains_in_order() {
    backlog_stays_on_disk_and_drains_in_order(&TRANSIENT);
}

#[test]
fn consumer_that_never_acks_holds_no_bodies_and_stops_at_max_unacked() {
    let mut broker = broker();
    let limit = messages(256);
    broker.config += &format!("max_unacked = {limit}");
    let mut client = broker.start();
    client.declare(QUEUE).unwrap();
    client.fill(QUEUE, &PERSISTENT, 0..limit + 100, BODY_BYTES).unwrap();

    let mut hoarder = broker.connect();
    hoarder.consume(QUEUE, 0).unwrap();
    for number in 0..limit {
        assert_eq!(body::verify(0, &hoarder.delivery().unwrap().body), number);
    }
    assert_eq!((hoarder.ready_count(QUEUE).unwrap(), hoarder.deliveries.len()), (100, 0));
    assert_memory_stayed_within(&broker, FLOWING_BYTES);

    hoarder.close().unwrap();
    client.consume(QUEUE, 100).unwrap();
    client.expect(0..limit + 100).unwrap();
    assert_memory_stayed_within(&broker, FLOWING_BYTES);
}

#[test]
fn purge_and_delete_answer_at_once_and_free_the_disk() {
    let mut broker = broker();
    let mut client = broker.start();
    let removals = [
        ("purged", method!(Queue, queue::Purge { queue: "purged".into(), nowait: false })),
        ("deleted", method!(Queue, queue::Delete { queue: "deleted".into(), ..Default::default() })),
    ];
    for (queue, removal) in removals {
        client.declare(queue).unwrap();
        client.fill(queue, &PERSISTENT, 0..messages(1024), 256).unwrap();
        assert!(broker.disk_bytes("segments") > 0);
        let (used, _) = broker.processor_clock().measure(|| client.call(removal).unwrap());
        println!("{queue} {} messages in {used:?}", messages(1024));
        assert!(used < AT_ONCE);
    }
    assert_eq!(client.ready_count("purged").unwrap(), 0);
    wait_until("the segments are gone", || broker.disk_bytes("segments") == 0);
}

#[test]
fn open_files_do_not_grow_with_the_queues_that_have_a_backlog() {
    // Too many to do without a file.
    const EACH: u64 = 48;
    let queues: Vec<_> = (0..300 * setting("LEVERET_BACKLOG_SCALE", 1)).map(|index| format!("q{index}")).collect();
    let mut broker = broker();
    // Too few for a descriptor a queue, so that even a brief excess fails.
    broker.launcher = ["sh", "-c", r#"ulimit -n 64 && exec "$@""#, "sh"].map(Into::into).into();
    let mut client = broker.start();
    for queue in &queues {
        client.declare(queue).unwrap();
        client.fill(queue, &PERSISTENT, 0..EACH, 2000).unwrap();
    }
    assert_memory_stayed_within(&broker, WAITING_BYTES);
    drop(client);
    broker.stop();
    assert!(files_under(&broker.data_dir.join("segments")).len() >= queues.len());

    let mut client = broker.start();
    for number in 0..3 {
        for queue in &queues {
            let delivery = client.get(queue).unwrap().expect("a message");
            assert_eq!(body::verify(0, &delivery.body), number);
            client.ack(&delivery);
        }
    }
    println!("{} files open with {} queues", broker.open_files(), queues.len());
}

/// A busy machine's disk falls behind by chance. This one does so for certain, and the bodies are of the size on which
/// the allocator wastes most.
#[test]
fn a_flood_that_outruns_the_disk_stays_within_its_budget() {
    let mut broker = broker();
    let faults = Faults::install(&mut broker);
    let mut flooder = broker.start();
    let mut stuck = broker.connect();
    let site = Site::create(&broker, "watcher").unwrap();
    stuck.declare(QUEUE).and_then(|()| stuck.consume(QUEUE, 0)).unwrap();
    faults.inject(Call::Write, "segments", 0, Action::Hold);
    thread::scope(|scope| {
        scope.spawn(|| flooder.fill(QUEUE, &TRANSIENT, 0..messages(128), BODY_BYTES).unwrap());
        let charged = || site.node().unwrap()["memory"]["queues"].as_u64().unwrap();
        wait_until("the publisher is held", || charged() > FLOWING_BYTES * 3 / 2);
        faults.lift();
    });
    let peak = broker.peak_memory_bytes();
    assert!(peak < FLOWING_BYTES * 3 / 2 + OVERHEAD_BYTES / 2, "memory reached {} MiB", peak / MIB);
}

#[test]
fn fast_publisher_and_consumer_that_never_reads_starve_nobody() {
    let mut broker = broker();
    let mut client = broker.start();
    let mut flooder = broker.connect();
    let mut stuck = broker.connect();
    client.declare(QUEUE).and_then(|()| client.declare("flooded")).unwrap();
    client.consume(QUEUE, 1).unwrap();
    stuck.consume("flooded", 0).unwrap();

    let is_flooding = AtomicBool::new(true);
    let clock = broker.processor_clock();
    let mut round_trips = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            // It waits for nothing but room in its socket.
            let flooded = (0..messages(256)).try_for_each(|number| {
                flooder.publish("", "flooded", &PERSISTENT, &body::make(0, number, BODY_BYTES));
                flooder.flush()
            });
            is_flooding.store(false, Relaxed);
            flooded.and_then(|()| flooder.await_confirms()).unwrap();
        });
        while is_flooding.load(Relaxed) {
            let number = client.published;
            let (used, outcome) = clock.measure(|| {
                client.fill(QUEUE, &PERSISTENT, number..number + 1, 100).and_then(|()| client.expect([number]))
            });
            outcome.unwrap();
            round_trips.push(used);
        }
    });
    round_trips.sort();
    let count = round_trips.len();
    let slowest = *round_trips.last().unwrap();
    println!("{count} confirmed round trips in the flood: median {:?}, slowest {slowest:?}", round_trips[count / 2]);
    assert!(count >= 10 && slowest < AT_ONCE);
    assert_memory_stayed_within(&broker, FLOWING_BYTES);
}
