//! A non-blocking TCP socket, with or without TLS.

use std::io::{self, BufReader, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustls::ClientConnection;

/// By itself rustls would make a system call for every few kibibytes.
const TLS_READ_BYTES: usize = 128 << 10;

pub(super) enum Socket {
    Plain(TcpStream),
    Tls(Box<Tls>),
}

pub(super) struct Tls {
    stream: BufReader<TcpStream>,
    session: ClientConnection,
    holds_input: bool,
}

impl Socket {
    /// Does the TLS handshake, if there is a `session`.
    pub(super) fn new(mut stream: TcpStream, session: Option<ClientConnection>, timeout: Duration) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let Some(mut session) = session else {
            stream.set_nonblocking(true)?;
            return Ok(Self::Plain(stream));
        };
        stream.set_read_timeout(Some(timeout))?;
        while session.is_handshaking() {
            session.complete_io(&mut stream)?;
        }
        stream.set_nonblocking(true)?;
        session.set_buffer_limit(None);
        let stream = BufReader::with_capacity(TLS_READ_BYTES, stream);
        Ok(Self::Tls(Box::new(Tls { stream, session, holds_input: false })))
    }

    /// Whether there may be input that polling would not show.
    pub(super) fn holds_input(&self) -> bool {
        matches!(self, Self::Tls(tls) if tls.holds_input)
    }

    /// Whether some of what was written still waits for a flush.
    pub(super) fn holds_output(&self) -> bool {
        matches!(self, Self::Tls(tls) if tls.session.wants_write())
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Plain(stream) => stream.as_fd(),
            Self::Tls(tls) => tls.stream.get_ref().as_fd(),
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(stream) => stream.read(buffer),
            Self::Tls(tls) => tls.read(buffer),
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(stream) => stream.write(bytes),
            Self::Tls(tls) => tls.write(&[IoSlice::new(bytes)]),
        }
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match self {
            Self::Plain(stream) => stream.write_vectored(slices),
            Self::Tls(tls) => tls.write(slices),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(_) => Ok(()),
            Self::Tls(tls) => tls.flush(),
        }
    }
}

impl Tls {
    /// As with a plain socket, a short read means that there is no more.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.read_some(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(_) if filled > 0 => break,
                Err(error) => {
                    self.holds_input = false;
                    return Err(error);
                }
            }
        }
        self.holds_input = filled == buffer.len();
        Ok(filled)
    }

    fn read_some(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.session.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            self.session.read_tls(&mut self.stream)?;
            self.session.process_new_packets().map_err(io::Error::other)?;
        }
    }

    /// Takes all of `slices`, once all that came before has been sent.
    fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.flush()?;
        let count = self.session.writer().write_vectored(slices)?;
        match self.flush() {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(count),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.session.wants_write() {
            self.session.write_tls(self.stream.get_mut())?;
        }
        Ok(())
    }
}
