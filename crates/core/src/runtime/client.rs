//! What the rest of the broker sees of a connection.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use leveret_store::Timestamp;
use parking_lot::Mutex;

use crate::model::arguments::Arguments;
use crate::model::names::Name;
use crate::runtime::channel::ChannelHandle;
use crate::runtime::mailbox::Mailbox;

/// Numbers a connection. None is used twice while the broker runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

/// What a connection's handshake has settled.
#[derive(Clone, Debug)]
pub struct ClientDetails {
    /// The client's end of the socket.
    pub peer: SocketAddr,
    /// The broker's end of the socket.
    pub local: SocketAddr,
    /// Whether the connection is encrypted.
    pub is_tls: bool,
    /// `None` without TLS.
    pub tls: Option<Box<TlsDetails>>,
    /// The SASL mechanism that it has logged in with, such as `PLAIN`.
    pub mechanism: &'static str,
    /// What the client has said about itself in `connection.start-ok`.
    pub properties: Arguments,
    /// The largest frame, in bytes.
    pub frame_max: u32,
    /// The highest channel number that it may use.
    pub channel_max: u16,
    /// Zero if heartbeats are off.
    pub heartbeat_seconds: u16,
}

/// What a TLS handshake settled, spelt as RabbitMQ shows it.
#[derive(Clone, Debug)]
pub struct TlsDetails {
    /// Such as `tlsv1.3`.
    pub protocol: String,
    /// Such as `ecdhe_rsa`, and `any` under TLS 1.3.
    pub key_exchange: String,
    /// Such as `aes_256_gcm`.
    pub cipher: String,
    /// Such as `aead`.
    pub hash: String,
    /// `None` unless the client has shown one.
    pub peer_certificate: Option<PeerCertificate>,
}

/// A client's certificate, for display.
#[derive(Clone, Debug)]
pub struct PeerCertificate {
    /// The distinguished name of its holder.
    pub subject: String,
    /// The distinguished name of the authority that has signed it.
    pub issuer: String,
    /// Such as `2026-01-01T00:00:00Z - 2027-01-01T00:00:00Z`.
    pub validity: String,
}

/// A connection that has opened a vhost. Its own task keeps the figures up to date.
pub struct Client {
    /// Later connections have higher ones.
    pub id: ClientId,
    /// The name that it has logged in with.
    pub user: Name,
    /// The name of the one that it has opened.
    pub vhost: Name,
    /// When it opened the vhost.
    pub connected_at: Timestamp,
    /// These never change.
    pub details: ClientDetails,
    /// How to reach its task, as when it is to be closed.
    pub mailbox: Arc<Mailbox>,
    /// All that has been read from its socket.
    pub bytes_received: AtomicU64,
    /// All that has been written to its socket.
    pub bytes_sent: AtomicU64,
    /// Whether its publishing is held by an alarm.
    pub is_blocked: AtomicBool,
    pub(crate) channels: Mutex<BTreeMap<u16, Arc<ChannelHandle>>>,
}

impl Client {
    /// As RabbitMQ names connections.
    pub fn name(&self) -> String {
        format!("{} -> {}", self.details.peer, self.details.local)
    }

    /// Those that are open, by number.
    pub fn channels(&self) -> Vec<Arc<ChannelHandle>> {
        self.channels.lock().values().cloned().collect()
    }
}
