//! From a batch of messages to a [`Plan`] of where they go.

use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;

use leveret_codec::{Exception, ReplyCode};

use super::plan::{Plan, Publication, Sink};
use super::topology::{Exchange, Topology};
use super::{ExchangeSpec, Vhost};
use crate::delay::delay_of;
use crate::queue::death::is_cycle;
use crate::routing::{Router, Target, topic};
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
    topic: topic::Scratch,
    /// For each queue and each exchange, its sink's index in the plan. Stale values are harmless: they are checked.
    sinks: [Vec<u32>; 2],
    /// For each exchange, the last `stamp` that visited it, so that cycles end.
    visits: Vec<u64>,
    stamp: u64,
    to_visit: Vec<u32>,
}

thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());

struct Routing<'a> {
    vhost: &'a Vhost,
    topology: &'a Topology,
    scratch: &'a mut Scratch,
    plan: &'a mut Plan,
    skips_cycles: bool,
}

impl Vhost {
    fn routing<T>(&self, plan: &mut Plan, skips_cycles: bool, route: impl FnOnce(Routing<'_>) -> T) -> T {
        let topology = &*self.topology.read();
        SCRATCH.with_borrow_mut(|scratch| {
            let sizes = [topology.queues.slots.capacity(), topology.exchanges.slots.capacity()];
            scratch.sinks.iter_mut().zip(sizes).for_each(|(sinks, size)| sinks.resize(size.max(sinks.len()), 0));
            scratch.visits.resize(scratch.sinks[1].len(), 0);
            route(Routing { vhost: self, topology, scratch, plan, skips_cycles })
        })
    }

    /// Routes a client's messages, up to the first that is refused.
    ///
    /// `admit` is asked about each run of messages to one exchange, before its existence matters. It returns a check
    /// for each routing key, which only topic exchanges apply.
    pub(crate) fn route<Check: Fn(&ExchangeSpec, &[u8]) -> Result<(), Exception>>(
        &self,
        batch: &mut [Publication],
        plan: &mut Plan,
        admit: impl Fn(&str) -> Result<Option<Check>, Exception>,
    ) -> Result<(), (usize, Exception)> {
        self.routing(plan, false, |mut routing| {
            let mut index = 0;
            while let Some(first) = batch.get(index) {
                let name = String::from_utf8_lossy(first.message.parts().exchange);
                let check = admit(&name).map_err(|error| (index, error))?;
                let (slot, exchange) = routing.entrance(&name).map_err(|error| (index, error))?;
                let check = check.filter(|_| matches!(exchange.router, Router::Topic(_)));
                let (start, links) = (index, routing.plan.deliveries());
                while let Some(publication) = batch.get_mut(index) {
                    let parts = publication.message.parts();
                    if index > start && parts.exchange != exchange.spec.name.as_bytes() {
                        break;
                    }
                    if let Some(check) = &check {
                        parts.keys().try_for_each(|key| check(&exchange.spec, key)).map_err(|error| (index, error))?;
                    }
                    (publication.is_routed, _) = routing.route(slot, &parts, index);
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
        self.routing(plan, entry == Entry::DeadLetter, |mut routing| {
            for (index, publication) in batch.iter_mut().enumerate() {
                let parts = publication.message.parts();
                let name = if let Entry::Released(name) = entry { name.as_bytes() } else { parts.exchange };
                if let Some(slot) = routing.topology.exchanges.slot(name) {
                    (publication.is_routed, publication.is_looping) = routing.route(slot, &parts, index);
                }
            }
        });
    }
}

impl<'a> Routing<'a> {
    fn entrance(&self, name: &str) -> Result<(u32, &'a Exchange), Exception> {
        let (exchanges, resource) = (&self.topology.exchanges, self.vhost.resource(Kind::Exchange, name));
        let slot = exchanges.slot(name.as_bytes()).ok_or_else(|| resource.not_found())?;
        match &exchanges.slots[slot as usize] {
            exchange if exchange.spec.internal => {
                Err(ReplyCode::AccessRefused.because(format!("cannot publish to internal {resource}")))
            }
            exchange => Ok((slot, exchange)),
        }
    }

    /// Adds the message to the plan once for each sink that it reaches. Returns whether it reached any, and whether a
    /// queue was left out for closing a loop.
    #[inline]
    fn route(&mut self, entrance: u32, message: &Parts<'_>, index: usize) -> (bool, bool) {
        let Self { vhost, topology, scratch, plan, skips_cycles } = self;
        let Scratch { topic, sinks, visits, stamp, to_visit } = &mut **scratch;
        let (before, mut is_looping) = (plan.deliveries(), false);
        let mut add = |plan: &mut Plan, target: Target| {
            let slot = target.slot as usize;
            if *skips_cycles
                && target.kind == Kind::Queue
                && is_cycle(message, topology.queues.slots[slot].queue.name())
            {
                is_looping = true;
                return;
            }
            plan.add(&mut sinks[target.kind as usize][slot], target, index, || match target.kind {
                Kind::Queue => Sink::Queue(topology.queues.slots[slot].queue.clone()),
                Kind::Exchange => {
                    Sink::Delay(topology.exchanges.slots[slot].delays.clone().expect("only these are sinks"))
                }
            });
        };

        *stamp += 1;
        let mut next = Some(entrance);
        while let Some(slot) = next.take().or_else(|| to_visit.pop()) {
            if std::mem::replace(&mut visits[slot as usize], *stamp) == *stamp {
                continue;
            }
            let exchange = &topology.exchanges.slots[slot as usize];
            if exchange.spec.name.is_empty() {
                let by_name = |key| match topology.queues.slot(key) {
                    Some(slot) => add(plan, Target { kind: Kind::Queue, slot }),
                    None => vhost.reply_target(key).into_iter().for_each(|reply| plan.add_reply(reply, index)),
                };
                if message.has_more_keys() {
                    message.keys().for_each(by_name)
                } else {
                    [message.routing_key].into_iter().for_each(by_name)
                }
            } else if exchange.delays.is_some() && delay_of(message).is_some() {
                add(plan, Target { kind: Kind::Exchange, slot });
            } else {
                let mut has_matched = false;
                exchange.router.route(message, topic, |route| {
                    has_matched = true;
                    match route.target.kind {
                        Kind::Queue => add(plan, route.target),
                        Kind::Exchange => to_visit.push(route.target.slot),
                    }
                });
                next = exchange
                    .alternate
                    .as_ref()
                    .filter(|_| !has_matched)
                    .and_then(|name| topology.exchanges.slot(name.as_bytes()));
            }
        }
        (plan.deliveries() > before, is_looping)
    }
}
