//! What a handler answers, and what must reach the disk before the answer is sent.

use axum::body::Bytes;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use leveret_core::model::effects::{Done, Effects};
use leveret_store::Position;
use serde_json::json;

use super::{Error, Result};

#[derive(Default)]
pub(crate) struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
    pub(super) effects: Effects,
}

impl Reply {
    pub(crate) fn new(content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..Self::default() }.with_header(header::CONTENT_TYPE, content_type)
    }

    pub(crate) fn json_bytes(body: impl Into<Bytes>) -> Self {
        Self::new("application/json", body)
    }

    pub(crate) fn json(value: serde_json::Value) -> Self {
        Self::json_bytes(value.to_string().into_bytes())
    }

    pub(crate) fn no_content() -> Self {
        Self::default().with_status(StatusCode::NO_CONTENT)
    }

    pub(crate) fn changed(durable_at: Position) -> Self {
        Self::no_content().after(Effects { durable_at, ..Effects::default() })
    }

    /// The answer to a PUT.
    pub(crate) fn stored(is_new: bool, durable_at: Position) -> Self {
        Self::changed(durable_at).with_status(if is_new { StatusCode::CREATED } else { StatusCode::NO_CONTENT })
    }

    /// The answer to a DELETE, from whether there was anything to delete.
    pub(crate) fn deleted(existed: Done<bool>) -> Result<Self> {
        let reply = if existed.value { Self::no_content() } else { Error::not_found().into() };
        Ok(reply.after(Effects { durable_at: existed.durable_at, ..Effects::default() }))
    }

    pub(crate) fn after(self, effects: Effects) -> Self {
        Self { effects, ..self }
    }

    pub(crate) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// A value that cannot be a header is left out.
    pub(crate) fn with_header(mut self, name: HeaderName, value: &str) -> Self {
        self.headers.extend(HeaderValue::from_str(value).map(|value| (name, value)));
        self
    }
}

impl From<Error> for Reply {
    fn from(Error { status, error, reason }: Error) -> Self {
        Self::json(json!({ "error": error, "reason": reason })).with_status(status)
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        (self.status, self.headers, axum::body::Body::from(self.body)).into_response()
    }
}
