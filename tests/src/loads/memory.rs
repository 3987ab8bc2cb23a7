//! AMQP loads that would each take more than 256 MiB, if the broker held all that it is asked to.

use std::io::Result;
use std::sync::Barrier;

use leveret_codec::{Properties, Settle, Verdict, encode};

use super::{from_first, stream};
use crate::site::at_once;
use crate::{Client, MIB, PERSISTENT, Site, TRANSIENT, body, method, table, wait_until};

const LARGE: usize = 4 * MIB as usize;
const HUGE: usize = 15 * MIB as usize;
const REPLY_QUEUE: &str = "amq.rabbitmq.reply-to";

/// Takes the numbers below `count` from a queue, in any order.
fn expect_each_once(client: &mut Client, queue: &str, count: u64) -> Result<()> {
    client.consume(queue, 2)?;
    let mut numbers = Vec::new();
    for _ in 0..count {
        let delivery = client.delivery()?;
        numbers.push(body::verify(0, &delivery.body));
        client.ack(&delivery);
    }
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(0..count));
    client.flush()
}

/// 22 workers take 48 messages of 4 MiB.
pub fn workers_of_large_messages(site: &Site) -> Result<()> {
    let mut client = site.connect()?;
    client.declare("q")?;
    client.fill("q", &PERSISTENT, 0..48, LARGE)?;
    let all_hold_one = Barrier::new(22);
    at_once(22, |_| {
        let mut worker = site.connect()?;
        let first = worker.get("q");
        all_hold_one.wait();
        let mut next = first?;
        while let Some(delivery) = next {
            body::verify(0, &delivery.body);
            worker.ack(&delivery);
            next = worker.get("q")?;
        }
        worker.close()
    })?;
    assert_eq!(client.ready_count("q")?, 0);
    Ok(())
}

/// 20 publishers each send all but the end of 15 MiB, and none goes on until all have.
pub fn publishers_of_huge_messages(site: &Site) -> Result<()> {
    let mut client = site.connect()?;
    client.declare("q")?;
    let all_have_begun = Barrier::new(20);
    at_once(20, |number| {
        let mut publisher = site.connect()?;
        publisher.publish("", "q", &PERSISTENT, &body::make(0, number, HUGE));
        let end = publisher.output().split_off(HUGE);
        let begun = publisher.flush();
        all_have_begun.wait();
        begun?;
        publisher.output().extend(end);
        publisher.await_confirms()
    })?;
    expect_each_once(&mut client, "q", 20)
}

/// Subscribes all clients, and has the last read first. So the others hold their deliveries unread meanwhile.
fn read_in_reverse(
    site: &Site,
    count: u64,
    messages: u64,
    subscribe: impl Fn(&mut Client, u64) -> Result<()>,
) -> Result<()> {
    let mut consumers = Vec::new();
    for number in 0..count {
        let mut consumer = site.connect()?;
        subscribe(&mut consumer, number)?;
        consumers.push(consumer);
    }
    consumers.into_iter().rev().try_for_each(|mut consumer| consumer.expect(0..messages))
}

/// 40 queues each have a message of 15 MiB, and a consumer that is slow to read it.
pub fn consumers_of_huge_messages(site: &Site) -> Result<()> {
    let mut client = site.connect()?;
    client.fan_out_to(40, &table([]))?;
    for number in 0..40 {
        client.fill(&format!("q{number}"), &TRANSIENT, 0..1, HUGE)?;
    }
    read_in_reverse(site, 40, 1, |consumer, number| consumer.consume(&format!("q{number}"), 1))
}

/// 60 slow readers of a stream whose messages have 4 MiB.
pub fn readers_of_large_messages(site: &Site) -> Result<()> {
    let mut client = site.connect()?;
    client.declare_with("s", stream())?;
    client.fill("s", &PERSISTENT, 0..4, LARGE)?;
    read_in_reverse(site, 60, 4, |reader, _| reader.consume_with("s", 10, from_first()))
}

/// Each client publishes this many megabytes in a transaction. None commits until all have.
fn transactions(site: &Site, clients: u64, megabytes: u64) -> Result<()> {
    let count = megabytes * 50;
    let all_have_published = Barrier::new(clients as usize);
    at_once(clients, |number| {
        let queue = format!("q{number}");
        let mut client = site.connect_plainly()?;
        client.declare(&queue)?;
        client.call(method!(Tx, tx::Select {}))?;
        let published = client
            .send_many(count, |client, number| client.publish("", &queue, &PERSISTENT, &body::make(0, number, 20_000)));
        all_have_published.wait();
        published?;
        assert_eq!(client.ready_count(&queue)?, 0);
        client.call(method!(Tx, tx::Commit {}))?;
        assert_eq!(client.ready_count(&queue)?, count);
        let mut consumer = site.connect()?;
        consumer.consume(&queue, 100)?;
        consumer.expect(0..count)
    })
}

