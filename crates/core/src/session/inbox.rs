//! The reading end of a session's mailbox: what has been collected from it, and is still to be handled.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use leveret_store::{Position, Timestamp};

use crate::broker::mailboxes::{Addressee, Listed};
use crate::model::delivery::ConsumerId;
use crate::runtime::mailbox::{DeliveryBatch, Event, Mail, Mailbox};
use crate::session::Session;

/// What the inbox has for its reader next.
pub enum Incoming {
    /// Pass these to [`Consuming::deliver`](super::consuming::Consuming::deliver) on their consumer's channel.
    Deliveries(DeliveryBatch),
    /// These consumers found the mailbox full. Now that it has room, resume each on its channel, in this order, so
    /// that one deep queue cannot keep the mailbox to itself.
    Stalled(Vec<ConsumerId>),
}

/// It serves all the channels of one session.
pub struct Inbox {
    mailbox: Arc<Mailbox>,
    _listed: Listed,
    batches: VecDeque<DeliveryBatch>,
    /// Batches that wait for a sync. They came before those in `batches`.
    unsynced: Vec<DeliveryBatch>,
    stalled: Vec<ConsumerId>,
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
            stalled: Vec::new(),
            events: VecDeque::new(),
            next_timeout_check: Timestamp::NEVER,
        }
    }

    fn add(&mut self, mail: Mail) {
        self.batches.extend(mail.batches);
        self.stalled.extend(mail.stalled);
        self.events.extend(mail.events);
    }

    /// Events are handled even while no more deliveries can be sent.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        if self.mailbox.has_events() {
            self.add(self.mailbox.collect());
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
            if let Some(batch) = self.batches.pop_front() {
                let is_behind_another = || self.unsynced.iter().any(|earlier| earlier.consumer() == batch.consumer());
                if batch.durable_at <= synced && !is_behind_another() {
                    return Some(Incoming::Deliveries(batch));
                }
                self.unsynced.push(batch);
            } else if self.waits_for_disk() {
                return None;
            } else if self.mailbox.has_deliveries() {
                self.add(self.mailbox.collect_and_make_room());
            } else if self.stalled.is_empty() {
                return None;
            } else {
                return Some(Incoming::Stalled(std::mem::take(&mut self.stalled)));
            }
        }
    }

    /// The next sync that lets a delivery be sent.
    pub fn awaited_position(&self) -> Option<Position> {
        self.unsynced.iter().map(|batch| batch.durable_at).min()
    }

    /// When all that a consumer has been given may be sent.
    pub(super) fn durable_at(&mut self, consumer: ConsumerId) -> Position {
        self.add(self.mailbox.collect());
        let batches = self.unsynced.iter().chain(&self.batches).filter(|batch| batch.consumer() == Some(consumer));
        batches.map(|batch| batch.durable_at).max().unwrap_or_default()
    }

    /// Takes out all mail for a consumer that has left its queue, so that its id can be used again.
    pub(super) fn withdraw(&mut self, consumer: ConsumerId) -> Vec<DeliveryBatch> {
        self.add(self.mailbox.collect());
        self.stalled.retain(|stalled| *stalled != consumer);
        self.events.retain(|event| !matches!(event, Event::Cancelled(cancelled) if *cancelled == consumer));
        let batches = self.unsynced.iter_mut().chain(&mut self.batches);
        batches.filter(|batch| batch.consumer() == Some(consumer)).map(std::mem::take).collect()
    }
}
