//! One task for each connection. It owns the socket and the clock, and drives [`Protocol`].
//!
//! Each turn reads what the socket has and handles all of it, encodes the deliveries that are waiting, and writes once.
//! Nothing waits for a timer to fill a batch: batches grow by themselves when there is load.

mod buffers;
mod handshake;
mod heartbeat;
mod link;
mod protocol;

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use leveret_codec::methods::connection::{self, AMQPMethod as Connection};
use leveret_codec::{Control, Exception, Frame, FrameKind, ReplyCode, encode};
use leveret_core::{Broker, NEVER, Session};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, Sleep, timeout, timeout_at};

use self::buffers::{Input, Output};
use self::handshake::Handshake;
use self::heartbeat::{Beat, Heartbeat};
pub(crate) use self::link::Link;
use self::protocol::Protocol;
use crate::listener::Accepted;
use crate::settings::ConnectionLimits;
use crate::tls;

/// How long a closing connection waits for the client to take what is left and to answer.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

/// Why a connection is over.
enum Ending {
    /// The client sent `connection.close`, which may still need its answer.
    ByClient { reason: String, needs_answer: bool },
    /// We send `connection.close`.
    Refused(Exception),
    /// Nothing more is said.
    Dropped(String),
    /// It closed without a byte, as health checks do.
    Probe,
}

impl Ending {
    fn by_client(close: &connection::Close) -> Self {
        Self::ByClient {
            reason: format!("closed by the client: {} {}", close.reply_code, close.reply_text),
            needs_answer: false,
        }
    }

    fn acknowledged(mut self) -> Self {
        if let Self::ByClient { needs_answer, .. } = &mut self {
            *needs_answer = true;
        }
        self
    }

    fn socket_closed() -> Self {
        Self::Dropped("the client closed the socket without connection.close".into())
    }

