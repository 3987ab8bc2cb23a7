//! The firehose: while a vhost is traced, `amq.rabbitmq.trace` gets a copy of each message in and out.

use leveret_codec::{Properties, TableWriter, Value};
use leveret_store::Timestamp;

use crate::model::delivery::Delivery;
use crate::model::exchange_spec::TRACE_EXCHANGE;
use crate::model::message::{Message, MessageBuilder};
use crate::model::publication::Publication;
use crate::queue::Queue;
use crate::routing::batch::EntryPoint;
use crate::routing::plan::RoutingPlan;
use crate::session::Session;
use crate::turn;

fn array<'a>(texts: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut elements = Vec::new();
    for text in texts {
        Value::String(text).encode(&mut elements);
    }
    elements
}

impl Session {
    pub(crate) fn trace_publishes(&self, channel: u16, batch: &[Publication], plan: &RoutingPlan, now: Timestamp) {
        for (Publication { message, .. }, recipients) in batch.iter().zip(plan.recipients_by_message(batch.len())) {
            let queues = array(
                recipients.iter().filter_map(|recipient| recipient.as_queue()).map(|queue| queue.name().as_bytes()),
            );
            let key = [b"publish.", message.parts().exchange].concat();
            self.trace(channel, message, &key, (b"routed_queues", Value::Array(&queues)), now);
        }
    }

    /// Publishes a copy of the delivery to `amq.rabbitmq.trace`. Call this only while the vhost is traced.
    pub fn trace_delivery(&self, queue: &Queue, delivery: &Delivery, now: Timestamp) {
        let key = format!("deliver.{}", queue.name());
        let redelivered = Value::Integer(delivery.redelivered.into());
        self.trace(delivery.consumer.channel, &delivery.message, key.as_bytes(), (b"redelivered", redelivered), now);
    }

    fn trace(&self, channel: u16, message: &Message, key: &[u8], (name, value): (&[u8], Value<'_>), now: Timestamp) {
        let parts = message.parts();
        if parts.exchange == TRACE_EXCHANGE.as_bytes() {
            return;
        }
        let mut properties = TableWriter::default();
        let mut headers = TableWriter::default();
        for (name, value) in parts.decoded().named() {
            properties.put(name.as_bytes(), value);
        }
        let connection = self.client().map(|client| client.name()).unwrap_or_default();
        headers
            .put(b"exchange_name", Value::String(parts.exchange))
            .put(b"routing_keys", Value::Array(&array(parts.visible_keys())))
            .put(b"properties", Value::Table(properties.as_table()))
            .put(b"node", Value::String(self.broker.config().node_name.as_bytes()))
            .put(b"vhost", Value::String(self.vhost.name().as_bytes()))
            .put(b"connection", Value::String(connection.as_bytes()))
            .put(b"channel", Value::Integer(channel.into()))
            .put(b"user", Value::String(self.principal.name().as_bytes()))
            .put(name, value);
        let properties = Properties { headers: Some(headers.as_table()), ..Default::default() };
        let mut encoded = Vec::new();
        properties.encode(&mut encoded);

        let key = &key[..key.len().min(u8::MAX.into())];
        let mut draft = MessageBuilder::new(TRACE_EXCHANGE.as_bytes(), key, &properties, &encoded, parts.body.len())
            .expect("valid");
        turn::spend(40 + encoded.len() / 16);
        turn::spend_on_copy(parts.body.len(), || draft.put(parts.body));
        let mut batch = [Publication::new(draft.finish(now))];
        let (plan, _) = self.vhost.route_internal(&mut batch, EntryPoint::Named);
        plan.enqueue_alone(&mut batch, self.broker.store(), now);
    }
}
