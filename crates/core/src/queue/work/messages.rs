//! Where each of a work queue's messages is, and its moves from one place to the next.
//!
//! A message is ready, or it is unacknowledged. The second covers a message that a consumer has, one that waits for a
//! retry, and one that is on its way to the dead-letter exchange.

use std::task::Poll;

use leveret_store::{BodyId, DeliveryCount, Log, Next, Payload, Purged, Taken, Timestamp};
use leveret_store::{MemoryUse, Millis};

use crate::model::death::DeathReason;
use crate::model::delivery::{EntryId, RequeueCause};
use crate::model::effects::Effects;
use crate::model::message::{Message, MessageParts};
use crate::model::queue_settings::{Overflow, QueueSettings, RetryWhen};
use crate::model::queue_spec::QueueRecord;
use crate::model::queue_type::QueueType;
use crate::queue::base::{LogOpener, QueueBase};
use crate::queue::work::dead_letters::{DeadLetter, DeadLetters};
use crate::queue::work::key_order::KeyOrder;
use crate::queue::work::priority_logs::PriorityLogs;
use crate::queue::work::retries::{Retries, count_return};
use crate::runtime::drops::DropReason;
use crate::turn;

/// A log keeps this many requeued messages at hand. Each costs memory, so any more go back to where they came from.
const MOST_ASIDE: usize = 4096;
const MEMORY_POLL: Millis = Millis::new(100);

pub(in crate::queue) struct Messages {
    pub(in crate::queue) logs: PriorityLogs,
    pub(in crate::queue) key_order: Option<Box<KeyOrder>>,
    pub(in crate::queue) retries: Retries,
    pub(in crate::queue) dead_letters: DeadLetters,
    /// Counting a return costs a journal record, so it is done only where something needs it.
    counts_returns: bool,
    /// Whether there may be something for [`Self::rewind`] to do.
    has_put_back: bool,
}

impl Messages {
    pub(super) fn open(record: &QueueRecord, opener: &LogOpener) -> Self {
        let logs = PriorityLogs::new(record.message_logs().map(|id| opener.open(id)), record.queue_type);
        let undeliverable = Some(record.undeliverable_log()).filter(|id| opener.store.has_recovered(*id));
        Self {
            logs,
            key_order: None,
            retries: Retries::default(),
            dead_letters: DeadLetters::new(undeliverable.map(|id| Box::new(opener.open(id)))),
            counts_returns: false,
            has_put_back: false,
        }
    }

    pub(super) fn configure(&mut self, queue_type: QueueType, settings: &QueueSettings) {
        self.counts_returns = queue_type == QueueType::Quorum
            || settings.delivery_limit.is_some()
            || settings.retry_when != RetryWhen::Never;
        self.logs.forget_fronts();
        if settings.group_header.as_ref() != self.key_order.as_ref().map(|order| &order.header) {
            self.key_order = settings.group_header.clone().map(|header| Box::new(KeyOrder::new(header)));
        }
    }

    #[inline]
    pub(super) fn push(&mut self, message: &Message, priority: u8, body: Option<BodyId>) {
        // A priority would let a message overtake an earlier one of its key.
        let priority = if self.key_order.is_some() { 0 } else { priority };
        self.logs.for_priority(priority).push(message.payload().clone(), body);
    }

    /// For a message that the queue is too full for.
    pub(super) fn turn_away(&mut self, base: &mut QueueBase, message: &Message, now: Timestamp) {
        base.counters.refused += 1;
        if base.settings.overflow == Overflow::RejectAndDeadLetter {
            base.count_death(DeathReason::MaxLength);
            if base.has_dead_letter_exchange() && !self.dead_letters.is_full() {
                return self.dead_letters.add(DeadLetter::Refused(message.clone()), DeathReason::MaxLength);
            }
        }
        base.record_drop(DropReason::Overflow, Some(message.parts()), now);
    }

    #[inline]
    fn has_too_many_retries(&self, base: &QueueBase) -> bool {
        base.has_too_many(MemoryUse::Unacked, self.retries.len() as usize)
    }

    /// The ready message whose turn it is. Pending while it is being read from disk, or has to wait for a later turn.
    #[inline]
    pub(super) fn peek(&mut self, base: &QueueBase) -> Poll<Option<(EntryId, &Payload)>> {
        let has_room = !self.retries.is_full() && !self.has_too_many_retries(base);
        let Some(level) = self.logs.front().filter(|_| has_room && !base.slice.is_over()) else {
            return if base.slice.is_over() { Poll::Pending } else { Poll::Ready(None) };
        };
        let Some(key_order) = &mut self.key_order else {
            return self.logs.peek(level).map_or(Poll::Pending, |first| Poll::Ready(Some(first)));
        };
        let Some(entry) = std::task::ready!(key_order.next(&mut self.logs, base)) else { return Poll::Ready(None) };
        match self.logs.log_of(entry).fetch(entry.seq()) {
            Next::Ready(payload) => Poll::Ready(Some((entry, payload))),
            Next::Loading | Next::Nothing => Poll::Pending,
        }
    }

    /// Delivers the message that [`Self::peek`] has just shown. Unless it `needs_ack`, it is gone at once.
    #[inline]
    pub(super) fn deliver(&mut self, entry: EntryId, needs_ack: bool) -> Taken {
        self.for_taking(entry, needs_ack).deliver(entry.seq(), needs_ack)
    }

