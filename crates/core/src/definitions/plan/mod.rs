//! Turning a file into steps, and into a report of what they would do.

mod contents;
mod prune;
mod unrouted;

use std::sync::Arc;

use foldhash::HashSet;
use leveret_codec::Exception;
use leveret_store::Position;

use self::contents::VhostPlanner;
use crate::access::identity::Identity;
use crate::broker::Broker;
use crate::definitions::changes::VhostChange;
use crate::definitions::check::{Checked, check};
use crate::definitions::describe;
use crate::definitions::report::{Failure, Item, Report};
use crate::definitions::steps::{self, Step, VhostStep};
use crate::definitions::wanted::{ApplyOptions, Entry, Mode, Wanted, WantedPermission};
use crate::model::audit::Actor;
use crate::model::names::Name;
use crate::model::permission::Permission;
use crate::session::Session;
use crate::session::reconfigure::Reconfiguration;

/// Who asks for a file to be used, and how.
#[derive(Clone)]
pub struct Request<'a> {
    /// The broker to change.
    pub broker: &'a Arc<Broker>,
    /// Whom the log names.
    pub actor: Actor,
    /// The user whose permissions must allow a queue to be updated or something to be pruned. `None` is the operator.
    /// Whether the user may add definitions at all is the caller's to check.
    pub identity: Option<Arc<Identity>>,
    /// Import or apply.
    pub mode: Mode,
}

impl Request<'_> {
    fn operator_session(&self, vhost: &str) -> Result<Session, Exception> {
        Session::open(self.broker, None, vhost)
    }

    /// A session with the requester's own permissions, for checking what can cost messages.
    fn own_session(&self, vhost: &str) -> Result<Session, Exception> {
        Session::open(self.broker, self.identity.clone(), vhost)
    }
}

/// A file that has been checked, and the steps that it calls for.
pub struct Plan<'a> {
    request: Request<'a>,
    wanted: &'a Wanted,
    checked: Checked<'a>,
    draft: Draft<'a>,
}

impl<'a> Plan<'a> {
    /// Changes nothing. The error names the first entry that the broker would refuse.
    ///
    /// For `apply`, it reads the messages that new settings would remove, in order to count them.
    pub async fn new(request: Request<'a>, wanted: &'a Wanted) -> Result<Self, Failure> {
        let checked = check(request.broker, wanted, request.mode)?;
        let draft = Draft::new(&request, wanted, &checked).await;
        Ok(Self { request, wanted, checked, draft })
    }

    /// The differences that were found.
    pub fn report(&self) -> &Report {
        &self.draft.report
    }

    /// The changes to policies and to queues' arguments, each with its vhost.
    pub fn reconfigurations(&self) -> impl Iterator<Item = (&Name, &Reconfiguration)> {
        self.draft.steps.iter().filter_map(|step| match step {
            Step::InVhost(vhost, VhostStep::Reconfigure(change, _)) => Some((*vhost, &**change)),
            _ => None,
        })
    }

    /// Takes the steps, and returns the position at which all of them are durable.
    ///
    /// A plan with a conflict is refused. A step fails only if the broker has changed since the plan was made.
    /// The steps before it are not undone.
    pub async fn carry_out(&self) -> Result<Position, Failure> {
        let mut durable_at = self.draft.carry_out(&self.request)?;
        if let Mode::Apply(options @ ApplyOptions { prunes: true, .. }) = self.request.mode {
            // Pruning the last binding of an auto-delete exchange deletes the exchange, even if the file wants it.
            let mode = Mode::Apply(ApplyOptions { prunes: false, ..options });
            let repairs = Draft::new(&Request { mode, ..self.request.clone() }, self.wanted, &self.checked).await;
            durable_at = durable_at.max(repairs.carry_out(&self.request)?);
        }
        Ok(durable_at)
    }
}

/// The steps, in the order in which they are to be taken, and the report on them.
#[derive(Default)]
struct Draft<'a> {
    steps: Vec<Step<'a>>,
    report: Report,
}

impl<'a> Draft<'a> {
    async fn new(request: &Request<'a>, wanted: &'a Wanted, checked: &Checked<'a>) -> Self {
        let mut draft = Self::default();
        draft.steps.extend(wanted.users.iter().map(Step::PutUser));
        let mut new_vhosts = HashSet::default();
        for entry in &wanted.vhosts {
            draft.put_vhost(request, entry);
            let is_new = request.broker.vhost(&entry.vhost).is_none() && new_vhosts.insert(&entry.vhost);
            // As with a PUT, whoever creates a vhost gets full permissions. The file's own come later, and so win.
            if is_new && let Actor::User(creator) = &request.actor {
                draft.set_permission(&entry.vhost, creator, Permission::full());
            }
        }
        for Entry { vhost, value: WantedPermission { user, permission }, .. } in checked.permissions.iter().copied() {
            draft.set_permission(vhost, user, permission.clone());
        }
        draft.steps.extend(wanted.topic_permissions.iter().map(Step::SetTopicPermission));
        draft.steps.extend(wanted.global_parameters.iter().map(Step::SetGlobalParameter));
        for entry in &wanted.vhost_limits {
            draft.put_vhost(request, entry);
        }
        for (vhost, contents) in &checked.contents {
            VhostPlanner::new(request, vhost, contents, &mut draft).plan().await;
        }
        draft
    }

    fn carry_out(&self, request: &Request<'_>) -> Result<Position, Failure> {
        if let Some(conflict) = self.report.conflicts.first() {
            return Err(Failure::new("a conflict", &conflict.detail));
        }
        steps::take_all(request.broker, &request.actor, &self.steps)
    }

    fn set_permission(&mut self, vhost: &'a Name, user: &Name, permission: Permission) {
        self.steps.push(Step::SetPermission { vhost, user: user.clone(), permission: Box::new(permission) });
    }

    fn put_vhost(&mut self, request: &Request<'_>, entry: &'a Entry<VhostChange>) {
        if request.mode != Mode::Import {
            let broker = request.broker;
            let current = broker.vhost(&entry.vhost).map(|vhost| vhost.spec());
            let mut wanted = current.clone().unwrap_or_else(|| broker.default_vhost_spec(&entry.vhost));
            entry.value.apply_to(&mut wanted);
            let fields = |spec| describe::vhost(spec, broker.config().default_queue_type);
            let Some(change) = describe::change(current.as_ref().map(fields), &fields(&wanted)) else { return };
            self.report.add_change(change.action, Item::vhost(&entry.vhost).with_detail(change.detail));
        }
        self.steps.push(Step::PutVhost(entry));
    }
}
