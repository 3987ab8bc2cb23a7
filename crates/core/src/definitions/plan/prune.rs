//! What a vhost has and the file lacks. Each such object is kept, is deleted, or is a conflict.

use std::collections::BTreeSet;
use std::sync::Arc;

use leveret_codec::Exception;

use super::Request;
use super::unrouted::Unrouted;
use crate::definitions::check::Contents;
use crate::definitions::describe::{self, BindingKey};
use crate::definitions::report::{Action, Item, Report, count_messages};
use crate::definitions::steps::VhostStep;
use crate::definitions::wanted::{ApplyOptions, is_built_in_exchange, is_server_named_queue};
use crate::inspect::losses::ExpiringBacklog;
use crate::model::binding::Binding;
use crate::model::names::{Kind, Name};
use crate::model::permission::Right;
use crate::model::policy::PolicyKind;
use crate::queue::Queue;
use crate::queue::report::QueueReport;
use crate::vhost::{ExchangeReport, Vhost};

/// An object that the file lacks.
struct Candidate {
    item: Item,
    deletion: VhostStep<'static>,
    /// What deleting it would cost, such as "it holds 3 messages".
    costs: Vec<String>,
    /// Whether one of the file's bindings starts or ends at it.
    is_bound_by_file: bool,
    /// The queue or exchange on which the requester needs the configure permission.
    guarded_by: Option<(Kind, Name)>,
}

