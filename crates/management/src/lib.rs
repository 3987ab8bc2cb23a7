//! The HTTP API and the metrics: a thin view over `leveret-core`. The caller owns the sockets.

use std::net::SocketAddr;
use std::sync::Arc;

use leveret_core::Broker;

/// Where a request came from. The caller adds one to each request's extensions.
#[derive(Clone, Copy, Debug)]
pub enum Peer {
    Network {
        address: SocketAddr,
        is_tls: bool,
    },
    /// The Unix socket, which only the broker's owner can open. It needs no login, and may do anything.
    Operator,
}

/// What the API says about the process that it runs in.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// Each with its protocol as RabbitMQ names it: `amqp`, `amqp/ssl`, `http`, `https` or `http/prometheus`.
    pub listeners: Vec<(&'static str, SocketAddr)>,
    /// Empty, or a path such as `/rabbitmq` that the API is served under on the network.
    pub path_prefix: String,
    /// Whether `/metrics` lists each object, rather than totals.
    pub per_object_metrics: bool,
}

pub struct Management {
    _broker: Arc<Broker>,
    _node: Node,
}

impl Management {
    pub fn new(broker: Arc<Broker>, node: Node) -> Arc<Self> {
        Arc::new(Self { _broker: broker, _node: node })
    }

    /// The API and the metrics, behind a login unless the peer is the operator.
    pub fn router(self: &Arc<Self>) -> axum::Router {
        axum::Router::new()
    }

    /// The metrics alone, with no login.
    pub fn metrics_router(self: &Arc<Self>) -> axum::Router {
        axum::Router::new()
    }

    /// Samples the counters that rates are worked out from. It never returns.
    pub async fn sample(self: Arc<Self>) {}
}

/// Applies a definitions file as the operator, all of it or none. The error is one line that names the cause.
pub async fn import_definitions(_broker: &Arc<Broker>, _json: &[u8]) -> Result<(), String> {
    Err("definitions cannot be imported yet".into())
}
