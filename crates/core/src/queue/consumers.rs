//! A queue's consumers: who gets the next message.
//!
//! Consumers take turns while they have credit. One that runs out leaves the ring until it is resumed, so choosing
//! takes constant time however many are waiting.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use leveret_store::{Charge, Position};
use slab::Slab;

use crate::model::arguments::Arguments;
use crate::model::delivery::{ConsumerId, Delivery, EntryId, Settlement};
use crate::model::names::Name;
use crate::queue::ring::Ring;
use crate::runtime::channel::ChannelHandle;
use crate::runtime::mailbox::{DeliveryBatch, Event};
use crate::turn::{self, Slice};

/// What it costs to post to one consumer's mailbox.
const POSTING_STEPS: usize = 5;

/// A consumer as its queue knows it.
#[derive(Clone)]
pub struct ConsumerSpec {
    /// How its session finds it when a delivery arrives.
    pub id: ConsumerId,
    /// Whose credit and mailbox it uses.
    pub channel: Arc<ChannelHandle>,
    /// The client's name for it, which is unique on its channel.
    pub tag: Name,
    /// Whether a delivery counts as acknowledged at once.
    pub no_ack: bool,
    /// Whether it must be the queue's only consumer.
    pub exclusive: bool,
    /// Zero for no limit.
    pub prefetch_count: u16,
    /// Those of `basic.consume`, such as `x-priority`.
    pub arguments: Arguments,
}

impl ConsumerSpec {
    /// About what the consumer takes, in its queue and in its channel.
    pub(super) fn memory_bytes(&self) -> usize {
        512 + self.tag.len() + 8 * self.arguments.size()
    }
}

/// The queue's name for a consumer. It is not reused, so a late ack cannot credit a newcomer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConsumerKey {
    pub(super) slot: u32,
    serial: u32,
}

/// One delivery that has ended, as its queue learns of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settled {
    pub(crate) entry: EntryId,
    /// `None` for `basic.get`.
    pub(crate) consumer: Option<ConsumerKey>,
    pub(crate) how: Settlement,
}

/// One credit that a consumer has taken, for the delivery that follows.
pub(super) struct Claim {
    pub(super) consumer: ConsumerId,
    pub(super) needs_ack: bool,
}

pub(super) struct Consumer {
    pub(super) spec: ConsumerSpec,
    serial: u32,
    priority: i64,
    pub(super) unacked: u32,
    is_in_ring: bool,
    /// Deliveries since the queue was locked, which are posted together.
    staged: Vec<Delivery>,
    staged_bytes: usize,
    /// How many were posted last time, as a guess at how many to make room for.
    last_staged: usize,
    /// It had credit of its own, but its channel had none, or its mailbox had no room.
    is_stalled: bool,
    /// Whether it is in [`Consumers::with_mail`].
    has_mail: bool,
    _charge: Charge,
}

impl Consumer {
    #[inline]
    pub(super) fn is_within_prefetch(&self) -> bool {
        self.spec.prefetch_count == 0 || self.unacked < self.spec.prefetch_count.into()
    }

    #[inline]
    pub(super) fn has_credit(&self) -> bool {
        let channel = &self.spec.channel;
        // As in RabbitMQ, a consumer that does not ack uses no credit, but does wait while a global prefetch is used up.
        let is_unlimited = self.spec.no_ack && channel.global_prefetch_count() == 0;
        is_unlimited || (self.is_within_prefetch() && channel.has_credit())
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.spec.channel.mailbox.has_room(self.staged_bytes)
    }
}

#[derive(Default)]
pub(super) struct Consumers {
    all: Slab<Consumer>,
    /// One that has been removed stays here until its turn comes, or there are many such.
    ring: Ring<ConsumerKey>,
    has_exclusive: bool,
    /// While there are any, nothing is delivered.
    pauses: u32,
    /// Those with something to post.
    with_mail: Vec<u32>,
    next_serial: u32,
    single: Option<SingleActive>,
    /// Under `x-single-active-consumer`, all of them, in the order in which they would become the active one.
    candidates: BTreeSet<Candidate>,
}

/// Ordered by priority, highest first, and then by age.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    priority: Reverse<i64>,
    serial: u32,
    slot: u32,
}

