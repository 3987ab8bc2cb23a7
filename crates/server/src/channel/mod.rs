//! A channel: frames in, in order, and what they ask for carried out.
//!
//! Publishes and settlements gather while frames keep coming for this channel, and go to the queues as one batch. When
//! a request has to wait (for a sync, a read or an alarm), the channel puts its later frames off, and the
//! connection's other channels carry on.

mod body;
mod consuming;
mod content;
mod methods;
mod publishing;

use leveret_codec::methods::basic;
use leveret_codec::methods::channel::{self, AMQPMethod as ChannelMethod};
use leveret_codec::{Control, Exception, Frame, FrameKind, Method, MethodId, Publish, ReplyCode, Settle, encode};
use leveret_core::model::names::Name;
use leveret_core::session::Session;
use leveret_core::session::confirms::Confirms;
use leveret_core::session::consuming::Consuming;
use leveret_core::session::transaction::Transaction;
use leveret_core::turn;
use leveret_store::{MemoryUse, Position, Timestamp};

use self::content::Content;
use self::publishing::{Batch, Commit};
use crate::connection::{ConnectionContext, narration};

/// With this much put off by its waiting channels, a connection is not read any further.
const MOST_DEFERRED_BYTES: usize = 64 * 1024;
/// The same while the memory for input is used up.
const FEWEST_DEFERRED_BYTES: usize = 4096;
const COMMIT: MethodId = MethodId { class: 90, method: 20 };
/// What the cheapest control methods cost of a turn.
const CONTROL_STEPS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Open,
    /// The next frame can be neither handled nor put off yet.
    InputMustWait,
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// We have sent `channel.close`, and ignore everything but the answer.
    Closing,
    Closed,
}

enum Wait {
    /// The reply may be sent when this is durable.
    Sync(Position, Box<Control>),
    Get(basic::Get),
    /// A consumer's last deliveries may be sent when this is durable, and its `basic.cancel` is then handled again.
    Cancel(Position),
    Alarm,
    /// The client is not reading its replies.
    Output,
    /// A message that has waited on disk is being put together.
    LargeMessage,
    Commit(Box<Commit>),
}

impl Wait {
    fn reason(&self) -> &'static str {
        match self {
            Self::Sync(..) | Self::Cancel(_) => "a sync",
            Self::Get(_) => "a message on disk",
            Self::Alarm => "an alarm to clear",
            Self::Output => "the client to read its replies",
            Self::LargeMessage => "memory for a message",
            Self::Commit(_) => "a commit to reach its queues",
        }
    }
}

enum Mode {
    Plain,
    Confirming(Confirms),
    /// With what the next commit will apply.
    Transactional(Box<Transaction>),
}

pub(crate) struct Channel {
    number: u16,
    phase: Phase,
    mode: Mode,
    wait: Option<Wait>,
    /// The frames that came during the wait.
    deferred: Vec<u8>,
    /// Whether it is among the connection's `waiting_channels`.
    is_listed_as_waiting: bool,
    last_declared_queue: Option<Name>,
    content: Content,
    batch: Batch,
    pub(crate) consuming: Consuming,
    /// The slots of consumers that are to be cancelled after the reply that is waiting, or the unfinished batch.
    cancellations_due: Vec<u16>,
}

pub(crate) fn misplaced(kind: FrameKind, channel: u16) -> Exception {
    ReplyCode::UnexpectedFrame.because(format!("a frame of type {} does not belong on channel {channel}", kind as u8))
}

fn may_defer(len: usize, connection: &ConnectionContext) -> bool {
    let total = connection.deferred_bytes + len;
    total <= FEWEST_DEFERRED_BYTES
        || connection.deferred_bytes < MOST_DEFERRED_BYTES
            && total <= connection.store().account().room(MemoryUse::Input)
}

/// Decodes a method, and pays for handling it.
pub(crate) fn decode(payload: &[u8]) -> Result<Method<'_>, Exception> {
    let method = turn::spend_on(payload.len() / 4, || Method::decode(payload))?;
    turn::spend(if matches!(method, Method::Control(_)) { CONTROL_STEPS } else { 1 });
    Ok(method)
}

