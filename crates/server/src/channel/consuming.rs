//! Consumers and `basic.get`: from a queue's deliveries to frames.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use foldhash::HashMap;
use leveret_codec::methods::basic::{self, AMQPMethod as Basic};
use leveret_codec::{Control, Deliver, Exception, Method, ReplyCode, encode};
use leveret_core::{
    Arguments, ConsumerId, ConsumerKey, ConsumerSpec, Counter, Delivery, Kind, Millis, Name, Position, Queue,
    REPLY_QUEUE, Return, Right, Run, Settlement, generate_name,
};
use slab::Slab;

use super::settling::Settled;
use super::unacked::{Outstanding, State};
use super::{Channel, Wait};
use crate::connection::Link;

/// The direct reply-to consumer has no queue, and so no source.
const REPLY_SLOT: u16 = u16::MAX;
/// A busy channel is searched for timed-out deliveries at most this many times in one timeout.
const CHECKS_PER_TIMEOUT: Millis = 16;

/// Where deliveries come from: a consumer, or `basic.get` on one queue. It stays while any of them is unsettled.
pub(super) struct Source {
    pub(super) queue: Arc<Queue>,
    /// `None` for `basic.get`.
    pub(super) key: Option<ConsumerKey>,
    /// `None` for `basic.get`, and once the consumer is cancelled.
    tag: Option<Name>,
    no_ack: bool,
    timeout: Option<Millis>,
    unsettled: u32,
}

#[derive(Default)]
pub(super) struct Sources {
    slots: Slab<Source>,
    by_tag: HashMap<Name, u16>,
    /// The consumers, in the order in which they are offered the channel's credit.
    turns: VecDeque<u16>,
    /// By the address of the queue, which the source keeps alive.
    getters: HashMap<usize, u16>,
}

impl Sources {
    #[inline]
    pub(super) fn get(&self, slot: u16) -> &Source {
        &self.slots[slot.into()]
    }

    fn vacant_slot(&self) -> Result<u16, Exception> {
        let slot = u16::try_from(self.slots.vacant_key()).ok().filter(|slot| *slot != REPLY_SLOT);
        slot.ok_or_else(|| ReplyCode::NotAllowed.because(format!("a channel can have at most {REPLY_SLOT} consumers")))
    }

    /// One of the source's deliveries has been settled.
    #[inline]
    pub(super) fn release(&mut self, slot: u16) {
        self.slots[slot.into()].unsettled -= 1;
        self.remove_if_done(slot);
    }

    #[inline]
    fn remove_if_done(&mut self, slot: u16) {
        if matches!(self.get(slot), Source { unsettled: 0, tag: None, .. })
            && let Source { queue, key: None, .. } = self.slots.remove(slot.into())
        {
            self.getters.remove(&Arc::as_ptr(&queue).addr());
        }
    }

    fn resume(&self, slot: u16, now: Millis) {
        if let Some(Source { queue, key: Some(key), .. }) = self.slots.get(slot.into()) {
            queue.resume(*key, now);
        }
    }

    pub(super) fn resume_all(&mut self, now: Millis) {
        self.turns.iter().for_each(|slot| self.resume(*slot, now));
        self.turns.rotate_left(self.turns.len().min(1));
    }
}

impl Channel {
    fn consumer_id(&self, slot: u16) -> ConsumerId {
        ConsumerId { channel: self.number, slot }
    }

