//! Where a batch of messages is going, grouped so that each queue is locked once.

use std::sync::Arc;

use leveret_store::{AtomicSection, Store, Timestamp};

use crate::model::effects::Effects;
use crate::model::message::Message;
use crate::model::names::Kind;
use crate::model::publication::Publication;
use crate::model::queue_type::QueueType;
use crate::queue::Queue;
use crate::queue::delayed::DelayedMessages;
use crate::routing::reply::ReplyTarget;
use crate::routing::router::Target;
use crate::turn;

#[derive(Clone)]
pub(crate) enum Recipient {
    Queue(Arc<Queue>),
    Delay(Arc<DelayedMessages>),
    /// `None` if the requester has gone.
    Reply(Option<ReplyTarget>),
}

const END: u32 = u32::MAX;
/// A plan takes no further message once it makes this many copies, or has this many recipients.
const MOST_COPIES: usize = 8192;
const MOST_RECIPIENTS: usize = 1024;
/// An atomic section holds up every confirm, so it takes no more recipients than this, unless it must.
pub(crate) const RECIPIENTS_PER_SECTION: usize = 4096;

/// A recipient, and its messages as a list through [`RoutingPlan::nodes`].
struct Share {
    recipient: Recipient,
    target: Option<Target>,
    first: u32,
    last: u32,
}

#[derive(Clone, Copy)]
struct ListNode {
    message: u32,
    next: u32,
}

#[derive(Default)]
pub(crate) struct RoutingPlan {
    shares: Vec<Share>,
    nodes: Vec<ListNode>,
    /// Messages that go nowhere after all.
    withheld: Vec<bool>,
}

impl RoutingPlan {
    pub(crate) fn for_batch(len: usize) -> Self {
        Self { nodes: Vec::with_capacity(len), ..Self::default() }
    }

    /// How many copies it makes.
    #[inline]
    pub(crate) fn copy_count(&self) -> u64 {
        self.nodes.len() as u64
    }

    pub(crate) fn recipient_count(&self) -> usize {
        self.shares.len()
    }

