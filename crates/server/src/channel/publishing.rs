//! From `basic.publish` and its content frames to the queues, and the returns and confirms that follow.

use std::sync::atomic::Ordering::Relaxed;

use leveret_codec::{ContentHeader, Exception, MethodId, Publish, ReplyCode, encode};
use leveret_core::{Counter, Draft, Publication};

use super::{Channel, Mode};
use crate::connection::Link;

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
    Body(Draft),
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
        (self.exchange_len, self.is_mandatory, self.expects) =
            (publish.exchange.len(), publish.mandatory, Expects::Header);
        Ok(())
    }

    pub(super) fn abandon(&mut self, link: &mut Link) {
        if let Expects::Body(draft) = std::mem::take(&mut self.expects) {
            link.unfinished_bytes -= draft.body_len() as u64;
        }
    }
}

impl Channel {
    #[inline]
    pub(super) fn handle_header(&mut self, payload: &[u8], link: &mut Link) -> Result<(), Exception> {
        if !matches!(self.content.expects, Expects::Header) {
            return Err(self.content.out_of_order("non method"));
        }
        let draft = self.begin_message(payload, link).map_err(|exception| exception.during(MethodId::PUBLISH))?;
        link.unfinished_bytes += draft.body_len() as u64;
        let is_empty = draft.missing() == 0;
        self.content.expects = Expects::Body(draft);
        if is_empty { self.handle_body(&[], link) } else { Ok(()) }
    }

    #[inline]
    fn begin_message(&self, payload: &[u8], link: &Link) -> Result<Draft, Exception> {
        let header = ContentHeader::decode(payload)?;
        let (size, most) = (header.body_size, link.max_unfinished_bytes);
        // One message on its own, or one that is too large anyway, is for the limit on message size to judge.
        if link.unfinished_bytes > 0
            && size <= link.session.broker().config().max_message_bytes
            && link.unfinished_bytes + size > most
        {
            let detail = format!("the unfinished messages of this connection exceed max_unfinished_bytes ({most})");
            return Err(ReplyCode::ResourceError.because(detail));
        }
        let reply_address = self.reply_consumer.as_ref().map(|(_, address)| address);
        link.session.begin_message(
            self.content.address.split_at(self.content.exchange_len),
            header.properties,
            size,
            reply_address,
        )
    }

    #[inline]
    pub(super) fn handle_body(&mut self, part: &[u8], link: &mut Link) -> Result<(), Exception> {
        let Expects::Body(draft) = &mut self.content.expects else {
            return Err(self.content.out_of_order("non method"));
        };
        if part.len() > draft.missing() {
            let detail = format!("the body is longer than the {} bytes that its header announced", draft.body_len());
            return Err(ReplyCode::FrameError.because(detail).during(MethodId::PUBLISH));
        }
        draft.put(part);
        if draft.missing() == 0
            && let Expects::Body(draft) = std::mem::take(&mut self.content.expects)
        {
            link.unfinished_bytes -= draft.body_len() as u64;
            self.publications.push(Publication::new(draft.finish(link.now)));
            self.mandatory.push(self.content.is_mandatory);
        }
        Ok(())
    }

    pub(super) fn flush_publications(&mut self, link: &mut Link) -> Result<(), Exception> {
        let (mut batch, mandatory) = (std::mem::take(&mut self.publications), std::mem::take(&mut self.mandatory));
        let published = if let Mode::Transactional(uncommitted) = &mut self.mode {
            uncommitted.mandatory.extend(mandatory);
            uncommitted.publishes.publish(&link.session, batch)
        } else {
            let can_nack = matches!(self.mode, Mode::Confirming(_));
            let (load, published) = link.session.publish(self.number, &mut batch, can_nack, link.now);
            link.load |= load;
            self.report_outcomes(&batch, &mandatory, link);
            published
        };
        // A settlement that followed a failed publish must not stand: the client may be relying on their order.
        published.inspect_err(|_| self.unacked.restore(self.settlements.drain(..).map(|settled| settled.delivery)))
    }

    /// Returns the mandatory messages that reached no queue, and then confirms.
    pub(super) fn report_outcomes(&mut self, batch: &[Publication], mandatory: &[bool], link: &mut Link) {
        let mut returned = 0;
        for (publication, is_mandatory) in batch.iter().zip(mandatory) {
            if !publication.is_routed && *is_mandatory {
                let parts = publication.message.parts();
                encode::return_unroutable(link.out(), self.number, parts.exchange, parts.routing_key);
                link.send_content(self.number, &publication.message, &parts, None);
                returned += 1;
            }
        }
        let (counters, count) = (&self.handle.counters, batch.len() as u64);
        counters.add_published(batch, returned);
        if let Mode::Confirming(confirms) = &mut self.mode {
            counters.add(Counter::PublishedWithConfirm, count);
            confirms.add(
                batch.iter().map(|publication| (publication.is_refused, publication.durable_at)),
                |settle, count| {
                    counters.add(Counter::Confirmed, count.into());
                    encode::settle(link.out(), self.number, settle);
                },
            );
            self.handle.unconfirmed.store(confirms.unconfirmed(), Relaxed);
        }
    }

    pub(crate) fn send_confirms(&mut self, link: &mut Link) {
        if let Mode::Confirming(confirms) = &mut self.mode
            && let Some((settle, count)) = confirms.take_durable(link.synced())
        {
            encode::settle(link.out(), self.number, settle);
            self.handle.counters.add(Counter::Confirmed, count.into());
            self.handle.unconfirmed.store(confirms.unconfirmed(), Relaxed);
        }
    }
}
