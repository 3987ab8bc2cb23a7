//! The settings of listeners and of the connections that they accept.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::{Address, Mechanisms, TlsSettings};

pub(crate) struct Listeners {
    pub(crate) amqp: Vec<Address>,
    pub(crate) amqps: Vec<Address>,
    pub(crate) http: Vec<Address>,
    pub(crate) https: Vec<Address>,
    /// `None` for the default, which is given up if its port is taken.
    pub(crate) metrics: Option<Vec<Address>>,
    pub(crate) secure_metrics: Vec<Address>,
    pub(crate) tls: TlsSettings,
    /// `None` to use `tls`, as for `metrics_tls`.
    pub(crate) https_tls: Option<TlsSettings>,
    pub(crate) metrics_tls: Option<TlsSettings>,
    /// For the AMQP listeners only.
    pub(crate) tcp: TcpOptions,
}

impl Default for Listeners {
    fn default() -> Self {
        Self {
            amqp: vec![Address::AllInterfaces(5672)],
            amqps: Vec::new(),
            http: vec![Address::AllInterfaces(15672)],
            https: Vec::new(),
            metrics: None,
            secure_metrics: Vec::new(),
            tls: TlsSettings::default(),
            https_tls: None,
            metrics_tls: None,
            tcp: TcpOptions::default(),
        }
    }
}

/// `None` leaves an option to the system.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TcpOptions {
    pub(crate) backlog: i32,
    pub(crate) no_delay: bool,
    pub(crate) keep_alive: bool,
    pub(crate) only_ipv6: bool,
    pub(crate) receive_buffer_bytes: Option<usize>,
    pub(crate) send_buffer_bytes: Option<usize>,
    pub(crate) type_of_service: Option<u32>,
    /// The kernel ends a connection whose peer has taken nothing of what waits for it for this long.
    pub(crate) send_timeout: Option<Duration>,
}

impl Default for TcpOptions {
    fn default() -> Self {
        Self {
            backlog: 4096,
            no_delay: true,
            keep_alive: false,
            only_ipv6: false,
            receive_buffer_bytes: None,
            send_buffer_bytes: None,
            type_of_service: None,
            send_timeout: None,
        }
    }
}

/// The settings of AMQP connections.
#[derive(Clone)]
pub(crate) struct ConnectionLimits {
    pub(crate) max_connections: usize,
    /// Zero if only the size of a message limits a frame.
    pub(crate) frame_max: u32,
    /// A table expands a hundredfold when it is parsed, so frames stay small until the peer has logged in.
    pub(crate) initial_frame_max: u32,
    /// Zero for no limit.
    pub(crate) channel_max: u16,
    pub(crate) heartbeat_seconds: u16,
    pub(crate) handshake_timeout: Duration,
    /// `None` to count TLS's handshake as part of AMQP's.
    pub(crate) tls_handshake_timeout: Option<Duration>,
    /// `None` for a multiple of the largest message.
    pub(crate) max_unfinished_bytes: Option<u64>,
    /// Whether every connection begins with a load balancer's PROXY header.
    pub(crate) proxy_protocol: bool,
    pub(crate) mechanisms: Mechanisms,
    /// Whom the mechanism ANONYMOUS logs in.
    pub(crate) anonymous_user: Option<String>,
    pub(crate) anonymous_password: String,
    /// These are added to those in `connection.start`, or replace them.
    pub(crate) server_properties: BTreeMap<String, String>,
}

impl Default for ConnectionLimits {
    fn default() -> Self {
        Self {
            max_connections: 100_000,
            frame_max: 128 << 10,
            initial_frame_max: 8192,
            channel_max: 2047,
            heartbeat_seconds: 60,
            handshake_timeout: Duration::from_secs(10),
            tls_handshake_timeout: None,
            max_unfinished_bytes: None,
            proxy_protocol: false,
            mechanisms: Mechanisms::default(),
            anonymous_user: None,
            anonymous_password: super::GUEST.into(),
            server_properties: BTreeMap::new(),
        }
    }
}

impl ConnectionLimits {
    /// The largest frame before a login. Even a setting of zero leaves a limit.
    pub(crate) fn first_frame_max(&self) -> u32 {
        if self.initial_frame_max == 0 { 128 << 10 } else { self.initial_frame_max }
    }

    /// The ways to log in that are switched on.
    pub(crate) fn mechanism_names(&self) -> impl Iterator<Item = &'static str> {
        [
            ("AMQPLAIN", self.mechanisms.amqplain),
            ("PLAIN", self.mechanisms.plain),
            ("EXTERNAL", self.mechanisms.external),
            ("ANONYMOUS", self.mechanisms.anonymous && self.anonymous_user.is_some()),
        ]
        .into_iter()
        .filter_map(|(name, is_on)| is_on.then_some(name))
    }
}

#[derive(Clone)]
pub(crate) struct HttpLimits {
    /// For the API. The metrics ports have a quarter as many.
    pub(crate) max_connections: usize,
    /// How long a client may idle, take over a request's head, or stall in the middle of a body.
    pub(crate) timeout: Duration,
    /// The folder in which each request to the API is logged.
    pub(crate) access_log_dir: Option<PathBuf>,
}

impl Default for HttpLimits {
    fn default() -> Self {
        Self { max_connections: 4096, timeout: Duration::from_secs(30), access_log_dir: None }
    }
}
