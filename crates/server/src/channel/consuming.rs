//! Deliveries, acks and cancellations: between frames and the session's [`Consuming`](leveret_core::session::consuming).

use std::task::Poll;

use leveret_codec::methods::basic::{self, AMQPMethod as Basic};
use leveret_codec::{Control, Deliver, Exception, Method, ReplyCode, Settle, Verdict, encode};
use leveret_core::model::delivery::{DeliveryTag, RequeueCause, Settlement};
use leveret_core::model::names::Name;
use leveret_core::runtime::mailbox::DeliveryBatch;
use leveret_core::session::consuming::{Got, TimedOut};
use leveret_core::turn;

use super::methods::wire_count;
use super::{Channel, Mode, Wait};
use crate::connection::ConnectionContext;
use crate::connection::checks::STALL;

impl Channel {
    /// Encodes a batch of deliveries to one consumer.
    pub(crate) fn deliver(&mut self, batch: DeliveryBatch, connection: &mut ConnectionContext) {
        tracing::debug!(peer = %connection.peer(), channel = self.number, messages = batch.count(), "delivered");
        self.consuming.deliver(batch, &mut connection.outlet());
    }

    pub(super) fn handle_get(&mut self, get: basic::Get, connection: &mut ConnectionContext) -> Result<(), Exception> {
        let queue = self.queue_name(&get.queue)?;
        match self.consuming.get(&connection.session, &queue, get.no_ack, connection.now, &connection.waker)? {
            Poll::Pending => self.wait = Some(Wait::Get(get)),
            Poll::Ready(None) => connection.send(self.number, &Control::Basic(Basic::GetEmpty(basic::GetEmpty {}))),
            Poll::Ready(Some(Got { tag, delivery, messages_left })) => {
                tracing::debug!(peer = %connection.peer(), channel = self.number, messages = 1, "delivered");
                let parts = delivery.message.parts();
                let method = Deliver {
                    consumer_tag: &[],
                    delivery_tag: tag.0,
                    redelivered: delivery.redelivered,
                    exchange: parts.exchange,
                    routing_key: parts.routing_key,
                };
                encode::get_ok(connection.out(), self.number, &method, wire_count(messages_left));
                let header = delivery.added_header();
                connection.output.put_content(self.number, &delivery.message, &parts, header, connection.frame_max);
            }
        }
        Ok(())
    }

    /// An ack, a nack or a reject.
    #[inline]
    pub(super) fn handle_settle(&mut self, settle: Settle) -> Result<(), Exception> {
        let how = match settle.verdict {
            Verdict::Ack => Settlement::Ack,
            Verdict::Nack { requeue: true } => Settlement::Requeue(RequeueCause::Declined),
            Verdict::Reject { requeue: true } => Settlement::Requeue(RequeueCause::Failed),
            Verdict::Nack { .. } | Verdict::Reject { .. } => Settlement::Discard,
        };
        let tag = DeliveryTag(settle.delivery_tag);
        match &mut self.mode {
            Mode::Transactional(transaction) => transaction.settle(&mut self.consuming, tag, settle.multiple, how),
            _ => self.consuming.settle(tag, settle.multiple, how),
        }
    }

    /// If `method` cancels a consumer whose last deliveries cannot be sent yet, stops that consumer and waits for them.
    pub(super) fn wait_before_cancel(&self, method: &Method<'_>, connection: &mut ConnectionContext) -> Option<Wait> {
        let Method::Control(control) = method else { return None };
        let Control::Basic(Basic::Cancel(cancel)) = &**control else { return None };
        let tag = cancel.consumer_tag.as_str();
        let position = self.consuming.stop(&connection.session, &mut connection.inbox, tag, connection.now);
        (position > connection.synced()).then_some(Wait::Cancel(position))
    }

    /// Ends a consumer from our side, and tells the client if it understands that.
    ///
    /// If this channel has deleted the queue, clients expect to hear of the deletion first. And the acks that this
    /// flushes must not overtake an unfinished batch.
    pub(crate) fn revoke(&mut self, slot: u16, connection: &mut ConnectionContext) {
        let is_deletion_unanswered = matches!(self.wait, Some(Wait::Sync(..))) && self.consuming.has_lost_queue(slot);
        if is_deletion_unanswered || self.batch.is_unfinished() {
            self.cancellations_due.push(slot);
        } else {
            let revoked = self.consuming.revoke(slot, &mut connection.outlet());
            self.announce_cancel(revoked, connection);
        }
    }

    fn announce_cancel(&self, revoked: Option<Name>, connection: &mut ConnectionContext) {
        if let Some(tag) = revoked.filter(|_| connection.wants_cancel_notices) {
            let notice = basic::Cancel { consumer_tag: (*tag).into(), nowait: true };
            connection.send(self.number, &Control::Basic(Basic::Cancel(notice)));
        }
    }

    /// Ends the consumers whose queues the user may no longer read.
    pub(crate) fn revoke_forbidden(&mut self, connection: &mut ConnectionContext) {
        for slot in self.consuming.forbidden_slots(&connection.session) {
            self.revoke(slot, connection);
        }
    }

    /// Cancels each consumer that has held a delivery for too long, and requeues all that it holds.
    pub(crate) fn check_timeouts(&mut self, connection: &mut ConnectionContext) {
        if self.batch.is_unfinished() {
            // The acks may be waiting behind it.
            connection.inbox.next_timeout_check = connection.inbox.next_timeout_check.min(connection.now + STALL);
            return;
        }
        let channel = self.number;
        let late = self.consuming.timed_out(&mut connection.inbox, connection.now);
        for TimedOut { queue, timeout, .. } in &late {
            let peer = connection.peer();
            tracing::warn!(%peer, channel, queue = &**queue, timeout_ms = timeout.get(), "consumer timed out");
            turn::spend(40);
            if !connection.wants_cancel_notices {
                // It would never learn that it has been cancelled, so the channel is closed.
                let detail = format!(
                    "delivery acknowledgement on channel {channel} timed out. Timeout value used: {timeout} ms"
                );
                let closed = self.fail(ReplyCode::PreconditionFailed.because(detail), connection);
                return closed.expect("this code closes only the channel");
            }
        }
        if !late.is_empty() {
            let revoked = self.consuming.revoke_timed_out(&late, &mut connection.outlet());
            for tag in revoked {
                self.announce_cancel(Some(tag), connection);
            }
        }
    }
}
