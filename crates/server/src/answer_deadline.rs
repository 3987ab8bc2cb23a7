//! Ends an HTTP connection that is slow to take a large answer, once others need the memory that the answer holds.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use leveret_management::SLOW_CLIENT_TIMEOUT;
use leveret_store::{Account, MemoryUse};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

use crate::connection::Socket;
use crate::http::BUFFER_BYTES;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A socket whose writes then fail.
pub(crate) struct AnswerDeadline<S> {
    socket: S,
    account: Arc<Account>,
    /// From the first write of a large answer until the flush that follows its last.
    sending: Option<Sending>,
}

struct Sending {
    next_check: Pin<Box<Sleep>>,
    earlier_refusals: usize,
}

impl<S: Socket> AnswerDeadline<S> {
    pub(crate) fn new(socket: S, account: Arc<Account>) -> Self {
        Self { socket, account, sending: None }
    }

    fn check(&mut self, context: &mut Context<'_>, len: usize) -> io::Result<()> {
        let refusals = self.account.times_refused(MemoryUse::HttpWork);
        if len > BUFFER_BYTES && self.sending.is_none() {
            self.sending =
                Some(Sending { next_check: Box::pin(sleep(SLOW_CLIENT_TIMEOUT)), earlier_refusals: refusals });
        }
        let Some(Sending { next_check, earlier_refusals }) = &mut self.sending else { return Ok(()) };
        while next_check.as_mut().poll(context).is_ready() {
            if refusals != *earlier_refusals || self.account.is_awaited(MemoryUse::HttpWork) {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "the client is slow, and others need its memory"));
            }
            next_check.as_mut().reset(Instant::now() + CHECK_INTERVAL);
        }
        Ok(())
    }
}

impl<S: Socket> AsyncRead for AnswerDeadline<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl<S: Socket> AsyncWrite for AnswerDeadline<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.check(context, slices.iter().map(|slice| slice.len()).sum())?;
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.sending = None;
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use tokio::io::{AsyncWriteExt, duplex};
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_client_may_be_slow_until_another_is_refused_the_memory() {
        let account = Account::new(4 << 20);
        let answer = vec![0; 1 << 20];
        let _charge = account.charge(MemoryUse::HttpWork, answer.len());
        let (socket, _client) = duplex(4096);
        let mut socket = AnswerDeadline::new(socket, account.clone());
        let mut sent = pin!(socket.write_all(&answer));
        assert!(timeout(100 * SLOW_CLIENT_TIMEOUT, &mut sent).await.is_err());

        assert!(account.try_charge(MemoryUse::HttpWork, 1).is_err());
        let outcome = timeout(2 * CHECK_INTERVAL, sent).await.unwrap();
        assert_eq!(outcome.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}
