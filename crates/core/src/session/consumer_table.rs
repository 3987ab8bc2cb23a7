//! A channel's consumers, by slot and by tag.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use leveret_codec::{Exception, ReplyCode};
use leveret_store::{Millis, Timestamp};
use slab::Slab;

use crate::model::names::Name;
use crate::queue::Queue;
use crate::queue::consumers::{ConsumerKey, Settled};
use crate::queue::subscription::Subscription;
use crate::routing::reply::ReplyAddress;
use crate::session::unacked::PendingSettlement;
use crate::turn;

/// The direct reply-to consumer has no queue, and so no entry of the usual kind.
pub(super) const REPLY_SLOT: u16 = u16::MAX;

/// A consumer, or the channel's use of `basic.get` on one queue. It keeps its slot while any of its deliveries is
/// unacknowledged.
pub(super) struct ChannelConsumer {
    pub(super) queue: Arc<Queue>,
    /// `None` for `basic.get`.
    pub(super) key: Option<ConsumerKey>,
    /// `None` for `basic.get`, and once the consumer is cancelled.
    pub(super) tag: Option<Name>,
    pub(super) needs_ack: bool,
    pub(super) timeout: Option<Millis>,
    pub(super) unacked: u32,
    /// Whether it is in [`ConsumerTable::starved`].
    is_starved: bool,
}

#[derive(Default)]
pub(super) struct ConsumerTable {
    slots: Slab<ChannelConsumer>,
    by_tag: HashMap<Name, u16>,
    /// The consumers that wait for the channel's credit, in the order in which they are to get it.
    starved: VecDeque<u16>,
    /// The slots of `basic.get`, by the address of the queue, which the slot keeps alive.
    getters: HashMap<usize, u16>,
    reply: Option<(Name, ReplyAddress)>,
}

fn address_of(queue: &Arc<Queue>) -> usize {
    Arc::as_ptr(queue).addr()
}

impl ConsumerTable {
    /// Those that have not been cancelled.
    pub(super) fn len(&self) -> usize {
        self.by_tag.len()
    }

    pub(super) fn slot_of(&self, tag: &str) -> Option<u16> {
        self.by_tag.get(tag).copied()
    }

    #[inline]
    pub(super) fn get(&self, slot: u16) -> Option<&ChannelConsumer> {
        self.slots.get(slot.into())
    }

    /// For a slot that has an unacknowledged delivery, and so must exist.
    #[inline]
    pub(super) fn at(&self, slot: u16) -> &ChannelConsumer {
        &self.slots[slot.into()]
    }

    /// `None` once it is cancelled.
    #[inline]
    pub(super) fn tag_of(&self, slot: u16) -> Option<&Name> {
        if slot == REPLY_SLOT { self.reply.as_ref().map(|(tag, _)| tag) } else { self.get(slot)?.tag.as_ref() }
    }

    #[inline]
    pub(super) fn reply_address(&self) -> Option<&ReplyAddress> {
        self.reply.as_ref().map(|(_, address)| address)
    }

    /// The slots of those that have not been cancelled.
    pub(super) fn active_slots(&self) -> Vec<u16> {
        let active = self.slots.iter().filter(|(_, consumer)| consumer.tag.is_some());
        active.map(|(slot, _)| slot as u16).chain(self.reply.as_ref().map(|_| REPLY_SLOT)).collect()
    }

    /// The slot that the next one to be added will get.
    pub(super) fn vacant_slot(&self) -> Result<u16, Exception> {
        let slot = u16::try_from(self.slots.vacant_key()).ok().filter(|slot| *slot != REPLY_SLOT);
        slot.ok_or_else(|| ReplyCode::NotAllowed.because(format!("a channel can have at most {REPLY_SLOT} consumers")))
    }

    pub(super) fn add(&mut self, tag: Name, queue: Arc<Queue>, subscription: Subscription, needs_ack: bool) {
        let Subscription { key, timeout } = subscription;
        let consumer = ChannelConsumer {
            queue,
            key: Some(key),
            tag: Some(tag.clone()),
            needs_ack,
            timeout,
            unacked: 0,
            is_starved: false,
        };
        let slot = self.slots.insert(consumer) as u16;
        self.by_tag.insert(tag, slot);
    }

    pub(super) fn add_reply_consumer(&mut self, tag: Name, address: ReplyAddress) {
        self.by_tag.insert(tag.clone(), REPLY_SLOT);
        self.reply = Some((tag, address));
    }

