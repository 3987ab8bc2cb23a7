//! Reads a stream to its end, which AMQP does not mark.

use std::time::{Duration, Instant};

use leveret_client::amqp::blocking::Client as Amqp;
use leveret_client::amqp::{Incoming, Message, long_string, table};
use leveret_client::method;
use leveret_codec::methods::{basic, queue};
use leveret_codec::{Control, FieldValue};

use super::batch::take_annotation;
use super::endpoint::{Endpoint, TIMEOUT, counts, passive_declare};
use super::interruption;
use super::queue::Queue;
use super::transfer::{STILL_WRITTEN, start_consumer};
use crate::Failure;

const OFFSET: &str = "x-stream-offset";
/// How long to wait for a message from a stream whose count says that it is empty.
const PATIENCE_WHEN_EMPTY: Duration = Duration::from_secs(1);
/// The silence that ends a stream, once its last chunk has begun.
const SILENCE: Duration = Duration::from_millis(250);
/// How long a stream that is still being written is followed.
const LINGER: Duration = Duration::from_secs(10);

pub(super) struct StreamReader<'a> {
    amqp: Amqp,
    stream: &'a Queue,
    start: i64,
    last_chunk: i64,
    pub(super) next_offset: i64,
    /// When the first message of what was the last chunk arrived.
    caught_up_at: Option<Instant>,
}

impl<'a> StreamReader<'a> {
    /// `None` for an empty stream.
    pub(super) fn open(source: &Endpoint, stream: &'a Queue, start: i64) -> Result<Option<Self>, Failure> {
        let mut amqp = source.connect(&stream.vhost)?;
        // The count may lag behind the truth.
        let is_counted = counts(&mut amqp, &stream.name)?.messages > 0;
        let patience = if is_counted { TIMEOUT } else { PATIENCE_WHEN_EMPTY };
        let last_chunk = match peek_last(amqp, &stream.name, patience)? {
            Some(mut message) => offset_of(&mut message)?,
            None if is_counted => return Err("the source delivers nothing".into()),
            None => return Ok(None),
        };
        // The last chunk is read in any case, to learn where the stream ends.
        let next_offset = start.min(last_chunk);
        let arguments = table([(OFFSET, FieldValue::LongLongInt(next_offset))]);
        let mut amqp = source.connect(&stream.vhost)?;
        start_consumer(&mut amqp, stream, basic::Consume { arguments, ..Default::default() })?;
        Ok(Some(Self { amqp, stream, start, last_chunk, next_offset, caught_up_at: None }))
    }

    /// `None` at the end.
    pub(super) fn next(&mut self) -> Result<Option<Message>, Failure> {
        loop {
            interruption::check()?;
            let patience = match self.caught_up_at {
                None => TIMEOUT,
                Some(since) if since.elapsed() > LINGER => return Err(STILL_WRITTEN.into()),
                Some(_) => SILENCE,
            };
            let Some(mut message) = delivery(&mut self.amqp, &self.stream.name, patience)? else { break };
            let offset = offset_of(&mut message)?;
            self.next_offset = offset.saturating_add(1);
            if offset >= self.last_chunk {
                self.caught_up_at.get_or_insert_with(Instant::now);
            }
            // An ack removes nothing from a stream. It only lets the broker send more.
            self.amqp.ack_up_to(message.delivery_tag)?;
            if offset >= self.start {
                return Ok(Some(message));
            }
        }
        if self.caught_up_at.is_none() {
            return Err("the source stopped delivering before the end".into());
        }
        if self.next_offset < self.start {
            return Err("it is shorter than what was copied before: delete the copy at the target".into());
        }
        Ok(None)
    }

    pub(super) fn close(self) -> Result<(), Failure> {
        Ok(self.amqp.close()?)
    }
}

/// The next message, or `None` at the end of the stream. Silence for `patience` could also be a stalled broker or
/// network, so the broker must then answer a request, and be silent again after it.
fn delivery(amqp: &mut Amqp, name: &str, patience: Duration) -> Result<Option<Message>, Failure> {
    let mut has_answered = false;
    let mut incoming = amqp.receive(patience)?;
    loop {
        incoming = match incoming {
            Some(Incoming::Message(message)) => return Ok(Some(message)),
            Some(Incoming::Method(method)) if matches!(*method, Control::Queue(queue::AMQPMethod::DeclareOk(_))) => {
                amqp.receive(patience.min(SILENCE))?
            }
            Some(Incoming::Method(_)) => return Err("the consumer was cancelled: was the stream deleted?".into()),
            Some(other) => return Err(other.into_error().into()),
            None if has_answered => return Ok(None),
            None => {
                amqp.send(&passive_declare(name));
                has_answered = true;
                Some(amqp.expect()?)
            }
        };
    }
}

/// The first message of the stream's last chunk.
pub(super) fn peek_last(mut amqp: Amqp, name: &str, patience: Duration) -> Result<Option<Message>, Failure> {
    amqp.call(&method!(Basic, basic::Qos { prefetch_count: 1, global: false }))?;
    let arguments = table([(OFFSET, long_string("last"))]);
    amqp.call(&method!(Basic, basic::Consume { queue: name.into(), arguments, ..Default::default() }))?;
    let message = delivery(&mut amqp, name, patience)?;
    amqp.close()?;
    Ok(message)
}

fn offset_of(message: &mut Message) -> Result<i64, Failure> {
    Ok(take_annotation(message, OFFSET.as_bytes()).ok_or("the source delivered a message without its offset")?)
}
