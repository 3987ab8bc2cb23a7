//! The difference between the broker and a file, as steps to take and as what cannot be done.

mod prune;

use std::collections::{BTreeMap, BTreeSet};

use leveret_codec::Exception;
use leveret_core::{
    Arguments, Loss, Name, PolicyChange, PolicyKind, Position, Queue, QueueSpec, Reconfiguration, Session, TtlReach,
    Vhost,
};
use serde::Serialize;

use super::describe::{self, BindingKey, Fields};
use super::spelling::suspect_argument;
use super::wanted::{Contents, Wanted};
use crate::http::{Call, wait_for};
use crate::repair::preview;

#[derive(Clone, Copy)]
pub(super) struct Options {
    /// Whether what the file lacks is deleted.
    pub(super) prunes: bool,
    /// Whether to go ahead at the cost of messages or consumers.
    pub(super) is_forced: bool,
}

#[derive(Serialize)]
pub(super) struct Item {
    #[serde(skip_serializing_if = "Option::is_none")]
    action: Option<&'static str>,
    kind: &'static str,
    vhost: Option<Name>,
    name: String,
    detail: String,
}

impl Item {
    fn subject(&self) -> String {
        format!("{} {}", self.kind, self.name)
    }
}

type Outcome = Result<Position, Exception>;

/// A limit acts on a queue's backlog as soon as it is set, so the order of steps decides whether messages survive.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// First, so that dead letters have somewhere to go.
    Create,
    /// All of a vhost's policies and arguments at once, so that no mixture of old and new ever applies.
    Reconfigure,
    Delete,
}

struct Step<'a> {
    stage: Stage,
    /// What an error blames.
    subject: String,
    run: Box<dyn FnOnce() -> Outcome + 'a>,
}

pub(super) struct Plan<'a> {
    pub(super) changes: Vec<Item>,
    /// What pruning would delete.
    pub(super) kept: Vec<Item>,
    pub(super) conflicts: Vec<Item>,
    pub(super) losses: Vec<Loss>,
    steps: Vec<Step<'a>>,
    call: &'a Call,
    options: Options,
    /// The one that is being compared.
    vhost: Name,
    /// The changes to the arguments of that vhost's queues.
    updates: BTreeMap<Name, Arguments>,
}

impl<'a> Plan<'a> {
    pub(super) fn new(call: &'a Call, wanted: &'a Wanted<'_>, options: Options) -> Self {
        let (changes, kept, conflicts, losses, steps, vhost, updates) = Default::default();
        let mut plan = Self { changes, kept, conflicts, losses, steps, call, options, vhost, updates };
        for (name, contents) in &wanted.vhosts {
            plan.vhost = name.clone();
            let current = call.broker().vhost(name);
            plan.compare_vhost(current.as_deref(), contents);
            let policies = plan.compare_policies(current.as_deref(), contents);
            plan.compare_contents(current.as_deref(), contents);
            let updates = std::mem::take(&mut plan.updates);
            let change = Reconfiguration { policies, updates, ttl_reach: TtlReach::Backlog };
            // If this is refused, so is the change itself.
            let backlogs = call.broker().session(None, name).and_then(|session| session.expiring_backlogs(&change));
            plan.reconfigure(change, current.is_some());
            if let Some(current) = current {
                let mut backlogs = backlogs.unwrap_or_default();
                backlogs.retain(|backlog| contents.queues.contains_key(&backlog.queue));
                plan.prune(&current, contents, &backlogs);
            }
        }
        plan
    }

    /// Returns the position at which all of it is durable.
    pub(super) fn carry_out(mut self) -> crate::http::Result<Position> {
        // The sort is stable, so a vhost is still created before its contents, and a binding after its ends.
        self.steps.sort_by_key(|step| step.stage);
        let mut durable_at = Position::default();
        for Step { subject, run, .. } in self.steps {
            let position = run().map_err(|Exception { detail, .. }| {
                crate::http::Error::bad_request(format!(
                    "only a part was applied, because the broker changed meanwhile: {subject}: {detail}"
                ))
            })?;
            durable_at = durable_at.max(position);
        }
        Ok(durable_at)
    }

    fn item(&self, kind: &'static str, name: &str, detail: String) -> Item {
        Item { action: None, kind, vhost: Some(self.vhost.clone()), name: name.into(), detail }
    }

    fn report(&mut self, action: &'static str, item: Item) {
        self.changes.push(Item { action: Some(action), ..item });
    }

    fn step(&mut self, stage: Stage, subject: String, run: impl FnOnce(&Session) -> Outcome + 'a) {
        let (call, vhost) = (self.call, self.vhost.clone());
        // The tag is enough to add things, as it is for an import. What can cost messages has been checked by now.
        let run = move || run(&call.broker().session(None, &vhost)?.on_behalf_of(call.caller.actor()));
        self.steps.push(Step { stage, subject, run: Box::new(run) });
    }

    /// A session with the caller's own rights, for checking what can cost messages.
    fn own_session(&self) -> Result<Session, Exception> {
        self.call.broker().session(self.call.caller.user().cloned(), &self.vhost)
    }

