//! The turns of an open connection. The driver owns the socket and the clock, and feeds [`Protocol`].
//!
//! Each turn reads what the socket has and handles all of it, encodes the deliveries that are waiting, and writes once.
//! Nothing waits for a timer to fill a batch: batches grow by themselves when there is load.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use leveret_codec::{Value, encode};
use leveret_core::runtime::client::Client;
use leveret_core::session::Session;
use leveret_store::{Backpressure, Millis, Timestamp};
use tokio::time::{Instant, Sleep, timeout};

use super::buffers::{Input, Output};
use super::heartbeat::{Beat, Heartbeat};
use super::protocol::Protocol;
use super::{CLOSE_TIMEOUT, ConnectionContext, Ending, Socket, narration};
use crate::settings::ConnectionLimits;

/// What a connection may send while the disk is behind, so that a quiet publisher is not held for a busy one.
const GRACE_BYTES: u64 = 32 * 1024;
const LONGEST_SLEEP: Millis = Millis::new(86_400_000);

pub(super) struct Driver {
    protocol: Protocol,
    input: Input,
    heartbeat: Heartbeat,
    timer: Pin<Box<Sleep>>,
    /// The consumer timeout that the timer was set for. `None` if it needs setting.
    timer_set_for: Option<Timestamp>,
    /// Whether `input` starts with a frame that had to wait.
    is_input_waiting: bool,
    has_input_ended: bool,
    received: u64,
    /// What `received` was when the disk last kept up with this connection's publishes.
    received_uncongested: u64,
    sent: u64,
}

/// How a turn has left the socket's input.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    /// We are not reading it, so the client cannot be blamed for silence.
    Paused,
    Drained,
    MayHaveMore,
}

impl Driver {
    pub(super) async fn new(session: Session, input: Input, limits: &ConnectionLimits) -> Self {
        let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        let connection = ConnectionContext::new(session, limits, waker);
        let Client { details, user, vhost, .. } = &*connection.client;
        let name = details.properties.get("connection_name").and_then(Value::as_string).map(String::from_utf8_lossy);
        tracing::info!(peer = %details.peer, user = &**user, vhost = &**vhost, name = name.as_deref(), "connection opened");
        let now = Instant::now();
        let heartbeat = Heartbeat::new(details.heartbeat_seconds, now);
        Self {
            heartbeat,
            protocol: Protocol::new(connection),
            is_input_waiting: !input.0.is_empty(),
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
            let synced = self.protocol.connection.session.broker().synced(self.protocol.last_unconfirmed());
            let _ = Box::pin(timeout(CLOSE_TIMEOUT / 3, synced)).await;
            self.protocol.send_last_confirms();
        }
        self.protocol.release();
        let connection = &mut self.protocol.connection;
        ending.log(connection.peer(), Some(&connection.client));
        self.input.0.clear();
        (ending, self.input, std::mem::take(&mut connection.output))
    }