impl Channel {
    pub(crate) fn open(session: &Session, number: u16) -> Result<Self, Exception> {
        Ok(Self {
            number,
            phase: Phase::Open,
            mode: Mode::Plain,
            wait: None,
            deferred: Vec::new(),
            is_listed_as_waiting: false,
            last_declared_queue: None,
            content: Content::default(),
            batch: Batch::default(),
            consuming: Consuming::open(session, number)?,
            cancellations_due: Vec::new(),
        })
    }

    /// Handles frames from the front of `input` for as long as they are this channel's. An error ends the connection.
    #[inline]
    pub(crate) fn handle_frames(
        &mut self,
        input: &mut &[u8],
        connection: &mut ConnectionContext,
    ) -> Result<Status, Exception> {
        let was_waiting = self.wait.is_some();
        let mut is_input_waiting = false;
        let mut is_turn_over = false;
        // A frame that cannot be parsed is left for the connection to report.
        while let Some(frame) = Frame::first(input, connection.frame_max)
            && frame.channel == self.number
            && !(self.phase == Phase::Closed && self.wait.is_none())
        {
            let (bytes, rest) = input.split_at(frame.wire_len());
            if self.batch.is_unfinished() || is_turn_over {
                is_input_waiting = true;
                break;
            } else if self.wait.is_some() || !self.deferred.is_empty() {
                is_input_waiting = !may_defer(bytes.len(), connection) || self.phase == Phase::Closed;
                if is_input_waiting {
                    break;
                }
                self.deferred.extend_from_slice(bytes);
                connection.deferred_bytes += bytes.len();
            } else {
                match self.handle_frame(frame, connection) {
                    Ok(true) => {}
                    Ok(false) => continue,
                    Err(exception) => self.fail(exception, connection)?,
                }
                // Messages go on gathering, because a batch is paid for when it is published.
                is_turn_over = self.batch.is_empty() && frame.kind == FrameKind::Method && turn::is_spent();
            }
            *input = rest;
        }
        if !self.batch.is_unfinished() {
            self.flush(connection).or_else(|exception| self.fail(exception, connection))?;
        }
        if let Some(wait) = self.wait.as_ref().filter(|_| !was_waiting) {
            narration::waiting(connection.peer(), self.number, wait.reason());
        }
        self.list_if_waiting(connection);
        Ok(if is_input_waiting { Status::InputMustWait } else { self.status() })
    }

    fn status(&self) -> Status {
        if self.phase == Phase::Closed && self.wait.is_none() { Status::Closed } else { Status::Open }
    }

    /// Returns false if the frame is to be handled after the wait that this has begun.
    #[inline(always)]
    fn handle_frame(&mut self, frame: Frame<'_>, connection: &mut ConnectionContext) -> Result<bool, Exception> {
        if self.phase != Phase::Open {
            if frame.kind == FrameKind::Method {
                self.handle_while_closing(frame.payload, connection);
            }
            return Ok(true);
        }
        match frame.kind {
            FrameKind::Body
                if self.content.is_on_disk() && connection.session.broker().alarms.resources().is_low_on_disk() =>
            {
                self.wait = Some(Wait::Alarm);
                return Ok(false);
            }
            FrameKind::Body => {
                let progress = self.content.handle_body(frame.payload, &mut self.batch, connection)?;
                self.handle_progress(progress, connection)?;
            }
            FrameKind::Header => {
                let progress = self.content.handle_header(
                    frame.payload,
                    self.consuming.reply_address(),
                    &mut self.batch,
                    connection,
                )?;
                self.handle_progress(progress, connection)?;
            }
            FrameKind::Heartbeat => return Err(misplaced(frame.kind, frame.channel)),
            // Nearly every method is a publish or an ack, and going through `Method` would be a tenth of its cost.
            FrameKind::Method
                if let Some(publish) = Publish::decode(frame.payload)
                    && !connection.session.broker().alarms.is_raised() =>
            {
                self.content.begin(&publish).map_err(|exception| exception.during(MethodId::PUBLISH))?;
            }
            FrameKind::Method if let Some(ack) = Settle::decode_ack(frame.payload) => {
                turn::spend(2);
                let settled = self.content.require_none().and_then(|()| self.handle_settle(ack));
                settled.map_err(|exception| exception.during(MethodId::ACK))?;
            }
            FrameKind::Method => {
                let method = decode(frame.payload)?;
                let id = method.id();
                return self.handle_method(method, connection).map_err(|exception| exception.during(id));
            }
        }
        Ok(true)
    }