/// One transaction of 120 MB.
pub fn one_huge_transaction(site: &Site) -> Result<()> {
    transactions(site, 1, 120)
}

/// Ten open transactions of 20 MB.
pub fn many_large_transactions(site: &Site) -> Result<()> {
    transactions(site, 10, 20)
}

/// Ten clients each leave in the middle of a transaction of 20 MB.
pub fn abandoned_transactions(site: &Site) -> Result<()> {
    let mut client = site.connect()?;
    client.declare("q")?;
    let all_have_published = Barrier::new(10);
    at_once(10, |_| {
        let mut client = site.connect_plainly()?;
        client.call(method!(Tx, tx::Select {}))?;
        let published = client.send_many(1000, |client, _| client.publish("", "q", &PERSISTENT, &[0; 20_000]));
        all_have_published.wait();
        published
    })?;
    client.fill("q", &PERSISTENT, 0..1, 100)?;
    assert_eq!(client.ready_count("q")?, 1);
    Ok(())
}

/// Tiny messages, written all at once, to a fanout of 3,000 queues.
pub fn wide_fan_out(site: &Site, messages: u64) -> Result<()> {
    let mut client = site.connect()?;
    client.fan_out_to(3000, &table([]))?;
    for number in 0..messages {
        client.publish("amq.fanout", "", &TRANSIENT, &body::make(0, number, body::MIN_BYTES));
    }
    client.await_confirms()?;
    assert_eq!(client.ready_count("q0")?, messages);
    client.consume("q2999", 0)?;
    client.expect(0..messages)
}

/// A requester reads 3,000 direct replies of 100 KB only after all are confirmed.
pub fn late_direct_replies(site: &Site) -> Result<()> {
    let [mut requester, mut server] = [site.connect()?, site.connect()?];
    server.declare("requests")?;
    requester.call(method!(Basic, basic::Consume { queue: REPLY_QUEUE.into(), no_ack: true, ..Default::default() }))?;
    requester.publish("", "requests", &Properties { reply_to: Some(REPLY_QUEUE.as_bytes()), ..*TRANSIENT }, b"");
    requester.await_confirms()?;
    let request = server.get("requests")?.expect("it is confirmed");
    let address = Properties::read(&request.properties).and_then(|properties| properties.reply_to).expect("an address");
    server.fill(&String::from_utf8_lossy(address), &TRANSIENT, 0..3000, 100_000)?;
    for number in 0..3000 {
        assert_eq!(body::verify(0, &requester.delivery()?.body), number);
    }
    Ok(())
}

/// Consumers take as many of these messages as they are given, and all are requeued.
pub fn mass_requeue(site: &Site, messages: u64) -> Result<()> {
    let mut client = site.connect()?;
    client.declare("q")?;
    client.fill("q", &TRANSIENT, 0..messages, body::MIN_BYTES)?;
    let mut hoarders = Vec::new();
    for _ in 0..messages.div_ceil(50_000) {
        let mut hoarder = site.connect()?;
        hoarder.consume("q", 50_000)?;
        // Each answer comes behind some deliveries, until the broker gives no more.
        while hoarder.ready_count("q").map(|_| !std::mem::take(&mut hoarder.deliveries).is_empty())? {}
        hoarders.push(hoarder);
    }
    for mut hoarder in hoarders {
        hoarder.call(method!(Basic, basic::Cancel { consumer_tag: "q".into(), nowait: false }))?;
        encode::settle(
            hoarder.output(),
            1,
            Settle { delivery_tag: 0, multiple: true, verdict: Verdict::Nack { requeue: true } },
        );
        hoarder.close()?;
    }
    wait_until("all are ready again", || client.ready_count("q").unwrap() == messages);
    client.consume("q", 1000)?;
    client.expect(0..1000)
}

/// 400 clients each stop in the middle of a large frame, while another's messages go through.
pub fn unfinished_frames(site: &Site) -> Result<()> {
    let mut stalled = Vec::new();
    for number in 0..400 {
        let mut client = site.connect()?;
        client.publish("", "nowhere", &TRANSIENT, &body::make(0, number, 60_000));
        let end = client.output().split_off(50_000);
        client.flush()?;
        stalled.push((client, end));
    }
    let mut client = site.connect()?;
    client.declare("q")?;
    client.fill("q", &PERSISTENT, 0..100, 1000)?;
    client.consume("q", 10)?;
    client.expect(0..100)?;
    for (client, end) in &mut stalled {
        client.output().append(end);
        client.flush()?;
    }
    stalled.iter_mut().try_for_each(|(client, _)| client.await_confirms())
}
