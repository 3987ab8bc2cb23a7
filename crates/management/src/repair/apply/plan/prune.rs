//! What the broker has and the file lacks: whether it is kept, deleted, or too precious to delete unforced.

use std::collections::BTreeSet;

use leveret_core::{Binding, ExpiringBacklog, Kind, Name, PolicyKind, Queue, Right, Session, Vhost};

use super::{BindingKey, Contents, Item, Outcome, Plan, Stage};
use crate::api::{bindings, exchanges, queues};
use crate::definitions::is_built_in;
use crate::repair::preview::count_messages;

/// Whether a file can define the queue, and so whether its absence from one means anything.
fn is_definable(queue: &Queue) -> bool {
    !queue.spec().exclusive && !is_built_in(queue.name())
}

/// What deleting something would cost, or what forbids it.
#[derive(Default)]
struct Stakes {
    /// Each is such as "it holds 3 messages".
    costs: Vec<String>,
    is_bound_by_file: bool,
    /// The queue or exchange that the caller must be able to configure, if messages depend on it.
    guard: Option<(Kind, Name)>,
}

fn holding(messages: u64) -> Option<String> {
    (messages > 0).then(|| format!("it holds {}", count_messages(messages)))
}

/// A cost for each of the backlogs whose dead letters need what would be deleted.
fn dead_letter_costs(backlogs: &[ExpiringBacklog], needs_it: impl Fn(&ExpiringBacklog) -> bool) -> Vec<String> {
    let cost = |backlog: &ExpiringBacklog| {
        format!("queue {} holds {} that will expire into it", backlog.queue, count_messages(backlog.messages))
    };
    backlogs.iter().filter(|backlog| needs_it(backlog)).map(cost).collect()
}

