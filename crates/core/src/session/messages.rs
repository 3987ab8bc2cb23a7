//! Publishing and purging.

use std::sync::Arc;

use leveret_codec::{Exception, Properties, TableWriter};
use leveret_store::{Backpressure, LARGE_MESSAGE_BYTES, MemoryUse, Timestamp};

use crate::model::audit::LogEntry;
use crate::model::delivery::{EntryId, Settlement};
use crate::model::effects::{Done, Effects};
use crate::model::exchange_spec::ExchangeSpec;
use crate::model::message::MessageBuilder;
use crate::model::names::{Kind, refusal};
use crate::model::permission::Right;
use crate::model::publication::Publication;
use crate::queue::Queue;
use crate::queue::consumers::Settled;
use crate::routing::batch::RoutingError;
use crate::routing::plan::RoutingPlan;
use crate::routing::reply::{REPLY_QUEUE, ReplyAddress};
use crate::session::Session;
use crate::session::stamps::stamp;
use crate::vhost::mover::Mover;

/// What has become of a batch.
pub struct Published {
    /// The parts of the store that it has added to.
    pub backpressure: Backpressure,
    /// About how much it has added, without the bodies of large messages, which have been charged already.
    pub added_bytes: usize,
    /// The messages that have to wait for a later turn. Otherwise it is the error that one was refused with, and those
    /// after it are dropped.
    pub rest: Result<Vec<Publication>, Exception>,
}

/// What a message takes in a queue beyond its bytes.
const COPY_BYTES: usize = 96;

pub(super) fn added_bytes(batch: &[Publication], plan: &RoutingPlan) -> usize {
    let small_bytes: usize = batch.iter().map(|publication| publication.message.size().min(LARGE_MESSAGE_BYTES)).sum();
    small_bytes + plan.copy_count() as usize * COPY_BYTES
}

impl Session {
    /// Refuses a body of a size that the broker does not take.
    #[inline]
    pub fn check_body_size(&self, body_size: u64) -> Result<(), Exception> {
        let context = &self.vhost.context;
        let most = context.config.max_message_bytes;
        if body_size > most {
            return Err(refusal(format!("message size {body_size} is larger than configured max size {most}")));
        }
        let possible = context.store.account().require_possible(MemoryUse::LargeMessages, body_size as usize);
        possible.map_err(|error| refusal(error.to_string()))
    }

    /// Checks what a message's header says, before anything is allocated for its body.
    #[inline]
    pub fn begin_message(
        &self,
        (exchange, routing_key): (&[u8], &[u8]),
        encoded_properties: &[u8],
        body_size: u64,
        reply_address: Option<&ReplyAddress>,
    ) -> Result<MessageBuilder, Exception> {
        let config = &self.vhost.context.config;
        self.check_body_size(body_size)?;
        // By reference, because moving them out of the result would copy hundreds of bytes for each message.
        let decoded = Properties::decode_within(encoded_properties, config.max_header_nesting);
        let properties = decoded.as_ref().map_err(Exception::clone)?;
        self.require_user_id(properties.user_id)?;
        let wants_reply = properties.reply_to == Some(REPLY_QUEUE.as_bytes());
        if !wants_reply && config.stamp_time.is_none() && config.stamp_node.is_none() {
            return MessageBuilder::new(exchange, routing_key, properties, encoded_properties, body_size as usize);
        }
        let mut headers = TableWriter::default();
        let mut properties = stamp(*properties, config, self.broker.now(), &mut headers);
        if wants_reply {
            let address = reply_address.ok_or_else(|| refusal("fast reply consumer does not exist"))?;
            properties.reply_to = Some(address.as_str().as_bytes());
        }
        let mut encoded = Vec::new();
        properties.encode(&mut encoded);
        MessageBuilder::new(exchange, routing_key, &properties, &encoded, body_size as usize)
    }

    /// Cuts the batch down to the messages that the plan has. See [`Published::rest`] for the others.
    #[inline]
    pub(crate) fn route(
        &self,
        batch: &mut Vec<Publication>,
        plan: &mut RoutingPlan,
        can_nack: bool,
    ) -> Result<Vec<Publication>, Exception> {
        let check_key = |exchange: &ExchangeSpec, key: &[u8]| self.require_topic(Right::Write, &exchange.name, key);
        let routed = self.vhost.route_published(batch, plan, can_nack, |exchange| {
            self.require(Right::Write, Kind::Exchange, exchange)?;
            Ok(self.principal.has_topic_permission(exchange).then_some(check_key))
        });
        match routed {
            Ok(count) => Ok(batch.split_off(count)),
            Err(RoutingError { index, exception }) => {
                batch.truncate(index);
                Err(exception)
            }
        }
    }

    /// Publishes as much of the batch as the turn allows, and at least one message. The batch is cut down to those,
    /// and each says what became of it.
    ///
    /// The caller must hold its messages back while an alarm is raised, because only it can make their sender wait.
    ///
    /// `can_nack` says whether the publisher will be told of those that are marked as refused.
    #[inline]
    pub fn publish(&self, channel: u16, batch: &mut Vec<Publication>, can_nack: bool, now: Timestamp) -> Published {
        let mut plan = RoutingPlan::for_batch(batch.len());
        let rest = self.route(batch, &mut plan, can_nack);
        let mut effects = plan.enqueue_alone(batch, self.broker.store(), now);
        effects |= self.finish_publishing(channel, batch, &plan, now);
        Published { backpressure: effects.backpressure, added_bytes: added_bytes(batch, &plan), rest }
    }

    /// What follows once a batch is in its queues, and its atomic section is closed.
    #[inline]
    pub(super) fn finish_publishing(
        &self,
        channel: u16,
        batch: &[Publication],
        plan: &RoutingPlan,
        now: Timestamp,
    ) -> Effects {
        let effects = Mover::new(&self.vhost, now).drain_dead_letters(plan.queues());
        self.vhost.drops.record_unroutable(batch, now);
        if self.vhost.is_tracing() {
            self.trace_publishes(channel, batch, plan, now);
        }
        effects
    }

    /// A queue that this session may take messages from.
    pub fn readable_queue(&self, name: &str) -> Result<Arc<Queue>, Exception> {
        self.require(Right::Read, Kind::Queue, name)?;
        let queue = self.vhost.existing_queue(name)?;
        queue.require_owner(self.client_id())?;
        Ok(queue)
    }

    /// Settles messages that were taken with [`Queue::get`], outside any channel.
    pub fn settle_got(
        &self,
        queue: &Arc<Queue>,
        entries: impl ExactSizeIterator<Item = (EntryId, Settlement)>,
        now: Timestamp,
    ) -> Effects {
        let effects = queue.settle(entries.map(|(entry, how)| Settled { entry, consumer: None, how }), now);
        Mover::new(&self.vhost, now).drain_dead_letters([queue]);
        effects
    }

    /// Removes the ready messages, and returns how many there were.
    pub fn purge_queue(&self, name: &str, now: Timestamp) -> Result<Done<u64>, Exception> {
        let purged = self.readable_queue(name)?.purge(now)?;
        LogEntry::in_vhost(self.vhost.name(), name).messages(purged.value).log(&self.actor, "queue purged");
        Ok(purged)
    }
}
