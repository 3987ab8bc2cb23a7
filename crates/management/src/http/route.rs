//! Routes, and finding the one for a request.

use std::pin::Pin;
use std::sync::Arc;

use axum::http::{Method, StatusCode};
use percent_encoding::percent_decode_str;

use super::{Access, Call, Error, Reply, Result};

pub(super) type Parameters = Vec<(&'static str, String)>;
type Pending = Pin<Box<dyn Future<Output = Result<Reply>> + Send>>;

#[derive(Clone, Copy)]
pub(crate) enum Handler {
    /// Runs on a worker thread, so it may take its time.
    Blocking(fn(&Call) -> Result<Reply>),
    /// Runs on the runtime, and is dropped if the client goes away.
    Async(fn(Arc<Call>) -> Pending),
}

pub(crate) struct Route {
    pub(crate) method: &'static str,
    /// A segment in braces is a parameter. `{vhost}` must be a vhost that exists and that the caller may use.
    pub(crate) path: &'static str,
    pub(crate) access: Access,
    pub(crate) handler: Handler,
    pub(crate) body_limit: usize,
}

impl Route {
    fn parameters(&self, path: &str) -> Option<Parameters> {
        let (mut given, mut parameters) = (path.split('/'), Vec::new());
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

#[derive(Clone, Copy)]
pub(crate) struct Routes {
    /// The first that matches is taken.
    pub(crate) all: &'static [Route],
    /// Whether the node's path prefix applies.
    pub(crate) is_prefixed: bool,
}

impl Routes {
    pub(super) fn find(self, method: &Method, path: &str) -> Result<(&'static Route, Parameters)> {
        let method = if method == Method::HEAD { "GET" } else { method.as_str() };
        let (path, mut allowed) = (path.strip_suffix('/').unwrap_or(path), Vec::new());
        for route in self.all {
            match route.parameters(path) {
                Some(parameters) if route.method == method => return Ok((route, parameters)),
                Some(_) => allowed.push(route.method),
                None => {}
            }
        }
        if allowed.is_empty() {
            return Err(Error::not_found());
        }
        Err(Error::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes {}", allowed.join(", "))))
    }
}
