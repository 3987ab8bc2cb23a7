//! A connection with no socket, to a broker whose clock and disk move only when a test says so.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use leveret_client::amqp::table;
use leveret_codec::methods::basic::{self, AMQPMethod as Basic};
use leveret_codec::methods::channel::{self, AMQPMethod as Channel};
use leveret_codec::methods::queue::{self, AMQPMethod as Queue};
use leveret_codec::{
    Control, FieldTable, FieldValue, Frame, FrameKind, Method, Properties, Publish, Settle, Verdict, encode,
};
use leveret_core::broker::Broker;
use leveret_core::model::arguments::Arguments;
use leveret_core::model::config::Config;
use leveret_core::runtime::client::ClientDetails;
use leveret_core::runtime::time::Clock;
use leveret_core::session::Session;
use leveret_core::turn::Turn;
use leveret_store::{SimulatedDisk, Store};

use crate::connection::protocol::Protocol;
use crate::connection::{ConnectionContext, Ending, narration};
use crate::settings::ConnectionLimits;

pub(super) const FRAME_MAX: u32 = 4096;
pub(super) const NOTHING: [&str; 0] = [];
pub(super) const TRANSIENT: u8 = 1;
pub(super) const PERSISTENT: u8 = 2;

/// The client's side. What it sends gathers until [`Self::turn`], as it would in a socket.
pub(super) struct Peer {
    pub(super) broker: Arc<Broker>,
    pub(super) input: Vec<u8>,
    clock: Arc<AtomicU64>,
    protocol: Protocol,
}

impl Peer {
    /// With channels 1 and 2 open, and the durable queue `q` declared.
    pub(super) fn new() -> Self {
        Self::with(Config::default())
    }

    pub(super) fn with(config: Config) -> Self {
        let clock = Arc::new(AtomicU64::new(1_000_000));
        let (store, definitions) = Store::open(Arc::new(SimulatedDisk::new(1, || ())), Default::default()).unwrap();
        let broker = Broker::open(store, definitions, config, Clock::Virtual(clock.clone())).unwrap();
        broker.seed(None, &[], None).unwrap();
        let identity = broker.log_in_without_password("guest", true).unwrap();
        let session = Session::connect(&broker, identity, "/", details()).unwrap();
        let connection = ConnectionContext::new(session, &ConnectionLimits::default(), Waker::noop().clone());
        let mut peer = Self { broker, input: Vec::new(), clock, protocol: Protocol::new(connection) };
        peer.open(1).open(2).declare(1, "q");
        assert_eq!(peer.turn(), ["1 channel.open-ok", "2 channel.open-ok"]);
        assert_eq!(peer.sync(), ["1 queue.declare-ok q 0"]);
        peer
    }

    pub(super) fn send(&mut self, channel: u16, method: Control) -> &mut Self {
        encode::control(&mut self.input, channel, &method);
        self
    }

    pub(super) fn open(&mut self, channel: u16) -> &mut Self {
        self.send(channel, Control::Channel(Channel::Open(channel::Open {})))
    }

    pub(super) fn close(&mut self, channel: u16) -> &mut Self {
        self.send(channel, Control::Channel(Channel::Close(channel::Close::default())))
    }

    pub(super) fn declare(&mut self, channel: u16, name: &str) -> &mut Self {
        let declare = queue::Declare { queue: name.into(), durable: true, ..Default::default() };
        self.send(channel, Control::Queue(Queue::Declare(declare)))
    }

    /// Asks for the queue's length.
    pub(super) fn inspect(&mut self, channel: u16, name: &str) -> &mut Self {
        let declare = queue::Declare { queue: name.into(), passive: true, ..Default::default() };
        self.send(channel, Control::Queue(Queue::Declare(declare)))
    }

    /// Consumes from `q` with the tag `c`, and with no reply.
    pub(super) fn consume(&mut self, channel: u16) -> &mut Self {
        let consume =
            basic::Consume { queue: "q".into(), consumer_tag: "c".into(), nowait: true, ..Default::default() };
        self.send(channel, Control::Basic(Basic::Consume(consume)))
    }

    /// A mandatory `basic.publish` to the default exchange, without its content.
    pub(super) fn begin_publish(&mut self, channel: u16, key: &str) -> &mut Self {
        let publish = Publish { exchange: b"", routing_key: key.as_bytes(), mandatory: true, immediate: false };
        encode::publish(&mut self.input, channel, &publish);
        self
    }

    pub(super) fn content(&mut self, channel: u16, delivery_mode: u8, body: &str) -> &mut Self {
        let mut properties = Vec::new();
        Properties { delivery_mode: Some(delivery_mode), ..Default::default() }.encode(&mut properties);
        encode::content(&mut self.input, channel, &properties, body.as_bytes(), FRAME_MAX);
        self
    }

