//! What a queue decides. This is plain synchronous logic: it is given the time, and does no I/O.

use std::task::Poll;

use leveret_store::{BodyId, Next, Position};

use super::consumers::{ConsumerKey, Consumers};
use super::dead_letters::{Corpse, DeadLetters};
use super::death::Reason;
use super::expiry::Expiry;
use super::lanes::Lanes;
use super::limits::Limits;
use super::retries::{Fate, Retries, Return};
use super::settings::{Overflow, Settings};
use super::stream::Stream;
use super::{QueueType, Ticket};
use crate::{Annotation, ConsumerId, Delivery, Message, Millis, NEVER, QueueCounters};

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
    pub(super) queue_type: QueueType,
    pub(super) settings: Settings,
    pub(super) lanes: Lanes,
    pub(super) consumers: Consumers,
    pub(super) expiry: Expiry,
    pub(super) retries: Retries,
    pub(super) dead_letters: DeadLetters,
    pub(super) stream: Option<Box<Stream>>,
    pub(super) counters: QueueCounters,
    limits: Option<Limits>,
    counts_returns: bool,
    /// Whether the queue may have been over its limit before the latest publish. Then dropping comes before delivery.
    may_be_over_limit: bool,
    drops_left: u32,
}

impl State {
    pub(super) fn new(queue_type: QueueType, settings: Settings, lanes: Lanes, now: Millis) -> Self {
        let mut state = Self {
            queue_type,
            consumers: Consumers::new(settings.single_active_consumer, queue_type == QueueType::Quorum),
            settings: Settings::default(),
            expiry: Expiry::new(lanes.ready().count > 0, now),
            lanes,
            retries: Retries::default(),
            dead_letters: DeadLetters::default(),
            stream: None,
            counters: QueueCounters::default(),
            limits: None,
            counts_returns: false,
            may_be_over_limit: false,
            drops_left: DROPS_AT_ONCE,
        };
        state.configure(settings, now);
        state
    }

    pub(super) fn configure(&mut self, settings: Settings, now: Millis) {
        self.limits = Limits::of(&settings, self.queue_type);
        self.counts_returns = Retries::are_counted(&settings, self.queue_type);
        self.may_be_over_limit = true;
        self.lanes.forget_deadlines();
        self.lanes.all[0].log.limit_segment_bytes(settings.segment_bytes.unwrap_or(u64::MAX));
        if settings.unused_ttl != self.settings.unused_ttl {
            self.expiry.note_use(now);
        }
        self.settings = settings;
    }

    pub(super) fn ready_count(&self) -> u64 {
        self.limits.map_or(self.lanes.ready().count, |limits| limits.visible_count(self.lanes.ready()))
    }

    /// Whether the queue is too full for `message`, after `before` others.
    pub(super) fn would_refuse(&self, message: &Message, before: leveret_store::Tally) -> bool {
        let mut ready = self.lanes.ready();
        ready += before;
        self.limits.is_some_and(|limits| limits.refuses(ready, message.payload().weight()))
    }

    /// Returns whether the queue took the message.
    #[inline]
    pub(super) fn push(&mut self, message: &Message, body: Option<BodyId>, now: Millis) -> bool {
        if self.limits.is_some() && !self.make_room(message, now) {
            return false;
        }
        let parts = message.parts();
        self.expiry.has_expiring_messages |= parts.ttl.is_some();
        self.lanes.for_priority(parts.priority).push(message.payload().clone(), body);
        self.counters.published += 1;
        true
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
        if self.settings.overflow == Overflow::RejectAndDeadLetter
            && self.has_dead_letter_exchange()
            && !self.dead_letters.is_full()
        {
            self.dead_letters.add(Corpse::Refused(message.clone()), Reason::MaxLength);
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
            Settlement::Ack => self.lanes.log_of(ticket).settle(ticket.seq()),
            Settlement::Discard => self.kill(ticket, Reason::Rejected),
            Settlement::Requeue(cause) => self.requeue(ticket, cause, now),
        }
    }

