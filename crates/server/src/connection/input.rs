//! What a connection has received and not yet handled.
//!
//! While the memory for input is used up, connections read a little at a time, and take turns to complete large frames.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::BufMut;
use leveret_codec::Frame;
use leveret_store::{Account, Charge, Claim, MemoryUse, Timestamp};
use tokio::io::AsyncReadExt;

use super::Socket;
use super::checks::STALL_TIMEOUT;
use super::pool::{self, SMALL_BYTES};

/// The most that one read takes, and so the size of a batch.
pub(super) const READ_BYTES: usize = pool::LARGE_BYTES;
/// A publisher that is ahead of its consumers, or of the disk, gets shorter turns. That leaves them the CPU to catch up
/// while the messages are still in its cache.
pub(super) const AHEAD_READ_BYTES: usize = 32 * 1024;

pub(super) struct Input {
    pub(super) bytes: Vec<u8>,
    charge: Charge,
    /// For the large frame at the front, if it could not be completed without.
    room: Option<Box<Room>>,
    /// Since when the client has owed us the rest of that frame.
    owed_since: Option<Timestamp>,
}

enum Room {
    Claimed(Claim),
    Granted(Charge),
}

/// What a read has brought.
pub(super) struct Received {
    pub(super) len: usize,
    /// Whether the socket may well have more.
    pub(super) is_full: bool,
}

impl Input {
    pub(super) fn new(bytes: Vec<u8>, account: &Arc<Account>) -> Self {
        Self { bytes, charge: account.open(MemoryUse::Input), room: None, owed_since: None }
    }

    /// How much of `wanted` there is memory to read. The input must hold no complete frame.
    #[inline]
    pub(super) fn poll_allowance(&mut self, wanted: usize, waker: &Waker) -> Poll<usize> {
        let account = self.charge.account();
        if self.room.is_none() && !account.is_full(MemoryUse::Input) {
            return Poll::Ready(wanted);
        }
        let Some(frame_len) = Frame::announced_len(&self.bytes).filter(|len| *len > SMALL_BYTES) else {
            return Poll::Ready(SMALL_BYTES);
        };
        let room = self.room.get_or_insert_with(|| Room::Claimed(account.claim(MemoryUse::Frames, frame_len)).into());
        if let Room::Claimed(claim) = &mut **room {
            self.owed_since = None;
            **room = Room::Granted(std::task::ready!(claim.poll_granted(waker)));
        }
        Poll::Ready(frame_len - self.bytes.len())
    }

    pub(super) fn poll_read(
        &mut self,
        socket: &mut impl Socket,
        context: &mut Context<'_>,
        most: usize,
    ) -> Poll<io::Result<Received>> {
        if self.room.is_some() {
            self.bytes.reserve_exact(most);
        } else {
            pool::borrow(&mut self.bytes);
            self.bytes.reserve(most);
        }
        let read = pin!(socket.read_buf(&mut (&mut self.bytes).limit(most))).poll(context);
        read.map_ok(|len| Received { len, is_full: len == most })
    }

    /// Removes whole frames from the front.
    pub(super) fn consume(&mut self, len: usize) {
        if len > 0 {
            self.bytes.drain(..len);
            self.owed_since = None;
            if self.room.take().is_some() {
                self.bytes.shrink_to_fit();
            }
        }
    }

    /// Ends a turn. `elsewhere` is the input that the connection's channels hold.
    #[inline]
    pub(super) fn release_memory(&mut self, elsewhere: usize) {
        let account = self.charge.account();
        // A stream of large frames keeps its buffer from turn to turn, for as long as there is memory to spare.
        if self.bytes.len() <= SMALL_BYTES || account.room(MemoryUse::Input) < account.limit(MemoryUse::Input) / 2 {
            pool::give_back(&mut self.bytes);
        }
        let granted = if let Some(Room::Granted(charge)) = self.room.as_deref() { charge.bytes() } else { 0 };
        self.charge.resize(self.bytes.capacity().saturating_sub(granted) + elsewhere);
    }

    /// Whether it holds enough memory to be looked at again, even if nothing happens.
    #[inline]
    pub(super) fn is_large(&self) -> bool {
        self.bytes.len() > SMALL_BYTES || self.room.is_some()
    }

    /// Whether the client has kept a large frame from being handled, and others need the memory.
    pub(super) fn is_overdue(&mut self, now: Timestamp, is_up_to_client: bool) -> bool {
        if !is_up_to_client || !self.is_large() {
            self.owed_since = None;
            return false;
        }
        let account = self.charge.account();
        now.since(*self.owed_since.get_or_insert(now)) > STALL_TIMEOUT
            && (account.is_full(MemoryUse::Input) || account.is_awaited(MemoryUse::Frames))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAME_BYTES: usize = 100_008;

    fn in_large_frame(account: &Arc<Account>) -> Input {
        Input::new([&[3, 0, 1], &100_000u32.to_be_bytes()[..], &[0; 5000]].concat(), account)
    }

    #[test]
    fn without_memory_for_input_large_frames_are_completed_in_turn() {
        let account = Account::new(32 * FRAME_BYTES);
        let [mut first, mut second] = [in_large_frame(&account), in_large_frame(&account)];
        let allowance = |input: &mut Input| input.poll_allowance(READ_BYTES, Waker::noop());
        assert_eq!(allowance(&mut first), Poll::Ready(READ_BYTES));

        let _others = account.charge(MemoryUse::Input, FRAME_BYTES);
        assert_eq!(allowance(&mut Input::new(Vec::new(), &account)), Poll::Ready(SMALL_BYTES));
        assert_eq!(allowance(&mut first), Poll::Ready(FRAME_BYTES - 5007));
        assert_eq!(allowance(&mut second), Poll::Pending);
        first.bytes.resize(FRAME_BYTES, 0);
        first.consume(FRAME_BYTES);
        assert_eq!(allowance(&mut second), Poll::Ready(FRAME_BYTES - 5007));
    }

    #[test]
    fn a_frame_is_overdue_only_if_it_is_being_read_and_others_need_its_memory() {
        let account = Account::new(32 * FRAME_BYTES);
        let mut input = in_large_frame(&account);
        let after = |seconds: u64| Timestamp::from_millis(seconds * 1000);
        assert!(!input.is_overdue(after(0), true) && !input.is_overdue(after(60), true));
        let _others = account.charge(MemoryUse::Input, FRAME_BYTES);
        assert!(input.is_overdue(after(60), true));
        assert!(!input.is_overdue(after(61), false) && !input.is_overdue(after(62), true));
    }
}
