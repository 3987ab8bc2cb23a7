//! The consistent-hash exchange, by weighted rendezvous hashing.
//!
//! The choice depends only on the hashed value and on the destinations' names and weights. So it survives a restart,
//! and adding or removing a binding moves no value between the others.

use leveret_codec::{Exception, Value};
use leveret_store::Keyed;

use crate::model::arguments::Arguments;
use crate::model::message::MessageParts;
use crate::model::names::{Resource, refusal};
use crate::routing::list::RouteList;
use crate::routing::router::Route;

pub(crate) struct HashRouter {
    source: Source,
    buckets: RouteList<Bucket>,
}

enum Source {
    RoutingKey,
    Header(Box<[u8]>),
    MessageId,
    CorrelationId,
    Timestamp,
}

struct Bucket {
    route: Route,
    name_hash: u64,
    weight: f64,
}

impl Keyed for Bucket {
    fn key(&self) -> u64 {
        self.route.id
    }
}

/// FNV-1a. Unlike the hash of a map, it must be the same in every process and release.
fn stable_hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xCBF2_9CE4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01B3))
}

/// SplitMix64's finaliser.
fn mix(hash: u64) -> u64 {
    let hash = (hash ^ hash >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let hash = (hash ^ hash >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    hash ^ hash >> 31
}

impl HashRouter {
    pub(super) fn new(arguments: &Arguments, exchange: Resource<'_>) -> Result<Self, Exception> {
        let source = match (arguments.get("hash-header"), arguments.get("hash-property")) {
            (None, None) => Source::RoutingKey,
            (Some(_), Some(_)) => return Err(refusal("hash-header and hash-property are mutually exclusive")),
            (Some(Value::String(name)), _) => Source::Header(name.into()),
            (_, Some(Value::String(b"message_id"))) => Source::MessageId,
            (_, Some(Value::String(b"correlation_id"))) => Source::CorrelationId,
            (_, Some(Value::String(b"timestamp"))) => Source::Timestamp,
            (_, Some(Value::String(other))) => {
                return Err(refusal(format!("Unsupported property: {}", String::from_utf8_lossy(other))));
            }
            (Some(other), _) => return Err(exchange.invalid_type("hash-header", other.type_name())),
            (_, Some(other)) => return Err(exchange.invalid_type("hash-property", other.type_name())),
        };
        Ok(Self { source, buckets: RouteList::Empty })
    }

    pub(super) fn add(&mut self, route: Route) -> Result<(), Exception> {
        let key = &route.binding.routing_key;
        let weight = match key.parse::<i64>() {
            Ok(weight @ 1..) => weight as f64,
            Ok(_) => return Err(refusal("The binding key must be greater than 0")),
            Err(_) if key.is_empty() => return Err(refusal("The binding key must be an integer: <<>>")),
            Err(_) => return Err(refusal(format!("The binding key must be an integer: <<\"{key}\">>"))),
        };
        self.buckets.push(Bucket { name_hash: mix(stable_hash(route.binding.destination.as_bytes())), weight, route });
        Ok(())
    }

    pub(super) fn remove(&mut self, route: &Route) {
        self.buckets.remove(route.id);
    }

    /// Chooses among the routes that are admitted, as if the others were not bound.
    pub(super) fn pick(
        &self,
        message: &MessageParts<'_>,
        mut is_admitted: impl FnMut(&Route) -> bool,
    ) -> Option<&Route> {
        let hash = match &self.source {
            Source::RoutingKey => stable_hash(message.routing_key),
            Source::MessageId => stable_hash(message.decoded().message_id.unwrap_or_default()),
            Source::CorrelationId => stable_hash(message.decoded().correlation_id.unwrap_or_default()),
            Source::Timestamp => message.decoded().timestamp.unwrap_or(0),
            Source::Header(name) => match message.headers().get(name) {
                Some(Value::String(bytes) | Value::Bytes(bytes) | Value::Array(bytes)) => stable_hash(bytes),
                Some(Value::Table(table)) => stable_hash(table.as_bytes()),
                Some(Value::Integer(number)) => number as u64,
                Some(Value::Timestamp(seconds)) => seconds,
                Some(Value::Float(number)) => number.to_bits(),
                Some(Value::Decimal { digits, .. }) => digits.into(),
                Some(Value::Boolean(flag)) => flag.into(),
                Some(Value::Void) | None => 0,
            },
        };
        // Each bucket draws an exponential time at the rate of its weight, and the earliest wins.
        let mut winner = None;
        let mut earliest = f64::INFINITY;
        self.buckets.for_each(|bucket| {
            if !is_admitted(&bucket.route) {
                return;
            }
            let uniform = (mix(hash ^ bucket.name_hash) >> 11) as f64 / (1u64 << 53) as f64;
            // `-ln(1 - u)` is at least `u`, which rules out most buckets without a logarithm.
            if uniform < earliest * bucket.weight {
                let time = -(-uniform).ln_1p() / bucket.weight;
                if time < earliest {
                    winner = Some(&bucket.route);
                    earliest = time;
                }
            }
        });
        winner
    }
}
