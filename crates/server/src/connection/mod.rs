//! One task for each connection: its handshake, then its turns, and its ending.

pub(crate) mod checks;
mod context;
mod driver;
mod ending;
mod handshake;
mod heartbeat;
mod input;
mod login;
pub(crate) mod narration;
mod output;
mod pacing;
mod pool;
mod protocol;
mod proxy;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use leveret_core::broker::Broker;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};

pub(crate) use self::context::ConnectionContext;
use self::driver::Driver;
use self::ending::{Ending, say_goodbye};
use self::handshake::{Handshake, Opened};
use self::input::Input;
use self::output::Output;
use crate::listener::{Accepted, is_disconnection};
use crate::settings::ConnectionLimits;
use crate::tls::{self, Stream, Tls};

/// How long a closing connection waits for the client to take what is left and to answer.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

/// What all connections have in common.
pub(crate) struct Shared {
    broker: Arc<Broker>,
    limits: ConnectionLimits,
    /// One for each connection that may be open.
    admissions: Semaphore,
}

impl Shared {
    pub(crate) fn new(broker: Arc<Broker>, limits: ConnectionLimits) -> Self {
        Self { broker, admissions: Semaphore::new(limits.max_connections.min(Semaphore::MAX_PERMITS)), limits }
    }
}

/// Behind a load balancer that says so, these are of the client's own connection.
#[derive(Clone, Copy)]
struct Ends {
    peer: SocketAddr,
    local: SocketAddr,
    is_loopback: bool,
}

pub(crate) async fn serve(accepted: Accepted, shared: Arc<Shared>) {
    let Accepted { stream, tls, peer, local, permit: _permit, charge } = accepted;
    let account = shared.broker.store().account();
    let mut ends = Ends { peer, local, is_loopback: peer.ip().is_loopback() };
    let deadline = Instant::now() + shared.limits.handshake_timeout;
    // Both are boxed, so that an open connection does not carry the handshake's state for the rest of its life.
    let mut socket = match Box::pin(prepare(stream, tls, &mut ends, &shared.limits, deadline)).await {
        Ok(socket) => socket,
        Err(ending) => return ending.log(ends.peer, None),
    };
    let handshake = Box::pin(Handshake { socket: &mut socket, ends, shared: &shared, deadline }.run());
    let (ending, input, output) = match handshake.await {
        Ok(Opened { session, input, admission: _admission }) => {
            drop(charge);
            let driver = Box::new(Driver::new(session, Input::new(input, account), &shared.limits).await);
            driver.run(&mut socket).await
        }
        Err(ending) => {
            ending.log(ends.peer, None);
            (ending, Input::new(Vec::new(), account), Output::new(account))
        }
    };
    let _ = Box::pin(timeout(CLOSE_TIMEOUT, say_goodbye(&mut socket, ending, input, output))).await;
}

/// What comes before AMQP: a load balancer's header, and TLS.
async fn prepare(
    mut stream: TcpStream,
    tls: Option<Arc<Tls>>,
    ends: &mut Ends,
    limits: &ConnectionLimits,
    deadline: Instant,
) -> Result<Stream, Ending> {
    if limits.proxy_protocol {
        let header = timeout_at(deadline, proxy::read_header(&mut stream)).await.map_err(|_| Ending::timed_out())?;
        let header = header.map_err(|error| if is_disconnection(&error) { Ending::Probe } else { error.into() })?;
        // Any peer can write a header, so it can take the rights of loopback away, and never give them.
        ends.is_loopback &= header.is_some_and(|(peer, _)| peer.ip().is_loopback());
        (ends.peer, ends.local) = header.unwrap_or((ends.peer, ends.local));
    }
    let deadline = limits.tls_handshake_timeout.map_or(deadline, |timeout| deadline.min(Instant::now() + timeout));
    let socket = tls::accept(stream, tls, deadline).await;
    socket.map_err(|error| Ending::Dropped(format!("the TLS handshake failed: {error}")))?.ok_or(Ending::Probe)
}
