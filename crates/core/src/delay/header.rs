//! The `x-delay` header: how long a message asks to wait, and how it shows that it has waited.

use leveret_codec::Value;
use leveret_store::Payload;

use crate::message::MAX_TTL_MS;
use crate::{Message, Millis, Parts};

const DELAY_HEADER: &[u8] = b"x-delay";

/// How long the message asks to wait, if at all.
pub(crate) fn delay_of(message: &Parts<'_>) -> Option<Millis> {
    let delay = match message.headers().get(DELAY_HEADER)? {
        Value::Integer(delay) => delay,
        Value::Float(delay) => delay as i64,
        Value::String(text) => str::from_utf8(text).ok()?.parse().ok()?,
        _ => return None,
    };
    (delay > 0).then_some(delay.min(MAX_TTL_MS) as Millis)
}

pub(crate) fn due_of(payload: &Payload) -> Millis {
    payload.time() + delay_of(&Parts::of(payload)).unwrap_or(0)
}

/// A message's properties as it leaves the exchange. A negative delay says that it has waited, and keeps it from waiting
/// again.
pub(crate) fn encode_released(message: &Parts<'_>, out: &mut Vec<u8>) {
    message.encode_with_header(DELAY_HEADER, Value::Integer(-(delay_of(message).unwrap_or(0) as i64)), out);
}

pub(super) fn released(payload: &Payload, now: Millis) -> Message {
    let (mut parts, mut properties) = (Parts::of(payload), Vec::new());
    encode_released(&parts, &mut properties);
    parts.properties = &properties;
    parts.to_message(now)
}
