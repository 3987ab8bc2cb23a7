//! From a batch of messages to a [`RoutingPlan`] of where they go.

use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;

use leveret_codec::Exception;
use leveret_filter::Verdict;

use crate::model::death::is_cycle;
use crate::model::exchange_spec::ExchangeSpec;
use crate::model::message::MessageParts;
use crate::model::names::Kind;
use crate::model::publication::Publication;
use crate::routing::graph::{Exchange, Graph};
use crate::routing::plan::{Recipient, RoutingPlan};
use crate::routing::reply::ReplyTargets;
use crate::routing::router::{Style, Target};
use crate::routing::walk::{FilteredRoute, Observer, Walk};
use crate::turn::{self, Slice};

/// Where messages that the broker itself publishes enter the exchanges.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EntryPoint<'a> {
    /// At the exchange that they name, whatever its permissions and flags.
    Named,
    /// The same, but they do not go on to a queue that would close a loop.
    DeadLetter,
    /// At this exchange, which has delayed them.
    Released(&'a str),
}

/// The first message of a batch that its publisher may not publish. Those before it have been routed.
pub(crate) struct RoutingError {
    pub(crate) index: usize,
    pub(crate) exception: Exception,
}

/// Tables that are indexed by slot, and reused by every batch on a thread.
#[derive(Default)]
struct Scratch {
    walk: Walk,
    /// For each queue, where its share is in the plan. Stale values are harmless, because the plan checks them.
    queue_shares: Vec<u32>,
    /// Likewise for each exchange that delays messages.
    exchange_shares: Vec<u32>,
}

thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());

/// Routes one batch, while the vhost's topology is locked for reading.
pub(crate) struct BatchRouter<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) replies: &'a ReplyTargets,
    pub(crate) plan: &'a mut RoutingPlan,
}

#[derive(Clone, Copy)]
struct Options {
    skips_cycles: bool,
    /// Whether there is a publisher who would learn of a refusal.
    can_nack: bool,
}

impl BatchRouter<'_> {
    /// Routes a client's messages, up to the first that is refused. Returns how many, which is at least one. It stops
    /// early when the turn is spent or the plan is full.
    ///
    /// `admit` is asked about each series of messages to one exchange, before its existence matters. It returns a check
    /// for each routing key, which only topic exchanges apply.
    #[inline]
    pub(crate) fn route_published<Check: Fn(&ExchangeSpec, &[u8]) -> Result<(), Exception>>(
        mut self,
        batch: &mut [Publication],
        can_nack: bool,
        admit: impl Fn(&str) -> Result<Option<Check>, Exception>,
    ) -> Result<usize, RoutingError> {
        let options = Options { skips_cycles: false, can_nack };
        let graph = self.graph;
        with_scratch(graph, |scratch| {
            let mut index = 0;
            let has_room = |plan: &RoutingPlan, index| index == 0 || !(plan.is_full() || turn::is_spent());
            while let Some(first) = batch.get(index).filter(|_| has_room(self.plan, index)) {
                let start = index;
                let refuse_first = |exception| RoutingError { index: start, exception };
                let name = String::from_utf8_lossy(first.message.parts().exchange);
                let check = admit(&name).map_err(refuse_first)?;
                let (slot, exchange) = graph.exchange_for_publishers(&name).map_err(refuse_first)?;
                let check = check.filter(|_| exchange.router.style() == Style::Topic);
                let copies_before = self.plan.copy_count();
                while let Some(publication) =
                    batch.get_mut(index).filter(|_| index == start || has_room(self.plan, index))
                {
                    let parts = publication.message.parts();
                    if index > start && parts.exchange != exchange.spec.name.as_bytes() {
                        break;
                    }
                    if let Some(check) = &check {
                        let checked = parts.keys().try_for_each(|key| check(&exchange.spec, key));
                        checked.map_err(|exception| RoutingError { index, exception })?;
                    }
                    self.route_one(scratch, slot, &parts, index, options).record(publication);
                    index += 1;
                }
                exchange.published_in.fetch_add((index - start) as u64, Relaxed);
                exchange.published_out.fetch_add(self.plan.copy_count() - copies_before, Relaxed);
            }
            Ok(index)
        })
    }

    /// Routes the broker's own messages. One whose exchange is missing stays unrouted. Returns how many it has
    /// got to, which is at least one.
    pub(crate) fn route_internal(mut self, batch: &mut [Publication], entry: EntryPoint<'_>) -> usize {
        let slice = Slice::usual();
        let options = Options { skips_cycles: entry == EntryPoint::DeadLetter, can_nack: false };
        with_scratch(self.graph, |scratch| {
            for (index, publication) in batch.iter_mut().enumerate() {
                if self.plan.is_full() || slice.is_over() {
                    return index;
                }
                let parts = publication.message.parts();
                let name = if let EntryPoint::Released(name) = entry { name.as_bytes() } else { parts.exchange };
                if let Some(slot) = self.graph.exchanges.slot(name) {
                    self.route_one(scratch, slot, &parts, index, options).record(publication);
                }
            }
            batch.len()
        })
    }

    /// Adds the message to the plan once for each recipient that it reaches.
    #[inline]
    fn route_one(
        &mut self,
        scratch: &mut Scratch,
        exchange: u32,
        message: &MessageParts<'_>,
        index: usize,
        options: Options,
    ) -> Routed {
        let copies_before = self.plan.copy_count();
        let mut planner = Planner {
            graph: self.graph,
            replies: self.replies,
            queue_shares: &mut scratch.queue_shares,
            exchange_shares: &mut scratch.exchange_shares,
            plan: self.plan,
            message,
            index,
            options,
            routed: Routed::default(),
        };
        scratch.walk.run(self.graph, exchange, message, &mut planner);
        Routed { copies: (planner.plan.copy_count() - copies_before) as u32, ..planner.routed }
    }
}

