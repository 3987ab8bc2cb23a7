//! Changing the settings of what is live: policies, and the arguments of queues.
//!
//! A limit acts on a backlog as soon as it is set. So each queue goes straight from its old settings to its new ones,
//! and no dead letter is routed until all of them have.
//!
//! What each queue is to get is worked out with no lock held. The first slice then journals the policies and the new
//! arguments, which is what makes the change happen. The queues follow in slices, or after a crash at the start.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use foldhash::{HashMap, HashSet};
use leveret_codec::Exception;
use leveret_store::{Change, LogId, MemoryUse, Position};

use crate::model::arguments::Arguments;
use crate::model::audit::{Actor, LogEntry};
use crate::model::effects::Done;
use crate::model::names::{Kind, refusal};
use crate::model::policy::{AppliedPolicies, Policies, Policy, PolicyChange, PolicyKind};
use crate::model::queue_settings::TtlReach;
use crate::queue::Queue;
use crate::stored::keys::Key;
use crate::turn::{self, Slice};
use crate::vhost::Vhost;
use crate::vhost::edit::Edit;
use crate::vhost::topology::Topology;

/// New arguments for a queue, which have been checked.
pub(crate) struct Revision {
    pub(crate) queue: Arc<Queue>,
    /// What the queue had when they were checked.
    pub(crate) from: Arguments,
    pub(crate) wanted: Arguments,
}

/// What it costs to give a queue new settings.
const RECONFIGURING_STEPS: usize = 64;

/// What one queue is to get.
struct Update<'a> {
    queue: Arc<Queue>,
    arguments: Option<&'a Arguments>,
    policies: AppliedPolicies,
}

/// A change, and the policies that it leads to.
struct Planner<'a> {
    changes: &'a [PolicyChange],
    policies: Arc<Policies>,
    revisions: HashMap<LogId, &'a Revision>,
    seen: HashSet<LogId>,
}

impl<'a> Planner<'a> {
    /// The updates for those of the queues that change, and that have not been looked at before.
    fn plan(&mut self, queues: Vec<Arc<Queue>>) -> Vec<Update<'a>> {
        let update = |queue: Arc<Queue>| {
            turn::spend(4);
            let before = self.seen.insert(queue.id()).then(|| queue.policies())??;
            let policies = self.policies.applied_after(self.changes, &before, queue.name(), Some(queue.queue_type()));
            let arguments = self.revisions.get(&queue.id()).map(|revision| &revision.wanted);
            (arguments.is_some() || policies != before).then_some(Update { queue, arguments, policies })
        };
        queues.into_iter().filter_map(update).collect()
    }
}

fn validate(changes: &[PolicyChange]) -> Result<(), Exception> {
    changes.iter().try_for_each(|(kind, _, policy)| policy.as_ref().map_or(Ok(()), |policy| policy.validate(*kind)))
}

impl Vhost {
    /// Sorted by name.
    pub fn policies(&self, kind: PolicyKind) -> Vec<Arc<Policy>> {
        self.topology.read().policies.by_kind[kind as usize].values().cloned().collect()
    }

    /// The policies as they would be.
    pub(crate) fn policies_after(&self, changes: &[PolicyChange]) -> Result<Policies, Exception> {
        validate(changes)?;
        let mut policies = Policies::clone(&self.topology.read().policies);
        for change in changes {
            policies.change(change);
        }
        Ok(policies)
    }

    /// Sets or removes policies as RabbitMQ does, for every queue and exchange. Returns whether any existed.
    pub fn set_policies(&self, actor: &Actor, changes: &[PolicyChange]) -> Result<Done<bool>, Exception> {
        self.reconfigure(actor, changes, &[], TtlReach::LaterMessages)
    }

