//! A record of a walk: what it took, and what it passed by.

use std::collections::BTreeSet;

use foldhash::HashSet;
use leveret_store::Millis;

use crate::inspect::explain::{ExplainedBinding, Explanation, VisitedExchange};
use crate::model::delay::{delay_of, encode_released};
use crate::model::message::MessageParts;
use crate::model::names::{Kind, Name};
use crate::routing::graph::{Exchange, Graph};
use crate::routing::reply::ReplyTargets;
use crate::routing::router::{Route, Style, Target};
use crate::routing::walk::{FilteredRoute, Observer, Walk};

#[derive(Default)]
pub(super) struct Trail {
    pub(super) stops: Vec<Stop>,
    pub(super) queues: BTreeSet<Name>,
    /// The keys for which the default exchange had no queue.
    pub(super) unknown_queues: BTreeSet<Name>,
    /// What the message's properties are once it has been delayed.
    pub(super) released_properties: Vec<u8>,
    followed: Vec<ExplainedBinding>,
}

/// One visit to an exchange.
pub(super) struct Stop {
    pub(super) visit: VisitedExchange,
    pub(super) style: Style,
    pub(super) is_after_delay: bool,
    pub(super) routes: Vec<Route>,
    /// The routes that would have matched but for their filters.
    pub(super) filtered_ids: HashSet<u64>,
    pub(super) has_no_match: bool,
    /// As it is configured, whether or not it exists.
    pub(super) alternate: Option<Name>,
}

struct Recorder<'a> {
    replies: &'a ReplyTargets,
    graph: &'a Graph,
    trail: Trail,
    delay: Option<Millis>,
    /// The exchanges that hold the message until its delay is over.
    holders: Vec<u32>,
    is_after_delay: bool,
    followed_ids: HashSet<u64>,
}

impl Trail {
    pub(super) fn of(replies: &ReplyTargets, graph: &Graph, exchange: u32, message: &MessageParts<'_>) -> Self {
        let mut walk = Walk::default();
        let delay = delay_of(message);
        let mut recorder = Recorder {
            replies,
            graph,
            trail: Self::default(),
            delay,
            holders: Vec::new(),
            is_after_delay: false,
            followed_ids: HashSet::default(),
        };
        walk.make_room(graph);
        walk.run(graph, exchange, message, &mut recorder);

        // A message that is due has its delay negated, and starts again at the exchange that held it.
        let mut released = *message;
        let mut released_properties = Vec::new();
        if delay.is_some() {
            encode_released(message, &mut released_properties);
            released.properties = &released_properties;
            recorder.is_after_delay = true;
            for holder in std::mem::take(&mut recorder.holders) {
                walk.run(graph, holder, &released, &mut recorder);
            }
        }
        Self { released_properties, ..recorder.trail }
    }

    pub(super) fn into_explanation(self) -> Explanation {
        Explanation {
            exchanges: self.stops.into_iter().map(|stop| stop.visit).collect(),
            bindings: self.followed,
            queues: self.queues.into_iter().collect(),
            ..Explanation::default()
        }
    }
}

fn implicit_binding(queue: &Name) -> ExplainedBinding {
    ExplainedBinding {
        source: Name::default(),
        destination_type: Kind::Queue.as_str(),
        destination: queue.clone(),
        routing_key: queue.clone(),
        arguments: Default::default(),
    }
}

impl Recorder<'_> {
    fn stop(&mut self) -> &mut Stop {
        self.trail.stops.last_mut().expect("a walk enters an exchange first")
    }
}

impl Observer for Recorder<'_> {
    fn enter(&mut self, exchange: &Exchange) {
        let name = exchange.spec.name.clone();
        let kind = exchange.spec.kind.clone();
        self.trail.stops.push(Stop {
            visit: VisitedExchange { name, kind, delay_ms: None, alternate: None },
            style: exchange.router.style(),
            is_after_delay: self.is_after_delay,
            routes: exchange.outgoing.values().cloned().collect(),
            filtered_ids: HashSet::default(),
            has_no_match: false,
            alternate: exchange.alternate.clone(),
        });
    }

    fn follow(&mut self, route: &Route) {
        if self.followed_ids.insert(route.id) {
            self.trail.followed.push(route.into());
        }
    }

    fn reach(&mut self, target: Target) {
        if target.kind == Kind::Exchange {
            self.stop().visit.delay_ms = self.delay;
            return self.holders.push(target.slot);
        }
        let queue = self.graph.queues.slots[target.slot as usize].queue.name();
        if self.trail.queues.insert(queue.clone()) && self.stop().visit.name.is_empty() {
            self.trail.followed.push(implicit_binding(queue));
        }
    }

    fn find_no_queue(&mut self, key: &[u8]) {
        let name = Name::from(String::from_utf8_lossy(key));
        // To clients, a direct reply-to address is a queue.
        if self.replies.get(key).is_none() {
            self.trail.unknown_queues.insert(name);
        } else if self.trail.queues.insert(name.clone()) {
            self.trail.followed.push(implicit_binding(&name));
        }
    }

    fn filter_out(&mut self, _: &Exchange, filtered: &[FilteredRoute]) {
        self.stop().filtered_ids.extend(filtered.iter().map(|route| route.route_id));
    }

    fn match_nothing(&mut self, alternate: Option<u32>) {
        let stop = self.stop();
        stop.has_no_match = true;
        stop.visit.alternate = alternate.and(stop.alternate.clone());
    }
}
