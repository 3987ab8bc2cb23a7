//! What a queue decides. This is plain synchronous logic: it is given the time, and does no I/O.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use leveret_store::{Log, Mark, Next, Position, Taken, Tally};

use super::activity::Activity;
use super::consumers::{ConsumerKey, Consumers};
use super::dead_letters::{Corpse, DeadLetters};
use super::death::DeathReason;
use super::dedup::Dedup;
use super::expiry::Expiry;
use super::groups::Groups;
use super::lanes::Lanes;
use super::limits::Limits;
use super::retries::{Fate, Retries, Return};
use super::settings::{Overflow, Settings};
use super::stream::Stream;
use super::unsynced::SyncGate;
use super::{QueueType, Ticket};
use crate::drops::Drops;
use crate::vhost::Sender;
use crate::{
    Annotation, ConsumerId, Deaths, Delivery, DropReason, Message, Millis, NEVER, Name, Parts, Publication,
    QueueCounters, Vhost,
};

/// The most messages that are dropped in one go, so that the lock is never held for long.
const DROPS_AT_ONCE: u32 = 16 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    Ack,
    /// Rejected without requeue.
    Discard,
    Requeue(Return),
}

pub(super) struct State {
    name: Name,
    drops: Arc<Drops>,
    deaths: Arc<Deaths>,
    pub(super) queue_type: QueueType,
    pub(super) settings: Settings,
    pub(super) lanes: Lanes,
    pub(super) consumers: Consumers,
    pub(super) expiry: Expiry,
    pub(super) retries: Retries,
    pub(super) dead_letters: DeadLetters,
    pub(super) stream: Option<Box<Stream>>,
    pub(super) groups: Option<Box<Groups>>,
    pub(super) dedup: Option<Box<Dedup>>,
    pub(super) sync_gate: Option<Box<SyncGate>>,
    pub(super) counters: QueueCounters,
    pub(super) activity: Activity,
    limits: Option<Limits>,
    counts_returns: bool,
    /// Whether something other than a publish may have left messages that are expired or over the limit. Those go
    /// before anything is delivered, whereas a new message gets its chance with a consumer first.
    is_untidy: bool,
    drops_left: u32,
}

impl State {
    pub(super) fn new(
        name: Name,
        vhost: &Vhost,
        queue_type: QueueType,
        settings: Settings,
        lanes: Lanes,
        now: Millis,
    ) -> Self {
        let mut state = Self {
            name,
            drops: vhost.drops.clone(),
            deaths: vhost.context.deaths.clone(),
            sync_gate: None,
            groups: None,
            dedup: None,
            queue_type,
            consumers: Consumers::new(settings.single_active_consumer, queue_type == QueueType::Quorum),
            settings: Settings::default(),
            expiry: Expiry::new(lanes.ready().count > 0, now),
            lanes,
            retries: Retries::default(),
            dead_letters: DeadLetters::default(),
            stream: None,
            counters: QueueCounters::default(),
            activity: Activity::new(now),
            limits: None,
            counts_returns: false,
            is_untidy: false,
            drops_left: DROPS_AT_ONCE,
        };
        state.configure(settings, now);
        state
    }

    pub(super) fn configure(&mut self, settings: Settings, now: Millis) {
        self.limits = Limits::of(&settings, self.queue_type);
        self.counts_returns = Retries::are_counted(&settings, self.queue_type);
        self.is_untidy = true;
        self.lanes.forget_deadlines();
        self.lanes.all[0].log.limit_segment_bytes(settings.segment_bytes.unwrap_or(u64::MAX));
        if settings.unused_ttl != self.settings.unused_ttl {
            self.expiry.note_use(now);
        }
        if settings.group_header != self.settings.group_header {
            self.groups = settings.group_header.clone().map(|header| Box::new(Groups::new(header)));
        }
        let is_deduplicating = self.queue_type == QueueType::Classic && settings.dedup_window.is_some();
        if self.queue_type == QueueType::Quorum || is_deduplicating {
            self.sync_gate.get_or_insert_with(|| Box::new(SyncGate::new(&self.lanes)));
        } else {
            self.sync_gate = None;
        }
        self.settings = settings;
    }

    pub(super) fn ready_count(&self) -> u64 {
        self.limits.map_or(self.lanes.ready().count, |limits| limits.visible_count(self.lanes.ready()))
    }

    /// With those that are unacknowledged, or waiting for something.
    pub(super) fn message_count(&self) -> u64 {
        self.ready_count() + self.lanes.held().count + self.dead_letters.kept()
    }

