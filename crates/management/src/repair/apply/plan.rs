//! The difference between the broker and a file, as steps to take and as what cannot be done.

use std::collections::BTreeSet;
use std::sync::Arc;

use leveret_codec::Exception;
use leveret_core::{Binding, Broker, Kind, Name, PolicyChange, PolicyKind, Position, Queue, QueueSpec, Session, Vhost};
use serde::Serialize;

use super::describe::{self, BindingKey, Fields};
use super::wanted::{Contents, Wanted};
use crate::api::{bindings, exchanges, queues};
use crate::definitions::is_built_in;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pruning {
    Nothing,
    WhatIsEmpty,
    Everything,
}

#[derive(Serialize)]
pub(super) struct Item {
    #[serde(skip_serializing_if = "Option::is_none")]
    action: Option<&'static str>,
    pub(super) kind: &'static str,
    vhost: Option<Name>,
    pub(super) name: String,
    detail: String,
}

type Outcome = Result<Position, Exception>;
pub(super) type Step<'a> = Box<dyn FnOnce() -> Outcome + 'a>;

pub(super) struct Plan<'a> {
    /// In the order in which to take them.
    pub(super) changes: Vec<(Item, Step<'a>)>,
    /// What pruning would delete.
    pub(super) kept: Vec<Item>,
    pub(super) conflicts: Vec<Item>,
    broker: &'a Arc<Broker>,
    pruning: Pruning,
    /// The one that is being compared.
    vhost: Name,
    /// Those of that vhost that are in no step yet.
    policy_changes: Vec<PolicyChange>,
}

/// Whether a file can define the queue, and so whether its absence from one means anything.
fn is_definable(queue: &Queue) -> bool {
    !queue.spec().exclusive && !is_built_in(queue.name())
}

impl<'a> Plan<'a> {
    pub(super) fn new(broker: &'a Arc<Broker>, wanted: &'a Wanted<'_>, pruning: Pruning) -> Self {
        let (changes, kept, conflicts, policy_changes) = Default::default();
        let mut plan = Self { changes, kept, conflicts, broker, pruning, vhost: Name::default(), policy_changes };
        for (name, contents) in &wanted.vhosts {
            plan.vhost = name.clone();
            let current = broker.vhost(name);
            plan.compare_vhost(current.as_deref(), contents);
            plan.compare_policies(current.as_deref(), contents);
            plan.compare_contents(current.as_deref(), contents);
            current.inspect(|current| plan.prune(current, contents));
        }
        plan
    }

    fn item(&self, kind: &'static str, name: &str, detail: String) -> Item {
        Item { action: None, kind, vhost: Some(self.vhost.clone()), name: name.into(), detail }
    }

    fn change(&mut self, action: &'static str, item: Item, step: impl FnOnce(&Session) -> Outcome + 'a) {
        let (broker, vhost) = (self.broker, self.vhost.clone());
        self.changes
            .push((Item { action: Some(action), ..item }, Box::new(move || step(&broker.session(None, &vhost)?))));
    }

    /// For what is created and updated in the same way. `None` if it is as wanted.
    fn action_for(current: Option<Fields>, wanted: &Fields) -> Option<(&'static str, String)> {
        match current {
            Some(current) => Some(("update", describe::difference(&current, wanted)?)),
            None => Some(("create", describe::summary(wanted))),
        }
    }

    fn compare_vhost(&mut self, current: Option<&Vhost>, contents: &'a Contents<'_>) {
        let Some(given) = contents.definition else { return };
        let (broker, current) = (self.broker, current.map(Vhost::spec));
        let mut wanted = current.clone().unwrap_or_default();
        drop(given.apply(&mut wanted));
        let fields = |spec| describe::vhost(spec, broker.config().default_queue_type);
        if let Some((action, detail)) = Self::action_for(current.as_ref().map(fields), &fields(&wanted)) {
            let item = Item { action: Some(action), vhost: None, ..self.item("vhost", &given.name, detail) };
            let put = move || Ok(broker.put_vhost(&given.name, |spec| drop(given.apply(spec)))?.durable_at);
            self.changes.push((item, Box::new(put)));
        }
    }

