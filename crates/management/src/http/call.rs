//! A request as its handler sees it.

use std::str::FromStr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use leveret_core::broker::Broker;
use leveret_core::session::Session;
use leveret_core::vhost::Vhost;
use leveret_store::{Account, Charge, MemoryUse};
use parking_lot::Mutex;
use serde::Deserialize;

use super::route::Parameters;
use super::{Access, Caller, Error, Result};
use crate::{Management, Peer, json};

pub(crate) struct Call {
    pub(crate) management: Arc<Management>,
    pub(crate) caller: Caller,
    pub(crate) body: Bytes,
    pub(super) peer: Option<Peer>,
    head: Parts,
    parameters: Parameters,
    query: Vec<(String, String)>,
    /// For what its handler holds.
    charge: Mutex<Charge>,
}

impl Call {
    /// Any beyond this many are ignored.
    const MOST_QUERY_PAIRS: usize = 256;

    pub(super) fn new(management: Arc<Management>, head: Parts, peer: Option<Peer>, parameters: Parameters) -> Self {
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let query = query.into_owned().take(Self::MOST_QUERY_PAIRS).collect();
        let charge = management.broker.store().account().open(MemoryUse::HttpWork).into();
        Self { management, charge, caller: Caller::Anonymous, body: Bytes::new(), peer, head, parameters, query }
    }

    pub(crate) fn broker(&self) -> &Arc<Broker> {
        &self.management.broker
    }

    pub(crate) fn account(&self) -> &Arc<Account> {
        self.broker().store().account()
    }

    /// Keeps a charge until the request has been handled.
    pub(crate) fn keep(&self, mut charge: Charge) {
        self.charge.lock().take_from(&mut charge);
    }

    /// Charges for messages that the handler holds, if there is room for them and for their part of the answer.
    pub(crate) fn hold_messages(&self, bytes: usize) -> Result<()> {
        let mut charge = self.charge.lock();
        let held = charge.bytes() + bytes;
        // The first always gets its chance, since the answer may leave out most of its body.
        let probed = if charge.bytes() == 0 { bytes } else { bytes + 2 * held };
        charge.try_grow(probed)?;
        charge.resize(held);
        Ok(())
    }

    pub(crate) fn node_name(&self) -> &str {
        &self.broker().config().node_name
    }

    pub(crate) fn headers(&self) -> &HeaderMap {
        &self.head.headers
    }

    pub(crate) fn path(&self) -> &str {
        self.head.uri.path()
    }

    pub(super) fn is_read(&self) -> bool {
        matches!(self.head.method, Method::GET | Method::HEAD)
    }

    /// A parameter of the path, if this route has it.
    pub(crate) fn optional(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(key, _)| *key == name).map(|(_, value)| &**value)
    }

    pub(crate) fn parameter(&self, name: &str) -> &str {
        self.optional(name).unwrap_or_default()
    }

    pub(crate) fn queries<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.query.iter().filter(move |(key, value)| key == name && !value.is_empty()).map(|(_, value)| &**value)
    }

    pub(crate) fn query<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.queries(name).next()
    }

    /// For requests that destroy things, where a misspelt `dry_run` must not be passed over.
    pub(crate) fn allow_only_queries(&self, known: &[&str]) -> Result<()> {
        match self.query.iter().find(|(key, value)| !known.contains(&&**key) || value.is_empty()) {
            Some((key, _)) => {
                Err(Error::bad_request(format!("the query key '{key}' is unknown here, or has no value")))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.query(name)?.parse().ok()
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.query(name) == Some("true")
    }

    /// For a flag that guards against loss, where a misspelt value must not count as either.
    pub(crate) fn strict_flag(&self, name: &str) -> Result<bool> {
        let given = self.query(name).map_or(Ok(false), str::parse);
        given.map_err(|_| Error::bad_request(format!("{name} must be true or false")))
    }

    pub(crate) fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        json::parse(if self.body.is_empty() { b"{}" } else { &self.body })
    }

    pub(crate) fn may_use(&self, vhost: &Vhost) -> bool {
        self.caller.has(Access::Administrator) || self.caller.user().is_some_and(|user| vhost.grants.admits(&user.name))
    }

    /// The vhost in the path.
    pub(crate) fn vhost(&self) -> Result<Arc<Vhost>> {
        match self.broker().vhost(self.parameter("vhost")) {
            Some(vhost) if self.may_use(&vhost) => Ok(vhost),
            Some(_) => Err(Error::foreign_vhost()),
            None if self.is_read() => Err(Error::not_found()),
            None => Err(Error::new(StatusCode::NOT_FOUND, "vhost_not_found")),
        }
    }

    /// The vhost in the path, or else all that the caller may see.
    pub(crate) fn vhosts(&self) -> Vec<Arc<Vhost>> {
        match self.optional("vhost") {
            Some(_) => self.vhost().into_iter().collect(),
            None => self.broker().vhosts().into_iter().filter(|vhost| self.may_use(vhost)).collect(),
        }
    }

    /// The path's `{any_vhost}`, or else all vhosts.
    pub(crate) fn any_vhosts(&self) -> Result<Vec<Arc<Vhost>>> {
        match self.optional("any_vhost") {
            Some(name) => Ok(vec![self.broker().vhost(name).ok_or_else(Error::not_found)?]),
            None => Ok(self.broker().vhosts()),
        }
    }

    pub(crate) fn is_operator(&self) -> bool {
        matches!(self.caller, Caller::Operator)
    }

    /// For work in the path's vhost, under the same permissions as over AMQP.
    pub(crate) fn session(&self) -> Result<Session> {
        self.caller.require(Access::Management)?;
        Ok(Session::open(self.broker(), self.caller.identity(), self.parameter("vhost"))?)
    }

    /// Runs `work` on a worker thread.
    pub(crate) async fn work<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T> {
        let call = self.clone();
        let turn = self.management.workers.clone().acquire_owned().await;
        let worked = tokio::task::spawn_blocking(move || {
            // The permit moves to the thread, because the work goes on even if the client goes away.
            let _turn = turn;
            let _long_work = leveret_store::LongWork::begin();
            work(&call)
        });
        worked.await.map_err(|_| Error::new(StatusCode::SERVICE_UNAVAILABLE, "the broker is stopping"))
    }
}

/// Waits for a future from a handler that runs on a worker thread.
pub(crate) fn wait_for<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(future)
}