    /// On an error nothing has changed. Returns whether any of the policies existed.
    pub(crate) fn reconfigure(
        &self,
        actor: &Actor,
        policies: &[PolicyChange],
        revisions: &[Revision],
        reach: TtlReach,
    ) -> Result<Done<bool>, Exception> {
        let one_at_a_time = self.reconfiguring.lock();
        for Revision { queue, from, .. } in revisions {
            if queue.is_deleted() || queue.arguments() != *from {
                return Err(refusal(format!("{} has just been changed or deleted", queue.resource())));
            }
        }
        let before = self.topology.read().policies.clone();
        let replaced =
            Vec::from_iter(policies.iter().map(|(kind, name, _)| before.by_kind[*kind as usize].get(name).cloned()));
        let mut planner = Planner {
            changes: policies,
            policies: Arc::new(self.policies_after(policies)?),
            revisions: revisions.iter().map(|revision| (revision.queue.id(), revision)).collect(),
            seen: HashSet::default(),
        };
        let growth = planner.policies.memory_bytes().saturating_sub(before.memory_bytes());
        let _charge = (growth > 0).then(|| self.context.charge(MemoryUse::Definitions, growth)).transpose()?;
        let applied = self.apply(&mut planner, revisions, reach);
        self.is_half_reconfigured.store(false, SeqCst);
        drop(one_at_a_time);
        let durable_at = applied?;

        for ((kind, name, policy), replaced) in policies.iter().zip(&replaced) {
            let kind = if *kind == PolicyKind::Operator { "operator policy" } else { "policy" };
            let entry = LogEntry::in_vhost(&self.name, name);
            match policy {
                _ if policy.as_ref() == replaced.as_deref() => {}
                Some(policy) => entry.detail(policy.to_string()).log(actor, &format!("{kind} set")),
                None => entry.log(actor, &format!("{kind} cleared")),
            }
        }
        for Revision { queue, from, wanted } in revisions {
            let change = format!("from [{from}] to [{wanted}]");
            LogEntry::in_vhost(&self.name, queue.name()).detail(change).log(actor, "queue updated");
        }
        Ok(Done { value: replaced.iter().any(Option::is_some), durable_at })
    }

    pub(crate) fn remember_arguments(&self, name: &str, former: &[Arguments]) -> Result<Done<()>, Exception> {
        let _one_at_a_time = self.reconfiguring.lock();
        self.edit(false, |topology, edit| {
            let node = topology.graph.queues.get(name).ok_or_else(|| self.resource(Kind::Queue, name).not_found())?;
            node.queue.remember_arguments(former);
            edit.changes.extend(topology.storing(&node.queue));
            Ok(())
        })
    }

    /// For a vhost that has no queues yet.
    pub(crate) fn restore_policy(&self, kind: PolicyKind, policy: Policy) {
        let changes = [(kind, policy.name.clone(), Some(policy))];
        let topology = &mut *self.topology.write();
        Arc::make_mut(&mut topology.policies).change(&changes[0]);
        topology.policies_charge.resize(topology.policies.memory_bytes());
        for (_, exchange) in &mut topology.graph.exchanges.slots {
            exchange.apply_policies(topology.policies.applied_after(
                &changes,
                &exchange.policies,
                &exchange.spec.name,
                None,
            ));
        }
    }

    /// Whether dead letters have to wait.
    pub(super) fn is_half_reconfigured(&self) -> bool {
        self.is_half_reconfigured.load(SeqCst)
    }

    /// For one who is making dead letters, which would otherwise pile up meanwhile.
    pub(super) fn wait_until_reconfigured(&self) {
        if self.is_half_reconfigured() {
            drop(self.reconfiguring.lock());
        }
    }

