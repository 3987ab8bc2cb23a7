//! Loads in which a small request asks for much work. Most return the processor time that this request took.

use std::io::Result;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use leveret_client::http::Method;
use leveret_codec::{FieldValue, Properties};
use serde_json::json;

use super::{from_first, stream};
use crate::site::at_once;
use crate::{Client, Site, TRANSIENT, body, long_string, method, table, wait_until};

fn cost(site: &Site, request: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let (used, outcome) = site.clock.measure(request);
    outcome.map(|()| used)
}

fn delete(client: &mut Client, queue: &str) -> Result<()> {
    client.call(method!(Queue, queue::Delete { queue: queue.into(), ..Default::default() })).map(drop)
}

/// Runs `work` beside eight publishers that write as fast as the broker reads.
fn beside_saturating_publishers<T: Send>(site: &Site, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    site.connect()?.declare_with("flood", table([("x-max-length", FieldValue::LongLongInt(1000))]))?;
    let is_over = AtomicBool::new(false);
    let flood = |_| {
        let mut publisher = site.connect_plainly()?;
        for _ in 0..4000 {
            publisher.publish("", "flood", &TRANSIENT, b"0123456789abcdef");
        }
        let batch = std::mem::take(publisher.output());
        while !is_over.load(Relaxed) {
            publisher.output().extend(&batch);
            publisher.flush()?;
        }
        publisher.close()
    };
    thread::scope(|scope| {
        let publishers = scope.spawn(|| at_once(8, flood));
        let outcome = scope.spawn(work).join();
        is_over.store(true, Relaxed);
        publishers.join().expect("a publisher's check failed").and(outcome.expect("a check failed"))
    })
}

/// A message expires in each of these queues at once, beside saturating publishers. Returns the time until the last has.
pub fn timers_that_fall_due_together(site: &Site, queues: u64) -> Result<Duration> {
    let mut client = site.connect()?;
    client.declare("dead")?;
    client.consume("dead", 0)?;
    let arguments =
        table([("x-dead-letter-exchange", long_string("")), ("x-dead-letter-routing-key", long_string("dead"))]);
    client.fan_out_to(queues, &arguments)?;
    beside_saturating_publishers(site, || {
        client.publish(
            "amq.fanout",
            "",
            &Properties { expiration: Some(b"1000"), ..*TRANSIENT },
            &body::make(0, 0, 100),
        );
        client.await_confirms()?;
        // It arrived before its confirm, so its time is over after this, if not before.
        thread::sleep(Duration::from_millis(1000));
        cost(site, || client.expect((0..queues).map(|_| 0)))
    })
}

/// Ten streams each pass this many messages from a publisher to a reader, beside saturating publishers.
pub fn busy_streams(site: &Site, messages: u64) -> Result<()> {
    beside_saturating_publishers(site, || {
        at_once(10, |number| {
            let name = format!("s{number}");
            let mut client = site.connect()?;
            client.declare_with(&name, stream())?;
            client.consume_with(&name, 1000, from_first())?;
            client.fill(&name, &TRANSIENT, 0..messages, 100)?;
            client.expect(0..messages)
        })
    })
}

fn bind_with_filter(client: &mut Client, queue: &str, filter: &str) -> Result<()> {
    client.declare(queue)?;
    let (queue, arguments) = (queue.into(), table([("x-filter", long_string(filter))]));
    client
        .call(method!(Queue, queue::Bind { queue, exchange: "amq.fanout".into(), arguments, ..Default::default() }))
        .map(drop)
}

/// Tiny messages, written all at once, pass 20 filters that each use nearly all the steps that one may.
pub fn costly_filters(site: &Site, messages: u64) -> Result<Duration> {
    let mut client = site.connect()?;
    let list = format!("{:?}", Vec::from_iter(0..21));
    for number in 0..20 {
        let filter = format!("{list}.all(a, {list}.all(b, {list}.all(c, a + b >= -{number})))");
        bind_with_filter(&mut client, &format!("q{number}"), &filter)?;
    }
    for _ in 0..messages {
        client.publish("amq.fanout", "", &TRANSIENT, b"x");
    }
    let used = cost(site, || client.await_confirms())?;
    assert_eq!(client.ready_count("q19")?, messages);
    Ok(used)
}

