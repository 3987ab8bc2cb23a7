//! Makes connections to one broker.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use super::Client;
use super::socket::Socket;
use crate::amqp::{Error, Target};

/// Makes any number of connections to one broker.
pub struct Dialer {
    target: Target,
    /// Looked up once, so that the time to connect does not include the resolver's.
    addresses: Vec<SocketAddr>,
    tls: Option<TlsPeer>,
    timeout: Duration,
}

struct TlsPeer {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Dialer {
    /// Looks up the target's addresses. `tls` is needed if the target uses TLS. The connections wait no longer than
    /// `timeout` for anything that the broker owes them.
    pub fn new(target: Target, tls: Option<Arc<ClientConfig>>, timeout: Duration) -> Result<Self, Error> {
        let host = target.bare_host();
        let tls = if target.uses_tls {
            let name = ServerName::try_from(host.to_owned()).map_err(|error| Error::BadUrl(error.to_string()))?;
            let config = tls.ok_or_else(|| Error::BadUrl("TLS has not been set up".into()))?;
            Some(TlsPeer { config, name })
        } else {
            None
        };
        let addresses = (host, target.port).to_socket_addrs().map_err(|source| cannot_connect(&target, source))?;
        Ok(Self { addresses: addresses.collect(), target, tls, timeout })
    }

    /// The timeout that was given to [`Self::new`].
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Connects, logs in and opens the channel.
    pub fn connect(&self) -> Result<Client, Error> {
        let socket = self.open_socket().map_err(|source| cannot_connect(&self.target, source))?;
        Client::open(socket, self.target.options.clone(), self.timeout)
    }

    fn open_socket(&self) -> io::Result<Socket> {
        let mut stream = Err(ErrorKind::AddrNotAvailable.into());
        for address in &self.addresses {
            stream = stream.or_else(|_| TcpStream::connect_timeout(address, self.timeout));
        }
        let session = self.tls.as_ref().map(|tls| ClientConnection::new(tls.config.clone(), tls.name.clone()));
        Socket::new(stream?, session.transpose().map_err(io::Error::other)?, self.timeout)
    }
}

fn cannot_connect(target: &Target, source: io::Error) -> Error {
    Error::Connect { address: format!("{}:{}", target.host, target.port), source }
}
