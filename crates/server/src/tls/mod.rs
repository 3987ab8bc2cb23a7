//! TLS for the listeners.

mod certificate;
mod constraints;
mod details;
mod flight;
mod identity;
mod key;
mod lenient;
mod names;
mod revocation;
mod server;
mod suites;
mod verifier;

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

pub(crate) use self::details::details;
pub(crate) use self::names::user_name;
pub(crate) use self::server::Tls;
use crate::listener::is_disconnection;

/// One type for both kinds, so that the code of a connection is compiled once. A plain one stays small.
pub(crate) type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Does the handshake, if there is `tls`. `None` if the peer just went away, as health checks do.
pub(crate) async fn accept(stream: TcpStream, tls: Option<Arc<Tls>>, deadline: Instant) -> io::Result<Option<Stream>> {
    let Some(tls) = tls else { return Ok(Some(Either::Left(stream))) };
    let handshake = async {
        match flight::handshake(stream, &tls.config()).await {
            Ok(secured) => Ok(Some(Either::Right(Box::new(secured)))),
            // A client that objects to something sends an alert first.
            Err(error) if is_disconnection(&error) => Ok(None),
            Err(error) => Err(error),
        }
    };
    Box::pin(timeout_at(deadline, handshake)).await.unwrap_or_else(|_| Err(io::Error::other("it timed out")))
}
