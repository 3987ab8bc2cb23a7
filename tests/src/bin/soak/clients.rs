//! The soak's clients. Each repeats one step at a steady pace, and returns how many it took.

use std::io::{Error, ErrorKind, Result};
use std::time::{Duration, Instant};

use leveret_tests::codec::{Frame, FrameKind, encode};
use leveret_tests::{Client, Event, PERSISTENT, TRANSIENT, body, method};

pub(crate) const STEPS_PER_SECOND: u32 = 20;
pub(crate) const EXCHANGE: &str = "amq.fanout";
/// Its consumer keeps up.
pub(crate) const FLOWING: &str = "flowing";
/// Its consumers never read, so it grows for the whole run.
pub(crate) const STUCK: &str = "stuck";
/// Heavy loads use up the shares for connections and definitions only for moments.
const STEPS_PER_REFUSED_ONE: u64 = 100;

fn pace(until: Instant, mut step: impl FnMut(u64) -> Result<()>) -> Result<u64> {
    let mut due = Instant::now();
    let mut steps = 0;
    while Instant::now() < until {
        step(steps)?;
        steps += 1;
        due += Duration::from_secs(1) / STEPS_PER_SECOND;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
    }
    Ok(steps)
}

/// Whether the broker has refused a connection or a definition, because its share of memory is used up.
pub(crate) fn is_refusal(error: &Error) -> bool {
    let text = error.to_string();
    ["definitions", "connections"].iter().any(|share| text.contains(&format!("do not fit in the share '{share}'")))
}

/// For steps that each make a new connection, so that a few of them may be refused.
fn pace_newcomers(until: Instant, mut step: impl FnMut(u64) -> Result<()>) -> Result<u64> {
    let mut refused = 0;
    let steps = pace(until, |number| match step(number) {
        Err(error) if is_refusal(&error) => {
            println!("a short connection was refused: {error}");
            refused += 1;
            Ok(())
        }
        outcome => outcome,
    })?;
    if refused > steps / STEPS_PER_REFUSED_ONE {
        return Err(Error::other(format!("{refused} of {steps} short connections were refused")));
    }
    Ok(steps)
}

/// Publishes with confirms, and checks each delivery. Returns the number of messages.
pub(crate) fn traffic(port: u16, until: Instant, batch: u64, body_bytes: usize) -> Result<u64> {
    let mut publisher = Client::connect(port)?;
    let mut consumer = Client::connect(port)?;
    consumer.consume(FLOWING, 1000)?;
    pace(until, |step| {
        let numbers = step * batch..(step + 1) * batch;
        for number in numbers.clone() {
            publisher.publish(EXCHANGE, "", &PERSISTENT, &body::make(0, number, body_bytes));
        }
        publisher.await_confirms()?;
        consumer.expect(numbers)
    })?;
    consumer.close()?;
    Ok(publisher.published)
}

/// Connects, uses a queue and a topic binding of its own, and leaves: politely, or by dropping the socket.
pub(crate) fn churn(port: u16, until: Instant) -> Result<u64> {
    pace_newcomers(until, |step| {
        let mut client = Client::connect(port)?;
        let name = format!("churn.{step}");
        let queue = name.as_str().into();
        let exclusive = step % 2 == 0;
        client.call(method!(Queue, queue::Declare { queue, exclusive, auto_delete: true, ..Default::default() }))?;
        client.bind(&name, "amq.topic", &format!("{name}.#"))?;
        client.consume(&name, 1)?;
        client.publish("amq.topic", &name, &TRANSIENT, &body::make(0, step, 100));
        client.expect([step])?;
        if step % 3 == 0 { client.close() } else { Ok(()) }
    })
}

/// Logs in and sends something that is not AMQP. The broker must close the connection, and queue nothing.
pub(crate) fn broken_frames(port: u16, until: Instant) -> Result<u64> {
    pace_newcomers(until, |step| {
        let mut client = Client::connect(port)?;
        let mut frame = |kind, payload| encode::frame(client.output(), Frame { kind, channel: 1, payload });
        match step % 6 {
            0 => frame(FrameKind::Body, b"a body without a publish"),
            1 => frame(FrameKind::Method, b"no such method"),
            2 => client.output().extend([1, 0, 1, 255, 255, 255, 255]),
            3 => client.output().extend(b"no such frame type"),
            cut_or_spoiled => {
                client.publish(EXCHANGE, "", &PERSISTENT, &[0; 50_000]);
                client.output().pop();
                if cut_or_spoiled == 4 {
                    return client.flush();
                }
                client.output().push(0);
            }
        }
        let mut events =
            std::iter::repeat_with(|| client.event()).skip_while(|event| matches!(event, Ok(Event::Alarm)));
        let refusal = events.next().expect("they never end").expect_err("a broken frame was accepted");
        if refusal.kind() == ErrorKind::WouldBlock { Err(refusal) } else { Ok(()) }
    })
}
