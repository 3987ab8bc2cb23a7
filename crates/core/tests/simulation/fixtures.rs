//! The queues, bindings and messages that the workloads use, and how they read them back.

use std::task::{Poll, Waker};

use leveret_codec::{FieldTable, FieldValue, Properties};
use leveret_core::inspect::browse::place::Place;
use leveret_core::inspect::browse::{Browser, Found};
use leveret_core::model::arguments::Arguments;
use leveret_core::model::binding::Binding;
use leveret_core::model::delivery::Delivery;
use leveret_core::model::message::Message;
use leveret_core::model::names::Kind;
use leveret_core::model::publication::Publication;
use leveret_core::model::queue_spec::QueueSpec;
use leveret_core::session::Session;
use leveret_store::StoreError;

use crate::model::Flavour;

pub(crate) const NAMES: [&str; 4] = ["a", "b", "c", "d"];
pub(crate) const FAN: &str = "amq.fanout";
pub(crate) const LATER: &str = "later";
pub(crate) const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";

pub(crate) fn body(id: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(id);
    let mut body = vec![0; 8 + if rng.u8(..100) == 0 { 40_000 } else { rng.usize(..600) }];
    rng.fill(&mut body);
    body[..8].copy_from_slice(&id.to_le_bytes());
    body
}

pub(crate) fn publication(
    session: &Session,
    id: u64,
    exchange: &str,
    key: &str,
    properties: &Properties<'_>,
) -> Publication {
    let body = body(id);
    let mut encoded = Vec::new();
    properties.encode(&mut encoded);
    let address = (exchange.as_bytes(), key.as_bytes());
    let mut builder = session.begin_message(address, &encoded, body.len() as u64, None).unwrap();
    builder.put(&body);
    Publication::new(builder.finish(session.broker().now()))
}

/// Browses all that is ready in a queue, or delayed in an exchange.
pub(crate) fn read_all(session: &Session, kind: Kind, name: &str) -> Result<(Browser, Vec<Found>), StoreError> {
    let mut browser = Browser::open(session, kind, name, Place::default()).unwrap();
    let mut found = Vec::new();
    loop {
        match browser.poll_batch(session, Waker::noop()) {
            Poll::Ready(batch) if batch.is_empty() => return Ok((browser, found)),
            Poll::Ready(batch) => found.extend(batch),
            Poll::Pending => {
                assert!(session.broker().store().load()?, "a browser waits for a read that nobody has asked for")
            }
        }
    }
}

pub(crate) fn id_of(message: &Message) -> u64 {
    let id = u64::from_le_bytes(*message.parts().body.first_chunk().unwrap());
    assert!(message.parts().body == body(id), "message {id} is altered");
    id
}

/// What its `x-delivery-count` header says.
pub(crate) fn returns_of(delivery: &Delivery) -> u32 {
    delivery.added_header().map_or(0, |(_, count)| count.as_integer().unwrap() as u32)
}

pub(crate) fn arguments(pairs: impl IntoIterator<Item = (&'static str, FieldValue)>) -> Arguments {
    let mut table = FieldTable::default();
    for (key, value) in pairs {
        table.insert(key.into(), value);
    }
    Arguments::new(&table).unwrap()
}

pub(crate) fn text(text: &str) -> FieldValue {
    FieldValue::LongString(text.into())
}

pub(crate) fn spec(name: &str, flavour: Flavour) -> QueueSpec {
    let argument = match flavour {
        Flavour::Plain | Flavour::Transient => None,
        Flavour::Priorities => Some(("x-max-priority", 2.into())),
        Flavour::Quorum => Some(("x-queue-type", text("quorum"))),
        Flavour::Stream => Some(("x-queue-type", text("stream"))),
        Flavour::Deduplicating => Some(("x-dedup-window", 300_000_000_000_i64.into())),
    };
    QueueSpec {
        name: name.into(),
        durable: flavour != Flavour::Transient,
        arguments: arguments(argument),
        ..Default::default()
    }
}

pub(crate) const FLAVOURS: [Flavour; 6] =
    [Flavour::Plain, Flavour::Transient, Flavour::Priorities, Flavour::Quorum, Flavour::Stream, Flavour::Deduplicating];

pub(crate) fn binding(source: &str, queue: &str) -> Binding {
    Binding {
        source: source.into(),
        destination_kind: Kind::Queue,
        destination: queue.into(),
        routing_key: "".into(),
        arguments: Arguments::default(),
    }
}
