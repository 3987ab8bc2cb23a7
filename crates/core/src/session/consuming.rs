//! The consuming side of a channel: its consumers, the tags of their deliveries, and acks.
//!
//! Deliveries come out of the session's [`Inbox`], go through [`Consuming::deliver`] for their tags, and are handed to
//! [`Outlet::send`]. Settlements gather until [`Consuming::flush_settlements`] gives them to their queues in one batch.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use foldhash::HashSet;
use leveret_codec::{Exception, ReplyCode};
use leveret_store::{Charge, MemoryUse, Millis, Position, Timestamp};

use crate::model::arguments::Arguments;
use crate::model::delivery::{ConsumerId, Delivery, DeliveryTag, RequeueCause, Settlement};
use crate::model::names::{Kind, Name, generate_name, refusal};
use crate::model::permission::Right;
use crate::queue::consumers::ConsumerSpec;
use crate::queue::deletion::DeleteCondition;
use crate::queue::hand_over::HandOverPause;
use crate::routing::reply::{REPLY_QUEUE, ReplyAddress};
use crate::runtime::channel::ChannelHandle;
use crate::runtime::counters::Counter;
use crate::runtime::mailbox::DeliveryBatch;
use crate::session::consumer_table::{ChannelConsumer, ConsumerTable, REPLY_SLOT};
use crate::session::inbox::Inbox;
use crate::session::unacked::{PendingSettlement, Unacked};
use crate::session::{OpenChannel, Session};
use crate::turn;
use crate::vhost::mover::Mover;

/// A busy channel is searched for deliveries that have timed out at most this many times in one timeout.
const CHECKS_PER_TIMEOUT: u64 = 16;

/// Where deliveries go, and what else the channels of a session share during one turn.
pub struct Outlet<'a, Sender> {
    /// The session that the channel is in.
    pub session: &'a Session,
    /// That session's inbox.
    pub inbox: &'a mut Inbox,
    /// Read once for the whole turn.
    pub now: Timestamp,
    /// Is given each delivery that is to go out, with its consumer's tag and its own.
    pub send: Sender,
}

/// What `basic.consume` asks for.
pub struct ConsumeRequest<'a> {
    /// The queue's name, or [`REPLY_QUEUE`].
    pub queue: &'a str,
    /// Empty for one that the broker is to make up.
    pub tag: &'a str,
    /// Whether a delivery counts as acknowledged as it is sent.
    pub no_ack: bool,
    /// Whether it must be the queue's only consumer.
    pub exclusive: bool,
    /// Such as `x-priority`.
    pub arguments: Arguments,
}

/// The answer to `basic.get`.
pub struct Got {
    /// To settle it with.
    pub tag: DeliveryTag,
    /// The message.
    pub delivery: Delivery,
    /// How many are still ready in the queue.
    pub messages_left: u64,
}

/// A consumer that has held a delivery for too long.
pub struct TimedOut {
    /// For [`Consuming::revoke_timed_out`].
    pub slot: u16,
    /// The queue that it consumes from.
    pub queue: Name,
    /// The limit that it has passed.
    pub timeout: Millis,
}

/// It must be [released](Self::release) before it is dropped, or its deliveries never go back to their queues.
pub struct Consuming {
    handle: Arc<ChannelHandle>,
    /// `None` once it is released.
    channel: Option<OpenChannel>,
    pub(super) consumers: ConsumerTable,
    pub(super) unacked: Unacked,
    unacked_charge: Charge,
    settlements: Vec<PendingSettlement>,
    /// From [`Self::cancel_all`] until [`Self::release`].
    pauses: Vec<HandOverPause>,
}

impl Consuming {
    /// Opens a channel of this number, unless the node or the user has as many as it may.
    pub fn open(session: &Session, number: u16) -> Result<Self, Exception> {
        let channel = session.open_channel(number)?;
        Ok(Self {
            handle: channel.handle.clone(),
            channel: Some(channel),
            consumers: ConsumerTable::default(),
            unacked: Unacked::default(),
            unacked_charge: session.broker.store().account().open(MemoryUse::Unacked),
            settlements: Vec::new(),
            pauses: Vec::new(),
        })
    }

    /// The channel's figures.
    #[inline]
    pub fn handle(&self) -> &ChannelHandle {
        &self.handle
    }