    /// Whether carrying it out is enough for one turn.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.nodes.len() >= MOST_COPIES || self.shares.len() >= MOST_RECIPIENTS
    }

    /// Gives a recipient the message, unless it has it already. `hint` remembers where the recipient is in the plan.
    #[inline]
    pub(crate) fn add(
        &mut self,
        hint: &mut u32,
        target: Target,
        message: usize,
        recipient: impl FnOnce() -> Recipient,
    ) {
        let node = self.nodes.len() as u32;
        let message = message as u32;
        match self.shares.get_mut(*hint as usize).filter(|share| share.target == Some(target)) {
            Some(share) if self.nodes[share.last as usize].message == message => return,
            Some(share) => {
                self.nodes[share.last as usize].next = node;
                share.last = node;
            }
            None => {
                turn::spend(2);
                *hint = self.shares.len() as u32;
                self.shares.push(Share { recipient: recipient(), target: Some(target), first: node, last: node });
            }
        }
        self.nodes.push(ListNode { message, next: END });
    }

    /// For a plan that is not made by routing. `number` tells its recipients apart.
    pub(crate) fn add_numbered(&mut self, hint: &mut u32, number: u32, recipient: &Recipient, message: usize) {
        self.add(hint, Target { kind: Kind::Queue, slot: number }, message, || recipient.clone());
    }

    pub(crate) fn add_reply(&mut self, reply: Option<ReplyTarget>, message: usize) {
        let node = self.nodes.len() as u32;
        self.shares.push(Share { recipient: Recipient::Reply(reply), target: None, first: node, last: node });
        self.nodes.push(ListNode { message: message as u32, next: END });
    }

    #[inline]
    fn messages(&self, share: &Share) -> impl Iterator<Item = usize> + Clone {
        let nodes =
            std::iter::successors(self.nodes.get(share.first as usize), |node| self.nodes.get(node.next as usize));
        nodes.map(|node| node.message as usize).filter(|message| self.withheld.get(*message) != Some(&true))
    }

    pub(crate) fn queues(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.shares.iter().filter_map(|share| share.recipient.as_queue())
    }

    /// For each of the batch's `len` messages, where it goes.
    pub(crate) fn recipients_by_message(&self, len: usize) -> Vec<Vec<&Recipient>> {
        let mut recipients = vec![Vec::new(); len];
        for share in &self.shares {
            for index in self.messages(share) {
                turn::spend(1);
                recipients[index].push(&share.recipient);
            }
        }
        recipients
    }

    /// Keeps a message from all its queues if one is too full for it, so that trying again makes no second copy.
    pub(crate) fn withhold_from_full_queues(&mut self, batch: &mut [Publication]) {
        for share in &self.shares {
            if let Recipient::Queue(queue) = &share.recipient {
                queue.foresee_refusals(batch, self.messages(share));
            }
        }
        self.withhold(batch.iter().map(|publication| publication.is_refused));
    }

    /// Says for each message whether it goes nowhere after all.
    pub(crate) fn withhold(&mut self, withheld: impl Iterator<Item = bool>) {
        self.withheld = withheld.collect();
    }

    /// Marks the messages that some of these recipients will store. Returns whether there are any.
    #[inline]
    fn mark_stored(&self, shares: &[Share], batch: &mut [Publication]) -> bool {
        let mut has_stored = false;
        for share in shares {
            for index in self.messages(share) {
                if share.recipient.stores(&batch[index].message) {
                    batch[index].storing_recipients = batch[index].storing_recipients.saturating_add(1);
                    has_stored = true;
                }
            }
        }
        has_stored
    }

    /// Journals each stored body once, and then hands every recipient its share.
    pub(crate) fn enqueue(&self, batch: &mut [Publication], section: &AtomicSection<'_>, now: Timestamp) -> Effects {
        let has_stored = self.mark_stored(&self.shares, batch);
        self.give_shares(&self.shares, batch, has_stored.then_some(section), now)
    }

    /// Carries out a publisher's plan, in an atomic section of its own, and in none if nothing is stored.
    ///
    /// A message with thousands of queues takes several. A crash can then leave it in some of them, but not confirmed.
    #[inline]
    pub(crate) fn enqueue_alone(&self, batch: &mut [Publication], store: &Store, now: Timestamp) -> Effects {
        if self.shares.len() <= RECIPIENTS_PER_SECTION {
            return self.enqueue_in_own_section(&self.shares, batch, store, now);
        }
        let mut effects = Effects::default();
        for shares in self.shares.chunks(RECIPIENTS_PER_SECTION / 4) {
            // Each section journals the bodies that it needs again.
            if effects.backpressure.journal {
                turn::aside(|| store.wait_for_room());
            }
            batch.iter_mut().for_each(|publication| publication.storing_recipients = 0);
            effects |= self.enqueue_in_own_section(shares, batch, store, now);
        }
        effects
    }

    #[inline]
    fn enqueue_in_own_section(
        &self,
        shares: &[Share],
        batch: &mut [Publication],
        store: &Store,
        now: Timestamp,
    ) -> Effects {
        let may_store = batch.iter().any(|publication| publication.message.is_persistent())
            || shares.iter().any(Share::stores_transient);
        let section = (may_store && self.mark_stored(shares, batch)).then(|| store.atomic_section());
        self.give_shares(shares, batch, section.as_ref(), now)
    }

    #[inline]
    fn give_shares(
        &self,
        shares: &[Share],
        batch: &mut [Publication],
        section: Option<&AtomicSection<'_>>,
        now: Timestamp,
    ) -> Effects {
        if let Some(section) = section {
            let stored = batch.iter_mut().filter(|publication| publication.storing_recipients > 0);
            section.put_bodies(stored.map(|publication| (publication.message.payload(), &mut publication.body)));
            for Publication { body, storing_recipients, .. } in batch.iter_mut() {
                body.iter_mut().for_each(|body| body.note_takers(*storing_recipients));
            }
        }
        let mut effects = Effects::default();
        for share in shares {
            let messages = self.messages(share);
            match &share.recipient {
                Recipient::Queue(queue) => effects |= queue.enqueue(batch, messages, section, now),
                Recipient::Delay(delays) => effects |= delays.enqueue(batch, messages, now),
                Recipient::Reply(Some(reply)) => {
                    effects.backpressure.replies = true;
                    for index in messages {
                        batch[index].is_refused |= !reply.deliver(&batch[index].message);
                    }
                }
                Recipient::Reply(None) => {}
            }
        }
        effects
    }
}

impl Recipient {
    /// Whether the message is to survive a restart there.
    #[inline]
    pub(crate) fn stores(&self, message: &Message) -> bool {
        match self {
            Self::Queue(queue) => queue.persists(message),
            Self::Delay(delays) => delays.is_stored(),
            Self::Reply(_) => false,
        }
    }

    pub(crate) fn as_queue(&self) -> Option<&Arc<Queue>> {
        if let Self::Queue(queue) = self { Some(queue) } else { None }
    }
}

impl Share {
    fn stores_transient(&self) -> bool {
        match &self.recipient {
            Recipient::Queue(queue) => queue.queue_type() != QueueType::Classic,
            Recipient::Delay(_) => true,
            Recipient::Reply(_) => false,
        }
    }
}
