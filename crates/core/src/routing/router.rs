//! Exchange types: from a message to the bindings that it matches. Matching allocates nothing,
//! unless a filter reads the body or builds a value, or a headers exchange meets dozens of headers.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use foldhash::HashMap;
use leveret_codec::{Exception, Value};
use leveret_filter::{Filter, Subject};
use leveret_store::Keyed;

use crate::model::arguments::Arguments;
use crate::model::binding::Binding;
use crate::model::exchange_spec::{DELAYED_TYPE, FILTER_ARGUMENT, RANDOM_TYPE};
use crate::model::message::MessageParts;
use crate::model::names::{Kind, Resource, refusal};
use crate::model::queue_type::QueueType;
use crate::routing::hash::HashRouter;
use crate::routing::headers::HeadersRouter;
use crate::routing::list::RouteList;
use crate::routing::topic::{TopicTrie, TrieScratch};
use crate::turn;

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
            // Only patterns take long, but a short one can.
            let compiled =
                if text.contains("matches") { turn::aside(|| Filter::compile(text)) } else { Filter::compile(text) };
            turn::spend(text.len());
            compiled.map(Arc::new).map_err(|error| refusal(format!("invalid {FILTER_ARGUMENT} {error}")))
        };
        binding.arguments.get(FILTER_ARGUMENT).map(compile).transpose()
    }

    /// About what a binding takes in its exchange and its destination. Each word of a key can be a node of a trie, and
    /// each argument an entry of an index.
    pub(crate) fn memory_bytes(binding: &Binding, filter: Option<&Filter>) -> usize {
        let names = binding.source.len() + binding.destination.len() + 2 * binding.routing_key.len();
        let parts = binding.routing_key.matches('.').count() + binding.arguments.table().iter().count();
        400 + names + binding.arguments.size() + 128 * parts + filter.map_or(0, Filter::memory_bytes)
    }
}

impl Keyed for Route {
    #[inline]
    fn key(&self) -> u64 {
        self.id
    }
}

/// How an exchange matches. A delayed exchange has the style of its `x-delayed-type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Direct,
    Fanout,
    Topic,
    Headers,
    Hash,
    Random,
}

pub(crate) struct Router {
    index: Index,
    /// Stored bindings that the index refuses. Nobody can say which messages they are meant for.
    unusable: RouteList<Route>,
    /// How often a binding's filter could not be evaluated for a message.
    pub(crate) filter_errors: AtomicU64,
}

enum Index {
    Direct(HashMap<Box<[u8]>, RouteList<Route>>),
    Fanout(RouteList<Route>),
    Topic(TopicTrie<Route>),
    Headers(HeadersRouter),
    Hash(HashRouter),
    Random(RouteList<Route>),
    /// For a stored exchange that this version would refuse. No binding suits it.
    Unusable,
}

/// Each route that is admitted is as likely as the others.
fn pick_at_random(routes: &RouteList<Route>, mut is_admitted: impl FnMut(&Route) -> bool) -> Option<&Route> {
    let mut picked = None;
    let mut admitted = 0;
    routes.for_each(|route| {
        if is_admitted(route) {
            admitted += 1;
            // The nth route takes the place of the pick so far with a chance of one in n.
            if fastrand::usize(..admitted) == 0 {
                picked = Some(route);
            }
        }
    });
    picked
}

impl Router {
    pub(crate) fn new(kind: &str, arguments: &Arguments, exchange: Resource<'_>) -> Result<Self, Exception> {
        let kind = if kind == DELAYED_TYPE { arguments.text("x-delayed-type").unwrap_or_default() } else { kind };
        let index = match kind {
            "direct" => Index::Direct(HashMap::default()),
            "fanout" => Index::Fanout(RouteList::Empty),
            "topic" => Index::Topic(TopicTrie::default()),
            "headers" => Index::Headers(HeadersRouter::default()),
            RANDOM_TYPE => Index::Random(RouteList::Empty),
            "x-consistent-hash" => Index::Hash(HashRouter::new(arguments, exchange)?),
            _ => return Err(refusal("Invalid argument, 'x-delayed-type' must be an existing exchange type")),
        };
        Ok(Self::with(index))
    }

    pub(crate) fn unusable() -> Self {
        Self::with(Index::Unusable)
    }

    fn with(index: Index) -> Self {
        Self { index, unusable: RouteList::Empty, filter_errors: 0.into() }
    }