    /// Where direct replies reach this channel, if it consumes them.
    #[inline]
    pub fn reply_address(&self) -> Option<&ReplyAddress> {
        self.consumers.reply_address()
    }

    fn consumer_id(&self, slot: u16) -> ConsumerId {
        ConsumerId { channel: self.handle.number, slot }
    }

    /// `basic.qos`. A limit that `is_global` is shared by the channel's consumers. Any other is for each later one.
    pub fn set_prefetch(&mut self, session: &Session, count: u16, is_global: bool, now: Timestamp) {
        let is_shared = is_global && session.broker.config().allows_global_qos;
        if !is_shared {
            self.handle.prefetch_count.store(count.into(), Relaxed);
        }
        // As in RabbitMQ, a limit for each consumer lifts the one that they shared.
        let shared = if is_shared { count } else { 0 };
        if self.handle.global_prefetch_count() != u32::from(shared) {
            self.handle.set_global_prefetch_count(shared);
            // With no shared limit, a consumer that does not ack needs no credit at all.
            self.consumers.resume_starved(|| true, now);
        }
    }

    /// Starts a consumer, and returns its tag.
    pub fn consume(
        &mut self,
        session: &Session,
        request: ConsumeRequest<'_>,
        now: Timestamp,
    ) -> Result<Name, Exception> {
        let tag: Name = if request.tag.is_empty() { generate_name("amq.ctag-").into() } else { request.tag.into() };
        let limit = session.broker.config().max_consumers_per_channel;
        if let Some(most) = limit.filter(|most| self.consumers.len() as u64 >= *most) {
            return Err(ReplyCode::NotAllowed.because(format!("reached maximum ({most}) of consumers per channel")));
        }
        if self.consumers.slot_of(&tag).is_some() {
            return Err(ReplyCode::NotAllowed.because(format!("attempt to reuse consumer tag '{tag}'")));
        }
        if request.queue == REPLY_QUEUE {
            if self.reply_address().is_some() {
                return Err(refusal("reply consumer already set"));
            }
            if !request.no_ack {
                return Err(refusal("reply consumer cannot acknowledge"));
            }
            let address =
                ReplyAddress::new(&session.vhost.replies, session.mailbox.clone(), self.consumer_id(REPLY_SLOT));
            self.consumers.add_reply_consumer(tag.clone(), address);
        } else {
            let spec = ConsumerSpec {
                id: self.consumer_id(self.consumers.vacant_slot()?),
                channel: self.handle.clone(),
                tag: tag.clone(),
                no_ack: request.no_ack,
                exclusive: request.exclusive,
                prefetch_count: self.handle.prefetch_count.load(Relaxed) as u16,
                arguments: request.arguments,
            };
            let queue = session.readable_queue(request.queue)?;
            let subscription = queue.subscribe(spec, now)?;
            self.consumers.add(tag.clone(), queue, subscription, !request.no_ack);
        }
        self.handle.consumers.store(self.consumers.len() as u32, Relaxed);
        Ok(tag)
    }

    /// Tells a consumer's queue that the mailbox has room again, now or once the channel has credit for it.
    pub fn resume(&mut self, ConsumerId { slot, .. }: ConsumerId, now: Timestamp) {
        let needs_ack = self.consumers.get(slot).is_some_and(|consumer| consumer.needs_ack);
        if needs_ack || self.handle.global_prefetch_count() > 0 {
            self.consumers.starve(slot);
            self.resume_starved(now);
        } else {
            self.consumers.resume(slot, now);
        }
    }

    /// Shares out whatever credit the channel has among the consumers that wait for it.
    #[inline]
    pub fn resume_starved(&mut self, now: Timestamp) {
        self.consumers.resume_starved(|| self.handle.has_credit(), now);
    }

    /// Whether a consumer may be waiting for others' deliveries to be settled. Nothing says when they have been, so
    /// [`Self::resume_starved`] has to be tried now and then.
    pub fn waits_for_memory(&self) -> bool {
        self.consumers.has_starved() && (self.handle.limit_by_memory().is_some() || self.handle.has_credit())
    }

