//! The load generator's connection, for programs that pass whole messages on: a blocking client with one channel.

use std::sync::Arc;
use std::time::{Duration, Instant};

use leveret_codec::{ContentHeader, Control, FrameKind, Method, Publish, Settle, Verdict, encode};
use rustls::ClientConfig;

use crate::Error;
pub use crate::connection::method;
use crate::connection::{Broker, CHANNEL, Connection, is_close, unexpected, unexpected_method, wait};

const READ_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub delivery_tag: u64,
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
    /// As on the wire.
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

#[derive(Debug)]
pub enum Incoming {
    /// From `basic.deliver` or `basic.get-ok`.
    Message(Message),
    /// Any method but a close, which is an error. The content of a `basic.return` is passed over.
    Method(Box<Control>),
}

pub struct Client {
    link: Connection,
    timeout: Duration,
    /// A message that is still arriving, and the size of its body once that is known.
    partial: Option<(Message, u64)>,
}

impl Client {
    /// `tls` is for an `amqps` URL. `product` is what the broker's listings call this client. No reply is awaited for
    /// longer than `timeout`.
    pub fn connect(
        url: &str,
        tls: Option<Arc<ClientConfig>>,
        product: &'static str,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let mut broker = Broker::new(url, tls, timeout)?;
        broker.product = product;
        Self::new(&broker)
    }

    pub(crate) fn new(broker: &Broker) -> Result<Self, Error> {
        let mut link = broker.connect()?;
        link.input.read_bytes = READ_BYTES;
        Ok(Self { link, timeout: broker.timeout, partial: None })
    }

    /// Writes all the output, without waiting for any input.
    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        let deadline = Instant::now() + self.timeout;
        self.link.write(&[])?;
        while self.link.has_output() {
            let stalled = || Error::Stalled { timeout: self.timeout, waiting_for: "it does not read".into() };
            let left = deadline.checked_duration_since(Instant::now()).ok_or_else(stalled)?;
            wait(&mut [self.link.interest(false, true)], left)?;
            self.link.write(&[])?;
        }
        Ok(())
    }

    /// Like [`Self::publish`] and [`Self::ack_up_to`], this is written during the next wait.
    pub fn send(&mut self, method: &Control) {
        self.link.send(method);
    }

    /// Always mandatory. Panics if a name has more than 255 bytes.
    pub fn publish(&mut self, exchange: &[u8], routing_key: &[u8], properties: &[u8], body: &[u8]) {
        let (output, frame_max) = (&mut self.link.output, self.link.input.frame_max);
        encode::publish(output, CHANNEL, &Publish { exchange, routing_key, mandatory: true, immediate: false });
        encode::content(output, CHANNEL, properties, body, frame_max);
    }

    pub fn ack_up_to(&mut self, delivery_tag: u64) -> Result<(), Error> {
        encode::settle(&mut self.link.output, CHANNEL, Settle { delivery_tag, multiple: true, verdict: Verdict::Ack });
        self.link.write(&[]).map(drop)
    }

    /// Sends a method and returns the next that arrives, which must not be a delivery.
    pub fn call(&mut self, method: &Control) -> Result<Control, Error> {
        self.send(method);
        match self.expect()? {
            Incoming::Method(reply) => Ok(*reply),
            Incoming::Message(_) => Err(Error::Protocol("a message arrived in place of a reply".into())),
        }
    }

    /// Waits for something that the broker owes.
    pub fn expect(&mut self) -> Result<Incoming, Error> {
        let timeout = self.timeout;
        self.receive(timeout)?.ok_or_else(|| Error::Stalled { timeout, waiting_for: "a request has no reply".into() })
    }

    /// `None` if nothing whole arrives within `patience`.
    pub fn receive(&mut self, patience: Duration) -> Result<Option<Incoming>, Error> {
        let (deadline, mut has_polled) = (Instant::now() + patience, false);
        loop {
            if let Some(incoming) = self.parse()? {
                return Ok(Some(incoming));
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() && has_polled {
                return Ok(None);
            }
            self.link.exchange(left)?;
            has_polled = true;
        }
    }

    fn parse(&mut self) -> Result<Option<Incoming>, Error> {
        use leveret_codec::methods::basic::AMQPMethod::GetOk;
        let begin = |delivery_tag, exchange: &[u8], key: &[u8]| {
            Some((
                Message { delivery_tag, exchange: exchange.into(), routing_key: key.into(), ..Message::default() },
                0,
            ))
        };
        while let Some(frame) = self.link.input.next_frame()? {
            match (frame.kind, &mut self.partial) {
                (FrameKind::Method, partial) => {
                    *partial = match Method::decode(frame.payload)? {
                        Method::Deliver(got) => begin(got.delivery_tag, got.exchange, got.routing_key),
                        Method::Control(control) => match &*control {
                            Control::Basic(GetOk(got)) => {
                                let (exchange, key) = (got.exchange.as_str(), got.routing_key.as_str());
                                begin(got.delivery_tag, exchange.as_bytes(), key.as_bytes())
                            }
                            close if is_close(close) => return Err(unexpected(close)),
                            _ => return Ok(Some(Incoming::Method(control))),
                        },
                        other => return Err(unexpected_method(&other)),
                    };
                    continue;
                }
                (FrameKind::Header, Some((message, size))) => {
                    let header = ContentHeader::decode(frame.payload)?;
                    (message.properties, *size) = (header.properties.into(), header.body_size);
                }
                (FrameKind::Body, Some((message, _))) => message.body.extend_from_slice(frame.payload),
                _ => continue,
            }
            if let Some((whole, _)) = self.partial.take_if(|(message, size)| message.body.len() as u64 >= *size) {
                return Ok(Some(Incoming::Message(whole)));
            }
        }
        Ok(None)
    }

    /// Once this returns, the broker has read everything that was sent.
    pub fn close(self) -> Result<(), Error> {
        self.link.close()
    }
}
