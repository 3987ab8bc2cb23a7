//! Planning the policies, exchanges, queues and bindings of one vhost.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::prune::Pruner;
use super::{Draft, Request};
use crate::definitions::check::Contents;
use crate::definitions::describe::{self, BindingKey};
use crate::definitions::report::{Action, Item, describe_loss};
use crate::definitions::steps::{IfDifferent, Step, VhostStep};
use crate::definitions::wanted::{ApplyOptions, Mode, WantedPolicy};
use crate::inspect::losses::{expiring_backlogs, foresee};
use crate::model::arguments::Arguments;
use crate::model::names::Name;
use crate::model::policy::{PolicyChange, PolicyKind};
use crate::model::queue_settings::{self, TtlReach};
use crate::model::queue_spec::QueueSpec;
use crate::model::queue_type::QUEUE_TYPE;
use crate::model::spelling::intended_argument;
use crate::queue::Queue;
use crate::session::reconfigure::Reconfiguration;
use crate::vhost::Vhost;

pub(super) struct VhostPlanner<'p, 'a> {
    request: &'p Request<'a>,
    name: &'a Name,
    /// `None` if the plan creates the vhost.
    current: Option<Arc<Vhost>>,
    wanted: &'p Contents<'a>,
    draft: &'p mut Draft<'a>,
}

impl<'p, 'a> VhostPlanner<'p, 'a> {
    pub(super) fn new(
        request: &'p Request<'a>,
        name: &'a Name,
        wanted: &'p Contents<'a>,
        draft: &'p mut Draft<'a>,
    ) -> Self {
        Self { request, name, current: request.broker.vhost(name), wanted, draft }
    }

    pub(super) async fn plan(mut self) {
        match self.request.mode {
            Mode::Import => self.add_everything(),
            Mode::Apply(options) => self.add_differences(options).await,
        }
    }

    /// Policies come after exchanges, as in RabbitMQ, and before queues, so that no new queue is ever without them.
    fn add_everything(&mut self) {
        let wanted = self.wanted;
        for spec in &wanted.exchanges {
            self.add_step(VhostStep::DeclareExchange(spec, IfDifferent::Leave));
        }
        if !wanted.policies.is_empty() {
            let policies = wanted.policies.iter().map(|policy| setting(policy)).collect();
            let change = Reconfiguration { policies, updates: BTreeMap::new(), ttl_reach: TtlReach::LaterMessages };
            self.add_step(VhostStep::Reconfigure(Box::new(change), Vec::new()));
        }
        for queue in &wanted.queues {
            self.add_step(VhostStep::DeclareQueue(queue, IfDifferent::Leave));
        }
        for binding in &wanted.bindings {
            self.add_step(VhostStep::Bind(binding));
        }
    }

    /// A limit acts on a backlog as soon as it is set, so the order decides whether messages survive. What is missing
    /// is created first, so that dead letters have somewhere to go. Then all policies and arguments change in one step,
    /// so that no mixture of old and new settings ever applies. Deleting comes last.
    async fn add_differences(&mut self, options: ApplyOptions) {
        let policies = self.compare_policies(options);
        self.compare_exchanges(options);
        let updates = self.compare_queues(options);
        self.compare_bindings(options);

        let change = Reconfiguration { policies, updates, ttl_reach: TtlReach::Backlog };
        // An error here needs no report: it is one that `reconfigure` meets too.
        let session = self.request.operator_session(self.name);
        let backlogs = session.and_then(|session| expiring_backlogs(&session, &change)).unwrap_or_default();
        self.reconfigure(change, options).await;

        if let Some(vhost) = &self.current {
            let pruner = Pruner::new(self.request, options, vhost, self.wanted, backlogs);
            let deletions = pruner.plan(&mut self.draft.report);
            self.draft.steps.extend(deletions.into_iter().map(|step| Step::InVhost(self.name, step)));
        }
    }

    fn add_step(&mut self, step: VhostStep<'a>) {
        self.draft.steps.push(Step::InVhost(self.name, step));
    }

    fn item(&self, kind: &'static str, name: &str) -> Item {
        Item::in_vhost(self.name, kind, name)
    }

    fn create(&mut self, item: Item, arguments: &Arguments, step: VhostStep<'a>, options: ApplyOptions) {
        match misspelt_argument(arguments) {
            Some(reason) if !options.is_forced => self.draft.report.add_conflict(item, reason),
            _ => {
                self.add_step(step);
                self.draft.report.add_change(Action::Create, item);
            }
        }
    }

    fn refuse_fixed(&mut self, item: Item, difference: &str) {
        self.draft.report.add_conflict(item, format!("{difference}; that is fixed until it is deleted"));
    }

    /// Returns the policies to set and to remove.
    fn compare_policies(&mut self, options: ApplyOptions) -> Vec<PolicyChange> {
        let existing = self.current.as_ref().map(|vhost| vhost.policies(PolicyKind::Regular)).unwrap_or_default();
        let mut unwanted: BTreeMap<_, _> = existing.iter().map(|policy| (&policy.name, policy)).collect();
        let mut changes = Vec::new();
        for wanted in &self.wanted.policies {
            let current = unwanted.remove(&wanted.policy.name).map(|current| describe::policy(current));
            if let Some(change) = describe::change(current, &describe::policy(&wanted.policy)) {
                let item = self.item("policy", &wanted.policy.name).with_detail(change.detail);
                self.draft.report.add_change(change.action, item);
                changes.push(setting(wanted));
            }
        }
        if options.prunes {
            changes.extend(unwanted.into_keys().map(|name| (PolicyKind::Regular, name.clone(), None)));
        }
        changes
    }

