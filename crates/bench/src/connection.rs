//! A non-blocking connection with one channel. Set-up waits for each reply; traffic uses the buffers directly.

use std::io::{self, ErrorKind, IoSlice, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use amq_protocol::uri::{AMQPScheme, AMQPUri};
use leveret_codec::methods::{basic, channel, connection};
use leveret_codec::{
    Control, FRAME_MIN_BYTES, FieldTable, FieldValue, FrameKind, Method, PROTOCOL_HEADER, ShortString, encode,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use crate::Error;
use crate::input::Input;
use crate::options::text;
use crate::socket::Socket;

pub(crate) const CHANNEL: u16 = 1;
const FRAME_MAX_BYTES: u32 = 128 << 10;

/// `method!(Queue, queue::Purge { .. })` is that method as a `Control`.
#[macro_export]
macro_rules! method {
    ($class:ident, $module:ident::$method:ident $fields:tt) => {
        leveret_codec::Control::$class($module::AMQPMethod::$method($module::$method $fields))
    };
}
pub use method;

pub(crate) struct Broker {
    uri: AMQPUri,
    vhost: ShortString,
    /// Looked up once, so that connecting does not time the resolver.
    addresses: Vec<SocketAddr>,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    pub(crate) timeout: Duration,
    pub(crate) product: &'static str,
}

impl Broker {
    pub(crate) fn new(url: &str, tls: Option<Arc<ClientConfig>>, timeout: Duration) -> Result<Self, Error> {
        let bad_url = |reason: String| Error::Usage(format!("bad --url: {reason}"));
        let uri: AMQPUri = url.parse().map_err(bad_url)?;
        let host = uri.authority.host.trim_matches(['[', ']']);
        let tls = if uri.scheme == AMQPScheme::AMQPS {
            let name = ServerName::try_from(host.to_owned()).map_err(|error| bad_url(error.to_string()))?;
            Some((tls.ok_or_else(|| bad_url("TLS has not been set up".into()))?, name))
        } else {
            None
        };
        let vhost = ShortString::try_new(uri.vhost.as_str()).map_err(|error| bad_url(error.to_string()))?;
        let addresses = (host, uri.authority.port).to_socket_addrs();
        let addresses = addresses.map_err(|source| cannot_connect(&uri, source))?.collect();
        Ok(Self { uri, vhost, addresses, tls, timeout, product: "leveret bench" })
    }

    /// Connects, logs in and opens the channel.
    pub(crate) fn connect(&self) -> Result<Connection, Error> {
        let socket = self.dial().map_err(|source| cannot_connect(&self.uri, source))?;
        let (input, output) = (Input::new(FRAME_MAX_BYTES), PROTOCOL_HEADER.to_vec());
        let mut link = Connection { socket, input, output, timeout: self.timeout };
        link.reply()?;

        let tune = link.call(&self.start_ok())?;
        let Control::Connection(connection::AMQPMethod::Tune(tune)) = tune else { return Err(unexpected(&tune)) };
        let limits = [tune.frame_max, self.uri.query.frame_max.unwrap_or(0)].into_iter().filter(|&limit| limit != 0);
        let frame_max = limits.fold(FRAME_MAX_BYTES, u32::min).max(FRAME_MIN_BYTES);
        link.input.frame_max = frame_max;
        link.send(&method!(Connection, connection::TuneOk { channel_max: CHANNEL, frame_max, heartbeat: 0 }));
        link.call(&method!(Connection, connection::Open { virtual_host: self.vhost.clone() }))?;
        link.call(&method!(Channel, channel::Open {}))?;
        Ok(link)
    }

    fn dial(&self) -> io::Result<Socket> {
        let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
        for address in &self.addresses {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(address, self.timeout));
        }
        let session = self.tls.clone().map(|(config, name)| ClientConnection::new(config, name));
        Socket::new(outcome?, session.transpose().map_err(io::Error::other)?, self.timeout)
    }

    fn start_ok(&self) -> Control {
        let mut capabilities = FieldTable::default();
        for name in ["authentication_failure_close", "basic.nack", "consumer_cancel_notify", "publisher_confirms"] {
            capabilities.insert(name.into(), FieldValue::Boolean(true));
        }
        let mut client_properties = FieldTable::default();
        client_properties.insert("product".into(), text(self.product));
        client_properties.insert("capabilities".into(), FieldValue::FieldTable(capabilities));
        let user = &self.uri.authority.userinfo;
        let response = format!("\0{}\0{}", user.username, user.password).into();
        let (mechanism, locale) = ("PLAIN".into(), "en_US".into());
        method!(Connection, connection::StartOk { client_properties, mechanism, response, locale })
    }
}

fn cannot_connect(uri: &AMQPUri, source: io::Error) -> Error {
    Error::Connect { address: format!("{}:{}", uri.authority.host, uri.authority.port), source }
}

pub(crate) struct Connection {
    pub(crate) socket: Socket,
    pub(crate) input: Input,
    pub(crate) output: Vec<u8>,
    timeout: Duration,
}

impl Connection {
    /// Adds a method to the output, without writing it yet.
    pub(crate) fn send(&mut self, method: &Control) {
        encode::control(&mut self.output, if matches!(method, Control::Connection(_)) { 0 } else { CHANNEL }, method);
    }

    pub(crate) fn call(&mut self, method: &Control) -> Result<Control, Error> {
        self.send(method);
        self.reply()
    }

    /// Waits for the next method, which must not be a delivery.
    pub(crate) fn reply(&mut self) -> Result<Control, Error> {
        match self.next_method()? {
            Some(reply) if !is_get_ok(&reply) => Ok(reply),
            _ => Err(Error::Check("a message arrived when none was owed".into())),
        }
    }

    /// Waits for the next control method or delivery. A delivery is `None`.
    fn next_method(&mut self) -> Result<Option<Control>, Error> {
        let deadline = Instant::now() + self.timeout;
        loop {
            while let Some(frame) = self.input.next_frame()? {
                if frame.kind == FrameKind::Method {
                    return match Method::decode(frame.payload)? {
                        Method::Control(control) if is_close(&control) => Err(unexpected(&control)),
                        Method::Control(control) => Ok(Some(*control)),
                        Method::Deliver(_) => Ok(None),
                        other => Err(unexpected_method(&other)),
                    };
                }
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Err(Error::Stalled { timeout: self.timeout, waiting_for: "a request has no reply".into() });
            };
            self.exchange(left)?;
        }
    }

    /// Writes once, and then reads once, after waiting for at most `patience`.
    pub(crate) fn exchange(&mut self, patience: Duration) -> Result<(), Error> {
        self.write(&[])?;
        if !self.socket.holds_input() {
            wait(&mut [self.interest(true, false)], patience)?;
        }
        self.read().map(drop)
    }

    /// Returns whether the socket may hold more.
    pub(crate) fn read(&mut self) -> Result<bool, Error> {
        self.input.fill(&mut self.socket)
    }

    pub(crate) fn has_output(&self) -> bool {
        !self.output.is_empty() || self.socket.holds_output()
    }

    /// Writes once: `first`, and then the output. Returns how much of `first` the socket took.
    pub(crate) fn write(&mut self, first: &[u8]) -> Result<usize, Error> {
        let outcome = match (first, &self.output[..]) {
            ([], []) => self.socket.flush().map(|()| 0),
            (only, []) | ([], only) => self.socket.write(only),
            (first, second) => self.socket.write_vectored(&[IoSlice::new(first), IoSlice::new(second)]),
        };
        match outcome {
            Ok(count) => {
                self.output.drain(..count.saturating_sub(first.len()));
                Ok(count.min(first.len()))
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(0),
            Err(error) => Err(self.parting_words().unwrap_or(error.into())),
        }
    }

    /// A broker that hangs up has often said why, in input that we have not read yet.
    #[cold]
    fn parting_words(&mut self) -> Option<Error> {
        loop {
            let more = self.read().ok()?;
            while let Some(frame) = self.input.next_frame().ok()? {
                if frame.kind == FrameKind::Method
                    && let Ok(Method::Control(control)) = Method::decode(frame.payload)
                    && is_close(&control)
                {
                    return Some(unexpected(&control));
                }
            }
            more.then_some(())?;
        }
    }

    /// What to wait for. Output that is left over always waits for room.
    pub(crate) fn interest(&self, read: bool, write: bool) -> PollFd<'_> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, read);
        flags.set(PollFlags::OUT, write || self.has_output());
        PollFd::new(&self.socket, flags)
    }

    /// Closes in good order, and drops any deliveries that are still on their way.
    pub(crate) fn close(mut self) -> Result<(), Error> {
        let reply_text = "done".into();
        self.send(&method!(Connection, connection::Close { reply_code: 200, reply_text, class_id: 0, method_id: 0 }));
        while !matches!(self.next_method()?, Some(Control::Connection(connection::AMQPMethod::CloseOk(_)))) {}
        Ok(())
    }
}

/// Sleeps until a socket is ready. Unlike epoll's, this timeout is not rounded to milliseconds.
pub(crate) fn wait(sockets: &mut [PollFd<'_>], timeout: Duration) -> Result<(), Error> {
    let timeout = Timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos() as _ };
    match poll(sockets, Some(&timeout)) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(errno) => Err(Error::Socket(errno.into())),
    }
}

