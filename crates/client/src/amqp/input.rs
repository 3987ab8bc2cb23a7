//! A connection's read buffer. Frames are parsed where they land, and no large one is ever moved.

use leveret_codec::{Exception, FRAME_OVERHEAD_BYTES, Frame};

/// The most of a partial frame that is moved to the front of the buffer.
const MAX_MOVE_BYTES: usize = 4096;
const MIN_READ_BYTES: usize = 2 * MAX_MOVE_BYTES;

pub(super) struct Input {
    buffer: Vec<u8>,
    /// `buffer[start..end]` has arrived, and has not been parsed.
    start: usize,
    end: usize,
    read_bytes: usize,
}

impl Input {
    pub(super) fn new() -> Self {
        Self { buffer: Vec::new(), start: 0, end: 0, read_bytes: MIN_READ_BYTES }
    }

    pub(super) fn set_read_bytes(&mut self, bytes: usize) {
        self.read_bytes = bytes.max(MIN_READ_BYTES);
    }

    /// Where the next bytes go. It is never empty.
    pub(super) fn space(&mut self, frame_max: u32) -> &mut [u8] {
        let unparsed = &self.buffer[self.start..self.end];
        let limit = match *unparsed {
            // Finish a large frame where it lies, and read so little beyond it that the rest is cheap to move.
            [_kind, _, _, s0, s1, s2, s3, ..] if unparsed.len() > MAX_MOVE_BYTES => {
                let payload_bytes = u32::from_be_bytes([s0, s1, s2, s3]).min(frame_max) as usize;
                let frame_end = self.start + payload_bytes + FRAME_OVERHEAD_BYTES;
                frame_end.max(self.end) + MAX_MOVE_BYTES
            }
            _ => {
                self.buffer.copy_within(self.start..self.end, 0);
                self.end -= self.start;
                self.start = 0;
                self.read_bytes
            }
        };
        if self.buffer.len() < limit {
            self.buffer.resize(limit, 0);
        }
        &mut self.buffer[self.end..limit]
    }

    /// The first `count` bytes of [`Self::space`] have been filled.
    pub(super) fn advance(&mut self, count: usize) {
        self.end += count;
    }

    #[inline(always)]
    pub(super) fn frames(&mut self) -> Frames<'_> {
        Frames { arrived: &self.buffer[..self.end], start: &mut self.start }
    }
}

/// Takes whole frames out of the input. Each borrows from the buffer, and not from this cursor.
pub(super) struct Frames<'a> {
    arrived: &'a [u8],
    start: &'a mut usize,
}

impl<'a> Frames<'a> {
    #[inline(always)]
    pub(super) fn next(&mut self, frame_max: u32) -> Result<Option<Frame<'a>>, Exception> {
        let frame = Frame::parse(&self.arrived[*self.start..], frame_max)?;
        *self.start += frame.as_ref().map_or(0, Frame::wire_len);
        Ok(frame)
    }
}
