//! Listening sockets, and accepting connections within a limit.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use leveret_store::{Account, Charge, MemoryUse};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Failure;
use crate::settings::{Address, TcpOptions};
use crate::tls::Tls;

pub(crate) const ACCEPT_BACK_OFF: Duration = Duration::from_millis(50);
/// About the most that TLS buffers during its handshake.
const TLS_BYTES: usize = 48 << 10;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// What the listeners of one protocol have in common.
#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) protocol: &'static str,
    pub(crate) tls: Option<Arc<Tls>>,
    pub(crate) tcp: TcpOptions,
    /// One for each socket that may be open.
    pub(crate) permits: Arc<Semaphore>,
    pub(crate) account: Arc<Account>,
    /// What a new connection is charged as, and about the most that it takes without TLS.
    pub(crate) memory: (MemoryUse, usize),
}

pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    pub(crate) service: Service,
    socket: TcpListener,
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
    pub(crate) charge: Charge,
}

fn listen(address: SocketAddr, options: &TcpOptions) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(options.only_ipv6)?;
    }
    // Accepted sockets inherit these two, which must be known before the window's scale is agreed.
    if let Some(bytes) = options.receive_buffer_bytes {
        socket.set_recv_buffer_size(bytes)?;
    }
    if let Some(bytes) = options.send_buffer_bytes {
        socket.set_send_buffer_size(bytes)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(options.backlog)?;
    TcpListener::from_std(socket.into())
}

fn configure(stream: &TcpStream, options: &TcpOptions) -> io::Result<()> {
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(options.no_delay)?;
    if options.keep_alive {
        socket.set_keepalive(true)?;
    }
    if let Some(class) = options.type_of_service {
        socket.set_tos_v4(class)?;
    }
    #[cfg(target_os = "linux")]
    if options.send_timeout.is_some() {
        // Not every kernel has this option.
        let _ = socket.set_tcp_user_timeout(options.send_timeout);
    }
    Ok(())
}

/// IPv4 peers of an IPv6 socket are shown, and judged, as what they are.
pub(crate) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// Whether the error says only that the peer has gone. Load balancers end their probes in all these ways.
pub(crate) fn is_disconnection(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | NotConnected | UnexpectedEof)
}

impl Listener {
    pub(crate) fn bind(service: &Service, address: Address) -> Result<Self, Failure> {
        let Service { protocol, tcp, .. } = service;
        let socket = match address {
            Address::One(address) => listen(address, tcp),
            Address::AllInterfaces(port) => {
                listen((Ipv6Addr::UNSPECIFIED, port).into(), tcp).or_else(|error| match error.kind() {
                    io::ErrorKind::AddrInUse => Err(error),
                    _ => listen((Ipv4Addr::UNSPECIFIED, port).into(), tcp),
                })
            }
        };
        let socket = socket.map_err(|error| format!("cannot listen for {protocol} on {address}: {error}"))?;
        tracing::info!(protocol, address = %socket.local_addr()?, "listening");
        Ok(Self { address: socket.local_addr()?, service: service.clone(), socket, last_warning: None })
    }

    pub(crate) async fn accept(&mut self) -> Accepted {
        loop {
            let (stream, peer) = match self.socket.accept().await {
                Ok(accepted) => accepted,
                Err(error) if is_disconnection(&error) => continue,
                Err(error) => {
                    self.warn(&format!("cannot accept a connection: {error}"));
                    tokio::time::sleep(ACCEPT_BACK_OFF).await;
                    continue;
                }
            };
            let Ok(permit) = self.service.permits.clone().try_acquire_owned() else {
                self.warn("refusing connections: their limit, or the limit on open files, is reached");
                continue;
            };
            if let (Ok(()), Ok(local)) = (configure(&stream, &self.service.tcp), stream.local_addr()) {
                let tls = self.service.tls.clone();
                let (purpose, bytes) = self.service.memory;
                // Further clients wait in the system's backlog meanwhile.
                let charge = self.service.account.claim(purpose, bytes + tls.as_ref().map_or(0, |_| TLS_BYTES)).await;
                return Accepted { stream, tls, peer: canonical(peer), local: canonical(local), permit, charge };
            }
        }
    }

    fn warn(&mut self, message: &str) {
        if self.last_warning.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) {
            self.last_warning = Some(Instant::now());
            tracing::warn!(protocol = self.service.protocol, "{message}");
        }
    }
}
