//! The body of an answer while it is written and sent. A large one is charged to the broker's memory.

use std::io;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::StatusCode;
use leveret_store::{Account, Charge, MemoryUse, OutOfMemory};

use super::{Error, Result};

/// The connection's own charge covers this much.
const FREE_BYTES: usize = 64 << 10;

/// If it outgrows the memory, it takes all further writes without keeping them, and [`Self::finish`] says so.
pub(crate) struct Answer {
    bytes: Vec<u8>,
    charge: Charge,
    refusal: Option<OutOfMemory>,
}

impl Answer {
    pub(crate) fn new(account: &Arc<Account>) -> Self {
        Self { bytes: Vec::new(), charge: account.open(MemoryUse::HttpWork), refusal: None }
    }

    #[inline]
    pub(crate) fn put(&mut self, part: impl AsRef<[u8]>) {
        let part = part.as_ref();
        if part.len() <= self.bytes.capacity() - self.bytes.len() || self.grow(part.len()) {
            self.bytes.extend_from_slice(part);
        }
    }

    #[inline]
    pub(crate) fn put_all<const N: usize>(&mut self, parts: [&str; N]) {
        for part in parts {
            self.put(part);
        }
    }

    #[cold]
    fn grow(&mut self, more: usize) -> bool {
        let capacity = (self.bytes.len() + more).max(self.bytes.len() / 2 * 3).max(4096);
        if self.refusal.is_none() && capacity > FREE_BYTES {
            self.refusal = self.charge.try_grow(capacity - self.charge.bytes()).err();
        }
        if self.is_refused() {
            self.bytes = Vec::new();
            self.charge.resize(0);
        } else {
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        !self.is_refused()
    }

    /// Whether there is no use in writing more.
    pub(crate) fn is_refused(&self) -> bool {
        self.refusal.is_some()
    }

    pub(crate) fn remove_suffix(&mut self, byte: u8) {
        self.bytes.pop_if(|last| *last == byte);
    }

    /// The charge lasts until the bytes have been sent.
    pub(crate) fn finish(self) -> Result<Bytes> {
        match self.refusal {
            Some(cause) => {
                Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, format!("{cause}; ask for less, or try again")))
            }
            None => Ok(Bytes::from_owner(self)),
        }
    }
}

impl AsRef<[u8]> for Answer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl io::Write for Answer {
    fn write(&mut self, part: &[u8]) -> io::Result<usize> {
        self.write_all(part).map(|()| part.len())
    }

    #[inline]
    fn write_all(&mut self, part: &[u8]) -> io::Result<()> {
        self.put(part);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_size(account: &Arc<Account>, kibibytes: usize) -> Result<Bytes> {
        let mut answer = Answer::new(account);
        for _ in 0..kibibytes {
            answer.put([b'x'; 1024]);
        }
        answer.finish()
    }

    #[test]
    fn an_answer_is_charged_until_it_is_sent_and_refused_if_there_is_no_room() {
        let account = Account::new(4 << 20);
        let first = of_size(&account, 600).unwrap();
        assert_eq!(first.len(), 600 << 10);
        assert!(of_size(&account, 600).unwrap_err().reason.contains("'http_work'"));
        assert!(of_size(&account, 40).is_ok());
        drop(first);
        assert_eq!(account.used(MemoryUse::HttpWork), 0);
        assert!(of_size(&account, 600).is_ok());
    }
}
