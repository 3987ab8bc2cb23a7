//! A body is written about once, and the files that a queue takes follow its size.

use std::fs;
use std::io::Result;
use std::process::Command;

use leveret_tests::codec::{FieldValue, Properties, TableWriter, Value};
use leveret_tests::{Broker, Client, MIB, PERSISTENT, body, files_under, long_string, table};

use crate::{broker, numbers, setting};

/// The reserve, and the room in the journal's newest file. That is made for a whole generation, so how much of it is left
/// depends on when the last checkpoint fell.
const MOST_SET_ASIDE_BYTES: u64 = (9 + 36) * MIB;

/// The size of the files, without the room at their ends that nothing has been written to.
fn filled_bytes(broker: &Broker) -> Result<u64> {
    let filled = |bytes: Vec<u8>| bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last as u64 + 1);
    files_under(&broker.data_dir).iter().map(|file| fs::read(file).map(filled)).sum()
}

fn fan_out_to(client: &mut Client, queues: u64) -> Result<()> {
    (0..queues).map(|number| format!("q{number}")).try_for_each(|queue| {
        client.declare(&queue)?;
        client.bind(&queue, "amq.fanout", "")
    })
}

fn shared_bodies_are_kept_once(messages: u64, body_bytes: usize, slow_consumers: bool) -> Result<()> {
    let mut broker = broker();
    let mut client = broker.start();
    fan_out_to(&mut client, 100)?;
    let mut slow = broker.connect();
    (0..100).filter(|_| slow_consumers).try_for_each(|number| slow.consume(&format!("q{number}"), 1))?;
    for number in 0..messages {
        client.publish("amq.fanout", "", &PERSISTENT, &body::make(0, number, body_bytes));
    }
    client.await_confirms()?;
    drop((client, slow));
    broker.stop();
    let filled = filled_bytes(&broker)?;
    assert!(filled < messages * body_bytes as u64 * 5 / 4 + 2 * MIB, "{} MiB", filled / MIB);
    assert!(broker.disk_bytes("") < filled + MOST_SET_ASIDE_BYTES);

    let mut client = broker.start();
    for queue in ["q0", "q99"] {
        client.consume(queue, 100)?;
        client.expect(0..messages)?;
    }
    Ok(())
}

#[test]
fn small_messages_to_a_hundred_slow_queues() -> Result<()> {
    shared_bodies_are_kept_once(5000, 4096, true)
}

#[test]
fn large_messages_to_a_hundred_idle_queues() -> Result<()> {
    shared_bodies_are_kept_once(4, MIB as usize, false)
}

#[test]
fn streams_and_delayed_messages_are_not_copied() -> Result<()> {
    const MESSAGES: u64 = 4000;
    let mut broker = broker();
    let mut client = broker.start();
    client.declare_with("stream", table([("x-queue-type", long_string("stream"))]))?;
    client.fill("stream", &PERSISTENT, 0..MESSAGES, 4096)?;
    client.declare_exchange("later", "x-delayed-message", table([("x-delayed-type", long_string("fanout"))]))?;
    let mut headers = TableWriter::default();
    let headers = Some(headers.put(b"x-delay", Value::Integer(86_400_000)).as_table());
    for number in 0..MESSAGES {
        client.publish("later", "", &Properties { headers, ..*PERSISTENT }, &body::make(0, number, 4096));
    }
    client.await_confirms()?;
    broker.stop();
    assert!(broker.disk_bytes("segments") < 2 * MESSAGES * 4096 / 10);
    assert!(broker.check(&[]).1.contains(&format!(" {} messages", 2 * MESSAGES)));
    Ok(())
}

#[test]
fn shallow_levels_of_priority_need_no_files() -> Result<()> {
    const EACH: u64 = 500;
    let mut broker = broker();
    let mut client = broker.start();
    for queue in (0..20 * setting("LEVERET_BACKLOG_SCALE", 1)).map(|number| format!("q{number}")) {
        client.declare_with(&queue, table([("x-max-priority", FieldValue::LongInt(255))]))?;
        for number in 0..EACH {
            let properties = Properties { priority: Some(255 - (number / 2) as u8), ..*PERSISTENT };
            client.publish("", &queue, &properties, &body::make(0, number, 1000));
        }
        client.await_confirms()?;
    }
    broker.stop();
    assert!(files_under(&broker.data_dir).len() < 10);
    assert!(numbers(&broker.start().drain("q0")?).into_iter().eq(0..EACH));
    Ok(())
}

fn delete_odd_ones(broker: &Broker) {
    let mut browse = Command::new(crate::binary());
    browse
        .args(["browse", "q", "--delete", "--filter", "properties.priority == 1", "--data-dir"])
        .arg(&broker.data_dir);
    let output = browse.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn deleting_every_second_message_takes_a_bit_for_each() -> Result<()> {
    let messages = 200_000 * setting("LEVERET_BACKLOG_SCALE", 1);
    let mut broker = broker();
    let mut client = broker.start();
    client.declare("q")?;
    for number in 0..messages {
        let properties = Properties { priority: Some(number as u8 % 2), ..*PERSISTENT };
        client.publish("", "q", &properties, &body::make(0, number, body::MIN_BYTES));
    }
    client.await_confirms()?;
    broker.stop();
    let catalog_bytes = |broker: &Broker| broker.data_dir.join("catalog").metadata().unwrap().len();
    let before = catalog_bytes(&broker);

    broker.start();
    delete_odd_ones(&broker);
    println!("peak memory {} MiB", broker.peak_memory_bytes() / MIB);
    assert!(broker.peak_memory_bytes() < 40 * MIB);
    broker.stop();
    assert!(catalog_bytes(&broker) < before + 2 * messages, "{} bytes", catalog_bytes(&broker));
    let mut client = broker.start();
    client.consume("q", 1000)?;
    client.expect((0..messages).step_by(2))
}
