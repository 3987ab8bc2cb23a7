//! Requests and their answers, through direct reply-to.

use std::time::Instant;

use leveret_client::amqp::blocking::{Client, Dialer, LARGE_READ_BYTES};
use leveret_client::amqp::{Incoming, Message};
use leveret_client::method;
use leveret_codec::Properties;

use crate::body::Bodies;
use crate::meter::{Counts, Meter};
use crate::plan::Plan;
use crate::report::Report;
use crate::{Error, topology};

const REPLY_QUEUE: &str = "amq.rabbitmq.reply-to";

pub(crate) fn run(dialer: &Dialer, plan: &Plan) -> Result<Report, Error> {
    let mut caller = connect(dialer)?;
    let mut responder = connect(dialer)?;
    let queue = plan.queue_name(0);
    let bodies = Bodies::new(plan.size);
    responder.call(&topology::exclusive_queue(queue.clone()))?;
    responder.call(&method!(Basic, basic::Consume { queue: queue.as_str().into(), ..Default::default() }))?;
    caller.call(&method!(Basic, basic::Consume { queue: REPLY_QUEUE.into(), no_ack: true, ..Default::default() }))?;

    let mut meter = Meter::new(plan);
    let mut counts = Counts::default();
    meter.begin(counts);
    while !meter.is_over() && plan.messages != Some(counts.completed) {
        let started_micros = meter.now_micros();
        let round = counts.completed..(counts.completed + plan.requests).min(plan.messages.unwrap_or(u64::MAX));
        for number in round.clone() {
            let properties = properties(Some(number.to_string().as_bytes()), Some(REPLY_QUEUE.as_bytes()));
            caller.publish(b"", queue.as_bytes(), &properties, bodies.variant(number as u8));
        }
        caller.flush()?;
        echo(&mut responder, round.end - round.start)?;
        for number in round.clone() {
            let answer = next_message(&mut caller)?;
            if Properties::decode(&answer.properties)?.correlation_id != Some(number.to_string().as_bytes())
                || answer.body != bodies.variant(number as u8)
            {
                return Err(Error::Check(format!("request {number} got the wrong answer")));
            }
            meter.record_latency(meter.now_micros().wrapping_sub(started_micros));
        }
        counts.completed = round.end;
        meter.advance(Instant::now(), counts);
    }
    meter.end(Instant::now(), counts);
    caller.close()?;
    responder.close()?;
    meter.report(plan, "answers")
}

fn connect(dialer: &Dialer) -> Result<Client, Error> {
    let mut client = dialer.connect()?;
    client.connection.set_read_bytes(LARGE_READ_BYTES);
    Ok(client)
}

/// Answers `count` requests, each with its own body.
fn echo(responder: &mut Client, count: u64) -> Result<(), Error> {
    let mut last_tag = 0;
    for _ in 0..count {
        let request = next_message(responder)?;
        let Properties { correlation_id, reply_to, .. } = Properties::decode(&request.properties)?;
        responder.publish(b"", reply_to.unwrap_or_default(), &properties(correlation_id, None), &request.body);
        last_tag = request.delivery_tag;
    }
    responder.ack_up_to(last_tag)?;
    Ok(responder.flush()?)
}

fn properties(correlation_id: Option<&[u8]>, reply_to: Option<&[u8]>) -> Vec<u8> {
    let mut encoded = Vec::new();
    Properties { correlation_id, reply_to, ..Properties::default() }.encode(&mut encoded);
    encoded
}

fn next_message(client: &mut Client) -> Result<Message, Error> {
    match client.expect()? {
        Incoming::Message(message) => Ok(message),
        other => Err(other.into_error().into()),
    }
}
