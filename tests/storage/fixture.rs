//! A data directory of each format, kept so that every later version is seen to open it whole.

use std::io::Result;
use std::path::Path;
use std::process::Command;

use leveret_tests::codec::{FieldValue, Properties, TableWriter, Value, Verdict};
use leveret_tests::{Broker, Client, MIB, PERSISTENT, body, long_string, table, wait_until};

use crate::{broker, find, numbers, setting};

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-1.tar.gz");
const FORMAT_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-2.tar.gz");
const USER: (&str, &str) = ("shop", "fixture");
const BODY_BYTES: usize = 48;
const ROUTED_QUEUES: [&str; 3] = ["classic", "quorum", "stream"];

fn log_in(broker: &Broker, vhost: &str) -> Result<Client> {
    Client::log_in(broker.port, USER.0, USER.1, vhost)
}

fn tar(directory: &Path, arguments: &[&str]) {
    assert!(Command::new("tar").arg("-C").arg(directory).args(arguments).status().expect("`tar` runs").success());
}

/// Declaring checks a definition that exists against the arguments, so this both makes and verifies them.
fn declare_all(client: &mut Client) -> Result<()> {
    client.declare_exchange("front", "fanout", table([]))?;
    client.declare_exchange("events", "topic", table([]))?;
    client.declare_exchange("later", "x-delayed-message", table([("x-delayed-type", long_string("direct"))]))?;
    ROUTED_QUEUES
        .iter()
        .try_for_each(|kind| client.declare_with(kind, table([("x-queue-type", long_string(kind))])))?;
    client.declare_with("priority", table([("x-max-priority", FieldValue::LongInt(5))]))?;
    client.declare("due")
}

/// One message for each routed queue, and two for the priority queue, of which the odd one is urgent.
fn publish_round(client: &mut Client, round: u64) -> Result<()> {
    client.publish("front", "order.placed", &PERSISTENT, &body::make(0, round, BODY_BYTES));
    for number in [2 * round, 2 * round + 1] {
        let properties = Properties { priority: Some(number as u8 % 2 * 5), ..*PERSISTENT };
        client.publish("", "priority", &properties, &body::make(0, number, BODY_BYTES));
    }
    client.await_confirms()
}

/// Leaves a queue whose segment has holes, copies, and references to a file that has been rewritten.
fn leave_stragglers(broker: &Broker) -> Result<()> {
    let mut client = log_in(broker, "/")?;
    client.declare("stragglers")?;
    for number in 0..80 {
        let body = if number % 2 == 0 {
            body::make(0, number, BODY_BYTES)
        } else {
            vec![0; if number == 1 { 40_000 } else { 500_000 }]
        };
        client.publish("", "stragglers", &PERSISTENT, &body);
        client.await_confirms()?;
    }
    client.consume("stragglers", 0)?;
    for number in 0..80 {
        let delivery = client.delivery()?;
        if number % 2 == 1 && number > 1 {
            client.ack(&delivery);
        }
    }
    client.close()?;
    wait_until("a journal file has been rewritten", || {
        broker.disk_bytes("bodies") > 0 && broker.disk_bytes("journal") < 24 * MIB
    });
    Ok(())
}

/// Round 0 is acked in the classic queue, round 1 is in segments, and round 2 is in the journal alone.
fn generate() -> Result<()> {
    let mut broker = broker();
    broker.config = format!("vhosts = ['staging']\n[user]\nname = '{}'\npassword = '{}'", USER.0, USER.1);
    broker.try_start().unwrap();
    leave_stragglers(&broker)?;
    let mut client = log_in(&broker, "/")?;
    declare_all(&mut client)?;
    let destination = "events".into();
    let source = "front".into();
    client.call(leveret_tests::method!(Exchange, exchange::Bind { destination, source, ..Default::default() }))?;
    ROUTED_QUEUES.iter().try_for_each(|queue| client.bind(queue, "events", "order.#"))?;
    client.bind("due", "later", "due")?;
    (0..2).try_for_each(|round| publish_round(&mut client, round))?;
    reject_first(&mut client)?;
    client.close()?;
    broker.stop();

    broker.try_start().unwrap();
    let mut client = log_in(&broker, "/")?;
    let mut staging = log_in(&broker, "staging")?;
    staging.declare("classic")?;
    staging.fill("classic", &PERSISTENT, 7..8, BODY_BYTES)?;
    let first = client.get("classic")?.expect("a message");
    client.ack(&first);
    reject_first(&mut client)?;
    let mut headers = TableWriter::default();
    let delayed = Properties { headers: Some(headers.put(b"x-delay", Value::Integer(3000)).as_table()), ..*PERSISTENT };
    client.publish("later", "due", &delayed, &body::make(0, 9, BODY_BYTES));
    publish_round(&mut client, 2)?;
    client.declare("synced-with-the-acks")?;
    assert_eq!(client.ready_count("due")?, 0, "the delayed message must still be waiting");
    broker.kill();

    let files = ["format", "catalog", "journal", "bodies", "segments"];
    tar(&broker.data_dir, &[&["--numeric-owner", "--owner=0", "--group=0", "-czf", FORMAT_2], &files[..]].concat());
    Ok(())
}

