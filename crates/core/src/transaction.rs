//! A transaction's publishes. They are routed as they arrive, and reach their queues with its settlements at commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use leveret_codec::Exception;

use crate::names::refusal;
use crate::vhost::Plan;
use crate::{ConsumerKey, Effects, Millis, Publication, Queue, Session, Settlement, Ticket};

/// What one message, and each copy of it, costs beyond its bytes.
const OVERHEAD_BYTES: u64 = 64;

#[derive(Default)]
pub struct Transaction {
    batches: Vec<(Vec<Publication>, Plan)>,
    charge: Option<Charge>,
}

/// A share of what the connection's open transactions hold. The limit is on their sum.
struct Charge {
    total: Arc<AtomicU64>,
    bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

impl Transaction {
    pub fn publish(&mut self, session: &Session, mut batch: Vec<Publication>) -> Result<(), Exception> {
        let mut plan = Plan::default();
        session.route(&mut batch, &mut plan, true).map_err(|(_, error)| error)?;
        let bytes: u64 = batch.iter().map(|publication| publication.message.size() as u64 + OVERHEAD_BYTES).sum();
        let bytes = bytes + plan.deliveries() * OVERHEAD_BYTES;
        let charge = self.charge.get_or_insert_with(|| Charge { total: session.uncommitted_bytes.clone(), bytes: 0 });
        charge.bytes += bytes;
        let most = session.broker().config().max_transaction_bytes;
        if charge.total.fetch_add(bytes, Relaxed) + bytes > most {
            return Err(refusal(format!(
                "the open transactions of this connection are larger than configured max size {most}"
            )));
        }
        self.batches.push((batch, plan));
        Ok(())
    }

    /// Applies the publishes and `settlements`, atomically under a crash. Returns the publications, with their outcomes.
    pub fn commit<Settled: Iterator<Item = (Ticket, Option<ConsumerKey>, Settlement)>>(
        mut self,
        session: &Session,
        channel: u16,
        settlements: impl Iterator<Item = (Arc<Queue>, Settled)>,
        now: Millis,
    ) -> (Vec<Publication>, Effects) {
        // A message's time in a queue starts when it gets there.
        for publication in self.batches.iter_mut().flat_map(|(batch, _)| batch) {
            if publication.message.arrived_at() != now {
                publication.message = publication.message.arriving_at(now);
            }
        }
        let (mut effects, mut settled_queues) = (Effects::default(), Vec::new());
        let group = session.broker().store().group();
        for (batch, plan) in &mut self.batches {
            effects |= plan.deliver(batch, &group, now);
            // A duplicate adds nothing, and still waits for its original.
            effects.durable_at =
                batch.iter().map(|publication| publication.durable_at).fold(effects.durable_at, Ord::max);
        }
        for (queue, deliveries) in settlements {
            effects |= queue.apply_settlements(deliveries, now);
            settled_queues.push(queue);
        }
        drop(group);

        for queue in settled_queues.iter().chain(self.batches.iter().flat_map(|(_, plan)| plan.queues())) {
            effects |= queue.drain_dead_letters(now);
        }
        self.batches.iter().for_each(|(batch, _)| session.vhost().drops.record_unroutable(batch, now));
        for (batch, plan) in self.batches.iter().filter(|_| session.vhost().is_tracing()) {
            session.trace_publishes(channel, batch, plan, now);
        }
        (self.batches.into_iter().flat_map(|(batch, _)| batch).collect(), effects)
    }
}