    /// Tags a batch from the inbox, and sends it.
    #[inline]
    pub fn deliver(&mut self, batch: DeliveryBatch, outlet: &mut Outlet<'_, impl FnMut(&str, DeliveryTag, &Delivery)>) {
        let Some(ConsumerId { slot, .. }) = batch.consumer() else { return };
        let Some(consumer_tag) = self.consumers.tag_of(slot) else { return };
        let consumer = self.consumers.get(slot);
        if let Some(consumer) = consumer.filter(|_| outlet.session.vhost.is_tracing()) {
            for delivery in &batch.deliveries {
                outlet.session.trace_delivery(&consumer.queue, delivery, outlet.now);
            }
        }
        let needs_ack = consumer.is_some_and(|consumer| consumer.needs_ack);
        let mut redelivered = 0;
        for delivery in &batch.deliveries {
            let tag = self.unacked.add(delivery, needs_ack, outlet.now);
            (outlet.send)(consumer_tag, tag, delivery);
            redelivered += u64::from(delivery.redelivered);
        }

        turn::spend(batch.deliveries.len());
        let count = batch.deliveries.len() as u64;
        let counters = &self.handle.counters;
        counters.add(if needs_ack { Counter::Delivered } else { Counter::DeliveredNoAck }, count);
        counters.add(Counter::Redelivered, redelivered);
        if slot == REPLY_SLOT {
            counters.add(Counter::DeliveredReplies, count);
        }
        if needs_ack {
            if let Some(timeout) = self.consumers.at(slot).timeout {
                outlet.inbox.next_timeout_check = outlet.inbox.next_timeout_check.min(outlet.now + timeout);
            }
            self.consumers.add_unacked(slot, count as u32);
            self.report_unacked();
        }
    }

    /// `basic.get`. If it has to wait for the disk, `waker` is woken to ask again.
    pub fn get(
        &mut self,
        session: &Session,
        queue: &str,
        no_ack: bool,
        now: Timestamp,
        waker: &Waker,
    ) -> Result<Poll<Option<Got>>, Exception> {
        let queue = session.readable_queue(queue)?;
        let most = session.broker.config().max_unacked;
        if !no_ack && self.unacked.len() >= most as usize {
            return Err(refusal(format!("the channel has reached max_unacked ({most})")));
        }
        if !no_ack && self.handle.limit_by_memory().is_some_and(|most| self.unacked.len() >= most as usize) {
            return Err(refusal("not enough memory: unacknowledged messages fill the share 'unacked' of memory_total"));
        }
        let slot = self.consumers.getter_slot(&queue)?;
        let Poll::Ready(got) = queue.get(self.consumer_id(slot), no_ack, now, waker)? else { return Ok(Poll::Pending) };
        let Some((delivery, messages_left)) = got else {
            self.handle.counters.add(Counter::GotEmpty, 1);
            return Ok(Poll::Ready(None));
        };
        if session.vhost.is_tracing() {
            session.trace_delivery(&queue, &delivery, now);
        }
        self.handle.counters.add(if no_ack { Counter::GotNoAck } else { Counter::Got }, 1);
        self.handle.counters.add(Counter::Redelivered, delivery.redelivered.into());
        let tag = self.unacked.add(&delivery, !no_ack, now);
        if !no_ack {
            self.consumers.add_getter(slot, queue);
            self.consumers.add_unacked(slot, 1);
            self.report_unacked();
        }
        Ok(Poll::Ready(Some(Got { tag, delivery, messages_left })))
    }

    /// Settles the delivery with `tag`, or with `multiple` all up to it, where zero means all. It takes effect at the
    /// next [`Self::flush_settlements`].
    #[inline]
    pub fn settle(&mut self, tag: DeliveryTag, multiple: bool, how: Settlement) -> Result<(), Exception> {
        self.unacked.settle(tag, multiple, how, &mut self.settlements)
    }

    /// Takes back the settlements that have not been flushed.
    pub fn undo_settlements(&mut self) {
        self.unacked.restore(&mut self.settlements);
    }

    /// The settlements that have gathered.
    pub fn pending_settlements(&self) -> impl Iterator<Item = Settlement> {
        self.settlements.iter().map(|pending| pending.how)
    }

    /// Gives the queues the settlements that have gathered.
    #[inline]
    pub fn flush_settlements(&mut self, session: &Session, now: Timestamp) {
        if !self.settlements.is_empty() {
            let mut settlements = std::mem::take(&mut self.settlements);
            self.give_to_queues(session, &mut settlements, now);
        }
    }