    #[inline]
    pub(crate) fn style(&self) -> Style {
        match self.index {
            Index::Direct(_) => Style::Direct,
            Index::Fanout(_) | Index::Unusable => Style::Fanout,
            Index::Random(_) => Style::Random,
            Index::Topic(_) => Style::Topic,
            Index::Headers(_) => Style::Headers,
            Index::Hash(_) => Style::Hash,
        }
    }

    /// Changes nothing if the binding does not suit this type of exchange.
    pub(crate) fn add(&mut self, route: Route) -> Result<(), Exception> {
        let key = route.binding.routing_key.clone();
        match &mut self.index {
            Index::Direct(routes) => {
                turn::make_room(routes.len(), routes.capacity(), || routes.reserve(1));
                routes.entry(key.as_bytes().into()).or_default().push(route);
            }
            Index::Fanout(routes) => routes.push(route),
            Index::Topic(trie) => trie.insert(key.as_bytes(), route),
            Index::Headers(router) => router.add(route)?,
            Index::Hash(router) => router.add(route)?,
            Index::Random(routes) if key.is_empty() => routes.push(route),
            Index::Random(_) => return Err(refusal(format!("Non empty binding '{key}' key not permitted"))),
            Index::Unusable => return Err(refusal("this version cannot use the stored exchange")),
        }
        Ok(())
    }

    /// Keeps a stored route that [`Self::add`] refuses.
    pub(crate) fn add_unusable(&mut self, route: Route) {
        self.unusable.push(Route { filter: Some(Arc::new(Filter::unusable())), ..route });
    }

    /// Refuses a destination that does not suit this type of exchange. `None` stands for an exchange.
    pub(crate) fn require_destination(&self, queue_type: Option<QueueType>) -> Result<(), Exception> {
        match (self.style(), queue_type) {
            (Style::Random, None) => Err(refusal("Destination not found")),
            (Style::Random, Some(other @ (QueueType::Quorum | QueueType::Stream))) => {
                Err(refusal(format!("Queue type rabbit_{}_queue not valid for this exchange type", other.as_str())))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn remove(&mut self, route: &Route) {
        let key = route.binding.routing_key.as_bytes();
        let remove = |routes: &mut RouteList<Route>| routes.remove(route.id);
        remove(&mut self.unusable);
        match &mut self.index {
            Index::Direct(routes) => {
                if routes.get_mut(key).is_some_and(remove) {
                    routes.remove(key);
                    turn::shrink(routes);
                }
            }
            Index::Fanout(routes) | Index::Random(routes) => _ = remove(routes),
            Index::Unusable => {}
            Index::Topic(trie) => trie.remove(key, route.id),
            Index::Headers(router) => router.remove(route),
            Index::Hash(router) => router.remove(route),
        }
    }

    /// Whether [`Self::route`] may come to the same route more than once.
    #[inline]
    pub(crate) fn may_repeat(&self, message: &MessageParts<'_>) -> bool {
        message.has_more_keys() || self.style() == Style::Headers
    }

    /// Calls `found` with each route that matches, and perhaps more than once with some. `passes` is asked about
    /// each, and can turn it down.
    #[inline]
    pub(crate) fn route(
        &self,
        message: &MessageParts<'_>,
        subject: &Subject<'_>,
        scratch: &mut TrieScratch,
        mut passes: impl FnMut(&Route) -> bool,
        mut found: impl FnMut(&Route),
    ) {
        let mut is_admitted = |route: &Route| {
            turn::spend(1);
            passes(route)
        };
        self.unusable.for_each(|route| {
            if is_admitted(route) {
                found(route);
            }
        });
        let picked = match &self.index {
            Index::Hash(router) => router.pick(message, &mut is_admitted),
            Index::Random(routes) => pick_at_random(routes, &mut is_admitted),
            _ => None,
        };
        if let Some(route) = picked {
            return found(route);
        }
        let mut offer = |route: &Route| {
            if is_admitted(route) {
                found(route);
            }
        };
        let mut by_key = |key: &[u8]| match &self.index {
            Index::Direct(routes) => {
                if let Some(routes) = routes.get(key) {
                    routes.for_each(&mut offer);
                }
            }
            Index::Fanout(routes) => routes.for_each(&mut offer),
            Index::Topic(trie) => trie.matches(key, scratch, &mut offer),
            Index::Headers(router) => router.matches(subject.headers(), &mut offer),
            Index::Hash(_) | Index::Random(_) | Index::Unusable => {}
        };
        if message.has_more_keys() && matches!(self.style(), Style::Direct | Style::Topic) {
            for key in message.keys() {
                turn::spend(1);
                by_key(key);
            }
        } else {
            by_key(message.routing_key);
        }
    }
}
