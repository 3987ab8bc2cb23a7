//! Messages that the broker has still to route, and the exchanges and bindings that they will need.
//!
//! They are the backlogs that will expire into a dead-letter exchange, and what the delaying exchanges hold.

use std::collections::BTreeMap;

use crate::definitions::report::count_messages;
use crate::inspect::losses::ExpiringBacklog;
use crate::model::binding::Binding;
use crate::model::names::{Kind, Name};
use crate::vhost::{ExchangeReport, Vhost};

/// Naming a few backlogs is reason enough, and naming all could make a report of backlogs times bindings.
const MOST_NAMED: usize = 10;

/// By the dead-letter routing key, which is `None` if each message keeps its own.
type BacklogsByKey = BTreeMap<Option<Name>, Vec<ExpiringBacklog>>;

/// Each method gives what deleting something would cost, such as "its exchange is delaying 3 messages".
pub(super) struct Unrouted<'a> {
    vhost: &'a Vhost,
    /// By the dead-letter exchange.
    backlogs: BTreeMap<Name, BacklogsByKey>,
    /// The exchanges that such messages may be passed on to, each with one that they start from.
    downstream: BTreeMap<Name, Name>,
}

impl<'a> Unrouted<'a> {
    pub(super) fn new(vhost: &'a Vhost, backlogs: impl Iterator<Item = ExpiringBacklog>) -> Self {
        let mut unrouted = Self { vhost, backlogs: BTreeMap::new(), downstream: BTreeMap::new() };
        for backlog in backlogs {
            let by_key = unrouted.backlogs.entry(backlog.exchange.clone()).or_default();
            by_key.entry(backlog.routing_key.clone()).or_default().push(backlog);
        }
        let delaying = vhost.exchanges().into_iter().filter(|exchange| exchange.delayed.unwrap_or(0) > 0);
        let starts: Vec<_> =
            unrouted.backlogs.keys().cloned().chain(delaying.map(|exchange| exchange.spec.name)).collect();
        for start in starts {
            unrouted.mark_downstream(&start);
        }
        unrouted
    }

    /// Keys are not looked at, so this may ask for `--force` where no message would in fact go.
    fn mark_downstream(&mut self, start: &Name) {
        let mut to_visit = vec![start.clone()];
        while let Some(exchange) = to_visit.pop() {
            let bindings = self.vhost.bindings_from(Some(&exchange));
            let to_exchanges = bindings.iter().filter(|binding| binding.destination_kind == Kind::Exchange);
            let bound = to_exchanges.map(|binding| binding.destination.clone());
            for next in bound.chain(self.vhost.alternate_of(&exchange)) {
                if !self.downstream.contains_key(&next) {
                    self.downstream.insert(next.clone(), start.clone());
                    to_visit.push(next);
                }
            }
        }
    }

    pub(super) fn costs_of_binding(&self, binding: &Binding) -> Vec<String> {
        let source = self.vhost.exchange(&binding.source);
        let mut costs = if source.as_ref().is_some_and(|source| &*source.spec.kind == "direct") {
            let keys = [None, Some(binding.routing_key.clone())];
            name_backlogs(keys.iter().flat_map(|key| self.backlogs_with_key(&binding.source, key)))
        } else {
            name_backlogs(self.backlogs_into(&binding.source))
        };
        if let Some(delayed @ 1..) = source.and_then(|source| source.delayed) {
            costs.push(format!("its exchange is delaying {}", count_messages(delayed)));
        }
        costs.extend(self.cost_downstream(&binding.source));
        costs
    }

    /// Through the default exchange. Any other way to a queue ends in a binding, which has its own cost.
    pub(super) fn costs_of_queue(&self, name: &Name) -> Vec<String> {
        name_backlogs(self.backlogs_with_key("", &Some(name.clone())).iter())
    }

    pub(super) fn costs_of_exchange(&self, exchange: &ExchangeReport) -> Vec<String> {
        let mut costs = name_backlogs(self.backlogs_into(&exchange.spec.name));
        costs.extend(self.cost_downstream(&exchange.spec.name));
        costs
    }

    fn backlogs_into(&self, exchange: &str) -> impl Iterator<Item = &ExpiringBacklog> {
        self.backlogs.get(exchange).into_iter().flat_map(BTreeMap::values).flatten()
    }

    fn backlogs_with_key(&self, exchange: &str, key: &Option<Name>) -> &[ExpiringBacklog] {
        self.backlogs.get(exchange).and_then(|by_key| by_key.get(key)).map_or(&[], Vec::as_slice)
    }

    fn cost_downstream(&self, exchange: &str) -> Option<String> {
        self.downstream
            .get(exchange)
            .map(|start| format!("messages that will pass through exchange {start} may need it"))
    }
}

fn name_backlogs<'a>(backlogs: impl Iterator<Item = &'a ExpiringBacklog>) -> Vec<String> {
    let cost = |backlog: &ExpiringBacklog| {
        format!("queue {} holds {} that will expire into it", backlog.queue, count_messages(backlog.messages))
    };
    backlogs.take(MOST_NAMED).map(cost).collect()
}
