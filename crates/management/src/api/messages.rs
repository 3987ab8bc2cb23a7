//! Publishing one message, and taking some from a queue.

use std::borrow::Cow;
use std::sync::Arc;
use std::task::Poll;

use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_codec::{FRAME_OVERHEAD_BYTES, Properties, Value};
use leveret_core::model::delivery::{ConsumerId, Delivery, RequeueCause, Settlement};
use leveret_core::model::effects::Effects;
use leveret_core::model::names::Kind;
use leveret_core::model::publication::Publication;
use leveret_core::queue::Queue;
use leveret_core::runtime::counters::Counter;
use leveret_core::session::Session;
use leveret_core::session::messages::Published;
use serde::Deserialize;
use serde_json::json;

use super::{exchanges, require_exists};
use crate::http::{Call, Error, Reply, Result};
use crate::json::{Entries, GivenTable, InBase64, Integer, Row, Shown};

/// Properties travel in one frame, after 12 bytes of their own header, and clients take frames of 128 KiB.
const MOST_PROPERTY_BYTES: usize = 128 * 1024 - FRAME_OVERHEAD_BYTES - 12;
const MOST_MESSAGES: i64 = 10_000;
/// A get stops once it has this much, or sooner if memory is short, and `message_count` tells that there is more.
const MOST_BYTES: usize = 32 * 1024 * 1024;

#[derive(Deserialize)]
struct Publish<'a> {
    routing_key: String,
    #[serde(borrow)]
    payload: Cow<'a, str>,
    payload_encoding: Option<PayloadEncoding>,
    #[serde(default)]
    properties: GivenTable,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PayloadEncoding {
    String,
    Base64,
}

pub(crate) fn decode_payload(payload: &str, encoding: Option<PayloadEncoding>) -> Result<Cow<'_, [u8]>> {
    match encoding {
        None | Some(PayloadEncoding::String) => Ok(payload.as_bytes().into()),
        Some(PayloadEncoding::Base64) => {
            // Encoders that wrap their lines are common.
            let unwrapped: Vec<u8> = payload.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
            BASE64_STANDARD
                .decode(unwrapped)
                .map(Cow::from)
                .map_err(|_| Error::bad_request("the payload is not base64"))
        }
    }
}

pub(crate) fn encode_properties(given: &GivenTable) -> Result<Vec<u8>> {
    let mut properties = Properties::default();
    let mut encoded = Vec::new();
    for (name, value) in given.0.table().iter().filter(|(_, value)| !matches!(value, Value::Void | Value::Array([]))) {
        let name = String::from_utf8_lossy(name);
        // RabbitMQ ignores a name that is not one of AMQP's properties.
        if properties.set(&name, value).is_none() && Properties::is_name(&name) {
            return Err(Error::bad_request(format!("the value of the property '{name}' is invalid")));
        }
    }
    properties.encode(&mut encoded);
    if encoded.len() > MOST_PROPERTY_BYTES {
        return Err(Error::bad_request(format!("the properties are over {MOST_PROPERTY_BYTES} bytes")));
    }
    Ok(encoded)
}

pub(crate) fn publish(call: &Call) -> Result<Reply> {
    require_exists(call, Kind::Exchange, exchanges::name(call))?;
    let session = call.session()?;
    let given = call.json::<Publish<'_>>()?;
    let now = call.broker().now();
    if let Some(shortage) = call.broker().alarms.resources().shortage() {
        return Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, format!("an alarm holds publishers: {shortage}")));
    }
    let address = (exchanges::name(call).as_bytes(), given.routing_key.as_bytes());
    if address.0.len().max(address.1.len()) > u8::MAX.into() {
        return Err(Error::bad_request("the exchange name or the routing key is longer than 255 bytes"));
    }
    let body = decode_payload(&given.payload, given.payload_encoding)?;
    let mut builder =
        session.begin_message(address, &encode_properties(&given.properties)?, body.len() as u64, None)?;
    builder.put(&body);
    let mut batch = vec![Publication::new(builder.finish(now))];
    let Published { backpressure, rest, .. } = session.publish(0, &mut batch, true, now);
    rest?;
    let Publication { is_routed, is_refused, is_undecided, durable_at, .. } = batch[0];
    session.vhost().retired.add_published(&batch, (!is_routed).into());
    if is_undecided {
        return Err(Error::bad_request("Unable to publish message. The filter of a binding could not finish."));
    }
    if is_refused {
        return Err(Error::bad_request("Unable to publish message. Check queue limits."));
    }
    Ok(Reply::json(json!({ "routed": is_routed })).after(Effects { durable_at, backpressure }))
}

