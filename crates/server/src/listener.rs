//! Listening sockets, and accepting connections within the limit.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Failure;
use crate::settings::Address;
use crate::tls::Tls;

const BACKLOG: i32 = 4096;
pub(crate) const ACCEPT_BACK_OFF: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    socket: TcpListener,
    tls: Option<Arc<Tls>>,
    /// Shared by all listeners, as they share the process's file descriptors.
    permits: Arc<Semaphore>,
    last_warning: Option<Instant>,
}

/// A connection counts against the limit until its permit is dropped.
pub(crate) struct Accepted {
    pub(crate) stream: TcpStream,
    /// Its handshake is left to the connection's own task.
    pub(crate) tls: Option<Arc<Tls>>,
    pub(crate) peer: SocketAddr,
    pub(crate) local: SocketAddr,
    pub(crate) permit: OwnedSemaphorePermit,
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// IPv4 peers of an IPv6 socket are shown, and judged, as what they are.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

impl Listener {
    pub(crate) fn bind(
        protocol: &'static str,
        address: Address,
        tls: Option<Arc<Tls>>,
        permits: &Arc<Semaphore>,
    ) -> Result<Self, Failure> {
        let socket = match address {
            Address::One(address) => listen(address),
            Address::AllInterfaces(port) => {
                listen((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|error| match error.kind() {
                    io::ErrorKind::AddrInUse => Err(error),
                    _ => listen((Ipv4Addr::UNSPECIFIED, port).into()),
                })
            }
        };
        let socket = socket.map_err(|error| format!("cannot listen for {protocol} on {address}: {error}"))?;
        tracing::info!(protocol, address = %socket.local_addr()?, "listening");
        Ok(Self { address: socket.local_addr()?, socket, tls, permits: permits.clone(), last_warning: None })
    }

    pub(crate) async fn accept(&mut self) -> Accepted {
        loop {
            let (stream, peer) = match self.socket.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    self.warn(&format!("cannot accept a connection: {error}"));
                    tokio::time::sleep(ACCEPT_BACK_OFF).await;
                    continue;
                }
            };
            let Ok(permit) = self.permits.clone().try_acquire_owned() else {
                self.warn("refusing connections: max_connections, or the limit on open files, is reached");
                continue;
            };
            if let (Ok(()), Ok(local)) = (stream.set_nodelay(true), stream.local_addr()) {
                return Accepted {
                    stream,
                    tls: self.tls.clone(),
                    peer: canonical(peer),
                    local: canonical(local),
                    permit,
                };
            }
        }
    }

    fn warn(&mut self, message: &str) {
        if self.last_warning.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) {
            self.last_warning = Some(Instant::now());
            tracing::warn!("{message}");
        }
    }
}
