//! A channel: frames in, in order, and what they ask for carried out.
//!
//! Publishes and settlements gather while frames keep coming for this channel, and go to the queues as one batch. When
//! a request has to wait (for a sync, a read or an alarm), the channel sets its later frames aside, and the
//! connection's other channels carry on.

mod confirms;
mod consuming;
mod methods;
mod publishing;
mod settling;
mod unacked;

use std::sync::Arc;

use leveret_codec::methods::basic;
use leveret_codec::methods::channel::{self, AMQPMethod as ChannelMethod};
use leveret_codec::{Control, Exception, Frame, FrameKind, Method, MethodId, Publish, ReplyCode, encode};
use leveret_core::{ChannelHandle, Name, Position, Publication, ReplyAddress, Transaction};

use self::confirms::Confirms;
use self::consuming::Sources;
use self::publishing::Content;
use self::settling::Settled;
use self::unacked::Unacked;
use crate::connection::Link;

/// With this much set aside by its waiting channels, a connection is not read any further.
const MOST_PARKED_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Open,
    /// The next frame can be neither handled nor set aside yet.
    Stalled,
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
}

enum Mode {
    Plain,
    Confirming(Confirms),
    /// With what the next commit will apply.
    Transactional(Box<Uncommitted>),
}

#[derive(Default)]
struct Uncommitted {
    publishes: Transaction,
    mandatory: Vec<bool>,
    settlements: Vec<Settled>,
}

pub(crate) struct Channel {
    handle: Arc<ChannelHandle>,
    number: u16,
    phase: Phase,
    mode: Mode,
    wait: Option<Wait>,
    parked: Vec<u8>,
    is_watched: bool,
    last_declared_queue: Option<Name>,

    content: Content,
    /// The current batch, and for each message whether it is mandatory.
    publications: Vec<Publication>,
    mandatory: Vec<bool>,
    settlements: Vec<Settled>,

    sources: Sources,
    /// Consumers whose queue is gone, to be cancelled after the reply that is waiting.
    orphans: Vec<u16>,
    unacked: Unacked,
    reply_consumer: Option<(Name, ReplyAddress)>,
}

pub(crate) fn misplaced(kind: FrameKind, channel: u16) -> Exception {
    ReplyCode::UnexpectedFrame.because(format!("a frame of type {} does not belong on channel {channel}", kind as u8))
}

impl Channel {
    pub(crate) fn new(handle: Arc<ChannelHandle>) -> Self {
        Self {
            number: handle.number,
            handle,
            phase: Phase::Open,
            mode: Mode::Plain,
            wait: None,
            parked: Vec::new(),
            is_watched: false,
            last_declared_queue: None,
            content: Content::default(),
            publications: Vec::new(),
            mandatory: Vec::new(),
            settlements: Vec::new(),
            sources: Sources::default(),
            orphans: Vec::new(),
            unacked: Unacked::default(),
            reply_consumer: None,
        }
    }

    /// Handles frames from the front of `input` for as long as they are this channel's. An error ends the connection.
    #[inline]
    pub(crate) fn handle_frames(&mut self, input: &mut &[u8], link: &mut Link) -> Result<Status, Exception> {
        let mut is_stalled = false;
        // A frame that cannot be parsed is left for the connection to report.
        while let Some(frame) = Frame::first(input, link.frame_max)
            && frame.channel == self.number
            && !(self.phase == Phase::Closed && self.wait.is_none())
        {
            let (bytes, rest) = input.split_at(frame.wire_len());
            if self.wait.is_some() {
                is_stalled = link.parked_bytes >= MOST_PARKED_BYTES || self.phase == Phase::Closed;
                if is_stalled {
                    break;
                }
                self.parked.extend_from_slice(bytes);
                link.parked_bytes += bytes.len();
            } else {
                match self.handle_frame(frame, link) {
                    Ok(true) => {}
                    Ok(false) => continue,
                    Err(exception) => self.fail(exception, link)?,
                }
            }
            *input = rest;
        }
        self.flush(link).or_else(|exception| self.fail(exception, link))?;
        self.watch(link);
        Ok(if is_stalled { Status::Stalled } else { self.status() })
    }

    fn status(&self) -> Status {
        if self.phase == Phase::Closed && self.wait.is_none() { Status::Closed } else { Status::Open }
    }

    /// Returns false if the frame is to be handled after the wait that this has begun.
    #[inline(always)]
    fn handle_frame(&mut self, frame: Frame<'_>, link: &mut Link) -> Result<bool, Exception> {
        if self.phase != Phase::Open {
            if frame.kind == FrameKind::Method {
                self.handle_while_closing(frame.payload, link);
            }
            return Ok(true);
        }
        match frame.kind {
            FrameKind::Body => self.handle_body(frame.payload, link)?,
            FrameKind::Header => self.handle_header(frame.payload, link)?,
            FrameKind::Heartbeat => return Err(misplaced(frame.kind, frame.channel)),
            // Nearly every method is a publish, and going through `Method` would be a tenth of its cost.
            FrameKind::Method
                if let Some(publish) = Publish::decode(frame.payload)
                    && !link.session.broker().alarms.is_raised() =>
            {
                self.content.begin(&publish).map_err(|exception| exception.during(MethodId::PUBLISH))?;
            }
            FrameKind::Method => {
                let method = Method::decode(frame.payload)?;
                let id = method.id();
                return self.handle_method(method, link).map_err(|exception| exception.during(id));
            }
        }
        Ok(true)
    }

