//! What the broker has and the file lacks: whether it is kept, deleted, or too precious to delete unforced.

use std::collections::BTreeSet;

use leveret_core::{Binding, Kind, PolicyKind, Queue, Session, Vhost};

use super::{BindingKey, Contents, Item, Outcome, Plan, Pruning, Stage};
use crate::api::{bindings, exchanges, queues};
use crate::definitions::is_built_in;

/// Whether a file can define the queue, and so whether its absence from one means anything.
fn is_definable(queue: &Queue) -> bool {
    !queue.spec().exclusive && !is_built_in(queue.name())
}

impl<'a> Plan<'a> {
    pub(super) fn prune(&mut self, vhost: &Vhost, wanted: &Contents<'_>) {
        let leads_to_definable = |binding: &Binding| {
            binding.destination_kind == Kind::Exchange
                || vhost.queue(&binding.destination).is_some_and(|queue| is_definable(&queue))
        };
        let (prunable, spared): (Vec<_>, Vec<_>) =
            bindings::explicit(vhost).into_iter().partition(|binding| leads_to_definable(binding));
        if self.pruning == Pruning::WhatIsEmpty {
            let remaining = wanted.bindings.values().chain(spared.iter().map(|binding| &**binding));
            self.protect_delayed_messages(vhost, wanted, remaining.collect());
        }
        for binding in prunable {
            let key = BindingKey::of(&binding);
            if !wanted.bindings.contains_key(&key) {
                let unbind = move |session: &Session| Ok(session.unbind(Binding::clone(&binding))?.durable_at);
                self.delete(self.item("binding", &key.name(), key.detail()), 0, false, unbind);
            }
        }
        let ends = |binding: &'_ Binding| {
            [(Kind::Exchange, binding.source.clone()), (binding.destination_kind, binding.destination.clone())]
        };
        let (bound, if_empty) =
            (BTreeSet::from_iter(wanted.bindings.values().flat_map(ends)), self.pruning != Pruning::Everything);
        for queue in queues::sorted(vhost) {
            let name = queue.name().clone();
            if is_definable(&queue) && !wanted.queues.contains_key(&name) {
                let messages = queue.brief_report().map_or(0, |report| report.ready.count + report.held.count);
                let (item, is_bound) =
                    (self.item("queue", &name, String::new()), bound.contains(&(Kind::Queue, name.clone())));
                self.delete(item, messages, is_bound, move |session| {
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
                let (item, is_bound) =
                    (self.item("exchange", &name, String::new()), bound.contains(&(Kind::Exchange, name.clone())));
                let delete = move |session: &Session| Ok(session.delete_exchange(&name, false)?.durable_at);
                self.delete(item, exchange.delayed.unwrap_or(0), is_bound, delete);
            }
        }
        for policy in vhost.policies(PolicyKind::Regular) {
            if !wanted.policies.contains_key(&policy.name) {
                // The step that sets the other policies deletes it.
                let item = self.item("policy", &policy.name, String::new());
                if self.pruning == Pruning::Nothing { self.kept.push(item) } else { self.report("delete", item) }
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

    fn delete(&mut self, mut item: Item, messages: u64, is_bound: bool, step: impl FnOnce(&Session) -> Outcome + 'a) {
        if messages > 0 {
            item.detail = format!("it holds {messages} message{}", if messages == 1 { "" } else { "s" });
        }
        match self.pruning {
            Pruning::Nothing => self.kept.push(item),
            _ if is_bound => {
                self.conflicts.push(Item { detail: "the file binds it, but does not define it".into(), ..item });
            }
            Pruning::WhatIsEmpty if messages > 0 => {
                self.conflicts.push(Item { detail: format!("{}; deleting it takes --force", item.detail), ..item });
            }
            _ => {
                self.step(Stage::Delete, item.subject(), step);
                self.report("delete", item);
            }
        }
    }
}