    #[inline]
    fn handle_method(&mut self, method: Method<'_>, connection: &mut ConnectionContext) -> Result<bool, Exception> {
        self.content.require_none()?;
        let wait = match &method {
            // It gets this far only under an alarm. If that has cleared meanwhile, the frame is simply handled again.
            Method::Publish(_) => connection.session.broker().alarms.is_raised().then_some(Wait::Alarm),
            Method::Settle(settle) => return self.handle_settle(*settle).map(|()| true),
            Method::Deliver(_) => return Err(methods::unimplemented()),
            Method::Control(_) => connection.has_unread_replies().then_some(Wait::Output),
        };
        self.flush(connection).or_else(|exception| self.fail(exception, connection))?;
        if self.batch.is_unfinished() {
            return Ok(false);
        }
        let wait = wait.or_else(|| self.wait_before_cancel(&method, connection));
        match (self.phase, wait, method) {
            (Phase::Open, None, Method::Control(control)) => {
                return self.handle_control(*control, connection).map(|()| true);
            }
            (Phase::Open, wait, _) => self.wait = wait,
            // The batch has closed the channel, and the method is looked at again in that light.
            _ => {}
        }
        Ok(false)
    }

    fn handle_while_closing(&mut self, method: &[u8], connection: &mut ConnectionContext) {
        let Ok(Method::Control(control)) = decode(method) else { return };
        match *control {
            Control::Channel(ChannelMethod::CloseOk(_)) => self.phase = Phase::Closed,
            Control::Channel(ChannelMethod::Close(_)) => {
                connection.send(self.number, &Control::Channel(ChannelMethod::CloseOk(channel::CloseOk {})));
                self.phase = Phase::Closed;
            }
            _ => {}
        }
    }

    /// Publishes go first: a crash must not keep an ack and lose the publish that came before it.
    #[inline]
    fn flush(&mut self, connection: &mut ConnectionContext) -> Result<(), Exception> {
        if !self.batch.is_empty() {
            self.flush_publications(connection)?;
            if self.batch.is_unfinished() {
                return Ok(());
            }
        }
        narration::settled(connection.peer(), self.number, self.consuming.pending_settlements());
        self.consuming.flush_settlements(&connection.session, connection.now);
        if let Mode::Transactional(transaction) = &self.mode {
            transaction.report(&mut self.consuming);
        }
        Ok(())
    }

    /// Closes the channel, or passes on an exception that must close the connection.
    #[cold]
    fn fail(&mut self, exception: Exception, connection: &mut ConnectionContext) -> Result<(), Exception> {
        // What came before the fault stands, unless it holds an earlier fault.
        let exception = self.flush(connection).err().unwrap_or(exception);
        let Some(exception) = self.batch.put_off(exception) else {
            self.list_if_waiting(connection);
            return Ok(());
        };
        if exception.code.is_hard() {
            return Err(exception);
        }
        self.send_confirms(connection);
        self.release(connection);
        let peer = connection.peer();
        let user = &*connection.client.user;
        let vhost = &*connection.client.vhost;
        tracing::warn!(%peer, user, vhost, channel = self.number, reason = exception.to_string(), "channel closed");
        encode::close(connection.out(), self.number, &exception);
        self.phase = Phase::Closing;
        self.wait = None;
        Ok(())
    }

    /// Gives up everything that the channel holds. Returns when the deletions that follow from that are durable.
    pub(crate) fn release(&mut self, connection: &mut ConnectionContext) -> Position {
        let durable_at = self.consuming.cancel_all(&mut connection.outlet());
        self.content.clear(connection);
        if let Mode::Transactional(mut transaction) = std::mem::replace(&mut self.mode, Mode::Plain) {
            transaction.roll_back(&mut self.consuming);
        }
        self.consuming.release(&connection.session, connection.now);
        durable_at
    }

    /// Sends `reply` once `durable_at` is synced, and nothing else on this channel before it.
    fn reply(&mut self, reply: Control, durable_at: Position, connection: &mut ConnectionContext) {
        if durable_at <= connection.synced() {
            connection.send(self.number, &reply);
        } else {
            self.wait = Some(Wait::Sync(durable_at, Box::new(reply)));
        }
    }

    fn list_if_waiting(&mut self, connection: &mut ConnectionContext) {
        let needs_attention =
            || self.is_waiting() || self.awaited_position().is_some() || self.content.is_yielding_memory();
        if !self.is_listed_as_waiting && needs_attention() {
            self.is_listed_as_waiting = true;
            connection.waiting_channels.push(self.number);
        }
    }

