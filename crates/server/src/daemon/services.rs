//! The tasks of a running broker: its listeners, its timers, and what it watches.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::routing::get;
use leveret_core::broker::Broker;
use leveret_management::{Management, Node};
use tokio::task::JoinSet;
use tokio_util::task::TaskTracker;

use super::amqp::AmqpListeners;
use super::phase::Control;
use super::ports::Ports;
use crate::access_log::AccessLog;
use crate::operator_socket::OperatorSocket;
use crate::settings::{ConnectionLimits, Settings};
use crate::{Failure, backup, connection, http, logging};

/// On the operator's socket only.
const LOG_FILE_PATH: &str = "/api/leveret/log-file";
/// How long clients get to acknowledge a shutdown.
pub(super) const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

pub(super) struct Services {
    tasks: JoinSet<()>,
    connections: TaskTracker,
    amqp: Arc<AmqpListeners>,
    http: http::Server,
}

impl Services {
    pub(super) fn start(
        broker: &Arc<Broker>,
        settings: &Settings,
        socket: Option<&OperatorSocket>,
        control: &Control,
    ) -> Result<Self, Failure> {
        let mut tasks = JoinSet::new();
        let mut node = describe_node(settings)?;
        let access_log = settings.http.access_log_dir.as_deref().map(AccessLog::open).transpose()?.map(Arc::new);
        let ports = Ports::open(settings, broker.store().account(), &mut node, &mut tasks)?;
        node.max_connections = Some(ports.max_connections);
        let is_suspended = node.is_suspended.clone();
        let management = Management::new(broker.clone(), node);

        let connections = TaskTracker::new();
        let limits = ConnectionLimits { max_connections: ports.max_connections, ..settings.connection.clone() };
        let amqp =
            AmqpListeners::start(ports.amqp, connection::Shared::new(broker.clone(), limits), connections.clone());
        let server = http::Server::new(connections.clone(), settings.http.timeout);
        let router = management.router();
        for listener in ports.http {
            tasks.spawn(server.clone().with_access_log(access_log.clone()).serve_network(listener, router.clone()));
        }
        for listener in ports.metrics {
            tasks.spawn(server.clone().serve_network(listener, management.metrics_router()));
        }
        if let Some(socket) = socket {
            let router = backup::router(broker.clone(), settings.data_dir.clone(), router);
            let log_file =
                get(async || Json(serde_json::json!({ "path": logging::file().map(Path::to_string_lossy) })));
            let router = amqp.clone().router(is_suspended).route(LOG_FILE_PATH, log_file).fallback_service(router);
            tasks.spawn(server.clone().serve_operator(socket.listener()?, control.router(router)));
        }
        tasks.spawn(management.sample());
        tasks.spawn(super::timers::drive(broker.clone()));
        Ok(Self { tasks, connections, amqp, http: server })
    }

    /// Returns once the clients have been sent away.
    pub(super) async fn stop(mut self, broker: &Broker) {
        self.tasks.shutdown().await;
        self.connections.close();
        self.amqp.close().await;
        broker.begin_shutdown();
        self.http.finish();
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, self.connections.wait()).await;
    }
}

/// What the HTTP API says about this node, except for the listeners, which are not open yet.
fn describe_node(settings: &Settings) -> Result<Node, Failure> {
    let console = if settings.log.uses_standard_error { "<stderr>" } else { "<stdout>" };
    let file = logging::file().map(|path| path.display().to_string());
    let console = (settings.log.wants_console || file.is_none()).then(|| console.into());
    Ok(Node {
        data_dir: std::path::absolute(&settings.data_dir)?,
        config_files: settings.files.clone(),
        log_files: file.into_iter().chain(console).collect(),
        auth_mechanisms: settings.connection.mechanism_names().collect(),
        set_log_level: Some(Arc::new(logging::set_level)),
        dropped_log_lines: crate::log_writer::dropped_lines,
        ..settings.node.clone()
    })
}
