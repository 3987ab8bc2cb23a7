//! The turns of an open connection. The driver owns the socket and the clock, and feeds [`Protocol`].
//!
//! Each turn reads what the socket has and handles it, encodes the deliveries that are waiting, and writes once. What
//! does not fit in the [`Turn`] is left for the next.
//! Nothing waits for a timer to fill a batch: batches grow by themselves when there is load.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use leveret_codec::{ReplyCode, Value, encode};
use leveret_core::runtime::client::Client;
use leveret_core::session::Session;
use leveret_core::turn::lane::Busy;
use leveret_core::turn::{self, Turn};
use leveret_store::{LARGE_MESSAGE_BYTES, MemoryUse, Millis, Timestamp};
use tokio::time::{Instant, Sleep, timeout};

use super::checks::{Checks, STALL, STALL_TIMEOUT};
use super::heartbeat::{Beat, Heartbeat};
use super::input::{AHEAD_READ_BYTES, Input, READ_BYTES, Received};
use super::output::{MOST_WRITE_BYTES, Output, Written};
use super::protocol::Protocol;
use super::{CLOSE_TIMEOUT, ConnectionContext, Ending, Socket, narration};
use crate::settings::ConnectionLimits;

const LONGEST_SLEEP: Millis = Millis::new(86_400_000);

