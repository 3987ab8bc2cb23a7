//! The disk alarm, on a disk that really fills if `LEVERET_SMALL_DISK` names one.

use std::path::PathBuf;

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
