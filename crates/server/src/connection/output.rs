//! What a connection has still to send. If the client is slow while memory is short, that waits on disk.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use leveret_codec::{Value, encode};
use leveret_core::model::message::{Message, MessageParts};
use leveret_core::turn;
use leveret_store::{Account, Charge, Gather, MemoryUse, Spool, Store};
use tokio::io::AsyncWrite;

use super::Socket;
use super::pool::{self, SMALL_BYTES};
use crate::spooling::spool_some;

const SLICES_PER_WRITE: usize = 64;
/// Longer writes are cut, so that a turn can end between them.
pub(super) const MOST_WRITE_BYTES: usize = 512 << 10;

pub(crate) struct Output {
    /// It comes before `frames`, and is never empty.
    spool: Option<Box<Spool>>,
    pub(crate) frames: Gather,
    /// How much of `frames` has gone to the socket or to the spool.
    written: usize,
    charge: Charge,
}

/// Why a write has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Written {
    All,
    /// The task is woken when it can go on.
    Blocked,
    TurnSpent,
}

impl Output {
    pub(super) fn new(account: &Arc<Account>) -> Self {
        Self { spool: None, frames: Gather::default(), written: 0, charge: account.open(MemoryUse::Deliveries) }
    }

    /// Its size, which includes the part of `frames` that is held although it has been written.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.frames.len() + self.spool.as_ref().map_or(0, |spool| spool.len())
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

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
        pool::borrow(&mut self.frames.bytes);
    }

    fn unwritten(&self) -> impl Iterator<Item = &[u8]> {
        let mut skip = self.written;
        self.frames.pieces().filter_map(move |piece| {
            let rest = piece.get(skip..).filter(|rest| !rest.is_empty());
            skip = skip.saturating_sub(piece.len());
            rest
        })
    }

    fn advance(&mut self, len: usize) {
        self.written += len;
        if self.written == self.frames.len() {
            self.frames.clear();
            self.written = 0;
        }
    }

    /// Writes about `piece_bytes` at a time until all is sent, the socket is full, or the turn is spent. Adds what it wrote to `total`.
    pub(super) fn write(
        &mut self,
        socket: &mut impl Socket,
        context: &mut Context<'_>,
        piece_bytes: usize,
        total: &mut u64,
    ) -> io::Result<Written> {
        while !self.is_empty() {
            // A short end is not worth a system call of its own.
            let left = self.frames.len() - self.written;
            let most = if left < 2 * piece_bytes { left } else { piece_bytes };
            let Poll::Ready(len) = self.poll_write_once(socket, context, most)? else {
                return Ok(Written::Blocked);
            };
            if len == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            *total += len as u64;
            turn::spend_on_bytes(len);
            if turn::is_spent() && !self.is_empty() {
                return Ok(Written::TurnSpent);
            }
        }
        let is_flushed = AsyncWrite::poll_flush(Pin::new(socket), context)?.is_ready();
        Ok(if is_flushed { Written::All } else { Written::Blocked })
    }

    fn poll_write_once(
        &mut self,
        socket: &mut impl Socket,
        context: &mut Context<'_>,
        mut room: usize,
    ) -> Poll<io::Result<usize>> {
        let socket = Pin::new(socket);
        if let Some(spool) = &mut self.spool {
            let before = spool.len();
            ready!(spool.poll_read(|bytes| socket.poll_write(context, bytes)))?;
            let len = before - spool.len();
            self.spool.take_if(|spool| spool.is_empty());
            return Poll::Ready(Ok(len));
        }
        let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
        let mut count = 0;
        for (slice, piece) in slices.iter_mut().zip(self.unwritten()) {
            *slice = IoSlice::new(&piece[..piece.len().min(room)]);
            count += 1;
            room -= slice.len();
            if room == 0 {
                break;
            }
        }
        let len = ready!(match &slices[..count] {
            [only] => socket.poll_write(context, only),
            several => socket.poll_write_vectored(context, several),
        })?;
        self.advance(len);
        Poll::Ready(Ok(len))
    }

    /// Moves what it can of `frames` to the spool. Returns whether that was all.
    pub(super) fn move_to_spool(&mut self, store: &Store, waker: &Waker) -> bool {
        if !self.frames.is_empty() {
            let mut spool = self.spool.take().unwrap_or_else(|| Spool::new(store, waker.clone()).into());
            let moved = spool_some(&mut spool, self.unwritten(), store, waker);
            self.spool = Some(spool).filter(|spool| !spool.is_empty());
            self.advance(moved);
        }
        self.frames.is_empty()
    }

    /// Ends a turn, and charges for what is left.
    #[inline]
    pub(super) fn release_memory(&mut self) {
        let bytes = &mut self.frames.bytes;
        if bytes.len() <= SMALL_BYTES {
            pool::give_back(bytes);
            bytes.shrink_to(SMALL_BYTES / 4);
        }
        let spare = bytes.capacity() - bytes.len();
        self.charge.resize(if self.frames.is_empty() { 0 } else { self.frames.len() + spare });
    }
}
