//! The queues, bindings and message bodies that the clients use.

use leveret_codec::{FieldTable, FieldValue};
use leveret_core::*;

use crate::model::Flavour;

pub(super) const NAMES: [&str; 4] = ["a", "b", "c", "d"];
pub(super) const FAN: &str = "amq.fanout";
pub(super) const LATER: &str = "later";
pub(super) const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";

pub(super) fn body(id: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(id);
    let mut body = vec![0; 8 + if rng.u8(..100) == 0 { 40_000 } else { rng.usize(..600) }];
    rng.fill(&mut body);
    body[..8].copy_from_slice(&id.to_le_bytes());
    body
}

pub(super) fn id_of(message: &Message) -> u64 {
    let id = u64::from_le_bytes(*message.parts().body.first_chunk().unwrap());
    assert!(message.parts().body == body(id), "message {id} is altered");
    id
}

pub(super) fn arguments(pairs: impl IntoIterator<Item = (&'static str, FieldValue)>) -> Arguments {
    let mut table = FieldTable::default();
    pairs.into_iter().for_each(|(key, value)| _ = table.insert(key.into(), value));
    Arguments::new(&table).unwrap()
}

pub(super) fn text(text: &str) -> FieldValue {
    FieldValue::LongString(text.into())
}

pub(super) fn spec(name: &str, flavour: Flavour) -> QueueSpec {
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

pub(super) const FLAVOURS: [Flavour; 6] =
    [Flavour::Plain, Flavour::Transient, Flavour::Priorities, Flavour::Quorum, Flavour::Stream, Flavour::Deduplicating];

pub(super) fn binding(source: &str, queue: &str) -> Binding {
    let (source, destination) = (source.into(), queue.into());
    Binding {
        source,
        destination_kind: Kind::Queue,
        destination,
        routing_key: "".into(),
        arguments: Arguments::default(),
    }
}
