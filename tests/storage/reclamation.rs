//! Disk use follows what is live.

use std::fs;

use leveret_tests::{Broker, MIB, PERSISTENT, body, files_under, wait_until};

use crate::{broker, numbers, setting};

const BODY_BYTES: usize = 32 << 10;
/// The journal's current file, a free one, and the reserve.
const IDLE_BYTES: u64 = 100 * MIB;

/// Until only the journal's current file and a free one are whole, and the rest come to less than `bytes`.
#[track_caller]
fn wait_for_disk_use_under(broker: &Broker, bytes: u64) {
    wait_until("dead messages have left the disk", || {
        files_under(&broker.data_dir.join("journal")).len() <= 2
            && broker.disk_bytes("bodies") > 0
            && broker.disk_bytes("segments") + broker.disk_bytes("bodies") < bytes
            && broker.disk_bytes("") < IDLE_BYTES + bytes
    });
}

#[test]
fn old_unacked_message_and_abandoned_queue_pin_only_their_share() {
    const BURST: u64 = 512;
    let bursts = 8 * setting("LEVERET_BACKLOG_SCALE", 1);
    let mut broker = broker();
    let mut client = broker.start();
    let mut holder = broker.connect();
    client.declare("busy").and_then(|()| client.declare("abandoned")).unwrap();
    // The abandoned queue's messages are spread all through the busy one's.
    for burst in 0..bursts {
        client.fill("busy", &PERSISTENT, burst * BURST..(burst + 1) * BURST, BODY_BYTES).unwrap();
        client.fill("abandoned", &PERSISTENT, burst..burst + 1, BODY_BYTES).unwrap();
    }
    holder.get("busy").unwrap().expect("a message to hold");
    client.consume("busy", 100).unwrap();
    client.expect(1..bursts * BURST).unwrap();
    client.declare("synced-with-the-acks").unwrap();

    let share = (bursts + 1) * BODY_BYTES as u64;
    wait_for_disk_use_under(&broker, 2 * share + MIB);
    println!("{} KiB live, {} KiB in rewritten files", share >> 10, broker.disk_bytes("bodies") >> 10);
    broker.kill();
    let mut client = broker.start();
    assert_eq!(numbers(&client.drain("busy").unwrap()), [0]);
    assert!(numbers(&client.drain("abandoned").unwrap()).into_iter().eq(0..bursts));
}

#[test]
fn bodies_that_look_like_records_survive_a_rewrite() {
    const QUEUE: &str = "orders";
    let mut broker = broker();
    let mut client = broker.start();
    client.declare(QUEUE).unwrap();
    client.fill(QUEUE, &PERSISTENT, 0..40, 100).unwrap();
    drop(client);
    broker.stop();
    // No forgery could be better than this directory's own segment and journal.
    let mut originals = files_under(&broker.data_dir.join("segments"));
    originals.extend(files_under(&broker.data_dir.join("journal")));
    let mut lookalikes: Vec<_> = originals.iter().map(|path| fs::read(path).unwrap()).collect();
    lookalikes.extend(lookalikes.clone());

    let mut client = broker.start();
    assert_eq!(client.drain(QUEUE).unwrap().len(), 40);
    for lookalike in &lookalikes {
        client.publish("", QUEUE, &PERSISTENT, lookalike);
        for number in 0..400 {
            client.publish("", QUEUE, &PERSISTENT, &body::make(0, number, BODY_BYTES));
        }
        client.await_confirms().unwrap();
    }
    client.consume(QUEUE, 100).unwrap();
    for lookalike in &lookalikes {
        assert!(client.delivery().unwrap().body == *lookalike);
        client.expect(0..400).unwrap();
    }
    client.declare("synced-with-the-acks").unwrap();
    wait_for_disk_use_under(&broker, 4 * MIB);
    broker.kill();

    let survivors = broker.start().drain(QUEUE).unwrap();
    assert!(survivors.iter().map(|delivery| &delivery.body).eq(&lookalikes));
}