    /// The slot that `basic.get` on this queue has, or would get.
    pub(super) fn getter_slot(&self, queue: &Arc<Queue>) -> Result<u16, Exception> {
        self.getters.get(&address_of(queue)).map_or_else(|| self.vacant_slot(), |slot| Ok(*slot))
    }

    /// `slot` is from [`Self::getter_slot`].
    pub(super) fn add_getter(&mut self, slot: u16, queue: Arc<Queue>) {
        if self.getters.insert(address_of(&queue), slot).is_none() {
            self.slots.insert(ChannelConsumer {
                queue,
                key: None,
                tag: None,
                needs_ack: true,
                timeout: None,
                unacked: 0,
                is_starved: false,
            });
        }
    }

    /// Forgets the consumer's tag. Its slot stays until its deliveries are settled.
    pub(super) fn cancel(&mut self, slot: u16) {
        let tag = if slot == REPLY_SLOT {
            self.reply.take().map(|(tag, _)| tag)
        } else {
            let tag = self.slots[slot.into()].tag.take();
            self.remove_if_done(slot);
            tag
        };
        if let Some(tag) = tag {
            self.by_tag.remove(&tag);
        }
        debug_assert!(self.slots.len() + 1 >= self.by_tag.len() + self.getters.len());
    }

    #[inline]
    pub(super) fn add_unacked(&mut self, slot: u16, count: u32) {
        self.slots[slot.into()].unacked += count;
    }

    #[inline]
    pub(super) fn remove_unacked(&mut self, slot: u16) {
        self.slots[slot.into()].unacked -= 1;
        self.remove_if_done(slot);
    }

    /// Whether nothing is left of any consumer or of `basic.get`.
    pub(super) fn is_vacant(&self) -> bool {
        self.slots.is_empty() && self.getters.is_empty() && self.by_tag.is_empty()
    }

    #[inline]
    fn remove_if_done(&mut self, slot: u16) {
        if matches!(self.at(slot), ChannelConsumer { unacked: 0, tag: None, .. }) {
            let removed = self.slots.remove(slot.into());
            if removed.key.is_none() {
                self.getters.remove(&address_of(&removed.queue));
            }
        }
    }

    pub(super) fn resume(&self, slot: u16, now: Timestamp) {
        if let Some(ChannelConsumer { queue, key: Some(key), .. }) = self.get(slot) {
            queue.resume(*key, now);
        }
    }

    /// Has a consumer wait for the channel's credit.
    pub(super) fn starve(&mut self, slot: u16) {
        if self.slots.get_mut(slot.into()).is_some_and(|consumer| !std::mem::replace(&mut consumer.is_starved, true)) {
            self.starved.push_back(slot);
        }
        // Cancelled ones stay listed, and their slots come again.
        if self.starved.len() > 2 * self.slots.len() {
            let mut listed = HashSet::default();
            self.starved.retain(|slot| self.slots.contains((*slot).into()) && listed.insert(*slot));
        }
    }

    /// Resumes those that wait for the channel's credit, in turn, for as long as it `has_credit`.
    #[inline]
    pub(super) fn resume_starved(&mut self, has_credit: impl Fn() -> bool, now: Timestamp) {
        while let Some(slot) = self.starved.pop_front_if(|_| has_credit()) {
            if let Some(consumer) = self.slots.get_mut(slot.into()) {
                consumer.is_starved = false;
                self.resume(slot, now);
            }
        }
    }

    pub(super) fn has_starved(&self) -> bool {
        !self.starved.is_empty()
    }

    /// Sorts settlements by queue, keeping their order within each, so that each queue is locked once.
    #[inline]
    pub(super) fn by_queue<'a>(
        &'a self,
        settlements: &'a mut [PendingSettlement],
    ) -> impl Iterator<Item = (&'a Arc<Queue>, impl ExactSizeIterator<Item = Settled>)> {
        let queue_of = |pending: &PendingSettlement| &self.at(pending.delivery.slot).queue;
        if settlements.iter().any(|pending| pending.delivery.slot != settlements[0].delivery.slot) {
            turn::spend_on(4 * settlements.len(), || settlements.sort_by_key(|pending| address_of(queue_of(pending))));
        }
        let have_same_queue = move |first: &PendingSettlement, second: &PendingSettlement| {
            first.delivery.slot == second.delivery.slot || Arc::ptr_eq(queue_of(first), queue_of(second))
        };
        let for_queue = |pending: &PendingSettlement| Settled {
            entry: pending.delivery.entry,
            consumer: self.at(pending.delivery.slot).key,
            how: pending.how,
        };
        settlements.chunk_by(have_same_queue).map(move |chunk| (queue_of(&chunk[0]), chunk.iter().map(for_queue)))
    }
}
