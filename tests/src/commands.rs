//! What tests ask of a broker, each as one call.

use std::io::Result;
use std::ops::Range;
use std::sync::LazyLock;

use leveret_codec::methods::queue;
use leveret_codec::{Control, FieldTable, Properties, Verdict};

use crate::{Client, Event, Message, body, method, table};

/// The properties of a persistent message.
pub static PERSISTENT: LazyLock<Properties<'_>> =
    LazyLock::new(|| Properties { delivery_mode: Some(Properties::PERSISTENT), ..Properties::default() });
/// The properties of a transient message.
pub static TRANSIENT: LazyLock<Properties<'_>> = LazyLock::new(Properties::default);

/// How much [`Client::fill`] publishes between waits for confirms.
const FILL_BATCH_BYTES: usize = 2 << 20;

impl Client {
    /// Declares a durable queue with no arguments.
    pub fn declare(&mut self, queue: &str) -> Result<()> {
        self.declare_with(queue, table([]))
    }

    /// Declares a durable queue.
    pub fn declare_with(&mut self, queue: &str, arguments: FieldTable) -> Result<()> {
        let queue = queue.into();
        self.call(method!(Queue, queue::Declare { queue, durable: true, arguments, ..Default::default() })).map(drop)
    }

    /// Declares a durable exchange.
    pub fn declare_exchange(&mut self, exchange: &str, kind: &str, arguments: FieldTable) -> Result<()> {
        let exchange = exchange.into();
        let kind = kind.into();
        let durable = true;
        let declare = method!(Exchange, exchange::Declare { exchange, kind, durable, arguments, ..Default::default() });
        self.call(declare).map(drop)
    }

    /// Binds a queue to an exchange.
    pub fn bind(&mut self, queue: &str, exchange: &str, routing_key: &str) -> Result<()> {
        let queue = queue.into();
        let exchange = exchange.into();
        let routing_key = routing_key.into();
        self.call(method!(Queue, queue::Bind { queue, exchange, routing_key, ..Default::default() })).map(drop)
    }

    /// How many messages are ready in a queue.
    pub fn ready_count(&mut self, queue: &str) -> Result<u64> {
        match self.call(method!(Queue, queue::Declare { queue: queue.into(), passive: true, ..Default::default() }))? {
            Control::Queue(queue::AMQPMethod::DeclareOk(declared)) => Ok(declared.message_count.into()),
            other => panic!("{other:?} does not answer a declare"),
        }
    }

    /// Starts a consumer that acks, with the queue's name as its tag.
    pub fn consume(&mut self, queue: &str, prefetch_count: u16) -> Result<()> {
        self.consume_with(queue, prefetch_count, table([]))
    }

    /// Like [`Self::consume`], with arguments.
    pub fn consume_with(&mut self, queue: &str, prefetch_count: u16, arguments: FieldTable) -> Result<()> {
        self.call(method!(Basic, basic::Qos { prefetch_count, global: false }))?;
        let consumer_tag = queue.into();
        let queue = queue.into();
        self.call(method!(Basic, basic::Consume { queue, consumer_tag, arguments, ..Default::default() })).map(drop)
    }

    /// Takes one message with `basic.get`, and leaves it unacked.
    pub fn get(&mut self, queue: &str) -> Result<Option<Message>> {
        self.send(method!(Basic, basic::Get { queue: queue.into(), no_ack: false }));
        loop {
            match self.event()? {
                Event::Delivery(delivery) => return Ok(Some(delivery)),
                Event::Reply(_) => return Ok(None),
                Event::Confirm | Event::Alarm => {}
            }
        }
    }

    /// Adds an ack to the output.
    pub fn ack(&mut self, delivery: &Message) {
        self.settle(delivery.delivery_tag, Verdict::Ack);
    }

    /// Returns once the broker has handled all that was sent, and requeued what was not acked.
    pub fn close(mut self) -> Result<()> {
        self.call(method!(Channel, channel::Close { reply_code: 200, ..Default::default() }))?;
        self.call(method!(Connection, connection::Close { reply_code: 200, ..Default::default() })).map(drop)
    }

    /// Publishes these numbers of series 0 to a queue, and waits for their confirms.
    pub fn fill(&mut self, queue: &str, properties: &Properties<'_>, numbers: Range<u64>, len: usize) -> Result<()> {
        for number in numbers {
            self.publish("", queue, properties, &body::make(0, number, len));
            if self.output().len() >= FILL_BATCH_BYTES {
                self.await_confirms()?;
            }
        }
        self.await_confirms()
    }

    /// Takes and acks exactly these numbers of series 0, in this order, from the consumer.
    pub fn expect(&mut self, numbers: impl IntoIterator<Item = u64>) -> Result<()> {
        for number in numbers {
            let delivery = self.delivery()?;
            assert_eq!(body::verify(0, &delivery.body), number, "a message is lost or out of order");
            self.ack(&delivery);
        }
        self.flush()
    }

    /// Takes and acks every ready message.
    pub fn drain(&mut self, queue: &str) -> Result<Vec<Message>> {
        let mut deliveries = Vec::new();
        while let Some(delivery) = self.get(queue)? {
            self.ack(&delivery);
            deliveries.push(delivery);
        }
        Ok(deliveries)
    }
}
