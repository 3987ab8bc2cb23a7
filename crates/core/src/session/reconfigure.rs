//! Changing live queues' arguments and a vhost's policies, and finding out first what that would cost.

use std::collections::BTreeMap;
use std::sync::Arc;

use leveret_codec::Exception;
use leveret_store::Tally;
use serde::Serialize;

use super::Session;
use crate::audit::LogEntry;
use crate::browse::Browser;
use crate::policy::Policies;
use crate::queue::settings::{self, Settings};
use crate::queue::{Forecast, Threat};
use crate::vhost::Revision;
use crate::{Applied, Arguments, Done, Found, Kind, Name, PolicyChange, Queue, Right, TtlReach};

/// Changes that take effect together.
#[derive(Clone, Debug, Default)]
pub struct Reconfiguration {
    /// The right to make these is the caller's to check.
    pub policies: Vec<PolicyChange>,
    /// By queue, the arguments to set. A void value removes one.
    pub updates: BTreeMap<Name, Arguments>,
    pub ttl_reach: TtlReach,
}

impl Reconfiguration {
    pub fn of_queue(name: &str, changes: Arguments) -> Self {
        Self { updates: [(name.into(), changes)].into(), ..Self::default() }
    }
}

/// The messages that a change of settings would take out of one queue, at once or within seconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Loss {
    pub vhost: Name,
    pub queue: Name,
    pub messages: u64,
    /// If not, they are destroyed.
    pub dead_lettered: bool,
}

impl Session {
    /// The arguments that a queue would have after `changes`, under `policies`, if this user may make them.
    fn revised(&self, queue: &Queue, changes: &Arguments, policies: &Applied) -> Result<Arguments, Exception> {
        queue.require_owner(self.client_id())?;
        let (current, resource) = (queue.arguments(), queue.resource());
        let wanted = current.with(changes)?;
        settings::require_changeable(&current, &wanted, resource)?;
        self.require_dead_lettering(&wanted, resource)?;
        settings::validate(queue.queue_type(), &wanted, resource)?;
        let [old, new] =
            [&current, &wanted].map(|arguments| Settings::resolve(queue.queue_type(), arguments, policies));
        self.require_resettling(queue, &old, &new)?;
        Ok(wanted)
    }

    /// Each updated queue with its new arguments. The checks read the topology, so they come before it is locked.
    fn plan(&self, change: &Reconfiguration) -> Result<Planned, Exception> {
        let policies = self.vhost.policies_after(&change.policies)?;
        let mut arguments = BTreeMap::new();
        for (name, changes) in &change.updates {
            self.require(Right::Configure, Kind::Queue, name)?;
            let queue = self.vhost.existing_queue(name)?;
            let applied = policies.applied_to(name, Some(queue.queue_type()));
            arguments.insert(
                name.clone(),
                Revision { wanted: self.revised(&queue, changes, &applied)?, from: queue.arguments(), queue },
            );
        }
        Ok(Planned { policies, arguments })
    }

    /// Makes all the changes in one step, or none. `losses` are for the log.
    pub fn reconfigure(&self, change: &Reconfiguration, losses: &[Loss]) -> Result<Done<()>, Exception> {
        let revisions = self.plan(change)?.arguments.into_values().collect::<Vec<_>>();
        let Done { durable_at, .. } =
            self.vhost.reconfigure(&self.actor, &change.policies, &revisions, change.ttl_reach)?;
        for Loss { vhost, queue, messages, dead_lettered } in losses {
            let what = if *dead_lettered { "new settings dead-letter messages" } else { "new settings drop messages" };
            LogEntry::in_vhost(vhost, queue).messages(*messages).log(&self.actor, what);
        }
        Ok(Done { value: (), durable_at })
    }

