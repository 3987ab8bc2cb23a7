//! A record of a walk: what it took, and what it passed by.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::{ExplainedBinding, Explanation, VisitedExchange};
use crate::delay::{delay_of, encode_released};
use crate::routing::{Route, Style, Target};
use crate::vhost::topology::{Exchange, Topology};
use crate::vhost::walk::{Observer, Refusal, Walk};
use crate::{Kind, Millis, Name, Parts, Vhost};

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
    vhost: &'a Vhost,
    topology: &'a Topology,
    trail: Trail,
    delay: Option<Millis>,
    /// The exchanges that hold the message until its delay is over.
    holders: Vec<u32>,
    is_after_delay: bool,
    followed_ids: HashSet<u64>,
}

impl Trail {
    pub(super) fn of(vhost: &Vhost, topology: &Topology, entrance: u32, message: &Parts<'_>) -> Self {
        let (mut walk, delay) = (Walk::default(), delay_of(message));
        let mut recorder = Recorder {
            vhost,
            topology,
            trail: Self::default(),
            delay,
            holders: Vec::new(),
            is_after_delay: false,
            followed_ids: HashSet::default(),
        };
        walk.make_room(topology);
        walk.run(topology, entrance, message, &mut recorder);

        // A message that is due has its delay negated, and starts again at the exchange that held it.
        let (mut released, mut released_properties) = (*message, Vec::new());
        if delay.is_some() {
            encode_released(message, &mut released_properties);
            (released.properties, recorder.is_after_delay) = (&released_properties, true);
            for holder in std::mem::take(&mut recorder.holders) {
                walk.run(topology, holder, &released, &mut recorder);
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
        let (name, kind) = (exchange.spec.name.clone(), exchange.spec.kind.clone());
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
        let queue = self.topology.queues.slots[target.slot as usize].queue.name();
        if self.trail.queues.insert(queue.clone()) && self.stop().visit.name.is_empty() {
            self.trail.followed.push(implicit_binding(queue));
        }
    }

    fn find_no_queue(&mut self, key: &[u8]) {
        let name = Name::from(String::from_utf8_lossy(key));
        // To clients, a direct reply-to address is a queue.
        if self.vhost.reply_target(key).flatten().is_none() {
            self.trail.unknown_queues.insert(name);
        } else if self.trail.queues.insert(name.clone()) {
            self.trail.followed.push(implicit_binding(&name));
        }
    }

    fn refuse(&mut self, _: &Exchange, refusals: &[Refusal]) {
        self.stop().filtered_ids.extend(refusals.iter().map(|refusal| refusal.route_id));
    }

    fn match_nothing(&mut self, alternate: Option<u32>) {
        let stop = self.stop();
        stop.has_no_match = true;
        stop.visit.alternate = alternate.and(stop.alternate.clone());
    }
}
