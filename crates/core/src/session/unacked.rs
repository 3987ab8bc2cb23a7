//! A channel's unacknowledged deliveries, by delivery tag.

use foldhash::HashSet;
use leveret_codec::Exception;
use leveret_store::{Keyed, SparseDeque, Timestamp};

use crate::model::delivery::{Delivery, DeliveryTag, EntryId, RequeueCause, Settlement};
use crate::model::names::refusal;
use crate::turn;

/// Beyond this many, the tags of deliveries that timed out are forgotten at the next timeout.
const MOST_TIMED_OUT: usize = 65_536;

#[derive(Clone, Copy, Debug)]
pub(super) struct UnackedDelivery {
    tag: DeliveryTag,
    pub(super) entry: EntryId,
    pub(super) delivered_at: Timestamp,
    /// That of its consumer.
    pub(super) slot: u16,
    /// Its consumer timed out and it has been requeued. Settling it late is no error, and does nothing.
    has_timed_out: bool,
}

impl Keyed for UnackedDelivery {
    #[inline]
    fn key(&self) -> u64 {
        self.tag.0
    }
}

impl UnackedDelivery {
    #[inline]
    fn new(delivery: &Delivery, tag: DeliveryTag, delivered_at: Timestamp) -> Self {
        Self { tag, entry: delivery.entry, delivered_at, slot: delivery.consumer.slot, has_timed_out: false }
    }
}

/// A settlement that its queue has not been told of yet.
#[derive(Clone, Copy)]
pub(super) struct PendingSettlement {
    pub(super) delivery: UnackedDelivery,
    pub(super) how: Settlement,
}

impl PendingSettlement {
    /// Puts back a delivery whose consumer ended before it could be sent. It never had a tag.
    pub(super) fn never_sent(delivery: &Delivery) -> Self {
        let delivery = UnackedDelivery::new(delivery, DeliveryTag::default(), Timestamp::EPOCH);
        Self { delivery, how: Settlement::Requeue(RequeueCause::Blameless) }
    }
}

#[derive(Default)]
pub(super) struct Unacked {
    deliveries: SparseDeque<UnackedDelivery>,
    /// How many of them have timed out.
    timed_out: usize,
    last_tag: DeliveryTag,
}

impl Unacked {
    /// Gives a delivery its tag, and keeps it if it `needs_ack`.
    #[inline]
    pub(super) fn add(&mut self, delivery: &Delivery, needs_ack: bool, now: Timestamp) -> DeliveryTag {
        let tag = self.last_tag.advance();
        if needs_ack {
            self.deliveries.push_back(UnackedDelivery::new(delivery, tag, now));
        }
        tag
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.deliveries.len() - self.timed_out
    }

    /// With room for its deque to grow.
    #[inline]
    pub(super) fn memory_bytes(&self) -> usize {
        self.deliveries.len() * size_of::<UnackedDelivery>() * 3 / 2
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &UnackedDelivery> {
        self.deliveries.iter().filter(|delivery| !delivery.has_timed_out)
    }

    /// Moves the delivery with `tag` to `pending`, or with `multiple` all up to it, where zero means all.
    #[inline]
    pub(super) fn settle(
        &mut self,
        tag: DeliveryTag,
        multiple: bool,
        how: Settlement,
        pending: &mut Vec<PendingSettlement>,
    ) -> Result<(), Exception> {
        let unknown = || refusal(format!("unknown delivery tag {}", tag.0));
        let mut settle = |delivery: UnackedDelivery| {
            turn::spend(1);
            if delivery.has_timed_out {
                self.timed_out -= 1;
            } else {
                pending.push(PendingSettlement { delivery, how });
            }
        };
        if !multiple {
            settle(self.deliveries.remove(tag.0).ok_or_else(unknown)?);
        } else if tag.0 == 0 {
            self.deliveries.remove_up_to(u64::MAX, settle);
        } else {
            self.deliveries.get(tag.0).ok_or_else(unknown)?;
            self.deliveries.remove_up_to(tag.0, settle);
        }
        Ok(())
    }

    pub(super) fn settle_all(&mut self, how: Settlement, pending: &mut Vec<PendingSettlement>) {
        self.settle(DeliveryTag(0), true, how, pending).expect("the tag zero is always known");
        debug_assert_eq!(self.timed_out, 0);
    }

    /// Requeues the deliveries of some consumers, and keeps their tags.
    pub(super) fn time_out(&mut self, slots: &HashSet<u16>, pending: &mut Vec<PendingSettlement>) {
        if self.timed_out > MOST_TIMED_OUT {
            self.deliveries.retain(|delivery| !delivery.has_timed_out);
            self.timed_out = 0;
        }
        for delivery in
            self.deliveries.iter_mut().filter(|delivery| !delivery.has_timed_out && slots.contains(&delivery.slot))
        {
            turn::spend(1);
            pending.push(PendingSettlement { delivery: *delivery, how: Settlement::Requeue(RequeueCause::Declined) });
            delivery.has_timed_out = true;
            self.timed_out += 1;
        }
        debug_assert_eq!(self.len(), self.iter().count());
    }

    /// Makes the deliveries in `pending` unacknowledged again.
    pub(super) fn restore(&mut self, pending: &mut Vec<PendingSettlement>) {
        if !pending.is_empty() {
            let restored = pending.drain(..).map(|settlement| settlement.delivery);
            turn::spend_on(self.deliveries.len() + restored.len(), || self.deliveries.restore(restored));
        }
    }

    /// Gives back the memory that a burst has left behind.
    #[inline]
    pub(super) fn shrink_if_empty(&mut self) {
        self.deliveries.shrink_if_empty();
    }
}
