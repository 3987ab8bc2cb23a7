//! Puts the parts of messages together.

use leveret_codec::methods::basic;
use leveret_codec::{Control, Settle};

use super::{Error, EventKind};

/// A whole message, from `basic.deliver` or `basic.get-ok`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// What an ack, a nack or a reject names it by.
    pub delivery_tag: u64,
    /// Whether it may have been delivered before.
    pub redelivered: bool,
    /// The exchange that it was published to.
    pub exchange: Vec<u8>,
    /// The key that it was published with.
    pub routing_key: Vec<u8>,
    /// As on the wire, so that they can be passed on unchanged.
    pub properties: Vec<u8>,
    /// The whole body.
    pub body: Vec<u8>,
}

/// Like an [`EventKind`], but owned, and with messages whole.
#[derive(Debug)]
pub enum Incoming {
    /// See [`EventKind::Opened`].
    Opened,
    /// A delivery, or the answer to `basic.get`.
    Message(Message),
    /// Any other method. The content of a `basic.return` is passed over.
    Method(Box<Control>),
    /// See [`EventKind::Confirm`].
    Confirm(Settle),
    /// See [`EventKind::Blocked`].
    Blocked(String),
    /// See [`EventKind::Unblocked`].
    Unblocked,
}

impl Incoming {
    /// The error for a caller that did not expect this.
    #[cold]
    pub fn into_error(self) -> Error {
        match self {
            Self::Message(_) => Error::UnexpectedMessage,
            Self::Method(method) => Error::UnexpectedMethod(method),
            other => Error::Protocol(format!("unexpected {other:?}")),
        }
    }
}

/// Assembles the messages of one channel. The events of channel 0 may pass through it too.
#[derive(Default)]
pub struct Assembler {
    /// The message that is still arriving.
    partial: Option<Message>,
}

impl Assembler {
    /// Takes in an event. Gives `None` for a part of a message that is not yet whole.
    #[inline]
    pub fn push(&mut self, event: EventKind<'_>) -> Option<Incoming> {
        let is_whole = match event {
            EventKind::Deliver(deliver) => {
                self.begin(deliver.delivery_tag, deliver.redelivered, deliver.exchange, deliver.routing_key);
                false
            }
            EventKind::Method(method) => {
                let Control::Basic(basic::AMQPMethod::GetOk(got)) = &*method else {
                    return Some(Incoming::Method(method));
                };
                let exchange = got.exchange.as_str().as_bytes();
                self.begin(got.delivery_tag, got.redelivered, exchange, got.routing_key.as_str().as_bytes());
                false
            }
            EventKind::Header(header) => {
                self.partial.as_mut()?.properties = header.properties.into();
                header.body_size == 0
            }
            EventKind::Body { piece, is_last } => {
                self.partial.as_mut()?.body.extend_from_slice(piece);
                is_last
            }
            EventKind::Opened => return Some(Incoming::Opened),
            EventKind::Confirm(settle) => return Some(Incoming::Confirm(settle)),
            EventKind::Blocked(reason) => return Some(Incoming::Blocked(reason)),
            EventKind::Unblocked => return Some(Incoming::Unblocked),
        };
        self.partial.take_if(|_| is_whole).map(Incoming::Message)
    }

    fn begin(&mut self, delivery_tag: u64, redelivered: bool, exchange: &[u8], routing_key: &[u8]) {
        self.partial = Some(Message {
            delivery_tag,
            redelivered,
            exchange: exchange.into(),
            routing_key: routing_key.into(),
            ..Message::default()
        });
    }
}
