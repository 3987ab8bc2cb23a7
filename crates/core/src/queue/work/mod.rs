//! A work queue: each message goes to one consumer, and leaves when it is acknowledged.
//!
//! [`WorkQueue`] decides the order in which things happen: what is let in, what is removed, and what goes out next.
//! Each of those concerns is a type of its own.

mod activity;
pub(crate) mod dead_letters;
mod expiry;
pub(super) mod key_order;
pub(super) mod length_limit;
pub(super) mod messages;
mod priority_logs;
mod retries;
mod sync_gate;

use std::task::Poll;

use leveret_store::{BodyId, Millis, Position, Purged, Store, Taken, Tally, Timestamp};

use crate::model::death::DeathReason;
use crate::model::delivery::{AddedHeader, ConsumerId, Delivery, EntryId, Settlement};
use crate::model::effects::Effects;
use crate::model::message::Message;
use crate::model::publication::{Publication, Sender};
use crate::model::queue_settings::{QueueSettings, TtlReach};
use crate::model::queue_spec::{EarlierTtl, QueueRecord};
use crate::model::queue_type::QueueType;
use crate::queue::base::{LogOpener, QueueBase};
use crate::queue::consumers::Claim;
use crate::queue::state::Getter;
use crate::queue::work::activity::Activity;
use crate::queue::work::expiry::Expiry;
use crate::queue::work::length_limit::LengthLimit;
use crate::queue::work::messages::Messages;
use crate::queue::work::sync_gate::SyncGate;
use crate::runtime::drops::DropReason;
use crate::turn::Slice;

pub(in crate::queue) struct WorkQueue {
    pub(super) messages: Messages,
    pub(super) expiry: Expiry,
    pub(super) activity: Activity,
    limit: Option<LengthLimit>,
    sync_gate: Option<Box<SyncGate>>,
    /// Whether something other than a publish may have left messages that are expired or over the limit. Those go
    /// before anything is delivered, whereas a new message gets its chance with a consumer first.
    must_remove_first: bool,
}

impl WorkQueue {
    pub(super) fn open(record: &QueueRecord, logs: &LogOpener, settings: &QueueSettings, now: Timestamp) -> Self {
        let messages = Messages::open(record, logs);
        let mut queue = Self {
            expiry: Expiry::new(record.earlier_ttls.clone(), messages.logs.ready().count > 0, now),
            messages,
            activity: Activity::new(now),
            limit: None,
            sync_gate: None,
            must_remove_first: false,
        };
        queue.configure(record.queue_type, settings);
        queue
    }

    /// `base` still has the old settings.
    pub(super) fn reconfigure(&mut self, base: &QueueBase, new: &QueueSettings, reach: TtlReach, now: Timestamp) {
        self.expiry.reconfigure(&base.settings, new, self.spares_backlog(reach), now);
        self.configure(base.queue_type, new);
    }

    /// What [`Expiry::earlier_ttls`] would be if the queue got these settings now.
    pub(super) fn earlier_ttls_under(
        &self,
        base: &QueueBase,
        new: &QueueSettings,
        reach: TtlReach,
        now: Timestamp,
    ) -> Vec<EarlierTtl> {
        let mut expiry = self.expiry.clone();
        expiry.reconfigure(&base.settings, new, self.spares_backlog(reach), now);
        expiry.earlier_ttls().into()
    }

    fn spares_backlog(&self, reach: TtlReach) -> bool {
        reach == TtlReach::LaterMessages && self.message_count() > 0
    }

    fn configure(&mut self, queue_type: QueueType, settings: &QueueSettings) {
        self.limit = LengthLimit::of(settings, queue_type);
        self.must_remove_first = true;
        self.messages.configure(queue_type, settings);
        if queue_type == QueueType::Quorum || settings.dedup_window.is_some() {
            self.sync_gate.get_or_insert_with(|| Box::new(SyncGate::new(&self.messages.logs)));
        } else {
            self.sync_gate = None;
        }
    }

    /// The count leaves out messages beyond the length limit, which are as good as gone.
    pub(super) fn ready(&self) -> Tally {
        let ready = self.messages.logs.ready();
        Tally { count: self.limit.map_or(ready.count, |limit| limit.visible_count(ready)), ..ready }
    }

    /// With those that are unacknowledged, or waiting for something.
    pub(super) fn message_count(&self) -> u64 {
        self.ready().count + self.messages.logs.unacked().count + self.messages.dead_letters.kept()
    }

