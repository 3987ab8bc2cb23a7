//! A connection's read buffer. Frames are parsed where they land, and no large one is ever moved.

use std::io::{ErrorKind, Read};

use leveret_codec::{FRAME_OVERHEAD_BYTES, Frame};

use crate::Error;

/// The most of a partial frame that is moved to the front of the buffer.
const MAX_MOVE_BYTES: usize = 4096;

pub(crate) struct Input {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    pub(crate) read_bytes: usize,
    pub(crate) frame_max: u32,
}

impl Input {
    pub(crate) fn new(frame_max: u32) -> Self {
        Self { buffer: Vec::new(), start: 0, end: 0, read_bytes: 2 * MAX_MOVE_BYTES, frame_max }
    }

    /// Reads once, after `next_frame` has run out. Returns whether the socket may hold more.
    pub(crate) fn fill(&mut self, mut socket: impl Read) -> Result<bool, Error> {
        let limit = match self.buffer[self.start..self.end] {
            // Finish a large frame where it lies, and read so little beyond it that the rest is cheap to move.
            [_, _, _, s0, s1, s2, s3, ..] if self.end - self.start > MAX_MOVE_BYTES => {
                self.start + u32::from_be_bytes([s0, s1, s2, s3]) as usize + FRAME_OVERHEAD_BYTES + MAX_MOVE_BYTES
            }
            _ => {
                self.buffer.copy_within(self.start..self.end, 0);
                (self.start, self.end) = (0, self.end - self.start);
                self.read_bytes
            }
        };
        if self.buffer.len() < limit {
            self.buffer.resize(limit, 0);
        }
        match socket.read(&mut self.buffer[self.end..limit]) {
            Ok(0) => Err(Error::HungUp),
            Ok(count) => {
                self.end += count;
                Ok(self.end == limit)
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    #[inline]
    pub(crate) fn next_frame(&mut self) -> Result<Option<Frame<'_>>, Error> {
        let frame = Frame::parse(&self.buffer[self.start..self.end], self.frame_max)?;
        self.start += frame.as_ref().map_or(0, Frame::wire_len);
        Ok(frame)
    }
}