    /// Ready if there is more to do at once.
    fn turn(&mut self, socket: &mut impl Socket, context: &mut Context<'_>) -> Poll<Result<(), Ending>> {
        let reopened = self.protocol.begin_turn()?;
        if !reopened.is_empty() {
            self.input.0.splice(..0, reopened);
            self.is_input_waiting = true;
        }
        let reading = self.read(socket, context)?;
        let mut has_more = reading == Reading::MayHaveMore;
        // Now, so that the disk works during the deliveries, and goes from one batch straight on to the next.
        self.protocol.connection.session.broker().store().request_sync(self.protocol.last_unconfirmed());
        if has_more {
            self.give_way_to_journal();
        }
        self.protocol.handle_events()?;
        self.protocol.send_deliveries();
        self.check_timer(context, reading != Reading::Paused)?;
        self.protocol.prepare_to_sleep();

        let connection = &mut self.protocol.connection;
        let had_unread_replies = connection.has_unread_replies();
        if connection.output.poll_write(socket, context, &mut self.sent)?.is_ready() {
            connection.delivery_bytes = 0;
            has_more |= had_unread_replies || self.protocol.has_deliveries();
        } else {
            narration::waiting(connection.peer(), 0, "the client to read");
        }
        let connection = &mut self.protocol.connection;
        connection.client.bytes_received.store(self.received, Relaxed);
        connection.client.bytes_sent.store(self.sent, Relaxed);
        self.input.release_memory();
        connection.output.release_memory();
        has_more |= connection.inbox.has_events();
        if self.has_input_ended && (self.protocol.is_blocked() || !self.protocol.has_unfinished_requests()) {
            return Poll::Ready(Err(Ending::socket_closed()));
        }
        if has_more { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn give_way_to_journal(&self) {
        if self.protocol.connection.backpressure.journal {
            leveret_store::give_way();
        }
    }

    fn read(&mut self, socket: &mut impl Socket, context: &mut Context<'_>) -> Result<Reading, Ending> {
        if self.is_input_waiting {
            self.handle_input()?;
        }
        // A second read finds the socket empty without a system call, and asks to be woken.
        for _ in 0..2 {
            let connection = &mut self.protocol.connection;
            let store = connection.session.broker().store();
            let is_congested = store.is_congested(connection.backpressure);
            let must_wait = is_congested && self.received - self.received_uncongested >= GRACE_BYTES;
            if self.is_input_waiting || self.has_input_ended {
                return Ok(Reading::Paused);
            }
            if must_wait && store.hold_if_congested(connection.backpressure, &connection.waker) {
                narration::waiting(connection.peer(), 0, "the disk to catch up");
                return Ok(Reading::Paused);
            }
            let is_ahead = is_congested || store.is_ahead_of_readers(connection.backpressure);
            let Poll::Ready((len, is_full)) = self.input.poll_read(socket, context, is_ahead)? else {
                return Ok(Reading::Drained);
            };
            if !is_congested {
                connection.backpressure = Backpressure::default();
                self.received_uncongested = self.received;
            }
            self.has_input_ended = len == 0;
            self.received += len as u64;
            self.handle_input()?;
            if is_full {
                break;
            }
        }
        Ok(Reading::MayHaveMore)
    }

    fn handle_input(&mut self) -> Result<(), Ending> {
        let mut rest = &self.input.0[..];
        self.is_input_waiting = !self.protocol.handle_input(&mut rest)?;
        self.input.consume(self.input.0.len() - rest.len());
        Ok(())
    }

    fn check_timer(&mut self, context: &mut Context<'_>, is_listening: bool) -> Result<(), Ending> {
        while self.timer_set_for != Some(self.protocol.connection.inbox.next_timeout_check) || self.timer.is_elapsed() {
            let now = Instant::now();
            // A client that is not read because it does not read shows that it lives by taking some of its output.
            let has_unread_replies = self.protocol.connection.has_unread_replies();
            let signs_of_life = self.received + if has_unread_replies { self.sent } else { 0 };
            match self.heartbeat.check(now, signs_of_life, self.sent, is_listening || has_unread_replies) {
                Beat::PeerIsDead => return Err(Ending::Dropped("missed heartbeats from the client".into())),
                Beat::Send if self.protocol.connection.output.frames.is_empty() => {
                    encode::heartbeat(self.protocol.connection.out())
                }
                _ => {}
            }
            self.protocol.check_consumer_timeouts();
            let connection = &self.protocol.connection;
            let wait = connection.inbox.next_timeout_check.since(connection.now).min(LONGEST_SLEEP);
            // The broker's clock is rounded down, so without this the timer could fire just too early.
            let deadline = now + Duration::from(wait) + Duration::from_millis(1);
            self.timer.as_mut().reset(self.heartbeat.deadline().map_or(deadline, |tick| tick.min(deadline)));
            self.timer_set_for = Some(connection.inbox.next_timeout_check);
            if self.timer.as_mut().poll(context).is_pending() {
                break;
            }
        }
        Ok(())
    }
}
