//! The disk alarm, on a disk that really fills if `LEVERET_SMALL_DISK` names one.

use std::io::Write;
use std::path::{Path, PathBuf};

use leveret_tests::{MIB, PERSISTENT, body};
use tempfile::TempDir;

use crate::broker;

const QUEUE: &str = "orders";
const BODY_BYTES: usize = 64 << 10;

/// `/dev/shm` stands in for a small disk: few others use it, so a limit just under its free space is soon reached.
fn disk_and_config() -> (PathBuf, String) {
    if let Some(disk) = std::env::var_os("LEVERET_SMALL_DISK") {
        return (disk.into(), String::new());
    }
    let space = rustix::fs::statvfs("/dev/shm").unwrap();
    let limit = (space.f_bavail * space.f_frsize).checked_sub(150 * MIB).expect("/dev/shm has 150 MiB free");
    ("/dev/shm".into(), format!("[limits]\ndisk_free_limit = {limit}"))
}

#[test]
fn disk_alarm_holds_publishers_until_consumers_have_drained() {
    let (disk, config) = disk_and_config();
    let directory = TempDir::new_in(disk).unwrap();
    let mut broker = broker();
    broker.data_dir = directory.path().join("data");
    broker.config = config;
    let mut publisher = broker.start();
    publisher.declare(QUEUE).unwrap();
    while publisher.blocked.is_none() {
        for _ in 0..8 {
            publisher.publish("", QUEUE, &PERSISTENT, &body::make(0, publisher.published, BODY_BYTES));
        }
        publisher.read_until(|client| client.unconfirmed.is_empty() || client.blocked.is_some()).unwrap();
    }
    assert_eq!(publisher.blocked.as_deref(), Some("low on disk"));
    println!("blocked after {} messages, with {} MiB on disk", publisher.published, broker.disk_bytes("") / MIB);

    let mut consumer = broker.connect();
    let accepted = consumer.ready_count(QUEUE).unwrap();
    assert!(accepted < publisher.published, "the publisher was not held");
    consumer.consume(QUEUE, 100).unwrap();
    consumer.expect(0..accepted).unwrap();
    publisher.read_until(|client| client.blocked.is_none() && client.unconfirmed.is_empty()).unwrap();
    consumer.expect(accepted..publisher.published).unwrap();
    assert!(!broker.log().contains("ERROR"));
}

/// Writes until the disk takes no more.
fn fill_disk(file: &Path) {
    let mut file = std::fs::File::options().create(true).append(true).open(file).unwrap();
    for len in [1 << 20, 4096] {
        while file.write_all(&vec![1; len]).is_ok() {}
    }
}

#[test]
#[ignore = "it fills the disk that LEVERET_SMALL_DISK names"]
fn broker_starts_and_is_drained_on_a_disk_that_another_program_has_filled() -> std::io::Result<()> {
    const MESSAGES: u64 = 100_000;
    let directory = TempDir::new_in(std::env::var_os("LEVERET_SMALL_DISK").expect("a small disk"))?;
    let mut broker = broker();
    broker.data_dir = directory.path().join("data");
    broker.config = "[limits]\ndisk_free_limit = '50MB'".into();
    let mut client = broker.start();
    for queue in ["a", "b", "c"] {
        client.declare(queue).and_then(|()| client.bind(queue, "amq.fanout", ""))?;
    }
    for number in 0..MESSAGES {
        client.publish("amq.fanout", "", &PERSISTENT, &body::make(0, number, 1500));
        client.read_until(|client| client.unconfirmed.len() < 500)?;
    }
    client.await_confirms()?;
    fill_disk(&directory.path().join("other"));
    client.consume("a", 10).and_then(|()| client.expect(0..MESSAGES))?;
    broker.kill();

    let mut client = broker.start();
    for queue in ["b", "c"] {
        client.consume(queue, 10).and_then(|()| client.expect(0..MESSAGES))?;
    }
    client.fill("b", &PERSISTENT, 0..1000, 1500)?;
    client.expect(0..1000)
}