    /// Marks as refused the messages that would not fit. One that an operator moves must not push another out either.
    pub(super) fn foresee_refusals(&self, batch: &mut [Publication], indices: impl Iterator<Item = usize>) {
        let Some(limit) = self.limit else { return };
        let mut ready = self.messages.logs.ready();
        for index in indices {
            let publication = &mut batch[index];
            let body_bytes = publication.message.payload().body_bytes();
            let would_displace = publication.sender == Sender::Operator && limit.displaces(ready, body_bytes);
            publication.is_refused |= would_displace || limit.refuses(ready, body_bytes);
            if !publication.is_refused {
                ready += Tally { count: 1, body_bytes: body_bytes.into() };
            }
        }
    }

    /// Returns whether the message was taken. `body` is where the journal has it, if it is stored here.
    #[inline]
    pub(super) fn push(
        &mut self,
        base: &mut QueueBase,
        publication: &mut Publication,
        body: Option<BodyId>,
        now: Timestamp,
    ) -> bool {
        let Publication { message, sender, .. } = publication;
        if let Some(limit) = self.limit
            && *sender != Sender::Operator
            && !self.make_room(base, limit, message, now)
        {
            self.messages.turn_away(base, message, now);
            publication.is_refused = true;
            return false;
        }
        let parts = message.parts();
        if self.is_dead_on_arrival(base, *sender) {
            base.count_death(DeathReason::Expired);
            base.record_drop(DropReason::Expired, Some(parts), now);
            return false;
        }
        self.expiry.note_arrival(&parts);
        self.messages.push(message, parts.priority, body);
        true
    }

    /// A queue's time to live may have been lowered to zero while its backlog keeps the old one. A new message would
    /// expire behind that backlog. RabbitMQ's classic queue drops it at once, so that it pushes no older message out.
    #[inline]
    fn is_dead_on_arrival(&self, base: &QueueBase, sender: Sender) -> bool {
        base.settings.message_ttl == Some(Millis::ZERO)
            && base.queue_type == QueueType::Classic
            && !base.has_dead_letter_exchange()
            && sender != Sender::Operator
            && !self.expiry.earlier_ttls().is_empty()
            && base.consumers.is_empty()
            && self.messages.logs.ready().count > 0
    }

    /// Returns whether there is room for the message.
    fn make_room(&mut self, base: &mut QueueBase, limit: LengthLimit, message: &Message, now: Timestamp) -> bool {
        let has_room = |queue: &Self| !limit.refuses(queue.messages.logs.ready(), message.payload().body_bytes());
        if has_room(self) {
            return true;
        }
        // Consumers, or expiry, may take the earlier messages of this batch.
        if !base.consumers.is_paused() {
            self.dispatch(base, now);
        }
        self.expiry.remove_expired(&mut self.messages, base, now);
        has_room(self)
    }

    #[inline]
    pub(super) fn settle(&mut self, base: &mut QueueBase, entry: EntryId, how: Settlement, now: Timestamp) {
        match how {
            Settlement::Ack => self.messages.ack(entry),
            Settlement::Discard => self.messages.give_up(base, entry, DeathReason::Rejected, now),
            Settlement::Requeue(cause) => {
                if self.messages.requeue(base, entry, cause, now) {
                    self.note_put_back(base);
                }
            }
        }
    }

    /// As in RabbitMQ, a quorum queue offers such a message to a consumer before the length limit counts it.
    fn note_put_back(&mut self, base: &QueueBase) {
        self.must_remove_first |= base.queue_type != QueueType::Quorum;
    }

    /// Returns how many ready messages there were, counting those that wait for a retry, and what each log has lost.
    pub(super) fn purge(&mut self) -> (u64, Vec<Purged>) {
        (self.ready().count + self.messages.retries.len(), self.messages.purge())
    }

    /// Does whatever the latest change has made possible, and journals it. Returns when to look again.
    #[inline]
    pub(super) fn advance(&mut self, base: &mut QueueBase, effects: &mut Effects, now: Timestamp) -> Timestamp {
        while !base.slice.is_over()
            && let Some(entry) = self.messages.retries.pop_due(now)
        {
            self.messages.put_back(entry);
            self.note_put_back(base);
        }
        let mut next_expiry = Timestamp::NEVER;
        // The change that ends a pause does all of this.
        if !base.consumers.is_paused() {
            self.dispatch(base, now);
            self.must_remove_first = !self.remove_excess(base, now);
            next_expiry = self.expiry.remove_expired(&mut self.messages, base, now);
        }
        self.messages.rewind(base);
        let next_due = self.messages.next_due(base, now);
        self.messages.journal_changes(effects, !base.consumers.is_empty());
        self.activity.note_change(self.messages.logs.front().is_none(), now);
        next_expiry.min(next_due).min(self.expiry.queue_deadline(base))
    }

    /// Everything has been journalled, and will be durable at `position`. Returns when the deliveries may be sent.
    #[inline]
    pub(super) fn note_journalled(&mut self, position: Position, store: &Store) -> Position {
        let gate = self.sync_gate.as_mut();
        let stored_at = gate.map(|gate| gate.note_journalled(&self.messages.logs, position, store.synced()));
        stored_at.unwrap_or_default().max(self.messages.logs.deliverable_at())
    }

