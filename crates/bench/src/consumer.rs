//! One consuming connection: its subscriptions or `basic.get` requests, and its turn at the socket.

use leveret_codec::methods::basic;
use leveret_codec::{Control, Frame, FrameKind, Method, encode};
use rustix::event::PollFd;

use crate::connection::{Broker, CHANNEL, Connection, method, unexpected, unexpected_method};
use crate::delivery::{Delivery, Inspector};
use crate::plan::Plan;
use crate::{Error, topology};

const READ_BYTES: usize = 256 << 10;
/// So that a broker that never runs dry cannot keep the other connections from their turns.
const MAX_READS_PER_TURN: usize = 64;

/// The `basic.get` requests of a connection, which go out in turn and one at a time.
#[derive(Default)]
struct Gets {
    requests: Vec<(usize, Vec<u8>)>,
    current: usize,
}

impl Gets {
    fn ask_next(&mut self, output: &mut Vec<u8>) {
        if !self.requests.is_empty() {
            self.current = (self.current + 1) % self.requests.len();
            output.extend_from_slice(&self.requests[self.current].1);
        }
    }
}

/// The part of a consumer that handles frames, while they borrow from its connection.
#[derive(Default)]
struct Receiver {
    delivery: Delivery,
    gets: Gets,
}

pub(crate) struct Consumer {
    link: Connection,
    receiver: Receiver,
}

impl Consumer {
    pub(crate) fn connect(broker: &Broker, plan: &Plan) -> Result<Self, Error> {
        let mut consumer = Self { link: broker.connect()?, receiver: Receiver::default() };
        consumer.link.input.read_bytes = READ_BYTES;
        consumer.link.call(&qos(plan))?;
        Ok(consumer)
    }

    /// Asks for the messages of connection `index`. The requests go out with the next write.
    pub(crate) fn subscribe(&mut self, plan: &Plan, index: usize) {
        for subscription in (index..plan.subscriptions()).step_by(plan.consumers) {
            let name = plan.queue_name(subscription % plan.routing.queues);
            if plan.get {
                let get = method!(Basic, basic::Get { queue: name.into(), no_ack: plan.verdict.is_none() });
                let mut request = Vec::new();
                encode::control(&mut request, CHANNEL, &get);
                self.receiver.gets.requests.push((subscription, request));
            } else {
                self.link.send(&topology::consume(plan, name, subscription, true));
            }
        }
        self.receiver.gets.ask_next(&mut self.link.output);
    }

    /// Waits until the broker has handled all that was sent, while no message is owed.
    pub(crate) fn catch_up(&mut self, plan: &Plan) -> Result<(), Error> {
        if let Control::Basic(basic::AMQPMethod::GetEmpty(_)) = self.link.call(&qos(plan))? {
            self.link.reply()?;
            self.receiver.gets.ask_next(&mut self.link.output);
        }
        Ok(())
    }

    /// Reads until the input runs dry, and only then writes the acknowledgements.
    pub(crate) fn receive(&mut self, inspector: &mut Inspector<'_>) -> Result<(), Error> {
        let link = &mut self.link;
        for _ in 0..MAX_READS_PER_TURN {
            let more = link.read()?;
            inspector.read_at_micros = inspector.meter.now_micros();
            while let Some(frame) = link.input.next_frame()? {
                self.receiver.handle_frame(frame, inspector, &mut link.output)?;
            }
            if inspector.delivered > 0 {
                inspector.meter.note_delivery();
            }
            if !more {
                break;
            }
        }
        self.flush()
    }

    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        self.link.write(&[]).map(drop)
    }

    pub(crate) fn holds_input(&self) -> bool {
        self.link.socket.holds_input()
    }

    pub(crate) fn interest(&self, read: bool) -> PollFd<'_> {
        self.link.interest(read, false)
    }

    pub(crate) fn close(self) -> Result<(), Error> {
        self.link.close()
    }
}

fn qos(plan: &Plan) -> Control {
    method!(Basic, basic::Qos { prefetch_count: plan.prefetch, global: false })
}

impl Receiver {
    #[inline]
    fn handle_frame(
        &mut self,
        frame: Frame<'_>,
        inspector: &mut Inspector<'_>,
        output: &mut Vec<u8>,
    ) -> Result<(), Error> {
        match frame.kind {
            FrameKind::Heartbeat => {}
            FrameKind::Method if self.delivery.is_over() => {
                self.handle_method(frame.payload, inspector.plan, output)?
            }
            _ => {
                self.delivery.handle_content(frame, inspector, output)?;
                if self.delivery.is_over() {
                    self.gets.ask_next(output);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn handle_method(&mut self, payload: &[u8], plan: &Plan, output: &mut Vec<u8>) -> Result<(), Error> {
        let (subscription, tag, redelivered) = match Method::decode(payload)? {
            Method::Deliver(deliver) => {
                (subscription(deliver.consumer_tag, plan)?, deliver.delivery_tag, deliver.redelivered)
            }
            Method::Control(control) => match (&*control, self.gets.requests.get(self.gets.current)) {
                (Control::Basic(basic::AMQPMethod::GetOk(got)), Some(&(subscription, _))) => {
                    (subscription, got.delivery_tag, got.redelivered)
                }
                (Control::Basic(basic::AMQPMethod::GetEmpty(_)), Some(_)) => {
                    self.gets.ask_next(output);
                    return Ok(());
                }
                (other, _) => return Err(unexpected(other)),
            },
            other => return Err(unexpected_method(&other)),
        };
        self.delivery = Delivery::new(subscription, tag, plan.requeue && !redelivered);
        Ok(())
    }
}

/// A consumer tag is the number of its subscription.
#[inline]
fn subscription(consumer_tag: &[u8], plan: &Plan) -> Result<usize, Error> {
    let number = consumer_tag
        .iter()
        .try_fold(0_usize, |number, &digit| number.checked_mul(10)?.checked_add(digit.checked_sub(b'0')?.into()));
    number
        .filter(|&number| number < plan.subscriptions())
        .ok_or_else(|| Error::Protocol(format!("a delivery for unknown consumer '{}'", consumer_tag.escape_ascii())))
}
