//! Acks, nacks and rejects, and the transactions that hold them back.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use leveret_codec::{Exception, ReplyCode, Settle, Verdict};
use leveret_core::{ConsumerKey, Counter, Millis, Position, Queue, Return, Settlement, Ticket};

use super::consuming::Sources;
use super::unacked::Outstanding;
use super::{Channel, Mode, Uncommitted};
use crate::connection::Link;

#[derive(Clone, Copy)]
pub(super) struct Settled {
    pub(super) delivery: Outstanding,
    pub(super) how: Settlement,
}

/// Groups settlements by queue, keeping their order within each, so that each queue is locked once.
fn by_queue<'a>(
    settlements: &'a mut [Settled],
    sources: &'a Sources,
) -> impl Iterator<Item = (&'a Arc<Queue>, impl Iterator<Item = (Ticket, Option<ConsumerKey>, Settlement)>)> {
    let queue_of = move |settled: &Settled| &sources.get(settled.delivery.source).queue;
    if settlements.iter().any(|settled| settled.delivery.source != settlements[0].delivery.source) {
        settlements.sort_by_key(|settled| Arc::as_ptr(queue_of(settled)));
    }
    let is_same = move |first: &Settled, second: &Settled| {
        first.delivery.source == second.delivery.source || Arc::ptr_eq(queue_of(first), queue_of(second))
    };
    settlements.chunk_by(is_same).map(move |run| {
        let each =
            move |settled: &Settled| (settled.delivery.ticket, sources.get(settled.delivery.source).key, settled.how);
        (queue_of(&run[0]), run.iter().map(each))
    })
}

impl Channel {
    #[inline]
    pub(super) fn handle_settle(&mut self, settle: Settle) -> Result<(), Exception> {
        let how = match settle.verdict {
            Verdict::Ack => Settlement::Ack,
            Verdict::Nack { requeue: true } => Settlement::Requeue(Return::Declined),
            Verdict::Reject { requeue: true } => Settlement::Requeue(Return::Failed),
            Verdict::Nack { .. } | Verdict::Reject { .. } => Settlement::Discard,
        };
        let settlements = match &mut self.mode {
            Mode::Transactional(uncommitted) => &mut uncommitted.settlements,
            _ => &mut self.settlements,
        };
        if self
            .unacked
            .remove(settle.delivery_tag, settle.multiple, |delivery| settlements.push(Settled { delivery, how }))
        {
            return Ok(());
        }
        Err(ReplyCode::PreconditionFailed.because(format!("unknown delivery tag {}", settle.delivery_tag)))
    }

    pub(super) fn flush_settlements(&mut self, link: &Link) {
        let mut settlements = std::mem::take(&mut self.settlements);
        for (queue, deliveries) in by_queue(&mut settlements, &self.sources) {
            queue.settle(deliveries, link.now);
        }
        self.finish_settling(&settlements, link.now);
    }

    /// The channel's credit comes back last, so that its consumers get it in turn rather than the one that acked.
    fn finish_settling(&mut self, settlements: &[Settled], now: Millis) {
        let consumed = settlements.iter().filter(|settled| self.sources.get(settled.delivery.source).key.is_some());
        let was_out_of_credit = self.handle.return_credit(consumed.count() as u32);
        settlements.iter().for_each(|settled| self.sources.release(settled.delivery.source));
        let acked = settlements.iter().filter(|settled| settled.how == Settlement::Ack);
        self.handle.counters.add(Counter::Acked, acked.count() as u64);
        self.handle.unacked.store(self.unacked.len() as u32, Relaxed);
        self.unacked.shrink_if_empty();
        if was_out_of_credit {
            self.sources.resume_all(now);
        }
    }

    /// Requeues every unsettled delivery.
    pub(super) fn recover(&mut self, cause: Return, link: &Link) {
        let how = Settlement::Requeue(cause);
        self.unacked.remove(0, true, |delivery| self.settlements.push(Settled { delivery, how }));
        self.flush_settlements(link);
    }

    pub(super) fn requeue_all(&mut self, link: &Link) {
        self.recover(if link.session.broker().is_stopping() { Return::Blameless } else { Return::Failed }, link);
    }

    /// Returns when the commit is durable.
    pub(super) fn commit(&mut self, link: &mut Link) -> Result<Position, Exception> {
        let Uncommitted { publishes, mandatory, mut settlements } =
            self.take_uncommitted().ok_or_else(not_transactional)?;
        let by_queue = by_queue(&mut settlements, &self.sources).map(|(queue, deliveries)| (queue.clone(), deliveries));
        let (batch, effects) = publishes.commit(&link.session, self.number, by_queue, link.now);
        link.load |= effects.load;
        self.finish_settling(&settlements, link.now);
        self.report_outcomes(&batch, &mandatory, link);
        if batch.iter().any(|publication| publication.is_refused) {
            return Err(ReplyCode::PreconditionFailed.because("partial tx completion"));
        }
        Ok(effects.durable_at)
    }

    /// Drops the publishes, and leaves the deliveries unsettled again. False if there is no transaction.
    pub(super) fn roll_back(&mut self) -> bool {
        let Some(uncommitted) = self.take_uncommitted() else { return false };
        self.unacked.restore(uncommitted.settlements.into_iter().map(|settled| settled.delivery));
        true
    }

    fn take_uncommitted(&mut self) -> Option<Uncommitted> {
        let Mode::Transactional(uncommitted) = &mut self.mode else { return None };
        let taken = std::mem::take(&mut **uncommitted);
        self.report_uncommitted();
        Some(taken)
    }

    #[inline]
    pub(super) fn report_uncommitted(&self) {
        if let Mode::Transactional(uncommitted) = &self.mode {
            self.handle.uncommitted_publishes.store(uncommitted.mandatory.len() as u32, Relaxed);
            self.handle.uncommitted_settlements.store(uncommitted.settlements.len() as u32, Relaxed);
            self.handle.unacked.store(self.unacked.len() as u32, Relaxed);
        }
    }
}

pub(super) fn not_transactional() -> Exception {
    ReplyCode::PreconditionFailed.because("channel is not transactional")
}
