//! From a batch of messages to a [`Plan`] of where they go.

use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;

use leveret_codec::Exception;

use super::plan::{Plan, Publication, Sink};
use super::topology::{Exchange, Topology};
use super::walk::{Observer, Refusal, Walk};
use super::{ExchangeSpec, Vhost};
use crate::filter::Verdict;
use crate::queue::death::is_cycle;
use crate::routing::{Style, Target};
use crate::{Kind, Parts};

/// How messages that the broker itself publishes enter the topology.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Entry<'a> {
    /// At the exchange that they name, whatever its permissions and flags.
    Named,
    /// The same, but not going on to a queue that would close a loop.
    DeadLetter,
    /// At this exchange, which has delayed them.
    Released(&'a str),
}

/// Tables that are indexed by slot, and reused by every batch on a thread.
#[derive(Default)]
struct Scratch {
    walk: Walk,
    /// For each queue and each exchange, its sink's index in the plan. Stale values are harmless: they are checked.
    sinks: [Vec<u32>; 2],
}

thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());

#[derive(Clone, Copy)]
struct Manner {
    skips_cycles: bool,
    /// Whether there is a publisher who would learn of a refusal.
    can_nack: bool,
}

struct Routing<'a> {
    vhost: &'a Vhost,
    topology: &'a Topology,
    scratch: &'a mut Scratch,
    plan: &'a mut Plan,
    manner: Manner,
}

impl Vhost {
    fn routing<T>(&self, plan: &mut Plan, manner: Manner, route: impl FnOnce(Routing<'_>) -> T) -> T {
        let topology = &*self.topology.read();
        SCRATCH.with_borrow_mut(|scratch| {
            let sizes = [topology.queues.slots.capacity(), topology.exchanges.slots.capacity()];
            scratch.sinks.iter_mut().zip(sizes).for_each(|(sinks, size)| sinks.resize(size.max(sinks.len()), 0));
            scratch.walk.make_room(topology);
            route(Routing { vhost: self, topology, scratch, plan, manner })
        })
    }

    /// The exchange of this name, if clients may publish to it.
    pub(super) fn entrance<'a>(&self, topology: &'a Topology, name: &str) -> Result<(u32, &'a Exchange), Exception> {
        let (exchanges, resource) = (&topology.exchanges, self.resource(Kind::Exchange, name));
        let slot = exchanges.slot(name.as_bytes()).ok_or_else(|| resource.not_found())?;
        match &exchanges.slots[slot as usize] {
            exchange if exchange.spec.internal => Err(resource.internal()),
            exchange => Ok((slot, exchange)),
        }
    }

    /// Routes a client's messages, up to the first that is refused.
    ///
    /// `admit` is asked about each run of messages to one exchange, before its existence matters. It returns a check
    /// for each routing key, which only topic exchanges apply.
    pub(crate) fn route<Check: Fn(&ExchangeSpec, &[u8]) -> Result<(), Exception>>(
        &self,
        batch: &mut [Publication],
        plan: &mut Plan,
        can_nack: bool,
        admit: impl Fn(&str) -> Result<Option<Check>, Exception>,
    ) -> Result<(), (usize, Exception)> {
        self.routing(plan, Manner { skips_cycles: false, can_nack }, |mut routing| {
            // A crash could still undo an unbind that a message is routed by, so its confirm waits for that too.
            let unsynced_change =
                Some(routing.topology.durable_at).filter(|change| *change > self.context.store.synced());
            let mut index = 0;
            while let Some(first) = batch.get(index) {
                let name = String::from_utf8_lossy(first.message.parts().exchange);
                let check = admit(&name).map_err(|error| (index, error))?;
                let (slot, exchange) = self.entrance(routing.topology, &name).map_err(|error| (index, error))?;
                let check = check.filter(|_| exchange.router.style() == Style::Topic);
                let (start, links) = (index, routing.plan.deliveries());
                while let Some(publication) = batch.get_mut(index) {
                    let parts = publication.message.parts();
                    if index > start && parts.exchange != exchange.spec.name.as_bytes() {
                        break;
                    }
                    if let Some(check) = &check {
                        parts.keys().try_for_each(|key| check(&exchange.spec, key)).map_err(|error| (index, error))?;
                    }
                    routing.route(slot, &parts, index).record(publication);
                    if let Some(change) = unsynced_change.filter(|_| publication.message.is_persistent()) {
                        publication.durable_at = change;
                    }
                    index += 1;
                }
                exchange.published_in.fetch_add((index - start) as u64, Relaxed);
                exchange.published_out.fetch_add(routing.plan.deliveries() - links, Relaxed);
            }
            Ok(())
        })
    }

