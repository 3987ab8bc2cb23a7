//! A blocking connection with one channel, in confirm mode. Output is written when the client next waits.

use std::collections::{BTreeSet, VecDeque};
use std::io::{BufReader, Error, Read, Result, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use leveret_codec::methods::{basic, channel, connection};
use leveret_codec::{
    ContentHeader, Control, FieldValue, Frame, Method, PROTOCOL_HEADER, Properties, Publish, Settle, Verdict, encode,
};

use crate::{PATIENCE, method, table};

const CHANNEL: u16 = 1;
const FRAME_MAX_BYTES: u32 = 128 << 10;

#[derive(Debug)]
pub struct Delivery {
    pub tag: u64,
    pub redelivered: bool,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

#[derive(Debug)]
pub enum Event {
    Delivery(Delivery),
    /// [`Client::unconfirmed`] has shrunk.
    Confirm,
    /// [`Client::blocked`] has changed.
    Alarm,
    Reply(Control),
}

pub struct Client {
    socket: BufReader<TcpStream>,
    pub output: Vec<u8>,
    /// Deliveries that came while something else was awaited.
    pub deliveries: VecDeque<Delivery>,
    /// How many messages have been published, and which of them, counting from zero, have no confirm yet.
    pub published: u64,
    pub unconfirmed: BTreeSet<u64>,
    /// The reason in `connection.blocked`, until `connection.unblocked`.
    pub blocked: Option<String>,
}

impl Client {
    pub fn connect(port: u16) -> Result<Self> {
        Self::log_in(port, "guest", "guest", "/")
    }

    pub fn log_in(port: u16, user: &str, password: &str, vhost: &str) -> Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(PATIENCE))?;
        let (deliveries, published, unconfirmed, blocked) = Default::default();
        let (socket, output) = (BufReader::new(socket), PROTOCOL_HEADER.to_vec());
        let mut client = Self { socket, output, deliveries, published, unconfirmed, blocked };
        client.set_patience(PATIENCE)?;
        client.reply()?;

        let capabilities = table([("connection.blocked", FieldValue::Boolean(true))]);
        let client_properties = table([("capabilities", FieldValue::FieldTable(capabilities))]);
        let (mechanism, response, locale) = ("PLAIN".into(), format!("\0{user}\0{password}").into(), "en_US".into());
        client.call(method!(Connection, connection::StartOk { client_properties, mechanism, response, locale }))?;
        let frame_max = FRAME_MAX_BYTES;
        client.send(method!(Connection, connection::TuneOk { channel_max: CHANNEL, frame_max, heartbeat: 0 }));
        client.call(method!(Connection, connection::Open { virtual_host: vhost.into() }))?;
        client.call(method!(Channel, channel::Open {}))?;
        client.call(method!(Confirm, confirm::Select { nowait: false }))?;
        Ok(client)
    }

    /// How long a read waits before it fails with `WouldBlock`.
    pub fn set_patience(&self, patience: Duration) -> Result<()> {
        self.socket.get_ref().set_read_timeout(Some(patience))
    }

    pub fn send(&mut self, method: Control) {
        encode::control(&mut self.output, if matches!(method, Control::Connection(_)) { 0 } else { CHANNEL }, &method);
    }

    pub fn publish(&mut self, exchange: &str, routing_key: &str, properties: &Properties<'_>, body: &[u8]) {
        let (exchange, routing_key, mut encoded) = (exchange.as_bytes(), routing_key.as_bytes(), Vec::new());
        properties.encode(&mut encoded);
        let publish = Publish { exchange, routing_key, mandatory: false, immediate: false };
        encode::publish(&mut self.output, CHANNEL, &publish);
        encode::content(&mut self.output, CHANNEL, &encoded, body, FRAME_MAX_BYTES);
        self.unconfirmed.insert(self.published);
        self.published += 1;
    }

    pub fn settle(&mut self, delivery_tag: u64, verdict: Verdict) {
        encode::settle(&mut self.output, CHANNEL, Settle { delivery_tag, multiple: false, verdict });
    }

    pub fn flush(&mut self) -> Result<()> {
        let written = self.socket.get_mut().write_all(&self.output);
        self.output.clear();
        written
    }

    fn payload(&mut self) -> Result<Vec<u8>> {
        if self.socket.buffer().is_empty() {
            self.flush()?;
        }
        let mut frame = vec![0; 7];
        self.socket.read_exact(&mut frame)?;
        let len = u32::from_be_bytes(frame[3..].try_into().expect("four bytes")).min(FRAME_MAX_BYTES);
        frame.extend_from_slice(&vec![0; len as usize + 1]);
        self.socket.read_exact(&mut frame[7..])?;
        Ok(Frame::parse(&frame, FRAME_MAX_BYTES).expect("a valid frame").expect("a whole frame").payload.to_vec())
    }

    fn content(&mut self, tag: u64, redelivered: bool) -> Result<Delivery> {
        let header = self.payload()?;
        let header = ContentHeader::decode(&header).expect("a content header");
        let mut body = Vec::new();
        while (body.len() as u64) < header.body_size {
            body.extend_from_slice(&self.payload()?);
        }
        Ok(Delivery { tag, redelivered, properties: header.properties.to_vec(), body })
    }

    /// What the broker sends next. A close or a nack is an error.
    pub fn event(&mut self) -> Result<Event> {
        match Method::decode(&self.payload()?).expect("a valid method") {
            Method::Deliver(deliver) => self.content(deliver.delivery_tag, deliver.redelivered).map(Event::Delivery),
            Method::Settle(Settle { delivery_tag, multiple, verdict: Verdict::Ack }) => {
                assert!(self.unconfirmed.remove(&(delivery_tag - 1)), "confirm {delivery_tag} was not owed");
                if multiple {
                    self.unconfirmed = self.unconfirmed.split_off(&delivery_tag);
                }
                Ok(Event::Confirm)
            }
            Method::Control(control) => match *control {
                Control::Basic(basic::AMQPMethod::GetOk(got)) => {
                    self.content(got.delivery_tag, got.redelivered).map(Event::Delivery)
                }
                Control::Connection(connection::AMQPMethod::Blocked(blocked)) => {
                    self.blocked = Some(blocked.reason.to_string());
                    Ok(Event::Alarm)
                }
                Control::Connection(connection::AMQPMethod::Unblocked(_)) => {
                    self.blocked = None;
                    Ok(Event::Alarm)
                }
                close @ (Control::Connection(connection::AMQPMethod::Close(_))
                | Control::Channel(channel::AMQPMethod::Close(_))) => Err(Error::other(format!("{close:?}"))),
                reply => Ok(Event::Reply(reply)),
            },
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

    pub fn read_until(&mut self, condition: impl Fn(&Self) -> bool) -> Result<()> {
        while !condition(self) {
            if let Some(reply) = self.step()? {
                return Err(Error::other(format!("{reply:?} was not owed")));
            }
        }
        Ok(())
    }

    pub fn reply(&mut self) -> Result<Control> {
        loop {
            if let Some(reply) = self.step()? {
                return Ok(reply);
            }
        }
    }

    pub fn call(&mut self, method: Control) -> Result<Control> {
        self.send(method);
        self.reply()
    }

    pub fn delivery(&mut self) -> Result<Delivery> {
        self.read_until(|client| !client.deliveries.is_empty())?;
        Ok(self.deliveries.pop_front().expect("it has just come"))
    }

    pub fn await_confirms(&mut self) -> Result<()> {
        self.read_until(|client| client.unconfirmed.is_empty())
    }
}