    /// Returns whether the queue is now within its limit.
    #[inline]
    fn remove_excess(&mut self, base: &mut QueueBase, now: Timestamp) -> bool {
        self.limit.is_none_or(|limit| limit.remove_excess(&mut self.messages, base, now))
    }

    /// Gives messages to consumers for as long as there are both.
    #[inline]
    fn dispatch(&mut self, base: &mut QueueBase, now: Timestamp) {
        if self.must_remove_first {
            self.expiry.remove_expired(&mut self.messages, base, now);
            if !self.remove_excess(base, now) {
                return;
            }
        }
        // A new message meets a consumer that is ready for it at once, whatever that costs. Otherwise it could expire, or
        // push another out, only because the broker is busy.
        let mut owed = std::mem::take(&mut base.requests).saturating_sub(self.deliver_within_slice(base, now));
        while owed > 0 && base.slice.is_over() {
            base.slice = Slice::usual();
            let delivered = self.deliver_within_slice(base, now);
            owed = if delivered == 0 { 0 } else { owed.saturating_sub(delivered) };
        }
    }

    /// Returns how many messages it has delivered.
    #[inline]
    fn deliver_within_slice(&mut self, base: &mut QueueBase, now: Timestamp) -> u32 {
        let mut delivered = 0;
        while self.messages.logs.front().is_some()
            && let Some(slot) = base.consumers.next(base.slice)
            && let Poll::Ready(Some(entry)) = self.next_deliverable(base, now)
        {
            if let Some(Claim { consumer, needs_ack }) = base.consumers.claim(slot) {
                let delivery = self.take(base, entry, consumer, needs_ack);
                base.counters.delivered += u64::from(needs_ack);
                base.counters.delivered_no_ack += u64::from(!needs_ack);
                base.consumers.stage(slot, delivery);
                delivered += 1;
            }
        }
        delivered
    }

    /// `basic.get`, with how many are left. It waits rather than call a queue empty whose first message is on disk.
    pub(super) fn get(
        &mut self,
        base: &mut QueueBase,
        getter: &Getter<'_>,
        store: &Store,
        now: Timestamp,
    ) -> Poll<Option<(Delivery, u64)>> {
        self.expiry.note_use(now);
        if !self.remove_excess(base, now) {
            return Poll::Pending;
        }
        let Some(entry) = std::task::ready!(self.next_deliverable(base, now)) else {
            base.counters.got_empty += 1;
            return Poll::Ready(None);
        };
        let stored_at = self.sync_gate.as_ref().map(|gate| gate.durable_at(entry)).unwrap_or_default();
        let position = stored_at.max(self.messages.logs.log_of(entry).prepare_delivery(entry.seq()));
        if position > store.synced() {
            store.wake_when_synced(position, getter.waker);
            return Poll::Pending;
        }
        let delivery = self.take(base, entry, getter.consumer, getter.needs_ack);
        base.counters.got += u64::from(getter.needs_ack);
        base.counters.got_no_ack += u64::from(!getter.needs_ack);
        // Messages that expired behind this one do not count as left.
        self.expiry.remove_expired(&mut self.messages, base, now);
        Poll::Ready(Some((delivery, self.ready().count)))
    }

    /// The message that can go out now, whose body is in memory.
    #[inline]
    fn next_deliverable(&mut self, base: &mut QueueBase, now: Timestamp) -> Poll<Option<EntryId>> {
        while let Some((entry, payload)) = std::task::ready!(self.messages.peek(base)) {
            // Strictly, so that a time to live of zero still reaches a consumer that is ready for it.
            if self.expiry.applies(&base.settings) && self.expiry.message_deadline(&base.settings, payload) < now {
                if !self.messages.give_up_ready(base, entry, DeathReason::Expired, now) {
                    return Poll::Pending;
                }
            } else if !self.messages.resume_retry(entry, now) {
                return Poll::Ready(Some(entry));
            }
        }
        Poll::Ready(None)
    }

    #[inline]
    fn take(&mut self, base: &mut QueueBase, entry: EntryId, consumer: ConsumerId, needs_ack: bool) -> Delivery {
        let returns = self.messages.delivery_count(entry).returns;
        let Taken { payload, redelivered } = self.messages.deliver(entry, needs_ack);
        if let Some(gate) = &mut self.sync_gate {
            gate.note_taken(entry);
        }
        base.counters.redelivered += u64::from(redelivered);
        let added_header = if returns > 0 { AddedHeader::DeliveryCount(returns) } else { AddedHeader::None };
        Delivery { message: Message(payload), entry, consumer, redelivered, added_header }
    }
}
