//! What a client must remember about a channel: which content frame comes next, and which publishes lack a confirm.

use leveret_codec::methods::basic;
use leveret_codec::{ContentHeader, Control, Frame, FrameKind, Method, Settle};

use super::{Error, EventKind};
use crate::NumberSet;

#[derive(Clone, Copy, Default)]
enum Expecting {
    #[default]
    Method,
    Header,
    Body {
        remaining_bytes: u64,
    },
}

#[derive(Default)]
pub(super) struct Channel {
    expecting: Expecting,
    /// `None` unless the channel is in confirm mode.
    pub(super) confirms: Option<Confirms>,
}

impl Channel {
    #[inline(always)]
    pub(super) fn handle<'a>(&mut self, frame: Frame<'a>) -> Result<EventKind<'a>, Error> {
        match (frame.kind, self.expecting) {
            (FrameKind::Method, Expecting::Method) => self.handle_method(frame.payload),
            (FrameKind::Header, Expecting::Header) => {
                let header = ContentHeader::decode(frame.payload)?;
                self.expect_body(header.body_size);
                Ok(EventKind::Header(header))
            }
            (FrameKind::Body, Expecting::Body { remaining_bytes }) => {
                let piece = frame.payload;
                let Some(remaining_bytes) = remaining_bytes.checked_sub(piece.len() as u64) else {
                    return Err(Error::Protocol("a body is longer than its header says".into()));
                };
                self.expect_body(remaining_bytes);
                Ok(EventKind::Body { piece, is_last: remaining_bytes == 0 })
            }
            (kind, _) => Err(out_of_place(kind)),
        }
    }

    #[inline(always)]
    fn expect_body(&mut self, remaining_bytes: u64) {
        self.expecting = if remaining_bytes == 0 { Expecting::Method } else { Expecting::Body { remaining_bytes } };
    }

    #[inline(always)]
    fn handle_method<'a>(&mut self, payload: &'a [u8]) -> Result<EventKind<'a>, Error> {
        match (Method::decode(payload)?, &mut self.confirms) {
            (Method::Deliver(deliver), _) => {
                self.expecting = Expecting::Header;
                Ok(EventKind::Deliver(deliver))
            }
            (Method::Settle(settle), Some(confirms)) => {
                confirms.handle(settle)?;
                Ok(EventKind::Confirm(settle))
            }
            (Method::Control(method), _) => {
                if matches!(*method, Control::Basic(basic::AMQPMethod::GetOk(_) | basic::AMQPMethod::Return(_))) {
                    self.expecting = Expecting::Header;
                }
                Ok(EventKind::Method(method))
            }
            (other, _) => Err(unexpected(&other)),
        }
    }
}

#[cold]
fn out_of_place(kind: FrameKind) -> Error {
    Error::Protocol(format!("a {kind:?} frame is out of place"))
}

#[cold]
fn unexpected(method: &Method<'_>) -> Error {
    Error::Protocol(format!("unexpected {method:?}"))
}

/// The publishes of a channel in confirm mode. Their delivery tags count from 1.
#[derive(Debug, Default)]
pub struct Confirms {
    published: u64,
    /// The tags that have had an ack or a nack, each less one.
    confirmed: NumberSet,
}

impl Confirms {
    /// How many messages have been published, which is also the tag of the last one.
    #[inline]
    pub fn published(&self) -> u64 {
        self.published
    }

    /// How many of them have had an ack or a nack.
    #[inline]
    pub fn confirmed(&self) -> u64 {
        self.confirmed.len()
    }

    pub(super) fn note_published(&mut self, count: u64) {
        self.published += count;
    }

    #[inline]
    fn handle(&mut self, Settle { delivery_tag, multiple, .. }: Settle) -> Result<(), Error> {
        if !(1..=self.published).contains(&delivery_tag) {
            return Err(Error::Protocol(format!("it confirmed publish {delivery_tag} of {}", self.published)));
        }
        if multiple {
            for number in self.confirmed.first_missing()..delivery_tag {
                self.confirmed.insert(number);
            }
        } else if !self.confirmed.insert(delivery_tag - 1) {
            return Err(Error::Protocol(format!("it confirmed publish {delivery_tag} twice")));
        }
        Ok(())
    }
}
