//! Publishing, consuming and purging, and asking where messages have gone.

use super::Session;
use super::stamps::stamp;
use crate::audit::LogEntry;
use crate::names::refusal;
use crate::vhost::Plan;
use crate::{
    ConsumerId, ConsumerSpec, Done, Draft, Dropped, ExchangeSpec, Hindrance, Kind, Millis, Publication, Queue,
    REPLY_QUEUE, ReplyAddress, Right, Subscription,
};
use leveret_codec::{Exception, Properties, TableWriter};
use leveret_store::Load;
use std::sync::Arc;

impl Session {
    /// Checks what a message's header says, before anything is allocated for its body.
    #[inline]
    pub fn begin_message(
        &self,
        (exchange, routing_key): (&[u8], &[u8]),
        encoded_properties: &[u8],
        body_size: u64,
        reply_address: Option<&ReplyAddress>,
    ) -> Result<Draft, Exception> {
        let config = &self.vhost.context.config;
        let most = config.max_message_bytes;
        if body_size > most {
            return Err(refusal(format!("message size {body_size} is larger than configured max size {most}")));
        }
        let properties = Properties::decode_within(encoded_properties, config.max_header_nesting)?;
        self.require_user_id(properties.user_id)?;
        let wants_reply = properties.reply_to == Some(REPLY_QUEUE.as_bytes());
        if !wants_reply && config.stamp_time.is_none() && config.stamp_node.is_none() {
            return Draft::new(exchange, routing_key, &properties, encoded_properties, body_size as usize);
        }
        let mut headers = TableWriter::default();
        let mut properties = stamp(properties, config, self.broker.now(), &mut headers);
        if wants_reply {
            let address = reply_address.ok_or_else(|| refusal("fast reply consumer does not exist"))?;
            properties.reply_to = Some(address.as_str().as_bytes());
        }
        let mut encoded = Vec::new();
        properties.encode(&mut encoded);
        Draft::new(exchange, routing_key, &properties, &encoded, body_size as usize)
    }

    pub(crate) fn route(
        &self,
        batch: &mut [Publication],
        plan: &mut Plan,
        can_nack: bool,
    ) -> Result<(), (usize, Exception)> {
        self.vhost.route(batch, plan, can_nack, |exchange| {
            self.require(Right::Write, Kind::Exchange, exchange)?;
            Ok(self
                .has_topic_permission(exchange)
                .then_some(|exchange: &ExchangeSpec, key: &[u8]| self.require_topic(Right::Write, &exchange.name, key)))
        })
    }

    /// Publishes the batch, and notes in each publication what became of it.
    ///
    /// If a message is refused with an error, those before it are published, and the batch is cut down to them.
    /// `can_nack` says whether the publisher will be told of those that are marked as refused.
    #[inline]
    pub fn publish(
        &self,
        channel: u16,
        batch: &mut Vec<Publication>,
        can_nack: bool,
        now: Millis,
    ) -> (Load, Result<(), Exception>) {
        let mut plan = Plan::for_batch(batch.len());
        let routed = self.route(batch, &mut plan, can_nack).map_err(|(index, error)| {
            batch.truncate(index);
            error
        });
        let mut load = plan.deliver_alone(batch, self.broker.store(), now).load;
        load |= plan.drain_dead_letters(now);
        self.vhost.drops.record_unroutable(batch, now);
        if self.vhost.is_tracing() {
            self.trace_publishes(channel, batch, &plan, now);
        }
        (load, routed)
    }

    /// A queue that this session may take messages from.
    pub fn readable_queue(&self, name: &str) -> Result<Arc<Queue>, Exception> {
        self.require(Right::Read, Kind::Queue, name)?;
        let queue = self.vhost.existing_queue(name)?;
        queue.require_owner(self.client_id())?;
        Ok(queue)
    }

    pub fn consume(
        &self,
        queue: &str,
        consumer: ConsumerSpec,
        now: Millis,
    ) -> Result<(Arc<Queue>, Subscription), Exception> {
        let queue = self.readable_queue(queue)?;
        queue.subscribe(consumer, now).map(|subscription| (queue, subscription))
    }

    pub fn consume_replies(&self, consumer: ConsumerId) -> ReplyAddress {
        ReplyAddress::new(&self.vhost, self.client().clone(), consumer)
    }

    pub fn purge_queue(&self, name: &str, now: Millis) -> Result<Done<u64>, Exception> {
        let (value, durable_at) = self.readable_queue(name)?.purge(now)?;
        LogEntry::in_vhost(self.vhost.name(), name).messages(value).log(&self.actor, "queue purged");
        Ok(Done { value, durable_at })
    }

    /// What holds a queue's messages back. It needs the right to consume.
    pub fn diagnose_queue(&self, name: &str) -> Result<Vec<Hindrance>, Exception> {
        self.require(Right::Read, Kind::Queue, name)?;
        let queue = self.vhost.existing_queue(name)?;
        Ok(queue.diagnose(self.broker.alarms.resources().shortage()))
    }

    /// Newest first: the drops of messages that this session could have received.
    pub fn recent_drops(&self) -> Vec<Dropped> {
        self.vhost.drops.recent().into_iter().filter(|dropped| self.may_see_drop(dropped)).collect()
    }
}