    #[inline]
    pub(super) fn give_to_queues(&mut self, session: &Session, settlements: &mut [PendingSettlement], now: Timestamp) {
        for (queue, settled) in self.consumers.by_queue(settlements) {
            queue.settle(settled, now);
            Mover::new(&session.vhost, now).drain_dead_letters([queue]);
        }
        self.finish_settling(settlements, now);
    }

    /// The channel's credit comes back last, so that its consumers get it in turn rather than the one that acked.
    pub(super) fn finish_settling(&mut self, settlements: &[PendingSettlement], now: Timestamp) {
        let mut credit = 0;
        let mut acked = 0;
        for PendingSettlement { delivery, how } in settlements {
            credit += u32::from(self.consumers.at(delivery.slot).key.is_some());
            acked += u64::from(*how == Settlement::Ack);
            self.consumers.remove_unacked(delivery.slot);
        }
        self.handle.return_credit(credit);
        self.handle.counters.add(Counter::Acked, acked);
        self.report_unacked();
        self.unacked.shrink_if_empty();
        self.resume_starved(now);
    }

    #[inline]
    pub(super) fn report_unacked(&mut self) {
        self.unacked_charge.resize(self.unacked.memory_bytes());
        self.handle.unacked.store(self.unacked.len() as u32, Relaxed);
    }

    /// Requeues every unacknowledged delivery.
    pub fn recover(&mut self, session: &Session, cause: RequeueCause, now: Timestamp) {
        self.unacked.settle_all(Settlement::Requeue(cause), &mut self.settlements);
        self.flush_settlements(session, now);
    }

    /// Takes the consumer off its queue. Returns when an auto-delete that follows is durable.
    fn unsubscribe(&self, session: &Session, slot: u16, now: Timestamp) -> Position {
        match self.consumers.get(slot) {
            Some(ChannelConsumer { queue, key: Some(key), .. }) if queue.unsubscribe(*key, now) => {
                session.vhost.auto_delete(queue, DeleteCondition::Abandoned)
            }
            _ => Position::default(),
        }
    }

    /// The first half of `basic.cancel`: the consumer gets nothing more. Returns when [`Self::cancel`] can send it all
    /// that it has been given.
    pub fn stop(&self, session: &Session, inbox: &mut Inbox, tag: &str, now: Timestamp) -> Position {
        let Some(slot) = self.consumers.slot_of(tag) else { return Position::default() };
        let deleted_at = self.unsubscribe(session, slot, now);
        deleted_at.max(inbox.durable_at(self.consumer_id(slot)))
    }

    /// Ends a consumer. An unknown tag is no error. Returns when an auto-delete that follows is durable.
    pub fn cancel(&mut self, tag: &str, outlet: &mut Outlet<'_, impl FnMut(&str, DeliveryTag, &Delivery)>) -> Position {
        self.consumers.slot_of(tag).map(|slot| self.end_consumer(slot, false, outlet)).unwrap_or_default()
    }

    /// Whether the consumer in this slot has lost its queue. News of that can come after the slot has a new one.
    pub fn has_lost_queue(&self, slot: u16) -> bool {
        self.consumers.get(slot).is_some_and(|consumer| consumer.queue.is_deleted())
    }

    /// Ends a consumer from the broker's side. Returns its tag, unless it had ended already.
    pub fn revoke(
        &mut self,
        slot: u16,
        outlet: &mut Outlet<'_, impl FnMut(&str, DeliveryTag, &Delivery)>,
    ) -> Option<Name> {
        let tag = self.consumers.get(slot)?.tag.clone()?;
        let _pause = self.pause_hand_over(slot);
        self.end_consumer(slot, false, outlet);
        self.flush_settlements(outlet.session, outlet.now);
        Some(tag)
    }

    fn pause_hand_over(&self, slot: u16) -> Option<HandOverPause> {
        HandOverPause::begin(&self.consumers.get(slot)?.queue)
    }