    /// Sends confirms, and goes on with the frames that were put off if the wait is over.
    pub(crate) fn attend(&mut self, connection: &mut ConnectionContext) -> Result<Status, Exception> {
        self.is_listed_as_waiting = false;
        self.send_confirms(connection);
        if self.content.is_yielding_memory() {
            self.content.yield_memory(connection);
        }
        self.resume(connection).or_else(|exception| self.fail(exception, connection))?;
        for slot in std::mem::take(&mut self.cancellations_due) {
            self.revoke(slot, connection);
        }
        if self.wait.is_none() && !self.deferred.is_empty() {
            let deferred = std::mem::take(&mut self.deferred);
            let of_other_channels = connection.deferred_bytes - deferred.len();
            // With the allowance used up, a frame that must wait again stays in `rest`, and is not copied twice.
            connection.deferred_bytes = MOST_DEFERRED_BYTES;
            let mut rest = &deferred[..];
            self.handle_frames(&mut rest, connection)?;
            connection.deferred_bytes = of_other_channels + rest.len();
            self.deferred = rest.to_vec();
        }
        self.list_if_waiting(connection);
        Ok(self.status())
    }

    /// Goes on with the unfinished batch, and then with the request that is waiting.
    fn resume(&mut self, connection: &mut ConnectionContext) -> Result<(), Exception> {
        if self.batch.is_unfinished() {
            self.flush(connection)?;
        }
        match self.wait.take_if(|_| !self.batch.is_unfinished()) {
            Some(Wait::Sync(durable_at, reply)) => self.reply(*reply, durable_at, connection),
            Some(Wait::Get(get)) => self.handle_get(get, connection).map_err(|error| error.during(MethodId::GET))?,
            Some(Wait::Cancel(position)) if position > connection.synced() => self.wait = Some(Wait::Cancel(position)),
            Some(Wait::LargeMessage) => {
                self.take_large_message(connection)?;
                self.flush(connection)?;
            }
            Some(Wait::Commit(commit)) => {
                self.continue_commit(*commit, connection).map_err(|error| error.during(COMMIT))?
            }
            Some(Wait::Alarm | Wait::Output | Wait::Cancel(_)) | None => {}
        }
        Ok(())
    }

    /// Gives up memory that others need, or takes what it has waited for. Returns whether it still waits.
    pub(crate) fn check_memory(&mut self, connection: &mut ConnectionContext) -> bool {
        self.content.yield_memory(connection);
        self.list_if_waiting(connection);
        self.consuming.resume_starved(connection.now);
        self.consuming.waits_for_memory()
    }

    /// Frames that came after the channel's end, for a new channel with the same number.
    pub(crate) fn into_leftovers(self, connection: &mut ConnectionContext) -> Vec<u8> {
        connection.deferred_bytes -= self.deferred.len();
        self.deferred
    }

    pub(crate) fn deferred_bytes(&self) -> usize {
        self.deferred.len()
    }

    pub(crate) fn unfinished_bytes(&self) -> u64 {
        self.content.unfinished_bytes()
    }

    pub(crate) fn holds_memory_since(&self) -> Option<Timestamp> {
        self.content.holds_memory_since()
    }

    pub(crate) fn unpublished_bytes(&self) -> usize {
        self.content.unpublished_bytes() + self.batch.unpublished_bytes()
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.wait.is_some() || self.batch.is_unfinished() || !self.deferred.is_empty()
    }

    pub(crate) fn is_held_by_alarm(&self) -> bool {
        matches!(self.wait, Some(Wait::Alarm))
    }

    /// The next sync that lets this channel say something.
    pub(crate) fn awaited_position(&self) -> Option<Position> {
        let reply =
            if let Some(Wait::Sync(position, _) | Wait::Cancel(position)) = self.wait { Some(position) } else { None };
        self.confirms().and_then(Confirms::first_position).into_iter().chain(reply).min()
    }

    pub(crate) fn last_unconfirmed(&self) -> Position {
        self.confirms().map(Confirms::last_position).unwrap_or_default()
    }

    fn confirms(&self) -> Option<&Confirms> {
        if let Mode::Confirming(confirms) = &self.mode { Some(confirms) } else { None }
    }
}
