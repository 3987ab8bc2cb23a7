//! An open connection's logic: bytes and mail in, bytes out. It does no I/O.

use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use leveret_codec::methods::channel::{self, AMQPMethod as ChannelMethod};
use leveret_codec::methods::connection::{AMQPMethod as Connection, Blocked, Unblocked, UpdateSecretOk};
use leveret_codec::{Control, Exception, Frame, FrameKind, Method, ReplyCode};
use leveret_core::runtime::mailbox::{DeliveryBatch, Event};
use leveret_core::session::inbox::Incoming;
use leveret_core::turn::{self, Slice};
use leveret_store::{Position, Timestamp};

use super::handshake::has_capability;
use super::pool::SMALL_BYTES;
use super::{ConnectionContext, Ending, narration};
use crate::channel::{Channel, Status};

/// Deliveries are encoded until the output is this large.
const OUTPUT_BATCH_BYTES: usize = 256 * 1024;

pub(super) struct Protocol {
    pub(super) connection: ConnectionContext,
    channels: HashMap<u16, Box<Channel>>,
    /// Whether the client has been sent `connection.blocked`, or would have been if it understood it.
    is_blocked: bool,
    /// Whether [`Self::check_memory`] may have consumers to resume.
    pub(super) waits_for_memory: bool,
}

impl Protocol {
    pub(super) fn new(connection: ConnectionContext) -> Self {
        Self { connection, channels: HashMap::default(), is_blocked: false, waits_for_memory: false }
    }

