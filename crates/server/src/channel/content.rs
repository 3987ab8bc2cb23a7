//! From `basic.publish` and its content frames to a message.

use std::task::Poll;

use leveret_codec::{ContentHeader, Exception, MethodId, Publish, ReplyCode};
use leveret_core::model::message::MessageBuilder;
use leveret_core::model::publication::Publication;
use leveret_core::routing::reply::ReplyAddress;
use leveret_core::turn;
use leveret_store::Timestamp;
use leveret_store::{Backpressure, SpoolDamaged};
use leveret_store::{Charge, LARGE_MESSAGE_BYTES, MemoryUse};

use super::body::LargeBody;
use super::publishing::Batch;
use crate::connection::ConnectionContext;
use crate::connection::checks::STALL;

/// A connection can begin one message of up to this size without a charge of its own, even while input is short.
const TINY_MESSAGE_BYTES: usize = 4096;

/// The message that is arriving.
#[derive(Default)]
pub(super) struct Content {
    expects: Expects,
    /// The exchange's name, and then the routing key.
    address: Vec<u8>,
    exchange_len: usize,
    is_mandatory: bool,
}

#[derive(Default)]
enum Expects {
    #[default]
    Method,
    Header,
    /// It counts as the connection's input.
    Body(MessageBuilder),
    LargeBody(Box<LargeBody>),
}

/// What a content frame has led to.
pub(super) enum Progress {
    /// The message has joined the batch, or has more to come.
    Handled,
    /// It is complete, and [`Content::poll_large`] will give it.
    Large,
}

impl Content {
    #[cold]
    fn out_of_order(&self, got: &str) -> Exception {
        let detail = match self.expects {
            Expects::Method => format!("expected method frame, got {got} frame instead"),
            Expects::Header => "expected content header for class 60, got non content header frame instead".into(),
            Expects::Body(_) | Expects::LargeBody(_) => {
                "expected content body, got non content body frame instead".into()
            }
        };
        let exception = ReplyCode::UnexpectedFrame.because(detail);
        if matches!(self.expects, Expects::Method) { exception } else { exception.during(MethodId::PUBLISH) }
    }

    #[inline]
    pub(super) fn require_none(&self) -> Result<(), Exception> {
        if matches!(self.expects, Expects::Method) { Ok(()) } else { Err(self.out_of_order("method")) }
    }

    #[inline]
    pub(super) fn begin(&mut self, publish: &Publish<'_>) -> Result<(), Exception> {
        self.require_none()?;
        if publish.immediate {
            return Err(ReplyCode::NotImplemented.because("immediate=true"));
        }
        self.address.clear();
        self.address.extend_from_slice(publish.exchange);
        self.address.extend_from_slice(publish.routing_key);
        self.exchange_len = publish.exchange.len();
        self.is_mandatory = publish.mandatory;
        self.expects = Expects::Header;
        Ok(())
    }

    /// The size of the body that has been begun, if one has.
    pub(super) fn unfinished_bytes(&self) -> u64 {
        match &self.expects {
            Expects::Body(message) => message.body_len() as u64,
            Expects::LargeBody(body) => body.body_len() as u64,
            Expects::Method | Expects::Header => 0,
        }
    }

    /// What it takes of the connection's input.
    #[inline]
    pub(super) fn unpublished_bytes(&self) -> usize {
        if let Expects::Body(message) = &self.expects { message.size() } else { 0 }
    }

    /// Forgets the message that has been begun.
    pub(super) fn clear(&mut self, connection: &mut ConnectionContext) {
        connection.unfinished_bytes -= self.unfinished_bytes();
        connection.unpublished_bytes -= self.unpublished_bytes();
        self.expects = Expects::Method;
    }

    #[inline]
    pub(super) fn handle_header(
        &mut self,
        payload: &[u8],
        reply_address: Option<&ReplyAddress>,
        batch: &mut Batch,
        connection: &mut ConnectionContext,
    ) -> Result<Progress, Exception> {
        if !matches!(self.expects, Expects::Header) {
            return Err(self.out_of_order("non method"));
        }
        let message = self.begin_message(payload, reply_address, connection);
        let message = message.map_err(|exception| exception.during(MethodId::PUBLISH))?;
        let (size, body_len) = (message.size(), message.body_len());
        let is_input = size <= LARGE_MESSAGE_BYTES
            && (connection.unfinished_bytes == 0 || body_len == 0)
            && (size <= TINY_MESSAGE_BYTES || !connection.store().account().is_full(MemoryUse::Input));
        connection.unfinished_bytes += body_len as u64;
        self.expects = if is_input {
            connection.unpublished_bytes += size;
            Expects::Body(message)
        } else {
            let body = LargeBody::new(message, connection.now, connection.store(), &connection.waker);
            if body.is_on_disk() {
                connection.note_added(Backpressure::SPOOL, size - body_len);
            }
            Expects::LargeBody(body.into())
        };
        if body_len == 0 { self.handle_body(&[], batch, connection) } else { Ok(Progress::Handled) }
    }

