//! Exchange types: from a message to the bindings that it matches. Matching allocates nothing,
//! unless a filter reads the body or builds a value, or a headers exchange meets dozens of headers.

mod hash;
pub(crate) mod headers;
pub(crate) mod topic;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use foldhash::HashMap;
use leveret_codec::{Exception, Value};
use serde::{Deserialize, Serialize};

use self::hash::HashRouter;
use self::headers::HeadersRouter;
use self::topic::TopicTrie;
use crate::filter::Subject;
use crate::names::refusal;
use crate::{Arguments, Filter, Kind, Name, Parts, Resource};

const FILTER_ARGUMENT: &str = "x-filter";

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
    pub(crate) filter: Option<Arc<Filter>>,
}

impl Route {
    pub(crate) fn new(id: u64, target: Target, binding: Arc<Binding>) -> Result<Self, Exception> {
        Ok(Self { id, target, filter: Self::filter_of(&binding)?, binding })
    }

    /// Compiling can take milliseconds, so it is not for under a lock.
    pub(crate) fn filter_of(binding: &Binding) -> Result<Option<Arc<Filter>>, Exception> {
        // No names are quoted: the reply holds only 255 bytes, and the position and reason must fit.
        let compile = |source: Value<'_>| {
            let text = source.as_string().and_then(|text| str::from_utf8(text).ok()).ok_or_else(|| {
                refusal(format!("invalid {FILTER_ARGUMENT}: expected a UTF-8 string, got {}", source.type_name()))
            })?;
            Filter::compile(text).map(Arc::new).map_err(|error| refusal(format!("invalid {FILTER_ARGUMENT} {error}")))
        };
        binding.arguments.get(FILTER_ARGUMENT).map(compile).transpose()
    }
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

/// How an exchange matches. A delayed exchange has the style of its `x-delayed-type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Direct,
    Fanout,
    Topic,
    Headers,
    Hash,
}

pub(crate) struct Router {
    index: Index,
    /// How often a binding's filter could not be evaluated for a message.
    pub(crate) filter_errors: AtomicU64,
}

enum Index {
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
        let index = match kind {
            "direct" => Index::Direct(HashMap::default()),
            "fanout" => Index::Fanout(Vec::new()),
            "topic" => Index::Topic(TopicTrie::default()),
            "headers" => Index::Headers(HeadersRouter::default()),
            "x-consistent-hash" => Index::Hash(HashRouter::new(arguments, exchange)?),
            _ => return Err(refusal("Invalid argument, 'x-delayed-type' must be an existing exchange type")),
        };
        Ok(Self { index, filter_errors: 0.into() })
    }

    #[inline]
    pub(crate) fn style(&self) -> Style {
        match self.index {
            Index::Direct(_) => Style::Direct,
            Index::Fanout(_) => Style::Fanout,
            Index::Topic(_) => Style::Topic,
            Index::Headers(_) => Style::Headers,
            Index::Hash(_) => Style::Hash,
        }
    }

    /// Changes nothing if the binding does not suit this type of exchange.
    pub(crate) fn add(&mut self, route: Route) -> Result<(), Exception> {
        let key = route.binding.routing_key.clone();
        match &mut self.index {
            Index::Direct(routes) => routes.entry(key.as_bytes().into()).or_default().push(route),
            Index::Fanout(routes) => routes.push(route),
            Index::Topic(trie) => trie.insert(key.as_bytes(), route),
            Index::Headers(router) => router.add(route)?,
            Index::Hash(router) => router.add(route)?,
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, route: &Route) {
        let key = route.binding.routing_key.as_bytes();
        let remove = |routes: &mut Vec<Route>| remove_from(routes, route, |other| other.id);
        match &mut self.index {
            Index::Direct(routes) => {
                if routes.get_mut(key).is_some_and(remove) {
                    routes.remove(key);
                }
            }
            Index::Fanout(routes) => _ = remove(routes),
            Index::Topic(trie) => {
                trie.remove(key, |routes| routes.binary_search_by_key(&route.id, |other| other.id).ok())
            }
            Index::Headers(router) => router.remove(route),
            Index::Hash(router) => router.remove(route),
        }
    }

    /// Whether [`Self::route`] may come to the same route more than once.
    #[inline]
    pub(crate) fn may_repeat(&self, message: &Parts<'_>) -> bool {
        message.has_more_keys() || self.style() == Style::Headers
    }

    /// Calls `found` with each route that matches, and perhaps more than once with some. `passes` is asked about the
    /// filter of each route that would match without it.
    #[inline]
    pub(crate) fn route(
        &self,
        subject: &Subject<'_>,
        scratch: &mut topic::Scratch,
        mut passes: impl FnMut(&Route, &Filter) -> bool,
        mut found: impl FnMut(&Route),
    ) {
        let message = subject.message;
        let mut is_admitted = |route: &Route| route.filter.as_deref().is_none_or(|filter| passes(route, filter));
        if let Index::Hash(router) = &self.index {
            return router.pick(message, is_admitted).into_iter().for_each(found);
        }
        let mut offer = |route: &Route| {
            if is_admitted(route) {
                found(route);
            }
        };
        let mut by_key = |key: &[u8]| match &self.index {
            Index::Direct(routes) => routes.get(key).into_iter().flatten().for_each(&mut offer),
            Index::Fanout(routes) => routes.iter().for_each(&mut offer),
            Index::Topic(trie) => trie.matches(key, scratch, &mut offer),
            Index::Headers(router) => router.matches(subject.headers(), &mut offer),
            Index::Hash(_) => {}
        };
        if message.has_more_keys() && matches!(self.style(), Style::Direct | Style::Topic) {
            message.keys().filter(|key| key.len() <= u8::MAX.into()).for_each(by_key);
        } else {
            by_key(message.routing_key);
        }
    }
}