pub(super) struct Driver {
    protocol: Protocol,
    input: Input,
    heartbeat: Heartbeat,
    checks: Checks,
    timer: Pin<Box<Sleep>>,
    /// The consumer timeout or the check that the timer was set for. `None` if it needs setting.
    timer_set_for: Option<Timestamp>,
    /// Whether `input` starts with a frame that had to wait.
    is_input_waiting: bool,
    has_input_ended: bool,
    /// When the socket first refused some of the present output. [`Timestamp::NEVER`] if it has not.
    unsent_since: Timestamp,
    /// Set while each turn leaves more to do.
    busy: Option<Busy>,
    was_aside: bool,
    received: u64,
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
            is_input_waiting: !input.bytes.is_empty(),
            input,
            timer: Box::pin(tokio::time::sleep_until(now)),
            timer_set_for: None,
            has_input_ended: false,
            checks: Checks::new(),
            unsent_since: Timestamp::NEVER,
            busy: None,
            was_aside: false,
            received: 0,
            sent: 0,
        }
    }

    /// Returns once the connection has left the broker, with what is still in its buffers. Without the box, the future
    /// would hold the driver twice.
    pub(super) async fn run(mut self: Box<Self>, socket: &mut impl Socket) -> (Ending, Input, Output) {
        let ending = loop {
            match poll_fn(|context| self.poll_turn(socket, context)).await {
                // Every other connection gets its turn before this one gets another.
                Ok(()) => {
                    self.give_way_to_journal();
                    crate::allocator::pass_on_if_asked();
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
        poll_fn(|context| if self.is_admitted(context) { Poll::Ready(()) } else { Poll::Pending }).await;
        self.leave(ending)
    }

    fn leave(mut self, ending: Ending) -> (Ending, Input, Output) {
        let _turn = self.begin_turn();
        self.protocol.release();
        let connection = &mut self.protocol.connection;
        ending.log(connection.peer(), Some(&connection.client));
        let nothing = Output::new(connection.store().account());
        let input = Input::new(Vec::new(), connection.store().account());
        let output = std::mem::replace(&mut connection.output, nothing);
        // Dropping the session deletes its exclusive queues, which is work for this turn too.
        drop(self);
        (ending, input, output)
    }

    fn is_admitted(&self, context: &Context<'_>) -> bool {
        self.protocol.connection.session.vhost().lane.admits(self.was_aside, context.waker())
    }

    fn begin_turn(&self) -> Turn {
        let session = &self.protocol.connection.session;
        turn::act_in(&session.vhost().lane);
        Turn::begin(session.broker().load.connection_turn())
    }

    /// Ready if there is more to do at once.
    fn poll_turn(&mut self, socket: &mut impl Socket, context: &mut Context<'_>) -> Poll<Result<(), Ending>> {
        if !self.is_admitted(context) {
            self.busy = None;
            return Poll::Pending;
        }
        let turn = self.begin_turn();
        let has_more = self.work(socket, context).inspect_err(|_| self.busy = None)? || turn::is_spent();
        self.was_aside = turn.is_aside();
        if !has_more {
            self.busy = None;
            return Poll::Pending;
        }
        self.busy.get_or_insert_with(|| self.protocol.connection.session.broker().load.add());
        Poll::Ready(Ok(()))
    }

    /// Returns whether there is more to do at once.
    fn work(&mut self, socket: &mut impl Socket, context: &mut Context<'_>) -> Result<bool, Ending> {
        let reopened = self.protocol.begin_turn()?;
        if !reopened.is_empty() {
            self.input.bytes.splice(..0, reopened);
            self.is_input_waiting = true;
        }
        let reading = self.read(socket, context)?;
        let mut has_more = reading == Reading::MayHaveMore;
        // Now, so that the disk works during the deliveries, and goes from one batch straight on to the next.
        self.protocol.connection.store().request_sync(self.protocol.last_unconfirmed());
        if has_more {
            self.give_way_to_journal();
        }
        self.protocol.handle_events()?;
        self.protocol.send_deliveries();
        let has_timer_fired = self.timer.is_elapsed();
        self.keep_time(reading, has_timer_fired)?;
        self.protocol.prepare_to_sleep();
        has_more |= self.write(socket, context)?;
        self.account_for_memory(reading)?;
        if has_timer_fired || self.timer_set_for != Some(self.next_deadline()) {
            has_more |= self.set_timer(context).is_ready();
        }

        let connection = &self.protocol.connection;
        connection.client.bytes_received.store(self.received, Relaxed);
        connection.client.bytes_sent.store(self.sent, Relaxed);
        if self.has_input_ended && (self.protocol.is_blocked() || !self.protocol.has_unfinished_requests()) {
            return Err(Ending::socket_closed());
        }
        Ok(has_more || connection.inbox.has_events())
    }

    fn give_way_to_journal(&self) {
        if self.protocol.connection.pacing.has_journalled() {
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
            let broker = connection.session.broker();
            if self.is_input_waiting || self.has_input_ended || connection.publishing_channels > 0 {
                return Ok(Reading::Paused);
            }
            if connection.pacing.must_wait(broker.store(), &connection.waker) {
                narration::waiting(connection.peer(), 0, "the disk to catch up");
                return Ok(Reading::Paused);
            }
            let most = READ_BYTES / broker.load.divisor() as usize;
            let most = if connection.pacing.is_ahead(broker.store()) { most.min(AHEAD_READ_BYTES) } else { most };
            let Poll::Ready(most) = self.input.poll_allowance(most, &connection.waker) else {
                narration::waiting(connection.peer(), 0, "memory for a frame");
                return Ok(Reading::Paused);
            };
            let Poll::Ready(Received { len, is_full }) = self.input.poll_read(socket, context, most)? else {
                return Ok(Reading::Drained);
            };
            connection.pacing.begin_batch(broker.store());
            self.has_input_ended = len == 0;
            self.received += len as u64;
            turn::spend_on_bytes(len);
            self.handle_input()?;
            if is_full || turn::is_spent() {
                break;
            }
        }
        Ok(Reading::MayHaveMore)
    }

    fn handle_input(&mut self) -> Result<(), Ending> {
        let mut rest = &self.input.bytes[..];
        self.is_input_waiting = !self.protocol.handle_input(&mut rest)?;
        self.input.consume(self.input.bytes.len() - rest.len());
        Ok(())
    }

    /// Returns whether that has made room for more work.
    fn write(&mut self, socket: &mut impl Socket, context: &mut Context<'_>) -> Result<bool, Ending> {
        let connection = &mut self.protocol.connection;
        let had_unread_replies = connection.has_unread_replies();
        let held_too_many = connection.holds_too_many_replies();
        let piece_bytes = MOST_WRITE_BYTES / connection.session.broker().load.divisor() as usize;
        let written = connection.output.write(socket, context, piece_bytes, &mut self.sent)?;
        if written == Written::All {
            connection.delivery_bytes = 0;
            self.unsent_since = Timestamp::NEVER;
            return Ok(had_unread_replies || self.protocol.has_deliveries());
        }
        connection.delivery_bytes = connection.delivery_bytes.min(connection.output.len());
        if written == Written::Blocked {
            narration::waiting(connection.peer(), 0, "the client to read");
            self.unsent_since = self.unsent_since.min(connection.now);
        }
        if connection.now.since(self.unsent_since) >= STALL && connection.must_spool() {
            self.protocol.spool_output();
        }
        let connection = &self.protocol.connection;
        Ok(had_unread_replies && !connection.has_unread_replies()
            || held_too_many && !connection.holds_too_many_replies())
    }

    /// Charges for what the connection still holds, and sees to it that this is looked at again.
    fn account_for_memory(&mut self, reading: Reading) -> Result<(), Ending> {
        let connection = &mut self.protocol.connection;
        let now = connection.now;
        self.input.release_memory(connection.deferred_bytes + connection.unpublished_bytes);
        connection.output.release_memory();
        let holds_memory = connection.inbox.release_memory()
            || !connection.output.frames.is_empty()
            || connection.unfinished_bytes > 0
            || self.input.is_large();
        let is_short = connection.is_short_of_memory;
        if self.is_in_the_way(reading) {
            let detail = format!("the client has held memory that others need, and has stalled for {STALL_TIMEOUT} ms");
            return Err(ReplyCode::ResourceError.because(detail).into());
        }
        if self.checks.is_due(now) {
            self.protocol.check_memory();
            if holds_memory || self.protocol.waits_for_memory {
                self.checks.repeat(now, is_short);
            } else {
                self.checks.stop();
            }
        } else if holds_memory || self.protocol.waits_for_memory {
            self.checks.plan(now);
        }
        Ok(())
    }

    /// Whether the client has stalled for long with memory that others need, and that cannot move to disk.
    fn is_in_the_way(&mut self, reading: Reading) -> bool {
        let connection = &self.protocol.connection;
        if self.input.is_overdue(connection.now, reading != Reading::Paused || connection.has_unread_replies()) {
            return true;
        }
        let is_stuck = self.checks.is_due(connection.now)
            && connection.store().account().is_awaited(MemoryUse::LargeMessages)
            && connection.session.broker().alarms.resources().is_low_on_disk();
        let has_stalled = |since| connection.now.since(since) > STALL_TIMEOUT;
        is_stuck
            && (connection.output.frames.len() > LARGE_MESSAGE_BYTES && has_stalled(self.unsent_since)
                || has_stalled(self.protocol.holds_memory_since()))
    }

    fn next_deadline(&self) -> Timestamp {
        self.protocol.connection.inbox.next_timeout_check.min(self.checks.deadline())
    }

    fn keep_time(&mut self, reading: Reading, has_timer_fired: bool) -> Result<(), Ending> {
        let is_listening = reading != Reading::Paused;
        let is_hidden = !is_listening && self.protocol.is_held_by_alarm();
        let mut must_beat = self.checks.is_probe_due(self.protocol.connection.now, is_hidden);
        if has_timer_fired {
            // A client that is not read because it does not read shows that it lives by taking some of its output.
            let has_unread_replies = self.protocol.connection.has_unread_replies();
            let signs_of_life = self.received + if has_unread_replies { self.sent } else { 0 };
            match self.heartbeat.check(Instant::now(), signs_of_life, self.sent, is_listening || has_unread_replies) {
                Beat::PeerIsDead => return Err(Ending::Dropped("missed heartbeats from the client".into())),
                beat => must_beat |= beat == Beat::Send,
            }
        }
        self.protocol.check_consumer_timeouts();
        if must_beat && self.protocol.connection.output.is_empty() {
            encode::heartbeat(self.protocol.connection.out());
        }
        Ok(())
    }

    fn set_timer(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let wait = self.next_deadline().since(self.protocol.connection.now).min(LONGEST_SLEEP);
        // The broker's clock is rounded down, so without this the timer could fire just too early.
        let deadline = Instant::now() + Duration::from(wait) + Duration::from_millis(1);
        self.timer.as_mut().reset(self.heartbeat.deadline().map_or(deadline, |tick| tick.min(deadline)));
        self.timer_set_for = Some(self.next_deadline());
        self.timer.as_mut().poll(context)
    }
}