#[derive(Deserialize)]
struct Get {
    count: Integer,
    ackmode: AckMode,
    encoding: Option<Encoding>,
    truncate: Option<Integer>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AckMode {
    AckRequeueTrue,
    RejectRequeueTrue,
    AckRequeueFalse,
    RejectRequeueFalse,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    Auto,
    Base64,
}

/// Messages taken from a queue, each with the number that the queue still held after it. Dropping this requeues those
/// that have not been settled.
struct Taken {
    session: Arc<Session>,
    queue: Arc<Queue>,
    messages: Vec<(Delivery, u64)>,
}

impl Taken {
    fn settle(&mut self, how: Settlement) -> Effects {
        let entries = self.messages.drain(..).map(|(delivery, _)| (delivery.entry, how));
        self.session.settle_got(&self.queue, entries, self.session.broker().now())
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        if !self.messages.is_empty() {
            self.settle(Settlement::Requeue(RequeueCause::Blameless));
        }
    }
}

impl Get {
    fn write(&self, (delivery, left): &(Delivery, u64), row: &mut Row<'_>) {
        let parts = delivery.message.parts();
        let mut annotated = Vec::new();
        if let Some((key, value)) = delivery.added_header() {
            parts.encode_with_header(key, value, &mut annotated);
        }
        let properties = Properties::read(&annotated).unwrap_or_else(|| parts.decoded());
        let most = self.truncate.and_then(|most| usize::try_from(most.0).ok()).unwrap_or(usize::MAX);
        let body = &parts.body[..parts.body.len().min(most)];
        row.put("exchange", Shown::text(parts.exchange))
            .put("routing_key", Shown::text(parts.routing_key))
            .put("redelivered", delivery.redelivered)
            .put("message_count", left)
            .put("properties", Entries(|| properties.named().map(|(name, value)| (name, Shown(value)))))
            .put("payload_bytes", parts.body.len());
        match str::from_utf8(body).ok().filter(|_| self.encoding != Some(Encoding::Base64)) {
            Some(text) => row.put("payload", text).put("payload_encoding", "string"),
            None => row.put("payload", InBase64(body)).put("payload_encoding", "base64"),
        };
    }
}

pub(crate) async fn get(call: Arc<Call>) -> Result<Reply> {
    const GETTER: ConsumerId = ConsumerId { channel: 0, slot: 0 };
    require_exists(&call, Kind::Queue, call.parameter("queue"))?;
    let session = Arc::new(call.session()?);
    let broker = call.broker();
    let queue = session.readable_queue(call.parameter("queue"))?;
    let request = call.json::<Get>()?;
    if request.count.0 > MOST_MESSAGES {
        return Err(Error::bad_request(format!("count must be at most {MOST_MESSAGES}")));
    }
    // In RabbitMQ a negative count means all.
    let wanted = if request.count.0 < 0 { MOST_MESSAGES } else { request.count.0 };
    let mut taken = Taken { session: session.clone(), queue: queue.clone(), messages: Vec::new() };
    let mut bytes = 0;
    while (taken.messages.len() as i64) < wanted && bytes < MOST_BYTES {
        let next = std::future::poll_fn(|context| match queue.get(GETTER, false, broker.now(), context.waker()) {
            Ok(next) => next.map(Ok),
            Err(error) => Poll::Ready(Err(error)),
        });
        let Some((delivery, left)) = next.await? else {
            session.vhost().retired.add(Counter::GotEmpty, 1);
            break;
        };
        if session.vhost().is_tracing() {
            session.trace_delivery(&queue, &delivery, broker.now());
        }
        let size = delivery.message.size();
        bytes += size;
        taken.messages.push((delivery, left));
        match call.hold_messages(size) {
            Ok(()) => {}
            Err(refusal) if taken.messages.len() == 1 => return Err(refusal),
            Err(_) => {
                let messages = taken.messages.split_off(taken.messages.len() - 1);
                drop(Taken { session: session.clone(), queue: queue.clone(), messages });
                break;
            }
        }
        tokio::task::coop::consume_budget().await;
    }

    let counters = &session.vhost().retired;
    let count = taken.messages.len() as u64;
    let how = match request.ackmode {
        AckMode::AckRequeueTrue | AckMode::RejectRequeueTrue => Settlement::Requeue(RequeueCause::Blameless),
        AckMode::AckRequeueFalse => Settlement::Ack,
        AckMode::RejectRequeueFalse => Settlement::Discard,
    };
    counters.add(if how == Settlement::Ack { Counter::GotNoAck } else { Counter::Got }, count);
    let redelivered = taken.messages.iter().filter(|(delivery, _)| delivery.redelivered);
    counters.add(Counter::Redelivered, redelivered.count() as u64);
    let render = move |call: &Call| (call.all(&taken.messages, |message, row| request.write(message, row)), taken);
    let (reply, mut taken) = call.work(render).await?;
    Ok(reply?.after(taken.settle(how)))
}
