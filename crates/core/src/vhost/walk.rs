//! One message's way through the exchanges. Publishing and explaining both take it, with different observers.

use bumpalo::Bump;
use foldhash::HashMap;

use super::topology::{Exchange, Topology};
use crate::delay::delay_of;
use crate::filter::{Subject, Verdict};
use crate::routing::{Route, Target, topic};
use crate::{Filter, Kind, Parts};

/// A route that would have matched but for its filter.
pub(super) struct Refusal {
    pub(super) route_id: u64,
    pub(super) verdict: Verdict,
}

/// All that follows an `enter` is about that exchange. A route or a queue may be reported more than once.
pub(super) trait Observer {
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
    fn refuse(&mut self, exchange: &Exchange, refusals: &[Refusal]);

    /// No binding matched. `alternate` is the slot of the exchange that takes over.
    fn match_nothing(&mut self, _alternate: Option<u32>) {}
}

/// Working space, which any number of messages can use in turn.
#[derive(Default)]
pub(super) struct Walk {
    topic: topic::Scratch,
    /// For each exchange, the last `stamp` that visited it, so that cycles end.
    visits: Vec<u64>,
    stamp: u64,
    to_visit: Vec<u32>,
    refusals: Vec<Refusal>,
    /// By route, so that thousands of `CC` keys do not evaluate a filter thousands of times.
    verdicts: HashMap<u64, bool>,
}

impl Walk {
    pub(super) fn make_room(&mut self, topology: &Topology) {
        self.visits.resize(self.visits.len().max(topology.exchanges.slots.capacity()), 0);
    }

    #[inline]
    pub(super) fn run(
        &mut self,
        topology: &Topology,
        entrance: u32,
        message: &Parts<'_>,
        observer: &mut impl Observer,
    ) {
        let arena = Bump::new();
        let subject = Subject::new(message, &arena);
        self.stamp += 1;
        let mut next = Some(entrance);
        while let Some(slot) = next.take().or_else(|| self.to_visit.pop()) {
            if std::mem::replace(&mut self.visits[slot as usize], self.stamp) == self.stamp {
                continue;
            }
            let exchange = &topology.exchanges.slots[slot as usize];
            observer.enter(exchange);
            if exchange.spec.name.is_empty() {
                reach_by_name(topology, message, observer);
            } else if exchange.delays.is_some() && delay_of(message).is_some() {
                observer.reach(Target { kind: Kind::Exchange, slot });
            } else if !self.follow_bindings(exchange, &subject, observer) {
                next = exchange.alternate.as_ref().and_then(|name| topology.exchanges.slot(name.as_bytes()));
                observer.match_nothing(next);
            }
        }
    }

    /// Returns whether any matched, or may have.
    #[inline]
    fn follow_bindings(&mut self, exchange: &Exchange, subject: &Subject<'_>, observer: &mut impl Observer) -> bool {
        let Self { topic, to_visit, refusals, verdicts, .. } = self;
        let follows_undecided = observer.follows_undecided();
        let passes = |route: &Route, filter: &Filter| {
            let mut evaluate = || {
                let verdict = filter.test(subject);
                let passes = verdict == Verdict::Match || verdict == Verdict::Unfinished && follows_undecided;
                if !passes {
                    refusals.push(Refusal { route_id: route.id, verdict });
                }
                passes
            };
            if exchange.router.may_repeat(subject.message) {
                *verdicts.entry(route.id).or_insert_with(evaluate)
            } else {
                evaluate()
            }
        };
        let mut has_matched = false;
        exchange.router.route(subject, topic, passes, |route| {
            has_matched = true;
            observer.follow(route);
            match route.target.kind {
                Kind::Queue => observer.reach(route.target),
                Kind::Exchange => to_visit.push(route.target.slot),
            }
        });
        verdicts.clear();
        if !refusals.is_empty() {
            has_matched |= refusals.iter().any(|refusal| refusal.verdict == Verdict::Unfinished);
            observer.refuse(exchange, refusals);
            refusals.clear();
        }
        has_matched
    }
}

#[inline]
fn reach_by_name(topology: &Topology, message: &Parts<'_>, observer: &mut impl Observer) {
    let mut by_name = |key| match topology.queues.slot(key) {
        Some(slot) => observer.reach(Target { kind: Kind::Queue, slot }),
        None => observer.find_no_queue(key),
    };
    if message.has_more_keys() { message.keys().for_each(by_name) } else { by_name(message.routing_key) }
}
