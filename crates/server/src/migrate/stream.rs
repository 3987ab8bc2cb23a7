//! Copies one stream, each message exactly once.
//!
//! Every transaction also appends the source's next offset to a *bookmark*, a small stream at the target, and a later
//! run goes on from the last of these. A stream is safe from the policies that expire and dead-letter messages.

use std::time::{Duration, Instant};

use leveret_bench::client::{Client as Amqp, Incoming, Message, method};
use leveret_codec::methods::{basic, queue};
use leveret_codec::{FieldTable, FieldValue};
use sha2::{Digest, Sha256};

use super::batch::{Batch, take_annotation};
use super::endpoint::{Endpoint, TIMEOUT, counts, declare};
use super::inlet::Inlet;
use super::progress::Progress;
use super::queue::Queue;
use super::transfer::start_consumer;
use crate::Failure;

const BOOKMARK_PREFIX: &str = "leveret.moved.";
const OFFSET: &str = "x-stream-offset";
const NO_PROPERTIES: [u8; 2] = [0, 0];
/// AMQP does not tell where a stream ends. Once its last chunk has begun, this much silence does.
const SILENCE: Duration = Duration::from_secs(1);
/// How long a stream that is still being written is followed.
const LINGER: Duration = Duration::from_secs(10);

pub(super) fn is_bookmark(queue: &Queue) -> bool {
    queue.name.starts_with(BOOKMARK_PREFIX)
}

fn bookmark_name(stream: &str) -> String {
    if BOOKMARK_PREFIX.len() + stream.len() <= u8::MAX.into() {
        return format!("{BOOKMARK_PREFIX}{stream}");
    }
    Sha256::digest(stream).iter().fold(BOOKMARK_PREFIX.into(), |name, byte| format!("{name}{byte:02x}"))
}

fn table(key: &str, value: FieldValue) -> FieldTable {
    let mut table = FieldTable::default();
    table.insert(key.into(), value);
    table
}

fn text(text: &str) -> FieldValue {
    FieldValue::LongString(text.into())
}

/// Returns how many messages were new. `counted` may lag behind the truth.
pub(super) fn copy(source: &Endpoint, target: &Endpoint, stream: &Queue, counted: u64) -> Result<u64, Failure> {
    let (patience, mut progress) = (if counted > 0 { TIMEOUT } else { SILENCE }, Progress::new(stream, counted));
    let last_chunk = match peek_last(source.connect(&stream.vhost)?, &stream.name, patience)? {
        Some(mut message) => offset_of(&mut message)?,
        None if counted > 0 => return Err("the source delivers nothing".into()),
        None => return Ok(progress.finish()),
    };
    let (mut amqp, mut inlet) = (source.connect(&stream.vhost)?, Inlet::open(target, stream)?);
    let outcome = resume_at(target, &mut inlet, stream)
        .and_then(|next| follow(&mut amqp, &mut inlet, stream, next, last_chunk, &mut progress));
    inlet.close(outcome.is_ok());
    let _ = amqp.close();
    let copied = progress.finish();
    outcome.map(|()| copied)
}

fn resume_at(target: &Endpoint, inlet: &mut Inlet<'_>, stream: &Queue) -> Result<i64, Failure> {
    let (name, arguments) = (bookmark_name(&stream.name), table("x-queue-type", text("stream")));
    let bookmark = queue::Declare { queue: name.as_str().into(), durable: true, arguments, ..Default::default() };
    let marks = declare(&mut inlet.amqp, &method!(Queue, queue::Declare { ..bookmark }))?.message_count;
    // A copy that was deleted is made anew.
    if marks == 0 || counts(&mut inlet.amqp, &stream.name)?.messages == 0 {
        return Ok(0);
    }
    let mark = peek_last(target.connect(&stream.vhost)?, &name, TIMEOUT)?;
    let next = mark.and_then(|mark| String::from_utf8(mark.body).ok()?.parse().ok());
    Ok(next.ok_or_else(|| format!("the bookmark {name:?} at the target holds no offset"))?)
}

fn follow(
    source: &mut Amqp,
    inlet: &mut Inlet<'_>,
    stream: &Queue,
    mut next: i64,
    last_chunk: i64,
    progress: &mut Progress<'_>,
) -> Result<(), Failure> {
    let arguments = table(OFFSET, FieldValue::LongLongInt(next));
    start_consumer(source, stream, basic::Consume { arguments, ..Default::default() })?;
    let (bookmark, mut batch, mut caught_up_at) = (bookmark_name(&stream.name), Batch::default(), None);
    loop {
        if next > last_chunk {
            caught_up_at.get_or_insert_with(Instant::now);
        }
        let incoming = if caught_up_at.is_some() { source.receive(SILENCE)? } else { Some(source.expect()?) };
        let is_over = incoming.is_none() || caught_up_at.is_some_and(|since| since.elapsed() > LINGER);
        match incoming {
            Some(Incoming::Message(mut message)) => {
                next = offset_of(&mut message)?.saturating_add(1);
                // This only gives credit.
                source.ack_up_to(message.delivery_tag)?;
                batch.push(message);
            }
            Some(Incoming::Method(_)) => return Err("the source cancelled the consumer: was it deleted?".into()),
            None => {}
        }
        if batch.is_full() || is_over && !batch.messages.is_empty() {
            inlet.amqp.publish(b"", bookmark.as_bytes(), &NO_PROPERTIES, next.to_string().as_bytes());
            inlet.commit(&batch.messages)?;
            progress.add(std::mem::take(&mut batch).messages.len());
        }
        if is_over {
            return Ok(());
        }
    }
}

/// The first message of the stream's last chunk.
fn peek_last(mut amqp: Amqp, name: &str, patience: Duration) -> Result<Option<Message>, Failure> {
    amqp.call(&method!(Basic, basic::Qos { prefetch_count: 1, global: false }))?;
    let arguments = table(OFFSET, text("last"));
    amqp.call(&method!(Basic, basic::Consume { queue: name.into(), arguments, ..Default::default() }))?;
    let incoming = amqp.receive(patience)?;
    amqp.close()?;
    Ok(if let Some(Incoming::Message(message)) = incoming { Some(message) } else { None })
}

fn offset_of(message: &mut Message) -> Result<i64, Failure> {
    Ok(take_annotation(message, OFFSET.as_bytes()).ok_or("the source delivered a message without its offset")?)
}
