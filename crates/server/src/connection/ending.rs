//! How a connection ends: the reason, its line in the log, and the last frames.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::task::Poll;

use leveret_codec::methods::connection::{self, AMQPMethod as Connection};
use leveret_codec::{Control, Exception, Frame, FrameKind, ReplyCode, encode};
use leveret_core::runtime::client::Client;
use tokio::io::AsyncWriteExt;

use super::Socket;
use super::input::{AHEAD_READ_BYTES, Input, Received};
use super::output::{MOST_WRITE_BYTES, Output, Written};
use super::pool::SMALL_BYTES;

/// Why a connection is over.
pub(super) enum Ending {
    /// The client sent `connection.close`, which may still need its answer.
    ByClient { reason: String, needs_answer: bool },
    /// We send `connection.close`.
    Refused(Exception),
    /// Nothing more is said.
    Dropped(String),
    /// It went away before it had tried to log in, as health checks do.
    Probe,
}

impl Ending {
    pub(super) fn by_client(close: &connection::Close) -> Self {
        Self::ByClient {
            reason: format!("closed by the client: {} {}", close.reply_code, close.reply_text),
            needs_answer: false,
        }
    }

    pub(super) fn acknowledged(mut self) -> Self {
        if let Self::ByClient { needs_answer, .. } = &mut self {
            *needs_answer = true;
        }
        self
    }

    pub(super) fn timed_out() -> Self {
        Self::Dropped("the handshake timed out".into())
    }

    pub(super) fn socket_closed() -> Self {
        Self::Dropped("the client closed the socket without connection.close".into())
    }

    pub(super) fn log(&self, peer: SocketAddr, client: Option<&Client>) {
        let (user, vhost) = client.map(|client| (&*client.user, &*client.vhost)).unzip();
        match self {
            Self::Probe => tracing::debug!(%peer, "connection closed before a login"),
            Self::ByClient { reason, .. } => tracing::info!(%peer, user, vhost, reason, "connection closed"),
            Self::Refused(exception) if exception.code == ReplyCode::ConnectionForced => {
                tracing::info!(%peer, user, vhost, reason = exception.to_string(), "connection closed");
            }
            Self::Refused(exception) => {
                tracing::warn!(%peer, user, vhost, reason = exception.to_string(), "connection closed")
            }
            Self::Dropped(reason) => tracing::warn!(%peer, user, vhost, reason, "connection closed"),
        }
    }
}

impl From<Exception> for Ending {
    fn from(exception: Exception) -> Self {
        Self::Refused(exception)
    }
}

impl From<io::Error> for Ending {
    fn from(error: io::Error) -> Self {
        Self::Dropped(error.to_string())
    }
}

pub(super) async fn say_goodbye(
    socket: &mut impl Socket,
    ending: Ending,
    mut input: Input,
    mut output: Output,
) -> io::Result<()> {
    let close_ok = |output: &mut Output| {
        encode::control(&mut output.frames.bytes, 0, &Control::Connection(Connection::CloseOk(connection::CloseOk {})))
    };
    match &ending {
        Ending::Refused(exception) => encode::close(&mut output.frames.bytes, 0, exception),
        Ending::ByClient { needs_answer: true, .. } => close_ok(&mut output),
        _ => return Ok(()),
    }
    // Closing a socket with unread input resets it, which can destroy our close before the client has read it.
    // So the client closes first, also after its own `connection.close`, which it may send more than once.
    let mut is_answered = false;
    let most_output = output.len() + SMALL_BYTES;
    poll_fn(|context| {
        while !is_answered
            && let Poll::Ready(Received { len, .. }) = input.poll_read(socket, context, AHEAD_READ_BYTES)?
        {
            let mut rest = &input.bytes[..];
            loop {
                match Frame::parse(rest, 1 << 20) {
                    Ok(None) => break,
                    Ok(Some(frame)) => {
                        match (frame.kind, frame.channel, frame.payload) {
                            (FrameKind::Method, 0, [0, 10, 0, 51]) => is_answered = true,
                            (FrameKind::Method, 0, [0, 10, 0, 50, ..]) if output.len() < most_output => {
                                close_ok(&mut output)
                            }
                            _ => {}
                        }
                        rest = &rest[frame.wire_len()..];
                    }
                    Err(_) => rest = &[],
                }
            }
            input.consume(input.bytes.len() - rest.len());
            is_answered |= len == 0;
        }
        input.release_memory(0);
        let is_sent = output.write(socket, context, MOST_WRITE_BYTES, &mut 0)? == Written::All;
        if is_sent && is_answered { Poll::Ready(io::Result::Ok(())) } else { Poll::Pending }
    })
    .await?;
    output.release_memory();
    socket.shutdown().await
}