impl<'a> Plan<'a> {
    /// `backlogs` are those of the queues that stay.
    pub(super) fn prune(&mut self, vhost: &Vhost, wanted: &Contents<'_>, backlogs: &[ExpiringBacklog]) {
        let leads_to_definable = |binding: &Binding| {
            binding.destination_kind == Kind::Exchange
                || vhost.queue(&binding.destination).is_some_and(|queue| is_definable(&queue))
        };
        let (prunable, spared): (Vec<_>, Vec<_>) =
            bindings::explicit(vhost).into_iter().partition(|binding| leads_to_definable(binding));
        if self.options.prunes && !self.options.is_forced {
            let remaining = wanted.bindings.values().chain(spared.iter().map(|binding| &**binding));
            self.protect_delayed_messages(vhost, wanted, remaining.collect());
        }
        for binding in prunable {
            let key = BindingKey::of(&binding);
            if !wanted.bindings.contains_key(&key) {
                let source = vhost.exchange(&binding.source);
                let is_direct = source.as_ref().is_some_and(|source| &*source.spec.kind == "direct");
                let delayed = source.and_then(|source| source.delayed).filter(|count| *count > 0);
                let mut costs = dead_letter_costs(backlogs, |backlog| {
                    let has_other_key = backlog.routing_key.as_ref().is_some_and(|key| *key != binding.routing_key);
                    backlog.exchange == binding.source && !(is_direct && has_other_key)
                });
                costs.extend(delayed.map(|count| format!("its exchange is delaying {}", count_messages(count))));
                let guard = (!costs.is_empty()).then(|| (Kind::Exchange, binding.source.clone()));
                let stakes = Stakes { costs, guard, is_bound_by_file: false };
                let unbind = move |session: &Session| Ok(session.unbind(Binding::clone(&binding))?.durable_at);
                self.delete(self.item("binding", &key.name(), key.detail()), stakes, unbind);
            }
        }
        let ends = |binding: &'_ Binding| {
            [(Kind::Exchange, binding.source.clone()), (binding.destination_kind, binding.destination.clone())]
        };
        let (bound, if_empty) = (BTreeSet::from_iter(wanted.bindings.values().flat_map(ends)), !self.options.is_forced);
        for queue in queues::sorted(vhost) {
            let name = queue.name().clone();
            if is_definable(&queue) && !wanted.queues.contains_key(&name) {
                let report = queue.brief_report().unwrap_or_default();
                let consumers = (report.consumers > 0).then(|| format!("it has consumers ({})", report.consumers));
                let guard = (Kind::Queue, name.clone());
                let awaited = dead_letter_costs(backlogs, |backlog| {
                    backlog.exchange.is_empty() && backlog.routing_key.as_ref() == Some(&name)
                });
                let stakes = Stakes {
                    costs: holding(report.all_messages).into_iter().chain(consumers).chain(awaited).collect(),
                    is_bound_by_file: bound.contains(&guard),
                    guard: Some(guard),
                };
                self.delete(self.item("queue", &name, String::new()), stakes, move |session| {
                    let deleted = if if_empty {
                        session.delete_drained_queue(&name)
                    } else {
                        session.delete_queue(&name, false, false)
                    };
                    Ok(deleted?.durable_at)
                });
            }
        }
        for exchange in exchanges::sorted(vhost) {
            let name = exchange.spec.name;
            if !is_built_in(&name) && !wanted.exchanges.contains_key(&name) {
                let (item, guard) = (self.item("exchange", &name, String::new()), (Kind::Exchange, name.clone()));
                let mut costs = dead_letter_costs(backlogs, |backlog| backlog.exchange == name);
                costs.extend(holding(exchange.delayed.unwrap_or(0)));
                let stakes = Stakes { costs, is_bound_by_file: bound.contains(&guard), guard: Some(guard) };
                let delete = move |session: &Session| Ok(session.delete_exchange(&name, false)?.durable_at);
                self.delete(item, stakes, delete);
            }
        }
        for policy in vhost.policies(PolicyKind::Regular) {
            if !wanted.policies.contains_key(&policy.name) {
                // The step that sets the other policies deletes it.
                let item = self.item("policy", &policy.name, String::new());
                if self.options.prunes { self.report("delete", item) } else { self.kept.push(item) }
            }
        }
    }

    /// An auto-delete exchange goes with its last binding, and takes along its messages and the bindings to it.
    fn protect_delayed_messages(&mut self, vhost: &Vhost, wanted: &Contents<'_>, mut remaining: Vec<&Binding>) {
        let mut at_risk = exchanges::sorted(vhost);
        at_risk.retain(|own| own.spec.auto_delete && !vhost.bindings_from(Some(&own.spec.name)).is_empty());
        loop {
            let sources = BTreeSet::from_iter(remaining.iter().map(|binding| &binding.source));
            let abandoned = Vec::from_iter(at_risk.extract_if(.., |own| !sources.contains(&own.spec.name)));
            if abandoned.is_empty() {
                return;
            }
            let gone = BTreeSet::from_iter(abandoned.iter().map(|exchange| &exchange.spec.name));
            remaining
                .retain(|binding| binding.destination_kind != Kind::Exchange || !gone.contains(&binding.destination));
            for exchange in abandoned {
                let name = exchange.spec.name;
                if exchange.delayed.unwrap_or(0) > 0 && wanted.exchanges.contains_key(&name) {
                    let detail = "it would lose its delayed messages with its last binding; that takes --force";
                    self.conflicts.push(self.item("exchange", &name, detail.into()));
                }
            }
        }
    }

    fn delete(&mut self, mut item: Item, stakes: Stakes, step: impl FnOnce(&Session) -> Outcome + 'a) {
        let given = Some(item.detail).filter(|detail| !detail.is_empty());
        item.detail = Vec::from_iter(given.iter().chain(&stakes.costs).map(String::as_str)).join("; ");
        if !self.options.prunes {
            return self.kept.push(item);
        }
        let allowed =
            stakes.guard.map_or(Ok(()), |(kind, name)| self.own_session()?.require(Right::Configure, kind, &name));
        let detail = match allowed {
            _ if stakes.is_bound_by_file => "the file binds it, but does not define it".into(),
            Err(refusal) => refusal.detail.into(),
            Ok(()) if !stakes.costs.is_empty() && !self.options.is_forced => {
                format!("{}; deleting it takes --force", item.detail)
            }
            Ok(()) => {
                self.step(Stage::Delete, item.subject(), step);
                return self.report("delete", item);
            }
        };
        self.conflicts.push(Item { detail, ..item });
    }
}
