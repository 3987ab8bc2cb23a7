//! A broker in which nothing happens by itself: a test moves its clock, and syncs its disk.

mod channel;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use leveret_codec::{Properties, TableWriter, Value, decode_field_table};
use leveret_store::{Millis, SimulatedDisk, Store};

pub(super) use self::channel::{Received, TestChannel};
use crate::broker::Broker;
use crate::model::arguments::Arguments;
use crate::model::config::Config;
use crate::model::publication::Publication;
use crate::model::queue_spec::QueueSpec;
use crate::queue::report::QueueReport;
use crate::runtime::drops::DropReason;
use crate::runtime::time::Clock;
use crate::session::Session;

/// The name and value of an argument or a header.
pub(super) type Field<'a> = (&'a str, Value<'a>);

pub(super) const QUORUM: Field<'_> = text("x-queue-type", "quorum");
pub(super) const NOTHING: [&str; 0] = [];
const START_MILLIS: u64 = 1_800_000_000_000;

pub(super) const fn text<'a>(name: &'a str, value: &'a str) -> Field<'a> {
    (name, Value::String(value.as_bytes()))
}

pub(super) const fn number(name: &str, value: i64) -> Field<'_> {
    (name, Value::Integer(value))
}

fn table(fields: &[Field<'_>]) -> TableWriter {
    let mut table = TableWriter::default();
    for (name, value) in fields {
        table.put(name.as_bytes(), *value);
    }
    table
}

pub(super) fn arguments(fields: &[Field<'_>]) -> Arguments {
    Arguments::new(&decode_field_table(table(fields).as_table()).unwrap()).unwrap()
}

/// A message to publish. By default it is persistent, and goes to the queue `q`.
#[derive(Clone, Copy)]
pub(super) struct Outgoing<'a> {
    pub(super) exchange: &'a str,
    pub(super) routing_key: &'a str,
    pub(super) body: &'a str,
    pub(super) headers: &'a [Field<'a>],
    pub(super) expiration: Option<&'a str>,
    pub(super) priority: Option<u8>,
    pub(super) is_persistent: bool,
}

pub(super) fn message(body: &str) -> Outgoing<'_> {
    Outgoing {
        exchange: "",
        routing_key: "q",
        body,
        headers: &[],
        expiration: None,
        priority: None,
        is_persistent: true,
    }
}

pub(super) struct TestBroker {
    /// The operator's, which declares and publishes.
    pub(super) session: Session,
    disk: Arc<SimulatedDisk>,
    time: Arc<AtomicU64>,
}

impl TestBroker {
    pub(super) fn new(config: Config) -> Self {
        Self::open(Arc::new(SimulatedDisk::new(1, || ())), Arc::new(START_MILLIS.into()), config)
    }

    fn open(disk: Arc<SimulatedDisk>, time: Arc<AtomicU64>, config: Config) -> Self {
        let (store, definitions) = Store::open(disk.clone(), Default::default()).unwrap();
        let broker = Broker::open(store, definitions, config, Clock::Virtual(time.clone())).unwrap();
        broker.seed(None, &[], None).unwrap();
        let broker = Self { session: Session::open(&broker, None, "/").unwrap(), disk, time };
        broker.sync();
        broker
    }