    /// Handles frames from the front of `input`. Returns false if it stopped at one that must wait.
    pub(super) fn handle_input(&mut self, input: &mut &[u8]) -> Result<bool, Ending> {
        let len_at_start = input.len();
        while let Some(frame) = Frame::parse(input, self.connection.frame_max)? {
            let is_turn_over = turn::is_spent() && input.len() < len_at_start;
            if is_turn_over || self.connection.publishing_channels > 0 || self.connection.has_unread_replies() {
                return Ok(false);
            }
            turn::spend(2);
            if let Some(channel) = self.channels.get_mut(&frame.channel) {
                match channel.handle_frames(input, &mut self.connection)? {
                    Status::Open => {}
                    Status::InputMustWait => return Ok(false),
                    Status::Closed => drop(self.channels.remove(&frame.channel)),
                }
            } else if self.handle_connection_frame(frame)? {
                *input = &input[frame.wire_len()..];
            } else {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A frame for channel 0, or for a channel that is not open. Returns false if it must wait.
    fn handle_connection_frame(&mut self, frame: Frame<'_>) -> Result<bool, Ending> {
        let method = match (frame.kind, frame.channel) {
            (FrameKind::Heartbeat, 0) => return Ok(true),
            (FrameKind::Method, _) => crate::channel::decode(frame.payload)?,
            (FrameKind::Heartbeat, _) | (_, 0) => {
                return Err(crate::channel::misplaced(frame.kind, frame.channel).into());
            }
            _ => return Err(ReplyCode::ChannelError.because("expected 'channel.open'").into()),
        };
        let control = if let Method::Control(control) = &method { Some(&**control) } else { None };
        if let Some(control) = control {
            narration::received(self.connection.peer(), frame.channel, control);
        }
        let handled = match (frame.channel, control) {
            // What the client sent before its close is carried out first.
            (0, Some(Control::Connection(Connection::Close(_)))) if self.has_unfinished_requests() => return Ok(false),
            (0, Some(Control::Connection(Connection::Close(close)))) => {
                return Err(Ending::by_client(close).acknowledged());
            }
            // Passwords do not expire, so there is nothing to renew.
            (0, Some(Control::Connection(Connection::UpdateSecret(_)))) => {
                self.connection.send(0, &Control::Connection(Connection::UpdateSecretOk(UpdateSecretOk {})));
                Ok(())
            }
            (0, _) => Err(ReplyCode::ChannelError.because("unexpected method in connection state running")),
            (number, Some(Control::Channel(ChannelMethod::Open(_)))) => self.open_channel(number),
            // Both sides closed the channel at once, and this answers our close.
            (_, Some(Control::Channel(ChannelMethod::CloseOk(_)))) => Ok(()),
            _ => Err(ReplyCode::ChannelError.because("expected 'channel.open'")),
        };
        handled.map(|()| true).map_err(|error| error.during(method.id()).into())
    }

    fn open_channel(&mut self, number: u16) -> Result<(), Exception> {
        let open = self.channels.len();
        let most = self.connection.client.details.channel_max;
        if most != 0 && open >= most.into() {
            let detail = format!("number of channels opened ({open}) has reached the negotiated channel_max ({most})");
            return Err(ReplyCode::NotAllowed.because(detail));
        }
        self.channels.insert(number, Box::new(Channel::open(&self.connection.session, number)?));
        self.connection.send(number, &Control::Channel(ChannelMethod::OpenOk(channel::OpenOk {})));
        Ok(())
    }

    /// Whether a channel is waiting for the disk, or for an alarm to clear, before it can go on.
    pub(super) fn has_unfinished_requests(&self) -> bool {
        self.waiting_channels().any(Channel::is_waiting)
    }

    fn waiting_channels(&self) -> impl Iterator<Item = &Channel> {
        self.connection.waiting_channels.iter().filter_map(|number| self.channels.get(number)).map(|channel| &**channel)
    }

    pub(super) fn is_held_by_alarm(&self) -> bool {
        self.waiting_channels().any(Channel::is_held_by_alarm)
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// When everything that has been published can be confirmed.
    pub(super) fn last_unconfirmed(&self) -> Position {
        self.waiting_channels().map(Channel::last_unconfirmed).max().unwrap_or_default()
    }

    /// Reads the clock and the mailbox. Channels then send the confirms that have become durable, and go on if their
    /// wait is over.
    ///
    /// Returns frames that were put off by a channel that has now closed, to be handled as new input.
    pub(super) fn begin_turn(&mut self) -> Result<Vec<u8>, Ending> {
        self.connection.now = self.connection.session.broker().now();
        self.connection.is_short_of_memory = self.connection.store().account().is_short();
        self.handle_events()?;
        let mut reopened = Vec::new();
        for number in std::mem::take(&mut self.connection.waiting_channels) {
            let Some(channel) = self.channels.get_mut(&number) else { continue };
            turn::spend(2);
            if channel.attend(&mut self.connection)? == Status::Closed {
                let leftovers =
                    self.channels.remove(&number).map(|channel| channel.into_leftovers(&mut self.connection));
                reopened.extend(leftovers.unwrap_or_default());
            }
        }
        Ok(reopened)
    }

    /// Asks to be woken for what the channels wait for, and tells the client when it is held by an alarm.
    pub(super) fn prepare_to_sleep(&mut self) {
        self.check_totals();
        let deliveries = self.connection.inbox.awaited_position();
        if let Some(position) = self.waiting_channels().filter_map(Channel::awaited_position).chain(deliveries).min() {
            self.connection.await_sync(position);
        }
        let is_blocked = self.is_held_by_alarm();
        if std::mem::replace(&mut self.is_blocked, is_blocked) == is_blocked {
            return;
        }
        let client = &self.connection.client;
        let shortage = self.connection.session.broker().alarms.resources().shortage();
        client.is_blocked.store(is_blocked, Relaxed);
        if has_capability(&client.details.properties, "connection.blocked") {
            let blocked = Connection::Blocked(Blocked { reason: shortage.unwrap_or_default().into() });
            let notice = if is_blocked { blocked } else { Connection::Unblocked(Unblocked {}) };
            self.connection.send(0, &Control::Connection(notice));
        }
    }

    /// The connection's totals are the sums of its channels'. With many channels this would slow a debug build down.
    fn check_totals(&self) {
        if cfg!(debug_assertions) && self.channels.len() <= 16 {
            let channels = || self.channels.values();
            assert_eq!(self.connection.deferred_bytes, channels().map(|own| own.deferred_bytes()).sum::<usize>());
            assert_eq!(self.connection.unfinished_bytes, channels().map(|own| own.unfinished_bytes()).sum::<u64>());
            assert_eq!(self.connection.unpublished_bytes, channels().map(|own| own.unpublished_bytes()).sum::<usize>());
        }
    }

    pub(super) fn handle_events(&mut self) -> Result<(), Ending> {
        let slice = Slice::usual();
        while !slice.is_over()
            && let Some(event) = self.connection.inbox.next_event()
        {
            turn::spend(10);
            match event {
                Event::Close(exception) => return Err(exception.into()),
                Event::Cancelled(consumer) => {
                    if let Some(channel) = self.channels.get_mut(&consumer.channel)
                        && channel.consuming.has_lost_queue(consumer.slot)
                    {
                        channel.revoke(consumer.slot, &mut self.connection);
                    }
                }
                Event::PermissionsChanged => {
                    for channel in self.channels.values_mut() {
                        channel.revoke_forbidden(&mut self.connection);
                    }
                }
                // Being woken is enough, as each turn looks at the alarms.
                Event::AlarmsChanged => {}
            }
        }
        Ok(())
    }

    /// Whether [`Self::send_deliveries`] has something to do.
    pub(super) fn has_deliveries(&self) -> bool {
        self.connection.inbox.has_deliveries(self.connection.synced())
    }

    /// Encodes deliveries, while the output has room.
    pub(super) fn send_deliveries(&mut self) {
        let start = self.connection.output.len();
        let batch_bytes = if self.connection.is_short_of_memory { SMALL_BYTES } else { OUTPUT_BATCH_BYTES };
        if start >= batch_bytes || !self.has_deliveries() {
            return;
        }
        let connection = &mut self.connection;
        if !connection.is_short_of_memory {
            connection.output.reserve_for_deliveries();
        }
        let synced = connection.synced();
        // Deliveries get their share of a turn that publishing has used up.
        let slice = Slice::divided_by(connection.session.broker().load.divisor());
        connection.inbox.begin_round();
        while connection.output.len() < batch_bytes
            && !slice.is_over()
            && let Some(incoming) = connection.inbox.next(synced)
        {
            match incoming {
                Incoming::Deliveries(batch) => deliver(&mut self.channels, batch, connection),
                Incoming::Stalled(consumer) => {
                    turn::spend(4);
                    if let Some(channel) = self.channels.get_mut(&consumer.channel) {
                        channel.consuming.resume(consumer, connection.now);
                        self.waits_for_memory |= channel.consuming.waits_for_memory();
                    }
                }
            }
        }
        connection.delivery_bytes += connection.output.len() - start;
    }

    /// Moves the output to disk, and then the deliveries that wait behind it. The mailbox stays as full as it was, so
    /// queues add no more.
    pub(super) fn spool_output(&mut self) {
        let connection = &mut self.connection;
        let synced = connection.synced();
        connection.inbox.collect();
        connection.inbox.begin_round();
        while connection.output.move_to_spool(connection.session.broker().store(), &connection.waker)
            && !turn::is_spent()
            && let Some(batch) = connection.inbox.next_collected(synced)
        {
            deliver(&mut self.channels, batch, connection);
            connection.delivery_bytes += connection.output.frames.len();
        }
    }

    /// When the oldest message was begun that is incomplete and large, and in memory.
    pub(super) fn holds_memory_since(&self) -> Timestamp {
        self.channels.values().filter_map(|channel| channel.holds_memory_since()).min().unwrap_or(Timestamp::NEVER)
    }

    /// Lets each channel give up memory that others need, or take what it has waited for.
    pub(super) fn check_memory(&mut self) {
        self.waits_for_memory = false;
        for channel in self.channels.values_mut() {
            turn::spend(1);
            self.waits_for_memory |= channel.check_memory(&mut self.connection);
        }
    }

    pub(super) fn check_consumer_timeouts(&mut self) {
        if self.connection.inbox.next_timeout_check <= self.connection.now {
            self.connection.inbox.next_timeout_check = Timestamp::NEVER;
            for channel in self.channels.values_mut() {
                channel.check_timeouts(&mut self.connection);
            }
        }
    }

    /// Sends the confirms that are durable by now.
    pub(super) fn send_last_confirms(&mut self) {
        for channel in self.channels.values_mut() {
            channel.send_confirms(&mut self.connection);
        }
    }

    /// Cancels every consumer, and then requeues what is unsettled, so that none of it comes straight back.
    pub(super) fn release(&mut self) {
        for channel in self.channels.values_mut() {
            channel.abandon_batch(&mut self.connection);
            channel.consuming.cancel_all(&mut self.connection.outlet());
        }
        for (_, mut channel) in self.channels.drain() {
            channel.release(&mut self.connection);
        }
    }
}

#[inline]
fn deliver(channels: &mut HashMap<u16, Box<Channel>>, batch: DeliveryBatch, connection: &mut ConnectionContext) {
    if let Some(channel) = batch.consumer().and_then(|id| channels.get_mut(&id.channel)) {
        channel.deliver(batch, connection);
    }
}

/// Runs even if the connection's task is cancelled.
impl Drop for Protocol {
    fn drop(&mut self) {
        self.release();
    }
}
