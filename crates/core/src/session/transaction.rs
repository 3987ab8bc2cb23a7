//! A channel's transaction. Its publishes are routed as they arrive, and reach their queues at the commit, together
//! with its acks and rejects.
//!
//! A small one waits in memory, and is applied in one atomic section. Any other goes through an [`Outbox`].

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use leveret_codec::Exception;
use leveret_store::{Backpressure, Charge, MemoryUse, Position, Timestamp};

use crate::model::delivery::{DeliveryTag, Settlement};
use crate::model::effects::Effects;
use crate::model::names::refusal;
use crate::model::publication::Publication;
use crate::routing::plan::{RECIPIENTS_PER_SECTION, RoutingPlan};
use crate::session::Session;
use crate::session::consuming::Consuming;
use crate::session::messages::{Published, added_bytes};
use crate::session::unacked::PendingSettlement;
use crate::vhost::mover::Mover;
use crate::vhost::outbox::{Moved, Outbox};

/// What one message, and each copy of it, costs beyond its bytes.
const OVERHEAD_BYTES: u64 = 64;
/// One atomic section takes no more than this, nor more copies or settlements.
const SECTION_BYTES: u64 = 4 << 20;
const SECTION_COPIES: u64 = 8192;

/// What the next commit will apply.
#[derive(Default)]
pub struct Transaction {
    in_memory: InMemory,
    /// Once there is one, it has all the publishes.
    outbox: Option<Staging>,
    publish_count: usize,
    settlements: Vec<PendingSettlement>,
    share: Option<Share>,
}

#[derive(Default)]
struct InMemory {
    batches: Vec<(Vec<Publication>, RoutingPlan)>,
    copies: u64,
    recipients: usize,
    charge: Option<Charge>,
}

/// An outbox that is not committed. Dropping it drops the messages.
struct Staging(Option<Arc<Outbox>>);

impl Drop for Staging {
    fn drop(&mut self) {
        if let Some(outbox) = &self.0 {
            outbox.close();
        }
    }
}

/// Messages of a commit that have reached their queues.
pub struct Committed {
    /// With their outcomes.
    pub batch: Vec<Publication>,
    /// The commit must not be reported before these, and those of its other batches, are durable.
    pub effects: Effects,
    /// See [`Published::added_bytes`].
    pub added_bytes: usize,
}

/// A commit whose messages are on their way to their queues. If it is dropped, they still get there.
pub struct UnfinishedCommit(Arc<Outbox>);

impl UnfinishedCommit {
    /// Moves the next batch. `None` once all have been. If that has to wait for the disk, `waker` is woken.
    pub fn poll_next(&self, session: &Session, channel: u16, now: Timestamp, waker: &Waker) -> Poll<Option<Committed>> {
        self.0.poll_move(&session.vhost, now, waker).map(|moved| {
            let Moved { batch, plan, mut effects } = moved?;
            effects |= session.finish_publishing(channel, &batch, &plan, now);
            effects.durable_at = effects.durable_at.max(last_durable(&batch));
            Some(Committed { added_bytes: added_bytes(&batch, &plan), batch, effects })
        })
    }
}

impl Drop for UnfinishedCommit {
    fn drop(&mut self) {
        self.0.clone().leave_to_timer();
    }
}

/// A duplicate adds nothing, and still waits for its original.
fn last_durable(batch: &[Publication]) -> Position {
    batch.iter().map(|publication| publication.durable_at).max().unwrap_or_default()
}

/// A share of what the session's open transactions hold. The limit is on their sum.
struct Share {
    total: Arc<AtomicU64>,
    bytes: u64,
}

impl Drop for Share {
    fn drop(&mut self) {
        let total_before = self.total.fetch_sub(self.bytes, Relaxed);
        debug_assert!(total_before >= self.bytes, "the total is the sum of the shares");
    }
}

impl InMemory {
    /// Counts a batch in, unless that would be too much for one atomic section or for the memory.
    fn has_room_for(&mut self, session: &Session, plan: &RoutingPlan, bytes: u64) -> bool {
        self.copies += plan.copy_count();
        self.recipients += plan.recipient_count();
        let charge = self.charge.get_or_insert_with(|| session.broker.store().account().open(MemoryUse::Transactions));
        charge.bytes() as u64 + bytes <= SECTION_BYTES
            && self.copies <= SECTION_COPIES
            && self.recipients <= RECIPIENTS_PER_SECTION
            && charge.try_grow(bytes as usize).is_ok()
    }
}