    /// A message whose exchange is missing stays unrouted.
    pub(crate) fn route_internally(&self, batch: &mut [Publication], entry: Entry<'_>, plan: &mut Plan) {
        self.routing(plan, Manner { skips_cycles: entry == Entry::DeadLetter, can_nack: false }, |mut routing| {
            for (index, publication) in batch.iter_mut().enumerate() {
                let parts = publication.message.parts();
                let name = if let Entry::Released(name) = entry { name.as_bytes() } else { parts.exchange };
                if let Some(slot) = routing.topology.exchanges.slot(name) {
                    routing.route(slot, &parts, index).record(publication);
                }
            }
        });
    }
}

/// How one message's walk ended.
#[derive(Default)]
struct Routed {
    copies: u32,
    /// A queue was left out for closing a loop.
    is_looping: bool,
    is_undecided: bool,
}

impl Routed {
    #[inline]
    fn record(self, publication: &mut Publication) {
        // An undecided message is not known to be unroutable, so it is nacked and not returned.
        publication.is_routed = self.copies > 0 || self.is_undecided;
        publication.copies = self.copies;
        publication.is_looping = self.is_looping;
        publication.is_undecided = self.is_undecided;
        publication.is_refused |= self.is_undecided;
    }
}

impl Routing<'_> {
    /// Adds the message to the plan once for each sink that it reaches.
    #[inline]
    fn route(&mut self, entrance: u32, message: &Parts<'_>, index: usize) -> Routed {
        let Self { vhost, topology, scratch, plan, manner } = self;
        let (before, sinks) = (plan.deliveries(), &mut scratch.sinks);
        let mut planner =
            Planner { vhost, topology, sinks, plan, message, index, manner: *manner, routed: Routed::default() };
        scratch.walk.run(topology, entrance, message, &mut planner);
        Routed { copies: (planner.plan.deliveries() - before) as u32, ..planner.routed }
    }
}

/// Puts one message's destinations into a plan.
struct Planner<'a> {
    vhost: &'a Vhost,
    topology: &'a Topology,
    sinks: &'a mut [Vec<u32>; 2],
    plan: &'a mut Plan,
    message: &'a Parts<'a>,
    index: usize,
    manner: Manner,
    routed: Routed,
}

impl Observer for Planner<'_> {
    #[inline]
    fn reach(&mut self, target: Target) {
        let (topology, slot) = (self.topology, target.slot as usize);
        if self.manner.skips_cycles
            && target.kind == Kind::Queue
            && is_cycle(self.message, topology.queues.slots[slot].queue.name())
        {
            self.routed.is_looping = true;
            return;
        }
        self.plan.add(&mut self.sinks[target.kind as usize][slot], target, self.index, || match target.kind {
            Kind::Queue => Sink::Queue(topology.queues.slots[slot].queue.clone()),
            Kind::Exchange => Sink::Delay(topology.exchanges.slots[slot].delays.clone().expect("only these are sinks")),
        });
    }

    /// With nobody to nack, one queue too many is better than none.
    fn follows_undecided(&self) -> bool {
        !self.manner.can_nack
    }

    fn find_no_queue(&mut self, key: &[u8]) {
        if let Some(reply) = self.vhost.reply_target(key) {
            self.plan.add_reply(reply, self.index);
        }
    }

    fn refuse(&mut self, exchange: &Exchange, refusals: &[Refusal]) {
        self.routed.is_undecided |= refusals.iter().any(|refusal| refusal.verdict == Verdict::Unfinished);
        let errors = refusals.iter().filter(|refusal| refusal.verdict != Verdict::Mismatch).count();
        if errors > 0 {
            exchange.router.filter_errors.fetch_add(errors as u64, Relaxed);
        }
    }
}
