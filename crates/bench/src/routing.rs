//! The bindings of a run, and the routing keys that go with them.
//!
//! Route `n` matches binding `n` and no other, and so reaches queue `n % queues`. Fanout and consistent-hash
//! exchanges are the exceptions: they choose the queues themselves.

use leveret_client::amqp::long_string;
use leveret_codec::{FieldTable, FieldValue, ShortString};

use crate::Error;
use crate::options::Field;

/// Enough keys for a consistent hash to use every queue about evenly.
const HASHED_KEYS_PER_QUEUE: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Matching {
    Direct,
    Fanout,
    Topic,
    Headers,
    Hash,
}

#[derive(Debug)]
pub(crate) struct Routing {
    /// `None` is the default exchange.
    pub(crate) exchange_type: Option<ShortString>,
    pub(crate) exchange_arguments: FieldTable,
    /// Fanout exchanges ahead of the one that routes.
    pub(crate) hops: usize,
    pub(crate) queues: usize,
    pub(crate) bindings: usize,
    matching: Matching,
}

impl Routing {
    pub(crate) fn new(
        exchange_type: Option<ShortString>,
        exchange_arguments: FieldTable,
        hops: usize,
        queues: usize,
        bindings: Option<usize>,
    ) -> Result<Self, Error> {
        let routes_as = match exchange_arguments.inner().get("x-delayed-type") {
            Some(FieldValue::LongString(kind)) => kind.as_bytes(),
            _ => exchange_type.as_ref().map_or("", ShortString::as_str).as_bytes(),
        };
        let matching = match routes_as {
            b"fanout" => Matching::Fanout,
            b"topic" => Matching::Topic,
            b"headers" => Matching::Headers,
            b"x-consistent-hash" => Matching::Hash,
            _ => Matching::Direct,
        };
        if exchange_type.is_none() && (bindings.is_some() || hops > 0 || !exchange_arguments.inner().is_empty()) {
            return Err(Error::Usage("--bindings, --exchange-hops and --exchange-arg need --exchange".into()));
        }
        if bindings.is_some() && matches!(matching, Matching::Fanout | Matching::Hash) {
            return Err(Error::Usage("this type of exchange has one binding for each queue: use --queues".into()));
        }
        let bindings = bindings.unwrap_or(queues).max(queues);
        Ok(Self { exchange_type, exchange_arguments, hops, queues, bindings, matching })
    }

    /// How many queues each message reaches.
    pub(crate) fn copies(&self) -> u64 {
        if self.matching == Matching::Fanout { self.queues as u64 } else { 1 }
    }

    /// Whether a binding can be added that no message matches.
    pub(crate) fn has_spare_routes(&self) -> bool {
        self.exchange_type.is_some() && !matches!(self.matching, Matching::Fanout | Matching::Hash)
    }

    pub(crate) fn routes(&self) -> usize {
        match self.matching {
            Matching::Fanout => 1,
            Matching::Hash => self.queues * HASHED_KEYS_PER_QUEUE,
            _ => self.bindings,
        }
    }

    /// The routes that one publisher takes in turn. Publishers share a route only if there are too few.
    pub(crate) fn routes_of(&self, publisher: usize, publishers: usize) -> Vec<usize> {
        (publisher % self.routes()..self.routes()).step_by(publishers).collect()
    }

    pub(crate) fn key(&self, route: usize) -> String {
        match self.matching {
            Matching::Fanout | Matching::Headers => String::new(),
            Matching::Topic => format!("shop{}.item{route}.sold", route % 10),
            Matching::Direct | Matching::Hash => format!("key{route}"),
        }
    }

    pub(crate) fn header(&self, route: usize) -> Option<Field> {
        (self.matching == Matching::Headers).then(|| ("route".into(), long_string(&route.to_string())))
    }

    /// The key and the arguments of a binding.
    pub(crate) fn binding(&self, route: usize) -> (String, FieldTable) {
        let mut arguments = FieldTable::default();
        if let Some((name, value)) = self.header(route) {
            arguments.insert("x-match".into(), long_string("all"));
            arguments.insert(name, value);
        }
        let key = match (self.matching, route % 3) {
            (Matching::Topic, 0) => format!("shop{}.item{route}.*", route % 10),
            (Matching::Topic, 1) => format!("shop{}.item{route}.#", route % 10),
            (Matching::Topic, _) => format!("*.item{route}.#"),
            // The key is the queue's weight.
            (Matching::Hash, _) => "1".to_owned(),
            _ => self.key(route),
        };
        (key, arguments)
    }
}