    /// Returns the consumer's tag.
    pub(super) fn consume(&mut self, consume: &basic::Consume, link: &mut Link) -> Result<Name, Exception> {
        let tag: Name = match consume.consumer_tag.as_str() {
            "" => generate_name("amq.ctag-").into(),
            given => given.into(),
        };
        let most = link.session.broker().config().max_consumers_per_channel;
        if let Some(most) = most.filter(|most| self.sources.by_tag.len() as u64 >= *most) {
            return Err(ReplyCode::NotAllowed.because(format!("reached maximum ({most}) of consumers per channel")));
        }
        if self.sources.by_tag.contains_key(&tag) {
            return Err(ReplyCode::NotAllowed.because(format!("attempt to reuse consumer tag '{tag}'")));
        }
        let slot = if consume.queue.as_str() == REPLY_QUEUE {
            let refusal = |detail| Err(ReplyCode::PreconditionFailed.because(detail));
            match self.reply_consumer {
                Some(_) => return refusal("reply consumer already set"),
                None if !consume.no_ack => return refusal("reply consumer cannot acknowledge"),
                None => {
                    self.reply_consumer =
                        Some((tag.clone(), link.session.consume_replies(self.consumer_id(REPLY_SLOT))))
                }
            }
            REPLY_SLOT
        } else {
            let slot = self.sources.vacant_slot()?;
            let spec = ConsumerSpec {
                id: self.consumer_id(slot),
                channel: self.handle.clone(),
                tag: tag.clone(),
                no_ack: consume.no_ack,
                exclusive: consume.exclusive,
                prefetch_count: self.handle.prefetch_count.load(Relaxed) as u16,
                arguments: Arguments::new(&consume.arguments)?,
            };
            let (queue, subscription) = link.session.consume(&self.queue_name(&consume.queue)?, spec, link.now)?;
            let (key, timeout) = (Some(subscription.key), subscription.timeout);
            self.sources.slots.insert(Source {
                queue,
                key,
                tag: Some(tag.clone()),
                no_ack: consume.no_ack,
                timeout,
                unsettled: 0,
            });
            self.sources.turns.push_back(slot);
            slot
        };
        self.sources.by_tag.insert(tag.clone(), slot);
        self.handle.consumers.store(self.sources.by_tag.len() as u32, Relaxed);
        Ok(tag)
    }

    /// Takes the consumer off its queue. Returns when an auto-delete that follows is durable.
    fn unsubscribe(&self, slot: u16, now: Millis) -> Position {
        let source = self.sources.slots.get(slot.into());
        source.and_then(|source| Some(source.queue.unsubscribe(source.key?, now))).unwrap_or_default()
    }

    /// If `method` cancels a consumer whose last deliveries cannot be sent yet, stops that consumer and waits for them.
    pub(super) fn wait_before_cancel(&self, method: &Method<'_>, link: &mut Link) -> Option<Wait> {
        let Method::Control(control) = method else { return None };
        let Control::Basic(Basic::Cancel(cancel)) = &**control else { return None };
        let slot = *self.sources.by_tag.get(cancel.consumer_tag.as_str())?;
        let deleted_at = self.unsubscribe(slot, link.now);
        let position = deleted_at.max(link.mail_durable_at(self.consumer_id(slot)));
        (position > link.synced()).then_some(Wait::Cancel(position))
    }

    /// Ends a consumer. What its queue had already given it is still sent if it needs no ack, or if `is_staying` and it
    /// is on disk. The rest goes back.
    fn cancel_slot(&mut self, slot: u16, is_staying: bool, link: &mut Link) -> Position {
        let durable_at = self.unsubscribe(slot, link.now);
        let needs_ack = self.sources.slots.get(slot.into()).is_some_and(|source| !source.no_ack);
        let synced = link.synced();
        for Run { deliveries: run, durable_at, .. } in link.withdraw_mail(self.consumer_id(slot)) {
            if !needs_ack || is_staying && durable_at <= synced {
                self.deliver(run, link);
                continue;
            }
            self.sources.slots[slot.into()].unsettled += run.len() as u32;
            self.settlements.extend(run.iter().map(|Delivery { ticket, .. }| Settled {
                delivery: Outstanding { tag: 0, ticket: *ticket, delivered_at: 0, source: slot, state: State::Held },
                how: Settlement::Requeue(Return::Blameless),
            }));
        }
        let tag = if slot == REPLY_SLOT {
            self.reply_consumer.take().map(|(tag, _)| tag)
        } else {
            let tag = self.sources.slots[slot.into()].tag.take();
            self.sources.remove_if_done(slot);
            if let Some(index) = self.sources.turns.iter().position(|other| *other == slot) {
                self.sources.turns.remove(index);
            }
            tag
        };
        tag.iter().for_each(|tag| _ = self.sources.by_tag.remove(tag));
        self.handle.consumers.store(self.sources.by_tag.len() as u32, Relaxed);
        durable_at
    }

