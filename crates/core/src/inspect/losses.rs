//! Finding out how many messages a change would cost, before it is made.

use std::sync::Arc;

use leveret_codec::Exception;
use leveret_store::{Tally, Timestamp};

use crate::inspect::browse::{Browser, Found};
use crate::model::death::{DeathReason, dead_letter};
use crate::model::message::Message;
use crate::model::names::Name;
use crate::model::publication::Publication;
use crate::model::queue_settings::QueueSettings;
use crate::queue::Queue;
use crate::queue::forecast::{Forecast, Threat};
use crate::queue::report::QueueReport;
use crate::routing::batch::EntryPoint;
use crate::session::Session;
use crate::session::reconfigure::{Loss, Reconfiguration};

/// A backlog that will expire into a dead-letter exchange, and be dropped if that leads nowhere.
pub struct ExpiringBacklog {
    /// The queue that holds it.
    pub queue: Name,
    /// All that the queue holds, whether or not they are ready.
    pub messages: u64,
    /// The dead-letter exchange, which need not exist.
    pub exchange: Name,
    /// `None` if each message keeps its own.
    pub routing_key: Option<Name>,
}

/// Refuses what [`Session::reconfigure`] would, and otherwise says what it would cost. It changes nothing.
///
/// The messages that would go are read to be counted, so this takes time in proportion to the loss.
pub async fn foresee(session: &Session, change: &Reconfiguration) -> Result<Vec<Loss>, Exception> {
    let planned = session.plan(change)?;
    let mut affected = match change.policies.is_empty() {
        true => planned.arguments.values().map(|revision| revision.queue.clone()).collect(),
        false => session.vhost.queues(),
    };
    affected.sort_unstable_by(|first, second| first.name().cmp(second.name()));
    let mut losses = Vec::new();
    for queue in affected {
        let settings = planned.settings_of(&queue);
        let forecast = Forecast::of(&queue, &settings, change.ttl_reach, session.broker.now());
        let mut displaced = forecast.expired_on_return;
        let mut unroutable = 0;
        let has_way = has_way_for_dead_letters(session, &settings);
        if let Some(threat) = &forecast.threat {
            let may_drop_some = has_way && !settings.keeps_undeliverable_dead_letters;
            let try_route =
                |message: &Message| unroutable += u64::from(!would_route(session, &queue, &settings, message));
            displaced += count_displaced(&queue, threat, may_drop_some.then_some(try_route)).await;
        }
        let dead_lettered = if has_way { displaced.saturating_sub(unroutable) } else { 0 };
        let destroyed = forecast.destroyed + displaced - dead_lettered;
        let loss = |messages, dead_lettered| {
            let vhost = session.vhost.name().clone();
            let queue = queue.name().clone();
            (messages > 0).then_some(Loss { vhost, queue, messages, dead_lettered })
        };
        losses.extend(loss(destroyed, false));
        if !forecast.only_reroutes {
            losses.extend(loss(dead_lettered, true));
        }
    }
    Ok(losses)
}

/// The backlogs that would be expiring into a dead-letter exchange after `change`.
pub fn expiring_backlogs(session: &Session, change: &Reconfiguration) -> Result<Vec<ExpiringBacklog>, Exception> {
    let planned = session.plan(change)?;
    let backlog_of = |queue: &Arc<Queue>| {
        let settings = planned.settings_of(queue);
        let messages = QueueReport::brief(queue)?.all_messages;
        let is_at_risk = messages > 0 && settings.message_ttl.is_some() && !settings.keeps_undeliverable_dead_letters;
        let exchange = settings.dead_letter_exchange.filter(|_| is_at_risk)?;
        let routing_key = settings.dead_letter_routing_key;
        Some(ExpiringBacklog { queue: queue.name().clone(), messages, exchange, routing_key })
    };
    Ok(session.vhost.queues().iter().filter_map(backlog_of).collect())
}

/// Whether any dead letter could get anywhere, as things are now.
fn has_way_for_dead_letters(session: &Session, settings: &QueueSettings) -> bool {
    match (settings.dead_letter_exchange.as_deref(), settings.dead_letter_routing_key.as_deref()) {
        (None, _) => false,
        _ if settings.keeps_undeliverable_dead_letters => true,
        (Some(""), key) => key.is_none_or(|key| session.vhost.queue(key).is_some()),
        (Some(exchange), _) => session.vhost.leads_anywhere(exchange),
    }
}

/// Whether this message would reach a queue as a dead letter.
fn would_route(session: &Session, queue: &Queue, settings: &QueueSettings, message: &Message) -> bool {
    let Some(exchange) = &settings.dead_letter_exchange else { return false };
    let target = (&**exchange, settings.dead_letter_routing_key.as_deref());
    let letter = dead_letter(message, queue.name(), DeathReason::Expired, target, session.broker.now());
    let mut batch = [Publication::dead_letter(letter)];
    session.vhost.route_internal(&mut batch, EntryPoint::DeadLetter);
    batch[0].is_routed
}

/// How many ready messages would expire, or then be over the length limit. A queue takes both from its front.
///
/// If there is an `inspect`, it is shown each of them.
async fn count_displaced(queue: &Arc<Queue>, threat: &Threat, mut inspect: Option<impl FnMut(&Message)>) -> u64 {
    let is_expired = |found: &Found| found.message.arrived_at() < threat.expired_before;
    // Without an inspection, the excess over a count is known without reading it.
    let must_read_excess = inspect.is_some();
    let is_over = |kept: Tally| {
        kept.body_bytes > threat.most.body_bytes
            || must_read_excess && kept.count + threat.returning > threat.most.count
    };
    // The queue goes on working meanwhile, so this can meet more than it held at the start.
    let mut take = |kept: &mut Tally, found: &Found| {
        kept.count = kept.count.saturating_sub(1);
        kept.body_bytes = kept.body_bytes.saturating_sub(found.message.payload().body_bytes().into());
        if let Some(inspect) = &mut inspect {
            inspect(&found.message);
        }
    };
    let mut kept = threat.ready;

    let mut browser = Browser::of_queue(queue.clone());
    while threat.expired_before > Timestamp::EPOCH && kept.count > 0 && browser.next_place().is_some() {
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
    while is_over(kept) && browser.next_place().is_some() {
        for found in browser.next_of_all().await {
            if is_over(kept) && !is_expired(&found) {
                take(&mut kept, &found);
            }
        }
    }
    let survivors = (kept.count + threat.returning).min(threat.most.count);
    threat.ready.count + threat.returning - survivors
}
