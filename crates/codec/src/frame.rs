//! Splits a byte stream into frames: type, channel, payload size, payload, end marker.

use crate::{Exception, ReplyCode};

/// What a client sends first.
pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";
/// The smallest `frame_max` that the specification lets a peer ask for.
pub const FRAME_MIN_BYTES: u32 = 4096;
/// What a frame adds to its payload.
pub const FRAME_OVERHEAD_BYTES: usize = FRAME_HEADER_BYTES + 1;
pub(crate) const FRAME_HEADER_BYTES: usize = 7;
pub(crate) const FRAME_END: u8 = 0xCE;

/// A frame's first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum FrameKind {
    /// A request or a reply.
    Method = 1,
    /// A message's properties, and the size of its body.
    Header = 2,
    /// A part of a message's body.
    Body = 3,
    /// A sign of life.
    Heartbeat = 8,
}

/// One frame, borrowed from the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// How to read the payload.
    pub kind: FrameKind,
    /// Zero for the connection itself.
    pub channel: u16,
    /// Without the header and the end marker.
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the start of `input`, or `None` until all of it has arrived.
    ///
    /// An oversized frame is refused from its header alone. As in RabbitMQ the payload itself may be `frame_max`
    /// bytes long, because some clients forget to count the overhead.
    #[inline]
    pub fn parse(input: &'a [u8], frame_max: u32) -> Result<Option<Self>, Exception> {
        Self::split(input, frame_max).map_err(|fault| fault.into_exception(input[0], frame_max))
    }

    /// The size on the wire of the frame that `input` begins with, once its header is there.
    pub fn announced_len(input: &[u8]) -> Option<usize> {
        let &[_, _, _, s0, s1, s2, s3] = input.first_chunk()?;
        Some(u32::from_be_bytes([s0, s1, s2, s3]) as usize + crate::FRAME_OVERHEAD_BYTES)
    }

    /// Like [`Self::parse`], without saying why there is none. This result fits in registers.
    #[inline(always)]
    pub fn first(input: &'a [u8], frame_max: u32) -> Option<Self> {
        Self::split(input, frame_max).ok()?
    }

    #[inline(always)]
    fn split(input: &'a [u8], frame_max: u32) -> Result<Option<Self>, Fault> {
        let Some((&[kind, c0, c1, s0, s1, s2, s3], rest)) = input.split_first_chunk() else { return Ok(None) };
        let size = u32::from_be_bytes([s0, s1, s2, s3]);
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            _ => return Err(Fault::UnknownKind),
        };
        if size > frame_max {
            return Err(Fault::TooLarge(size));
        }
        match rest.split_at_checked(size as usize) {
            Some((payload, [FRAME_END, ..])) => Ok(Some(Self { kind, channel: u16::from_be_bytes([c0, c1]), payload })),
            Some((_, [_, ..])) => Err(Fault::BadEnd),
            _ => Ok(None),
        }
    }

    /// How many bytes of input this frame took.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.payload.len() + FRAME_OVERHEAD_BYTES
    }
}

#[derive(Clone, Copy)]
enum Fault {
    UnknownKind,
    TooLarge(u32),
    BadEnd,
}

impl Fault {
    #[cold]
    fn into_exception(self, kind: u8, frame_max: u32) -> Exception {
        let allowed = (frame_max as usize).saturating_sub(FRAME_OVERHEAD_BYTES);
        let fault = match self {
            Self::UnknownKind => "unknown_frame",
            Self::TooLarge(size) => &format!("{{frame_too_large,{size},{allowed}}}"),
            Self::BadEnd => "invalid_frame_end_marker",
        };
        ReplyCode::FrameError.because(format!("type {kind}, all octets = <<>>: {fault}"))
    }
}
