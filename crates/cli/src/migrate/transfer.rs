//! Moves the messages of one queue.

use std::time::{Duration, Instant};

use leveret_client::amqp::Incoming;
use leveret_client::amqp::blocking::Client as Amqp;
use leveret_client::method;
use leveret_codec::Control;
use leveret_codec::methods::{basic, queue};

use super::batch::{self, Batch, take_annotation};
use super::destination::Destination;
use super::endpoint::{Endpoint, TIMEOUT, passive_declare};
use super::interruption;
use super::progress::Progress;
use super::queue::Queue;
use crate::Failure;

pub(super) const STILL_WRITTEN: &str = "messages keep arriving at the source: stop its publishers";
const CONSUMER_TAG: &str = "leveret-migrate";
/// A pause in the deliveries after which a batch goes out as it is.
const PAUSE: Duration = Duration::from_millis(50);

struct Transfer<'a> {
    queue: &'a Queue,
    source: Amqp,
    destination: Destination<'a>,
    batch: Batch,
    progress: Progress<'a>,
}

/// Moves about the `waiting` messages that there are now, and returns how many it was.
pub(super) fn move_messages(source: &Endpoint, target: &Endpoint, queue: &Queue, waiting: u64) -> Result<u64, Failure> {
    let source = source.connect(&queue.vhost)?;
    let destination = Destination::open(target, queue)?;
    let progress = Progress::new(queue, waiting);
    let mut transfer = Transfer { queue, source, destination, batch: Batch::default(), progress };
    // The source would delete an auto-delete queue, with all that it still holds, as soon as our consumer ended.
    let taken = if queue.is("auto_delete") { transfer.poll(waiting) } else { transfer.consume(waiting) };
    let outcome = taken.and_then(|()| transfer.commit());
    transfer.destination.close(outcome.is_ok());
    let closed = transfer.source.close();
    let moved = transfer.progress.finish();
    outcome.and(closed.map(|()| moved).map_err(Failure::from))
}

/// Consumes with a prefetch of two batches, so that the source keeps sending while the target syncs.
pub(super) fn start_consumer(amqp: &mut Amqp, queue: &Queue, consume: basic::Consume) -> Result<(), Failure> {
    let average_bytes = queue.ready.body_bytes / queue.ready.messages.max(1);
    let per_batch = (batch::MAX_BYTES as u64 / average_bytes.max(1)).clamp(1, batch::MAX_MESSAGES.into());
    amqp.call(&method!(Basic, basic::Qos { prefetch_count: 2 * per_batch as u16, global: false }))?;
    let queue = queue.name.as_str().into();
    let consumer_tag = CONSUMER_TAG.into();
    amqp.call(&method!(Basic, basic::Consume { queue, consumer_tag, ..consume }))?;
    Ok(())
}

impl Transfer<'_> {
    fn consume(&mut self, waiting: u64) -> Result<(), Failure> {
        start_consumer(&mut self.source, self.queue, basic::Consume::default())?;
        let mut received = 0;
        let mut last_arrival = Instant::now();
        let mut is_empty = false;
        let mut is_asking = false;
        let mut is_cancelled = false;
        loop {
            match self.source.receive(PAUSE)? {
                Some(Incoming::Message(message)) => {
                    self.batch.push(message);
                    received += 1;
                    self.commit_if_full()?;
                    last_arrival = Instant::now();
                }
                Some(Incoming::Method(method)) => match *method {
                    Control::Basic(basic::AMQPMethod::CancelOk(_)) => return Ok(()),
                    Control::Queue(queue::AMQPMethod::DeclareOk(ok)) => {
                        is_asking = false;
                        is_empty = ok.message_count == 0;
                    }
                    _ => return Err("the source cancelled the consumer: was the queue deleted?".into()),
                },
                Some(other) => return Err(other.into_error().into()),
                None if last_arrival.elapsed() > TIMEOUT => {
                    return Err("the source delivers nothing: is another consumer the active one?".into());
                }
                None if !self.batch.messages.is_empty() => self.commit()?,
                // Some of those that were waiting may have expired.
                None if !is_asking && !is_cancelled => {
                    self.source.send(&passive_declare(&self.queue.name));
                    is_asking = true;
                }
                None => {}
            }
            // Messages that are on their way are moved even after an interruption, because a requeue would count
            // against their delivery limit.
            if (is_empty || received >= waiting || interruption::check().is_err()) && !is_cancelled {
                self.source.send(&method!(Basic, basic::Cancel { consumer_tag: CONSUMER_TAG.into(), nowait: false }));
                is_cancelled = true;
            }
        }
    }

    fn poll(&mut self, waiting: u64) -> Result<(), Failure> {
        for _ in (0..waiting).take_while(|_| interruption::check().is_ok()) {
            self.source.send(&method!(Basic, basic::Get { queue: self.queue.name.as_str().into(), no_ack: false }));
            let Incoming::Message(message) = self.source.expect()? else { break };
            self.batch.push(message);
            self.commit_if_full()?;
        }
        Ok(())
    }

    fn commit_if_full(&mut self) -> Result<(), Failure> {
        if self.batch.is_full() { self.commit() } else { Ok(()) }
    }

    fn commit(&mut self) -> Result<(), Failure> {
        let mut messages = std::mem::take(&mut self.batch).messages;
        if self.queue.kind() == "quorum" {
            for message in &mut messages {
                take_annotation(message, b"x-delivery-count");
            }
        }
        let (fitting, rest) = messages.split_at(self.destination.room_for(&messages)?);
        if let Some(last) = fitting.last() {
            self.destination.commit(fitting)?;
            self.source.ack_up_to(last.delivery_tag)?;
            self.progress.add(fitting.len());
        }
        if rest.is_empty() { Ok(()) } else { Err("it has reached its length limit at the target".into()) }
    }
}
