//! Opens the listeners that the settings name, each kind with its own share of the process's file descriptors.

use std::sync::Arc;

use leveret_management::Node;
use leveret_store::{Account, MemoryUse};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::listener::{Listener, Service};
use crate::settings::{Address, Settings, TcpOptions, TlsSettings};
use crate::tls::Tls;
use crate::{Failure, resources};

/// Sockets beyond `max_connections`, for clients that are logging in, or being told that there is no room.
const HANDSHAKES: usize = 1024;
/// What a handshake takes beside the frame that it is reading.
const HANDSHAKE_BYTES: usize = 8 << 10;
const HTTP_CONNECTION_BYTES: usize = crate::http::BUFFER_BYTES + (16 << 10);

pub(super) struct Ports {
    pub(super) amqp: Vec<Listener>,
    pub(super) http: Vec<Listener>,
    pub(super) metrics: Vec<Listener>,
    /// The lower of the setting and of what the limit on open files leaves.
    pub(super) max_connections: usize,
}

/// Listeners that share a limit on sockets. Each kind has its own, so that too many clients of one cannot lock out those
/// of another.
struct Kind {
    tcp: TcpOptions,
    permits: Arc<Semaphore>,
    memory: (MemoryUse, usize),
}

impl Kind {
    fn new(tcp: TcpOptions, sockets: usize, memory: (MemoryUse, usize)) -> Self {
        Self { tcp, permits: Arc::new(Semaphore::new(sockets.min(Semaphore::MAX_PERMITS))), memory }
    }
}

#[derive(Clone, Copy)]
struct Protocol {
    log_name: &'static str,
    /// RabbitMQ's name for it.
    api_name: &'static str,
}

const AMQP: Protocol = Protocol { log_name: "amqp", api_name: "amqp" };
const AMQPS: Protocol = Protocol { log_name: "amqps", api_name: "amqp/ssl" };
const HTTP: Protocol = Protocol { log_name: "http", api_name: "http" };
const HTTPS: Protocol = Protocol { log_name: "https", api_name: "https" };
const METRICS: Protocol = Protocol { log_name: "metrics", api_name: "http/prometheus" };
const SECURE_METRICS: Protocol = Protocol { log_name: "metrics/tls", api_name: "https/prometheus" };

struct Opener<'a> {
    account: &'a Arc<Account>,
    node: &'a mut Node,
    tasks: &'a mut JoinSet<()>,
}

impl Opener<'_> {
    fn open(
        &mut self,
        Protocol { log_name: protocol, api_name }: Protocol,
        kind: &Kind,
        addresses: &[Address],
        tls: Option<&TlsSettings>,
    ) -> Result<Vec<Listener>, Failure> {
        let load = |settings| Tls::load(api_name, settings, self.node.certificates.clone());
        let tls = tls.filter(|_| !addresses.is_empty()).map(load).transpose();
        let tls = tls.map_err(|error| format!("cannot listen for {protocol}: {error}"))?;
        if let Some(tls) = &tls {
            self.tasks.spawn(tls.clone().watch(signal(SignalKind::hangup())?));
        }
        let service = Service {
            protocol,
            tls,
            tcp: kind.tcp,
            permits: kind.permits.clone(),
            account: self.account.clone(),
            memory: kind.memory,
        };
        let listeners = Address::distinct(addresses).map(|address| Listener::bind(&service, address));
        let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
        self.node.listeners.extend(listeners.iter().map(|listener| (api_name, listener.address)));
        Ok(listeners)
    }
}

impl Ports {
    /// Tells `node` of them, and adds the watching of their certificates to `tasks`.
    pub(super) fn open(
        settings: &Settings,
        account: &Arc<Account>,
        node: &mut Node,
        tasks: &mut JoinSet<()>,
    ) -> Result<Self, Failure> {
        let room = resources::room_for_connections();
        let http_sockets = settings.http.max_connections.min(room / 16).max(2);
        let metrics_sockets = (http_sockets / 4).max(2);
        let amqp_room = room.saturating_sub(http_sockets + metrics_sockets).max(1);
        let max_connections = settings.connection.max_connections.min(amqp_room);

        let configured = &settings.listeners;
        let mut opener = Opener { account, node, tasks };
        let handshake = (MemoryUse::Handshakes, HANDSHAKE_BYTES + settings.connection.first_frame_max() as usize);
        let kind = Kind::new(configured.tcp, max_connections.saturating_add(HANDSHAKES).min(amqp_room), handshake);
        let mut amqp = opener.open(AMQP, &kind, &configured.amqp, None)?;
        for listener in opener.open(AMQPS, &kind, &configured.amqps, Some(&configured.tls))? {
            // Testcontainers waits for these very words.
            tracing::info!("started TLS (SSL) listener on {}", listener.address);
            amqp.push(listener);
        }

        // The kernel ends a connection whose client has stopped taking its response.
        let tcp = TcpOptions { send_timeout: Some(settings.http.timeout), ..TcpOptions::default() };
        let kind = Kind::new(tcp, http_sockets, (MemoryUse::HttpConnections, HTTP_CONNECTION_BYTES));
        let mut http = opener.open(HTTP, &kind, &configured.http, None)?;
        let tls = configured.https_tls.as_ref().unwrap_or(&configured.tls);
        http.extend(opener.open(HTTPS, &kind, &configured.https, Some(tls))?);

        let kind = Kind::new(tcp, metrics_sockets, (MemoryUse::MetricsConnections, HTTP_CONNECTION_BYTES));
        let tls = configured.metrics_tls.as_ref().unwrap_or(&configured.tls);
        let mut metrics = opener.open(SECURE_METRICS, &kind, &configured.secure_metrics, Some(tls))?;
        let usual = [Address::One(([127, 0, 0, 1], 15692).into())];
        match opener.open(METRICS, &kind, configured.metrics.as_deref().unwrap_or(&usual), None) {
            Err(error) if configured.metrics.is_none() => {
                tracing::warn!("{error}; metrics are served only on the HTTP port")
            }
            listeners => metrics.extend(listeners?),
        }
        Ok(Self { amqp, http, metrics, max_connections })
    }
}