fn reject_first(client: &mut Client) -> Result<()> {
    let first = client.get("quorum")?.expect("a message");
    client.settle(first.delivery_tag, Verdict::Reject { requeue: true });
    Ok(())
}

#[test]
fn format_1_opens_whole() -> Result<()> {
    let broker = opens_whole(FORMAT_1)?;
    assert_eq!(std::fs::read_to_string(broker.data_dir.join("format"))?, "Leveret data format 2\n");
    Ok(())
}

#[test]
fn format_2_opens_whole() -> Result<()> {
    if setting("LEVERET_REGENERATE_FIXTURE", 0) == 1 {
        generate()?;
    }
    let broker = opens_whole(FORMAT_2)?;
    let mut stragglers = log_in(&broker, "/")?.drain("stragglers")?;
    assert!(stragglers.iter().all(|message| message.redelivered));
    assert_eq!(stragglers.remove(1).body, [0; 40_000]);
    assert!(numbers(&stragglers).into_iter().eq((0..80).step_by(2)));
    Ok(())
}

#[test]
fn damaged_journal_of_format_1_is_refused_until_salvaged() -> Result<()> {
    let mut broker = unpacked(FORMAT_1)?;
    let path = broker.data_dir.join("journal-1");
    let mut journal = std::fs::read(&path)?;
    let offset = find(&journal, &body::make(0, 7, BODY_BYTES)).expect("the message of the vhost `staging`");
    journal[offset] ^= 1;
    std::fs::write(&path, journal)?;
    assert!(broker.try_start().is_err() && broker.log().contains("journal-1 is damaged"));
    assert_eq!(broker.check(&["--salvage"]).0, Some(0));
    broker.try_start().unwrap();
    assert_eq!(log_in(&broker, "staging")?.ready_count("classic")?, 0);
    assert_eq!(numbers(&log_in(&broker, "/")?.drain("classic")?), [1, 2]);
    Ok(())
}

fn unpacked(archive: &str) -> Result<Broker> {
    let broker = broker();
    std::fs::create_dir(&broker.data_dir)?;
    tar(&broker.data_dir, &["-xzf", archive]);
    Ok(broker)
}

fn opens_whole(archive: &str) -> Result<Broker> {
    let mut broker = unpacked(archive)?;
    let (code, report) = broker.check(&[]);
    assert_eq!(code, Some(0), "{report}");
    broker.try_start().unwrap();

    assert!(Client::connect(broker.port).is_err(), "the user has replaced guest");
    assert_eq!(numbers(&log_in(&broker, "staging")?.drain("classic")?), [7]);
    let mut client = log_in(&broker, "/")?;
    // Before anything is declared, so that it takes the stored exchanges and bindings to route it.
    publish_round(&mut client, 3)?;
    assert_eq!(numbers(&client.drain("classic")?), [1, 2, 3]);
    assert_eq!(numbers(&client.drain("priority")?), [1, 3, 5, 7, 0, 2, 4, 6]);

    let quorum = client.drain("quorum")?;
    assert_eq!(numbers(&quorum), [0, 1, 2, 3]);
    let headers = Properties::decode(&quorum[0].properties).unwrap().headers.expect("headers");
    assert_eq!(headers.get(b"x-delivery-count"), Some(Value::Integer(2)));

    client.consume_with("stream", 10, table([("x-stream-offset", long_string("first"))]))?;
    client.expect(0..4)?;
    client.consume("due", 10)?;
    client.expect([9])?;
    declare_all(&mut client).map(|()| broker)
}
