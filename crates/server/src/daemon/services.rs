//! The tasks of a running broker: its listeners, its timers, and what it watches.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use leveret_core::Broker;
use leveret_management::{Management, Node};
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio_util::task::TaskTracker;

use super::phase::Control;
use crate::listener::Listener;
use crate::operator_socket::OperatorSocket;
use crate::settings::{Address, ConnectionLimits, Settings, TlsSettings};
use crate::tls::Tls;
use crate::{Failure, backup, connection, http, resources};

/// How long clients get to acknowledge a shutdown.
pub(super) const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// Timers follow the wall clock, which can be set, so no sleep is trusted for longer than this.
const LONGEST_SLEEP_MS: u64 = 1000;

pub(super) struct Services {
    tasks: JoinSet<()>,
    connections: TaskTracker,
    http: http::Server,
}

impl Services {
    pub(super) fn start(
        broker: &Arc<Broker>,
        settings: &Settings,
        socket: Option<&OperatorSocket>,
        control: &Control,
    ) -> Result<Self, Failure> {
        let (mut tasks, connections, mut listeners) = (JoinSet::new(), TaskTracker::new(), Vec::new());
        let most = settings.max_connections.min(resources::room_for_connections()).min(Semaphore::MAX_PERMITS);
        let permits = Arc::new(Semaphore::new(most));
        // Each protocol has a name for the log, and RabbitMQ's for the API.
        let mut bind = |protocol, api_name, addresses: &[Address], tls: Option<&TlsSettings>| {
            let tls = tls.filter(|_| !addresses.is_empty()).map(Tls::load).transpose();
            let tls = tls.map_err(|error| format!("cannot listen for {protocol}: {error}"))?;
            let bind = |address| Listener::bind(protocol, address, tls.clone(), &permits);
            let bound = Address::distinct(addresses).map(bind).collect::<Result<Vec<_>, Failure>>()?;
            listeners.extend(bound.iter().map(|listener| (api_name, listener.address)));
            if let Some(tls) = tls {
                tasks.spawn(tls.watch());
            }
            Ok::<_, Failure>(bound)
        };
        let amqp = bind("amqp", "amqp", &settings.amqp_listen, None)?;
        let amqps = bind("amqps", "amqp/ssl", &settings.amqps_listen, Some(&settings.tls))?;
        let http = bind("http", "http", &settings.http_listen, None)?;
        let https = bind("https", "https", &settings.https_listen, settings.https.as_ref().or(Some(&settings.tls)))?;
        let usual = [Address::One(([127, 0, 0, 1], 15692).into())];
        let metrics =
            match bind("metrics", "http/prometheus", settings.metrics_listen.as_deref().unwrap_or(&usual), None) {
                Err(error) if settings.metrics_listen.is_none() => {
                    tracing::warn!("{error}; metrics are served only on the HTTP port");
                    Vec::new()
                }
                bound => bound?,
            };
        for listener in &amqps {
            // Testcontainers waits for these very words.
            tracing::info!("started TLS (SSL) listener on {}", listener.address);
        }

        let node = Node {
            listeners,
            path_prefix: settings.path_prefix.clone(),
            per_object_metrics: settings.per_object_metrics,
            ..Node::default()
        };
        let management = Management::new(broker.clone(), node);
        let (server, router) = (http::Server::new(connections.clone(), settings.http_timeout), management.router());
        for listener in amqp.into_iter().chain(amqps) {
            tasks.spawn(accept(listener, broker.clone(), settings.connection, connections.clone()));
        }
        for listener in http.into_iter().chain(https) {
            tasks.spawn(server.clone().serve_network(listener, router.clone()));
        }
        for listener in metrics {
            tasks.spawn(server.clone().serve_network(listener, management.metrics_router()));
        }
        if let Some(socket) = socket {
            let router = backup::router(broker.clone(), settings.data_dir.clone(), router);
            tasks.spawn(server.clone().serve_operator(socket.listener()?, control.router(router)));
        }
        tasks.spawn(management.sample());
        tasks.spawn(resources::watch(broker.clone()));
        tasks.spawn(drive_timers(broker.clone()));
        Ok(Self { tasks, connections, http: server })
    }

    /// Returns once the clients have been sent away.
    pub(super) async fn stop(mut self, broker: &Broker) {
        self.tasks.shutdown().await;
        broker.begin_shutdown();
        self.http.finish();
        self.connections.close();
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, self.connections.wait()).await;
    }
}

async fn accept(mut listener: Listener, broker: Arc<Broker>, limits: ConnectionLimits, connections: TaskTracker) {
    loop {
        connections.spawn(connection::serve(listener.accept().await, broker.clone(), limits));
    }
}

async fn drive_timers(broker: Arc<Broker>) {
    struct Earlier(Notify);
    impl Wake for Earlier {
        fn wake(self: Arc<Self>) {
            self.0.notify_one();
        }
    }
    let earlier = Arc::new(Earlier(Notify::new()));
    let waker = Waker::from(earlier.clone());
    loop {
        match broker.fire_timer(&waker).saturating_sub(broker.now()) {
            0 => tokio::task::yield_now().await,
            wait => drop(
                tokio::time::timeout(Duration::from_millis(wait.min(LONGEST_SLEEP_MS)), earlier.0.notified()).await,
            ),
        }
    }
}