impl Transaction {
    /// Routes as much of the batch as the turn allows, and keeps it for the commit.
    pub fn publish(&mut self, session: &Session, mut batch: Vec<Publication>) -> Published {
        let mut plan = RoutingPlan::default();
        let rest = session.route(&mut batch, &mut plan, true);
        let message_bytes: u64 = batch.iter().map(|publication| publication.message.size() as u64).sum();
        let bytes = message_bytes + (batch.len() as u64 + plan.copy_count()) * OVERHEAD_BYTES;
        let rest = rest.and_then(|rest| self.count(session, bytes).map(|()| rest));
        let mut published =
            Published { backpressure: Backpressure::default(), added_bytes: added_bytes(&batch, &plan), rest };
        if published.rest.is_err() {
            return published;
        }
        self.publish_count += batch.len();
        let fits = self.outbox.is_none() && self.in_memory.has_room_for(session, &plan, bytes);
        batch.shrink_to_fit();
        self.in_memory.batches.push((batch, plan));
        if !fits {
            let Staging(outbox) = self.outbox.get_or_insert_with(|| Staging(Some(Outbox::new(&session.vhost))));
            let outbox = outbox.as_ref().expect("it is taken only by the commit");
            for (batch, plan) in &std::mem::take(&mut self.in_memory).batches {
                published.backpressure |= outbox.stage(batch, plan);
            }
        }
        published
    }

    fn count(&mut self, session: &Session, bytes: u64) -> Result<(), Exception> {
        let share = self.share.get_or_insert_with(|| Share { total: session.uncommitted_bytes.clone(), bytes: 0 });
        share.bytes += bytes;
        let most = session.broker().config().max_transaction_bytes;
        if share.total.fetch_add(bytes, Relaxed) + bytes > most {
            return Err(refusal(format!(
                "the open transactions of this connection are larger than configured max size {most}"
            )));
        }
        Ok(())
    }

    /// Like [`Consuming::settle`], but the queues learn of it only at the commit.
    #[inline]
    pub fn settle(
        &mut self,
        consuming: &mut Consuming,
        tag: DeliveryTag,
        multiple: bool,
        how: Settlement,
    ) -> Result<(), Exception> {
        consuming.unacked.settle(tag, multiple, how, &mut self.settlements)
    }

    /// Shows what it holds in the channel's figures.
    pub fn report(&self, consuming: &mut Consuming) {
        consuming.handle().uncommitted_publishes.store(self.publish_count as u32, Relaxed);
        consuming.handle().uncommitted_settlements.store(self.settlements.len() as u32, Relaxed);
        consuming.report_unacked();
    }

    /// Drops the publishes, and leaves the deliveries unacknowledged again.
    pub fn roll_back(&mut self, consuming: &mut Consuming) {
        let mut dropped = std::mem::take(self);
        consuming.unacked.restore(&mut dropped.settlements);
        self.report(consuming);
    }

    /// Applies it all, atomically under a crash, and begins the next. Returns the messages that have reached their
    /// queues, and the others if there are any.
    pub fn commit(
        &mut self,
        session: &Session,
        consuming: &mut Consuming,
        now: Timestamp,
    ) -> (Committed, Option<UnfinishedCommit>) {
        let Self { in_memory: InMemory { mut batches, charge: _charge, .. }, outbox, mut settlements, .. } =
            std::mem::take(self);
        let outbox = outbox.and_then(|mut staging| staging.0.take());
        self.report(consuming);
        // A message's time in a queue starts when it gets there.
        for publication in batches.iter_mut().flat_map(|(batch, _)| batch) {
            if publication.message.arrived_at() != now {
                publication.message = publication.message.arriving_at(now);
            }
        }
        // A crash requeues messages anyway, so these need not make the atomic section longer.
        if settlements.len() as u64 > SECTION_COPIES {
            let requeues = settlements.extract_if(.., |pending| matches!(pending.how, Settlement::Requeue(_)));
            consuming.give_to_queues(session, &mut requeues.collect::<Vec<_>>(), now);
        }

        let mut effects = Effects::default();
        let mut settled_queues = Vec::new();
        let section = session.broker().store().atomic_section();
        effects.durable_at = outbox.as_ref().map(|outbox| outbox.commit(&section)).unwrap_or_default();
        for (batch, plan) in &mut batches {
            effects |= plan.enqueue(batch, &section, now);
            effects.durable_at = effects.durable_at.max(last_durable(batch));
        }
        for (queue, settled) in consuming.consumers.by_queue(&mut settlements) {
            effects |= queue.settle(settled, now);
            settled_queues.push(queue.clone());
        }
        drop(section);

        effects |= Mover::new(&session.vhost, now).drain_dead_letters(&settled_queues);
        for (batch, plan) in &batches {
            effects |= session.finish_publishing(consuming.handle().number, batch, plan, now);
        }
        consuming.finish_settling(&settlements, now);
        let added_bytes = batches.iter().map(|(batch, plan)| added_bytes(batch, plan)).sum();
        let batch = batches.into_iter().flat_map(|(batch, _)| batch).collect();
        (Committed { batch, effects, added_bytes }, outbox.map(UnfinishedCommit))
    }
}
