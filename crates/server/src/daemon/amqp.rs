//! The AMQP listeners, which the operator can close and open again while the connections stay.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::StatusCode;
use axum::routing::put;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio_util::task::TaskTracker;

use crate::Failure;
use crate::connection::{self, Shared};
use crate::listener::{Listener, Service};
use crate::settings::Address;

/// On the operator's socket only.
const PATH: &str = "/api/leveret/listeners";

#[derive(Deserialize)]
struct Change {
    suspended: bool,
}

pub(super) struct AmqpListeners {
    /// The addresses that they first got, and are bound to again when they reopen.
    places: Vec<(Service, SocketAddr)>,
    shared: Arc<Shared>,
    connections: TaskTracker,
    /// Empty while they are closed.
    accepting: Mutex<JoinSet<()>>,
}

impl AmqpListeners {
    pub(super) fn start(listeners: Vec<Listener>, shared: Shared, connections: TaskTracker) -> Arc<Self> {
        let places = listeners.iter().map(|listener| (listener.service.clone(), listener.address)).collect();
        let mut amqp = Self { places, shared: shared.into(), connections, accepting: Mutex::default() };
        amqp.accepting = amqp.accept_on(listeners).into();
        amqp.into()
    }

    fn accept_on(&self, listeners: Vec<Listener>) -> JoinSet<()> {
        let accept = |listener| accept(listener, self.shared.clone(), self.connections.clone());
        listeners.into_iter().map(accept).collect()
    }

    pub(super) async fn close(&self) {
        self.accepting.lock().await.shutdown().await;
    }

    async fn reopen(&self) -> Result<(), Failure> {
        let mut accepting = self.accepting.lock().await;
        if accepting.is_empty() && !self.connections.is_closed() {
            let listeners =
                self.places.iter().map(|(service, address)| Listener::bind(service, Address::One(*address)));
            *accepting = self.accept_on(listeners.collect::<Result<_, _>>()?);
        }
        Ok(())
    }

    /// `is_suspended` is where the health checks learn of a change.
    pub(super) fn router(self: Arc<Self>, is_suspended: Arc<AtomicBool>) -> Router {
        let change = async move |Json(Change { suspended }): Json<Change>| {
            tracing::info!(suspended, "the operator changes the AMQP listeners");
            if suspended {
                self.close().await;
            } else if let Err(error) = self.reopen().await {
                return Err((StatusCode::CONFLICT, Json(json!({ "error": "conflict", "reason": error.to_string() }))));
            }
            is_suspended.store(suspended, Ordering::Relaxed);
            Ok(StatusCode::NO_CONTENT)
        };
        Router::new().route(PATH, put(change))
    }
}

async fn accept(mut listener: Listener, shared: Arc<Shared>, connections: TaskTracker) {
    loop {
        connections.spawn(connection::serve(listener.accept().await, shared.clone()));
    }
}