    /// Refuses what [`Self::reconfigure`] would, and otherwise says what it would cost. It changes nothing.
    ///
    /// The messages that would expire are read to be counted, so this takes time in proportion to the loss.
    pub async fn foresee(&self, change: &Reconfiguration) -> Result<Vec<Loss>, Exception> {
        let Planned { policies, arguments } = self.plan(change)?;
        let mut affected = match change.policies.is_empty() {
            true => arguments.values().map(|revision| revision.queue.clone()).collect(),
            false => self.vhost.queues(),
        };
        affected.sort_unstable_by(|first, second| first.name().cmp(second.name()));
        let mut losses = Vec::new();
        for queue in affected {
            let wanted =
                arguments.get(queue.name()).map_or_else(|| queue.arguments(), |revision| revision.wanted.clone());
            let applied = policies.applied_to(queue.name(), Some(queue.queue_type()));
            let settings = Settings::resolve(queue.queue_type(), &wanted, &applied);
            let Forecast { destroyed, expired_on_return, threat } =
                queue.forecast(&settings, change.ttl_reach, self.broker.now());
            let displaced = expired_on_return
                + match threat {
                    Some(threat) => count_displaced(&queue, &threat).await,
                    None => 0,
                };
            let (destroyed, dead_lettered) = if self.has_way_for_dead_letters(&settings) {
                (destroyed, displaced)
            } else {
                (destroyed + displaced, 0)
            };
            for (messages, dead_lettered) in [(destroyed, false), (dead_lettered, true)] {
                if messages > 0 {
                    losses.push(Loss {
                        vhost: self.vhost.name().clone(),
                        queue: queue.name().clone(),
                        messages,
                        dead_lettered,
                    });
                }
            }
        }
        Ok(losses)
    }

    /// Whether a dead letter could get anywhere, as things are now.
    fn has_way_for_dead_letters(&self, settings: &Settings) -> bool {
        match (settings.dead_letter_exchange.as_deref(), settings.dead_letter_routing_key.as_deref()) {
            (None, _) => false,
            _ if settings.keeps_undeliverable_dead_letters => true,
            (Some(""), key) => key.is_some_and(|key| self.vhost.queue(key).is_some()),
            (Some(exchange), _) => self.vhost.leads_anywhere(exchange),
        }
    }

    /// Lets applications redeclare a queue with arguments that it has had on another broker.
    pub fn remember_arguments(&self, name: &str, former: &[Arguments]) -> Result<Done<()>, Exception> {
        self.require(Right::Configure, Kind::Queue, name)?;
        self.vhost.remember_arguments(name, former)
    }
}

struct Planned {
    policies: Policies,
    arguments: BTreeMap<Name, Revision>,
}

/// How many ready messages would expire, or then be over the length limit. A queue takes both from its front.
async fn count_displaced(queue: &Arc<Queue>, threat: &Threat) -> u64 {
    let is_expired = |found: &Found| found.message.arrived_at() < threat.expired_before;
    // The queue goes on working meanwhile, so this can meet more than it held at the start.
    let take = |kept: &mut Tally, found: &Found| {
        kept.count = kept.count.saturating_sub(1);
        kept.weight = kept.weight.saturating_sub(found.message.payload().weight().into());
    };
    let mut kept = threat.ready;

    let mut browser = Browser::of_queue(queue.clone());
    while threat.expired_before > 0 && kept.count > 0 && browser.next_place().is_some() {
        for found in browser.next_of_all().await {
            if !is_expired(&found) {
                // The rest of this priority came later.
                browser.skip_log_of(found.place);
                break;
            }
            take(&mut kept, &found);
        }
    }

    let mut browser = Browser::of_queue(queue.clone());
    while kept.weight > threat.most.weight && browser.next_place().is_some() {
        for found in browser.next_of_all().await {
            if kept.weight > threat.most.weight && !is_expired(&found) {
                take(&mut kept, &found);
            }
        }
    }
    threat.ready.count + threat.returning - (kept.count + threat.returning).min(threat.most.count)
}
