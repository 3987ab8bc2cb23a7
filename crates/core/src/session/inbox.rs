//! The reading end of a session's mailbox: what has been collected from it, and is still to be handled.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use foldhash::HashSet;
use leveret_store::{Charge, MemoryUse, Position, Timestamp};

use crate::broker::mailboxes::{Addressee, Listed};
use crate::model::delivery::ConsumerId;
use crate::runtime::mailbox::{DeliveryBatch, Event, Mail, Mailbox};
use crate::session::Session;
use crate::turn;

/// What its lists may keep of the room that a burst has needed.
const SPARE_SLOTS: usize = 256;

/// What the inbox has for its reader next.
pub enum Incoming {
    /// Pass these to [`Consuming::deliver`](super::consuming::Consuming::deliver) on their consumer's channel.
    Deliveries(DeliveryBatch),
    /// This consumer found the mailbox full, or its channel out of credit. Resume it on its channel. They come in turn,
    /// so that one deep queue cannot keep the mailbox to itself.
    Stalled(ConsumerId),
}

/// It serves all the channels of one session.
pub struct Inbox {
    mailbox: Arc<Mailbox>,
    _listed: Listed,
    batches: VecDeque<DeliveryBatch>,
    /// Batches that wait for a sync. They came before those in `batches`.
    unsynced: Vec<DeliveryBatch>,
    /// For all that has been collected, until [`Self::release_memory`].
    charge: Charge,
    stalled: VecDeque<ConsumerId>,
    /// The same, so that none is listed twice.
    listed_as_stalled: HashSet<ConsumerId>,
    events: VecDeque<Event>,
    /// The earliest time at which one of the session's consumers may time out.
    pub next_timeout_check: Timestamp,
}

impl Inbox {
    /// `reader` is woken whenever there is mail. From now on the session also hears of alarms, of changes to its
    /// permissions, and of whatever ends it. A session can have only one inbox.
    pub fn new(session: &Session, reader: Waker) -> Self {
        session.mailbox.attach(reader);
        let listed = session.broker.mailboxes.add(Addressee {
            user: session.principal.identity().map(|identity| identity.name().clone()),
            vhost: session.vhost.name().clone(),
            mailbox: session.mailbox.clone(),
        });
        // One that began before the mailbox was listed has missed it.
        if let Some(eviction) = session.eviction() {
            session.mailbox.notify(Event::Close(eviction.exception()));
        }
        Self {
            mailbox: session.mailbox.clone(),
            _listed: listed,
            batches: VecDeque::new(),
            unsynced: Vec::new(),
            charge: session.mailbox.account().open(MemoryUse::Deliveries),
            stalled: VecDeque::new(),
            listed_as_stalled: HashSet::default(),
            events: VecDeque::new(),
            next_timeout_check: Timestamp::NEVER,
        }
    }

    fn add(&mut self, mail: Mail) {
        self.batches.extend(mail.batches);
        self.stalled.extend(mail.stalled.into_iter().filter(|consumer| self.listed_as_stalled.insert(*consumer)));
        self.events.extend(mail.events);
    }

    /// Fetches the mail without making room for more, for a reader that has not sent what it had before.
    pub fn collect(&mut self) {
        let mail = self.mailbox.collect(&mut self.charge);
        self.add(mail);
    }

    /// Ends the charge for the deliveries that have been handed out. Returns whether any are still waiting.
    #[inline]
    pub fn release_memory(&mut self) -> bool {
        self.charge.resize(self.unsynced.iter().chain(&self.batches).map(|batch| batch.bytes).sum());
        if self.batches.is_empty() && self.events.is_empty() {
            self.batches.shrink_to(SPARE_SLOTS);
            self.events.shrink_to(SPARE_SLOTS);
        }
        self.charge.bytes() > 0
    }

    /// Events are handled even while no more deliveries can be sent.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        if self.mailbox.has_events() {
            self.collect();
        }
        self.events.pop_front()
    }

    /// Whether events came along with deliveries, and so will cause no wake-up of their own.
    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// With a mailbox's worth held back for a sync, no more is collected.
    fn waits_for_disk(&self) -> bool {
        self.unsynced.iter().map(|batch| batch.bytes).sum::<usize>() >= Mailbox::CAPACITY_BYTES
    }

    /// Whether [`Self::next`] has something, now that the journal is `synced` this far.
    #[inline]
    pub fn has_deliveries(&self, synced: Position) -> bool {
        let has_more_to_collect = !self.stalled.is_empty() || self.mailbox.has_deliveries();
        !self.batches.is_empty()
            || self.unsynced.iter().any(|batch| batch.durable_at <= synced)
            || (has_more_to_collect && !self.waits_for_disk())
    }

    /// Begins a round of calls to [`Self::next`], in which the batches that were held back are looked at again.
    #[inline]
    pub fn begin_round(&mut self) {
        while let Some(batch) = self.unsynced.pop() {
            self.batches.push_front(batch);
        }
    }

    /// Call this only while there is room to send what it gives. `synced` must be the same for a whole round, or a
    /// batch could overtake an earlier one that has just been held back.
    #[inline]
    pub fn next(&mut self, synced: Position) -> Option<Incoming> {
        loop {
            if let Some(batch) = self.next_collected(synced) {
                return Some(Incoming::Deliveries(batch));
            } else if self.waits_for_disk() {
                return None;
            } else if self.mailbox.has_deliveries() {
                let mail = self.mailbox.collect_and_make_room(&mut self.charge);
                self.add(mail);
            } else {
                let consumer = self.stalled.pop_front()?;
                self.listed_as_stalled.remove(&consumer);
                return Some(Incoming::Stalled(consumer));
            }
        }
    }

    /// Like [`Self::next`], but only of what has been collected already.
    #[inline]
    pub fn next_collected(&mut self, synced: Position) -> Option<DeliveryBatch> {
        while let Some(batch) = self.batches.pop_front() {
            turn::spend(1 + self.unsynced.len() / 32);
            let is_behind_another = || self.unsynced.iter().any(|earlier| earlier.consumer() == batch.consumer());
            if batch.durable_at <= synced && !is_behind_another() {
                return Some(batch);
            }
            self.unsynced.push(batch);
        }
        None
    }

    /// The next sync that lets a delivery be sent.
    pub fn awaited_position(&self) -> Option<Position> {
        self.unsynced.iter().map(|batch| batch.durable_at).min()
    }

    /// When all that a consumer has been given may be sent.
    pub(super) fn durable_at(&mut self, consumer: ConsumerId) -> Position {
        self.batches_of(consumer).map(|batch| batch.durable_at).max().unwrap_or_default()
    }

    /// Takes out the deliveries for a consumer that has left its queue, so that its id can be used again. Other mail
    /// for it does the next one no harm.
    pub(super) fn withdraw(&mut self, consumer: ConsumerId) -> Vec<DeliveryBatch> {
        self.batches_of(consumer).map(std::mem::take).collect()
    }

    fn batches_of(&mut self, consumer: ConsumerId) -> impl Iterator<Item = &mut DeliveryBatch> {
        self.collect();
        while self.batches.pop_front_if(|batch| batch.deliveries.is_empty()).is_some() {}
        turn::spend((self.unsynced.len() + self.batches.len()) / 8);
        self.unsynced.iter_mut().chain(&mut self.batches).filter(move |batch| batch.consumer() == Some(consumer))
    }
}