    fn requeue(&mut self, ticket: Ticket, cause: Return, now: Millis) {
        let log = self.lanes.log_of(ticket);
        let fate = self.counts_returns.then(|| Retries::fate(&self.settings, log.mark(ticket.seq()), cause, now));
        match fate.unwrap_or(Fate::Requeue(None)) {
            Fate::GiveUp => return self.kill(ticket, Reason::DeliveryLimit),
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
        self.may_be_over_limit = true;
    }

    fn has_dead_letter_exchange(&self) -> bool {
        self.settings.dead_letter_exchange.is_some()
    }

    /// Ends a held message's time in this queue.
    fn kill(&mut self, ticket: Ticket, reason: Reason) {
        if self.has_dead_letter_exchange() {
            self.dead_letters.add(Corpse::Held(ticket), reason);
        } else {
            self.lanes.log_of(ticket).settle(ticket.seq());
        }
    }

    /// Kills the message that has just been peeked at, unless that has to wait.
    fn kill_front(&mut self, lane: usize, reason: Reason) -> bool {
        if self.drops_left == 0 || self.dead_letters.is_full() {
            return false;
        }
        self.drops_left -= 1;
        let seq = self.lanes.take(lane, true).seq;
        self.kill(Ticket::new(lane, seq), reason);
        true
    }

    /// Returns how many ready messages there were, and when their removal is durable.
    pub(super) fn purge(&mut self) -> (u64, Position) {
        let count = self.ready_count() + self.retries.len() as u64;
        self.retries.take_all().for_each(|ticket| self.lanes.put_back(ticket));
        self.lanes.forget_deadlines();
        (count, self.lanes.all.iter_mut().map(|lane| lane.log.purge()).max().unwrap_or_default())
    }

    /// Does whatever the latest change has made possible, and returns when to look again.
    #[inline]
    pub(super) fn advance(&mut self, now: Millis) -> Millis {
        while let Some(ticket) = self.retries.pop_due(now) {
            self.put_back(ticket);
        }
        self.deliver(now);
        self.may_be_over_limit = !self.drop_excess();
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
        if self.may_be_over_limit && !self.drop_excess() {
            return;
        }
        while self.lanes.front().is_some()
            && let Some(slot) = self.consumers.next()
            && let Poll::Ready(Some(lane)) = self.next_deliverable(now)
        {
            let (lanes, counters, counts_returns) = (&mut self.lanes, &mut self.counters, self.counts_returns);
            self.consumers.deliver(slot, |consumer, hold| {
                let delivery = take(lanes, lane, consumer, hold, counts_returns);
                counters.delivered += 1;
                counters.redelivered += u64::from(delivery.redelivered);
                delivery
            });
        }
    }

    /// `basic.get`. It waits rather than call a queue empty whose first message is on disk.
    pub(super) fn get(&mut self, consumer: ConsumerId, hold: bool, now: Millis) -> Poll<Option<Delivery>> {
        self.expiry.note_use(now);
        if !self.drop_excess() {
            return Poll::Pending;
        }
        let lane = std::task::ready!(self.next_deliverable(now));
        let delivery = lane.map(|lane| take(&mut self.lanes, lane, consumer, hold, self.counts_returns));
        self.counters.delivered += u64::from(delivery.is_some());
        self.counters.redelivered += u64::from(delivery.as_ref().is_some_and(|delivery| delivery.redelivered));
        Poll::Ready(delivery)
    }

    /// The lane whose first message can go out now.
    #[inline]
    fn next_deliverable(&mut self, now: Millis) -> Poll<Option<usize>> {
        while let Some(lane) = self.lanes.front().filter(|_| !self.retries.is_full()) {
            let log = &mut self.lanes.all[lane].log;
            let Next::Ready((seq, payload)) = log.peek() else { return Poll::Pending };
            // Strictly, so that a time to live of zero still reaches a consumer that is ready for it.
            if self.expiry.applies(&self.settings) && Expiry::message_deadline(&self.settings, payload) < now {
                if !self.kill_front(lane, Reason::Expired) {
                    return Poll::Pending;
                }
            } else if self.counts_returns && log.mark(seq).not_before > now {
                // It was waiting for a retry when the broker stopped.
                self.retries.add(Ticket::new(lane, seq), log.mark(seq).not_before);
                self.lanes.take(lane, true);
            } else {
                return Poll::Ready(Some(lane));
            }
        }
        Poll::Ready(None)
    }

    /// Returns whether the queue is now within its limit.
    #[inline]
    fn drop_excess(&mut self) -> bool {
        let Some(limits) = self.limits else { return true };
        while limits.must_drop_head(self.lanes.ready())
            && let Some(lane) = self.lanes.front()
        {
            if !matches!(self.lanes.all[lane].log.peek(), Next::Ready(_)) || !self.kill_front(lane, Reason::MaxLength) {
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
            let Next::Ready((_, payload)) = lane.log.peek() else { return NEVER };
            let deadline = *lane.front_deadline.insert(Expiry::message_deadline(&self.settings, payload));
            if deadline <= now && !self.kill_front(index, Reason::Expired) {
                return NEVER;
            }
        }
    }
}

#[inline]
fn take(lanes: &mut Lanes, lane: usize, consumer: ConsumerId, hold: bool, counts_returns: bool) -> Delivery {
    let log = &mut lanes.all[lane].log;
    let returns = match counts_returns.then(|| log.peek()) {
        Some(Next::Ready((seq, _))) => log.mark(seq).returns,
        _ => 0,
    };
    let taken = lanes.take(lane, hold);
    Delivery {
        message: Message(taken.payload),
        ticket: Ticket::new(lane, taken.seq),
        consumer,
        redelivered: taken.again,
        annotation: if returns > 0 { Annotation::DeliveryCount(returns) } else { Annotation::None },
    }
}
