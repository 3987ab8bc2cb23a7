//! The turns of an open connection. The driver owns the socket and the clock, and feeds [`Protocol`].
//!
//! Each turn reads what the socket has and handles all of it, encodes the deliveries that are waiting, and writes once.
//! Nothing waits for a timer to fill a batch: batches grow by themselves when there is load.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use leveret_codec::encode;
use leveret_core::{Load, NEVER, Session};
use tokio::time::{Instant, Sleep, timeout};

use super::buffers::{Input, Output};
use super::heartbeat::{Beat, Heartbeat};
use super::protocol::Protocol;
use super::{CLOSE_TIMEOUT, Ending, Link, Socket};
use crate::settings::ConnectionLimits;

/// What a connection may send while the disk is behind, so that a quiet publisher is not held for a busy one.
const GRACE_BYTES: u64 = 32 * 1024;
/// Where frames have no limit, one may be as large as this or as the largest message.
const LARGE_FRAME_BYTES: u32 = 16 << 20;

pub(super) struct Driver {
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
    /// What `received` was when the disk last kept up with this connection's publishes.
    received_uncongested: u64,
    sent: u64,
}

impl Driver {
    pub(super) async fn new(session: Session, input: Input, limits: &ConnectionLimits) -> Self {
        let client = session.client();
        let name = client
            .details
            .properties
            .get("connection_name")
            .and_then(|name| name.as_string())
            .map(String::from_utf8_lossy);
        tracing::info!(peer = %client.details.peer, user = &*client.user.name, vhost = &*client.vhost, name = name.as_deref(), "connection opened");
        let (now, waker) = (Instant::now(), poll_fn(|context| Poll::Ready(context.waker().clone())).await);
        let heartbeat = Heartbeat::new(client.details.heartbeat_seconds, now);
        let largest_frame = LARGE_FRAME_BYTES.max(session.broker().config().max_message_bytes as u32);
        let mut link = Link::new(session, limits, waker);
        if !(1..=largest_frame).contains(&link.frame_max) {
            link.frame_max = largest_frame;
        }
        Self {
            heartbeat,
            protocol: Protocol::new(link),
            is_stalled: !input.0.is_empty(),
            input,
            timer: Box::pin(tokio::time::sleep_until(now)),
            timer_set_for: None,
            has_input_ended: false,
            received: 0,
            received_uncongested: 0,
            sent: 0,
        }
    }

    /// Returns once the connection has left the broker, with what is still in its buffers.
    pub(super) async fn run(mut self, socket: &mut impl Socket) -> (Ending, Input, Output) {
        let ending = loop {
            match poll_fn(|context| self.turn(socket, context)).await {
                // Every other connection gets its turn before this one gets another.
                Ok(()) => {
                    self.give_way_to_journal();
                    tokio::task::yield_now().await
                }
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
        if has_more {
            self.give_way_to_journal();
        }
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

    fn give_way_to_journal(&self) {
        if self.protocol.link.load.journal {
            leveret_store::give_way();
        }
    }

    /// Returns whether the socket is being read at all, and whether it may have more.
    fn read(&mut self, socket: &mut impl Socket, context: &mut Context<'_>) -> Result<(bool, bool), Ending> {
        if self.is_stalled {
            self.handle_input()?;
        }
        // A second read finds the socket empty without a system call, and asks to be woken.
        for _ in 0..2 {
            let link = &mut self.protocol.link;
            let store = link.session.broker().store();
            let is_congested = store.is_congested(link.load);
            let must_wait = is_congested && self.received - self.received_uncongested >= GRACE_BYTES;
            if self.is_stalled || self.has_input_ended || must_wait && store.hold_if_congested(link.load, &link.waker) {
                return Ok((false, false));
            }
            let is_ahead = is_congested || store.is_ahead_of_readers(link.load);
            let Poll::Ready((len, is_full)) = self.input.poll_read(socket, context, is_ahead)? else {
                return Ok((true, false));
            };
            if !is_congested {
                (link.load, self.received_uncongested) = (Load::default(), self.received);
            }
            self.has_input_ended = len == 0;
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
