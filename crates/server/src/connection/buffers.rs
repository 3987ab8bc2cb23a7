//! A connection's input and output. Large buffers belong to the thread, and an idle connection holds none.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::BufMut;
use leveret_codec::{Value, encode};
use leveret_core::model::message::{Message, MessageParts};
use leveret_store::Gather;
use tokio::io::{AsyncReadExt, AsyncWrite};

use super::Socket;

/// The most that one read takes, and so the size of a batch.
const READ_BYTES: usize = 256 * 1024;
/// A publisher that is ahead of its consumers, or of the disk, gets shorter turns. That leaves them the CPU to catch up
/// while the messages are still in its cache.
const AHEAD_READ_BYTES: usize = 32 * 1024;
/// A remainder up to this size is copied out, so that the buffer can go back.
const SMALL_REMAINDER_BYTES: usize = 4096;
const POOLED_BUFFERS: usize = 4;
const LARGEST_POOLED_BYTES: usize = 2 << 20;
const SLICES_PER_WRITE: usize = 64;

thread_local!(static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });

/// Moves the contents of `buffer` to a large one, unless it is large already.
fn borrow(buffer: &mut Vec<u8>) {
    if buffer.capacity() < READ_BYTES {
        let mut large = POOL.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(2 * READ_BYTES));
        large.extend_from_slice(buffer);
        *buffer = large;
    }
}

/// Leaves `buffer` with just its contents.
fn give_back(buffer: &mut Vec<u8>) {
    if buffer.capacity() >= READ_BYTES && buffer.len() <= SMALL_REMAINDER_BYTES {
        let mut large = std::mem::replace(buffer, buffer.clone());
        large.clear();
        let is_kept = |pool: &Vec<_>| pool.len() < POOLED_BUFFERS && large.capacity() <= LARGEST_POOLED_BYTES;
        if POOL.with_borrow(is_kept) {
            POOL.with_borrow_mut(|pool| pool.push(large));
        }
    }
}

/// What has been received and not yet handled.
pub(super) struct Input(pub(super) Vec<u8>);

impl Input {
    /// Returns how many bytes arrived, and whether the socket may well have more.
    pub(super) fn poll_read(
        &mut self,
        socket: &mut impl Socket,
        context: &mut Context<'_>,
        is_ahead: bool,
    ) -> Poll<io::Result<(usize, bool)>> {
        let most = if is_ahead { AHEAD_READ_BYTES } else { READ_BYTES };
        borrow(&mut self.0);
        self.0.reserve(READ_BYTES);
        let read = pin!(socket.read_buf(&mut (&mut self.0).limit(most))).poll(context);
        read.map_ok(|len| (len, len == most))
    }

    pub(super) fn consume(&mut self, len: usize) {
        self.0.drain(..len);
    }

    pub(super) fn release_memory(&mut self) {
        give_back(&mut self.0);
    }
}

/// What is to be sent.
#[derive(Default)]
pub(crate) struct Output {
    pub(crate) frames: Gather,
    written: usize,
}

impl Output {
    /// The header and body frames of a message, with a header added if one is given.
    #[inline(always)]
    pub(crate) fn put_content(
        &mut self,
        channel: u16,
        message: &Message,
        parts: &MessageParts<'_>,
        added_header: Option<(&[u8], Value<'_>)>,
        frame_max: u32,
    ) {
        match added_header {
            None => encode::content_header(&mut self.frames.bytes, channel, parts.body.len(), parts.properties),
            Some((key, value)) => {
                let mut properties = Vec::new();
                parts.encode_with_header(key, value, &mut properties);
                encode::content_header(&mut self.frames.bytes, channel, parts.body.len(), &properties);
            }
        }
        let put = |frames: &mut Gather, range| frames.put(message.payload(), &parts.body[range]);
        encode::body_frames(&mut self.frames, channel, parts.body.len(), frame_max, put);
    }

    /// Makes room for a batch of deliveries.
    pub(super) fn reserve_for_deliveries(&mut self) {
        borrow(&mut self.frames.bytes);
    }

    /// Writes until all is sent or the socket is full. Adds what it wrote to `total`.
    pub(super) fn poll_write(
        &mut self,
        socket: &mut impl Socket,
        context: &mut Context<'_>,
        total: &mut u64,
    ) -> Poll<io::Result<()>> {
        while self.written < self.frames.len() {
            let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
            let mut count = 0;
            let mut skip = self.written;
            let unwritten = self.frames.pieces().filter_map(|piece| {
                let rest = piece.get(skip..).filter(|rest| !rest.is_empty());
                skip = skip.saturating_sub(piece.len());
                rest
            });
            for (slice, piece) in slices.iter_mut().zip(unwritten) {
                *slice = IoSlice::new(piece);
                count += 1;
            }
            let socket = Pin::new(&mut *socket);
            let len = ready!(match &slices[..count] {
                [only] => socket.poll_write(context, only),
                several => socket.poll_write_vectored(context, several),
            })?;
            if len == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.written += len;
            *total += len as u64;
        }
        self.frames.clear();
        self.written = 0;
        AsyncWrite::poll_flush(Pin::new(socket), context)
    }

    pub(super) fn release_memory(&mut self) {
        if self.frames.is_empty() {
            give_back(&mut self.frames.bytes);
            self.frames.bytes.shrink_to(SMALL_REMAINDER_BYTES / 4);
        }
    }
}
