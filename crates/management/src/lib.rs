//! The HTTP API and the metrics: a thin view over `leveret-core`. The caller owns the sockets.

#![warn(missing_docs)]

mod api;
mod console;
mod definitions;
mod http;
mod json;
mod metrics;
mod node;
mod process;
mod repair;
mod routes;
mod stats;

use std::net::SocketAddr;
use std::sync::Arc;

use leveret_core::broker::Broker;
use leveret_core::model::policy::{Policy, PolicyKind};
use leveret_store::{Millis, Timestamp};
use parking_lot::RwLock;
use tokio::sync::Semaphore;
use tokio::time::MissedTickBehavior;

pub use crate::api::features::BUILT_IN_PLUGINS;
pub use crate::http::SLOW_CLIENT_TIMEOUT;
use crate::http::Sessions;
use crate::metrics::Highest;
pub use crate::node::{Certificate, Certificates, Node, SetLogLevel};
use crate::stats::{History, Traffic};

/// How many requests are worked on at once, each on a thread of its own. The rest wait their turn.
const MOST_WORKERS: usize = 8;
/// Each busy worker beyond the cores takes a share of them from the connections.
const SPARE_WORKERS: usize = 2;
/// A worker may copy a list of all objects, so a small machine has fewer.
const MEMORY_PER_WORKER_BYTES: usize = 64 << 20;

/// Where a request came from. The caller adds one to each request's extensions.
#[derive(Clone, Copy, Debug)]
pub enum Peer {
    /// A TCP connection.
    Network {
        /// The client's end of it.
        address: SocketAddr,
        /// Whether it is encrypted.
        is_tls: bool,
    },
    /// The Unix socket, which only the broker's owner can open. It needs no login, and may do anything.
    Operator,
}

/// What the routers share: the broker, the console's sessions, and the samples that rates come from.
pub struct Management {
    broker: Arc<Broker>,
    node: Node,
    started_at: Timestamp,
    sessions: Sessions,
    traffic: Traffic,
    highest_deliveries: Highest,
    history: RwLock<History>,
    workers: Arc<Semaphore>,
}

impl Management {
    /// Rates stay at zero unless the caller also runs [`Management::sample`].
    pub fn new(broker: Arc<Broker>, node: Node) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let most_workers = MOST_WORKERS.min(cores + SPARE_WORKERS);
        let workers = (broker.store().account().total_bytes() / MEMORY_PER_WORKER_BYTES).clamp(2, most_workers);
        Arc::new(Self {
            started_at: broker.now(),
            broker,
            node,
            sessions: Sessions::default(),
            traffic: Traffic::default(),
            highest_deliveries: Highest::default(),
            history: RwLock::default(),
            workers: Arc::new(Semaphore::new(workers)),
        })
    }

    /// The API and the metrics, behind a login unless the peer is the operator.
    pub fn router(self: &Arc<Self>) -> axum::Router {
        http::router(self, routes::API)
    }

    /// The metrics alone, with no login unless the node asks for one.
    pub fn metrics_router(self: &Arc<Self>) -> axum::Router {
        http::router(self, routes::METRICS)
    }

    /// Samples the counters that rates are worked out from. It never returns.
    pub async fn sample(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(stats::SAMPLE_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let management = self.clone();
            if let Err(error) = tokio::task::spawn_blocking(move || stats::sample(&management)).await {
                tracing::debug!(%error, "a sample for the rates was not taken");
            }
        }
    }

    fn uptime(&self) -> Millis {
        self.broker.now().since(self.started_at)
    }
}

/// Imports a definitions file that the settings name, all of it or none. The error is one line that names the cause.
pub async fn import_definitions(broker: &Arc<Broker>, json: &[u8]) -> Result<(), String> {
    let importer = broker.clone();
    let json = json.to_vec();
    let imported = tokio::task::spawn_blocking(move || definitions::import::at_start(&importer, &json)).await;
    let durable_at = imported.map_err(|error| error.to_string())?.map_err(|error| error.reason.replace('\n', " "))?;
    broker.synced(durable_at).await;
    Ok(())
}

/// Reads a policy as a definitions file has it.
pub fn read_policy(json: &[u8], name: &str, kind: PolicyKind) -> Result<Policy, String> {
    json::parse::<api::policies::Definition>(json)
        .and_then(|given| given.policy(name, kind))
        .map_err(|error| error.reason)
}
