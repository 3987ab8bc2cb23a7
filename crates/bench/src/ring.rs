//! A publisher's messages, encoded once. They are sent round and round, and only their stamps are rewritten.

use std::ops::Range;

use leveret_client::amqp::blocking::CHANNEL;
use leveret_codec::{Properties, Publish, Table, encode, encode_field_table};

use crate::Error;
use crate::body::{Bodies, STAMP_BYTES, Stamp};
use crate::plan::Plan;

pub(crate) const MAX_WRITE_BYTES: usize = 64 << 10;
/// A batch stops at the end of the ring, so a ring of several writes keeps most of them full.
const MIN_RING_BYTES: usize = 4 * MAX_WRITE_BYTES;
/// For all publishers together.
const MAX_RING_BYTES: usize = 2 << 30;

const ID_BYTES: usize = 16;

struct Slot {
    /// Where its message id is, if it has one.
    id_start: Option<usize>,
    body_start: usize,
    end: usize,
}

/// Messages that are stamped and ready to be written.
pub(crate) struct Batch {
    pub(crate) count: u64,
    /// Where they are in the ring.
    pub(crate) bytes: Range<usize>,
}

pub(crate) struct Ring {
    bytes: Vec<u8>,
    slots: Vec<Slot>,
    next_slot: usize,
    publisher: u16,
    stamped: bool,
}

impl Ring {
    pub(crate) fn new(plan: &Plan, bodies: &Bodies, publisher: usize, frame_max: u32) -> Result<Self, Error> {
        let mut ring = Self {
            bytes: Vec::new(),
            slots: Vec::new(),
            next_slot: 0,
            publisher: publisher as u16,
            stamped: plan.size >= STAMP_BYTES,
        };
        let routes = plan.routing.routes_of(publisher, plan.publishers);
        // With many publishers each ring is smaller, so that together they fit the processor's cache.
        let least_bytes = (MIN_RING_BYTES / plan.publishers).max(MAX_WRITE_BYTES);
        while ring.bytes.len() < least_bytes || ring.slots.len() < plan.keys.unwrap_or(0) {
            for priority in 0..plan.priorities.unwrap_or(1) {
                for &route in &routes {
                    if ring.bytes.len() + plan.size > MAX_RING_BYTES / plan.publishers {
                        let advice = "use a smaller --size, or fewer publishers, bindings or priorities";
                        return Err(Error::Usage(format!("the messages to send need over 2 GiB: {advice}")));
                    }
                    ring.push(plan, bodies, route, priority as u8, frame_max);
                }
            }
        }
        Ok(ring)
    }

    fn push(&mut self, plan: &Plan, bodies: &Bodies, route: usize, priority: u8, frame_max: u32) {
        let (exchange, key) = match plan.routing.exchange_type {
            Some(_) => (plan.exchange_name(0), plan.routing.key(route)),
            None => (String::new(), plan.queue_name(route)),
        };
        let publish =
            Publish { exchange: exchange.as_bytes(), routing_key: key.as_bytes(), mandatory: false, immediate: false };
        encode::publish(&mut self.bytes, CHANNEL, &publish);
        encode::content_header(
            &mut self.bytes,
            CHANNEL,
            plan.size,
            &properties(plan, route, priority, self.slots.len()),
        );
        // The id is the last property, just before the frame's end marker.
        let id_start = plan.message_ids.then(|| self.bytes.len() - 1 - ID_BYTES);
        let body = bodies.variant(self.slots.len() as u8);
        let mut body_start = 0;
        encode::body_frames(&mut self.bytes, CHANNEL, body.len(), frame_max, |out, range| {
            if range.start == 0 {
                body_start = out.len();
            }
            out.extend_from_slice(&body[range]);
        });
        self.slots.push(Slot { id_start, body_start, end: self.bytes.len() });
    }

    /// Stamps the next messages: at least one, and at most `most` or one write's worth.
    pub(crate) fn stamp_batch(&mut self, first_number: u64, most: u64, sent_at_micros: u32) -> Batch {
        let start = self.next_slot.checked_sub(1).map_or(0, |previous| self.slots[previous].end);
        let mut count = 0;
        let mut end = start;
        for (index, slot) in self.slots.iter().enumerate().skip(self.next_slot) {
            if count > 0 && (count == most || slot.end - start > MAX_WRITE_BYTES) {
                break;
            }
            if self.stamped {
                let publisher = self.publisher;
                let number = first_number + count;
                let stamp = Stamp { publisher, variant: index as u8, number, sent_at_micros };
                stamp.write(&mut self.bytes[slot.body_start..]);
            }
            if let Some(start) = slot.id_start {
                let id = u64::from(self.publisher) << 48 | (first_number + count);
                for (digit, byte) in self.bytes[start..start + ID_BYTES].iter_mut().enumerate() {
                    *byte = b'a' + (id >> (4 * digit) & 15) as u8;
                }
            }
            count += 1;
            end = slot.end;
        }
        self.next_slot = (self.next_slot + count as usize) % self.slots.len();
        Batch { count, bytes: start..end }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

fn properties(plan: &Plan, route: usize, priority: u8, slot: usize) -> Vec<u8> {
    let mut headers = plan.headers.clone();
    if let Some(keys) = plan.keys {
        headers.insert("key".into(), ((slot % keys) as i64).into());
    }
    if let Some((name, value)) = plan.routing.header(route) {
        headers.insert(name, value);
    }
    let headers = encode_field_table(&headers).expect("a command line holds no NUL");
    let expiration = plan.expiration.map(|milliseconds| milliseconds.to_string());
    let properties = Properties {
        headers: (!headers.is_empty()).then(|| Table::new(&headers)),
        delivery_mode: plan.persistent.then_some(Properties::PERSISTENT),
        priority: plan.priorities.map(|_| priority),
        expiration: expiration.as_deref().map(str::as_bytes),
        message_id: plan.message_ids.then_some(&[0; ID_BYTES]),
        ..Properties::default()
    };
    let mut encoded = Vec::new();
    properties.encode(&mut encoded);
    encoded
}

#[cfg(test)]
mod tests {
    use leveret_codec::{Frame, FrameKind};

    use super::*;

    #[test]
    fn batches_fit_a_write_and_count_on_around_the_ring() {
        let plan = Plan::parse("topic-10").unwrap();
        let bodies = Bodies::new(256);
        let mut ring = Ring::new(&plan, &bodies, 0, 4096).unwrap();
        let mut number = 0;
        for most in [1, 7, 1000].repeat(10) {
            let first = number;
            let Batch { count, bytes: range } = ring.stamp_batch(first, most, 9);
            assert!(count <= most && range.len() <= MAX_WRITE_BYTES);
            let mut rest = &ring.bytes()[range];
            while let Some(frame) = Frame::parse(rest, 4096).unwrap() {
                rest = &rest[frame.wire_len()..];
                if frame.kind == FrameKind::Body {
                    let stamp = Stamp::read(frame.payload).unwrap();
                    assert_eq!((stamp.number, stamp.sent_at_micros), (number, 9));
                    assert_eq!(frame.payload[STAMP_BYTES..], bodies.variant(stamp.variant)[STAMP_BYTES..]);
                    number += 1;
                }
            }
            assert_eq!((number - first, rest.len()), (count, 0));
        }
    }
}