    #[inline]
    fn begin_message(
        &self,
        payload: &[u8],
        reply_address: Option<&ReplyAddress>,
        connection: &ConnectionContext,
    ) -> Result<MessageBuilder, Exception> {
        let header = ContentHeader::decode(payload)?;
        let size = header.body_size;
        let most = connection.max_unfinished_bytes;
        // One message on its own, or one that is too large anyway, is for the limit on message size to judge.
        if connection.unfinished_bytes > 0
            && size <= connection.session.broker().config().max_message_bytes
            && connection.unfinished_bytes + size > most
        {
            let detail = format!("the unfinished messages of this connection exceed max_unfinished_bytes ({most})");
            return Err(ReplyCode::ResourceError.because(detail));
        }
        // Each field of the headers is checked.
        turn::spend(2 + payload.len() / 16);
        connection.session.begin_message(
            self.address.split_at(self.exchange_len),
            header.properties,
            size,
            reply_address,
        )
    }

    #[inline(always)]
    pub(super) fn handle_body(
        &mut self,
        part: &[u8],
        batch: &mut Batch,
        connection: &mut ConnectionContext,
    ) -> Result<Progress, Exception> {
        match &mut self.expects {
            Expects::Body(message) if part.len() < message.missing() => message.put(part),
            Expects::Body(message) if part.len() == message.missing() => {
                // Taken out before the last part is put: moving what has just been written stalls the processor.
                let Expects::Body(mut message) = std::mem::take(&mut self.expects) else { unreachable!() };
                message.put(part);
                connection.unpublished_bytes -= message.size();
                batch.push(self.finish(message, connection));
            }
            Expects::LargeBody(body) if part.len() <= body.missing() => {
                connection.note_added(body.put(part), part.len());
                return Ok(if body.missing() == 0 { Progress::Large } else { Progress::Handled });
            }
            Expects::Body(_) | Expects::LargeBody(_) => {
                let detail =
                    format!("the body is longer than the {} bytes that its header announced", self.unfinished_bytes());
                return Err(ReplyCode::FrameError.because(detail).during(MethodId::PUBLISH));
            }
            Expects::Method | Expects::Header => return Err(self.out_of_order("non method")),
        }
        Ok(Progress::Handled)
    }

    #[inline(always)]
    fn finish(&self, message: MessageBuilder, connection: &mut ConnectionContext) -> Publication {
        connection.unfinished_bytes -= message.body_len() as u64;
        let mut publication = Publication::new(message.finish(connection.now));
        publication.is_mandatory = self.is_mandatory;
        publication
    }

    /// Follows [`Progress::Large`]. The charge must last until the message is in its queues.
    pub(super) fn poll_large(
        &mut self,
        connection: &mut ConnectionContext,
    ) -> Poll<Result<(Publication, Charge), Exception>> {
        let Expects::LargeBody(body) = &mut self.expects else { unreachable!("a large body is complete") };
        let taken = std::task::ready!(body.poll_take(connection.store(), &connection.waker));
        let damaged =
            |damage: SpoolDamaged| ReplyCode::InternalError.because(damage.to_string()).during(MethodId::PUBLISH);
        let (message, charge) = taken.map_err(damaged)?;
        self.expects = Expects::Method;
        Poll::Ready(Ok((self.finish(message, connection), charge)))
    }

    /// Whether the next part of the body would go to disk.
    #[inline]
    pub(super) fn is_on_disk(&self) -> bool {
        matches!(&self.expects, Expects::LargeBody(body) if body.is_on_disk())
    }

    /// When the large body was begun, if it is incomplete and in memory.
    pub(super) fn holds_memory_since(&self) -> Option<Timestamp> {
        let Expects::LargeBody(body) = &self.expects else { return None };
        (body.missing() > 0 && !body.is_on_disk()).then(|| body.began_at())
    }

    /// Whether [`Self::yield_memory`] has begun, and has more to do.
    pub(super) fn is_yielding_memory(&self) -> bool {
        matches!(&self.expects, Expects::LargeBody(body) if body.is_leaving() && body.missing() > 0)
    }

    /// Moves a body to disk if its client is slow, and others need the memory.
    pub(super) fn yield_memory(&mut self, connection: &ConnectionContext) {
        if let Expects::LargeBody(body) = &mut self.expects
            && body.missing() > 0
            && (body.is_leaving() || connection.now.since(body.began_at()) >= STALL && connection.must_spool())
        {
            body.leave_memory(connection.store(), &connection.waker);
        }
    }
}
