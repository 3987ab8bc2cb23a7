//! The `tokio-util` codec, for exchanges of a frame at a time such as the handshake.

use bytes::{Buf, Bytes, BytesMut};
use tokio_util::codec::{Decoder, Encoder};

use crate::frame::FRAME_HEADER_BYTES;
use crate::{Control, Exception, Frame, FrameKind, encode};

/// Reads frames, and writes control methods.
#[derive(Clone, Copy, Debug)]
pub struct FrameCodec {
    /// A larger frame is refused.
    pub frame_max: u32,
}

/// A [`Frame`] that has been taken out of the input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnedFrame {
    /// How to read the payload.
    pub kind: FrameKind,
    /// Zero for the connection itself.
    pub channel: u16,
    /// Without the header and the end marker.
    pub payload: Bytes,
}

/// Why no frame could be read or written.
#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    /// The socket failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The peer sent something that is not a frame.
    #[error(transparent)]
    Protocol(#[from] Exception),
}

impl Decoder for FrameCodec {
    type Item = OwnedFrame;
    type Error = TransportError;

    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<OwnedFrame>, TransportError> {
        let Some(frame) = Frame::parse(input, self.frame_max)? else { return Ok(None) };
        let Frame { kind, channel, .. } = frame;
        let payload_len = frame.payload.len();
        let payload = input.copy_to_bytes(frame.wire_len()).slice(FRAME_HEADER_BYTES..).slice(..payload_len);
        Ok(Some(OwnedFrame { kind, channel, payload }))
    }
}

/// Sends a control method on a channel.
impl Encoder<(u16, Control)> for FrameCodec {
    type Error = TransportError;

    fn encode(&mut self, (channel, control): (u16, Control), out: &mut BytesMut) -> Result<(), TransportError> {
        let mut frame = Vec::new();
        encode::control(&mut frame, channel, &control);
        out.extend_from_slice(&frame);
        Ok(())
    }
}
