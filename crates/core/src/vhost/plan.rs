//! Where a batch of messages is going, grouped so that each queue is locked once.

use std::sync::Arc;

use leveret_store::{BodyId, Group, Load, Position, Store};

use super::reply::ReplyTarget;
use crate::delay::Delays;
use crate::routing::Target;
use crate::{Effects, Kind, Message, Millis, Queue};

/// A message being published, and what became of it.
#[derive(Debug)]
pub struct Publication {
    pub message: Message,
    pub is_routed: bool,
    /// How many queues it was routed to.
    pub(crate) copies: u32,
    /// A full queue would not take it, or it is undecided. Other queues may have taken it.
    pub is_refused: bool,
    /// A binding's filter reached one of our limits, so it is not known whether the message belongs in that queue.
    pub is_undecided: bool,
    /// When it may be confirmed.
    pub durable_at: Position,
    pub(crate) is_looping: bool,
    pub(crate) sender: Sender,
    needs_body: bool,
    pub(crate) body: Option<BodyId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sender {
    Publisher,
    /// A dead letter is no duplicate of itself, when a retry loop brings it back.
    DeadLettering,
    /// Nor is a message that an operator moves. It has left its source already, so it cannot be refused either.
    Operator,
}

impl Publication {
    pub(crate) fn dead_letter(message: Message) -> Self {
        Self { sender: Sender::DeadLettering, ..Self::new(message) }
    }

    pub(crate) fn moved(message: Message) -> Self {
        Self { sender: Sender::Operator, ..Self::new(message) }
    }

    #[inline]
    pub fn new(message: Message) -> Self {
        let durable_at = Position::default();
        Self {
            message,
            is_routed: false,
            copies: 0,
            is_refused: false,
            is_undecided: false,
            durable_at,
            is_looping: false,
            sender: Sender::Publisher,
            needs_body: false,
            body: None,
        }
    }
}

pub(super) enum Sink {
    Queue(Arc<Queue>),
    Delay(Arc<Delays>),
    Reply(Option<ReplyTarget>),
}

const END: u32 = u32::MAX;

/// A sink, and its messages as a list through [`Plan::links`].
struct Share {
    sink: Sink,
    target: Option<Target>,
    first: u32,
    last: u32,
}

#[derive(Clone, Copy)]
struct Link {
    message: u32,
    next: u32,
}

#[derive(Default)]
pub(crate) struct Plan {
    shares: Vec<Share>,
    links: Vec<Link>,
    /// Messages that go nowhere after all.
    withheld: Vec<bool>,
}

impl Plan {
    pub(crate) fn for_batch(len: usize) -> Self {
        Self { links: Vec::with_capacity(len), ..Self::default() }
    }

    /// How many copies it makes.
    #[inline]
    pub(crate) fn deliveries(&self) -> u64 {
        self.links.len() as u64
    }

    /// Gives a sink the message, unless it has it already. `hint` remembers where the sink is in the plan.
    #[inline]
    pub(super) fn add(&mut self, hint: &mut u32, target: Target, message: usize, sink: impl FnOnce() -> Sink) {
        let (link, message) = (self.links.len() as u32, message as u32);
        match self.shares.get_mut(*hint as usize).filter(|share| share.target == Some(target)) {
            Some(share) if self.links[share.last as usize].message == message => return,
            Some(share) => self.links[std::mem::replace(&mut share.last, link) as usize].next = link,
            None => {
                *hint = self.shares.len() as u32;
                self.shares.push(Share { sink: sink(), target: Some(target), first: link, last: link });
            }
        }
        self.links.push(Link { message, next: END });
    }

    /// For a plan that is not made by routing. `number` tells its queues apart.
    pub(crate) fn add_queue(&mut self, hint: &mut u32, number: u32, queue: &Arc<Queue>, message: usize) {
        self.add(hint, Target { kind: Kind::Queue, slot: number }, message, || Sink::Queue(queue.clone()));
    }

    pub(super) fn add_reply(&mut self, reply: Option<ReplyTarget>, message: usize) {
        let link = self.links.len() as u32;
        self.shares.push(Share { sink: Sink::Reply(reply), target: None, first: link, last: link });
        self.links.push(Link { message: message as u32, next: END });
    }

