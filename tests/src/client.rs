//! The AMQP client as the tests use it: in confirm mode, and with a record of what the broker has said so far.

use std::collections::{BTreeSet, VecDeque};
use std::io::{Error, ErrorKind, Result};
use std::time::Duration;

use leveret_client::amqp::blocking::{self, CHANNEL, Dialer};
use leveret_client::amqp::{self, Incoming, Message, Options, Target};
use leveret_client::method;
use leveret_codec::{Control, Properties, Publish, Settle, Verdict};

use crate::PATIENCE;

/// What the broker has sent.
#[derive(Debug)]
pub enum Event {
    /// A message for a consumer, or the answer to `basic.get`.
    Delivery(Message),
    /// [`Client::unconfirmed`] has shrunk.
    Confirm,
    /// [`Client::blocked`] has changed.
    Alarm,
    /// Any other method.
    Reply(Control),
}

/// A connection with one channel. Output is written when the client next waits.
///
/// A connection that ends is an error, because many tests kill the broker. A broker that breaks the protocol is a panic.
pub struct Client {
    amqp: blocking::Client,
    patience: Duration,
    /// Deliveries that came while something else was awaited.
    pub deliveries: VecDeque<Message>,
    /// How many messages have been published.
    pub published: u64,
    /// Which of them, counting from zero, have no confirm yet.
    pub unconfirmed: BTreeSet<u64>,
    /// The reason in `connection.blocked`, until `connection.unblocked`.
    pub blocked: Option<String>,
    /// How often it has been blocked.
    pub times_blocked: u64,
}

fn io_error(error: amqp::Error) -> Error {
    match error {
        amqp::Error::Protocol(_) | amqp::Error::UnexpectedMethod(_) | amqp::Error::UnexpectedMessage => {
            panic!("{error}")
        }
        amqp::Error::Stalled { .. } => Error::new(ErrorKind::WouldBlock, error),
        other => Error::other(other),
    }
}

impl Client {
    /// Logs in as `guest` to a port on loopback.
    pub fn connect(port: u16) -> Result<Self> {
        Self::log_in(port, "guest", "guest", "/")
    }

    /// Logs in to a port on loopback.
    pub fn log_in(port: u16, user: &str, password: &str, vhost: &str) -> Result<Self> {
        let mut client = Self::without_confirms(port, user, password, vhost)?;
        client.call(method!(Confirm, confirm::Select { nowait: false }))?;
        Ok(client)
    }

    /// Like [`Self::log_in`], but its publishes stay unconfirmed.
    pub fn without_confirms(port: u16, user: &str, password: &str, vhost: &str) -> Result<Self> {
        let options = Options {
            user: user.into(),
            password: password.into(),
            vhost: vhost.into(),
            wants_blocked_notices: true,
            ..Options::default()
        };
        let target = Target { host: "127.0.0.1".into(), port, uses_tls: false, options };
        Ok(Self {
            amqp: Dialer::new(target, None, PATIENCE).and_then(|dialer| dialer.connect()).map_err(io_error)?,
            patience: PATIENCE,
            deliveries: VecDeque::new(),
            published: 0,
            unconfirmed: BTreeSet::new(),
            blocked: None,
            times_blocked: 0,
        })
    }

    /// Sets how long [`Self::event`] waits before it fails with `WouldBlock`.
    pub fn set_patience(&mut self, patience: Duration) {
        self.patience = patience;
    }

    /// The bytes that wait to be written, which a test may spoil.
    pub fn output(&mut self) -> &mut Vec<u8> {
        self.amqp.connection.output_mut()
    }

    /// Adds a method to the output.
    pub fn send(&mut self, method: Control) {
        self.amqp.send(&method);
    }

    /// Adds a message to the output.
    pub fn publish(&mut self, exchange: &str, routing_key: &str, properties: &Properties<'_>, body: &[u8]) {
        let publish = Publish {
            exchange: exchange.as_bytes(),
            routing_key: routing_key.as_bytes(),
            mandatory: false,
            immediate: false,
        };
        let mut encoded = Vec::new();
        properties.encode(&mut encoded);
        self.amqp.connection.publish(CHANNEL, &publish, &encoded, body);
        self.unconfirmed.insert(self.published);
        self.published += 1;
    }

    /// Adds an ack, a nack or a reject of one delivery to the output.
    pub fn settle(&mut self, delivery_tag: u64, verdict: Verdict) {
        self.amqp.connection.settle(CHANNEL, Settle { delivery_tag, multiple: false, verdict });
    }

    /// Writes all the output, and reads nothing.
    pub fn flush(&mut self) -> Result<()> {
        self.amqp.flush().map_err(io_error)
    }

    fn receive(&mut self) -> Result<Incoming> {
        if let Some(incoming) = self.amqp.receive_buffered().map_err(io_error)? {
            return Ok(incoming);
        }
        self.flush()?;
        self.amqp.receive(self.patience).map_err(io_error)?.ok_or(ErrorKind::WouldBlock.into())
    }

    /// What the broker sends next. A close or a nack is an error.
    pub fn event(&mut self) -> Result<Event> {
        match self.receive()? {
            Incoming::Message(message) => Ok(Event::Delivery(message)),
            Incoming::Method(reply) => Ok(Event::Reply(*reply)),
            Incoming::Confirm(Settle { delivery_tag, multiple, verdict: Verdict::Ack }) => {
                assert!(self.unconfirmed.remove(&(delivery_tag - 1)), "confirm {delivery_tag} was not owed");
                if multiple {
                    self.unconfirmed = self.unconfirmed.split_off(&delivery_tag);
                }
                Ok(Event::Confirm)
            }
            Incoming::Blocked(reason) => {
                self.blocked = Some(reason);
                self.times_blocked += 1;
                Ok(Event::Alarm)
            }
            Incoming::Unblocked => {
                self.blocked = None;
                Ok(Event::Alarm)
            }
            other => Err(Error::other(format!("{other:?}"))),
        }
    }

    /// Takes in one event, and returns it if it is a reply.
    fn step(&mut self) -> Result<Option<Control>> {
        match self.event()? {
            Event::Reply(reply) => return Ok(Some(reply)),
            Event::Delivery(delivery) => self.deliveries.push_back(delivery),
            Event::Confirm | Event::Alarm => {}
        }
        Ok(None)
    }

    /// Takes in events until `condition` holds. A reply among them is an error.
    pub fn read_until(&mut self, condition: impl Fn(&Self) -> bool) -> Result<()> {
        while !condition(self) {
            if let Some(reply) = self.step()? {
                return Err(Error::other(format!("{reply:?} was not owed")));
            }
        }
        Ok(())
    }

    /// Takes in events until one is a reply.
    pub fn reply(&mut self) -> Result<Control> {
        loop {
            if let Some(reply) = self.step()? {
                return Ok(reply);
            }
        }
    }

    /// Sends a method and waits for its reply.
    pub fn call(&mut self, method: Control) -> Result<Control> {
        self.send(method);
        self.reply()
    }

    /// The next delivery, which may have come already.
    pub fn delivery(&mut self) -> Result<Message> {
        self.read_until(|client| !client.deliveries.is_empty())?;
        Ok(self.deliveries.pop_front().expect("it has just come"))
    }

    /// Waits until every publish has its confirm.
    pub fn await_confirms(&mut self) -> Result<()> {
        self.read_until(|client| client.unconfirmed.is_empty())
    }
}
