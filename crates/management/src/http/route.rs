//! Routes, and finding the one for a request.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;

use axum::http::{HeaderMap, Method, StatusCode};
use percent_encoding::percent_decode_str;

use super::{Access, Call, Error, Reply, Result};

pub(super) type Parameters = Vec<(&'static str, String)>;
type Pending = Pin<Box<dyn Future<Output = Result<Reply>> + Send>>;

#[derive(Clone, Copy)]
pub(crate) enum Handler {
    /// Runs on a worker thread, so it may take its time.
    Blocking(fn(&Call) -> Result<Reply>),
    /// Runs on the runtime, so it answers even while every worker is busy. It must be quick.
    Inline(fn(&Call) -> Result<Reply>),
    /// Runs on the runtime, and is dropped if the client goes away.
    Async(fn(Arc<Call>) -> Pending),
}

pub(crate) struct Route {
    pub(crate) method: &'static str,
    /// A segment in braces is a parameter. `{vhost}` must be a vhost that exists and that the caller may use.
    /// `{any_vhost}` must only exist.
    pub(crate) path: &'static str,
    pub(crate) access: Access,
    pub(crate) handler: Handler,
    pub(crate) body_limit: usize,
}

impl Route {
    /// RabbitMQ lets the header `x-vhost` narrow some routes to one vhost, as if the path named it.
    pub(super) fn vhost_from(&self, headers: &HeaderMap) -> Option<(&'static str, String)> {
        let parameter = match self.path.strip_prefix("/api/")? {
            "consumers" | "vhost-limits" => "any_vhost",
            "queues"
            | "queues/detailed"
            | "exchanges"
            | "bindings"
            | "connections"
            | "channels"
            | "policies"
            | "operator-policies"
            | "parameters/{component}"
            | "definitions"
            | "all-configuration" => "vhost",
            _ => return None,
        };
        let vhost = String::from_utf8_lossy(headers.get("x-vhost")?.as_bytes());
        (!vhost.is_empty()).then(|| (parameter, vhost.into()))
    }

    fn parameters(&self, path: &str) -> Option<Parameters> {
        let mut given = path.split('/');
        let mut parameters = Vec::new();
        for expected in self.path.trim_end_matches('/').split('/') {
            let segment = given.next()?;
            match expected.strip_prefix('{').and_then(|name| name.strip_suffix('}')) {
                Some(name) => parameters.push((name, percent_decode_str(segment).decode_utf8().ok()?.into())),
                None if segment == expected => {}
                None => return None,
            }
        }
        given.next().is_none().then_some(parameters)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Port {
    Api,
    Metrics,
}

#[derive(Clone, Copy)]
pub(crate) struct Routes {
    /// The first that matches is taken.
    pub(crate) all: &'static [Route],
    /// The port decides which prefix comes before these paths.
    pub(crate) port: Port,
}

impl Routes {
    pub(super) fn find(self, method: &Method, path: &str) -> Result<(&'static Route, Parameters)> {
        let method = if method == Method::HEAD { "GET" } else { method.as_str() };
        match self.matching(path).find(|(route, _)| route.method == method) {
            Some(found) => Ok(found),
            None => {
                Err(Error::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes {}", self.methods_of(path)?)))
            }
        }
    }

    pub(super) fn methods_of(self, path: &str) -> Result<String> {
        let methods: BTreeSet<_> = self.matching(path).map(|(route, _)| route.method).collect();
        if methods.is_empty() { Err(Error::not_found()) } else { Ok(Vec::from_iter(methods).join(", ")) }
    }

    fn matching(self, path: &str) -> impl Iterator<Item = (&'static Route, Parameters)> {
        let path = path.strip_suffix('/').unwrap_or(path);
        self.all.iter().filter_map(move |route| Some((route, route.parameters(path)?)))
    }
}
