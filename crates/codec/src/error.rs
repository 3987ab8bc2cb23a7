//! A peer's mistake, as the value that closes its channel or connection.

use std::fmt;

macro_rules! reply_codes {
    ($($variant:ident = $number:literal, $name:literal;)*) => {
        /// Why a channel or a connection is closed, or a message returned.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u16)]
        pub enum ReplyCode { $(#[doc = concat!("`", $name, "`.")] $variant = $number,)* }

        impl ReplyCode {
            /// As the specification spells it, such as `NOT_FOUND`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

reply_codes! {
    NoRoute = 312, "NO_ROUTE";
    ConnectionForced = 320, "CONNECTION_FORCED";
    AccessRefused = 403, "ACCESS_REFUSED";
    NotFound = 404, "NOT_FOUND";
    ResourceLocked = 405, "RESOURCE_LOCKED";
    PreconditionFailed = 406, "PRECONDITION_FAILED";
    FrameError = 501, "FRAME_ERROR";
    SyntaxError = 502, "SYNTAX_ERROR";
    CommandInvalid = 503, "COMMAND_INVALID";
    ChannelError = 504, "CHANNEL_ERROR";
    UnexpectedFrame = 505, "UNEXPECTED_FRAME";
    ResourceError = 506, "RESOURCE_ERROR";
    NotAllowed = 530, "NOT_ALLOWED";
    NotImplemented = 540, "NOT_IMPLEMENTED";
    InternalError = 541, "INTERNAL_ERROR";
}

impl ReplyCode {
    /// Whether this closes the whole connection, rather than one channel.
    pub fn is_hard(self) -> bool {
        !(400..500).contains(&(self as u16))
    }

    /// An exception with this code, which blames no method yet.
    #[cold]
    pub fn because(self, detail: impl Into<String>) -> Exception {
        Exception { code: self, method: MethodId::NONE, detail: detail.into().into() }
    }
}

/// A method's numbers in the specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MethodId {
    /// Such as 60, for `basic`.
    pub class: u16,
    /// Within the class.
    pub method: u16,
}

impl MethodId {
    /// For faults that belong to no method, such as bad framing.
    pub const NONE: Self = Self { class: 0, method: 0 };
    pub(crate) const QOS: Self = Self::basic(10);
    /// `basic.publish`.
    pub const PUBLISH: Self = Self::basic(40);
    pub(crate) const RETURN: Self = Self::basic(50);
    /// `basic.deliver`.
    pub const DELIVER: Self = Self::basic(60);
    /// `basic.get`.
    pub const GET: Self = Self::basic(70);
    pub(crate) const GET_OK: Self = Self::basic(71);
    /// `basic.ack`.
    pub const ACK: Self = Self::basic(80);
    /// `basic.reject`.
    pub const REJECT: Self = Self::basic(90);
    /// `basic.nack`.
    pub const NACK: Self = Self::basic(120);

    const fn basic(method: u16) -> Self {
        Self { class: BASIC_CLASS, method }
    }

    pub(crate) const fn to_bytes(self) -> [u8; 4] {
        ((self.class as u32) << 16 | self.method as u32).to_be_bytes()
    }
}

pub(crate) const BASIC_CLASS: u16 = 60;

/// What `channel.close` or `connection.close` tells a peer that has made a mistake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exception {
    /// It decides whether the channel or the connection is closed.
    pub code: ReplyCode,
    /// The method at fault. Frameworks match on it.
    pub method: MethodId,
    /// The reply text, after the code's name.
    pub detail: Box<str>,
}

impl Exception {
    /// Blames `method`, unless a method has been blamed already.
    pub fn during(mut self, method: MethodId) -> Self {
        if self.method == MethodId::NONE {
            self.method = method;
        }
        self
    }
}

/// The reply text.
impl fmt::Display for Exception {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} - {}", self.code.name(), self.detail)
    }
}

impl std::error::Error for Exception {}
