//! Exchange types: from a message to the bindings that it matches. Matching allocates nothing.

mod hash;
mod headers;
pub(crate) mod topic;

use std::sync::Arc;

use foldhash::HashMap;
use leveret_codec::Exception;
use serde::{Deserialize, Serialize};

use self::hash::HashRouter;
use self::headers::HeadersRouter;
use self::topic::TopicTrie;
use crate::names::refusal;
use crate::{Arguments, Kind, Name, Parts, Resource};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Binding {
    pub source: Name,
    pub destination_kind: Kind,
    pub destination: Name,
    pub routing_key: Name,
    pub arguments: Arguments,
}

/// A queue or exchange, by its slot in the vhost's topology.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) kind: Kind,
    pub(crate) slot: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Route {
    /// Ascends as routes are added, so lists of routes stay sorted.
    pub(crate) id: u64,
    pub(crate) target: Target,
    pub(crate) binding: Arc<Binding>,
}

/// Removes `route` from a list in the order of ids. Returns whether the list is now empty.
fn remove_from<T>(list: &mut Vec<T>, route: &Route, id_of: impl Fn(&T) -> u64) -> bool {
    if let Ok(index) = list.binary_search_by_key(&route.id, id_of) {
        list.remove(index);
    }
    list.is_empty()
}

pub(crate) const DELAYED_TYPE: &str = "x-delayed-message";
pub const EXCHANGE_TYPES: [&str; 6] = ["direct", "fanout", "topic", "headers", "x-consistent-hash", DELAYED_TYPE];

pub(crate) enum Router {
    Direct(HashMap<Box<[u8]>, Vec<Route>>),
    Fanout(Vec<Route>),
    Topic(TopicTrie<Route>),
    Headers(HeadersRouter),
    Hash(HashRouter),
}

pub(crate) fn require_known_type(kind: &str) -> Result<(), Exception> {
    if EXCHANGE_TYPES.contains(&kind) { Ok(()) } else { Err(refusal(format!("unknown exchange type '{kind}'"))) }
}

impl Router {
    pub(crate) fn new(kind: &str, arguments: &Arguments, exchange: Resource<'_>) -> Result<Self, Exception> {
        let kind = if kind == DELAYED_TYPE { arguments.text("x-delayed-type").unwrap_or_default() } else { kind };
        Ok(match kind {
            "direct" => Self::Direct(HashMap::default()),
            "fanout" => Self::Fanout(Vec::new()),
            "topic" => Self::Topic(TopicTrie::default()),
            "headers" => Self::Headers(HeadersRouter::default()),
            "x-consistent-hash" => Self::Hash(HashRouter::new(arguments, exchange)?),
            _ => return Err(refusal("Invalid argument, 'x-delayed-type' must be an existing exchange type")),
        })
    }

    /// Changes nothing if the binding does not suit this type of exchange.
    pub(crate) fn add(&mut self, route: Route) -> Result<(), Exception> {
        let key = route.binding.routing_key.clone();
        match self {
            Self::Direct(routes) => routes.entry(key.as_bytes().into()).or_default().push(route),
            Self::Fanout(routes) => routes.push(route),
            Self::Topic(trie) => trie.insert(key.as_bytes(), route),
            Self::Headers(router) => router.add(route)?,
            Self::Hash(router) => router.add(route)?,
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, route: &Route) {
        let key = route.binding.routing_key.as_bytes();
        let remove = |routes: &mut Vec<Route>| remove_from(routes, route, |other| other.id);
        match self {
            Self::Direct(routes) => {
                if routes.get_mut(key).is_some_and(remove) {
                    routes.remove(key);
                }
            }
            Self::Fanout(routes) => _ = remove(routes),
            Self::Topic(trie) => trie.remove(key, |routes| _ = remove(routes)),
            Self::Headers(router) => router.remove(route),
            Self::Hash(router) => router.remove(route),
        }
    }

    /// Calls `found` with each route that matches, and perhaps more than once with some.
    #[inline]
    pub(crate) fn route(&self, message: &Parts<'_>, scratch: &mut topic::Scratch, mut found: impl FnMut(&Route)) {
        let mut by_key = |key: &[u8]| match self {
            Self::Direct(routes) => routes.get(key).into_iter().flatten().for_each(&mut found),
            Self::Fanout(routes) => routes.iter().for_each(&mut found),
            Self::Topic(trie) => trie.matches(key, scratch, &mut found),
            Self::Headers(router) => router.matches(message.headers(), &mut found),
            Self::Hash(router) => router.pick(message).into_iter().for_each(&mut found),
        };
        if message.has_more_keys() && matches!(self, Self::Direct(_) | Self::Topic(_)) {
            message.keys().filter(|key| key.len() <= u8::MAX.into()).for_each(by_key);
        } else {
            by_key(message.routing_key);
        }
    }
}
