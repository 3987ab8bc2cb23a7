//! The messages of one transaction.

use leveret_client::amqp::Message;
use leveret_codec::{Properties, TableWriter};

/// Also the most that an interrupted run can leave in a queue of both brokers, acks in flight aside.
pub(super) const MAX_MESSAGES: u16 = 1000;
pub(super) const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Batch {
    pub(super) messages: Vec<Message>,
    bytes: usize,
}

impl Batch {
    pub(super) fn push(&mut self, message: Message) {
        self.bytes += message.properties.len() + message.body.len();
        self.messages.push(message);
    }

    pub(super) fn is_full(&self) -> bool {
        self.messages.len() >= MAX_MESSAGES.into() || self.bytes >= MAX_BYTES
    }
}

/// Takes out an integer header that the source added on delivery. Every other header keeps its bytes.
pub(super) fn take_annotation(message: &mut Message, key: &[u8]) -> Option<i64> {
    let properties = Properties::read(&message.properties)?;
    let value = properties.headers?.get(key)?.as_integer()?;
    let rest = TableWriter::keeping(properties.headers?, |other| other != key);
    let mut encoded = Vec::new();
    Properties { headers: Some(rest.as_table()).filter(|rest| !rest.as_bytes().is_empty()), ..properties }
        .encode(&mut encoded);
    message.properties = encoded;
    Some(value)
}
