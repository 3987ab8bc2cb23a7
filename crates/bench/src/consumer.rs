//! One consuming connection: its subscriptions or `basic.get` requests, and its turn at the socket.

use leveret_client::amqp::blocking::{CHANNEL, Client, Dialer, LARGE_READ_BYTES};
use leveret_client::amqp::{self, Connection, EventKind};
use leveret_client::method;
use leveret_codec::methods::basic;
use leveret_codec::{Control, encode};
use rustix::event::{PollFd, PollFlags};

use crate::delivery::{Delivery, Inspector};
use crate::error::unexpected;
use crate::plan::Plan;
use crate::{Error, topology};

/// So that a broker that never runs dry cannot keep the other connections from their turns.
const MAX_READS_PER_TURN: usize = 64;

/// The `basic.get` of one subscription, encoded once.
struct GetRequest {
    subscription: usize,
    frame: Vec<u8>,
}

/// The `basic.get` requests of a connection, which go out in turn and one at a time.
#[derive(Default)]
struct Gets {
    requests: Vec<GetRequest>,
    current: usize,
}

impl Gets {
    #[inline]
    fn ask_next(&mut self, connection: &mut Connection) {
        if !self.requests.is_empty() {
            self.current = (self.current + 1) % self.requests.len();
            connection.output_mut().extend_from_slice(&self.requests[self.current].frame);
        }
    }
}

pub(crate) struct Consumer {
    client: Client,
    /// The delivery that is arriving, or the last one.
    delivery: Delivery,
    gets: Gets,
}

impl Consumer {
    pub(crate) fn connect(dialer: &Dialer, plan: &Plan) -> Result<Self, Error> {
        let mut client = dialer.connect()?;
        client.connection.set_read_bytes(LARGE_READ_BYTES);
        client.call(&qos(plan))?;
        Ok(Self { client, delivery: Delivery::default(), gets: Gets::default() })
    }

    /// Asks for the messages of connection `index`. The requests go out with the next write.
    pub(crate) fn subscribe(&mut self, plan: &Plan, index: usize) {
        for subscription in (index..plan.subscriptions()).step_by(plan.consumers) {
            let name = plan.queue_name(subscription % plan.consumed_queues);
            if plan.get {
                let get = method!(Basic, basic::Get { queue: name.into(), no_ack: plan.verdict.is_none() });
                let mut frame = Vec::new();
                encode::control(&mut frame, CHANNEL, &get);
                self.gets.requests.push(GetRequest { subscription, frame });
            } else {
                self.client.send(&topology::consume(plan, name, subscription, true));
            }
        }
        self.gets.ask_next(&mut self.client.connection);
    }

    /// Waits until the broker has handled all that was sent. No message may be owed.
    pub(crate) fn catch_up(&mut self, plan: &Plan) -> Result<(), Error> {
        if let Control::Basic(basic::AMQPMethod::GetEmpty(_)) = self.client.call(&qos(plan))? {
            self.client.reply()?;
            self.gets.ask_next(&mut self.client.connection);
        }
        Ok(())
    }

    /// Reads until the input runs dry, and only then writes the acknowledgements.
    pub(crate) fn receive(&mut self, inspector: &mut Inspector<'_>) -> Result<(), Error> {
        for _ in 0..MAX_READS_PER_TURN {
            let more = self.client.read()?;
            inspector.read_at_micros = inspector.meter.now_micros();
            self.handle_events(inspector)?;
            if inspector.delivered > 0 {
                inspector.meter.note_delivery();
            }
            if !more {
                break;
            }
        }
        self.flush()
    }

    #[inline]
    fn handle_events(&mut self, inspector: &mut Inspector<'_>) -> Result<(), Error> {
        let plan = inspector.plan;
        while let Some(event) = self.client.connection.next_event()? {
            let is_whole = match event.kind {
                EventKind::Deliver(deliver) => {
                    let subscription = subscription(deliver.consumer_tag, plan)?;
                    self.delivery = Delivery::new(plan, subscription, deliver.delivery_tag, deliver.redelivered);
                    false
                }
                EventKind::Header(header) => {
                    inspector.check_size(header.body_size)?;
                    header.body_size == 0
                }
                EventKind::Body { piece, is_last } => {
                    self.delivery.handle_body(piece, inspector)?;
                    is_last
                }
                EventKind::Method(method) => {
                    self.handle_answer_to_get(method, plan)?;
                    false
                }
                other => return Err(other.into_error().into()),
            };
            if is_whole {
                if let Some(settle) = self.delivery.finish(inspector) {
                    self.client.connection.settle(CHANNEL, settle);
                }
                self.gets.ask_next(&mut self.client.connection);
            }
        }
        Ok(())
    }

    fn handle_answer_to_get(&mut self, method: Box<Control>, plan: &Plan) -> Result<(), Error> {
        match (&*method, self.gets.requests.get(self.gets.current)) {
            (Control::Basic(basic::AMQPMethod::GetOk(got)), Some(request)) => {
                self.delivery = Delivery::new(plan, request.subscription, got.delivery_tag, got.redelivered);
            }
            (Control::Basic(basic::AMQPMethod::GetEmpty(_)), Some(_)) => {
                self.gets.ask_next(&mut self.client.connection);
            }
            _ => return Err(unexpected(method)),
        }
        Ok(())
    }

    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        Ok(self.client.write()?)
    }

    pub(crate) fn holds_input(&self) -> bool {
        self.client.holds_input()
    }

    pub(crate) fn interest(&self, wants_input: bool) -> PollFd<'_> {
        self.client.interest(if wants_input { PollFlags::IN } else { PollFlags::empty() })
    }

    pub(crate) fn close(self) -> Result<(), Error> {
        Ok(self.client.close()?)
    }
}

fn qos(plan: &Plan) -> Control {
    method!(Basic, basic::Qos { prefetch_count: plan.prefetch, global: false })
}

/// A consumer tag is the number of its subscription.
#[inline]
fn subscription(consumer_tag: &[u8], plan: &Plan) -> Result<usize, Error> {
    let number = consumer_tag
        .iter()
        .try_fold(0_usize, |number, &digit| number.checked_mul(10)?.checked_add(digit.checked_sub(b'0')?.into()));
    number.filter(|&number| number < plan.subscriptions()).ok_or_else(|| unknown_consumer(consumer_tag))
}

#[cold]
fn unknown_consumer(consumer_tag: &[u8]) -> Error {
    amqp::Error::Protocol(format!("a delivery for unknown consumer '{}'", consumer_tag.escape_ascii())).into()
}