    /// Whether the queue is too full for `message`, after `before` others.
    pub(super) fn would_refuse(&self, message: &Message, before: Tally) -> bool {
        let mut ready = self.lanes.ready();
        ready += before;
        self.limits.is_some_and(|limits| limits.refuses(ready, message.payload().weight()))
    }

    /// Whether `message`, after `before` others, would push the oldest out.
    pub(super) fn would_displace(&self, message: &Message, mut before: Tally) -> bool {
        before += self.lanes.ready();
        self.limits.is_some_and(|limits| limits.displaces(before, message.payload().weight()))
    }

    /// Takes the message, unless it is a duplicate or the queue is full. `persists` says whether it is stored here.
    #[inline]
    pub(super) fn push(&mut self, publication: &mut Publication, persists: bool, now: Millis) {
        let parts = publication.message.parts();
        let is_deduplicated = self.settings.dedup_window.is_some() && publication.sender == Sender::Publisher;
        let id = is_deduplicated.then(|| Dedup::fingerprint(&self.settings, &parts, persists)).flatten();
        if let Some((dedup, _)) = self.dedup.as_ref().zip(id).filter(|(dedup, id)| dedup.contains(id)) {
            if persists {
                publication.durable_at = publication.durable_at.max(dedup.durable_at);
            }
            return self.drops.record(DropReason::Duplicate, Some(&self.name), Some(parts), now);
        }
        if self.limits.is_some() && publication.sender != Sender::Operator && !self.make_room(&publication.message, now)
        {
            publication.is_refused = true;
            self.counters.refused += 1;
            return;
        }
        if self.is_dead_on_arrival(publication.sender) {
            self.count_death(DeathReason::Expired);
            return self.drops.record(DropReason::Expired, Some(&self.name), Some(parts), now);
        }
        if let (Some(dedup), Some(id)) = (&mut self.dedup, id) {
            dedup.remember(id, persists);
        }
        // A priority would let a message overtake an earlier one of its key.
        let priority = if self.groups.is_some() { 0 } else { parts.priority };
        self.expiry.has_expiring_messages |= parts.ttl.is_some();
        self.lanes
            .for_priority(priority)
            .push(publication.message.payload().clone(), publication.body.filter(|_| persists));
        self.counters.published += 1;
    }

    /// Under a time to live of zero, a message cannot outlast a backlog that has been spared. RabbitMQ's classic queue
    /// then never takes it in, so it pushes none of that backlog out.
    #[inline]
    fn is_dead_on_arrival(&self, sender: Sender) -> bool {
        self.settings.message_ttl == Some(0)
            && self.queue_type == QueueType::Classic
            && !self.has_dead_letter_exchange()
            && sender != Sender::Operator
            && self.expiry.spares_some()
            && self.consumers.is_empty()
            && self.lanes.ready().count > 0
    }

    fn make_room(&mut self, message: &Message, now: Millis) -> bool {
        let is_full = |state: &Self| state.would_refuse(message, Default::default());
        // Consumers, or expiry, may take the earlier messages of this batch.
        if is_full(self) {
            self.deliver(now);
            self.expire(now);
        }
        if !is_full(self) {
            return true;
        }
        if self.settings.overflow == Overflow::RejectAndDeadLetter {
            self.count_death(DeathReason::MaxLength);
        }
        if self.settings.overflow == Overflow::RejectAndDeadLetter
            && self.has_dead_letter_exchange()
            && !self.dead_letters.is_full()
        {
            self.dead_letters.add(Corpse::Refused(message.clone()), DeathReason::MaxLength);
        } else {
            self.drops.record(DropReason::Overflow, Some(&self.name), Some(message.parts()), now);
        }
        false
    }

    #[inline]
    pub(super) fn settle(
        &mut self,
        ticket: Ticket,
        consumer: Option<ConsumerKey>,
        settlement: Settlement,
        now: Millis,
    ) {
        if let Some(consumer) = consumer {
            self.consumers.resume(consumer, 1);
        }
        self.counters.acked += u64::from(settlement == Settlement::Ack);
        match settlement {
            // On a stream, a settlement only gives credit.
            _ if self.stream.is_some() => {}
            Settlement::Ack => {
                if let Some(groups) = &mut self.groups {
                    groups.note_gone(ticket);
                }
                self.lanes.log_of(ticket).settle(ticket.seq());
            }
            Settlement::Discard => self.kill(ticket, DeathReason::Rejected, now),
            Settlement::Requeue(cause) => self.requeue(ticket, cause, now),
        }
    }