/// Only the active consumer gets messages. It hands over to a successor once it has settled what it holds.
#[derive(Clone, Copy)]
struct SingleActive {
    by_priority: bool,
    active: Option<u32>,
    successor: Option<u32>,
    /// While there are any, no other consumer becomes the active one.
    pauses: u32,
}

impl SingleActive {
    fn candidate(self, key: ConsumerKey, priority: i64) -> Candidate {
        Candidate { priority: Reverse(if self.by_priority { priority } else { 0 }), serial: key.serial, slot: key.slot }
    }
}

impl Consumers {
    pub(super) fn new(single_active: bool, by_priority: bool) -> Self {
        let single = single_active.then_some(SingleActive { by_priority, active: None, successor: None, pauses: 0 });
        Self { single, ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Each consumer, and whether it is one that gets messages.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&Consumer, bool)> {
        let is_active = |slot: usize| self.single.is_none_or(|single| single.active == Some(slot as u32));
        self.all.iter().map(move |(slot, consumer)| (consumer, is_active(slot)))
    }

    /// Whether one has asked to be the only one.
    pub(super) fn has_exclusive(&self) -> bool {
        self.has_exclusive
    }

    pub(super) fn add(&mut self, spec: ConsumerSpec, priority: i64, charge: Charge) -> ConsumerKey {
        self.has_exclusive = spec.exclusive;
        let serial = self.next_serial;
        self.next_serial = serial.wrapping_add(1);
        // Most queues have one consumer, and a slab would begin with room for four.
        self.all.reserve_exact(self.all.is_empty().into());
        let slot = self.all.insert(Consumer {
            spec,
            serial,
            priority,
            unacked: 0,
            is_in_ring: false,
            staged: Vec::new(),
            staged_bytes: 0,
            last_staged: 0,
            is_stalled: false,
            has_mail: false,
            _charge: charge,
        }) as u32;
        let key = ConsumerKey { slot, serial };
        if let Some(single) = self.single {
            self.candidates.insert(single.candidate(key, priority));
        }
        self.elect();
        self.enter_ring(slot);
        key
    }

    pub(super) fn remove(&mut self, key: ConsumerKey) -> bool {
        if self.get(key).is_none() {
            return false;
        }
        let Consumer { priority, .. } = self.all.remove(key.slot as usize);
        self.has_exclusive = false;
        if self.ring.len() > 2 * self.all.len() {
            turn::spend(self.ring.len() / 4);
            self.ring.retain(|key| self.all.get(key.slot as usize).is_some_and(|other| other.serial == key.serial));
        }
        if let Some(single) = &mut self.single {
            self.candidates.remove(&single.candidate(key, priority));
            single.active.take_if(|active| *active == key.slot);
        }
        self.elect();
        true
    }

    /// Tells every consumer that the queue is gone.
    pub(super) fn cancel_all(self) {
        for (_, Consumer { spec, .. }) in self.all {
            turn::spend(8);
            spec.channel.mailbox.notify(Event::Cancelled(spec.id));
        }
    }

    #[inline]
    fn get(&mut self, key: ConsumerKey) -> Option<&mut Consumer> {
        self.all.get_mut(key.slot as usize).filter(|consumer| consumer.serial == key.serial)
    }

    /// The consumer has settled `count` deliveries, or may have room again for another reason.
    #[inline]
    pub(super) fn resume(&mut self, key: ConsumerKey, count: u32) {
        if let Some(consumer) = self.get(key) {
            consumer.unacked -= count;
            self.hand_over();
            self.enter_ring(key.slot);
        }
    }

    #[inline]
    pub(super) fn enter_ring(&mut self, slot: u32) {
        let consumer = &mut self.all[slot as usize];
        if std::mem::replace(&mut consumer.is_in_ring, true) {
            return;
        }
        self.ring.push(consumer.priority, ConsumerKey { slot, serial: consumer.serial });
    }

    pub(super) fn pause_deliveries(&mut self) {
        self.pauses += 1;
    }

    pub(super) fn resume_deliveries(&mut self) {
        self.pauses -= 1;
    }

    pub(super) fn is_paused(&self) -> bool {
        self.pauses > 0
    }

    /// Returns false, and does nothing, unless the queue has a single active consumer.
    pub(super) fn pause_hand_over(&mut self) -> bool {
        let Some(single) = &mut self.single else { return false };
        single.pauses += 1;
        true
    }

    pub(super) fn resume_hand_over(&mut self) {
        if let Some(single) = &mut self.single {
            single.pauses -= 1;
        }
        self.hand_over();
    }

    fn elect(&mut self) {
        let Some(single) = &mut self.single else { return };
        debug_assert_eq!(self.candidates.len(), self.all.len(), "each consumer is a candidate");
        single.successor = self.candidates.first().map(|candidate| candidate.slot);
        self.hand_over();
    }

    #[inline]
    fn hand_over(&mut self) {
        if let Some(single) = &mut self.single
            && single.active != single.successor
            && single.pauses == 0
            && single.active.is_none_or(|active| self.all[active as usize].unacked == 0)
        {
            single.active = single.successor;
            if let Some(slot) = single.successor {
                self.enter_ring(slot);
            }
        }
    }

    /// The consumer whose turn it is, among those with credit. It keeps its turn until it is given something. `None`
    /// also once `slice` is over.
    #[inline]
    pub(super) fn next(&mut self, slice: Slice) -> Option<u32> {
        while let Some(ConsumerKey { slot, serial }) = self.ring.front().filter(|_| !slice.is_over()) {
            turn::spend(1);
            let Some(consumer) = self.all.get(slot as usize).filter(|consumer| consumer.serial == serial) else {
                self.ring.pop();
                continue;
            };
            let may_receive =
                self.single.is_none_or(|single| single.active == Some(slot) && single.successor == Some(slot));
            if may_receive && consumer.has_credit() && consumer.has_room() {
                return Some(slot);
            }
            if may_receive && consumer.is_within_prefetch() {
                self.stall(slot);
            } else {
                self.skip(slot);
            }
        }
        None
    }

    /// Ends the turn of the consumer that [`Self::next`] has just chosen, until it is put back in the ring.
    #[inline]
    pub(super) fn skip(&mut self, slot: u32) {
        self.ring.pop();
        self.all[slot as usize].is_in_ring = false;
    }

    /// Likewise, and has its session resume it when there is room and credit.
    fn stall(&mut self, slot: u32) {
        self.skip(slot);
        self.all[slot as usize].is_stalled = true;
        self.note_mail(slot);
    }

    #[inline]
    fn note_mail(&mut self, slot: u32) {
        if !std::mem::replace(&mut self.all[slot as usize].has_mail, true) {
            turn::spend(POSTING_STEPS);
            self.with_mail.push(slot);
        }
    }

    /// Takes one credit of the consumer that [`Self::next`] has just chosen. `None` if
    /// another queue has used the channel's last credit meanwhile.
    #[inline]
    pub(super) fn claim(&mut self, slot: u32) -> Option<Claim> {
        let consumer = &mut self.all[slot as usize];
        let needs_ack = !consumer.spec.no_ack;
        if needs_ack && !consumer.spec.channel.take_credit() {
            self.stall(slot);
            return None;
        }
        consumer.unacked += u32::from(needs_ack);
        debug_assert!(consumer.unacked <= consumer.spec.channel.in_flight(), "its channel counts all that it holds");
        Some(Claim { consumer: consumer.spec.id, needs_ack })
    }

    /// Gives the consumer what its credit was claimed for, which ends its turn.
    #[inline]
    pub(super) fn stage(&mut self, slot: u32, delivery: Delivery) {
        let consumer = &mut self.all[slot as usize];
        consumer.staged_bytes += delivery.mailbox_bytes();
        if consumer.staged.is_empty() {
            consumer.staged.reserve_exact(consumer.last_staged);
        }
        consumer.staged.push(delivery);
        self.note_mail(slot);
        self.ring.rotate();
    }

    /// Hands what has been staged to the connections: one lock and one wake for each consumer.
    ///
    /// They send it once `durable_at` is synced.
    #[inline]
    pub(super) fn post(&mut self, durable_at: Position) {
        for slot in self.with_mail.drain(..) {
            let consumer = &mut self.all[slot as usize];
            consumer.last_staged = consumer.staged.len();
            let stalled = std::mem::take(&mut consumer.is_stalled).then_some(consumer.spec.id);
            consumer.spec.channel.mailbox.post(
                DeliveryBatch {
                    deliveries: std::mem::take(&mut consumer.staged),
                    bytes: std::mem::take(&mut consumer.staged_bytes),
                    durable_at,
                },
                stalled,
            );
            consumer.has_mail = false;
        }
    }
}
