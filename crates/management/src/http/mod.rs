//! From a request to its handler and back: find the route, check the caller, read the body, run the handler away from
//! the runtime, and wait until what it changed is on disk.

mod access;
mod answer;
mod body;
mod call;
mod cors;
mod error;
mod origin;
mod reply;
mod route;
mod sessions;

use std::sync::Arc;
use std::task::Poll;

use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use leveret_core::turn;
use leveret_store::MemoryUse;

pub(crate) use self::access::{Access, Caller};
pub(crate) use self::answer::Answer;
pub use self::body::SLOW_CLIENT_TIMEOUT;
pub(crate) use self::call::{Call, wait_for};
pub(crate) use self::error::{Error, Result};
pub(crate) use self::reply::Reply;
pub(crate) use self::route::{Handler, Port, Route, Routes};
pub(crate) use self::sessions::Sessions;
use crate::{Management, Peer};

pub(crate) fn router(management: &Arc<Management>, routes: Routes) -> axum::Router {
    let management = management.clone();
    axum::Router::new().fallback(move |request| respond(management.clone(), routes, request))
}

async fn respond(management: Arc<Management>, routes: Routes, request: Request) -> Response {
    let (head, body) = request.into_parts();
    // A page's script sends this header so that a 401 does not open the browser's own password dialog.
    let may_prompt = !head.headers.contains_key("x-requested-with");
    let mut added = cors::headers_for(&management.node, &head);
    added.extend(management.node.response_headers.clone());
    let mut response = dispatch(management, routes, head, body).await.unwrap_or_else(Reply::from).into_response();
    let prompts = may_prompt && response.status() == StatusCode::UNAUTHORIZED;
    let headers = response.headers_mut();
    if prompts {
        // Some monitoring tools keep their passwords by realm, and know only this one.
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"RabbitMQ Management\""));
    }
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    headers
        .entry(header::CONTENT_SECURITY_POLICY)
        .or_insert(HeaderValue::from_static("default-src 'none'; frame-ancestors 'none'"));
    headers.extend(added);
    response
}

async fn dispatch(management: Arc<Management>, routes: Routes, head: Parts, body: Body) -> Result<Reply> {
    let node = &management.node;
    let peer = head.extensions.get::<Peer>().copied();
    let prefix = match (routes.port, peer) {
        (Port::Metrics, _) => &node.metrics_path,
        (Port::Api, Some(Peer::Operator)) => "",
        (Port::Api, _) => &node.path_prefix,
    };
    let path = head.uri.path().strip_prefix(prefix.trim_end_matches('/')).ok_or_else(Error::not_found)?;
    if head.method == Method::OPTIONS {
        return Ok(Reply::default().with_header(header::ALLOW, &routes.methods_of(path)?));
    }
    let (route, mut parameters) = routes.find(&head.method, path)?;
    parameters.extend(route.vhost_from(&head.headers));
    let access =
        if routes.port == Port::Metrics && node.metrics_need_login { Access::Monitoring } else { route.access };
    let body_limit = route.body_limit.min(node.max_body_bytes.unwrap_or(usize::MAX));
    let is_invited = cors::has_been_allowed(node, &head);
    let mut call = Call::new(management, head, peer, parameters);
    if !call.is_read() && !is_invited {
        origin::require_same_site(call.headers())?;
    }
    if access != Access::Anyone {
        call.caller = call.identify().await?;
        call.caller.require(access)?;
    }
    if call.optional("vhost").is_some() {
        call.vhost()?;
    }
    call.body = body::read(call.account(), call.headers(), body, body_limit).await?;

    let call = Arc::new(call);
    if call.body.len() > body::FREE_BYTES {
        let bytes = call.work(|call| body::working_bytes(&call.body)).await?;
        call.keep(body::reserve(call.account(), MemoryUse::HttpWork, bytes).await?);
    }
    let reply = match route.handler {
        Handler::Blocking(handle) => call.work(handle).await??,
        Handler::Inline(handle) => handle(&call)?,
        Handler::Async(handle) => turn::in_turns(handle(call.clone())).await?,
    };
    if !call.is_read() && matches!(route.access, Access::Policymaker | Access::Administrator) {
        tracing::info!(user = ?call.caller.name(), method = route.method, path = ?call.path(), "administrative request");
    }
    let broker = call.broker();
    let effects = reply.effects;
    broker.synced(effects.durable_at).await;
    // While the disk is behind, the answer waits. That slows down a caller that keeps adding messages.
    std::future::poll_fn(|context| {
        let is_congested = broker.store().hold_if_congested(effects.backpressure, context.waker());
        if is_congested { Poll::Pending } else { Poll::Ready(()) }
    })
    .await;
    Ok(reply)
}