    fn requeue(&mut self, ticket: Ticket, cause: Return, now: Millis) {
        let log = self.lanes.log_of(ticket);
        let fate = self.counts_returns.then(|| Retries::fate(&self.settings, log.mark(ticket.seq()), cause, now));
        match fate.unwrap_or(Fate::Requeue(None)) {
            Fate::GiveUp => return self.kill(ticket, DeathReason::DeliveryLimit, now),
            Fate::Requeue(None) => {}
            Fate::Requeue(Some(mark)) => {
                log.set_mark(ticket.seq(), mark);
                if mark.not_before > now {
                    return self.retries.add(ticket, mark.not_before);
                }
            }
        }
        self.put_back(ticket);
    }

    fn put_back(&mut self, ticket: Ticket) {
        self.lanes.put_back(ticket);
        self.groups.iter_mut().for_each(|groups| groups.note_returned(ticket));
        // As in RabbitMQ, a quorum queue offers it to a consumer before the length limit counts it.
        self.is_untidy |= self.queue_type != QueueType::Quorum;
    }

    fn has_dead_letter_exchange(&self) -> bool {
        self.settings.dead_letter_exchange.is_some()
    }

    fn count_death(&mut self, reason: DeathReason) {
        self.counters.died[reason as usize] += 1;
        self.deaths.total(self.queue_type, self.settings.dead_letter_strategy(), reason).fetch_add(1, Relaxed);
    }

    /// Ends a held message's time in this queue.
    fn kill(&mut self, ticket: Ticket, reason: DeathReason, now: Millis) {
        self.count_death(reason);
        self.groups.iter_mut().for_each(|groups| groups.note_gone(ticket));
        if self.has_dead_letter_exchange() {
            return self.dead_letters.add(Corpse::Held(ticket), reason);
        }
        let log = self.lanes.log_of(ticket);
        self.drops.record(reason.as_drop(), Some(&self.name), log.resident(ticket.seq()).map(Parts::of), now);
        log.settle(ticket.seq());
    }

    /// Kills a ready message that has just been peeked at, unless that has to wait.
    fn kill_ready(&mut self, ticket: Ticket, reason: DeathReason, now: Millis) -> bool {
        if self.drops_left == 0 || self.dead_letters.is_full() {
            return false;
        }
        self.drops_left -= 1;
        self.lanes.take(ticket, true);
        self.kill(ticket, reason, now);
        true
    }

    /// Returns how many ready messages there were, and when their removal is durable.
    pub(super) fn purge(&mut self) -> (u64, Position) {
        let count = self.ready_count() + self.retries.len() as u64;
        self.retries.take_all().for_each(|ticket| self.put_back(ticket));
        self.lanes.forget_deadlines();
        let logs =
            self.lanes.all.iter_mut().map(|lane| &mut lane.log).chain(self.dead_letters.undeliverable.as_deref_mut());
        (count, logs.map(Log::purge).max().unwrap_or_default())
    }

    /// Does whatever the latest change has made possible, and returns when to look again.
    #[inline]
    pub(super) fn advance(&mut self, now: Millis) -> Millis {
        while let Some(ticket) = self.retries.pop_due(now) {
            self.put_back(ticket);
        }
        self.deliver(now);
        self.is_untidy = !self.drop_excess(now);
        let message_deadline = self.expire(now);
        let is_cut_short = std::mem::replace(&mut self.drops_left, DROPS_AT_ONCE) == 0;
        if is_cut_short {
            now
        } else {
            message_deadline.min(self.retries.next_due()).min(self.dead_letters.next_due(now))
        }
    }

    #[inline]
    fn deliver(&mut self, now: Millis) {
        if self.is_untidy {
            self.expire(now);
            if !self.drop_excess(now) {
                return;
            }
        }
        while self.lanes.front().is_some()
            && let Some(slot) = self.consumers.next()
            && let Poll::Ready(Some(ticket)) = self.next_deliverable(now)
        {
            if let Some((consumer, hold)) = self.consumers.claim(slot) {
                let delivery = self.take(ticket, consumer, hold);
                self.counters.delivered += u64::from(hold);
                self.counters.delivered_no_ack += u64::from(!hold);
                self.consumers.stage(slot, delivery);
            }
        }
    }

    /// `basic.get`, with how many are left. It waits rather than call a queue empty whose first message is on disk.
    ///
    /// `is_synced` is asked about the position that must be durable before that message is seen.
    pub(super) fn get(
        &mut self,
        consumer: ConsumerId,
        hold: bool,
        now: Millis,
        is_synced: impl FnOnce(Position) -> bool,
    ) -> Poll<Option<(Delivery, u64)>> {
        self.expiry.note_use(now);
        if !self.drop_excess(now) {
            return Poll::Pending;
        }
        let Some(ticket) = std::task::ready!(self.next_deliverable(now)) else {
            self.counters.got_empty += 1;
            return Poll::Ready(None);
        };
        if self.sync_gate.as_ref().is_some_and(|gate| !is_synced(gate.durable_at(ticket))) {
            return Poll::Pending;
        }
        let delivery = self.take(ticket, consumer, hold);
        self.counters.got += u64::from(hold);
        self.counters.got_no_ack += u64::from(!hold);
        // Messages that expired behind this one are not left.
        self.expire(now);
        Poll::Ready(Some((delivery, self.ready_count())))
    }