    /// With the durable queue `q`.
    pub(super) fn with_queue(arguments: &[Field<'_>]) -> Self {
        let broker = Self::new(Config::default());
        broker.declare("q", arguments);
        broker
    }

    /// With the durable queue `q`, whose dead letters go to the queue `dead`.
    pub(super) fn with_dead_lettering(arguments: &[Field<'_>]) -> Self {
        let target = [text("x-dead-letter-exchange", ""), text("x-dead-letter-routing-key", "dead")];
        let broker = Self::with_queue(&[arguments, &target].concat());
        broker.declare("dead", &[]);
        broker
    }

    /// Cuts the power, and starts again at the same time of day.
    pub(super) fn crash_and_restart(self) -> Self {
        let config = self.session.broker().config().clone();
        drop(self.session);
        self.disk.cut_power();
        let restarted = Self::open(self.disk, self.time, config);
        restarted.advance(0);
        restarted
    }

    /// Makes the disk just large enough to have this much free.
    pub(super) fn leave_free(&self, bytes: u64) {
        self.disk.limit_to(self.disk.used_bytes() + bytes);
        self.store().free_disk_bytes().unwrap();
    }

    pub(super) fn store(&self) -> &Store {
        self.session.broker().store()
    }

    pub(super) fn sync(&self) {
        self.store().flush().unwrap();
    }

    /// Moves the clock on, and fires each timer at its deadline on the way.
    pub(super) fn advance(&self, millis: u64) {
        let broker = self.session.broker();
        let end = broker.now() + Millis::new(millis);
        loop {
            broker.fire_timer();
            let deadline = broker.next_timer(Waker::noop());
            if self.store().load().unwrap() {
                continue;
            }
            self.time.fetch_max(deadline.min(end).as_millis(), Relaxed);
            if deadline > end {
                return;
            }
        }
    }

    /// Moves the clock on as if the timers were late.
    pub(super) fn advance_without_timers(&self, millis: u64) {
        self.time.fetch_add(millis, Relaxed);
    }

    pub(super) fn declare(&self, name: &str, fields: &[Field<'_>]) {
        self.declare_spec(QueueSpec {
            name: name.into(),
            durable: true,
            arguments: arguments(fields),
            ..Default::default()
        });
    }

    pub(super) fn declare_spec(&self, spec: QueueSpec) {
        let _ = self.session.declare_queue(spec, self.session.broker().now()).unwrap();
        self.sync();
    }

    pub(super) fn publication(&self, message: &Outgoing<'_>) -> Publication {
        let headers = table(message.headers);
        let properties = Properties {
            headers: (!message.headers.is_empty()).then(|| headers.as_table()),
            delivery_mode: message.is_persistent.then_some(Properties::PERSISTENT),
            expiration: message.expiration.map(str::as_bytes),
            priority: message.priority,
            ..Properties::default()
        };
        let mut encoded = Vec::new();
        properties.encode(&mut encoded);
        let address = (message.exchange.as_bytes(), message.routing_key.as_bytes());
        let mut builder = self.session.begin_message(address, &encoded, message.body.len() as u64, None).unwrap();
        builder.put(message.body.as_bytes());
        Publication::new(builder.finish(self.session.broker().now()))
    }

    /// Publishes one batch, and does not sync it.
    pub(super) fn send(&self, messages: &[Outgoing<'_>]) -> Vec<Publication> {
        let mut published = Vec::new();
        let mut rest: Vec<_> = messages.iter().map(|message| self.publication(message)).collect();
        while !rest.is_empty() {
            let mut batch = rest;
            rest = self.session.publish(1, &mut batch, true, self.session.broker().now()).rest.unwrap();
            published.append(&mut batch);
        }
        published
    }

    /// Publishes one batch to `q`, and syncs it. Returns the bodies that were refused.
    pub(super) fn publish<'a>(&self, bodies: &[&'a str]) -> Vec<&'a str> {
        let messages: Vec<_> = bodies.iter().map(|body| message(body)).collect();
        let batch = self.send(&messages);
        self.sync();
        bodies.iter().zip(batch).filter(|(_, publication)| publication.is_refused).map(|(body, _)| *body).collect()
    }

    /// A channel in a session of its own.
    pub(super) fn channel(&self) -> TestChannel {
        TestChannel::open(self.session.broker())
    }

    /// A new channel that consumes from `q`, with this prefetch count.
    pub(super) fn consumer(&self, prefetch: u16) -> TestChannel {
        let mut channel = self.channel();
        channel.set_prefetch(prefetch);
        channel.consume("q", &[]);
        channel
    }

    pub(super) fn has_queue(&self, name: &str) -> bool {
        self.session.vhost().queue(name).is_some()
    }

    pub(super) fn report(&self, queue: &str) -> QueueReport {
        QueueReport::brief(&self.session.vhost().queue(queue).unwrap()).unwrap()
    }

    pub(super) fn ready(&self, queue: &str) -> u64 {
        self.report(queue).ready.count
    }

    pub(super) fn unacked(&self, queue: &str) -> u64 {
        self.report(queue).unacked.count
    }

    /// Takes all that `basic.get` gives.
    pub(super) fn take_all(&self, queue: &str) -> Vec<Received> {
        self.sync();
        let mut channel = self.channel();
        while let Some(body) = channel.get(queue) {
            channel.ack(&body);
        }
        channel.received
    }

    /// The bodies of [`Self::take_all`].
    pub(super) fn drain(&self, queue: &str) -> Vec<String> {
        self.take_all(queue).iter().map(Received::body).collect()
    }

    /// Empties the queue `dead`. Each letter is given as its body, a space, and why it died.
    pub(super) fn dead_letters(&self) -> Vec<String> {
        let describe =
            |letter: &Received| format!("{} {}", letter.body(), letter.header("x-last-death-reason").unwrap());
        self.take_all("dead").iter().map(describe).collect()
    }

    /// Why messages have been dropped and how many, newest first.
    pub(super) fn drops(&self) -> Vec<(DropReason, u64)> {
        self.session.vhost().drops.recent().iter().map(|dropped| (dropped.reason, dropped.count)).collect()
    }
}
