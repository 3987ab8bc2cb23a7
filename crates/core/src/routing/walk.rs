//! One message's way through the exchanges. Publishing and explaining both take it, with different observers.

use bumpalo::Bump;
use foldhash::HashMap;
use leveret_filter::{Filter, Subject, Verdict};
use leveret_store::{Charge, MemoryUse};

use crate::model::delay::delay_of;
use crate::model::message::MessageParts;
use crate::model::names::Kind;
use crate::routing::graph::{Exchange, Graph};
use crate::routing::router::{Route, Target};
use crate::routing::topic::TrieScratch;
use crate::turn;

/// Parsing a larger body takes over a millisecond, and can take megabytes.
const LARGE_BODY_BYTES: usize = 256 << 10;
const FILTER_STEPS_PER_STEP: usize = 8;

/// What the filters that one message meets have in common.
struct Filtering<'a> {
    subject: Subject<'a>,
    graph: &'a Graph,
    /// For the parsed body, if that is large.
    charge: Option<Charge>,
}

/// A route that would have matched but for its filter.
pub(crate) struct FilteredRoute {
    pub(crate) route_id: u64,
    pub(crate) verdict: Verdict,
}

/// All that follows an `enter` is about that exchange. A route or a queue may be reported more than once.
pub(crate) trait Observer {
    fn enter(&mut self, _exchange: &Exchange) {}

    fn follow(&mut self, _route: &Route) {}

    /// Whether a route is followed when its filter cannot finish.
    fn follows_undecided(&self) -> bool {
        false
    }

    /// The message ends at a queue, or at an exchange that delays it.
    fn reach(&mut self, target: Target);

    /// The default exchange has no queue for this key.
    fn find_no_queue(&mut self, key: &[u8]);

    /// Has each route once.
    fn filter_out(&mut self, exchange: &Exchange, filtered: &[FilteredRoute]);

    /// No binding matched. `alternate` is the slot of the exchange that takes over.
    fn match_nothing(&mut self, _alternate: Option<u32>) {}
}

/// Working space, which any number of messages can use in turn.
#[derive(Default)]
pub(crate) struct Walk {
    topic: TrieScratch,
    /// For each exchange, the number of the last walk that visited it, so that cycles end.
    visits: Vec<u64>,
    walk_number: u64,
    to_visit: Vec<u32>,
    filtered: Vec<FilteredRoute>,
    /// By route, so that thousands of `CC` keys do not evaluate a filter thousands of times.
    verdicts: HashMap<u64, bool>,
}

impl Walk {
    pub(crate) fn make_room(&mut self, graph: &Graph) {
        self.visits.resize(self.visits.len().max(graph.exchanges.slots.capacity()), 0);
    }

    #[inline]
    pub(crate) fn run(
        &mut self,
        graph: &Graph,
        first_exchange: u32,
        message: &MessageParts<'_>,
        observer: &mut impl Observer,
    ) {
        let arena = Bump::new();
        let mut filtering = Filtering { subject: Subject::new(message.view(), &arena), graph, charge: None };
        self.walk_number += 1;
        let mut next = Some(first_exchange);
        while let Some(slot) = next.take().or_else(|| self.to_visit.pop()) {
            if std::mem::replace(&mut self.visits[slot as usize], self.walk_number) == self.walk_number {
                continue;
            }
            turn::spend(1);
            let exchange = &graph.exchanges.slots[slot as usize];
            observer.enter(exchange);
            if exchange.spec.name.is_empty() {
                reach_by_name(graph, message, observer);
            } else if exchange.delays.is_some() && delay_of(message).is_some() {
                observer.reach(Target { kind: Kind::Exchange, slot });
            } else if !self.follow_bindings(exchange, message, &mut filtering, observer) {
                next = exchange.alternate.as_ref().and_then(|name| graph.exchanges.slot(name.as_bytes()));
                observer.match_nothing(next);
            }
        }
    }

    /// Returns whether any matched, or may have.
    #[inline]
    fn follow_bindings(
        &mut self,
        exchange: &Exchange,
        message: &MessageParts<'_>,
        filtering: &mut Filtering<'_>,
        observer: &mut impl Observer,
    ) -> bool {
        let Self { topic, to_visit, filtered, verdicts, .. } = self;
        let follows_undecided = observer.follows_undecided();
        let Filtering { subject, graph, charge } = filtering;
        let passes = |route: &Route| {
            if graph.is_retired(route.target) {
                return false;
            }
            let Some(filter) = &route.filter else { return true };
            let mut evaluate = || {
                let verdict = test(filter, subject, graph, charge);
                let passes = verdict == Verdict::Match || verdict == Verdict::Unfinished && follows_undecided;
                if !passes {
                    filtered.push(FilteredRoute { route_id: route.id, verdict });
                }
                passes
            };
            if exchange.router.may_repeat(message) {
                *verdicts.entry(route.id).or_insert_with(evaluate)
            } else {
                evaluate()
            }
        };
        let mut has_matched = false;
        exchange.router.route(message, subject, topic, passes, |route| {
            has_matched = true;
            observer.follow(route);
            match route.target.kind {
                Kind::Queue => observer.reach(route.target),
                Kind::Exchange => to_visit.push(route.target.slot),
            }
        });
        verdicts.clear();
        if !filtered.is_empty() {
            has_matched |= filtered.iter().any(|route| route.verdict == Verdict::Unfinished);
            observer.filter_out(exchange, filtered);
            filtered.clear();
        }
        has_matched
    }
}

/// Tests a filter, and pays for it. A large body is parsed only once there is memory for that.
fn test(filter: &Filter, subject: &Subject<'_>, graph: &Graph, charge: &mut Option<Charge>) -> Verdict {
    let verdict = if filter.reads_body() && subject.body_bytes() > LARGE_BODY_BYTES {
        turn::aside(|| {
            if charge.is_none() {
                *charge = graph.account.claim(MemoryUse::Filters, subject.parsing_bytes()).wait(None);
            }
            filter.test(subject)
        })
    } else {
        filter.test(subject)
    };
    turn::spend(1 + subject.take_steps() / FILTER_STEPS_PER_STEP);
    verdict
}

#[inline]
fn reach_by_name(graph: &Graph, message: &MessageParts<'_>, observer: &mut impl Observer) {
    let mut by_name = |key| match graph.queues.slot(key) {
        Some(slot) => observer.reach(Target { kind: Kind::Queue, slot }),
        None => observer.find_no_queue(key),
    };
    if message.has_more_keys() {
        for key in message.keys() {
            turn::spend(1);
            by_name(key);
        }
    } else {
        by_name(message.routing_key)
    }
}
