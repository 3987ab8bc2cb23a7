//! Publishes to one queue of the target, and to no other.
//!
//! A message's own exchange would route it to the queue's siblings too, and the default exchange would follow its `CC`
//! header and replace its routing key. A fanout exchange with one binding does neither.

use leveret_client::amqp::blocking::Client as Amqp;
use leveret_client::amqp::{Message, long_string, table};
use leveret_client::method;
use leveret_codec::methods::{exchange, tx};
use leveret_codec::{Control, Properties};

use super::endpoint::Endpoint;
use super::queue::{Amount, Queue};
use crate::Failure;

const EXCHANGE: &str = "leveret.moved";
/// Exclusive, so that a second run cannot bind [`EXCHANGE`] to another queue meanwhile.
const LOCK: &str = "leveret.moving";

pub(super) struct Destination<'a> {
    target: &'a Endpoint,
    queue: &'a Queue,
    pub(super) amqp: Amqp,
    is_limited: bool,
}

fn delete_exchange() -> Control {
    method!(Exchange, exchange::Delete { exchange: EXCHANGE.into(), ..Default::default() })
}

impl<'a> Destination<'a> {
    pub(super) fn open(target: &'a Endpoint, queue: &'a Queue) -> Result<Self, Failure> {
        let mut amqp = target.connect(&queue.vhost)?;
        amqp.call(&method!(Queue, queue::Declare { queue: LOCK.into(), exclusive: true, ..Default::default() }))
            .map_err(|error| format!("is another migration running? {error}"))?;
        // A run that was killed has left the exchange bound to another queue.
        amqp.call(&delete_exchange())?;
        let exchange = EXCHANGE.into();
        let kind = "fanout".into();
        let name = queue.name.as_str().into();
        // If the queue is deleted, messages must come back to us, and not go to an alternate that a policy names.
        let arguments = table([("alternate-exchange", long_string(EXCHANGE))]);
        let declaration = exchange::Declare { exchange, kind, auto_delete: true, arguments, ..Default::default() };
        amqp.call(&method!(Exchange, exchange::Declare { ..declaration }))?;
        amqp.call(&method!(Queue, queue::Bind { queue: name, exchange: EXCHANGE.into(), ..Default::default() }))?;
        amqp.call(&method!(Tx, tx::Select {}))?;
        let is_limited = target.queue(&queue.vhost, &queue.name)?.capacity() != Amount::UNLIMITED;
        Ok(Self { target, queue, amqp, is_limited })
    }

    /// How many of `messages` the queue takes without dropping or refusing any.
    pub(super) fn room_for(&self, messages: &[Message]) -> Result<usize, Failure> {
        if !self.is_limited {
            return Ok(messages.len());
        }
        let now = self.target.queue(&self.queue.vhost, &self.queue.name)?;
        let mut room = now.capacity().checked_sub(now.ready);
        let fits = |message: &&Message| {
            room =
                room.and_then(|room| room.checked_sub(Amount { messages: 1, body_bytes: message.body.len() as u64 }));
            room.is_some()
        };
        Ok(messages.iter().take_while(fits).count())
    }

    /// Returns once `messages`, and whatever else was published before, are on the target's disk.
    pub(super) fn commit(&mut self, messages: &[Message]) -> Result<(), Failure> {
        for message in messages {
            let exchange = if self.came_by_default_exchange(message) { "" } else { EXCHANGE };
            self.amqp.publish(exchange.as_bytes(), &message.routing_key, &message.properties, &message.body);
        }
        match self.amqp.call(&method!(Tx, tx::Commit {}))? {
            Control::Tx(tx::AMQPMethod::CommitOk(_)) => Ok(()),
            _ => Err("the target returned a message: was the queue deleted?".into()),
        }
    }

    /// Whether the default exchange routed the message to this queue alone. It can then be published that way again.
    fn came_by_default_exchange(&self, message: &Message) -> bool {
        let headers = Properties::read(&message.properties).and_then(|properties| properties.headers);
        message.exchange.is_empty()
            && message.routing_key == self.queue.name.as_bytes()
            && headers.is_none_or(|headers| headers.iter().all(|(key, _)| !matches!(key, b"CC" | b"BCC")))
    }

    /// Lets go of the lock before it returns, whatever state the channel is in.
    pub(super) fn close(mut self, is_healthy: bool) {
        if is_healthy {
            let _ = self.amqp.call(&delete_exchange());
        }
        let _ = self.amqp.close();
    }
}
