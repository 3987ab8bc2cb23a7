//! The `tokio-util` codec, for exchanges of a frame at a time such as the handshake.

use bytes::{Buf, Bytes, BytesMut};
use tokio_util::codec::{Decoder, Encoder};

use crate::frame::FRAME_HEADER_BYTES;
use crate::{Control, Exception, Frame, FrameKind, encode};

#[derive(Clone, Copy, Debug)]
pub struct FrameCodec {
    pub frame_max: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnedFrame {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: Bytes,
}

#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Protocol(#[from] Exception),
}

impl Decoder for FrameCodec {
    type Item = OwnedFrame;
    type Error = TransportError;

    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<OwnedFrame>, TransportError> {
        let Some(frame) = Frame::parse(input, self.frame_max)? else { return Ok(None) };
        let (kind, channel, payload_len) = (frame.kind, frame.channel, frame.payload.len());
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