/// Bodies with 400,000 values are parsed, and searched with expressions that have too many states to be cached.
pub fn costly_searches(site: &Site, messages: u64) -> Result<Duration> {
    let mut client = site.connect()?;
    for number in 0..20 {
        let filter = format!(r#"size(body.values) > {number} && !body.text.matches("a[ab]{{20}}c")"#);
        bind_with_filter(&mut client, &format!("q{number}"), &filter)?;
    }
    let mut rng = fastrand::Rng::with_seed(0);
    let text: String = (0..20_000).map(|_| if rng.bool() { 'a' } else { 'b' }).collect();
    let body = json!({ "text": text, "values": vec![0; 400_000] }).to_string();
    let used = cost(site, || {
        (0..messages).try_for_each(|_| {
            client.publish("amq.fanout", "", &TRANSIENT, body.as_bytes());
            client.await_confirms()
        })
    })?;
    assert_eq!(client.ready_count("q19")?, messages);
    Ok(used)
}

/// A policy is put whose pattern backtracks as far as it may on the name of each of these queues.
pub fn backtracking_policy(site: &Site, queues: u64) -> Result<Duration> {
    site.connect()?.send_many(queues, |client, number| {
        let queue = format!("{}-{number}", "a".repeat(200)).into();
        client.send(method!(Queue, queue::Declare { queue, durable: true, nowait: true, ..Default::default() }));
    })?;
    let policy = json!({ "pattern": r"(a+)+\1$", "definition": { "max-length": 1 } });
    cost(site, || site.call(Method::PUT, &format!("/api/policies/{}/slow", site.vhost), policy).map(drop))
}

/// A policy that governs all these queues is put beside 1,000 others.
pub fn policy_among_many(site: &Site, queues: u64) -> Result<Duration> {
    let other = |number| json!({ "name": format!("p{number}"), "pattern": format!("^(a|b)*q{number}x$"), "priority": 5, "definition": { "max-length": 9 } });
    let file = json!({ "policies": Vec::from_iter((0..1000).map(other)) });
    site.call(Method::POST, &format!("/api/definitions/{}", site.vhost), file)?;
    let mut client = site.connect()?;
    client.fan_out_to(queues, &table([]))?;
    let policy = json!({ "pattern": "^q", "definition": { "max-length": 1 } });
    let used = cost(site, || site.call(Method::PUT, &format!("/api/policies/{}/all", site.vhost), policy).map(drop))?;
    let last = format!("q{}", queues - 1);
    client.fill(&last, &TRANSIENT, 0..3, 100)?;
    assert_eq!(client.ready_count(&last)?, 1);
    Ok(used)
}

/// A queue with this many consumers is deleted.
pub fn deleting_consumers(site: &Site, consumers: u64) -> Result<Duration> {
    let mut client = site.connect()?;
    client.declare("q")?;
    let mut owners = Vec::new();
    for _ in 0..4 {
        let mut owner = site.connect()?;
        owner.send_many(consumers / 4, |owner, number| {
            let consumer_tag = number.to_string().into();
            owner.send(method!(
                Basic,
                basic::Consume { queue: "q".into(), consumer_tag, nowait: true, ..Default::default() }
            ));
        })?;
        owners.push(owner);
    }
    cost(site, || {
        delete(&mut client, "q")?;
        let path = format!("/api/vhosts/{}/channels?columns=consumer_count", site.vhost);
        let none = json!(vec![json!({ "consumer_count": 0 }); 5]);
        wait_until("all consumers are cancelled", || site.call(Method::GET, &path, json!({})).unwrap() == none);
        Ok(())
    })
}

/// A queue with this many bindings is deleted.
pub fn deleting_bindings(site: &Site, bindings: u64) -> Result<Duration> {
    let mut client = site.connect()?;
    client.declare("q")?;
    client.send_many(bindings, |client, number| {
        let exchange = ["amq.direct", "amq.topic", "amq.fanout"][number as usize % 3].into();
        let routing_key = format!("key.{number}").into();
        client.send(method!(
            Queue,
            queue::Bind { queue: "q".into(), exchange, routing_key, nowait: true, ..Default::default() }
        ));
    })?;
    client.publish("amq.fanout", "", &TRANSIENT, b"x");
    assert_eq!(client.ready_count("q")?, 1);
    cost(site, || delete(&mut client, "q"))
}

/// A connection with this many exclusive queues closes.
pub fn closing_exclusive_queues(site: &Site, queues: u64) -> Result<Duration> {
    let mut client = site.connect()?;
    client.send_many(queues, |client, _| {
        client.send(method!(Queue, queue::Declare { exclusive: true, nowait: true, ..Default::default() }));
    })?;
    let used = cost(site, || client.close())?;
    assert_eq!(site.call(Method::GET, &format!("/api/queues/{}", site.vhost), json!({}))?, json!([]));
    Ok(used)
}

/// A vhost with this many durable queues, each with a message, is deleted.
pub fn deleting_a_vhost(site: &Site, queues: u64) -> Result<Duration> {
    let mut client = site.connect()?;
    client.fan_out_to(queues, &table([]))?;
    client.publish("amq.fanout", "", &crate::PERSISTENT, b"x");
    client.await_confirms()?;
    cost(site, || site.clone().delete())
}

/// A stream of 50,000 messages is replayed beside this many readers that wait at its end.
pub fn replay_beside_idle_readers(site: &Site, readers: u64) -> Result<Duration> {
    let [mut client, mut idle] = [site.connect()?, site.connect()?];
    client.declare_with("s", stream())?;
    client.fill("s", &TRANSIENT, 0..50_000, 100)?;
    idle.call(method!(Basic, basic::Qos { prefetch_count: 10, global: false }))?;
    idle.send_many(readers, |idle, number| {
        let consumer_tag = number.to_string().into();
        idle.send(method!(
            Basic,
            basic::Consume { queue: "s".into(), consumer_tag, nowait: true, ..Default::default() }
        ));
    })?;
    cost(site, || {
        client.consume_with("s", 100, from_first())?;
        client.expect(0..50_000)
    })
}
