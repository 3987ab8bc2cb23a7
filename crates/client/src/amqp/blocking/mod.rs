//! Drives a [`Connection`] with one channel over TCP or TLS, on the calling thread.
//!
//! The socket is non-blocking underneath. Most callers use the methods that wait, such as [`Client::call`]. A caller
//! with many connections on one thread uses [`wait`], [`Client::read`] and [`Client::write`], and takes the events from
//! the connection itself.

mod dialer;
mod socket;

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::time::{Duration, Instant};

use leveret_codec::methods::queue;
use leveret_codec::{Control, Publish, Settle, Verdict};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

pub use self::dialer::Dialer;
use self::socket::Socket;
use super::{Assembler, Connection, Error, Incoming, Options};
use crate::method;

/// The number of a [`Client`]'s channel.
pub const CHANNEL: u16 = 1;
/// A size for [`Connection::set_read_bytes`] at which system calls cost a busy consumer little.
pub const LARGE_READ_BYTES: usize = 256 << 10;

/// An open connection with an open channel, from a [`Dialer`].
///
/// What is sent waits in the output until the client next waits for something, or is flushed. Heartbeats, too, are
/// sent only while it waits.
pub struct Client {
    /// The protocol, for what this type has no method for.
    pub connection: Connection,
    socket: Socket,
    assembler: Assembler,
    timeout: Duration,
}

impl Client {
    fn open(socket: Socket, options: Options, timeout: Duration) -> Result<Self, Error> {
        let mut client =
            Self { connection: Connection::new(options), socket, assembler: Assembler::default(), timeout };
        match client.expect()? {
            Incoming::Opened => {}
            other => return Err(other.into_error()),
        }
        client.call(&method!(Channel, channel::Open {}))?;
        Ok(client)
    }

    /// Adds a method to the output.
    pub fn send(&mut self, method: &Control) {
        self.connection.send(CHANNEL, method);
    }

    /// Adds a mandatory message to the output. Panics if a name has more than 255 bytes.
    pub fn publish(&mut self, exchange: &[u8], routing_key: &[u8], properties: &[u8], body: &[u8]) {
        let publish = Publish { exchange, routing_key, mandatory: true, immediate: false };
        self.connection.publish(CHANNEL, &publish, properties, body);
    }

    /// Acks every delivery up to this one, and writes what the socket takes without waiting.
    pub fn ack_up_to(&mut self, delivery_tag: u64) -> Result<(), Error> {
        self.connection.settle(CHANNEL, Settle { delivery_tag, multiple: true, verdict: Verdict::Ack });
        self.write()
    }

    /// Sends a method and waits for its reply.
    pub fn call(&mut self, method: &Control) -> Result<Control, Error> {
        self.send(method);
        self.reply()
    }

    /// Sends a `queue.declare`, and waits for the queue's name and counts.
    pub fn declare_queue(&mut self, declare: queue::Declare) -> Result<queue::DeclareOk, Error> {
        match self.call(&Control::Queue(queue::AMQPMethod::Declare(declare)))? {
            Control::Queue(queue::AMQPMethod::DeclareOk(declared)) => Ok(declared),
            other => Err(Error::UnexpectedMethod(other.into())),
        }
    }

    /// Waits for the next method. It is an error if anything else comes first.
    pub fn reply(&mut self) -> Result<Control, Error> {
        match self.expect()? {
            Incoming::Method(reply) => Ok(*reply),
            other => Err(other.into_error()),
        }
    }

    /// Waits for something that the broker owes.
    pub fn expect(&mut self) -> Result<Incoming, Error> {
        self.receive(self.timeout)?.ok_or_else(|| self.stalled("a request has no reply"))
    }

    /// Waits for whatever comes next. `None` if nothing whole arrives within `patience`.
    pub fn receive(&mut self, patience: Duration) -> Result<Option<Incoming>, Error> {
        let deadline = Instant::now() + patience;
        let mut has_polled = false;
        loop {
            if let Some(incoming) = self.receive_buffered()? {
                return Ok(Some(incoming));
            }
            let now = Instant::now();
            if now >= deadline && has_polled {
                return Ok(None);
            }
            let wake_at = self.connection.check_heartbeats(now)?.map_or(deadline, |check| check.min(deadline));
            self.write()?;
            if !self.holds_input() {
                wait(&mut [self.interest(PollFlags::IN)], wake_at.saturating_duration_since(now))?;
            }
            self.read()?;
            has_polled = true;
        }
    }

    /// Like [`Self::receive`], from what has been read already.
    pub fn receive_buffered(&mut self) -> Result<Option<Incoming>, Error> {
        while let Some(event) = self.connection.next_event()? {
            if let Some(incoming) = self.assembler.push(event.kind) {
                return Ok(Some(incoming));
            }
        }
        Ok(None)
    }