    fn reconfigure(&mut self, change: Reconfiguration, vhost_exists: bool) {
        // Policies go by the tag, and a queue's arguments by the rights on that queue.
        let session =
            if change.updates.is_empty() { self.call.broker().session(None, &self.vhost) } else { self.own_session() };
        let losses = match session.and_then(|session| wait_for(session.foresee(&change))) {
            Ok(losses) => losses,
            Err(_) if !vhost_exists => Vec::new(),
            Err(refusal) => {
                return self
                    .conflicts
                    .push(Item { vhost: None, ..self.item("vhost", &self.vhost, refusal.detail.into()) });
            }
        };
        for loss in losses.iter().filter(|_| !self.options.is_forced) {
            let detail = format!("{}; that takes --force", preview::describe(loss));
            self.conflicts.push(self.item("queue", &loss.queue, detail));
        }
        self.losses.extend(losses.iter().cloned());
        let subject = format!("the settings in {}", self.vhost);
        self.step(Stage::Reconfigure, subject, move |session| Ok(session.reconfigure(&change, &losses)?.durable_at));
    }

    fn create(&mut self, item: Item, arguments: &Arguments, run: impl FnOnce(&Session) -> Outcome + 'a) {
        if let Some(detail) = suspect_argument(arguments).filter(|_| !self.options.is_forced) {
            return self.conflicts.push(Item { detail, ..item });
        }
        self.step(Stage::Create, item.subject(), run);
        self.report("create", item);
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
        let (broker, actor, current) = (self.call.broker(), self.call.caller.actor(), current.map(Vhost::spec));
        let mut wanted = current.clone().unwrap_or_default();
        drop(given.apply(&mut wanted));
        let fields = |spec| describe::vhost(spec, broker.config().default_queue_type);
        if let Some((action, detail)) = Self::action_for(current.as_ref().map(fields), &fields(&wanted)) {
            let item = Item { vhost: None, ..self.item("vhost", &given.name, detail) };
            let put = move || Ok(broker.put_vhost(&actor, &given.name, |spec| drop(given.apply(spec)))?.durable_at);
            self.steps.push(Step { stage: Stage::Create, subject: item.subject(), run: Box::new(put) });
            self.report(action, item);
        }
    }

    fn compare_policies(&mut self, vhost: Option<&Vhost>, wanted: &Contents<'_>) -> Vec<PolicyChange> {
        let policies = vhost.map(|vhost| vhost.policies(PolicyKind::Regular)).unwrap_or_default();
        let mut surplus = BTreeMap::from_iter(policies.iter().map(|policy| (&policy.name, policy)));
        let mut changes: Vec<PolicyChange> = Vec::new();
        for (name, policy) in &wanted.policies {
            let current = surplus.remove(name).map(|current| describe::policy(current));
            if let Some((action, detail)) = Self::action_for(current, &describe::policy(policy)) {
                self.report(action, self.item("policy", name, detail));
                changes.push((PolicyKind::Regular, name.clone(), Some(policy.clone())));
            }
        }
        if self.options.prunes {
            changes.extend(surplus.into_keys().map(|name| (PolicyKind::Regular, name.clone(), None)));
        }
        changes
    }

    fn compare_contents(&mut self, vhost: Option<&Vhost>, wanted: &'a Contents<'_>) {
        for (name, spec) in &wanted.exchanges {
            let current = vhost.and_then(|vhost| vhost.exchange(name)).map(|current| describe::exchange(&current.spec));
            match Self::action_for(current, &describe::exchange(spec)) {
                Some(("create", detail)) => {
                    self.create(self.item("exchange", name, detail), &spec.arguments, |session| {
                        Ok(session.declare_exchange(spec.clone())?.durable_at)
                    })
                }
                Some((_, detail)) => self.fixed("exchange", name, detail),
                None => {}
            }
        }
        for (name, spec) in &wanted.queues {
            match vhost.and_then(|vhost| vhost.queue(name)) {
                Some(queue) => {
                    self.compare_queue(&queue, spec);
                    let given = wanted.given_queues[name];
                    self.step(Stage::Reconfigure, format!("queue {name}"), |session| {
                        given.pass_on_former_arguments(session)
                    });
                }
                None => {
                    let detail =
                        describe::summary(&describe::queue(spec.durable, spec.auto_delete, Some(&spec.arguments)));
                    self.create(self.item("queue", name, detail), &spec.arguments, |session| {
                        wanted.given_queues[name].create(session)
                    });
                }
            }
        }
        let existing = vhost.map(|vhost| vhost.bindings_from(None)).unwrap_or_default();
        let existing = BTreeSet::from_iter(existing.iter().map(|binding| BindingKey::of(binding)));
        for (key, binding) in wanted.bindings.iter().filter(|(key, _)| !existing.contains(key)) {
            let item = self.item("binding", &key.name(), key.detail());
            self.create(item, &binding.arguments, |session| Ok(session.bind(binding.clone())?.durable_at));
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
        let changes = match queue.changes_towards(&spec.arguments) {
            Ok(changes) => changes,
            Err(refusal) => {
                return self.conflicts.push(self.item(
                    "queue",
                    &spec.name,
                    format!("{difference}; {}", refusal.detail),
                ));
            }
        };
        self.updates.insert(spec.name.clone(), changes);
        self.report("update", self.item("queue", &spec.name, difference));
    }
}