    #[inline]
    fn handle_method(&mut self, method: Method<'_>, link: &mut Link) -> Result<bool, Exception> {
        self.content.require_none()?;
        let wait = match &method {
            // It gets this far only under an alarm. If that has cleared meanwhile, the frame is simply handled again.
            Method::Publish(_) => link.session.broker().alarms.is_raised().then_some(Wait::Alarm),
            Method::Settle(settle) => return self.handle_settle(*settle).map(|()| true),
            Method::Deliver(_) => return Err(methods::unimplemented()),
            Method::Control(_) => link.is_choked().then_some(Wait::Output),
        };
        self.flush(link).or_else(|exception| self.fail(exception, link))?;
        let wait = wait.or_else(|| self.wait_before_cancel(&method, link));
        match (self.phase, wait, method) {
            (Phase::Open, None, Method::Control(control)) => return self.handle_control(*control, link).map(|()| true),
            (Phase::Open, wait, _) => self.wait = wait,
            // The batch has closed the channel, and the method is looked at again in that light.
            _ => {}
        }
        Ok(false)
    }

    fn handle_while_closing(&mut self, method: &[u8], link: &mut Link) {
        let Ok(Method::Control(control)) = Method::decode(method) else { return };
        match *control {
            Control::Channel(ChannelMethod::CloseOk(_)) => self.phase = Phase::Closed,
            Control::Channel(ChannelMethod::Close(_)) => {
                link.send(self.number, &Control::Channel(ChannelMethod::CloseOk(channel::CloseOk {})));
                self.phase = Phase::Closed;
            }
            _ => {}
        }
    }

    /// Publishes go first: a crash must not keep an ack and lose the publish that came before it.
    #[inline]
    fn flush(&mut self, link: &mut Link) -> Result<(), Exception> {
        if !self.publications.is_empty() {
            self.flush_publications(link).map_err(|exception| exception.during(MethodId::PUBLISH))?;
        }
        if !self.settlements.is_empty() {
            self.flush_settlements(link);
        }
        self.report_uncommitted();
        Ok(())
    }

    /// Closes the channel, or passes on an exception that must close the connection.
    #[cold]
    fn fail(&mut self, exception: Exception, link: &mut Link) -> Result<(), Exception> {
        // What came before the fault stands, unless it holds an earlier fault.
        let exception = self.flush(link).err().unwrap_or(exception);
        if exception.code.is_hard() {
            return Err(exception);
        }
        self.send_confirms(link);
        self.release(link);
        let client = &self.handle.client;
        let (peer, user, vhost) = (client.details.peer, &*client.user.name, &*client.vhost);
        tracing::warn!(%peer, user, vhost, channel = self.number, reason = exception.to_string(), "channel closed");
        encode::close(link.out(), self.number, &exception);
        (self.phase, self.wait) = (Phase::Closing, None);
        Ok(())
    }

    /// Gives up everything that the channel holds. Returns when the deletions that follow from that are durable.
    pub(crate) fn release(&mut self, link: &mut Link) -> Position {
        let durable_at = self.cancel_all(link);
        self.content.abandon(link);
        self.roll_back();
        self.mode = Mode::Plain;
        self.requeue_all(link);
        link.session.close_channel(self.number);
        durable_at
    }

    /// Sends `reply` once `durable_at` is synced, and nothing else on this channel before it.
    fn reply(&mut self, reply: Control, durable_at: Position, link: &mut Link) {
        if durable_at <= link.synced() {
            link.send(self.number, &reply);
        } else {
            self.wait = Some(Wait::Sync(durable_at, Box::new(reply)));
        }
    }

    fn watch(&mut self, link: &mut Link) {
        if !self.is_watched && (self.wait.is_some() || self.awaited_position().is_some()) {
            self.is_watched = true;
            link.watched.push(self.number);
        }
    }

    /// Sends confirms, and goes on with the frames that were set aside if the wait is over.
    pub(crate) fn attend(&mut self, link: &mut Link) -> Result<Status, Exception> {
        self.is_watched = false;
        self.send_confirms(link);
        match self.wait.take() {
            Some(Wait::Sync(durable_at, reply)) => self.reply(*reply, durable_at, link),
            Some(Wait::Get(get)) => {
                self.handle_get(get, link).or_else(|exception| self.fail(exception.during(MethodId::GET), link))?
            }
            Some(Wait::Cancel(position)) if position > link.synced() => self.wait = Some(Wait::Cancel(position)),
            Some(Wait::Alarm | Wait::Output | Wait::Cancel(_)) | None => {}
        }
        std::mem::take(&mut self.orphans).into_iter().for_each(|slot| self.handle_queue_gone(slot, link));
        if self.wait.is_none() && !self.parked.is_empty() {
            let parked = std::mem::take(&mut self.parked);
            // The frames are within the limit already, so any that must wait again are kept as they are.
            let (mut rest, others) =
                (&parked[..], std::mem::replace(&mut link.parked_bytes, MOST_PARKED_BYTES) - parked.len());
            self.handle_frames(&mut rest, link)?;
            link.parked_bytes = others + rest.len();
            self.parked = rest.to_vec();
        }
        self.watch(link);
        Ok(self.status())
    }

    /// Frames that came after the channel's end, for a new channel with the same number.
    pub(crate) fn into_leftovers(self, link: &mut Link) -> Vec<u8> {
        link.parked_bytes -= self.parked.len();
        self.parked
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.wait.is_some()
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
