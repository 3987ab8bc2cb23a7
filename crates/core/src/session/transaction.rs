//! A channel's transaction. Its publishes are routed as they arrive, and reach their queues at the commit, together
//! with its acks and rejects.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use leveret_codec::Exception;
use leveret_store::Timestamp;

use crate::model::delivery::{DeliveryTag, Settlement};
use crate::model::effects::Effects;
use crate::model::names::refusal;
use crate::model::publication::Publication;
use crate::routing::plan::RoutingPlan;
use crate::session::Session;
use crate::session::consuming::Consuming;
use crate::session::unacked::PendingSettlement;
use crate::vhost::mover::Mover;

/// What one message, and each copy of it, costs beyond its bytes.
const OVERHEAD_BYTES: u64 = 64;

/// What the next commit will apply.
#[derive(Default)]
pub struct Transaction {
    batches: Vec<(Vec<Publication>, RoutingPlan)>,
    publish_count: usize,
    settlements: Vec<PendingSettlement>,
    charge: Option<Charge>,
}

/// A share of what the session's open transactions hold. The limit is on their sum.
struct Charge {
    total: Arc<AtomicU64>,
    bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        let total_before = self.total.fetch_sub(self.bytes, Relaxed);
        debug_assert!(total_before >= self.bytes, "the total is the sum of the shares");
    }
}

impl Transaction {
    /// Routes the batch, and keeps it for the commit.
    pub fn publish(&mut self, session: &Session, mut batch: Vec<Publication>) -> Result<(), Exception> {
        let mut plan = RoutingPlan::default();
        session.route(&mut batch, &mut plan, true).map_err(|error| error.exception)?;
        let message_bytes: u64 = batch.iter().map(|publication| publication.message.size() as u64).sum();
        let bytes = message_bytes + (batch.len() as u64 + plan.copy_count()) * OVERHEAD_BYTES;
        let charge = self.charge.get_or_insert_with(|| Charge { total: session.uncommitted_bytes.clone(), bytes: 0 });
        charge.bytes += bytes;
        let most = session.broker().config().max_transaction_bytes;
        if charge.total.fetch_add(bytes, Relaxed) + bytes > most {
            return Err(refusal(format!(
                "the open transactions of this connection are larger than configured max size {most}"
            )));
        }
        self.publish_count += batch.len();
        self.batches.push((batch, plan));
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
    pub fn report(&self, consuming: &Consuming) {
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

    /// Applies it all, atomically under a crash, and begins the next. Returns the publications, with their outcomes.
    pub fn commit(
        &mut self,
        session: &Session,
        consuming: &mut Consuming,
        now: Timestamp,
    ) -> (Vec<Publication>, Effects) {
        debug_assert_eq!(self.publish_count, self.batches.iter().map(|(batch, _)| batch.len()).sum::<usize>());
        let Self { mut batches, mut settlements, charge: _charge, .. } = std::mem::take(self);
        self.report(consuming);
        // A message's time in a queue starts when it gets there.
        for publication in batches.iter_mut().flat_map(|(batch, _)| batch) {
            if publication.message.arrived_at() != now {
                publication.message = publication.message.arriving_at(now);
            }
        }

        let mut effects = Effects::default();
        let mut settled_queues = Vec::new();
        let section = session.broker().store().atomic_section();
        for (batch, plan) in &mut batches {
            effects |= plan.enqueue(batch, &section, now);
            // A duplicate adds nothing, and still waits for its original.
            for publication in batch {
                effects.durable_at = effects.durable_at.max(publication.durable_at);
            }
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
        (batches.into_iter().flat_map(|(batch, _)| batch).collect(), effects)
    }
}
