//! One task for each connection: its handshake, then its turns, and its ending.

mod buffers;
mod driver;
mod ending;
mod handshake;
mod heartbeat;
mod link;
mod protocol;

use std::sync::Arc;
use std::time::Duration;

use leveret_core::Broker;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, timeout, timeout_at};

use self::buffers::{Input, Output};
use self::driver::Driver;
use self::ending::{Ending, say_goodbye};
use self::handshake::Handshake;
pub(crate) use self::link::Link;
use crate::listener::Accepted;
use crate::settings::ConnectionLimits;
use crate::tls;

/// How long a closing connection waits for the client to take what is left and to answer.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

pub(crate) async fn serve(accepted: Accepted, broker: Arc<Broker>, limits: ConnectionLimits) {
    let Accepted { stream, tls, peer, local, permit: _permit } = accepted;
    let deadline = Instant::now() + limits.handshake_timeout;
    let mut socket = match tls::accept(stream, tls, deadline).await {
        Ok(Some(socket)) => socket,
        Ok(None) => return,
        Err(error) => return Ending::Dropped(format!("the TLS handshake failed: {error}")).log(peer, None),
    };
    // Boxed, so that an open connection does not carry the handshake's state for the rest of its life.
    let handshake =
        Box::pin(timeout_at(deadline, Handshake { socket: &mut socket, peer, local, broker: &broker, limits }.run()));
    let (ending, input, output) =
        match handshake.await.unwrap_or_else(|_| Err(Ending::Dropped("the handshake timed out".into()))) {
            Ok((session, input)) => Driver::new(session, Input(input), &limits).await.run(&mut socket).await,
            Err(ending) => {
                ending.log(peer, None);
                (ending, Input(Vec::new()), Output::default())
            }
        };
    let _ = Box::pin(timeout(CLOSE_TIMEOUT, say_goodbye(&mut socket, ending, input, output))).await;
}