    #[inline]
    fn for_taking(&mut self, entry: EntryId, needs_ack: bool) -> &mut Log {
        if let Some(key_order) = &mut self.key_order {
            key_order.note_taken(needs_ack);
        }
        self.logs.for_taking(entry)
    }

    #[inline(always)]
    pub(super) fn delivery_count(&mut self, entry: EntryId) -> DeliveryCount {
        if self.counts_returns { self.logs.log_of(entry).delivery_count(entry.seq()) } else { DeliveryCount::default() }
    }

    /// If the message that has just been peeked at was waiting for a retry when the broker stopped, it waits on.
    #[inline]
    pub(super) fn resume_retry(&mut self, entry: EntryId, now: Timestamp) -> bool {
        let not_before = self.delivery_count(entry).not_before;
        if not_before > now {
            turn::spend(4);
            self.retries.add(entry, not_before);
            self.for_taking(entry, true).take(entry.seq(), true);
        }
        not_before > now
    }

    #[inline]
    pub(super) fn ack(&mut self, entry: EntryId) {
        if let Some(key_order) = &mut self.key_order {
            key_order.note_gone(entry);
        }
        self.logs.log_of(entry).settle(entry.seq());
    }

    /// Returns whether the message is ready again. If not, it waits for a retry or has passed its delivery limit.
    pub(super) fn requeue(
        &mut self,
        base: &mut QueueBase,
        entry: EntryId,
        cause: RequeueCause,
        now: Timestamp,
    ) -> bool {
        if self.counts_returns && cause != RequeueCause::Blameless {
            let log = self.logs.log_of(entry);
            let Some(count) = count_return(&base.settings, log.delivery_count(entry.seq()), cause, now) else {
                self.give_up(base, entry, DeathReason::DeliveryLimit, now);
                return false;
            };
            log.set_delivery_count(entry.seq(), count);
            if count.not_before > now {
                self.retries.add(entry, count.not_before);
                return false;
            }
        }
        self.put_back(entry);
        true
    }

    /// Makes an unacknowledged message ready again, in its old place.
    pub(super) fn put_back(&mut self, entry: EntryId) {
        turn::spend(2);
        self.logs.put_back(entry);
        self.has_put_back = true;
        if let Some(key_order) = &mut self.key_order {
            key_order.note_returned(entry);
        }
    }

    /// Dead-letters or drops an unacknowledged message.
    pub(super) fn give_up(&mut self, base: &mut QueueBase, entry: EntryId, reason: DeathReason, now: Timestamp) {
        turn::spend(2);
        base.count_death(reason);
        if let Some(key_order) = &mut self.key_order {
            key_order.note_gone(entry);
        }
        if base.has_dead_letter_exchange() {
            return self.dead_letters.add(DeadLetter::InQueue(entry), reason);
        }
        let log = self.logs.log_of(entry);
        base.record_drop(reason.into(), log.resident(entry.seq()).map(MessageParts::of), now);
        log.settle(entry.seq());
    }

    /// Likewise for a ready message that has just been peeked at. Returns false if that has to wait for a later turn.
    pub(super) fn give_up_ready(
        &mut self,
        base: &mut QueueBase,
        entry: EntryId,
        reason: DeathReason,
        now: Timestamp,
    ) -> bool {
        if base.slice.is_over() || self.dead_letters.is_full() {
            return false;
        }
        self.logs.for_taking(entry).take(entry.seq(), true);
        self.give_up(base, entry, reason, now);
        true
    }

    /// Removes all but what consumers have and what is being dead-lettered.
    pub(super) fn purge(&mut self) -> Vec<Purged> {
        for entry in self.retries.take_all() {
            self.put_back(entry);
        }
        self.logs.purge().chain(self.dead_letters.undeliverable_log().map(Log::purge)).collect()
    }

    /// Lets a flood of requeued messages leave memory. Order per key needs them where they are.
    #[inline]
    pub(super) fn rewind(&mut self, base: &QueueBase) {
        if self.has_put_back && self.key_order.is_none() {
            let is_short = base.account.room(MemoryUse::SetAside) < base.account.limit(MemoryUse::SetAside) / 2;
            let has_many = |log: &Log| log.aside().len() > if is_short { 0 } else { MOST_ASIDE };
            for log in self.logs.iter_mut().filter(|log| has_many(log)) {
                log.rewind(|log| {
                    turn::spend(1);
                    has_many(log) && !base.slice.is_over()
                });
            }
            self.has_put_back = self.logs.iter().any(has_many);
        }
    }

    /// When a retry or a dead letter is due, or it is time to look for memory again.
    #[inline]
    pub(super) fn next_due(&self, base: &QueueBase, now: Timestamp) -> Timestamp {
        let next_look = if self.has_too_many_retries(base) { now + MEMORY_POLL } else { Timestamp::NEVER };
        self.retries.next_due().min(self.dead_letters.next_due(now)).min(next_look)
    }

    #[inline]
    pub(super) fn journal_changes(&mut self, effects: &mut Effects, has_consumers: bool) {
        self.logs.journal_changes(effects, has_consumers);
        if let Some(log) = self.dead_letters.undeliverable_log() {
            effects.journal_changes(log, false);
        }
    }

    pub(in crate::queue) fn into_logs(self) -> Vec<Log> {
        self.logs.into_logs().chain(self.dead_letters.into_log()).collect()
    }
}
