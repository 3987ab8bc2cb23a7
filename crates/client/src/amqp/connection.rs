//! The protocol of one connection, with no I/O and no clock.

use std::time::Instant;

use leveret_codec::methods::{channel, confirm, connection};
use leveret_codec::{Control, Frame, FrameKind, PROTOCOL_HEADER, Publish, Settle, encode};

use super::channel::Channel;
use super::handshake::{Handshake, Progress};
use super::heartbeat::Heartbeat;
use super::input::Input;
use super::{Confirms, Error, Event, EventKind, Options, Scope};
use crate::method;

/// A client's side of a connection. A driver repeats these steps, blocking or not:
///
/// 1. Write [`output`](Self::output) to the socket, and call [`note_written`](Self::note_written).
/// 2. Read into [`input_space`](Self::input_space), and call [`note_read`](Self::note_read).
/// 3. Call [`next_event`](Self::next_event) until it gives `None`.
/// 4. Call [`check_heartbeats`](Self::check_heartbeats), and sleep no longer than it says.
///
/// The handshake runs by itself, and ends with [`EventKind::Opened`]. Nothing may be sent before that.
pub struct Connection {
    input: Input,
    state: State,
}

/// Everything but the input, so that it can change while an event borrows from the input.
struct State {
    /// The driver bounds it, by writing it out before it takes more from its caller.
    output: Vec<u8>,
    /// `None` once the connection is open.
    handshake: Option<Box<Handshake>>,
    /// By number, with `None` for a channel that is not open. Channel 0 is the connection's own.
    channels: Vec<Option<Channel>>,
    heartbeat: Heartbeat,
    frame_max: u32,
    is_closed: bool,
}

impl Connection {
    /// A connection whose output is the protocol header.
    pub fn new(options: Options) -> Self {
        let state = State {
            output: PROTOCOL_HEADER.to_vec(),
            channels: vec![Some(Channel::default())],
            heartbeat: Heartbeat::default(),
            frame_max: options.frame_max,
            is_closed: false,
            handshake: Some(Box::new(Handshake::new(options))),
        };
        Self { input: Input::new(), state }
    }

    /// The largest frame that either side may send.
    pub fn frame_max(&self) -> u32 {
        self.state.frame_max
    }

    /// Whether the broker has closed the connection, or has agreed to close it.
    pub fn is_closed(&self) -> bool {
        self.state.is_closed
    }

    /// `None` unless the channel is open and in confirm mode.
    #[inline]
    pub fn confirms(&self, channel: u16) -> Option<&Confirms> {
        self.state.channels.get(usize::from(channel))?.as_ref()?.confirms.as_ref()
    }

    /// Sets how much one read may bring. It starts at 8 KiB, which suits many idle connections and not a busy consumer.
    pub fn set_read_bytes(&mut self, bytes: usize) {
        self.input.set_read_bytes(bytes);
    }

    /// Where the next bytes from the broker go. It is never empty.
    pub fn input_space(&mut self) -> &mut [u8] {
        self.input.space(self.state.frame_max)
    }

    /// Notes that the first `count` bytes of [`Self::input_space`] have been filled.
    pub fn note_read(&mut self, count: usize) {
        self.input.advance(count);
        self.state.heartbeat.has_received |= count > 0;
    }

    /// The next event in the input, or `None` until more has been read.
    ///
    /// A close from the broker is [`Error::Closed`], and its answer is added to the output.
    #[inline(always)]
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>, Error> {
        let mut frames = self.input.frames();
        while let Some(frame) = frames.next(self.state.frame_max)? {
            if let Some(kind) = self.state.handle_frame(frame)? {
                return Ok(Some(Event { channel: frame.channel, kind }));
            }
        }
        Ok(None)
    }

    /// Adds a heartbeat to the output if one is due, and fails if the broker's have stopped. Returns when to call this
    /// again, or `None` if the connection has no heartbeats.
    pub fn check_heartbeats(&mut self, now: Instant) -> Result<Option<Instant>, Error> {
        self.state.heartbeat.check(now, &mut self.state.output)
    }

    /// The bytes that wait to be written.
    #[inline]
    pub fn output(&self) -> &[u8] {
        &self.state.output
    }

    /// For appending frames that the caller has encoded itself. Publishes among them need [`Self::note_published`].
    #[inline]
    pub fn output_mut(&mut self) -> &mut Vec<u8> {
        &mut self.state.output
    }

    /// Notes that the first `count` bytes of [`Self::output`] have been written.
    pub fn note_written(&mut self, count: usize) {
        self.state.output.drain(..count);
        self.state.heartbeat.has_sent |= count > 0;
    }

