//! From `basic.publish` and its content frames to the queues, and the returns and confirms that follow.

use std::sync::atomic::Ordering::Relaxed;

use leveret_codec::{ContentHeader, Exception, MethodId, Publish, ReplyCode, Settle, Verdict, encode};
use leveret_core::model::message::MessageBuilder;
use leveret_core::model::publication::Publication;
use leveret_core::runtime::channel::ChannelHandle;
use leveret_core::runtime::counters::Counter;
use leveret_core::session::confirms::Confirm;

use super::{Channel, Mode};
use crate::connection::ConnectionContext;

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
    Body(MessageBuilder),
}

impl Content {
    #[cold]
    fn out_of_order(&self, got: &str) -> Exception {
        let detail = match self.expects {
            Expects::Method => format!("expected method frame, got {got} frame instead"),
            Expects::Header => "expected content header for class 60, got non content header frame instead".into(),
            Expects::Body(_) => "expected content body, got non content body frame instead".into(),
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
        if let Expects::Body(message) = &self.expects { message.body_len() as u64 } else { 0 }
    }
}

impl Channel {
    #[inline]
    pub(super) fn handle_header(
        &mut self,
        payload: &[u8],
        connection: &mut ConnectionContext,
    ) -> Result<(), Exception> {
        if !matches!(self.content.expects, Expects::Header) {
            return Err(self.content.out_of_order("non method"));
        }
        let message =
            self.begin_message(payload, connection).map_err(|exception| exception.during(MethodId::PUBLISH))?;
        connection.unfinished_bytes += message.body_len() as u64;
        let is_empty = message.missing() == 0;
        self.content.expects = Expects::Body(message);
        if is_empty { self.handle_body(&[], connection) } else { Ok(()) }
    }

    #[inline]
    fn begin_message(&self, payload: &[u8], connection: &ConnectionContext) -> Result<MessageBuilder, Exception> {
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
        let reply_address = self.consuming.reply_address();
        connection.session.begin_message(
            self.content.address.split_at(self.content.exchange_len),
            header.properties,
            size,
            reply_address,
        )
    }

    #[inline]
    pub(super) fn handle_body(&mut self, part: &[u8], connection: &mut ConnectionContext) -> Result<(), Exception> {
        let Expects::Body(message) = &mut self.content.expects else {
            return Err(self.content.out_of_order("non method"));
        };
        if part.len() > message.missing() {
            let detail = format!("the body is longer than the {} bytes that its header announced", message.body_len());
            return Err(ReplyCode::FrameError.because(detail).during(MethodId::PUBLISH));
        }
        message.put(part);
        if message.missing() == 0
            && let Expects::Body(message) = std::mem::take(&mut self.content.expects)
        {
            connection.unfinished_bytes -= message.body_len() as u64;
            let mut publication = Publication::new(message.finish(connection.now));
            publication.is_mandatory = self.content.is_mandatory;
            self.publications.push(publication);
        }
        Ok(())
    }

    pub(super) fn flush_publications(&mut self, connection: &mut ConnectionContext) -> Result<(), Exception> {
        let mut batch = std::mem::take(&mut self.publications);
        let published = if let Mode::Transactional(transaction) = &mut self.mode {
            transaction.publish(&connection.session, batch)
        } else {
            let can_nack = matches!(self.mode, Mode::Confirming(_));
            let (backpressure, published) =
                connection.session.publish(self.number, &mut batch, can_nack, connection.now);
            connection.backpressure |= backpressure;
            self.report_outcomes(&batch, connection);
            published
        };
        // A settlement that followed a failed publish must not stand: the client may be relying on their order.
        published.inspect_err(|_| self.consuming.undo_settlements())
    }

    /// Returns the mandatory messages that reached no queue, and then confirms what needs no sync.
    pub(super) fn report_outcomes(&mut self, batch: &[Publication], connection: &mut ConnectionContext) {
        let channel = self.number;
        if let Some(first) = batch.first() {
            tracing::debug!(
                peer = %connection.peer(),
                channel,
                messages = batch.len(),
                unroutable = batch.iter().filter(|publication| !publication.is_routed).count(),
                refused = batch.iter().filter(|publication| publication.is_refused).count(),
                first_exchange = ?String::from_utf8_lossy(first.message.parts().exchange),
                first_routing_key = ?String::from_utf8_lossy(first.message.parts().routing_key),
                "published"
            );
        }
        let mut returned = 0;
        for Publication { message, .. } in batch.iter().filter(|own| own.is_mandatory && !own.is_routed) {
            let parts = message.parts();
            encode::return_unroutable(connection.out(), channel, parts.exchange, parts.routing_key);
            connection.output.put_content(channel, message, &parts, None, connection.frame_max);
            returned += 1;
        }
        let handle = self.consuming.handle();
        handle.counters.add_published(batch, returned);
        if let Mode::Confirming(confirms) = &mut self.mode {
            handle.counters.add(Counter::PublishedWithConfirm, batch.len() as u64);
            confirms.add(batch, |confirm| send_confirm(handle, confirm, connection));
            handle.unconfirmed.store(confirms.unconfirmed(), Relaxed);
        }
    }

    /// Confirms what has become durable.
    pub(crate) fn send_confirms(&mut self, connection: &mut ConnectionContext) {
        if let Mode::Confirming(confirms) = &mut self.mode
            && let Some(confirm) = confirms.take_durable(connection.synced())
        {
            let handle = self.consuming.handle();
            send_confirm(handle, confirm, connection);
            handle.unconfirmed.store(confirms.unconfirmed(), Relaxed);
        }
    }
}

#[inline]
fn send_confirm(channel: &ChannelHandle, confirm: Confirm, connection: &mut ConnectionContext) {
    let Confirm { tag, count, is_ack } = confirm;
    tracing::debug!(peer = %connection.peer(), channel = channel.number, messages = count, is_ack, "confirmed");
    channel.counters.add(Counter::Confirmed, count.into());
    let verdict = if is_ack { Verdict::Ack } else { Verdict::Nack { requeue: false } };
    encode::settle(connection.out(), channel.number, Settle { delivery_tag: tag.0, multiple: count > 1, verdict });
}
