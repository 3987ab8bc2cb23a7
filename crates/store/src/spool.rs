//! Bytes that wait for a slow client, or for memory. They are in a log, and so on disk unless they are few.

use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use crate::{Backpressure, Log, LogId, LogOwner, Next, Payload, Sequence, Store, Timestamp};

/// No larger than a small message, so that reading one back never waits for memory. With what a payload adds, it just
/// fits one of the allocator's sizes.
const CHUNK_BYTES: usize = (16 << 10) - 32;

/// Some of a spool's bytes could not be read back from disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("data that was waiting on the broker's disk has been damaged")]
pub struct SpoolDamaged;

impl From<SpoolDamaged> for std::io::Error {
    fn from(damage: SpoolDamaged) -> Self {
        Self::other(damage)
    }
}

/// Bytes, first in and first out. A restart forgets them.
pub struct Spool {
    owner: Arc<Owner>,
    /// The chunk that is being read, and how much of it has been.
    front: Sequence,
    front_offset: usize,
    len: usize,
}

struct Owner {
    /// `None` once the spool is dropped.
    log: Mutex<Option<Log>>,
    reader: Waker,
}

impl LogOwner for Owner {
    fn with_log(&self, _: LogId, visit: &mut dyn FnMut(&mut Log)) {
        if let Some(log) = &mut *self.log.lock() {
            let was_loading = log.is_loading();
            visit(log);
            log.journal_changes(false);
            if was_loading && !log.is_loading() {
                self.reader.wake_by_ref();
            }
        }
    }
}

impl Spool {
    /// `reader` is woken when bytes that it has asked for have been read from disk.
    pub fn new(store: &Store, reader: Waker) -> Self {
        let owner = Arc::new_cyclic(|this: &Weak<Owner>| {
            let log = store.open_log(store.allocate_log_ids(1), false, this.clone());
            Owner { log: Mutex::new(Some(log)), reader }
        });
        Self { owner, front: Sequence::FIRST, front_offset: 0, len: 0 }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Log) -> T) -> (T, Backpressure) {
        let mut log = self.owner.log.lock();
        let log = log.as_mut().expect("it goes only with the spool");
        (change(log), log.journal_changes(false).1)
    }

    /// How many bytes are still to be read.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether all has been read.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds a copy of `bytes`. The caller slows down while the disk is behind with what this returns.
    pub fn push(&mut self, bytes: &[u8]) -> Backpressure {
        let mut backpressure = Backpressure::default();
        for chunk in bytes.chunks(CHUNK_BYTES) {
            let chunk = Payload::new(Timestamp::EPOCH, chunk.len() as u32, &[chunk]);
            backpressure |= self.change(|log| log.push(chunk, None)).1;
        }
        self.len += bytes.len();
        backpressure
    }

    /// Offers `take` the next bytes, and removes as many as it has used. The spool must not be empty.
    pub fn poll_read<E: From<SpoolDamaged>>(
        &mut self,
        take: impl FnOnce(&[u8]) -> Poll<Result<usize, E>>,
    ) -> Poll<Result<(), E>> {
        let (chunk, _) = self.change(|log| match log.peek() {
            Next::Ready((seq, chunk)) if seq == self.front => Poll::Ready(Ok(chunk.clone())),
            Next::Loading => Poll::Pending,
            Next::Ready(_) | Next::Nothing => Poll::Ready(Err(SpoolDamaged)),
        });
        let chunk = std::task::ready!(chunk)?;
        let rest = &chunk.contents()[self.front_offset..];
        let used = std::task::ready!(take(rest))?;
        self.len -= used;
        self.front_offset += used;
        if used == rest.len() {
            // It may have been evicted meanwhile, so it is removed as one that is wherever it is.
            let used_up = crate::Scanned { seq: self.front, payload: &chunk, persistent: false };
            self.change(|log| log.remove(&[used_up]));
            self.front = self.front.next();
            self.front_offset = 0;
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        if let Some(log) = self.owner.log.lock().take() {
            log.destroy();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, MemoryUse, SimulatedDisk};

    #[test]
    fn bytes_come_back_in_order_and_wait_on_disk_meanwhile() {
        let config = Config { waiting_bytes: 64 << 10, ..Config::default() };
        let (store, _) = Store::open(Arc::new(SimulatedDisk::new(1, || ())), config).unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        let sent: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(1 << 20).collect();
        let mut spool = Spool::new(&store, Waker::noop().clone());
        for part in sent.chunks(100_000) {
            spool.push(part);
            store.spill().unwrap();
            assert!(store.account().used(MemoryUse::Backlogs) <= config.waiting_bytes);
        }

        let mut received = Vec::<u8>::new();
        while !spool.is_empty() {
            let read = spool.poll_read(|bytes| {
                let len = rng.usize(1..=bytes.len());
                received.extend(&bytes[..len]);
                Poll::Ready(Ok::<_, SpoolDamaged>(len))
            });
            assert!(read == Poll::Ready(Ok(())) || store.load().unwrap(), "it waits for no read");
        }
        assert!(received == sent);
    }
}