    fn compare_policies(&mut self, vhost: Option<&Vhost>, wanted: &Contents<'_>) {
        let policies = vhost.map(|vhost| vhost.policies(PolicyKind::Regular)).unwrap_or_default();
        let mut items = Vec::new();
        for (name, policy) in &wanted.policies {
            let current =
                policies.iter().find(|current| current.name == *name).map(|current| describe::policy(current));
            if let Some((action, detail)) = Self::action_for(current, &describe::policy(policy)) {
                items.push((action, self.item("policy", name, detail)));
                self.policy_changes.push((PolicyKind::Regular, name.clone(), Some(policy.clone())));
            }
        }
        if self.pruning != Pruning::Nothing {
            let surplus = policies.iter().filter(|policy| !wanted.policies.contains_key(&policy.name));
            self.policy_changes.extend(surplus.map(|policy| (PolicyKind::Regular, policy.name.clone(), None)));
        }
        for (action, item) in items {
            let step = self.policy_step();
            self.change(action, item, step);
        }
    }

    /// The first such step makes all the changes to a vhost's policies, so that no mixture of old and new ever applies.
    fn policy_step(&mut self) -> impl FnOnce(&Session) -> Outcome + use<> {
        let changes = std::mem::take(&mut self.policy_changes);
        move |session: &Session| Ok(session.vhost().set_policies(changes)?.durable_at)
    }

    fn compare_contents(&mut self, vhost: Option<&Vhost>, wanted: &'a Contents<'_>) {
        for (name, spec) in &wanted.exchanges {
            let current = vhost.and_then(|vhost| vhost.exchange(name)).map(|current| describe::exchange(&current.spec));
            match Self::action_for(current, &describe::exchange(spec)) {
                Some((action @ "create", detail)) => {
                    self.change(action, self.item("exchange", name, detail), |session| {
                        Ok(session.declare_exchange(spec.clone())?.durable_at)
                    })
                }
                Some((_, detail)) => self.fixed("exchange", name, detail),
                None => {}
            }
        }
        for (name, spec) in &wanted.queues {
            match vhost.and_then(|vhost| vhost.queue(name)) {
                Some(queue) => self.compare_queue(&queue, spec),
                None => {
                    let detail =
                        describe::summary(&describe::queue(spec.durable, spec.auto_delete, Some(&spec.arguments)));
                    self.change("create", self.item("queue", name, detail), |session| {
                        Ok(session.declare_queue(spec.clone(), session.broker().now())?.durable_at)
                    });
                }
            }
        }
        let existing = vhost.map(|vhost| vhost.bindings_from(None)).unwrap_or_default();
        let existing = BTreeSet::from_iter(existing.iter().map(|binding| BindingKey::of(binding)));
        for (key, binding) in wanted.bindings.iter().filter(|(key, _)| !existing.contains(key)) {
            let item = self.item("binding", &key.name(), key.detail());
            self.change("create", item, |session| Ok(session.bind(binding.clone())?.durable_at));
        }
    }

    fn fixed(&mut self, kind: &'static str, name: &str, difference: String) {
        self.conflicts.push(self.item(kind, name, format!("{difference}; that is fixed until it is deleted")));
    }

    fn compare_queue(&mut self, queue: &Queue, spec: &'a QueueSpec) {
        const TYPE: &str = "x-queue-type";
        if queue.spec().exclusive {
            return self.conflicts.push(self.item("queue", &spec.name, "a connection has it as exclusive".into()));
        }
        let [mut current, mut wanted] = [&queue.arguments(), &spec.arguments].map(describe::table);
        let [mut is_fixed, mut to_be_fixed] =
            [queue.spec(), spec].map(|spec| describe::queue(spec.durable, spec.auto_delete, None));
        current.remove(TYPE);
        // A file that names no type is content with any.
        if let Some(queue_type) = wanted.remove(TYPE).filter(|named| named != "undefined") {
            is_fixed.insert(TYPE.into(), queue.queue_type().as_str().into());
            to_be_fixed.insert(TYPE.into(), queue_type);
        }
        if let Some(difference) = describe::difference(&is_fixed, &to_be_fixed) {
            return self.fixed("queue", &spec.name, difference);
        }
        let Some(difference) = describe::difference(&current, &wanted) else { return };
        match queue.changes_towards(&spec.arguments) {
            Ok(changes) => self.change("update", self.item("queue", &spec.name, difference), move |session| {
                Ok(session.update_queue(&spec.name, &changes)?.durable_at)
            }),
            Err(refusal) => {
                self.conflicts.push(self.item("queue", &spec.name, format!("{difference}; {}", refusal.detail)))
            }
        }
    }

    fn prune(&mut self, vhost: &Vhost, wanted: &Contents<'_>) {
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
                let step = self.policy_step();
                self.delete(self.item("policy", &policy.name, String::new()), 0, false, step);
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
            for exchange in abandoned {
                let name = exchange.spec.name;
                remaining.retain(|binding| binding.destination_kind != Kind::Exchange || binding.destination != name);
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
            _ => self.change("delete", item, step),
        }
    }
}
