//! An open connection's logic: bytes and mail in, bytes out. It does no I/O.

use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use leveret_codec::methods::channel::{self, AMQPMethod as ChannelMethod};
use leveret_codec::methods::connection::{self, AMQPMethod as Connection};
use leveret_codec::{Control, Exception, Frame, FrameKind, Method, ReplyCode};
use leveret_core::{Event, Mailbox, NEVER, Position};

use super::Ending;
use super::handshake::has_capability;
use super::link::Link;
use crate::channel::{Channel, Status};

/// Deliveries are encoded until the output is this large.
const OUTPUT_BATCH_BYTES: usize = 256 * 1024;

/// With a mailbox's worth held back for a sync, no more is taken.
fn waits_for_disk(link: &Link) -> bool {
    link.unsynced.iter().map(|run| run.bytes).sum::<usize>() >= Mailbox::CAPACITY_BYTES
}

pub(super) struct Protocol {
    pub(super) link: Link,
    channels: HashMap<u16, Box<Channel>>,
    /// Whether the client has been sent `connection.blocked`, or would have been if it understood it.
    is_blocked: bool,
}

impl Protocol {
    pub(super) fn new(link: Link) -> Self {
        Self { link, channels: HashMap::default(), is_blocked: false }
    }

    /// Handles frames from the front of `input`. Returns false if it stopped at one that must wait.
    pub(super) fn handle_input(&mut self, input: &mut &[u8]) -> Result<bool, Ending> {
        while let Some(frame) = Frame::parse(input, self.link.frame_max)? {
            if self.link.is_choked() {
                return Ok(false);
            }
            if let Some(channel) = self.channels.get_mut(&frame.channel) {
                match channel.handle_frames(input, &mut self.link)? {
                    Status::Open => {}
                    Status::Stalled => return Ok(false),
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
            (FrameKind::Method, _) => Method::decode(frame.payload)?,
            (FrameKind::Heartbeat, _) | (_, 0) => {
                return Err(crate::channel::misplaced(frame.kind, frame.channel).into());
            }
            _ => return Err(ReplyCode::ChannelError.because("expected 'channel.open'").into()),
        };
        let control = if let Method::Control(control) = &method { Some(&**control) } else { None };
        let handled = match (frame.channel, control) {
            // What the client sent before its close is carried out first.
            (0, Some(Control::Connection(Connection::Close(_)))) if self.has_unfinished_requests() => return Ok(false),
            (0, Some(Control::Connection(Connection::Close(close)))) => {
                return Err(Ending::by_client(close).acknowledged());
            }
            // Passwords do not expire, so there is nothing to renew.
            (0, Some(Control::Connection(Connection::UpdateSecret(_)))) => {
                self.link.send(0, &Control::Connection(Connection::UpdateSecretOk(connection::UpdateSecretOk {})));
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
        let (open, most) = (self.channels.len(), self.link.session.client().details.channel_max);
        if most != 0 && open >= most.into() {
            let detail = format!("number of channels opened ({open}) has reached the negotiated channel_max ({most})");
            return Err(ReplyCode::NotAllowed.because(detail));
        }
        self.channels.insert(number, Box::new(Channel::new(self.link.session.open_channel(number)?)));
        self.link.send(number, &Control::Channel(ChannelMethod::OpenOk(channel::OpenOk {})));
        Ok(())
    }

    /// Whether a channel is waiting for the disk, or for an alarm to clear, before it can go on.
    pub(super) fn has_unfinished_requests(&self) -> bool {
        self.watched().any(Channel::is_waiting)
    }

    fn watched(&self) -> impl Iterator<Item = &Channel> {
        self.link.watched.iter().filter_map(|number| self.channels.get(number)).map(|channel| &**channel)
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// When everything that has been published can be confirmed.
    pub(super) fn last_unconfirmed(&self) -> Position {
        self.watched().map(Channel::last_unconfirmed).max().unwrap_or_default()
    }

    /// Lets channels send the confirms that have become durable, and go on if their wait is over.
    ///
    /// Returns frames that were set aside by a channel that has now closed, to be handled as new input.
    pub(super) fn attend_to_channels(&mut self) -> Result<Vec<u8>, Ending> {
        let mut reopened = Vec::new();
        for number in std::mem::take(&mut self.link.watched) {
            let Some(channel) = self.channels.get_mut(&number) else { continue };
            if channel.attend(&mut self.link)? == Status::Closed {
                let leftovers = self.channels.remove(&number).map(|channel| channel.into_leftovers(&mut self.link));
                reopened.extend(leftovers.unwrap_or_default());
            }
        }
        Ok(reopened)
    }

    /// Asks to be woken for what the channels wait for, and tells the client when it is held by an alarm.
    pub(super) fn prepare_to_sleep(&mut self) {
        let deliveries = self.link.unsynced.iter().map(|run| run.durable_at);
        if let Some(position) = self.watched().filter_map(Channel::awaited_position).chain(deliveries).min() {
            self.link.await_sync(position);
        }
        let is_blocked = self.watched().any(Channel::is_held_by_alarm);
        if std::mem::replace(&mut self.is_blocked, is_blocked) == is_blocked {
            return;
        }
        let (client, shortage) = (self.link.session.client(), self.link.session.broker().alarms.resources().shortage());
        client.is_blocked.store(is_blocked, Relaxed);
        if has_capability(&client.details.properties, "connection.blocked") {
            let blocked = Connection::Blocked(connection::Blocked { reason: shortage.unwrap_or_default().into() });
            let notice = if is_blocked { blocked } else { Connection::Unblocked(connection::Unblocked {}) };
            self.link.send(0, &Control::Connection(notice));
        }
    }

    pub(super) fn handle_events(&mut self) -> Result<(), Ending> {
        if self.link.session.client().mailbox.has_events() {
            self.link.collect_mail(false);
        }
        while let Some(event) = self.link.events.pop_front() {
            match event {
                Event::Close(exception) => return Err(exception.into()),
                Event::Cancelled(consumer) => {
                    self.channels
                        .get_mut(&consumer.channel)
                        .into_iter()
                        .for_each(|channel| channel.handle_queue_gone(consumer.slot, &mut self.link));
                }
                Event::PermissionsChanged => {
                    self.channels.values_mut().for_each(|channel| channel.revoke_forbidden(&mut self.link))
                }
                Event::AlarmsChanged => {}
            }
        }
        Ok(())
    }

    /// Whether [`Self::send_deliveries`] has something to do.
    pub(super) fn has_mail(&self) -> bool {
        let link = &self.link;
        let wants_more = !link.starved.is_empty() || link.session.client().mailbox.has_deliveries();
        !link.runs.is_empty()
            || link.unsynced.iter().any(|run| run.durable_at <= link.synced())
            || wants_more && !waits_for_disk(link)
    }

    /// Encodes deliveries, while the output has room.
    pub(super) fn send_deliveries(&mut self) {
        let start = self.link.output.frames.len();
        if start >= OUTPUT_BATCH_BYTES || !self.has_mail() {
            return;
        }
        let link = &mut self.link;
        link.output.expect_much();
        // Read once, so that a run cannot overtake an earlier one that has just been held back.
        let synced = link.synced();
        while let Some(run) = link.unsynced.pop() {
            link.runs.push_front(run);
        }
        while link.output.frames.len() < OUTPUT_BATCH_BYTES {
            if let Some(run) = link.runs.pop_front() {
                let is_behind_another = || link.unsynced.iter().any(|held| held.consumer() == run.consumer());
                if run.durable_at > synced || is_behind_another() {
                    link.unsynced.push(run);
                } else if let Some(channel) = run.consumer().and_then(|id| self.channels.get_mut(&id.channel)) {
                    channel.deliver(run.deliveries, link);
                }
            } else if waits_for_disk(link) {
                break;
            } else if link.session.client().mailbox.has_deliveries() {
                link.collect_mail(true);
            } else if link.starved.is_empty() {
                break;
            } else {
                // In the order they ran out, so that one deep queue cannot keep the mailbox to itself.
                for consumer in std::mem::take(&mut link.starved) {
                    self.channels
                        .get(&consumer.channel)
                        .into_iter()
                        .for_each(|channel| channel.resume_consumer(consumer.slot, link.now));
                }
            }
        }
        link.delivery_bytes += link.output.frames.len() - start;
    }

    pub(super) fn check_consumer_timeouts(&mut self) {
        if self.link.timeout_check <= self.link.now {
            self.link.timeout_check = NEVER;
            self.channels.values_mut().for_each(|channel| channel.check_timeouts(&mut self.link));
        }
    }

    /// Sends the confirms that are durable by now.
    pub(super) fn send_last_confirms(&mut self) {
        self.channels.values_mut().for_each(|channel| channel.send_confirms(&mut self.link));
    }

    /// Cancels every consumer, and then requeues what is unsettled, so that none of it comes straight back.
    pub(super) fn release(&mut self) {
        self.channels.values_mut().for_each(|channel| _ = channel.cancel_all(&mut self.link));
        self.channels.drain().for_each(|(_, mut channel)| _ = channel.release(&mut self.link));
    }
}

/// Runs even if the connection's task is cancelled.
impl Drop for Protocol {
    fn drop(&mut self) {
        self.release();
    }
}
