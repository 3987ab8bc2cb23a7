//! The `x-delay` header: how long a message asks to wait, and how it shows that it has waited.

use leveret_codec::Value;
use leveret_store::{Millis, Payload, Timestamp};

use crate::model::message::{MAX_TTL_MS, Message, MessageParts};
use crate::turn;

const DELAY_HEADER: &[u8] = b"x-delay";

/// How long the message asks to wait, if at all.
pub(crate) fn delay_of(message: &MessageParts<'_>) -> Option<Millis> {
    let delay = match message.headers().get(DELAY_HEADER)? {
        Value::Integer(delay) => delay,
        Value::Float(delay) => delay as i64,
        Value::String(text) => str::from_utf8(text).ok()?.parse().ok()?,
        _ => return None,
    };
    (delay > 0).then_some(Millis::new(delay.min(MAX_TTL_MS) as u64))
}

pub(crate) fn due_of(payload: &Payload) -> Timestamp {
    payload.arrived_at() + delay_of(&MessageParts::of(payload)).unwrap_or_default()
}

/// A message's properties as it leaves the exchange. A negative delay says that it has waited, and keeps it from waiting
/// again.
pub(crate) fn encode_released(message: &MessageParts<'_>, out: &mut Vec<u8>) {
    message.encode_with_header(
        DELAY_HEADER,
        Value::Integer(-(delay_of(message).unwrap_or_default().get() as i64)),
        out,
    );
}

pub(crate) fn released(payload: &Payload, now: Timestamp) -> Message {
    let mut parts = MessageParts::of(payload);
    turn::spend(8 + parts.properties.len() / 16);
    let mut properties = Vec::new();
    encode_released(&parts, &mut properties);
    parts.properties = &properties;
    parts.to_message(now)
}
