//! Letting the pages of the origins that the settings name use the API.
//!
//! Such a page must send the user's name and password itself: browsers are not told that they may add their own.

use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, header};

use crate::Node;

fn allowed_origin<'a>(node: &Node, request: &'a Parts) -> Option<&'a HeaderValue> {
    let origin = request.headers.get(header::ORIGIN)?;
    node.cors_origins.iter().any(|allowed| allowed == "*" || origin == allowed).then_some(origin)
}

/// Whether the request is from an allowed origin, and of a kind that a browser sends only after it has asked. A plain
/// form is sent without asking, and with any password that the browser has cached.
pub(super) fn has_been_allowed(node: &Node, request: &Parts) -> bool {
    let is_json =
        request.headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    allowed_origin(node, request).is_some() && (request.method != Method::POST || is_json)
}

/// What the answer to `request` must carry.
pub(super) fn headers_for(node: &Node, request: &Parts) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if !node.cors_origins.is_empty() {
        headers.insert(header::VARY, HeaderValue::from_static("origin"));
    }
    let Some(origin) = allowed_origin(node, request) else { return headers };
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
    if request.method == Method::OPTIONS {
        let methods = HeaderValue::from_static("HEAD, GET, PUT, POST, PATCH, DELETE, OPTIONS");
        headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, methods);
        headers.insert(header::ACCESS_CONTROL_MAX_AGE, node.cors_max_age.as_secs().into());
        if let Some(wanted) = request.headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
            headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, wanted.clone());
        }
    }
    headers
}