    /// An unknown tag is no error.
    pub(super) fn cancel(&mut self, tag: &str, link: &mut Link) -> Position {
        self.sources.by_tag.get(tag).copied().map(|slot| self.cancel_slot(slot, true, link)).unwrap_or_default()
    }

    pub(crate) fn cancel_all(&mut self, link: &mut Link) -> Position {
        let slots: Vec<_> =
            self.sources.turns.iter().copied().chain(self.reply_consumer.as_ref().map(|_| REPLY_SLOT)).collect();
        slots.into_iter().map(|slot| self.cancel_slot(slot, false, link)).max().unwrap_or_default()
    }

    /// Ends a consumer from our side, and tells the client if it understands that.
    pub(super) fn revoke(&mut self, slot: u16, link: &mut Link) {
        let Some(tag) = self.sources.slots.get(slot.into()).and_then(|source| source.tag.clone()) else { return };
        self.cancel_slot(slot, true, link);
        self.flush_settlements(link);
        if link.wants_cancel_notices {
            link.send(
                self.number,
                &Control::Basic(Basic::Cancel(basic::Cancel { consumer_tag: (*tag).into(), nowait: true })),
            );
        }
    }

    /// The consumer's queue is gone. If this channel deleted it, clients expect to hear of the deletion first.
    pub(crate) fn handle_queue_gone(&mut self, slot: u16, link: &mut Link) {
        if matches!(self.wait, Some(Wait::Sync(..))) { self.orphans.push(slot) } else { self.revoke(slot, link) }
    }

    pub(crate) fn revoke_forbidden(&mut self, link: &mut Link) {
        let is_forbidden =
            |slot: &u16| link.session.require(Right::Read, Kind::Queue, self.sources.get(*slot).queue.name()).is_err();
        let forbidden: Vec<_> = self.sources.turns.iter().copied().filter(is_forbidden).collect();
        forbidden.into_iter().for_each(|slot| self.revoke(slot, link));
    }

    pub(crate) fn resume_consumer(&self, slot: u16, now: Millis) {
        self.sources.resume(slot, now);
    }

    /// Encodes a run of deliveries to one consumer.
    pub(crate) fn deliver(&mut self, run: Vec<Delivery>, link: &mut Link) {
        let (slot, count) = (run[0].consumer.slot, run.len() as u64);
        let source = self.sources.slots.get_mut(slot.into());
        let reply_tag = self.reply_consumer.as_ref().map(|(tag, _)| tag);
        let Some(tag) = source.as_ref().map_or(reply_tag, |source| source.tag.as_ref()) else { return };
        let (needs_ack, mut redelivered) = (source.as_ref().is_some_and(|source| !source.no_ack), 0);
        if let Some(source) = source.as_ref().filter(|_| link.session.vhost().is_tracing()) {
            run.iter().for_each(|delivery| link.session.trace_delivery(&source.queue, delivery, link.now));
        }
        for delivery in &run {
            let (delivery_tag, parts) = (self.unacked.next_tag(), delivery.message.parts());
            encode::deliver(link.out(), self.number, &method_of(delivery, &parts, tag.as_bytes(), delivery_tag));
            link.send_content(self.number, &delivery.message, &parts, delivery.added_header());
            redelivered += u64::from(delivery.redelivered);
            if needs_ack {
                self.unacked.push(outstanding(delivery, delivery_tag, link.now));
            }
        }
        if source.is_none() {
            self.handle.counters.add(Counter::DeliveredReplies, count);
        }
        if let Some(source) = source.filter(|_| needs_ack) {
            source.unsettled += count as u32;
            link.timeout_check =
                source.timeout.map_or(link.timeout_check, |timeout| link.timeout_check.min(link.now + timeout));
            self.handle.unacked.store(self.unacked.len() as u32, Relaxed);
        }
        self.handle.counters.add(if needs_ack { Counter::Delivered } else { Counter::DeliveredNoAck }, count);
        self.handle.counters.add(Counter::Redelivered, redelivered);
    }