    fn apply(&self, planner: &mut Planner<'_>, revisions: &[Revision], reach: TtlReach) -> Result<Position, Exception> {
        let has_policies = !planner.changes.is_empty();
        let revised = || revisions.iter().map(|revision| revision.queue.clone()).collect();
        let mut updates = planner.plan(if has_policies { self.queues() } else { revised() });
        if has_policies && reach == TtlReach::LaterMessages {
            self.spare_backlogs(&updates)?;
        }
        let revised = self.revised_records(&updates, reach);
        let choose =
            |name: &str, before: &AppliedPolicies| planner.policies.applied_after(planner.changes, before, name, None);
        let exchanges = if has_policies { self.exchanges() } else { Vec::new() };
        let mut of_exchanges: HashMap<_, _> = exchanges
            .into_iter()
            .map(|report| (report.spec.name.clone(), choose(&report.spec.name, &report.policies)))
            .collect();

        self.is_half_reconfigured.store(true, SeqCst);
        let mut done = self.edit(false, |topology, edit| {
            topology.policies = planner.policies.clone();
            topology.policies_charge.resize(planner.policies.memory_bytes());
            for (_, exchange) in topology.graph.exchanges.slots.iter_mut().filter(|_| has_policies) {
                let name = &exchange.spec.name;
                turn::spend(4);
                exchange.apply_policies(of_exchanges.remove(name).unwrap_or_else(|| choose(name, &exchange.policies)));
            }
            for (kind, name, policy) in planner.changes {
                let key = Key::Policy { vhost: self.name.clone(), kind: *kind, name: name.clone() };
                edit.changes.push(key.set_or_remove(policy.as_ref()));
            }
            edit.changes
                .extend(revised.into_iter().filter(|(queue, _)| topology.has_queue(queue)).map(|(_, change)| change));
            self.update_slice(topology, edit, &mut updates, reach);
            Ok(())
        })?;
        if has_policies {
            // Queues that have been declared meanwhile. Any further one gets the new policies from the start.
            updates.extend(planner.plan(self.queues()));
        }
        while !updates.is_empty() {
            self.pause_between_slices();
            let of_slice = self.edit(false, |topology, edit| {
                self.update_slice(topology, edit, &mut updates, reach);
                Ok(())
            })?;
            done.durable_at = done.durable_at.max(of_slice.durable_at);
        }
        Ok(done.durable_at)
    }

    /// The queues that get new arguments, with their records as they will be. These are journalled with the policies,
    /// because half of a change could destroy messages that neither the old settings nor the new would.
    fn revised_records(&self, updates: &[Update<'_>], reach: TtlReach) -> Vec<(Arc<Queue>, Change)> {
        let revise = |Update { queue, arguments, policies }: &Update<'_>| {
            let arguments = arguments.filter(|_| queue.is_stored())?;
            turn::spend(RECONFIGURING_STEPS);
            let record = queue.record_after(arguments, policies, reach, self.context.clock.now())?;
            Some((queue.clone(), self.topology.read().queue_key(queue.name()).set(&record)))
        };
        updates.iter().filter_map(revise).collect()
    }

    /// Stores, for each backlog that is to keep its time to live, that it does. This comes before the policies, or a
    /// crash between two slices could let the backlog expire. Under the old policies it changes nothing.
    fn spare_backlogs(&self, updates: &[Update<'_>]) -> Result<(), Exception> {
        for Update { queue, policies, .. } in updates.iter().filter(|update| update.queue.is_stored()) {
            if let Some(record) = queue.record_sparing_backlog(policies, self.context.clock.now()) {
                self.context.store.wait_for_room();
                let _ = self.edit(false, |topology, edit| {
                    edit.changes
                        .extend(topology.has_queue(queue).then(|| topology.queue_key(queue.name()).set(&record)));
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    fn update_slice(&self, topology: &Topology, edit: &mut Edit<'_>, updates: &mut Vec<Update<'_>>, reach: TtlReach) {
        let slice = Slice::usual();
        while let Some(update) = updates.pop_if(|_| !slice.is_over()) {
            turn::spend(RECONFIGURING_STEPS);
            self.update_queue(topology, edit, &update.queue, (update.arguments, update.policies), reach);
        }
    }

    pub(super) fn update_queue(
        &self,
        topology: &Topology,
        edit: &mut Edit<'_>,
        queue: &Queue,
        (arguments, policies): (Option<&Arguments>, AppliedPolicies),
        reach: TtlReach,
    ) {
        edit.make_atomic();
        if queue.reconfigure(arguments, policies, reach, self.context.clock.now()) {
            edit.changes.extend(topology.storing(queue));
        }
    }
}