    /// Adds a method to the output. One of the class `connection` goes on channel 0, whatever `channel` is.
    pub fn send(&mut self, channel: u16, method: &Control) {
        let channel = if matches!(method, Control::Connection(_)) { 0 } else { channel };
        match method {
            Control::Channel(channel::AMQPMethod::Open(_)) => self.state.open_channel(channel),
            Control::Confirm(confirm::AMQPMethod::Select(_)) => {
                if let Some(open) = self.state.channel(channel) {
                    open.confirms.get_or_insert_default();
                }
            }
            _ => {}
        }
        encode::control(&mut self.state.output, channel, method);
    }

    /// Adds a message to the output. `properties` are as on the wire. Panics if a name has more than 255 bytes.
    pub fn publish(&mut self, channel: u16, publish: &Publish<'_>, properties: &[u8], body: &[u8]) {
        encode::publish(&mut self.state.output, channel, publish);
        encode::content(&mut self.state.output, channel, properties, body, self.state.frame_max);
        self.note_published(channel, 1);
    }

    /// Counts publishes that the caller has encoded itself, so that their confirms are expected.
    pub fn note_published(&mut self, channel: u16, count: u64) {
        if let Some(Channel { confirms: Some(confirms), .. }) = self.state.channel(channel) {
            confirms.note_published(count);
        }
    }

    /// Adds an ack, a nack or a reject to the output.
    #[inline]
    pub fn settle(&mut self, channel: u16, settle: Settle) {
        encode::settle(&mut self.state.output, channel, settle);
    }
}

impl State {
    #[inline(always)]
    fn channel(&mut self, number: u16) -> Option<&mut Channel> {
        self.channels.get_mut(usize::from(number))?.as_mut()
    }

    fn open_channel(&mut self, number: u16) {
        let index = usize::from(number);
        if self.channels.len() <= index {
            self.channels.resize_with(index + 1, || None);
        }
        self.channels[index] = Some(Channel::default());
    }

    /// `None` for a frame that the caller need not know of.
    #[inline(always)]
    fn handle_frame<'a>(&mut self, frame: Frame<'a>) -> Result<Option<EventKind<'a>>, Error> {
        if frame.kind == FrameKind::Heartbeat {
            return Ok(None);
        }
        let Some(channel) = self.channel(frame.channel) else { return not_open(frame) };
        match channel.handle(frame)? {
            EventKind::Method(method) => self.handle_method(frame.channel, method),
            other => Ok(Some(other)),
        }
    }

    fn handle_method(&mut self, channel: u16, method: Box<Control>) -> Result<Option<EventKind<'static>>, Error> {
        match &*method {
            Control::Connection(connection::AMQPMethod::Close(close)) => {
                encode::control(&mut self.output, 0, &method!(Connection, connection::CloseOk {}));
                self.is_closed = true;
                let text = close.reply_text.to_string();
                return Err(Error::Closed { scope: Scope::Connection, code: close.reply_code, text });
            }
            Control::Channel(channel::AMQPMethod::Close(close)) if channel != 0 => {
                encode::control(&mut self.output, channel, &method!(Channel, channel::CloseOk {}));
                self.channels[usize::from(channel)] = None;
                let text = close.reply_text.to_string();
                return Err(Error::Closed { scope: Scope::Channel(channel), code: close.reply_code, text });
            }
            Control::Connection(connection::AMQPMethod::Blocked(blocked)) => {
                return Ok(Some(EventKind::Blocked(blocked.reason.to_string())));
            }
            Control::Connection(connection::AMQPMethod::Unblocked(_)) => return Ok(Some(EventKind::Unblocked)),
            Control::Connection(connection::AMQPMethod::CloseOk(_)) => self.is_closed = true,
            Control::Channel(channel::AMQPMethod::CloseOk(_)) if channel != 0 => {
                self.channels[usize::from(channel)] = None;
            }
            _ => {}
        }
        let Some(handshake) = &mut self.handshake else { return Ok(Some(EventKind::Method(method))) };
        match handshake.handle(method, &mut self.output)? {
            Progress::LoginSent => Ok(None),
            Progress::Tuned(agreed) => {
                self.frame_max = agreed.frame_max;
                self.heartbeat.set_timeout(agreed.heartbeat);
                Ok(None)
            }
            Progress::Opened => {
                self.handshake = None;
                Ok(Some(EventKind::Opened))
            }
        }
    }
}

/// When both sides close a channel at once, the broker's `close-ok` comes after its `close` has ended the channel.
#[cold]
fn not_open(frame: Frame<'_>) -> Result<Option<EventKind<'static>>, Error> {
    match Channel::default().handle(frame) {
        Ok(EventKind::Method(method)) if matches!(*method, Control::Channel(channel::AMQPMethod::CloseOk(_))) => {
            Ok(None)
        }
        _ => Err(Error::Protocol(format!("a frame on channel {}, which is not open", frame.channel))),
    }
}