    fn compare_exchanges(&mut self, options: ApplyOptions) {
        for spec in &self.wanted.exchanges {
            let current = self.current.as_ref().and_then(|vhost| vhost.exchange(&spec.name));
            let current = current.map(|current| describe::exchange(&current.spec));
            let Some(change) = describe::change(current, &describe::exchange(spec)) else { continue };
            let item = self.item("exchange", &spec.name);
            if change.action == Action::Create {
                let step = VhostStep::DeclareExchange(spec, IfDifferent::Fail);
                self.create(item.with_detail(change.detail), &spec.arguments, step, options);
            } else {
                self.refuse_fixed(item, &change.detail);
            }
        }
    }

    /// Returns the changes to the arguments of existing queues, by queue.
    fn compare_queues(&mut self, options: ApplyOptions) -> BTreeMap<Name, Arguments> {
        let mut updates = BTreeMap::new();
        for wanted in &self.wanted.queues {
            let spec = &wanted.spec;
            let Some(queue) = self.current.as_ref().and_then(|vhost| vhost.queue(&spec.name)) else {
                let item = self.item("queue", &spec.name).with_detail(describe::summary(&describe::queue(spec)));
                self.create(item, &spec.arguments, VhostStep::DeclareQueue(wanted, IfDifferent::Fail), options);
                continue;
            };
            if let Some(changes) = self.compare_queue(&queue, spec) {
                updates.insert(spec.name.clone(), changes);
            }
            self.add_step(VhostStep::RememberArguments(wanted));
        }
        updates
    }

    /// Returns the changes to the queue's arguments, if it needs some and can take them.
    fn compare_queue(&mut self, queue: &Queue, spec: &QueueSpec) -> Option<Arguments> {
        let item = self.item("queue", &spec.name);
        if queue.spec().exclusive {
            self.draft.report.add_conflict(item, "a connection has it as exclusive");
            return None;
        }
        let mut current_arguments = describe::table(&queue.arguments());
        let mut wanted_arguments = describe::table(&spec.arguments);
        let mut current_fixed = describe::queue_flags(queue.spec());
        let mut wanted_fixed = describe::queue_flags(spec);
        // The type cannot change, so it is compared with the flags. If the file names none, any type matches.
        current_arguments.remove(QUEUE_TYPE);
        if let Some(queue_type) = wanted_arguments.remove(QUEUE_TYPE).filter(|named| named != "undefined") {
            current_fixed.insert(QUEUE_TYPE.into(), queue.queue_type().as_str().into());
            wanted_fixed.insert(QUEUE_TYPE.into(), queue_type);
        }
        if let Some(difference) = describe::difference(&current_fixed, &wanted_fixed) {
            self.refuse_fixed(item, &difference);
            return None;
        }
        let difference = describe::difference(&current_arguments, &wanted_arguments)?;
        match queue_settings::changes_towards(queue.queue_type(), &queue.arguments(), &spec.arguments, queue.resource())
        {
            Ok(changes) => {
                self.draft.report.add_change(Action::Update, item.with_detail(difference));
                Some(changes)
            }
            Err(refusal) => {
                self.draft.report.add_conflict(item, format!("{difference}; {}", refusal.detail));
                None
            }
        }
    }

    fn compare_bindings(&mut self, options: ApplyOptions) {
        let existing = self.current.as_ref().map(|vhost| vhost.bindings_from(None)).unwrap_or_default();
        let mut known: BTreeSet<_> = existing.iter().map(|binding| BindingKey::of(binding)).collect();
        for binding in &self.wanted.bindings {
            let is_new = known.insert(BindingKey::of(binding));
            if is_new {
                let item = describe::binding_item(self.name, binding);
                self.create(item, &binding.arguments, VhostStep::Bind(binding), options);
            }
        }
    }

    async fn reconfigure(&mut self, change: Reconfiguration, options: ApplyOptions) {
        // Whoever may apply a file may set policies, but a queue's arguments take permissions on that queue.
        let session = if change.updates.is_empty() {
            self.request.operator_session(self.name)
        } else {
            self.request.own_session(self.name)
        };
        let foreseen = match session {
            Ok(session) => foresee(&session, &change).await,
            Err(refusal) => Err(refusal),
        };
        let losses = match foreseen {
            Ok(losses) => losses,
            // A vhost that is yet to be created has nothing to lose.
            Err(_) if self.current.is_none() => Vec::new(),
            Err(refusal) => {
                self.draft.report.add_conflict(Item::vhost(self.name), refusal.detail);
                return;
            }
        };
        if !options.is_forced {
            for loss in &losses {
                let item = self.item("queue", &loss.queue);
                self.draft.report.add_conflict(item, format!("{}; that takes --force", describe_loss(loss)));
            }
        }
        self.draft.report.losses.extend_from_slice(&losses);
        self.add_step(VhostStep::Reconfigure(Box::new(change), losses));
    }
}

fn setting(wanted: &WantedPolicy) -> PolicyChange {
    (wanted.kind, wanted.policy.name.clone(), Some(wanted.policy.clone()))
}

/// Applications do add arguments of their own, so only a name that is close to a known one counts as misspelt.
fn misspelt_argument(arguments: &Arguments) -> Option<String> {
    arguments.table().iter().find_map(|(name, _)| {
        let name = String::from_utf8_lossy(name);
        let intended = intended_argument(&name)?;
        Some(format!("the argument '{name}' does nothing: write '{intended}', or keep it with --force"))
    })
}