    /// Ends every consumer of a channel that is closing. Returns when the auto-deletes that follow are durable.
    pub fn cancel_all(&mut self, outlet: &mut Outlet<'_, impl FnMut(&str, DeliveryTag, &Delivery)>) -> Position {
        let mut deleted_at = Position::default();
        for slot in self.consumers.active_slots() {
            self.pauses.extend(self.pause_hand_over(slot));
            deleted_at = deleted_at.max(self.end_consumer(slot, true, outlet));
        }
        deleted_at
    }

    /// What the queue has already given the consumer is still sent if it needs no ack, or if it is on disk and the
    /// channel stays open to ack it. The rest goes back.
    fn end_consumer(
        &mut self,
        slot: u16,
        is_channel_closing: bool,
        outlet: &mut Outlet<'_, impl FnMut(&str, DeliveryTag, &Delivery)>,
    ) -> Position {
        let deleted_at = self.unsubscribe(outlet.session, slot, outlet.now);
        let needs_ack = self.consumers.get(slot).is_some_and(|consumer| consumer.needs_ack);
        let synced = outlet.session.broker.store().synced();
        for batch in outlet.inbox.withdraw(self.consumer_id(slot)) {
            if !needs_ack || (!is_channel_closing && batch.durable_at <= synced) {
                self.deliver(batch, outlet);
            } else {
                self.consumers.add_unacked(slot, batch.deliveries.len() as u32);
                self.settlements.extend(batch.deliveries.iter().map(PendingSettlement::never_sent));
            }
        }
        self.consumers.cancel(slot);
        self.handle.consumers.store(self.consumers.len() as u32, Relaxed);
        deleted_at
    }

    /// The slots of the consumers whose queues the session may no longer read.
    pub fn forbidden_slots(&self, session: &Session) -> Vec<u16> {
        let is_forbidden = |consumer: &ChannelConsumer| {
            turn::spend(2);
            session.require(Right::Read, Kind::Queue, consumer.queue.name()).is_err()
        };
        let mut slots = self.consumers.active_slots();
        slots.retain(|slot| self.consumers.get(*slot).is_some_and(is_forbidden));
        slots
    }

    /// Finds the consumers that have held a delivery for too long, and tells `inbox` when to look again.
    pub fn timed_out(&self, inbox: &mut Inbox, now: Timestamp) -> Vec<TimedOut> {
        let mut late = Vec::new();
        let mut late_slots = HashSet::default();
        for delivery in self.unacked.iter() {
            turn::spend(1);
            let consumer = self.consumers.at(delivery.slot);
            let Some(timeout) = consumer.timeout else { continue };
            let deadline = delivery.delivered_at + timeout;
            if deadline > now {
                let earliest_check = now + Millis::new(timeout.get() / CHECKS_PER_TIMEOUT);
                inbox.next_timeout_check = inbox.next_timeout_check.min(deadline.max(earliest_check));
            } else if late_slots.insert(delivery.slot) {
                late.push(TimedOut { slot: delivery.slot, queue: consumer.queue.name().clone(), timeout });
            }
        }
        late
    }

    /// Like [`Self::revoke`] for each, and requeues all that they hold. Their client may still ack those deliveries,
    /// which then does nothing. Returns the tags of those that had not ended already.
    pub fn revoke_timed_out(
        &mut self,
        late: &[TimedOut],
        outlet: &mut Outlet<'_, impl FnMut(&str, DeliveryTag, &Delivery)>,
    ) -> Vec<Name> {
        let _pauses = Vec::from_iter(late.iter().map(|late| self.pause_hand_over(late.slot)));
        let tags = late.iter().filter_map(|late| self.revoke(late.slot, outlet)).collect();
        self.unacked.time_out(&late.iter().map(|late| late.slot).collect(), &mut self.settlements);
        self.flush_settlements(outlet.session, outlet.now);
        tags
    }

    /// Closes the channel, after [`Self::cancel_all`] and any rollback: what is unacknowledged goes back to its queues.
    pub fn release(&mut self, session: &Session, now: Timestamp) {
        let cause = if session.broker.is_stopping() { RequeueCause::Blameless } else { RequeueCause::Failed };
        self.recover(session, cause, now);
        self.pauses.clear();
        debug_assert!(self.consumers.is_vacant(), "each consumer's count of unacknowledged deliveries reaches zero");
        debug_assert_eq!(self.handle.in_flight(), 0, "all of the channel's credit comes back");
        self.channel = None;
    }
}
