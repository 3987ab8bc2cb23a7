//! The `x-death` header, which says where and why a message has been dead-lettered.

use leveret_codec::{Properties, Table, TableWriter, Value};
use leveret_store::Timestamp;

use crate::model::message::{Message, MessageParts};
use crate::model::names::Name;
use crate::turn;

/// Why a queue has dead-lettered or dropped a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeathReason {
    /// A consumer has rejected or nacked it without requeue.
    Rejected,
    /// Its time to live has run out.
    Expired,
    /// The queue was at its length limit.
    MaxLength,
    /// It has come back more often than `x-delivery-limit` allows.
    DeliveryLimit,
}

/// What a queue does with a message that dies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadLetterStrategy {
    /// The queue has no dead-letter exchange, and drops it.
    Disabled,
    /// It is dead-lettered, and dropped if no queue takes it.
    AtMostOnce,
    /// It is dead-lettered, and kept until a queue takes it.
    AtLeastOnce,
}

impl DeadLetterStrategy {
    /// Each with its name in metrics.
    pub const ALL: [(&str, Self); 3] =
        [("disabled", Self::Disabled), ("at_most_once", Self::AtMostOnce), ("at_least_once", Self::AtLeastOnce)];
}

impl DeathReason {
    /// In the order in which counts are indexed.
    pub const ALL: [Self; 4] = [Self::Rejected, Self::Expired, Self::MaxLength, Self::DeliveryLimit];

    /// As it is written in the `x-death` header.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

/// Newest first. A publisher's own header does not count.
fn deaths<'a>(message: &MessageParts<'a>) -> impl Iterator<Item = Table<'a>> + use<'a> {
    claimed_deaths(if message.has_died() { message.headers() } else { Table::default() })
}

fn claimed_deaths(headers: Table<'_>) -> impl Iterator<Item = Table<'_>> {
    headers
        .get(b"x-death")
        .into_iter()
        .flat_map(Value::elements)
        .filter_map(|death| if let Value::Table(table) = death { Some(table) } else { None })
}

fn has(death: Table<'_>, key: &str, text: &str) -> bool {
    death.get(key.as_bytes()) == Some(Value::String(text.as_bytes()))
}

/// Whether a dead letter has died in `queue` before, and no consumer has rejected it since. It would then go round for
/// ever.
pub(crate) fn is_cycle(message: &MessageParts<'_>, queue: &str) -> bool {
    turn::spend(1 + message.properties.len() / 64);
    deaths(message).take_while(|death| !has(*death, "reason", "rejected")).any(|death| has(death, "queue", queue))
}

/// The queue that a dead letter last died in, and the message with the exchange and key that it had there.
///
/// An operator has asked for this, so the header counts whoever wrote it: the letter may be from another broker.
/// The caller checks that the operator may publish what it claims.
pub(crate) fn revive(message: &Message, now: Timestamp) -> Option<(Name, Message)> {
    let mut parts = message.parts();
    let death = claimed_deaths(parts.headers()).next()?;
    let name =
        |value: Option<Value<'_>>| Some(value?.as_string()?.to_vec()).filter(|name| name.len() <= u8::MAX.into());
    let queue = String::from_utf8(name(death.get(b"queue"))?).ok()?;
    let exchange = name(death.get(b"exchange"));
    let key = name(death.get(b"routing-keys").and_then(|keys| keys.elements().next()));
    parts.exchange = exchange.as_deref().unwrap_or(parts.exchange);
    parts.routing_key = key.as_deref().unwrap_or(parts.routing_key);
    Some((queue.into(), parts.to_message(now)))
}

/// The message as it leaves `queue` for `exchange`.
pub(crate) fn dead_letter(
    message: &Message,
    queue: &str,
    reason: DeathReason,
    (exchange, routing_key): (&str, Option<&str>),
    now: Timestamp,
) -> Message {
    let parts = message.parts();
    turn::spend(20 + parts.properties.len() / 8);
    let properties = parts.decoded();
    let facts = [("reason", reason.as_str().as_bytes()), ("queue", queue.as_bytes()), ("exchange", parts.exchange)];
    let is_repeat = |death: &Table<'_>| has(*death, "queue", queue) && has(*death, "reason", reason.as_str());

    let mut newest = TableWriter::default();
    if let Some(earlier) = deaths(&parts).find(is_repeat) {
        for (key, value) in earlier.iter() {
            match value {
                Value::Integer(count) if key == b"count" => newest.put(key, Value::Integer(count + 1)),
                _ => newest.put(key, value),
            };
        }
    } else {
        let mut keys = Vec::new();
        for key in parts.visible_keys() {
            Value::String(key).encode(&mut keys);
        }
        newest.put(b"count", Value::Integer(1));
        for (key, text) in facts {
            newest.put(key.as_bytes(), Value::String(text));
        }
        newest.put(b"time", Value::Timestamp(now.as_secs())).put(b"routing-keys", Value::Array(&keys));
        if let Some(expiration) = properties.expiration {
            newest.put(b"original-expiration", Value::String(expiration));
        }
    }
    let mut history = Vec::new();
    Value::Table(newest.as_table()).encode(&mut history);
    for earlier in deaths(&parts).filter(|death| !is_repeat(death)) {
        Value::Table(earlier).encode(&mut history);
    }

    let is_replaced = |key: &[u8]| {
        key == b"x-death"
            || key.starts_with(b"x-last-death-")
            || !parts.has_died() && key.starts_with(b"x-first-death-")
    };
    let mut headers = TableWriter::keeping(parts.headers(), |key| !is_replaced(key));
    headers.put(b"x-death", Value::Array(&history));
    let mut put_facts = |keys: [&[u8]; 3]| {
        for (key, (_, text)) in keys.into_iter().zip(facts) {
            headers.put(key, Value::String(text));
        }
    };
    if !parts.has_died() {
        put_facts([b"x-first-death-reason", b"x-first-death-queue", b"x-first-death-exchange"]);
    }
    put_facts([b"x-last-death-reason", b"x-last-death-queue", b"x-last-death-exchange"]);

    let mut encoded = Vec::with_capacity(parts.properties.len() + headers.as_table().as_bytes().len());
    Properties { headers: Some(headers.as_table()), expiration: None, ..properties }.encode(&mut encoded);
    let mut letter = parts.into_dead_letter(exchange.as_bytes(), routing_key.map(str::as_bytes));
    letter.properties = &encoded;
    letter.to_message(now)
}
