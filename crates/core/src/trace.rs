//! The firehose: while a vhost is traced, `amq.rabbitmq.trace` gets a copy of each message in and out.

use leveret_codec::{Properties, TableWriter, Value};

use crate::vhost::{Entry, Plan, TRACE_EXCHANGE};
use crate::{Delivery, Draft, Message, Millis, Publication, Queue, Session};

fn array<'a>(texts: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut elements = Vec::new();
    texts.for_each(|text| Value::String(text).encode(&mut elements));
    elements
}

impl Session {
    pub(crate) fn trace_publishes(&self, channel: u16, batch: &[Publication], plan: &Plan, now: Millis) {
        for (Publication { message, .. }, queues) in batch.iter().zip(plan.queues_by_message(batch.len())) {
            let queues = array(queues.iter().map(|queue| queue.name().as_bytes()));
            let key = [b"publish.", message.parts().exchange].concat();
            self.trace(channel, message, &key, (b"routed_queues", Value::Array(&queues)), now);
        }
    }

    pub fn trace_delivery(&self, queue: &Queue, delivery: &Delivery, now: Millis) {
        let key = format!("deliver.{}", queue.name());
        let redelivered = Value::Integer(delivery.redelivered.into());
        self.trace(delivery.consumer.channel, &delivery.message, key.as_bytes(), (b"redelivered", redelivered), now);
    }

    fn trace(&self, channel: u16, message: &Message, key: &[u8], (name, value): (&[u8], Value<'_>), now: Millis) {
        let parts = message.parts();
        if parts.exchange == TRACE_EXCHANGE.as_bytes() {
            return;
        }
        let (mut properties, mut headers) = (TableWriter::default(), TableWriter::default());
        parts.decoded().named().for_each(|(name, value)| _ = properties.put(name.as_bytes(), value));
        let connection = self.client.as_ref().map(|client| client.name()).unwrap_or_default();
        headers
            .put(b"exchange_name", Value::String(parts.exchange))
            .put(b"routing_keys", Value::Array(&array(parts.visible_keys())))
            .put(b"properties", Value::Table(properties.as_table()))
            .put(b"node", Value::String(self.broker.config().node_name.as_bytes()))
            .put(b"vhost", Value::String(self.vhost.name().as_bytes()))
            .put(b"connection", Value::String(connection.as_bytes()))
            .put(b"channel", Value::Integer(channel.into()))
            .put(b"user", Value::String(self.user.as_ref().map_or(b"", |(user, _)| user.name.as_bytes())))
            .put(name, value);
        let (properties, mut encoded) =
            (Properties { headers: Some(headers.as_table()), ..Default::default() }, Vec::new());
        properties.encode(&mut encoded);

        let key = &key[..key.len().min(u8::MAX.into())];
        let mut draft =
            Draft::new(TRACE_EXCHANGE.as_bytes(), key, &properties, &encoded, parts.body.len()).expect("valid");
        draft.put(parts.body);
        let (mut batch, mut plan) = ([Publication::new(draft.finish(now))], Plan::default());
        self.vhost.route_internally(&mut batch, Entry::Named, &mut plan);
        plan.deliver_alone(&mut batch, self.broker.store(), now);
    }
}