    pub(super) fn publish(&mut self, channel: u16, key: &str, delivery_mode: u8, body: &str) -> &mut Self {
        self.begin_publish(channel, key).content(channel, delivery_mode, body)
    }

    pub(super) fn settle(&mut self, channel: u16, delivery_tag: u64, verdict: Verdict) -> &mut Self {
        encode::settle(&mut self.input, channel, Settle { delivery_tag, multiple: false, verdict });
        self
    }

    /// Lets the journal reach the disk, and returns what the broker then says.
    pub(super) fn sync(&mut self) -> Vec<String> {
        self.broker.store().flush().unwrap();
        self.turn()
    }

    /// Like [`Self::turn`], in a turn that is spent after about a thousand steps.
    pub(super) fn short_turn(&mut self) -> Vec<String> {
        let _turn = Turn::begin(Duration::ZERO);
        self.turn()
    }

    /// As when the client has been slow for a while.
    pub(super) fn stall(&mut self) {
        self.wait(1000);
        self.protocol.check_memory();
    }

    /// Moves the clock on, and returns what the broker then says.
    pub(super) fn wait(&mut self, millis: u64) -> Vec<String> {
        self.clock.fetch_add(millis, Relaxed);
        self.turn()
    }

    /// Hands the input over. Returns a line for each method and body that comes back, and for the connection's end.
    pub(super) fn turn(&mut self) -> Vec<String> {
        let ending = self.run_turn().err();
        let frames = &mut self.protocol.connection.output.frames;
        let output = frames.pieces().collect::<Vec<_>>().concat();
        frames.clear();
        self.protocol.connection.delivery_bytes = 0;
        self.protocol.connection.inbox.release_memory();
        let mut lines = Vec::new();
        let mut rest = &output[..];
        while let Some(frame) = Frame::parse(rest, FRAME_MAX).unwrap() {
            lines.extend(describe(frame).map(|text| format!("{} {text}", frame.channel)));
            rest = &rest[frame.wire_len()..];
        }
        lines.extend(ending.map(|ending| match ending {
            Ending::Refused(exception) => format!("refused with {}", exception.code as u16),
            Ending::ByClient { .. } => "closed by the client".into(),
            Ending::Dropped(_) | Ending::Probe => unreachable!("only a socket can end like this"),
        }));
        lines
    }

    fn run_turn(&mut self) -> Result<(), Ending> {
        let reopened = self.protocol.begin_turn()?;
        self.input.splice(..0, reopened);
        let mut rest = &self.input[..];
        self.protocol.handle_input(&mut rest)?;
        self.input.drain(..self.input.len() - rest.len());
        self.protocol.handle_events()?;
        self.protocol.send_deliveries();
        self.protocol.check_consumer_timeouts();
        self.protocol.prepare_to_sleep();
        Ok(())
    }
}

fn details() -> ClientDetails {
    let capabilities: FieldTable = table([
        ("connection.blocked", FieldValue::Boolean(true)),
        ("consumer_cancel_notify", FieldValue::Boolean(true)),
    ]);
    ClientDetails {
        peer: ([127, 0, 0, 1], 40000).into(),
        local: ([127, 0, 0, 1], 5672).into(),
        is_tls: false,
        tls: None,
        mechanism: "PLAIN",
        properties: Arguments::new(&table([("capabilities", capabilities.into())])).unwrap(),
        frame_max: FRAME_MAX,
        channel_max: 3,
        heartbeat_seconds: 0,
    }
}

fn describe(frame: Frame<'_>) -> Option<String> {
    match frame.kind {
        FrameKind::Method => Some(describe_method(Method::decode(frame.payload).unwrap())),
        FrameKind::Body if frame.payload.len() > 20 => Some(format!("{} bytes", frame.payload.len())),
        FrameKind::Body => Some(format!("'{}'", frame.payload.escape_ascii())),
        FrameKind::Header | FrameKind::Heartbeat => None,
    }
}

fn describe_method(method: Method<'_>) -> String {
    let flag = |is_set, word| if is_set { word } else { "" };
    match method {
        Method::Deliver(deliver) => {
            format!("basic.deliver {}{}", deliver.delivery_tag, flag(deliver.redelivered, " redelivered"))
        }
        Method::Settle(Settle { delivery_tag, multiple, verdict: Verdict::Ack }) => {
            format!("basic.ack {delivery_tag}{}", flag(multiple, " multiple"))
        }
        Method::Control(control) => match *control {
            Control::Channel(Channel::Close(close)) => format!("channel.close {}", close.reply_code),
            Control::Queue(Queue::DeclareOk(queue)) => {
                format!("queue.declare-ok {} {}", queue.queue, queue.message_count)
            }
            other => narration::name(&other),
        },
        other => format!("{other:?}"),
    }
}