    pub(super) fn handle_get(&mut self, get: basic::Get, link: &mut Link) -> Result<(), Exception> {
        let queue = link.session.readable_queue(&self.queue_name(&get.queue)?)?;
        let most = link.session.broker().config().max_unacked;
        if !get.no_ack && self.unacked.len() >= most as usize {
            return Err(ReplyCode::PreconditionFailed.because(format!("the channel has reached max_unacked ({most})")));
        }
        let address = Arc::as_ptr(&queue).addr();
        let slot = self.sources.getters.get(&address).copied().map_or_else(|| self.sources.vacant_slot(), Ok)?;
        let (delivery, left) = match queue.get(self.consumer_id(slot), get.no_ack, link.now, &link.waker)? {
            Poll::Ready(Some(got)) => got,
            Poll::Ready(None) => {
                self.handle.counters.add(Counter::GotEmpty, 1);
                link.send(self.number, &Control::Basic(Basic::GetEmpty(basic::GetEmpty {})));
                return Ok(());
            }
            Poll::Pending => {
                self.wait = Some(Wait::Get(get));
                return Ok(());
            }
        };
        if link.session.vhost().is_tracing() {
            link.session.trace_delivery(&queue, &delivery, link.now);
        }
        let (delivery_tag, parts) = (self.unacked.next_tag(), delivery.message.parts());
        encode::get_ok(
            link.out(),
            self.number,
            &method_of(&delivery, &parts, &[], delivery_tag),
            super::methods::wire_count(left),
        );
        link.send_content(self.number, &delivery.message, &parts, delivery.added_header());
        self.handle.counters.add(if get.no_ack { Counter::GotNoAck } else { Counter::Got }, 1);
        self.handle.counters.add(Counter::Redelivered, delivery.redelivered.into());
        if !get.no_ack {
            if self.sources.getters.insert(address, slot).is_none() {
                self.sources.slots.insert(Source {
                    queue,
                    key: None,
                    tag: None,
                    no_ack: false,
                    timeout: None,
                    unsettled: 0,
                });
            }
            self.sources.slots[slot.into()].unsettled += 1;
            self.unacked.push(outstanding(&delivery, delivery_tag, link.now));
            self.handle.unacked.store(self.unacked.len() as u32, Relaxed);
        }
        Ok(())
    }

    /// Cancels each consumer that has held a delivery for too long, and requeues all that it holds.
    pub(crate) fn check_timeouts(&mut self, link: &mut Link) {
        let mut late = Vec::new();
        for delivery in self.unacked.iter() {
            let Some(timeout) = self.sources.get(delivery.source).timeout else { continue };
            match delivery.delivered_at + timeout {
                deadline if deadline > link.now => {
                    link.timeout_check = link.timeout_check.min(deadline.max(link.now + timeout / CHECKS_PER_TIMEOUT))
                }
                _ if late.iter().all(|(slot, _)| *slot != delivery.source) => late.push((delivery.source, timeout)),
                _ => {}
            }
        }
        for (slot, timeout_ms) in late {
            let (peer, queue) = (self.handle.client.details.peer, &**self.sources.get(slot).queue.name());
            tracing::warn!(%peer, channel = self.number, queue, timeout_ms, "consumer timed out");
            if !link.wants_cancel_notices {
                // It would never learn that it has been cancelled.
                let detail = format!(
                    "delivery acknowledgement on channel {} timed out. Timeout value used: {timeout_ms} ms",
                    self.number
                );
                return self
                    .fail(ReplyCode::PreconditionFailed.because(detail), link)
                    .expect("it closes only the channel");
            }
            self.revoke(slot, link);
            let how = Settlement::Requeue(Return::Declined);
            self.unacked.lapse(slot, |delivery| self.settlements.push(Settled { delivery, how }));
            self.flush_settlements(link);
        }
    }
}

#[inline]
fn method_of<'a>(
    delivery: &Delivery,
    parts: &leveret_core::Parts<'a>,
    consumer_tag: &'a [u8],
    delivery_tag: u64,
) -> Deliver<'a> {
    Deliver {
        consumer_tag,
        delivery_tag,
        redelivered: delivery.redelivered,
        exchange: parts.exchange,
        routing_key: parts.routing_key,
    }
}

#[inline]
fn outstanding(delivery: &Delivery, tag: u64, now: Millis) -> Outstanding {
    Outstanding { tag, ticket: delivery.ticket, delivered_at: now, source: delivery.consumer.slot, state: State::Held }
}