#[inline]
fn with_scratch<T>(graph: &Graph, route: impl FnOnce(&mut Scratch) -> T) -> T {
    let grow = |shares: &mut Vec<u32>, len: usize| shares.resize(len.max(shares.len()), 0);
    SCRATCH.with_borrow_mut(|scratch| {
        grow(&mut scratch.queue_shares, graph.queues.slots.capacity());
        grow(&mut scratch.exchange_shares, graph.exchanges.slots.capacity());
        scratch.walk.make_room(graph);
        route(scratch)
    })
}

/// How one message's walk ended.
#[derive(Default)]
struct Routed {
    copies: u32,
    /// A queue was left out for closing a loop.
    is_looping: bool,
    /// A filter could not finish.
    is_undecided: bool,
}

impl Routed {
    #[inline]
    fn record(self, publication: &mut Publication) {
        publication.note_routing(self.copies, self.is_undecided);
        publication.is_looping = self.is_looping;
    }
}

/// Puts one message's recipients into a plan.
struct Planner<'a> {
    graph: &'a Graph,
    replies: &'a ReplyTargets,
    queue_shares: &'a mut [u32],
    exchange_shares: &'a mut [u32],
    plan: &'a mut RoutingPlan,
    message: &'a MessageParts<'a>,
    index: usize,
    options: Options,
    routed: Routed,
}

impl Observer for Planner<'_> {
    #[inline]
    fn reach(&mut self, target: Target) {
        let slot = target.slot as usize;
        let graph = self.graph;
        match target.kind {
            Kind::Queue => {
                let queue = || &graph.queues.slots[slot].queue;
                if self.options.skips_cycles && is_cycle(self.message, queue().name()) {
                    self.routed.is_looping = true;
                } else {
                    self.plan
                        .add(&mut self.queue_shares[slot], target, self.index, || Recipient::Queue(queue().clone()));
                }
            }
            Kind::Exchange => {
                let delays =
                    || graph.exchanges.slots[slot].delays.clone().expect("a walk ends only at one that delays");
                self.plan.add(&mut self.exchange_shares[slot], target, self.index, || Recipient::Delay(delays()));
            }
        }
    }

    /// If no publisher can be nacked, the binding is followed: a wrong delivery does less harm than a lost message.
    fn follows_undecided(&self) -> bool {
        !self.options.can_nack
    }

    fn find_no_queue(&mut self, key: &[u8]) {
        if ReplyTargets::is_address(key) {
            self.plan.add_reply(self.replies.get(key), self.index);
        }
    }

    fn filter_out(&mut self, exchange: &Exchange, filtered: &[FilteredRoute]) {
        self.routed.is_undecided |= filtered.iter().any(|route| route.verdict == Verdict::Unfinished);
        let errors = filtered.iter().filter(|route| route.verdict != Verdict::Mismatch).count();
        if errors > 0 {
            exchange.router.filter_errors.fetch_add(errors as u64, Relaxed);
        }
    }
}
