//! Copies one stream, each message exactly once.
//!
//! Every transaction also appends the source's next offset to a *bookmark*, a small stream at the target, and a later
//! run goes on from the last of these. A stream is safe from the policies that expire and dead-letter messages.

use leveret_client::amqp::{long_string, table};
use leveret_codec::methods::queue;
use sha2::{Digest, Sha256};

use super::batch::Batch;
use super::destination::Destination;
use super::endpoint::{Endpoint, TIMEOUT, counts};
use super::progress::Progress;
use super::queue::Queue;
use super::stream_reader::{StreamReader, peek_last};
use crate::Failure;

const BOOKMARK_PREFIX: &str = "leveret.moved.";
const NO_PROPERTIES: [u8; 2] = [0, 0];

pub(super) fn is_bookmark(queue: &Queue) -> bool {
    queue.name.starts_with(BOOKMARK_PREFIX)
}

pub(super) fn bookmark_name(stream: &str) -> String {
    if BOOKMARK_PREFIX.len() + stream.len() <= u8::MAX.into() {
        return format!("{BOOKMARK_PREFIX}{stream}");
    }
    Sha256::digest(stream).iter().fold(BOOKMARK_PREFIX.into(), |name, byte| format!("{name}{byte:02x}"))
}

/// Returns how many messages were new.
pub(super) fn copy(source: &Endpoint, target: &Endpoint, stream: &Queue) -> Result<u64, Failure> {
    let mut progress = Progress::new(stream, stream.ready.messages);
    let mut destination = Destination::open(target, stream)?;
    let outcome = resume_at(target, &mut destination, stream)
        .and_then(|start| StreamReader::open(source, stream, start))
        .and_then(|reader| reader.map_or(Ok(()), |reader| follow(reader, &mut destination, stream, &mut progress)));
    destination.close(outcome.is_ok());
    let copied = progress.finish();
    outcome.map(|()| copied)
}

fn resume_at(target: &Endpoint, destination: &mut Destination<'_>, stream: &Queue) -> Result<i64, Failure> {
    let name = bookmark_name(&stream.name);
    let arguments = table([("x-queue-type", long_string("stream"))]);
    let bookmark = queue::Declare { queue: name.as_str().into(), durable: true, arguments, ..Default::default() };
    let marks = destination.amqp.declare_queue(bookmark)?.message_count;
    // A copy that was deleted is made anew.
    if marks == 0 || counts(&mut destination.amqp, &stream.name)?.messages == 0 {
        return Ok(0);
    }
    let mark = peek_last(target.connect(&stream.vhost)?, &name, TIMEOUT)?;
    let next = mark.and_then(|mark| String::from_utf8(mark.body).ok()?.parse().ok());
    Ok(next.ok_or_else(|| format!("the bookmark {name:?} at the target holds no offset"))?)
}

fn follow(
    mut reader: StreamReader<'_>,
    destination: &mut Destination<'_>,
    stream: &Queue,
    progress: &mut Progress<'_>,
) -> Result<(), Failure> {
    let bookmark = bookmark_name(&stream.name);
    let mut batch = Batch::default();
    loop {
        let message = reader.next()?;
        let is_over = message.is_none();
        if let Some(message) = message {
            batch.push(message);
        }
        if batch.is_full() || is_over && !batch.messages.is_empty() {
            destination.amqp.publish(
                b"",
                bookmark.as_bytes(),
                &NO_PROPERTIES,
                reader.next_offset.to_string().as_bytes(),
            );
            destination.commit(&batch.messages)?;
            progress.add(std::mem::take(&mut batch).messages.len());
        }
        if is_over {
            return reader.close();
        }
    }
}
