//! What a connection makes of its input.

use leveret_codec::{ContentHeader, Control, Deliver, Settle};

use super::Error;

/// Something that the broker has sent. It borrows from the connection's input.
#[derive(Debug)]
pub struct Event<'a> {
    /// The channel that it came on, or 0 for the connection itself.
    pub channel: u16,
    /// What it was.
    pub kind: EventKind<'a>,
}

/// The kinds of [`Event`].
///
/// On each channel, a `Deliver`, a `basic.get-ok` or a `basic.return` is followed by one `Header`, and then by `Body`
/// pieces that add up to the size in that header. The connection has checked this.
#[derive(Debug)]
pub enum EventKind<'a> {
    /// The handshake is over, and channels may be opened.
    Opened,
    /// A method that has no other kind: mostly the reply to a request.
    Method(Box<Control>),
    /// The start of a message for a consumer.
    Deliver(Deliver<'a>),
    /// A message's properties and size. An empty message ends here.
    Header(ContentHeader<'a>),
    /// A piece of a message's body.
    Body {
        /// The bytes of one frame.
        piece: &'a [u8],
        /// Whether the message ends here.
        is_last: bool,
    },
    /// An ack or a nack of one or more publishes, which the channel's [`Confirms`](super::Confirms) has counted.
    Confirm(Settle),
    /// The broker has stopped reading publishes, for this reason.
    Blocked(String),
    /// The broker reads publishes again.
    Unblocked,
}

impl EventKind<'_> {
    /// The error for a caller that did not expect this.
    #[cold]
    pub fn into_error(self) -> Error {
        match self {
            Self::Method(method) => Error::UnexpectedMethod(method),
            other => Error::Protocol(format!("unexpected {other:?}")),
        }
    }
}