    fn log(&self, peer: SocketAddr, session: Option<&Session>) {
        let (user, vhost) = session.map(|session| (&*session.client().user.name, &**session.vhost().name())).unzip();
        match self {
            Self::Probe => {}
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

pub(crate) async fn serve(accepted: Accepted, broker: Arc<Broker>, limits: ConnectionLimits) {
    let Accepted { stream, tls, peer, local, permit: _permit } = accepted;
    let deadline = Instant::now() + limits.handshake_timeout;
    let mut socket = match tls::accept(stream, tls, deadline).await {
        Ok(Some(socket)) => socket,
        Ok(None) => return,
        Err(error) => return Ending::Dropped(format!("the TLS handshake failed: {error}")).log(peer, None),
    };
    // Boxed, so that an open connection does not carry the handshake's state for the rest of its life.
    let handshake =
        Box::pin(timeout_at(deadline, Handshake { socket: &mut socket, peer, local, broker: &broker, limits }.run()));
    let (ending, input, output) =
        match handshake.await.unwrap_or_else(|_| Err(Ending::Dropped("the handshake timed out".into()))) {
            Ok((session, input)) => Driver::new(session, Input(input), &limits).await.run(&mut socket).await,
            Err(ending) => {
                ending.log(peer, None);
                (ending, Input(Vec::new()), Output::default())
            }
        };
    let _ = Box::pin(timeout(CLOSE_TIMEOUT, say_goodbye(&mut socket, ending, input, output))).await;
}

async fn say_goodbye(socket: &mut impl Socket, ending: Ending, mut input: Input, mut output: Output) -> io::Result<()> {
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
    poll_fn(|context| {
        while !is_answered && let Poll::Ready((len, _)) = input.poll_read(socket, context, false)? {
            let mut rest = &input.0[..];
            loop {
                match Frame::parse(rest, 1 << 20) {
                    Ok(None) => break,
                    Ok(Some(frame)) => {
                        match (frame.kind, frame.channel, frame.payload) {
                            (FrameKind::Method, 0, [0, 10, 0, 51]) => is_answered = true,
                            (FrameKind::Method, 0, [0, 10, 0, 50, ..]) => close_ok(&mut output),
                            _ => {}
                        }
                        rest = &rest[frame.wire_len()..];
                    }
                    Err(_) => rest = &[],
                }
            }
            input.consume(input.0.len() - rest.len());
            is_answered |= len == 0;
        }
        input.rest();
        std::task::ready!(output.poll_write(socket, context, &mut 0))?;
        if is_answered { Poll::Ready(io::Result::Ok(())) } else { Poll::Pending }
    })
    .await?;
    output.rest();
    socket.shutdown().await
}

struct Driver {
    protocol: Protocol,
    input: Input,
    heartbeat: Heartbeat,
    timer: Pin<Box<Sleep>>,
    /// The consumer timeout that the timer was set for. `None` if it needs setting.
    timer_set_for: Option<u64>,
    /// Whether `input` starts with a frame that had to wait.
    is_stalled: bool,
    has_input_ended: bool,
    received: u64,
    sent: u64,
}

impl Driver {
    async fn new(session: Session, input: Input, limits: &ConnectionLimits) -> Self {
        let client = session.client();
        let name = client
            .details
            .properties
            .get("connection_name")
            .and_then(|name| name.as_string())
            .map(String::from_utf8_lossy);
        tracing::info!(peer = %client.details.peer, user = &*client.user.name, vhost = &*client.vhost, name = name.as_deref(), "connection opened");
        let (now, waker) = (Instant::now(), poll_fn(|context| Poll::Ready(context.waker().clone())).await);
        Self {
            heartbeat: Heartbeat::new(client.details.heartbeat_seconds, now),
            protocol: Protocol::new(Link::new(session, limits, waker)),
            is_stalled: !input.0.is_empty(),
            input,
            timer: Box::pin(tokio::time::sleep_until(now)),
            timer_set_for: None,
            has_input_ended: false,
            received: 0,
            sent: 0,
        }
    }

    /// Returns once the connection has left the broker, with what is still in its buffers.
    async fn run(mut self, socket: &mut impl Socket) -> (Ending, Input, Output) {
        let ending = loop {
            match poll_fn(|context| self.turn(socket, context)).await {
                // Every other connection gets its turn before this one gets another.
                Ok(()) => tokio::task::yield_now().await,
                Err(ending) => break ending,
            }
        };
        if let Ending::Refused(_) = ending {
            // Confirming what we can spares the client from sending it again.
            let synced = self.protocol.link.session.broker().synced(self.protocol.last_unconfirmed());
            let _ = Box::pin(timeout(CLOSE_TIMEOUT / 3, synced)).await;
            self.protocol.send_last_confirms();
        }
        self.protocol.release();
        let link = &mut self.protocol.link;
        ending.log(link.session.client().details.peer, Some(&link.session));
        self.input.0.clear();
        (ending, self.input, std::mem::take(&mut link.output))
    }

    /// Ready if there is more to do at once.
    fn turn(&mut self, socket: &mut impl Socket, context: &mut Context<'_>) -> Poll<Result<(), Ending>> {
        self.protocol.link.now = self.protocol.link.session.broker().now();
        self.protocol.handle_events()?;
        let reopened = self.protocol.attend_to_channels()?;
        if !reopened.is_empty() {
            self.input.0.splice(..0, reopened);
            self.is_stalled = true;
        }
        let (is_listening, mut has_more) = self.read(socket, context)?;
        // Now, so that the disk works during the deliveries, and goes from one batch straight on to the next.
        self.protocol.link.session.broker().store().request_sync(self.protocol.last_unconfirmed());
        self.protocol.handle_events()?;
        self.protocol.send_deliveries();
        self.check_timer(context, is_listening)?;
        self.protocol.prepare_to_sleep();

        let link = &mut self.protocol.link;
        let was_choked = link.is_choked();
        if link.output.poll_write(socket, context, &mut self.sent)?.is_ready() {
            link.delivery_bytes = 0;
            has_more |= was_choked || self.protocol.has_mail();
        }
        let link = &mut self.protocol.link;
        link.session.client().bytes_received.store(self.received, Relaxed);
        link.session.client().bytes_sent.store(self.sent, Relaxed);
        self.input.rest();
        link.output.rest();
        has_more |= !link.events.is_empty();
        if self.has_input_ended && (self.protocol.is_blocked() || !self.protocol.has_unfinished_requests()) {
            return Poll::Ready(Err(Ending::socket_closed()));
        }
        if has_more { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// Returns whether the socket is being read at all, and whether it may have more.
    fn read(&mut self, socket: &mut impl Socket, context: &mut Context<'_>) -> Result<(bool, bool), Ending> {
        if self.is_stalled {
            self.handle_input()?;
        }
        // A second read finds the socket empty without a system call, and asks to be woken.
        for _ in 0..2 {
            let link = &mut self.protocol.link;
            if self.is_stalled
                || self.has_input_ended
                || link.session.broker().store().hold_if_congested(link.load, &link.waker)
            {
                return Ok((false, false));
            }
            let is_ahead = link.session.broker().store().is_ahead_of_readers(link.load);
            let Poll::Ready((len, is_full)) = self.input.poll_read(socket, context, is_ahead)? else {
                return Ok((true, false));
            };
            (link.load, self.has_input_ended) = (Default::default(), len == 0);
            self.received += len as u64;
            self.handle_input()?;
            if is_full {
                break;
            }
        }
        Ok((true, true))
    }

    fn handle_input(&mut self) -> Result<(), Ending> {
        let mut rest = &self.input.0[..];
        self.is_stalled = !self.protocol.handle_input(&mut rest)?;
        self.input.consume(self.input.0.len() - rest.len());
        Ok(())
    }

    fn check_timer(&mut self, context: &mut Context<'_>, is_listening: bool) -> Result<(), Ending> {
        while self.timer_set_for != Some(self.protocol.link.timeout_check) || self.timer.is_elapsed() {
            let now = Instant::now();
            // A client that is not read because it does not read shows that it lives by taking some of its output.
            let is_choked = self.protocol.link.is_choked();
            let signs_of_life = self.received + if is_choked { self.sent } else { 0 };
            match self.heartbeat.check(now, signs_of_life, self.sent, is_listening || is_choked) {
                Beat::PeerIsDead => return Err(Ending::Dropped("missed heartbeats from the client".into())),
                Beat::Send if self.protocol.link.output.frames.is_empty() => {
                    encode::heartbeat(self.protocol.link.out())
                }
                _ => {}
            }
            self.protocol.check_consumer_timeouts();
            let link = &self.protocol.link;
            let wait =
                if link.timeout_check == NEVER { 86_400_000 } else { link.timeout_check.saturating_sub(link.now) + 1 };
            let deadline = now + Duration::from_millis(wait);
            self.timer.as_mut().reset(self.heartbeat.deadline().map_or(deadline, |tick| tick.min(deadline)));
            self.timer_set_for = Some(link.timeout_check);
            if self.timer.as_mut().poll(context).is_pending() {
                break;
            }
        }
        Ok(())
    }
}
