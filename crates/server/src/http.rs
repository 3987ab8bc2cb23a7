//! Serves HTTP connections, and hands each request to a router.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::TryFutureExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use leveret_management::Peer;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_http::timeout::TimeoutBody;
use tower_service::Service;

use crate::access_log::{AccessLog, RequestSummary};
use crate::answer_deadline::AnswerDeadline;
use crate::connection::Socket;
use crate::listener::{Accepted, Listener};
use crate::operator_socket::OperatorListener;
use crate::tls;

/// Bounds a request's head, and what a connection buffers.
pub(crate) const BUFFER_BYTES: usize = 64 << 10;
/// How many connections the operator's socket serves at once. They use reserved file descriptors, so commands still
/// work when clients have taken all the others.
const OPERATOR_CONNECTIONS: usize = 8;

#[derive(Clone)]
pub(crate) struct Server {
    connections: TaskTracker,
    is_finishing: CancellationToken,
    timeout: Duration,
    access_log: Option<Arc<AccessLog>>,
}

impl Server {
    pub(crate) fn new(connections: TaskTracker, timeout: Duration) -> Self {
        Self { connections, is_finishing: CancellationToken::new(), timeout, access_log: None }
    }

    pub(crate) fn with_access_log(self, access_log: Option<Arc<AccessLog>>) -> Self {
        Self { access_log, ..self }
    }

    /// Closes each connection once it has answered the request that it is working on.
    pub(crate) fn finish(&self) {
        self.is_finishing.cancel();
    }

    pub(crate) async fn serve_network(self, mut listener: Listener, router: Router) {
        loop {
            let Accepted { stream, tls, peer, permit, charge, .. } = listener.accept().await;
            let server = self.clone();
            let router = router.clone();
            self.connections.spawn(async move {
                let client = Peer::Network { address: peer, is_tls: tls.is_some() };
                match tls::accept(stream, tls, Instant::now() + server.timeout).await {
                    Ok(Some(stream)) => {
                        let socket = AnswerDeadline::new(stream, charge.account().clone());
                        server.serve_connection(Box::new(socket), client, router).await;
                    }
                    Ok(None) => {}
                    Err(error) => tracing::warn!(%peer, reason = error.to_string(), "TLS handshake failed"),
                }
                drop((permit, charge));
            });
        }
    }

    pub(crate) async fn serve_operator(self, socket: OperatorListener, router: Router) {
        let permits = Arc::new(Semaphore::new(OPERATOR_CONNECTIONS));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let stream = socket.accept().await;
            let server = self.clone();
            let router = router.clone();
            self.connections.spawn(async move {
                server.serve_connection(Box::new(stream), Peer::Operator, router).await;
                drop(permit);
            });
        }
    }

    async fn serve_connection(self, socket: Box<dyn Socket>, peer: Peer, router: Router) {
        let service = service_fn(|mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer);
            let logged = match (&self.access_log, peer) {
                (Some(log), Peer::Network { address, .. }) => {
                    Some((log.clone(), RequestSummary::new(address, &request)))
                }
                _ => None,
            };
            router.clone().call(request.map(|body| TimeoutBody::new(self.timeout, body))).inspect_ok(|response| {
                if let Some((log, summary)) = logged {
                    log.record(summary, response.status());
                }
            })
        });
        // The wait for a head begins when the last response ends, so its timeout also closes idle connections.
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(self.timeout)
                .max_buf_size(BUFFER_BYTES)
                .serve_connection(TokioIo::new(socket), service)
        );
        let outcome = match self.is_finishing.run_until_cancelled(connection.as_mut()).await {
            Some(outcome) => outcome,
            None => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = outcome {
            tracing::debug!(?peer, %error, "HTTP connection ended");
        }
    }
}