    #[inline]
    fn messages(&self, share: &Share) -> impl Iterator<Item = usize> + Clone {
        let links =
            std::iter::successors(self.links.get(share.first as usize), |link| self.links.get(link.next as usize));
        links.map(|link| link.message as usize).filter(|message| self.withheld.get(*message) != Some(&true))
    }

    pub(crate) fn queues(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.shares.iter().filter_map(|share| if let Sink::Queue(queue) = &share.sink { Some(queue) } else { None })
    }

    /// For each of the batch's `len` messages, the queues that it goes to.
    pub(crate) fn queues_by_message(&self, len: usize) -> Vec<Vec<&Queue>> {
        let mut queues = vec![Vec::new(); len];
        for share in &self.shares {
            if let Sink::Queue(queue) = &share.sink {
                self.messages(share).for_each(|index| queues[index].push(&**queue));
            }
        }
        queues
    }

    /// Keeps a message from all its queues if one is too full for it, so that trying again makes no second copy.
    pub(crate) fn withhold_from_full_queues(&mut self, batch: &mut [Publication]) {
        for share in &self.shares {
            if let Sink::Queue(queue) = &share.sink {
                queue.foresee_refusals(batch, self.messages(share));
            }
        }
        self.withhold(batch.iter().map(|publication| publication.is_refused));
    }

    /// Says for each message whether it goes nowhere after all.
    pub(crate) fn withhold(&mut self, withheld: impl Iterator<Item = bool>) {
        self.withheld = withheld.collect();
    }

    /// Marks the messages that some sink will store. Returns whether there are any.
    #[inline]
    fn mark_stored(&self, batch: &mut [Publication]) -> bool {
        let mut has_stored = false;
        for share in &self.shares {
            let stores = |message: &Message| match &share.sink {
                Sink::Queue(queue) => queue.persists(message),
                Sink::Delay(delays) => delays.is_stored(),
                Sink::Reply(_) => false,
            };
            for index in self.messages(share) {
                if stores(&batch[index].message) {
                    (batch[index].needs_body, has_stored) = (true, true);
                }
            }
        }
        has_stored
    }

    /// Journals each stored body once, and then hands every sink its share.
    pub(crate) fn deliver(&self, batch: &mut [Publication], group: &Group<'_>, now: Millis) -> Effects {
        let has_stored = self.mark_stored(batch);
        self.hand_over(batch, has_stored.then_some(group), now)
    }

    /// Like [`Self::deliver`], in a group of its own, and in none if nothing is stored.
    #[inline]
    pub(crate) fn deliver_alone(&self, batch: &mut [Publication], store: &Store, now: Millis) -> Effects {
        let may_store = batch.iter().any(|publication| publication.message.is_persistent())
            || self.shares.iter().any(Share::stores_transient);
        let group = (may_store && self.mark_stored(batch)).then(|| store.group());
        self.hand_over(batch, group.as_ref(), now)
    }

    #[inline]
    fn hand_over(&self, batch: &mut [Publication], group: Option<&Group<'_>>, now: Millis) -> Effects {
        if let Some(group) = group {
            let stored = batch.iter_mut().filter(|publication| publication.needs_body);
            group.put_bodies(stored.map(|publication| (publication.message.payload(), &mut publication.body)));
        }
        let mut effects = Effects::default();
        for share in &self.shares {
            let messages = self.messages(share);
            match &share.sink {
                Sink::Queue(queue) => effects |= queue.enqueue(batch, messages, group, now),
                Sink::Delay(delays) => effects |= delays.enqueue(batch, messages, now),
                Sink::Reply(reply) => {
                    for (reply, index) in reply.iter().zip(messages) {
                        batch[index].is_refused |= !reply.deliver(&batch[index].message);
                    }
                }
            }
        }
        effects
    }

    /// Call this once the group is closed.
    #[inline]
    pub(crate) fn drain_dead_letters(&self, now: Millis) -> Load {
        let mut load = Load::default();
        self.queues().for_each(|queue| load |= queue.drain_dead_letters(now).load);
        load
    }
}

impl Share {
    fn stores_transient(&self) -> bool {
        match &self.sink {
            Sink::Queue(queue) => queue.queue_type() != crate::QueueType::Classic,
            Sink::Delay(_) => true,
            Sink::Reply(_) => false,
        }
    }
}