    /// Waits until all the output is written, and reads nothing meanwhile.
    pub fn flush(&mut self) -> Result<(), Error> {
        let deadline = Instant::now() + self.timeout;
        self.write()?;
        while self.has_output() {
            let left =
                deadline.checked_duration_since(Instant::now()).ok_or_else(|| self.stalled("it does not read"))?;
            wait(&mut [self.interest(PollFlags::OUT)], left)?;
            self.write()?;
        }
        Ok(())
    }

    /// Closes in good order, and drops any deliveries that are still on their way. Once this returns, the broker has
    /// read everything that was sent.
    pub fn close(mut self) -> Result<(), Error> {
        if self.connection.is_closed() {
            // The output ends with the answer to the broker's own close.
            return self.flush();
        }
        let reply_text = "done".into();
        self.send(&method!(Connection, connection::Close { reply_code: 200, reply_text, class_id: 0, method_id: 0 }));
        while !self.connection.is_closed() {
            self.expect()?;
        }
        Ok(())
    }

    /// What to [`wait`] for: `wanted`, and also room to write if any output is left over.
    pub fn interest(&self, wanted: PollFlags) -> PollFd<'_> {
        PollFd::new(&self.socket, if self.has_output() { wanted | PollFlags::OUT } else { wanted })
    }

    /// Whether TLS may hold input that [`wait`] would not notice.
    pub fn holds_input(&self) -> bool {
        self.socket.holds_input()
    }

    /// Reads once, without waiting. Returns whether the socket may hold more.
    pub fn read(&mut self) -> Result<bool, Error> {
        let space = self.connection.input_space();
        let space_bytes = space.len();
        match self.socket.read(space) {
            Ok(0) => Err(Error::HungUp),
            Ok(count) => {
                self.connection.note_read(count);
                Ok(count == space_bytes)
            }
            Err(error) if is_temporary(&error) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Writes as much of the output as the socket takes without waiting.
    pub fn write(&mut self) -> Result<(), Error> {
        self.write_after(&[]).map(drop)
    }

    /// Like [`Self::write`], with frames of the caller's own ahead of the output, in the same system call. Returns how
    /// much of `frames` the socket took. The caller must write the rest before anything else is written.
    pub fn write_after(&mut self, frames: &[u8]) -> Result<usize, Error> {
        let outcome = match (frames, self.connection.output()) {
            ([], []) => self.socket.flush().map(|()| 0),
            (only, []) | ([], only) => self.socket.write(only),
            (first, second) => self.socket.write_vectored(&[IoSlice::new(first), IoSlice::new(second)]),
        };
        let count = self.bytes_written(outcome)?;
        self.connection.note_written(count.saturating_sub(frames.len()));
        Ok(count.min(frames.len()))
    }

    /// Like [`Self::write_after`], but leaves the output alone. This is for a piece that ends inside a message.
    pub fn write_only(&mut self, piece: &[u8]) -> Result<usize, Error> {
        let outcome = self.socket.write(piece);
        self.bytes_written(outcome)
    }

    fn bytes_written(&mut self, outcome: io::Result<usize>) -> Result<usize, Error> {
        match outcome {
            Ok(count) => Ok(count),
            Err(error) if is_temporary(&error) => Ok(0),
            Err(error) => Err(self.find_close().unwrap_or(error.into())),
        }
    }

    /// A broker that hangs up has often said why, in input that has not been read yet.
    #[cold]
    fn find_close(&mut self) -> Option<Error> {
        let mut may_hold_more = true;
        loop {
            match self.connection.next_event() {
                Ok(Some(_)) => {}
                Ok(None) if may_hold_more => may_hold_more = self.read().ok()?,
                Err(close @ Error::Closed { .. }) => return Some(close),
                Ok(None) | Err(_) => return None,
            }
        }
    }

    fn has_output(&self) -> bool {
        !self.connection.output().is_empty() || self.socket.holds_output()
    }

    fn stalled(&self, waiting_for: &str) -> Error {
        Error::Stalled { timeout: self.timeout, waiting_for: waiting_for.into() }
    }
}

fn is_temporary(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// Sleeps until one of the sockets is ready. Unlike epoll's, this timeout is not rounded to milliseconds.
pub fn wait(sockets: &mut [PollFd<'_>], timeout: Duration) -> Result<(), Error> {
    let timeout = Timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos() as _ };
    match poll(sockets, Some(&timeout)) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(errno) => Err(Error::Socket(errno.into())),
    }
}