pub(super) struct Pruner<'p> {
    request: &'p Request<'p>,
    options: ApplyOptions,
    vhost: &'p Vhost,
    wanted: &'p Contents<'p>,
    /// The queues and exchanges that the file defines.
    defined: BTreeSet<(Kind, &'p Name)>,
    /// The queues and exchanges at either end of the file's bindings.
    bound: BTreeSet<(Kind, &'p Name)>,
    unrouted: Unrouted<'p>,
}

impl<'p> Pruner<'p> {
    pub(super) fn new(
        request: &'p Request<'p>,
        options: ApplyOptions,
        vhost: &'p Vhost,
        wanted: &'p Contents<'p>,
        backlogs: Vec<ExpiringBacklog>,
    ) -> Self {
        let mut defined = BTreeSet::new();
        defined.extend(wanted.exchanges.iter().map(|spec| (Kind::Exchange, &spec.name)));
        defined.extend(wanted.queues.iter().map(|queue| (Kind::Queue, &queue.spec.name)));
        let mut bound = BTreeSet::new();
        for binding in &wanted.bindings {
            bound.insert((Kind::Exchange, &binding.source));
            bound.insert((binding.destination_kind, &binding.destination));
        }
        let staying = backlogs.into_iter().filter(|backlog| defined.contains(&(Kind::Queue, &backlog.queue)));
        let unrouted = Unrouted::new(vhost, staying);
        Self { request, options, vhost, wanted, defined, bound, unrouted }
    }

    /// Reports on each object, and returns the deletions.
    pub(super) fn plan(&self, report: &mut Report) -> Vec<VhostStep<'static>> {
        let mut bindings = self.vhost.bindings_from(None);
        bindings.sort_by(|first, second| first.source.cmp(&second.source));
        let (prunable, spared): (Vec<_>, Vec<_>) = bindings.into_iter().partition(|binding| self.can_define(binding));
        let mut queues = self.vhost.queues();
        queues.sort_unstable_by(|first, second| first.name().cmp(second.name()));
        let mut exchanges = self.vhost.exchanges();
        exchanges.sort_unstable_by(|first, second| first.spec.name.cmp(&second.spec.name));

        if self.options.prunes && !self.options.is_forced {
            self.protect_delayed_messages(&exchanges, &spared, report);
        }
        let wanted_bindings: BTreeSet<_> = self.wanted.bindings.iter().map(|binding| BindingKey::of(binding)).collect();
        let candidates = prunable
            .into_iter()
            .filter(|binding| !wanted_bindings.contains(&BindingKey::of(binding)))
            .map(|binding| self.unwanted_binding(binding))
            .chain(queues.iter().filter_map(|queue| self.unwanted_queue(queue)))
            .chain(exchanges.iter().filter_map(|exchange| self.unwanted_exchange(exchange)));
        let deletions = candidates.filter_map(|candidate| self.decide(candidate, report)).collect();
        self.report_policies(report);
        deletions
    }

    /// Whether a file can define the binding, and so whether its absence from one means anything.
    fn can_define(&self, binding: &Binding) -> bool {
        binding.destination_kind == Kind::Exchange
            || self.vhost.queue(&binding.destination).is_some_and(|queue| can_define_queue(&queue))
    }

    fn unwanted_binding(&self, binding: Arc<Binding>) -> Candidate {
        let costs = self.unrouted.costs_of_binding(&binding);
        Candidate {
            item: describe::binding_item(self.vhost.name(), &binding),
            guarded_by: (!costs.is_empty()).then(|| (Kind::Exchange, binding.source.clone())),
            deletion: VhostStep::Unbind(binding),
            costs,
            is_bound_by_file: false,
        }
    }

    fn unwanted_queue(&self, queue: &Queue) -> Option<Candidate> {
        let name = queue.name();
        if !can_define_queue(queue) || self.defined.contains(&(Kind::Queue, name)) {
            return None;
        }
        let report = QueueReport::brief(queue).unwrap_or_default();
        let mut costs = Vec::from_iter(holding(report.all_messages));
        if report.consumers > 0 {
            costs.push(format!("it has consumers ({})", report.consumers));
        }
        costs.extend(self.unrouted.costs_of_queue(name));
        let deletion = if self.options.is_forced {
            VhostStep::DeleteQueue(name.clone())
        } else {
            VhostStep::DeleteDrainedQueue(name.clone())
        };
        Some(self.candidate(Kind::Queue, name, deletion, costs))
    }

    fn unwanted_exchange(&self, exchange: &ExchangeReport) -> Option<Candidate> {
        let name = &exchange.spec.name;
        if is_built_in_exchange(name) || self.defined.contains(&(Kind::Exchange, name)) {
            return None;
        }
        let mut costs = self.unrouted.costs_of_exchange(exchange);
        costs.extend(holding(exchange.delayed.unwrap_or(0)));
        Some(self.candidate(Kind::Exchange, name, VhostStep::DeleteExchange(name.clone()), costs))
    }

    fn candidate(&self, kind: Kind, name: &Name, deletion: VhostStep<'static>, costs: Vec<String>) -> Candidate {
        Candidate {
            item: Item::in_vhost(self.vhost.name(), kind.as_str(), name),
            deletion,
            costs,
            is_bound_by_file: self.bound.contains(&(kind, name)),
            guarded_by: Some((kind, name.clone())),
        }
    }

    /// Reports the candidate, and returns its deletion if that is to go ahead.
    fn decide(&self, candidate: Candidate, report: &mut Report) -> Option<VhostStep<'static>> {
        let Candidate { mut item, deletion, costs, is_bound_by_file, guarded_by } = candidate;
        for cost in &costs {
            if !item.detail.is_empty() {
                item.detail.push_str("; ");
            }
            item.detail.push_str(cost);
        }
        if !self.options.prunes {
            report.kept.push(item);
        } else if is_bound_by_file {
            report.add_conflict(item, "the file binds it, but does not define it");
        } else if let Err(refusal) = self.require_rights(&deletion, guarded_by) {
            report.add_conflict(item, refusal.detail);
        } else if !costs.is_empty() && !self.options.is_forced {
            let reason = format!("{}; deleting it takes --force", item.detail);
            report.add_conflict(item, reason);
        } else {
            report.add_change(Action::Delete, item);
            return Some(deletion);
        }
        None
    }

    fn require_rights(&self, deletion: &VhostStep<'_>, guarded_by: Option<(Kind, Name)>) -> Result<(), Exception> {
        let session = self.request.own_session(self.vhost.name())?;
        if let VhostStep::Unbind(binding) = deletion {
            session.check_binding(&mut Binding::clone(binding))?;
        }
        guarded_by.map_or(Ok(()), |(kind, name)| session.require(Right::Configure, kind, &name))
    }

    /// Policies need no deletion here: the step that sets the wanted ones removes the others.
    fn report_policies(&self, report: &mut Report) {
        let wanted: BTreeSet<_> = self.wanted.policies.iter().map(|wanted| &wanted.policy.name).collect();
        for policy in self.vhost.policies(PolicyKind::Regular) {
            if wanted.contains(&policy.name) {
                continue;
            }
            let item = Item::in_vhost(self.vhost.name(), "policy", &policy.name);
            if self.options.prunes {
                report.add_change(Action::Delete, item);
            } else {
                report.kept.push(item);
            }
        }
    }

    /// An auto-delete exchange is deleted with its last binding, and its delayed messages are lost even if the file
    /// wants the exchange. The bindings that lead to it go too, which can delete further exchanges in turn.
    fn protect_delayed_messages(&self, exchanges: &[ExchangeReport], spared: &[Arc<Binding>], report: &mut Report) {
        let mut remaining = self.wanted.bindings.clone();
        remaining.extend(spared.iter().map(|binding| &**binding));
        let has_bindings = |name| !self.vhost.bindings_from(Some(name)).is_empty();
        let mut at_risk: Vec<_> = exchanges
            .iter()
            .filter(|exchange| exchange.spec.auto_delete && has_bindings(&exchange.spec.name))
            .collect();
        loop {
            let sources: BTreeSet<_> = remaining.iter().map(|binding| &binding.source).collect();
            let deleted: Vec<_> = at_risk.extract_if(.., |exchange| !sources.contains(&exchange.spec.name)).collect();
            if deleted.is_empty() {
                return;
            }
            let names: BTreeSet<_> = deleted.iter().map(|exchange| &exchange.spec.name).collect();
            remaining
                .retain(|binding| binding.destination_kind == Kind::Queue || !names.contains(&binding.destination));
            for exchange in deleted {
                let name = &exchange.spec.name;
                if exchange.delayed.unwrap_or(0) > 0 && self.defined.contains(&(Kind::Exchange, name)) {
                    let reason = "it would lose its delayed messages with its last binding; that takes --force";
                    report.add_conflict(Item::in_vhost(self.vhost.name(), "exchange", name), reason);
                }
            }
        }
    }
}

fn can_define_queue(queue: &Queue) -> bool {
    !queue.spec().exclusive && !is_server_named_queue(queue.name())
}

fn holding(messages: u64) -> Option<String> {
    (messages > 0).then(|| format!("it holds {}", count_messages(messages)))
}