fn is_get_ok(method: &Control) -> bool {
    matches!(method, Control::Basic(basic::AMQPMethod::GetOk(_)))
}

pub(crate) fn is_close(method: &Control) -> bool {
    matches!(
        method,
        Control::Connection(connection::AMQPMethod::Close(_)) | Control::Channel(channel::AMQPMethod::Close(_))
    )
}

/// The error for a method that we did not ask for.
#[cold]
pub(crate) fn unexpected(method: &Control) -> Error {
    match method {
        Control::Connection(connection::AMQPMethod::Close(close)) => {
            Error::Closed { scope: "connection", code: close.reply_code, text: close.reply_text.to_string() }
        }
        Control::Channel(channel::AMQPMethod::Close(close)) => {
            Error::Closed { scope: "channel", code: close.reply_code, text: close.reply_text.to_string() }
        }
        Control::Basic(basic::AMQPMethod::Cancel(_)) => {
            Error::Check("the broker cancelled a consumer: is another run using the same --name?".into())
        }
        other => Error::Protocol(format!("unexpected {other:?}")),
    }
}

#[cold]
pub(crate) fn unexpected_method(method: &Method<'_>) -> Error {
    match method {
        Method::Control(control) => unexpected(control),
        other => Error::Protocol(format!("unexpected {other:?}")),
    }
}
