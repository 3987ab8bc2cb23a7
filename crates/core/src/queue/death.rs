//! The `x-death` header, which says where and why a message has been dead-lettered.

use leveret_codec::{Properties, Table, TableWriter, Value};

use crate::{DropReason, Message, Millis, Name, Parts};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeathReason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

/// What a queue does with a message that dies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadLetterStrategy {
    Disabled,
    AtMostOnce,
    AtLeastOnce,
}

impl DeadLetterStrategy {
    pub const ALL: [(&str, Self); 3] =
        [("disabled", Self::Disabled), ("at_most_once", Self::AtMostOnce), ("at_least_once", Self::AtLeastOnce)];
}

impl DeathReason {
    pub const ALL: [Self; 4] = [Self::Rejected, Self::Expired, Self::MaxLength, Self::DeliveryLimit];

    pub(crate) fn as_drop(self) -> DropReason {
        match self {
            Self::Rejected => DropReason::Rejected,
            Self::Expired => DropReason::Expired,
            Self::MaxLength => DropReason::Overflow,
            Self::DeliveryLimit => DropReason::DeliveryLimit,
        }
    }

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
fn deaths<'a>(message: &Parts<'a>) -> impl Iterator<Item = Table<'a>> + use<'a> {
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

/// Whether sending a dead letter to `queue` would close a loop that no consumer has a say in.
pub(crate) fn is_cycle(message: &Parts<'_>, queue: &str) -> bool {
    deaths(message).take_while(|death| !has(*death, "reason", "rejected")).any(|death| has(death, "queue", queue))
}

/// The queue that a dead letter last died in, and the message with the exchange and key that it had there.
///
/// An operator has asked for this, so the header counts whoever wrote it: the letter may be from another broker.
/// The caller checks that the operator may publish what it claims.
pub(crate) fn revive(message: &Message, now: Millis) -> Option<(Name, Message)> {
    let mut parts = message.parts();
    let death = claimed_deaths(parts.headers()).next()?;
    let name =
        |value: Option<Value<'_>>| Some(value?.as_string()?.to_vec()).filter(|name| name.len() <= u8::MAX.into());
    let queue = String::from_utf8(name(death.get(b"queue"))?).ok()?;
    let (exchange, key) =
        (name(death.get(b"exchange")), name(death.get(b"routing-keys").and_then(|keys| keys.elements().next())));
    (parts.exchange, parts.routing_key) =
        (exchange.as_deref().unwrap_or(parts.exchange), key.as_deref().unwrap_or(parts.routing_key));
    Some((queue.into(), parts.to_message(now)))
}

/// The message as it leaves `queue` for `exchange`.
pub(crate) fn dead_letter(
    message: &Message,
    queue: &str,
    reason: DeathReason,
    (exchange, routing_key): (&str, Option<&str>),
    now: Millis,
) -> Message {
    let (parts, properties) = (message.parts(), message.parts().decoded());
    let facts = [("reason", reason.as_str().as_bytes()), ("queue", queue.as_bytes()), ("exchange", parts.exchange)];
    let is_repeat = |death: &Table<'_>| has(*death, "queue", queue) && has(*death, "reason", reason.as_str());

    let mut newest = TableWriter::default();
    if let Some(earlier) = deaths(&parts).find(is_repeat) {
        for (key, value) in earlier.iter() {
            newest.put(
                key,
                value.as_integer().filter(|_| key == b"count").map_or(value, |count| Value::Integer(count + 1)),
            );
        }
    } else {
        let mut keys = Vec::new();
        parts.visible_keys().for_each(|key| Value::String(key).encode(&mut keys));
        newest.put(b"count", Value::Integer(1));
        facts.iter().for_each(|(key, text)| _ = newest.put(key.as_bytes(), Value::String(text)));
        newest.put(b"time", Value::Timestamp(now / 1000)).put(b"routing-keys", Value::Array(&keys));
        if let Some(expiration) = properties.expiration {
            newest.put(b"original-expiration", Value::String(expiration));
        }
    }
    let mut history = Vec::new();
    let earlier = deaths(&parts).filter(|death| !is_repeat(death));
    [newest.as_table()].into_iter().chain(earlier).for_each(|death| Value::Table(death).encode(&mut history));

    let is_replaced = |key: &[u8]| {
        key == b"x-death"
            || key.starts_with(b"x-last-death-")
            || !parts.has_died() && key.starts_with(b"x-first-death-")
    };
    let mut headers = TableWriter::keeping(parts.headers(), |key| !is_replaced(key));
    headers.put(b"x-death", Value::Array(&history));
    let first: [&[u8]; 3] = [b"x-first-death-reason", b"x-first-death-queue", b"x-first-death-exchange"];
    let last: [&[u8]; 3] = [b"x-last-death-reason", b"x-last-death-queue", b"x-last-death-exchange"];
    for keys in [first, last].into_iter().skip(parts.has_died().into()) {
        keys.into_iter().zip(facts).for_each(|(key, (_, text))| _ = headers.put(key, Value::String(text)));
    }

    let mut encoded = Vec::with_capacity(parts.properties.len() + headers.as_table().as_bytes().len());
    Properties { headers: Some(headers.as_table()), expiration: None, ..properties }.encode(&mut encoded);
    let mut letter = parts.into_dead_letter(exchange.as_bytes(), routing_key.map(str::as_bytes));
    letter.properties = &encoded;
    letter.to_message(now)
}