    /// The message that can go out now. Its body is in memory.
    #[inline]
    fn next_deliverable(&mut self, now: Millis) -> Poll<Option<Ticket>> {
        while let Some(lane) = self.lanes.front().filter(|_| !self.retries.is_full()) {
            let (ticket, payload) = match &mut self.groups {
                None => match self.lanes.all[lane].log.peek() {
                    Next::Ready((seq, payload)) => (Ticket::new(lane, seq), payload),
                    Next::Loading | Next::Nothing => return Poll::Pending,
                },
                Some(groups) => {
                    let Some(ticket) = std::task::ready!(groups.next(&mut self.lanes)) else { break };
                    let Next::Ready(payload) = self.lanes.log_of(ticket).fetch(ticket.seq()) else {
                        return Poll::Pending;
                    };
                    (ticket, payload)
                }
            };
            // Strictly, so that a time to live of zero still reaches a consumer that is ready for it.
            if self.expiry.applies(&self.settings) && self.expiry.message_deadline(&self.settings, payload) < now {
                if !self.kill_ready(ticket, DeathReason::Expired, now) {
                    return Poll::Pending;
                }
            } else if let Some(mark) = self.mark(ticket).filter(|mark| mark.not_before > now) {
                // It was waiting for a retry when the broker stopped.
                self.retries.add(ticket, mark.not_before);
                self.take_next(ticket, true);
            } else {
                return Poll::Ready(Some(ticket));
            }
        }
        Poll::Ready(None)
    }

    #[inline]
    fn mark(&mut self, ticket: Ticket) -> Option<Mark> {
        self.counts_returns.then(|| self.lanes.log_of(ticket).mark(ticket.seq()))
    }

    #[inline]
    fn take_next(&mut self, ticket: Ticket, hold: bool) -> Taken {
        if let Some(groups) = &mut self.groups {
            groups.note_taken(hold);
        }
        self.lanes.take(ticket, hold)
    }

    #[inline]
    fn take(&mut self, ticket: Ticket, consumer: ConsumerId, hold: bool) -> Delivery {
        let returns = self.mark(ticket).map_or(0, |mark| mark.returns);
        let Taken { payload, again } = self.take_next(ticket, hold);
        if let Some(gate) = &mut self.sync_gate {
            gate.note_taken(ticket);
        }
        self.counters.redelivered += u64::from(again);
        let annotation = if returns > 0 { Annotation::DeliveryCount(returns) } else { Annotation::None };
        Delivery { message: Message(payload), ticket, consumer, redelivered: again, annotation }
    }

    /// Returns whether the queue is now within its limit.
    #[inline]
    fn drop_excess(&mut self, now: Millis) -> bool {
        let Some(limits) = self.limits else { return true };
        while limits.must_drop_head(self.lanes.ready())
            && let Some(lane) = self.lanes.front()
        {
            let Next::Ready((seq, _)) = self.lanes.all[lane].log.peek() else { return false };
            if !self.kill_ready(Ticket::new(lane, seq), DeathReason::MaxLength, now) {
                return false;
            }
        }
        true
    }

    /// Removes expired messages from the front of each lane, and returns the next deadline that is known.
    #[inline]
    fn expire(&mut self, now: Millis) -> Millis {
        if !self.expiry.applies(&self.settings) {
            return NEVER;
        }
        let earliest = (0..self.lanes.all.len()).map(|lane| self.expire_lane(lane, now)).min().unwrap_or(NEVER);
        if self.lanes.ready().count == 0 && self.lanes.held().count == 0 {
            self.expiry.has_expiring_messages = false;
        }
        earliest
    }

    fn expire_lane(&mut self, index: usize, now: Millis) -> Millis {
        loop {
            let lane = &mut self.lanes.all[index];
            if let Some(deadline) = lane.front_deadline.filter(|deadline| *deadline > now) {
                return deadline;
            }
            let Next::Ready((seq, payload)) = lane.log.peek() else { return NEVER };
            let deadline = *lane.front_deadline.insert(self.expiry.message_deadline(&self.settings, payload));
            if deadline <= now && !self.kill_ready(Ticket::new(index, seq), DeathReason::Expired, now) {
                return NEVER;
            }
        }
    }
}
